"""The first guess: which read-sites are modified, from their residuals and no table.

A modified read-site's residuals are shifted by a linear function of the bases around it. That
function is fitted by expectation-maximisation from several starts. Each half of the sites is scored
by the other half's fit, so that the pore table's error at a position cannot vouch for itself. The
model then judges those scores against the same scores at decoy sites.
"""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from modcall.kernels import Integers, Singles
from modcall.learning import beliefs
from modcall.learning.beliefs import Belief, Odds, Scored, along_reads, prior_odds
from modcall.learning.effects import BY_CONTEXT
from modcall.learning.residuals import Residuals, Survey
from modcall.learning.sample import LETTER
from modcall.model.contexts import CONTEXTS, FLANK, OFFSETS
from modcall.model.groups import FOUND
from modcall.model.null import Null
from modcall.model.sites import Design, Sites
from modcall.model.tracts import STRETCH
from modcall.predict.shifts import shifts_at
from modcall.tables.table import EFFECT_REACH, KmerTable, all_kmers

STEPS = 4
"""Of each iteration that only has to come near its answer."""
_START_SEPARATION = 2.5
"""In SDs. A start explains the mean residual by some read-sites that are shifted this far."""
_LEAST_BLOCKS = 6
"""Sites are split by position if they are spread over more than so many blocks."""


class Guess(NamedTuple):
    sites: Residuals
    probability: Singles
    """That each of them is modified."""
    belief: Belief
    control_is_modified: bool
    rivals_fit: bool
    """Whether competing modifications shift the sites more than what is left over does."""
    all_are_shifted: bool
    """Whether the sites as a whole lie further from the pore table than its errors usually do."""

    @property
    def is_promising(self) -> bool:
        is_found = self.belief.presence.max() >= FOUND
        return bool(is_found or self.all_are_shifted) and not self.rivals_fit

    @property
    def may_miss_split_sites(self) -> bool:
        """An alignment to the unmodified table hides half of a large shift. So without a control,
        it takes a first table to tell deep sites whose reads split in two from the table's errors.
        """
        keys, has_control = self.sites.about["key"], self.sites.z.shape[2] > 1
        is_explained = self.rivals_fit or self.control_is_modified
        return is_deep(keys) and is_spread_out(keys) and not (has_control or is_explained)


def is_spread_out(keys: Integers) -> bool:
    """Whether these read-sites lie at enough places for each half of them to teach the other."""
    counts = np.unique(_blocks(keys), return_counts=True)[1].astype(float)
    return bool(counts.sum() ** 2 > _LEAST_BLOCKS * (counts @ counts))


def half_by_position(keys: Integers) -> Integers:
    """Each contig starts with either half, so that short ones do not all fall in the first."""
    return (_blocks(keys) + (keys >> 33)) % 2


def _blocks(keys: Integers) -> Integers:
    """A block is as long as the stretch of signal that one site can affect."""
    return (keys >> 1) // (2 * EFFECT_REACH)


def is_deep(keys: Integers) -> bool:
    """Whether most of these read-sites share their site with other reads."""
    return len(keys) > 2 * len(np.unique(keys))


def first_guess(
    table: KmerTable, sample: Survey, control: Survey | None, listed: float, is_rare: bool = False
) -> Guess:
    """The first guess that is promising, or else the one that few sites are modified.

    `listed` is as in `Design`. A control that looks modified is set aside. With `is_rare`, it
    is already known that most sites are unmodified.
    """
    guesses = []
    for guess in _guesses(table, sample, control, listed, is_rare):
        if guess.control_is_modified:
            alone = Survey(*(one._replace(z=one.z[:, :, :1]) for one in sample))
            return first_guess(table, alone, None, listed, is_rare)._replace(
                control_is_modified=True
            )
        if guess.is_promising or guess.rivals_fit:
            return guess
        guesses.append(guess)
    return guesses[-2]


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

    def centre(self) -> None:
        """If few read-sites are modified, what most of them share is the pore table's error."""
        self._values = self._values - np.median(self._values, axis=0)

    def stretches(self) -> Integers:
        """For each read-site, the number of its stretch of its read."""
        stretch = self.rows.read.astype(np.int64) << 32 | self.rows.base // int(STRETCH / 2)
        return np.unique(stretch, return_inverse=True)[1]

    def from_extremes(self, unit: Integers) -> _Shifts:
        """Fitted to the few units whose mean residuals stand out in one direction."""
        counts, values = np.bincount(unit), self._values - self._values.mean(axis=0)
        sums = np.column_stack([np.bincount(unit, one) / np.sqrt(counts) for one in values.T])
        size, count = sums.shape[1], int(np.ceil(np.sqrt(len(sums))))
        sums = sums @ np.linalg.cholesky(np.linalg.inv(sums.T @ sums + np.eye(size)))
        # Each of the most extreme units proposes its direction, and the one shared best wins.
        extreme = np.argsort(-np.sum(sums**2, axis=1))[: 20 * count]
        directions = sums[extreme[:count]]
        for _ in range(STEPS):
            chosen = extreme[np.argpartition(-directions @ sums[extreme].T, count - 1)[:, :count]]
            directions = sums[chosen].sum(axis=1)
        best = chosen[np.sum(directions**2, axis=1).argmax()]
        return self.fit(np.isin(unit, best).astype(np.float32))

    def expect(self, shifts: _Shifts, decoys: "_Mixture") -> Odds:
        """The E step."""
        rows = self.contrasts(shifts)
        return prior_odds(rows, rows.about["motif"].astype(int), decoys.contrasts(shifts))

    def improve(self, starts: list[_Shifts], decoys: "_Mixture") -> tuple[_Shifts, Singles]:
        """From the likeliest start. Also gives each read-site's probability of being shifted."""
        odds = max((self.expect(one.as_start(), decoys) for one in starts), key=lambda o: o.gain)
        for step in range(1, STEPS + 1):
            weights = np.maximum(expit(odds.llr + odds.log_odds), self.rows.is_labelled)
            shifts = self.fit(weights)
            odds = self.expect(shifts, decoys) if step < STEPS else odds
        return shifts, weights

    def in_few(self, unit: Integers, other_start: _Shifts) -> tuple[_Shifts, Singles]:
        """As `improve`, but only the sites or stretches that stand out most may be shifted.

        Left free, the mixture would rather explain what is skewed about all the others.
        """
        # A small unit's mean is shrunk, or it would stand out by its noise.
        counts, found = np.bincount(unit), []
        sizes = np.sqrt(counts * np.maximum(counts, np.median(counts[unit])))
        count = int(np.ceil(np.sqrt(len(sizes))))
        for shifts in (self.from_extremes(unit), other_start):
            for _ in range(STEPS):
                llr = self.contrasts(shifts.as_start()).llr[:, 0]
                is_chosen = np.zeros(len(sizes), bool)
                is_chosen[np.argsort(-np.bincount(unit, llr - llr.mean()) / sizes)[:count]] = True
                weights = np.maximum(is_chosen[unit] * expit(llr + 1), self.rows.is_labelled)
                shifts = self.fit(weights)
            found.append((shifts, weights))
        return max(found, key=lambda one: one[0].separation)

    def fit(self, weights: Singles, values: Singles | None = None) -> _Shifts:
        """The M step, by generalised least squares, since a site's reads share an error.

        So a site whose reads split in two counts for far more than one that is shifted whole.
        """
        shared = (np.bincount(self.site, weights) / (self._depth + Null.spread**-2))[self.site]
        used = np.flatnonzero(shared)
        values = (self._values if values is None else values)[used]
        weights, shared = weights[used], shared[used]
        cell = (1 - self._half[used]) * CONTEXTS + self.rows.about["context"][used]
        mass, *sums = (
            np.bincount(cell, column, 2 * CONTEXTS).reshape(2, CONTEXTS)
            for column in (weights * (1 - shared), *((weights - shared) * values.T))
        )
        terms = _terms()
        normal = (terms.T * mass[:, None]) @ terms + np.eye(terms.shape[1])
        shifts = terms @ np.linalg.solve(normal, terms.T @ np.stack(sums, axis=2))
        sizes = np.linalg.norm(shifts, axis=2) + 1e-9
        # The product of the two halves' shifts is free of the noise of each.
        squared = mass.sum(axis=0) @ np.sum(shifts[0] * shifts[1], axis=1) / (mass.sum() + 1e-9)
        return _Shifts((shifts / sizes[..., None]).astype(np.float32), max(squared, 0.1) ** 0.5)

    def contrasts(self, shifts: _Shifts) -> Scored:
        """Scores of the residuals less the control's."""
        return self._score(shifts, self.rows, self._values, self._half)

    def scores(self, shifts: _Shifts) -> Sites:
        """Of the sample's own residuals, and of the control's."""
        return self.own_scores(shifts).sites(self.control_scores(shifts))

    def own_scores(self, shifts: _Shifts) -> Scored:
        return self._score(shifts, self.rows, _flat(self.rows) @ self._whitening, self._half)

    def control_scores(self, shifts: _Shifts) -> Scored | None:
        if not (control := self._control):
            return None
        return self._score(shifts, control, _flat(control) @ self._whitening, self._halves(control))

    def _halves(self, rows: Residuals) -> Integers:
        return half_by_position(rows.about["key"]) if self.by_position else rows.read % 2

    def _score(self, shifts: _Shifts, rows: Residuals, values: Singles, half: Integers) -> Scored:
        """All contexts get one separation, so a context without a shift counts as unmodified."""
        directions = shifts.directions.reshape(2 * CONTEXTS, -1).take(
            half * CONTEXTS + rows.about["context"], 0
        )
        along = np.einsum("ij,ij->i", values, directions)[:, None]
        size = np.float32(min(shifts.separation, _START_SEPARATION + 1))
        return Scored(rows.about, size * (along - np.float32(shifts.separation / 2)), rows.read)


def _guesses(
    table: KmerTable, sample: Survey, control: Survey | None, listed: float, is_rare: bool
) -> Iterator[Guess]:
    """That most sites are modified; that a few are; and that stretches of single reads are."""
    # Residuals are whitened, which discounts drift and errors that neighbouring k-mers share.
    noise = _flat(sample.decoys) - _position_errors(sample.decoys, control and control.decoys)
    size = noise.shape[1]
    covariance = (noise.T @ noise + size * np.eye(size)) / (len(noise) + size)
    whitening = np.linalg.cholesky(np.linalg.inv(covariance)).astype(np.float32)
    sites = _Mixture(sample.sites, control and control.sites, whitening)
    decoys = _Mixture(sample.decoys, control and control.decoys, whitening)
    design = Design(uncertainty=0.5, learned_kmers=table.k, listed=listed, is_screen=True)

    predicted = _predicted(table, sample.sites.z.shape[2], whitening)
    everywhere = np.ones(len(sites.site), np.float32)

    def separation(weights: Singles, values: np.ndarray) -> float:
        levels = values.reshape(len(values), table.k, -1)[:, :, 0]
        return sites.fit(weights, levels.astype(np.float32)).separation

    def guess(shifts: _Shifts, weights: Singles) -> Guess:
        scores = sites.own_scores(shifts), sites.control_scores(shifts)
        belief = beliefs.fit(*scores, decoys.scores(shifts), design)
        # The guess's own read-sites are compared if it holds, and otherwise all are.
        is_found = belief.presence.max() >= FOUND
        own, of_control, of_rivals = (
            separation(weights if is_found else everywhere, values)
            for values in (sample.sites.z, sites.errors, sample.sites.of_rivals)
        )
        # Whichever departs further from the pore table, and clearly so, is the explanation.
        # For the control, that is when the difference is larger than the error that both share.
        clear = max(own, 2 * Null.spread)
        is_swapped = of_control > (own if is_found else np.sqrt(2) * own)
        is_modified = bool(belief.model.control_is_modified or is_swapped)
        all_are_shifted = min(own, shifts.separation) > 2 * Null.spread and weights.mean() > 0.5
        return Guess(sample.sites, weights, belief, is_modified, of_rivals > clear, all_are_shifted)

    if not is_rare:
        yield guess(*sites.improve([sites.fit(everywhere), predicted], decoys))
    sites.centre()
    if is_deep(sample.sites.about["key"]):
        yield guess(*sites.in_few(sites.site, predicted))
    else:
        yield guess(*sites.improve([sites.from_extremes(sites.site), predicted], decoys))
    shifts, weights = sites.in_few(sites.stretches(), predicted)
    last = guess(shifts, weights)
    if last.is_promising:
        odds = sites.expect(shifts, decoys)
        if in_tracts := along_reads(sites.contrasts(shifts), odds):
            last = last._replace(probability=expit(in_tracts.llr + in_tracts.log_odds))
    yield last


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


@cache
def _terms() -> Singles:
    """For each context, its bases and a constant, each scaled by the prior SD of its shift."""
    bases = np.eye(4)[all_kmers(4, 2 * FLANK)].reshape(CONTEXTS, -1)
    terms = BY_CONTEXT * bases, np.full(CONTEXTS, _START_SEPARATION)
    return np.column_stack(terms).astype(np.float32)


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
