"""The modified fraction of many sites together: of a motif, a contig or a whole sample."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from modcall.kernels import Integers
from modcall.model.fitting import Model
from modcall.model.groups import FOUND
from modcall.model.likelihood import FRACTIONS
from modcall.model.posterior import TELLING
from modcall.model.sites import Sites
from modcall.model.tracts import Chain

VERDICTS = ("found", "no evidence", "cannot tell")

_SUMS = ("sites", "reads", "modified", "variance", "squares")
TOTAL = np.dtype(
    [("group", "i4"), ("contig", "i4"), ("mod", "i4"), *((name, "f8") for name in _SUMS)]
)
"""Sums over a group's sites on one contig, for one of the base's modifications. `modified` and
`variance` are the posterior means and variances times the depths, and `squares` is the variances
times the depths squared."""

CELL = np.dtype(
    [
        *((name, "i8") for name in ("group", "motif", "contig", "mod", "sites", "reads")),
        ("is_found", "?"),
        *((name, "f8") for name in ("modified", "below", "above", "squares")),
    ]
)
"""The posterior of the same. `modified` is a number of read-sites; errors that the group's sites
share could take `below` from it or add `above`, and their own errors have the variance `squares`."""


class Fractions(NamedTuple):
    """An entry for each set of cells."""

    sites: Integers
    reads: Integers
    fraction: np.ndarray
    """NaN if the model cannot tell."""
    low: np.ndarray
    high: np.ndarray
    verdict: Integers
    """Into `VERDICTS`."""


def sum_sites(
    groups: NDArray[np.int16], sites: Sites, estimates: NDArray[np.void]
) -> NDArray[np.void]:
    rows, depth = np.empty(estimates.shape, TOTAL), sites.sample.depth[:, None]
    rows["group"], rows["contig"] = groups[:, None], sites.about["contig"][:, None]
    rows["mod"], rows["sites"], rows["reads"] = np.arange(rows.shape[1]), 1, depth
    rows["modified"], rows["variance"] = depth * estimates["mean"], depth * estimates["variance"]
    rows["squares"] = depth * rows["variance"]
    return _add_up(rows.ravel())


def _add_up(rows: NDArray[np.void]) -> NDArray[np.void]:
    keys = (rows["contig"].astype(np.int64) << 16 | rows["group"]) << 8 | rows["mod"]
    _, first, number = np.unique(keys, return_index=True, return_inverse=True)
    sums = rows[first]
    for name in _SUMS:
        sums[name] = np.bincount(number, rows[name])
    return sums


def make_cells(
    model: Model, chains: Sequence[Chain | None], totals: NDArray[np.void]
) -> NDArray[np.void]:
    """From the rows of `sum_sites` for all windows, and each group's chain."""
    totals = _add_up(totals)
    cells = np.zeros(len(totals), CELL)
    for name in ("group", "contig", "mod", "sites", "reads"):
        cells[name] = totals[name]
    for number, (one, chain) in enumerate(zip(model.groups, chains, strict=True)):
        rows = np.flatnonzero(totals["group"] == number)
        own = totals[rows]
        contig, mod, reads = own["contig"], own["mod"], own["reads"]
        rate, presence = one.contigs.rate[contig], one.contigs.presence[contig]
        # The less the sites' own reads settle, the more the group's uncertainty is theirs too.
        spread = (
            one.contigs.prevalence[contig] * (one.group.distribution @ FRACTIONS**2)
            - rate[:, 0] ** 2
        )
        unsettled = np.sqrt((own["variance"] / reads / spread.clip(1e-9)).clip(0, 1))
        modified = own["modified"] / reads
        if chain and one.tracts:
            # Tracts alone showed the modification, so their number sets the precision.
            factor = np.exp(1.96 / np.sqrt(max(one.tracts.reads, 1)))
            total = np.sum(own["modified"] * presence * one.identity.presence[mod])
            modified = modified * chain.rate * reads[mod == 0].sum() / total
            rate, unsettled = np.outer(modified, [1, 1 / factor, factor]), 1
        rate, presence = rate * one.identity.share[mod], presence * one.identity.presence[mod]
        below, above = (unsettled * abs(rate[:, end] - rate[:, 0]) for end in (1, 2))
        cells["motif"][rows], cells["is_found"][rows] = one.motif, presence >= FOUND
        cells["modified"][rows] = reads * presence * modified
        cells["below"][rows] = reads * presence * np.where(presence >= FOUND, below, modified)
        cells["above"][rows] = reads * (above + (1 - presence) * modified)
        cells["squares"][rows] = own["squares"]
    return cells


def combine(cells: NDArray[np.void], sets: Integers) -> Fractions:
    """`sets` numbers the set that each cell belongs to, from 0 and without gaps."""
    sites, reads, found, modified, below, above, squares = (
        np.bincount(sets, cells[name])
        for name in ("sites", "reads", "is_found", "modified", "below", "above", "squares")
    )
    margin, is_found = 1.96 * np.sqrt(squares), found > 0
    low = ((modified - np.hypot(below, margin)) / reads).clip(modified / reads / 10) * is_found
    high = ((modified + np.hypot(above, margin)) / reads).clip(max=1)
    verdict = np.where(is_found, 0, np.where(high < TELLING, 1, 2))
    fraction = np.choose(verdict, [modified / reads, 0, np.nan])
    return Fractions(sites.astype(int), reads.astype(int), fraction, low, high, verdict)
