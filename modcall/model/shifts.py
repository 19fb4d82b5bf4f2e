"""The test for a shifted mean at each position, when the modification's effect is unknown.

A position's mean residuals are compared with a control's, or else with 0. The difference has a
sampling error, and a systematic error that depth does not average away: the table's error, or the
difference between two runs. Its size is measured on the positions themselves, most of which are
taken to be unmodified. Replicates add whatever they disagree by.

Arrays run along positions, 5' to 3'. An entry is one strand of one position.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import fdtrc

from modcall.kernels import Integers, Singles, lean_kernel

FEATURES = ("level", "noise", "dwell", "misfit", "errors")
LEVEL, NOISE, DWELL, MISFIT, ERRORS = range(5)
"""The misfit is the absolute level residual, and the errors are the basecaller's."""
REACH = 6
"""A base is tested on the entries up to this far from it."""

_READ_VARIANCES = np.array([0.7, 0.9, 0.9, 0.35])
_PRIOR_READS = 8
"""A position's variance between reads is shrunk to the run's, as if by so many more reads."""
_PRIOR_REPLICATES = 2
"""Likewise for the variance between replicates, in degrees of freedom."""
_RUN_SDS = np.array([[0.05] * 5, [0.6] * 5])
_TABLE_SDS = np.array([[0.2, 0.15, 0.15, 0.1, 0], [0.6, 0.6, 0.6, 0.6, 0]])
"""Bounds on each feature's systematic error, with a control and without. The lower one guards a
shallow run, which cannot measure it, and the upper one a sample that is modified all over."""
_UNKNOWN_VARIANCE = np.float32(1e9)
_MEDIAN_SQUARE = 0.455  # of a standard normal
_FEATURE_WEIGHTS = {True: (1, 0.5, 0.25, 0.75), False: (1, 0.5, 0.25, 0.5)}
"""With a control and without, when the misfit partly repeats the table's error in the level."""
_ERROR_WEIGHTS = (0.75, 1.5, 0.75)
_FREEDOMS = {True: (20.0, 10.0), False: (10.0, 25.0)}
"""With a control and without. The size of the errors varies from place to place, as if it had so
many degrees of freedom: the first for systematic errors, and the second for each read's."""
ERROR_FREEDOM = 4.0
"""One k-mer's systematic error follows Student's t with so many degrees of freedom."""
_LOG_GRID = np.linspace(-4, 10, 1401)


class Footprint(NamedTuple):
    """Where a modified base can show in the signal."""

    offsets: Integers
    """From a base to the central base of each k-mer that holds it."""
    sensitivity: Singles
    """For each of those k-mers, the SD of its level over the four bases. The largest is 1."""


class Averages(NamedTuple):
    """The reads of one sample or condition. The last axis runs over entries."""

    reads: Singles
    miscalled: Singles
    """The fraction of reads whose basecall differs from the reference."""
    seen: Singles
    """The number of reads that have a signal for the k-mer."""
    means: Singles
    """A row for each feature but the errors, in SDs of one read."""
    scatter: Singles
    """The summed squares of the reads' deviations from their sample's mean."""

    def at(self, entries: Integers) -> "Averages":
        return Averages._make(column[..., entries] for column in self)

    @property
    def values(self) -> Singles:
        return np.vstack([self.means, self.miscalled])


class Moments(NamedTuple):
    sample: Averages
    control: Averages | None
    levels: Singles
    """The table's level at each entry, standardised."""
    disagreement: Singles | None
    """By feature, the variance of the difference that the replicates' scatter implies."""
    replicate_freedom: int

    @classmethod
    def of(
        cls, samples: Sequence[Averages], controls: Sequence[Averages], levels: Singles
    ) -> "Moments":
        sample, control = _pool(samples), _pool(controls) if controls else None
        pairs = [
            (own, all_)
            for own, all_ in ((samples, sample), (controls, control))
            if all_ and own[1:]
        ]
        variances = [
            len(own)
            / (len(own) - 1)
            * (one.reads / all_.reads.clip(1) * (one.values - all_.values)) ** 2
            for own, all_ in pairs
            for one in own
        ]
        disagreement = np.sum(variances, axis=0) if variances else None
        return cls(sample, control, levels, disagreement, len(variances) - len(pairs))

    @property
    def sides(self) -> list[Averages]:
        return [self.sample, self.control] if self.control else [self.sample]

    @property
    def is_seen(self) -> NDArray[np.bool_]:
        return np.minimum.reduce([side.seen for side in self.sides]) > 0

    @property
    def depth(self) -> Singles:
        """Of the shallower side."""
        return np.minimum.reduce([side.reads for side in self.sides])


def _pool(replicates: Sequence[Averages]) -> Averages:
    if len(replicates) == 1:
        return replicates[0]
    reads, miscalled, seen, means, scatter = map(np.array, zip(*replicates, strict=True))
    return Averages(
        reads.sum(axis=0),
        (reads * miscalled).sum(axis=0) / reads.sum(axis=0).clip(1),
        seen.sum(axis=0),
        (seen[:, None] * means).sum(axis=0) / seen.sum(axis=0).clip(1),
        scatter.sum(axis=0),
    )


class Differences(NamedTuple):
    """A row for each feature. The variance is huge where nothing is known."""

    values: Singles
    variances: Singles


class Observed(NamedTuple):
    """Some entries from which a `Calibration` is measured."""

    sample: Averages
    control: Averages | None
    terms: Singles

    @classmethod
    def at(cls, moments: Moments, entries: Integers) -> "Observed":
        control = moments.control.at(entries) if moments.control else None
        return cls(moments.sample.at(entries), control, _trend_terms(moments.levels, entries))

    @classmethod
    def join(cls, parts: Sequence["Observed"]) -> "Observed":
        def joined(sides: Sequence[Averages]) -> Averages:
            return Averages._make(np.concatenate(c, axis=-1) for c in zip(*sides, strict=True))

        samples, controls, terms = zip(*parts, strict=True)
        return cls(joined(samples), joined(controls) if controls[0] else None, np.hstack(terms))


@dataclass(frozen=True)
class Calibration:
    """What unmodified positions look like in this run."""

    read_variances: Singles
    trends: Singles
    """For each signal feature, its regression on the levels of the neighbouring k-mers."""
    systematic: Singles
    """For each feature, the SD of the table's error, or of the difference between the runs."""
    error_ratio: float
    """How much more often the sample's bases are miscalled than the control's."""
    table_errors: Singles
    """For each signal feature, the SD of a position's mean about the table."""

    @classmethod
    def fit(cls, some: Observed) -> "Calibration":
        sample, control = some.sample, some.control
        sides, prior = [sample, control] if control else [sample], 10 * _PRIOR_READS
        read_variances = (
            sum(s.scatter.sum(axis=1, dtype=float) for s in sides) + prior * _READ_VARIANCES
        )
        read_variances /= sum((s.seen - 1).sum(dtype=float) for s in sides) + prior
        sampling = _sampling_variances(sides, read_variances.astype(np.float32))
        least, most = _RUN_SDS if control else _TABLE_SDS
        means = sample.means - control.means if control else sample.means
        trends = np.array(
            [_regress(some.terms, means[n], sampling[n] + (2 * least[n]) ** 2) for n in range(4)]
        )
        ratio = _error_ratio(sample, control) if control else 1.0
        errors, error_variances = _errors(sample, control, ratio)
        squares = np.vstack([means - trends @ some.terms, errors]) ** 2
        # At this systematic variance, the standardised squares have a chi-square's median.
        excess = squares / _MEDIAN_SQUARE - np.vstack([sampling, error_variances])
        systematic = np.median(excess, axis=1) if excess.size else most**2
        nearest = np.minimum.reduce([side.means**2 for side in sides])
        table_errors = np.median(nearest, axis=1) / _MEDIAN_SQUARE if nearest.size else np.ones(4)
        return cls(
            read_variances.astype(np.float32),
            trends.astype(np.float32),
            np.sqrt(systematic.clip(least**2, most**2)).astype(np.float32),
            ratio,
            np.sqrt(table_errors).clip(_TABLE_SDS[0, :4]).astype(np.float32),
        )

    def differences(self, moments: Moments) -> Differences:
        """The sample less the control, or less the table."""
        sample, control, is_seen = moments.sample, moments.control, moments.is_seen
        values, variances = np.empty((2, 5, len(is_seen)), np.float32)
        values[:4] = sample.means - control.means if control else sample.means
        values[:4] -= self.trends @ _trend_terms(moments.levels, np.arange(len(is_seen)))
        values[:4] *= is_seen
        variances[:4] = _sampling_variances(moments.sides, self.read_variances)
        variances[:4] += ~is_seen * _UNKNOWN_VARIANCE
        values[ERRORS], variances[ERRORS] = _errors(sample, control, self.error_ratio)
        variances += self.systematic[:, None] ** 2
        if control and moments.disagreement is not None:
            observed, freedom = moments.disagreement.copy(), moments.replicate_freedom
            observed[ERRORS] /= _error_variance(sample.miscalled, control.miscalled)
            variances += (observed - variances).clip(0) * (freedom / (freedom + _PRIOR_REPLICATES))
        return Differences(values, variances)


def _sampling_variances(sides: Sequence[Averages], read_variances: Singles) -> Singles:
    scatter = sum((side.scatter for side in sides), _PRIOR_READS * read_variances[:, None])
    freedom = sum((side.seen - 1).clip(0) for side in sides) + _PRIOR_READS
    return scatter * (sum(1 / side.seen.clip(1) for side in sides) / freedom)


def _error_variance(own: Singles, other: Singles) -> Singles:
    return (own + other) / 2 * (1 - (own + other) / 2) + 0.01


def _errors(sample: Averages, control: Averages | None, ratio: float) -> tuple[Singles, Singles]:
    """The difference in miscalls and its variance, in SDs of one read's.

    Miscalls depend on the sequence, so without a control they say nothing.
    """
    if not control:
        return 0 * sample.reads, 0 * sample.reads + _UNKNOWN_VARIANCE
    other = ratio * control.miscalled / (1 + (ratio - 1) * control.miscalled)
    values = (sample.miscalled - other) / np.sqrt(_error_variance(sample.miscalled, other))
    inverse = 1 / (sample.reads + 1e-9) + 1 / (control.reads + 1e-9)
    return values * (sample.reads * control.reads > 0), inverse


def _error_ratio(sample: Averages, control: Averages) -> float:
    ratio, weights = 1.0, np.minimum(sample.reads, control.reads).astype(float)
    for _ in range(3):
        errors, variances = _errors(sample, control, ratio)
        usual = weights * (errors**2 < 9 * (variances + _RUN_SDS[0, ERRORS] ** 2))
        ratio = float((sample.miscalled @ usual + 10) / (control.miscalled @ usual + 10))
    return ratio


def _trend_terms(levels: Singles, entries: Integers) -> Singles:
    """A row for each regressor of the trend.

    The alignment misplaces a boundary in a way that depends on the step there, so residuals have
    a trend that is the same wherever the neighbouring levels are. It differs from run to run.
    """
    terms = np.ones((11, len(entries)), np.float32)
    for row, offset in enumerate((0, -1, 1, -2, 2)):
        levels.take(entries + offset, mode="clip", out=terms[row])
    steps = terms[1:3] - terms[0]
    terms[5], terms[6:8], terms[8:10] = terms[0] ** 2, abs(steps), np.tanh(3 * steps)
    return terms


def _regress(terms: Singles, values: Singles, variances: Singles) -> NDArray[np.float64]:
    """Robust ridge regression, in which outliers such as modified positions count for little."""
    trend, ridge = np.zeros(len(terms)), 30 * np.eye(len(terms))
    for _ in range(4):
        weighted = terms / (variances + (values - trend.astype(np.float32) @ terms) ** 2 / 5)
        trend = np.linalg.solve(weighted @ terms.T + ridge, weighted @ values)
    return trend


@dataclass(frozen=True)
class ShiftTest:
    """A base's statistic is the weighted mean of the squared standardised differences near it."""

    footprint: Footprint
    is_paired: bool
    sample_prior: float
    """With a control, the log odds that the modified side at a peak is the sample."""
    scale: float = 1.0
    """The median statistic of this run."""

    @cached_property
    def weights(self) -> Singles:
        """A row for each feature, and a column for each offset up to `REACH`. They sum to 1.

        A modification shifts a k-mer about as the four bases do, but an alignment to the
        unmodified table spreads the shift, so the profile is flatter than theirs.
        """
        weights = np.zeros((5, 2 * REACH + 1), np.float32)
        weights[:4, REACH + self.footprint.offsets] = np.outer(
            _FEATURE_WEIGHTS[self.is_paired], np.sqrt(self.footprint.sensitivity)
        )
        if self.is_paired:
            weights[ERRORS, REACH - 1 : REACH + 2] = _ERROR_WEIGHTS
        return weights / weights.sum()

    def squares(self, found: Differences, calibration: Calibration) -> Singles:
        """Systematic errors have heavy tails, so where they dominate, a square is compressed."""
        squares = found.values**2 / found.variances
        heaviness = (calibration.systematic[:, None] ** 2 / found.variances) ** 2 / (
            2 * ERROR_FREEDOM
        ) + 1e-4
        squares = np.log1p(squares * heaviness) / heaviness
        # Only a rise of the misfit and the errors on one side counts, and so it counts for more.
        signs = np.sign(found.values[MISFIT:])
        if self.is_paired:
            lean = weighted_sums(signs * squares[MISFIT:], self.weights[MISFIT:].copy())
            signs *= np.sign(lean + 0.4 * self.sample_prior)
        squares[MISFIT:] *= 1.5 * (signs > 0)
        return squares.astype(np.float32, copy=False)

    def statistics(self, squares: Singles) -> Singles:
        return weighted_sums(squares, self.weights)

    def freedoms(self, moments: Moments) -> Integers:
        """At each entry, the degrees of freedom of the size of the errors."""
        systematic, own = _FREEDOMS[self.is_paired]
        return np.rint(1 / (1 / systematic + 1 / (own * moments.depth.clip(1)))).astype(np.int64)

    def nats(self, statistics: Singles, freedoms: Integers) -> Singles:
        """Minus the log of the p-value, by an F distribution."""
        table = _f_table(1 / float((self.weights**2).sum()))
        place = (np.log(statistics / self.scale + 1e-9) - _LOG_GRID[0]) / np.diff(_LOG_GRID[:2])[0]
        place = place.clip(0, len(_LOG_GRID) - 1.01)
        below = place.astype(np.int64)
        low, high = (table.take(freedoms * len(_LOG_GRID) + below + step) for step in (0, 1))
        return (low + (high - low) * (place - below)).astype(np.float32)

    def least_statistics(self, nats: float) -> NDArray[np.float64]:
        """The inverse of `nats`, for each number of degrees of freedom."""
        table = _f_table(1 / float((self.weights**2).sum()))
        return self.scale * np.exp([np.interp(nats, row, _LOG_GRID) for row in table])

    def sample_log_odds(
        self, moments: Moments, found: Differences, calibration: Calibration, entries: Integers
    ) -> Singles:
        """That the sample is the side that is modified at each entry, rather than the control.

        The modified side lies further from the table, fits it worse and is miscalled more often.
        """
        assert moments.control
        near = entries[:, None] + np.arange(-REACH, REACH + 1)
        errors = calibration.table_errors[:MISFIT, None, None] ** 2
        own, other = (
            student_cost(side.means[:MISFIT, near] ** 2 / errors) for side in moments.sides
        )
        rises = found.values[MISFIT:, near]
        rises = np.sign(rises) * student_cost(rises**2 / found.variances[MISFIT:, near])
        evidence = np.vstack([(own - other) * moments.is_seen[near], rises])
        weights = self.weights / self.weights.max()
        return np.einsum("fek,fk->e", evidence, weights) / 2 + self.sample_prior


def student_cost(squares: Singles) -> Singles:
    """Minus the log density of Student's t at a standardised square, up to a constant."""
    return (ERROR_FREEDOM + 1) / 2 * np.log1p(squares / ERROR_FREEDOM)


def weighted_sums(values: NDArray[np.floating], weights: Singles) -> Singles:
    """For each entry, the sum over the features and over the entries up to `REACH` away."""
    total = np.zeros(values.shape[1], np.float32)
    _add_weighted(values.astype(np.float32, copy=False), weights, total)
    return total


@lean_kernel
def _add_weighted(values: Singles, weights: Singles, total: Singles) -> None:
    for feature in range(len(weights)):
        for column in range(2 * REACH + 1):
            weight, start = weights[feature, column], np.uint64(column)
            for i in range(np.uint64((len(total) - 2 * REACH) * (weight > 0))):
                total[i + np.uint64(REACH)] += weight * values[feature, start + i]


@cache
def _f_table(freedom: float) -> NDArray[np.float64]:
    others = np.arange(_FREEDOMS[True][0] + 1).clip(1)[:, None]
    return -np.log(fdtrc(freedom, others, np.exp(_LOG_GRID)).clip(1e-300))
