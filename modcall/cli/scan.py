"""`modcall scan`."""

from pathlib import Path
from typing import Annotated

import typer

from modcall.cli import options


def command(
    reads: options.OptionalReads = None,
    reference: options.ReferenceFile = None,
    bam: options.Bam = None,
    fastq: options.Fastq = None,
    control_reads: options.ControlReads = None,
    control_bam: options.ControlBam = None,
    control_fastq: options.ControlFastq = None,
    control_read_list: options.ControlReadList = None,
    sample_sheet: options.SampleSheet = None,
    between: Annotated[
        tuple[str, str] | None,
        typer.Option(metavar="A B", help="The two conditions or samples of the sheet to compare."),
    ] = None,
    bins: Annotated[
        Path | None,
        typer.Option(
            metavar="TABLE", help="A contig and its bin on each line, to seek motifs by bin."
        ),
    ] = None,
    motif: Annotated[
        list[str] | None,
        typer.Option(
            metavar="MOTIF[:OFFSET]", help="A motif to check, such as GATC:1. Repeatable."
        ),
    ] = None,
    all_positions: Annotated[
        bool,
        typer.Option(
            "--all-positions", help="Write every position, even if there are over 50 million."
        ),
    ] = False,
    chemistry: options.ChemistryName = None,
    mod: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=SMILES",
            help="A structure to rank beside the built-in modifications. Repeatable.",
        ),
    ] = None,
    region: options.Regions = None,
    read_list: options.ReadList = None,
    min_mapq: options.MinMapq = None,
    threads: options.Threads = None,
    strict: options.Strict = False,
    allow_empty: options.AllowEmpty = False,
    output: Annotated[
        Path | None, options.output("DIR", "[default: scan, or scan-2 if that exists]")
    ] = None,
    force: options.Force = False,
    quiet: options.Quiet = False,
) -> None:
    """Find modified positions and motifs, without naming a modification.

    Tests every position against an unmodified control, another condition or the k-mer table. Ranks
    the modifications that could explain each motif, and measures it on every contig. Writes
    report.html, peaks.bed, motifs.tsv and other tables.

    \b
    Examples:
      modcall scan --reads example_data/fast5/ -o scan
      modcall scan --reads native.pod5 --bam native.bam --reference ref.fa \\
        --control-reads ivt.pod5 --control-bam ivt.bam -o scan
      modcall scan --sample-sheet samples.tsv --reference ref.fa --between ko wt -o scan
    """
    from modcall.scanning.run import scan

    scan(
        reads=reads or (),
        sample_sheet=sample_sheet,
        between=between or (),
        bins=bins,
        motifs=motif or (),
        all_positions=all_positions,
        reference=reference,
        bam=bam,
        fastq=fastq,
        control_reads=control_reads or (),
        control_bam=control_bam,
        control_fastq=control_fastq,
        control_read_list=control_read_list,
        chemistry=chemistry,
        mods=mod or (),
        regions=region or (),
        read_list=read_list,
        min_mapq=min_mapq,
        threads=threads,
        strict=strict,
        allow_empty=allow_empty,
        output=output,
        force=force,
    )
