"""A nucleotide as a blend of the four bases, by a kernel over their descriptors.

`benchmarks/structure_kernel.py` fits its constants to the four bases and ten unnatural ones, and
to no natural modification, though 5mC, 6mA and m6A were in view when its form was chosen.
"""

import numpy as np
from numpy.typing import NDArray

from modcall.chemistry.bases import BASES
from modcall.chemistry.modifications import CANONICAL_SMILES, Modification
from modcall.chemistry.pores import Molecule
from modcall.predict.descriptors import describe
from modcall.tables.table import Floats

SCALES = np.array([0.33, 0.38, 0.25])
"""How far apart one unit of each coordinate sets two nucleotides."""
UNEXPLAINED = 0.40
"""The variance of a base's effect that its coordinates miss, against 1 that they explain."""


def coordinates(smiles: str) -> Floats:
    found = describe(smiles)
    return np.array([found.bulk, found.is_purine, found.donors])


def kernel(first: Floats, second: Floats, scales: Floats = SCALES) -> Floats:
    """Between two sets of coordinates. The constant leaves the mean over bases free."""
    return 100 + np.exp(-(((first[:, None] - second) * scales) ** 2).sum(axis=2) / 2)


def _regress(known: Floats, wanted: Floats) -> Floats:
    """For each wanted nucleotide, weights on the levels of the known ones."""
    covariance = kernel(known, known) + UNEXPLAINED * np.eye(len(known))
    weights = np.linalg.solve(covariance, kernel(known, wanted)).T
    return weights / weights.sum(axis=1, keepdims=True)


def _canonical(molecule: Molecule) -> Floats:
    return np.array([coordinates(smiles) for smiles in CANONICAL_SMILES[molecule]])


def interpolated_blend(modification: Modification) -> Floats:
    """Weights on the levels of A, C, G and T that add up to a shift, from those four alone.

    What the coordinates miss in the parent is kept, so a small change gives a small shift.
    """
    known = _canonical(modification.molecule)
    ends = np.array([coordinates(modification.smiles), known[BASES.index(modification.parent)]])
    modified, parent = _regress(known, ends)
    return modified - parent


def stand_ins(molecule: Molecule, is_seen: NDArray[np.bool_]) -> Floats:
    """For each canonical base, weights on the levels of those that were seen."""
    weights = np.eye(4)
    if not is_seen.all():
        bases = _canonical(molecule)
        weights[~is_seen] = _regress(bases[is_seen], bases[~is_seen]) @ weights[is_seen]
    return weights
