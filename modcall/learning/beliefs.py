"""What the model believes of each read-site, given scores that act like log-likelihood ratios.

`fit` is the whole model, as `call` fits it. `prior_odds` is a light version of it for the E step:
the same likelihood for each site, with a maximum-likelihood prior on the fractions of each group.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit

from modcall.kernels import Integers, Singles
from modcall.model.fitting import Model, fit_model
from modcall.model.groups import FLAT
from modcall.model.likelihood import FRACTIONS
from modcall.model.null import EM_STEPS, Floats, expected_counts, fit_null
from modcall.model.posterior import SURE, Posterior, prior_log_odds, site_likelihoods
from modcall.model.sites import Design, Reads, ReadSites, Sites, read_sites
from modcall.model.tracts import Molecules, fit_chain, probabilities

KEPT = 0.99
"""The probability of the modification from which its table is kept. It exceeds what `call` needs
to report one, so that `call` on the same run does not contradict a table that was kept."""
SUREST = 1e-3
"""No read-site is believed to be modified, or unmodified, with less doubt than this."""
_SPLIT = 0.2
"""Sites split in two if this fraction of their reads is clearly modified. In 24 motifs of
unmodified RNA and DNA, the first table gives at most 0.17."""


class Scored(NamedTuple):
    """Read-sites, read after read and in their order along each read."""

    about: NDArray[np.void]
    llr: Singles
    """A column for each modification that the base may carry. The first is being learned."""
    read: Integers

    def where(self, mask: NDArray[np.bool_]) -> "Scored":
        return Scored._make(column[mask] for column in self)

    def sites(self, control: "Scored | None" = None) -> Sites:
        other = ReadSites(*control[:2]) if control else read_sites([], self.llr.shape[1])
        return Sites.of(ReadSites(self.about, self.llr), other)

    def as_lone_sites(self) -> Sites:
        """Each read-site as a site of its own. A null fitted to these has the usual errors."""
        depth = np.ones(len(self.read), int)
        return Sites(self.about, Reads(self.llr, depth), Reads(self.llr[:0], 0 * depth))

    def by_read(self, values: np.ndarray) -> np.ndarray:
        """From the order of the rows of `sites` back to the order of these rows."""
        found = np.empty_like(values)
        found[self.about["key"].argsort(kind="stable")] = values
        return found

    def molecules(self, llr: Singles, log_odds: Singles, junk: Singles) -> Molecules:
        bounds = np.flatnonzero(np.diff(self.read, prepend=-1, append=-1))
        return Molecules(llr, log_odds, self.about["key"] >> 1, bounds, junk)


class Odds(NamedTuple):
    log_odds: Singles
    """For each read-site, of being modified, given all evidence but its own."""
    llr: Singles
    """Its own evidence, less its position's error."""
    junk: Singles
    """As in `Molecules`."""
    gain: float
    """The log-likelihood of the sites, against none of them being modified."""


def prior_odds(rows: Scored, groups: Integers, decoys: Scored | None = None) -> Odds:
    """From each read-site's group, and from the other reads at its site."""
    sites = rows.sites()
    decoys = decoys or rows.where(np.zeros(len(groups), bool))
    null = fit_null(decoys.as_lone_sites(), sites, np.ones(1), Design(uncertainty=0.3))
    group = groups[np.unique(rows.about["key"], return_index=True)[1]]
    binned = null.bin(sites, group)
    found, group, weights = site_likelihoods(null, binned), group[binned.first], binned.weights
    posterior, gain = np.empty_like(found.by_fraction), 0.0
    for number in np.unique(group):
        by_fraction, own = found.by_fraction[group == number], weights[group == number]
        prior = usual = (FLAT + (FRACTIONS == 0) + (FRACTIONS == 1)) / 3
        for _ in range(EM_STEPS):
            prior = (expected_counts(by_fraction, own, prior) + usual) / (own.sum() + 1)
        posterior[group == number] = by_fraction * prior
        gain += float(own @ np.log(by_fraction @ prior / by_fraction[:, 0]))
    cells, log_odds = np.nonzero(binned.counts), np.empty_like(found.llr)
    present = Posterior(posterior, posterior, *np.ones((3, len(posterior))))
    log_odds[cells] = prior_log_odds(present, cells[0], found.llr[cells])
    of_row = binned.of_site.repeat(sites.sample.depth)
    llr = found.llr[of_row, binned.bins]
    llr += null.within_bins(sites.sample, binned.strata[of_row], binned.bins)
    columns = log_odds[of_row, binned.bins], llr, null.junk[binned.strata[of_row], binned.bins]
    log_odds, llr, junk = map(rows.by_read, columns)
    return Odds(log_odds, llr, junk, gain)


def along_reads(rows: Scored, odds: Odds) -> Odds | None:
    """The odds given each read's other sites too; None if modification does not cluster there."""
    llr = odds.llr.clip(logit(SUREST), -logit(SUREST))
    molecules = rows.molecules(llr, odds.log_odds, odds.junk)
    if not (chain := fit_chain(molecules)):
        return None
    posterior = logit(probabilities(molecules, chain).clip(SUREST**2, 1 - SUREST**2))
    return odds._replace(log_odds=posterior - llr)


class ClearReads(NamedTuple):
    """How the read-sites that are clearly modified, by their own ratio, are spread over sites.

    Unmodified sites have skewed tails, which a mixture takes for some modified reads. Learning from
    those would pull the shifts towards the skew, and so take ever more reads for modified.
    """

    of_others: Floats
    """For each read-site, the fraction of its site's other reads that are; NaN if it has none."""
    overall: float
    at_their_sites: float
    """The probability that a read-site is, given that another one of its site is."""

    @classmethod
    def of(cls, rows: Scored) -> "ClearReads":
        site = np.unique(rows.about["key"], return_inverse=True)[1]
        is_clear = rows.llr[:, 0] > logit(SURE)
        clear, others = np.bincount(site, is_clear)[site] - is_clear, np.bincount(site)[site] - 1
        together = float(clear[is_clear].sum() / max(others[is_clear].sum(), 1))
        return cls(clear / np.where(others, others, np.nan), float(is_clear.mean()), together)

    def are_at_few_sites(self, believed: float) -> bool:
        """Given that this fraction of all the read-sites is believed to be modified."""
        return self.at_their_sites > 2 * max(self.overall, believed)

    @property
    def show_split_sites(self) -> bool:
        return self.are_at_few_sites(0) and self.at_their_sites >= _SPLIT

    @property
    def is_at_plain_site(self) -> NDArray[np.bool_]:
        """Only a site's other reads count, so that no read is chosen for its own noise."""
        return self.of_others < np.sqrt(self.overall * self.at_their_sites)


class Belief(NamedTuple):
    """What the whole model makes of the modification that is being learned."""

    model: Model
    presence: np.ndarray
    """For each group, the probability that it holds the modification."""

    @property
    def rests_on_tracts(self) -> bool:
        return all(one.tracts for one in self.model.groups if one.group.is_found)

    def fraction(self, sites: Sites) -> Floats:
        """Given that the likeliest group holds it: the modified fraction of all the read-sites, and
        the ends of its 95% interval."""
        numbers, depth = self.model.numbers(sites.about), sites.sample.depth
        means, found = self.model.weigh(sites).estimates["mean"][:, 0], np.zeros(3)
        relative = self.presence / (self.presence.max() + 1e-300)
        for number in np.unique(numbers):
            one, is_own = self.model.groups[number], numbers == number
            # A group's rate counts each site once, and its deep sites may be unlike the others.
            own = means[is_own].clip(SUREST, 1 - SUREST)
            tilt = logit(np.average(own, weights=depth[is_own])) - logit(own.mean())
            rate = expit(logit(np.array(one.group.rate) * one.identity.share[0]) + tilt)
            found += depth[is_own].sum() * rate * [relative[number], relative[number], 1]
        return found / depth.sum()


def fit(
    rows: Scored, control: Scored | None, decoys: Sites, design: Design, has_tracts: bool = True
) -> Belief:
    """Without `has_tracts`, tracts are no evidence for a group that its sites do not show."""
    sites = rows.sites(control)
    model = fit_model(sites, decoys, design, contigs=1)
    numbers, (llr, junk) = (
        model.numbers(rows.about),
        model.null.alone(rows.about["separation"], rows.llr),
    )
    # A group that falls short of `KEPT` may yet get there by its tracts.
    groups = [
        one._replace(contigs=one.contigs._replace(presence=0 * one.contigs.presence))
        if one.group.presence < KEPT
        else one
        for one in model.groups
    ]
    members = [numbers == number for number in range(len(model.groups))]
    model = replace(model, groups=groups).with_tracts(
        {
            number: rows.where(is_own).molecules(llr[is_own], 0 * llr[is_own], junk[is_own])
            for number, is_own in enumerate(members)
            if has_tracts
        }
    )
    presence = np.array([one.group.presence * one.identity.presence[0] for one in model.groups])
    return Belief(model, presence)
