"""`modcall predict-model`."""

import logging
from pathlib import Path
from typing import Annotated, Literal

import typer

from modcall.cli import options

log = logging.getLogger(__name__)


def command(
    chemistry: options.ChemistryName = None,
    mod: options.Mods = None,
    de_novo: options.DeNovo = False,
    train: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="TABLE",
            help="Measured k-mers, all or some, in place of the bundled ones. Repeatable.",
        ),
    ] = None,
    method: Annotated[
        Literal["gp", "gcn"],
        typer.Option(help="A Gaussian process (seconds), or the paper's graph network (minutes)."),
    ] = "gp",
    seed: options.Seed = 0,
    format: Annotated[
        Literal["nanopolish", "signalalign"] | None,
        typer.Option(help="Export for that program. [default: nanopolish's layout, for modcall]"),
    ] = None,
    output: Annotated[
        Path | None, options.output("FILE", "Where to write. [default: CHEMISTRY_MOD.model]")
    ] = None,
    repeats: Annotated[
        int | None, typer.Option(min=1, help="gcn: average this many networks. [default: 1]")
    ] = None,
    epochs: Annotated[
        int | None, typer.Option(min=1, help="gcn: the most epochs to train for. [default: 500]")
    ] = None,
    load_weights: Annotated[
        Path | None, typer.Option(metavar="FILE", help="gcn: use saved weights; do not train.")
    ] = None,
    save_weights: Annotated[
        Path | None, typer.Option(metavar="FILE", help="gcn: save the trained weights.")
    ] = None,
    force: options.Force = False,
    quiet: options.Quiet = False,
) -> None:
    """Predict a k-mer table from chemical structures and measured k-mers.

    The default chemistry is r9.4.

    \b
    Examples:
      modcall predict-model
      modcall predict-model --mod 5mC --mod 5hmC -o both.model
      modcall predict-model --mod 'FdU=OCC1OC(N2C(=O)NC(=O)C(F)=C2)CC1O'
      modcall predict-model --chemistry rna002 --mod m6A --train some_kmers.tsv
    """
    from modcall.chemistry.modifications import get_modifications
    from modcall.chemistry.pores import get_chemistry
    from modcall.errors import UsageError
    from modcall.files import check_output, free_name
    from modcall.predict import predict_table
    from modcall.predict.detectability import describe_forecast
    from modcall.tables.writing import check_format, write_table

    pore = get_chemistry(chemistry)
    modifications = get_modifications(mod, pore.molecule)
    check_format(pore, modifications, format)
    names = "_".join(modification.name for modification in modifications)
    output = output or free_name(Path(f"{pore.name}_{names}.model"))
    for result in filter(None, (output, save_weights)):
        check_output(result, force=force, inputs=[*(train or ()), load_weights])
    if save_weights and save_weights.resolve() == output.resolve():
        raise UsageError(
            f"{output} is named for both the table and the weights; give each its own file"
        )

    network = {
        "repeats": repeats,
        "epochs": epochs,
        "load_weights": load_weights,
        "save_weights": save_weights,
    }
    table = predict_table(
        chemistry=pore,
        mods=modifications,
        de_novo=de_novo,
        train=train or (),
        method=method,
        seed=seed,
        **{name: value for name, value in network.items() if value is not None},
    )
    write_table(table, output, format)
    log.info("Wrote %s", output)
    if measured := table.provenance.get("measured_kmers"):
        log.info("measured k-mers: %s", measured)
    if fitted := table.provenance.get("effects_fitted_to"):
        log.info("effects fitted to: %s", fitted)
    for index in range(len(modifications)):
        log.info("%s", describe_forecast(table, index))
