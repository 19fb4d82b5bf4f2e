"""Numerical descriptors of nucleotides, and the similarities that follow from them.

The similarities express any nucleotide as a blend of the four bases.
`training/structure_kernel.py` fits their constants to those four and to ten unnatural bases. No
natural modification is used in that fit, although 5mC, 6mA and m6A were looked at when the form of
the kernel was chosen.
"""

from collections import Counter, defaultdict
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from modcall.chemistry.bases import BASES
from modcall.chemistry.modifications import CANONICAL_SMILES, Modification
from modcall.chemistry.pores import Molecule
from modcall.tables.table import Floats

if TYPE_CHECKING:
    from modcall.chemistry.structure import Atom, Nucleotide

_RADII = {
    **{"B": 2.13, "C": 1.7, "N": 1.55, "O": 1.52, "F": 1.47, "Si": 2.1},
    **{"P": 1.8, "S": 1.8, "Cl": 1.75, "Se": 1.9, "Br": 1.85, "I": 1.98},
}
"""Van der Waals radii, in angstroms."""
_BOND_OVERLAP, _HYDROGEN, _METHYLENE = 5.92, 1.32, 17.3
"""In cubic angstroms: the overlap of two bonded atoms, and the volumes that H and CH2 add."""
_FAMILIES = {"Cl": "halogen", "Br": "halogen", "I": "halogen", "Se": "S"}
_FLEXIBLE = 0.25
"""The weight of an atom outside the rigid base in the descriptors `bulk` and `donors`."""
_SENSITIVE_SITES = (0, 2)
"""The values of `Atom.site` for the sugar and the minor groove, where a change has about twice the
usual effect."""


class Descriptors(NamedTuple):
    """The descriptors of a whole nucleotide. Volumes are in units of one methylene group."""

    bulk: float
    """The volume, in which atoms outside the rigid base have less weight."""
    is_purine: float
    donors: float
    """The number of hydrogens on the base's nitrogen and oxygen atoms."""
    volume: float
    acceptors: float
    log_p: float
    refractivity: float
    charge: float
    minor_groove_oxygen: float


def nucleotide(smiles: str) -> "Nucleotide":
    # RDKit is slow to import, and loading a cached table does not need it.
    from modcall.chemistry.structure import parse_nucleotide

    return parse_nucleotide(smiles)


def parent_smiles(modification: Modification) -> str:
    return CANONICAL_SMILES[modification.molecule][BASES.index(modification.parent)]


@cache
def describe(smiles: str) -> Descriptors:
    whole = nucleotide(smiles)
    base = [atom for atom in whole.atoms if atom.site]
    return Descriptors(
        bulk=sum(_volume(atom) * (1 if _is_rigid(atom) else _FLEXIBLE) for atom in whole.atoms),
        is_purine=any(atom.site > 6 for atom in base),
        donors=sum(_donors(atom) * (1 if _is_rigid(atom) else _FLEXIBLE) for atom in base),
        volume=sum(map(_volume, whole.atoms)),
        acceptors=sum(atom.is_acceptor for atom in base),
        log_p=whole.log_p,
        refractivity=whole.refractivity,
        charge=sum(atom.charge for atom in whole.atoms),
        minor_groove_oxygen=any(atom[:3] == (2, 1, "O") for atom in base),
    )


def _is_rigid(atom: "Atom") -> bool:
    """Whether an atom is in the rings of the base, or is bonded directly to them."""
    return atom.site > 0 and atom.depth <= 1


def _volume(atom: "Atom") -> float:
    sphere = 4 / 3 * np.pi * _RADII[atom.element] ** 3
    return (sphere - _BOND_OVERLAP + _HYDROGEN * atom.hydrogens) / _METHYLENE


def _donors(atom: "Atom") -> int:
    return atom.hydrogens if atom.element in ("N", "O") else 0


def shared_edits(first: Modification, second: Modification) -> float:
    """The dot product of two modifications' changes to their parents, atom by atom.

    With itself it is the size of a modification; a methyl group on a ring carbon has size 1.
    """
    ours, theirs = _edits(first), _edits(second)
    return sum(ours[key] * theirs[key] for key in ours if key in theirs)


@cache
def _edits(modification: Modification) -> dict[object, float]:
    """What a modification changes in its parent, by location and property.

    Locations on a base are kept apart for each parent, so only modifications of one base share
    them.
    """
    edits: dict[object, float] = defaultdict(float)
    for sign, smiles in ((1, modification.smiles), (-1, parent_smiles(modification))):
        for atom in nucleotide(smiles).atoms:
            location = (modification.parent if atom.site else "sugar", atom.site, atom.depth)
            weight = 2.0 if atom.site in _SENSITIVE_SITES else 1
            weight *= 0.7 if atom.site and not _is_rigid(atom) else 1
            properties = {
                "volume": 0.75 * _volume(atom),
                "donors": 0.4 * _donors(atom),
                "acceptors": 0.55 * atom.is_acceptor,
                _FAMILIES.get(atom.element, atom.element): 0.6,
            }
            for name, value in properties.items():
                edits[location, name] += sign * weight * value
            edits["charge"] += sign * 2.2 * atom.charge
    return dict(edits)


def is_same_change(first: Modification, second: Modification) -> bool:
    """Whether two modifications change the same base in the same way, as 6mA and m6A do."""
    return first.parent == second.parent and _changed_atoms(first) == _changed_atoms(second)


def _changed_atoms(modification: Modification) -> Counter[tuple[int, int, str, int]]:
    """The site, depth, element and charge of the atoms that are gained and lost."""
    atoms = Counter(atom[:4] for atom in nucleotide(modification.smiles).atoms)
    atoms.subtract(atom[:4] for atom in nucleotide(parent_smiles(modification)).atoms)
    return atoms


SCALES = np.array([0.33, 0.38, 0.25])
"""The inverse length scale of the kernel for each of the three `coordinates`."""
UNEXPLAINED = 0.40
"""The variance of a base's effect that its coordinates do not explain, relative to what they do."""


def coordinates(smiles: str) -> Floats:
    found = describe(smiles)
    return np.array([found.bulk, found.is_purine, found.donors])


def kernel(first: Floats, second: Floats, scales: Floats = SCALES) -> Floats:
    """The Gaussian kernel between two sets of coordinates, plus a constant that frees the mean."""
    return 100 + np.exp(-(((first[:, None] - second) * scales) ** 2).sum(axis=2) / 2)


def _regress(known: Floats, wanted: Floats) -> Floats:
    """For each wanted nucleotide, weights on the levels of the known ones."""
    covariance = kernel(known, known) + UNEXPLAINED * np.eye(len(known))
    weights = np.linalg.solve(covariance, kernel(known, wanted)).T
    return weights / weights.sum(axis=1, keepdims=True)


def _canonical(molecule: Molecule) -> Floats:
    return np.array([coordinates(smiles) for smiles in CANONICAL_SMILES[molecule]])


def interpolated_blend(modification: Modification) -> Floats:
    """Weights on the levels of A, C, G and T whose weighted sum predicts a modification's shift.

    The weights are the kernel's prediction for the modified base less that for its parent, so a
    small change of structure gives a small shift.
    """
    known = _canonical(modification.molecule)
    ends = np.array([coordinates(modification.smiles), known[BASES.index(modification.parent)]])
    modified, parent = _regress(known, ends)
    return modified - parent


def stand_ins(molecule: Molecule, is_seen: NDArray[np.bool_]) -> Floats:
    """For each base, the weights that predict its levels from those of the seen bases."""
    weights = np.eye(4)
    if not is_seen.all():
        bases = _canonical(molecule)
        weights[~is_seen] = _regress(bases[is_seen], bases[~is_seen]) @ weights[is_seen]
    return weights
