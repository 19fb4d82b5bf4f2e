"""`modcall simulate`."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from modcall.cli import options
from modcall.errors import UsageError
from modcall.simulation.settings import Pattern, Settings, SignalFormat


def command(
    onto: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="READS",
            help="Plant the modifications in these real unmodified reads: a signal file, or a "
            "folder of them. Repeatable. [default: make up the signal]",
        ),
    ] = None,
    bam: options.Bam = None,
    fastq: options.Fastq = None,
    regions: Annotated[
        list[str] | None,
        typer.Option(
            "--region",
            metavar="CONTIG[:START-END]",
            help="With --onto, only the reads that overlap this. Repeatable.",
        ),
    ] = None,
    read_list: options.ReadList = None,
    min_mapq: Annotated[
        int | None,
        typer.Option(metavar="N", min=0, help="With --onto, skip reads of lower mapping quality."),
    ] = None,
    chemistry: options.ChemistryName = None,
    mods: options.Mods = None,
    model: options.Model = None,
    motifs: Annotated[
        list[str] | None,
        typer.Option(
            "--motif",
            metavar="MOTIF[:OFFSET]",
            help="Where modifications may sit. Repeatable. "
            "[default: each one's usual motif, or else every parent base]",
        ),
    ] = None,
    sites: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="BED", help="The bases that may be modified, in place of --motif. Repeatable."
        ),
    ] = None,
    share: Annotated[
        float,
        typer.Option(
            help="The probability that a site, or with --pattern reads a read, is modified."
        ),
    ] = Settings.share,
    pattern: Annotated[
        Pattern,
        typer.Option(
            help="What is modified at random: each site of each read, whole reads, whole sites of "
            "the genome, or the sites within tracts of each read."
        ),
    ] = Settings.pattern,
    site_fraction: Annotated[
        str,
        typer.Option(
            metavar="LOW[-HIGH]",
            help="With --pattern sites, the fraction of reads modified at each modified site, or "
            "the range that it is drawn from.",
        ),
    ] = "1",
    site_seed: Annotated[
        int | None,
        typer.Option(
            min=0,
            help="With --pattern sites, the seed of which sites are modified, so that replicates "
            "can share them. [default: --seed]",
        ),
    ] = None,
    tract_reads: Annotated[
        float, typer.Option(help="With --pattern tracts, the probability that a read has tracts.")
    ] = Settings.tract_reads,
    tract_length: Annotated[
        int, typer.Option(help="The mean length in bases of tracts, and of the gaps between them.")
    ] = Settings.tract_length,
    effect: Annotated[
        float | None,
        typer.Option(
            metavar="SD",
            help="Scale the table so that modified and unmodified reads at an isolated site differ "
            "by this many SD, and save it as true.model. [default: the table as it is]",
        ),
    ] = None,
    count: Annotated[
        int | None,
        typer.Option("--count", "-n", help="How many reads. [default: 100, or all of --onto]"),
    ] = None,
    length: Annotated[int, typer.Option(help="The reads' mean length in bases.")] = Settings.length,
    genome_size: Annotated[
        int, typer.Option(help="Bases in the random genome.")
    ] = Settings.genome_size,
    reference: Annotated[
        Path | None,
        typer.Option(
            metavar="FASTA",
            help="Use this in place of a random genome. With --onto, the reads' reference.",
        ),
    ] = None,
    table_error: Annotated[
        float,
        typer.Option(
            metavar="FACTOR",
            help="The errors of each position and of the run's k-mers, as a multiple of those of "
            "real reads; 0 follows the table exactly.",
        ),
    ] = Settings.table_error,
    run_seed: Annotated[
        int | None,
        typer.Option(
            min=0,
            help="Seed of the run's k-mer errors. With --onto, it adds those of another run. "
            "[default: --seed; with --onto, none are added]",
        ),
    ] = None,
    error_rate: Annotated[
        float, typer.Option(help="Basecall errors per base.")
    ] = Settings.error_rate,
    sample_rate: Annotated[
        int | None, typer.Option(metavar="HZ", help="[default: the chemistry's]")
    ] = None,
    moves: Annotated[bool, typer.Option("--moves", help="Put move tables in the BAM.")] = False,
    signal_format: Annotated[
        SignalFormat, typer.Option(help="Multi-read fast5, one fast5 for each read, or pod5.")
    ] = Settings.signal_format,
    seed: options.Seed = Settings.seed,
    output: Annotated[Path | None, options.output("DIR", "[default: simulated]")] = None,
    force: options.Force = False,
    quiet: options.Quiet = False,
) -> None:
    """Simulate reads whose modifications are known, or plant them in real reads.

    \b
    Examples:
      modcall simulate -o sim
      modcall simulate --chemistry rna002 --mod m6A --motif DRACH:2 --share 0.2 -o rna
      modcall simulate --reference sim/reference.fa --share 0 --seed 1 -o control
      modcall simulate --mod BrdU --pattern tracts --length 8000 -o pulsed
      modcall simulate --onto pcr/ --pattern sites --share 0.05 --site-fraction 0.3 -o planted
    """
    from modcall.files import free_name
    from modcall.predict.choice import starting_table, table_for_calling
    from modcall.simulation.run import simulate
    from modcall.tables.reading import stored_table

    settings = Settings(
        onto=onto or (),
        bam=bam or (),
        fastq=fastq or (),
        regions=regions or (),
        read_list=read_list,
        min_mapq=min_mapq,
        count=count,
        length=length,
        genome_size=genome_size,
        reference=reference,
        motifs=motifs or (),
        sites=sites or (),
        share=share,
        pattern=pattern,
        site_fraction=_parse_range(site_fraction),
        site_seed=site_seed,
        tract_length=tract_length,
        tract_reads=tract_reads,
        effect=effect,
        table_error=table_error,
        run_seed=run_seed,
        error_rate=error_rate,
        sample_rate=sample_rate,
        moves=moves,
        signal_format=signal_format,
        seed=seed,
    )
    if not (chemistry or onto) and model and (stored := stored_table(model)):
        chemistry = stored.chemistry.name
    # --effect sets the size of the shifts, so no warning is needed if the table hardly knows it.
    choose = table_for_calling if effect is None else starting_table
    table = partial(choose, mods=mods, model=model, de_novo=False)
    output = output or free_name(Path("simulated"))
    if model and model.resolve() == (output / "true.model").resolve():
        raise UsageError(f"{model} is also an input; choose another output")
    simulate(table, output, settings, chemistry=chemistry, force=force)


def _parse_range(text: str) -> tuple[float, float]:
    low, _, high = text.partition("-")
    try:
        return float(low), float(high or low)
    except ValueError:
        raise UsageError(
            f"cannot read --site-fraction {text!r}; write a fraction or a range, as in 0.25-0.85"
        ) from None
