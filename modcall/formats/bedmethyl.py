"""bedMethyl as ENCODE, modbam2bed and modkit write it."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import polars as pl

from modcall.columns import Columns, find_layout, is_count, read_columns
from modcall.formats import UNNAMED
from modcall.formats.frames import INTERVAL, name, parse_strand, require_interval
from modcall.formats.labels import USUAL_CODES

_COUNTED = pl.col("modified") + pl.col("plain")
FROM_COUNTS = {
    "coverage": _COUNTED,
    "level": pl.col("modified") / _COUNTED,
    "any_level": pl.col("modified") / _COUNTED,
    "label": name(UNNAMED),
}
"""The columns of a file of levels, from its counts of `modified` and `plain` reads."""

_NAME, _COLOUR = 3, 8
_WIDTHS = (11, 14, 18)

_Read = Callable[[Columns], Iterator[pl.DataFrame]]


def find_dialect(path: Path) -> Callable[[Path], Iterator[pl.DataFrame]] | None:
    """The function that reads this file in batches, or None if it is not bedMethyl."""
    layout = find_layout(path)
    row, spread = layout.first_data_row, []
    if layout.separator == ",":
        # A name such as "m,CG,0" and a colour such as "255,0,0" each spread over three fields.
        if len(row) == _WIDTHS[-1] + 4:
            spread = [_NAME, _COLOUR]
        elif len(row) - 2 in _WIDTHS:
            spread = [_COLOUR]
    width = len(row) - 2 * len(spread)
    if width >= 18:
        dialect = _modkit
    elif width >= 14 and is_count(row[11 + 2 * len(spread)]):
        dialect = _modbam2bed
    elif width >= 11 and width != 12:
        dialect = _encode
    else:
        return None
    return lambda path: dialect(partial(_read, path, spread))


def _read(path: Path, spread: list[int], own: Columns) -> Iterator[pl.DataFrame]:
    """`partner` is the offset of the minus strand's site in a row without a strand, if known."""
    columns = {
        column: (index + 2 * sum(field < index for field in spread), kind)
        for column, (index, kind) in {**INTERVAL, "strand": (5, pl.String), **own}.items()
    }
    if _NAME in spread:
        columns |= {"motif": (_NAME + 1, pl.String), "offset": (_NAME + 2, pl.String)}
    last = pl.col("end").cast(pl.Int64) - pl.col("start") - 1
    for rows in read_columns(path, columns):
        require_interval(rows, path)
        if _NAME in spread:
            rows = rows.with_columns(code=pl.concat_str("code", "motif", "offset", separator=","))
        yield parse_strand(rows, path, optional=True).with_columns(
            partner=pl.when(last > 0).then(last)
        )


def _encode(read: _Read) -> Iterator[pl.DataFrame]:
    level = pl.col("percent") / 100
    for rows in read({"coverage": (9, pl.UInt32), "percent": (10, pl.Float64)}):
        yield rows.with_columns(level=level, any_level=level, label=name(UNNAMED))


def _modbam2bed(read: _Read) -> Iterator[pl.DataFrame]:
    for rows in read({"plain": (11, pl.UInt32), "modified": (12, pl.UInt32)}):
        yield rows.with_columns(**FROM_COUNTS)


def _modkit(read: _Read) -> Iterator[pl.DataFrame]:
    columns: Columns = {
        "code": (3, pl.Categorical),
        "coverage": (9, pl.UInt32),
        "modified": (11, pl.UInt32),
        "other": (13, pl.UInt32),
    }
    for rows in read(columns):
        names = {text: _parse_name(text) for text in rows["code"].unique()}
        labels, partners = ({text: parts[n] for text, parts in names.items()} for n in (0, 1))
        partner = pl.col("code").replace_strict(partners, return_dtype=pl.Int64)
        yield rows.with_columns(
            label=pl.col("code").replace_strict(labels, return_dtype=pl.Categorical),
            partner=partner.fill_null(pl.col("partner")),
            level=pl.col("modified") / pl.col("coverage"),
            any_level=(pl.col("modified") + pl.col("other")) / pl.col("coverage"),
        )


def _parse_name(text: str) -> tuple[str, int | None]:
    """The code in a name such as `m` or `a,GATC,1`, and the offset of the minus strand's site."""
    code, *motif = text.split(",")
    partner = None
    if len(motif) == 2 and motif[1] in map(str, range(len(motif[0]))):
        partner = len(motif[0]) - 1 - 2 * int(motif[1])
    return USUAL_CODES.get(code, code), partner
