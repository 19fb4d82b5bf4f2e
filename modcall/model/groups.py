"""A group of sites, such as those of one motif: whether it holds a modification, and how much.

Under the prior, a group is either unmodified, or some prevalence of its sites are modified, with
fractions from one of a few distributions. In both cases the table may err in ways that all its
sites share. Those errors are summed out, so a shift counts only as far as they cannot explain it.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import expit, logit, logsumexp

from modcall.kernels import Singles
from modcall.model.flaws import (
    Flaws,
    ShiftPrior,
    artefact_leeway,
    harmless_shift,
    list_flaws,
    stratum_offsets,
)
from modcall.model.likelihood import (
    EFFECTS,
    ERRORS,
    FRACTIONS,
    PREVALENCES,
    likelihoods,
    prevalence_curves,
)
from modcall.model.null import (
    Binned,
    Floats,
    Null,
    Position,
)
from modcall.model.sites import Sites, lottery

PRESENT = 0.03
"""The prior probability that a group holds a modification. With `FOUND`, it is set so that about
1 in 100 of the trials without a modification report one."""
FOUND = 0.9
"""The posterior probability from which it is reported."""
MOST_SITES = 2000
"""However large a group is, its likelihood counts for fewer sites than this; see `MOST_READS`."""

_DISTINCT_SITES = 2500  # a sample of this many gives nearly all that `MOST_SITES` allows
_SITES_AT_ONCE = 128
_STRENGTHS = np.linspace(-2.2, 2.2, 5)
"""How far a group's effects may be from what the table claims, in SDs of their logarithm."""


def _distributions() -> Floats:
    """Of the fractions at modified sites: peaks from rare to complete, and then a flat one."""
    flat = np.gradient(FRACTIONS) * (FRACTIONS > 0)
    centres, widths = np.array([[3.2, 4.8, 6.5, 8.2, 10, 12.3, 15], [0.7, 1, 1, 1, 1, 1, 0.3]])
    peaks = np.exp(-0.5 * ((np.arange(len(FRACTIONS)) - centres[:, None]) / widths[:, None]) ** 2)
    peaks = np.vstack([peaks * (FRACTIONS > 0), flat])
    peaks /= peaks.sum(axis=1, keepdims=True)
    return 0.98 * peaks + 0.02 * peaks[-1]


DISTRIBUTIONS = _distributions()
FLAT = DISTRIBUTIONS[-1]
_DISTRIBUTION_PRIOR = np.array([0.4 / 6] * 6 + [0.3, 0.3])

_FINE = np.linspace(0, len(PREVALENCES) - 1, 4 * len(PREVALENCES) - 3)
FINE_PREVALENCES = expit(np.interp(_FINE, np.arange(len(PREVALENCES)), logit(PREVALENCES)))
PREVALENCE_PRIOR = FINE_PREVALENCES**0.25 * (1 - FINE_PREVALENCES) ** 0.3
"""A beta distribution that gives a few sites in a thousand about as much weight as nearly all."""
PREVALENCE_PRIOR *= 0.85 / PREVALENCE_PRIOR.sum()
PREVALENCE_PRIOR[-1] += 0.15
_RATES = np.outer(DISTRIBUTIONS @ FRACTIONS, FINE_PREVALENCES)
_TRACT_RATE_ERROR = 0.3
"""The SD of the log of a rate that was measured on tracts alone."""


def refine(curves: np.ndarray) -> np.ndarray:
    """Interpolate the last axis from `PREVALENCES` to `FINE_PREVALENCES`, by local cubics."""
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
    posterior: Singles
    """By strength, flaw, distribution and prevalence."""
    flaws: Flaws
    offsets: Floats
    """As in `Null`."""
    effects_by_strength: Floats
    evidence: float
    """The log Bayes factor for holding the modification."""

    @property
    def is_found(self) -> bool:
        return self.presence >= FOUND

    @cached_property
    def _by_fraction(self) -> Floats:
        return self.posterior.sum(axis=(0, 1), dtype=float)

    @cached_property
    def prevalence(self) -> float:
        return float(np.sum(self._by_fraction @ FINE_PREVALENCES))

    @cached_property
    def distribution(self) -> Floats:
        """Of the fractions at modified sites, over `FRACTIONS`."""
        return self._by_fraction @ FINE_PREVALENCES @ DISTRIBUTIONS / self.prevalence

    @cached_property
    def rate(self) -> tuple[float, float, float]:
        """The modified fraction of its read-sites: the mean, and the ends of a 95% interval."""
        # The prior favours rare modifications, which must not make an upper limit too low.
        even = self._by_fraction * FINE_PREVALENCES**0.75
        mean, low, high = _summarise_rate(self._by_fraction)
        return mean, low, max(high, _summarise_rate(even / even.sum())[2])

    @cached_property
    def effects(self) -> Floats:
        """By stratum, the prior of a site's effect."""
        by_strength = self.posterior.sum(axis=(1, 2, 3), dtype=float)
        return np.tensordot(by_strength, self.effects_by_strength, 1)

    @cached_property
    def flaw_weights(self) -> Floats:
        return self.posterior.sum(axis=(0, 2, 3), dtype=float)

    def with_tracts(self, rate: float) -> "Group":
        """The group once tracts along its reads have shown it to have about this rate."""
        likelihood = np.exp(-0.5 * (np.log(_RATES / rate) / _TRACT_RATE_ERROR) ** 2)
        posterior = (self.posterior + 1e-30) * likelihood
        posterior = (posterior / posterior.sum()).astype(np.float32)
        return replace(self, presence=1.0, posterior=posterior)


def trust(sites: np.ndarray) -> np.ndarray:
    """The power to which the likelihood of so many sites is raised."""
    return 1 / (1 + sites / MOST_SITES)


def fit_group(null: Null, sites: Sites, search: float = 0.0) -> Group:
    """Weigh a modification at these sites against the flaws that the null may have there.

    `search` is the log of the number of groups from which this one was chosen for its signal.
    """
    binned, weights = _draw(null, sites)
    offsets = stratum_offsets(null, binned, weights)
    null = replace(null, offsets=offsets)
    position, strengths = null.position(binned), np.exp(_STRENGTHS * null.effect_spread)
    full = likelihoods(null.bins, binned.strata, binned.counts)
    shift_prior = ShiftPrior.of(null, sites, weights, position)
    every, plain = list_flaws(null, shift_prior, weights, binned.strata, position, full)
    absent = np.log(plain) @ weights

    # The axes are the strength, the flaw, the distribution and the prevalence.
    flaws = every.where(every.is_ordinary)
    gains = _gains(
        null, binned, weights, position, full, plain[every.is_ordinary].T, flaws, strengths
    )
    present = refine(gains) + absent[every.is_ordinary, None, None]
    # A large flaw is much like a modification, so if it fits better than any, that is by accident.
    absent = np.minimum(absent, present.max())
    prior = -0.5 * _STRENGTHS**2
    present += ((prior - logsumexp(prior))[:, None] + flaws.log_prior)[..., None, None]
    posterior, marginal = _normalise(present)
    evidence = marginal - logsumexp(absent + every.log_prior)
    # Likewise, the evidence is at most what it costs to take the modified sites for artefacts.
    leeway = artefact_leeway(null, strengths[:, None], DISTRIBUTIONS @ FRACTIONS)
    mimicked = np.sum(posterior.sum(axis=1) * np.exp(-FINE_PREVALENCES / leeway[..., None]))
    evidence = -np.logaddexp(-evidence, np.log(mimicked + 1e-300))

    presence = expit(evidence + logit(PRESENT))
    posterior, _ = _normalise(np.where(flaws.has_many_artefacts[:, None, None], -np.inf, present))
    group = Group(
        presence,
        posterior.astype(np.float32),
        flaws,
        offsets,
        null.effect_weights(strengths),
        float(evidence),
    )
    if search:
        # The worst of many groups may have any flaw, so only the size of its mean shift counts.
        shift = group.rate[0] * np.mean(group.effects @ EFFECTS) + group.flaw_weights @ flaws.shifts
        surprise = -shift_prior.log_density(np.maximum(shift - harmless_shift(null), 0))
        presence = expit(min(evidence, surprise) - search + logit(PRESENT))
    return replace(group, presence=float(reported(presence)))


def _normalise(log_joint: Floats) -> tuple[Floats, float]:
    """Add the priors of the distribution and the prevalence. Returns the posterior, and the log of
    the marginal likelihood."""
    top = log_joint.max()
    joint = np.exp((log_joint - top).clip(-60)) * np.outer(_DISTRIBUTION_PRIOR, PREVALENCE_PRIOR)
    return joint / joint.sum(), np.log(joint.sum()) + top


def reported(presence: np.ndarray) -> np.ndarray:
    """The probability of a modification, as it is passed on to the sites and the reads.

    Evidence that falls short of a finding is more often a flaw of the null than any prior allows
    for, so it does not raise that probability above the prior.
    """
    return np.where(presence >= FOUND, presence, np.minimum(presence, PRESENT))


def summarise(values: Floats, weights: Floats) -> tuple[float, float, float]:
    """The mean, and the ends of the central 95% interval."""
    order = values.argsort()
    low, high = np.interp(
        [0.025, 0.975], (weights[order]).cumsum() - weights[order] / 2, values[order]
    )
    mean = float(values @ weights)
    return mean, min(float(low), mean), max(float(high), mean)


def _summarise_rate(weights: Floats) -> tuple[float, float, float]:
    """From weights by distribution and prevalence. Each of the distributions stands for all those
    whose mean is nearer to its own than to another's."""
    means = DISTRIBUTIONS @ FRACTIONS
    offsets = np.outer(np.linspace(-0.15, 0.15, 5), np.sqrt(means * (1 - means)))
    rates = (means + offsets).clip(max=1)[..., None] * FINE_PREVALENCES
    return summarise(rates.ravel(), np.tile(weights.ravel(), len(offsets)) / len(offsets))


def _draw(null: Null, sites: Sites) -> tuple[Binned, Floats]:
    """A fixed random sample with at most `_DISTINCT_SITES` distinct sites, and their weights."""
    order = lottery(sites.about["key"]).argsort()
    binned = null.bin(sites.take(order))
    if len(binned.first) > _DISTINCT_SITES:
        binned = null.bin(sites.take(order[: np.sort(binned.first)[_DISTINCT_SITES]]))
    return binned, binned.weights * trust(np.array(len(binned.of_site)))


def _gains(
    null: Null,
    binned: Binned,
    weights: Floats,
    position: Position,
    full: Singles,
    plain: Singles,
    flaws: Flaws,
    strengths: Floats,
) -> Singles:
    """The log-likelihood that modification adds, by strength, flaw, distribution and prevalence."""
    errors = null.sample_errors(position, flaws.shifts, flaws.extra_spreads).astype(np.float32)
    usual = position.artefacts(null.artefacts)[:, None]
    artefacts = usual * (1 - flaws.artefacts.sum(axis=1, keepdims=True)) + flaws.artefacts
    artefacts = artefacts.astype(np.float32)
    errors, artefacts = (
        np.broadcast_to(one, (len(full), *one.shape[1:])) for one in (errors, artefacts)
    )
    apparent = (DISTRIBUTIONS @ null.apparent).astype(np.float32)
    effects = null.effect_weights(strengths).astype(np.float32).transpose(1, 0, 2)
    shape = len(strengths), len(flaws.shifts), len(DISTRIBUTIONS)
    gains = np.zeros((*shape, len(PREVALENCES)), np.float32)
    for start in range(0, len(full), _SITES_AT_ONCE):
        own = slice(start, start + _SITES_AT_ONCE)
        count = len(full[own])
        # The effect is summed out first, then the position error, and then the fraction.
        summed = effects[binned.strata[own]] @ full[own].reshape(count, len(EFFECTS), -1)
        summed = errors[own] @ summed.reshape(count, -1, len(ERRORS)).transpose(0, 2, 1)
        priors = np.tensordot(artefacts[own], apparent, 1).transpose(0, 1, 3, 2)
        ratios = summed.reshape(count, shape[1], shape[0], -1) @ priors
        ratios /= plain[own, :, None, None] + np.float32(1e-35)
        ratios = ratios.transpose(0, 2, 1, 3).reshape(count, -1)
        curves = prevalence_curves(ratios, weights[own], np.zeros(count, int), 1)
        gains += curves.reshape(gains.shape)
    return gains
