"""From the statistics of many positions to p-values under an empirical null, and to q-values.

A score is minus log10 of a p-value.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import maximum_filter1d

from modcall.kernels import Integers, Singles

Stratum = NDArray[np.bool_] | bool
"""For each score, whether it is at a site of a motif."""

FALSE_DISCOVERY_RATE = 0.05
HIGHEST_SCORE = 100.0

_BINS_PER_UNIT = 100
_BINS = int(HIGHEST_SCORE * _BINS_PER_UNIT) + 1
_ANCHOR, _FURTHER = 0.03, 0.0075
"""The tail is fitted between the statistics that these fractions of the positions exceed."""
_OUTLIER_SCORE, _OUTLIER_REACH = 3.0, 5


class Tail(NamedTuple):
    """The upper tail of a statistic that is in nats, such as a log Bayes factor."""

    anchor: float = -float(np.log(_ANCHOR))
    """The statistic that `_ANCHOR` of the unmodified positions exceed."""
    scale: float = 1.0
    """It is 1 if the statistic's own model is right, and larger if outliers are commoner."""
    shape: float = 0.0
    """Of a generalised Pareto distribution. Above 0, the scale grows along the tail."""

    def scores(self, statistics: Singles) -> Singles:
        excess = (statistics - self.anchor) / self.scale
        if self.shape:
            excess = np.minimum(excess, np.log1p(self.shape * excess.clip(0)) / self.shape)
        nats = excess - np.log(_ANCHOR)
        if not self.shape:  # The statistic is minus the log of a p-value already.
            nats = np.where(excess < 0, np.minimum(nats, statistics.clip(0)), nats)
        return (nats / np.log(10)).clip(0, HIGHEST_SCORE).astype(np.float32)


def fit_tail(statistics: Singles, least: Tail, missing: float = 0.0) -> Tail | None:
    """Efron's empirical null, if there are enough statistics. It is never lighter than `least`.

    `missing` is the fraction of unmodified positions that were left out for being the highest.
    """
    if len(statistics) * _FURTHER < 5:
        return None
    anchor, further = np.quantile(statistics, 1 + missing - np.array([_ANCHOR, _FURTHER])).tolist()
    anchor = max(anchor, least.anchor)
    return Tail(anchor, max((further - anchor) / float(np.log(_ANCHOR / _FURTHER)), least.scale))


def fit_tail_without_outliers(statistics: Singles, is_null: NDArray[np.bool_]) -> Tail:
    """For minus log p-values that are nearly right already, in the order of their positions.

    Modified positions would make the tail look heavy, so outliers and their neighbours are left
    out, and the fit is repeated.
    """
    tail, nearby = Tail(), maximum_filter1d(statistics, 2 * _OUTLIER_REACH + 1)
    for _ in range(3):
        kept = statistics[is_null & (tail.scores(nearby) < _OUTLIER_SCORE)]
        # Each outlier by chance takes a high neighbour or two with it.
        tail = fit_tail(kept, Tail(), missing=3 * 10**-_OUTLIER_SCORE) or tail
    return tail


def count_scores(scores: Singles, is_site: Stratum = False) -> Integers:
    """A histogram for each of two strata. Those of several parts add up to those of the whole."""
    return np.bincount(_bins(scores, is_site), minlength=2 * _BINS)


class QValues:
    """Benjamini and Hochberg's, from histograms of scores. P-values are rounded up by at most 2.3%.

    The sites of motifs that a scan found are a stratum of their own. Each stratum has its own false
    discovery rate, so a site needs less evidence where many like it are modified.
    """

    def __init__(self, histograms: Iterable[Integers]) -> None:
        counts = sum(histograms, np.zeros(2 * _BINS, np.int64)).reshape(2, _BINS)
        as_good = counts[:, ::-1].cumsum(axis=1)[:, ::-1]
        p = 10 ** (-np.arange(_BINS) / _BINS_PER_UNIT)
        unmodified = as_good[:, :1].clip(1).astype(float)
        # Storey's estimate: nine unmodified sites in ten score below 1.
        unmodified[1] = min((counts[1, :_BINS_PER_UNIT].sum() + 1) / 0.9, unmodified[1, 0])
        q = np.maximum(p * unmodified / as_good.clip(1), p)
        self._q = np.minimum.accumulate(q, axis=1).clip(max=1).ravel()

    def spelled(self, scores: Singles, is_site: Stratum = False) -> tuple[list[str], Integers]:
        """A list of q-values as text, and for each score the index of its q-value in that list."""
        bins = _bins(scores, is_site)
        is_used = np.bincount(bins, minlength=len(self._q)) > 0
        return [f"{q:.3g}" for q in self._q[is_used].tolist()], (is_used.cumsum() - 1)[bins]

    def are_significant(self, scores: Singles, is_site: Stratum = False) -> NDArray[np.bool_]:
        return self._q[_bins(scores, is_site)] <= FALSE_DISCOVERY_RATE

    def least_score(self, q: float) -> float:
        """The lowest that reaches this q-value outside motifs; above all scores if none does."""
        return float((self._q[:_BINS] > q).sum() / _BINS_PER_UNIT)


def _bins(scores: Singles, is_site: Stratum) -> Integers:
    return (scores.clip(max=HIGHEST_SCORE) * _BINS_PER_UNIT).astype(np.int64) + _BINS * is_site
