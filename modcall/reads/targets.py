"""Choosing which bases of a read are called, and which are neighbours that may be modified too."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from pathlib import Path

import numpy as np

from modcall.chemistry.bases import BASES, Codes
from modcall.chemistry.modifications import Modification
from modcall.chemistry.motifs import IUPAC, Motif, is_any_of, parse_motif
from modcall.errors import UsageError
from modcall.kernels import Integers, lean_kernel
from modcall.reads.read import Candidates
from modcall.reads.records import MappedRead
from modcall.reads.reference import Reference
from modcall.reads.regions import Intervals, Region
from modcall.reads.sites import ListedSites, read_sites

log = logging.getLogger(__name__)

MOST_MOTIFS = 240
_NEIGHBOUR = 255


@dataclass(frozen=True)
class Targets:
    """Where a run looks for modifications.

    Without `sites`, the matches of the motifs are called. With `sites`, those are called, and the
    matches of the motifs are only neighbours.
    """

    parents: str
    """The bases that may be modified; empty for a job that takes whole reads and has no sites."""
    motifs: tuple[Motif, ...]
    sites: ListedSites | None
    regions: Mapping[str, Intervals] | None
    neighbours: tuple[Motif, ...] = ()
    """Further motifs at which a base may be modified. Their matches are never called."""

    def in_regions(self, contig: str, start: int, end: int) -> bool:
        if self.regions is None:
            return True
        return contig in self.regions and self.regions[contig].overlaps(start, end)

    def may_hold_site(self, contig: str, start: int, end: int, is_reverse: bool) -> bool:
        return self.sites is None or any(
            intervals.overlaps(start, end) for intervals in self.sites.on(contig, is_reverse)
        )

    def candidates(self, read: MappedRead) -> Candidates:
        """The bases of a read that may be modified, and which of them are to be called.

        Bases outside the regions remain candidates, so that choosing a region changes no call.
        """
        rows = np.zeros((3, len(read.bases)), np.uint8)
        _match(read.bases, self._patterns, matched := rows[0], rows[1], rows[2])
        if self.sites is None:
            index = (matched != 0).nonzero()[0]
            motif = matched[index]
            wanted = motif != _NEIGHBOUR
        else:
            modifiable = np.flatnonzero(is_any_of(read.bases, self.parents))
            listed = np.zeros(len(matched), np.bool_)
            for intervals in self.sites.on(read.contig, read.is_reverse):
                listed[modifiable[intervals.contains(read.positions[modifiable])]] = True
            index = np.flatnonzero((matched != 0) | listed)
            motif, wanted = matched[index], listed[index]
            motif[motif == _NEIGHBOUR] = 0
        if self.regions is not None:
            wanted &= self.regions[read.contig].contains(read.positions[index])
        return Candidates(index, wanted, motif)

    @cached_property
    def _patterns(self) -> Integers:
        """The motifs as rows for `_match`. A later row overrides an earlier one, so motif 1 is
        last."""
        labelled = [(motif, _NEIGHBOUR) for motif in self.neighbours]
        labelled += reversed([(motif, number) for number, motif in enumerate(self.motifs, 1)])
        rows = np.zeros((len(labelled), 3 + max([0, *(len(m.pattern) for m, _ in labelled)])), int)
        for row, (motif, label) in zip(rows, labelled, strict=True):
            letters = [sum(1 << BASES.index(base) for base in IUPAC[x]) for x in motif.pattern]
            row[: 3 + len(letters)] = label, motif.offset, len(letters), *letters
        return rows


WHOLE_READS = Targets("", (), None, None)
"""Targets with no site and no region, so that every read is taken whole."""


@lean_kernel
def _match(bases: Codes, patterns: Integers, matched: Codes, bits: Codes, fits: Codes) -> None:
    """Write each pattern's label into `matched`, at the modifiable base of each of its matches.

    A row of `patterns` holds the label, the offset, the length, and then for each letter a bit mask
    of the bases that it allows. `bits` and `fits` are scratch space. Every inner loop vectorises.
    """
    for i in range(len(bases)):
        base = bases[i]
        bits[i] = (base == 0) | (base == 1) << 1 | (base == 2) << 2 | (base == 3) << 3
    for row in range(len(patterns)):
        label, offset, length = np.uint8(patterns[row, 0]), patterns[row, 1], patterns[row, 2]
        starts = len(bases) - length + 1
        for i in range(starts):
            fits[i] = 255
        for letter in range(length):
            allowed, shifted = np.uint8(patterns[row, 3 + letter]), bits[letter:]
            for i in range(starts):
                fits[i] = min(fits[i], np.uint8(shifted[i] & allowed))
        labels = matched[offset:]
        for i in range(starts):
            earlier = labels[i]
            labels[i] = label if fits[i] else earlier


def make_targets(
    modifications: Sequence[Modification],
    reference: Reference,
    sites: Sequence[Path] | None,
    motifs: Sequence[str],
    regions: Sequence[Region],
) -> Targets:
    """Parse and check the sites and motifs.

    `regions` must be sorted and disjoint. If there are none, the whole reference is used.
    """
    by_contig = {
        contig: Intervals.union(*np.array([region[1:] for region in group], np.uint32).T)
        for contig, group in groupby(regions, key=lambda region: region.contig)
    }
    if not modifications:
        return Targets("", (), None, by_contig or None)
    if sites is None and not motifs:
        raise UsageError("say where to look: give --sites FILE, or a motif such as --motif CG")
    if len(motifs) > MOST_MOTIFS:
        raise UsageError(
            f"give at most {MOST_MOTIFS} motifs; for more, list their sites in a BED file"
        )
    parents = "".join(sorted({modification.parent for modification in modifications}))
    parsed = [parse_motif(motif, parents) for motif in motifs]
    if sites is not None:
        parsed += [parse_motif(mod.motif, mod.parent) for mod in modifications if mod.motif]
    else:
        for modification in modifications:
            if all(motif.base != modification.parent for motif in parsed):
                log.warning(
                    "warning: no --motif is on the base that %s modifies", modification.name
                )
    return Targets(
        parents,
        tuple(dict.fromkeys(parsed)),
        read_sites(sites, reference, parents) if sites else None,
        by_contig or None,
    )
