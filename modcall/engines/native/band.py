"""Local, banded Viterbi alignment of events to k-mers.

Scores are log odds against unrelated signal, so the score of the true path rises along the read and
that of any other falls. The band stays where it is put until a path scores `_TAKE_OFF`, then
follows that path, and stops when the score has fallen too far. This finds the start of a read
behind a leader of any length, and notices where the alignment is lost. A band that holds every
k-mer never moves, and finds the best path of all.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from modcall.engines.native.model import Tracking
from modcall.kernels import Indices, Singles, helper, inlined, lean_kernel
from modcall.simd import WIDTH, clip, load, lowest_bit, shorts, sqrt
from modcall.simd.shorts import SHORTS

MEAN, WEIGHT, STAY, STEP = range(4)
"""Rows that describe events. An event costs a k-mer `(MEAN - level)² × WEIGHT × sharpness`, and
`STAY` and `STEP` score remaining in a k-mer and entering the next."""
UNALIGNED = -1

_TAKE_OFF = 20.0  # the score at which the band starts to follow a path
_CONVINCING = 45.0  # the score that a piece of path needs; false paths can reach _TAKE_OFF
_LONGER_THAN_REPEATS = 600.0  # the score needed far ahead, where a copy of the sequence may lie
_SINK = 150.0  # a path is given up when it has lost this much, or more than it had gained
_LONGEST_PAUSE = 20_000  # events that the first searches for a piece look ahead
_SHORTEST = 24  # k-mers in a piece of path worth keeping
_SKIP = -2.0
_LATE_START = -0.1875  # for each k-mer, so that the first copy of a tandem repeat wins
_WORST_FIT = 4.5

# A cell holds its score in 128ths, counted so that the best so far is `_BEST`. Its two lowest bits
# say which move won, so a maximum finds the score and the move at once.
_UNIT, _BEST, _LOWEST_START, _NEVER = 128, 25_600, -25_600, -32_768
_STAYED, _STARTED, _SKIPPED, _STEPPED = range(4)
_SCORE_BITS = -4
_BLOCK = 8  # events whose 2-bit moves fill 16 bits; the band moves only between blocks
_LEVEL, _SHARPNESS, _STAY_PENALTY = range(3)
_LATE_STARTS = (np.arange(SHORTS) * _LATE_START * _UNIT).astype(np.int16)
_ENDS = np.repeat([32_767, _NEVER], SHORTS).astype(np.int16)

WIDE = 4  # vectors in the band of a second try
MOST_VECTORS = 250_000  # the most vectors times events that a search of every k-mer may cost
GAP = 40  # the fewest unaligned k-mers that are worth a second search
_SPARE = 16  # k-mers of room that `around` leaves at each end of a path


class Problem(NamedTuple):
    """The events and k-mers to align, and where to look for the path."""

    events: Singles
    """The rows `MEAN`, `WEIGHT`, `STAY` and `STEP`, with a column for each event."""
    earliest: int
    """A path may use the events from `earliest` up to `event_count`."""
    event_count: int
    level: Singles
    """Each k-mer's expected level. This array and the next two are padded."""
    sharpness: Singles
    """Multiplies each k-mer's cost; it is low where the level is noisy or uncertain."""
    penalty: Singles
    """The cost of staying in each k-mer, so that an uncertain one does not take others' events."""
    kmers: int
    first_event: float
    """The basecall suggests that k-mer i begins near event `first_event + pace × i`."""
    pace: float
    vectors: int
    """The width of the band, in vectors of `SHORTS` k-mers."""
    bonus: float
    """Added for each k-mer that a path covers, to carry it through stretches that fit badly."""


class _Scratch(NamedTuple):
    events: NDArray[np.int16]
    kmers: NDArray[np.int16]
    """The problem's k-mers as 16-bit integers, as `events` holds its events."""
    firsts: Indices
    """For each block of events, the first k-mer of its band."""
    moves: NDArray[np.int16]
    """For each block and cell, the moves that won at the block's events."""
    cells: NDArray[np.int16]
    """A row before the block and one after each of its events, with a spare vector at each end."""


@helper
def with_bonus(problem: Problem, bonus: float) -> Problem:
    """Stands in for `problem._replace(bonus=bonus)`, which kernels do not support."""
    events, earliest, count, level, sharpness, penalty, kmers, first, pace, vectors, _ = problem
    return Problem(
        events, earliest, count, level, sharpness, penalty, kmers, first, pace, vectors, bonus
    )


@helper
def align_events(problem: Problem, first_events: Indices) -> tuple[int, float]:
    """Write the first event of each k-mer, or `UNALIGNED`; return the k-mers aligned and the score.

    A skipped k-mer starts with the next one. The last k-mer of a piece of path has no known end.
    """
    count, band = problem.event_count - problem.earliest, problem.vectors * SHORTS
    blocks = max(count, 0) // _BLOCK + 1
    scratch = _Scratch(
        np.empty((4, blocks * _BLOCK + 2 * WIDTH), np.int16),
        np.zeros((3, problem.kmers + band + SHORTS), np.int16),
        np.empty(blocks, np.int32),
        np.empty((blocks, band), np.int16),
        np.empty((_BLOCK + 1, band + 2 * SHORTS), np.int16),
    )
    return _align(problem, scratch, first_events)


@inlined
def _to_integers(problem: Problem, events: NDArray[np.int16], kmers: NDArray[np.int16]) -> None:
    """Convert the problem to fixed point.

    In these units, `shorts.scale` turns a difference of levels into 32nds of an SD, and the square
    of that into half of the event's cost.
    """
    given, row = problem.events.shape[1], events.shape[1]
    for i in range(0, problem.event_count - problem.earliest + _BLOCK, WIDTH):
        at = problem.earliest + i
        mean = load(problem.events, MEAN * given + at) * _UNIT
        weight = sqrt(clip(load(problem.events, WEIGHT * given + at), 0, 15)) * 16_384
        stay = clip(load(problem.events, STAY * given + at), -20, 5)
        step = clip(load(problem.events, STEP * given + at) + problem.bonus, -20, 5)
        shorts.store_floats(events, MEAN * row + i, clip(mean, 0, 32_767), -1)
        shorts.store_floats(events, WEIGHT * row + i, weight, -1)
        shorts.store_floats(events, STAY * row + i, stay * _UNIT, _SCORE_BITS)
        shorts.store_floats(events, STEP * row + i, step * _UNIT, _SCORE_BITS)
    row = kmers.shape[1]
    for i in range(0, problem.kmers, WIDTH):
        level = clip(load(problem.level, i) * _UNIT, 0, 32_767)
        sharpness = clip(load(problem.sharpness, i), 0, 7) * 4096
        shorts.store_floats(kmers, _LEVEL * row + i, level, -1)
        shorts.store_floats(kmers, _SHARPNESS * row + i, sharpness, -1)
        shorts.store_floats(
            kmers, _STAY_PENALTY * row + i, load(problem.penalty, i) * _UNIT + 2, _SCORE_BITS
        )


@inlined
def _advance(
    scratch: _Scratch, block: int, event: int, first: int, opening: int, skip: int
) -> None:
    """Carry the first row of cells through a block. `opening` scores a start in the first cell."""
    events, kmers, _, moves, cells = scratch
    band, row, given = moves.shape[1], cells.shape[1], kmers.shape[1]
    for at in range(0, band, SHORTS):
        level = shorts.load(kmers, _LEVEL * given + first + at)
        start = max(opening + at * int(_LATE_START * _UNIT), _LOWEST_START)
        starting = shorts.load(_LATE_STARTS, 0) + (start + _STARTED)
        before, history = shorts.load(cells, SHORTS + at), shorts.fill(0)
        for n in range(_BLOCK):
            own, lower = np.uint64(event + n), shorts.load(cells, n * row + at)
            gap = shorts.scale(shorts.distance(level, events[MEAN, own]), events[WEIGHT, own])
            gap = shorts.minimum(gap, 255)
            half = shorts.scale(gap * gap, shorts.load(kmers, _SHARPNESS * given + first + at))
            half = shorts.minimum(half, int(_WORST_FIT * _UNIT / 2)) & _SCORE_BITS
            stepping = shorts.one_before(lower, before) | _STEPPED
            skipping = shorts.two_before(lower, before) + (skip + _SKIPPED)
            entering = shorts.maximum(shorts.maximum(stepping, starting), skipping)
            stay = events[STAY, own] - shorts.load(kmers, _STAY_PENALTY * given + first + at)
            # A step pays the whole cost of its event, and a stay half.
            after = shorts.maximum(entering + (events[STEP, own] - half), before + stay) - half
            before, history = after & _SCORE_BITS, history << 2 | after & 3
            shorts.store(cells, (n + 1) * row + SHORTS + at, before)
        shorts.store(moves, block * band + at, history)


@inlined
def _find_top(cells: NDArray[np.int16], row: int, size: int) -> tuple[int, int]:
    """The highest of the first `size` cells of a row, and where it is."""
    top, cell = _NEVER, 0
    for at in range(0, size, SHORTS):
        values = shorts.load(cells, row * cells.shape[1] + SHORTS + at)
        values = shorts.minimum(values, shorts.load(_ENDS, max(at + SHORTS - size, 0)))
        own = shorts.highest(values)
        if own > top:
            top, cell = own, at + lowest_bit(shorts.equal_bits(values, own))
    return top, cell


@inlined
def _follow(
    problem: Problem, scratch: _Scratch, kmer: int, start: int, give_up: int
) -> tuple[int, int, float]:
    """Search from event `start` to `give_up` for a path near `kmer`, and follow it to its end.

    Returns the event, the k-mer and the score of its best cell; -1 if no path reached `_TAKE_OFF`.
    """
    cells, kmers, count = scratch.cells, problem.kmers, problem.event_count
    band, row = problem.vectors * SHORTS, cells.shape[1]
    skip = int((_SKIP + problem.bonus) * _UNIT) & _SCORE_BITS
    for at in range(0, cells.size, SHORTS):
        shorts.store(cells, at, _NEVER)
    first, best, best_event, best_kmer = kmer, int(_TAKE_OFF * _UNIT), -1, -1
    for block, event in enumerate(range(start, count, _BLOCK)):
        scratch.firsts[block], zero = first, _BEST - best
        opening = zero if first == kmer else _NEVER
        _advance(scratch, block, event - problem.earliest, first, opening, skip)
        last, is_at_end, top, top_cell = min(_BLOCK, count - event), first + band >= kmers, 0, 0
        for n in range(1 if is_at_end else last, last + 1):
            top, top_cell = _find_top(cells, n, min(band, kmers - first))
            top -= zero
            if top > best:
                best, best_event, best_kmer = top, event + n - 1, first + top_cell
        if first == kmer and top < _TAKE_OFF * _UNIT:
            if event + last > give_up or best >= _LONGER_THAN_REPEATS * _UNIT:
                break
        elif top < best - _SINK * _UNIT or top < -_TAKE_OFF * _UNIT:
            break
        shift = max(0, min(top_cell - band // 2 + 3, WIDTH, kmers - band - first))
        shift *= first > kmer or top >= _TAKE_OFF * _UNIT
        for at in range(SHORTS, SHORTS + band, SHORTS):
            shorts.store(
                cells, at, shorts.load(cells, _BLOCK * row + at + shift) - (best + zero - _BEST)
            )
        first += shift
    return best_event, best_kmer, best / _UNIT


@inlined
def _trace(
    scratch: _Scratch, start: int, event: int, kmer: int, first_events: Indices
) -> tuple[int, int]:
    """Write the path that ends at this cell, and return its first cell."""
    while True:
        block, later = np.uint64((event - start) >> 3), ~(event - start) & _BLOCK - 1
        move = scratch.moves[block, np.uint64(kmer - scratch.firsts[block])] >> 2 * later & 3
        first_events[np.uint64(kmer)] = event
        if move == _STARTED:
            return event, kmer
        first_events[np.uint64(kmer - (move == _SKIPPED))] = event
        event, kmer = event - 1, kmer - (-move & 3)


@lean_kernel
def _align(problem: Problem, scratch: _Scratch, first_events: Indices) -> tuple[int, float]:
    kmers, count, band = problem.kmers, problem.event_count, problem.vectors * SHORTS
    _to_integers(problem, scratch.events, scratch.kmers)
    for i in range(len(first_events)):
        first_events[i] = UNALIGNED
    free, failures, aligned = problem.earliest, 0, 0
    kmer = min(kmers, 0)  # a literal would have its callee compiled twice
    lead, all_scores = problem.first_event, 0.0  # `lead` is where the last piece would put k-mer 0
    while kmer + _SHORTEST <= kmers and free < count:
        near = int(lead + problem.pace * kmer)
        reach = 1000 + abs(near - free) // 2
        start, give_up = max(free, near - reach), near + reach
        if failures < 2:
            give_up += _LONGEST_PAUSE
        found, left = False, (kmers - kmer) / 5  # near the end, little is left to gain
        while not found and start < min(give_up, count):
            end, end_kmer, score = _follow(problem, scratch, kmer, start, give_up)
            if end < 0:
                break
            head, head_kmer = _trace(scratch, start, end, end_kmer, first_events)
            needed = min(_CONVINCING if head <= near + reach else _LONGER_THAN_REPEATS, left)
            found = score >= needed and end_kmer - head_kmer >= _SHORTEST
            if found:
                aligned += end_kmer - head_kmer
                all_scores += score - problem.bonus * (end_kmer - head_kmer)
                free, kmer, lead = end + 2, end_kmer + 2, end - problem.pace * end_kmer
            else:
                for i in range(head_kmer, end_kmer + 1):
                    first_events[i] = UNALIGNED
                start = end + 1
        if band >= kmers:
            break
        # Ever longer leaps keep the cost of a hopeless read near linear.
        kmer += 0 if found else band // 2 + failures * failures
        failures = 0 if found else failures + 1
    return aligned, all_scores


@helper
def fill_gaps(
    problem: Problem, first_events: Indices, penalty: float, model: Tracking
) -> tuple[int, float]:
    """Search a wider band for the k-mers between the pieces of a path.

    Returns the number of k-mers and the score that this adds to the path.
    """
    added, gain, end = 0, 0.0, 0
    while end < problem.kmers:
        start = end
        while start < problem.kmers and first_events[start] != UNALIGNED:
            start += 1
        end = start
        while end < problem.kmers and first_events[end] == UNALIGNED:
            end += 1
        if end - start < GAP:
            continue
        kmers = end - start - 2
        reach = int(3 * problem.pace * kmers)
        first = first_events[start - 1] + 1 if start else max(first_events[end] - reach, 0)
        last = first_events[end] if end < problem.kmers else min(first + reach, problem.event_count)
        vectors, own = -(-kmers // SHORTS), first_events[start + 1 : end - 1]
        if vectors * (last - first) > MOST_VECTORS // 5:
            vectors = min(vectors, WIDE)
        gap = Problem(
            events=problem.events,
            earliest=first,
            event_count=last,
            level=problem.level[start + 1 :],
            sharpness=problem.sharpness[start + 1 :],
            penalty=problem.penalty[start + 1 :],
            kmers=kmers,
            first_event=float(first),
            pace=(last - first) / kmers,
            vectors=vectors,
            bonus=model.bonus,
        )
        aligned, score = align_events(gap, own)
        score += penalty * aligned
        if score > model.least_score * aligned:
            added, gain = added + aligned, gain + score
        else:
            for i in range(kmers):
                own[i] = UNALIGNED
    return added, gain


@helper
def around(problem: Problem, first_events: Indices) -> Problem:
    """Leave out the events that lie far beyond a path, such as those of a long leader."""
    head, tail, found = len(first_events), 0, 0
    for kmer in range(len(first_events)):
        if first_events[kmer] != UNALIGNED:
            head, tail, found = min(head, kmer), kmer, found + 1
    first, last, kmers = first_events[head], first_events[tail], problem.kmers
    pace = (last - first) / (tail - head)
    return Problem(
        events=problem.events,
        earliest=max(int(first - 2 * pace * (kmers - found + _SPARE)), 0),
        event_count=min(int(last + 2 * pace * (kmers - tail + _SPARE)), problem.event_count),
        level=problem.level,
        sharpness=problem.sharpness,
        penalty=problem.penalty,
        kmers=kmers,
        first_event=first - pace * head,
        pace=pace,
        vectors=problem.vectors,
        bonus=problem.bonus,
    )
