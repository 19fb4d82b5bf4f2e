"""The rows that `align` writes for a read: one for each k-mer, or one for each event.

Rows of k-mers are the engine's own alignment. Rows of events reproduce `nanopolish eventalign`:
the read gets one shift and one scale, and its events are assigned to k-mers by a Viterbi pass with
nanopolish's transition probabilities, in a band around the engine's alignment.
"""

from math import log
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from modcall.alignment.detection import DETECTORS, Doubles, Events, detect_events
from modcall.engines.results import SignalAlignment
from modcall.errors import ReadSkipped
from modcall.kernels import Indices, Integers, inlined, kernel
from modcall.reads.read import Candidates
from modcall.tables.table import Floats, KmerTable, rolling_kmers

REACH = 8
"""How many k-mers an event may lie from where the engine put its samples."""
SKIP, SKIP_AGAIN, REJECT = 0.0025, 0.3, 0.001
"""The probabilities of skipping a k-mer, of skipping the next one too, and of an outlier event."""
_FEWEST_EVENTS_PER_KMER = 1.25
_IMPOSSIBLE = -1e30


class Rows(NamedTuple):
    """Each array has an entry for each row, 5' to 3'."""

    kmer: Integers
    """The index of the k-mer's first base in `Read.bases`."""
    start: Integers
    end: Integers
    mean: Floats
    sd: Floats
    model_mean: Floats
    model_sd: Floats
    standardized: Floats
    """NaN for an event that was rejected as an outlier."""
    baseline: Floats
    scale: Floats
    """A raw sample x of the row is a current of `(x - baseline) / scale`."""


def kmer_rows(alignment: SignalAlignment) -> Rows:
    """A row for each k-mer that has samples and no ambiguous base."""
    standardized = (alignment.mean - alignment.model_mean) / alignment.model_sd
    kept = np.flatnonzero(~np.isnan(standardized))
    return Rows(
        kept,
        alignment.start[kept],
        alignment.end[kept],
        alignment.mean[kept],
        alignment.sd[kept],
        alignment.model_mean[kept],
        alignment.model_sd[kept],
        standardized[kept],
        alignment.baseline[kept],
        np.full(len(kept), alignment.scale, np.float32),
    )


def event_rows(alignment: SignalAlignment, table: KmerTable, candidates: Candidates) -> Rows:
    """A row for each event of the aligned signal. Raises `ReadSkipped`."""
    read, signal = alignment.read, alignment.read.signal
    events, guide = _aligned_events(alignment)
    rows = rolling_kmers(read.bases, table.k)
    model_mean, model_sd = table.canonical.level[rows], table.canonical.spread[rows]
    # A k-mer that may be modified, or holds an N, is expected at the level that the engine found.
    is_open = read.bases > 3
    is_open[candidates.index] = True
    is_open = sliding_window_view(is_open, table.k).any(axis=1) & ~np.isnan(alignment.mean)
    level = np.where(is_open, alignment.mean, model_mean).astype(np.float64)

    shift, scale, misfit = _calibrate(events.mean, guide, level, model_sd)
    mean, sd = (events.mean - shift) / scale, model_sd.astype(np.float64) * misfit / scale
    kmer, is_rejected = assign_events(mean, guide, level, sd)

    kept = np.flatnonzero(~np.isnan(alignment.model_mean[kmer]))
    kmer, mean, is_rejected = kmer[kept], mean[kept], is_rejected[kept]
    standardized = (mean - model_mean[kmer]) / (model_sd[kmer] * np.sqrt(misfit * signal.scale))
    currents = (
        *(mean, events.sd[kept] * signal.scale),
        *(np.where(is_rejected, 0, column[kmer]) for column in (model_mean, model_sd)),
        np.where(is_rejected, np.nan, standardized),
        *(np.full(len(kept), value) for value in (shift, scale)),
    )
    bounds = events.start[kept] + signal.start, events.end[kept] + signal.start
    return Rows(kmer, *bounds, *(column.astype(np.float32) for column in currents))


def _aligned_events(alignment: SignalAlignment) -> tuple[Events, Integers]:
    """The events whose middle sample the engine aligned, 5' to 3', and that sample's k-mer."""
    signal, molecule = alignment.read.signal, alignment.chemistry.molecule
    order = slice(None, None, -1 if molecule == "rna" else 1)
    events = detect_events(signal.raw, DETECTORS[molecule])
    middle = (events.start + events.end) // 2 + signal.start
    seen = np.flatnonzero(alignment.end > alignment.start)[order]
    place = alignment.start[seen].searchsorted(middle, "right") - 1
    kept = np.flatnonzero(middle < np.append(alignment.end[seen], 0)[place])[order]
    return Events._make(column[kept] for column in events), seen[place[kept]]


def _calibrate(
    mean: Doubles, kmer: Integers, level: Doubles, sd: Floats
) -> tuple[float, float, float]:
    """Fit `mean = shift + scale * level` to each k-mer's first event, by weighted least squares.

    Returns the shift, the scale, and the root mean square of the residuals divided by `sd`.
    """
    first = np.flatnonzero(np.diff(kmer, prepend=-1))
    x, y, weight = level[kmer[first]], mean[first], sd[kmer[first]] ** -2.0
    if len(np.unique(x)) > 2:
        scale, shift = np.polyfit(x, y, 1, w=np.sqrt(weight))
        misfit = np.sqrt(np.mean(weight * (y - shift - scale * x) ** 2))
        if scale > 0 and misfit > 0:
            return shift, scale, misfit
    raise ReadSkipped("too few events to scale the signal")


@kernel
def assign_events(
    mean: Doubles, guide: Integers, level: Doubles, sd: Doubles
) -> tuple[Integers, NDArray[np.bool_]]:
    """The k-mer of each event on the most probable path, and whether the path rejects the event.

    An event stays within `REACH` of its `guide`, which must not fall. State `2 * k` is an event of
    k-mer k, and `2 * k + 1` a rejected event after it, which has a density of 1.
    """
    count, kmers = len(mean), len(level)
    stay = 1 - 1 / max(count / (guide[-1] - guide[0] + 1), _FEWEST_EVENTS_PER_KMER)
    to_stay, to_step = log(stay), log(max(1 - stay - SKIP - REJECT, SKIP))
    to_resume = log((1 - REJECT) / 3)  # by staying, by stepping or by skipping
    normaliser = np.log(sd * np.sqrt(2 * np.pi))
    lows, highs = np.maximum(guide - REACH, 0), np.minimum(guide + REACH + 1, kmers)
    scores = np.full(2 * kmers, _IMPOSSIBLE)
    scores[2 * guide[0]] = 0
    sources: Indices = np.empty((count, 2 * (2 * REACH + 1)), np.int32)
    for event in range(count):
        # Each pair is the best score of one way to arrive at k-mer k, and the state that it left.
        stepping = skipping = skipped = (_IMPOSSIBLE, 0)
        for k in range(lows[max(event - 1, 0)], highs[event]):
            fitted, rejected = scores[2 * k], scores[2 * k + 1]
            resuming = rejected + to_resume, 2 * k + 1
            if k >= lows[event]:
                best = _better(_better((fitted + to_stay, 2 * k), resuming), stepping)
                best = _better(best, (skipped[0] + log(1 - SKIP_AGAIN), skipped[1]))
                z, column = (mean[event] - level[k]) / sd[k], 2 * (k - lows[event])
                scores[2 * k], sources[event, column] = best[0] - z * z / 2 - normaliser[k], best[1]
                best = _better((fitted, 2 * k), (rejected, 2 * k + 1))
                scores[2 * k + 1], sources[event, column + 1] = best[0] + log(REJECT), best[1]
            skipped = _better(skipping, (skipped[0] + log(SKIP_AGAIN), skipped[1]))
            skipping = _better((fitted + log(SKIP), 2 * k), resuming)
            stepping = _better((fitted + to_step, 2 * k), resuming)
    states = np.empty(count, np.int64)
    state = 2 * lows[-1] + np.argmax(scores[2 * lows[-1] : 2 * highs[-1]])
    for event in range(count - 1, -1, -1):
        states[event], state = state, sources[event, state - 2 * lows[event]]
    return states // 2, states % 2 == 1


@inlined
def _better(first: tuple[float, int], second: tuple[float, int]) -> tuple[float, int]:
    return second if second[0] > first[0] else first
