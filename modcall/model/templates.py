"""Explaining the shifts at a motif's sites by a table, and scoring single reads against them.

A scan aligns reads to the unmodified table, so it has residuals and no likelihood ratios. A
template, the shifts expected at each site, turns the first into the second. The rest of the model
then measures the motif's fraction, just as it does for `call`.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from modcall.kernels import Singles
from modcall.model.groups import FINE_PREVALENCES, Group, refine, trust
from modcall.model.likelihood import FRACTIONS
from modcall.model.null import Floats
from modcall.model.sites import Reads
from modcall.model.splits import ReadLevels

_UNEXPLAINED = np.geomspace(0.02, 4, 14)[:, None, None] ** 2
"""Values for the variance of the shifts that a table does not predict."""
_LARGEST_SCALE = 1.5
_MOST_EVIDENCE = 25.0
"""A table's errors are the same at every site, so no number of sites gives more nats than this."""
_FREEDOM = 7
_LOG_RATIO = 1.92  # half the 95% point of a chi-square


class TableFit(NamedTuple):
    gain: float
    """The log-likelihood against no shift at all."""
    scale: float
    """Of the table's shifts. It is less than 1 if only some reads are modified."""
    explained: float
    """The fraction of the squared shifts, beyond their noise, that the table predicts."""


def fit_shifts(observed: Singles, weights: Singles, predicted: Singles, reach: Singles) -> TableFit:
    """Regress the mean shifts around each site on a table's, in SDs of one read.

    `weights` are the inverse variances of the observed shifts. Every table is allowed the same
    unpredicted shifts, in proportion to `reach`, so none gains by being vague.
    """
    kept = weights / (1 + weights * _UNEXPLAINED * reach**2)
    scales = (kept * observed * predicted).sum(axis=(1, 2)) / (
        (kept * predicted**2).sum(axis=(1, 2)) + 1e-9
    )
    scales = scales.clip(0, _LARGEST_SCALE)[:, None, None]
    costs = kept * (observed - scales * predicted) ** 2 + np.log1p(
        weights * _UNEXPLAINED * reach**2
    )
    best = costs.sum(axis=(1, 2)).argmin()
    noise, scale = (weights > 0) * (reach > 0), float(scales[best, 0, 0])
    before, after = (
        ((weights * (observed - factor * predicted) ** 2 - 1) * noise).sum()
        for factor in (0, scale)
    )
    gain = float((weights * observed**2).sum() - costs[best].sum()) / 2
    return TableFit(
        gain,
        scale,
        float(np.clip((before - after) / max(before, 3 * np.sqrt(2 * noise.sum()) + 1), 0, 1)),
    )


def posterior(gains: Floats, priors: Floats) -> Floats:
    """The probability of each of several explanations of the same shifts."""
    evidence = gains * min(0.5, _MOST_EVIDENCE / max(gains.max(), 1))
    weights = priors * np.exp(evidence - evidence.max())
    return weights / weights.sum()


def score_reads(levels: ReadLevels, shifts: Singles, variances: Singles, noise: float) -> Reads:
    """Each read's log-likelihood ratio for having its site's `shifts`, give or take `variances`."""
    spread = (_FREEDOM - 2) * noise
    wide = spread + (_FREEDOM - 2) * variances
    residuals = levels.values - shifts.repeat(levels.depth, axis=0)
    ratios = (
        np.log((1 + levels.values**2 / spread) / (1 + residuals**2 / wide)) * (_FREEDOM + 1) / 2
    )
    llr = ((ratios - np.log(wide / spread) / 2) * levels.is_seen).sum(axis=1)
    is_scored = 2 * levels.is_seen.sum(axis=1) >= levels.is_seen.shape[1]
    site = np.arange(len(levels.depth)).repeat(levels.depth)
    depth = np.bincount(site[is_scored], minlength=len(levels.depth))
    return Reads(llr[is_scored, None].astype(np.float32), depth)


def own_rates(group: Group, rows: NDArray[np.void]) -> Floats:
    """For each contig's row of `contig_curves`, the likeliest fraction and a 95% interval.

    Nothing is borrowed from other contigs, since those of a community may have nothing in common.
    """
    curves = refine(rows["curve"] * np.asarray(trust(rows["sites"]))[:, None])
    curves = np.pad(curves, ((0, 0), (1, 0)))
    rates = np.append(0, FINE_PREVALENCES) * (group.distribution @ FRACTIONS)
    plausible = np.where(curves >= curves.max(axis=1, keepdims=True) - _LOG_RATIO, rates, np.nan)
    return np.array(
        [rates[curves.argmax(axis=1)], np.nanmin(plausible, 1), np.nanmax(plausible, 1)]
    )
