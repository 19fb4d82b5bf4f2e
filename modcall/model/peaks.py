"""From the two tests at each position to one peak for each modified base, and where it may lie.

A modification shifts several k-mers, so its neighbours stand out too. Best first, each peak takes
the differences at its k-mers, and a neighbour is a peak only by what is left.
"""

from dataclasses import replace
from heapq import heapify, heappop, heappush
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import maximum_filter1d
from scipy.special import expit, softmax

from modcall.kernels import Integers, Singles
from modcall.model.discoveries import Tail, fit_tail_without_outliers
from modcall.model.shifts import REACH, Calibration, Differences, Moments, ShiftTest
from modcall.model.splits import LEAST_READS, Gather, SplitTest, fit_split_tail

NEAR = np.arange(-3, 4)
"""From a peak to the bases that may be the modified one."""
LEAST_SCORE = 2.5
"""Weaker peaks are not worth placing."""

_EXPLAINED = 0.5  # a peak takes the entries with at least this fraction of its greatest weight
_ECHO, _ECHO_REACH = 0.15, 12
"""A shift disturbs the alignment and the baseline nearby, by up to this part of its statistic."""
_SIZES = np.geomspace(3, 3000, 10)
_SPILL = 0.01  # of a shift's variance, at any entry nearby
_FLANKS = 0.8 ** abs(NEAR[1:-1])
"""The part of a peak's statistic that it and the two bases on each side get."""
_TEMPERATURE = 2.0
"""Neighbouring differences are correlated, so the log-likelihoods of bases are divided by this."""
_COVERAGE = 0.95
_SPLIT_SHARE, _SPLIT_DEPTH = 0.7, 100
_SITE_LOG_ODDS, _USUAL_LOG_ODDS = 7, 2


class Priors(NamedTuple):
    """What is expected at each entry before its reads are seen."""

    log_odds: Singles
    """That a peak nearby is on this base. It is minus infinity where no test is made."""
    sides: Integers
    """At a site of a motif, 0 if the sample has the motif and 1 if the control has; else -1."""

    @classmethod
    def of(cls, is_tested: NDArray[np.bool_], is_usual: NDArray[np.bool_], sides: Integers) -> Self:
        """`is_usual` marks the kinds of base that are modified more often than the others."""
        log_odds = np.where(sides >= 0, _SITE_LOG_ODDS, _USUAL_LOG_ODDS * is_usual)
        return cls(np.where(is_tested, log_odds, -np.inf).astype(np.float32), sides)


class Peaks(NamedTuple):
    """Most of the weak ones will not be significant."""

    entries: Integers
    scores: Singles
    """Of the evidence that the better peaks leave to each."""
    log_likelihoods: Singles
    """For each of `NEAR`, that this base is the modified one."""
    sample_log_odds: Singles
    """That the sample is the modified side, and not the control."""

    def where(self, mask: NDArray[Any]) -> "Peaks":
        return Peaks._make(column[mask] for column in self)

    def ranges(self, log_priors: Singles) -> tuple[Integers, Integers]:
        """The first and last entry of a stretch that holds the modified base 19 times in 20."""
        near = self.entries[:, None] + NEAR
        weights = softmax(self.log_likelihoods + log_priors[near], axis=1)
        order = np.argsort(-weights, axis=1, kind="stable")
        ranked = np.take_along_axis(weights, order, 1)
        is_needed = ranked.cumsum(axis=1) - ranked < _COVERAGE
        needed = np.where(is_needed, NEAR[order], 0)
        return self.entries + needed.min(axis=1).clip(max=0), self.entries + needed.max(
            axis=1
        ).clip(0)


class PositionModel(NamedTuple):
    """Both tests, with the empirical null of each."""

    calibration: Calibration
    shift: ShiftTest
    shift_tail: Tail = Tail()
    split_tail: Tail = Tail()

    @property
    def split(self) -> SplitTest:
        return SplitTest(self.shift.footprint, self.calibration)

    def statistics(self, found: Differences) -> Singles:
        return self.shift.statistics(self.shift.squares(found, self.calibration))

    def splits(self, moments: Moments, found: Differences, gather: Gather) -> Singles:
        is_shifted = self.statistics(found) > 2 * self.shift.scale
        return self.split.statistics(moments, is_shifted, gather)

    def with_nulls(
        self,
        statistics: Singles,
        freedoms: Integers,
        splits: Singles,
        depth: Singles,
        is_null: NDArray[np.bool_],
    ) -> "PositionModel":
        """The last axis of each array runs over the same consecutive entries."""
        scale = np.median(statistics[is_null]).clip(0.6, 1.3) if is_null.any() else 1.3
        shift = replace(self.shift, scale=float(scale))
        return self._replace(
            shift=shift,
            shift_tail=fit_tail_without_outliers(shift.nats(statistics, freedoms), is_null),
            split_tail=fit_split_tail(splits[:, is_null & (depth >= LEAST_READS)]),
        )

    def test(
        self, moments: Moments, found: Differences, splits: Singles, priors: Priors
    ) -> tuple[Peaks, Singles]:
        """The peaks, and every entry's score for the evidence that they leave to it."""
        shift, freedoms = self.shift, self.shift.freedoms(moments)
        tail = self.shift_tail
        nats = tail.anchor + tail.scale * (LEAST_SCORE * np.log(10) - Tail().anchor)
        placed, fits, remaining = _explain_shifts(
            shift.squares(found, self.calibration),
            shift.least_statistics(nats)[freedoms],
            priors.log_odds,
            shift,
        )
        scores = tail.scores(shift.nats(remaining, freedoms))
        # A shift near a motif's site is placed on it, so the site has the chances of 3 positions.
        scores = (scores - (priors.sides >= 0) * np.float32(np.log10(3))).clip(0)
        odds = np.full(len(placed), np.inf, np.float32)
        if shift.is_paired:
            odds = shift.sample_log_odds(moments, found, self.calibration, placed)
        peaks = Peaks(placed, scores[placed], fits, odds)
        # The two tests share each position's error rate. Only many reads can show a split, so its
        # share grows with the depth.
        depth = np.maximum.reduce([side.reads for side in moments.sides])
        share = (depth >= LEAST_READS) * _SPLIT_SHARE * depth**2 / (depth**2 + _SPLIT_DEPTH**2)
        # At a motif's sites a shift needs little evidence anyway, so the split gets more.
        share = np.where(priors.sides >= 0, (1.6 * share).clip(max=0.9), share)
        if share.any():
            scores = (scores + np.log10(1 - share, dtype=np.float32)).clip(0)
            peaks = self._with_splits(
                peaks._replace(scores=scores[placed]), scores, splits, share, priors
            )
        sides = priors.sides[peaks.entries]
        odds = peaks.sample_log_odds + np.where(sides >= 0, _SITE_LOG_ODDS * (1 - 2 * sides), 0)
        return peaks._replace(scores=scores[peaks.entries], sample_log_odds=odds), scores

    def _with_splits(
        self,
        peaks: Peaks,
        scores: Singles,
        splits: Singles,
        share: NDArray[np.floating],
        priors: Priors,
    ) -> Peaks:
        """A split replaces any weaker peak that shares its k-mers. `scores` is updated to match."""
        factors, reach = splits.max(axis=0), len(NEAR) // 2 + 1
        # At a motif's site only the motif's side is tested, and elsewhere both share the test.
        sites = np.flatnonzero(priors.sides >= 0)
        by_side = self.split_tail.scores(splits)
        shares = expit(self.shift.sample_prior * np.array([[1], [-1]])) if splits[1:].size else 1
        weighted = by_side + np.log10(shares, dtype=np.float32)
        own, sides = weighted.max(axis=0), weighted.argmax(axis=0)
        own[sites], sides[sites] = by_side[priors.sides[sites], sites], priors.sides[sites]
        own = (own + np.log10(share + 1e-30, dtype=np.float32)).clip(0) * np.isfinite(
            priors.log_odds
        )
        bonus = priors.log_odds.clip(0) / np.float32(np.log(10))
        ranked, heights = (own + bonus) * (own > 0), np.zeros_like(scores)
        heights[peaks.entries] = peaks.scores + bonus[peaks.entries]
        nearby = maximum_filter1d(np.maximum(ranked, heights), 2 * _ECHO_REACH + 1)
        best = np.flatnonzero(
            (ranked >= maximum_filter1d(ranked, 2 * reach + 1))
            & (ranked > maximum_filter1d(heights, 2 * reach + 1))
            & (ranked > 3 * _ECHO * nearby)
        )
        np.maximum.at(scores, best[:, None] + NEAR[1:-1], own[best, None] * _FLANKS)

        best = best[own[best] >= np.where(priors.sides[best] >= 0, 1, LEAST_SCORE - 0.5)]
        fits = (factors[best[:, None] + NEAR] - factors[best, None]) / _TEMPERATURE
        odds = np.where(sides[best], -np.inf, np.inf).astype(np.float32)
        is_replaced = np.zeros(len(scores), bool)
        is_replaced[best[:, None] + np.arange(-reach, reach + 1)] = True
        kept, added = peaks.where(~is_replaced[peaks.entries]), Peaks(best, own[best], fits, odds)
        both = Peaks._make(np.concatenate([kept[n], added[n]]) for n in range(len(kept)))
        return both.where(both.entries.argsort(kind="stable"))


def _explain_shifts(
    squares: Singles, least: NDArray[np.floating], log_priors: Singles, test: ShiftTest
) -> tuple[Integers, Singles, Singles]:
    """The peaks' entries, their log-likelihoods by base, and the statistic left to every entry."""
    weights, statistics = test.weights, test.statistics(squares)
    candidates = np.flatnonzero((statistics >= least) & np.isfinite(log_priors))
    waiting = list(zip((-statistics[candidates]).tolist(), candidates.tolist(), strict=True))
    heapify(waiting)
    claims = _Claims(squares, weights, log_priors)
    echoes, found = np.zeros_like(statistics), list[tuple[int, int, float, Singles]]()
    while waiting:
        before, entry = heappop(waiting)
        left = float(np.vdot(_around(claims.left, entry), weights)) if echoes[entry] else -before
        if echoes[entry] and left < max(least[entry], echoes[entry]):
            continue
        if left < -0.999 * before:
            heappush(waiting, (-left, entry))
            continue
        base, fits = claims.settle(entry)
        found.append((entry, base, left, fits))
        np.maximum(near := _around(echoes, base, _ECHO_REACH), _ECHO * left, out=near)
    # A peak that was placed between two modifications moves over, now that the other has its own.
    settled = dict[int, tuple[float, Singles]]()
    for entry, base, left, fits in found:
        if claims.has_neighbour(base):
            claims.release(base)
            base, fits = claims.settle(entry)
        settled.setdefault(base, (left, fits))
    peaks = np.array(sorted(settled), np.int64)
    heights = np.array([settled[peak][0] for peak in peaks.tolist()], np.float32)
    by_base = np.array([settled[peak][1] for peak in peaks.tolist()], np.float32)
    remaining = test.statistics(claims.left)
    remaining /= np.maximum(echoes / least, 1)
    np.maximum.at(remaining, peaks[:, None] + NEAR[1:-1], heights[:, None] * _FLANKS)
    return peaks, by_base.reshape(-1, len(NEAR)), remaining


class _Claims:
    """Keeps track of which squared differences the peaks have taken."""

    def __init__(self, squares: Singles, weights: Singles, log_priors: Singles) -> None:
        self.left = squares.copy()
        self._squares, self._log_priors = squares, log_priors
        self._takers = np.zeros(squares.shape, np.int8)
        self._bases = np.zeros(len(log_priors), np.int8)
        self._taken = (weights >= _EXPLAINED * weights.max(axis=1, keepdims=True)).astype(np.int8)
        self._offsets = offsets = np.arange(NEAR[0] - 2, NEAR[-1] + 3)
        padded = np.pad(weights / weights.max(), ((0, 0), (offsets[-1], offsets[-1]))) ** 2 + _SPILL
        shifted = np.array([np.roll(padded, offset, axis=1).ravel() for offset in offsets])
        variances = _SIZES[:, None, None] * shifted
        self._gains, self._costs = variances / (1 + variances), np.log1p(variances).sum(axis=2)

    def settle(self, entry: int) -> tuple[int, Singles]:
        """Take the differences of the likeliest base within 2 of an entry.

        That is the base whose k-mers hold all the large differences, whatever their size. It is
        returned with the log-likelihoods of the bases around it.
        """
        squares = _around(self.left, entry, REACH + self._offsets[-1]).ravel()
        fits = 0.5 * (self._gains @ squares - self._costs).max(axis=0)
        # However strong a peak is, the shape of its shifts is known only roughly.
        fits /= max(_TEMPERATURE, np.ptp(fits) / 20)
        step = int(
            (_around(fits, len(fits) // 2, 2) + _around(self._log_priors, entry, 2)).argmax()
        )
        self._change(entry + step - 2, 1)
        return entry + step - 2, fits[step : step + len(NEAR)] - fits.max()

    def release(self, base: int) -> None:
        self._change(base, -1)

    def has_neighbour(self, base: int) -> bool:
        return bool(_around(self._bases, base, _ECHO_REACH).sum() > 1)

    def _change(self, base: int, step: int) -> None:
        self._bases[base] += step
        takers, squares = _around(self._takers, base), _around(self._squares, base)
        takers += step * self._taken
        _around(self.left, base)[:] = np.where(takers, np.minimum(squares, 1), squares)


def _around(values: NDArray[Any], entry: int, reach: int = REACH) -> NDArray[Any]:
    return values[..., entry - reach : entry + reach + 1]
