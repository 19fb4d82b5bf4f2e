"""The fine pass: forward-backward over states and segments, in tiles around the sites.

It gives each state's posterior probability, and how well the signal fitted that state. The work at
a k-mer is its number of states times a fixed band, so a read's cost is linear in its sites.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from modcall.engines.native import segments as fields
from modcall.engines.native.events import Trace
from modcall.engines.native.model import Emission, Segmentation
from modcall.engines.native.scaling import ReadScale
from modcall.engines.native.segments import (
    END,
    LEFT,
    LONGEST,
    RIGHT,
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
from modcall.kernels import Indices, Integers, Singles, helper, inlined, lean_kernel
from modcall.simd import (
    LANES,
    WIDTH,
    Vector,
    aligned_floats,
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

_STATES, _SHORTEST = 640, 96  # a tile ends once it has this many states and this many k-mers
_OVERLAP = 5  # k-mers by which a tile reaches into its neighbours

POSTERIOR, PRECISION, WEIGHTED_RESIDUAL, MISFIT = range(4)
"""Columns of a state's fit. The last three are multiplied by the first.

`WEIGHTED_RESIDUAL / PRECISION` is the observed level less the state's. `MISFIT` runs from 0 for a
perfect fit to 1 for an outlier.
"""

ROW = 2 * WIDTH
"""A row is a band of lanes behind as many zeros, so that it can be read at any shift."""
ENDS = (0.4 ** abs(LANES - WIDTH // 2)).astype(np.float32)
"""The prior weight of each edge of a band, as the start or the end of a tile."""
LEAK = 1e-14
"""Added to each weight, so that no path is impossible and no float is subnormal, which is slow."""

NO_NOISE: Any = np.float32(-1e9)
"""Stands for a k-mer's noise where segments are to be weighed without it."""

_SKIP_MISFIT = 0.5
_SUMS = LONGEST * WIDTH  # a state's cache holds its densities, and then the sums of `advance`
_CACHED = _SUMS + 4 * WIDTH


class Tiles(NamedTuple):
    """Stretches of a read that are small enough for their work to stay in the CPU's cache."""

    bounds: Indices
    """A row for each tile, with the columns `LEFT`, `START`, `END` and `RIGHT`."""
    kmers: int
    """The most k-mers in any one tile. `samples` and `states` are the most of those."""
    samples: int
    states: int


@helper
def list_tiles(
    sites: Integers,
    wanted: NDArray[np.bool_],
    aligned: Singles,
    starts: Indices,
    first: Indices,
    k: int,
    margins: tuple[int, int],
    reach: int,
) -> Tiles:
    """Cover the sites' k-mers and `margins`, omitting tiles with no wanted site within `reach`.

    Tiles are laid out by all the sites, so a site's result does not depend on which are wanted.
    """
    tiles = np.empty((len(first), 4), np.int32)
    before, after = margins
    sizes = _lay_tiles(sites, wanted, aligned, starts, first, k, before, after, reach, tiles)
    count, kmers, samples, states = sizes
    return Tiles(tiles[:count], kmers, samples, states)


@lean_kernel
def _lay_tiles(
    sites: Integers,
    wanted: NDArray[np.bool_],
    aligned: Singles,
    starts: Indices,
    first: Indices,
    k: int,
    before: int,
    after: int,
    reach: int,
    tiles: Indices,
) -> tuple[int, int, int, int]:
    kmers, count, n, next_wanted = len(first) - 1, 0, 0, 0
    longest = samples = states = 0
    while n < len(sites):
        low, high = max(sites[n] - k + 1 - before, 0), min(sites[n] + 1 + after, kmers)
        n += 1
        while n < len(sites) and sites[n] - k + 1 - before <= high:
            high, n = min(sites[n] + 1 + after, kmers), n + 1
        end = low
        while end < high:
            start, end = end, end + 1
            if not aligned[start]:
                continue
            while end < high and aligned[end]:
                if end - start >= _SHORTEST and first[end] - first[start] >= _STATES:
                    break
                end += 1
            while next_wanted < len(sites) and (
                not wanted[next_wanted] or sites[next_wanted] + reach < start
            ):
                next_wanted += 1
            if next_wanted == len(sites) or sites[next_wanted] - k + 1 - reach >= end:
                continue
            left, right = start, end
            while left > max(low, start - max(_OVERLAP, k - 1)) and aligned[left - 1]:
                left -= 1
            while right < min(high, end + _OVERLAP) and aligned[right]:
                right += 1
            tiles[count, LEFT], tiles[count, START] = left, start
            tiles[count, END], tiles[count, RIGHT] = end, right
            count, longest = count + 1, max(longest, right - left)
            samples = max(samples, starts[right] - starts[left])
            states = max(states, first[right] - first[left])
    return count, longest, samples, states


class TileFit(NamedTuple):
    states: Singles
    """A row for each state; zero outside the tiles."""
    starts: Indices
    """The median first sample of each k-mer; outside the tiles, that of the coarse pass. It is left
    alone if it is empty."""


@helper
def fit_tiles(
    trace: Trace,
    starts: Indices,
    tiles: Tiles,
    states: States,
    expected: Singles,
    read: ReadScale,
    segmentation: Segmentation,
    model: Emission,
    fit: TileFit,
) -> None:
    """Run forward-backward over each tile, and fill in `fit`.

    `expected` must already have the read's drift in `LEVEL`, and its variance scale in `VARIANCE`.
    """
    rows = aligned_floats(2 * (tiles.states + 2) * ROW).reshape(2, -1)
    rows.fill(0)
    cache = aligned_floats((tiles.states + 1) * _CACHED)
    segments = room_for_segments(tiles.kmers, tiles.samples)
    _fit_tiles(
        trace, starts, tiles.bounds, states, expected, read, segmentation, model,
        segments, rows, cache, fit,
    )  # fmt: skip


Segment = tuple[Vector, Vector, Vector]
"""The mean, its variance and the weight of the segment that ends at each edge of a band."""


@inlined
def _segment(
    table: Singles, band: int, extra: int, steps: float, noise: float, model: Emission
) -> Segment:
    row, field = table.shape[2], LONGEST * table.shape[2]
    at = extra * row + band - extra - 1
    blur = model.blur * load(table, fields.BREVITY * field + at) + model.blur_offset
    mean, weight = load(table, fields.MEAN * field + at), load(table, fields.WEIGHT * field + at)
    if model.noise_weight > 0 and noise > NO_NOISE:
        usual = model.noise_slope * noise + model.noise_offset
        gap = load(table, fields.NOISE * field + at) - usual
        misfit = 1 + model.noise_weight * load(table, fields.NOISE_WEIGHT * field + at) * gap * gap
        weight = weight / (misfit * misfit)
    return mean - blur * steps, load(table, fields.VARIANCE * field + at), weight


@inlined
def segments_ending_in(
    table: Singles, band: int, steps: float, noise: float, model: Emission
) -> tuple[Segment, ...]:
    """The segments of 1 to `LONGEST` events that end in a band, for all the states of one k-mer.

    `steps` leads to the two neighbouring levels, which blur a segment the more the shorter it is.
    `noise` is the k-mer's expected log noise, or `NO_NOISE` if the weights should ignore noise.
    """
    return (
        _segment(table, band, 0, steps, noise, model),
        _segment(table, band, 1, steps, noise, model),
        _segment(table, band, 2, steps, noise, model),
        _segment(table, band, 3, steps, noise, model),
        _segment(table, band, 4, steps, noise, model),
        _segment(table, band, 5, steps, noise, model),
    )


@inlined
def advance(
    segments: tuple[Segment, ...],
    level: float,
    variance: float,
    model: Emission,
    rows: Singles,
    source: int,
    cache: Singles,
    cached: int,
) -> tuple[Vector, Vector, Vector, Vector]:
    """Carry a row through one state, to the edges of the band in which these segments end.

    `rows[source]` is at the band's first edge. Returns what arrives at each edge, and that times
    the other columns of a fit. The density of each segment is left in the cache.
    """
    arriving = load(rows, source) * model.skip
    precisions = residuals = fill(0)
    misfits = arriving * (np.float32(_SKIP_MISFIT) / model.tail)
    for extra in range(LONGEST):
        mean, error, weight = segments[extra]
        gap, spread = mean - level, error + variance
        precision = 1 / (spread + model.tail * gap * gap)
        fit = spread * precision
        fit = fit * fit
        density = (fit * fit * rough_inverse_sqrt(spread) + model.outlier) * weight
        store(cache, cached + extra * WIDTH, density)
        path = density * load(rows, source - extra - 1)
        arriving, path = arriving + path, path * precision
        precisions, path = precisions + path, path * gap
        residuals, misfits = residuals + path, misfits + path * gap
    return arriving, precisions, residuals, misfits * model.tail


@lean_kernel
def _fit_tiles(
    trace: Trace,
    starts: Indices,
    tiles: Indices,
    states: States,
    expected: Singles,
    read: ReadScale,
    segmentation: Segmentation,
    model: Emission,
    segments: Segments,
    rows: Singles,
    cache: Singles,
    fit: TileFit,
) -> None:
    """The forward and backward recursions.

    Each has a row of weights for each combination of the alleles that a k-mer shares with the one
    before. The row is stored at the first state that has that combination.
    """
    table, edges, band, _, _ = segments
    first, radix, values, _ = states
    forward, backward, has_noise = rows[0], rows[1], model.noise_weight > 0
    newest = len(radix) - len(first) + 1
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
            steps, noise = expected[STEPS, np.uint64(kmer)], expected[NOISE, np.uint64(kmer)]
            ending = segments_ending_in(table, onto, steps, noise, model)
            shared, target, mass, is_first_round = start, end, fill(0), True
            for state in range(start, end):
                shared = state if state == shared + entering else shared
                own = values[np.uint64(state)]
                level = expected[LEVEL, np.uint64(kmer)] + own[SHIFT]
                variance = expected[VARIANCE, np.uint64(kmer)] * own[WIDENING]
                variance += model.uncertainty * own[UNCERTAINTY]
                source = (shared - origin) * ROW + WIDTH + onto - here
                cached = (state - origin + 1) * _CACHED
                weight, precisions, residuals, misfits = advance(
                    ending, level, variance, model, forward, source, cache, cached
                )
                store(cache, cached + _SUMS + POSTERIOR * WIDTH, weight + LEAK)
                store(cache, cached + _SUMS + PRECISION * WIDTH, precisions)
                store(cache, cached + _SUMS + WEIGHTED_RESIDUAL * WIDTH, residuals)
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
                        after * load(cache, sums + WEIGHTED_RESIDUAL * WIDTH),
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
    """How a k-mer's states join those of its neighbours.

    Returns its first state, the end of its states, how many consecutive ones follow from the same
    row, the number of alleles of the base that enters next, and the end of the next k-mer's states.
    """
    start, end = first[np.uint64(kmer)], first[np.uint64(kmer + 1)]
    entering = radix[np.uint64(kmer + newest)] if kmer > left else end - start
    alleles = radix[np.uint64(kmer + 1 + newest)] if kmer + 1 < right else 1
    stop = first[np.uint64(kmer + 2)] if kmer + 1 < right else end + 1
    return start, end, entering, alleles, stop
