"""`modcall experiment`."""

from pathlib import Path
from typing import Annotated

import typer

from modcall.cli import options
from modcall.errors import UsageError

Sizes = list[int] | None


def command(
    name: Annotated[
        str,
        typer.Argument(
            metavar="NAME",
            help="downsample, base-dropout, position-dropout, combination, imputation, de-novo, "
            "leave-one-out or grid.",
        ),
    ],
    chemistry: options.ChemistryName = None,
    method: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="As for predict-model. The default of grid is gcn."),
    ] = None,
    repeats: Annotated[int, typer.Option(min=1, help="How many times to fit each trial.")] = 3,
    fraction: Annotated[
        list[float] | None,
        typer.Option(
            min=0,
            max=1,
            help="Fraction of k-mers to fit in downsample or imputation. Repeatable. "
            "[default: the paper's]",
        ),
    ] = None,
    only: Annotated[
        list[str] | None,
        typer.Option(metavar="TRIAL", help="Run only this trial, such as G or 3A. Repeatable."),
    ] = None,
    table: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="A measured table of one modification. Repeatable."),
    ] = None,
    mod: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME[=SMILES]", help="The modification of each --table, in order."),
    ] = None,
    xna: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="xenomorph's R9.4.1 tables of ten unnatural bases."),
    ] = None,
    epochs: Annotated[
        int | None, typer.Option(min=1, help="gcn: the most epochs to train for. [default: 500]")
    ] = None,
    folds: Annotated[int, typer.Option(min=2, max=100, help="grid: cross-validation folds.")] = 10,
    graph_layers: Annotated[
        Sizes, typer.Option(min=1, max=8, help="grid: graph layers to try. Repeatable.")
    ] = None,
    conv_layers: Annotated[
        Sizes, typer.Option(min=1, max=8, help="grid: 1-D convolutions to try. Repeatable.")
    ] = None,
    kernel: Annotated[
        Sizes, typer.Option(min=1, help="grid: kernel sizes to try. Repeatable.")
    ] = None,
    dense: Annotated[
        Sizes, typer.Option(min=1, max=65536, help="grid: dense widths to try. Repeatable.")
    ] = None,
    save_tables: Annotated[
        bool,
        typer.Option("--save-tables", help="Keep each fit's table, and the network's weights."),
    ] = False,
    output: Annotated[
        Path | None, options.output("DIR", "Folder of results. [default: experiment-NAME]")
    ] = None,
    seed: options.Seed = 0,
    force: options.Force = False,
    quiet: options.Quiet = False,
) -> None:
    """Hide measured k-mers, predict them, and score the predictions.

    Writes scores.tsv and box plots. Run the same command again to go on after an interruption.

    \b
    Examples:
      modcall experiment downsample --fraction 0.1 --fraction 0.4 --repeats 10
      modcall experiment base-dropout --chemistry rna002 --method gcn
      modcall experiment imputation --chemistry rna002 --table m6A.model --mod m6A
      modcall experiment grid --graph-layers 4 --conv-layers 3 --kernel 10 --folds 5
    """
    from modcall.chemistry.modifications import get_modification
    from modcall.chemistry.pores import get_chemistry
    from modcall.evaluation.experiments import Study, run_experiment
    from modcall.evaluation.experiments.designs import NETWORK
    from modcall.evaluation.experiments.scores import summarise
    from modcall.evaluation.experiments.sources import read_modified, read_xna
    from modcall.predict.gcn.weights import GRID, MAX_EPOCHS
    from modcall.predict.model import DEFAULT_METHOD

    pore = get_chemistry(chemistry)
    if len(table or ()) != len(mod or ()):
        raise UsageError("give one --mod for each --table")
    tables = [
        read_modified(path, pore, get_modification(spec, pore.molecule))
        for path, spec in zip(table or (), mod or (), strict=True)
    ]
    sizes = zip(GRID, (graph_layers, conv_layers, kernel, dense), strict=True)
    study = Study(
        chemistry=pore,
        method=method or (NETWORK if name == "grid" else DEFAULT_METHOD),
        seed=seed,
        epochs=epochs or MAX_EPOCHS,
        tables=[*tables, *(read_xna(xna, pore) if xna else ())],
        fractions=fraction or (),
        grid={size: values for size, values in sizes if values},
        folds=folds,
    )
    scores = run_experiment(
        name, study, output, repeats=repeats, only=only or (), save_tables=save_tables, force=force
    )
    summary = summarise(scores)
    if name == "grid":
        summary = summary.sort_values("rmse")
    print(summary.to_string(index=False, float_format="{:.3f}".format, na_rep="n/a"))
