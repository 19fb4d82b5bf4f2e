"""The coarse pass: align events to k-mers, rescale, and align again if the scale was far off."""

import math
from typing import NamedTuple

import numpy as np

from modcall.engines.native.band import Problem, align_events
from modcall.engines.native.band_scores import describe_kmers, event_moments, score_events
from modcall.engines.native.events import Trace, find_events
from modcall.engines.native.gaps import GAP, MOST_VECTORS, WIDE, around, fill_gaps
from modcall.engines.native.model import Tracking
from modcall.engines.native.scaling import Calibration, calibrate, moments
from modcall.engines.native.shorts import SHORTS
from modcall.errors import ReadSkipped
from modcall.kernels import Indices, Singles
from modcall.simd import WIDTH, padded

_MOSTLY_ALIGNED, _NEARLY_ALL = 0.7, 0.85
_SAMPLE = 8192  # events
_PLAUSIBLE = 1.4  # times the scale that the file states
_LARGE_SHIFTS = 0.25  # mean shifts, in SDs of the levels
_REFITS = 3
_PLAIN = 0.3  # the weight of the shifts in a read that is taken to have few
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


def align_coarsely(
    trace: Trace, expected: Singles, kmers: int, typical: float, guide: Guide, model: Tracking
) -> Coarse:
    """`typical` is the usual variance of a level. Raises `ReadSkipped`."""
    for _ in range(1 + guide.leader):
        best = _best_try(_Read(trace, expected, kmers, typical, guide, model), model)
        error = math.sqrt(best.calibration.variance_scale * typical)
        needed = model.least_score + _NOISY_SCORE * (error > model.worst_error * model.level_sd)
        if best.fraction >= _LEAST_ALIGNED and best.score >= needed * kmers:
            return best
        guide = guide._replace(noise=_NOISIER * guide.noise)  # a quiet tail understates it
    raise ReadSkipped("signal does not fit the reference")


def _best_try(read: "_Read", model: Tracking) -> Coarse:
    """Most reads need one."""
    kmers = read.problem.kmers
    narrow, whole = read.problem, -(-kmers // SHORTS)
    every = Problem(*narrow[:-2], whole, model.bonus)
    start = min(int(narrow.first_event), narrow.event_count - 1)
    end = max(int(narrow.first_event + narrow.pace * kmers), start + 1)
    first_try = every if whole <= WIDE else narrow
    best = read.refine(first_try, read.scaled_by(start, end, is_usual=True), _REFITS)

    def worth(one: Coarse) -> float:
        return one.score + model.bonus * one.fraction * kmers

    if read.shift_size > _LARGE_SHIFTS:  # their blend is nothing like an unmodified read's levels
        plain = read.refine(first_try, read.scaled_by(start, end, _PLAIN), _REFITS)
        best = max(best, plain, key=lambda one: worth(one) - one.unearned * one.fraction * kmers)
    if model.event_mean and best.fraction < _MOSTLY_ALIGNED:  # as in a heavily modified read
        best = max(best, read.refine(first_try, read.scaled_by(start, end), _REFITS), key=worth)

    # Widen the band, then scale by each half: one end may be an adapter or a blocked pore.
    middle = (start + end) // 2
    for part in (None, (middle, end), (start, middle + 1)):
        is_plain = _is_plain(best.fraction, best.score / kmers, model)
        if is_plain and (part or best.calibration.variance_scale < _ASTRAY):
            break
        if part or whole > WIDE:
            problem = narrow if part else narrow._replace(vectors=WIDE)
            if whole * narrow.event_count <= MOST_VECTORS / (4 if part else 1) and not is_plain:
                problem = every
            trial = read.refine(problem, read.scaled_by(*part) if part else best.calibration, 2)
            best = max(best, trial, key=worth)
    return best


def _is_plain(fraction: float, score: float, model: Tracking) -> bool:
    """Whether enough of a read fits well enough to trust its calibration."""
    return fraction > _HALF and score > fraction * model.good_score


class _Read:
    """A read's events and k-mers, which can be aligned under any calibration."""

    def __init__(
        self,
        trace: Trace,
        expected: Singles,
        kmers: int,
        typical: float,
        guide: Guide,
        model: Tracking,
    ) -> None:
        self._expected, self._typical, self._guide, self._model = expected, typical, guide, model
        window = max(2, round(model.window * guide.dwell))
        events = np.empty((3, padded(trace.size + WIDTH)), np.int32)
        count = find_events(
            trace, window, model.threshold * guide.noise, guide.level_sd / 4, events
        )
        self._events = events[:, : padded(count + WIDTH)].copy()  # most of the room is not needed
        self._unscaled = Calibration(0.0, 1.0, guide.noise)
        self._kmers = rows = np.empty((3, expected.shape[1]), np.float32)
        shifts, _ = describe_kmers(expected, kmers, self._unscaled, typical, 1.0, rows)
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

    def scaled_by(
        self, start: int, end: int, modified: float = 1.0, is_usual: bool = False
    ) -> Calibration:
        """So that these events have the mean and spread of the k-mers, or the usual ones."""
        mean, sd = event_moments(self._events, start, end, np.empty(_SAMPLE, np.float32))
        level_mean, level_sd = self._level_mean, self._level_sd
        if modified != 1:
            read = self._unscaled._replace(modified=modified)
            describe_kmers(
                self._expected, self.problem.kmers, read, self._typical, 1.0, self._kmers
            )
            level_mean, level_sd = moments(self._kmers[0, : self.problem.kmers])
        if is_usual:
            level_mean += self._model.event_mean * self._breadth
            level_sd *= self._model.event_spread
        scale = sd / level_sd
        stated = self._guide.level_sd / self._model.level_sd
        if self._guide.leader and 1 / _PLAUSIBLE < scale / stated < _PLAUSIBLE:  # it may mislead
            scale = math.sqrt(scale * stated)
        scale = self._guide.scale or scale
        return Calibration(mean - scale * level_mean, scale, self._guide.noise, modified=modified)

    def refine(self, problem: Problem, read: Calibration, passes: int) -> Coarse:
        """Align and calibrate in turn, until the calibration hardly changes."""
        events, expected, model, breadth = self._events, self._expected, self._model, self._breadth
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
            starts, rows, fit = self._calibrate(
                first_events, read, model.overshoot if is_near else 1.0
            )
            stretch = fit.scale / read.scale - 1
            slide = ((fit.shift - read.shift) / read.scale + stretch * self._level_mean) / breadth
            grown = (fit.modified - read.modified) * shift_size
            change = math.hypot(stretch, slide, max(_GROWTH * grown, -grown))
            read, last = fit, problem
            if change < close:
                break
            if self._guide.leader and aligned > _MOSTLY_ALIGNED * kmers:
                problem = around(problem, first_events)
        if aligned <= kmers - GAP and _is_plain(aligned / kmers, score / kmers, model):
            added, gain = fill_gaps(last, first_events, penalty, model)
            aligned, score = aligned + added, score + gain
            starts, rows, read = self._calibrate(first_events, read, 1.0)
        return Coarse(aligned / kmers, score, starts, rows, read, 2 * penalty)

    def _calibrate(
        self, first_events: Indices, read: Calibration, overshoot: float
    ) -> tuple[Indices, Singles, Calibration]:
        size = len(first_events)
        starts, rows = np.zeros((2, size), np.int32), np.zeros((4, size), np.float32)
        fit = calibrate(
            self._events, first_events, self._expected, self.problem.kmers, read, self._guide.scale,
            overshoot, self._model.drift_reach, starts, rows,
        )  # fmt: skip
        return starts[0], rows, fit
