"""`fit-context`: from unmodified reads to the context models of their chemistries."""

import logging
import tomllib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from modcall.chemistry.bases import UNKNOWN
from modcall.chemistry.motifs import parse_motif
from modcall.chemistry.pores import Chemistry
from modcall.engines.native import (
    LEVEL_TERMS,
    WINDOW,
    Context,
    NativeEngine,
    Network,
    SignalModel,
    nearest_rate,
    network_inputs,
    signal_models,
    store_signal_model,
)
from modcall.engines.positions import DWELL, LEVEL, NOISE, VARIANCE, PositionMeans, sites_of
from modcall.errors import ModcallError, UsageError
from modcall.files import check_output, open_text
from modcall.reads.inputs import Inputs
from modcall.reads.read import Candidates, Read
from modcall.reads.readset import ReadSet
from modcall.reads.samples import draw_reads
from modcall.tables.bundled import canonical_table

if TYPE_CHECKING:
    from modcall.engines.training import Examples

log = logging.getLogger(__name__)

_ROUNDS, _TEACHERS = 2, 6
_INVENTED, _INVENTED_READ = 300_000, 500  # random positions to distil on, in all and in a read
_DISTILLING_DECAY = 0.01
_MOST_READS, _MOST_SAMPLES = 20_000, 20_000_000  # drawn from each run
_LEAST_POSITIONS = 1000
_BLOCK, _FOLDS = 100, 6  # one block of positions in six is held out, to choose the weight decay
_NOISE_SHRINKAGE = 1.3  # a noise residual is shrunk by about this factor when it is measured
_TEXTS, _LISTS = ("reads", "bam", "reference", "source"), ("motifs", "regions")

_Key = tuple[Chemistry, int]


@dataclass(frozen=True)
class Run:
    """The reads of one run, each with the sites at which it may be modified."""

    source: str
    model: _Key
    """The chemistry and sample rate of the bundled model that its reads are given."""
    reads: list[tuple[Read, Candidates]]


def fit_context(
    plan: Path, output: Path, *, data: Path | None = None, seed: int = 0, force: bool = False
) -> None:
    """Do what `modcall fit-context` does.

    Each round aligns the reads with the last round's networks, and trains new ones from scratch.
    The first round starts without any, so the result owes nothing to the bundled weights. Then
    several networks are trained, and one is distilled from their mean, which predicts better than
    any of them.
    """
    runs = load_runs(plan, data or plan.parent, seed)
    keys = list(dict.fromkeys(run.model for run in runs))
    output.mkdir(parents=True, exist_ok=True)
    for chemistry, rate in keys:
        for ending in ("json", "npz"):
            check_output(output / f"{chemistry.name}_{rate}.{ending}", force=force, inputs=[plan])
    models = {
        key: signal_models(key[0])[key[1]]._replace(
            context=Network.without_effect(),
            fitted_on=tuple(run.source for run in runs),
        )
        for key in keys
    }
    from modcall.engines.training import Examples, choose_decay, train

    def join(parts: Iterable[Examples]) -> Examples:
        return Examples(*map(np.concatenate, zip(*parts, strict=True)))

    def measure() -> Examples:
        return join(_examples(run, models[run.model], keys.index(run.model)) for run in runs)

    def fit(examples: Examples, decay: float) -> dict[_Key, SignalModel]:
        networks = dict(zip(keys, train(examples, decay, random), strict=True))
        for (chemistry, _), network in networks.items():
            network.last[:, :LEVEL_TERMS] *= _level_unit(chemistry)
        return {key: models[key]._replace(context=networks[key]) for key in keys}

    examples, random = measure(), np.random.default_rng(seed)
    if (count := len(examples.model)) < _LEAST_POSITIONS:
        raise ModcallError(
            f"the runs of {plan} cover only {count:,} positions away from their motifs; "
            f"give reads that cover at least {_LEAST_POSITIONS:,}"
        )
    log.info("Training on %s positions", f"{count:,}")
    decay = choose_decay(examples, np.arange(count) // _BLOCK % _FOLDS == 0, random)
    for _ in range(_ROUNDS):
        models = fit(examples, decay)
        examples = measure()
    teachers = [fit(examples, decay) for _ in range(_TEACHERS)]
    lessons = (
        _invented_examples(
            key[0], [one[key] for one in teachers], n, _INVENTED // len(keys), random
        )
        for n, key in enumerate(keys)
    )
    models = fit(join(lessons), _DISTILLING_DECAY)
    for key, model in models.items():
        measured = [_measure(run, model) for run in runs if run.model == key]
        store_signal_model(*key, _with_residuals(model, measured), output)
        log.info("Wrote %s_%d.json and .npz", output / key[0].name, key[1])


def load_runs(plan: Path, data: Path, seed: int = 0) -> list[Run]:
    """A bounded draw of the reads of each run that a TOML file lists, with paths under `data`."""
    return [_load_run(entry, data, seed) for entry in _read_plan(plan)]


def _read_plan(path: Path) -> list[dict[str, Any]]:
    try:
        with open_text(path) as text:
            runs = tomllib.loads(text.read()).get("run")
    except tomllib.TOMLDecodeError as error:
        raise ModcallError(f"{path} is not valid TOML: {error}") from None

    def is_valid(run: Any) -> bool:
        if not (isinstance(run, dict) and set(_TEXTS) <= set(run) <= {*_TEXTS, *_LISTS}):
            return False
        lists = [[run[key] for key in _TEXTS], *(run.get(key, []) for key in _LISTS)]
        return all(isinstance(one, list) and all(isinstance(x, str) for x in one) for one in lists)

    if not (runs and isinstance(runs, list) and all(map(is_valid, runs))):
        raise UsageError(
            f"{path} must have a [[run]] table for each run, with the strings {', '.join(_TEXTS)}; "
            f"its only other keys are the lists of strings {' and '.join(_LISTS)}"
        )
    return runs


def _load_run(entry: dict[str, Any], folder: Path, seed: int) -> Run:
    motifs = [parse_motif(text) for text in entry.get("motifs", ())]
    files = {name: folder / entry[name] for name in ("reads", "bam", "reference")}
    with ReadSet(Inputs(**files, regions=entry.get("regions")), threads=1) as opened:
        drawn = draw_reads(
            opened, opened.targets(()), _MOST_READS, seed, most_samples=_MOST_SAMPLES
        )
    chemistry = opened.chemistry
    rate = nearest_rate(signal_models(chemistry), drawn[0][0])
    away = f", away from {' and '.join(map(str, motifs))}" if motifs else ""
    source = f"{entry['reads']}: {len(drawn)} {chemistry.name} reads{away}; {entry['source']}"
    return Run(source, (chemistry, rate), [(read, sites_of(read, motifs)) for read, _ in drawn])


def _measure(run: Run, model: SignalModel) -> PositionMeans:
    positions = PositionMeans.measure(NativeEngine(canonical_table(run.model[0]), model), run.reads)
    if positions is None:
        raise ModcallError(
            f"no k-mer could be measured in {run.source}\n  check that its signal and alignments "
            "are of one run, and that its motifs leave some k-mers free"
        )
    return positions


def _level_unit(chemistry: Chemistry) -> float:
    """The unit in which levels are trained, in pA. It is about the SD of one read's level."""
    return 1.5 * float(canonical_table(chemistry).canonical.spread.mean())


def _examples(run: Run, model: SignalModel, number: int) -> "Examples":
    """The targets are what the present network predicts, plus the residuals that it leaves."""
    from modcall.engines.training import Examples

    positions, chemistry = _measure(run, model), run.model[0]
    inputs = network_inputs(positions.bases, chemistry, positions.kmers)
    predicted = Context(model.context, chemistry).predict(positions.bases)[positions.kmers]
    targets = predicted + positions.residuals
    targets[:, VARIANCE] = positions.residuals[:, VARIANCE] * np.exp(predicted[:, VARIANCE])
    targets[:, VARIANCE] /= np.exp(predicted[:, VARIANCE].mean())
    targets[:, [NOISE, DWELL]] -= targets[:, [NOISE, DWELL]].mean(axis=0)
    # Each read is scaled to the table, so a common shift or stretch of the levels means nothing.
    level, table_level = positions.residuals[:, LEVEL] + positions.context, inputs[:, 4 * WINDOW]
    level -= np.polyval(np.polyfit(table_level, level, 1), table_level)
    targets[:, LEVEL] = level / _level_unit(chemistry)
    weights = np.tile(1 / positions.variance, (len(targets), 1))
    weights[:, LEVEL] *= _level_unit(chemistry) ** 2
    weights[:, LEVEL] *= (positions.level_sd.mean() / positions.level_sd) ** 2
    weights *= positions.weights(model.residuals.shared_level)[:, None]
    own = np.full(len(targets), number, np.int32)
    return Examples(inputs, targets.astype(np.float32), weights.astype(np.float32), own)


def _invented_examples(
    chemistry: Chemistry,
    teachers: Sequence[SignalModel],
    number: int,
    count: int,
    random: np.random.Generator,
) -> "Examples":
    """The mean prediction of several networks on random sequence, which is cut into reads."""
    from modcall.engines.training import Examples

    bases = random.integers(0, 4, count, np.uint8)
    bases[np.arange(count) % _INVENTED_READ < WINDOW] = UNKNOWN
    kmers = np.flatnonzero((sliding_window_view(bases, chemistry.k) < 4).all(axis=1))
    predictions = [Context(model.context, chemistry).predict(bases) for model in teachers]
    targets = np.mean(predictions, axis=0)[kmers]
    targets[:, LEVEL] /= _level_unit(chemistry)
    targets[:, VARIANCE] = np.exp(targets[:, VARIANCE])
    inputs, own = network_inputs(bases, chemistry, kmers), np.full(len(kmers), number, np.int32)
    return Examples(inputs, targets, np.ones_like(targets), own)


def _with_residuals(model: SignalModel, runs: Sequence[PositionMeans]) -> SignalModel:
    """The model with the SDs and offsets of noise and dwell that these reads show.

    The shared fractions stay as they are: at the positions that a network was fitted on, they are
    smaller than in any other run.
    """
    counts, old = [run.reads.sum() for run in runs], model.residuals
    variance = np.average([run.variance for run in runs], axis=0, weights=counts)
    offset = sum(run.reads @ run.residuals for run in runs) / np.sum(counts)
    return model._replace(
        residuals=old._replace(
            noise_sd=variance[NOISE] ** 0.5,
            dwell_sd=variance[DWELL] ** 0.5,
            noise_offset=old.noise_offset + _NOISE_SHRINKAGE * offset[NOISE],
            dwell_offset=old.dwell_offset + offset[DWELL],
        )
    )
