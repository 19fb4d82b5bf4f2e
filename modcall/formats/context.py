"""What the reference says around each site of a frame, read along the site's own strand."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import DTypeLike, NDArray

from modcall.chemistry.bases import UNKNOWN, Codes, reverse_complement
from modcall.chemistry.motifs import Motif
from modcall.errors import ModcallError
from modcall.formats.frames import SITE_COLUMNS
from modcall.reads.reference import Reference

ISOLATION = 10
"""An isolated site has no other within this many bases. nanopolish scores nearer ones together."""

_STRETCH = 1 << 18
_BASES_PER_CALL = 1 << 22
_MIN_FRACTION_ON_BASE = 0.8

Indices = NDArray[np.int64]


def on_motif(rows: pl.DataFrame, reference: Reference, motif: Motif) -> NDArray[np.bool_]:
    """Which sites are the motif's modified base."""
    return _at_sites(
        rows, reference, len(motif.pattern), bool, lambda bases, at: motif.find(bases)[at]
    )


def isolated(rows: pl.DataFrame, reference: Reference, motif: Motif) -> NDArray[np.bool_]:
    """Which sites have no other site of the motif within `ISOLATION` bases."""

    def alone(bases: Codes, at: Indices) -> NDArray[np.bool_]:
        found = motif.find(bases)
        so_far = np.cumsum(found)
        return so_far[at + ISOLATION] - so_far[at - ISOLATION - 1] == found[at]

    return _at_sites(rows, reference, ISOLATION + len(motif.pattern), bool, alone)


def contexts(rows: pl.DataFrame, reference: Reference, k: int) -> NDArray[np.int64]:
    """The 2k - 1 bases centred on each site, two bits each; -1 if any is unknown."""

    def pack(bases: Codes, at: Indices) -> NDArray[np.int64]:
        packed, unknown = np.zeros(len(at), np.int64), np.zeros(len(at), bool)
        for step in range(1 - k, k):
            codes = bases[at + step]
            packed = packed << 2 | codes & 3
            unknown |= codes == UNKNOWN
        return np.where(unknown, -1, packed)

    return _at_sites(rows, reference, k, np.int64, pack)


def flanks(rows: pl.DataFrame, reference: Reference, reach: int) -> Codes:
    """A row for each site, with the bases from `reach` before it to `reach` after it."""
    steps = np.arange(-reach, reach + 1)
    row = np.dtype((np.uint8, len(steps)))
    return _at_sites(rows, reference, reach, row, lambda bases, at: bases[at[:, None] + steps])


def check_fraction_on_base(
    fitting: int, total: int, base: str, source: Path, reference: Reference
) -> None:
    """Refuse a file if too few of its sites (`fitting` of `total`) lie on the expected base."""
    if fitting < _MIN_FRACTION_ON_BASE * total:
        raise ModcallError(
            f"only {fitting / total:.0%} of the sites of {source} are on {base} in "
            f"{reference.path}; are they 1-based, or for another reference or modification?"
        )


def _at_sites(
    rows: pl.DataFrame,
    reference: Reference,
    margin: int,
    dtype: DTypeLike,
    look: Callable[[Codes, Indices], NDArray[np.generic]],
) -> NDArray:
    """Call `look` on bases of a strand and the indices of the sites in them.

    The bases are stretches of the reference joined end to end, each with `margin` bases beyond its
    sites, so that many small contigs cost little more than a large one. Beyond a contig's ends,
    and on a contig that the reference lacks, every base is unknown.
    """
    result = np.zeros(rows.height, dtype)
    position = pl.col("position").cast(pl.Int64)
    stretches = (
        rows.select(SITE_COLUMNS)
        .with_row_index()
        .group_by("contig", stretch=position // _STRETCH)
        .agg("index", start=position.min() - margin, end=position.max() + margin + 1)
        .with_columns(size=pl.col("end") - pl.col("start"))
        .with_columns(call=pl.col("size").cum_sum() // _BASES_PER_CALL)
    )
    positions, minus = rows["position"].to_numpy(), rows["minus"].to_numpy()
    for part in stretches.partition_by("call"):
        sizes = part["size"].to_numpy()
        origins = np.cumsum(sizes) - sizes
        bases = np.full(sizes.sum(), UNKNOWN, np.uint8)
        spans = part.select("contig", "start", "end").iter_rows()
        for origin, (contig, start, end) in zip(origins.tolist(), spans, strict=True):
            if contig in reference.lengths:
                known = reference.fetch(contig, start, end)
                bases[origin + max(-start, 0) :][: len(known)] = known
        index = part["index"].explode(empty_as_null=False).to_numpy()
        shifts = (origins - part["start"].to_numpy()).repeat(part["index"].list.len())
        at, on_minus = positions[index] + shifts, minus[index]
        result[index[~on_minus]] = look(bases, at[~on_minus])
        result[index[on_minus]] = look(reverse_complement(bases), len(bases) - 1 - at[on_minus])
    return result
