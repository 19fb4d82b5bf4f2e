"""A basecall with errors, its true alignment, and its move table."""

import uuid
from array import array

import numpy as np
import pysam
from numpy.random import Generator
from numpy.typing import NDArray

from modcall.chemistry.bases import Codes, decode, reverse_complement
from modcall.simulation.placement import Molecule, Strand
from modcall.simulation.pore import Pore, Trace, random_bases
from modcall.simulation.results import SimulatedRead
from modcall.simulation.settings import Settings
from modcall.tables.table import parent_codes

_STRIDE = 5
_MATCH, _INSERTION, _DELETION, _CLIP = 0, 1, 2, 4
"""As BAM numbers them."""
_SUBSTITUTED, _DELETED, _INSERTED = 0.4, 0.35, 0.25
"""The fractions of all errors."""


def read_molecule(
    molecule: Molecule,
    pore: Pore,
    header: pysam.AlignmentHeader,
    settings: Settings,
    random: Generator,
) -> SimulatedRead:
    """Sequence a molecule between a few foreign bases, which the alignment clips."""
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


def _starts(trace: Trace, source: NDArray[np.int64], is_rna: bool) -> NDArray[np.int64]:
    return trace.starts[::-1][source][::-1] if is_rna else trace.starts[source]


def _record(
    strand: Strand, basecall: Codes, operations: NDArray[np.int64], header: pysam.AlignmentHeader
) -> pysam.AlignedSegment:
    """The basecall and its alignment, with one BAM operation for each base, are given 5' to 3'."""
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
    """`starts` has the sample at which each called base starts, in time order.

    A block opens at most one base, so bases that come too fast are pushed to later blocks.
    """
    moves = np.zeros((samples - starts[0]) // _STRIDE, np.int8)
    order = np.arange(len(starts))
    lead = np.maximum.accumulate((starts - starts[0]) // _STRIDE - order)
    moves[order + lead.clip(max=len(moves) - len(order))] = 1
    record.set_tag("mv", array("b", bytes([_STRIDE]) + moves.tobytes()))
    record.set_tag("ts", int(starts[0]), "i")
    record.set_tag("ns", samples, "i")
