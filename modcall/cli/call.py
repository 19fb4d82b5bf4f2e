"""`modcall call`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from modcall.cli import control, inputs
from modcall.cli.options import ChemistryName, DeNovo, Force, Mods, Quiet, Seed, Threshold


class PriorName(StrEnum):
    LEARNED = "learned"
    FLAT = "flat"


class EngineName(StrEnum):
    NATIVE = "native"
    SIGNALALIGN = "signalalign"


def command(
    reads: inputs.OptionalReads = None,
    sites: inputs.SitesFile = None,
    motif: inputs.Motifs = None,
    reference: inputs.ReferenceFile = None,
    bam: inputs.Bam = None,
    fastq: inputs.Fastq = None,
    sample_sheet: inputs.SampleSheet = None,
    group_by: inputs.GroupBy = None,
    chemistry: ChemistryName = None,
    mod: Mods = None,
    model: inputs.Model = None,
    de_novo: DeNovo = False,
    learn: Annotated[
        bool,
        typer.Option(
            "--learn/--no-learn", help="First learn the table from the run, if none is measured."
        ),
    ] = True,
    prior: Annotated[
        PriorName,
        typer.Option(help="Learned from the run, or flat: each site on its own evidence."),
    ] = PriorName.LEARNED,
    control_reads: control.ControlReads = None,
    control_bam: control.ControlBam = None,
    control_fastq: control.ControlFastq = None,
    control_read_list: control.ControlReadList = None,
    engine: Annotated[EngineName, typer.Option(help="What scores the signal.")] = EngineName.NATIVE,
    signalalign_dir: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="The folder of signalAlign's programs. [default: PATH]"),
    ] = None,
    threshold: Threshold = 0.7,
    region: inputs.Regions = None,
    read_list: inputs.ReadList = None,
    min_mapq: inputs.MinMapq = None,
    seed: Seed = 0,
    threads: inputs.Threads = None,
    strict: inputs.Strict = False,
    allow_empty: Annotated[
        bool,
        typer.Option(
            "--allow-empty", help="Succeed with few or no reads called, for a part to merge."
        ),
    ] = False,
    output: inputs.ResultFolder = None,
    force: Force = False,
    quiet: Quiet = False,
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
        prior=prior.value,
        control_reads=control_reads or (),
        control_bam=control_bam,
        control_fastq=control_fastq,
        control_read_list=control_read_list,
        seed=seed,
        engine=engine.value,
        signalalign_dir=signalalign_dir,
        threshold=threshold,
        threads=threads,
        strict=strict,
        allow_empty=allow_empty,
        output=output,
        force=force,
    )
