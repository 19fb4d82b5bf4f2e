"""What the model is given: the evidence at some sites, and how those sites were chosen."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from modcall.kernels import Integers, Singles


class Reads(NamedTuple):
    """One sample's read-sites, site after site."""

    llr: Singles
    """A row for each read-site, and a column for each modification that the base may carry."""
    depth: Integers
    """The number of rows that each site has."""

    @classmethod
    def at(cls, sites: Integers, keys: Integers, llr: Singles) -> "Reads":
        """The rows of `llr` whose key is one of `sites`. Both kinds of keys are sorted."""
        first = keys.searchsorted(sites)
        depth = keys.searchsorted(sites, "right") - first
        rows = (first - depth.cumsum() + depth).repeat(depth) + np.arange(depth.sum())
        return cls(llr[rows], depth)

    @property
    def site(self) -> Integers:
        """For each row, the number of its site."""
        return np.arange(len(self.depth)).repeat(self.depth)

    def take(self, sites: Integers, most: int | None = None) -> "Reads":
        """The reads of these sites, or at most so many of each, evenly spaced."""
        depth = self.depth[sites]
        kept = np.minimum(depth, most) if most else depth
        rank = np.arange(kept.sum()) - (kept.cumsum() - kept).repeat(kept)
        first = (self.depth.cumsum() - self.depth)[sites]
        rows = first.repeat(kept) + rank * depth.repeat(kept) // kept.repeat(kept)
        return Reads(self.llr[rows], kept)


class ReadSites(NamedTuple):
    """Scored read-sites in any order, such as read after read."""

    about: NDArray[np.void]
    """Of the type `ABOUT`."""
    llr: Singles

    @classmethod
    def of(cls, keys: Integers, contexts: NDArray[np.uint16], llr: Singles) -> "ReadSites":
        """Rows without a ratio are left out."""
        about, is_scored = np.zeros(len(keys), ABOUT), ~np.isnan(llr[:, 0])
        about["key"], about["context"] = keys, contexts
        return cls(about[is_scored], llr[is_scored])


def read_sites(parts: Sequence[ReadSites], modifications: int) -> ReadSites:
    """All the parts together; there may be none."""
    empty = ReadSites(np.zeros(0, ABOUT), np.zeros((0, modifications), np.float32))
    return ReadSites(*map(np.concatenate, zip(empty, *parts, strict=True)))


@dataclass(frozen=True)
class Sites:
    """Sites of one base, such as C. Each array of `about` has an entry for each site."""

    about: NDArray[np.void]
    """Of the type `ABOUT`."""
    sample: Reads
    control: Reads
    """It has no rows if there is no control."""

    @classmethod
    def of(cls, sample: ReadSites, control: ReadSites) -> Self:
        """The sites that the sample has reads at, in the order of their keys."""
        keys, first = np.unique(sample.about["key"], return_index=True)
        orders = (rows.about["key"].argsort(kind="stable") for rows in (sample, control))
        reads = (
            Reads.at(keys, rows.about["key"][order], rows.llr[order])
            for rows, order in zip((sample, control), orders, strict=True)
        )
        return cls(sample.about[first], *reads)

    def __len__(self) -> int:
        return len(self.about)

    def take(self, sites: Integers, most_reads: int | None = None) -> Self:
        sample, control = (reads.take(sites, most_reads) for reads in (self.sample, self.control))
        return replace(self, about=self.about[sites], sample=sample, control=control)

    def where(self, mask: NDArray[np.bool_]) -> Self:
        return self if mask.all() else self.take(np.flatnonzero(mask))

    def without_control(self) -> Self:
        return replace(self, control=Reads(self.control.llr[:0], 0 * self.control.depth))

    def swapped(self) -> Self:
        """The control as the sample, and the sample as its control."""
        return replace(self, sample=self.control, control=self.sample).where(self.control.depth > 0)

    @classmethod
    def join(cls, parts: list[Self]) -> Self:
        sample, control = (
            Reads(*map(np.concatenate, zip(*(getattr(part, name) for part in parts), strict=True)))
            for name in ("sample", "control")
        )
        return cls(np.concatenate([part.about for part in parts]), sample, control)


ABOUT = np.dtype(
    [
        ("key", "<i8"),  # different for each strand of each position
        ("contig", "<i4"),
        ("context", "<u2"),  # the three bases on either side, as a number in base 4
        ("motif", "u1"),  # counted from 1; 0 for a listed site that matches none
        ("separation", "u1"),  # how far the table expects the signal to move; only its order counts
    ]
)


def lottery(keys: Integers) -> NDArray[np.float64]:
    """A number from 0 to 1 for each key, by which a fixed random sample of sites is drawn."""
    mixed = keys.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ mixed >> np.uint64(32)) * np.uint64(0xD6E8FEB86659FD93)
    return (mixed >> np.uint64(11)) / 2.0**53


class Design(NamedTuple):
    """What the model must know of the table and of the choice of sites."""

    uncertainty: float = 0.0
    """The part of the expected squared shift that is only the table's uncertainty, from 0 to 1."""
    learned_kmers: float = 0
    """The k-mer length of a table that was learned from reads, or else 0. Such a table has also
    learned any error that the unmodified table makes at its sites."""
    listed: float = 1.0
    """The fraction of all bases of their kind that a list of sites names, or 1 for motifs. Listed
    sites may have been chosen because their signal deviates."""
    corrected: float = 0.0
    """The fraction of the sites at which the table holds the levels that a control had there."""
    relative_shift: float = 1.0
    """The table's shifts at the sites over those at the decoys. It is 1 unless the reads are too
    few to hold decoys in the sites' own contexts."""
    is_screen: bool = False
    """Whether the scores only decide if a table is worth learning, and give no verdict."""
