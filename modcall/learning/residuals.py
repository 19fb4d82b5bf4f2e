"""The signal around each site and decoy site, less what unmodified bases would give.

One alignment of each read gives these residuals, and the first guess needs nothing else.
"""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from modcall.engines.native import NativeEngine
from modcall.engines.results import SignalAlignment
from modcall.errors import ReadSkipped
from modcall.kernels import Integers, Singles
from modcall.learning.rivals import NEVER, Rival
from modcall.learning.sample import DRAWN_SITES, LETTER, UNLABELLED, Example
from modcall.model.contexts import contexts_at
from modcall.model.sites import ABOUT, lottery
from modcall.predict.shifts import shifts_at
from modcall.reads.read import Candidates
from modcall.tables.combining import join, only
from modcall.tables.table import KmerTable, unpack_kmers

LARGEST_Z = 4.0
"""Residuals are clipped to this many SDs."""


class Residuals(NamedTuple):
    """A row for each read-site, read after read."""

    about: NDArray[np.void]
    read: Integers
    """The read's number among those that were surveyed."""
    base: Integers
    """Its index in the read's bases."""
    is_labelled: NDArray[np.bool_]
    z: NDArray[np.float16]
    """For each k-mer that holds the site, its residuals in SDs; 0 if it was not seen."""
    of_rivals: NDArray[np.float16]
    """For each of those k-mers, the shift of competing modifications that was taken off."""

    def where(self, rows: NDArray[np.bool_] | Integers) -> "Residuals":
        return Residuals._make(column[rows] for column in self)


class Survey(NamedTuple):
    sites: Residuals
    """Those that are wanted and not labelled as unmodified."""
    decoys: Residuals
    """Other positions, chosen at random among those that are not beside a candidate. The
    `motif` of each is its base."""

    @classmethod
    def join(cls, parts: Sequence["Survey"]) -> "Survey":
        return cls(
            *(
                Residuals(*map(np.concatenate, zip(*kind, strict=True)))
                for kind in zip(*parts, strict=True)
            )
        )


def standardised(found: SignalAlignment | None, bases: int) -> Singles:
    """A row for each base: the level, noise and dwell residuals of the k-mer centred on it."""
    z = np.zeros((bases, 3), np.float32)
    if found:
        own = np.nan_to_num(found.residuals / found.residual_sds).T
        z[found.chemistry.centre :][: len(own)] = own.clip(-LARGEST_Z, LARGEST_Z)
    return z


class Surveyor:
    """Measures residuals in reads that have `bases` in all.

    Without a control only levels are kept, since a table says little of a site's noise or dwell.
    """

    def __init__(
        self, table: KmerTable, rivals: Sequence[Rival], bases: int, has_control: bool
    ) -> None:
        tables = [rival.table for rival in rivals] or [only(table, [])]
        self.engine, self._rivals = NativeEngine(reduce(join, tables)), rivals
        self._density, self._features = 2 * DRAWN_SITES / max(bases, 1), 3 if has_control else 1
        self._offsets = np.arange(table.k) + table.chemistry.centre + 1 - table.k

    def survey(self, number: int, one: Example) -> Survey:
        """Sites in a motif where the modification was measured, such as CG, shift the other sites
        beside them. To those they are rivals, and so the two kinds are surveyed apart."""
        is_held = np.any([rival.holds(one) for rival in self._rivals], axis=0)
        if is_held.all() or not is_held.any():
            return self._survey(number, one)
        held, others = (self._survey(number, one.where(mask)) for mask in (is_held, ~is_held))
        sites = Survey.join([held, others]).sites
        return Survey(sites.where(sites.base.argsort()), others.decoys)

    def _survey(self, number: int, one: Example) -> Survey:
        size, keys = len(one.read.bases), one.read.keys
        try:
            found, added = self._align(one)
        except ReadSkipped:
            found, added = None, np.zeros(size, np.float32)
        z = standardised(found, size)[:, : self._features]
        is_seen = z[:, 0] != 0
        z[:, 0] -= added * is_seen
        is_inside = np.convolve(is_seen, np.ones(3), "same") > 0

        def rows(about: NDArray[np.void], index: Integers, labels: np.ndarray) -> Residuals:
            kmers = (index[:, None] + self._offsets).clip(0, size - 1)
            values = z[kmers].astype(np.float16), added[kmers].astype(np.float16)
            read = np.full(len(index), number, np.int32)
            columns = about, read, index.astype(np.int32), labels == LETTER, *values
            return Residuals._make(columns).where(is_inside[index])

        is_free = lottery(keys) < self._density
        # Decoys share no k-mer with a candidate, unless that would leave too little room for them.
        reach = int(np.clip(size / (1.5 * len(one.labels) + 1), 2, len(self._offsets) - 1))
        near = one.candidates.index[:, None] + np.arange(-reach, reach + 1)
        is_free[near.clip(0, size - 1)] = False
        decoys = np.zeros(is_free.sum(), ABOUT)
        decoys["key"], decoys["motif"] = keys[is_free], one.read.bases[is_free] & 3
        decoys["context"] = contexts_at(one.read.bases, np.flatnonzero(is_free))
        own = one.where(one.candidates.wanted & np.isin(one.labels, (UNLABELLED, LETTER)))
        return Survey(
            rows(own.about(), own.candidates.index, own.labels),
            rows(decoys, np.flatnonzero(is_free), np.zeros(len(decoys))),
        )

    def _align(self, one: Example) -> tuple[SignalAlignment, Singles]:
        """Also gives the rivals' expected shift of the k-mer centred on each base, in SDs."""
        read, table = one.read, self.engine.table
        added = np.zeros(len(read.bases), np.float32)
        odds = np.array([rival.odds(one) for rival in self._rivals]).T
        if not odds.any():
            return self.engine.align(read), added
        index = np.flatnonzero(odds.any(axis=1))
        odds = np.hstack([np.ones((len(index), LETTER)), odds[index] + NEVER], dtype=np.float32)
        aligned = self.engine.align_coarsely(
            read, Candidates(index, np.ones_like(index, bool)), odds
        )
        _, states, found = self.engine.observe(aligned, odds, everywhere=True)
        assert found
        shifts = shifts_at(table, unpack_kmers(states.row, table.letters, table.k))
        by_kmer = np.bincount(states.first_base, states.posterior * shifts, len(found.mean))
        added[table.chemistry.centre :][: len(by_kmer)] = by_kmer / found.residual_sds[0]
        return found, added
