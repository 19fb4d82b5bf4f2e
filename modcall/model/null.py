"""The empirical null: what unmodified sites look like in this run, measured on decoy sites.

The decoys give the distribution of one read's ratio, whatever its spread, skew and tails. Those
with several reads also give the size of the position errors, how often a site's reads split for
no reason, and how far the control's position errors are from the sample's.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import gammainc, ndtr, ndtri, stdtr

from modcall.kernels import Integers, Singles
from modcall.model.likelihood import (
    EFFECTS,
    ERRORS,
    FRACTIONS,
    BinProbabilities,
    likelihoods,
    marginalise,
    noise_below,
    scores_below,
)
from modcall.model.sites import Design, Reads, Sites, lottery

Floats = NDArray[np.float64]

_QUANTILES = ndtr(np.linspace(-1, 2.5, 13))
"""Bins meet at these quantiles of the decoys."""
BINS = len(_QUANTILES) + 1
_LARGEST_LLR = 5.0
"""The engine bounds its ratios a little beyond this, at a value that depends on the table."""
_MOST_UNINFORMATIVE = 0.1
"""At most this fraction of reads is taken to say nothing about a site."""
_JUNK_MEAN = 0.2
"""Misaligned signal gives ratios with about this mean."""
_STRATUM_READS, _MOST_STRATA = 2500, 4
"""Sites are divided by their expected separation into strata, each with so many decoy reads."""
_LEAST_DECOYS = 400
"""A stratum with fewer decoy reads is filled up with those that a faultless table would give."""
_SITES_FITTED = 2000
"""The position errors and artefacts are fitted to at most this many decoy sites."""

_SPREADS = np.array([0.1, 0.15, 0.2, 0.26, 0.33, 0.4, 0.5, 0.6, 0.75, 0.9, 1.1])
"""The SDs that are tried for the position errors, and for their change from run to run."""
_BORDERS = (FRACTIONS[1:] + FRACTIONS[:-1]) / 2
_USUAL_ARTEFACTS = np.diff(gammainc(0.1, _BORDERS / 0.12), prepend=0, append=1)
"""A gamma distribution like that of real DNA, which counts for `_PRIOR_SITES` decoy sites."""
_PRIOR_SITES = 20
_OWN_ARTEFACTS = 0.15
"""The probability that a site's artefact in the sample has nothing to do with the control's."""
EM_STEPS = 60


def error_weights(
    centre: np.ndarray | float,
    spread: np.ndarray | float,
    freedom: float,
    grid: np.ndarray = ERRORS,
) -> Floats:
    """Student's t with this SD, as a weight for each point of a grid along a new last axis."""
    scale = np.asarray(spread)[..., None] * np.sqrt(1 - 2 / freedom)
    borders = (grid[1:] + grid[:-1]) / 2 - np.asarray(centre)[..., None]
    return np.diff(stdtr(freedom, borders / scale), prepend=0, append=1) + 1e-9


def onto_fractions(values: np.ndarray) -> Floats:
    """Each value split between the two nearest of `FRACTIONS`, along a new last axis."""
    place = np.interp(values, FRACTIONS, np.arange(len(FRACTIONS)))
    return (1 - abs(place[..., None] - np.arange(len(FRACTIONS)))).clip(0)


_RAISED = onto_fractions(FRACTIONS[:, None] + (1 - FRACTIONS[:, None]) * FRACTIONS)
"""By artefact and true fraction, the fraction of reads that look modified."""


class Binned(NamedTuple):
    """Sites as counts of reads in each bin. Sites with the same counts are listed once."""

    strata: Integers
    counts: Singles
    control: Singles
    first: Integers
    """For each of these distinct sites, one site that it stands for."""
    of_site: Integers
    """For each site that was given, its number among the distinct ones."""
    bins: Integers
    """Of each of the sample's read-sites."""

    @property
    def weights(self) -> Integers:
        return np.bincount(self.of_site)


class Position(NamedTuple):
    """What is believed of each site before the sample's reads are seen."""

    is_covered: NDArray[np.bool_]
    """Whether the control has a read at the site."""
    control_errors: Singles | None
    """The posterior of the position error in the control, if there is one."""
    control_artefacts: Floats | None
    """The posterior of the artefact fraction there, if the control is known to be unmodified."""

    def artefacts(self, usual: Floats) -> Floats:
        """For each site, the prior of the artefact fraction; one row if there is no control."""
        if self.control_artefacts is None:
            return usual[None]
        return _OWN_ARTEFACTS * usual + (1 - _OWN_ARTEFACTS) * self.control_artefacts

    @property
    def mean_error(self) -> Floats:
        """For each site, the position error that an unmodified control shows, or else 0."""
        if self.control_errors is None or self.control_artefacts is None:
            return np.zeros(len(self.is_covered))
        return self.control_errors @ ERRORS * self.is_covered


@dataclass(frozen=True)
class Null:
    shares: Floats
    """The weight of each of the base's modifications in the ratio for carrying any of them."""
    borders: Floats
    """The separations at which sites pass from one stratum to the next."""
    edges: Floats
    """For each stratum, the ratios at which its bins meet."""
    below: Floats
    """The fraction of decoy reads at or below each edge."""
    negative: Floats
    """For each stratum, the fraction of decoy reads with a negative ratio."""
    mirrored: Floats
    """For each stratum, the fraction of decoy reads in each bin if their signs are reversed."""
    design: Design
    spread: float = 0.5
    """The SD of the position errors, in units of the noise."""
    freedom: float = 5.0
    """Their degrees of freedom, as Student's t."""
    artefacts: Floats = field(default_factory=_USUAL_ARTEFACTS.copy)
    """For each of `FRACTIONS`, the probability that so many of an unmodified site's reads split
    off and look modified, as they do where the signal can be aligned in two ways."""
    run_spread: float = 0.26
    """The SD of the difference between a position's errors in the sample and in the control."""
    control_fractions: Floats | None = None
    """If the control is the pool of an experiment's other samples, which may be modified too: the
    prior of their fraction, over `FRACTIONS`."""
    offsets: Floats | float = 0.0
    """For each stratum, how far the latent scores of one group's sites lie above the decoys'."""

    @cached_property
    def errors(self) -> Floats:
        """The prior of a position's error, over `ERRORS`."""
        return error_weights(0, self.spread, self.freedom)

    @cached_property
    def uninformative(self) -> Floats:
        """For each stratum, the fraction of reads whose score lies about halfway, whatever their
        state, as when a k-mer was skipped. They are taken to give half of the positive ratios."""
        return np.minimum(1 - self.negative, _MOST_UNINFORMATIVE)

    @cached_property
    def halfway(self) -> Floats:
        """For each stratum, the latent score of a ratio of 0."""
        negative = (self.negative - self.uninformative / 2) / (1 - self.uninformative)
        return (ndtri(negative) * np.hypot(1, self.spread)).clip(EFFECTS[0] / 2)

    @cached_property
    def effects(self) -> Floats:
        """For each stratum, the effect that the table claims.

        If the table is right, modified reads have the ratios of unmodified ones with the sign
        reversed. The claim is the effect that reproduces those best.
        """
        claims = np.geomspace(EFFECTS[0], EFFECTS[-1], 40)
        by_effect = self._cut(0).modified @ self.errors
        by_claim = by_effect @ self._effects_around(claims).T
        best = np.einsum("sb,sbc->sc", self.mirrored, np.log(by_claim)).argmax(axis=1)
        return claims[best] * self.design.relative_shift

    @property
    def effect_spread(self) -> float:
        """The SD of the log of an effect about the claim, between sites and between groups."""
        return 0.2 + 0.4 * self.design.uncertainty

    def effect_weights(self, strength: np.ndarray | float = 1.0) -> Floats:
        """By stratum, the prior of a site's effect, if effects are `strength` times the claim."""
        return self._effects_around(np.asarray(strength)[..., None] * self.effects)

    def _effects_around(self, centres: Floats) -> Floats:
        """A log-normal distribution over `EFFECTS`, along a new last axis."""
        distances = np.log(EFFECTS / centres.clip(EFFECTS[0], EFFECTS[-1])[..., None])
        weights = np.exp(-0.5 * (distances / self.effect_spread) ** 2) + 1e-4
        weights *= np.gradient(np.log(EFFECTS))
        return weights / weights.sum(axis=-1, keepdims=True)

    @cached_property
    def artefact_effects(self) -> Floats:
        """By stratum, the prior of how far an artefact moves a read.

        A table is no model of an artefact, so that is often not far beyond a ratio of 0.
        """
        return self._effects_around(np.outer([1.2, 2, 2.8], self.halfway)).mean(axis=0)

    @cached_property
    def bins(self) -> BinProbabilities:
        return self._cut(self.offsets)

    def _cut(self, offsets: Floats | float) -> BinProbabilities:
        cuts, halfway = self._cuts - np.c_[offsets], self.halfway[:, None] - np.c_[offsets]
        return BinProbabilities.between(cuts, halfway, self.uninformative[:, None])

    @cached_property
    def _cuts(self) -> Floats:
        """The latent scores that give each bin the fraction of the decoys that it has."""
        scores = np.linspace(-7, 12, 191)
        plain, *shifted = (scores_below(scores) @ self.errors).T
        artefacts = self.artefacts @ FRACTIONS
        cumulative = (1 - artefacts) * plain + artefacts * self.artefact_effects @ shifted
        halfway, lost = self.halfway[:, None], self.uninformative[:, None]
        cumulative += lost * (noise_below(scores - halfway) - cumulative)
        cuts = [
            np.interp(ndtri(below), ndtri(own.clip(1e-12, 1 - 1e-12)), scores)
            for below, own in zip(self.below, cumulative, strict=True)
        ]
        return np.array(cuts)

    @cached_property
    def apparent(self) -> Floats:
        """By artefact, true fraction and apparent fraction, the probability of the last.

        Modified reads can look unmodified too, as often as the reverse.
        """
        lowered = onto_fractions((1 - FRACTIONS[:, None]) * FRACTIONS)
        return np.tensordot(self.artefacts, lowered, 1) @ _RAISED

    def score(self, reads: Reads) -> Singles:
        """Each read-site's log-likelihood ratio for carrying any of the modifications."""
        return any_modification(reads.llr, self.shares)

    def bin(self, sites: Sites, labels: Integers | int = 0) -> Binned:
        """Count each site's reads by bin, and list sites with the same counts once.

        A sum of random codes, one for each read's bin, tells which sites are the same. Sites with
        different `labels` are kept apart.
        """
        strata = self.borders.searchsorted(sites.about["separation"], "right")
        codes = np.random.default_rng(0).integers(0, 2**63, (2, BINS + 1))
        signature = strata * codes[0, BINS] + labels * codes[1, BINS]
        bins = [self._bins_of(reads, strata) for reads in (sites.sample, sites.control)]
        for reads, own, code in zip((sites.sample, sites.control), bins, codes, strict=True):
            running = np.append(0, code[own].cumsum())
            signature += np.diff(running[np.append(0, reads.depth.cumsum())])
        _, first, of_site = np.unique(signature, return_index=True, return_inverse=True)
        is_first = np.zeros(len(sites), bool)
        is_first[first] = True
        counts = []
        for reads, own in zip((sites.sample, sites.control), bins, strict=True):
            cells = (BINS * of_site.repeat(reads.depth) + own)[is_first.repeat(reads.depth)]
            found = np.bincount(cells, minlength=BINS * len(first))
            counts.append(found.reshape(-1, BINS).astype(np.float32))
        return Binned(strata[first], counts[0], counts[1], first, of_site, bins[0])

    def _bins_of(self, reads: Reads, strata: Integers) -> Integers:
        """The strata's edges are laid end to end, so that one search serves them all."""
        gap = 4 * _LARGEST_LLR
        edges = (self.edges + gap * np.arange(len(self.edges))[:, None]).ravel()
        own = strata.repeat(reads.depth)
        scores = self.score(reads).clip(-_LARGEST_LLR, _LARGEST_LLR)
        return edges.searchsorted(scores + gap * own) - own * (BINS - 1)

    def alone(self, separations: NDArray[np.uint8], llr: Singles) -> tuple[Singles, Singles]:
        """Two log-likelihood ratios for each read-site, without regard to its site's other reads.

        The first is for being modified as the table claims, and the second for being misaligned.
        """
        strata = self.borders.searchsorted(separations, "right")
        bins = self._bins_of(Reads(llr, np.ones(len(llr), np.int64)), strata)
        modified = np.einsum("sbe,se->sb", self.bins.modified @ self.errors, self.effect_weights())
        ratios = np.log(modified / (np.diff(self.below, prepend=0, append=1) + 1e-4))
        return ratios.astype(np.float32)[strata, bins], self.junk[strata, bins]

    def within_bins(self, reads: Reads, strata: Integers, bins: Integers) -> Singles:
        """How far each read's ratio lies from the middle of its bin, which the counts ignore."""
        edges = np.pad(self.edges, ((0, 0), (1, 1)), "edge") + np.r_[-2, [0] * (BINS - 1), 2]
        middles = ((edges[:, 1:] + edges[:, :-1]) / 2).astype(np.float32)
        return (self.score(reads) - middles[strata, bins]).clip(-2, 2)

    @cached_property
    def junk(self) -> Singles:
        """By stratum and bin, the log-likelihood ratio of the signal being misaligned.

        Such signal gives ratios around 0, and more widely so under a table with large shifts.
        """
        scores = (self.edges - _JUNK_MEAN) / self.halfway[:, None].clip(1)
        if_junk = np.diff(noise_below(scores), prepend=0, append=1)
        if_plain = np.diff(self.below, prepend=0, append=1)
        return np.log((if_junk + 1e-3) / (if_plain + 1e-3)).astype(np.float32)

    @cached_property
    def slopes(self) -> Floats:
        """For each stratum, what a unit of the latent score adds to the engine's ratio."""
        scores = ndtri(self.below) * np.hypot(1, self.spread)
        return np.ptp(self.edges, axis=1) / (np.ptp(scores, axis=1) + 1e-9)

    def position(self, binned: Binned) -> Position:
        """The one place where a control, or any other sample, informs the model."""
        is_covered = binned.control.sum(axis=1) > 0
        if not is_covered.any():
            return Position(is_covered, None, None)
        effects = self.artefact_effects[binned.strata]
        fractions = self.artefacts if self.control_fractions is None else self.control_fractions
        found = marginalise(
            self.bins, binned.strata, binned.control, self.errors, effects, effects, fractions
        )
        if self.control_fractions is not None:
            return Position(is_covered, found.by_error, None)
        seen = found.by_fraction * self.artefacts
        return Position(is_covered, found.by_error, seen / seen.sum(axis=1, keepdims=True))

    def sample_errors(
        self, position: Position, shift: Floats, extra: Floats, weights: Floats | None = None
    ) -> np.ndarray:
        """The prior of the sample's position error, by site, hypothesis and error.

        Each hypothesis has a shift that all sites share, and an SD that adds to their spread.
        With `weights`, they are mixed into one. Without a control, all sites have the same prior
        and the first axis has one entry.
        """

        def mixed(priors: Floats) -> Floats:
            return priors if weights is None else (weights @ priors)[:, None]

        alone = mixed(error_weights(shift, np.hypot(self.spread, extra), self.freedom)[None])
        if position.control_errors is None:
            return alone
        spread = np.hypot(self.run_spread, extra)
        steps = mixed(error_weights(ERRORS[:, None] + shift, spread, self.freedom))
        found = np.tensordot(position.control_errors, steps, 1)
        found[~position.is_covered] = alone
        return found

    def unmodified_fit(
        self, position: Position, by_error: np.ndarray, shift: Floats, extra: Floats
    ) -> Singles:
        """The likelihoods `by_error`, summed under `sample_errors`, by site and hypothesis.

        It serves for more hypotheses than `sample_errors` could hold in memory.
        """
        alone = error_weights(shift, np.hypot(self.spread, extra), self.freedom)
        found = by_error @ alone.T.astype(np.float32)
        if position.control_errors is None:
            return found
        # Only the step from the control's error to the sample's matters, so sum along diagonals.
        count, is_covered = len(ERRORS), position.is_covered
        padded = np.pad(by_error[is_covered], ((0, 0), (count - 1, count - 1)))
        windows = np.lib.stride_tricks.sliding_window_view(padded, count, axis=1)
        by_step = np.einsum("sde,se->sd", windows, position.control_errors[is_covered])
        steps = (ERRORS[1] - ERRORS[0]) * np.arange(1 - count, count)
        weights = error_weights(shift, np.hypot(self.run_spread, extra), self.freedom, steps)
        found[is_covered] = by_step @ weights.T.astype(np.float32)
        return found


def expected_counts(by_fraction: np.ndarray, weights: np.ndarray, prior: Floats) -> Floats:
    """The E step for a mixture: how many of the sites each of `FRACTIONS` accounts for."""
    return prior * ((weights / (by_fraction @ prior + 1e-300)) @ by_fraction)


def any_modification(llr: Singles, shares: Floats) -> Singles:
    """The log-likelihood ratio for carrying any of the modifications, which have these weights."""
    return llr[:, 0] if len(shares) == 1 else np.log(np.exp(llr) @ shares.astype(np.float32))


def fit_null(decoys: Sites, sites: Sites, shares: Floats, design: Design) -> Null:
    """Measure the null on the decoys.

    The real `sites` serve only to choose the strata, and to stand in if there are too few decoys.
    """
    null = _fit_bins(decoys, sites, shares, design)
    rows = np.flatnonzero(decoys.sample.depth + decoys.control.depth > 1)
    deep = decoys.take(rows[lottery(decoys.about["key"][rows]).argsort()[:_SITES_FITTED]])
    alone = deep.where(deep.sample.depth > 1).without_control()
    if len(alone):
        # The deep decoys may differ from the others, so they are described by bins of their own.
        own = _fit_bins(alone, sites, shares, design)
        for _ in range(3):
            own = _fit_position_errors(own, alone)
        null = replace(null, spread=own.spread, freedom=own.freedom, artefacts=own.artefacts)
    paired = deep.where((deep.sample.depth > 0) & (deep.control.depth > 0))
    return _fit_run_spread(null, paired) if len(paired) else null


def _fit_bins(decoys: Sites, sites: Sites, shares: Floats, design: Design) -> Null:
    """Each stratum has about as many of the sites, and its bins are quantiles of its decoys."""
    scores = any_modification(decoys.sample.llr, shares)
    count = int(np.clip(len(scores) // _STRATUM_READS, 1, _MOST_STRATA))
    separations = sites.about["separation"]
    borders = np.unique(np.quantile(separations, np.arange(1, count) / count))
    borders = borders[borders > separations.min()]
    of_decoy, of_site = (
        borders.searchsorted(one.about["separation"], "right").repeat(one.sample.depth)
        for one in (decoys, sites)
    )
    real = any_modification(sites.sample.llr, shares)
    edges, below, negative, mirrored = [], [], [], []
    for stratum in range(len(borders) + 1):
        own = scores[of_decoy == stratum]
        own = np.append(own, _ideal_decoys(real[of_site == stratum], _LEAST_DECOYS - len(own)))
        own = np.sort(own.clip(-_LARGEST_LLR, _LARGEST_LLR)).astype(float)
        highest = max(len(own) - 4, 0)  # the top bin needs a few decoys, or its weight is a guess
        edges.append(own[np.minimum((_QUANTILES * len(own)).astype(int), highest)])
        edges[-1] = edges[-1].clip(max=_LARGEST_LLR - 1e-3) + 1e-4
        below.append(own.searchsorted(edges[-1], "right").clip(0.5) / (len(own) + 1))
        negative.append((own.searchsorted(0) + 0.5) / (len(own) + 1))
        mirrored.append(np.bincount(edges[-1].searchsorted(-own), minlength=BINS) / len(own))
    return Null(
        shares,
        borders,
        np.array(edges),
        np.array(below),
        np.array(negative),
        np.array(mirrored),
        design,
    )


def _ideal_decoys(llr: Singles, count: int) -> Floats:
    """What a table without errors would give, as far as the size of these ratios tells.

    Two normal populations d SDs apart give ratios with a mean square of d² + d⁴/4.
    """
    squared = 2 * np.sqrt(1 + np.sum(llr.astype(float) ** 2) / max(len(llr), 1)) - 2 + 1e-3
    return np.sqrt(squared) * ndtri((np.arange(max(count, 0)) + 0.5) / max(count, 1)) - squared / 2


def unmodified_likelihoods(null: Null, strata: Integers, full: Singles) -> Singles:
    """From `likelihoods` to those by site, artefact fraction and position error."""
    effects = null.artefact_effects.astype(np.float32)[strata]
    summed = effects[:, None] @ full.reshape(len(full), len(EFFECTS), -1)
    return summed.reshape(-1, *full.shape[2:])


def _decoy_likelihoods(null: Null, binned: Binned) -> Singles:
    full = likelihoods(null.bins, binned.strata, binned.counts)
    return unmodified_likelihoods(null, binned.strata, full)


def _fit_position_errors(null: Null, decoys: Sites) -> Null:
    """The likeliest errors and then artefacts, under weak priors centred on the defaults."""
    binned, shapes = null.bin(decoys), list(product(_SPREADS, (3.0, 5.0, 10.0)))
    summed = _decoy_likelihoods(null, binned)
    errors = np.array([error_weights(0, *shape) for shape in shapes])
    fit = binned.weights @ np.log(null.artefacts @ summed @ errors.T)
    fit -= np.sum(2 * np.log(np.divide(shapes, [Null.spread, Null.freedom])) ** 2, axis=1)
    spread, freedom = shapes[fit.argmax()]
    by_fraction, artefacts = summed @ errors[fit.argmax()], null.artefacts
    for _ in range(EM_STEPS):
        counts = expected_counts(by_fraction, binned.weights, artefacts)
        counts += _PRIOR_SITES * _USUAL_ARTEFACTS
        artefacts = counts / counts.sum()
    return replace(null, spread=spread, freedom=freedom, artefacts=artefacts)


def _fit_run_spread(null: Null, decoys: Sites) -> Null:
    """How far the position errors differ between the sample and the control."""
    binned = null.bin(decoys)
    position = null.position(binned)
    summed = _decoy_likelihoods(null, binned)
    by_error = (position.artefacts(null.artefacts)[:, None] @ summed)[:, 0]
    by_site = replace(null, run_spread=0).unmodified_fit(position, by_error, 0 * _SPREADS, _SPREADS)
    fit = binned.weights @ np.log(by_site)
    fit -= 2 * np.log(_SPREADS / Null.run_spread) ** 2
    return replace(null, run_spread=_SPREADS[fit.argmax()])
