"""Planting modifications in real unmodified reads, at the k-mers that their signal aligns to.

The reads keep their own noise, their misalignments, and the errors that the table has for them.
"""

import logging
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pysam
from numpy.lib.stride_tricks import sliding_window_view
from numpy.random import Generator
from numpy.typing import NDArray

from modcall.chemistry.bases import Codes
from modcall.engines.native import NativeEngine
from modcall.engines.results import SignalAlignment
from modcall.errors import ModcallError, ReadSkipped
from modcall.reads import loci
from modcall.reads.ids import hash_ids, pack_ids
from modcall.reads.read import Signal
from modcall.reads.readset import Entry, ReadSet
from modcall.simulation.deviations import error_sizes, modification_effects, run_errors
from modcall.simulation.placement import Placement, Strand
from modcall.simulation.results import SimulatedRead
from modcall.simulation.settings import Settings
from modcall.tables.bundled import canonical_table
from modcall.tables.table import Floats, KmerTable

log = logging.getLogger(__name__)

_STALE_TAGS = ("mv", "ts", "ns", "pi", "sp", "SA", "MM", "ML", "MN", "Mm", "Ml")
"""Tags that are dropped, because they describe the original signal or unwritten alignments."""
_LARGEST_LOG_CHANGE = 2.0
"""The limit on the change of log noise or log dwell, where many neighbouring sites' effects add."""


class PlantedReads:
    """Real reads with planted modifications. Each keeps its id and its primary alignment."""

    def __init__(
        self, table: KmerTable, settings: Settings, placement: Placement, source: ReadSet
    ) -> None:
        self._table, self._settings, self._placement = table, settings, placement
        self._source, self._targets = source, source.targets(())
        self._engine = NativeEngine(canonical_table(table.chemistry))
        self._covered: dict[tuple[str, bool], list[Strand]] = defaultdict(list)
        self._entries = self._choose_entries()
        self.count = len(self._entries)
        fields = source.alignments.header.to_dict()
        fields["CO"] = [*fields.get("CO", []), "Modifications planted by modcall simulate"]
        self.header = pysam.AlignmentHeader.from_dict(fields)

    def reads(self) -> Iterator[SimulatedRead]:
        planted, skipped = 0, self._source.skipped
        for entry in self._entries:
            try:
                read = self._plant(entry)
            except ReadSkipped as reason:
                skipped[str(reason)] += 1
            else:
                planted += 1
                yield read
        why = "".join(f"\n  {n:,} left out: {reason}" for reason, n in skipped.most_common())
        if not planted:
            raise ModcallError(f"no read of {self._source.inputs.name} could be aligned{why}")
        if not self._covered:
            raise ModcallError(
                f"no read of {self._source.inputs.name} has a {self._placement.describe_sites()}; "
                "change --motif or --sites"
            )
        log.info("Planted in %d reads of %s%s", planted, self._source.inputs.name, why)

    def sites(self) -> list[Strand]:
        """The sites that the reads cover. They are known only once `reads` is exhausted."""
        joined = []
        for (contig, is_reverse), parts in self._covered.items():
            every = np.concatenate([part.positions for part in parts])
            positions, first = np.unique(every, return_index=True)
            bases = np.concatenate([part.bases for part in parts])[first]
            joined.append(Strand(contig, is_reverse, positions, bases, np.ones(len(first), bool)))
        return joined

    def _choose_entries(self) -> list[Entry]:
        """The usable primary alignments, or a seeded draw of `count` of them."""
        usable = {}
        for entry in self._source.entries(self._targets):
            if entry.locus.kind == loci.SUPPLEMENTARY:
                continue
            if entry.reason:
                self._source.skipped[entry.reason] += 1
            else:
                usable[entry.locus.read_id] = entry
        count = self._settings.count
        if count is None or not usable:
            return list(usable.values())
        if count > len(usable):
            raise ModcallError(
                f"{self._source.inputs.name} has only {len(usable):,} usable reads; lower --count"
            )
        entries, order = list(usable.values()), hash_ids(pack_ids(usable), self._settings.seed)
        return [entries[number] for number in np.sort(order.argsort()[:count])]

    def _plant(self, entry: Entry) -> SimulatedRead:
        record, read, _ = self._source.load(entry, self._targets)
        alignment = self._engine.align(read)
        random = np.random.default_rng([self._settings.seed, *read.id.encode()])
        strand = self._placement.find_sites(
            read.contig, read.is_reverse, read.positions, read.bases
        )
        if strand.is_site.any():
            self._covered[read.contig, read.is_reverse].append(strand[strand.is_site])
        molecule = self._placement.draw_molecule(strand, random)
        changes = _changes(alignment, molecule.marked, self._table, self._settings.run_seed, random)
        for tag in _STALE_TAGS:
            record.set_tag(tag, None)
        return SimulatedRead(read.id, molecule, _changed(alignment, changes, random), record)


def _changes(
    alignment: SignalAlignment,
    marked: Codes,
    table: KmerTable,
    run_seed: int | None,
    random: Generator,
) -> Floats:
    """What to add to each k-mer's level in pA, to its log noise, and to its log dwell."""
    # No level is known for a k-mer that holds an N, and `call` scores no site beside one.
    is_known = ~np.isnan(alignment.model_mean)
    kmers = sliding_window_view(np.where(alignment.read.bases < 4, marked, 0), table.k)
    modified, parent = table.lookup(kmers), table.parent_index(kmers)
    spread = table.canonical.spread[parent]
    own = slice(table.chemistry.centre, table.chemistry.centre + len(kmers))
    changes = modification_effects(marked, table)[:, own] * alignment.residual_sds
    if run_seed is not None:
        sizes = error_sizes(table.chemistry)
        errors = run_errors(alignment.read.bases, sizes, run_seed)[:, own]
        changes += errors * np.stack(np.broadcast_arrays(spread, sizes.noise_sd, sizes.dwell_sd))
    wider = np.sqrt(np.maximum(modified.spread**2 - spread**2, 0))
    changes[0] += modified.level - table.canonical.level[parent] + random.normal(0, wider)
    changes[1:] = changes[1:].clip(-_LARGEST_LOG_CHANGE, _LARGEST_LOG_CHANGE)
    return np.where(is_known, changes, 0)


def _changed(alignment: SignalAlignment, changes: Floats, random: Generator) -> Signal:
    """The read's signal, with each k-mer's samples shifted, spread out and stretched."""
    signal, seen = alignment.read.signal, np.flatnonzero(alignment.end > alignment.start)
    starts, sizes = alignment.start[seen] - signal.start, (alignment.end - alignment.start)[seen]
    level, log_noise, log_dwell = changes[:, seen]
    owner, firsts = np.arange(len(seen)).repeat(sizes), sizes.cumsum() - sizes
    rank = np.arange(len(owner)) - firsts[owner]
    index, current = starts[owner] + rank, signal.raw.astype(np.float64)
    scatter = current[index] - (np.add.reduceat(current[index], firsts) / sizes)[owner]
    current[index] += alignment.scale * level[owner] + np.expm1(log_noise)[owner] * scatter
    # A k-mer's samples are repeated or dropped evenly, which leaves their mean and SD alone.
    stretch = np.maximum(np.exp(log_dwell), 1 / sizes)[owner]
    phase = random.random(len(seen))[owner]
    copies = np.ones(len(current), np.int64)
    copies[index] = np.floor(stretch * (rank + 1) + phase) - np.floor(stretch * rank + phase)
    return replace(signal, raw=_as_raw(current.repeat(copies)), start=0)


def _as_raw(current: Floats) -> NDArray[np.int16]:
    limits = np.iinfo(np.int16)
    return np.rint(current).clip(limits.min, limits.max).astype(np.int16)
