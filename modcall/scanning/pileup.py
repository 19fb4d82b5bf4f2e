"""The reads of all samples in one window of the reference, stacked by position."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from modcall.chemistry.bases import UNKNOWN, Codes
from modcall.chemistry.pores import Chemistry
from modcall.kernels import Indices, Integers, Singles, lean_kernel
from modcall.model.shifts import LEVEL, MISFIT, Averages, Footprint, Moments
from modcall.model.splits import ReadLevels
from modcall.pipeline.shards import Shard
from modcall.scanning.evidence import (
    CALL,
    LEVEL_SD,
    MARGIN,
    SD_UNIT,
    UNSEEN,
    Z_UNIT,
    Bytes,
    Genome,
    Runs,
    Spans,
    ranges,
    stored_rows,
)
from modcall.tables.bundled import canonical_table
from modcall.tables.table import rolling_kmers

MOST_READS = 500
"""Of one sample at a position and strand. Beyond that, systematic errors far outweigh chance."""
PAD = 32
"""Empty entries around each stretch that has reads."""

_TILE = 1024
_WINDOW_POSITIONS, _WINDOW_BASES = 100_000, 4_000_000


class ScanWindow(NamedTuple):
    spans: Spans
    positions: int
    """At most this many of its positions and strands have reads of the sample."""

    @classmethod
    def at(cls, point: int) -> "ScanWindow":
        return cls(Spans(np.array([point]), np.array([point + 1])), 1)


class Stack(NamedTuple):
    """One sample's reads in a window. The sums are integers, so their order does not matter."""

    starts: Integers
    """The entry at which each read begins. Its bases are rows `bounds[i]` to `bounds[i + 1]`."""
    bounds: Integers
    bases: Bytes
    alleles: Indices
    """For each entry, the number of reads with each of the six alleles, and of all reads."""
    sums: Indices
    """For each entry, the sums of the three residuals, of the absolute level residual, of the three
    squares and of the level's SD; and last, the number of reads that have a signal there."""

    @property
    def reads(self) -> Indices:
        return self.alleles[:, -1]

    def around(self, entries: Integers, offsets: Integers) -> Bytes:
        """For each read of each entry, its bases at these offsets. The entries are sorted."""
        depth = self.reads[entries].astype(np.int64)
        found = np.full((depth.sum(), len(offsets), 5), UNSEEN, np.int8)
        entries, ends = entries.astype(np.int64), self.starts + np.diff(self.bounds)
        first, last = entries.searchsorted(self.starts), entries.searchsorted(ends)
        _around(*self[:3], entries, first, last, offsets.copy(), depth.cumsum() - depth, found)
        return found

    def averages(self, reference: Codes) -> Averages:
        rows = np.zeros((11, len(reference)), np.float32)
        _average(self.alleles, self.sums, reference, rows)
        return Averages(rows[0], rows[1], rows[2], rows[3:7], rows[7:])


@dataclass(frozen=True)
class ScanPileup:
    """An entry for each position and strand near a read. Both strands run 5' to 3'."""

    chemistry: Chemistry
    steps: Integers
    """A point of the `Genome`, or its bitwise complement on the reverse strand. They are sorted."""
    is_inside: NDArray[np.bool_]
    """False in the margins, which belong to other windows."""
    bases: Codes
    samples: Sequence[Stack]
    controls: Sequence[Stack]

    @cached_property
    def points(self) -> Integers:
        return np.where(self.is_reverse, ~self.steps, self.steps)

    @cached_property
    def is_reverse(self) -> NDArray[np.bool_]:
        return self.steps < 0

    @property
    def sides(self) -> list[Sequence[Stack]]:
        return [self.samples, self.controls] if self.controls else [self.samples]

    def keys(self, entries: Integers) -> Integers:
        """They sort as the rows of a BED file do."""
        return 2 * self.points[entries] + self.is_reverse[entries]

    @cached_property
    def table_levels(self) -> Singles:
        """In pA, the unmodified level of the k-mer centred on each entry."""
        return self._by_entry(canonical_table(self.chemistry).canonical.level)

    def _by_entry(self, by_kmer: NDArray[np.floating]) -> Singles:
        values = np.full(len(self.bases), self.chemistry.level_mean, np.float32)
        found = by_kmer[rolling_kmers(self.bases, self.chemistry.k)]
        values[self.chemistry.centre :][: len(found)] = found
        return values

    @cached_property
    def moments(self) -> Moments:
        samples, controls = (
            [one.averages(self.bases) for one in side] for side in (self.samples, self.controls)
        )
        levels = (self.table_levels - self.chemistry.level_mean) / self.chemistry.level_sd
        return Moments.of(samples, controls, levels)

    def level_sds(self, entries: Integers) -> Singles:
        """In pA, about that of one of the sample's reads."""
        total, seen = np.sum([stack.sums[entries, -2:] for stack in self.samples], axis=0).T
        spreads = canonical_table(self.chemistry).canonical.spread
        return total / seen.clip(1) / SD_UNIT * self._by_entry(spreads)[entries] / spreads.mean()

    def gather(self, entries: Integers, offsets: Integers) -> tuple[ReadLevels, ReadLevels]:
        """The level residuals of the sample's and the control's reads around sorted entries."""

        def levels(stacks: Sequence[Stack]) -> ReadLevels:
            parts = [stack.around(entries, offsets)[..., LEVEL] for stack in stacks]
            stored = np.concatenate([np.zeros((0, len(offsets)), np.int8), *parts])
            depths = np.array([stack.reads[entries] for stack in stacks], np.int64).reshape(
                -1, len(entries)
            )
            replicate, site = np.indices(depths.shape).reshape(2, -1).repeat(depths.ravel(), axis=1)
            order = site.argsort(kind="stable")
            is_seen = stored[order] != UNSEEN
            values = stored[order] * is_seen / np.float32(Z_UNIT)
            return ReadLevels(values, is_seen, depths.sum(axis=0), replicate[order])

        return levels(self.samples), levels(self.controls)


@dataclass(frozen=True)
class ScanEvidence:
    """The shards of each replicate of the sample, and of the control if there is one."""

    chemistry: Chemistry
    genome: Genome
    samples: Sequence[Sequence[Shard]]
    controls: Sequence[Sequence[Shard]]
    _last: dict[bytes, ScanPileup] = field(default_factory=dict, init=False)
    """The latest pileup, which is the only one of a small run."""

    @property
    def footprint(self) -> Footprint:
        return _footprint(self.chemistry)

    def alone(self, shards: Sequence[Sequence[Shard]]) -> "ScanEvidence":
        return replace(self, samples=shards, controls=())

    def windows(self, spans: Spans | None = None) -> list[ScanWindow]:
        """Over the sample. They depend only on the coverage, and not on how reads were divided."""
        tiles, own, held = self._coverage
        starts, ends = _TILE * tiles, _TILE * (tiles + 1)
        if spans:
            first, last = tiles.searchsorted(
                [spans.starts[0] // _TILE, spans.ends[-1] // _TILE + 1]
            )
            kept, starts, ends = spans.overlaps(starts[first:last], ends[first:last])
            own, held = own[first + kept], held[first + kept]
        positions = np.minimum(own, 2 * (ends - starts))
        cost = np.maximum(positions / _WINDOW_POSITIONS, held / _WINDOW_BASES)
        bounds = np.flatnonzero(np.diff((cost.cumsum() - cost).astype(int), prepend=-1, append=-1))
        return [
            ScanWindow(Spans(starts[a:b], ends[a:b]).widened(0), int(positions[a:b].sum()))
            for a, b in zip(bounds[:-1], bounds[1:], strict=True)
        ]

    @cached_property
    def contig_positions(self) -> Integers:
        """For each contig, about how many positions and strands the sample covers."""
        tiles, own, _ = self._coverage
        lengths = np.array([*self.genome.lengths.values()])
        origins = np.cumsum(lengths + MARGIN) - lengths - MARGIN
        contig, starts, ends = (spans := Spans(_TILE * tiles, _TILE * (tiles + 1))).overlaps(
            origins, origins + lengths
        )
        density = np.minimum(own / _TILE, 2)[spans.ends.searchsorted(starts, "right")]
        return np.bincount(contig, density * (ends - starts), len(lengths)).astype(np.int64)

    @cached_property
    def _coverage(self) -> tuple[Integers, Integers, Integers]:
        """The tiles that the sample covers, its bases in each, and those that a pileup holds."""
        count = (sum(self.genome.lengths.values()) + MARGIN * len(self.genome.lengths)) // _TILE + 1
        own, held = np.zeros((2, count), np.int64)
        for number, shards in enumerate((*self.samples, *self.controls)):
            bases = np.zeros(count, np.int64)
            for rows in (stored_rows(shard) for shard in shards if "span" in shard.summary):
                low, high = rows["low"], rows["low"] + rows["length"]
                counts = (high - 1) // _TILE - low // _TILE + 1
                tiles = ranges(low // _TILE, counts)
                inside = np.minimum(high.repeat(counts), (tiles + 1) * _TILE)
                np.add.at(bases, tiles, inside - np.maximum(low.repeat(counts), tiles * _TILE))
            own += bases * (number < len(self.samples))
            held += bases.clip(max=2 * _TILE * MOST_READS)
        return np.flatnonzero(own), own[own > 0], held[own > 0]

    def pile_up(self, window: ScanWindow) -> ScanPileup:
        if (key := np.array(window.spans).tobytes()) not in self._last:
            self._last.clear()
            self._last[key] = self._pile_up(window)
        return self._last[key]

    def _pile_up(self, window: ScanWindow) -> ScanPileup:
        loaded = [_load(window, shards) for shards in (*self.samples, *self.controls)]
        steps, first = _lay_out(loaded)
        bases, stacks = np.full(len(steps), UNKNOWN, np.uint8), []
        for runs, starts in zip(loaded, first, strict=True):
            rank, lengths = runs.rows["rank"], runs.rows["length"]
            # The border of a region may have cut a read in two.
            is_new = np.ones(len(starts), bool)
            is_new[1:] = (rank[1:] != rank[:-1]) | (starts[1:] != (starts + lengths)[:-1])
            bounds = np.r_[runs.rows["offset"][is_new], len(runs.bases)]
            sums = (np.zeros((len(steps), columns), np.int32) for columns in (7, 9))
            stacks.append(Stack(starts[is_new], bounds, runs.bases, *sums))
            _add_up(*stacks[-1], bases)
        is_inside, count = window.spans.holds(np.where(steps < 0, ~steps, steps)), len(self.samples)
        return ScanPileup(self.chemistry, steps, is_inside, bases, stacks[:count], stacks[count:])


def spread_over(windows: Sequence[ScanWindow], positions: int) -> list[ScanWindow]:
    """Evenly spread windows that together hold about so many positions."""
    order = np.argsort(np.arange(len(windows)) * (5**0.5 - 1) / 2 % 1)
    totals = np.cumsum([windows[n].positions for n in order])
    return [windows[n] for n in np.sort(order[: totals.searchsorted(positions) + 1])]


@cache
def _footprint(chemistry: Chemistry) -> Footprint:
    k = chemistry.k
    levels = canonical_table(chemistry).canonical.level.reshape((4,) * k)
    sds = np.sqrt([levels.var(axis=place).mean() for place in reversed(range(k))])
    return Footprint(np.arange(k) + chemistry.centre - k + 1, (sds / sds.max()).astype(np.float32))


def _load(window: ScanWindow, shards: Sequence[Shard]) -> Runs:
    """The runs in a window, by rank. As memory fills, those beyond `MOST_READS` are dropped."""
    spans = window.spans.widened(MARGIN)
    parts, held, room = list[Runs](), 0, 2 * _WINDOW_BASES
    for shard in shards:
        low, high = shard.summary.get("span", (0, 0))
        if low < spans.ends[-1] and high > max(spans.starts[0], 0):
            parts.append(Runs.load(shard, spans))
            held += len(parts[-1].bases)
            if held > room:
                runs = _by_rank(parts)
                steps, (starts,) = _lay_out([runs])
                is_used = np.zeros(len(starts), bool)
                _mark_used(starts, runs.rows["length"].copy(), np.zeros_like(steps), is_used)
                parts = [runs.take(runs.rows[is_used])]
                held = len(parts[0].bases)
                room = max(room, 2 * held)
    return _by_rank(parts)


def _by_rank(parts: Sequence[Runs]) -> Runs:
    runs = Runs.join(parts)
    return runs.take(runs.rows[np.lexsort([_first_steps(runs), runs.rows["rank"]])])


def _first_steps(runs: Runs) -> Integers:
    """A step is a point of the genome, or its complement on the reverse strand, so steps rise."""
    low = runs.rows["low"]
    return np.where(runs.rows["is_reverse"], ~(low + runs.rows["length"] - 1), low)


def _lay_out(samples: Sequence[Runs]) -> tuple[Integers, list[Integers]]:
    """The step of each entry, and for each sample the entry at which each run begins."""
    firsts = [_first_steps(runs) for runs in samples]
    starts = np.concatenate(firsts)
    ends = starts + np.concatenate([runs.rows["length"] for runs in samples])
    starts, ends = Spans(np.sort(starts), np.sort(ends)).widened(PAD)
    steps = ranges(starts, ends - starts) if len(starts) else np.arange(2 * PAD)
    return steps, [steps.searchsorted(first) for first in firsts]


@lean_kernel
def _mark_used(
    starts: Integers, lengths: Integers, depth: Integers, is_used: NDArray[np.bool_]
) -> None:
    for run in range(len(starts)):
        for entry in range(starts[run], starts[run] + lengths[run]):
            is_used[run] |= depth[entry] < MOST_READS
            depth[entry] += 1


@lean_kernel
def _add_up(
    starts: Integers,
    bounds: Integers,
    bases: Bytes,
    alleles: Indices,
    sums: Indices,
    reference: Codes,
) -> None:
    """Bases beyond `MOST_READS` at their entry are left out, and marked by a negative `CALL`."""
    for read in range(len(starts)):
        for row in range(np.uint64(bounds[read]), np.uint64(bounds[read + 1])):
            entry = np.uint64(starts[read] + np.int64(row) - bounds[read])
            if alleles[entry, 6] == MOST_READS:
                bases[row, CALL] = -1
                continue
            call = bases[row, CALL]
            reference[entry] = call & 7 if call & 7 < 4 else UNKNOWN
            alleles[entry, 6] += 1
            alleles[entry, np.uint64(call >> 3)] += 1
            if bases[row, LEVEL] != UNSEEN:
                for column in range(3):
                    z = np.int32(bases[row, column])
                    sums[entry, column] += z
                    sums[entry, 4 + column] += z * z
                sums[entry, MISFIT] += abs(np.int32(bases[row, LEVEL]))
                sums[entry, 7] += bases[row, LEVEL_SD]
                sums[entry, 8] += 1


@lean_kernel
def _average(alleles: Indices, sums: Indices, reference: Codes, rows: Singles) -> None:
    """The rows are the fields of `Averages`, in their order."""
    for entry in range(len(sums)):
        reads, seen = alleles[entry, 6], sums[entry, 8]
        rows[0, entry], rows[2, entry] = reads, seen
        if reads and reference[entry] < 4:
            rows[1, entry] = 1 - alleles[entry, reference[entry]] / reads
        for feature in range(4 * (seen > 0)):
            mean = sums[entry, feature] / (Z_UNIT * seen)
            square = sums[entry, 4 + feature % MISFIT] / Z_UNIT**2
            rows[3 + feature, entry], rows[7 + feature, entry] = (
                mean,
                max(square - seen * mean**2, 0),
            )


@lean_kernel
def _around(
    starts: Integers,
    bounds: Integers,
    bases: Bytes,
    entries: Integers,
    first: Integers,
    last: Integers,
    offsets: Integers,
    free: Integers,
    found: Bytes,
) -> None:
    """Each read covers the entries from `first` to `last`. `free` is each entry's next row."""
    for read in range(len(starts)):
        for site in range(first[read], last[read]):
            own = bounds[read] + entries[site] - starts[read]
            if bases[own, CALL] >= 0:
                for n in range(len(offsets)):
                    row = own + offsets[n]
                    if bounds[read] <= row < bounds[read + 1] and bases[row, CALL] >= 0:
                        for column in range(5):
                            found[free[site], n, column] = bases[row, column]
                free[site] += 1
