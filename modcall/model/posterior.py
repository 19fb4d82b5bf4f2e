"""The posterior of each site's modified fraction, and what that makes of each of its reads."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import logit

from modcall.kernels import Integers, Singles
from modcall.model.groups import FLAT, FOUND, Group
from modcall.model.likelihood import FRACTIONS, marginalise
from modcall.model.null import Binned, Floats, Null

STATUSES = ("modified", "unmodified", "undetermined", "variant")
MODIFIED, UNMODIFIED, UNDETERMINED, VARIANT = range(len(STATUSES))

SURE = 0.9
"""The probability from which a site is `modified`. Fewer than 5% of such sites are then false."""
TELLING = 0.25
"""A site is `unmodified`, or a sample shows no evidence, only if this fraction is ruled out."""
_EXCEPTIONS = 0.1
"""The weight of a flat prior in the interval, which must also hold at a site unlike its group."""
ANY_FRACTION = 0.7 * FLAT + 0.3 * (FRACTIONS == 1)
_LEAST_PROBABILITY = 1e-6


class SiteLikelihoods(NamedTuple):
    """A row for each distinct site."""

    by_fraction: Floats
    """Of each true fraction, with everything else summed out."""
    llr: Singles
    """For a read in each occupied bin, with the site's position error taken out."""
    control_error: Floats
    """The mean position error in the control."""


def site_likelihoods(null: Null, binned: Binned, group: Group | None = None) -> SiteLikelihoods:
    """What each site's reads say of its fraction, and of one another.

    Without a group, the null and the table's effects are taken as they are.
    """
    null = replace(null, offsets=group.offsets) if group else null
    position = null.position(binned)
    if group is None:
        errors = null.sample_errors(position, np.zeros(1), np.zeros(1))[:, 0]
        effects, extra = null.effect_weights(), 0 * FRACTIONS
    else:
        flaws, weights = group.flaws, group.flaw_weights
        errors = null.sample_errors(position, flaws.shifts, flaws.extra_spreads, weights)[:, 0]
        effects, extra = group.effects, weights @ flaws.artefacts
    # A read's state is open only where some reads are modified, so that prior serves its ratio.
    priors = (
        effects[binned.strata],
        null.artefact_effects[binned.strata],
        FLAT + (FRACTIONS == 0) / 4,
    )
    found = marginalise(null.bins, binned.strata, binned.counts, errors, *priors)

    # The reads show an apparent fraction, which artefacts move away from the true one.
    usual = position.artefacts(null.artefacts) * (1 - extra.sum())
    artefacts = usual + extra
    if len(artefacts) == 1:
        by_fraction = found.by_fraction @ np.tensordot(artefacts[0], null.apparent, 1).T
    else:
        by_artefact = np.tensordot(found.by_fraction, null.apparent, (1, 2))
        by_fraction = np.einsum("saf,sa->sf", by_artefact, artefacts)
    by_fraction[:, 0] = np.sum(found.by_artefact * usual, axis=1) + found.by_fraction @ extra

    # An artefact looks like the modification, and the reverse, so it bounds a read's ratio.
    raised = (artefacts @ FRACTIONS)[:, None].astype(np.float32)
    lowered, ratio = np.float32(null.artefacts @ FRACTIONS), np.exp(found.llr)
    llr = np.log(((1 - lowered) * ratio + lowered) / (1 - raised + raised * ratio))
    return SiteLikelihoods(by_fraction + 1e-100, llr, position.mean_error)


class Posterior(NamedTuple):
    """A row for each site, over `FRACTIONS`."""

    if_present: Floats
    """Given that the site's group holds the modification."""
    robust: Floats
    """The same, under a prior by which the site may also be an exception to its group."""
    presence: Floats
    """For each site, the probability that its group holds the modification."""
    on_any_read: Floats
    """Given that, the probability under each prior that any of the site's own reads is modified."""
    reads: Floats
    """The number of reads that each site counts for."""

    def take(self, sites: Integers) -> "Posterior":
        return Posterior(*(array[sites] for array in self))


def site_posterior(
    by_fraction: Floats, reads: Singles, group: Group, prevalence: Floats, presence: Floats
) -> Posterior:
    """Apply the group's prior. `prevalence` and `presence` are those of each site's contig."""
    prior = prevalence[:, None] * group.distribution
    prior[:, 0] = 1 - prevalence
    posteriors, on_any_read = [], []
    for own in (prior, (1 - _EXCEPTIONS) * prior + _EXCEPTIONS * ANY_FRACTION):
        total = np.sum(by_fraction * own, axis=1)
        posteriors.append(by_fraction * own / total[:, None])
        all_unmodified = np.sum(own * (1 - FRACTIONS) ** reads[:, None], axis=1)
        on_none = by_fraction[:, 0] * all_unmodified / total
        on_any_read.append((1 - on_none).clip(0, 1 - posteriors[-1][:, 0]))
    on_any = np.column_stack(on_any_read)
    return Posterior(posteriors[0], posteriors[1], presence, on_any, reads.astype(float))


def prior_log_odds(posterior: Posterior, sites: Integers, llr: Singles) -> Singles:
    """The log odds that a read at each of these sites is modified, given only the site's other
    reads, and given that its group holds the modification. `llr` is the read's own evidence."""
    ratio, weights = np.exp(llr.astype(float))[:, None], posterior.if_present[sites]
    others = weights / (1 + FRACTIONS * (ratio - 1))
    probability = (others @ FRACTIONS) / others.sum(axis=1)
    return logit(probability.clip(_LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)).astype(np.float32)


ESTIMATE = np.dtype(
    [
        ("fraction", "f8"),
        ("low", "f8"),
        ("high", "f8"),
        ("status", "u1"),
        ("mean", "f8"),
        ("variance", "f8"),
    ]
)
"""`mean` and `variance` are of the fraction, given that the group holds the modification."""


def estimate_sites(posterior: Posterior) -> NDArray[np.void]:
    """Each site's status, fraction and 95% interval, which agree by construction.

    A `modified` site's fraction and interval are those given that it is modified. An `unmodified`
    site's interval is that given that most of its reads are not.
    """
    present, robust, presence, on_any_read, reads = posterior
    found = np.empty(len(present), ESTIMATE)
    found["mean"] = mean = present @ FRACTIONS
    found["variance"] = (present @ FRACTIONS**2 - mean**2).clip(0)

    probability = presence * on_any_read[:, 0]
    is_modified = (presence >= FOUND) & (probability >= SURE)
    doubt = np.minimum(on_any_read[:, 1], robust @ (FRACTIONS > TELLING))
    is_unmodified = (doubt <= 1 - SURE) & (probability < 1 / 2)
    found["status"] = np.select([is_modified, is_unmodified], [MODIFIED, UNMODIFIED], UNDETERMINED)

    fraction = np.minimum(mean, on_any_read[:, 0]) * presence
    fraction[is_modified] = mean[is_modified] / present[is_modified, 1:].sum(axis=1)
    is_ruled_out = np.outer(is_modified, FRACTIONS == 0) | np.outer(is_unmodified, FRACTIONS > 0.5)
    lows, highs = zip(*(_interval(one * ~is_ruled_out) for one in (present, robust)), strict=True)
    found["fraction"] = fraction
    # The prior's spikes at 0 and 1 must not claim more than reads of known state could show.
    margin = np.minimum(1 - 0.025 ** (1 / reads), TELLING)
    found["low"] = np.min([*lows, fraction, 1 - margin], axis=0) * is_modified
    found["high"] = np.max([*highs, fraction, margin], axis=0)
    return found


def _interval(weights: Floats) -> tuple[Floats, Floats]:
    """The central 95%. The weights of 0 and 1 are exact; each other is spread over its cell."""
    last, total = len(FRACTIONS) - 1, weights.cumsum(axis=1)
    ends = []
    for quantile in (0.025, 0.975):
        wanted = quantile * total[:, -1:]
        cell = (total < wanted).sum(axis=1, keepdims=True)
        beyond = np.take_along_axis(total, cell, 1) - wanted
        beyond /= np.take_along_axis(weights, cell, 1)
        place = np.where(cell % last, cell + 0.5 - beyond, cell)[:, 0]
        ends.append(np.sin(place * np.pi / 2 / last) ** 2)
    return ends[0], ends[1]
