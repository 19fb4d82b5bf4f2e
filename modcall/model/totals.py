"""The modified fraction of many sites together: of a motif, a contig or a whole sample."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from modcall.kernels import Indices, Integers, Singles
from modcall.model.fitting import Fitted, Model
from modcall.model.groups import FOUND
from modcall.model.likelihood import EFFECTS, FRACTIONS
from modcall.model.null import Floats, Null
from modcall.model.posterior import TELLING
from modcall.model.sites import Sites

VERDICTS = ("found", "no evidence", "cannot tell")

_CONFOUNDING = 0.75
"""A fraction trades off against the size of the effect. It is known to no better than this, over
the square of the effect."""
_SUMS = ("sites", "reads", "modified", "variance", "squares", "probability")
TOTAL = np.dtype(
    [("group", "i4"), ("contig", "i4"), ("mod", "i4"), *((name, "f8") for name in _SUMS)]
)
"""Sums over a group's sites on one contig, for one of the base's modifications. `modified` and
`variance` are the posterior means and variances times the depths, and `squares` is the variances
times the depths squared. `probability` is that of the read-sites."""

CELL = np.dtype(
    [
        *((name, "i8") for name in ("group", "motif", "contig", "mod", "sites", "reads")),
        ("is_found", "?"),
        *((name, "f8") for name in ("modified", "below", "above", "squares")),
    ]
)
"""The posterior for a group's sites on one contig. `modified` is a number of read-sites. Errors
that the sites share could take `below` from it or add `above`, and their own errors have the
variance `squares`."""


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
    """Rows of the type `TOTAL`, from the estimates at these sites."""
    rows, depth = np.zeros(estimates.shape, TOTAL), sites.sample.depth[:, None]
    rows["group"], rows["contig"] = groups[:, None], sites.about["contig"][:, None]
    rows["mod"], rows["sites"], rows["reads"] = np.arange(np.size(rows, 1)), 1, depth
    rows["modified"], rows["variance"] = depth * estimates["mean"], depth * estimates["variance"]
    rows["squares"] = depth * rows["variance"]
    return _add_up(rows.ravel())


def sum_read_sites(
    groups: NDArray[np.int16], contigs: Indices, probability: Singles
) -> NDArray[np.void]:
    """`probability` has a row for each read-site, and a column for each modification."""
    cells, number = np.unique(contigs.astype(np.int64) << 16 | groups, return_inverse=True)
    rows = np.zeros((len(cells), probability.shape[1]), TOTAL)
    rows["contig"], rows["group"] = cells[:, None] >> 16, cells[:, None] & 0xFFFF
    rows["mod"] = np.arange(probability.shape[1])
    rows["probability"] = np.transpose([np.bincount(number, column) for column in probability.T])
    return rows.ravel()


def _add_up(rows: NDArray[np.void]) -> NDArray[np.void]:
    keys = (rows["contig"].astype(np.int64) << 16 | rows["group"]) << 8 | rows["mod"]
    _, first, number = np.unique(keys, return_index=True, return_inverse=True)
    sums = rows[first]
    for name in _SUMS:
        sums[name] = np.bincount(number, rows[name])
    return sums


def make_cells(model: Model, totals: NDArray[np.void]) -> NDArray[np.void]:
    """From all the rows that `sum_sites` and `sum_read_sites` gave."""
    totals = _add_up(totals)
    totals = totals[totals["reads"] > 0]
    cells = np.zeros(len(totals), CELL)
    for name in ("group", "contig", "mod", "sites", "reads", "squares"):
        cells[name] = totals[name]
    cells["modified"] = totals["probability"]
    for number, fitted in enumerate(model.groups):
        rows = np.flatnonzero(totals["group"] == number)
        own = totals[rows]
        presence = fitted.contigs.presence[own["contig"]] * fitted.identity.presence[own["mod"]]
        is_found, estimate = presence >= FOUND, own["probability"] / own["reads"]
        if_present = np.where(is_found, estimate, own["modified"] / own["reads"])
        below, above = _shared_errors(model.null, fitted, own, if_present)
        below = np.where(is_found, np.minimum(below, 0.8 * estimate), estimate)
        above = (np.minimum(if_present + above, 1) - estimate).clip(0)
        cells["motif"][rows], cells["is_found"][rows] = fitted.motif, is_found
        cells["below"][rows], cells["above"][rows] = own["reads"] * below, own["reads"] * above
    return cells


def _shared_errors(
    null: Null, fitted: Fitted, totals: NDArray[np.void], fraction: Floats
) -> tuple[Floats, Floats]:
    """How far below and above `fraction` the truth may be, through errors that all sites share."""
    group, contig = fitted.group, totals["contig"]
    rate = fitted.contigs.rate[contig]
    # The less the sites' own reads settle, the more the group's uncertainty is theirs too.
    prior_variance = fitted.contigs.prevalence[contig] * (group.distribution @ FRACTIONS**2)
    prior_variance = (prior_variance - rate[:, 0] ** 2).clip(1e-9)
    unsettled = np.sqrt((totals["variance"] / totals["reads"] / prior_variance).clip(0, 1))
    mean, low, high = unsettled * (rate * fitted.identity.share[totals["mod"]]).T
    # No depth separates a fraction from the size of the effect, or from the artefacts, exactly.
    least = _CONFOUNDING / np.mean(group.effects @ EFFECTS) ** 2 * np.minimum(3 * fraction, 1)
    least += 4 * (null.artefacts @ FRACTIONS) * np.sqrt(fraction * abs(1 - fraction))
    return np.hypot(mean - low, least), np.hypot(high - mean, least)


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
