"""From probabilities to discrete calls."""

from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

# A probability that equals the threshold in decimal counts, whatever its binary rounding.
_TOLERANCE = 1e-10


class Verdict(IntEnum):
    """What one read says about one modification at one site."""

    MODIFIED = 0
    CANONICAL = 1
    OTHER_MODIFICATION = 2
    UNCERTAIN = 3
    NO_CALL = 4


def apply_threshold(probabilities: NDArray[np.float64], threshold: float) -> NDArray[np.int64]:
    """A `Verdict` for each probability: a row per site, and a column per modification if several.

    The unmodified base has the rest of a row's probability. The likeliest state is called if it
    reaches the threshold, which is 0.5 or more; on a tie the modification is.
    """
    table = probabilities[:, None] if probabilities.ndim == 1 else probabilities
    needed = threshold - _TOLERANCE
    verdicts = np.full(table.shape, Verdict.UNCERTAIN, np.int64)
    verdicts[1 - table.sum(axis=1) >= needed] = Verdict.CANONICAL
    modified = np.flatnonzero(table.max(axis=1) >= needed)
    verdicts[modified] = Verdict.OTHER_MODIFICATION
    verdicts[modified, table[modified].argmax(axis=1)] = Verdict.MODIFIED
    return verdicts.reshape(probabilities.shape)
