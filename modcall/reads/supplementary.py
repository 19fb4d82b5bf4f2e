"""Dividing a read's bases among its primary and supplementary alignments, which may overlap.

Each base goes to one alignment. The primary alignment keeps all of its bases, and a longer
supplementary one has precedence over a shorter. A record's SA tag names the read's other
alignments, so the outcome is the same whichever of them a run sees.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

import pysam

from modcall.chemistry.pores import Molecule
from modcall.errors import ReadSkipped
from modcall.reads import reasons
from modcall.reads.loci import Locus

DEFAULT_MIN_MAPQ = 10
"""The least mapping quality by default, for all alignments but the primary ones of RNA."""
_LINK = re.compile(
    r"([^,]+),(\d{1,10}),([-+]),((?:\d{1,10}[SH])*)((?:\d{1,10}[MIDNP=X])+)(?:\d{1,10}[SH])*,"
    r"(\d{1,3}),[^,]*"
)
_STEP = re.compile(r"(\d+)(\D)")


class Part(NamedTuple):
    """One alignment of a read. Alignments with precedence sort before those without."""

    is_supplementary: bool
    negated_length: int
    read_start: int
    contig: str
    start: int
    quality: int

    @classmethod
    def of(cls, locus: Locus, contigs: Sequence[str]) -> "Part":
        rank = locus.is_supplementary, locus.read_start - locus.read_end
        return cls(
            *rank, locus.read_start, contigs[locus.contig_number], locus.start, locus.quality
        )

    @property
    def read_end(self) -> int:
        return self.read_start - self.negated_length


class MinMapq(NamedTuple):
    """The least mapping quality of the alignments that are used."""

    primary: int
    supplementary: int

    @classmethod
    def of(cls, given: int | None, molecule: Molecule) -> "MinMapq":
        """The limits for a given `--min-mapq`, or the defaults.

        Primary alignments of RNA have no default limit. Isoforms share exons, so a well-aligned RNA
        read often has a mapping quality of 0.
        """
        if given is not None:
            return cls(given, given)
        return cls(0 if molecule == "rna" else DEFAULT_MIN_MAPQ, DEFAULT_MIN_MAPQ)

    def admits(self, alignment: Part | Locus) -> bool:
        least = self.supplementary if alignment.is_supplementary else self.primary
        return alignment.quality >= least


def linked_parts(record: pysam.AlignedSegment) -> list[Part]:
    """The other alignments that a supplementary record's SA tag names. The first is the primary."""
    parts: list[Part] = []
    for text in str(record.get_tag("SA")).rstrip(";").split(";"):
        if not (link := _LINK.fullmatch(text)):
            raise ReadSkipped("malformed SA tag")
        contig, first, strand, clips, steps, quality = link.groups()
        start = _bases(clips, "SH")
        length = _bases(steps, "MI=X")
        if strand == "-":
            start = (record.infer_read_length() or 0) - start - length
        parts.append(Part(bool(parts), -length, start, contig, int(first) - 1, int(quality)))
    return parts


def own_bases(part: Part, others: Sequence[Part], min_mapq: MinMapq) -> tuple[int, int]:
    """The longest stretch of the read that no part of higher precedence will call."""
    taken = [(at.read_start, at.read_end) for at in others if at < part and min_mapq.admits(at)]
    free, start = [], part.read_start
    for low, high in (*sorted(taken), (part.read_end, part.read_end)):
        free.append((start, min(low, part.read_end)))
        start = max(start, high)
    start, end = max(free, key=lambda stretch: stretch[1] - stretch[0])
    if start >= end:
        raise ReadSkipped(reasons.COVERED)
    return start, end


def _bases(cigar: str, letters: str) -> int:
    return sum(int(count) for count, letter in _STEP.findall(cigar) if letter in letters)
