"""Streaming the columns of BED-like text: rows of fields, with titles, comments and headers."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple, TextIO

import polars as pl
from polars._typing import PolarsDataType

from modcall.errors import ModcallError
from modcall.files import open_text

Columns = Mapping[str, tuple[int, PolarsDataType]]
"""For each name, the index of its field (from 0) and its type."""

BATCH_CHARACTERS = 1 << 22
MAX_LINE_CHARACTERS = 1 << 24
_MAX_TITLE_LINES = 8
_MAX_LINES_LOOKED_AT = 100_000
_NOT_DATA = r"^(#|(track|browser)(\s|$))"
_SITE = r"^#?[^#\s]\S*\t\d+\t(\d+|[-+])(\t|$)"
"""A line like this is a row even if it starts as a comment does, since a contig's name may."""
_NUMBER = re.compile(r"[-+]?[\d.][\d.,]*+(e[-+]?\d+)?", re.IGNORECASE)
# Early modkit wrote nine tabbed columns and then nine spaced ones.
_SPACED_TAIL = re.compile(r"\t[\d.]++( [\d.]++){2,}$")


class Layout(NamedTuple):
    """What the top of a file shows."""

    separator: str
    header: list[str]
    """Empty if there is none."""
    first_data_row: list[str]
    """Empty if there is only a header."""
    title_lines: int
    """How many lines come before the header, or else before the data."""


def find_layout(path: Path) -> Layout:
    """A row of data has a number after its first field; titles and a header may come before it."""
    lines = list(islice(_leading_lines(path), 2 * _MAX_TITLE_LINES + 1))
    if not lines:
        raise ModcallError(f"{path} has no rows; check that it was written to its end")
    separator = Counter(_separator(line) for _, line in reversed(lines)).most_common(1)[0][0]
    rows = [_fields(line, separator) for _, line in lines]
    data = next((n for n, row in enumerate(rows[: _MAX_TITLE_LINES + 2]) if _is_data(row)), None)
    if data is None:
        # Not a table, or only its header; reading on from the top will say what is wrong.
        return Layout(separator, rows[0], next(iter(rows[1:]), []), 0)
    named = [n for n in range(data) if sum(map(bool, rows[n])) >= 3]
    top = min(
        (n for n in named if len(rows[n]) == len(rows[data])), default=max(named, default=data)
    )
    return Layout(separator, rows[top] if top < data else [], rows[data], lines[top][0])


def first_row(path: Path) -> list[str]:
    """The fields of the header, or else of the first row."""
    layout = find_layout(path)
    return layout.header or layout.first_data_row


def column_names(path: Path) -> list[str]:
    """The header's names in one spelling: `Read ID` is `read_id`."""
    return [re.sub("[ -]", "_", field.lower()) for field in find_layout(path).header]


def is_count(field: str) -> bool:
    return bool(re.fullmatch(r"[0-9]+(\.0+)?", field))


def first_data_row(path: Path) -> list[str]:
    """The fields of the first line that is not blank, a comment, a title or a header."""
    if row := find_layout(path).first_data_row:
        return row
    raise ModcallError(f"{path} has no rows; check that it was written to its end")


def _is_header(fields: list[str]) -> bool:
    return not any(_NUMBER.fullmatch(field) for field in fields)


def _is_data(fields: list[str]) -> bool:
    return not _is_header(fields[1:])


def read_columns(
    path: Path, columns: Columns, optional: Collection[str] = ()
) -> Iterator[pl.DataFrame]:
    """Yield batches of rows with the given columns, and `line`, each row's line number.

    A field that is missing (unless `optional`) or is not of its type is an error.
    """
    separator, header, _, title_lines = find_layout(path)
    indices = sorted({0, 1, 2, *(index for index, _ in columns.values())})
    next_line = title_lines + 1
    with open_text(path) as text:
        for _ in range(title_lines):
            _read_line(text, path)
        while block := text.read(BATCH_CHARACTERS) + _read_line(text, path):
            if (rows := _parse_clean(block, separator, columns)) is not None:
                yield rows.with_row_index("line", next_line)
                next_line += rows.height
                continue
            rows = _split(block, separator, indices).with_row_index("line", next_line)
            next_line += rows.height
            rows = _data_rows(rows, header, indices)
            if rows.height:
                yield _typed(rows, columns, optional, path)


def require(rows: pl.DataFrame, condition: pl.Expr, path: Path, problem: str) -> None:
    """Refuse the first row of a batch that fails a condition; `problem` may name its `{fields}`."""
    if not rows.select(condition.all()).item():
        row = rows.filter(~condition).row(0, named=True)
        raise ModcallError(
            f"{path}, line {row['line']}: {problem.format(**row)}; correct or delete that line"
        )


def read_lines(path: Path) -> Iterator[str]:
    """A file's lines; one that is too long to be a row is refused before it fills the memory."""
    with open_text(path) as text:
        yield from iter(partial(_read_line, text, path), "")


def _read_line(text: TextIO, path: Path) -> str:
    line = text.readline(MAX_LINE_CHARACTERS)
    if len(line) == MAX_LINE_CHARACTERS:
        raise ModcallError(
            f"{path} has a line of over {MAX_LINE_CHARACTERS:,} characters; is it a table?"
        )
    return line


def _leading_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Lines that are neither blank nor comments, each with the number of lines before it."""
    # Looking at the head of a pipe would use it up, and those rows would be lost without a word.
    if path.is_fifo():
        raise ModcallError(f"{path} is a pipe; give a file, which may be compressed")
    first = None
    for number, line in enumerate(read_lines(path)):
        line = line.replace('"', "").rstrip("\n ").lstrip(" ")
        if line.strip(",; \t") and (re.match(_SITE, line) or not re.match(_NOT_DATA, line)):
            first = number if first is None else first
            yield number, line
        elif first is not None and number > first + _MAX_LINES_LOOKED_AT:
            return


def _separator(line: str) -> str:
    if "\t" in line:
        return " " if _SPACED_TAIL.search(line) else "\t"
    first_gap = re.search(r"[,;]| (?! *[,;])", line)
    return first_gap.group() if first_gap else " "


def _fields(line: str, separator: str) -> list[str]:
    if separator == " ":
        return line.split()
    return [part.strip() for part in line.rstrip(separator).split(separator)]


def _parse_clean(block: str, separator: str, columns: Columns) -> pl.DataFrame | None:
    """Parse straight to the types, in two thirds of the time; None unless every line is data."""
    if separator == " " or any(mark in block for mark in '"# '):
        return None
    kinds = {str(index): kind for index, kind in columns.values()}
    with suppress(pl.exceptions.ComputeError):
        rows = _read_csv(block, separator, sorted(map(int, kinds)), kinds)
        if not any(column.has_nulls() for column in rows):
            return rows.select(**{name: str(index) for name, (index, _) in columns.items()})
    return None


def _read_csv(
    block: str, separator: str, indices: list[int], kinds: Mapping[str, PolarsDataType]
) -> pl.DataFrame:
    """A row for every line, and a column named by each index: text, unless it is in `kinds`."""
    names = [str(index) for index in range(indices[-1] + 1)]
    return pl.read_csv(
        f"{separator.join(names)}\n{block}".encode(),
        separator=separator,
        columns=indices,
        schema={name: kinds.get(name, pl.String) for name in names},
        quote_char=None,
        truncate_ragged_lines=True,
    )


def _split(block: str, separator: str, indices: list[int]) -> pl.DataFrame:
    """One row of text fields for every line; blank and short lines get nulls."""
    block = block.replace('"', "")
    if separator == " ":
        block = block.replace("\t", " ")
        while "  " in block:
            block = block.replace("  ", " ")
        block = block.replace("\n ", "\n").removeprefix(" ")
    rows = _read_csv(block, separator, indices, {})
    if separator != " " and " " in block:
        return rows.select(pl.all().str.strip_chars().replace("", None))
    return rows


def _data_rows(rows: pl.DataFrame, header: list[str], indices: list[int]) -> pl.DataFrame:
    """Drop blank lines, comments and the header, which joined files repeat."""
    blank = pl.all_horizontal(pl.exclude("line").is_null())
    is_site = pl.concat_str("0", "1", "2", separator="\t").str.contains(_SITE).fill_null(False)
    skipped = [blank, pl.col("0").str.contains(_NOT_DATA).fill_null(False) & ~is_site]
    if header:
        named = [index for index, name in enumerate(header) if name and index in indices]
        skipped.append(pl.all_horizontal(pl.col(str(n)).eq_missing(header[n]) for n in named))
    return rows.filter(~pl.any_horizontal(skipped))


def _typed(
    rows: pl.DataFrame, columns: Columns, optional: Collection[str], path: Path
) -> pl.DataFrame:
    typed = rows.select(
        "line",
        **{name: pl.col(str(n)).cast(kind, strict=False) for name, (n, kind) in columns.items()},
    )
    for name, (index, kind) in columns.items():
        text = rows[str(index)]
        if typed[name].has_nulls() and kind.is_numeric():
            typed = typed.with_columns(_respelled(text, kind).alias(name))
        bad = typed[name].is_null() & (text.is_not_null() | (name not in optional))
        if bad.any():
            row = int(bad.arg_true()[0])
            found = "is missing" if text[row] is None else f"cannot be {text[row][:40]!r}"
            line = rows["line"][row]
            raise ModcallError(f"{path}, line {line}: column {index + 1} ({name}) {found}")
    return typed


def _respelled(text: pl.Series, kind: PolarsDataType) -> pl.Series:
    """Numbers as spreadsheets and R save them: 0,5 for 0.5, and 12.0 or 1e+05 for an integer."""
    if kind.is_float():
        return text.str.replace(",", ".", literal=True).cast(kind, strict=False)
    # 1.000 may mean a thousand, and 1.23457e+06 has lost a digit.
    is_exact = text.str.contains(r"^[-+]?\d+(\.00?|(\.\d{1,3})?[eE]\+?\d+)?$")
    values = text.cast(pl.Float64, strict=False)
    return values.set(~(is_exact & (values % 1 == 0)).fill_null(False), None).cast(
        kind, strict=False
    )
