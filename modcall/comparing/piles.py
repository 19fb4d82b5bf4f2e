"""The evidence of all samples, read from their folders and regrouped by site."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy.special import logit

from modcall.calling import folder as results
from modcall.calling.parts import changed_error, read_part_decoys
from modcall.calling.plan import CERTAIN
from modcall.comparing.folders import Called
from modcall.files import kept, open_text
from modcall.kernels import Integers
from modcall.model.differences import Flags, Piles
from modcall.model.null import any_modification
from modcall.model.sites import ABOUT, Design, Reads, Sites
from modcall.pipeline.shards import Shard
from modcall.pipeline.windows import Coordinates, Window, gather, pack_rows, plan_windows

ROW = np.dtype(
    [("read", "u8"), ("llr", "f4"), ("sample", "u2"), ("separation", "u1"), ("base", "u1")]
)
"""A read-site. `read` is a hash of its sample and its id."""

_ROWS = "rows"
_BATCH_CHARACTERS = 1 << 24
_WINDOW_CELLS = 2_000_000
"""A window's read-sites times the number of samples, which bounds its counts by site and sample."""
_WINDOW_ROWS = 200_000
_TYPES = {"position": pl.Int64, "probability": pl.Float32, "llr": pl.Float32}


@dataclass(frozen=True)
class Store:
    """Shards of `ROW`, from which the sites that both conditions cover are gathered."""

    shards: Sequence[Shard]
    is_b: Flags
    """For each sample, whether it is of condition B."""

    @cached_property
    def windows(self) -> list[Window]:
        return plan_windows(self.shards, min(_WINDOW_ROWS, _WINDOW_CELLS // len(self.is_b)))

    def piles(
        self, window: Window, is_kept: Any = None
    ) -> Iterator[tuple[int, Piles, NDArray[np.uint64]]]:
        """Each base, its sites, and the read of each of their rows. `is_kept` is `gather`'s."""
        gathered = gather(window, self.shards, is_kept)
        rows = gathered.take(self.shards, _ROWS, f"V{ROW.itemsize}").view(ROW)
        for base in np.unique(rows["base"]).tolist():
            own = rows["base"] == base
            piles, reads = pile_up(gathered.keys[own], rows[own], self.is_b)
            if len(piles.sites):
                yield base, piles, reads


def pile_up(keys: Integers, rows: NDArray[Any], is_b: Flags) -> tuple[Piles, NDArray[np.uint64]]:
    """The sites that have reads of both conditions, and each row's read. The keys are sorted."""
    _, site, depth = np.unique(keys, return_inverse=True, return_counts=True)
    of_b = np.bincount(site, is_b[rows["sample"]], len(depth))
    is_shared = (of_b > 0) & (of_b < depth)
    keys, rows, depth = keys[is_shared[site]], rows[is_shared[site]], depth[is_shared]
    about, first = np.zeros(len(depth), ABOUT), depth.cumsum() - depth
    about["key"], about["separation"] = keys[first], rows["separation"][first]
    llr = np.ascontiguousarray(rows["llr"])[:, None]
    sites = Sites(about, Reads(llr, depth), Reads(llr[:0], 0 * depth))
    return Piles(sites, rows["sample"].astype(np.int64)), rows["read"]


def read_decoys(samples: Sequence[Called], base: int, is_b: Flags) -> tuple[Sites, Piles, Design]:
    """The decoys of each sample apart, those that both conditions cover together, and their design.

    Folders before format 3 have none.
    """
    apart, keys, rows = [], [], []
    for number, sample in enumerate(samples):
        version = sample.run["format_version"]
        sites, _, own_design = read_part_decoys(sample.folder, sample.plan, version)[base]
        llr = _any(sites.sample.llr[:, : sample.plan.is_reported[base].sum()])
        reads = Reads(llr[:, None], sites.sample.depth)
        apart.append(replace(sites, sample=reads, control=reads).without_control())
        keys.append(sites.about["key"].repeat(reads.depth))
        rows.append(own := np.zeros(len(llr), ROW))
        own["llr"], own["sample"] = llr, number
        own["separation"] = sites.about["separation"].repeat(reads.depth)
        if len(sites) >= max(map(len, apart)):
            design = own_design
    order = np.concatenate(keys).argsort(kind="stable")
    together, _ = pile_up(np.concatenate(keys)[order], np.concatenate(rows)[order], is_b)
    return Sites.join(apart), together, design


def store_sample(
    sample: Called, number: int, coordinates: Coordinates, folder: Path
) -> list[Shard]:
    """Its read-sites as shards, less those at sites where it has a variant."""

    def write(listing: Path) -> None:
        found = [
            _keys(rows.filter(pl.col("status") == "variant"), coordinates)
            for rows in (_batches(sample.folder / results.FRACTIONS) if version > 1 else ())
        ]
        variants, names, total = np.concatenate([np.zeros(0, np.int64), *found]), list[str](), 0
        for calls in _batches(sample.folder / results.CALLS):
            keys, rows = _read_sites(calls, sample, number, coordinates)
            total, is_plain = total + calls.height, ~np.isin(keys, variants)
            if is_plain.any():
                packed = pack_rows(keys[is_plain], _ROWS, rows[is_plain])
                names.append(f"{number}-{len(names)}")
                Shard.write(folder / names[-1], *packed)
        if total != sum(sample.run["calls"].values()):
            raise changed_error(sample.folder)
        listing.write_text("\n".join(names))

    version = sample.run["format_version"]
    try:
        names = kept(folder / f"{number}.txt", write).read_text().split()
    except (pl.exceptions.PolarsError, ValueError, LookupError, FileNotFoundError) as error:
        raise changed_error(sample.folder) from error
    return [shard for name in names if (shard := Shard.find(folder / name))]


def _batches(path: Path) -> Iterator[pl.DataFrame]:
    """The rows of one read-site, which follow one another, are never split between two batches."""
    with open_text(path) as text:
        header, waiting = text.readline(), ""
        while True:
            lines = waiting + text.read(_BATCH_CHARACTERS) + text.readline()
            last = lines[lines.rfind("\n", 0, -1) + 1 :].split("\t")[:3]
            while (waiting := text.readline()) and waiting.split("\t")[:3] == last:
                lines += waiting
            if not lines:
                return
            schema = {name: _TYPES.get(name, pl.String) for name in header.split()}
            yield pl.read_csv(
                (header + lines).encode(), separator="\t", quote_char=None, schema=schema
            )


def _keys(rows: pl.DataFrame, coordinates: Coordinates) -> Integers:
    names = rows["contig"].unique().to_list()
    numbers = {name: coordinates.numbers[name] for name in names}
    contigs = rows["contig"].replace_strict(numbers, return_dtype=pl.Int64).to_numpy().astype(int)
    return coordinates.keys(
        contigs, rows["position"].to_numpy(), (rows["strand"] == "-").to_numpy()
    )


def _read_sites(
    calls: pl.DataFrame, sample: Called, number: int, coordinates: Coordinates
) -> tuple[Integers, NDArray[Any]]:
    plan, keys, parts = sample.plan, [], []
    for base in plan.bases:
        names = [plan.modifications[n].name for n in plan.slots[base][plan.is_reported[base]]]
        by_mod = [calls.filter(pl.col("mod") == name) for name in names]
        first, rows = by_mod[0], np.zeros(by_mod[0].height, ROW)
        if "llr" in calls.columns:
            rows["llr"] = _any(np.column_stack([own["llr"].to_numpy() for own in by_mod]))
        else:  # Format 1 has only probabilities, under a flat prior.
            probability = np.sum([own["probability"].to_numpy() for own in by_mod], axis=0)
            rows["llr"] = logit(probability.clip(1 / CERTAIN, 1 - 1 / CERTAIN)) - np.log(len(names))
        rows["read"], rows["sample"], rows["base"] = first["read_id"].hash(number), number, base
        if sample.run["format_version"] > 2 and first.height:
            stored = np.memmap(sample.folder / results.SEPARATIONS, "<i8", "r")
            rows["separation"] = (
                stored[stored.searchsorted(_keys(first, plan.coordinates) << 8)] & 255
            )
        keys.append(_keys(first, coordinates))
        parts.append(rows)
    return np.concatenate(keys), np.concatenate(parts)


def _any(llr: NDArray[np.float32]) -> NDArray[np.float32]:
    return any_modification(llr, np.full(llr.shape[1], 1 / llr.shape[1]))
