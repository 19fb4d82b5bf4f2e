"""Deciding which bases of which reads are modified."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from modcall.chemistry.bases import Codes
from modcall.chemistry.modifications import Modification
from modcall.chemistry.motifs import Motif, is_any_of, parse_motif
from modcall.errors import UsageError
from modcall.reads.ids import Hashes, hash_ids, pack_ids
from modcall.reads.sites import ListedSites
from modcall.simulation.settings import Settings
from modcall.tables.table import Floats, parent_codes


@dataclass(frozen=True)
class Strand:
    """A stretch of one strand of the reference, 5' to 3'."""

    contig: str
    is_reverse: bool
    positions: NDArray[np.int64]
    bases: Codes
    is_site: NDArray[np.bool_]

    @property
    def sign(self) -> str:
        return "-" if self.is_reverse else "+"

    @property
    def start(self) -> int:
        """The lowest coordinate that it covers."""
        return int(self.positions[-1 if self.is_reverse else 0])

    def __getitem__(self, part: slice | NDArray[np.bool_]) -> "Strand":
        arrays = {name: getattr(self, name)[part] for name in ("positions", "bases", "is_site")}
        return replace(self, **arrays)


class SimulatedMolecule(NamedTuple):
    """A strand together with the modifications that were drawn for it."""

    strand: Strand
    marked: Codes
    """The strand's bases, with the table's code at each modified site."""
    tracts: Sequence[tuple[int, int]]
    """The start and end of each tract on the reference, in rising order."""


class Placement:
    """Finds the sites of a strand, and draws their modifications as the settings ask."""

    def __init__(
        self, modifications: Sequence[Modification], settings: Settings, listed: ListedSites | None
    ) -> None:
        self._settings, self._listed = settings, listed
        self._parent_letters = "".join(modification.parent for modification in modifications)
        self._parents = parent_codes(modifications)
        self.motifs = [] if listed else _choose_motifs(modifications, settings.motifs)

    def describe_sites(self) -> str:
        return f"{' or '.join(map(str, self.motifs)) or 'listed'} site"

    def find_sites(
        self, contig: str, is_reverse: bool, positions: NDArray[np.int64], bases: Codes
    ) -> Strand:
        is_site = np.zeros(len(bases), np.bool_)
        for motif in self.motifs:
            is_site |= motif.find(bases)
        for intervals in self._listed.on(contig, is_reverse) if self._listed else ():
            is_site |= intervals.contains(positions) & is_any_of(bases, self._parent_letters)
        return Strand(contig, is_reverse, positions, bases, is_site)

    def draw_molecule(self, strand: Strand, random: Generator) -> SimulatedMolecule:
        settings, size = self._settings, len(strand.bases)
        # Some draws come from a stream of their own, so that options change no other draw.
        (aside,) = random.spawn(1)
        if settings.pattern == "sites":
            codes, fractions = self.site_truth(strand[strand.is_site])
            marked = strand.bases.copy()
            is_modified = aside.random(len(codes)) < fractions
            marked[strand.is_site] = np.where(is_modified, codes, marked[strand.is_site])
            return SimulatedMolecule(strand, marked, ())
        is_open, tracts = strand.is_site, []
        if settings.pattern == "tracts":
            tracts = _draw_tracts(strand, settings.tract_length, random)
            if aside.random() >= settings.tract_reads:
                tracts = []
            is_open = is_open & (
                np.searchsorted(np.ravel(tracts), strand.positions, "right") % 2 > 0
            )
        draws = random.random(1 if settings.pattern == "reads" else size)
        chosen = is_open & (draws < settings.share)
        marked = strand.bases.copy()
        marked[chosen] = self._modified_codes(marked[chosen], aside.random(chosen.sum()))
        return SimulatedMolecule(strand, marked, tracts)

    def site_truth(self, sites: Strand) -> tuple[Codes, Floats]:
        """For `--pattern sites`: each site's code, and the fraction of molecules that are modified.

        The draws are hashes of the seed and the position, so no list of the genome's sites is kept.
        """
        name = pack_ids([sites.sign + sites.contig])
        seed = self._settings.seed if self._settings.site_seed is None else self._settings.site_seed
        seed = int(hash_ids(name, seed)[0])
        text = sites.positions.astype("S12")
        draw, rank, choice = (_uniform(hash_ids(text, seed + n)) for n in range(3))
        is_modified = draw < self._settings.share
        low, high = self._settings.site_fraction
        codes = np.where(is_modified, self._modified_codes(sites.bases, choice), sites.bases)
        return codes, np.where(is_modified, low + (high - low) * rank, 0)

    def _modified_codes(self, bases: Codes, uniform: Floats) -> Codes:
        """Give each base one of its modifications, each with equal probability."""
        marked = bases.copy()
        for parent in np.unique(self._parents[4:]):
            codes, own = 4 + np.flatnonzero(self._parents[4:] == parent), bases == parent
            marked[own] = codes[(uniform[own] * len(codes)).astype(int)]
        return marked


def _uniform(hashes: Hashes) -> Floats:
    return (hashes >> np.uint64(11)) / 2.0**53


def _draw_tracts(strand: Strand, mean: int, random: Generator) -> list[tuple[int, int]]:
    """Draw alternating tracts and gaps from well before the read, so it may start in either."""
    start, end = strand.start, int(strand.positions.max()) + 1
    tracts, at = [], start - int(random.integers(4 * mean, 6 * mean))
    while at < end:
        gap, length = np.ceil(random.gamma(4, mean / 4, 2)).astype(int).tolist()
        first, at = at + gap, at + gap + length
        if max(first, start) < min(at, end):
            tracts.append((max(first, start), min(at, end)))
    return tracts


def _choose_motifs(modifications: Sequence[Modification], asked: Sequence[str]) -> list[Motif]:
    if not asked:
        usual = (parse_motif(mod.motif or mod.parent, mod.parent) for mod in modifications)
        return list(dict.fromkeys(usual))
    motifs = [parse_motif(text, {mod.parent for mod in modifications}) for text in asked]
    for modification in modifications:
        if all(motif.base != modification.parent for motif in motifs):
            raise UsageError(
                f"no --motif is on {modification.parent}, for {modification.name}; add one"
            )
    return motifs
