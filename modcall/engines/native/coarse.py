"""The coarse pass: align events to k-mers, rescale, and align again if the scale was far off."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from modcall.engines.native.band import Problem, align_events
from modcall.engines.native.band_scores import describe_kmers, event_moments, score_events
from modcall.engines.native.events import Trace, find_events
from modcall.engines.native.gaps import GAP, MOST_VECTORS, WIDE, around, fill_gaps
from modcall.engines.native.model import Tracking
from modcall.engines.native.scaling import Calibration, calibrate, moments
from modcall.engines.native.shorts import SHORTS
from modcall.engines.native.states import LEVEL, MEAN_SHIFT, SHIFT_VARIANCE
from modcall.errors import ReadSkipped
from modcall.kernels import Indices, Singles
from modcall.simd import WIDTH, padded

_MOSTLY_ALIGNED, _NEARLY_ALL = 0.7, 0.85
_SAMPLE = 8192  # events
_PLAUSIBLE = 1.4  # times the scale that the file states
_LARGE_SHIFTS = 0.25  # mean shifts, in SDs of the levels
_LEAST_ALIGNED = 0.35
_NOISIER = 1.3
_NOISY_SCORE = 0.15  # what a read with large errors needs more, for each k-mer
_HALF = 0.5
_CLOSE = 0.11  # a change of scale, in SDs of the levels, that is not worth aligning again for
_ASTRAY = 2.2  # the variance scale at which the band may have left the true path
_GROWTH = 3.0  # shifts that prove larger than expected have misled a path the most


class Guide(NamedTuple):
    """What is known of a read before its signal is aligned."""

    first: float
    """With `last`: where the alignment starts and ends, as shares of the whole basecall."""
    last: float
    dwell: float
    """Roughly, in samples."""
    noise: float
    level_sd: float
    """The SD of the chemistry's levels, in raw units."""
    leader: bool
    """Whether much of the signal may come before the first base, as with RNA."""
    bases: int
    """In the whole basecall."""
    scale: float
    """Of an earlier alignment, to stay close to; 0 if there is none."""


class Coarse(NamedTuple):
    fraction: float
    """Of the k-mers, that were aligned."""
    score: float
    """The log odds of the alignment against unrelated signal."""
    starts: Indices
    """K-mer i covers samples `starts[i]` to `starts[i + 1]`, if it is aligned."""
    kmers: Singles
    """The rows `ALIGNED`, `RESIDUAL`, `PRECISION` and `DRIFT`."""
    calibration: Calibration
    unearned: float
    """What the score owes to k-mers that may be modified, for each k-mer."""


class _Try(NamedTuple):
    """One way to align a read."""

    is_needed: Callable[["_Read", Coarse], bool]
    """Given the best alignment so far."""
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
    """The best of the tries. `typical` is the usual variance of a level. Raises `ReadSkipped`."""
    for _ in range(1 + guide.leader):
        read = _Read(trace, expected, kmers, typical, guide, model)
        best = read.from_start()
        for is_needed, align in _TRIES:
            if is_needed(read, best):
                best = max(best, align(read, best), key=read.rank)
        if read.is_usable(best):
            return best
        guide = guide._replace(noise=_NOISIER * guide.noise)  # a quiet tail understates it
    raise ReadSkipped("signal does not fit the reference")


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
            expected, kmers, Calibration(0.0, 1.0, guide.noise), typical, 1.0, rows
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
        """Higher is better. An alignment gains nothing by treating k-mers as vague."""
        aligned = found.fraction * self.problem.kmers
        return self.is_usable(found), found.score + (self.model.bonus - found.unearned) * aligned

    def from_start(self, is_usual: bool = True) -> Coarse:
        """Scaled by all the events that the basecall puts under the alignment."""
        problem = self._whole if self._whole.vectors <= WIDE else self.problem
        return self._refine(problem, self._scaled_by(*self._span, is_usual), passes=3)

    def as_uniform(self, modified: float) -> Coarse:
        """Scaled and ranked as if every site had this multiple of its mean shift.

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

    def _scaled_by(self, start: int, end: int, is_usual: bool) -> Calibration:
        """So that these events have the mean and spread of the k-mers, or the usual ones."""
        mean, sd = event_moments(self._events, start, end, np.empty(_SAMPLE, np.float32))
        level_mean, level_sd = self._level_mean, self._level_sd
        if is_usual:
            level_mean += self.model.event_mean * self._breadth
            level_sd *= self.model.event_spread
        scale = sd / level_sd
        stated = self.guide.level_sd / self.model.level_sd
        if self.guide.leader and 1 / _PLAUSIBLE < scale / stated < _PLAUSIBLE:  # it may mislead
            scale = math.sqrt(scale * stated)
        scale = self.guide.scale or scale
        return Calibration(mean - scale * level_mean, scale, self.guide.noise)

    def _refine(
        self, problem: Problem, read: Calibration, passes: int, is_scaled: bool = False
    ) -> Coarse:
        """Align and calibrate in turn, until the calibration hardly changes.

        If `is_scaled`, the read keeps its shift and scale.
        """
        events, expected, model, breadth = self._events, self._expected, self.model, self._breadth
        kmers, row, shift_size = problem.kmers, expected.shape[1], self.shift_size
        first_events, tolerance = np.empty(row, np.int32), (model.tolerance * breadth) ** 2
        # An alignment confirms the fit that it was made with, the more so the larger the shifts.
        close = _CLOSE / (1 + (shift_size / _LARGE_SHIFTS) ** 2)
        for _ in range(passes * (1 + (shift_size > _LARGE_SHIFTS))):
            score_events(events, problem.event_count, read, breadth, model, problem.events)
            _, penalty = describe_kmers(
                expected, kmers, read, self._typical, tolerance, self._kmers
            )
            # With a penalty on stays alone, a path would rush through the k-mers.
            paced = Problem(*problem[:-1], problem.bonus - penalty)
            aligned, score = align_events(paced, first_events)
            score += penalty * aligned
            is_near = aligned > _NEARLY_ALL * kmers and shift_size <= _LARGE_SHIFTS
            step = 0.0 if is_scaled else model.overshoot if is_near else 1.0
            starts, rows, fit = self._calibrate(first_events, read, step)
            stretch = fit.scale / read.scale - 1
            slide = ((fit.shift - read.shift) / read.scale + stretch * self._level_mean) / breadth
            grown = (fit.modified - read.modified) * shift_size
            change = math.hypot(stretch, slide, max(_GROWTH * grown, -grown))
            read, last = fit, problem
            if change < close:
                break
            if self.guide.leader and aligned > _MOSTLY_ALIGNED * kmers:
                problem = around(problem, first_events)
        if aligned <= kmers - GAP and _fits_well(aligned / kmers, score / kmers, model):
            added, gain = fill_gaps(last, first_events, penalty, model)
            aligned, score = aligned + added, score + gain
            starts, rows, read = self._calibrate(first_events, read, float(not is_scaled))
        return Coarse(aligned / kmers, score, starts, rows, read, 2 * penalty)

    def _calibrate(
        self, first_events: Indices, read: Calibration, overshoot: float
    ) -> tuple[Indices, Singles, Calibration]:
        size = len(first_events)
        starts, rows = np.zeros((2, size), np.int32), np.zeros((4, size), np.float32)
        fit = calibrate(
            self._events, first_events, self._expected, self.problem.kmers, read, self.guide.scale,
            overshoot, self.model.drift_reach, starts, rows,
        )  # fmt: skip
        return starts[0], rows, fit
