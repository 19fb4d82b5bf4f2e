"""Predicting a modification's effect from its structure, by regression on measured modifications.

There are only a dozen examples, so no hyperparameter is optimised. Each number of the effect is a
Bayesian model average over many small regressions, weighted by their marginal likelihoods. Each
regression uses at most one optional descriptor, and one uses none. Where structure predicts
nothing, that one gets the weight and the prediction shrinks to zero. The prediction also shrinks
for a structure that is unlike all of the examples.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import product

import numpy as np

from modcall.chemistry.bases import BASES
from modcall.chemistry.modifications import CANONICAL_SMILES, Modification
from modcall.chemistry.pores import CHEMISTRIES, Chemistry, Molecule
from modcall.predict.descriptors import (
    describe,
    interpolated_blend,
    nucleotide,
    parent_smiles,
    shared_edits,
)
from modcall.predict.effects import Effect, MeasuredEffect, measured_effects
from modcall.tables.table import Floats


@dataclass(frozen=True)
class RegressionSettings:
    """What all the regressions for DNA, or for RNA, have in common."""

    interpolation: float
    """The weight of `interpolated_blend`; the regressions explain the rest."""
    common: tuple[str, ...]
    """Descriptors that every regression uses. `size` stands for any change at all."""


SETTINGS: dict[Molecule, RegressionSettings] = {
    "dna": RegressionSettings(1.0, ("log_p",)),
    "rna": RegressionSettings(0.5, ("size",)),
}
"""`training/effects.py` scores these, and the same choice made without each modification. A high
interpolation favours 5mC and the unnatural base B over 6mA and BrdU."""

_LEAST_EXAMPLES = 5
_UNITS = {
    **{"bulk": 1, "volume": 1, "donors": 1.5, "acceptors": 1},
    **{"log_p": 0.4, "refractivity": 6, "charge": 0.5, "minor_groove_oxygen": 1},
}
"""A typical change of each descriptor, which is the unit that it is measured in."""
_SATURATION = 4
"""A descriptor's change levels off at this many of `_UNITS`, because no example shows that a very
large group acts in proportion to its size."""
_SIZES = (0.6, 12)
"""The smallest and largest `size`. The largest is that of swapping one base for another."""
_AXES = np.array([[1, -1, 1, -1], [0, -1, 0, 1], [1, 0, -1, 0]]) / np.sqrt([[4], [2], [2]])
"""Three directions in which a blend of A, C, G and T can move: towards purines, from C to T, and
from G to A. Pores respond to them almost independently."""
_SWAPS = ("TC", "GA", "AC", "GT")
"""Pairs of a base and the base that it replaces. Each swap is one more example, with a known blend.
"""
_BLEND_UNIT, _OFFSET_UNIT = 0.09, 0.4
"""The typical effect of a change of size 1: on the blend, and on the offsets in pA."""
_SLOPES, _RESIDUALS = (0.5, 1, 2, 4), (0.7, 1, 1.4, 2, 2.8)
"""The prior SDs that are tried for a descriptor's coefficient, and for the residual, in those
units."""
_COMMON_SLOPE = 0.7
_DESCRIPTOR_ODDS = 0.15
"""The prior odds of a regression with a given optional descriptor against the one with none."""


def size(modification: Modification) -> float:
    """How much a modification changes its parent base. Its effect's variance is proportional to
    this."""
    return float(np.clip(shared_edits(modification, modification), *_SIZES))


def familiarity(modification: Modification) -> float:
    """The weight, from 0 to 1, that a prediction for this structure deserves.

    Predictions were validated by leaving out each measured structure in turn. They are therefore
    known to work up to the largest distance between a measured structure and its nearest neighbour.
    Beyond that distance the weight falls off as a Gaussian. It is 0 for a base that is shaped like
    neither a purine nor a pyrimidine, since no example is.
    """
    if nucleotide(modification.smiles).parent is None:
        return 0.0
    measured = _measured_descriptors(modification.molecule)
    between = np.linalg.norm(measured[:, None] - measured, axis=2)
    reach = np.sort(between)[:, 1].max()
    distance = np.linalg.norm(measured - _in_units(modification.smiles), axis=1).min()
    return float(np.exp(-(max(distance / reach - 1, 0) ** 2)))


def error_size(modification: Modification) -> float:
    """The number to which the variance of a prediction's error is proportional.

    It is the `size` of a familiar structure, and the largest size for an unfamiliar one.
    """
    weight = familiarity(modification)
    return weight * size(modification) + (1 - weight) * _SIZES[1]


@cache
def _measured_descriptors(molecule: Molecule) -> Floats:
    pores = (pore for pore in CHEMISTRIES.values() if pore.molecule == molecule)
    structures = {one.modification.smiles for pore in pores for one in measured_effects(pore)}
    return np.array([_in_units(smiles) for smiles in {*structures, *CANONICAL_SMILES[molecule]}])


def _in_units(smiles: str) -> Floats:
    return np.array([getattr(describe(smiles), name) / unit for name, unit in _UNITS.items()])


def correlation(first: Modification, second: Modification) -> float:
    """The correlation between two modifications' effects, beyond what the descriptors explain.

    It is close to 0 unless the structures are very alike.
    """
    lengths = np.sqrt(shared_edits(first, first) * shared_edits(second, second))
    return 0.8 * (shared_edits(first, second) / lengths) ** 4 if lengths else 0.0


def predict_effect(
    modification: Modification,
    chemistry: Chemistry,
    known: Sequence[MeasuredEffect],
    settings: RegressionSettings | None = None,
) -> Effect:
    """Predict an effect from the `known` effects of other modifications in the same pore."""
    weight = familiarity(modification)
    if len(known) < _LEAST_EXAMPLES:
        return Effect(weight * interpolated_blend(modification), np.zeros(chemistry.k), chemistry)
    molecule = modification.molecule
    settings = settings or SETTINGS[molecule]
    swaps = [
        Modification(base, molecule, parent, CANONICAL_SMILES[molecule][BASES.index(base)])
        for base, parent in map(tuple, _SWAPS)
    ]
    examples = [*swaps, *(one.modification for one in known), modification]
    covariances, log_prior = _regressions(examples, settings)

    blends: list[Floats] = [_one_hot(swap.name) - _one_hot(swap.parent) for swap in swaps]
    blends += [one.effect.blend for one in known]
    expected = settings.interpolation * np.array([interpolated_blend(one) for one in examples])
    missed = (blends - expected[:-1]) @ _AXES.T
    blend = expected[-1] + _average(_BLEND_UNIT**2 * covariances, log_prior, missed) @ _AXES

    without_swaps = covariances[:, len(swaps) :, len(swaps) :]
    offsets = np.array([one.effect.offsets for one in known])
    offsets = _average(_OFFSET_UNIT**2 * without_swaps, log_prior, offsets)
    return Effect(weight * blend, weight * offsets, known[0].effect.chemistry)


def _one_hot(base: str) -> Floats:
    return np.eye(4)[BASES.index(base)]


def _regressions(
    examples: Sequence[Modification], settings: RegressionSettings
) -> tuple[Floats, Floats]:
    """Each regression as the covariance that it implies between examples, and its log prior."""
    roots = np.sqrt([size(example) for example in examples])
    changes = {name: np.array([_change(one, name) for one in examples]) for name in _UNITS}
    changes["size"] = np.minimum(roots, 2) * (np.arange(len(examples)) >= len(_SWAPS))
    linear = {name: np.outer(change, change) for name, change in changes.items()}

    residual = np.array([[correlation(first, second) for first in examples] for second in examples])
    np.fill_diagonal(residual, 1)
    residual *= np.outer(roots, roots)
    residual += _COMMON_SLOPE**2 * sum(linear[name] for name in settings.common)

    choices = [(0 * residual, 1.0), *((own, _DESCRIPTOR_ODDS) for own in linear.values())]
    grid = list(product(choices, _SLOPES, _RESIDUALS))
    covariances = [slope**2 * own + left**2 * residual for (own, _), slope, left in grid]
    return np.array(covariances), np.log([odds for (_, odds), _, _ in grid])


def _change(modification: Modification, name: str) -> float:
    modified, parent = describe(modification.smiles), describe(parent_smiles(modification))
    units = (getattr(modified, name) - getattr(parent, name)) / _UNITS[name]
    return float(_SATURATION * np.tanh(units / _SATURATION))


def _average(covariances: Floats, log_prior: Floats, values: Floats) -> Floats:
    """Predict the last example from the others, averaging the regressions by posterior probability.

    `values` has a row for every example but the last, and each column is predicted separately.
    """
    known, across = covariances[:, :-1, :-1], covariances[:, -1, :-1]
    solved = np.linalg.solve(known, values[None])
    log_weights = log_prior - np.linalg.slogdet(known)[1] / 2
    log_weights = log_weights[:, None] - (solved * values).sum(axis=1) / 2
    weights = np.exp(log_weights - log_weights.max(axis=0))
    return np.average(np.einsum("re,rec->rc", across, solved), axis=0, weights=weights)
