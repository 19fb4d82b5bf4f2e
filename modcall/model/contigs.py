"""Letting each contig have a prevalence of its own, as far as its sites ask for one.

A contig either shares its group's prevalence or has its own, as a plasmid or one genome of a
community may. How many have their own is learned from all of them.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit, logsumexp

from modcall.kernels import Integers
from modcall.model.groups import FINE_PREVALENCES, PREVALENCE_PRIOR, Group, refine, trust
from modcall.model.likelihood import FRACTIONS, PREVALENCES, prevalence_curves
from modcall.model.null import Floats, Null
from modcall.model.posterior import site_likelihoods
from modcall.model.sites import Sites

_INDEPENDENT, _INDEPENDENT_PRIOR = np.array([[0.001, 0.1, 0.5, 0.9], [0.8, 0.1, 0.05, 0.05]])
"""Values for the fraction of contigs with a prevalence of their own, and their prior."""

CURVE = np.dtype([("contig", "i8"), ("sites", "f8"), ("curve", "f8", len(PREVALENCES))])
"""A contig's log-likelihood for each prevalence, from some of its sites. Such rows add up."""


class Contigs(NamedTuple):
    """For each contig, a group's posterior there. The fields are as in `Group`."""

    presence: Floats
    prevalence: Floats
    rate: Floats

    @classmethod
    def alike(cls, group: Group, count: int) -> "Contigs":
        return cls(
            np.full(count, group.presence),
            np.full(count, group.prevalence),
            np.tile(group.rate, (count, 1)),
        )


def contig_curves(null: Null, group: Group, sites: Sites) -> NDArray[np.void]:
    binned = null.bin(sites)
    by_fraction = site_likelihoods(null, binned, group).by_fraction
    ratios = (by_fraction @ group.distribution / by_fraction[:, 0])[binned.of_site, None]
    contigs, number, counts = np.unique(
        sites.about["contig"], return_inverse=True, return_counts=True
    )
    rows = np.empty(len(contigs), CURVE)
    rows["contig"], rows["sites"] = contigs, counts
    # Fixed-point sums are exact, so the result does not depend on how the sites were divided.
    each = prevalence_curves(ratios, np.ones(len(sites)), np.arange(len(sites)), len(sites))[:, 0]
    rows["curve"] = _sum_by(number, np.rint(each.astype(float) * 2**16) / 2**16)
    return rows


def fit_contigs(group: Group, rows: NDArray[np.void], count: int) -> Contigs:
    found = Contigs.alike(group, count)
    contigs, number = np.unique(rows["contig"], return_inverse=True)
    if len(contigs) < 2:
        return found
    sites = np.bincount(number, rows["sites"])
    curves = refine(_sum_by(number, rows["curve"]) * trust(sites)[:, None])
    # The contigs are compared with one another, so that the errors that they share cancel.
    shared = curves[:, curves.sum(axis=0).argmax()]
    present = curves + np.log(PREVALENCE_PRIOR / 2)
    any_present = logsumexp(present, axis=1)
    own = np.logaddexp(any_present, np.log(1 / 2))
    log_odds = (own - shared)[:, None] + logit(_INDEPENDENT)
    fits = (np.logaddexp(0, log_odds) + np.log(1 - _INDEPENDENT)).sum(axis=0)
    fits += np.log(_INDEPENDENT_PRIOR)
    is_own = expit(log_odds) @ np.exp(fits - logsumexp(fits))

    weights, mean = np.exp(present - any_present[:, None]), group.distribution @ FRACTIONS
    ends = (weights.cumsum(axis=1)[:, :, None] < [0.025, 0.975]).sum(axis=1)
    own_rate = mean * np.column_stack(
        [weights @ FINE_PREVALENCES, FINE_PREVALENCES[ends.clip(max=weights.shape[1] - 1)]]
    )
    own_presence = is_own * np.exp(any_present - own)
    found.presence[contigs] *= own_presence + 1 - is_own
    share = own_presence / (own_presence + 1 - is_own + 1e-300)
    found.prevalence[contigs] += share * (weights @ FINE_PREVALENCES - group.prevalence)
    found.rate[contigs] += share[:, None] * (own_rate - group.rate)
    return found


def _sum_by(number: Integers, rows: Floats) -> Floats:
    order = number.argsort(kind="stable")
    return np.add.reduceat(rows[order], np.flatnonzero(np.diff(number[order], prepend=-1)))
