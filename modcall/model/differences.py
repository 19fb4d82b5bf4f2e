"""The difference in modified fraction between two conditions, at a site or over a region.

1. `Scorer.score` pools all samples' reads at a site, whatever their condition, and finds the
   position's error and effect from them. That gives each read the score that best measures a change
   of fraction there. The position's error is in every sample's scores alike, and so cancels.
2. The mean score of a sample varies for three reasons: the draw of its reads, its run's error at
   the position, and the biology of the replicate. `fit_variation` learns a prior for the size of
   the last two, from decoy sites and from the replicates at all sites.
3. `test_differences` compares the conditions. It sums over the posterior of those sizes at each
   site, as a moderated t test does, and scales the result to a difference of fractions.
"""

from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_ndtr, logsumexp, ndtr, softmax

from modcall.kernels import Integers, Singles
from modcall.model.likelihood import FRACTIONS, likelihoods
from modcall.model.null import BINS, EM_STEPS, Floats, Null, error_weights
from modcall.model.sites import Sites

Flags = NDArray[np.bool_]

RUN_SPREADS = np.array([0, 0.06, 0.12, 0.2, 0.35, 0.6])
"""Values for the SD of one run's error at a position, in units of the noise."""
DISPERSIONS = np.array([0, 0.01, 0.03, 0.09, 0.27])
"""Values for the variance of a replicate's fraction f, as a multiple of f(1 - f)."""
_USUAL_RUNS = np.array([0.2, 0.25, 0.25, 0.22, 0.075, 0.005])
_USUAL_DISPERSIONS = np.array([0.4, 0.3, 0.2, 0.09, 0.01])
_PRIOR_SITES = 10
"""Every prior that is learned starts from the usual one, which counts for so many sites."""
_STRENGTHS = np.array([0.5, 0.7, 1.0, 1.4, 2.0])
_SITES_AT_ONCE = 256
_LEAST_INFORMATION = 0.02


class Piles(NamedTuple):
    """The reads of all samples at some sites."""

    sites: Sites
    owners: Integers
    """For each read-site, the number of its sample."""


class Means(NamedTuple):
    """What a test needs of each site or region. The first two have a column for each sample."""

    scores: Floats
    """The mean score of the sample's reads."""
    reads: Floats
    variance: Floats
    """Of one read's score."""
    inflation: Floats
    """The factor on that variance at which a normal tail is as heavy as the true one."""
    sensitivity: Floats
    """The variance that a mean score gains from run errors with an SD of 1 at each position."""
    drift: Floats
    """The change of a mean score if the run's error is 1 at every position."""
    information: Floats
    """The change of a mean score from no read modified to all."""
    uncertainty: Floats
    """The SD of the log of `information`."""
    fraction: Floats
    """Halfway between the two conditions."""

    def take(self, rows: Integers | Flags | slice) -> "Means":
        return Means(*(column[rows] for column in self))

    @classmethod
    def join(cls, parts: "list[Means]") -> "Means":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


def _usual_fractions() -> Floats:
    """Over the fractions in A and in B: equal at half of the sites, and often 0 or 1."""
    either = 0.4 / len(FRACTIONS) + 0.4 * (FRACTIONS == 0) + 0.2 * (FRACTIONS == 1)
    return (np.diag(either) + np.outer(either, either)) / 2


@dataclass(frozen=True)
class Scorer:
    null: Null
    is_b: Flags
    """For each sample, whether it is of condition B."""
    effects: Floats
    """By stratum, the prior over `EFFECTS`."""
    fractions: Floats
    """The prior of the fractions in A and in B, over `FRACTIONS` twice."""

    @classmethod
    def fit(cls, null: Null, is_b: Flags, piles: Piles) -> Self:
        """Learn both priors from a random sample of the sites, by expectation-maximisation."""
        usual, options = _usual_fractions(), null.effect_weights(_STRENGTHS)
        scorer = cls(null, is_b, null.effect_weights(), usual)
        strata, counts, _ = scorer._count(piles)
        parts = []
        for own in _chunks(len(strata)):
            in_a, in_b = scorer._likelihoods(strata[own], counts[own])
            joint = ((in_a * scorer._errors) @ in_b.swapaxes(2, 3)).reshape(*in_a.shape[:2], -1)
            parts.append(options[:, strata[own]].swapaxes(0, 1).astype(np.float32) @ joint)
        joint = np.concatenate(parts)
        joint = joint / (joint.max(axis=(1, 2), keepdims=True) + 1e-35) + np.float32(1e-20)
        usual_strengths = softmax(-0.5 * (np.log(_STRENGTHS) / null.effect_spread) ** 2)
        strengths, fractions = _fit_priors(joint, usual_strengths, usual.ravel())
        effects = np.tensordot(strengths, options, 1)
        return replace(scorer, effects=effects, fractions=fractions.reshape(usual.shape))

    def score(self, piles: Piles) -> tuple[Means, Floats]:
        """Each site's means, and each read-site's score. A site's scores add up to 0."""
        strata, counts, bins = self._count(piles)
        parts = [self._score(strata[own], counts[own]) for own in _chunks(len(strata))]
        by_bin = np.concatenate([scores for _, scores in parts])
        return Means.join([means for means, _ in parts]), by_bin[piles.sites.sample.site, bins]

    @property
    def _errors(self) -> Singles:
        return error_weights(0, self.null.spread, self.null.freedom).astype(np.float32)

    def _count(self, piles: Piles) -> tuple[Integers, Singles, Integers]:
        """Each site's stratum; its reads by sample and bin; and each read-site's bin."""
        binned, shape = self.null.bin(piles.sites), (len(piles.sites), len(self.is_b), BINS)
        cells = np.ravel_multi_index((piles.sites.sample.site, piles.owners, binned.bins), shape)
        counts = np.bincount(cells, minlength=np.prod(shape)).reshape(shape).astype(np.float32)
        return binned.strata[binned.of_site], counts, binned.bins

    def _likelihoods(self, strata: Integers, counts: Singles) -> list[Singles]:
        """Those of A's reads and of B's, by site, effect, fraction and position error."""
        sides = (counts[:, side].sum(axis=1) for side in (~self.is_b, self.is_b))
        # The floor keeps products of two out of the range in which arithmetic is slow.
        return [likelihoods(self.null.bins, strata, own).clip(1e-12) for own in sides]

    def _densities(self, strata: Integers, shares: Floats) -> Floats:
        """The share of a site's reads that an error of 1 SD would carry across each edge of a bin.

        It is measured on the reads in the bins beside the edge, so it holds if the model is wrong.
        """
        widths = np.diff(self.null.edges) / (self.null.slopes[:, None] + 1e-9)
        widths, inner = (np.pad(one, ((0, 0), (1, 1))) for one in (widths, shares[:, 1:-1]))
        return (inner[:, 1:] + inner[:, :-1]) / (widths[:, 1:] + widths[:, :-1]).clip(0.1)[strata]

    def _score(self, strata: Integers, counts: Singles) -> tuple[Means, Floats]:
        bins, pooled, reads = self.null.bins, counts.sum(axis=1), counts.sum(axis=2)
        plain = bins.unmodified[strata][:, :, None]
        change = (bins.modified[strata] - plain).reshape(len(strata), BINS, -1)
        prior = self.effects.astype(np.float32)[strata][:, :, None] * self._errors

        # The scores must not depend on which condition a read is of, or the test would be biased.
        blind = likelihoods(bins, strata, pooled)
        fraction = _normalised(np.einsum("sdfe,sde->sf", blind, prior)) @ FRACTIONS
        posterior = _normalised(blind.sum(axis=2) * prior)
        expected_change = (change @ posterior.reshape(len(strata), -1, 1))[..., 0]
        expected = (plain[:, :, 0] @ posterior.sum(axis=1)[..., None])[..., 0]
        scores = expected_change / (expected + fraction.clip(0.25, 0.75)[:, None] * expected_change)
        depth = pooled.sum(axis=1, dtype=float)
        shares = pooled / depth[:, None]
        scores -= np.sum(shares * scores, axis=1, keepdims=True)

        response = (scores.astype(np.float32)[:, None] @ change).reshape(posterior.shape)
        drift = np.sum(np.diff(scores) * self._densities(strata, shares), axis=1)

        # The size of a difference is known better if each condition has a fraction of its own.
        in_a, in_b = self._likelihoods(strata, counts)
        given_b, given_a = (
            one.astype(np.float32) @ other
            for one, other in ((self.fractions, in_b), (self.fractions.T, in_a))
        )
        given_b *= in_a
        given_a *= in_b
        middle = _normalised(np.einsum("sdfe,sde->sf", given_a + given_b, prior)) @ FRACTIONS
        posterior = _normalised(given_b.sum(axis=2) * prior)
        logs = np.log(response.clip(_LEAST_INFORMATION))
        log_information = np.sum(posterior * logs, axis=(1, 2))
        spread = np.sum(posterior * (logs - log_information[:, None, None]) ** 2, axis=(1, 2))

        sums = (counts @ scores[..., None])[..., 0]
        in_b_side = reads[:, self.is_b].sum(axis=1), sums[:, self.is_b].sum(axis=1)
        means = Means(
            scores=sums / reads.clip(1),
            reads=reads.astype(float),
            variance=np.sum(pooled * scores**2, axis=1) / (depth - 1).clip(1) + 1e-9,
            inflation=_tail_inflation(scores, shares, depth, *in_b_side),
            sensitivity=drift**2,
            drift=drift,
            information=np.exp(log_information),
            uncertainty=np.sqrt(spread),
            fraction=middle,
        )
        return means, scores


def _tail_inflation(
    scores: Floats, shares: Floats, reads: Floats, reads_b: Floats, sum_b: Floats
) -> Floats:
    """One outlying read among a few is far likelier than a normal distribution says.

    Each row has scores with a mean of 0, and the share of the reads that has each. The saddlepoint
    of the contrast's distribution is sought on a grid, which can only make the tail heavier.
    """
    share_b = (reads_b / reads)[:, None, None]
    variance = reads_b * (1 - reads_b / reads) * np.sum(shares * scores**2, axis=1) + 1e-12
    tilts = (sum_b / variance)[:, None] * 0.7 ** np.arange(8)
    tilted = tilts[..., None] * scores[:, None]
    cumulants = sum(
        count[:, None] * np.log(np.exp((weight * tilted).clip(max=50)) @ shares[..., None])[..., 0]
        for count, weight in ((reads_b, 1 - share_b), (reads - reads_b, -share_b))
    )
    deviance = 2 * np.max(tilts * sum_b[:, None] - cumulants, axis=1)
    return np.maximum(sum_b**2 / variance / deviance.clip(1e-3), 1)


READ_SUM = np.dtype(
    [
        *(("read", "u8"), ("sample", "i8")),
        *((name, "f8") for name in ("sites", "score", "response", "drift", "sensitivity")),
        *((name, "f8") for name in ("information", "uncertainty", "fraction")),
    ]
)
"""Sums over the sites that one read has in a region. Such rows add up."""


def read_terms(means: Means, scores: Floats, piles: Piles, is_b: Flags) -> NDArray[np.void]:
    """A `READ_SUM` for each read-site, with all but its `read` filled in."""
    site, terms = piles.sites.sample.site, np.zeros(len(scores), READ_SUM)
    share_b = means.reads[:, is_b].sum(axis=1) / means.reads.sum(axis=1)
    terms["sample"], terms["sites"], terms["score"] = piles.owners, 1, scores
    for name in ("drift", "information", "uncertainty", "fraction"):
        terms[name] = getattr(means, name)[site]
    terms["response"] = terms["information"] * (is_b[piles.owners] - share_b[site])
    terms["sensitivity"] = (means.sensitivity * means.reads.sum(axis=1))[site]
    return terms


def add_by_read(terms: NDArray[np.void]) -> NDArray[np.void]:
    _, first, read = np.unique(terms["read"], return_index=True, return_inverse=True)
    sums = terms[first]
    for name in (READ_SUM.names or ())[2:]:
        sums[name] = np.bincount(read, terms[name])
    return sums


def region_means(sums: NDArray[np.void], is_b: Flags) -> Means:
    """One row, from the sums of a region's reads. A molecule's sites are not independent, so the
    read is the unit that is drawn."""
    sites, squares, scores = (
        np.bincount(sums["sample"], values, len(is_b))
        for values in (sums["sites"], sums["sites"] ** 2, sums["score"])
    )
    total, count, of_b = sites.sum(), len(sums), is_b[sums["sample"]]
    responses = [sums["response"][side].sum() / sums["sites"][side].sum() for side in (~of_b, of_b)]
    totals = np.array([[count], [of_b.sum()], [sums["score"][of_b].sum()]])
    row = Means(
        scores=scores / sites.clip(1),
        reads=sites**2 / squares.clip(1),
        variance=np.sum(sums["score"] ** 2) / squares.sum() * count / (count - 1) + 1e-9,
        inflation=_tail_inflation(sums["score"][None], np.full((1, count), 1 / count), *totals)[0],
        sensitivity=sums["sensitivity"].sum() / total**2,
        drift=sums["drift"].sum() / total,
        information=responses[1] - responses[0],
        # The errors of the sites' effects average out only in part, as they share a prior.
        uncertainty=sums["uncertainty"].sum() / total / 2,
        fraction=sums["fraction"].sum() / total,
    )
    return Means(*(np.array([value]) for value in row))


class Variation(NamedTuple):
    """How much samples differ where their conditions do not."""

    runs: Floats
    """The prior over `RUN_SPREADS`."""
    dispersions: Floats
    """The prior over `DISPERSIONS`."""
    batch: float = 0.0
    """The SD at a position of the error that one condition's samples share against the other's."""
    offset: float = 0.0
    """Such an error that all positions share."""

    @property
    def run_spread(self) -> float:
        return float(np.sqrt(self.runs @ RUN_SPREADS**2))

    @property
    def dispersion(self) -> float:
        return float(self.dispersions @ DISPERSIONS)

    @property
    def prior(self) -> Floats:
        return np.outer(self.runs, self.dispersions).ravel()


_RUN_VARIANCE, _DISPERSION = np.array([*product(RUN_SPREADS**2, DISPERSIONS)]).T


def fit_variation(sites: Means, decoys: Means | None, is_b: Flags) -> Variation:
    """Without replicates the dispersion is taken as 0, and without decoys run errors as usual."""
    runs, shape = _USUAL_RUNS, (-1, len(RUN_SPREADS), len(DISPERSIONS))
    dispersions = (DISPERSIONS == 0).astype(float)
    if decoys:
        fits = softmax(_residual_fits(decoys, [np.ones_like(is_b)]).reshape(shape)[..., :1], 1)
        runs, _ = _fit_priors(fits, runs, np.ones(1))
    variation = Variation(runs, dispersions)
    if decoys:
        contrast, variances, _ = _contrast(decoys, is_b, variation)
        weights = 1 / (variances @ variation.prior)
        offset = np.sum(weights * decoys.drift * contrast) / (weights @ decoys.drift**2 + 1e-9)
        batches = np.arange(0, 0.8, 0.025)
        fit = []
        for batch in batches:
            total = variances + (batch**2 * decoys.sensitivity)[:, None]
            density = -0.5 * (np.log(total) + contrast[:, None] ** 2 / total)
            fit.append(logsumexp(density, axis=1, b=variation.prior).sum())
        variation = variation._replace(batch=float(batches[np.argmax(fit)]), offset=float(offset))
    if len(is_b) == 2:
        return variation
    fits = softmax(_residual_fits(sites, [~is_b, is_b]), 1).reshape(shape)
    if decoys:
        _, dispersions = _fit_priors((runs @ fits)[:, None], np.ones(1), _USUAL_DISPERSIONS)
    else:
        runs, dispersions = _fit_priors(fits, runs, _USUAL_DISPERSIONS)
    return variation._replace(runs=runs, dispersions=dispersions)


def _fit_priors(fits: np.ndarray, *usual: Floats) -> tuple[Floats, Floats]:
    """Independent priors for the last two axes of these likelihoods, which have a row a site."""
    first, second = usual
    for _ in range(EM_STEPS):
        by_first = fits @ second.astype(fits.dtype)
        weights = 1 / (by_first @ first + 1e-30)
        by_second = first.astype(fits.dtype) @ fits
        first, second = (
            (prior * (weights @ own) + _PRIOR_SITES * start) / (len(fits) + _PRIOR_SITES)
            for prior, own, start in zip((first, second), (by_first, by_second), usual, strict=True)
        )
    return first / first.sum(), second / second.sum()


def _between_samples(means: Means) -> Floats:
    """By site and pair of sizes, the variance of a sample's mean score at endless depth."""
    fraction = means.fraction.clip(0.02, 0.98)
    biological = means.information**2 * fraction * (1 - fraction)
    return np.outer(means.sensitivity, _RUN_VARIANCE) + np.outer(biological, _DISPERSION)


def _precisions(means: Means, between: Floats) -> Floats:
    """By site, sample and pair of sizes. It is 0 for a sample without reads."""
    reads = means.reads[..., None]
    return reads / (means.variance[:, None, None] + reads * between[:, None])


def _residual_fits(means: Means, groups: list[Flags]) -> Floats:
    """By site and pair of sizes, the restricted log-likelihood of the scatter within the groups."""
    precisions, fits = _precisions(means, _between_samples(means)), 0.0
    for group in groups:
        weights, scores = precisions[:, group], means.scores[:, group, None]
        total = weights.sum(axis=1)
        residuals = scores - (np.sum(weights * scores, axis=1) / total)[:, None]
        each = np.log(np.where(weights > 0, weights, 1)) - weights * residuals**2
        fits = fits + 0.5 * (each.sum(axis=1) - np.log(total))
    return np.asarray(fits)


def _contrast(means: Means, is_b: Flags, variation: Variation) -> tuple[Floats, Floats, Floats]:
    """B's mean score less A's; its variance for each pair of sizes; and the mean of the two."""
    between = _between_samples(means)
    weights = _precisions(means, between @ variation.prior[:, None])[..., 0]
    for side in (~is_b, is_b):
        weights[:, side] /= weights[:, side].sum(axis=1, keepdims=True)
    sampling = means.variance * means.inflation * np.sum(weights**2 / means.reads.clip(1), axis=1)
    shared = variation.batch**2 * means.sensitivity + (variation.offset * means.drift) ** 2
    variances = (sampling + shared)[:, None] + np.sum(weights**2, axis=1)[:, None] * between
    weighted = weights * means.scores
    return weighted @ np.where(is_b, 1, -1), variances, weighted.sum(axis=1) / 2


DIFFERENCE = np.dtype(
    [(name, "f8") for name in ("fraction_a", "fraction_b", "difference", "low", "high", "score")]
)
"""The difference is B less A, with its 95% interval. The score is minus log10 of the p-value."""


def test_differences(means: Means, is_b: Flags, variation: Variation) -> NDArray[np.void]:
    """Each row needs reads of both conditions. The interval holds 0 just if p is above 0.05."""
    parts = (_test(means.take(own), is_b, variation) for own in _chunks(len(means.scores)))
    return np.concatenate([np.zeros(0, DIFFERENCE), *parts])


def _test(means: Means, is_b: Flags, variation: Variation) -> NDArray[np.void]:
    contrast, variances, _ = _contrast(means, is_b, variation)
    posterior = softmax(_residual_fits(means, [~is_b, is_b]) + np.log(variation.prior + 1e-300), 1)
    errors = np.sqrt(variances)
    log_p = logsumexp(log_ndtr(-abs(contrast)[:, None] / errors), axis=1, b=2 * posterior)
    low, high = 1.96 * errors.min(axis=1), 1.96 * errors.max(axis=1)
    for _ in range(10):
        margin = np.sqrt(low * high)
        is_short = np.sum(posterior * ndtr(-margin[:, None] / errors), axis=1) > 0.025
        low, high = np.where(is_short, margin, low), np.where(is_short, high, margin)
    size, margin = abs(contrast) / means.information, margin / means.information
    # Fieller's interval for a ratio: the size is less certain than whether it is 0.
    doubt = np.minimum(1.96 * means.uncertainty, 0.7) ** 2
    reach = np.sqrt(doubt * size**2 + (1 - doubt) * margin**2)
    ends = np.sign(contrast + 1e-300) * (size + np.array([[-1], [1]]) * reach) / (1 - doubt)

    found = np.empty(len(contrast), DIFFERENCE)
    found["difference"] = difference = (contrast / means.information).clip(-1, 1)
    found["low"], found["high"] = np.sort(ends, axis=0).clip(-1, 1)
    middle = means.fraction.clip(abs(difference) / 2, 1 - abs(difference) / 2)
    found["fraction_a"], found["fraction_b"] = middle - difference / 2, middle + difference / 2
    found["score"] = (-log_p / np.log(10)).clip(0, 300)
    return found


def sample_fractions(means: Means, is_b: Flags, variation: Variation) -> Floats:
    """By site and sample, a rough fraction from that sample's own reads; NaN if it has none."""
    centred = means.scores - _contrast(means, is_b, variation)[2][:, None]
    fractions = means.fraction[:, None] + centred / means.information[:, None]
    return np.where(means.reads > 0, fractions.clip(0, 1), np.nan)


def _normalised(weights: np.ndarray) -> np.ndarray:
    total = weights.reshape(len(weights), -1).sum(axis=1) + np.float32(1e-37)
    return weights / total.reshape(-1, *[1] * (weights.ndim - 1))


def _chunks(count: int) -> list[slice]:
    return [slice(start, start + _SITES_AT_ONCE) for start in range(0, count, _SITES_AT_ONCE)]
