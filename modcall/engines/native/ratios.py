"""From the scores of alleles to the log-likelihood ratios that the engine reports."""

import numpy as np
from numpy.typing import NDArray

from modcall.engines.native.model import Drift, Variants
from modcall.engines.native.sites import Scores
from modcall.engines.native.variants import Alternatives, Basecall
from modcall.engines.results import DELETION, IMPOSSIBLE, OTHER_BASE, SiteEvidence
from modcall.kernels import Indices, Integers, Singles, hot_kernel

_OUTLIER_SHARPNESS = 40.0
_CLEAR_BASE, _CLEAR_DELETION = -0.5, 7.0
"""The log odds at which a site is given up. The pore itself now and then skips a base."""


def to_evidence(
    basecall: Basecall,
    sites: Integers,
    radix: Indices,
    alleles: Integers,
    scores: Scores,
    alternatives: Alternatives,
    model: Drift,
    variants: Variants,
) -> SiteEvidence:
    """In pore order, and with no table error yet."""
    shape = len(sites), alleles.shape[1] - 4
    llr, vagueness = np.empty(shape, np.float32), np.zeros(shape, np.float32)
    llr.fill(np.nan)
    variant = np.zeros(len(sites), np.uint8)
    chances = np.empty((2, alleles.shape[1]))
    _combine(
        basecall,
        sites,
        radix,
        alleles,
        scores,
        alternatives,
        model,
        variants,
        chances,
        llr,
        vagueness,
        variant,
    )
    return SiteEvidence(llr, vagueness, np.zeros(len(sites), np.float32), variant, alternatives.llr)


@hot_kernel
def _combine(
    basecall: Basecall,
    sites: Integers,
    radix: Indices,
    alleles: Integers,
    scores: Scores,
    alternatives: Alternatives,
    model: Drift,
    variants: Variants,
    chances: NDArray[np.float64],
    llr: Singles,
    vagueness: Singles,
    variant: NDArray[np.uint8],
) -> None:
    """Mix three explanations: the reference, the read's own sequence, and neither.

    The last covers misaligned signal and gross errors of the table. It favours no allele, so it
    bounds the ratio, the more so the worse the site fits.
    """
    for n in range(len(sites)):
        if scores.misfit[n] < 0:
            continue
        site, count, own = sites[n], radix[sites[n]], 0.0
        base, called = basecall.reference[site], basecall.position[site]
        is_lost = called < 0 or basecall.bases[called] != base
        odds = alternatives.log_odds[n] + variants.suspicion * is_lost
        if odds > -10:
            own = 1 / (1 + np.exp(-min(odds, 30.0)))
        if is_lost and alternatives.log_odds[n] > (_CLEAR_DELETION if called < 0 else _CLEAR_BASE):
            variant[n] = DELETION if called < 0 else OTHER_BASE
            continue
        sound = np.exp(np.float32(_OUTLIER_SHARPNESS) * (model.outlier_misfit - scores.misfit[n]))
        outlier = model.outlier + (1 - model.outlier) / (1 + sound)
        for column in range(llr.shape[1]):
            llr[n, column] = IMPOSSIBLE
        masses = (0.0, 0.0)
        for allele in range(count):
            gap = scores.log_likelihood[n, allele] - scores.log_likelihood[n, 0]
            chances[0, allele] = np.exp(min(gap, np.float32(80))) if allele else 1.0
            chances[1, allele] = 1.0
            if allele and own and not is_lost:
                gap = alternatives.log_likelihood[n, allele] - alternatives.log_likelihood[n, 0]
                gap = min(max(gap, -200.0), 200.0)
                chances[1, allele] = np.exp(gap * variants.gain)
            masses = (masses[0] + chances[0, allele], masses[1] + chances[1, allele])
        for allele in range(count):
            chance = (1 - outlier) * chances[0, allele] / masses[0] + outlier / count
            other = (1 - model.outlier) * chances[1, allele] / masses[1] + model.outlier / count
            chances[0, allele] = (1 - own) * chance + own * other
            if allele:
                column = alleles[base, allele] - 4
                llr[n, column] = np.log(np.float32(chances[0, allele] / chances[0, 0]))
                vagueness[n, column] = scores.vagueness[n, allele]
