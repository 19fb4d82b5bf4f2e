"""`modcall merge`."""

from pathlib import Path
from typing import Annotated

import typer

from modcall.cli.options import Force, Quiet, ResultFolder, Threads


def command(
    parts: Annotated[
        list[Path],
        typer.Argument(
            metavar="DIR...", help="Results of call, or of scan, that differ in --region."
        ),
    ],
    output: ResultFolder = None,
    threads: Threads = None,
    force: Force = False,
    quiet: Quiet = False,
) -> None:
    """Join calls or scans made region by region into the results of a single run.

    \b
    Examples:
      modcall merge chr1 chr2 chrX -o calls
      modcall merge parts/* -o calls
    """
    from modcall.scanning.folder import File

    if (parts[0] / File.MOTIFS).exists():
        from modcall.scanning.merge import merge_scans as merge
    else:
        from modcall.calling.merge import merge

    merge(parts, output=output, threads=threads, force=force)
