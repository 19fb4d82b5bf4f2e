"""Cutting raw signal into events: stretches between steps in the current."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from modcall.kernels import Indices, inlined, lean_kernel
from modcall.simd import (
    WIDTH,
    absolute,
    append_set_bits,
    clip,
    difference,
    load_samples,
    padded,
    store_running_sums,
    to_bits,
)

Samples = NDArray[np.int16]

EDGE, SUM, SQUARES = range(3)
"""Rows that describe boundaries in the signal: the sample, and the running sums up to it."""

_WIDEST = 2047  # samples further from the centre are clipped, which keeps sums of squares in range
_NOISE_SAMPLES = 4096
_STALL = 64  # this many events at nearly one level are taken for a blocked pore


class Trace(NamedTuple):
    """Running sums of a signal less its `centre`. Only their differences have meaning."""

    sums: Indices
    squares: Indices
    size: int
    centre: int


def plain(array: NDArray, dtype: type) -> NDArray:
    """A contiguous, writeable array of this type. Any other kind would compile a kernel again."""
    array = np.ascontiguousarray(array, dtype)
    return array if array.flags.writeable else array.copy()


def running_sums(raw: Samples) -> Trace:
    size = padded(len(raw))
    sums, squares = np.empty(size, np.int32), np.empty(size, np.int32)
    return Trace(sums, squares, len(raw), _accumulate(raw, sums, squares))


@lean_kernel
def _accumulate(raw: Samples, sums: Indices, squares: Indices) -> int:
    centre = 0
    for i in range(64):
        centre += raw[len(raw) * i // 64]
    centre //= 64
    total = total_squares = sums[0] = squares[0] = np.int32(0)
    whole = len(raw) // WIDTH * WIDTH
    for i in range(0, whole, WIDTH):
        samples = clip(load_samples(raw, i) - centre, -_WIDEST, _WIDEST)
        total = store_running_sums(sums, i + 1, samples, total)
        total_squares = store_running_sums(squares, i + 1, samples * samples, total_squares)
    for i in range(whole, len(sums) - 1):
        sample = min(max(raw[i] - centre, -_WIDEST), _WIDEST) if i < len(raw) else 0
        sums[i + 1], squares[i + 1] = sums[i] + sample, squares[i] + sample * sample
    return centre


def sample_noise(raw: Samples, lag: int) -> float:
    """The SD of a sample about its level, from a median difference, which steps barely move."""
    return _median_difference(raw, lag, np.zeros(512, np.int32)) / (0.6745 * 2**0.5)


@lean_kernel
def _median_difference(raw: Samples, lag: int, counts: Indices) -> float:
    remaining = 0.0
    for i in range(lag, len(raw), 1 + len(raw) // _NOISE_SAMPLES):
        counts[min(abs(raw[i] - np.int64(raw[i - lag])), len(counts) - 1)] += 1
        remaining += 0.5
    for size in range(len(counts)):
        if counts[size] > remaining:
            return max(size - 0.5 + remaining / counts[size], 0.5)
        remaining -= counts[size]
    return 1.0


@inlined
def find_edges(
    trace: Trace, start: int, end: int, window: int, least_error: float, edges: Indices
) -> int:
    """Cut the samples `start` to `end` where the means of `window` samples each side differ most.

    A difference counts if it exceeds its standard error in signal with noise `least_error`. The
    edges, both ends included, go to `edges.flat`, and the number of events is returned.
    """
    sums, least = trace.sums, least_error * (2.0 * window) ** 0.5
    edges[0], count = start, 1
    stop = min(end, trace.size - window)
    for at in range(max(start + 1, window + 1), stop, WIDTH):
        left = difference(sums, at - 1 + window, at - 1) - difference(sums, at - 1, at - 1 - window)
        step = difference(sums, at + window, at) - difference(sums, at, at - window)
        right = difference(sums, at + 1 + window, at + 1) - difference(
            sums, at + 1, at + 1 - window
        )
        peaks = to_bits(step * (step - left) > 0) & ~to_bits(step * (step - right) < 0)
        peaks &= to_bits(absolute(step) > least) & ((1 << min(stop - at, WIDTH)) - 1)
        count = append_set_bits(edges, count, peaks, at)
    edges[count] = end
    return count


@lean_kernel
def find_events(
    trace: Trace, window: int, least_error: float, least_sd: float, events: Indices
) -> int:
    """Fill the rows `EDGE`, `SUM` and `SQUARES` for a whole signal, and count its events.

    A long run of events whose levels vary less than `least_sd`, as in a blocked pore, is one event.
    """
    edges, sums, squares = events[EDGE], events[SUM], events[SQUARES]
    count = find_edges(trace, 0, trace.size, window, least_error, edges)
    kept = stalled_to = 0
    for block in range(0, count + 1, _STALL // 2):
        if block + _STALL <= count:
            total = total_squares = 0.0
            for i in range(block, block + _STALL, 4):
                start, end = edges[i], edges[i + 1]
                mean = np.int32(trace.sums[end] - trace.sums[start]) / (end - start)
                total, total_squares = total + mean, total_squares + mean * mean
            if total_squares * 4 / _STALL - (total * 4 / _STALL) ** 2 < least_sd * least_sd:
                if block >= stalled_to:
                    edge = edges[block]
                    edges[kept], sums[kept] = edge, trace.sums[edge]
                    squares[kept], kept = trace.squares[edge], kept + 1
                stalled_to = block + _STALL
        if block >= stalled_to:
            for i in range(block, min(block + _STALL // 2, count + 1)):
                at, sample = np.uint64(kept), np.uint64(edges[np.uint64(i)])
                edges[at], sums[at], squares[at] = sample, trace.sums[sample], trace.squares[sample]
                kept += 1
    for i in range(kept, kept + 2 * WIDTH):
        edges[i], sums[i], squares[i] = edges[i - 1], sums[i - 1], squares[i - 1]
    return kept - 1
