"""`modcall explain`."""

import logging
from pathlib import Path
from typing import Annotated

import typer

from modcall.cli import options

log = logging.getLogger(__name__)


def command(
    kmer: Annotated[
        str, typer.Argument(metavar="KMER", help="Such as CGACGT, GTMAGA or 'GT(5mC)AGA'.")
    ],
    chemistry: options.ChemistryName = None,
    mod: options.Mods = None,
    weights: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="From predict-model --method gcn --save-weights. "
            "[default: a bundled fit to the canonical k-mers]",
        ),
    ] = None,
    output: Annotated[
        Path | None, options.output("FILE", "PNG, PDF or SVG. [default: explain.png]")
    ] = None,
    matrix: Annotated[
        bool, typer.Option("--matrix", help="Also print the similarities as TSV.")
    ] = False,
    seed: options.Seed = 0,
    force: options.Force = False,
    quiet: options.Quiet = False,
) -> None:
    """Draw how the graph network sees the atoms of a k-mer.

    \b
    Examples:
      modcall explain CGACGT
      modcall explain 'GT(5mC)AGA' -o methyl.pdf --matrix > similarity.tsv
      modcall explain GGMCU --chemistry rna002 --mod m6A --weights rna.npz
    """
    from modcall.chemistry.modifications import get_modifications
    from modcall.chemistry.pores import get_chemistry
    from modcall.files import check_figure_name, check_output, free_name
    from modcall.predict.gcn.explanation import explain_kmer

    output = output or free_name(Path("explain.png"))
    check_figure_name(output)
    check_output(output, force=force, inputs=[weights])
    pore = get_chemistry(chemistry)
    explanation = explain_kmer(kmer, pore, get_modifications(mod, pore.molecule), weights)

    from modcall.predict.gcn.explanation import draw_explanation

    draw_explanation(explanation, output, seed)
    log.info("Wrote %s", output)
    if matrix:
        print(explanation.similarity_frame().to_csv(sep="\t", float_format="%.3f"), end="")
