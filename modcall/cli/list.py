"""`modcall list`."""

from collections.abc import Sequence
from typing import Annotated

import typer

from modcall.cli import options


def command(
    smiles: Annotated[bool, typer.Option("--smiles", help="Show the structures too.")] = False,
    quiet: options.Quiet = False,
) -> None:
    """Show the chemistries and the built-in modifications, and which tables are measured.

    \b
    Examples:
      modcall list
      modcall list --smiles
    """
    from modcall.chemistry.modifications import MODIFICATIONS
    from modcall.chemistry.pores import CHEMISTRIES
    from modcall.predict.effects import measured_effects
    from modcall.predict.model import bundled_counts

    pores = CHEMISTRIES.values()
    _print_columns(
        [("chemistry", "k", "description")]
        + [(pore.name, str(pore.k), pore.description) for pore in pores]
    )
    for molecule in dict.fromkeys(pore.molecule for pore in pores):
        labels = {
            pore.name: {one.modification.smiles: "approximate" for one in measured_effects(pore)}
            | {mod.smiles: f"measured ({count:,})" for mod, count in bundled_counts(pore).items()}
            for pore in pores
            if pore.molecule == molecule
        }
        rows = [(f"{molecule.upper()} modification", "base", "SAM code", *labels, "structure")]
        for mod in (mod for mod in MODIFICATIONS if mod.molecule == molecule):
            tables = [label.get(mod.smiles, "predicted") for label in labels.values()]
            base = "U" if (molecule, mod.parent) == ("rna", "T") else mod.parent
            rows.append((mod.name, base, mod.code or "none", *tables, mod.smiles))
        print()
        _print_columns([row if smiles else row[:-1] for row in rows])
    print(
        "\nmeasured (N): N k-mers are measured and the rest are imputed from them."
        "\napproximate: from a summary of measurements, or learned from few reads."
        "\npredicted: from the structure alone, as is any other given as --mod NAME=SMILES."
    )


def _print_columns(rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())
