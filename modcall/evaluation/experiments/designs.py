"""The design of each experiment: which measured k-mers are fitted, and which are scored."""

import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations, product
from pathlib import Path, PurePath

import numpy as np
from numpy.typing import NDArray

from modcall.chemistry.graphs import LETTERS, alphabet, most_atoms
from modcall.chemistry.modifications import Modification
from modcall.chemistry.pores import Chemistry
from modcall.errors import UsageError
from modcall.predict.fit import fit_table
from modcall.predict.gcn import fit_network_table
from modcall.predict.gcn.weights import GRID, MAX_EPOCHS, Architecture
from modcall.predict.model import DEFAULT_METHOD
from modcall.tables.bundled import bundled_measurements
from modcall.tables.measurements import Measurements, is_modified
from modcall.tables.table import KmerTable

NETWORK = "gcn"


@dataclass(frozen=True, kw_only=True)
class Study:
    """The data and the method of an experiment.

    If `fractions` or an entry of `grid` is empty, the paper's values are used.
    """

    chemistry: Chemistry
    method: str = DEFAULT_METHOD
    seed: int = 0
    epochs: int = MAX_EPOCHS
    tables: Sequence[Measurements] = ()
    """Measured modifications besides those that are bundled."""
    fractions: Sequence[float] = ()
    grid: Mapping[str, Sequence[int]] = field(default_factory=dict)
    folds: int = 10

    @property
    def canonical(self) -> Measurements:
        return bundled_measurements(self.chemistry)[0]

    @property
    def modified(self) -> list[Measurements]:
        """The measured rows of each source with a modification, those of `tables` first."""
        sources = [*self.tables, *bundled_measurements(self.chemistry)[1:]]
        return [source.select(source.measured) for source in sources]

    def seed_for(self, name: str, repeat: int) -> int:
        """A seed that does not depend on which other trials are run, nor on their order."""
        entropy = [self.seed, zlib.crc32(name.encode()), repeat]
        return int(np.random.SeedSequence(entropy).generate_state(1)[0])


@dataclass(frozen=True)
class Probe:
    """K-mers on which to score a fitted table. Modified k-mers are scored on their shifts."""

    condition: str
    subset: str
    """`train` if the table was fitted to these k-mers, and otherwise `test`."""
    rows: Measurements


@dataclass(frozen=True)
class Split:
    """One trial of an experiment: the k-mers to fit a table to, and those to score it on."""

    name: str
    train: Sequence[Measurements]
    probes: Sequence[Probe]
    architecture: Architecture | None = None

    @property
    def modifications(self) -> list[Modification]:
        """The modifications that the fitted table must hold, one for each structure."""
        found = {m.smiles: m for probe in self.probes for m in probe.rows.modifications}
        return list(found.values())


Mask = NDArray[np.bool_]
Design = Callable[[Study, int], Iterator[Split]]
"""A function that gives the trials of one repeat of a study."""

DOWNSAMPLE_FRACTIONS = tuple(step / 20 for step in range(1, 20))
IMPUTATION_FRACTIONS = (0.01, 0.05, 0.1, 0.3, 0.5, 0.7, 0.9)


def downsample(study: Study, repeat: int) -> Iterator[Split]:
    everything = np.ones(len(study.canonical), bool)
    for fraction in study.fractions or DOWNSAMPLE_FRACTIONS:
        seen = _sample(everything, fraction, study, repeat)
        yield _canonical_trial(study, f"{fraction:g}", seen)


def base_dropout(study: Study, repeat: int) -> Iterator[Split]:
    for code, base in enumerate(LETTERS[study.chemistry.molecule]):
        yield _canonical_trial(study, base, _without(study, code))


def position_dropout(study: Study, repeat: int) -> Iterator[Split]:
    for position, (code, base) in product(
        range(study.chemistry.k), enumerate(LETTERS[study.chemistry.molecule])
    ):
        yield _canonical_trial(
            study, f"{position + 1}{base}", study.canonical.kmers[:, position] != code
        )


def combination(study: Study, repeat: int) -> Iterator[Split]:
    """For each pair of bases, hide the k-mers that hold both."""
    for (first, one), (second, other) in combinations(
        enumerate(LETTERS[study.chemistry.molecule]), 2
    ):
        seen = _without(study, first) | _without(study, second)
        yield _canonical_trial(study, f"{one}-{other}", seen)


def imputation(study: Study, repeat: int) -> Iterator[Split]:
    source = _modified(study)[0]
    modified = is_modified(source.kmers)
    for fraction in study.fractions or IMPUTATION_FRACTIONS:
        name = f"{fraction:g}"
        seen = _sample(modified, fraction, study, repeat)
        train = source.select(seen | ~modified)
        probes = [Probe(name, "train", train), Probe(name, "test", source.select(~seen))]
        yield Split(name, [study.canonical, train], probes)


def de_novo(study: Study, repeat: int) -> Iterator[Split]:
    """One fit to the canonical k-mers alone, scored on every measured modification."""
    probes = [Probe("canonical", "train", study.canonical), *_tests(_modified(study))]
    yield Split("canonical", [study.canonical], probes)


def leave_one_out(study: Study, repeat: int) -> Iterator[Split]:
    """Hide each modification in turn, in all of its sequence contexts at once."""
    sources = _modified(study)
    structures = {source.modifications[0].smiles: source.modifications[0] for source in sources}
    if len({modification.name for modification in structures.values()}) < len(structures):
        raise UsageError("two different structures have the same name; rename one")
    for smiles, modification in structures.items():
        hidden = [source for source in sources if source.modifications[0].smiles == smiles]
        others = [source for source in sources if source.modifications[0].smiles != smiles]
        yield Split(modification.name, [study.canonical, *others], _tests(hidden))


def grid(study: Study, repeat: int) -> Iterator[Split]:
    """Cross-validate each architecture on the same folds. Other methods have only one setting."""
    rng = np.random.default_rng(study.seed_for("folds", repeat))
    folds = rng.permutation(len(study.canonical)) % study.folds
    settings = _architectures(study) if study.method == NETWORK else {study.method: None}
    for (condition, architecture), fold in product(settings.items(), range(study.folds)):
        trial = _canonical_trial(study, condition, folds != fold)
        yield Split(f"{condition}-fold{fold + 1}", trial.train, trial.probes, architecture)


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


def _canonical_trial(study: Study, name: str, seen: Mask) -> Split:
    train, test = study.canonical.select(seen), study.canonical.select(~seen)
    return Split(name, [train], [Probe(name, "train", train), Probe(name, "test", test)])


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
    """A probe for each source, named by its modification and its last word, such as `5mC cpg`."""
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


def impute_table(study: Study, fraction: float, repeat: int = 1) -> KmerTable:
    """A table from the canonical k-mers and a random fraction of the measured modified ones."""
    (trial,) = imputation(replace(study, fractions=[fraction]), repeat)
    return fit_trial(study, trial, repeat)


def fit_trial(study: Study, trial: Split, repeat: int, weights: Path | None = None) -> KmerTable:
    """Fit a table to a trial's training k-mers. A network is saved to `weights`, if given."""
    data = study.chemistry, trial.modifications, trial.train
    if study.method != NETWORK:
        return fit_table(*data)
    return fit_network_table(
        *data,
        seed=study.seed_for(trial.name, repeat),
        epochs=study.epochs,
        architecture=trial.architecture,
        save_weights=weights,
    )
