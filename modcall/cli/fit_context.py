"""`modcall fit-context`."""

from pathlib import Path
from typing import Annotated

import typer

from modcall.cli import options


def command(
    plan: Annotated[
        Path,
        typer.Argument(
            metavar="RUNS.toml",
            help="A [[run]] table for each run: reads, bam, reference, source, and optionally "
            "regions and the motifs at which it may be modified.",
        ),
    ],
    output: Annotated[
        Path, options.output("DIR", "Gets two files for each chemistry and sample rate.")
    ],
    data: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", help="What the paths are relative to. [default: the folder of RUNS.toml]"
        ),
    ] = None,
    seed: options.Seed = 0,
    force: options.Force = False,
    quiet: options.Quiet = False,
) -> None:
    """Train the context models that modcall bundles, on unmodified reads.

    A context model predicts a k-mer's level, noise and dwell from the 27 bases around it. Training
    needs TensorFlow. To call with the result, put its files in modcall/engines/native/data.

    \b
    Examples:
      modcall fit-context training/context/r10.4.1.toml --data data -o models
    """
    from modcall.engines.fitting import fit_context

    fit_context(plan, output, data=data, seed=seed, force=force)
