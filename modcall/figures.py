"""Checking the name of a figure's file, and saving the figure whole or not at all."""

from pathlib import Path
from typing import TYPE_CHECKING

from modcall.errors import UsageError
from modcall.files import atomic_output

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_ENDINGS = (".png", ".svg", ".pdf")


def check_figure_name(path: Path) -> None:
    if path.suffix.lower() not in _ENDINGS:
        raise UsageError(f"the name {path} must end in one of {', '.join(_ENDINGS)}")


def save_figure(figure: "Figure", path: Path, *, dpi: int) -> None:
    with atomic_output(path) as scratch:
        figure.savefig(scratch, dpi=dpi)
