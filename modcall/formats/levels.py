"""Per-site modification levels: modcall's own, bedMethyl, Bismark and MethylDackel."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import polars as pl
from polars._typing import PolarsDataType

from modcall.columns import (
    Columns,
    column_names,
    find_layout,
    first_data_row,
    is_count,
    read_columns,
    require,
)
from modcall.errors import ModcallError, UsageError
from modcall.formats import FRACTIONS, SITES, UNNAMED
from modcall.formats.frames import INTERVAL, SITE_COLUMNS, name, parse_strand, require_interval
from modcall.formats.labels import USUAL_CODES
from modcall.formats.strands import on_both_strands, partner_from_reference
from modcall.reads.reference import Reference

_START, _END = pl.col("start"), pl.col("end")
_FRACTIONS: dict[str, PolarsDataType] = {
    "contig": pl.Categorical,
    "position": pl.UInt32,
    "strand": pl.String,
    "mod": pl.Categorical,
    "reads": pl.UInt32,
    "fraction": pl.Float64,
}

_COUNTED = pl.col("modified") + pl.col("plain")
_FROM_COUNTS = {
    "coverage": _COUNTED,
    "level": pl.col("modified") / _COUNTED,
    "any_level": pl.col("modified") / _COUNTED,
    "label": name(UNNAMED),
}
"""The columns of a file of levels, from its counts of `modified` and `plain` reads."""

_NAME, _COLOUR = 3, 8  # columns of bedMethyl
_WIDTHS = (11, 14, 18)  # its numbers of columns as ENCODE, modbam2bed and modkit write it

_Read = Callable[[Columns], Iterator[pl.DataFrame]]


@dataclass(frozen=True)
class Confidence:
    """The coverage and levels at which all reads at a site count as modified, or as unmodified.

    The defaults are those of Ding et al.
    """

    min_coverage: int = 10
    modified_percent: float = 95
    canonical_percent: float = 1

    def __post_init__(self) -> None:
        if not 0 <= self.canonical_percent < self.modified_percent <= 100:
            raise UsageError("the canonical percentage must be below the modified percentage")


def file_of_levels(path: Path) -> Path:
    """The file to read at a path. In a call folder it has fractions, or in version 1, counts."""
    return next((path / name for name in (FRACTIONS, SITES) if (path / name).is_file()), path)


def find_reader(
    path: Path, reference: Reference | None = None
) -> Callable[[], Iterator[pl.DataFrame]] | None:
    """The function that reads a file of levels in batches, or None if the file is not one.

    Batches have a site, `label`, `coverage` (above 0), `level` (the fraction with that label) and
    `any_level` (the fraction with any modification). Without `reference`, `minus` is null in a
    row of both strands that does not say where the minus strand's site is.
    """
    row = first_data_row(path)
    if set(_FRACTIONS) <= set(column_names(path)):
        return partial(_read, path, _fractions, reference)
    if len(row) >= 5 and row[2] in ("+", "-"):
        return partial(_read, path, _bismark_report, reference)
    if dialect := _bedmethyl_dialect(path):
        return partial(_read, path, dialect, reference)
    if len(row) == 6 and is_count(row[5]):
        return partial(_read, path, _counts, reference)
    if len(row) == 4 and re.fullmatch(r"(100|[0-9]{1,2})(\.[0-9]*)?", row[3]):
        raise ModcallError(
            f"{path} is a bedGraph, which gives no coverage; use Bismark's .cov file or CpG report"
        )
    return None


def _read(
    path: Path, dialect: Callable[[Path], Iterator[pl.DataFrame]], reference: Reference | None
) -> Iterator[pl.DataFrame]:
    """Finish a dialect's rows, which have `start` and, if they have no strand, `partner`."""
    offset = None
    for batch in dialect(path):
        rows = batch.filter(pl.col("coverage") > 0).rename({"start": "position"})
        in_range = pl.col("level").is_between(0, 1)
        require(rows, in_range, path, "the modified fraction is {level:.0%}; it must be 0 to 100%")
        if offset is None and reference:
            unknown = rows.filter(pl.col("minus").is_null(), pl.col("partner").is_null())
            offset = partner_from_reference(unknown, reference)
        rows = on_both_strands(rows, pl.col("partner").fill_null(pl.lit(offset, pl.Int64)))
        yield rows.select(*SITE_COLUMNS, "label", "coverage", "level", "any_level")


def _fractions(path: Path) -> Iterator[pl.DataFrame]:
    """Read `sites.tsv.gz`. An undetermined site has no fraction, and so no level."""
    header, site = column_names(path), ("contig", "start", "minus")
    columns = {name: (header.index(name), kind) for name, kind in _FRACTIONS.items()}
    names = {"position": "start", "mod": "label", "reads": "coverage", "fraction": "level"}

    def finished(rows: pl.DataFrame) -> pl.DataFrame:
        return rows.with_columns(partner=0, any_level=pl.col("level").sum().over(site))

    held: list[pl.DataFrame] = []  # the last position's rows, which the next batch may add to
    for batch in read_columns(path, columns, optional=["fraction"]):
        batch = parse_strand(batch, path).rename(names).filter(pl.col("level").is_not_nan())
        rows, is_last = pl.concat([*held, batch]), _START.last() == _START
        held = [rows.filter(is_last)]
        yield finished(rows.filter(~is_last))
    yield from map(finished, held)


def _counts(path: Path) -> Iterator[pl.DataFrame]:
    """MethylDackel's bedGraph and Bismark's .zero.cov are 0-based; its other .cov files are not."""
    # A strand-merged .cov has the columns of a 0-based one, so only its name can tell.
    merged = "merged_cpg" in path.name.lower() and "zero" not in path.name.lower()
    one_based = (_START == _END) | pl.lit(merged)
    columns: Columns = {**INTERVAL, "modified": (4, pl.UInt32), "plain": (5, pl.UInt32)}
    for rows in read_columns(path, columns):
        valid = (_END >= _START) & (one_based.cast(pl.UInt32) <= _START)
        require(rows, valid, path, "{start} to {end} is not an interval")
        yield rows.with_columns(
            start=_START - one_based.cast(pl.UInt32),
            partner=_END.cast(pl.Int64) - _START - 1 + one_based,
            minus=pl.lit(None, pl.Boolean),
            **_FROM_COUNTS,
        )


def _bismark_report(path: Path) -> Iterator[pl.DataFrame]:
    columns: Columns = {
        "contig": (0, pl.Categorical),
        "end": (1, pl.UInt32),
        "strand": (2, pl.String),
        "modified": (3, pl.UInt32),
        "plain": (4, pl.UInt32),
    }
    for rows in read_columns(path, columns):
        require(rows, _END > 0, path, "position 0 in a Bismark report, which counts from 1")
        yield parse_strand(rows, path).with_columns(start=_END - 1, partner=0, **_FROM_COUNTS)


def _bedmethyl_dialect(path: Path) -> Callable[[Path], Iterator[pl.DataFrame]] | None:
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
    return lambda path: dialect(partial(_read_bedmethyl, path, spread))


def _read_bedmethyl(path: Path, spread: list[int], own: Columns) -> Iterator[pl.DataFrame]:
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
        yield rows.with_columns(**_FROM_COUNTS)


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
