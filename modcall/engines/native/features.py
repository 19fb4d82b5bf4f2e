"""The level, noise and dwell of each k-mer, against what is expected of the unmodified one."""

import numpy as np

from modcall.engines.native.events import Trace
from modcall.engines.native.model import Segmentation
from modcall.engines.native.scaling import ROBUSTNESS, Calibration
from modcall.engines.native.states import DWELL, LEVEL, NOISE, SHIFT_VARIANCE, VARIANCE
from modcall.kernels import Indices, Singles, hot_kernel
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

_NOISE_PRIOR = 2.0  # samples' worth of the expected noise that each measurement is given
_LARGEST = 2.0  # log residual
_TRUST = 20.0  # k-mers' worth of belief that the coarse pass scaled a read correctly


def measure(
    trace: Trace,
    starts: Indices,
    aligned: Singles,
    expected: Singles,
    read: Calibration,
    model: Segmentation,
    usual: tuple[float, float],
) -> tuple[Singles, tuple[float, float]]:
    """`usual` is this read's log noise and log dwell; better values of them are returned too."""
    rows = np.zeros((6, expected.shape[1]), np.float32)
    return rows, _measure(trace, starts, aligned, expected, read, model, *usual, rows)


@hot_kernel
def _measure(
    trace: Trace,
    starts: Indices,
    aligned: Singles,
    expected: Singles,
    read: Calibration,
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


@hot_kernel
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
