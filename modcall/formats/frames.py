"""The columns that calls and truth share, whatever file they come from.

A site is `contig`, `position` (0-based, at the base itself) and `minus`. A read-site adds
`read_id`. Names are categories, so a row takes a few bytes.
"""

import logging
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import BinaryIO

import numpy as np
import polars as pl
from numpy.typing import NDArray

from modcall.columns import Columns, require
from modcall.errors import ModcallError
from modcall.reads.reference import examples

log = logging.getLogger(__name__)

SITE_COLUMNS = ("contig", "position", "minus")
SITE = (
    pl.col("contig").to_physical().cast(pl.Int64) * 2**33
    + pl.col("position").cast(pl.Int64) * 2
    + pl.col("minus")
).alias("site")
"""One number for a site, to sort and join by."""
STRAND = pl.when("minus").then(pl.lit("-")).otherwise(pl.lit("+")).alias("strand")

INTERVAL: Columns = {"contig": (0, pl.Categorical), "start": (1, pl.UInt32), "end": (2, pl.UInt32)}
"""The first three columns of a BED file."""


SLICE_ROWS = 1 << 18
"""The number of rows worked on at a time, so that temporary arrays stay small."""


def name(text: str) -> pl.Expr:
    """A constant for a categorical column."""
    return pl.lit(text, pl.Categorical)


def parse_strand(rows: pl.DataFrame, path: Path, *, optional: bool = False) -> pl.DataFrame:
    """Add `minus` from `strand`. It is null where an optional strand is absent or `.`."""
    strand = pl.col("strand")
    plus, minus = strand == "+", strand == "-"
    if not rows.select((plus | minus).all()).item():
        plus, minus = plus | strand.is_in(["1", "1.0"]), minus | strand.is_in(["-1", "-1.0"])
    rows = rows.with_columns(minus=pl.when(plus | minus).then(minus))
    known = pl.col("minus").is_not_null()
    if optional:
        known |= strand.is_null() | (strand == ".")
    require(rows, known, path, "the strand is {strand!r}; it must be + or -")
    return rows


def require_interval(rows: pl.DataFrame, path: Path) -> None:
    problem = "start {start} is not below end {end}; the positions look 1-based, and BED is 0-based"
    require(rows, pl.col("end") > pl.col("start"), path, problem)


def require_shared_contig(
    path: Path, contigs: Collection[str], other: Path | str, other_contigs: Collection[str]
) -> None:
    if set(contigs).isdisjoint(other_contigs):
        raise ModcallError(
            f"no site of {path} is on a contig of {other}\n"
            f"  the first says {examples(sorted(contigs))}; "
            f"the second says {examples(sorted(other_contigs))}\n  use the same names in both"
        )


def warn_of_contigs(path: Path, counts: Mapping[str, int], unit: str, lacking: object) -> None:
    """Warn of rows on contigs that `lacking` does not have. The rarest contigs come first."""
    if counts:
        names = sorted(counts, key=lambda contig: (counts[contig], contig))
        more = f" and {len(names) - 3:,} more" if len(names) > 3 else ""
        log.warning(
            "warning: %s: left out %s %s on contigs that are not in %s: %s%s",
            *(path, f"{sum(counts.values()):,}", unit, lacking, examples(names), more),
        )


def count_contigs(rows: pl.DataFrame) -> dict[str, int]:
    return dict(rows["contig"].value_counts().iter_rows())


def site_keys(rows: pl.DataFrame) -> NDArray[np.int64]:
    return rows.select(SITE).to_series().to_numpy()


def sorted_unique(parts: Iterable[NDArray[np.int64]]) -> NDArray[np.int64]:
    """The distinct values of all parts. Sorting is several times faster than `np.unique` here."""
    values = np.concatenate([np.empty(0, np.int64), *parts])
    values.sort()
    return values[np.append(True, values[1:] != values[:-1])[: len(values)]]


def read_site_numbers(rows: pl.DataFrame, sites: NDArray[np.int64]) -> NDArray[np.int64]:
    """One number for the read and site of each row. `sites` is sorted, and has all their keys."""
    return sites.searchsorted(site_keys(rows)) << 32 | rows["read_id"].to_physical().to_numpy()


def key_range(rows: pl.DataFrame) -> tuple[int, int]:
    """The keys of the rows' sites run from the first number up to the second."""
    keys = site_keys(rows)
    return (int(keys.min()), int(keys.max()) + 1) if len(keys) else (0, 0)


def among(keys: NDArray[np.int64], known: NDArray[np.int64]) -> NDArray[np.bool_]:
    """Which keys occur in the sorted array `known`."""
    if not len(known):
        return np.zeros(len(keys), bool)
    return known.take(np.searchsorted(known, keys), mode="clip") == keys


def distinct(rows: pl.DataFrame, column: str) -> list[str]:
    return sorted(rows[column].unique().drop_nulls().to_list())


def write_bed(rows: pl.DataFrame, bed: BinaryIO) -> None:
    """Write sites and their `label` as BED6."""
    columns = (
        "contig",
        "position",
        (pl.col("position") + 1).alias("end"),
        "label",
        pl.lit("."),
        STRAND,
    )
    for part in rows.select(columns).iter_slices(SLICE_ROWS):
        text = part.write_csv(include_header=False, separator="\t", quote_style="never")
        bed.write(text.encode())
