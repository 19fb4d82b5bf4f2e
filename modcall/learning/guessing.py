"""The first guess: which read-sites are modified, from their residuals and no table.

A modified read-site's residuals are shifted by a linear function of the bases around it. That
function is fitted by expectation-maximisation from several starts. Each half of the sites is scored
by the other half's fit, so that the pore table's error at a position cannot vouch for itself. The
model then judges those scores against the same scores at decoy sites.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from modcall.kernels import Integers, Singles
from modcall.learning import beliefs
from modcall.learning.beliefs import Belief, Odds, Scored, along_reads, prior_odds
from modcall.learning.residuals import Residuals, Survey
from modcall.learning.sample import LETTER
from modcall.model.contexts import CONTEXTS, FLANK, OFFSETS
from modcall.model.groups import FOUND
from modcall.model.null import Null
from modcall.model.sites import Design, Sites
from modcall.model.tracts import STRETCH
from modcall.predict.shifts import shifts_at
from modcall.tables.table import KmerTable, all_kmers

_STEPS = 4
_START_SEPARATION = 2.5
"""In SDs. A start explains the mean residual by some read-sites that are shifted this far."""
_RIDGE = 8.0
"""The belief that a neighbouring base changes nothing is worth so many read-sites."""
_BLOCK, _LEAST_BLOCKS = 32, 6
"""Halves alternate in blocks of so many bases, if the sites are spread over enough blocks."""

_TERMS = np.column_stack(
    [np.eye(4)[all_kmers(4, 2 * FLANK)].reshape(CONTEXTS, -1), np.full(CONTEXTS, _RIDGE)]
).astype(np.float32)
"""For each context, its bases and a constant, which is so large that the ridge leaves it free."""


class Guess(NamedTuple):
    sites: Residuals
    probability: Singles
    """That each of them is modified."""
    belief: Belief
    control_is_modified: bool
    rivals_fit: bool
    """Whether competing modifications shift the sites more than what is left over does."""

    @property
    def is_promising(self) -> bool:
        return bool(self.belief.presence.max() >= FOUND) and not self.rivals_fit


def is_spread_out(keys: Integers) -> bool:
    """Whether these read-sites lie at enough places for each half of them to teach the other."""
    counts = np.unique(keys // (2 * _BLOCK), return_counts=True)[1].astype(float)
    return bool(counts.sum() ** 2 > _LEAST_BLOCKS * (counts @ counts))


def half_by_position(keys: Integers) -> Integers:
    """Each contig starts with either half, so that short ones do not all fall in the first."""
    return (keys // (2 * _BLOCK) + (keys >> 33)) % 2


def first_guess(table: KmerTable, sample: Survey, control: Survey | None, listed: float) -> Guess:
    """`listed` is as in `Design`. A control that looks modified is set aside."""
    guess = max(_guesses(table, sample, control, listed), key=lambda one: one.belief.presence.max())
    if guess.control_is_modified:
        alone = Survey(*(one._replace(z=one.z[:, :, :1]) for one in sample))
        return first_guess(table, alone, None, listed)._replace(control_is_modified=True)
    return guess


class _Shifts(NamedTuple):
    directions: Singles
    """By half and context, a unit vector that was fitted to the other half."""
    separation: float

    def as_start(self) -> "_Shifts":
        return self._replace(separation=max(self.separation, _START_SEPARATION))


class _Mixture:
    """Read-sites, of which some may be shifted, and the control's read-sites at their positions."""

    def __init__(self, rows: Residuals, control: Residuals | None, whitening: Singles) -> None:
        self.rows, self._control, self._whitening = rows, control, whitening
        keys = rows.about["key"]
        _, self.site, self._depth = np.unique(keys, return_inverse=True, return_counts=True)
        self.by_position = is_spread_out(keys)
        self._half, self.errors = self._halves(rows), _position_errors(rows, control)
        self._values = (_flat(rows) - self.errors) @ whitening

    def starts(self) -> list[_Shifts]:
        """From the mean of all sites, and from the sites that stand out."""
        return [self.fit(np.ones(len(self.site), np.float32)), self.from_extremes(self.site)]

    def from_stretches(self) -> _Shifts:
        stretch = self.rows.read.astype(np.int64) << 32 | self.rows.index // int(STRETCH / 2)
        return self.from_extremes(np.unique(stretch, return_inverse=True)[1])

    def from_extremes(self, unit: Integers) -> _Shifts:
        """Fitted to the few units whose mean residuals stand out in one direction."""
        counts, values = np.bincount(unit), self._values - self._values.mean(axis=0)
        sums = np.column_stack([np.bincount(unit, column) for column in values.T])
        sums /= np.sqrt(counts)[:, None]
        size, count = sums.shape[1], int(np.ceil(np.sqrt(len(sums))))
        sums = sums @ np.linalg.cholesky(np.linalg.inv(sums.T @ sums + np.eye(size)))
        # Each of the most extreme units proposes its direction, and the one shared best wins.
        directions = sums[np.argsort(-np.sum(sums**2, axis=1))[:count]]
        for _ in range(_STEPS):
            chosen = np.argpartition(-directions @ sums.T, count - 1)[:, :count]
            directions = sums[chosen].sum(axis=1)
        best = chosen[np.sum(directions**2, axis=1).argmax()]
        return self.fit(np.isin(unit, best).astype(np.float32))

    def improve(
        self, starts: list[_Shifts], decoys: "_Mixture", has_tracts: bool
    ) -> tuple[_Shifts, Singles]:
        """From the likeliest start. Also gives each read-site's probability of being shifted."""

        def expect(shifts: _Shifts) -> Odds:
            rows = self.contrasts(shifts)
            odds = prior_odds(rows, rows.about["motif"].astype(int), decoys.contrasts(shifts))
            return (has_tracts and along_reads(rows, odds)) or odds

        odds = max((expect(start.as_start()) for start in starts), key=lambda one: one.gain)
        for step in range(1, _STEPS + 1):
            weights = np.maximum(expit(odds.llr + odds.log_odds), self.rows.is_labelled)
            shifts = self.fit(weights)
            odds = expect(shifts) if step < _STEPS else odds
        return shifts, weights

    def fit(self, weights: Singles, values: Singles | None = None) -> _Shifts:
        """The M step, by generalised least squares, since a site's reads share an error.

        So a site whose reads split in two counts for far more than one that is shifted whole.
        """
        values, site = self._values if values is None else values, self.site
        shared = np.bincount(site, weights) / (self._depth + Null.spread**-2)
        contrast = weights - shared[site]
        cell = (1 - self._half) * CONTEXTS + self.rows.about["context"]
        mass, *sums = (
            np.bincount(cell, column, 2 * CONTEXTS).reshape(2, CONTEXTS)
            for column in (weights * (1 - shared[site]), *(contrast * values.T))
        )
        normal = (_TERMS.T * mass[:, None]) @ _TERMS + _RIDGE * np.eye(_TERMS.shape[1])
        shifts = _TERMS @ np.linalg.solve(normal, _TERMS.T @ np.stack(sums, axis=2))
        sizes = np.linalg.norm(shifts, axis=2) + 1e-9
        # The product of the two halves' shifts is free of the noise of each.
        squared = mass.sum(axis=0) @ np.sum(shifts[0] * shifts[1], axis=1) / (mass.sum() + 1e-9)
        return _Shifts((shifts / sizes[..., None]).astype(np.float32), max(squared, 0.1) ** 0.5)

    def contrasts(self, shifts: _Shifts) -> Scored:
        """Scores of the residuals less the control's."""
        return self._score(shifts, self.rows, self._values)

    def scores(self, shifts: _Shifts) -> Sites:
        """Of the sample's own residuals, and of the control's."""
        return self.own_scores(shifts).sites(self.control_scores(shifts))

    def own_scores(self, shifts: _Shifts) -> Scored:
        return self._score(shifts, self.rows, _flat(self.rows) @ self._whitening)

    def control_scores(self, shifts: _Shifts) -> Scored | None:
        control = self._control
        return control and self._score(shifts, control, _flat(control) @ self._whitening)

    def _halves(self, rows: Residuals) -> Integers:
        return half_by_position(rows.about["key"]) if self.by_position else rows.read % 2

    def _score(self, shifts: _Shifts, rows: Residuals, values: Singles) -> Scored:
        """All contexts get one separation, so a context without a shift counts as unmodified."""
        directions = shifts.directions[self._halves(rows), rows.about["context"]]
        along = np.einsum("ij,ij->i", values, directions)[:, None]
        size = np.float32(min(shifts.separation, _START_SEPARATION + 1))
        return Scored(rows.about, size * (along - np.float32(shifts.separation / 2)), rows.read)


def _guesses(
    table: KmerTable, sample: Survey, control: Survey | None, listed: float
) -> Iterator[Guess]:
    """One from what the sites show, and failing that one from stretches of single reads."""
    # Residuals are whitened, which discounts drift and errors that neighbouring k-mers share.
    noise = _flat(sample.decoys) - _position_errors(sample.decoys, control and control.decoys)
    size = noise.shape[1]
    covariance = (noise.T @ noise + size * np.eye(size)) / (len(noise) + size)
    whitening = np.linalg.cholesky(np.linalg.inv(covariance)).astype(np.float32)
    sites = _Mixture(sample.sites, control and control.sites, whitening)
    decoys = _Mixture(sample.decoys, control and control.decoys, whitening)
    design = Design(uncertainty=0.5, learned_kmers=table.k, listed=listed)

    for has_tracts in (False, True):
        if has_tracts:
            starts = [sites.from_stretches()]
        else:
            starts = [*sites.starts(), _predicted(table, sample.sites.z.shape[2], whitening)]
        shifts, weights = sites.improve(starts, decoys, has_tracts)
        scores = sites.own_scores(shifts), sites.control_scores(shifts)
        belief = beliefs.fit(*scores, decoys.scores(shifts), design)
        own, of_control, of_rivals = (
            sites.fit(weights, one.reshape(len(one), table.k, -1)[:, :, 0].astype(np.float32))
            for one in (sample.sites.z, sites.errors, sample.sites.of_rivals)
        )
        # Whichever of the two departs further from the pore table is the one that is modified.
        is_found, is_common = belief.presence.max() >= FOUND, weights.mean() > 0.5
        is_swapped = of_control.separation > own.separation and (
            is_found or (is_common and of_control.separation > 2 * Null.spread)
        )
        rivals_fit = of_rivals.separation > max(own.separation, 2 * Null.spread)
        is_modified = bool(belief.model.control_is_modified or is_swapped)
        yield (guess := Guess(sample.sites, weights, belief, is_modified, rivals_fit))
        if guess.is_promising or rivals_fit or is_modified:
            return


def _predicted(table: KmerTable, features: int, whitening: Singles) -> _Shifts:
    """The directions of the starting table. Bases beyond the context are drawn at random."""
    k = table.k
    bases = np.random.default_rng(0).integers(0, 4, (CONTEXTS, 2 * k - 1), np.uint8)
    bases[:, k - 1 + OFFSETS], bases[:, k - 1] = all_kmers(4, 2 * FLANK), LETTER
    shifts = np.zeros((CONTEXTS, k, features), np.float32)
    for start in range(k):
        shifts[:, start, 0] = shifts_at(table, bases[:, start : start + k])
    shifts = shifts.reshape(CONTEXTS, -1) @ whitening
    shifts /= np.linalg.norm(shifts, axis=1, keepdims=True) + 1e-9
    return _Shifts(np.stack([shifts, shifts]), 0)


def _flat(rows: Residuals) -> Singles:
    return rows.z.reshape(len(rows.z), np.prod(rows.z.shape[1:])).astype(np.float32)


def _position_errors(rows: Residuals, control: Residuals | None) -> NDArray[np.float32]:
    """For each read-site, the control's mean residuals there, shrunk if it has few reads."""
    if control is None or not len(control.z):
        return np.zeros_like(_flat(rows))
    keys, site, depth = np.unique(control.about["key"], return_inverse=True, return_counts=True)
    sums = np.column_stack([np.bincount(site, column) for column in _flat(control).T])
    errors = (sums / (depth + Null.spread**-2)[:, None]).astype(np.float32)
    found = keys.searchsorted(rows.about["key"]).clip(max=len(keys) - 1)
    return errors[found] * (keys[found] == rows.about["key"])[:, None]
