"""Reads made up from nothing: a genome, fragments drawn from it, and their signal."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pysam
from numpy.random import Generator

from modcall.chemistry.bases import UNKNOWN, Codes, reverse_complement
from modcall.errors import ModcallError
from modcall.reads.reference import Reference
from modcall.simulation.basecaller import read_molecule
from modcall.simulation.placement import Molecule, Placement, Strand
from modcall.simulation.pore import Pore, random_bases
from modcall.simulation.results import SimulatedRead
from modcall.simulation.settings import DEFAULT_COUNT, MAX_GENOME, MIN_LENGTH, Settings
from modcall.tables.table import KmerTable


class Sample:
    def __init__(
        self,
        table: KmerTable,
        settings: Settings,
        placement: Placement,
        reference: Reference | None,
    ) -> None:
        self._settings, self._placement = settings, placement
        run_seed = settings.seed if settings.run_seed is None else settings.run_seed
        if settings.sample_rate:
            chemistry = replace(table.chemistry, sample_rate=settings.sample_rate)
            table = replace(table, chemistry=chemistry)
        self._pore = Pore(table, settings.table_error, run_seed)
        self.count = settings.count or DEFAULT_COUNT
        self.contigs = _contigs(reference, settings)
        self.header = pysam.AlignmentHeader.from_dict(
            {
                "SQ": [{"SN": name, "LN": len(bases)} for name, bases in self.contigs.items()],
                "CO": ["Simulated by modcall"],
            }
        )
        directions = (False,) if table.chemistry.molecule == "rna" else (False, True)
        self._strands = [
            self._whole_strand(contig, is_reverse)
            for contig in self.contigs
            for is_reverse in directions
        ]
        if not any(strand.is_site.any() for strand in self._strands):
            raise ModcallError(
                f"{settings.reference or 'the random genome'} has no "
                f"{placement.describe_sites()}; change --motif, or give more sequence"
            )
        self._ends = np.cumsum([len(strand.bases) for strand in self._strands])

    def reads(self) -> Iterator[SimulatedRead]:
        settings = self._settings
        for number in range(self.count):
            random = np.random.default_rng([settings.seed, number + 1])
            molecule = self._draw_molecule(random)
            yield read_molecule(molecule, self._pore, self.header, settings, random)

    def sites(self) -> list[Strand]:
        """Every site of the genome, whether a read covers it or not."""
        return [strand[strand.is_site] for strand in self._strands]

    def _draw_molecule(self, random: Generator) -> Molecule:
        whole = self._strands[self._ends.searchsorted(random.integers(self._ends[-1]), "right")]
        size = len(whole.bases)
        length = min(size, max(MIN_LENGTH, round(random.gamma(4, self._settings.length / 4))))
        first = int(random.integers(size - length + 1))
        molecule = self._placement.draw_molecule(whole[first : first + length], random)
        # Where the reference has N, the molecule has some base.
        marked = np.where(molecule.marked == UNKNOWN, random_bases(length, random), molecule.marked)
        return molecule._replace(marked=marked)

    def _whole_strand(self, contig: str, is_reverse: bool) -> Strand:
        bases, positions = self.contigs[contig], np.arange(len(self.contigs[contig]))
        if is_reverse:
            bases, positions = reverse_complement(bases), positions[::-1]
        return self._placement.find_sites(contig, is_reverse, positions, bases)


def _contigs(reference: Reference | None, settings: Settings) -> dict[str, Codes]:
    if reference is None:
        random = np.random.default_rng([settings.seed, 0])
        return {"simulated": random_bases(settings.genome_size, random)}
    if sum(reference.lengths.values()) > MAX_GENOME:
        raise ModcallError(
            f"{reference.path} has over {MAX_GENOME:,} bases; simulate from a part of it"
        )
    return {contig: reference.fetch(contig) for contig in reference.lengths}
