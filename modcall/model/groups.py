"""A group of sites, such as those of one motif: whether it holds a modification, and how much.

Under the prior, a group is either unmodified, or some prevalence of its sites are modified, with
fractions from one of a few distributions. In both cases the table may err in ways that all its
sites share. Those errors are summed out, so a shift counts only as far as they cannot explain it.
"""

from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logsumexp

from modcall.kernels import Singles
from modcall.model.likelihood import (
    EFFECTS,
    ERRORS,
    FRACTIONS,
    PREVALENCES,
    likelihoods,
    prevalence_curves,
)
from modcall.model.null import (
    EM_STEPS,
    Binned,
    Floats,
    Null,
    Position,
    apparent_fractions,
    site_artefacts,
    unmodified_likelihoods,
)
from modcall.model.sites import Sites, lottery

PRESENT = 0.1
"""The prior probability that a group holds a modification."""
FOUND = 0.95
"""The posterior probability from which it is reported."""
MOST_SITES = 2000
"""However large a group is, its likelihood counts for fewer sites than this; see `MOST_READS`."""

_DISTINCT_SITES = 2500  # a sample of this many gives nearly all that `MOST_SITES` allows
_SITES_AT_ONCE = 128
_SHARED_ERROR = 0.25
"""The mean size of the shift that a whole motif shares, in SDs of the position errors."""
_LEARNED_ERROR = 0.25
"""The part of the position errors' variance that a table learns from any number of contexts."""
_SMALL_ARTEFACT = 0.3
_STRENGTHS = np.array([0.45, 0.7, 1.0, 1.35, 1.9])
"""A group's effects, as multiples of what the table claims."""


def _distributions() -> Floats:
    """Of the fractions at modified sites: peaks from rare to complete, and then a flat one."""
    flat = np.gradient(FRACTIONS) * (FRACTIONS > 0)
    centres, widths = np.array([[3.2, 5, 7.5, 10, 12.3, 15], [0.7, 1, 1, 1, 1, 0.3]])
    peaks = np.exp(-0.5 * ((np.arange(len(FRACTIONS)) - centres[:, None]) / widths[:, None]) ** 2)
    peaks = np.vstack([peaks * (FRACTIONS > 0), flat])
    peaks /= peaks.sum(axis=1, keepdims=True)
    return 0.98 * peaks + 0.02 * peaks[-1]


DISTRIBUTIONS = _distributions()
FLAT = DISTRIBUTIONS[-1]
_DISTRIBUTION_PRIOR = np.array([0.08] * 5 + [0.3, 0.3])

_FINE = np.linspace(0, len(PREVALENCES) - 1, 4 * len(PREVALENCES) - 3)
FINE_PREVALENCES = 1 / (
    1
    + np.exp(
        -np.interp(_FINE, np.arange(len(PREVALENCES)), np.log(PREVALENCES / (1 - PREVALENCES)))
    )
)
PREVALENCE_PRIOR = FINE_PREVALENCES**0.25 * (1 - FINE_PREVALENCES) ** 0.3
"""A beta distribution that gives a few sites in a thousand about as much weight as nearly all."""
PREVALENCE_PRIOR *= 0.85 / PREVALENCE_PRIOR.sum()
PREVALENCE_PRIOR[-1] += 0.15


def refine(curves: np.ndarray) -> np.ndarray:
    """From `PREVALENCES` to `FINE_PREVALENCES` along the last axis, by cubics through four points."""
    nodes = (_FINE.astype(int) - 1).clip(0, len(PREVALENCES) - 4)[:, None] + np.arange(4)
    weights = np.zeros((len(_FINE), len(PREVALENCES)), curves.dtype)
    for n in range(4):
        others = np.delete(nodes, n, axis=1)
        lagrange = np.prod((_FINE[:, None] - others) / (nodes[:, [n]] - others), axis=1)
        weights[np.arange(len(_FINE)), nodes[:, n]] = lagrange
    return curves @ weights.T


@dataclass(frozen=True)
class Group:
    """The posterior of a group. All but `presence` is given that it holds the modification."""

    presence: float
    prevalence: float
    distribution: Floats
    """Of the fractions at modified sites, over `FRACTIONS`."""
    rate: tuple[float, float, float]
    """The modified fraction of its read-sites: the mean, and the ends of a 95% interval."""
    effects: Floats
    """By stratum, over `EFFECTS`."""
    shifts: Floats
    """With `extra_spreads` and `error_weights`: the errors that its sites may share."""
    extra_spreads: Floats
    error_weights: Floats
    artefacts: Floats

    @property
    def is_found(self) -> bool:
        return self.presence >= FOUND


def trust(sites: np.ndarray | float) -> np.ndarray | float:
    """The power to which the likelihood of so many sites is raised."""
    return 1 / (1 + sites / MOST_SITES)


class _Errors(NamedTuple):
    """Hypotheses about what is wrong with the null at a group's sites, with their log priors."""

    shifts: Floats
    extra_spreads: Floats
    log_prior: Floats
    is_ordinary: NDArray[np.bool_]
    """False for a shift so large that it is only worth trying if nothing is modified."""
    artefacts: Floats
    """A row of weights for each hypothesis about them, which is independent of the others."""
    artefact_log_prior: Floats


def fit_group(null: Null, sites: Sites, prior: float = PRESENT) -> Group:
    binned, weights = _draw(null, sites)
    position = null.position(binned)
    full = likelihoods(null.bins, binned.strata, binned.counts)
    errors = _shared_errors(
        null, sites, weights, position, unmodified_likelihoods(null, binned.strata, full)
    )
    absent, gains = _log_likelihoods(null, binned, weights, position, full, errors)

    # The axes are the strength, the shared error, the artefacts, the distribution, the prevalence.
    strengths = -0.5 * (np.log(_STRENGTHS) / null.effect_spread) ** 2
    log_prior = (strengths - logsumexp(strengths))[:, None, None] + errors.log_prior[:, None]
    present = refine(gains) + (absent + log_prior + errors.artefact_log_prior)[
        ..., None, None
    ].astype(np.float32)
    present[:, ~errors.is_ordinary] = -np.inf
    top = present.max()
    posterior = np.exp((present - top).clip(-60)) * np.outer(
        _DISTRIBUTION_PRIOR, PREVALENCE_PRIOR
    ).astype(np.float32)
    # A large shift of every site is a case of modification too, so it cannot truly fit better.
    absent[:, ~errors.is_ordinary] = absent[:, ~errors.is_ordinary].clip(max=top - log_prior.max())
    log_odds = (
        np.log(posterior.sum() * prior / (1 - prior))
        + top
        - logsumexp(absent + log_prior + errors.artefact_log_prior)
    )
    posterior /= posterior.sum()

    joint = posterior.sum(axis=(0, 1, 2)).astype(float)
    rates = (DISTRIBUTIONS @ FRACTIONS)[:, None] * FINE_PREVALENCES
    modified_sites = joint @ FINE_PREVALENCES
    by_error = posterior.sum(axis=(3, 4)).astype(float)
    return Group(
        presence=float(expit(log_odds)),
        prevalence=float(modified_sites.sum()),
        distribution=modified_sites @ DISTRIBUTIONS / modified_sites.sum(),
        rate=summarise(rates.ravel(), joint.ravel()),
        effects=np.tensordot(by_error.sum(axis=(1, 2)), null.effect_weights(_STRENGTHS), 1),
        shifts=errors.shifts,
        extra_spreads=errors.extra_spreads,
        error_weights=by_error.sum(axis=(0, 2)),
        artefacts=by_error.sum(axis=(0, 1)) @ errors.artefacts,
    )


def summarise(values: Floats, weights: Floats) -> tuple[float, float, float]:
    """The mean, and the ends of the central 95% interval."""
    order = values.argsort()
    low, high = np.interp(
        [0.025, 0.975], (weights[order]).cumsum() - weights[order] / 2, values[order]
    )
    mean = float(values @ weights)
    return mean, min(float(low), mean), max(float(high), mean)


def _draw(null: Null, sites: Sites) -> tuple[Binned, Floats]:
    """As many sites, in a fixed random order, as give `_DISTINCT_SITES`; and each one's weight."""
    order = lottery(sites.about["key"]).argsort()
    binned = null.bin(sites.take(order))
    if len(binned.first) > _DISTINCT_SITES:
        binned = null.bin(sites.take(order[: np.sort(binned.first)[_DISTINCT_SITES]]))
    return binned, binned.weights * trust(len(binned.of_site))


def _shared_errors(
    null: Null, sites: Sites, weights: Floats, position: Position, unmodified: Singles
) -> _Errors:
    """A coarse grid, which includes the errors that fit best if nothing is modified.

    Without those, any small flaw of the null would count as a modification in a large group.
    """
    spread = null.spread
    if position.control_errors is not None:
        variances = position.control_errors @ ERRORS**2 - (position.control_errors @ ERRORS) ** 2
        spread = np.sqrt(np.average(variances, weights=weights) + null.run_spread**2)
    # Sites that have the same two bases on either side have much the same position error.
    contexts = np.bincount(sites.about["context"] >> 2 & 255) / len(sites)
    alike = float(contexts @ contexts)
    scale = spread * np.sqrt(_SHARED_ERROR**2 + alike / 4)
    learned = null.design.learned_kmers * (_LEARNED_ERROR + (1 - _LEARNED_ERROR) * alike)
    plateau = spread * max(np.sqrt(learned), -np.log(null.design.listed) / np.sqrt(2))

    def log_density(shift: Floats, extra: Floats) -> Floats:
        """The shift has Laplace tails, beyond what learning or choosing the sites could give."""
        return -np.maximum(shift - plateau, -shift).clip(0) / scale - extra / spread

    fine = np.array([*product(np.arange(-1.5, 3.5, 0.05), np.arange(0, 1.2, 0.15))]).T
    artefacts = null.artefacts
    for _ in range(2):
        by_error = (site_artefacts(artefacts, position).astype(np.float32)[:, None] @ unmodified)[
            :, 0
        ]
        fit = weights @ np.log(null.unmodified_fit(position, by_error, *fine)) + log_density(*fine)
        best = fine[:, [fit.argmax()]]
        by_fraction = (unmodified @ null.sample_errors(position, *best).transpose(0, 2, 1))[..., 0]
        artefacts = _likeliest_artefacts(null, by_fraction, weights, position)
    # Small artefacts may be commoner than at the decoys even where large fractions are real.
    small = np.where(FRACTIONS < _SMALL_ARTEFACT, artefacts, np.minimum(artefacts, null.artefacts))
    options = np.array([null.artefacts, small / small.sum(), artefacts])
    costs = -(options - null.artefacts).clip(0)[:, 1:] @ (1 / _leeway(null)[1:])

    (best_shift,), (best_extra,) = best
    ordinary = scale * np.array([-3, -1.5, -0.6, 0, 0.6, 1.5])
    shifts = np.unique([*ordinary, plateau, best_shift / 2, best_shift])
    extras = np.unique([0, spread / 3, 2 * spread / 3, best_extra])
    sizes = np.outer(np.gradient(shifts), np.gradient(extras)).ravel()
    shifts, extras = np.array([*product(shifts, extras)]).T
    log_prior = log_density(shifts, extras) + np.log(sizes)
    log_prior, costs = log_prior - logsumexp(log_prior), costs - logsumexp(costs)
    return _Errors(
        shifts,
        extras,
        log_prior,
        (shifts <= ordinary.max()) & (extras < 0.7 * spread),
        options,
        costs,
    )


def _leeway(null: Null) -> Floats:
    """By how much artefacts of each size may be commoner at a group's sites than at the decoys.

    It is the mean of an exponential prior: the fraction of decoys with an artefact at least as large.
    """
    return null.artefacts[::-1].cumsum()[::-1] + 1 / MOST_SITES


def _likeliest_artefacts(
    null: Null, by_fraction: Floats, weights: Floats, position: Position
) -> Floats:
    """The posterior mode if nothing is modified, by expectation-maximisation."""
    artefacts = 0.9 * null.artefacts + 0.1 * FLAT
    for _ in range(EM_STEPS):
        priors = site_artefacts(artefacts, position)
        counts = artefacts * ((weights / np.sum(by_fraction * priors, axis=1)) @ by_fraction)
        artefacts = np.maximum(
            np.minimum(counts / counts.sum(), null.artefacts),
            counts / (counts.sum() + 1 / _leeway(null)),
        )
        artefacts[0] = max(1 - artefacts[1:].sum(), 1e-3)
        artefacts = (artefacts + 1e-3 * null.artefacts) / (artefacts.sum() + 1e-3)
    return artefacts


def _log_likelihoods(
    null: Null, binned: Binned, weights: Floats, position: Position, full: Singles, shared: _Errors
) -> tuple[Floats, np.ndarray]:
    """Of the group if it is unmodified, and what each distribution and prevalence adds to that."""
    priors = np.vstack([FRACTIONS == 0, DISTRIBUTIONS])
    errors = null.sample_errors(position, shared.shifts, shared.extra_spreads).astype(np.float32)
    artefacts = np.stack([site_artefacts(own, position) for own in shared.artefacts], axis=1)
    apparent = np.stack([priors @ apparent_fractions(own) for own in shared.artefacts])
    apparent = np.einsum("sta,tapf->stpf", artefacts, apparent, optimize=True).astype(np.float32)
    apparent = apparent.reshape(len(apparent), -1, len(FRACTIONS)).transpose(0, 2, 1)
    effects = null.effect_weights(_STRENGTHS).astype(np.float32).transpose(1, 0, 2)
    shape = len(_STRENGTHS), errors.shape[1], len(shared.artefacts)
    absent = np.zeros(shape)
    present = np.zeros((*shape, len(DISTRIBUTIONS), len(PREVALENCES)), np.float32)
    for start in range(0, len(full), _SITES_AT_ONCE):
        own = slice(start, start + _SITES_AT_ONCE)
        count = len(full[own])
        summed = effects[binned.strata[own]] @ full[own].reshape(count, len(EFFECTS), -1)
        summed = summed.reshape(count, -1, *full.shape[2:]).transpose(0, 1, 3, 2)
        summed = (errors[own] if len(errors) > 1 else errors)[:, None] @ summed
        summed = summed.reshape(count, -1, len(FRACTIONS)) @ (
            apparent[own] if len(apparent) > 1 else apparent
        )
        summed = summed.reshape(count, *shape, len(priors)) + np.float32(1e-35)
        absent += np.tensordot(weights[own], np.log(summed[..., 0]), 1)
        ratios = (summed[..., 1:] / summed[..., :1]).reshape(count, -1)
        present += prevalence_curves(ratios, weights[own], np.zeros(count, int), 1).reshape(
            present.shape
        )
    return absent - absent.max(), present
