"""The rows that `align` writes for a read: one for each k-mer, or one for each event.

Rows of k-mers are the engine's own alignment. Rows of events reproduce `nanopolish eventalign`:
the read gets one shift and one scale, and its events are assigned to k-mers by a Viterbi pass with
nanopolish's transition probabilities, in a band around the engine's alignment.
"""

from math import log
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from modcall.alignment.detection import DETECTORS, Doubles, Events, detect_events
from modcall.engines.results import SignalAlignment
from modcall.errors import ReadSkipped
from modcall.kernels import Integers, Singles, inlined, kernel
from modcall.reads.read import Candidates
from modcall.simd import LANES, WIDTH, fill, highest, load, maximum, running_maximum, store, where
from modcall.tables.table import Floats, KmerTable, rolling_kmers

REACH = WIDTH // 2
"""How many k-mers an event may lie from where the engine put its samples."""
SKIP, SKIP_AGAIN, REJECT = 0.0025, 0.3, 0.001
"""The probabilities of skipping a k-mer, of skipping the next one too, and of an outlier event."""
_FEWEST_EVENTS_PER_KMER = 1.25
_IMPOSSIBLE = -1e30
_FITTED, _REJECTED = range(2)
_TO_SKIP, _TO_SKIP_AGAIN = log(SKIP), log(SKIP_AGAIN)
_TO_LAND, _TO_REJECT = log(1 - SKIP_AGAIN), log(REJECT)
_TO_RESUME = log((1 - REJECT) / 3)  # after a rejected event: by staying, stepping or skipping


class ExportRows(NamedTuple):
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


def kmer_rows(alignment: SignalAlignment) -> ExportRows:
    """A row for each k-mer that has samples and no ambiguous base."""
    standardized = (alignment.mean - alignment.model_mean) / alignment.model_sd
    kept = np.flatnonzero(~np.isnan(standardized))
    return ExportRows(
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


def event_rows(alignment: SignalAlignment, table: KmerTable, candidates: Candidates) -> ExportRows:
    """A row for each event of the aligned signal. Raises `ReadSkipped`."""
    read, signal = alignment.read, alignment.read.signal
    events, guide = _aligned_events(alignment)
    rows = rolling_kmers(read.bases, table.k)
    model_mean, model_sd = table.canonical.level[rows], table.canonical.spread[rows]
    # A k-mer that may be modified, or holds an N, is expected at the level that the engine found.
    is_open = read.bases > 3
    is_open[candidates.index] = True
    counts = np.append(0, is_open.cumsum())
    is_open = (counts[table.k :] > counts[: -table.k]) & ~np.isnan(alignment.mean)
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
    return ExportRows(kmer, *bounds, *(column.astype(np.float32) for column in currents))


def _aligned_events(alignment: SignalAlignment) -> tuple[Events, Integers]:
    """The events whose middle sample the engine aligned, 5' to 3', and that sample's k-mer."""
    signal, molecule = alignment.read.signal, alignment.chemistry.molecule
    order = slice(None, None, -1 if molecule == "rna" else 1)
    events = detect_events(signal.raw, DETECTORS[molecule])
    middle = (events.start + events.end) // 2 + signal.start
    seen = np.flatnonzero(alignment.end > alignment.start)[order]
    # Both arrays are sorted, so this counts the k-mers that have begun by each event's middle.
    begun = np.bincount(middle.searchsorted(alignment.start[seen]), minlength=len(middle) + 1)
    place = begun[:-1].cumsum() - 1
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
    if len(x) and ((x > x.min()) & (x < x.max())).any():
        weight = weight.astype(np.float64)
        centred = x - weight @ x / weight.sum()
        scale = (weight * centred) @ y / ((weight * centred) @ centred)
        shift = weight @ (y - scale * x) / weight.sum()
        misfit = np.sqrt(weight @ (y - shift - scale * x) ** 2 / len(x))
        if scale > 0 and misfit > 0:
            return shift, scale, misfit
    raise ReadSkipped("too few events to scale the signal")


@kernel
def assign_events(
    mean: Doubles, guide: Integers, level: Doubles, sd: Doubles
) -> tuple[Integers, NDArray[np.bool_]]:
    """The k-mer of each event on the most probable path, and whether the path rejects the event.

    An event's band is the `WIDTH` k-mers from `REACH` before its `guide`, which must not fall. Each
    k-mer has two states: an event that fits it, and a rejected event, which has a density of 1.
    """
    count, kmers = len(mean), len(level)
    stay = 1 - 1 / max(count / (guide[-1] - guide[0] + 1), _FEWEST_EVENTS_PER_KMER)
    to_stay, to_step = log(stay), log(max(1 - stay - SKIP - REJECT, SKIP))
    normals = np.zeros((3, kmers + WIDTH), np.float32)
    for k in range(-REACH, kmers + REACH):
        normals[2, k + REACH] = -_IMPOSSIBLE
        if 0 <= k < kmers:
            normals[0, k + REACH], normals[1, k + REACH] = level[k], 0.5 / sd[k] ** 2
            normals[2, k + REACH] = np.log(np.float32(sd[k] * np.sqrt(2 * np.pi)))
    scores = np.empty((count + 1, 2, WIDTH), np.float32)
    room = np.full((4, 4 * WIDTH), _IMPOSSIBLE, np.float32)
    _fill_scores(mean, guide, normals, to_stay, to_step, room, scores)

    path, is_rejected = np.empty(count, np.int64), np.empty(count, np.bool_)
    state, lane = divmod(scores[count].argmax(), WIDTH)
    for event in range(count - 1, -1, -1):
        path[event], is_rejected[event] = guide[event] - REACH + lane, state == _REJECTED
        lane += guide[event] - guide[max(event - 1, 0)]
        state, lane = _source(scores, event, state, lane, to_stay, to_step)
    return path, is_rejected


@inlined
def _fill_scores(
    mean: Doubles,
    guide: Integers,
    normals: Singles,
    to_stay: float,
    to_step: float,
    room: Singles,
    scores: Singles,
) -> None:
    """Fill `scores[event + 1]` with the best score of each state in the event's band.

    `normals` has rows of the k-mers' levels, half precisions and log normalisers. Each way to leave
    a state has a row of `room`, with margins, so that it can be read where the next band lies.
    """
    lanes, row, given = load(LANES, 0), room.shape[1], normals.shape[1]
    fitted = where(lanes > REACH, _IMPOSSIBLE, where(lanes < REACH, _IMPOSSIBLE, 0))
    rejected = fill(_IMPOSSIBLE)
    for event in range(len(mean) + 1):
        store(scores, 2 * event * WIDTH, fitted)
        store(scores, (2 * event + 1) * WIDTH, rejected)
        if event == len(mean):
            break
        resuming, either = rejected + _TO_RESUME, maximum(fitted, rejected)
        skipping = maximum(fitted + _TO_SKIP, resuming) - lanes * _TO_SKIP_AGAIN
        store(room, WIDTH, maximum(fitted + to_stay, resuming))
        store(room, row + WIDTH, maximum(fitted + to_step, resuming))
        store(room, 2 * row + WIDTH, running_maximum(skipping))
        store(room, 2 * row + 2 * WIDTH, highest(skipping))
        store(room, 3 * row + WIDTH, either + _TO_REJECT)
        first = guide[event]
        moved = first - guide[max(event - 1, 0)]
        at = WIDTH + min(moved, WIDTH + 2)
        landing = load(room, 2 * row + at - 2) + (lanes + (moved - 2)) * _TO_SKIP_AGAIN + _TO_LAND
        arriving = maximum(maximum(load(room, at), load(room, row + at - 1)), landing)
        gap, best = mean[event] - load(normals, first), highest(either)  # keeps scores near 0
        cost = gap * gap * load(normals, given + first) + load(normals, 2 * given + first)
        fitted, rejected = arriving - cost - best, load(room, 3 * row + at) - best


@inlined
def _source(
    scores: Singles, event: int, state: int, lane: int, to_stay: float, to_step: float
) -> tuple[int, int]:
    """The state and lane from which the best path came. `lane` is in the earlier event's band."""
    best, before = (2 * _IMPOSSIBLE, _FITTED, 0), scores[np.uint64(event)]
    if state == _REJECTED:
        return (_REJECTED if before[_REJECTED, lane] > before[_FITTED, lane] else _FITTED), lane
    for source in range(min(lane, WIDTH - 1), -1, -1):
        steps = lane - source
        skipped = _TO_LAND + (steps - 2) * _TO_SKIP_AGAIN if steps > 1 else 0.0
        move = to_stay if steps == 0 else to_step if steps == 1 else _TO_SKIP
        fitted = before[_FITTED, np.uint64(source)] + move + skipped
        rejected = before[_REJECTED, np.uint64(source)] + _TO_RESUME + skipped
        best = (fitted, _FITTED, source) if fitted > best[0] else best
        best = (rejected, _REJECTED, source) if rejected > best[0] else best
    return best[1], best[2]
