"""From observed shifts to a table."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from modcall.chemistry.bases import Codes
from modcall.engines.results import KmerStatistics
from modcall.learning.beliefs import SUREST
from modcall.learning.sample import LETTER
from modcall.predict import KmerEvidence
from modcall.predict.shifts import condition_shifts, shifts_at
from modcall.tables.table import (
    Floats,
    KmerTable,
    all_kmers,
    kmer_index,
    parent_codes,
    unpack_kmers,
)

FEW_POSITIONS = 30.0
"""What so many positions show is believed by half to hold at other positions."""


@dataclass(frozen=True)
class Observations:
    """Sums over the times that each k-mer was seen at a site."""

    kmers: Codes
    count: Floats
    precision: Floats
    weighted_shift: Floats
    """The shift from the unmodified k-mer, times its precision."""

    @classmethod
    def of(cls, table: KmerTable, reads: Sequence[KmerStatistics]) -> Self:
        """The k-mers that hold no modification but the table's first."""
        if not reads:
            return cls(np.zeros((0, table.k), np.uint8), *np.zeros((3, 0)))
        _, *columns = map(np.concatenate, zip(*reads, strict=True))
        is_sound = np.isfinite(columns[2] * columns[3]) & (columns[3] > 0)
        row, posterior, residual, precision = (column[is_sound] for column in columns)
        rows, group = np.unique(row, return_inverse=True)
        kmers = unpack_kmers(rows, table.letters, table.k)
        is_kept = kmers.max(axis=1, initial=0) <= LETTER
        count, precision, weighted = (
            np.bincount(group, column, len(rows))[is_kept]
            for column in (posterior, precision, precision * residual)
        )
        kmers = kmers[is_kept]
        return cls(kmers, count, precision, weighted + precision * shifts_at(table, kmers))

    @classmethod
    def pool(cls, parts: Sequence[Self]) -> Self:
        kmers, *sums = map(np.concatenate, zip(*(vars(p).values() for p in parts), strict=True))
        rows = kmer_index(kmers, LETTER + 1)
        _, first, group = np.unique(rows, return_index=True, return_inverse=True)
        return cls(kmers[first], *(np.bincount(group, part).astype(float) for part in sums))

    def contrasted(self, table: KmerTable, shared: float) -> Self:
        """The modified k-mers, each less the pore table's error as its unmodified parent shows it.

        A table that learned that error would find it in every unmodified read. `shared` is its
        variance, in squared SDs. A parent that was seen less often than its modified forms counts
        for less, since it may be those in disguise.
        """
        is_modified = self.kmers.max(axis=1, initial=0) == LETTER
        parent = np.unique(table.parent_index(self.kmers), return_inverse=True)[1]
        modified, plain, shifts = (
            np.bincount(parent, column)[parent]
            for column in (
                self.count * is_modified,
                self.count * ~is_modified,
                self.count * ~is_modified * self.shift,
            )
        )
        errors = shifts / (np.maximum(plain, modified) + 1 / shared)
        columns = self.kmers, self.count, self.precision, self.precision * (self.shift - errors)
        return type(self)(*(column[is_modified] for column in columns))

    @property
    def shift(self) -> Floats:
        return self.weighted_shift / self.precision

    @property
    def contexts(self) -> float:
        """The effective number of different sequence contexts that were seen."""
        return float(self.count.sum() ** 2 / (self.count @ self.count + 1e-9) / self.kmers.shape[1])

    def against(self, table: KmerTable) -> KmerEvidence:
        return KmerEvidence(
            self.kmers, self.shift - shifts_at(table, self.kmers), 1 / self.precision
        )


def generality(positions: float) -> float:
    """From 0, for a table that is meant for its few sites, to 1, for one meant for any sequence."""
    return positions / (positions + FEW_POSITIONS)


def rescaled(prior: KmerTable, factor: float) -> KmerTable:
    """The shifts times a factor, with what that changes added to their uncertainty."""
    shifts = tuple(
        replace(
            w, level=factor * w.level, uncertainty=np.hypot(w.uncertainty, (1 - factor) * w.level)
        )
        for w in prior.shifts
    )
    return replace(prior, shifts=shifts)


def update(
    prior: KmerTable, seen: Observations, *, uncertainty: bool, tuned: bool = False
) -> KmerTable:
    """The prior counts only as far as the observations agree with it, so it cannot mislead.

    If `tuned`, they also say how much the shifts vary from one k-mer to the next.
    """
    if not len(seen.count):
        return prior
    expected = shifts_at(prior, seen.kmers)
    weights = 1 / (1 / seen.precision + prior.lookup(seen.kmers).uncertainty ** 2)
    agreement = (1 + weights @ (expected * seen.shift)) / (1 + weights @ expected**2)
    start = rescaled(prior, float(np.clip(agreement, 0, 1)))
    return replace(
        start,
        shifts=condition_shifts(
            start, seen.against(start), tuned=tuned, uncertainty=uncertainty, rough=not uncertainty
        ),
    )


def limit_claims(table: KmerTable, prior: KmerTable, seen: Observations) -> KmerTable:
    """Move rows such as GMA back towards the prior, if the reads only had M before G.

    From a single site, they go back nearly all the way. They stay as uncertain as they were.
    """
    believed, parents, shifts = generality(seen.contexts), parent_codes(table.modifications), []
    for window, before in zip(table.shifts, prior.shifts, strict=True):
        is_new = _are_new(
            seen.kmers[:, window.start : window.start + window.width], seen.count, parents
        )
        level = window.level + is_new * (1 - believed) * (before.level - window.level)
        uncertainty = np.maximum(window.uncertainty, is_new * before.uncertainty)
        shifts.append(replace(window, level=level, uncertainty=uncertainty))
    return replace(table, shifts=tuple(shifts))


def _are_new(seen: Codes, count: Floats, parents: Codes) -> NDArray[np.bool_]:
    """The rows of a window that put a base beside the modification where it was never seen."""
    width = seen.shape[1]
    rows = all_kmers(len(parents), width)
    is_new = np.zeros(len(rows), bool)
    for position in range(width):
        held = seen[:, position] == LETTER
        for bases, seen_bases in zip(parents[rows].T, parents[seen[held]].T, strict=True):
            is_unseen = np.bincount(seen_bases, count[held], 4) < 0.5 + SUREST * count[held].sum()
            is_new |= (rows[:, position] == LETTER) & is_unseen[bases]
    return is_new
