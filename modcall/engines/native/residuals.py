"""How a fitted read departs from what is expected of it.

`measure_read` gives the level, noise and dwell of every k-mer against the unmodified one.
`state_statistics` gives the level of each state at the sites, from which tables are learned.
"""

import numpy as np

from modcall.engines.native import scaling
from modcall.engines.native.events import Trace
from modcall.engines.native.forward_backward import POSTERIOR, PRECISION, WEIGHTED_RESIDUAL
from modcall.engines.native.model import Segmentation
from modcall.engines.native.scaling import ROBUSTNESS, ReadScale
from modcall.engines.native.states import DWELL, LEVEL, NOISE, SHIFT_VARIANCE, VARIANCE, States
from modcall.kernels import Indices, Integers, Singles, helper, kernel, lean_kernel
from modcall.simd import (
    LN2,
    WIDTH,
    clip,
    exp2,
    fill,
    load,
    log2,
    maximum,
    sqrt,
    store,
    total,
    where,
)

LEVEL_RESIDUAL, NOISE_RESIDUAL, DWELL_RESIDUAL, SIZE, MEAN, SD = range(6)
"""Rows of `measure`. The residuals of noise and dwell are natural logs, and each is zero for a
k-mer without samples. `MEAN` and `SD` are plain moments in raw units, less the trace's centre."""

_NOISE_PRIOR = 2.0  # a measured noise is shrunk towards the expected one by this many samples
_LARGEST = 2.0  # residuals of log noise and log dwell are clipped here
_TRUST = 20.0  # the weight, in k-mers, of the prior that the coarse pass scaled a read correctly

_DRIFT_REACH = 12.0  # k-mers over which the baseline's drift is averaged
_LEAST_POSTERIOR = 0.01


@helper
def measure(
    trace: Trace,
    starts: Indices,
    aligned: Singles,
    expected: Singles,
    read: ReadScale,
    model: Segmentation,
    usual: tuple[float, float],
) -> tuple[Singles, tuple[float, float]]:
    """Measure the segments that begin at `starts`, given the read's `usual` log noise and dwell.

    Returns the rows from `LEVEL_RESIDUAL` to `SD`, and a better estimate of `usual`.
    """
    rows = np.zeros((6, expected.shape[1]), np.float32)
    return rows, _measure(trace, starts, aligned, expected, read, model, usual[0], usual[1], rows)


@kernel
def measure_read(
    trace: Trace,
    coarse_starts: Indices,
    starts: Indices,
    aligned: Singles,
    expected: Singles,
    read: ReadScale,
    model: Segmentation,
    offsets: tuple[float, float],
    levels: tuple[float, float],
) -> Singles:
    """The rows of `measure` for the fine pass's segments, which begin at `starts`.

    The read's usual noise and dwell come from the coarse pass, which covers all of the read.
    `offsets` corrects them for the fine pass. `levels` is the mean and SD of the table's levels.
    """
    usual = np.log(read.noise), np.log(read.dwell)
    for _ in range(2):
        usual = measure(trace, coarse_starts, aligned, expected, read, model, usual)[1]
    usual = usual[0] + offsets[0], usual[1] + offsets[1]
    rows = measure(trace, starts, aligned, expected, read, model, usual)[0]
    remove_trend(rows, expected, levels[0], levels[1])
    return rows


@lean_kernel
def _measure(
    trace: Trace,
    starts: Indices,
    aligned: Singles,
    expected: Singles,
    read: ReadScale,
    model: Segmentation,
    noise: float,
    dwell: float,
    rows: Singles,
) -> tuple[float, float]:
    sums, squares, row = trace.sums, trace.squares, rows.shape[1]
    inner, outer = np.float32(model.inner_edge), np.float32(model.outer_edge)
    for kmer in range(row - 1):
        start, end = starts[np.uint64(kmer)], starts[np.uint64(kmer + 1)]
        if end > start and aligned[np.uint64(kmer)]:
            at, low, high = np.uint64(kmer), np.uint64(start), np.uint64(end)
            first = np.float32(np.int32(sums[np.uint64(start + 1)] - sums[low]))
            last = np.float32(np.int32(sums[high] - sums[np.uint64(end - 1)]))
            beside = (
                sums[low]
                - sums[np.uint64(max(start - 1, 0))]
                + sums[np.uint64(end + 1)]
                - sums[high]
            )
            rows[SIZE, at], rows[MEAN, at] = end - start, np.int32(sums[high] - sums[low])
            rows[SD, at] = np.uint32(squares[high] - squares[low])
            rows[LEVEL_RESIDUAL, at] = inner * (first + last) + outer * np.float32(np.int32(beside))
            rows[NOISE_RESIDUAL, at], rows[DWELL_RESIDUAL, at] = (
                first + last,
                first * first + last * last,
            )
    seen = noises = dwells = fill(1e-9)
    for i in range(0, row, WIDTH):
        size, summed, squared = (
            load(rows, SIZE * row + i),
            load(rows, MEAN * row + i),
            load(rows, SD * row + i),
        )
        is_seen, inverse = size > 0, 1 / maximum(size, 1)
        mean = summed * inverse
        store(rows, MEAN * row + i, mean)
        store(rows, SD * row + i, sqrt(maximum(squared * inverse - mean * mean, 0)))
        mean = mean - (load(rows, LEVEL_RESIDUAL * row + i) - 2 * (inner + outer) * mean) * inverse
        gap = (mean - read.shift) * (1 / read.scale) - load(expected, LEVEL * row + i)
        # The first and last samples are in transition, so the noise is that of the others.
        summed = summed - load(rows, NOISE_RESIDUAL * row + i)
        squared = squared - load(rows, DWELL_RESIDUAL * row + i)
        scatter = where(size > 3, maximum(squared - summed * summed / maximum(size - 2, 1), 0), 0)
        variance = exp2((load(expected, NOISE * row + i) + noise) * (2 / LN2))
        ratio = (scatter / variance + _NOISE_PRIOR) / (maximum(size - 3, 0) + _NOISE_PRIOR)
        louder = where(is_seen, clip(0.5 * LN2 * log2(ratio), -_LARGEST, _LARGEST), 0)
        longer = LN2 * log2(size + 0.2 * read.dwell) - load(expected, DWELL * row + i) - dwell
        longer = where(is_seen, clip(longer, -_LARGEST, _LARGEST), 0)
        store(rows, LEVEL_RESIDUAL * row + i, where(is_seen, gap, 0))
        store(rows, NOISE_RESIDUAL * row + i, louder)
        store(rows, DWELL_RESIDUAL * row + i, longer)
        seen, noises, dwells = seen + where(is_seen, 1, 0), noises + louder, dwells + longer
    return noise + 1.3 * total(noises) / total(seen), dwell + total(dwells) / total(seen)


@lean_kernel
def remove_trend(rows: Singles, expected: Singles, level_mean: float, level_sd: float) -> None:
    """Take a straight line in the expected level out of the level residuals of `measure`.

    The read was scaled on coarse events. Fine segments include more of the transitions, which
    flattens their levels by a few percent. K-mers that may be modified do not count in the fit.
    """
    row = rows.shape[1]
    count = sw = sx = sy = sxx = sxy = fill(1e-9)
    for i in range(0, row, WIDTH):
        x = (load(expected, LEVEL * row + i) - level_mean) * (1 / level_sd)
        y = load(rows, LEVEL_RESIDUAL * row + i)
        is_used = where(load(rows, SIZE * row + i) > 0, 1, 0)
        is_used = where(load(expected, SHIFT_VARIANCE * row + i) > 0, 0, is_used)
        w = is_used / (load(expected, VARIANCE * row + i) + ROBUSTNESS * y * y)
        count, sw, sx, sy = count + is_used, sw + w, sx + w * x, sy + w * y
        sxx, sxy = sxx + w * x * x, sxy + w * x * y
    ridge = _TRUST * total(sw) / total(count)
    ww, wx, xx = total(sw) + ridge, total(sx), total(sxx) + ridge
    slope = (ww * total(sxy) - wx * total(sy)) / (ww * xx - wx * wx)
    offset = (total(sy) - slope * wx) / ww
    for i in range(0, row, WIDTH):
        x = (load(expected, LEVEL * row + i) - level_mean) * (1 / level_sd)
        gap = load(rows, LEVEL_RESIDUAL * row + i) - offset - slope * x
        store(rows, LEVEL_RESIDUAL * row + i, where(load(rows, SIZE * row + i) > 0, gap, 0))


def state_statistics(
    states: States, fits: Singles, coarse: Singles, sites: Integers, posterior: Singles
) -> tuple[Indices, Indices, Singles]:
    """The k-mer and number of each likely state, and rows of its posterior, residual and precision.

    `posterior` has the final probability of each site's alleles. A site whose row is zero leaves no
    entry at its k-mers. `fits` is overwritten.
    """
    kmers = len(states.first) - 1
    indices, values = np.empty((2, len(fits)), np.int32), np.empty((3, len(fits)), np.float32)
    scratch = np.empty((4, max(kmers, posterior.shape[1])), np.float32)
    count = _gather(states, fits, coarse, sites, posterior, scratch, indices, values)
    return indices[0, :count], indices[1, :count], values[:, :count]


@lean_kernel
def _gather(
    states: States,
    fits: Singles,
    coarse: Singles,
    sites: Integers,
    posterior: Singles,
    scratch: Singles,
    indices: Indices,
    values: Singles,
) -> int:
    first, radix = states.first, states.radix
    kmers, k = len(first) - 1, len(radix) - len(first) + 2
    # Bring the posteriors of forward-backward into line with each site's final one.
    for n in range(len(sites)):
        site, run, factor = sites[n], 1, scratch[0]
        for kmer in range(site - k + 1, min(site + 1, kmers)):
            run *= radix[kmer + k - 1] if kmer > site - k + 1 else 1
            for is_known in range(2 * (kmer >= 0)):
                for allele in range(radix[site]):
                    factor[allele] = posterior[n, allele] / factor[allele] if is_known else 1e-30
                allele = counted = 0
                for state in range(first[kmer], first[kmer + 1]):
                    if is_known:
                        for column in range(3):
                            fits[state, column] *= factor[allele]
                    else:
                        factor[allele] += fits[state, POSTERIOR]
                    counted += 1
                    if counted == run:
                        allele, counted = (allele + 1 if allele + 1 < radix[site] else 0), 0

    # The drift is a weighted mean of the residuals nearby.
    keep, gaps, mass, all_mass = 1 - 1 / _DRIFT_REACH, 0.0, 0.0, 0.0
    for kmer in range(kmers):
        precision = weighted = 0.0
        for state in range(first[kmer], first[kmer + 1]):
            precision, weighted = (
                precision + fits[state, PRECISION],
                weighted + fits[state, WEIGHTED_RESIDUAL],
            )
        gap = weighted / (precision + 1e-9)
        if precision == 0 and first[kmer + 1] - first[kmer] == 1:
            precision, gap = coarse[scaling.PRECISION, kmer], coarse[scaling.RESIDUAL, kmer]
        precision /= 1 + ROBUSTNESS * precision * gap * gap
        gaps, mass, all_mass = (
            keep * gaps + precision * gap,
            keep * mass + precision,
            all_mass + precision,
        )
        scratch[0, kmer], scratch[1, kmer] = gaps, mass
        scratch[2, kmer], scratch[3, kmer] = precision * gap, precision
    ridge, gaps, mass, count = 0.3 * _DRIFT_REACH * all_mass / kmers + 1e-9, 0.0, 0.0, 0
    for kmer in range(kmers - 1, -1, -1):
        drift = (scratch[0, kmer] + keep * gaps) / (scratch[1, kmer] + keep * mass + ridge)
        gaps, mass = keep * gaps + scratch[2, kmer], keep * mass + scratch[3, kmer]
        for state in range(first[kmer], first[kmer + 1] * (first[kmer + 1] - first[kmer] > 1)):
            if fits[state, POSTERIOR] > _LEAST_POSTERIOR and fits[state, PRECISION] > 0:
                indices[0, count], indices[1, count] = kmer, state
                values[0, count], values[2, count] = fits[state, POSTERIOR], fits[state, PRECISION]
                values[1, count] = fits[state, WEIGHTED_RESIDUAL] / fits[state, PRECISION] - drift
                count += 1
    return count
