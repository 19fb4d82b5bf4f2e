"""Stretches of the reference. Coordinates are 0-based and half-open, except as users type them."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from modcall.errors import UsageError

_RANGE = re.compile(r"(.+):([0-9][0-9,]{0,15})(?:-([0-9][0-9,]{0,15})?)?")


class Region(NamedTuple):
    contig: str
    start: int
    end: int

    def __str__(self) -> str:
        return f"{self.contig}:{self.start + 1}-{self.end}"


def parse_region(text: str, lengths: Mapping[str, int]) -> Region:
    """Read `CONTIG` or `CONTIG:START-END` as samtools does: 1-based, with both ends included."""
    if text in lengths:
        return Region(text, 0, lengths[text])
    spelled = _RANGE.fullmatch(text.strip())
    if not spelled or spelled[1] not in lengths:
        raise UsageError(
            f"the region {text!r} is not CONTIG or CONTIG:START-END on the reference, "
            f"whose first contig is {next(iter(lengths))!r}; check the name and the numbers"
        )
    contig, length = spelled[1], lengths[spelled[1]]
    first, last = (int(bound.replace(",", "")) for bound in (spelled[2], spelled[3] or str(length)))
    region = Region(contig, max(first - 1, 0), min(last, length))
    if region.start >= region.end:
        raise UsageError(
            f"the region {text} is empty; {contig} has {length:,} bases; give one within those"
        )
    return region


def join_regions(regions: Iterable[Region], contigs: Iterable[str]) -> list[Region]:
    """Sort in the order of `contigs`, and join those that overlap or touch."""
    order = {contig: number for number, contig in enumerate(contigs)}
    joined: list[Region] = []
    for region in sorted(regions, key=lambda region: (order[region.contig], region.start)):
        if joined and joined[-1].contig == region.contig and region.start <= joined[-1].end:
            joined[-1] = joined[-1]._replace(end=max(joined[-1].end, region.end))
        else:
            joined.append(region)
    return joined


def describe_regions(joined: Iterable[Region], lengths: Mapping[str, int]) -> list[str]:
    """The regions as users type them. The list is empty if they cover the whole reference."""
    joined = list(joined)
    whole = (Region(contig, 0, length) for contig, length in lengths.items())
    is_everything = len(joined) == len(lengths) and joined == list(whole)
    return [] if is_everything else [str(region) for region in joined]


@dataclass(frozen=True)
class Intervals:
    """Disjoint, sorted intervals of one contig."""

    starts: NDArray[np.uint32]
    ends: NDArray[np.uint32]

    @classmethod
    def union(cls, starts: NDArray[np.uint32], ends: NDArray[np.uint32]) -> Self:
        starts, ends = np.sort(starts), np.sort(ends)
        is_gap = np.ones(len(starts) + 1, np.bool_)
        is_gap[1:-1] = starts[1:] > ends[:-1]
        return cls(starts[is_gap[:-1]], ends[is_gap[1:]])

    def overlaps(self, start: int, end: int) -> bool:
        touching = self._touching(start, end)
        return touching.start < touching.stop

    def contains(self, positions: NDArray[np.int64]) -> NDArray[np.bool_]:
        """Whether each position is in an interval. The positions must be sorted, up or down."""
        if not len(positions):
            return np.zeros(0, np.bool_)
        low, high = sorted((int(positions[0]), int(positions[-1])))
        touching = self._touching(low, high + 1)
        begun = self.starts[touching].searchsorted(positions, "right")
        return begun > self.ends[touching].searchsorted(positions, "right")

    def _touching(self, start: int, end: int) -> slice:
        # A Python integer would make NumPy convert the whole array.
        first = self.ends.searchsorted(np.uint32(start), "right")
        return slice(int(first), int(self.starts.searchsorted(np.uint32(end))))
