"""The place of an alignment, both as a row in the list of all alignments and as a `Locus`."""

from collections.abc import Mapping, Sequence
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np
import pysam
from numpy.typing import NDArray

from modcall.reads.ids import Hashes, hash_ids
from modcall.reads.rows import Rows

ONLY, PRIMARY, SUPPLEMENTARY = KINDS = ("only", "primary", "supplementary")
"""The kinds of alignment: a read's only one, or the primary or a supplementary one of several."""
UNLINKED = len(KINDS)
"""In a row, the kind of a supplementary alignment that has no SA tag to name the read's others."""
SORT_KEYS = ("contig_number", "start", "read_id", "read_start", "order")

_PASSED_OVER = pysam.FUNMAP | pysam.FSECONDARY
_LONGEST_LABEL = 255
_KIND_NAMES = (*KINDS, SUPPLEMENTARY)


class Locus(NamedTuple):
    """Where an alignment lies on the reference, on its read and in its file.

    Loci sort in the order in which every output lists reads.
    """

    contig_number: int
    start: int
    read_id: str
    read_start: int
    """The aligned bases are `read_start` to `read_end` of the whole read, as it was sequenced."""
    read_end: int
    end: int
    is_reverse: bool
    quality: int
    kind: str
    """Whether this is its read's only, primary or supplementary alignment: one of `KINDS`."""
    signal_id: str
    """The id under which the signal is stored: for a split read, its parent's."""
    file: int
    offset: int
    """The record's place in `file`, from which `Alignments.record` reads it."""

    @property
    def is_supplementary(self) -> bool:
        return self.kind == SUPPLEMENTARY


class Labels(NamedTuple):
    """Says which sample a record belongs to, by its file and by a label that it carries."""

    owners: Sequence[int]
    """For each file of alignments, the number of its sample in a sample sheet."""
    tag: str | None
    """The BAM tag whose value is the label. If None, the label is the barcode (`BC`), or else the
    sample name of the record's read group."""
    read_groups: Mapping[str, str]
    """The sample name of each read group, if they name several."""

    def of(self, record: pysam.AlignedSegment, file: int) -> tuple[int, bytes]:
        label = ""
        if record.has_tag(tag := self.tag or "BC"):
            label = str(record.get_tag(tag))
        elif not self.tag and self.read_groups and record.has_tag("RG"):
            label = self.read_groups.get(str(record.get_tag("RG")), "")
        return self.owners[file], label.encode()[:_LONGEST_LABEL]


def describe(
    record: pysam.AlignedSegment, file: int, offset: int, order: int, labels: Labels
) -> tuple[Any, ...] | None:
    """The row of a primary or supplementary record, or None for any other.

    `order` must rise from one record of the input files to the next.
    """
    flag, end = record.flag, record.reference_end
    if flag & _PASSED_OVER or end is None or record.reference_id < 0:
        return None
    length = record.infer_read_length() or 0
    if length == record.query_length:
        read_start, read_end = record.query_alignment_start, record.query_alignment_end
    else:
        read_start, read_end = _aligned_bases(record, length)
    if is_reverse := bool(flag & pysam.FREVERSE):
        read_start, read_end = length - read_end, length - read_start
    kind = int(record.has_tag("SA"))
    if flag & pysam.FSUPPLEMENTARY:
        kind = KINDS.index(SUPPLEMENTARY) if kind else UNLINKED
    return (
        *(record.reference_id, record.reference_start, str(record.query_name).encode()),
        *(read_start, read_end, end, is_reverse, record.mapping_quality, kind),
        *(str(record.get_tag("pi")).encode() if record.has_tag("pi") else b"", file, offset, order),
        *labels.of(record, file),
    )


def to_rows(described: Sequence[tuple[Any, ...]]) -> Rows:
    name, parent, label = (max([1, *(len(row[n]) for row in described)]) for n in (2, 9, 14))
    types = ("i4", "i8", f"S{name}", "i8", "i8", "i8", "?", "u1", "u1", f"S{parent}", "i4", "i8")
    more = ("order", "i8"), ("sample", "u2"), ("label", f"S{label}")
    return np.array(described, [*zip(Locus._fields, types, strict=True), *more])


def to_loci(rows: Rows) -> list[Locus]:
    columns = {name: rows[name].tolist() for name in Locus._fields}
    columns["read_id"] = names = [name.decode() for name in columns["read_id"]]
    parents = zip(columns["signal_id"], names, strict=True)
    columns["signal_id"] = [parent.decode() if parent else name for parent, name in parents]
    columns["kind"] = [_KIND_NAMES[kind] for kind in columns["kind"]]
    return list(map(Locus._make, zip(*columns.values(), strict=True)))


def is_primary(rows: Rows) -> NDArray[np.bool_]:
    return rows["kind"] < KINDS.index(SUPPLEMENTARY)


def alignment_hashes(rows: Rows) -> Hashes:
    """Hashes that are equal for duplicate alignments within one sample.

    Duplicates are two primary alignments of one read, or two supplementary ones of the same part.
    """
    part = np.where(is_primary(rows), 0, rows["read_start"] + 1).astype(np.uint64)
    return hash_ids(rows["read_id"]) + part + (rows["sample"].astype(np.uint64) << np.uint64(48))


def _aligned_bases(record: pysam.AlignedSegment, length: int) -> tuple[int, int]:
    """The start and end of the aligned bases in the whole read, for a hard-clipped record."""
    cigar, clips = record.cigartuples or [], (pysam.CSOFT_CLIP, pysam.CHARD_CLIP)
    before, after = (
        sum(bases for _, bases in takewhile(lambda step: step[0] in clips, steps))
        for steps in (cigar, cigar[::-1])
    )
    return before, length - after
