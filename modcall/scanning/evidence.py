"""What a scan keeps of each read: five small numbers for each base, in runs along the reference."""

from collections.abc import Iterable, Mapping, Sequence
from hashlib import blake2b
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from modcall.chemistry.bases import Codes
from modcall.engines.native import NativeEngine
from modcall.kernels import Indices, Integers, Singles, lean_kernel
from modcall.model.shifts import LEVEL
from modcall.pipeline.outcomes import Outcome
from modcall.pipeline.runner import LoadedRead, Packed
from modcall.pipeline.shards import Shard
from modcall.pipeline.windows import Coordinates
from modcall.reads.regions import Region

Bytes = NDArray[np.int8]

LEVEL_SD, CALL = 3, 4
"""A base has five bytes. The first three are the level, noise and dwell residuals of the k-mer
centred on it, and the next is the read's mean SD of a level. `CALL` is 8 times the called allele
plus the reference base. An allele is a base, 4 for a deletion, or 5 for an insertion after it."""
Z_UNIT, SD_UNIT, UNSEEN = 25, 5, -128
"""Residuals are in 25ths of their SD, and the level's SD is in fifths of a pA."""
MARGIN = 64
"""Bases that are kept around a region or a window, and left empty between contigs."""
RUN = np.dtype(
    [("low", "i8"), ("length", "i8"), ("offset", "i8"), ("rank", "u8"), ("is_reverse", "?")]
)
"""Consecutive bases of one read, stored 5' to 3' from `offset`. `rank` is a hash of its id."""

_STEPS = (9, 21, 21)
"""The residuals are rounded to these multiples, which adds 2% to the level's variance and 7% to the
others', and lets the evidence be compressed to 11 bits a base."""
_BLOCK = 1 << 17
"""So many bases are compressed together. Each column is then one of zstd's own blocks."""


class Spans(NamedTuple):
    """Sorted, disjoint stretches of `Genome`."""

    starts: Integers
    ends: Integers

    def holds(self, points: Integers) -> NDArray[np.bool_]:
        return self.starts.searchsorted(points, "right") > self.ends.searchsorted(points, "right")

    def widened(self, margin: int) -> "Spans":
        """With a margin on both sides of each stretch. Stretches that then meet are joined."""
        starts, ends = self.starts - margin, self.ends + margin
        is_gap = np.ones(len(starts) + 1, bool)
        is_gap[1:-1] = starts[1:] > ends[:-1]
        return Spans(starts[is_gap[:-1]], ends[is_gap[1:]])

    def overlaps(self, starts: Integers, ends: Integers) -> tuple[Integers, Integers, Integers]:
        """The parts of some intervals that lie inside: each one's interval, start and end."""
        first = self.ends.searchsorted(starts, "right")
        counts = self.starts.searchsorted(ends) - first
        own, other = ranges(first, counts), np.arange(len(starts)).repeat(counts)
        return (
            other,
            np.maximum(starts[other], self.starts[own]),
            np.minimum(ends[other], self.ends[own]),
        )


def ranges(starts: Integers, sizes: Integers) -> Integers:
    """The numbers of several ranges, in one array."""
    return np.arange(sizes.sum()) + (starts - sizes.cumsum() + sizes).repeat(sizes)


class Genome:
    """The contigs end to end, with a gap after each. A point is a position along them all."""

    def __init__(self, lengths: Mapping[str, int]) -> None:
        self.lengths, self.contigs = lengths, list(lengths)
        self._numbers = {contig: number for number, contig in enumerate(lengths)}
        self._coordinates = Coordinates({name: size + MARGIN for name, size in lengths.items()})

    def point(self, contig: str, position: Any) -> Any:
        return self._coordinates.keys(self._numbers[contig], position, 0) >> 1

    def locate(self, points: Integers) -> tuple[Integers, ...]:
        """The contig's number and the position."""
        return self._coordinates.locate(2 * points)[:2]

    def spans(self, regions: Iterable[Region]) -> Spans:
        """The points of regions that are in the reference's order. No region means all points."""
        bounds = [[self.point(name, start), self.point(name, end)] for name, start, end in regions]
        return Spans(*np.array(bounds or [[0, 2**60]]).T).widened(0)


class Runs(NamedTuple):
    rows: NDArray[np.void]
    bases: Bytes

    @classmethod
    def load(cls, shard: Shard, spans: Spans) -> "Runs":
        """The parts of a shard's runs that lie in `spans`. Only their blocks are decompressed."""
        rows = _clipped(stored_rows(shard), spans)
        if "bases" in shard.spans:  # Version 1 of the format did not compress them.
            bases = shard.array("bases", (np.int8, (5,)))
            sds = bases[bases[:, LEVEL] != UNSEEN, LEVEL_SD]  # It had one for each k-mer.
            bases[:, LEVEL_SD] = sds.sum(dtype=int) // max(len(sds), 1)
            return cls(rows, bases).take(rows)
        packed, bounds = shard.array("blocks"), shard.summary["blocks"]
        bases = np.empty((_BLOCK * (len(bounds) - 1), 5), np.int8)
        first, last = rows["offset"] // _BLOCK, (rows["offset"] + rows["length"] - 1) // _BLOCK
        for block in np.unique(ranges(first, last + 1 - first)).tolist():
            plain = pa.decompress(packed[bounds[block] : bounds[block + 1]], 5 * _BLOCK, "zstd")
            _interleave(np.frombuffer(plain, np.int8), bases[block * _BLOCK :])
        return cls(rows, bases).take(rows)

    @classmethod
    def join(cls, parts: Sequence["Runs"]) -> Self:
        """Each part's bases must follow its rows without a gap, as they do after `take`."""
        rows = np.concatenate([np.zeros(0, RUN), *(part.rows for part in parts)])
        rows["offset"] = rows["length"].cumsum() - rows["length"]
        return cls(rows, np.concatenate([np.zeros((0, 5), np.int8), *(p.bases for p in parts)]))

    def take(self, rows: NDArray[np.void]) -> "Runs":
        """A copy of some rows' bases, in their order."""
        bases = np.empty((rows["length"].sum(), 5), np.int8)
        _copy(self.bases.ravel(), 5 * rows["offset"], 5 * rows["length"], bases.ravel())
        rows["offset"] = rows["length"].cumsum() - rows["length"]
        return Runs(rows, bases)

    def pack(self) -> Packed:
        if not len(self.rows):
            return {}, {}
        low, blocks = self.rows["low"], list[bytes]()
        for start in range(0, len(self.bases), _BLOCK):
            columns, own = np.zeros((5, _BLOCK), np.int8), self.bases[start : start + _BLOCK]
            columns[:, : len(own)] = own.T
            blocks.append(pa.compress(columns, "zstd", asbytes=True))
        summary = {
            "span": [int(low.min()), int((low + self.rows["length"]).max())],
            "blocks": np.cumsum([0, *map(len, blocks)]).tolist(),
        }
        return summary, {"runs": self.rows.tobytes(), "blocks": b"".join(blocks)}


def stored_rows(shard: Shard) -> NDArray[np.void]:
    return shard.array("runs", RUN)


def _clipped(rows: NDArray[np.void], spans: Spans) -> NDArray[np.void]:
    run, start, end = spans.overlaps(rows["low"], rows["low"] + rows["length"])
    rows = rows[run]
    cut_low, cut_high = start - rows["low"], rows["low"] + rows["length"] - end
    rows["offset"] += np.where(rows["is_reverse"], cut_high, cut_low)
    rows["low"], rows["length"] = start, end - start
    return rows


_Encoded = tuple[list[tuple[int, int, int, int, bool]], Bytes]
"""One read's rows of `RUN`, without their offsets, and its bases."""


class ResidualJob:
    def __init__(self, engine: NativeEngine, genome: Genome, regions: Sequence[Region]) -> None:
        self._engine, self._genome = engine, genome
        self._kept = genome.spans(regions).widened(MARGIN) if regions else None

    def process(self, loaded: LoadedRead, outcome: Outcome) -> tuple[_Encoded, Outcome]:
        read, found = loaded.read, self._engine.align(loaded.read)
        bases = np.full((len(read.bases), 5), UNSEEN, np.int8)
        z = np.fmin(found.residuals / found.residual_sds, np.float32(1e9))  # for NaN
        _encode(z, found.residual_sds[0].copy(), found.chemistry.centre, bases)
        _encode_calls(read.bases.copy(), read.basecall.copy(), read.basecall_index.copy(), bases)
        bounds = [0, len(bases)]
        if abs(read.positions[-1] - read.positions[0]) >= len(bases):  # it has introns
            bounds[1:1] = (np.flatnonzero(abs(np.diff(read.positions)) > 1) + 1).tolist()
        name = f"{read.id} {outcome.read_start}".encode()
        rank, rows = int.from_bytes(blake2b(name, digest_size=8).digest()), []
        for start, end in pairwise(bounds):
            lowest = int(read.positions[end - 1 if read.is_reverse else start])
            low = self._genome.point(read.contig, lowest)
            rows.append((low, end - start, 0, rank, read.is_reverse))
        return (rows, bases), outcome

    def pack(self, results: Sequence[_Encoded]) -> Packed:
        rows = np.array([row for own, _ in results for row in own], RUN)
        runs = Runs.join([Runs(rows, np.concatenate([bases for _, bases in results]))])
        return (runs.take(_clipped(runs.rows, self._kept)) if self._kept else runs).pack()


@lean_kernel
def _encode(z: Singles, level_sd: Singles, centre: int, bases: Bytes) -> None:
    total, seen = 0.0, 0
    for kmer in range(len(level_sd)):
        if z[LEVEL, kmer] < 1e8:
            total, seen = total + level_sd[kmer], seen + 1
            for column in range(3):
                step, most = _STEPS[column], 127 // _STEPS[column]
                steps = min(max(z[column, kmer] * Z_UNIT / step, -most), most)
                bases[centre + kmer, column] = step * (int(steps + 128.5) - 128)
    for base in range(len(bases)):
        bases[base, LEVEL_SD] = min(int(SD_UNIT * total / max(seen, 1) + 0.5), 127)


@lean_kernel
def _encode_calls(reference: Codes, basecall: Codes, index: Indices, bases: Bytes) -> None:
    for base in range(len(reference)):
        own, at = min(reference[base], 4), index[base]
        allele = 4 if at < 0 else min(basecall[at], 4)
        if allele == own and base + 1 < len(index) and at >= 0 and index[base + 1] > at + 1:
            allele = 5
        bases[base, CALL] = 8 * allele + own


@lean_kernel
def _copy(source: Bytes, offsets: Integers, lengths: Integers, target: Bytes) -> None:
    done = 0
    for run in range(len(offsets)):
        start, end = np.uint64(offsets[run]), np.uint64(done)
        for i in range(np.uint64(lengths[run])):
            target[end + i] = source[start + i]
        done += lengths[run]


@lean_kernel
def _interleave(columns: Bytes, bases: Bytes) -> None:
    for base in range(np.uint64(_BLOCK)):
        for column in range(5):
            bases[base, column] = columns[np.uint64(column * _BLOCK) + base]
