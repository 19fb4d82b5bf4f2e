"""`modcall learn`."""

from pathlib import Path
from typing import Annotated

import typer

from modcall.cli import options


def command(
    output: Annotated[
        Path, options.output("FILE", "The table. FILE.png and FILE.folds go beside it.")
    ],
    reads: options.OptionalReads = None,
    sites: options.SitesFile = None,
    motif: options.Motifs = None,
    reference: options.ReferenceFile = None,
    bam: options.Bam = None,
    fastq: options.Fastq = None,
    chemistry: options.ChemistryName = None,
    mod: options.Mods = None,
    model: options.Model = None,
    de_novo: options.DeNovo = False,
    modified: Annotated[
        bool, typer.Option("--modified", help="Every site of these reads is known to be modified.")
    ] = False,
    truth: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Labels or bisulfite levels, as for `modcall evaluate`."),
    ] = None,
    control_reads: options.ControlReads = None,
    control_bam: options.ControlBam = None,
    control_fastq: options.ControlFastq = None,
    control_read_list: options.ControlReadList = None,
    region: options.Regions = None,
    read_list: options.ReadList = None,
    min_mapq: options.MinMapq = None,
    max_reads: Annotated[
        int,
        typer.Option(
            metavar="N", min=2, help="Learn from a random draw of at most this many reads."
        ),
    ] = 5000,
    seed: options.Seed = 0,
    threads: options.Threads = None,
    force: options.Force = False,
    quiet: options.Quiet = False,
) -> None:
    """Learn a modification's table from reads, labelled or not.

    Starts from the predicted table, or from --model. If the reads show no modification, it writes
    no table and exits with 1. A control alone gives a table of the unmodified k-mers.

    \b
    Examples:
      modcall learn --reads example_data/fast5/ --motif CG --de-novo -o 5mC.model
      modcall learn --reads treated.pod5 --bam treated.bam --reference ref.fa --motif CG \\
          --modified --control-reads pcr.pod5 --control-bam pcr.bam -o 5mC.model
    """
    from modcall.learning.run import learn

    learn(
        reads=reads or (),
        reference=reference,
        bam=bam,
        fastq=fastq,
        sites=sites,
        motifs=motif or (),
        regions=region or (),
        read_list=read_list,
        chemistry=chemistry,
        min_mapq=min_mapq,
        control_reads=control_reads or (),
        control_bam=control_bam,
        control_fastq=control_fastq,
        control_read_list=control_read_list,
        mods=mod or (),
        model=model,
        de_novo=de_novo,
        modified=modified,
        truth=truth,
        max_reads=max_reads,
        seed=seed,
        threads=threads,
        output=output,
        force=force,
    )
