"""The levels of unmodified k-mers: filling in a partial table, and correcting one for a run."""

import numpy as np
from numpy.typing import NDArray

from modcall.chemistry.pores import Chemistry
from modcall.predict.contrasts import (
    along_positions,
    contrast_values,
    skipped_positions,
    sum_everywhere,
    traits,
    variance_everywhere,
)
from modcall.predict.descriptors import stand_ins
from modcall.predict.regression import KmerEvidence, RegressionData, posterior, tune
from modcall.tables.table import Floats, KmerTable, Levels, all_kmers, kmer_index

_FEATURES = 800
_MAX_ROWS = 10_000
"""The most measured k-mers that a regression uses. More would hardly change its coefficients."""
_RUN_FEATURES = 256
RUN_TO_RUN = 0.04
"""How far one run's levels lie from a table's (SD), as a fraction of the SD of all levels."""


def _prior_variances(chemistry: Chemistry) -> Floats:
    """The prior variance of every contrast's coefficient.

    It is smaller for a contrast of more positions, or of positions far from the centre or from each
    other.
    """
    positions = all_kmers(4, chemistry.k) > 0
    order = positions.sum(axis=1)
    remoteness = positions @ np.abs(np.arange(chemistry.k) - chemistry.centre) ** 0.7
    return np.exp(
        -order
        - 1.5 * np.maximum(order - 1, 0)
        - 1.2 * remoteness
        - 0.7 * skipped_positions(positions)
    )


def _largest(variances: Floats, count: int) -> NDArray[np.int64]:
    return np.argsort(-variances, kind="stable")[:count]


def complete(
    chemistry: Chemistry, rows: NDArray[np.int64], values: Floats, features: int = _FEATURES
) -> tuple[Floats, Floats]:
    """Predict a quantity for every k-mer from its `values` at some `rows`, which are kept as given.

    Returns the posterior mean and SD.
    """
    k = chemistry.k
    mean, variance = np.zeros(4**k), np.zeros(4**k)
    if len(rows) < 4**k:
        centre, scale = values.mean(), max(values.std(), 1e-6)
        some = np.random.default_rng(0).permutation(len(rows))[:_MAX_ROWS]
        mean, variance = _regress(chemistry, rows[some], (values[some] - centre) / scale, features)
        # Contrasts say little about a base that was never seen at a position; its structure does.
        seen = (np.isin(range(4), bases) for bases in all_kmers(4, k)[rows].T)
        mean = along_positions([stand_ins(chemistry.molecule, bases) for bases in seen], mean)
        mean, variance = centre + scale * mean, scale**2 * variance
    mean[rows], variance[rows] = values, 0
    return mean, np.sqrt(variance)


def _regress(
    chemistry: Chemistry, rows: NDArray[np.int64], values: Floats, features: int
) -> tuple[Floats, Floats]:
    k, own = chemistry.k, 1e-3
    untuned, every_trait = _prior_variances(chemistry), traits(all_kmers(4, k))
    variances, tuning = untuned, None
    # The first round shows which contrasts matter in this table, and the second fits those.
    for count in (features // 2, features):
        chosen = _largest(variances, count)
        seen = RegressionData(
            contrast_values(rows, chosen), values, np.full(len(rows), 1e-8), np.full(len(rows), own)
        )
        tuning = tune(seen, untuned[chosen], every_trait[chosen], tuning)
        variances = tuning.variances(untuned, every_trait)
    assert tuning is not None
    weights, covariance = posterior(seen, variances[chosen], tuning.own)
    variance = variance_everywhere(chosen, covariance, k) + own * tuning.own
    return sum_everywhere(chosen, weights, k), tuning.inflation * variance


def correct(table: KmerTable, evidence: KmerEvidence) -> Levels:
    """The unmodified levels of one run, given at most one observation of each unmodified k-mer.

    For 5-mers and 6-mers, half of the variance of the table's error is taken to be a smooth
    function of the sequence, so k-mers that were not observed change too. For 9-mers, most of which
    are never observed, only the observed ones change.
    """
    k, known = table.k, table.canonical
    rows = kmer_index(evidence.kmers, 4)
    run = (RUN_TO_RUN * known.level.std()) ** 2
    change, shared, own = np.zeros(4**k), np.zeros(4**k), known.uncertainty**2
    if len(table.chemistry.windows) > 1:
        own[rows] += run
    else:
        variances = np.sqrt(_prior_variances(table.chemistry))
        chosen = _largest(variances, _RUN_FEATURES)
        own = (own + run) / 2
        features = contrast_values(rows, chosen) * np.sqrt(own[rows, None])
        seen = RegressionData(features, evidence.deviation, evidence.variance, own[rows])
        weights, covariance = posterior(seen, variances[chosen] / variances[chosen].sum())
        change = np.sqrt(own) * sum_everywhere(chosen, weights, k)
        shared = own * variance_everywhere(chosen, covariance, k)
    kept = np.ones(4**k)
    kept[rows] = evidence.variance / (evidence.variance + own[rows])
    change[rows] += (1 - kept[rows]) * (evidence.deviation - change[rows])
    return Levels(known.level + change, known.spread, np.sqrt(kept**2 * shared + kept * own))
