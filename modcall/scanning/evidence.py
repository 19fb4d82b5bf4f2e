"""What is kept of each read: five bytes a base, in runs along the reference."""

from collections.abc import Iterable, Mapping, Sequence
from hashlib import blake2b
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from modcall.chemistry.bases import Codes
from modcall.engines.native import NativeEngine
from modcall.kernels import Indices, Integers, Singles, lean_kernel
from modcall.pipeline.outcomes import Outcome
from modcall.pipeline.runner import LoadedRead, Packed
from modcall.pipeline.shards import Shard
from modcall.pipeline.windows import Coordinates
from modcall.reads.regions import Region
from modcall.stats.errors import LARGEST_Z

Bytes = NDArray[np.int8]

LEVEL, NOISE, DWELL, LEVEL_SD, CALL = range(5)
"""Columns of a base. The first four are those of the k-mer whose central base it is."""
Z_UNIT, SD_UNIT, UNSEEN = 25, 5, -128
"""Residuals are stored in 25ths of their SD, and the level's SD in fifths of a pA."""
DELETED, INSERTED, AMBIGUOUS = 4, 5, 4
"""`CALL` is 8 times the called allele (a base, or one of the first two) plus the reference base."""
MARGIN = 64
"""Bases that are kept around a region or a window, and left empty between contigs."""

RUNS, BASES = "runs", "bases"
RUN = np.dtype(
    [("low", "i8"), ("length", "i8"), ("offset", "i8"), ("rank", "u8"), ("is_reverse", "?")]
)
"""Consecutive bases of one read, stored 5' to 3' from `offset`. `rank` is a hash of its id."""


class Spans(NamedTuple):
    """Sorted, disjoint stretches of `Genome`."""

    starts: Integers
    ends: Integers

    def holds(self, points: Integers) -> NDArray[np.bool_]:
        return self.starts.searchsorted(points, "right") > self.ends.searchsorted(points, "right")

    def widened(self, margin: int) -> "Spans":
        """Those that then meet become one."""
        starts, ends = self.starts - margin, self.ends + margin
        is_gap = np.ones(len(starts) + 1, bool)
        is_gap[1:-1] = starts[1:] > ends[:-1]
        return Spans(starts[is_gap[:-1]], ends[is_gap[1:]])


def ranges(starts: Integers, sizes: Integers) -> Integers:
    """Several ranges, end to end."""
    return np.arange(sizes.sum()) + (starts - sizes.cumsum() + sizes).repeat(sizes)


class Genome:
    """The contigs end to end, with a gap after each."""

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
        """Of regions in the reference's order; without any, the whole of it."""
        bounds = [[self.point(name, start), self.point(name, end)] for name, start, end in regions]
        return Spans(*np.array(bounds or [[0, 2**60]]).T).widened(0)


class Runs(NamedTuple):
    rows: NDArray[np.void]
    bases: Bytes

    @classmethod
    def of(cls, shard: Shard) -> Self:
        return cls(shard.array(RUNS, RUN), shard.array(BASES, (np.int8, (5,))))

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

    def within(self, spans: Spans) -> "Runs":
        low, high = self.rows["low"], self.rows["low"] + self.rows["length"]
        first = spans.ends.searchsorted(low, "right")
        counts = spans.starts.searchsorted(high) - first
        span = ranges(first, counts)
        rows, low, high = self.rows.repeat(counts), low.repeat(counts), high.repeat(counts)
        start, end = np.maximum(low, spans.starts[span]), np.minimum(high, spans.ends[span])
        rows["offset"] += np.where(rows["is_reverse"], high - end, start - low)
        rows["low"], rows["length"] = start, end - start
        return self.take(rows)

    def pack(self) -> Packed:
        if not len(self.rows):
            return {}, {}
        low = self.rows["low"]
        span = [int(low.min()), int((low + self.rows["length"]).max())]
        return {"span": span}, {RUNS: self.rows.tobytes(), BASES: self.bases}


class EvidenceJob:
    def __init__(self, engine: NativeEngine, genome: Genome, regions: Sequence[Region]) -> None:
        self._engine, self._genome = engine, genome
        self._kept = genome.spans(regions).widened(MARGIN) if regions else None

    def process(self, loaded: LoadedRead, outcome: Outcome) -> tuple[Runs, Outcome]:
        read, found = loaded.read, self._engine.align(loaded.read)
        bases = np.full((len(read.bases), 5), UNSEEN, np.int8)
        z = np.fmin(found.residuals / found.residual_sds, np.float32(1e9))  # for NaN
        _encode(z, found.residual_sds[0].copy(), bases[found.chemistry.centre :])
        _encode_calls(read.bases.copy(), read.basecall.copy(), read.basecall_index.copy(), bases)
        ends = np.array([len(bases)])
        if abs(read.positions[-1] - read.positions[0]) >= len(bases):  # it has introns
            ends = np.r_[np.flatnonzero(abs(np.diff(read.positions)) > 1) + 1, ends]
        rows = np.zeros(len(ends), RUN)
        rows["offset"][1:] = ends[:-1]
        rows["length"], rows["is_reverse"] = ends - rows["offset"], read.is_reverse
        lowest = read.positions[ends - 1 if read.is_reverse else rows["offset"]]
        rows["low"] = self._genome.point(read.contig, lowest)
        name = f"{read.id} {outcome.read_start}".encode()
        rows["rank"] = int.from_bytes(blake2b(name, digest_size=8).digest())
        return Runs(rows, bases), outcome

    def pack(self, results: Sequence[Runs]) -> Packed:
        runs = Runs.join(results)
        return (runs.within(self._kept) if self._kept else runs).pack()


@lean_kernel
def _encode(z: Singles, level_sd: Singles, bases: Bytes) -> None:
    for kmer in range(len(level_sd)):
        if z[LEVEL, kmer] < 1e8:
            for column in range(3):
                clipped = min(max(z[column, kmer], -LARGEST_Z), LARGEST_Z)
                bases[kmer, column] = int(Z_UNIT * clipped + 128.5) - 128
            bases[kmer, LEVEL_SD] = min(int(SD_UNIT * level_sd[kmer] + 0.5), 127)


@lean_kernel
def _encode_calls(reference: Codes, basecall: Codes, index: Indices, bases: Bytes) -> None:
    for base in range(len(reference)):
        own, at = min(reference[base], AMBIGUOUS), index[base]
        allele = DELETED if at < 0 else min(basecall[at], DELETED)
        if allele == own and base + 1 < len(index) and at >= 0 and index[base + 1] > at + 1:
            allele = INSERTED
        bases[base, CALL] = 8 * allele + own


@lean_kernel
def _copy(source: Bytes, offsets: Integers, lengths: Integers, target: Bytes) -> None:
    done = 0
    for run in range(len(offsets)):
        start, end = np.uint64(offsets[run]), np.uint64(done)
        for i in range(np.uint64(lengths[run])):
            target[end + i] = source[start + i]
        done += lengths[run]
