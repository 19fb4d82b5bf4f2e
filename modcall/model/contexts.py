"""Dividing a motif's sites into groups by their sequence context.

A context is the three bases on either side of a site. A pattern of contexts, such as `CG` among
all Cs, becomes a group of its own if it holds the modification far more often than the rest.
"""

from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import chain, islice, product
from math import comb, log
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from modcall.chemistry.bases import BASES, Codes
from modcall.chemistry.motifs import IUPAC, Motif
from modcall.kernels import Integers, Singles
from modcall.model.groups import FLAT, Group, fit_group
from modcall.model.likelihood import FRACTIONS, PREVALENCES, prevalence_curves
from modcall.model.null import Null
from modcall.model.posterior import site_likelihoods
from modcall.model.sites import Sites

Mask = NDArray[np.bool_]

FLANK = 3
CONTEXTS = 4 ** (2 * FLANK)
OFFSETS = np.delete(np.arange(-FLANK, FLANK + 1), FLANK)

_MOST_PATTERNS, _TRIES = 12, 2
_ENRICHMENT = 2.0
"""A pattern is set apart if it is modified at least this many times as often as the rest."""
_LEAST_GAIN = 3.0
_ANY = 4
_BASE_SETS = np.array(list(product([False, True], repeat=4))[1:-1])


def contexts_at(bases: Codes, index: Integers) -> NDArray[np.uint16]:
    """The context of each of these bases. Beyond the ends of the sequence it is filled with A."""
    padded = np.pad(bases & 3, FLANK)
    return (padded[index[:, None] + OFFSETS + FLANK] @ 4 ** np.arange(2 * FLANK)[::-1]).astype(
        np.uint16
    )


class Pattern(NamedTuple):
    allowed: Mask
    """For each position of a context, the bases that it may have."""
    cost: float
    """The log of the number of patterns that are as simple as this one."""

    @classmethod
    def of(cls, motif: Motif) -> "Pattern":
        padded = f"{'N' * FLANK}{motif.pattern}{'N' * FLANK}"
        letters = [IUPAC[padded[motif.offset + FLANK + offset]] for offset in OFFSETS]
        return cls(np.array([[base in own for base in BASES] for own in letters]), 0.0)

    @property
    def matches(self) -> Mask:
        """For each context."""
        return reduce(np.logical_and.outer, self.allowed).ravel()

    def spelled(self, base: str) -> str:
        """As a motif, such as `CCWGG:1`."""
        letter_of = {frozenset(bases): letter for letter, bases in reversed(IUPAC.items())}
        letters = [letter_of[frozenset(np.array(list(BASES))[row])] for row in self.allowed]
        before, after = "".join(letters[:FLANK]).lstrip("N"), "".join(letters[FLANK:]).rstrip("N")
        return f"{before}{base}{after}:{len(before)}"


def split_by_context(
    null: Null, sites: Sites, usual: Sequence[Motif]
) -> list[tuple[Pattern | None, Group]]:
    """A context belongs to the first pattern that it matches; the last entry takes the rest.

    The `usual` motifs of the modification are tried first, and cost nothing to find.
    """
    curves, context = _curves(null, sites), sites.about["context"]
    found, is_left, rest = [], np.ones(CONTEXTS, bool), fit_group(null, sites)
    for _ in range(_MOST_PATTERNS):
        left = curves * is_left[:, None]
        known = [
            one
            for one in map(Pattern.of, usual)
            if _gains(left[one.matches].sum(axis=0), left.sum(axis=0)) > _LEAST_GAIN
        ]
        for pattern in chain(known, islice(_likeliest_patterns(left), _TRIES)):
            is_inside, is_outside = pattern.matches & is_left, ~pattern.matches & is_left
            # Once the motif is known to be modified somewhere, the search costs nothing more.
            search = 0 if rest.is_found else pattern.cost
            inside = fit_group(null, sites.where(is_inside[context]), search)
            if inside.is_found:
                outside = fit_group(null, sites.where(is_outside[context]))
                if inside.rate[1] > _ENRICHMENT * outside.rate[0] * outside.presence:
                    found.append((pattern, inside))
                    is_left, rest = is_outside, outside
                    break
        else:
            break
    return [*found, (None, rest)]


def _curves(null: Null, sites: Sites) -> Singles:
    """For each context, the log-likelihood of each prevalence, as if the null had no flaw."""
    binned = null.bin(sites)
    by_fraction = site_likelihoods(null, binned).by_fraction
    ratios = by_fraction @ ((FRACTIONS == 1) + FLAT) / (2 * by_fraction[:, 0])
    ratios, context = ratios[binned.of_site, None], sites.about["context"]
    return prevalence_curves(ratios, np.ones(len(sites)), context, CONTEXTS)[:, 0]


def _likeliest_patterns(curves: Singles) -> Iterator[Pattern]:
    """Patterns that gain more from a prevalence of their own than they cost, the best first."""
    positions = 2 * FLANK
    curves = sums = curves.reshape((4,) * positions + (-1,))
    for axis in range(positions):
        sums = np.concatenate([sums, sums.sum(axis, keepdims=True)], axis)
    rows = sums.reshape(-1, sums.shape[-1])
    letters = np.indices(sums.shape[:-1]).reshape(positions, -1).T
    costs = np.array([log(comb(positions, n) * 4**n) for n in range(positions + 1)])
    costs = costs[(letters != _ANY).sum(axis=1)]
    gains = (_gains(rows, rows[-1]) - costs).round(2)
    for number in np.argsort(-gains, kind="stable")[: (gains > _LEAST_GAIN).sum()]:
        allowed = (letters[number, :, None] == np.arange(4)) | (letters[number, :, None] == _ANY)
        yield _narrowed(Pattern(allowed, costs[number]), curves, rows[-1])


def _gains(inside: Singles, everywhere: Singles) -> Singles:
    rest = everywhere - inside
    is_enriched = (
        PREVALENCES[inside.argmax(axis=-1)] > _ENRICHMENT * PREVALENCES[rest.argmax(axis=-1)]
    )
    return (inside.max(axis=-1) + rest.max(axis=-1) - everywhere.max()) * is_enriched


def _narrowed(pattern: Pattern, curves: Singles, everywhere: Singles) -> Pattern:
    """The pattern with only some bases, such as A and T, wherever that gains more than it costs."""
    allowed, cost = pattern.allowed.copy(), pattern.cost
    step = log(len(_BASE_SETS) * len(allowed))
    for axis in np.flatnonzero(allowed.all(axis=1)):
        others = tuple(n for n in range(len(allowed)) if n != axis)
        inside = curves[np.ix_(*allowed)].sum(others)
        gains = _gains(_BASE_SETS @ inside, everywhere) - _gains(inside.sum(axis=0), everywhere)
        if gains.max() > step + _LEAST_GAIN:
            allowed[axis], cost = _BASE_SETS[gains.argmax()], cost + step
    return Pattern(allowed, cost)
