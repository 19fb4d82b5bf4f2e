"""Synthetic reads: a genome, fragments drawn from it, their signal, and basecalls with errors."""

import uuid
from array import array
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pysam
from numpy.random import Generator
from numpy.typing import NDArray

from modcall.chemistry.bases import UNKNOWN, Codes, decode, reverse_complement
from modcall.errors import ModcallError
from modcall.reads.reference import Reference
from modcall.simulation.placement import Placement, SimulatedMolecule, Strand
from modcall.simulation.pore import PoreTrace, SimulatedPore, random_bases
from modcall.simulation.results import SimulatedRead
from modcall.simulation.settings import DEFAULT_COUNT, MAX_GENOME, MIN_LENGTH, Settings
from modcall.tables.table import KmerTable, parent_codes


class SyntheticReads:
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
        self._pore = SimulatedPore(table, settings.table_error, run_seed)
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

    def _draw_molecule(self, random: Generator) -> SimulatedMolecule:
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


_STRIDE = 5
_MATCH, _INSERTION, _DELETION, _CLIP = 0, 1, 2, 4
"""CIGAR operations, as BAM numbers them."""
_SUBSTITUTED, _DELETED, _INSERTED = 0.4, 0.35, 0.25
"""The fraction of all basecall errors that each kind makes up."""


def read_molecule(
    molecule: SimulatedMolecule,
    pore: SimulatedPore,
    header: pysam.AlignmentHeader,
    settings: Settings,
    random: Generator,
) -> SimulatedRead:
    """Sequence and basecall a molecule, with a few random, soft-clipped bases at each end."""
    before, after = (random_bases(int(size), random) for size in random.integers(5, 25, 2))
    whole, error_rate = np.concatenate([before, molecule.marked, after]), settings.error_rate
    trace = pore.sequence(whole, random)
    aligned = slice(len(before), len(whole) - len(after))
    source, operations = _alignment(len(whole), aligned, error_rate, random)
    called = operations != _DELETION
    source, is_inserted = source[called], operations[called] == _INSERTION
    wrong = is_inserted | (random.random(len(source)) < _SUBSTITUTED * error_rate)
    change = wrong * random.integers(1, 4, len(source), np.uint8)
    basecall = (parent_codes(pore.table.modifications)[whole[source]] + change) % 4
    record = _record(molecule.strand, basecall, operations, header)
    record.query_name = read_id = str(uuid.UUID(bytes=random.bytes(16), version=4))
    quality = round(-10 * np.log10(max(error_rate, 1e-4)))
    record.query_qualities = array("B", [quality]) * len(basecall)
    if settings.moves:
        starts = _starts(trace, source, pore.table.chemistry.molecule == "rna")
        _add_moves(record, starts, len(trace.signal.raw))
    return SimulatedRead(read_id, molecule, trace.signal, record)


def _alignment(
    length: int, aligned: slice, error_rate: float, random: Generator
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """For each column of the alignment, its position in the molecule and its operation."""
    draws = np.ones(length)
    # An alignment starts and ends with a match.
    inner = draws[aligned][1:-1]
    inner[:] = random.random(len(inner))
    operations = np.full(length, _CLIP)
    operations[aligned] = np.where(draws[aligned] < _DELETED * error_rate, _DELETION, _MATCH)
    inserted = np.flatnonzero(
        (operations == _MATCH) & (draws < (_DELETED + _INSERTED) * error_rate)
    )
    source = np.insert(np.arange(length), inserted + 1, inserted)
    return source, np.insert(operations, inserted + 1, _INSERTION)


def _starts(trace: PoreTrace, source: NDArray[np.int64], is_rna: bool) -> NDArray[np.int64]:
    return trace.starts[::-1][source][::-1] if is_rna else trace.starts[source]


def _record(
    strand: Strand, basecall: Codes, operations: NDArray[np.int64], header: pysam.AlignmentHeader
) -> pysam.AlignedSegment:
    """Make the BAM record of a basecall. It and `operations`, one for each column, run 5' to 3'."""
    if strand.is_reverse:
        basecall, operations = reverse_complement(basecall), operations[::-1]
    firsts = np.flatnonzero(np.diff(operations, prepend=-1))
    lengths = np.diff(firsts, append=len(operations))
    record = pysam.AlignedSegment(header)
    record.is_reverse = strand.is_reverse
    record.reference_name = strand.contig
    record.reference_start = strand.start
    record.mapping_quality = 60
    record.cigartuples = list(zip(operations[firsts].tolist(), lengths.tolist(), strict=True))
    record.query_sequence = decode(basecall)
    return record


def _add_moves(record: pysam.AlignedSegment, starts: NDArray[np.int64], samples: int) -> None:
    """Add a move table, given the sample at which each called base starts, in time order.

    A block of samples can start only one base, so bases that come too fast move to later blocks.
    """
    moves = np.zeros((samples - starts[0]) // _STRIDE, np.int8)
    order = np.arange(len(starts))
    lead = np.maximum.accumulate((starts - starts[0]) // _STRIDE - order)
    moves[order + lead.clip(max=len(moves) - len(order))] = 1
    record.set_tag("mv", array("b", bytes([_STRIDE]) + moves.tobytes()))
    record.set_tag("ts", int(starts[0]), "i")
    record.set_tag("ns", samples, "i")
