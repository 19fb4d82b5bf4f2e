"""Writing a simulation's files: its signal, alignments, basecalls and truth."""

import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import fields
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np
import pysam
from xopen import xopen

from modcall.chemistry.bases import BASES, Codes, decode
from modcall.chemistry.pores import Chemistry
from modcall.errors import UsageError
from modcall.reads.fast5_writing import DIGITISATION, write_read, write_single_fast5
from modcall.reads.read import Signal
from modcall.simulation.placement import Placement, SimulatedMolecule, Strand
from modcall.simulation.settings import Settings, SignalFormat
from modcall.tables.table import KmerTable

_BASES_PER_FILE, _READS_PER_FILE = 2_000_000, 4000


class SimulatedRead(NamedTuple):
    id: str
    molecule: SimulatedMolecule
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
    """The label of each code in a truth file."""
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


_START = datetime(2020, 1, 1, tzinfo=UTC)


def write_signals(
    folder: Path,
    signals: Mapping[str, Signal],
    first_number: int,
    chemistry: Chemistry,
    format: SignalFormat,
) -> None:
    """Write signals by read id, numbered from `first_number`, into a subfolder for the format."""
    suffix = "pod5" if format == "pod5" else "fast5"
    path = folder / suffix / f"reads_{first_number}.{suffix}"
    path.parent.mkdir(exist_ok=True)
    numbered = dict(enumerate(signals.items(), first_number))
    context, tracking = _run_metadata(chemistry)
    if format == "pod5":
        _write_pod5(path, numbered, context, tracking)
    elif format == "single-fast5":
        for number, (read_id, signal) in numbered.items():
            single = path.with_stem(f"read_{number}")
            write_single_fast5(single, read_id, signal, number, context, tracking)
    else:
        with h5py.File(path, "w") as file:
            file.attrs.update(file_version=np.bytes_("2.0"), file_type=np.bytes_("multi-read"))
            for number, (read_id, signal) in numbered.items():
                group = file.create_group(f"read_{read_id}")
                group.attrs["run_id"] = np.bytes_(tracking["run_id"])
                raw = group.create_group("Raw")
                write_read(raw, group, read_id, signal, number, context, tracking)


def _run_metadata(chemistry: Chemistry) -> tuple[dict[str, str], dict[str, str]]:
    context = {
        "experiment_type": "rna" if chemistry.molecule == "rna" else "genomic_dna",
        "sequencing_kit": chemistry.kits[0].lower(),
    }
    tracking = {"run_id": "simulated", "flow_cell_product_code": chemistry.flow_cells[0]}
    return context, tracking


def _write_pod5(
    path: Path,
    reads: Mapping[int, tuple[str, Signal]],
    context: dict[str, str],
    tracking: dict[str, str],
) -> None:
    import pod5

    unknown = dict.fromkeys((field.name for field in fields(pod5.RunInfo)), "")
    known = {
        "acquisition_start_time": _START,
        "protocol_start_time": _START,
        "adc_min": -DIGITISATION // 2,
        "adc_max": DIGITISATION // 2 - 1,
        "context_tags": context,
        "tracking_id": tracking,
        "flow_cell_product_code": tracking["flow_cell_product_code"],
        "sequencing_kit": context["sequencing_kit"],
        "software": "modcall simulate",
    }
    runs = {
        rate: pod5.RunInfo(
            **unknown
            | known
            | {"acquisition_id": f"simulated_{rate:g}", "sample_rate": round(rate)}
        )
        for rate in {signal.sample_rate for _, signal in reads.values()}
    }
    with pod5.Writer(path) as writer:
        writer.add_reads(
            [
                pod5.Read(
                    read_id=_as_uuid(read_id),
                    pore=pod5.Pore(channel=1, well=1, pore_type="simulated"),
                    calibration=pod5.Calibration(signal.offset, signal.scale),
                    read_number=number,
                    start_sample=0,
                    median_before=float("nan"),
                    end_reason=pod5.EndReason(pod5.EndReasonEnum.SIGNAL_POSITIVE, forced=False),
                    run_info=runs[signal.sample_rate],
                    signal=signal.raw,
                )
                for number, (read_id, signal) in reads.items()
            ]
        )


def _as_uuid(read_id: str) -> uuid.UUID:
    try:
        return uuid.UUID(read_id)
    except ValueError:
        raise UsageError(
            f"pod5 cannot hold the read id {read_id!r}, which is no UUID; "
            "give --signal-format fast5"
        ) from None
