"""Which modification a base carries, where several compete for it.

The rest of the model asks only whether the base carries any. Each modification then takes a share
of that: in a group, at a site and on a read.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from modcall.kernels import Singles
from modcall.model.groups import FLAT, reported, summarise
from modcall.model.likelihood import FRACTIONS
from modcall.model.null import EM_STEPS, Floats, onto_fractions
from modcall.model.posterior import Posterior
from modcall.model.sites import Reads

_READS_FITTED = 20_000
_MOST_READS = (50, 20)
"""Two modifications differ by little more than their tables' errors. So a group's modified reads
count for fewer than the first number, and a site's for fewer than the second."""
_LEAST_SHARE = 0.02
_SHARE_PRIOR = 0.45 * (FRACTIONS % 1 == 0) + 0.1 * FLAT
"""Mostly, one modification accounts for all of a group."""
_PRODUCTS = onto_fractions(np.outer(FRACTIONS, FRACTIONS).ravel())


class Identity(NamedTuple):
    """A row for each modification, given that the group holds any."""

    presence: Floats
    share: Floats
    """The mean and the ends of a 95% interval, given that this one is present."""

    @classmethod
    def single(cls) -> "Identity":
        return cls(np.ones(1), np.ones((1, 3)))

    @property
    def weights(self) -> Floats:
        weights = self.presence * self.share[:, 0] + 1e-4
        return weights / weights.sum()


def flat_posteriors(llr: Singles) -> Singles:
    """Each modification's probability, if all of them and the plain base are equally likely."""
    odds = np.exp(np.minimum(llr, 60))
    return odds / (1 + odds.sum(axis=1, keepdims=True))


def overall_shares(reads: Reads) -> Floats:
    """The maximum-likelihood shares of all read-sites together, with none ruled out."""
    if reads.llr.shape[1] == 1:
        return np.ones(1)
    ratios = np.exp(np.pad(_some(reads), ((0, 0), (1, 0))))
    weights = np.ones(ratios.shape[1]) / ratios.shape[1]
    for _ in range(EM_STEPS):
        weights = (
            weights
            * ((1 / (ratios @ weights)) @ ratios + 1 / weights)
            / (len(ratios) + len(weights))
        )
    shares = weights[1:] / weights[1:].sum() + _LEAST_SHARE
    return shares / shares.sum()


def fit_identity(reads: Reads, rate: float, shares: Floats) -> Identity:
    """`rate` is the fraction of the group's read-sites that carry any modification."""
    if len(shares) == 1:
        return Identity.single()
    ratios = np.exp(_some(reads))
    presence, share = [], []
    for mod in range(len(shares)):
        mixed = _mixtures(ratios, shares, mod)
        fit = np.log(1 - rate + rate * mixed).sum(axis=0) / (
            1 + rate * len(ratios) / _MOST_READS[0]
        )
        fit += np.log(_SHARE_PRIOR)
        some = logsumexp(fit[1:])
        presence.append(np.exp(some - logsumexp(fit)))
        share.append(summarise(FRACTIONS[1:], np.exp(fit[1:] - some)))
    is_likeliest = np.array(presence) == max(presence)
    return Identity(np.where(is_likeliest, presence, reported(np.array(presence))), np.array(share))


def divide(
    posterior: Posterior, reads: Reads, probability: Singles, identity: Identity
) -> tuple[list[Posterior], Singles]:
    """Each modification's posterior at each site, and its share of each read-site's probability.

    `posterior` and `probability` are for carrying any. A site has the shares of its group, or one
    modification alone, or any mixture.
    """
    ratios, weights, site = np.exp(reads.llr.astype(float)), identity.weights, reads.site
    rows = np.flatnonzero(probability > _LEAST_SHARE)
    chance, count = probability[rows, None], len(reads.depth)
    power = 1 / (1 + np.bincount(site, probability, count) / _MOST_READS[1])
    posteriors, shares, are_held = [], np.empty((count, len(weights))), []
    for mod, presence in enumerate(identity.presence):
        relative = _mixtures(ratios[rows], weights, mod) / (ratios[rows] @ weights)[:, None]
        fit = np.column_stack(
            [
                np.bincount(site[rows], column, count)
                for column in np.log(1 - chance + chance * relative).T
            ]
        )
        fit = np.exp((fit - fit.max(axis=1, keepdims=True)) * power[:, None])
        mean = identity.share[mod, 0]
        prior = (
            0.5 * onto_fractions(mean)
            + 0.4 * np.where(FRACTIONS % 1, 0, abs(FRACTIONS - 1 + mean))
            + 0.1 * FLAT
        )
        share = fit * prior / (fit @ prior)[:, None]
        shares[:, mod] = presence * share @ FRACTIONS + 1e-9
        present, robust = (
            (one[:, :, None] * share[:, None]).reshape(count, -1) @ _PRODUCTS
            for one in posterior[:2]
        )
        posteriors.append(
            posterior._replace(
                if_present=present, robust=robust, presence=posterior.presence * presence
            )
        )
        are_held.append(1 - share[:, 0])
    by_read = ratios * shares[site]
    by_read /= by_read.sum(axis=1, keepdims=True)
    for mod, (one, is_held) in enumerate(zip(posteriors, are_held, strict=True)):
        on_any = (
            -np.expm1(np.bincount(site, np.log1p(-(probability * own).clip(max=0.999)), count))
            for own in (by_read[:, mod], 1)
        )
        factor = np.minimum(next(on_any) / (next(on_any) + 1e-12), is_held)
        posteriors[mod] = one._replace(on_any_read=one.on_any_read * factor[:, None])
    return posteriors, by_read.astype(np.float32)


def _some(reads: Reads) -> Floats:
    return reads.llr[:: len(reads.llr) // _READS_FITTED + 1].astype(float)


def _mixtures(ratios: Floats, weights: Floats, mod: int) -> Floats:
    """Each read's likelihood ratio if this modification's share is each of `FRACTIONS`."""
    others = np.delete(weights, mod)
    rest = np.delete(ratios, mod, axis=1) @ (others / others.sum())
    return np.outer(ratios[:, mod], FRACTIONS) + np.outer(rest, 1 - FRACTIONS)
