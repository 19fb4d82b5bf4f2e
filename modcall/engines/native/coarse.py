"""The coarse pass: align a read's events to its k-mers, and find the read's shift and scale.

Alignment and calibration take turns until they agree. A read that still fits badly is tried again
from other starting points, which `_TRIES` lists.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numba.extending import register_jitable

from modcall.engines.native.band import (
    GAP,
    MEAN,
    MOST_VECTORS,
    STAY,
    STEP,
    WEIGHT,
    WIDE,
    Problem,
    align_events,
    around,
    fill_gaps,
    with_bonus,
)
from modcall.engines.native.events import EDGE, SQUARES, SUM, Trace, find_events
from modcall.engines.native.model import Tracking
from modcall.engines.native.scaling import (
    ReadScale,
    calibrate,
    mean_levels,
    moments,
    undecided_fraction,
)
from modcall.engines.native.states import LEVEL, MEAN_SHIFT, SHIFT_VARIANCE, VARIANCE
from modcall.errors import ReadSkipped
from modcall.kernels import Indices, Singles, kernel, lean_kernel
from modcall.simd import (
    WIDTH,
    absolute,
    difference,
    fill,
    load,
    log2,
    maximum,
    minimum,
    padded,
    shift_up,
    sqrt,
    store,
    total,
)
from modcall.simd.shorts import SHORTS

_MOSTLY_ALIGNED, _NEARLY_ALL = 0.7, 0.85
_SAMPLE = 8192  # the most events from which a first scale is estimated
_PLAUSIBLE = 1.4  # a scale within this factor of the one that the file states is plausible
_LARGE_SHIFTS = 0.25  # the RMS of the k-mers' mean shifts, in SDs of the levels
_LEAST_ALIGNED = 0.35  # the fraction of its k-mers that a read needs aligned
_NOISIER = 1.3
_NOISY_SCORE = 0.15  # the extra score for each k-mer that a read with large errors needs
_HALF = 0.5
_CLOSE = 0.11  # a change of scale, in SDs of the levels, that is not worth aligning again for
_ASTRAY = 2.2  # the variance scale at which the band may have left the true path
_GROWTH = 3.0  # the weight of an increase in `modified`, which misleads a path the most

_STAY_PENALTY = 0.17  # for each doubling of the variance


class Guide(NamedTuple):
    """What is known of a read before its signal is aligned."""

    first: float
    """The alignment runs from `first` to `last`, as fractions of the whole basecall."""
    last: float
    dwell: float
    """A rough number of samples for each base."""
    noise: float
    level_sd: float
    """The SD of the chemistry's levels, in raw units."""
    leader: bool
    """Whether much of the signal may come before the first base, as with RNA."""
    bases: int
    """The length of the whole basecall."""
    scale: float
    """The scale of an earlier alignment, which this one stays close to; 0 if there is none."""


class Coarse(NamedTuple):
    """The result of the coarse pass."""

    fraction: float
    """The fraction of the k-mers that were aligned."""
    score: float
    """The log odds of the alignment against unrelated signal."""
    starts: Indices
    """K-mer i covers samples `starts[i]` to `starts[i + 1]`, if it is aligned."""
    kmers: Singles
    """The rows `ALIGNED`, `RESIDUAL`, `PRECISION` and `DRIFT`."""
    calibration: ReadScale
    unearned: float
    """The score for each k-mer that comes only from tolerating modifications. Ranking omits it."""


class _Try(NamedTuple):
    """One way to align a read."""

    is_needed: Callable[["_Read", Coarse], bool]
    """Whether to make this try, given the best alignment so far."""
    align: Callable[["_Read", Coarse], Coarse]


_TRIES = (
    # Under large shifts, an unmodified read also fits a wrong scale at which it looks modified.
    _Try(lambda read, _: read.shift_size > _LARGE_SHIFTS, lambda read, _: read.as_uniform(0.0)),
    # If that start lost, the read may be modified throughout: twice the mean shift at even odds.
    _Try(
        lambda read, best: read.shift_size > _LARGE_SHIFTS and best.unearned > 0,
        lambda read, _: read.as_uniform(2.0),
    ),
    # The events of a heavily modified read do not have the usual mean and spread.
    _Try(
        lambda read, best: read.model.event_mean > 0 and best.fraction < _MOSTLY_ALIGNED,
        lambda read, _: read.from_start(is_usual=False),
    ),
    # A narrow band may have left the true path.
    _Try(lambda read, best: read.may_be_astray(best), lambda read, best: read.in_wide_band(best)),
    # One end of the signal may be an adapter or a blocked pore.
    _Try(lambda read, best: not read.fits_well(best), lambda read, _: read.scaled_by_half(1)),
    _Try(lambda read, best: not read.fits_well(best), lambda read, _: read.scaled_by_half(0)),
)
"""What is tried after the first alignment, in order. Most reads need none of it."""


def align_coarsely(
    trace: Trace, expected: Singles, kmers: int, typical: float, guide: Guide, model: Tracking
) -> Coarse:
    """Return the best alignment of all the tries, or raise `ReadSkipped` if none is usable.

    `typical` is the usual variance of a level.
    """
    for _ in range(1 + guide.leader):
        read = _Read(trace, expected, kmers, typical, guide, model)
        best = read.from_start()
        for is_needed, align in _TRIES:
            if is_needed(read, best):
                best = max(best, align(read, best), key=read.rank)
        if read.is_usable(best):
            return best
        guide = guide._replace(noise=_NOISIER * guide.noise)  # a poly(A) tail understates it
    raise ReadSkipped("signal does not fit the reference")


@register_jitable
def _fits_well(fraction: float, score: float, model: Tracking) -> bool:
    """Whether enough of a read fits well enough to trust its calibration."""
    return fraction > _HALF and score > fraction * model.good_score


class _Read:
    """A read's events and k-mers, which can be aligned under any calibration."""

    model: Tracking
    shift_size: float
    """The RMS of the k-mers' mean shifts, in SDs of the levels."""

    def __init__(
        self,
        trace: Trace,
        expected: Singles,
        kmers: int,
        typical: float,
        guide: Guide,
        model: Tracking,
    ) -> None:
        self._trace, self._expected, self._typical = trace, expected, typical
        self.guide, self.model = guide, model
        window = max(2, round(model.window * guide.dwell))
        events = np.empty((3, padded(trace.size + WIDTH)), np.int32)
        count = find_events(
            trace, window, model.threshold * guide.noise, guide.level_sd / 4, events
        )
        self._events = events[:, : padded(count + WIDTH)].copy()  # most of the room is not needed
        self._kmers = rows = np.empty((3, expected.shape[1]), np.float32)
        shifts, _ = describe_kmers(
            expected, kmers, ReadScale(0.0, 1.0, guide.noise), typical, 1.0, rows
        )
        self._level_mean, self._level_sd = moments(rows[0, :kmers])
        # A repeat may have few levels; events are still scored against unrelated sequence.
        self._breadth = max(self._level_sd, model.level_sd)
        self.shift_size = math.sqrt(shifts) / self._breadth
        leader = max(count - model.events_per_base * guide.bases, 0) * guide.leader
        first, last = (leader + (count - leader) * share for share in (guide.first, guide.last))
        scores, pace = np.empty((4, padded(count)), np.float32), (last - first) / kmers
        band = int(model.band), model.band_bonus
        self.problem = Problem(
            scores, 0, count, rows[0], rows[1], rows[2], kmers, first, pace, *band
        )
        start = min(int(first), count - 1)
        self._span = start, max(int(last), start + 1)
        self._whole = Problem(*self.problem[:-2], -(-kmers // SHORTS), model.bonus)

    def is_usable(self, found: Coarse) -> bool:
        error, model = math.sqrt(found.calibration.variance_scale * self._typical), self.model
        needed = model.least_score + _NOISY_SCORE * (error > model.worst_error * model.level_sd)
        return found.fraction >= _LEAST_ALIGNED and found.score >= needed * self.problem.kmers

    def fits_well(self, found: Coarse) -> bool:
        return _fits_well(found.fraction, found.score / self.problem.kmers, self.model)

    def may_be_astray(self, found: Coarse) -> bool:
        is_close = self.fits_well(found) and found.calibration.variance_scale < _ASTRAY
        return self._whole.vectors > WIDE and not is_close

    def rank(self, found: Coarse) -> tuple[bool, float]:
        """Higher is better. An alignment gains nothing by treating k-mers as uncertain."""
        aligned = found.fraction * self.problem.kmers
        return self.is_usable(found), found.score + (self.model.bonus - found.unearned) * aligned

    def from_start(self, is_usual: bool = True) -> Coarse:
        """Align, starting from the scale of all the events that the basecall says are mapped."""
        problem = self._whole if self._whole.vectors <= WIDE else self.problem
        return self._refine(problem, self._scaled_by(*self._span, is_usual), passes=3)

    def as_uniform(self, modified: float) -> Coarse:
        """Scale and rank the read as if every site had this multiple of its mean shift.

        The alignment is then made again at that scale, with each site free to be modified or not.
        """
        expected = self._expected.copy()
        expected[LEVEL] += modified * expected[MEAN_SHIFT]
        expected[[MEAN_SHIFT, SHIFT_VARIANCE]] = 0
        given = self._trace, expected, self.problem.kmers, self._typical, self.guide, self.model
        uniform = _Read(*given).from_start()
        problem = self._whole if self._whole.vectors <= WIDE else self.problem
        found = self._refine(
            problem, uniform.calibration._replace(modified=modified), passes=1, is_scaled=True
        )
        return found._replace(score=uniform.score, fraction=uniform.fraction, unearned=0.0)

    def in_wide_band(self, best: Coarse) -> Coarse:
        problem = self.problem._replace(vectors=WIDE)
        if not self.fits_well(best) and self._can_afford_whole(MOST_VECTORS):
            problem = self._whole
        return self._refine(problem, best.calibration, passes=2)

    def scaled_by_half(self, half: int) -> Coarse:
        start, end = self._span
        middle = (start + end) // 2
        problem = self._whole if self._can_afford_whole(MOST_VECTORS // 4) else self.problem
        events = (middle, end) if half else (start, middle + 1)
        return self._refine(problem, self._scaled_by(*events, is_usual=False), passes=2)

    def _can_afford_whole(self, most_vectors: int) -> bool:
        return self._whole.vectors * self.problem.event_count <= most_vectors

    def _scaled_by(self, start: int, end: int, is_usual: bool) -> ReadScale:
        """The calibration that gives these events the mean and SD of the k-mers' levels.

        If `is_usual`, it allows for how events usually differ from levels in this chemistry.
        """
        mean, sd = event_moments(self._events, start, end, np.empty(_SAMPLE, np.float32))
        level_mean, level_sd = self._level_mean, self._level_sd
        if is_usual:
            level_mean += self.model.event_mean * self._breadth
            level_sd *= self.model.event_spread
        scale = sd / level_sd
        stated = self.guide.level_sd / self.model.level_sd
        # A leader distorts the estimate, so it is averaged with the scale that the file states.
        if self.guide.leader and 1 / _PLAUSIBLE < scale / stated < _PLAUSIBLE:
            scale = math.sqrt(scale * stated)
        scale = self.guide.scale or scale
        return ReadScale(mean - scale * level_mean, scale, self.guide.noise)

    def _refine(
        self, problem: Problem, read: ReadScale, passes: int, is_scaled: bool = False
    ) -> Coarse:
        """Align and calibrate in turn, until the calibration hardly changes.

        If `is_scaled`, the read keeps its shift and scale.
        """
        return _refine(
            problem, read, passes, is_scaled, self._events, self._expected, self._kmers,
            self._typical, self._level_mean, self._breadth, self.shift_size, self.guide.scale,
            self.guide.leader, self.model,
        )  # fmt: skip


@kernel
def _refine(
    problem: Problem,
    read: ReadScale,
    passes: int,
    is_scaled: bool,
    events: Indices,
    expected: Singles,
    kmer_rows: Singles,
    typical: float,
    level_mean: float,
    breadth: float,
    shift_size: float,
    known_scale: float,
    has_leader: bool,
    model: Tracking,
) -> Coarse:
    """The kernel of `_Read._refine`. `kmer_rows` holds the k-mers' arrays of `problem`."""
    kmers, row, reach = problem.kmers, expected.shape[1], model.drift_reach
    first_events, tolerance = np.empty(row, np.int32), (model.tolerance * breadth) ** 2
    starts, rows = np.empty((2, row), np.int32), np.empty((4, row), np.float32)
    # A path leans towards the calibration that it was found with, the more so under large shifts.
    close = _CLOSE / (1 + (shift_size / _LARGE_SHIFTS) ** 2)
    aligned, score, penalty, last = 0, 0.0, 0.0, problem
    for _ in range(passes * (1 + (shift_size > _LARGE_SHIFTS))):
        score_events(events, problem.event_count, read, breadth, model, problem.events)
        penalty = describe_kmers(expected, kmers, read, typical, tolerance, kmer_rows)[1]
        # With a penalty on stays alone, a path would rush through the k-mers.
        aligned, score = align_events(with_bonus(problem, problem.bonus - penalty), first_events)
        score += penalty * aligned
        is_near = aligned > _NEARLY_ALL * kmers and shift_size <= _LARGE_SHIFTS
        step = 0.0 if is_scaled else model.overshoot if is_near else 1.0
        fit = calibrate(
            events, first_events, expected, kmers, read, known_scale, step, reach, starts, rows
        )
        stretch = fit.scale / read.scale - 1
        slide = ((fit.shift - read.shift) / read.scale + stretch * level_mean) / breadth
        grown = (fit.modified - read.modified) * shift_size
        change = math.sqrt(stretch**2 + slide**2 + max(_GROWTH * grown, -grown) ** 2)
        read, last = fit, problem
        if change < close:
            break
        if has_leader and aligned > _MOSTLY_ALIGNED * kmers:
            problem = around(problem, first_events)
    if aligned <= kmers - GAP and _fits_well(aligned / kmers, score / kmers, model):
        added, gain = fill_gaps(last, first_events, penalty, model)
        aligned, score, step = aligned + added, score + gain, 0.0 if is_scaled else 1.0
        read = calibrate(
            events, first_events, expected, kmers, read, known_scale, step, reach, starts, rows
        )
    return Coarse(aligned / kmers, score, starts[0], rows, read, 2 * penalty)


@lean_kernel
def score_events(
    events: Indices,
    count: int,
    read: ReadScale,
    level_sd: float,
    model: Tracking,
    scores: Singles,
) -> None:
    """Fill in the rows that `align_events` takes."""
    given, row, gain = events.shape[1], scores.shape[1], 1 / read.scale
    usual, floor = (1 - model.scatter) * read.noise**2, (model.tolerance * level_sd) ** 2
    mean = error = maximum(difference(events, 1, 0), 1)
    for i in range(0, count, WIDTH):
        inverse = 1 / maximum(difference(events, i + 1, i), 1)
        raw = difference(events, SUM * given + i + 1, SUM * given + i) * inverse
        squares = difference(events, SQUARES * given + i + 1, SQUARES * given + i)
        own = maximum(squares * inverse - raw * raw, 0)
        mean_before, mean = mean, (raw - read.shift) * gain
        error_before, error = error, (usual + model.scatter * own) * inverse * (gain * gain)
        jump = absolute(mean - shift_up(mean_before, mean))
        jump = jump / sqrt(error + shift_up(error_before, error))
        weight = 0.5 / (floor + model.noise**2 * error)
        log_odds = minimum(model.step_bias + model.step_slope * jump, 3)
        log_stay = -0.5 * (log_odds + sqrt(log_odds * log_odds + 1.4))  # near a log sigmoid
        log_narrowing = 0.3466 * log2(2 * level_sd * level_sd * weight)
        store(scores, MEAN * row + i, mean)
        store(scores, WEIGHT * row + i, weight)
        store(scores, STAY * row + i, log_stay + model.stay_bonus)
        store(scores, STEP * row + i, log_odds + log_stay + log_narrowing + model.step_bonus)


@lean_kernel
def describe_kmers(
    expected: Singles,
    kmers: int,
    read: ReadScale,
    typical: float,
    tolerance: float,
    rows: Singles,
) -> tuple[float, float]:
    """Fill `rows` with the `level`, `sharpness` and `penalty` of a `Problem`.

    Returns the mean square of the k-mers' mean shifts, and their mean penalty.
    """
    row, weight = expected.shape[1], undecided_fraction(read.modified) / tolerance
    penalties = shifts = fill(0)
    for i in range(0, row, WIDTH):
        shift, variance = (
            load(expected, MEAN_SHIFT * row + i),
            load(expected, SHIFT_VARIANCE * row + i),
        )
        widening = 1 + variance * weight
        penalty = _STAY_PENALTY * log2(widening)
        store(rows, i, mean_levels(expected, i, read.context, read.modified))
        store(rows, row + i, sqrt(typical / load(expected, VARIANCE * row + i)) / widening)
        store(rows, 2 * row + i, penalty)
        penalties, shifts = penalties + penalty, shifts + shift * shift
    return total(shifts) / kmers, total(penalties) / kmers


@lean_kernel
def event_moments(events: Indices, start: int, end: int, means: Singles) -> tuple[float, float]:
    """The mean and SD of the events' levels, from as many as fit into the scratch array `means`."""
    count, row = min(end - start, len(means) - WIDTH), events.shape[1]
    stride = (end - start) / count
    for n in range(0, count, WIDTH):
        i = start + int(n * stride)
        size = maximum(difference(events, EDGE * row + i + 1, EDGE * row + i), 1)
        store(means, n, difference(events, SUM * row + i + 1, SUM * row + i) / size)
    return moments(means[:count])
