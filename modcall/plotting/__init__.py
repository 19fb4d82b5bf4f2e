"""Figures of the signal at one site (`run`), and of the calls in a region (`region`)."""

from typing import Any

STATE_COLOURS = ("black", "#D55E00", "#009E73", "#CC79A7", "#0072B2", "#999933", "#882255")
"""Black for unmodified bases, then a colour for each modification. Colour-blind readers can tell
them apart."""
STYLE: dict[Any, object] = {
    "text.parse_math": False,  # names are the user's, and may hold a $
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}
