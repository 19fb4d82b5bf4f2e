"""`modcall align`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from modcall.cli import options


def command(
    reads: options.Reads,
    output: Annotated[Path, options.output("FILE", "Text is compressed if the name ends in .gz.")],
    format: Annotated[
        Literal["eventalign", "parquet"] | None,
        typer.Option(help="[default: parquet for FILE.parquet, else eventalign]"),
    ] = None,
    rows: Annotated[
        Literal["events", "kmers"] | None,
        typer.Option(help="What a row holds. [default: events for eventalign, kmers for parquet]"),
    ] = None,
    summary: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also list each read_index with its name.")
    ] = None,
    read_names: Annotated[
        bool,
        typer.Option(
            "--read-names", "--print-read-names", help="Write read_name in place of read_index."
        ),
    ] = False,
    samples: Annotated[
        bool, typer.Option("--samples", help="Write each row's samples in place of their indices.")
    ] = False,
    signal_index: Annotated[
        bool, typer.Option("--signal-index", help="Keep start_idx and end_idx with --samples.")
    ] = False,
    five_mers: Annotated[
        bool, typer.Option("--5-mers", help="Cut RNA004's 9-mers to 5-mers, for xPore and m6Anet.")
    ] = False,
    reference: options.ReferenceFile = None,
    bam: options.Bam = None,
    fastq: options.Fastq = None,
    chemistry: options.ChemistryName = None,
    model: options.Model = None,
    mod: options.Mods = None,
    sites: options.SitesFile = None,
    motif: options.Motifs = None,
    region: options.Regions = None,
    read_list: options.ReadList = None,
    min_mapq: options.MinMapq = None,
    threads: options.Threads = None,
    strict: options.Strict = False,
    force: options.Force = False,
    quiet: options.Quiet = False,
) -> None:
    """Align raw signal to the reference, k-mer by k-mer.

    The text has the events and columns of `nanopolish eventalign --scale-events --signal-index`. No
    sites and no move table are needed; with --sites or --motif, those bases may be modified.

    \b
    Examples:
      modcall align --reads example_data/fast5/ -o eventalign.tsv
      modcall align --reads pod5/ --bam reads.bam --reference ref.fa -o events.parquet
    """
    from modcall.alignment.run import write_alignments

    write_alignments(
        output,
        format=format,
        summary=summary,
        rows=rows,
        read_names=read_names,
        signal_index=signal_index,
        samples=samples,
        five_mers=five_mers,
        reads=reads,
        reference=reference,
        bam=bam,
        fastq=fastq,
        chemistry=chemistry,
        model=model,
        mods=mod or (),
        sites=sites,
        motifs=motif or (),
        regions=region or (),
        read_list=read_list,
        min_mapq=min_mapq,
        threads=threads,
        strict=strict,
        force=force,
    )
