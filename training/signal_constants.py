"""Fit the constants of the native engine's signal models, using no label and no modification.

    python training/signal_constants.py DATA r9.4 [--rate 4000] [--steps ...]

It starts from the stored model and rewrites it. It reads the runs that `modcall fit-context`
trained the context model on, which `training/context` lists. The steps:

tracking  Align as much of each read as closely as possible, and none of a reversed reference.
scoring   Make up modifications (decoys) at plain bases, shift the expected levels so that half of
          the sites seem to hold them, and minimise the log loss of telling which.
cutting   The same, for the segments' constants too. The loss falls by about 1%, but the residuals
          of `align` get up to a fifth noisier, and the context model must be trained again.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from modcall.chemistry.modifications import Modification
from modcall.chemistry.pores import CHEMISTRIES, get_chemistry
from modcall.engines.fitting import load_runs
from modcall.engines.native import NativeEngine, signal_models, store_signal_model
from modcall.errors import ReadSkipped
from modcall.reads.inputs import Inputs
from modcall.reads.read import Candidates
from modcall.reads.readset import ReadSet
from modcall.tables.bundled import canonical_table
from modcall.tables.table import Shifts, all_kmers

PLANS = Path(__file__).with_name("context")
SHORT_READS = {"rna004": ("rna004_yeast_trna/native.pod5", "rna004_yeast_trna/reference.fa")}
"""These reads are modified, so only the tracking step uses them."""
BASES = {"dna": 200_000, "rna": 100_000}
"""The number of bases on which each trial of the constants is judged."""
TRACKING = ["threshold", "tolerance", "noise", "scatter", "step_bias", "step_slope"]
TRACKING += ["step_bonus", "stay_bonus", "window"]
UNRELATED_SCORE = -0.2
"""The score for each k-mer that an alignment to the wrong sequence should get."""
SCORE_WORTH = 0.1
"""The weight in the loss of the alignment's score, beside that of the levels' closeness."""
EVENT_COST = 0.015
"""The reward for raising the event threshold e-fold, which gives fewer events and saves time."""
FRACTIONS = {"slow_memory", "fast_memory", "outlier_misfit"}
CUTTING = {("emission", "outlier"), ("emission", "skip")}
SIGNED = {"step_bias", "inner_edge", "outer_edge", "noise_offset"}
SMALL = {"blur", "blur_offset"}
"""These constants are signed too, and of the order of 0.03."""
UNCERTAINTY_BY_BASE = {"T": 0.1, "G": 0.6, "A": 0.95}
"""The fraction of each decoy's shifts that its table does not know."""


def load_reads(data, chemistry, rate):
    """Each read with a mask of its bases that lie away from the motifs."""
    plan = PLANS / f"{'r9' if chemistry.name == 'r9.4' else chemistry.name}.toml"
    pairs = []
    for run in load_runs(plan, data):
        for read, sites in run.reads if run.model == (chemistry, rate) else ():
            found = np.bincount(sites.index, minlength=len(read.bases))
            pairs.append((read, np.convolve(found, np.ones(2 * chemistry.k - 1), "same") == 0))
    return pairs


def load_short_reads(data, chemistry):
    if chemistry.name not in SHORT_READS:
        return []
    signal, reference = (data / name for name in SHORT_READS[chemistry.name])
    inputs = Inputs(reads=signal, bam=signal.with_suffix(".bam"), reference=reference)
    with ReadSet(inputs, threads=1) as opened:
        reads = sorted((read for read, _ in opened.iterate(opened.targets(()))), key=lambda r: r.id)
    return [(read, np.ones(len(read.bases), bool)) for read in reads]


def cut(pairs, size):
    names = ("bases", "positions", "basecall_index")
    return [
        (replace(r, **{n: getattr(r, n)[:size] for n in names}), free[:size]) for r, free in pairs
    ]


def subset(pairs, bases):
    """Evenly chosen reads, the long ones cut short."""
    pairs = cut(pairs, max(1500, bases // len(pairs)))
    return pairs[:: max(1, round(sum(len(free) for _, free in pairs) / bases))]


def alignments(engine, pairs):
    for read, free in pairs:
        try:
            yield engine.align(read), free
        except ReadSkipped:
            continue


def minimise(loss, model, names, rounds, rng):
    """An evolution strategy with a step size for each (part, name) of the model."""

    def build(steps):
        built = model
        for (part, name), step in zip(names, steps, strict=True):
            old = getattr(getattr(model, part), name)
            if name in SMALL:
                new = old + 0.03 * step
            elif name in SIGNED:
                new = old + step * max(abs(old), 0.4)
            elif name in FRACTIONS or (part, name) == ("tracking", "scatter"):
                new = 1 / (1 + (1 / old - 1) * np.exp(2 * step))
            else:
                new = old * np.exp(step * (3 if old < 0.02 else 1))
            built = change(built, part, **{name: new})
        return built

    centre, size = np.zeros(len(names)), np.full(len(names), 0.15)
    weights = np.log(7.5) - np.log(np.arange(1, 8))
    weights /= weights.sum()
    for _ in range(rounds):
        draws = rng.normal(size=(7, len(names)))
        draws = np.concatenate([draws, -draws])
        best = draws[np.argsort([loss(build(centre + size * draw)) for draw in draws])[:7]]
        centre += size * (weights @ best)
        size *= np.exp(0.15 * (weights @ best**2 - 1) - 0.6 / rounds)
    print(f"{names[0][0]}: loss {loss(model):.4f} to {loss(build(centre)):.4f}", flush=True)
    return build(centre)


def change(model, part, **values):
    single = {name: np.float32(value) for name, value in values.items()}
    return model._replace(**{part: getattr(model, part)._replace(**single)})


def fit_tracking(table, model, pairs, rounds, rng):
    pairs = subset(pairs, BASES[table.chemistry.molecule] // 2)
    unrelated = [
        (replace(r, bases=r.bases[::-1]), free) for r, free in cut(pairs, 400) if len(free) > 250
    ]
    unrelated = unrelated[:: 1 + len(unrelated) // 24]
    unit, total = table.canonical.spread.mean(), sum(len(free) for _, free in pairs)

    def loss(model):
        engine = NativeEngine(table, change(model, "tracking", least_score=-9, worst_error=9))
        found = [found for found, _ in alignments(engine, pairs)]
        gaps = np.concatenate([[], *(one.residuals[0] / unit for one in found)])
        gain = (
            np.nansum(1 / (1 + gaps**2 / 4)) + SCORE_WORTH * sum(one.score for one in found)
        ) / total
        scores = [one.score / len(one.mean) for one, _ in alignments(engine, unrelated)]
        chance = np.mean(scores + [2 * UNRELATED_SCORE] * (len(unrelated) - len(scores)))
        speed = -EVENT_COST * np.log(model.tracking.threshold)
        return 1 - gain + 3 * max(chance - UNRELATED_SCORE, 0) ** 2 + speed

    return minimise(loss, model, [("tracking", name) for name in TRACKING], rounds // 3, rng)


def with_decoys(table, rng):
    """Shifts are largest where a base matters most, and alike among neighbouring k-mers."""
    k, levels = table.k, table.canonical.level.reshape((4,) * table.k)
    weight = np.array([np.moveaxis(levels, j, 0).reshape(4, -1).mean(1).std() for j in range(k)])
    size = 3.2 * table.canonical.spread.mean() * np.sqrt(weight / weight.sum())
    unknown, shifts, start = np.array([0, 0, 0, 0, *UNCERTAINTY_BY_BASE.values()]), [], 0
    for width in table.chemistry.windows:
        rows = all_kmers(len(unknown), width)
        sizes = size[start : start + width] * (rows >= 4)
        beside = (rows[:, :-1] >= 4) * np.roll(rows, -1, 1)[:, :-1] + (rows[:, 1:] >= 4) * rows[
            :, :-1
        ]
        pattern = (
            rng.normal(size=(64, width))[beside.sum(axis=1) % 64]
            + rng.normal(size=(64, 1))[beside.sum(axis=1) % 64] * 0.6
        )
        draws = 0.6 * pattern + 0.7 * rng.normal(size=rows.shape)
        level = (sizes * np.sqrt(1 - unknown[rows] ** 2) * draws).sum(axis=1)
        shifts.append(
            Shifts(start, width, level, 0 * level, np.linalg.norm(sizes * unknown[rows], axis=1))
        )
        start += width
    molecule = table.chemistry.molecule
    decoys = tuple(Modification(f"decoy{base}", molecule, base, "") for base in UNCERTAINTY_BY_BASE)
    return replace(table, modifications=decoys, shifts=tuple(shifts))


def plant(table, read, free, rng):
    """Decoy sites, which of them seem modified, and the table errors that make them seem so."""
    k, letter_of = table.k, np.array([6, 0, 5, 4], np.uint8)
    index = np.flatnonzero(free & (read.bases < 4) & (read.bases != 1))
    index = index[np.diff(index // (k + 5), prepend=-1) > 0]
    index = index[(np.diff(index, prepend=-k) >= k) & (index >= k) & (index < len(free) - k)]
    is_modified = rng.random(len(index)) < 0.5
    marked = read.bases & 3
    marked[index[is_modified]] = letter_of[marked[index[is_modified]]]
    kmers = sliding_window_view(marked, k)
    seen = table.lookup(kmers)
    shift = seen.level - table.canonical.level[table.parent_index(kmers)]
    smooth = np.convolve(rng.normal(size=len(kmers) + 2), [0.3, 0.9, 0.3], "valid")
    errors = -(shift + smooth * seen.uncertainty * (kmers >= 4).any(axis=1))
    columns = letter_of[read.bases[index]] - 4
    return Candidates(index, np.ones(len(index), bool)), columns, is_modified, errors


def decoy_loss(table, model, pairs, rng):
    table, pairs = with_decoys(table, rng), subset(pairs, BASES[table.chemistry.molecule])
    tasks, engine = [], NativeEngine(table, model)
    for read, free in pairs * max(
        1, BASES[table.chemistry.molecule] // sum(len(f) for _, f in pairs)
    ):
        candidates, columns, is_modified, errors = plant(table, read, free, rng)
        try:
            aligned = engine.align_coarsely(read, candidates, level_offsets=errors)
            tasks.append((aligned, columns, is_modified))
        except ReadSkipped:
            continue

    def loss(model):
        model = change(model, "variants", least_misfit=2, penalty=1e3)
        engine, losses = NativeEngine(table, model), []
        for aligned, columns, is_modified in tasks:
            llr = np.nan_to_num(engine.rescore(aligned).llr[np.arange(len(columns)), columns])
            # The second term holds the mean likelihood ratio of the wrong state near 1.
            wrong = np.where(is_modified, -llr, llr)
            losses.append(np.logaddexp(0, wrong) + 0.03 * np.exp(wrong / 2))
        return np.concatenate(losses).mean()

    return loss


def fit_scoring(table, model, pairs, rounds, rng, cutting):
    """The constants that `cutting` adds also decide where `align` cuts the signal."""
    parts = ("segmentation", "emission", "drift")
    names = [(part, name) for part in parts for name in getattr(model, part)._fields]
    names = [(p, n) for p, n in names if getattr(getattr(model, p), n) or n in SIGNED | SMALL]
    # Decoys are too sparse to show it. It is set so that de novo tables at every parent base give
    # these reads a mean likelihood ratio near 1.
    names.remove(("drift", "uncertainty_penalty"))
    # Gross errors are rarer at the positions that the context model was trained on than elsewhere.
    names.remove(("drift", "outlier"))
    # The coarse pass, which these trials do not repeat, would scale the variances back.
    names = [(part, name) for part, name in names if not name.endswith("spread")]
    if not cutting:
        names = [one for one in names if one[0] != "segmentation" and one not in CUTTING]
    return minimise(decoy_loss(table, model, pairs, rng), model, names, rounds, rng)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("data", type=Path, help="the folder of real reads")
    parser.add_argument("chemistry", choices=CHEMISTRIES)
    parser.add_argument("--rate", type=int, help="in Hz; default: the chemistry's lowest")
    parser.add_argument("--rounds", type=int, default=60)
    parser.add_argument("--steps", nargs="+", default=["tracking", "scoring"])
    options = parser.parse_args()
    chemistry, rng = get_chemistry(options.chemistry), np.random.default_rng(0)
    rates = list(signal_models(chemistry))
    rate = options.rate or rates[0]
    table, model = canonical_table(chemistry), signal_models(chemistry)[rate]
    pairs = load_reads(options.data, chemistry, rate)
    if "tracking" in options.steps:
        short = load_short_reads(options.data, chemistry)
        model = fit_tracking(table, model, pairs + short, options.rounds, rng)
    if {"scoring", "cutting"} & set(options.steps):
        model = fit_scoring(table, model, pairs, options.rounds, rng, "cutting" in options.steps)
    store_signal_model(chemistry, rate, model)


if __name__ == "__main__":
    main()
