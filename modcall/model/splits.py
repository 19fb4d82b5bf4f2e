"""The test for reads that split in two at a position, when the modification's effect is unknown.

A read's level residuals at the k-mers that hold a base are

    position error + state × effect + noise

The position errors of a sample and its control differ by the run's error; without a control, the
sample's is the table's. The effect has a normal prior that follows the pore's sensitivity, and the
noise is a multivariate t. Each hypothesis is fitted by expectation-maximisation:

- no read is modified;
- some of the sample's reads are, and none of the control's;
- the same fraction of both is, as when the signal can be aligned in two ways.

The statistic is the log Bayes factor of the second against the better of the others, plus the rise
of the spread between reads. It needs no shifted mean, so it finds a deep site at 20% where position
errors hide the mean's shift.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from modcall.kernels import Integers, Singles, kernel
from modcall.model.discoveries import Tail, fit_tail
from modcall.model.likelihood import FRACTIONS, MOST_READS
from modcall.model.shifts import (
    ERROR_FREEDOM,
    LEVEL,
    REACH,
    Calibration,
    Footprint,
    Moments,
    weighted_sums,
)

LEAST_READS = 20
UNTESTED = -20.0

_EFFECT = 3.0
"""The expected length of an effect, in SDs of one read."""
_EFFECT_SPREAD = 0.3
"""An effect varies between reads by this fraction, as the alignment absorbs more or less of it."""
_LEAST_SENSITIVITY = 0.2
_LEAST_FRACTION, _MOST_FRACTION = 0.15, 0.6
"""Smaller splits are mostly misaligned reads, and the test of the mean finds larger ones."""
_FREEDOM = 7.0
"""Of the noise. A misaligned read is off at several k-mers at once, so they share one scale."""
_SHARED_SPLITS = 0.1
"""The prior odds that a split is in both samples, and not in one alone."""
_SCREEN, _WIDEST = 1.0, 5.0
"""Only positions whose spread is raised by so many standard errors are worth fitting. The
rise adds to the statistic, up to the second."""
_PRIOR_READS = 30
"""A k-mer's noise is shrunk to the run's, as if by so many more reads."""
_USUAL_TAILS = {True: Tail(0, 2), False: Tail(1.5, 2)}
"""With a control and without, for a run too small to measure: those of simulated RNA."""
_TAIL_SHAPE = 0.12
"""As in unmodified simulated runs, between the 97th and the 99.9th percentile."""
_STEPS = 8
_LOG_RATIO = 1.92  # half the 95% point of a chi-square


class ReadLevels(NamedTuple):
    """The level residuals of the reads at some sites, site after site."""

    values: Singles
    """A row for each read-site and a column for each k-mer, in SDs."""
    is_seen: NDArray[np.bool_]
    depth: Integers
    replicate: Integers
    """For each row, the number of its sample within its condition."""

    def without(self, replicate: int) -> "ReadLevels":
        return self._replace(is_seen=self.is_seen & (self.replicate != replicate)[:, None])


Gather = Callable[[Integers, Integers], tuple[ReadLevels, ReadLevels]]
"""From sorted entries and the offsets of k-mers, to the sample's and the control's reads there."""


class SplitTest(NamedTuple):
    footprint: Footprint
    calibration: Calibration

    @property
    def offsets(self) -> Integers:
        return self.footprint.offsets[self.footprint.sensitivity >= _LEAST_SENSITIVITY]

    def statistics(
        self, moments: Moments, is_shifted: NDArray[np.bool_], gather: Gather
    ) -> Singles:
        """By side and entry, the log Bayes factor for a split in that side alone.

        `is_shifted` marks entries whose mean stands out a little; they are fitted too.
        """
        spread = self._spread(moments)
        found = np.full((len(moments.sides), len(spread)), UNTESTED, np.float32)
        for side, own in enumerate(moments.sides):
            raised = -spread if side else spread
            is_fitted = (raised > _SCREEN) | is_shifted & (raised > 0)
            entries = np.flatnonzero(is_fitted & (own.reads >= LEAST_READS) & (moments.depth > 0))
            if len(entries):
                factors = self._replicated(entries, side, gather)
                # The evidence for an artefact grows with depth too, most of all without a control.
                trusted = MOST_READS if moments.control else LEAST_READS
                factors = np.minimum(factors, factors / (1 + own.reads[entries] / trusted))
                # Shifted reads are often misaligned, each in its own way, which only widens them.
                found[side, entries] = factors + raised[entries].clip(max=_WIDEST) - _WIDEST / 2
        return found

    def fractions(self, sample: ReadLevels, control: ReadLevels) -> Singles:
        """For each site, the shifted fraction of the sample's reads, and a 95% interval."""
        fits = np.empty((len(sample.depth), len(FRACTIONS) - 1), np.float32)
        _profile_sites(*sample[:3], *control[:3], *self._priors(), FRACTIONS[1:].copy(), fits)
        fine = np.linspace(0, len(FRACTIONS) - 2, 8 * len(FRACTIONS))
        below = fine.astype(int).clip(max=len(FRACTIONS) - 3)
        fits = fits[:, below] + (fits[:, below + 1] - fits[:, below]) * (fine - below)
        values = np.interp(fine + 1, np.arange(len(FRACTIONS)), FRACTIONS)
        fits -= fits.max(axis=1, keepdims=True)
        plausible = np.where(fits >= -_LOG_RATIO, values, np.nan)
        return np.array(
            [values[fits.argmax(axis=1)], np.nanmin(plausible, 1), np.nanmax(plausible, 1)],
            np.float32,
        )

    def _spread(self, moments: Moments) -> Singles:
        """How far the variance between reads exceeds the control's or the run's, as a z-score."""
        usual = self.calibration.read_variances[LEVEL]
        logs = [
            np.log((side.scatter[LEVEL] / usual + 3) / ((side.seen - 1).clip(0) + 3))
            for side in moments.sides
        ]
        errors = np.sqrt(sum(3 / (side.seen + 3) for side in moments.sides))
        weights = np.zeros((1, 2 * REACH + 1), np.float32)
        weights[0, REACH + self.footprint.offsets] = self.footprint.sensitivity
        z = (logs[0] - sum(logs[1:])) / errors
        return weighted_sums(z[None], weights / np.linalg.norm(weights))

    def _replicated(self, entries: Integers, side: int, gather: Gather) -> Singles:
        """A split must not rest on one replicate, so each is left out in turn."""
        own, other = gather(entries, self.offsets)[:: -1 if side else 1]
        found, count = self._bayes_factors(own, other), int(own.replicate.max(initial=0)) + 1
        if count > 1 and len(best := np.flatnonzero(found > 0)):
            own, other = gather(entries[best], self.offsets)[:: -1 if side else 1]
            rest = np.min([self._bayes_factors(own.without(n), other) for n in range(count)], 0)
            # The Occam factor is paid once, and the rest of the evidence grows with the reads.
            paid = len(self.offsets)
            found[best] = np.minimum(found[best], (rest + paid) * count / (count - 1) - paid / 2)
        return found

    def _bayes_factors(self, sample: ReadLevels, control: ReadLevels) -> Singles:
        found = np.empty(len(sample.depth), np.float32)
        _test_sites(*sample[:3], *control[:3], *self._priors(), found)
        return found

    def _priors(self) -> tuple[NDArray[np.float64], float, float]:
        """The variances of the effect at each k-mer, of the systematic error and of the noise."""
        sensitivity = self.footprint.sensitivity.astype(float)
        squares = sensitivity[sensitivity >= _LEAST_SENSITIVITY] ** 2
        return (
            _EFFECT**2 * squares / squares.sum(),
            float(self.calibration.systematic[LEVEL] ** 2),
            float(self.calibration.read_variances[LEVEL]),
        )


def fit_split_tail(statistics: Singles) -> Tail:
    """The null distribution of one side's statistic, which has a heavy tail.

    Where the signal can be aligned in two ways, unmodified reads split too. With a control, the
    side that has fewer splits stands for the null. Without one, every split must.
    """
    is_paired = len(statistics) > 1
    least = Tail(-2 * is_paired, 1)
    tails = [fit_tail(side, least) or _USUAL_TAILS[is_paired] for side in statistics]
    return min(tails, key=lambda tail: tail.anchor + 3 * tail.scale)._replace(shape=_TAIL_SHAPE)


@kernel
def _test_sites(
    values: Singles,
    is_seen: NDArray[np.bool_],
    depth: Integers,
    others: Singles,
    is_other_seen: NDArray[np.bool_],
    other_depth: Integers,
    effects: NDArray[np.float64],
    systematic: float,
    noise: float,
    found: Singles,
) -> None:
    end = other_end = 0
    for site in range(len(depth)):
        start, other_start = end, other_end
        end, other_end = end + depth[site], other_end + other_depth[site]
        x = np.concatenate((values[start:end], others[other_start:other_end]))
        seen = np.concatenate((is_seen[start:end], is_other_seen[other_start:other_end]))
        count, plain = depth[site], np.zeros((4, len(effects)))
        plain[3] = noise
        none = _fit(x, seen, count, effects, systematic, noise, plain, 0.0, 0.0, False, 4)[0]
        fit = plain.copy()
        _start(x, seen, count, effects, fit, 0.25)
        split, fraction = _fit(
            x, seen, count, effects, systematic, noise, fit, 0.25, 0.0, True, _STEPS
        )
        information = count * fraction * (1 - fraction) / (1.5 * noise)
        found[site] = split - none - 0.5 * np.log1p(effects * information).sum()
        if found[site] > -2 and len(x) > count:
            fraction *= count / len(x)
            fit[1] -= fraction * fit[2]
            shared = _fit(
                x, seen, count, effects, systematic, noise, fit, fraction, fraction, True, _STEPS
            )[0]
            found[site] = min(found[site], split - shared - np.log(_SHARED_SPLITS))


@kernel
def _profile_sites(
    values: Singles,
    is_seen: NDArray[np.bool_],
    depth: Integers,
    others: Singles,
    is_other_seen: NDArray[np.bool_],
    other_depth: Integers,
    effects: NDArray[np.float64],
    systematic: float,
    noise: float,
    fractions: NDArray[np.float64],
    found: Singles,
) -> None:
    """For each site, the log-likelihood of each fraction, with the effect summed out."""
    end = other_end = 0
    for site in range(len(depth)):
        start, other_start = end, other_end
        end, other_end = end + depth[site], other_end + other_depth[site]
        x = np.concatenate((values[start:end], others[other_start:other_end]))
        seen = np.concatenate((is_seen[start:end], is_other_seen[other_start:other_end]))
        count, plain = depth[site], np.zeros((4, len(effects)))
        plain[3] = noise
        _fit(x, seen, count, effects, systematic, noise, plain, 0.0, 0.0, False, 4)
        for point in range(len(fractions)):
            fit, fraction = plain.copy(), min(fractions[point], 0.995)
            if fraction < 0.4:
                _start(x, seen, count, effects, fit, fraction)
            else:
                fit[2], fit[0] = (fit[0] - fit[1]) / fraction, fit[1]
            found[site, point] = _fit(
                x, seen, count, effects, systematic, noise, fit, fraction, 0.0, False, _STEPS
            )[0]


@kernel
def _start(
    x: Singles,
    seen: NDArray[np.bool_],
    count: int,
    effects: NDArray[np.float64],
    fit: NDArray[np.float64],
    fraction: float,
) -> None:
    """Point the effect where the sample's reads are skewed, since a minority skews them its way."""
    skew, mean = np.zeros(len(effects)), (fit[0] + fit[1]) / 2 if len(x) > count else fit[0].copy()
    for read in range(len(x)):
        length = 0.0
        for k in range(len(effects)):
            length += seen[read, k] * effects[k] * (x[read, k] - mean[k]) ** 2
        weight = min(length / effects.max(), 16.0) * (
            1 / count if read < count else -1 / (len(x) - count)
        )
        for k in range(len(effects)):
            skew[k] += seen[read, k] * weight * (x[read, k] - mean[k]) * effects[k] ** 0.5
    fit[2] = skew * (0.8 * _EFFECT / (np.sqrt((skew**2).sum()) + 1e-9))
    fit[0] -= 0.7 * fraction * fit[2]


@kernel
def _fit(
    x: Singles,
    seen: NDArray[np.bool_],
    count: int,
    effects: NDArray[np.float64],
    systematic: float,
    noise: float,
    fit: NDArray[np.float64],
    fraction: float,
    other_fraction: float,
    is_free: bool,
    steps: int,
) -> tuple[float, float]:
    """Improve `fit` in place, and return its log posterior density and the sample's fraction.

    The first `count` reads are the sample's. The rows of `fit` are the sample's position error, the
    control's, the effect and the noise variance.
    """
    size, is_paired, total = len(effects), len(x) > count, 0.0
    sums, inverse = np.zeros((2, 2, 2, size)), np.zeros(size)
    squares, counts, narrowing = np.zeros(size), np.zeros(size), np.ones(size)
    for step in range(steps + 1):
        sums[:], squares[:], counts[:], total, modified = 0, 0, 0, 0.0, 0.0
        for k in range(size):
            inverse[k] = 1 / ((_FREEDOM - 2) * fit[3, k])
            narrowing[k] = 1 / (1 + (_EFFECT_SPREAD * fit[2, k]) ** 2 / fit[3, k])
        height = np.sqrt(narrowing.prod())
        for read in range(len(x)):
            side, plain_cost, shifted_cost, power = int(read >= count), 1.0, 1.0, _FREEDOM / 2
            prior = other_fraction if side else fraction
            for k in range(size):
                residual = x[read, k] - fit[side, k]
                plain_cost += seen[read, k] * residual**2 * inverse[k]
                shifted_cost += (
                    seen[read, k] * (residual - fit[2, k]) ** 2 * inverse[k] * narrowing[k]
                )
                power += seen[read, k] / 2
            odds = (
                height * prior / (1 - prior) * (plain_cost / shifted_cost) ** power
                if prior
                else 0.0
            )
            state = odds / (1 + odds)
            modified += state
            if step == steps:
                total += np.log((1 - prior) * (1 + odds)) - power * np.log(plain_cost)
            scale = 2 * power / (_FREEDOM - 2)
            zero, one = (1 - state) * scale / plain_cost, state * scale / shifted_cost
            for k in range(size):
                if seen[read, k]:
                    sums[side, 0, 0, k] += zero
                    sums[side, 0, 1, k] += zero * x[read, k]
                    sums[side, 1, 0, k] += one * narrowing[k]
                    sums[side, 1, 1, k] += one * narrowing[k] * x[read, k]
                    residual = x[read, k] - fit[side, k]
                    squares[k] += (
                        zero * residual**2 + one * narrowing[k] * (residual - fit[2, k]) ** 2
                    )
                    counts[k] += 1
        if step == steps:
            break
        for k in range(size):
            fit[3, k] = (squares[k] + _PRIOR_READS * noise) / (counts[k] + _PRIOR_READS)
            gap = fit[0, k] - fit[1, k]
            tie = fit[3, k] * (ERROR_FREEDOM + 1) / (ERROR_FREEDOM * systematic + gap**2)
            own, other = sums[0, 0, 0, k] + sums[0, 1, 0, k], sums[1, 0, 0, k] + sums[1, 1, 0, k]
            for _ in range(4):  # coordinate descent on the three means, which needs no reads
                rest = sums[0, 0, 1, k] + sums[0, 1, 1, k] - sums[0, 1, 0, k] * fit[2, k]
                fit[0, k] = (rest + tie * fit[1, k]) / (own + tie)
                if is_paired:
                    rest = sums[1, 0, 1, k] + sums[1, 1, 1, k] - sums[1, 1, 0, k] * fit[2, k]
                    fit[1, k] = (rest + tie * fit[0, k]) / (other + tie)
                rest = sums[0, 1, 1, k] + sums[1, 1, 1, k]
                rest -= sums[0, 1, 0, k] * fit[0, k] + sums[1, 1, 0, k] * fit[1, k]
                fit[2, k] = rest / (sums[0, 1, 0, k] + sums[1, 1, 0, k] + fit[3, k] / effects[k])
        if is_free:
            fraction = modified / (len(x) if other_fraction else count)
            fraction = min(
                max(fraction, _LEAST_FRACTION / (1 + (other_fraction > 0))), _MOST_FRACTION
            )
            other_fraction = fraction if other_fraction else 0.0
    for k in range(size):
        gap = fit[0, k] - fit[1, k]
        total -= (ERROR_FREEDOM + 1) / 2 * np.log1p(gap**2 / (ERROR_FREEDOM * systematic))
        total -= 0.5 * fit[2, k] ** 2 / effects[k]
        total -= 0.5 * (
            (counts[k] + _PRIOR_READS) * np.log(fit[3, k]) + _PRIOR_READS * noise / fit[3, k]
        )
    return total, fraction
