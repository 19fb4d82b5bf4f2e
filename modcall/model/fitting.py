"""The steps of the model, for the sites of one base.

1. `fit_model` measures the null, checks the control, and fits a group for each motif and context.
2. `Model.with_tracts` seeks modified stretches of reads in the groups that step 1 did not find.
3. `Model.with_contigs` lets contigs differ.
4. `Model.weigh` gives each site's fraction, and each read-site's odds from the site's other reads.
5. `tracts.fit_chain` and `tracts.probabilities` add what the read's other sites say.
6. `totals.make_cells` and `totals.combine` give the fractions of motifs, contigs and the sample.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit
from threadpoolctl import threadpool_limits

from modcall.chemistry.motifs import Motif
from modcall.kernels import Integers, Singles
from modcall.model.competing import Identity, divide, fit_identity, overall_shares
from modcall.model.contexts import CONTEXTS, Pattern, split_by_context
from modcall.model.contigs import Contigs, contig_curves, fit_contigs
from modcall.model.groups import FOUND, Group, fit_group
from modcall.model.likelihood import coarsened
from modcall.model.null import Null, fit_null
from modcall.model.posterior import (
    ESTIMATE,
    estimate_sites,
    prior_log_odds,
    site_likelihoods,
    site_posterior,
)
from modcall.model.sites import Design, Sites
from modcall.model.tracts import Chain, Molecules, find_tracts


class Fitted(NamedTuple):
    """A group, with the sites that belong to it and all that is known of it."""

    motif: int
    pattern: Pattern | None
    """None for the contexts of the motif that no pattern took."""
    group: Group
    identity: Identity
    contigs: Contigs
    tracts: Chain | None = None
    """If only its tracts showed the group to be modified."""

    @property
    def is_found(self) -> bool:
        return bool(self.contigs.presence.max() >= FOUND)


class Weighed(NamedTuple):
    estimates: NDArray[np.void]
    """Of the type `ESTIMATE`, by site and modification."""
    llr: Singles
    """For each read-site, the ratio for carrying any modification, less the position's error."""
    log_odds: Singles
    """Its prior, from the site's other reads and the group."""
    shares: Singles
    """For each read-site and modification, the factor on the probability that the last two give:
    that the group holds any modification, times this one's share."""
    correction: Singles
    """What the control says that the position's error adds to the engine's ratios."""
    junk: Singles
    """As in `Molecules`."""


@dataclass(frozen=True)
class Model:
    null: Null
    groups: Sequence[Fitted]
    group_of: NDArray[np.int16]
    """By motif and context."""
    control_is_modified: bool

    def numbers(self, about: NDArray[np.void]) -> NDArray[np.int16]:
        """The group of each site or read-site."""
        return self.group_of[about["motif"], about["context"] % np.uint16(CONTEXTS)]

    def with_tracts(self, molecules: Mapping[int, Molecules]) -> Self:
        """Seek tracts in the groups that are not found yet; `molecules` come from `Null.alone`."""
        groups, design = list(self.groups), self.null.design
        effect = float(self.null.effects.mean())
        is_learned = bool(design.learned_kmers and not design.is_screen)
        for number, own in molecules.items():
            one = groups[number]
            if not one.is_found and (chain := find_tracts(own, effect, is_learned)):
                group = one.group.with_tracts(chain.rate)
                contigs = Contigs.alike(group, len(one.contigs.presence))
                groups[number] = one._replace(group=group, contigs=contigs, tracts=chain)
        return replace(self, groups=groups)

    def contig_curves(self, sites: Sites) -> dict[int, NDArray[np.void]]:
        """By group, what these sites say of their contigs."""
        return {
            number: contig_curves(self.null, self.groups[number].group, own)
            for number, _, own in self._split(sites)
        }

    def with_contigs(self, curves: Sequence[dict[int, NDArray[np.void]]]) -> Self:
        """Let the contigs differ, given `contig_curves` of every part of the run."""
        groups = list(self.groups)
        for number, one in enumerate(groups):
            if rows := [part[number] for part in curves if number in part]:
                contigs = fit_contigs(one.group, np.concatenate(rows), len(one.contigs.presence))
                groups[number] = one._replace(contigs=contigs)
        return replace(self, groups=groups)

    def weigh(self, sites: Sites) -> Weighed:
        """The posterior of each site, and what it means for each of the site's reads."""
        rows, mods = sites.sample.llr.shape
        llr, log_odds, correction, junk = np.empty((4, rows), np.float32)
        estimates, shares = (
            np.empty((len(sites), mods), ESTIMATE),
            np.ones((rows, mods), np.float32),
        )
        found = Weighed(estimates, llr, log_odds, shares, correction, junk)
        for number, is_own, own in self._split(sites):
            part, is_row = self._weigh(self.groups[number], own), is_own.repeat(sites.sample.depth)
            estimates[is_own] = part.estimates
            for whole, column in zip(found[1:], part[1:], strict=True):
                whole[is_row] = column
        return found

    def _weigh(self, one: Fitted, sites: Sites) -> Weighed:
        null, contig = self.null, sites.about["contig"]
        binned = null.bin(sites, contig)
        found = site_likelihoods(null, binned, one.group)
        contig = contig[binned.first]
        posterior = site_posterior(
            found.by_fraction,
            coarsened(binned.counts).sum(axis=1),
            one.group,
            one.contigs.prevalence[contig],
            one.contigs.presence[contig],
        )
        # Reads in one bin of one distinct site have the same prior.
        of_row, log_odds = binned.of_site.repeat(sites.sample.depth), np.empty_like(found.llr)
        cells = np.nonzero(binned.counts)
        log_odds[cells] = prior_log_odds(posterior, cells[0], found.llr[cells])
        log_odds = log_odds[of_row, binned.bins]
        strata = binned.strata[of_row]
        llr = found.llr[of_row, binned.bins] + null.within_bins(sites.sample, strata, binned.bins)
        correction = (found.control_error * null.slopes[binned.strata]).astype(np.float32)[of_row]
        junk = null.junk[strata, binned.bins]
        shares = posterior.presence[of_row, None].astype(np.float32)
        if len(null.shares) == 1:
            estimates = estimate_sites(posterior)[binned.of_site, None]
        else:
            by_site, probability = posterior.take(binned.of_site), expit(llr + log_odds)
            each, own = divide(by_site, sites.sample, probability, one.identity)
            estimates, shares = np.column_stack([*map(estimate_sites, each)]), shares * own
        if one.tracts:  # A site cannot see a single read that passes it in a tract.
            one_read = 1 / sites.sample.depth.clip(2)[:, None]
            estimates["high"] = np.maximum(estimates["high"], one_read)
        return Weighed(estimates, llr, log_odds, shares, correction, junk)

    def _split(self, sites: Sites) -> Iterator[tuple[int, NDArray[np.bool_], Sites]]:
        sites = sites.without_control() if self.control_is_modified else sites
        numbers = self.numbers(sites.about)
        for number in np.flatnonzero(np.bincount(numbers)).tolist():
            yield number, numbers == number, sites.where(numbers == number)


@threadpool_limits.wrap(1)  # or the last digits would depend on the number of threads
def fit_model(
    sites: Sites, decoys: Sites, design: Design, contigs: int, usual: Sequence[Motif] = ()
) -> Model:
    """Measure the null, check the control, and fit a group for each motif and context.

    `sites` is a random sample of each motif's sites, all of which have a read. `usual` has the
    motifs in which the base's modifications are known to occur.
    """
    shares = overall_shares(sites.sample)
    null = fit_null(decoys, sites, shares, design)
    motifs: Integers = np.unique(sites.about["motif"])
    by_motif = [sites.where(sites.about["motif"] == motif) for motif in motifs]
    control_is_modified = any(_control_is_modified(null, own) for own in by_motif)
    groups, group_of = list[Fitted](), np.zeros((256, CONTEXTS), np.int16)
    for motif, own in zip(motifs.tolist(), by_motif, strict=True):
        own = own.without_control() if control_is_modified else own
        is_left = np.ones(CONTEXTS, bool)
        for pattern, group in split_by_context(null, own, usual):
            is_inside = is_left & pattern.matches if pattern else is_left
            group_of[motif, is_inside], is_left = len(groups), is_left & ~is_inside
            reads = own.where(is_inside[own.about["context"]]).sample
            identity = fit_identity(reads, group.rate[0], shares)
            groups.append(Fitted(motif, pattern, group, identity, Contigs.alike(group, contigs)))
    return Model(null, groups, group_of, control_is_modified)


def _control_is_modified(null: Null, sites: Sites) -> bool:
    """Whether it would be found modified as a sample: alone, or against the real sample."""
    swapped = sites.swapped()
    if not len(swapped):
        return False
    return any(fit_group(null, one).is_found for one in (swapped.without_control(), swapped))
