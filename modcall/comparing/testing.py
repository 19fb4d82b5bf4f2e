"""Fitting the comparison on a sample of the sites, and then testing every site or region."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from modcall.comparing.folders import Called
from modcall.comparing.piles import Store, read_decoys
from modcall.comparing.regions import KEYS, TERMS, Regions, gather_regions
from modcall.kernels import Integers
from modcall.model.differences import (
    DIFFERENCE,
    Flags,
    Means,
    Piles,
    Scorer,
    Variation,
    fit_variation,
    read_terms,
    test_differences,
)
from modcall.model.null import fit_null
from modcall.model.sites import Reads, Sites, lottery
from modcall.pipeline.runner import Packed, map_tasks
from modcall.pipeline.shards import Shard
from modcall.pipeline.stage import Stage
from modcall.pipeline.windows import Coordinates, Window
from modcall.workers import map_all

RESULTS = "results"
RESULT = np.dtype(
    [*((name, "i8") for name in ("key", "base", "sites", "reads_a", "reads_b")), *DIFFERENCE.descr]
)
"""The test of one site, or of one region, whose number is then its key."""

_SITES_FITTED = 4000
_FEWEST_DECOYS = 30
_REGIONS_AT_ONCE = 1000


class Fit(NamedTuple):
    """Of the comparison at one base, such as C."""

    scorer: Scorer
    variation: Variation
    drawn: Means
    """Of a random sample of the sites."""
    decoys: int
    """The number of decoy sites on which the runs were compared."""


@threadpool_limits.wrap(1)  # or the last digits would depend on the number of threads
def fit_comparison(samples: Sequence[Called], store: Store, processes: int) -> dict[int, Fit]:
    """For each base at which the conditions share a site."""

    def draw(window: Window) -> dict[int, Piles]:
        return {base: _draw(piles, share) for base, piles, _ in store.piles(window)}

    def count(window: Window) -> Integers:
        sites = np.zeros(4, np.int64)
        for base, piles, _ in store.piles(window):
            sites[base] = len(piles.sites)
        return sites

    totals = sum(map_all(count, store.windows, processes, "Counting"), np.zeros(4, np.int64))
    share = _SITES_FITTED / totals[totals > 0].min(initial=2**62)
    drawn, fits, is_b = map_all(draw, store.windows, processes, "Sampling"), {}, store.is_b
    for base in np.flatnonzero(totals).tolist():
        sites, owners = zip(*(part[base] for part in drawn if base in part), strict=True)
        piles = _draw(
            Piles(Sites.join([*sites]), np.concatenate(owners)), _SITES_FITTED / totals[base]
        )
        apart, together, design = read_decoys(samples, base, is_b)
        scorer = Scorer.fit(fit_null(apart, piles.sites, np.ones(1), design), is_b, piles)
        # The deepest decoys say the most about the differences between runs.
        deepest = np.sort((-together.sites.sample.depth).argsort(kind="stable")[:_SITES_FITTED])
        decoys = (
            scorer.score(_take(together, deepest))[0] if len(deepest) >= _FEWEST_DECOYS else None
        )
        means = scorer.score(piles)[0]
        variation = fit_variation(means, decoys, is_b)
        fits[base] = Fit(scorer, variation, means, len(deepest) if decoys else 0)
    return fits


def _draw(piles: Piles, share: float) -> Piles:
    return _take(piles, np.flatnonzero(lottery(piles.sites.about["key"]) < share))


def _take(piles: Piles, sites: Integers) -> Piles:
    owners = Reads(piles.owners, piles.sites.sample.depth).take(sites).llr  # type: ignore[arg-type]
    return Piles(piles.sites.take(sites), owners.astype(np.int64))


def test_sites(store: Store, fits: Mapping[int, Fit], stage: Stage, processes: int) -> list[Shard]:
    """Shards of `RESULTS`, in the order of the reference."""

    def test(window: Window) -> Packed:
        parts = []
        for base, piles, _ in store.piles(window):
            means, keys = fits[base].scorer.score(piles)[0], piles.sites.about["key"]
            parts.append(_results(keys, base, 1, means.reads, means, store.is_b, fits[base]))
        return _pack(parts)

    with threadpool_limits(1):
        return map_tasks(test, store.windows, stage.folder("sites"), processes, "Testing sites")


def test_regions(
    store: Store,
    fits: Mapping[int, Fit],
    regions: Regions,
    coordinates: Coordinates,
    stage: Stage,
    processes: int,
) -> list[Shard]:
    """The same for regions."""
    starts, ends = (coordinates.keys(regions.contig, at, 0) for at in (regions.start, regions.end))
    reach = np.append(0, np.maximum.accumulate(ends))

    def is_inside(keys: Integers) -> Flags:
        return reach[starts.searchsorted(keys, "right")] > keys

    def score(window: Window) -> Packed:
        arrays: dict[str, np.ndarray] = {}
        for base, piles, reads in store.piles(window, is_inside):
            terms = read_terms(*fits[base].scorer.score(piles), piles, store.is_b)
            terms["read"], keys = reads, piles.sites.about["key"].repeat(piles.sites.sample.depth)
            arrays |= {f"{TERMS}{base}": terms, f"{KEYS}{base}": keys}
        return {"range": [window.start, window.end]}, arrays

    def test(first: int) -> Packed:
        parts, numbers = [], range(first, min(first + _REGIONS_AT_ONCE, len(starts)))
        for base, fit in fits.items():
            if found := [*gather_regions(regions, numbers, coordinates, scored, base, store.is_b)]:
                own, sites, reads, means = zip(*found, strict=True)
                joined = Means.join([*means])
                parts.append(_results(own, base, sites, np.array(reads), joined, store.is_b, fit))
        return _pack(parts)

    with threadpool_limits(1):
        scored = map_tasks(score, store.windows, stage.folder("sites"), processes, "Scoring sites")
        tasks = range(0, len(starts), _REGIONS_AT_ONCE)
        return map_tasks(test, tasks, stage.folder("regions"), processes, "Testing regions")


def _results(
    keys: Integers | Sequence[int],
    base: int,
    sites: int | Sequence[int],
    reads: np.ndarray,
    means: Means,
    is_b: Flags,
    fit: Fit,
) -> NDArray[np.void]:
    rows = np.empty(len(keys), RESULT)
    rows["key"], rows["base"], rows["sites"] = keys, base, sites
    rows["reads_a"], rows["reads_b"] = reads[:, ~is_b].sum(axis=1), reads[:, is_b].sum(axis=1)
    rows[[*(DIFFERENCE.names or ())]] = test_differences(means, is_b, fit.variation)
    return rows


def _pack(parts: list[NDArray[np.void]]) -> Packed:
    rows = np.concatenate([np.zeros(0, RESULT), *parts])
    return {}, {RESULTS: rows[rows["key"].argsort(kind="stable")]}
