"""Each experiment as a way of splitting measured k-mers into those fitted and those scored."""

from collections.abc import Callable, Iterator, Sequence
from itertools import combinations, product
from pathlib import PurePath

import numpy as np
from numpy.typing import NDArray

from modcall.chemistry.graphs import LETTERS, alphabet, most_atoms
from modcall.errors import UsageError
from modcall.evaluation.experiments.study import NETWORK, Probe, Study, Trial
from modcall.predict.gcn.architecture import GRID, Architecture
from modcall.tables.measurements import Measurements, is_modified

Mask = NDArray[np.bool_]
Design = Callable[[Study, int], Iterator[Trial]]
"""Gives the trials of one repeat."""

DOWNSAMPLE_FRACTIONS = tuple(step / 20 for step in range(1, 20))
IMPUTATION_FRACTIONS = (0.01, 0.05, 0.1, 0.3, 0.5, 0.7, 0.9)


def downsample(study: Study, repeat: int) -> Iterator[Trial]:
    everything = np.ones(len(study.canonical), bool)
    for fraction in study.fractions or DOWNSAMPLE_FRACTIONS:
        seen = _sample(everything, fraction, study, repeat)
        yield _canonical_trial(study, f"{fraction:g}", seen)


def base_dropout(study: Study, repeat: int) -> Iterator[Trial]:
    for code, base in enumerate(LETTERS[study.chemistry.molecule]):
        yield _canonical_trial(study, base, _without(study, code))


def position_dropout(study: Study, repeat: int) -> Iterator[Trial]:
    for position, (code, base) in product(
        range(study.chemistry.k), enumerate(LETTERS[study.chemistry.molecule])
    ):
        yield _canonical_trial(
            study, f"{position + 1}{base}", study.canonical.kmers[:, position] != code
        )


def combination(study: Study, repeat: int) -> Iterator[Trial]:
    """The k-mers that hold both of two bases are hidden."""
    for (first, one), (second, other) in combinations(
        enumerate(LETTERS[study.chemistry.molecule]), 2
    ):
        seen = _without(study, first) | _without(study, second)
        yield _canonical_trial(study, f"{one}-{other}", seen)


def imputation(study: Study, repeat: int) -> Iterator[Trial]:
    source = _modified(study)[0]
    modified = is_modified(source.kmers)
    for fraction in study.fractions or IMPUTATION_FRACTIONS:
        name = f"{fraction:g}"
        seen = _sample(modified, fraction, study, repeat)
        train = source.select(seen | ~modified)
        probes = [Probe(name, "train", train), Probe(name, "test", source.select(~seen))]
        yield Trial(name, [study.canonical, train], probes)


def de_novo(study: Study, repeat: int) -> Iterator[Trial]:
    """One fit to the canonical k-mers alone, scored on every measured modification."""
    probes = [Probe("canonical", "train", study.canonical), *_tests(_modified(study))]
    yield Trial("canonical", [study.canonical], probes)


def leave_one_out(study: Study, repeat: int) -> Iterator[Trial]:
    """A structure is hidden in all of its contexts at once."""
    sources = _modified(study)
    structures = {source.modifications[0].smiles: source.modifications[0] for source in sources}
    if len({modification.name for modification in structures.values()}) < len(structures):
        raise UsageError("two different structures have the same name; rename one")
    for smiles, modification in structures.items():
        hidden = [source for source in sources if source.modifications[0].smiles == smiles]
        others = [source for source in sources if source.modifications[0].smiles != smiles]
        yield Trial(modification.name, [study.canonical, *others], _tests(hidden))


def grid(study: Study, repeat: int) -> Iterator[Trial]:
    """Every architecture meets the same folds. Other methods have one setting to validate."""
    rng = np.random.default_rng(study.seed_for("folds", repeat))
    folds = rng.permutation(len(study.canonical)) % study.folds
    settings = _architectures(study) if study.method == NETWORK else {study.method: None}
    for (condition, architecture), fold in product(settings.items(), range(study.folds)):
        trial = _canonical_trial(study, condition, folds != fold)
        yield Trial(f"{condition}-fold{fold + 1}", trial.train, trial.probes, architecture)


DESIGNS: dict[str, Design] = {
    "downsample": downsample,
    "base-dropout": base_dropout,
    "position-dropout": position_dropout,
    "combination": combination,
    "imputation": imputation,
    "de-novo": de_novo,
    "leave-one-out": leave_one_out,
    "grid": grid,
}


def _canonical_trial(study: Study, name: str, seen: Mask) -> Trial:
    train, test = study.canonical.select(seen), study.canonical.select(~seen)
    return Trial(name, [train], [Probe(name, "train", train), Probe(name, "test", test)])


def _sample(among: Mask, fraction: float, study: Study, repeat: int) -> Mask:
    rows = np.flatnonzero(among)
    if not 0.5 < fraction * len(rows) < len(rows) - 0.5:
        raise UsageError(
            f"{fraction:g} of {len(rows):,} k-mers leaves none to fit or none to score; "
            "change --fraction"
        )
    rng = np.random.default_rng(study.seed_for(f"sample {fraction:g}", repeat))
    chosen = np.zeros_like(among)
    chosen[rng.choice(rows, round(fraction * len(rows)), replace=False)] = True
    return chosen


def _without(study: Study, code: int) -> Mask:
    return np.asarray((study.canonical.kmers != code).all(axis=1))


def _modified(study: Study) -> list[Measurements]:
    if sources := study.modified:
        return sources
    raise UsageError(
        f"no measured modification is bundled for {study.chemistry.name}; "
        "give one with --table and --mod"
    )


def _tests(sources: Sequence[Measurements]) -> list[Probe]:
    """A source is known by its modification and the end of its name, such as `5mC cpg`."""
    probes = []
    for source in sources:
        words = [source.modifications[0].name, PurePath(source.source.split()[-1]).name]
        probes.append(Probe(" ".join(dict.fromkeys(words)), "test", source))
    return probes


def _architectures(study: Study) -> dict[str, Architecture | None]:
    atoms = most_atoms(alphabet(study.chemistry.molecule), study.chemistry.k)
    sizes = product(*(study.grid.get(name) or usual for name, usual in GRID.items()))
    found = {"g{}-c{}-k{}-d{}".format(*size): Architecture(*size) for size in sizes}
    fitting = {name: size for name, size in found.items() if size.pooled_length(atoms) >= 1}
    if not fitting:
        raise UsageError(
            f"these convolutions are longer than a k-mer of {atoms} atoms; "
            "give fewer layers or a smaller kernel"
        )
    return dict(fitting)
