"""Gaussian-process regression, written as a Bayesian linear regression on the kernel's features.

A k-mer's value is a weighted sum of its features, plus a deviation of its own that is independent
of every other k-mer's.
"""

from dataclasses import dataclass
from functools import cache
from typing import Self

import numpy as np
from numpy.typing import NDArray

from modcall.chemistry.bases import Codes
from modcall.tables.table import Floats, kmer_index


@dataclass(frozen=True)
class KmerEvidence:
    """Observed currents of k-mers, as deviations from a table.

    The observations are independent and in any order, and a k-mer may have many.
    """

    kmers: Codes
    """A row of codes for each observation, coded as in the table."""
    deviation: Floats
    """The observed current less the table's level, in pA."""
    variance: Floats
    """The variance of each observation, in pA squared."""

    def __len__(self) -> int:
        return len(self.kmers)

    def select(self, rows: NDArray[np.bool_] | NDArray[np.integer]) -> Self:
        return type(self)(self.kmers[rows], self.deviation[rows], self.variance[rows])

    def best(self, count: int) -> Self:
        """The `count` most precise observations. Ties are broken at random, with a fixed seed."""
        shuffled = np.random.default_rng(0).permutation(len(self))
        return self.select(shuffled[np.argsort(self.variance[shuffled], kind="stable")[:count]])

    def pooled(self) -> Self:
        """Combine each k-mer's observations into one, by inverse-variance weighting."""
        index = kmer_index(self.kmers, int(self.kmers.max(initial=0)) + 1)
        _, first, group = np.unique(index, return_index=True, return_inverse=True)
        precision = np.bincount(group, 1 / self.variance)
        deviation = np.bincount(group, self.deviation / self.variance) / precision
        return type(self)(self.kmers[first], deviation, 1 / precision)


MAX_TUNING_ROWS = 2500
_TUNING_STEPS = 5
_OWN_TRAIT = 1.5
"""The prior SD of the log of the factor that scales the variance of the k-mers' own deviations."""


@dataclass(frozen=True)
class RegressionData:
    """The observations to fit, with one row for each k-mer."""

    features: Floats
    values: Floats
    noise: Floats
    """The variance of the measurement."""
    own: Floats
    """The prior variance of the k-mer's own deviation, before tuning."""


@dataclass(frozen=True)
class Tuning:
    """The empirical-Bayes estimate of how the prior variances should be rescaled."""

    effects: Floats
    """The coefficient of each trait of the features in their log prior variance."""
    own: float = 1.0
    """The factor on the variance of the k-mers' own deviations."""
    inflation: float = 1.0
    """A factor on the posterior variances, which allows for tuning and fitting on the same data."""

    def variances(self, untuned: Floats, traits: Floats) -> Floats:
        return untuned * np.exp(traits @ self.effects)


def posterior(seen: RegressionData, variances: Floats, own: float = 1.0) -> tuple[Floats, Floats]:
    """The posterior mean and covariance of the weights, whose priors are independent normals."""
    scale = np.sqrt(variances)
    if 2 * len(seen.values) < len(scale):  # With few rows, the dual form is quicker.
        shared = seen.features * variances
        gain = np.linalg.solve(
            shared @ seen.features.T + np.diag(seen.noise + own * seen.own), shared
        )
        return seen.values @ gain, np.diag(variances) - shared.T @ gain
    precision, projection = _normal_equations(seen, scale, own)
    covariance = np.linalg.inv(precision)
    return scale * (covariance @ projection), covariance * np.outer(scale, scale)


def posterior_mean(seen: RegressionData, variances: Floats, own: float = 1.0) -> Floats:
    scale = np.sqrt(variances)
    if 2 * len(seen.values) < len(scale):
        shared = seen.features * variances
        covariance = shared @ seen.features.T + np.diag(seen.noise + own * seen.own)
        return np.linalg.solve(covariance, seen.values) @ shared
    return scale * np.linalg.solve(*_normal_equations(seen, scale, own))


def _normal_equations(seen: RegressionData, scale: Floats, own: float) -> tuple[Floats, Floats]:
    """The posterior precision and the right-hand side, for weights in units of their prior SD."""
    weight = (seen.noise + own * seen.own) ** -0.5
    rows = seen.features * weight[:, None].astype(seen.features.dtype)
    precision = (rows.T @ rows) * np.outer(scale, scale) + np.eye(len(scale))
    return precision, scale * (rows.T @ (seen.values * weight).astype(rows.dtype))


def tune(
    seen: RegressionData, untuned: Floats, traits: Floats, start: Tuning | None = None
) -> Tuning:
    """Maximise the marginal likelihood, under a unit normal prior on the effects.

    A trust-region method with the Fisher information for a Hessian needs a quarter of the
    evaluations that L-BFGS does.
    """
    # SciPy is slow to import, and loading or refining a cached table does not need it.
    from scipy.optimize import minimize

    if len(seen.values) > MAX_TUNING_ROWS:
        rows = np.linspace(0, len(seen.values) - 1, MAX_TUNING_ROWS).astype(int)
        seen = RegressionData(
            seen.features[rows], seen.values[rows], seen.noise[rows], seen.own[rows]
        )

    @cache
    def cost(*coordinates: float) -> tuple[float, Floats, Floats]:
        point = np.array(coordinates)
        variances, own = untuned * np.exp(traits @ point[:-1]), np.exp(point[-1] * _OWN_TRAIT)
        likelihood, gradient, information = _log_likelihood(seen, variances, traits, own)
        return point @ point / 2 - likelihood, point - gradient, information + np.eye(len(point))

    start = start or Tuning(np.zeros(traits.shape[1]))
    best = minimize(
        lambda point: cost(*point)[:2],
        np.append(start.effects, np.log(start.own) / _OWN_TRAIT),
        method="trust-exact",
        jac=True,
        hess=lambda point: cost(*point)[2],
        options={"maxiter": _TUNING_STEPS},
    ).x
    fitted = len(best) - np.trace(np.linalg.inv(cost(*best)[2]))
    inflation = 1 + 4 * fitted / len(seen.values)
    return Tuning(best[:-1], float(np.exp(best[-1] * _OWN_TRAIT)), inflation)


def _log_likelihood(
    seen: RegressionData, variances: Floats, traits: Floats, own: float
) -> tuple[float, Floats, Floats]:
    """The log marginal likelihood, with its gradient and Fisher information.

    The parameters are the effects of the traits, followed by the log of the own variance.
    """
    mean, covariance = posterior(seen, variances, own)
    remaining = covariance / np.sqrt(np.outer(variances, variances))
    learned = np.eye(len(mean)) - remaining
    determined, overlap = np.diag(learned), learned**2
    total = seen.noise + own * seen.own
    own_fraction = own * seen.own / total
    # Rows are taken to have equal leverage, which is exact when they are equally noisy.
    rows, own_trait = len(total), _OWN_TRAIT * own_fraction.mean()
    squared_residual = (seen.values - seen.features @ mean) ** 2 / total
    gradient = np.append(
        traits.T @ (mean**2 / variances - determined),
        _OWN_TRAIT * own_fraction @ (squared_residual - 1 + determined.sum() / rows),
    )
    between = own_trait * traits.T @ (determined - overlap.sum(axis=1))
    within_own = (
        _OWN_TRAIT**2 * np.mean(own_fraction**2) * (rows - 2 * determined.sum() + overlap.sum())
    )
    information = np.block([[traits.T @ overlap @ traits, between[:, None]], [between, within_own]])
    fit = np.sum(squared_residual + np.log(total)) + np.sum(mean**2 / variances)
    return (np.linalg.slogdet(remaining)[1] - fit) / 2, gradient / 2, information / 2


def root_mean_square(values: Floats) -> float:
    return float(np.sqrt(np.mean(values**2)))
