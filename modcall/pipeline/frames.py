"""The tables of a folder of results, as pandas data frames. pandas is imported only on use."""

import csv
from pathlib import Path
from typing import TYPE_CHECKING

from modcall.errors import ModcallError

if TYPE_CHECKING:
    import pandas as pd

_BED_COLUMNS = {
    "segments.bed": ["contig", "start", "end", "read_id", "score", "strand", "mod", "sites"]
    + ["modified"],
    "peaks.bed": ["contig", "start", "end", "status", "score", "strand"],
}
_TEXT_COLUMNS = (
    "contig",
    "read_id",
    "signal_id",
    "mod",
    "motif",
    "modification",
    "name",
    "bin",
    "side",
)
"""They hold users' names, which stay text even where they look like numbers or like `nan`."""


def read_frame(path: Path) -> "pd.DataFrame":
    """Read one of the tab-separated files of a folder of results."""
    import pandas as pd

    if not path.is_file():
        raise ModcallError(f"{path.parent} has no {path.name}; is it a result of another command?")
    options = {"sep": "\t", "quoting": csv.QUOTE_NONE, "names": _BED_COLUMNS.get(path.name)}
    columns = pd.read_csv(path, nrows=0, **options).columns
    missing = {name: ["nan"] for name in columns if name not in _TEXT_COLUMNS}
    types = dict.fromkeys(_TEXT_COLUMNS, str)
    return pd.read_csv(path, dtype=types, keep_default_na=False, na_values=missing, **options)
