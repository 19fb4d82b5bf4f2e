"""Decoy sites: what the table's ratios look like in these reads where nothing is modified.

A decoy is the modification with the names of the four bases exchanged. Its table has the same
shifts, and its sites have the same contexts, but they lie elsewhere: 5mC in CG becomes a made-up
base in AT, TA or GC. So decoys meet the same noise, table errors and misalignments as real sites.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from modcall.chemistry.bases import BASES
from modcall.engines.native import NativeEngine
from modcall.errors import ReadSkipped
from modcall.kernels import Integers
from modcall.model.contexts import CONTEXTS, FLANK, OFFSETS, contexts_at
from modcall.model.sites import Design, ReadSites, Sites, lottery, read_sites
from modcall.predict.choice import LEARNED_AT
from modcall.reads.read import Candidates, Read
from modcall.tables.bundled import canonical_table
from modcall.tables.combining import join, only, recoded
from modcall.tables.table import KmerTable, all_kmers, kmer_index, parent_codes, rolling_kmers

Drawn = Sequence[tuple[Read, Candidates]]

_EXCHANGES = (1, 2, 3)
"""Each exchanges the bases in two pairs: a base's code is combined with it by exclusive or."""
_MOST_LETTERS = 9
_SMALL_DRAW = 150_000
"""Reads with fewer bases than this are scored once for each exchange, which gives more decoys."""
_LEAST_POSITIONS = 150
"""Decoys match a real site in two bases on either side, or in fewer if that gives too few."""


class Decoys(NamedTuple):
    """The scored decoy sites of the modifications of one base."""

    sites: Sites
    separations: NDArray[np.uint8]
    """For each context, how far the table expects the signal to move, in 25ths of an SD."""
    design: Design

    @classmethod
    def none(cls, modifications: int) -> "Decoys":
        """No decoys, for an engine whose ratios come without a table."""
        empty = read_sites([], modifications)
        return cls(Sites.of(empty, empty), np.zeros(CONTEXTS, np.uint8), Design(uncertainty=0.3))


def score_decoys(
    table: KmerTable, base: int, sample: Drawn, control: Drawn, is_listed: bool
) -> Decoys:
    """Score decoys of one base's modifications on these reads.

    The reads' real candidates are free to be modified, so that their shifts do not disturb a decoy.
    """
    mods = np.flatnonzero(parent_codes(table.modifications)[4:] == base).tolist()
    real = [contexts_at(r.bases, c.index[c.wanted & (r.bases[c.index] == base)]) for r, c in sample]
    contexts = np.concatenate([np.zeros(0, np.uint16), *real])
    if not len(contexts):
        return Decoys.none(len(mods))
    shift, uncertainty = _expected_squares(only(table, mods[:1]))
    separations = (25 * np.sqrt(shift + uncertainty)).clip(0, 255).astype(np.uint8)
    placer = _Placer(base, table.k, contexts, sample)
    scored: tuple[list[ReadSites], list[ReadSites]] = [], []
    for engine, exchanges, columns in _engines(
        table, mods, sum(len(read.bases) for read, _ in sample) < _SMALL_DRAW
    ):
        for drawn, rows in zip((sample, control), scored, strict=True):
            for read, candidates in drawn:
                with suppress(ReadSkipped):
                    rows.append(
                        _score(
                            engine,
                            read,
                            candidates,
                            placer.place(read, candidates, exchanges),
                            columns,
                        )
                    )
    sites = Sites.of(*(read_sites(rows, len(mods)) for rows in scored))
    sites.about["separation"] = separations[sites.about["context"]]
    at_decoys = sites.about["context"] if len(sites) else contexts
    bases = sum(int((read.bases == base).sum()) for read, _ in sample)
    design = Design(
        uncertainty=uncertainty[contexts].mean() / ((shift + uncertainty)[contexts].mean() + 1e-9),
        learned_kmers=table.k * (LEARNED_AT in table.provenance),
        listed=len(contexts) / bases if is_listed else 1.0,
        corrected=_corrected_fraction(table, base, sample) if is_listed else 0.0,
        relative_shift=np.sqrt((shift[contexts].mean() + 1e-3) / (shift[at_decoys].mean() + 1e-3)),
    )
    return Decoys(sites, separations, design)


def _corrected_fraction(table: KmerTable, base: int, sample: Drawn) -> float:
    """How many more of the sites' k-mers than of all k-mers differ from the bundled table.

    A control that covers few k-mers, as on tRNAs or oligos, leaves each position's own error in the
    table. One that covers most k-mers leaves only their averages over many positions.
    """
    is_corrected = (
        abs(table.canonical.level - canonical_table(table.chemistry).canonical.level) > 0.01
    )
    at_sites = []
    for read, candidates in sample:
        index = candidates.index[candidates.wanted & (read.bases[candidates.index] == base)]
        starts = (index[:, None] - np.arange(table.k)).ravel()
        at_sites.append(is_corrected[rolling_kmers(read.bases, table.k).take(starts, mode="clip")])
    return max(float(np.concatenate(at_sites).mean() - is_corrected.mean()), 0.0)


class _Placed(NamedTuple):
    rows: Integers
    exchange: Integers
    context: NDArray[np.uint16]
    """The context of the real sites that each stands for."""


class _Placer:
    """Chooses decoy sites. The choice depends on the reference, and not on the read."""

    def __init__(self, base: int, k: int, contexts: NDArray[np.uint16], sample: Drawn) -> None:
        self._base, self._k = base, k
        for reach in (2, 1, 0):
            inner = np.arange(CONTEXTS) >> 2 * (FLANK - reach) & 16**reach - 1
            self._is_like = np.isin(inner, inner[contexts])
            keys = [read.keys[self.place(read, own, _EXCHANGES).rows] for read, own in sample]
            if len(np.unique(np.concatenate(keys))) >= _LEAST_POSITIONS:
                break

    def place(self, read: Read, candidates: Candidates, exchanges: Sequence[int]) -> _Placed:
        """Decoys lie apart, so that their only neighbours are real candidates."""
        exchange = read.bases ^ np.uint8(self._base)
        is_free = np.isin(exchange, exchanges)
        is_free[candidates.index] = False
        rows = np.flatnonzero(is_free)
        context = contexts_at(read.bases, rows) ^ exchange[rows] * np.uint16(0b010101010101)
        rows, context = rows[self._is_like[context]], context[self._is_like[context]]
        tickets, is_kept = lottery(read.positions[rows]), np.ones(len(rows), bool)
        for step in range(1, self._k - 1):
            is_near, is_lower = (
                rows[step:] - rows[:-step] < self._k - 1,
                tickets[step:] < tickets[:-step],
            )
            is_kept[step:] &= ~is_near | is_lower
            is_kept[:-step] &= ~is_near | ~is_lower
        return _Placed(rows[is_kept], exchange[rows[is_kept]], context[is_kept])


def _engines(
    table: KmerTable, mods: list[int], is_small: bool
) -> Iterator[tuple[NativeEngine, Sequence[int], Integers]]:
    """Engines whose tables hold the decoys: as few as the limit on a table's letters allows.

    Each comes with its exchanges, and for each exchange, the column of each modification's decoy.
    Modifications for which there is no room share the last decoy.
    """
    parents = [mod.parent for mod in table.modifications]
    real = only(table, sorted({parents.index(parent) for parent in parents}))
    room = max(_MOST_LETTERS - real.letters, 2)
    used = min(len(mods), room)
    at_once = 1 if is_small else room // used
    for first in range(0, len(_EXCHANGES), at_once):
        exchanges = _EXCHANGES[first : first + at_once]
        made = [
            _decoy(only(table, [mod]), exchange) for exchange in exchanges for mod in mods[:used]
        ]
        columns = np.zeros((4, len(mods)), int)
        columns[[*exchanges]] = used * np.arange(len(exchanges))[:, None] + np.arange(
            len(mods)
        ).clip(max=used - 1)
        yield NativeEngine(reduce(join, made, real)), exchanges, columns + len(real.modifications)


def _decoy(table: KmerTable, exchange: int) -> KmerTable:
    """The decoy of a table's one modification. Each shift keeps its size in SDs of its k-mer."""
    (mod,), codes = table.modifications, np.append(np.arange(4) ^ exchange, 4)
    mod = replace(mod, parent=BASES[BASES.index(mod.parent) ^ exchange])
    shifts = []
    for window in table.shifts:
        spreads = table.canonical.spread.reshape(4**window.start, 4**window.width, -1).mean(
            axis=(0, 2)
        )
        plain = parent_codes([mod])[all_kmers(5, window.width)]
        factor = spreads[kmer_index(plain, 4)] / spreads[kmer_index(plain ^ np.uint8(exchange), 4)]
        moved = recoded(window, 5, codes)
        shifts.append(
            replace(
                moved,
                level=factor * moved.level,
                spread=factor * moved.spread,
                uncertainty=factor * moved.uncertainty,
            )
        )
    return replace(table, modifications=(mod,), shifts=tuple(shifts))


def _score(
    engine: NativeEngine, read: Read, real: Candidates, placed: _Placed, columns: Integers
) -> ReadSites:
    index = np.union1d(placed.rows, real.index)
    llr = engine.score(read, Candidates(index, np.isin(index, placed.rows))).llr
    llr = llr[index.searchsorted(placed.rows)[:, None], columns[placed.exchange]]
    return ReadSites.of(read.keys[placed.rows], placed.context, llr)


def _expected_squares(table: KmerTable) -> tuple[np.ndarray, np.ndarray]:
    """For a lone site in each context, the summed squares of its shifts and of their uncertainties,
    in SDs. The bases beyond the context are drawn at random."""
    k, repeats = table.k, 4
    bases = np.random.default_rng(0).integers(0, 4, (repeats * CONTEXTS, 2 * k - 1), np.uint8)
    bases[:, k - 1 + OFFSETS], bases[:, k - 1] = all_kmers(4, 2 * FLANK).repeat(repeats, axis=0), 4
    squares = np.zeros((2, len(bases)))
    for start in range(k):
        kmers = bases[:, start : start + k]
        modified, parent = table.lookup(kmers), table.parent_index(kmers)
        shift = modified.level - table.canonical.level[parent]
        squares += (np.array([shift, modified.uncertainty]) / table.canonical.spread[parent]) ** 2
    shift, uncertainty = squares.reshape(2, CONTEXTS, repeats).mean(axis=2)
    return shift, uncertainty
