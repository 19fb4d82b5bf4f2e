"""Observed currents of k-mers, as deviations from a table."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from modcall.chemistry.bases import Codes
from modcall.tables.table import Floats, kmer_index


@dataclass(frozen=True)
class Evidence:
    """Independent observations of k-mers, in any order; a k-mer may have many."""

    kmers: Codes
    """A row of codes for each observation, coded as in the table."""
    deviation: Floats
    """The observed current less the table's level, in pA."""
    variance: Floats
    """The variance of each observation, in pA squared."""

    def __len__(self) -> int:
        return len(self.kmers)

    def select(self, rows: NDArray[np.bool_] | NDArray[np.integer]) -> Self:
        return type(self)(self.kmers[rows], self.deviation[rows], self.variance[rows])

    def best(self, count: int) -> Self:
        """The `count` most precise observations. Ties are broken at random, with a fixed seed."""
        shuffled = np.random.default_rng(0).permutation(len(self))
        return self.select(shuffled[np.argsort(self.variance[shuffled], kind="stable")[:count]])

    def pooled(self) -> Self:
        """Combine each k-mer's observations into one, by inverse-variance weighting."""
        index = kmer_index(self.kmers, int(self.kmers.max(initial=0)) + 1)
        _, first, group = np.unique(index, return_index=True, return_inverse=True)
        precision = np.bincount(group, 1 / self.variance)
        deviation = np.bincount(group, self.deviation / self.variance) / precision
        return type(self)(self.kmers[first], deviation, 1 / precision)
