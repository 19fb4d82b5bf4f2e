"""Segments: every run of fine events that could be one k-mer's time in the pore.

A k-mer is judged once, on the mean of its whole segment, however many events that spans. So a long
dwell is one good measurement, and not many independent ones.
"""

from typing import Any, NamedTuple

import numpy as np

from modcall.engines.native.events import EDGE, SQUARES, SUM, Trace, find_edges
from modcall.engines.native.model import Segmentation
from modcall.engines.native.scaling import ReadScale
from modcall.kernels import Indices, Singles, helper, inlined, lean_kernel
from modcall.simd import (
    LANES,
    WIDTH,
    Vector,
    aligned_floats,
    bits_below,
    clip,
    count_bits,
    difference,
    exp2,
    fill,
    load,
    log2,
    maximum,
    minimum,
    padded,
    store,
    where,
)

LONGEST = 6
"""The most events in a segment."""
MEAN, VARIANCE, WEIGHT, BREVITY, NOISE, NOISE_WEIGHT = range(6)
"""Fields of a segment. `BREVITY` is the mean dwell over the segment's own, which says how much the
neighbouring levels blur it."""
LEFT, START, END, RIGHT = range(4)
"""Columns of a tile. The HMM runs over k-mers `LEFT` to `RIGHT`, to score `START` to `END`."""

_KEPT = LONGEST - 2  # events left to one k-mer of the coarse pass, so that its segment can grow
_OPENING, _CLOSING, _REFUND = range(3)


class Segments(NamedTuple):
    """The segments of one tile, and the room in which they are worked out."""

    table: Singles
    """`table[field, extra, i]` describes the segment of `extra + 1` events from edge i. It has no
    weight where there is none."""
    edges: Indices
    """The rows `EDGE`, `SUM` and `SQUARES`."""
    band: Indices
    """For each k-mer and for the end, the first of the `WIDTH` edges where it may start. The middle
    one is where the coarse pass put it."""
    found: Indices
    scratch: Singles


@helper
def room_for_segments(kmers: int, samples: int) -> Segments:
    row, samples = padded(_KEPT * kmers + 2 * WIDTH) | WIDTH, padded(samples + WIDTH)
    return Segments(
        aligned_floats((NOISE_WEIGHT + 1) * LONGEST * row).reshape(-1, LONGEST, row),
        np.empty((3, row), np.int32),
        np.empty(kmers + 1, np.int32),
        np.empty(samples, np.int32),
        np.empty(max(3 * row, samples), np.float32),
    )


@inlined
def span_of(tiles: Indices, tile: int) -> tuple[Any, Any]:
    return np.int64(tiles[tile, LEFT]), np.int64(tiles[tile, RIGHT])


@inlined
def _keep_strongest(
    sums: Indices,
    found: Indices,
    first: int,
    end: int,
    strength: Singles,
    edges: Indices,
    size: int,
) -> int:
    """Copy the first of a k-mer's edges, and those of the rest with the clearest steps."""
    best = second = third = np.float32(-1)
    left = np.float32(found[first + 1] - found[first])
    before = np.float32(np.int32(sums[found[first + 1]] - sums[found[first]])) / left
    for signed in range(first + 1, end):
        i = np.uint64(signed)
        start, stop = np.uint64(found[i]), np.uint64(found[np.uint64(signed + 1)])
        right = np.float32(np.int32(stop - start))
        mean = np.float32(np.int32(sums[stop] - sums[start])) / right
        step = strength[i] = (mean - before) * (mean - before) * left * right / (left + right)
        third, second = max(third, min(second, step)), max(second, min(best, step))
        best, before, left = max(best, step), mean, right
    edges[size], limit, size = found[first], size + _KEPT, size + 1
    for signed in range(first + 1, end):
        edges[np.uint64(size)] = found[np.uint64(signed)]
        size += (strength[np.uint64(signed)] >= third) & (size < limit)
    return size


@inlined
def _describe(edges: Indices, start: int, end: int) -> tuple[Vector, Vector, Vector, Vector]:
    """The size, its inverse, the mean and the summed squared deviations between edges."""
    row = edges.shape[1]
    size = difference(edges, end, start)
    inverse, total = 1 / maximum(size, 1), difference(edges, SUM * row + end, SUM * row + start)
    squares = difference(edges, SQUARES * row + end, SQUARES * row + start)
    return size, inverse, total * inverse, maximum(squares - total * total * inverse, 0)


@inlined
def _roughness(size: Vector, scatter: Vector, noise: float, model: Segmentation) -> Vector:
    """The penalty, in bits, for samples that scatter more than those of one level would."""
    freedom = size + model.roughness_prior
    return model.roughness * freedom * log2(1 + scatter / (freedom * noise))


@lean_kernel
def list_segments(
    trace: Trace,
    starts: Indices,
    left: int,
    right: int,
    read: ReadScale,
    model: Segmentation,
    has_noise: bool,
    segments: Segments,
) -> None:
    """Fill in the segments of k-mers `left` to `right`, with their noise only if `has_noise`."""
    table, edges, band, found, ends = segments
    sums, kept, row = trace.sums, edges[EDGE], edges.shape[1]
    window = max(2, int(model.window * read.dwell + 0.5))
    noise, gain, field = read.noise**2, 1 / read.scale, LONGEST * row
    inner, outer = model.inner_edge, model.outer_edge
    count = find_edges(
        trace, starts[left], starts[right], window, model.threshold * read.noise, found
    )
    first = min(count, 0)  # a literal would have its callee compiled twice
    size = first + WIDTH  # a band reaches past the ends of its tile
    for kmer in range(left, right):
        # An edge one sample before the coarse boundary is that boundary.
        limit, end, ahead = starts[kmer + 1] - 1 + (kmer + 1 == right), first, WIDTH
        while ahead == WIDTH:
            is_inside = (1 << min(count - end, WIDTH)) - 1
            ahead = count_bits(is_inside & bits_below(found, end, limit))
            end += ahead
        band[np.uint64(kmer - left)] = size - WIDTH // 2
        if end - first > _KEPT:
            size = _keep_strongest(sums, found, first, end, ends, kept, size)
        else:
            for n in range(_KEPT):
                kept[np.uint64(size + n)] = found[np.uint64(first + n)]
            size += end - first
        first = end
    band[right - left], kept[size] = size - WIDTH // 2, starts[right]
    for signed in range(WIDTH, size + 1):
        edge, sample = np.uint64(signed), kept[np.uint64(signed)]
        here = sums[np.uint64(sample)]
        edges[SUM, edge], edges[SQUARES, edge] = here, trace.squares[np.uint64(sample)]
        before = np.float32(np.int32(here - sums[np.uint64(max(sample - 1, 0))]))
        after = np.float32(np.int32(sums[np.uint64(sample + 1)] - here))
        ends[np.uint64(_OPENING * row + signed)] = inner * after + outer * before
        ends[np.uint64(_CLOSING * row + signed)] = inner * before + outer * after
    store(ends, _OPENING * row + size + 1, 0)
    store(ends, _CLOSING * row + size + 1, 0)
    store(ends, _CLOSING * row + size + 1 + WIDTH, 0)
    for at in range(0, (NOISE_WEIGHT + 1 if has_noise else NOISE) * field, row):
        store(table, at, 0)
        store(table, at + size, 0)
    # Each event's own roughness is subtracted. Every path holds every event once, so no
    # posterior changes, but paths that are further along stay within a float's range.
    for i in range(WIDTH, size + WIDTH + LONGEST, WIDTH):
        length, _, _, scatter = _describe(edges, i, i + 1)
        own = _roughness(length, scatter, noise, model) + 0.7
        store(ends, _REFUND * row + i, where(load(LANES, 0) < size - i, own, 0))
    for i in range(WIDTH, size, WIDTH):
        opening, refund = load(ends, _OPENING * row + i), fill(0)
        for extra in range(LONGEST):
            exists = load(LANES, 0) < size - i - extra
            length, inverse, mean, scatter = _describe(edges, i, i + extra + 1)
            refund += load(ends, _REFUND * row + i + extra)
            dwell = length * (1 / read.dwell)
            bits = model.rise * log2(dwell) - model.fall * log2(1 + dwell * (1 / model.knee))
            bits += refund - _roughness(length, scatter, noise, model)
            leak = opening + load(ends, _CLOSING * row + i + extra + 1)
            mean = mean - (leak - 2 * (inner + outer) * mean) * inverse
            error = (model.noise**2 * noise + model.scatter**2 * scatter * inverse) * inverse
            at = extra * row + i
            store(table, MEAN * field + at, where(exists, (mean - read.shift) * gain, 0))
            store(table, VARIANCE * field + at, where(exists, minimum(error * gain**2, 1e4), 0))
            store(table, WEIGHT * field + at, where(exists, exp2(clip(bits, -30, 20)), 0))
            store(table, BREVITY * field + at, where(exists, minimum(read.dwell * inverse, 8), 0))
            if has_noise:
                loudness = log2((scatter + noise) * inverse * (1 / noise))
                trust = (length - 1) / (length + model.noise_prior)
                store(table, NOISE * field + at, where(exists, loudness, 0))
                store(table, NOISE_WEIGHT * field + at, where(exists, trust, 0))
