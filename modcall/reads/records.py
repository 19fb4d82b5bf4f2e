"""From a BAM record to a `Read`: its bases, their reference positions, and its signal."""

from array import array
from copy import copy
from dataclasses import dataclass, replace

import numpy as np
import pysam
from numpy.typing import NDArray

from modcall.chemistry.bases import UNKNOWN, Codes, decode, encode, reverse_complement
from modcall.errors import ReadSkipped
from modcall.kernels import kernel
from modcall.reads import reasons
from modcall.reads.cigar import walk_cigar
from modcall.reads.read import Read, Signal
from modcall.reads.reference import Reference

MAX_READ_BASES = 10_000_000
MIN_IDENTITY = 0.6
"""The least fraction of aligned bases that must match the reference. Real reads exceed 0.8, and a
wrong reference gives about 0.25."""

_CODES = encode(bytes(range(128)).decode())
_AS_REFERENCE = ord("=")
"""The letter with which `samtools calmd -e` writes a base that matches the reference."""


@dataclass(frozen=True)
class MappedRead:
    """The part of a `Read` that needs no signal."""

    basecall: Codes
    contig: str
    is_reverse: bool
    bases: Codes
    positions: NDArray[np.int64]
    basecall_index: NDArray[np.int32]


def parse_record(record: pysam.AlignedSegment, reference: Reference) -> MappedRead:
    contig, start, end = str(record.reference_name), record.reference_start, record.reference_end
    if not 0 <= start < (end or 0) <= reference.lengths[contig]:
        raise ReadSkipped("alignment does not fit the reference")
    read_length = record.infer_read_length() or 0
    if read_length > MAX_READ_BASES:
        raise ReadSkipped(f"more than {MAX_READ_BASES:,} bases")
    # SAM text is the quickest way to get the CIGAR. Tags, such as a move table, would slow it.
    bare = copy(record)
    bare.set_tags(None)
    try:
        _, _, _, _, _, cigar, _, _, _, sequence, _ = bare.to_string().encode().split(b"\t")
    except ValueError as error:
        raise ReadSkipped("alignment record is not valid text") from error
    basecall, bases, positions, index, identity = _lay_out(
        np.frombuffer(cigar, np.uint8),
        np.frombuffer(sequence, np.uint8),
        read_length,
        reference.fetch(contig, start, end),
        start,
        is_reverse := record.is_reverse,
    )
    if identity < MIN_IDENTITY:
        raise ReadSkipped("basecall does not match the reference; was it mapped to another?")
    if b"=" in sequence:
        _spell_out(record, basecall)
    return MappedRead(basecall, contig, is_reverse, bases, positions, index)


def _spell_out(record: pysam.AlignedSegment, basecall: Codes) -> None:
    """Replace each `=` in a record's SEQ with its base, because an MM tag counts those letters."""
    operation, length = (record.cigartuples or [(0, 0)])[0]
    stored = reverse_complement(basecall) if record.is_reverse else basecall
    stored = stored[length * (operation == pysam.CHARD_CLIP) :][: record.query_length]
    record.query_sequence, record.query_qualities = decode(stored), record.query_qualities


def trim(read: MappedRead, start: int, end: int) -> MappedRead:
    """Keep only the part of the reference that the called bases `start` to `end` are aligned to."""
    inside = np.flatnonzero((read.basecall_index >= start) & (read.basecall_index < end))
    if not len(inside):
        raise ReadSkipped(reasons.COVERED)
    kept = slice(inside[0], inside[-1] + 1)
    arrays = ("bases", "positions", "basecall_index")
    return replace(read, **{name: getattr(read, name)[kept] for name in arrays})


def load_kernel() -> None:
    """Load the compiled kernel before workers are forked, so that each need not do it again."""
    nothing = np.frombuffer(b"", np.uint8)
    _lay_out(nothing, nothing, 0, encode(""), 0, False)


@kernel
def _lay_out(
    cigar: NDArray[np.uint8],
    sequence: NDArray[np.uint8],
    read_length: int,
    span: Codes,
    start: int,
    is_reverse: bool,
) -> tuple[Codes, Codes, NDArray[np.int64], NDArray[np.int32], float]:
    """The arrays of a `MappedRead`, and the fraction of aligned bases that match the reference.

    `span` is the reference under the alignment, and is overwritten.
    """
    positions, index, clip = walk_cigar(cigar, start, start + len(span))
    basecall, bases = np.empty(read_length, np.uint8), span[: len(index)]
    basecall[:] = UNKNOWN
    stored, has_equals = min(len(sequence), read_length - clip), False
    shown = basecall[clip:]
    for called in range(stored):
        shown[called] = _CODES[sequence[called] & 127]
        has_equals |= sequence[called] == _AS_REFERENCE
    for base in range(len(index) * (len(index) < len(span))):  # to close up the introns
        bases[base] = span[positions[base] - start]
    for base in range(len(index) * has_equals):
        if 0 <= index[base] - clip < stored and sequence[index[base] - clip] == _AS_REFERENCE:
            basecall[index[base]] = bases[base]
    known = same = 0
    for base in range(0, len(index), 1 + len(index) // 1000):
        if index[base] >= 0 and (basecall[index[base]] | bases[base]) != UNKNOWN:
            known, same = known + 1, same + (basecall[index[base]] == bases[base])
    if is_reverse:
        for codes in (basecall, bases):
            for low in range((len(codes) + 1) // 2):
                first, last = codes[low], codes[len(codes) - 1 - low]
                codes[low] = last if last == UNKNOWN else 3 - last
                codes[len(codes) - 1 - low] = first if first == UNKNOWN else 3 - first
        for low in range((len(index) + 1) // 2):
            high = len(index) - 1 - low
            positions[low], positions[high] = positions[high], positions[low]
            first, last = index[low], index[high]
            index[low] = last if last < 0 else read_length - 1 - last
            index[high] = first if first < 0 else read_length - 1 - first
    return basecall, bases, positions, index, same / known if known else 1.0


PLAUSIBLE_PICOAMPS = (20, 400)
"""The range in which a read's median current must lie for its calibration to be believed."""
_SAMPLES_CHECKED = 40
_FEWEST_SAMPLES_PER_BASE = 4


def attach_signal(record: pysam.AlignedSegment, mapped: MappedRead, signal: Signal) -> Read:
    """Join a mapped read to its signal.

    A split read gets its own part of its parent's signal, if its `sp` and `ns` tags are plausible.
    Move tables and trimming (`mv`, `ts`) are often stale or shifted, and the engine finds the read
    just as well without them. They are only used to reject an `ns` that would cut the read short.
    """
    if record.has_tag("pi"):
        start, size = _integer_tag(record, "sp") or 0, _integer_tag(record, "ns") or 0
        shortest = _FEWEST_SAMPLES_PER_BASE * len(mapped.basecall)
        start = start if 0 <= start <= len(signal.raw) - shortest else 0
        end = start + size if size >= max(shortest, _end_of_moves(record)) else None
        signal = replace(signal, raw=signal.raw[start:end], start=start)
    _check_calibration(signal)
    return Read(str(record.query_name), signal, **vars(mapped))


def _end_of_moves(record: pysam.AlignedSegment) -> int:
    moves = record.get_tag("mv") if record.has_tag("mv") else None
    if not (isinstance(moves, array) and moves):
        return 0
    return max(_integer_tag(record, "ts") or 0, 0) + moves[0] * (len(moves) - 1)


def _check_calibration(signal: Signal) -> None:
    if not len(signal.raw):
        raise ReadSkipped("signal too short for its basecall")
    sample = sorted(signal.raw[:: len(signal.raw) // _SAMPLES_CHECKED + 1].tolist())
    median = (sample[len(sample) // 2] + signal.offset) * signal.scale
    low, high = PLAUSIBLE_PICOAMPS
    if not (0 < signal.scale < 1 and low < median < high and 0 < signal.sample_rate < 1e6):
        raise ReadSkipped("implausible calibration of the signal")


def _integer_tag(record: pysam.AlignedSegment, name: str) -> int | None:
    value = record.get_tag(name) if record.has_tag(name) else None
    return value if isinstance(value, int) else None
