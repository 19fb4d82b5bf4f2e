"""Functions of a k-mer as sums of contrasts: the Walsh transform over four bases.

A contrast is named by a k-mer of codes. At each position, 0 ignores the base and 1 to 3 split the
four bases into two pairs (purine or not, amino or keto, weak or strong); its value, +1 or -1, is
the product over positions. Contrasts diagonalise a kernel that is a product over positions, and a
few hundred of them hold nearly all of a table.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from modcall.chemistry.bases import Codes
from modcall.tables.table import Floats

_SPLITS = np.array([[1, 1, 1, 1], [1, -1, 1, -1], [1, 1, -1, -1], [1, -1, -1, 1]], float)


def contrast_values(rows: NDArray[np.integer], contrasts: NDArray[np.integer]) -> Floats:
    """A matrix with a row for each unmodified k-mer and a column for each contrast.

    Both are given by their numbers, as `kmer_index` gives them.
    """
    shared_bits = np.bitwise_count(rows.astype(np.uint32)[:, None] & contrasts.astype(np.uint32))
    return 1.0 - 2.0 * (shared_bits & 1)


def along_positions(matrices: Sequence[Floats], values: Floats) -> Floats:
    """Multiply a function of k-mers by the Kronecker product of a 4-column matrix per position."""
    for matrix in matrices:
        values = values.reshape(4, -1).T @ matrix.T
    return values.ravel()


def analyse(values: Floats, k: int) -> Floats:
    """The coefficient of every contrast in a function given at every k-mer."""
    return along_positions([_SPLITS / 4] * k, values)


def sum_everywhere(contrasts: NDArray[np.integer], coefficients: Floats, k: int) -> Floats:
    """The value, at every k-mer, of the sum of these contrasts times their coefficients."""
    every = np.bincount(contrasts.ravel(), coefficients.ravel(), 4**k).astype(float)
    return along_positions([_SPLITS] * k, every)


def variance_everywhere(contrasts: NDArray[np.integer], covariance: Floats, k: int) -> Floats:
    """The variance of `sum_everywhere` when the coefficients have this covariance."""
    # The product of two contrasts is the contrast named by the exclusive or of their rows.
    return sum_everywhere(contrasts[:, None] ^ contrasts, covariance, k)


def skipped_positions(positions: NDArray[np.bool_]) -> NDArray[np.int64]:
    """How many positions each contrast skips between the first and the last that it looks at."""
    after_first = np.logical_or.accumulate(positions, axis=1)
    before_last = np.logical_or.accumulate(positions[:, ::-1], axis=1)[:, ::-1]
    return np.asarray((after_first & before_last & ~positions).sum(axis=1))


def traits(contrasts: Codes) -> Floats:
    """Covariates of each contrast, on which the log of its prior variance is regressed.

    Each column is scaled by the likely size of its coefficient, so that all can have one prior.
    """
    positions = contrasts > 0
    order = positions.sum(axis=1)
    return np.column_stack(
        [
            2.0 * np.ones(len(contrasts)),
            order,
            0.15 * order * (order - 1),
            skipped_positions(positions),
            1.5 * positions,
            0.7 * (positions[:, 1:] & positions[:, :-1]),
            *(0.7 * (contrasts == split) for split in (1, 2, 3)),
        ]
    )
