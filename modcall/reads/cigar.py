"""Walking a CIGAR: which base of a read lies on which base of the reference."""

import numpy as np
import pysam
from numpy.typing import NDArray

from modcall.kernels import kernel

_MATCH, _INSERT, _DELETE, _INTRON, _SOFT_CLIP, _HARD_CLIP, _SAME, _DIFFERENT, _ZERO, _NINE = (
    b"MIDNSH=X09"
)


def reference_positions(record: pysam.AlignedSegment) -> NDArray[np.int64]:
    """The reference position of each base of a record's SEQ, in the order sequenced; -1 if none."""
    cigar = record.to_string().split("\t", 6)[5]  # far quicker than pysam's cigarstring
    letters = np.frombuffer(cigar.encode(), np.uint8)
    on_reference, index, clip = walk_cigar(
        letters, record.reference_start, record.reference_end or 0
    )
    aligned = index >= 0
    positions = np.full(record.infer_query_length() or 0, -1)
    positions[index[aligned] - clip] = on_reference[aligned]
    return positions[::-1] if record.is_reverse else positions


def to_operations(index: NDArray[np.int32]) -> list[tuple[str, int]]:
    """The M, I and D operations from the first aligned base to the last, given rising indices."""
    reference = np.flatnonzero(index >= 0)
    deleted, inserted = np.diff(reference) - 1, np.diff(index[reference]) - 1
    operations, start = [], 0
    for gap in np.flatnonzero(deleted | inserted).tolist():
        operations += [("M", gap + 1 - start), ("D", int(deleted[gap])), ("I", int(inserted[gap]))]
        start = gap + 1
    operations.append(("M", len(reference) - start))
    return [(letter, count) for letter, count in operations if count]


@kernel
def walk_cigar(
    cigar: NDArray[np.uint8], start: int, end: int
) -> tuple[NDArray[np.int64], NDArray[np.int32], int]:
    """Lay a read along the reference from `start` to `end`, given its CIGAR as text.

    Returns the position of each reference base outside introns, the read's base at each of those,
    and the number of hard-clipped bases before SEQ. A read's base is an index into the whole read
    on the plus strand, or -1 at a deletion.
    """
    positions = np.empty(max(end - start, 0), np.int64)
    index = np.empty(len(positions), np.int32)
    length = called = kept = hard_clip = 0
    for letter in cigar:
        if _ZERO <= letter <= _NINE:
            length = 10 * length + letter - _ZERO
            continue
        is_aligned = letter in (_MATCH, _SAME, _DIFFERENT)
        if is_aligned or letter == _DELETE:
            for step in range(min(length, end - start)):
                positions[kept] = start + step
                index[kept] = called + step if is_aligned else -1
                kept += 1
        if is_aligned or letter in (_DELETE, _INTRON):
            start += length
        if letter == _HARD_CLIP and called == hard_clip and kept == 0:
            hard_clip += length
        if is_aligned or letter in (_INSERT, _SOFT_CLIP, _HARD_CLIP):
            called += length
        length = 0
    return positions[:kept], index[:kept], hard_clip
