"""`modcall compare`."""

from pathlib import Path
from typing import Annotated

import typer

from modcall.cli import options


def command(
    folders: Annotated[
        list[Path],
        typer.Argument(metavar="DIR...", help="Results of call, of one sample or of several."),
    ],
    between: Annotated[
        tuple[str, str],
        typer.Option(
            metavar="A B",
            help="Two conditions, samples, tag values or folders. Join replicates with commas.",
        ),
    ],
    regions: Annotated[
        Path | None,
        typer.Option(metavar="BED", help="Test each of these regions, in place of each site."),
    ] = None,
    output: Annotated[
        Path | None, options.output("DIR", "[default: compared, or compared-2 and so on]")
    ] = None,
    threads: options.Threads = None,
    force: options.Force = False,
    quiet: options.Quiet = False,
) -> None:
    """Test each site or region for a difference between two conditions.

    Writes differences.tsv.gz (B less A, with its interval and q-value), report.html and run.json.
    All samples must have been called with one table, as --sample-sheet and --group-by do.

    \b
    Examples:
      modcall compare calls --between wild_type knockout -o compared
      modcall compare haplotypes --between 1 2 --regions promoters.bed
      modcall compare wt1 wt2 ko1 ko2 --between wt1,wt2 ko1,ko2
    """
    from modcall.comparing.run import compare

    compare(folders, between=between, regions=regions, threads=threads, output=output, force=force)
