"""Learning what a modification does to the noise, the dwell, and the levels beyond its k-mers.

Each residual is regressed on the chances that the bases around it are modified, so that close
sites do not take the credit for one another.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from modcall.chemistry.pores import Chemistry
from modcall.engines.results import SignalAlignment
from modcall.kernels import Integers, Singles
from modcall.learning.residuals import standardised
from modcall.tables.table import EFFECT_REACH, Effects, Floats

BY_CONTEXT = 0.3
"""The fraction of a modification's effect by which it differs from one context to the next."""
_LEAST_USEFUL = 0.12  # squared SDs of separation that are worth the time to score


class EffectSums(NamedTuple):
    overlaps: Floats
    """For each distance, the summed products of the chances of two sites that far apart."""
    residuals: Floats
    """For each feature and offset, the summed products of a site's chance and the residual."""

    @classmethod
    def add(cls, parts: Sequence["EffectSums"]) -> "EffectSums":
        nothing = cls(np.zeros(2 * EFFECT_REACH), np.zeros((3, 2 * EFFECT_REACH)))
        return cls(*(np.sum(column, axis=0) for column in zip(nothing, *parts, strict=True)))


def sum_effects(found: SignalAlignment, sites: Integers, chances: Singles) -> EffectSums:
    """Of one read, whose bases `sites` are modified with these probabilities."""
    size = len(found.read.bases)
    marks = np.zeros(size + 2 * EFFECT_REACH, np.float32)
    marks[sites] = chances
    around = sites[:, None] + np.arange(2 * EFFECT_REACH)
    z = np.pad(standardised(found, size), ((EFFECT_REACH, EFFECT_REACH), (0, 0)))
    return EffectSums(chances @ marks[around], np.tensordot(chances, z[around], 1).T)


def fit_effects(sums: EffectSums, chemistry: Chemistry, shared: Floats) -> Effects | None:
    """None if they would add too little. `shared` is each feature's error that no depth removes."""
    offsets = np.arange(-EFFECT_REACH, EFFECT_REACH)
    normal = sums.overlaps[abs(offsets[:, None] - offsets)] + np.eye(len(offsets))
    covariance = np.linalg.inv(normal)
    mean, variance = sums.residuals @ covariance, np.diag(covariance) + shared[:, None]
    # Most offsets have no effect, so each is shrunk by a garrote whose cut grows with their number.
    kept = np.maximum(1 - np.log(len(offsets)) * variance / (mean**2 + 1e-12), 0)
    kept[0, (chemistry.centre >= offsets) & (chemistry.centre - chemistry.k < offsets)] = 0
    mean = (kept * mean).round(3)
    uncertainty = np.sqrt(kept * np.diag(covariance) + (BY_CONTEXT * mean) ** 2).round(3)
    return Effects(mean, uncertainty) if np.sum(mean**2) >= _LEAST_USEFUL else None
