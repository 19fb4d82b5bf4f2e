"""`modcall call`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from modcall.cli import options


def command(
    reads: options.OptionalReads = None,
    sites: options.SitesFile = None,
    motif: options.Motifs = None,
    reference: options.ReferenceFile = None,
    bam: options.Bam = None,
    fastq: options.Fastq = None,
    sample_sheet: options.SampleSheet = None,
    group_by: options.GroupBy = None,
    chemistry: options.ChemistryName = None,
    mod: options.Mods = None,
    model: options.Model = None,
    de_novo: options.DeNovo = False,
    learn: Annotated[
        bool,
        typer.Option(
            "--learn/--no-learn", help="First learn the table from the run, if none is measured."
        ),
    ] = True,
    prior: Annotated[
        Literal["learned", "flat"],
        typer.Option(
            help="The prior of each read's probability: learned from the run, or flat, which "
            "leaves each read-site to its own evidence."
        ),
    ] = "learned",
    control_reads: options.ControlReads = None,
    control_bam: options.ControlBam = None,
    control_fastq: options.ControlFastq = None,
    control_read_list: options.ControlReadList = None,
    engine: Annotated[
        Literal["native", "signalalign"], typer.Option(help="What scores the signal.")
    ] = "native",
    signalalign_dir: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="The folder of signalAlign's programs. [default: PATH]"),
    ] = None,
    threshold: options.Threshold = 0.7,
    region: options.Regions = None,
    read_list: options.ReadList = None,
    min_mapq: options.MinMapq = None,
    seed: options.Seed = 0,
    threads: options.Threads = None,
    strict: options.Strict = False,
    allow_empty: options.AllowEmpty = False,
    output: options.ResultFolder = None,
    force: options.Force = False,
    quiet: options.Quiet = False,
) -> None:
    """Call modifications in raw signal, for each read and site.

    Writes calls.tsv.gz (each read and site), sites.tsv.gz (fractions), sites.bed (bedMethyl),
    segments.bed, calls.bam (MM and ML tags), fractions.tsv, reads.tsv.gz, report.html and run.json.
    With --sample-sheet or --group-by, each sample gets such a folder. The chemistry is taken from
    the signal files.

    \b
    Examples:
      modcall call --reads example_data/fast5/ --sites example_data/sites.bed
      modcall call --reads pod5/ --bam reads.bam --reference ref.fa --motif CG -o calls
      modcall call --reads run.blow5 --fastq reads.fastq.gz --reference ref.fa \\
          --mod 5mC --motif CCWGG:1 --mod 6mA --motif GATC:1
      modcall call --sample-sheet samples.csv --reference ref.fa --motif CG -o calls
    """
    from modcall.calling.run import call

    call(
        reads=reads or (),
        sample_sheet=sample_sheet,
        group_by=group_by,
        reference=reference,
        bam=bam,
        fastq=fastq,
        sites=sites,
        motifs=motif or (),
        regions=region or (),
        read_list=read_list,
        chemistry=chemistry,
        min_mapq=min_mapq,
        mods=mod or (),
        model=model,
        de_novo=de_novo,
        learn=learn,
        prior=prior,
        control_reads=control_reads or (),
        control_bam=control_bam,
        control_fastq=control_fastq,
        control_read_list=control_read_list,
        seed=seed,
        engine=engine,
        signalalign_dir=signalalign_dir,
        threshold=threshold,
        threads=threads,
        strict=strict,
        allow_empty=allow_empty,
        output=output,
        force=force,
    )
