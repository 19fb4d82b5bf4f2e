"""Updating a table's shifts with observed k-mers. Imputation and learning both use this step."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from modcall.chemistry.bases import Codes
from modcall.predict.kernel import KmerWindow, ShiftKernel
from modcall.predict.regression import (
    KmerEvidence,
    RegressionData,
    Tuning,
    posterior,
    posterior_mean,
    tune,
)
from modcall.tables.table import Floats, KmerTable, Shifts, all_kmers, kmer_index, parent_codes

_MAX_ROWS = 25_000
"""The features are fitted to at most this many k-mers, which bounds the memory."""


@dataclass(frozen=True)
class _Update:
    """The update of one modification's shifts in one window, for each five-letter row."""

    change: Floats
    shared: Floats
    """The posterior variance of the part of the shift that the features describe."""
    own: Floats
    """The prior variance of each row's own deviation."""


def alone(kmers: Codes, table: KmerTable, index: int) -> Codes:
    """Recode k-mers so that modification `index` is 4 and the others become their parent bases."""
    codes = parent_codes(table.modifications)
    codes[4 + index] = 4
    return codes[kmers]


def add_up(parts: Sequence[Floats], table: KmerTable, width: int) -> Floats:
    """Sum the five-letter arrays of single modifications into one over the table's letters."""
    kmers = all_kmers(table.letters, width)
    return np.sum(
        [part[kmer_index(alone(kmers, table, index), 5)] for index, part in enumerate(parts)],
        axis=0,
    )


def shift_kernel(table: KmerTable, index: int) -> ShiftKernel:
    windows = tuple((window.start, window.width) for window in table.shifts)
    parent = int(parent_codes(table.modifications)[4 + index])
    return _kernel(np.asarray(table.canonical.level, float).tobytes(), windows, parent)


@lru_cache(maxsize=4)
def _kernel(levels: bytes, windows: tuple[KmerWindow, ...], parent: int) -> ShiftKernel:
    """Cached, because learning updates one prior many times, and the kernel is a third of each."""
    return ShiftKernel(np.frombuffer(levels), windows, parent)


def condition_shifts(
    table: KmerTable,
    evidence: KmerEvidence,
    *,
    tuned: bool = False,
    uncertainty: bool = True,
    rough: bool = False,
) -> tuple[Shifts, ...]:
    """The posterior of a table's shifts, given at most one observation of each modified k-mer.

    The prior has the table's shifts as its mean, the table's uncertainties as its SD, and the
    kernel's correlations. With `tuned`, the kernel's variances are also fitted to the evidence.
    With `rough`, single precision is used. That is twice as fast, but the fourth decimal then
    depends on the processor and the number of threads.
    """
    updates = [
        _learn(table, index, evidence, tuned, uncertainty, rough)
        for index in range(len(table.modifications))
    ]
    combined = [
        _Update(
            add_up([part.change for part in parts], table, window.width),
            add_up([part.shared for part in parts], table, window.width),
            add_up([part.own for part in parts], table, window.width),
        )
        for window, *parts in zip(table.shifts, *updates, strict=True)
    ]
    rows = [window.rows(evidence.kmers, table.letters) for window in table.shifts]
    residual = evidence.deviation - sum(u.change[r] for u, r in zip(combined, rows, strict=True))
    noise = evidence.variance + sum(u.own[r] for u, r in zip(combined, rows, strict=True))

    # What the features do not explain goes to the observed rows, in proportion to their variances.
    windows = []
    for window, update, row in zip(table.shifts, combined, rows, strict=True):
        weight = 1 / np.maximum(noise - update.own[row], evidence.variance)
        kept = 1 / (1 + update.own * np.bincount(row, weight, len(update.own)))
        own_change = kept * update.own * np.bincount(row, weight * residual, len(update.own))
        residual = residual - own_change[row]
        left = np.sqrt(kept**2 * update.shared + kept * update.own)
        level = window.level + update.change + own_change
        windows.append(
            replace(window, level=level, uncertainty=left if uncertainty else window.uncertainty)
        )
    return tuple(windows)


def shifts_at(table: KmerTable, kmers: Codes) -> Floats:
    """The level of each k-mer less that of its unmodified parent."""
    return table.lookup(kmers).level - table.canonical.level[table.parent_index(kmers)]


def _learn(
    table: KmerTable,
    index: int,
    evidence: KmerEvidence,
    tuned: bool,
    uncertainty: bool,
    rough: bool,
) -> list[_Update]:
    """One modification's update in each window, from the k-mers that hold no other modification."""
    grids = [all_kmers(5, window.width) for window in table.shifts]
    as_table = np.array([0, 1, 2, 3, 4 + index], np.uint8)
    before = [
        window.uncertainty[kmer_index(as_table[grid], table.letters)] ** 2
        for window, grid in zip(table.shifts, grids, strict=True)
    ]
    is_alone = np.isin(evidence.kmers, as_table).all(axis=1)
    evidence = evidence.select(np.flatnonzero(is_alone)).best(_MAX_ROWS)
    if not len(evidence):
        return [_Update(0 * variance, variance, 0 * variance) for variance in before]

    kernel, kmers = shift_kernel(table, index), alone(evidence.kmers, table, index)
    scales = [
        np.sqrt(variance / np.maximum(usual, 1e-30))
        for variance, usual in zip(before, kernel.prior_variances, strict=True)
    ]
    scale_by_position = np.column_stack(
        [
            scale[window.rows(kmers, 5)]
            for window, scale in zip(table.shifts, scales, strict=True)
            for _ in range(window.width)
        ]
    )
    seen = RegressionData(
        kernel.features(kmers, scale_by_position.astype(np.float32 if rough else float)),
        evidence.deviation,
        evidence.variance,
        kernel.own(kmers, scale_by_position),
    )
    tuning = Tuning(np.zeros(kernel.traits.shape[1]))
    if tuned:
        tuning = tune(seen, kernel.variances, kernel.traits)
    variances = tuning.variances(kernel.variances, kernel.traits)
    if uncertainty:
        weights, covariance = posterior(seen, variances, tuning.own)
    else:
        weights, covariance = posterior_mean(seen, variances, tuning.own), None

    updates = []
    for window, grid, scale in zip(table.shifts, grids, scales, strict=True):
        shared = 0 if covariance is None else kernel.variance(grid, window.start, covariance)
        own = tuning.own * kernel.own(grid)
        change = scale * kernel.mean(grid, window.start, weights)
        updates.append(
            _Update(change, tuning.inflation * scale**2 * shared, tuning.inflation * scale**2 * own)
        )
    return updates
