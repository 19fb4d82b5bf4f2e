"""Truth of three kinds: labels, per-site levels, and another caller's per-read probabilities."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
from polars._typing import PolarsDataType

from modcall.columns import Columns, column_names, read_columns, require
from modcall.errors import ModcallError
from modcall.formats import levels
from modcall.formats.calls import CallFile, Score, find_calls, resolve_calls, sort_calls
from modcall.formats.frames import (
    INTERVAL,
    SITE_COLUMNS,
    SLICE_ROWS,
    parse_strand,
    require_interval,
)
from modcall.formats.levels import Confidence
from modcall.reads.reference import Reference

MAX_BASES_PER_BATCH = 50_000_000
_READ_LABELS: dict[str, PolarsDataType] = {
    "read_id": pl.Categorical,
    "contig": pl.Categorical,
    "position": pl.UInt32,
    "strand": pl.String,
    "label": pl.Categorical,
}


@dataclass(frozen=True)
class Truth:
    """Batches of a site, perhaps `read_id`, a `label` and its `level`, from 0 to 1.

    `minus` is null in a row of both strands whose partner site is not known; see `strands.py`.
    """

    path: Path
    batches: Iterator[pl.DataFrame]
    per_read: bool
    bounds: tuple[float, float] | None = None
    """Levels up to the first are canonical, and from the second modified. None for labels."""


def open_truth(
    path: Path,
    confidence: Confidence,
    threshold: float,
    reference: Reference | None = None,
    score: Score = "llr",
) -> Truth:
    """Recognise a truth file.

    Another caller's probability counts as modified from `threshold` up, and as unmodified from
    `1 - threshold` down.
    """
    if file := find_calls(path, reference):
        bounds = round(1 - threshold, 12), threshold
        return Truth(path, _calls_as_truth(file, score), per_read=True, bounds=bounds)
    header = column_names(path)
    if set(_READ_LABELS) <= set(header):
        return Truth(path, _read_labels(path, header), per_read=True)
    if read_levels := levels.find_reader(path, reference):
        batches = (
            rows.filter(pl.col("coverage") >= confidence.min_coverage).drop("coverage", "any_level")
            for rows in read_levels()
        )
        bounds = confidence.canonical_percent / 100, confidence.modified_percent / 100
        return Truth(path, batches, per_read=False, bounds=bounds)
    return Truth(path, read_site_labels(path), per_read=False)


def _calls_as_truth(file: CallFile, score: Score) -> Iterator[pl.DataFrame]:
    resolved = file.batches()
    if file.has_llr:
        resolved = (resolve_calls(rows, score) for rows in sort_calls(file))
    for rows in resolved:
        yield rows.rename({"mod": "label", "probability": "level"})


def _read_labels(path: Path, header: list[str]) -> Iterator[pl.DataFrame]:
    columns = {name: (header.index(name), kind) for name, kind in _READ_LABELS.items()}
    for rows in read_columns(path, columns):
        yield parse_strand(rows, path).select("read_id", *SITE_COLUMNS, "label", level=1.0)


def read_site_labels(path: Path) -> Iterator[pl.DataFrame]:
    """A row labels every base of its interval, on both strands unless it names one."""
    columns: Columns = {**INTERVAL, "label": (3, pl.Categorical), "strand": (5, pl.String)}
    start, end = pl.col("start"), pl.col("end")
    for batch in read_columns(path, columns, optional=["label", "strand"]):
        rows = parse_strand(batch, path, optional=True)
        require(
            rows,
            pl.col("label").is_not_null() & (pl.col("label") != "."),
            path,
            "column 4 needs a label: a plain base, or a modification's code or name",
        )
        require_interval(rows, path)
        bases = rows.select((end - start).cast(pl.Int64).sum()).item()
        if bases > MAX_BASES_PER_BATCH:
            raise ModcallError(f"{path} labels {bases:,} bases by interval; list the sites instead")
        for part in _each_base(rows) if bases > rows.height else [rows]:
            on_plus, on_minus = (
                part.filter(pl.col("minus").fill_null(minus) == minus).with_columns(minus=minus)
                for minus in (False, True)
            )
            sites = pl.concat([on_plus, on_minus]).rename({"start": "position"})
            yield sites.select(*SITE_COLUMNS, "label", level=1.0)


def _each_base(rows: pl.DataFrame) -> Iterator[pl.DataFrame]:
    """A row for every base of the intervals, a slice at a time."""
    starts, ends = (rows[bound].to_numpy().astype(np.int64) for bound in ("start", "end"))
    passed = np.cumsum(ends - starts)
    for first in range(0, passed[-1], SLICE_ROWS):
        bases = np.arange(first, min(first + SLICE_ROWS, passed[-1]))
        owners = passed.searchsorted(bases, "right")
        positions = (ends[owners] - passed[owners] + bases).astype(np.uint32)
        yield rows.select("contig", "minus", "label")[owners].with_columns(start=positions)
