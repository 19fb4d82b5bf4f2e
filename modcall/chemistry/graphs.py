"""K-mers as molecules and as padded graphs (Ding et al. 2021, Tables 1 and 2).

The network convolves along the list of atoms, so their order matters. Every nucleotide is put in
the order of the paper's Table 1, however its SMILES is spelled.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray
from rdkit import Chem

from modcall.chemistry.bases import BASES, Codes
from modcall.chemistry.modifications import CANONICAL_SMILES, Modification
from modcall.chemistry.pores import Molecule
from modcall.errors import ModcallError

ELEMENTS = ("C", "N", "O", "P")
FEATURES = (*ELEMENTS, "degree", "implicit valence", "hydrogens", "aromatic")
NO_ATOM = -1

# Each SMARTS pattern goes round a base's rings in the same direction as the paper's Table 1.
_RING_WALKS = {
    "A": "*2~*~*~*3~*~*~*~*~*~2~3",
    "G": "*2~*~*~*3~*~2~*~*~*~*~3",
    "C": "*2~*~*~*~*~*~2",
    "T": "*2~*~*~*~*~*~2",
}
_SKELETON = "[D1]~P(~*)(~*)~*~[#6]~[#6]1~*~[#6](~{base})~[#6]~[#6]~1"
_BASE_START = 9
LETTERS: dict[Molecule, str] = {"dna": BASES, "rna": "ACGU"}


@dataclass(frozen=True)
class Residue:
    """One nucleotide of a chain. Atom 0 is the oxygen that joins it to the nucleotide before."""

    structure: Chem.Mol
    tail: int
    """The number of the 3' carbon, which joins it to the next nucleotide."""
    base: range
    """The numbers of the atoms of its base."""

    def __len__(self) -> int:
        return self.structure.GetNumAtoms()


@dataclass(frozen=True)
class Graphs:
    """K-mers as arrays of shape (k-mers, atoms, ...). Padding atoms have no feature or bond."""

    features: NDArray[np.uint8]
    neighbours: NDArray[np.int16]
    """The atoms that each atom is bonded to, padded with `NO_ATOM`."""
    positions: NDArray[np.int16]
    """The nucleotide that each atom is in; k for the closing hydroxyl and the padding."""
    offsets: NDArray[np.int16]
    """Each atom's number within its nucleotide."""

    def adjacency(self) -> NDArray[np.bool_]:
        """The paper's matrices A, of shape (k-mers, atoms, atoms)."""
        return (self.neighbours[..., None] == np.arange(self.neighbours.shape[1])).any(axis=2)


def alphabet(molecule: Molecule, modifications: Sequence[Modification] = ()) -> list[Residue]:
    """A table's nucleotides in the order of their codes: A, C, G, T, then the modifications."""
    return [
        *map(_residue, CANONICAL_SMILES[molecule], BASES),
        *(_residue(m.smiles, m.parent) for m in modifications),
    ]


def most_atoms(nucleotides: Sequence[Residue], k: int) -> int:
    """The atom count of the largest k-mer: 133 for unmodified DNA 6-mers, 116 for RNA 5-mers."""
    return k * max(map(len, nucleotides)) + 1


def kmer_molecule(chain: Sequence[Residue]) -> Chem.Mol:
    """Join nucleotides 5' to 3' and close the chain with a hydroxyl."""
    molecule = Chem.RWMol()
    tail = None
    for nucleotide in (*chain, Residue(Chem.MolFromSmiles("O"), 0, range(0))):
        head = molecule.GetNumAtoms()
        molecule.InsertMol(nucleotide.structure)
        if tail is not None:
            molecule.AddBond(tail, head, Chem.BondType.SINGLE)
        tail = head + nucleotide.tail
    Chem.SanitizeMol(molecule)
    return molecule.GetMol()


def atom_features(molecule: Chem.Mol) -> NDArray[np.uint8]:
    """The paper's matrix X. An element outside `ELEMENTS` is zero in all four of their columns."""
    return np.array(
        [
            [
                *(atom.GetSymbol() == element for element in ELEMENTS),
                atom.GetDegree(),
                atom.GetNumImplicitHs(),
                atom.GetTotalNumHs(),
                atom.GetIsAromatic(),
            ]
            for atom in molecule.GetAtoms()
        ],
        np.uint8,
    )


def kmer_graphs(kmers: Codes, nucleotides: Sequence[Residue], atoms: int) -> Graphs:
    """The graph of each k-mer's `kmer_molecule`, padded to `atoms`.

    Each nucleotide goes through RDKit once, and its rows are then copied into every k-mer.
    """
    count, k = kmers.shape
    dimers = [kmer_molecule([nucleotide] * 2) for nucleotide in nucleotides]
    valence = max(atom.GetDegree() for dimer in dimers for atom in dimer.GetAtoms())
    features = np.zeros((count, atoms, len(FEATURES)), np.uint8)
    neighbours = np.full((count, atoms, valence), NO_ATOM, np.int16)
    sizes = np.array([len(nucleotide) for nucleotide in nucleotides])[kmers]
    heads = np.column_stack([np.zeros(count, int), sizes.cumsum(axis=1)])

    for code, (nucleotide, dimer) in enumerate(zip(nucleotides, dimers, strict=True)):
        size = len(nucleotide)
        dimer_features = atom_features(dimer)
        bonds = _neighbour_lists(nucleotide.structure, valence)
        for position in range(k):
            rows = np.flatnonzero(kmers[:, position] == code)
            head = heads[rows, position, None]
            own = rows[:, None], head + np.arange(size)
            features[own] = dimer_features[size:-1] if position else dimer_features[:size]
            neighbours[own] = np.where(bonds == NO_ATOM, NO_ATOM, bonds + head[..., None])
    every = np.arange(count)
    features[every, heads[:, k]] = atom_features(dimers[0])[-1]

    # Both atoms of a link have a bond to spare, so their last slots are free.
    tails = heads[:, :k] + np.array([nucleotide.tail for nucleotide in nucleotides])[kmers]
    neighbours[every[:, None], tails, -1] = heads[:, 1:]
    neighbours[every[:, None], heads[:, 1:], -1] = tails

    positions = (np.arange(atoms)[:, None] >= heads[:, None, 1:]).sum(axis=2, dtype=np.int16)
    offsets = np.arange(atoms) - np.take_along_axis(heads, positions, axis=1)
    return Graphs(features, neighbours, positions, offsets.astype(np.int16))


def _neighbour_lists(molecule: Chem.Mol, width: int) -> NDArray[np.int16]:
    lists = np.full((molecule.GetNumAtoms(), width), NO_ATOM, np.int16)
    for atom in molecule.GetAtoms():
        lists[atom.GetIdx(), : atom.GetDegree()] = [n.GetIdx() for n in atom.GetNeighbors()]
    return lists


@cache
def _residue(smiles: str, parent: str) -> Residue:
    """Order the atoms as the parent's are, with each side group after the atom that bears it."""
    # Canonical SMILES has one atom order, and one way of writing hydrogens, for each structure.
    structure = Chem.MolFromSmiles(Chem.CanonSmiles(smiles, useChiral=False))
    skeleton = _find_skeleton(structure, parent)
    seen = set(skeleton)
    order = [
        index for atom in skeleton for index in _with_branches(structure.GetAtomWithIdx(atom), seen)
    ]
    base, c2, c3 = (order.index(skeleton[position]) for position in (_BASE_START, -2, -1))
    return Residue(Chem.RenumberAtoms(structure, order), c3, range(base, c2))


def _find_skeleton(structure: Chem.Mol, parent: str) -> tuple[int, ...]:
    """The atoms of the backbone and the base's rings, matched to be most like the parent's."""
    model = Chem.MolFromSmiles(CANONICAL_SMILES["dna"][BASES.index(parent)])
    for base in (_RING_WALKS[parent], "*"):
        query = Chem.MolFromSmarts(_SKELETON.format(base=base))
        expected = _describe(model, min(model.GetSubstructMatches(query, uniquify=False)))
        matches = sorted(structure.GetSubstructMatches(query, uniquify=False))
        if matches:
            return max(matches, key=lambda match: len(_describe(structure, match) & expected))
    raise ModcallError(
        f"{Chem.MolToSmiles(structure)} has no sugar with a 5' phosphate; give a nucleotide"
    )


def _describe(molecule: Chem.Mol, match: Sequence[int]) -> set[tuple[int, str, object]]:
    """Each matched atom's element, hydrogens and side groups, for comparing two matches."""
    atoms = [molecule.GetAtomWithIdx(index) for index in match]
    return {
        (position, *fact)
        for position, atom in enumerate(atoms)
        for fact in (
            ("element", atom.GetSymbol()),
            ("hydrogens", atom.GetTotalNumHs()),
            *(("bears", n.GetSymbol()) for n in atom.GetNeighbors() if n.GetIdx() not in match),
        )
    }


def _with_branches(atom: Chem.Atom, seen: set[int]) -> Iterator[int]:
    yield atom.GetIdx()
    for neighbour in sorted(atom.GetNeighbors(), key=Chem.Atom.GetIdx):
        if neighbour.GetIdx() not in seen:
            seen.add(neighbour.GetIdx())
            yield from _with_branches(neighbour, seen)
