"""Measured k-mers, which may be any subset of a table's rows, and combining several sources of
them.

Where two sources have the same k-mer, the first is used.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from modcall.chemistry.bases import UNKNOWN, Codes
from modcall.chemistry.modifications import Modification
from modcall.chemistry.pores import Chemistry
from modcall.tables.table import Floats, KmerTable, kmer_index, parent_codes

CURRENTS = ("level", "spread", "uncertainty", "noise_mean", "noise_sd")
"""The names of the columns of `Measurements` that are in pA."""
_COLUMNS = ("kmers", *CURRENTS, "measured")


def is_modified(kmers: Codes) -> NDArray[np.bool_]:
    """Which k-mers hold a modification."""
    return np.asarray((kmers >= 4).any(axis=1))


@dataclass(frozen=True)
class Measurements:
    """The k-mers of one source, coded as in `KmerTable`. A value that it does not give is NaN.

    Sources differ in their unmodified levels, so a shift should be taken between a k-mer and its
    parent in the same source, if the source has both.
    """

    source: str
    chemistry: Chemistry
    modifications: tuple[Modification, ...]
    kmers: Codes
    level: Floats
    spread: Floats
    uncertainty: Floats
    noise_mean: Floats
    noise_sd: Floats
    measured: NDArray[np.bool_]
    """False for filler rows, which are modified k-mers that only repeat an unmodified level."""

    def __len__(self) -> int:
        return len(self.kmers)

    def select(self, rows: NDArray[np.bool_] | NDArray[np.integer]) -> Self:
        return replace(self, **{name: getattr(self, name)[rows] for name in _COLUMNS})


def canonical_rows(chemistry: Chemistry, sources: Sequence[Measurements]) -> Measurements:
    """The measured unmodified k-mers of these sources."""
    parts = [source.select(source.measured & ~is_modified(source.kmers)) for source in sources]
    return _merge(chemistry, (), parts)


def measured_shifts(
    table: KmerTable, modifications: Sequence[Modification], sources: Sequence[Measurements]
) -> Measurements:
    """The measured k-mers of these modifications, with the parent's level and spread subtracted.

    The parent comes from the same source if it is there, so that errors of the run cancel, and
    otherwise from the table.
    """
    parts = [_shifts(table, modifications, source) for source in sources if source.modifications]
    return _merge(table.chemistry, modifications, parts)


def _shifts(
    table: KmerTable, modifications: Sequence[Modification], source: Measurements
) -> Measurements:
    code_of = {modification.smiles: code for code, modification in enumerate(modifications, 4)}
    codes = [0, 1, 2, 3, *(code_of.get(m.smiles, UNKNOWN) for m in source.modifications)]
    kmers = np.array(codes, np.uint8)[source.kmers]
    wanted = source.measured & is_modified(kmers) & (kmers != UNKNOWN).all(axis=1)
    rows = replace(source, kmers=kmers).select(wanted)
    parent = kmer_index(parent_codes(modifications)[rows.kmers], 4)
    plain = canonical_rows(table.chemistry, [source])

    def of_parent(own: Floats, fitted: Floats) -> Floats:
        values, given = fitted.copy(), ~np.isnan(own)
        values[kmer_index(plain.kmers[given], 4)] = own[given]
        return values[parent]

    return replace(
        rows,
        level=rows.level - of_parent(plain.level, table.canonical.level),
        spread=rows.spread - of_parent(plain.spread, table.canonical.spread),
    )


def _merge(
    chemistry: Chemistry, modifications: Sequence[Modification], parts: Sequence[Measurements]
) -> Measurements:
    kmers = np.vstack([np.empty((0, chemistry.k), np.uint8), *(part.kmers for part in parts)])
    merged = Measurements(
        source=", ".join(part.source for part in parts) or "the training set",
        chemistry=chemistry,
        modifications=tuple(modifications),
        kmers=kmers,
        measured=np.ones(len(kmers), bool),
        **{name: np.hstack([[], *(getattr(part, name) for part in parts)]) for name in CURRENTS},
    )
    _, first = np.unique(kmer_index(kmers, 4 + len(modifications)), return_index=True)
    return merged.select(first)


def without(source: Measurements, is_barred: Callable[[Modification], bool]) -> Measurements:
    """The rows of a source that hold no barred modification."""
    barred = [code for code, other in enumerate(source.modifications, 4) if is_barred(other)]
    return source.select(np.flatnonzero(~np.isin(source.kmers, barred).any(axis=1)))
