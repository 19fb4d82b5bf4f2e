"""Metrics of probabilities against binary truth, and their bootstrap intervals.

A metric that is undefined is NaN.
"""

from collections.abc import Iterable, Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from modcall.formats.sorting import SortedRows
from modcall.model.thresholds import Verdict, apply_threshold

Floats = NDArray[np.float64]

CALIBRATION_BINS = 10
MAX_DISTINCT = 500_000
_NO_VARIANCE = 1e-12
SWEEP = (0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)


def ratio(top: Floats | float, bottom: Floats | float) -> Floats:
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.true_divide(top, bottom)


def rates(counts: NDArray) -> dict[str, Floats]:
    """The paper's six metrics, the accuracy and the fraction called.

    `counts` has the shape (..., truth, verdict).
    """
    tn, fp = counts[..., 0, Verdict.CANONICAL], counts[..., 0, Verdict.MODIFIED]
    fn, tp = counts[..., 1, Verdict.CANONICAL], counts[..., 1, Verdict.MODIFIED]
    tpr, tnr = ratio(tp, tp + fn), ratio(tn, tn + fp)
    return {
        "tpr": tpr,
        "tnr": tnr,
        "ppv": ratio(tp, tp + fp),
        "npv": ratio(tn, tn + fn),
        "f1": ratio(2 * tp, 2 * tp + fp + fn),
        "balanced_accuracy": (tpr + tnr) / 2,
        "accuracy": ratio(tp + tn, tp + fp + tn + fn),
        "fraction_called": ratio(tp + fp + tn + fn, counts.sum(axis=(-2, -1))),
    }


class Classes:
    """For each distinct score, how many unmodified and how many modified read-sites have it."""

    def __init__(self, scores: Floats | None = None, modified: NDArray[np.bool_] | None = None):
        self.scores, self.counts = np.zeros(0), np.zeros((2, 0), np.int64)
        """The distinct scores in rising order, and a row of counts for each of the two classes."""
        if scores is not None and modified is not None:
            self._count(scores, modified)

    def add(self, probabilities: Floats, modified: NDArray[np.bool_]) -> None:
        """Count more read-sites. Past `MAX_DISTINCT` probabilities, all are rounded."""
        self._count(probabilities, modified)
        if len(self.scores) > MAX_DISTINCT:
            self._set(_rounded(self.scores), self.counts)

    def _count(self, scores: Floats, modified: NDArray[np.bool_]) -> None:
        parts, counts = [self.scores], [self.counts]
        for label in (0, 1):
            values, times = np.unique(scores[modified == label], return_counts=True)
            parts.append(values)
            counts.append(np.outer([1 - label, label], times))
        self._set(np.concatenate(parts), np.hstack(counts))

    def _set(self, scores: Floats, counts: NDArray[np.int64]) -> None:
        order = scores.argsort(kind="stable")
        scores = scores[order]
        firsts = np.flatnonzero(np.append(True, scores[1:] != scores[:-1])[: len(scores)])
        self.scores, self.counts = scores[firsts], np.add.reduceat(counts[:, order], firsts, axis=1)

    def quantiles(self, fractions: Floats) -> Floats:
        passed = self.counts.sum(axis=0).cumsum()
        return self.scores[passed.searchsorted(fractions * passed[-1])]

    def confusion(self, threshold: float) -> dict[str, float]:
        counts = self._sums(apply_threshold(self.scores, threshold), len(Verdict)).astype(np.int64)
        (tn, fp), (fn, tp) = counts[:, [Verdict.CANONICAL, Verdict.MODIFIED]].tolist()
        fractions = {name: float(value) for name, value in rates(counts).items()}
        return {"tp": tp, "fp": fp, "tn": tn, "fn": fn, **fractions}

    def auc(self) -> float:
        """The probability that a modified read-site beats an unmodified one; ties count half."""
        return float(auc(self.counts.astype(float)))

    def calibration(self) -> list[dict[str, float]]:
        """Stated against observed fractions in equal bins, with both classes given equal weight.

        Probabilities under a flat prior can be calibrated only on balanced classes.
        """
        inner_edges = np.arange(1, CALIBRATION_BINS) / CALIBRATION_BINS
        bins = inner_edges.searchsorted(self.scores, "right")
        counts = self._sums(bins, CALIBRATION_BINS)
        sums = self._sums(bins, CALIBRATION_BINS, self.scores)
        totals = 2.0 * counts.sum(axis=1, keepdims=True)
        weights = ratio(counts, totals)
        weight = weights.sum(axis=0)
        stated, observed = ratio(ratio(sums, totals).sum(axis=0), weight), ratio(weights[1], weight)
        return [
            {
                "from": index / CALIBRATION_BINS,
                "to": (index + 1) / CALIBRATION_BINS,
                "read_sites": int(counts[:, index].sum()),
                "weight": float(weight[index]),
                "stated": float(stated[index]),
                "observed": float(observed[index]),
            }
            for index in np.flatnonzero(counts.sum(axis=0)).tolist()
        ]

    def _sums(self, bins: NDArray[np.integer], size: int, values: Floats | float = 1) -> Floats:
        """The values of each class's read-sites, summed by the bin of their score."""
        return np.array([np.bincount(bins, side * values, size) for side in self.counts])


def auc(counts: Floats) -> Floats:
    """The area under the ROC curve, from counts of the shape (..., truth, rising score)."""
    canonical, modified = counts[..., 0, :], counts[..., 1, :]
    wins = (modified * (canonical.cumsum(axis=-1) - canonical / 2)).sum(axis=-1)
    return ratio(wins, canonical.sum(axis=-1) * modified.sum(axis=-1))


def _rounded(probabilities: Floats) -> Floats:
    """Round each probability's distance from 0 or 1 up to four significant digits.

    Rounding up ensures that no probability crosses a threshold.
    """
    distance = np.minimum(probabilities, 1 - probabilities).clip(min=1e-16)
    unit = 10 ** (np.floor(np.log10(distance)) - 3)
    distance = np.ceil(distance / unit - 1e-6) * unit
    return np.where(probabilities < 0.5, distance, 1 - distance)


def calibration_error(bins: Iterable[dict[str, float]]) -> float:
    gaps = [row["weight"] * abs(row["stated"] - row["observed"]) for row in bins]
    return sum(gaps) if gaps else np.nan


class PairedFractions:
    """Accumulates pairs of fractions, to give their correlation and root-mean-square difference."""

    def __init__(self) -> None:
        self._products = np.zeros((3, 3))

    def add(self, first: Floats, second: Floats) -> None:
        columns = np.stack([np.ones(len(first)), first, second])
        self._products += columns @ columns.T

    @property
    def count(self) -> int:
        return int(self._products[0, 0])

    def correlation(self) -> float:
        means = ratio(self._products, self.count)
        (first, both), (_, second) = means[1:, 1:] - np.outer(means[0, 1:], means[0, 1:])
        varies = first > _NO_VARIANCE and second > _NO_VARIANCE
        return float(np.clip(both / np.sqrt(first * second), -1, 1)) if varies else np.nan

    def rmse(self) -> float:
        (first, both), (_, second) = ratio(self._products, self.count)[1:, 1:]
        return float(np.sqrt(np.maximum(first - 2 * both + second, 0)))


RESAMPLES = 500
_MAX_GROUPS = 1000
_RANK_BINS = 512


def intervals(
    samples: Sequence[tuple[SortedRows, pl.Series]], pooled: Classes, threshold: float, seed: int
) -> dict[str, list[float]]:
    """95% bootstrap intervals of the pooled metrics. Each sample is given with its read ids.

    Whole reads are resampled within each sample, because the errors on one read are not
    independent. Reads are first reduced to counts, and large numbers of reads to groups, so that
    the cost of resampling does not grow with the data.
    """
    random = np.random.default_rng(seed)
    edges = np.unique(pooled.quantiles(np.arange(1, _RANK_BINS) / _RANK_BINS))
    verdicts = np.zeros((RESAMPLES, 2, len(Verdict)))
    ranks = np.zeros((RESAMPLES, 2, len(edges) + 1))
    for sample, reads in samples:
        by_verdict, by_rank = _counts_by_group(sample, reads, threshold, edges)
        groups = len(by_rank)
        draws = random.multinomial(groups, np.full(groups, 1 / groups), RESAMPLES).astype(float)
        verdicts += np.tensordot(draws, by_verdict, 1)
        ranks += np.tensordot(draws, by_rank, 1)
    metrics = {**rates(verdicts), "auc": auc(ranks)}
    return {name: _middle(values) for name, values in metrics.items()}


def _counts_by_group(
    sample: SortedRows, reads: pl.Series, threshold: float, edges: Floats
) -> tuple[Floats, Floats]:
    """Counts of the shapes (group of reads, truth, verdict) and (group, truth, rank bin)."""
    # Dealing reads out in the order of their names makes the result independent of row order.
    codes = reads.sort().to_physical().to_numpy()
    groups = min(len(codes), _MAX_GROUPS)
    group_of = np.zeros(codes.max() + 1, np.int32)
    group_of[codes] = np.arange(len(codes)) % groups
    by_verdict = np.zeros((groups, 2, len(Verdict)))
    by_rank = np.zeros((groups, 2, len(edges) + 1))
    for chunk in sample:
        rows = chunk.drop_nulls("modified")
        cell = 2 * group_of[rows["read_id"].to_physical().to_numpy()] + rows["modified"].to_numpy()
        probabilities = rows["probability"].to_numpy()
        _add(by_verdict, cell, apply_threshold(probabilities, threshold))
        _add(by_rank, cell, np.searchsorted(edges, probabilities))
    return by_verdict, by_rank


def _add(counts: Floats, cell: NDArray[np.integer], column: NDArray[np.integer]) -> None:
    added = np.bincount(cell * counts.shape[-1] + column, minlength=counts.size)
    counts += added.reshape(counts.shape)


def _middle(values: Floats) -> list[float]:
    defined = values[~np.isnan(values)]
    return np.quantile(defined, [0.025, 0.975]).tolist() if len(defined) else [np.nan, np.nan]
