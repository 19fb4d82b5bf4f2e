"""The Gaussian-process kernel over k-mers, which says how one modification's shifts covary.

At each position of a k-mer, a modified base adds some function of the bases around it. That
function is expected to resemble the differences between the unmodified bases at that position. The
prior is therefore derived from the unmodified table, and uses no measured modification.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from modcall.chemistry.bases import Codes
from modcall.predict.contrasts import analyse, contrast_values
from modcall.tables.table import Floats, all_kmers, kmer_index

_CONTRASTS = 700
_POSITION_POWER = 0.4
"""An exponent below 1, because a modification affects a k-mer's positions more evenly than a change
of base does."""
_CONTEXT_POWER = 0.7
"""An exponent below 1, because a modification's effect depends more on its context than that of a
change of base does."""
_OWN_FRACTION = 0.07
"""The fraction of the prior variance that each k-mer has independently of all others."""

KmerWindow = tuple[int, int]
"""The start and the width of a window of a k-mer."""


class _Kind(Enum):
    """A way in which a modified base can change the level. The value is the fraction of the prior
    variance that this kind of feature gets."""

    CONTRAST = 0.53
    """The modified base adds a constant, or a contrast of the bases around it."""
    LIKENESS = 0.18
    """At one position of the k-mer, the modified base acts partly like another base."""
    SHARED_LIKENESS = 0.14
    """The modified base acts partly like another base, to the same degree at every position."""
    SCALING = 0.08
    """The modified base strengthens or weakens the effect of a neighbour."""


@dataclass(frozen=True)
class _FeatureGroup:
    """Features of one kind, at one position."""

    kind: _Kind
    values: Floats
    """A row for each canonical k-mer of the position's window."""
    variances: Floats
    """The features' prior variances, before they are multiplied by the fraction of their kind."""
    order: NDArray[np.int64] | int = 0
    """How many bases of the context each contrast looks at."""


@dataclass(frozen=True)
class _Position:
    """The features that a modification at one position switches on."""

    window: KmerWindow
    columns: NDArray[np.int64]
    values: Floats


class ShiftKernel:
    """The kernel, as a set of features of k-mers and a prior variance for each.

    The k-mers have five letters: the four bases and one modification, whose code is 4. Summed over
    the positions that the modified base can take, the prior variance is about 1.
    """

    def __init__(self, canonical: Floats, windows: Sequence[KmerWindow], parent: int) -> None:
        self._parent, self._windows = parent, windows
        positions = [(window, offset) for window in windows for offset in range(window[1])]
        levels = {window: window_levels(canonical, window) for window in windows}
        swaps = [_swaps(levels[window], offset, parent) for window, offset in positions]
        sensitivity = np.array([np.mean(swap**2) for swap in swaps]) + 1e-9
        weights = sensitivity**_POSITION_POWER / np.sum(sensitivity**_POSITION_POWER)
        spectra = [
            weight * _spectrum(levels[window], window[1], offset)
            for weight, (window, offset) in zip(weights, positions, strict=True)
        ]
        cut = np.sort(np.concatenate(spectra))[::-1][:_CONTRASTS][-1]

        shared = _FeatureGroup(
            _Kind.SHARED_LIKENESS, swaps[0], np.full(3, 1 / 3 / sensitivity.sum())
        )
        positioned_groups = [(-1, shared)]
        self._positions = []
        for position, (window, offset) in enumerate(positions):
            likeness = np.full(3, weights[position] / 3 / sensitivity[position])
            groups = [
                _FeatureGroup(_Kind.LIKENESS, swaps[position], likeness),
                _scalings(levels[window], window[1], offset, spectra[position]),
                _contrasts(window[1], spectra[position], cut),
            ]
            first = sum(len(group.variances) for _, group in positioned_groups)
            values = np.hstack([swaps[position], *(group.values for group in groups)])
            columns = np.append([0, 1, 2], first + np.arange(values.shape[1] - 3))
            self._positions.append(_Position(window, columns, values))
            positioned_groups += [(position, group) for group in groups]
        self.variances = np.hstack([g.kind.value * g.variances for _, g in positioned_groups])
        self.traits = np.vstack(
            [_traits(g, position, len(positions)) for position, g in positioned_groups]
        )

    def features(self, kmers: Codes, scale: Floats) -> Floats:
        """The feature matrix, with a row for each k-mer.

        `scale` has a factor for each position of each k-mer, which multiplies that position's
        features.
        """
        features = np.zeros((len(kmers), len(self.variances)), scale.dtype)
        for index, (position, rows, context) in enumerate(self._occurrences(kmers, 0)):
            added = position.values.astype(scale.dtype)[context] * scale[rows, index, None]
            features[rows, :3] += added[:, :3]  # the columns that all positions share
            features[rows, position.columns[3] : position.columns[-1] + 1] = added[:, 3:]
        return features

    def own(self, kmers: Codes, scale: Floats | float = 1.0) -> Floats:
        """The prior variance that each k-mer, or row of a window, shares with no other."""
        return _OWN_FRACTION / len(self._positions) * ((kmers == 4) * scale**2).sum(axis=1)

    def mean(self, kmers: Codes, start: int, weights: Floats) -> Floats:
        """The weighted sum of the features of each row of the window that begins at `start`."""
        mean = np.zeros(len(kmers))
        for position, rows, context in self._occurrences(kmers, start):
            mean[rows] += (position.values @ weights[position.columns])[context]
        return mean

    def variance(self, kmers: Codes, start: int, covariance: Floats) -> Floats:
        """The variance of `mean` when the weights have this covariance."""
        variance = np.zeros(len(kmers))
        found = list(self._occurrences(kmers, start))
        for index, (position, rows, context) in enumerate(found):
            for other, other_rows, _ in found[index:]:
                both, at, _ = np.intersect1d(rows, other_rows, True, return_indices=True)
                distinct, back = np.unique(context[at], return_inverse=True)
                block = covariance[np.ix_(position.columns, other.columns)]
                products = (position.values[distinct] @ block) * other.values[distinct]
                variance[both] += (1 if other is position else 2) * products.sum(axis=1)[back]
        return variance

    @cached_property
    def prior_variances(self) -> list[Floats]:
        """For each window, the prior variance of the shift of each of its five-letter rows."""
        grids = [(start, all_kmers(5, width)) for start, width in self._windows]
        covariance = np.diag(self.variances)
        return [self.variance(grid, start, covariance) + self.own(grid) for start, grid in grids]

    def _occurrences(
        self, kmers: Codes, start: int
    ) -> Iterator[tuple[_Position, NDArray[np.int64], NDArray[np.int64]]]:
        """For each position, the rows that are modified there and their unmodified contexts."""
        parents = np.where(kmers == 4, np.uint8(self._parent), kmers)
        for offset, position in enumerate(self._positions[start : start + kmers.shape[1]]):
            rows = np.flatnonzero(kmers[:, offset] == 4)
            first, width = position.window[0] - start, position.window[1]
            yield position, rows, kmer_index(parents[rows, first : first + width], 4)


def window_levels(canonical: Floats, window: KmerWindow) -> Floats:
    """The mean level for each combination of bases in a window, averaged over other positions."""
    start, width = window
    return canonical.reshape(4**start, 4**width, -1).mean(axis=(0, 2))


def _swaps(levels: Floats, offset: int, parent: int) -> Floats:
    """For each k-mer, the change of level if each of the other three bases replaces the parent."""
    by_base = levels.reshape(4**offset, 4, -1)
    swaps = np.delete(by_base - by_base[:, [parent]], parent, axis=1)
    return np.repeat(swaps.transpose(0, 2, 1)[:, None], 4, axis=1).reshape(-1, 3)


def _spectrum(levels: Floats, width: int, offset: int) -> Floats:
    """How the effect of the base at one position depends on its context: the fraction of that
    effect's variance that each contrast of the other positions gets."""
    looks_at = all_kmers(4, width) > 0
    pattern = kmer_index(looks_at.astype(np.uint8), 2)
    power = np.bincount(pattern, analyse(levels, width) ** 2) / np.bincount(pattern)
    with_position = pattern | 1 << (width - 1 - offset)
    fractions = ~looks_at[:, offset] * (power[with_position] + 1e-12) ** _CONTEXT_POWER
    return fractions / fractions.sum()


def _contrasts(width: int, spectrum: Floats, cut: float) -> _FeatureGroup:
    chosen = np.flatnonzero(spectrum > cut)
    order = np.count_nonzero(all_kmers(4, width)[chosen], axis=1)
    values = contrast_values(np.arange(4**width), chosen)
    return _FeatureGroup(_Kind.CONTRAST, values, spectrum[chosen], order)


def _scalings(levels: Floats, width: int, offset: int, spectrum: Floats) -> _FeatureGroup:
    """Features that scale the effect of the base at each other position.

    The positions that interact most with the modified one get the largest prior variance.
    """
    others = [other for other in range(width) if other != offset]
    grid = levels.reshape((4,) * width)
    effects = np.column_stack(
        [(grid - grid.mean(other, keepdims=True)).ravel() for other in others]
    )
    interaction = spectrum[[4 ** (width - 1 - other) for other in others]]
    fractions = spectrum.sum() * interaction / interaction.sum()
    return _FeatureGroup(_Kind.SCALING, effects, fractions / (effects.var(axis=0) + 1e-9))


def _traits(group: _FeatureGroup, position: int, k: int) -> Floats:
    """The covariates of the log prior variances in `tune`, each scaled by its likely size."""
    ones = np.ones((len(group.variances), 1))
    order, at_position = ones * np.reshape(group.order, (-1, 1)), ones * (np.arange(k) == position)
    kind = ones * [0.7 * (kind is group.kind) for kind in _Kind]
    return np.hstack([ones, 0.5 * order, at_position, 0.4 * order * at_position, kind])
