"""`modcall learn`."""

from pathlib import Path
from typing import Annotated

import typer

from modcall.cli import control, inputs
from modcall.cli.options import ChemistryName, DeNovo, Force, Mods, Quiet, Seed


def command(
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", help="The table; FILE.png shows it.")
    ],
    reads: inputs.Reads = [],  # noqa: B006
    sites: inputs.SitesFile = None,
    motif: inputs.Motifs = None,
    reference: inputs.ReferenceFile = None,
    bam: inputs.Bam = None,
    fastq: inputs.Fastq = None,
    chemistry: ChemistryName = None,
    mod: Mods = None,
    model: inputs.Model = None,
    de_novo: DeNovo = False,
    modified: Annotated[
        bool, typer.Option("--modified", help="Every site of these reads is known to be modified.")
    ] = False,
    truth: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Labels or bisulfite levels, as for `modcall evaluate`."),
    ] = None,
    control_reads: control.ControlReads = None,
    control_bam: control.ControlBam = None,
    control_fastq: control.ControlFastq = None,
    control_read_list: control.ControlReadList = None,
    region: inputs.Regions = None,
    read_list: inputs.ReadList = None,
    min_mapq: inputs.MinMapq = None,
    max_reads: Annotated[
        int, typer.Option(metavar="N", min=2, help="Sample at most this many reads.")
    ] = 5000,
    seed: Seed = 0,
    threads: inputs.Threads = None,
    force: Force = False,
    quiet: Quiet = False,
) -> None:
    """Learn a modification's table from reads, labelled or not.

    Starts from the predicted table, or from --model. If the reads give no evidence of a modified
    population, it writes no table and exits with 1. A control alone gives a canonical table.

    \b
    Examples:
      modcall learn --reads example_data/fast5/ --motif CG --de-novo -o 5mC.model
      modcall learn --reads treated.pod5 --bam treated.bam --reference ref.fa --motif CG \\
          --modified --control-reads pcr.pod5 --control-bam pcr.bam -o 5mC.model
    """
    from modcall.learning.run import learn

    learn(
        reads=reads,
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
