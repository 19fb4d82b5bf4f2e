"""The evidence that a base is modified, summed over the k-mers that hold it.

Each feature's mean difference is divided by its SD. The squares are averaged, weighted by how much
the base matters to each k-mer, and referred to an F distribution.
"""

from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.special import fdtrc

from modcall.kernels import Integers, Singles, lean_kernel
from modcall.scanning.differences import ERRORS, MISFIT, Differences, Moments
from modcall.scanning.pore import Pore

REACH = 6
OFFSETS = np.arange(-REACH, REACH + 1)
"""From a base to the entries that may speak for it."""
HIGHEST_SCORE = 100.0

_SIGNAL_WEIGHTS = {True: (1, 0.5, 0.25, 0.75), False: (1, 0.5, 0.25, 0.5)}
"""With a control and without, when the misfit partly repeats the table's error in the level."""
_ERROR_WEIGHTS = (0.75, 1.5, 0.75)
_ONE_SIDED = 1.5  # only a rise counts, and so counts for more
_TAILS = {True: (20.0, 10.0), False: (8.0, 25.0)}
"""With a control and without. The size of the errors varies from place to place, as if it had so
many degrees of freedom: the first for systematic errors, the second for each read's."""
_SCALES = (0.6, 1.3)
_LOG_GRID = np.linspace(-4, 10, 1401)


@dataclass(frozen=True)
class Scorer:
    pore: Pore
    is_paired: bool
    scale: float = 1.0
    """The usual size of `statistic` in this run."""

    @cached_property
    def weights(self) -> Singles:
        """A row for each feature and a column for each of `OFFSETS`; they sum to 1.

        A modification shifts a k-mer about as the four bases do, but an alignment to the
        unmodified table spreads the shift, so the profile is flatter than theirs.
        """
        weights = np.zeros((5, len(OFFSETS)), np.float32)
        profile = np.sqrt(self.pore.sensitivity)
        weights[:4, REACH + self.pore.offsets] = np.outer(_SIGNAL_WEIGHTS[self.is_paired], profile)
        if self.is_paired:  # Miscalls depend on the sequence, so they need a control.
            weights[ERRORS, REACH - 1 : REACH + 2] = _ERROR_WEIGHTS
        return weights / weights.sum()

    def statistic(self, squares: Singles) -> Singles:
        """The weighted mean of the squares around each entry."""
        total = np.zeros(squares.shape[1], np.float32)
        _add_weighted(squares, self.weights, total)
        return total

    def calibrated(self, statistics: Singles) -> "Scorer":
        scale = np.median(statistics).clip(*_SCALES) if len(statistics) else _SCALES[1]
        return Scorer(self.pore, self.is_paired, float(scale))

    def tails(self, moments: Moments) -> Integers:
        """The degrees of freedom of the errors' size at each entry."""
        reads = moments.reads.min(axis=0) if self.is_paired else moments.reads[0]
        systematic, own = _TAILS[self.is_paired]
        return np.rint(1 / (1 / systematic + 1 / (own * reads.clip(1)))).astype(np.int64)

    def scores(self, statistics: Singles, tails: Integers) -> Singles:
        """Minus log10 of the p-value, by an F distribution."""
        table = self._table
        place = (np.log(statistics / self.scale + 1e-9) - _LOG_GRID[0]) / np.diff(_LOG_GRID[:2])[0]
        place = place.clip(0, len(_LOG_GRID) - 1.01)
        below = place.astype(np.int64)
        low, high = (table.take(tails * len(_LOG_GRID) + below + step) for step in (0, 1))
        return (low + (high - low) * (place - below)).astype(np.float32)

    def least_statistics(self, score: float) -> NDArray[np.float64]:
        """That reach a score, by the degrees of freedom of `tails`."""
        logs = np.array([np.interp(score, row, _LOG_GRID) for row in self._table])
        return self.scale * np.exp(logs)

    @property
    def _table(self) -> NDArray[np.float64]:
        return _score_table(1 / float((self.weights**2).sum()))


def squares_of(found: Differences) -> Singles:
    """Each difference in units of its SD, squared."""
    squares = found.values**2 / found.variances
    squares[MISFIT:] *= np.float32(_ONE_SIDED) * (found.values[MISFIT:] > 0)
    return squares


@lean_kernel
def _add_weighted(squares: Singles, weights: Singles, total: Singles) -> None:
    for feature in range(len(weights)):
        for column in range(len(OFFSETS)):
            weight, start = weights[feature, column], np.uint64(column)
            for i in range(np.uint64((len(total) - 2 * REACH) * (weight > 0))):
                total[i + np.uint64(REACH)] += weight * squares[feature, start + i]


@cache
def _score_table(freedom: float) -> NDArray[np.float64]:
    tails = np.arange(_TAILS[True][0] + 1).clip(1)[:, None]
    return -np.log10(fdtrc(freedom, tails, np.exp(_LOG_GRID)).clip(10**-HIGHEST_SCORE))
