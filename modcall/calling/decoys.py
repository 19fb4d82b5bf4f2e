"""Scoring a run's decoy sites, and the file that keeps them for `merge` and `compare`."""

import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from modcall.calling.plan import Plan
from modcall.engines.decoys import Decoys, score_decoys
from modcall.model.sites import Design, Reads, Sites
from modcall.reads.readset import ReadSet
from modcall.reads.samples import draw_overlapping
from modcall.reads.targets import Targets
from modcall.tables.table import KmerTable

ByBase = Mapping[int, Decoys]

_BASES_DRAWN, _FEWEST_BASES = 400_000, 50_000
_FULL_DRAWS = 8
"""More samples than this share so many draws, down to `_FEWEST_BASES` each."""


def run_decoys(
    plan: Plan,
    table: KmerTable,
    sample: ReadSet,
    control: ReadSet | None,
    targets: Targets,
    seed: int,
    samples: int,
) -> ByBase:
    """For one of so many samples, on a draw of reads that is the same whatever the regions are."""
    bases = max(_BASES_DRAWN * min(_FULL_DRAWS, samples) // samples, _FEWEST_BASES)
    own, other = (
        draw_overlapping(reads, targets, bases, seed) if reads else []
        for reads in (sample, control)
    )
    return {
        base: score_decoys(table, base, own, other, targets.sites is not None)
        for base in plan.bases
    }


def no_decoys(plan: Plan) -> ByBase:
    return {base: Decoys.none(count) for base, count in plan.bases.items()}


def _arrays(decoys: ByBase) -> dict[str, Any]:
    arrays: dict[str, Any] = {}
    for base, (sites, separations, design) in decoys.items():
        parts = sites.about, *sites.sample, *sites.control, separations, np.array(design)
        arrays |= {f"{base}_{number}": part for number, part in enumerate(parts)}
    return arrays


def checksum(decoys: ByBase) -> str:
    """Of the sites and their depths, but not of the ratios, whose last digits vary by processor."""
    parts = (np.append(one.sites.about["key"], one.sites.sample.depth) for one in decoys.values())
    return f"{zlib.crc32(b''.join(part.tobytes() for part in parts)):08x}"


def write_decoys(decoys: ByBase, path: Path) -> None:
    with path.open("wb") as file:
        np.savez(file, **_arrays(decoys))


def read_decoys(path: Path, plan: Plan) -> ByBase:
    found = {}
    with np.load(path) as stored:
        for base in plan.bases:
            about, *reads, separations, design = (stored[f"{base}_{number}"] for number in range(7))
            found[base] = Decoys(
                Sites(about, Reads(*reads[:2]), Reads(*reads[2:])),
                separations,
                Design(*design.tolist()),
            )
    return found
