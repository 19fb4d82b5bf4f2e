"""Testing whole regions of a BED file, in which each read counts once."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from modcall.columns import first_data_row, read_columns, require
from modcall.errors import ModcallError
from modcall.formats.frames import count_contigs, warn_of_contigs
from modcall.kernels import Integers
from modcall.model.differences import READ_SUM, Flags, Means, add_by_read, region_means
from modcall.pipeline.shards import Shard
from modcall.pipeline.windows import Coordinates
from modcall.reads.reference import examples

TERMS, KEYS = "terms", "keys"
STRANDS = ("+", "-", ".")


class Regions(NamedTuple):
    """In the order of the reference."""

    contig: Integers
    start: Integers
    end: Integers
    strand: Integers
    """Into `STRANDS`."""
    names: list[str]


def read_regions(path: Path, lengths: Mapping[str, int]) -> Regions:
    """BED3 or more. Regions on contigs that the samples do not know are left out."""
    first = first_data_row(path)
    strand = 3 if first[3:4] in (["+"], ["-"]) and len(first) < 6 else 5
    columns = {"contig": (0, pl.String), "start": (1, pl.UInt32), "end": (2, pl.UInt32)}
    columns |= {"name": (4 if strand == 3 else 3, pl.String), "strand": (strand, pl.String)}
    batches = []
    for rows in read_columns(path, columns, optional=["name", "strand"]):
        batches.append(rows := rows.with_columns(pl.col("name", "strand").fill_null(".")))
        require(rows, pl.col("start") < pl.col("end"), path, "the end must lie after the start")
        require(rows, pl.col("strand").is_in(STRANDS), path, "{strand!r} is not a strand")
    rows = pl.concat(batches)
    numbers = {contig: number for number, contig in enumerate(lengths)}
    known = rows.with_columns(
        number=pl.col("contig").replace_strict(numbers, default=None),
        length=pl.col("contig").replace_strict(lengths, default=None),
    ).drop_nulls()
    if not known.height:
        raise ModcallError(
            f"no region of {path} is on a contig of the samples\n  the regions say "
            f"{examples(dict.fromkeys(rows['contig']))}; the samples say {examples(lengths)}"
        )
    unknown = count_contigs(rows.filter(~pl.col("contig").is_in(list(lengths))))
    warn_of_contigs(path, unknown, "regions", "the samples")
    known = known.sort("number", "start", "end", maintain_order=True).select(
        "number",
        pl.min_horizontal("start", "length"),
        pl.min_horizontal("end", "length"),
        pl.col("strand").replace_strict(STRANDS, range(len(STRANDS))),
        pl.col("name").str.replace_all("\t", " "),
    )
    contig, start, end, strands = known.drop("name").to_numpy().astype(np.int64).T
    return Regions(contig, start, end, strands, known["name"].to_list())


def gather_regions(
    regions: Regions,
    numbers: Sequence[int],
    coordinates: Coordinates,
    shards: Sequence[Shard],
    base: int,
    is_b: Flags,
) -> Iterator[tuple[int, int, Integers, Means]]:
    """Each of these regions that has a site: its number, its sites, each sample's reads, its means.

    The shards follow one another by key, and hold the `TERMS` of each base's read-sites.
    """
    shards = [shard for shard in shards if f"{TERMS}{base}" in shard.spans]
    starts, ends = np.array([shard.summary["range"] for shard in shards]).reshape(-1, 2).T
    for number in numbers:
        contig, *bounds, strand = (column[number] for column in regions[:4])
        low, high = coordinates.keys(contig, np.array(bounds), 0)
        sums: list[NDArray[np.void]] = []
        sites = 0
        for shard in shards[ends.searchsorted(low, "right") : starts.searchsorted(high)]:
            keys = shard.array(f"{KEYS}{base}", np.int64)
            inside = slice(*keys.searchsorted([low, high]))
            is_own = (keys[inside] & 1 == strand) | (STRANDS[strand] == ".")
            sums.append(add_by_read(shard.array(f"{TERMS}{base}", READ_SUM)[inside][is_own]))
            sites += len(np.unique(keys[inside][is_own]))
        if sites:
            reads = add_by_read(np.concatenate(sums))
            counts = np.bincount(reads["sample"], minlength=len(is_b))
            yield number, sites, counts, region_means(reads, is_b)
