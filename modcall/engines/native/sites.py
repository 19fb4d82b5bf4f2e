"""From the fits of states to a log likelihood for each allele of each site.

Forward-backward takes the errors of neighbouring k-mers as independent. They are not: the baseline
drifts, and a drift looks like a modification. A Kalman filter over the residuals around a site,
run once for each of its alleles, corrects the odds for that.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from modcall.engines.native import scaling
from modcall.engines.native.forward_backward import MISFIT, POSTERIOR, PRECISION, WEIGHTED_RESIDUAL
from modcall.engines.native.model import Drift
from modcall.engines.native.states import (
    SHIFT,
    UNCERTAINTY,
    UNKNOWN_VARIANCE,
    VARIANCE,
    States,
    prior_odds,
)
from modcall.kernels import Indices, Integers, Singles, helper, inlined, lean_kernel
from modcall.simd import LN2, WIDTH, Vector, exp2, fill, load, log2, maximum, store

REACH = 6
"""K-mers on either side of a site's own whose residuals are taken into account."""
MEAN_SHIFT, MEAN_UNCERTAINTY = 4, 5
"""The columns that `split_by_allele` adds to those of a fit."""
USUAL_MISFIT = 0.11
"""The mean `MISFIT` of k-mers whose state is right."""

_PLAIN, _AROUND, _UNCERTAIN = range(3)


class Scores(NamedTuple):
    """A row for each site. Columns are the site's alleles, the unmodified base first."""

    log_likelihood: Singles
    plain: Singles
    """The log likelihood by forward-backward alone."""
    misfit: Singles
    """The mean misfit of the k-mers that hold the site; negative if the site has no score."""
    worst_misfit: Singles


@helper
def score_sites(
    states: States,
    fits: Singles,
    coarse: Singles,
    expected: Singles,
    sites: Integers,
    wanted: NDArray[np.bool_],
    letters: int,
    unit: float,
    model: Drift,
) -> Scores:
    """Score each allele of the wanted sites. `unit` is the read's typical variance of a level."""
    k = len(states.radix) - len(states.first) + 2
    by_allele, by_site = (
        np.zeros((2, len(sites), letters), np.float32),
        np.zeros((2, len(sites)), np.float32),
    )
    scores = Scores(by_allele[0], by_allele[1], by_site[0], by_site[1])
    lanes = np.zeros((2 * (k + 2 * REACH) + 3, WIDTH), np.float32)
    split = np.empty((letters, k, 6), np.float32)
    totals = np.zeros((len(states.first) + 2 * REACH, 4), np.float32)
    _score(states, fits, coarse, expected, sites, wanted, unit, model, lanes, split, totals, scores)
    return scores


@inlined
def split_by_allele(states: States, fits: Singles, site: int, split: Singles) -> None:
    """Sum the fits of a site's k-mers into `split[allele, k-mer]`. All but the first are means."""
    first, radix, values, _ = states
    k, alleles, run = split.shape[1], radix[site], 1  # `run` states in a row share an allele
    for j in range(k):
        start, end = first[site - k + 1 + j], first[site - k + 2 + j]
        run *= radix[site + j] if j else 1
        for allele in range(alleles):
            mass = np.float32(1e-30)
            precision = weighted = misfit = shift = unsure = np.float32(0)
            state, left = start + allele * run, run
            while state < end:
                fit, own = fits[np.uint64(state)], values[np.uint64(state)]
                mass, precision, weighted = (
                    mass + fit[POSTERIOR],
                    precision + fit[PRECISION],
                    weighted + fit[WEIGHTED_RESIDUAL],
                )
                shift, unsure = (
                    shift + fit[POSTERIOR] * own[SHIFT],
                    unsure + fit[POSTERIOR] * own[UNCERTAINTY],
                )
                misfit += fit[MISFIT]
                state, left = (
                    (state + 1, left - 1) if left > 1 else (state + 1 + (alleles - 1) * run, run)
                )
            sums, inverse = split[allele, j], np.float32(1) / mass
            sums[POSTERIOR], sums[PRECISION], sums[WEIGHTED_RESIDUAL] = (
                mass,
                precision * inverse,
                weighted * inverse,
            )
            sums[MISFIT], sums[MEAN_SHIFT] = misfit * inverse, shift * inverse
            sums[MEAN_UNCERTAINTY] = unsure * inverse


@inlined
def _sum_states(
    first: Indices, fits: Singles, coarse: Singles, kmer: int, model: Drift, sums: Singles
) -> None:
    """Sum a k-mer's fits over its states. Outside the tiles, use the coarse pass's residual."""
    at, one = np.uint64(kmer), np.float32(1)
    for state in range(first[at], first[np.uint64(kmer + 1)]):
        for column in range(4):
            sums[column] += fits[np.uint64(state), column]
    if sums[POSTERIOR] == 0:
        precision, gap = coarse[scaling.PRECISION, at], coarse[scaling.RESIDUAL, at]
        kept = one / (one + model.coarse_tail * precision * gap * gap)
        sums[POSTERIOR], sums[MISFIT] = coarse[scaling.ALIGNED, at], one - kept
        sums[PRECISION] = precision * kept * model.coarse_weight
        sums[WEIGHTED_RESIDUAL] = sums[PRECISION] * gap


@inlined
def filter_drift(lanes: Singles, steps: int, unit: float, model: Drift) -> Vector:
    """The log density of the residuals under drift, less that if they were independent.

    `lanes` has a row of precisions and a row of weighted residuals for each step.
    """
    a, b = model.slow_memory, model.fast_memory
    slow_prior, fast_prior = unit * model.slow_sd**2, unit * model.fast_sd**2
    slow = fast = covariance = ratio = fill(0)
    slow_variance, fast_variance, widening = fill(slow_prior), fill(fast_prior), fill(1)
    for step in range(steps):
        p, g = load(lanes, 2 * step * WIDTH) + 1e-9, load(lanes, (2 * step + 1) * WIDTH)
        surprise = g - p * (slow + fast)
        to_slow, to_fast = slow_variance + covariance, fast_variance + covariance
        width = model.private + p * (to_slow + to_fast)
        gain, widening = 1 / width, widening * width
        ratio += (g * g - surprise * surprise * gain) / p
        slow, fast = a * (slow + to_slow * surprise * gain), b * (fast + to_fast * surprise * gain)
        slow_variance = a * a * (slow_variance - to_slow * to_slow * p * gain) + slow_prior * (
            1 - a * a
        )
        fast_variance = b * b * (fast_variance - to_fast * to_fast * p * gain) + fast_prior * (
            1 - b * b
        )
        covariance = a * b * (covariance - to_slow * to_fast * p * gain)
    return 0.5 * (ratio - LN2 * log2(widening))


@lean_kernel
def _score(
    states: States,
    fits: Singles,
    coarse: Singles,
    expected: Singles,
    sites: Integers,
    wanted: NDArray[np.bool_],
    unit: float,
    model: Drift,
    lanes: Singles,
    split: Singles,
    totals: Singles,
    scores: Scores,
) -> None:
    """Each allele of each site takes a lane, and the filter runs whenever the lanes are full."""
    first, k = states.first, split.shape[1]
    kmers, steps = len(first) - 1, k + 2 * REACH
    n = summed = 0
    while n < len(sites):
        opening, used = n, 0
        while n < len(sites) and used + states.radix[sites[n]] <= WIDTH:
            start, alleles, n = sites[n] - k + 1, states.radix[sites[n]], n + 1
            scores.misfit[n - 1] = -1
            if not wanted[n - 1] or alleles < 2 or start < 0 or start + k > kmers:
                continue
            is_scored = True
            for kmer in range(start, start + k):
                is_scored &= (
                    coarse[scaling.ALIGNED, kmer] > 0
                    and expected[VARIANCE, kmer] < UNKNOWN_VARIANCE / 16
                )
            if not is_scored:
                continue
            around = seen = np.float32(0)
            for kmer in range(max(summed, start - REACH), min(start + k + REACH, kmers)):
                _sum_states(first, fits, coarse, kmer, model, totals[np.uint64(kmer + REACH)])
            summed = max(summed, start + k + REACH)
            for flank in range(2 * REACH):
                step = flank + (k if flank >= REACH else 0)
                sums = totals[np.uint64(start + step)]
                around, seen = around + sums[MISFIT], seen + sums[POSTERIOR]
                for lane in range(used, used + alleles):
                    lanes[2 * step, np.uint64(lane)] = sums[PRECISION]
                    lanes[2 * step + 1, np.uint64(lane)] = sums[WEIGHTED_RESIDUAL]
            split_by_allele(states, fits, start + k - 1, split)
            own = worst = np.float32(0)
            for j in range(k):
                misfit = np.float32(0)
                for allele in range(alleles):
                    sums, at = split[allele, j], np.uint64(used + allele)
                    lanes[2 * (REACH + j), at] = sums[PRECISION]
                    lanes[2 * (REACH + j) + 1, at] = sums[WEIGHTED_RESIDUAL]
                    misfit += sums[POSTERIOR] * sums[MISFIT]
                own, worst = own + misfit, max(worst, misfit)
            for allele in range(alleles):
                unsure = np.float32(0)
                for j in range(k):
                    added = split[allele, j, MEAN_UNCERTAINTY] - split[0, j, MEAN_UNCERTAINTY]
                    unsure += max(added, np.float32(0)) * split[0, j, PRECISION]
                prior = prior_odds(states, start + k - 1, allele)
                lanes[2 * steps + _PLAIN, used + allele] = split[allele, k // 2, POSTERIOR] / prior
                lanes[2 * steps + _AROUND, used + allele] = (around + own) / (seen + k)
                lanes[2 * steps + _UNCERTAIN, used + allele] = unsure / k
            scores.misfit[n - 1], scores.worst_misfit[n - 1] = own / k, worst
            used += alleles

        correction = model.drift_gain * filter_drift(lanes, steps, unit, model)
        plain, around, uncertain = (
            (2 * steps + _PLAIN) * WIDTH,
            (2 * steps + _AROUND) * WIDTH,
            (2 * steps + _UNCERTAIN) * WIDTH,
        )
        temper = exp2(
            model.caution * log2(USUAL_MISFIT / maximum(load(lanes, around), USUAL_MISFIT / 2))
        )
        store(lanes, plain, LN2 * log2(maximum(load(lanes, plain), 1e-30)))
        store(
            lanes,
            uncertain,
            correction - model.uncertainty_penalty * k * log2(1 + load(lanes, uncertain)),
        )
        store(lanes, around, temper)
        lane = 0
        for site in range(opening, n):
            for allele in range(states.radix[sites[site]] if scores.misfit[site] >= 0 else 0):
                score = scores.plain[site, allele] = lanes[2 * steps + _PLAIN, lane]
                score = model.gain * score + lanes[2 * steps + _UNCERTAIN, lane]
                scores.log_likelihood[site, allele], lane = (
                    lanes[2 * steps + _AROUND, lane] * score,
                    lane + 1,
                )
