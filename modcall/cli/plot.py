"""`modcall plot`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from modcall.cli import options


def command(
    site: Annotated[
        str | None,
        typer.Option(
            metavar="CONTIG:POSITION[:STRAND]",
            help="Draw the signal here. The position counts from 1, so it is a BED row's end. "
            "Without a strand, the reference base decides it.",
        ),
    ] = None,
    region: Annotated[
        str | None,
        typer.Option(
            metavar="CONTIG[:START-END]", help="Draw the calls of each read here; 1-based."
        ),
    ] = None,
    calls: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="For --region: results of modcall call, to draw."),
    ] = None,
    reads: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="PATH",
            help="Signal files, as for call. With --region, they are called first. Repeatable.",
        ),
    ] = None,
    sites: options.SitesFile = None,
    motif: options.Motifs = None,
    reference: options.ReferenceFile = None,
    bam: options.Bam = None,
    fastq: options.Fastq = None,
    control_reads: options.ControlReads = None,
    control_bam: options.ControlBam = None,
    control_fastq: options.ControlFastq = None,
    chemistry: options.ChemistryName = None,
    mod: options.Mods = None,
    model: options.Model = None,
    de_novo: options.DeNovo = False,
    read: Annotated[
        str | None,
        typer.Option(metavar="ID", help="The read whose trace is drawn. [default: a typical one]"),
    ] = None,
    read_list: options.ReadList = None,
    min_mapq: options.MinMapq = None,
    max_reads: Annotated[
        int, typer.Option(metavar="N", min=1, help="Draw at most this many reads of each sample.")
    ] = 500,
    seed: options.Seed = 0,
    output: Annotated[
        Path | None,
        options.output(
            "FILE",
            "A .png, .svg or .pdf file. [default: site.png or region.png; numbered if taken]",
        ),
    ] = None,
    force: options.Force = False,
    quiet: options.Quiet = False,
) -> None:
    """Draw the signal at a site, or the calls of single reads in a region.

    With --site, the figure has the currents of each k-mer in one or two samples against the
    canonical and the modified table, and one read's trace. The medians and the table's levels are
    printed as well. With --region, it has each read's calls and segments by position.

    \b
    Examples:
      modcall plot --reads example_data/fast5/ --site simulated:4768
      modcall plot --reads native.pod5 --bam native.bam --reference 23S.fa --mod m2G \\
          --control-reads ivt.pod5 --control-bam ivt.bam --site 23S:1835 -o m2G1835.pdf
      modcall plot --calls calls --region chr4:10000-30000
      modcall plot --reads example_data/fast5/ --motif CG --region simulated:1-3000
    """
    from modcall.errors import UsageError
    from modcall.files import free_name

    signal: dict[str, Any] = {
        "reads": reads or (),
        "reference": reference,
        "bam": bam,
        "fastq": fastq,
        "control_reads": control_reads or (),
        "control_bam": control_bam,
        "control_fastq": control_fastq,
        "chemistry": chemistry,
        "mods": mod or (),
        "model": model,
        "de_novo": de_novo,
        "read_list": read_list,
    }
    output = output or free_name(Path("site.png" if site else "region.png"))
    figure: dict[str, Any] = {
        "max_reads": max_reads,
        "seed": seed,
        "output": output,
        "force": force,
    }
    if bool(site) == bool(region):
        raise UsageError("give either --site or --region")
    if site:
        from modcall.plotting.run import plot

        if calls or sites or motif or not reads:
            raise UsageError("--site needs --reads; --calls, --sites and --motif go with --region")
        print(plot(site=site, read=read, min_mapq=min_mapq, **signal, **figure).currents.summary())
        return
    if read:
        raise UsageError("--read goes with --site; with --region, give --read-list")
    if calls and (any(signal.values()) or sites or motif or min_mapq is not None):
        raise UsageError("--calls draws a finished run; leave out the options of call")
    if not (calls or reads):
        raise UsageError("--region needs --calls, or --reads to call")
    from modcall.plotting.region import plot_region

    if not calls:
        signal |= {"sites": sites, "motifs": motif or (), "min_mapq": min_mapq}
    plot_region(region=region or "", calls=calls, **figure, **({} if calls else signal))
