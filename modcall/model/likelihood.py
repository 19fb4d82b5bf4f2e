"""The likelihood of a site's reads, over a grid of its three unknowns.

A read's evidence is a bin of its log-likelihood ratio. The bins cut a latent score, which is

    position error + state × effect + logistic noise with an SD of 1

where the state is 1 in a modified read. The unknowns are the position error, the effect, and the
fraction of reads that are modified.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from modcall.kernels import Integers, Singles, lean_kernel
from modcall.simd import LN2, WIDTH, exp2, fill, highest, load, log, maximum, store, total

ERRORS = 0.2 * (np.arange(2 * WIDTH) - 11)
EFFECTS = np.array([0.5, 1.0, 1.6, 2.3, 3.1, 4.0, 5.3, 7.2])
FRACTIONS = np.sin(np.linspace(0, np.pi / 2, WIDTH)) ** 2
"""The grids of the three unknowns. The fractions are spaced so that a binomial likelihood is
about equally wide everywhere."""

MOST_READS = 300
"""However deep a site is, its likelihood counts for fewer reads than this. No model of the noise
is right in enough detail to be trusted further (the coarsened posterior of Miller and Dunson)."""

_WIDENING = 0.1
"""Each unit of effect adds this much to the noise of a modified read."""
_LEAST_PROBABILITY = 1e-5  # of any bin, so that no single read can rule anything out


def noise_below(scores: np.ndarray) -> np.ndarray:
    """The distribution function of logistic noise with an SD of 1."""
    return expit(scores * (np.pi / np.sqrt(3)))


def scores_below(cuts: np.ndarray) -> np.ndarray:
    """The probability of a latent score below each cut, with two new last axes: the effect, which
    is first 0 and then each of `EFFECTS`, and the position error."""
    effects = np.append(0, EFFECTS)[:, None]
    return noise_below((cuts[..., None, None] - effects - ERRORS) / (1 + _WIDENING * effects))


class BinProbabilities(NamedTuple):
    """The first two axes of each array are the stratum of the site and the bin of the read."""

    unmodified: Singles
    """By position error."""
    modified: Singles
    """By effect and position error."""
    log_mixture: Singles
    """By effect, fraction and position error."""

    @classmethod
    def between(cls, cuts: np.ndarray, halfway: np.ndarray, lost: np.ndarray) -> "BinProbabilities":
        """`cuts` has a row for each stratum: the latent scores at which its bins meet.

        A fraction `lost` of its reads say nothing: their scores are noise about `halfway`.
        """
        below = scores_below(cuts)
        below += lost[..., None, None] * (noise_below(cuts - halfway)[..., None, None] - below)
        inside = np.diff(below, axis=1, prepend=0, append=1).astype(np.float32) + _LEAST_PROBABILITY
        unmodified, modified = inside[:, :, 0].copy(), inside[:, :, 1:].copy()
        fractions = FRACTIONS[:, None].astype(np.float32)
        mixture = fractions * modified[:, :, :, None]
        mixture += (1 - fractions) * unmodified[:, :, None, None]
        return cls(unmodified, modified, np.log(mixture))


def coarsened(counts: Singles) -> Singles:
    """Counts of reads, scaled to what each site is trusted for."""
    return counts / (1 + (counts.sum(axis=1, keepdims=True) - 1).clip(0) / np.float32(MOST_READS))


def likelihoods(bins: BinProbabilities, strata: Integers, counts: Singles) -> Singles:
    """The likelihood by site, effect, fraction and position error; each site's largest is 1.

    `counts` has a row for each site, with its number of reads in each bin.
    """
    tables = bins.log_mixture.reshape(*bins.log_mixture.shape[:2], -1)
    found = np.empty((len(counts), tables.shape[2]), np.float32)
    for stratum, table in enumerate(tables):
        found[strata == stratum] = coarsened(counts[strata == stratum]) @ table
    found -= found.max(axis=1, keepdims=True)
    return np.exp(found.clip(-50, out=found), out=found).reshape(-1, *bins.log_mixture.shape[2:])


class Marginals(NamedTuple):
    """A row for each site."""

    by_fraction: Singles
    """The likelihood, with the effect and the position error summed out."""
    by_artefact: Singles
    """The same, if it is an artefact that moves the reads."""
    by_error: Singles
    """The posterior of the position error."""
    llr: Singles
    """For a read in each occupied bin, the log-likelihood ratio of being modified, given what the
    site's other reads say of the position error and the effect."""


def marginalise(
    bins: BinProbabilities,
    strata: Integers,
    counts: Singles,
    errors: np.ndarray,
    effects: np.ndarray,
    artefact_effects: np.ndarray,
    fractions: np.ndarray,
) -> Marginals:
    """Sums of `likelihoods`, without holding them all. The last four are each site's priors."""
    count = len(counts)
    priors = (
        np.array(np.broadcast_to(prior, (count, prior.shape[-1])), np.float32, order="C")
        for prior in (errors, effects, artefact_effects, fractions)
    )
    widths = len(FRACTIONS), len(FRACTIONS), len(ERRORS), counts.shape[1]
    found = Marginals(*(np.ones((count, width), np.float32) for width in widths))
    scratch = np.empty(bins.log_mixture[0, 0].size + len(EFFECTS) * 2 * WIDTH, np.float32)
    grid = FRACTIONS.astype(np.float32)
    observed = strata.astype(np.int64), coarsened(counts)
    arguments: list[np.ndarray] = [*bins, *observed, *priors, grid, scratch, *found]
    _marginalise(*arguments)
    np.log(found.llr, out=found.llr)
    return found


@lean_kernel
def _marginalise(
    unmodified: Singles,
    modified: Singles,
    log_mixture: Singles,
    strata: Integers,
    counts: Singles,
    errors: Singles,
    effects: Singles,
    artefact_effects: Singles,
    fractions: Singles,
    grid: Singles,
    scratch: Singles,
    by_fraction: Singles,
    by_artefact: Singles,
    by_error: Singles,
    ratios: Singles,
) -> None:
    """The position errors fill two vectors. `scratch` holds a site's log-likelihoods, and after
    them its posterior by effect and position error."""
    bins, size, row = counts.shape[1], log_mixture[0, 0].size, 2 * WIDTH
    for site in range(len(counts)):
        first_bin, kept, top = strata[site] * bins, np.float32(0), fill(0)
        for number in range(bins):
            if counts[site, number] > 0:
                at, top = (first_bin + number) * size, fill(-1e30)
                for i in range(0, size, WIDTH):
                    earlier = load(scratch, i) if kept else fill(0)
                    value = earlier + counts[site, number] * load(log_mixture, at + i)
                    store(scratch, i, value)
                    top = maximum(top, value)
                kept = np.float32(1)
        if not kept:
            scratch[:] = 0
        peak = highest(top)
        prior_low, prior_high = load(errors, site * row), load(errors, site * row + WIDTH)

        scratch[size:] = 0
        mass = mean_fraction = np.float32(0)
        for point in range(WIDTH):
            summed = as_artefact = fill(0)
            for effect in range(effects.shape[1]):
                at, to = (effect * WIDTH + point) * row, size + effect * row
                low = exp2(maximum((load(scratch, at) - peak) * (1 / LN2), -70))
                high = exp2(maximum((load(scratch, at + WIDTH) - peak) * (1 / LN2), -70))
                low, high = low * prior_low, high * prior_high
                as_artefact += (low + high) * artefact_effects[site, effect]
                low, high = low * effects[site, effect], high * effects[site, effect]
                summed += low + high
                weight = fractions[site, point]
                store(scratch, to, load(scratch, to) + low * weight)
                store(scratch, to + WIDTH, load(scratch, to + WIDTH) + high * weight)
            by_fraction[site, point], by_artefact[site, point] = total(summed), total(as_artefact)
            mass += by_fraction[site, point] * fractions[site, point]
            mean_fraction += by_fraction[site, point] * fractions[site, point] * grid[point]
        mean_fraction /= mass

        for half in range(0, row, WIDTH):
            summed = fill(0)
            for effect in range(effects.shape[1]):
                summed += load(scratch, size + effect * row + half)
            store(by_error, site * row + half, summed * (1 / mass))
        for number in range(bins):
            if counts[site, number] > 0:
                if_modified = if_not = fill(0)
                for i in range(0, effects.shape[1] * row, WIDTH):
                    plain = load(unmodified, (first_bin + number) * row + i % row)
                    shifted = load(modified, (first_bin + number) * effects.shape[1] * row + i)
                    # Dividing by the read's own likelihood leaves the posterior of the other reads.
                    others = load(scratch, size + i) / (plain + mean_fraction * (shifted - plain))
                    if_modified, if_not = if_modified + others * shifted, if_not + others * plain
                ratios[site, number] = total(if_modified) / total(if_not)


PREVALENCES = 1 / (1 + np.exp(-np.linspace(-8.5, 6, 2 * WIDTH)))
"""Values for the fraction of a group's sites that are modified at all."""


def prevalence_curves(
    ratios: np.ndarray, weights: np.ndarray, groups: Integers, count: int
) -> Singles:
    """The log-likelihood of each of `PREVALENCES` against 0, summed over each group's sites.

    `ratios` has a row for each site: its Bayes factors for being modified, under any number of
    hypotheses. The result is by group, hypothesis and prevalence.
    """
    curves = np.zeros((count, ratios.shape[1], 2 * WIDTH), np.float32)
    ratios = np.ascontiguousarray(ratios.clip(0, 1e20), np.float32)
    grid = PREVALENCES.astype(np.float32)
    _add_curves(ratios, weights.astype(np.float32), groups.astype(np.int64), grid, curves)
    return curves


@lean_kernel
def _add_curves(
    ratios: Singles, weights: Singles, groups: Integers, grid: Singles, curves: Singles
) -> None:
    for site in range(len(ratios)):
        for hypothesis in range(ratios.shape[1]):
            at = (groups[site] * ratios.shape[1] + hypothesis) * 2 * WIDTH
            for half in range(0, 2 * WIDTH, WIDTH):
                mixed = 1 + load(grid, half) * (ratios[site, hypothesis] - 1)
                store(curves, at + half, load(curves, at + half) + weights[site] * log(mixed))
