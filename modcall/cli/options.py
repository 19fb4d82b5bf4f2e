"""The options that several commands share."""

import logging
from typing import Annotated

import typer


def _silence(quiet: bool) -> None:
    if quiet:
        logging.getLogger("modcall").setLevel(logging.WARNING)


Quiet = Annotated[
    bool, typer.Option("--quiet", "-q", callback=_silence, help="Print only warnings and errors.")
]
Force = Annotated[bool, typer.Option("--force", help="Replace an earlier result.")]
Seed = Annotated[int, typer.Option(min=0, help="The seed of every random choice.")]
ChemistryName = Annotated[
    str | None,
    typer.Option("--chemistry", metavar="NAME", help="Pore chemistry; see `modcall list`."),
]
Mods = Annotated[
    list[str] | None,
    typer.Option(
        "--mod",
        metavar="NAME[=SMILES]",
        help="A built-in modification, or a name and a nucleotide's structure. "
        "NAME:BASE=SMILES also says which base it stands for. Repeatable. [default: 5mC]",
    ),
]
DeNovo = Annotated[
    bool, typer.Option("--de-novo", help="Use no measurement of the requested modifications.")
]
Threshold = Annotated[
    float,
    typer.Option(
        min=0.5,
        max=1,
        help="The probability, of modified or of unmodified, that makes a call confident.",
    ),
]


MinCoverage = Annotated[
    int, typer.Option(min=1, metavar="N", help="The least number of bisulfite reads at a site.")
]
ModifiedPercent = Annotated[
    float,
    typer.Option(
        min=0,
        max=100,
        metavar="PERCENT",
        help="A site counts as modified if its bisulfite level is at least this.",
    ),
]
CanonicalPercent = Annotated[
    float,
    typer.Option(
        min=0,
        max=100,
        metavar="PERCENT",
        help="A site counts as unmodified if its bisulfite level is at most this.",
    ),
]
