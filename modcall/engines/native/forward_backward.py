"""Forward-backward over states and segments: which k-mer was in the pore, and how it fitted.

The work at a k-mer is its states times a fixed band, so a read costs time linear in its sites.
"""

from typing import NamedTuple

import numpy as np

from modcall.engines.native import segments as fields
from modcall.engines.native.events import Trace
from modcall.engines.native.model import Emission, Segmentation
from modcall.engines.native.scaling import Calibration
from modcall.engines.native.segments import (
    END,
    LONGEST,
    START,
    Segments,
    list_segments,
    room_for_segments,
    span_of,
)
from modcall.engines.native.states import (
    LEVEL,
    NOISE,
    PRIOR,
    SHIFT,
    STEPS,
    UNCERTAINTY,
    VARIANCE,
    WIDENING,
    States,
)
from modcall.engines.native.tiles import Tiles
from modcall.kernels import Indices, Singles, hot_kernel, inlined
from modcall.simd import (
    LANES,
    WIDTH,
    Vector,
    count_bits,
    cumulative,
    fill,
    load,
    rough_inverse_sqrt,
    store,
    store_totals,
    to_bits,
    total,
)

POSTERIOR, PRECISION, PULL, MISFIT = range(4)
"""Columns of a state's fit. The last three are multiplied by the first.

`PULL / PRECISION` is the observed level less the state's. `MISFIT` runs from 0 to 1 (an outlier).
"""

ROW = 2 * WIDTH
"""A row is a band of lanes behind as many zeros, so that it can be read at any shift."""
ENDS = (0.4 ** abs(LANES - WIDTH // 2)).astype(np.float32)
"""Where in its band a tile is taken to start and to end."""
LEAK = 1e-14
"""Keeps every path possible, and every float out of the slow subnormal range."""

_SKIP_MISFIT = 0.5
_SUMS = LONGEST * WIDTH  # a state's cache holds its densities, and then the sums of `advance`
_CACHED = _SUMS + 4 * WIDTH


class Fit(NamedTuple):
    states: Singles
    """A row for each state; zero outside the tiles."""
    starts: Indices
    """The median first sample of each k-mer; outside the tiles, that of the coarse pass. It is left
    alone if it is empty."""


def fit_tiles(
    trace: Trace,
    starts: Indices,
    tiles: Tiles,
    states: States,
    expected: Singles,
    read: Calibration,
    segmentation: Segmentation,
    model: Emission,
    fit: Fit,
) -> None:
    """`expected` has this read's drift in `LEVEL`, and its variance scale in `VARIANCE`."""
    rows = np.zeros((2, (tiles.states + 2) * ROW), np.float32)
    cache = np.empty((tiles.states + 1) * _CACHED, np.float32)
    segments = room_for_segments(tiles.kmers, tiles.samples)
    _fit_tiles(
        trace, starts, tiles.bounds, states, expected, read, segmentation, model,
        segments, rows, cache, fit,
    )  # fmt: skip


@inlined
def _weigh(table: Singles, band: int, noise: float, model: Emission) -> None:
    """Fill in `KMER_WEIGHT` for the segments that end in a band, given a k-mer's noise."""
    row, field = table.shape[2], LONGEST * table.shape[2]
    usual = model.noise_slope * noise + model.noise_offset
    for extra in range(LONGEST):
        at = extra * row + band - extra - 1
        gap = load(table, fields.NOISE * field + at) - usual
        misfit = 1 + model.noise_weight * load(table, fields.NOISE_WEIGHT * field + at) * gap * gap
        weight = load(table, fields.WEIGHT * field + at) / (misfit * misfit)
        store(table, fields.KMER_WEIGHT * field + at, weight)


@inlined
def advance(
    table: Singles,
    band: int,
    weights: int,
    level: float,
    variance: float,
    steps: float,
    model: Emission,
    rows: Singles,
    source: int,
    cache: Singles,
    cached: int,
) -> tuple[Vector, Vector, Vector, Vector]:
    """Carry a row through one state, to the edges of a band. `weights` names a field of the table.

    `rows[source]` is at the band's first edge. Returns what arrives at each edge, and that times
    the other columns of a fit. The density of each segment is left in the cache.
    `steps` leads to the two neighbouring levels, which blur a segment the more the shorter it is.
    """
    row, field = table.shape[2], LONGEST * table.shape[2]
    level, pull = level + model.blur_offset * steps, model.blur * steps
    arriving = load(rows, source) * model.skip
    precisions = pulls = fill(0)
    misfits = arriving * (np.float32(_SKIP_MISFIT) / model.tail)
    for extra in range(LONGEST):
        at = extra * row + band - extra - 1
        brevity = load(table, fields.BREVITY * field + at)
        gap = load(table, fields.MEAN * field + at) - level - brevity * pull
        spread = load(table, fields.VARIANCE * field + at) + variance
        precision = 1 / (spread + model.tail * gap * gap)
        fit = spread * precision
        fit = fit * fit
        density = fit * fit * rough_inverse_sqrt(spread) + model.outlier
        density = density * load(table, weights * field + at)
        store(cache, cached + extra * WIDTH, density)
        path = density * load(rows, source - extra - 1)
        arriving, path = arriving + path, path * precision
        precisions, path = precisions + path, path * gap
        pulls, misfits = pulls + path, misfits + path * gap
    return arriving, precisions, pulls, misfits * model.tail


@hot_kernel
def _fit_tiles(
    trace: Trace,
    starts: Indices,
    tiles: Indices,
    states: States,
    expected: Singles,
    read: Calibration,
    segmentation: Segmentation,
    model: Emission,
    segments: Segments,
    rows: Singles,
    cache: Singles,
    fit: Fit,
) -> None:
    """There is a row for each combination of the bases that a k-mer shares with the one before.

    It is kept at the first state that has the combination.
    """
    table, edges, band, _, _ = segments
    first, radix, values, _ = states
    forward, backward, has_noise = rows[0], rows[1], model.noise_weight > 0
    newest = len(radix) - len(first) + 1
    weights = fields.KMER_WEIGHT if has_noise else fields.WEIGHT
    store(cache, _CACHED - WIDTH, 0)
    for tile in range(len(tiles)):
        left, right = span_of(tiles, tile)
        list_segments(trace, starts, left, right, read, segmentation, has_noise, segments)
        origin = first[left]
        store(forward, WIDTH, load(ENDS, 0))
        scale = previous = np.float32(1)
        for kmer in range(left, right):
            start, end, entering, alleles, stop = _links(first, radix, newest, kmer, left, right)
            here, onto = band[np.uint64(kmer - left)], band[np.uint64(kmer + 1 - left)]
            if has_noise:
                _weigh(table, onto, expected[NOISE, np.uint64(kmer)], model)
            steps = expected[STEPS, np.uint64(kmer)]
            shared, target, mass, is_first_round = start, end, fill(0), True
            for state in range(start, end):
                shared = state if state == shared + entering else shared
                own = values[np.uint64(state)]
                level = expected[LEVEL, np.uint64(kmer)] + own[SHIFT]
                variance = expected[VARIANCE, np.uint64(kmer)] * own[WIDENING]
                variance += model.uncertainty * own[UNCERTAINTY]
                source = (shared - origin) * ROW + WIDTH + onto - here
                cached = (state - origin + 1) * _CACHED
                weight, precisions, pulls, misfits = advance(
                    table,
                    onto,
                    weights,
                    level,
                    variance,
                    steps,
                    model,
                    forward,
                    source,
                    cache,
                    cached,
                )
                store(cache, cached + _SUMS + POSTERIOR * WIDTH, weight + LEAK)
                store(cache, cached + _SUMS + PRECISION * WIDTH, precisions)
                store(cache, cached + _SUMS + PULL * WIDTH, pulls)
                store(cache, cached + _SUMS + MISFIT * WIDTH, misfits)
                weight = weight * (scale * own[PRIOR] / values[np.uint64(shared), PRIOR]) + LEAK
                mass, at = mass + weight, (target - origin) * ROW + WIDTH
                store(forward, at, weight if is_first_round else weight + load(forward, at))
                target += alleles
                if target == stop:
                    target, is_first_round = end, False
            # The scale lags by one k-mer, so that the next one need not wait for this sum.
            scale, previous = np.float32(1) / (previous * scale), total(mass)

        store(backward, (first[right] - origin) * ROW + WIDTH, load(ENDS, 0))
        scale = previous = np.float32(1)
        for kmer in range(right - 1, tiles[tile, START] - 1, -1):
            start, end, entering, alleles, stop = _links(first, radix, newest, kmer, left, right)
            here = band[np.uint64(kmer - left)]
            shift, is_kept = band[np.uint64(kmer + 1 - left)] - here, kmer < tiles[tile, END]
            shared, target, evidence = start, end, np.float32(1e-37)
            mass = starting = onward = fill(0)
            for state in range(start, end):
                if state == shared + entering:
                    shared, onward = state, fill(0)
                prior = values[np.uint64(state), PRIOR] / values[np.uint64(shared), PRIOR]
                source, cached = (target - origin) * ROW + WIDTH, (state - origin + 1) * _CACHED
                if is_kept:
                    after, sums = load(backward, source) * prior, cached + _SUMS
                    store_totals(
                        fit.states,
                        4 * state,
                        after * load(cache, sums + POSTERIOR * WIDTH),
                        after * load(cache, sums + PRECISION * WIDTH),
                        after * load(cache, sums + PULL * WIDTH),
                        after * load(cache, sums + MISFIT * WIDTH),
                    )
                    evidence += fit.states[np.uint64(state), POSTERIOR]
                weight = load(backward, source - shift) * model.skip + LEAK
                for extra in range(LONGEST):
                    ahead = extra + 1 - shift
                    density = load(cache, cached + extra * WIDTH + ahead)
                    weight += density * load(backward, source + ahead)
                weight, at = weight * (prior * scale), (shared - origin) * ROW + WIDTH
                onward, mass = onward + weight, mass + weight
                store(backward, at, onward)
                if len(fit.starts):
                    starting += weight * load(forward, at)
                target = target + alleles if target + alleles < stop else end
            scale, previous = np.float32(1) / (previous * scale), total(mass)
            for state in range(start, end if is_kept else start):
                for column in range(4):
                    fit.states[np.uint64(state), column] *= np.float32(1) / evidence
            if is_kept and len(fit.starts):
                half = total(starting) * np.float32(0.5)
                median = here + count_bits(to_bits(cumulative(starting) < half))
                last = band[right - left] + WIDTH // 2
                fit.starts[kmer] = edges[0, min(max(median, WIDTH), last)]


@inlined
def _links(
    first: Indices, radix: Indices, newest: int, kmer: int, left: int, right: int
) -> tuple[int, int, int, int, int]:
    """A k-mer's first state and its end, how many in a row share one row before them, the alleles
    of the base that enters next, and the end of the next k-mer's states."""
    start, end = first[np.uint64(kmer)], first[np.uint64(kmer + 1)]
    entering = radix[np.uint64(kmer + newest)] if kmer > left else end - start
    alleles = radix[np.uint64(kmer + 1 + newest)] if kmer + 1 < right else 1
    stop = first[np.uint64(kmer + 2)] if kmer + 1 < right else end + 1
    return start, end, entering, alleles, stop
