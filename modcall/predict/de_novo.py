"""A modification's effect from its structure, by regression on those that were measured.

There are only a dozen examples, so nothing is optimised. Each number of the effect is the average
over many small Bayesian regressions, weighted by their marginal likelihoods. Each of them uses at
most one descriptor of its own, and one of them none: where structure predicts nothing, that one
wins and the prediction shrinks to zero. It also shrinks for a structure unlike any of the examples.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import product

import numpy as np

from modcall.chemistry.bases import BASES
from modcall.chemistry.modifications import CANONICAL_SMILES, Modification
from modcall.chemistry.pores import CHEMISTRIES, Chemistry, Molecule
from modcall.predict.descriptors import describe, nucleotide, parent_smiles, shared_edits
from modcall.predict.effects import Effect, Reference, references
from modcall.predict.similarity import interpolated_blend
from modcall.tables.table import Floats


@dataclass(frozen=True)
class Settings:
    """What all the regressions of a molecule have in common."""

    interpolation: float
    """The weight of `interpolated_blend`; the regressions explain the rest."""
    common: tuple[str, ...]
    """Descriptors that every regression uses. `size` stands for any change at all."""


SETTINGS: dict[Molecule, Settings] = {
    "dna": Settings(1.0, ("log_p",)),
    "rna": Settings(0.5, ("size",)),
}
"""`benchmarks/de_novo.py` scores these, and the same choice made without each modification. A high
interpolation favours 5mC and the unnatural base B over 6mA and BrdU."""

_LEAST_EXAMPLES = 5
_UNITS = {
    **{"bulk": 1, "volume": 1, "donors": 1.5, "acceptors": 1},
    **{"log_p": 0.4, "refractivity": 6, "charge": 0.5, "minor_groove_oxygen": 1},
}
"""A typical change of each descriptor."""
_SATURATION = 4
"""In those units. No example says that a very large group acts in proportion to its size."""
_SIZES = (0.6, 12)
"""The least that a change counts as, and the most: as unlike its parent as another base."""
_AXES = np.array([[1, -1, 1, -1], [0, -1, 0, 1], [1, 0, -1, 0]]) / np.sqrt([[4], [2], [2]])
"""Of a blend: towards purines, from C to T, and from G to A. Pores sense them nearly apart."""
_SWAPS = ("TC", "GA", "AC", "GT")
"""One base in place of another is also an example, with a known blend."""
_BLEND_UNIT, _OFFSET_UNIT = 0.09, 0.4
"""The typical effect of a change of size 1."""
_SLOPES, _RESIDUALS = (0.5, 1, 2, 4), (0.7, 1, 1.4, 2, 2.8)
"""The SDs tried for a descriptor's coefficient and for what is left, in those units."""
_COMMON_SLOPE = 0.7
_DESCRIPTOR_ODDS = 0.15
"""Of each descriptor against none, beforehand."""


def size(modification: Modification) -> float:
    """How much a modification changes its parent. The variance of its effect is in proportion."""
    return float(np.clip(shared_edits(modification, modification), *_SIZES))


def familiarity(modification: Modification) -> float:
    """How far a prediction for this structure can be trusted, from 1 down to 0.

    Each measured structure was predicted from the others, so predictions are known to work as far
    from the nearest example as the most isolated of those lies. Beyond that the weight falls off as
    a Gaussian. Every example is shaped like a purine or a pyrimidine.
    """
    if nucleotide(modification.smiles).parent is None:
        return 0.0
    measured = _measured_descriptors(modification.molecule)
    between = np.linalg.norm(measured[:, None] - measured, axis=2)
    reach = np.sort(between)[:, 1].max()
    distance = np.linalg.norm(measured - _in_units(modification.smiles), axis=1).min()
    return float(np.exp(-(max(distance / reach - 1, 0) ** 2)))


def error_size(modification: Modification) -> float:
    """What the variance of a prediction's error is in proportion to.

    It is the `size` of a familiar structure, and the largest size for an unfamiliar one.
    """
    weight = familiarity(modification)
    return weight * size(modification) + (1 - weight) * _SIZES[1]


@cache
def _measured_descriptors(molecule: Molecule) -> Floats:
    pores = (pore for pore in CHEMISTRIES.values() if pore.molecule == molecule)
    structures = {one.modification.smiles for pore in pores for one in references(pore)}
    return np.array([_in_units(smiles) for smiles in {*structures, *CANONICAL_SMILES[molecule]}])


def _in_units(smiles: str) -> Floats:
    return np.array([getattr(describe(smiles), name) / unit for name, unit in _UNITS.items()])


def correlation(first: Modification, second: Modification) -> float:
    """Of the parts of two effects that descriptors miss. Only close relatives have much."""
    lengths = np.sqrt(shared_edits(first, first) * shared_edits(second, second))
    return 0.8 * (shared_edits(first, second) / lengths) ** 4 if lengths else 0.0


def predict_effect(
    modification: Modification,
    chemistry: Chemistry,
    known: Sequence[Reference],
    settings: Settings | None = None,
) -> Effect:
    """From the references of other modifications in the same pore."""
    weight = familiarity(modification)
    if len(known) < _LEAST_EXAMPLES:
        return Effect(weight * interpolated_blend(modification), np.zeros(chemistry.k), chemistry)
    molecule = modification.molecule
    settings = settings or SETTINGS[molecule]
    swaps = [
        Modification(base, molecule, parent, CANONICAL_SMILES[molecule][BASES.index(base)])
        for base, parent in map(tuple, _SWAPS)
    ]
    examples = [*swaps, *(reference.modification for reference in known), modification]
    covariances, log_prior = _regressions(examples, settings)

    blends: list[Floats] = [_one_hot(swap.name) - _one_hot(swap.parent) for swap in swaps]
    blends += [reference.effect.blend for reference in known]
    expected = settings.interpolation * np.array([interpolated_blend(one) for one in examples])
    missed = (blends - expected[:-1]) @ _AXES.T
    blend = expected[-1] + _average(_BLEND_UNIT**2 * covariances, log_prior, missed) @ _AXES

    without_swaps = covariances[:, len(swaps) :, len(swaps) :]
    offsets = np.array([reference.effect.offsets for reference in known])
    offsets = _average(_OFFSET_UNIT**2 * without_swaps, log_prior, offsets)
    return Effect(weight * blend, weight * offsets, known[0].effect.chemistry)


def _one_hot(base: str) -> Floats:
    return np.eye(4)[BASES.index(base)]


def _regressions(examples: Sequence[Modification], settings: Settings) -> tuple[Floats, Floats]:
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
    """For each column of `values`, the posterior mean of the last example, which has no row."""
    known, across = covariances[:, :-1, :-1], covariances[:, -1, :-1]
    solved = np.linalg.solve(known, values[None])
    log_weights = log_prior - np.linalg.slogdet(known)[1] / 2
    log_weights = log_weights[:, None] - (solved * values).sum(axis=1) / 2
    weights = np.exp(log_weights - log_weights.max(axis=0))
    return np.average(np.einsum("re,rec->rc", across, solved), axis=0, weights=weights)
