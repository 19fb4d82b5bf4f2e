"""Writing simulated reads and their truth as the files that `call` and `evaluate` take."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pysam
from xopen import xopen

from modcall.chemistry.bases import BASES, Codes, decode
from modcall.reads.read import Signal
from modcall.simulation.placement import Molecule, Placement, Strand
from modcall.simulation.settings import Settings
from modcall.simulation.signal_files import write_signals
from modcall.tables.table import KmerTable

_BASES_PER_FILE, _READS_PER_FILE = 2_000_000, 4000


class SimulatedRead(NamedTuple):
    id: str
    molecule: Molecule
    signal: Signal
    record: pysam.AlignedSegment


def write_reference(path: Path, contigs: Mapping[str, Codes]) -> None:
    with path.open("w") as fasta:
        for contig, bases in contigs.items():
            text = decode(bases)
            fasta.write(f">{contig}\n")
            fasta.writelines(f"{text[at : at + 80]}\n" for at in range(0, len(text), 80))
    pysam.faidx(str(path))


def write_reads(
    folder: Path,
    reads: Iterable[SimulatedRead],
    header: pysam.AlignmentHeader,
    table: KmerTable,
    settings: Settings,
) -> int:
    """Write the signal, alignments, basecalls and truth of the reads, and give their number."""
    unsorted, labels, count = folder / "unsorted.bam", _labels(table), 0
    with (
        pysam.AlignmentFile(str(unsorted), "wbu", header=header) as bam,
        xopen(folder / "reads.fastq.gz", "wt", compresslevel=1, threads=0) as fastq,
        (folder / "truth.tsv").open("w") as truth,
        (folder / "tracts.bed").open("w") as tracts,
    ):
        truth.write("read_id\tcontig\tposition\tstrand\tlabel\n")
        for batch in _batches(reads):
            signals = {read.id: read.signal for read in batch}
            write_signals(folder, signals, count, table.chemistry, settings.signal_format)
            for read in batch:
                bam.write(read.record)
                fastq.write(_fastq_entry(read.record, table.chemistry.molecule == "rna"))
                truth.write(_truth_rows(read, labels))
                tracts.write(_tract_rows(read))
            count += len(batch)
    if settings.pattern != "tracts":
        (folder / "tracts.bed").unlink()
    pysam.sort("--no-PG", "-l", "1", "-o", str(folder / "reads.bam"), str(unsorted))
    pysam.index(str(folder / "reads.bam"))
    return count


def write_sites(
    folder: Path,
    strands: Sequence[Strand],
    placement: Placement,
    table: KmerTable,
    settings: Settings,
) -> None:
    """Write `sites.bed`, and for the pattern `sites` what each site carries and how much of it."""
    has_truth, labels, rows = settings.pattern == "sites", _labels(table), []
    for sites in strands:
        unknown = sites.bases, np.zeros(len(sites.bases))
        codes, fractions = placement.site_truth(sites) if has_truth else unknown
        rows += [
            (sites.contig, position, sites.sign, labels[code], fraction)
            for position, code, fraction in zip(
                sites.positions.tolist(), codes.tolist(), fractions.tolist(), strict=True
            )
        ]
    rows.sort()
    with (folder / "sites.bed").open("w") as bed:
        bed.writelines(f"{name}\t{at}\t{at + 1}\t.\t0\t{sign}\n" for name, at, sign, *_ in rows)
    if not has_truth:
        return
    with (folder / "site_fractions.tsv").open("w") as table_file:
        table_file.write("contig\tposition\tstrand\tlabel\tfraction\n")
        table_file.writelines("%s\t%d\t%s\t%s\t%.4g\n" % row for row in rows)  # noqa: UP031
    # A site's label holds for all its reads, so a partly modified site has none.
    with (folder / "truth.bed").open("w") as bed:
        bed.writelines(
            f"{name}\t{at}\t{at + 1}\t{label}\t0\t{sign}\n"
            for name, at, sign, label, fraction in rows
            if label in labels[:4] or fraction == 1
        )


def _labels(table: KmerTable) -> list[str]:
    """What a truth file calls each code."""
    return [*BASES, *(modification.name for modification in table.modifications)]


def _batches(reads: Iterable[SimulatedRead]) -> Iterator[list[SimulatedRead]]:
    batch, bases = [], 0
    for read in reads:
        batch.append(read)
        bases += len(read.molecule.marked)
        if bases >= _BASES_PER_FILE or len(batch) == _READS_PER_FILE:
            yield batch
            batch, bases = [], 0
    if batch:
        yield batch


def _fastq_entry(record: pysam.AlignedSegment, is_rna: bool) -> str:
    text = (record.get_forward_sequence() or "").replace("T", "U" if is_rna else "T")
    scores = np.array(record.get_forward_qualities() or np.zeros(len(text)), np.uint8)
    return f"@{record.query_name}\n{text}\n+\n{(scores + 33).tobytes().decode()}\n"


def _truth_rows(read: SimulatedRead, labels: Sequence[str]) -> str:
    strand, marked, _ = read.molecule
    start, is_site = f"{read.id}\t{strand.contig}", strand.is_site
    sites = zip(strand.positions[is_site].tolist(), marked[is_site].tolist(), strict=True)
    return "".join(f"{start}\t{at}\t{strand.sign}\t{labels[code]}\n" for at, code in sites)


def _tract_rows(read: SimulatedRead) -> str:
    strand, _, tracts = read.molecule
    return "".join(f"{strand.contig}\t{a}\t{b}\t{read.id}\t0\t{strand.sign}\n" for a, b in tracts)
