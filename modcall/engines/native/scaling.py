"""Fitting a read's shift, scale, drift, dwell and size of error to its coarse alignment."""

from typing import NamedTuple

import numpy as np

from modcall.engines.native.events import EDGE, SUM
from modcall.engines.native.states import CONTEXT, LEVEL, MEAN_SHIFT, SHIFT_VARIANCE, VARIANCE
from modcall.kernels import Indices, Singles, inlined, lean_kernel
from modcall.simd import (
    WIDTH,
    Vector,
    absolute,
    difference,
    fill,
    load,
    minimum,
    sqrt,
    store,
    total,
    where,
)

ALIGNED, RESIDUAL, PRECISION, DRIFT = range(4)
"""Rows that describe each k-mer after the coarse pass. `ALIGNED` is 1 or 0, and `RESIDUAL` is the
observed level less the expected one and the drift."""

ROBUSTNESS = 0.15  # an error of z SDs weighs 1 / (1 + this × z²)
_ANCHORING = 1.0  # the unmodified k-mers set the scale, or learning could trade it for shifts
_LEEWAY = 1.08  # the factor by which a scale may move from that of an earlier alignment
_LEAST_UNDECIDED = 0.2
_USUAL_ERROR = 0.7  # the mean of |z| at a variance scale of 1
_CONTEXT_TRUST = 10.0  # the precision of the prior that `ReadScale.context` is 1
_MODIFIED_TRUST = 6.0  # the precision of the prior that `ReadScale.modified` is 1


class ReadScale(NamedTuple):
    """Current on the table's scale is `(raw - centre - shift) / scale`."""

    shift: float
    scale: float
    noise: float
    """The SD of one sample about its level, in raw units."""
    dwell: float = 1.0
    """The typical number of samples for each base."""
    variance_scale: float = 1.0
    """The variance of this read's errors, as a multiple of what the table expects."""
    context: float = 1.0
    """How much of the effect of the bases around a k-mer this read shows."""
    modified: float = 1.0
    """How much of the mean shift of its candidate sites this read shows; 0 if none is modified."""


@lean_kernel
def moments(values: Singles) -> tuple[float, float]:
    """Mean and SD, leaving out wild values such as an open pore's."""
    mean, sd = values[0] + 0.0, 1e6
    for _ in range(2):
        count = first = second = np.float32(1e-9)
        for i in range(len(values)):
            gap = values[i] - np.float32(mean)
            is_tame = np.float32(abs(gap) <= np.float32(3 * sd))
            count, gap = count + is_tame, gap * is_tame
            first, second = first + gap, second + gap * gap
        step = np.float64(first / count)
        mean, sd = mean + step, (abs(second / count - step * step) + 1e-6) ** 0.5
    return mean, sd


@inlined
def undecided_fraction(modified: float) -> float:
    """The fraction of the variance between a k-mer's states that is left, given `modified`."""
    return min(max(modified, _LEAST_UNDECIDED), 1.0)


@inlined
def mean_levels(expected: Singles, i: int, context: float, modified: float) -> Vector:
    """The levels of `WIDTH` k-mers from i on, averaged over their states, for this calibration."""
    row = expected.shape[1]
    level = load(expected, LEVEL * row + i) + (context - 1) * load(expected, CONTEXT * row + i)
    return level + modified * load(expected, MEAN_SHIFT * row + i)


@inlined
def _fit_scale(
    expected: Singles,
    coarse: Singles,
    kmers: int,
    shift: float,
    scale: float,
    context: float,
    modified: float,
    known_scale: float,
) -> tuple[float, float, float, float]:
    """One step of weighted least squares, with outliers weighed down.

    The gap y is regressed on the level x, the context's part c and the mean shift m. Without m, the
    scale would take up the shifts of a read that is modified throughout, or not at all.
    """
    row, centre = coarse.shape[1], expected[LEVEL, 0]
    sw = sx = sc = sm = sy = sxx = sxc = sxm = scc = scm = smm = sxy = scy = smy = fill(1e-12)
    for i in range(0, kmers, WIDTH):
        x = mean_levels(expected, i, context, modified)
        c, m = load(expected, CONTEXT * row + i), load(expected, MEAN_SHIFT * row + i)
        y, x = (load(coarse, RESIDUAL * row + i) - shift) * (1 / scale) - x, x - centre
        w = load(coarse, PRECISION * row + i)
        w = w / (1 + ROBUSTNESS * w * y * y + _ANCHORING * w * m * m)
        wx, wc, wm = w * x, w * c, w * m
        sw, sx, sc, sm, sy = sw + w, sx + wx, sc + wc, sm + wm, sy + w * y
        sxx, sxc, sxm, sxy = sxx + wx * x, sxc + wx * c, sxm + wx * m, sxy + wx * y
        scc, scm, scy, smm, smy = (
            scc + wc * c,
            scm + wc * m,
            scy + wc * y,
            smm + wm * m,
            smy + wm * y,
        )
    n = total(sw)
    x0, c0, m0, y0 = total(sx) / n, total(sc) / n, total(sm) / n, total(sy) / n
    xx, xc, xm = total(sxx) - n * x0 * x0 + 100, total(sxc) - n * x0 * c0, total(sxm) - n * x0 * m0
    cc, cm = total(scc) - n * c0 * c0 + _CONTEXT_TRUST, total(scm) - n * c0 * m0
    mm, xy = total(smm) - n * m0 * m0 + _MODIFIED_TRUST, total(sxy) - n * x0 * y0
    cy = total(scy) - n * c0 * y0 + _CONTEXT_TRUST * (1 - context)
    my = total(smy) - n * m0 * y0 + _MODIFIED_TRUST * (1 - modified)
    slope = by_context = by_shift = 0.0
    low, high = -0.3, 0.3
    if known_scale:
        low, high = known_scale / scale / _LEEWAY - 1, known_scale / scale * _LEEWAY - 1
    for _ in range(12):  # Gauss-Seidel, which keeps each within its bounds
        slope = min(max((xy - xc * by_context - xm * by_shift) / xx, low), high)
        by_shift = min(max((my - xm * slope - cm * by_context) / mm, -modified), 2 - modified)
        by_context = min(max((cy - xc * slope - cm * by_shift) / cc, -context), 1.5 - context)
    offset = y0 - slope * (x0 + centre) - by_context * c0 - by_shift * m0
    return shift + scale * offset, scale * (1 + slope), context + by_context, modified + by_shift


@lean_kernel
def calibrate(
    events: Indices,
    first_events: Indices,
    expected: Singles,
    kmers: int,
    guess: ReadScale,
    known_scale: float,
    overshoot: float,
    drift_reach: float,
    starts: Indices,
    coarse: Singles,
) -> ReadScale:
    """Fit a read to the k-mers that its events were aligned to.

    Fills `coarse`, and the first row of `starts` with each k-mer's first sample. `known_scale` is 0
    if there is none.
    """
    shift, scale, noise, _, _, context, modified = guess
    row, event = coarse.shape[1], 0
    for i in range(0, coarse.size, WIDTH):
        store(coarse, i, 0)
    starts[EDGE, row - 1] = starts[SUM, row - 1] = 0
    for kmer in range(row - 1):
        at = np.uint64(kmer)
        event = max(event, first_events[at])
        starts[EDGE, at], starts[SUM, at] = events[EDGE, event], events[SUM, event]
        coarse[ALIGNED, at] = (first_events[at] | first_events[kmer + 1]) >= 0
    sample_variance, undecided = 8 * (noise / scale) ** 2, undecided_fraction(modified)
    roots = aligned = fill(1e-9)
    for i in range(0, kmers, WIDTH):
        size = difference(starts, i + 1, i) * load(coarse, ALIGNED * row + i)
        observed = difference(starts, SUM * row + i + 1, SUM * row + i) / (size + 1e-9)
        # K-mers that may be modified count for little, so that a modification is not fitted away.
        variance = load(expected, VARIANCE * row + i) + 3 * undecided * load(
            expected, SHIFT_VARIANCE * row + i
        )
        store(coarse, RESIDUAL * row + i, where(size > 0, observed, 0))
        store(coarse, PRECISION * row + i, size / (size * variance + sample_variance))
        roots, aligned = roots + sqrt(size), aligned + load(coarse, ALIGNED * row + i)
    for _ in range(2):
        shift, scale, context, modified = _fit_scale(
            expected, coarse, kmers, shift, scale, context, modified, known_scale
        )
    shift = guess.shift + overshoot * (shift - guess.shift)
    scale = guess.scale + overshoot * (scale - guess.scale)

    # The drift is a weighted mean of nearby residuals, taken block by block.
    keep, gaps, mass = 1 - WIDTH / drift_reach, 0.0, 0.0
    for i in range(0, kmers, WIDTH):
        gap = (load(coarse, RESIDUAL * row + i) - shift) * (1 / scale)
        gap = gap - mean_levels(expected, i, context, modified)
        store(coarse, RESIDUAL * row + i, gap)
        weight = load(coarse, PRECISION * row + i)
        weight = weight / (1 + ROBUSTNESS * weight * gap * gap)
        coarse[DRIFT, i], coarse[DRIFT, i + 1] = keep * gaps, keep * mass
        coarse[DRIFT, i + 2], coarse[DRIFT, i + 3] = total(weight * gap), total(weight)
        gaps, mass = keep * gaps + coarse[DRIFT, i + 2], keep * mass + coarse[DRIFT, i + 3]
    ridge, gaps, mass = 0.05 * drift_reach / (sample_variance + 1), 0.0, 0.0
    errors = trusts = fill(1e-9)
    for i in range((kmers - 1) // WIDTH * WIDTH, -1, -WIDTH):
        gaps, mass = keep * gaps + coarse[DRIFT, i + 2], keep * mass + coarse[DRIFT, i + 3]
        drift = (gaps + coarse[DRIFT, i]) / (mass + coarse[DRIFT, i + 1] + ridge)
        store(coarse, DRIFT * row + i, drift)
        gap = load(coarse, RESIDUAL * row + i) - drift
        store(coarse, RESIDUAL * row + i, gap)
        weight = load(coarse, PRECISION * row + i)
        trust, shift_variance = (
            weight * load(expected, VARIANCE * row + i),
            load(expected, SHIFT_VARIANCE * row + i),
        )
        store(coarse, PRECISION * row + i, weight / (1 - 2 * undecided * weight * shift_variance))
        # Errors are set against the unmodified k-mer's variance, as an uncertain one hides them.
        plain = weight / (1 - 3 * undecided * weight * shift_variance)
        trust = trust * weight / (plain + 1e-9)
        errors, trusts = errors + trust * minimum(absolute(gap) * sqrt(plain), 3), trusts + trust
    variance_scale = min(max((total(errors) / total(trusts) / _USUAL_ERROR) ** 2, 0.1), 30.0)
    dwell = max(1.15 * (total(roots) / max(total(aligned), 1.0)) ** 2, 1.0)  # stalls barely move it
    return ReadScale(shift, scale, noise, dwell, variance_scale, context, modified)


@lean_kernel
def adjust(expected: Singles, coarse: Singles, read: ReadScale) -> None:
    """Give the levels this read's drift and context, and the variances its scale."""
    row = expected.shape[1]
    for i in range(0, row, WIDTH):
        level = mean_levels(expected, i, read.context, 0.0) + load(coarse, DRIFT * row + i)
        store(expected, LEVEL * row + i, level)
        store(
            expected, VARIANCE * row + i, load(expected, VARIANCE * row + i) * read.variance_scale
        )
