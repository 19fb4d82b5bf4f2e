"""Scoring what a modification does to the noise, the dwell, and the levels beyond its k-mers."""

import numpy as np

from modcall.chemistry.bases import Codes
from modcall.engines.native.sites import Scores
from modcall.engines.native.states import States, prior_odds
from modcall.kernels import Integers, Singles, lean_kernel
from modcall.simd import WIDTH, clip, fill, load, store, total
from modcall.tables.table import EFFECT_REACH, KmerTable

_SPAN = 2 * EFFECT_REACH
_MEAN, _LINEAR, _SQUARE = range(3)
_LARGEST_Z = 3.0
_SLIGHT = 0.04  # the fraction of the effects' summed squares that may lie beyond each end of a span


def flatten_effects(table: KmerTable) -> tuple[Singles, Singles]:
    """The terms of each letter's log-likelihood ratio, which is quadratic in the residuals.

    Returns weights by letter, feature, term and offset in pore order, and each letter's constant.
    """
    weights = np.zeros((table.letters, 3, 3, _SPAN), np.float32)
    constants = np.zeros(table.letters, np.float32)
    order = slice(None, None, -1 if table.chemistry.molecule == "rna" else 1)
    for letter, effects in enumerate(table.effects, 4):
        mean, variance = effects.mean[:, order], 1 + effects.uncertainty[:, order] ** 2
        weights[letter] = np.stack([mean, mean / variance, (1 - 1 / variance) / 2], axis=1)
        constants[letter] = -np.sum(mean**2 / variance + np.log(variance)) / 2
    return weights, constants


def span_of_effects(weights: Singles) -> tuple[int, int]:
    """The first and last offsets at which the effects are large enough to need the fine pass."""
    held = (weights[:, :, _MEAN] ** 2).sum(axis=(0, 1)).cumsum()
    first, last = held.searchsorted(held[-1] * np.array([_SLIGHT, 1 - _SLIGHT])).tolist()
    return (first, last) if held[-1] else (EFFECT_REACH, EFFECT_REACH)


def add_effects(
    z: Singles,
    offset: int,
    bases: Codes,
    sites: Integers,
    states: States,
    alleles: Integers,
    effects: tuple[Singles, Singles],
    scores: Scores,
) -> None:
    """Add the evidence of the effects to `scores.log_likelihood`.

    `z` has the k-mers' standardised residuals. A site's effects start `offset` k-mers before it.
    """
    margin = _SPAN + WIDTH
    rows = np.zeros((4, z.shape[1] + 2 * margin), np.float32)
    rows[:3, margin:-margin], rows[3, margin:-margin] = z, z[2] != 0
    probabilities = np.zeros_like(scores.plain)
    _add(rows, margin - offset, bases, sites, states, alleles, *effects, probabilities, scores)


@lean_kernel
def _add(
    rows: Singles,
    origin: int,
    bases: Codes,
    sites: Integers,
    states: States,
    alleles: Integers,
    weights: Singles,
    constants: Singles,
    probabilities: Singles,
    scores: Scores,
) -> None:
    """Each site is judged on what is left once the other sites' likely effects are taken off."""
    row, radix = rows.shape[1], states.radix
    for n in range(len(sites)):
        site, mass = sites[n], 0.0
        for allele in range(radix[site] if scores.misfit[n] >= 0 else 0):
            gap = scores.log_likelihood[n, allele] - scores.log_likelihood[n, 0]
            probabilities[n, allele] = np.exp(min(gap, 40.0)) * prior_odds(states, site, allele)
            mass += probabilities[n, allele]
        for allele in range(1, radix[site] if scores.misfit[n] >= 0 else 0):
            probabilities[n, allele] /= mass
            for part in range(3 * _SPAN // WIDTH):
                feature, half = part >> 1, (part & 1) * WIDTH
                at, own = (
                    feature * row + origin + site + half,
                    (alleles[bases[site], allele] * 3 + feature) * 3 * _SPAN + half,
                )
                store(rows, at, load(rows, at) - probabilities[n, allele] * load(weights, own))
    for n in range(len(sites)):
        site = sites[n]
        for allele in range(1, radix[site] if scores.misfit[n] >= 0 else 0):
            letter, score, seen = alleles[bases[site], allele], fill(0), fill(0)
            for part in range(3 * _SPAN // WIDTH):
                feature, half = part >> 1, (part & 1) * WIDTH
                z = load(rows, feature * row + origin + site + half)
                for other in range(1, radix[site]):
                    own = (alleles[bases[site], other] * 3 + feature) * 3 * _SPAN + half
                    z += probabilities[n, other] * load(weights, own)
                z, own = clip(z, -_LARGEST_Z, _LARGEST_Z), (letter * 3 + feature) * 3 * _SPAN + half
                is_seen = load(rows, 3 * row + origin + site + half)
                linear = load(weights, own + _LINEAR * _SPAN)
                score += is_seen * z * (linear + z * load(weights, own + _SQUARE * _SPAN))
                seen += (1 - is_seen) * linear * load(weights, own + _MEAN * _SPAN)
            scores.log_likelihood[n, allele] += total(score + 0.5 * seen) + constants[letter]
