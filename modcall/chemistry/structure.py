"""Parsing a nucleotide's SMILES into a standard form, with its sugar and its parent base."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from rdkit import Chem, rdBase
from rdkit.Chem import rdMolDescriptors
from rdkit.Chem.MolStandardize import rdMolStandardize

from modcall.chemistry.pores import Molecule
from modcall.errors import UsageError

MAX_ATOMS = 100
"""The most atoms that a structure may have, not counting hydrogens."""
MAX_SMILES_LENGTH = 2000

ELEMENTS = ("B", "C", "N", "O", "F", "Si", "P", "S", "Cl", "Se", "Br", "I")

# Matches run O5', C5', C4', O4', C1', C2', C3', then the base's first atom.
_SUGAR = Chem.MolFromSmarts(
    "[OX2,OX1-]-[CX4!$(C(O)O)]-[CX4]1-[O,S]-[CX4](-[CX4]-[CX4]1)-!@[#6,#7;R]"
)
# Ring atoms in the order of their usual numbers, a purine's from 9 and a pyrimidine's from 1.
_PURINE = Chem.MolFromSmarts("*1~*~*~*2~*~*~*~*~*~1~2")
_PURINE_NUMBERS = (9, 8, 7, 5, 6, 1, 2, 3, 4)
_PYRIMIDINE = Chem.MolFromSmarts("*1~*~*~*~*~*~1")
_OXO = Chem.MolFromSmarts("[#6]=[OX1,SX1]")
_LACTAM = Chem.MolFromSmarts("[#7H1]~[#6]=[OX1,SX1]")
_IMINO = Chem.MolFromSmarts("[#6;R]=!@[#6,#7]")


class Atom(NamedTuple):
    """An atom other than hydrogen, located so that the atoms of two nucleotides can be compared."""

    site: int
    """The usual number of the base's nearest ring atom; 0 in the sugar and phosphate."""
    depth: int
    """The number of bonds from that ring atom; in the sugar and phosphate, from C1'."""
    element: str
    charge: int
    hydrogens: int
    is_acceptor: bool
    """Whether it accepts hydrogen bonds: any oxygen, or a nitrogen bonded to just two atoms."""


@dataclass(frozen=True)
class Nucleotide:
    """A parsed structure. All spellings, tautomers, stereoisomers, salts and phosphates of one
    nucleoside give equal objects."""

    smiles: str
    """The SMILES of the 5' monophosphate, from its free oxygen to C3'. The 3' oxygen is left out.
    """
    base: str
    """The SMILES of the base alone, which DNA and RNA share; `*` stands for the sugar."""
    parent: str | None
    """The base that it resembles, or None if it is shaped like neither a purine nor a pyrimidine.
    """
    molecule: Molecule | None
    """DNA or RNA, or None if the sugar is neither deoxyribose nor ribose, such as 2'-fluoro."""
    atoms: tuple[Atom, ...]
    log_p: float
    """Crippen's estimate of hydrophobicity."""
    refractivity: float
    """Crippen's molar refractivity, which measures polarisability."""


@dataclass(frozen=True)
class _Sugar:
    o5: int
    c5: int
    c4: int
    o4: int
    c1: int
    c2: int
    c3: int
    base: int


@cache
def parse_nucleotide(smiles: str) -> Nucleotide:
    """Read the SMILES of a nucleotide or nucleoside.

    The message of a `UsageError` is the end of a sentence that begins "the structure of NAME".
    """
    with rdBase.BlockLogs():
        mol = _standardise(_as_monophosphate(_read(smiles)))
    sugar = _find_sugar(mol)
    usual = _usual_ring_atoms(mol, sugar)
    ring = usual or _other_ring_atoms(mol, sugar)
    at_c2 = {atom.GetSymbol() for atom in _neighbours(mol, sugar.c2, (sugar.c1, sugar.c3))}
    base = Chem.FragmentOnBonds(
        mol, [mol.GetBondBetweenAtoms(sugar.c1, sugar.base).GetIdx()], dummyLabels=[(0, 0)]
    )
    pieces = zip(Chem.GetMolFrags(base), Chem.GetMolFrags(base, asMols=True), strict=True)
    log_p, refractivity = rdMolDescriptors.CalcCrippenDescriptors(mol)
    return Nucleotide(
        smiles=_chainable_smiles(mol, sugar),
        base=next(Chem.MolToSmiles(piece) for atoms, piece in pieces if sugar.base in atoms),
        parent=_parent(mol, usual) if usual else None,
        molecule="rna" if "O" in at_c2 else None if at_c2 else "dna",
        atoms=_located_atoms(mol, {0: sugar.c1, **ring}),
        log_p=round(log_p, 4),
        refractivity=round(refractivity, 4),
    )


def _read(smiles: str) -> Chem.Mol:
    if len(smiles) > MAX_SMILES_LENGTH:
        raise UsageError(f"is longer than {MAX_SMILES_LENGTH} characters")
    # RDKit would take whatever follows a space for the molecule's title.
    mol = Chem.MolFromSmiles(smiles) if smiles.isascii() and len(smiles.split()) == 1 else None
    if mol is None:
        raise UsageError("is not valid SMILES; check its rings, valences and shell quoting")
    if mol.GetNumHeavyAtoms() > MAX_ATOMS:
        raise UsageError(f"has more than {MAX_ATOMS} atoms, not counting hydrogens")
    if any(atom.GetNumRadicalElectrons() for atom in mol.GetAtoms()):
        raise UsageError("has an atom with an unfilled valence")
    if any(not bond.GetBondTypeAsDouble() for bond in mol.GetBonds()):
        raise UsageError("has a wildcard bond")
    Chem.RemoveStereochemistry(mol)
    for atom in mol.GetAtoms():
        atom.SetIsotope(0)
        atom.SetAtomMapNum(0)
    return Chem.RemoveHs(mol)


def _find_sugar(mol: Chem.Mol) -> _Sugar:
    sugars = [_Sugar(*match) for match in mol.GetSubstructMatches(_SUGAR)]
    if not sugars:
        raise UsageError(
            "has no ribose or deoxyribose that carries a base; give the whole nucleotide, "
            "such as OP(=O)(O)OCC1OC(N2C(=O)N=C(N)C(C)=C2)CC1"
        )
    if len({sugar.c1 for sugar in sugars}) > 1:
        raise UsageError("holds several nucleotides; give one")
    # A locked sugar has a second C-O arm at C4', which is part of a ring.
    return min(sugars, key=lambda sugar: mol.GetAtomWithIdx(sugar.o5).IsInRing())


def _neighbours(mol: Chem.Mol, index: int, but: Iterable[int] = ()) -> list[Chem.Atom]:
    return [atom for atom in mol.GetAtomWithIdx(index).GetNeighbors() if atom.GetIdx() not in but]


def _as_monophosphate(mol: Chem.Mol) -> Chem.Mol:
    """The nucleotide as it is in a strand: one 5' phosphate, no 3' group and no counter-ion."""
    sugar = _find_sugar(mol)
    edited = Chem.RWMol(mol)
    links = _neighbours(mol, sugar.o5, [sugar.c5])
    if any(atom.GetSymbol() != "P" for atom in links):
        raise UsageError("has a 5' group other than phosphate, so it cannot join a strand")
    at_c3 = _neighbours(mol, sugar.c3, (sugar.c2, sugar.c4))
    if any(atom.GetSymbol() != "O" for atom in at_c3):
        raise UsageError("has a 3' group other than oxygen, so it cannot join a strand")
    for atom in at_c3:
        edited.RemoveBond(sugar.c3, atom.GetIdx())
    edited.RemoveBond(sugar.c5, sugar.o5)
    is_thioate = any(atom.GetSymbol() == "S" for link in links for atom in link.GetNeighbors())
    edited.InsertMol(Chem.MolFromSmiles("OP(=S)(O)O" if is_thioate else "OP(=O)(O)O"))
    edited.AddBond(sugar.c5, mol.GetNumAtoms(), Chem.BondType.SINGLE)
    edited.GetAtomWithIdx(sugar.c3).SetNoImplicit(False)
    kept = next(atoms for atoms in Chem.GetMolFrags(edited) if sugar.c1 in atoms)
    return Chem.MolFromSmiles(Chem.MolFragmentToSmiles(edited, kept))


def _standardise(mol: Chem.Mol) -> Chem.Mol:
    """Convert to InChI and back, which removes differences of spelling, resonance form and
    tautomer, and then choose the amino-oxo tautomer."""
    if others := {atom.GetSymbol() for atom in mol.GetAtoms()} - set(ELEMENTS):
        raise UsageError(f"holds {min(others)}; its elements must be among {', '.join(ELEMENTS)}")
    uncharge = rdMolStandardize.Uncharger(force=True).uncharge
    plain = Chem.MolFromInchi(Chem.MolToInchi(uncharge(mol)))
    if plain is None or any(atom.GetNumRadicalElectrons() for atom in plain.GetAtoms()):
        raise UsageError("has bonds or charges that InChI cannot describe")
    tautomers = rdMolStandardize.TautomerEnumerator()
    tautomers.SetMaxTautomers(200)
    return tautomers.Canonicalize(uncharge(plain), _tautomer_score)


def _tautomer_score(mol: Chem.Mol) -> int:
    aromatic = sum(atom.GetIsAromatic() for atom in mol.GetAtoms())
    oxo, imino, lactam = (len(mol.GetSubstructMatches(group)) for group in (_OXO, _IMINO, _LACTAM))
    return aromatic + 8 * (oxo - imino) + lactam


def _chainable_smiles(mol: Chem.Mol, sugar: _Sugar) -> str:
    """SMILES that starts at a phosphate's OH and ends at C3'."""
    (phosphorus,) = _neighbours(mol, sugar.o5, [sugar.c5])
    arms = [atom for atom in phosphorus.GetNeighbors() if atom.GetIdx() != sugar.o5]
    first = max(arms, key=lambda atom: (atom.GetSymbol() == "O", atom.GetTotalNumHs())).GetIdx()
    ranks = Chem.CanonicalRankAtoms(mol)
    last = (sugar.o5, sugar.o4, sugar.c2, sugar.c3)
    others = sorted(set(range(mol.GetNumAtoms())) - {first, *last}, key=lambda atom: ranks[atom])
    ordered = Chem.RenumberAtoms(mol, [first, *others, *last])
    return Chem.MolToSmiles(ordered, canonical=False, rootedAtAtom=0)


def _usual_ring_atoms(mol: Chem.Mol, sugar: _Sugar) -> dict[int, int] | None:
    """The base's ring atoms by their usual numbers: nine for a purine, six for a pyrimidine."""
    for pattern, numbers in ((_PURINE, _PURINE_NUMBERS), (_PYRIMIDINE, range(1, 7))):
        matches = mol.GetSubstructMatches(pattern, uniquify=False)
        rings = [
            dict(zip(numbers, match, strict=True)) for match in matches if match[0] == sugar.base
        ]
        if rings:
            # A pyrimidine can be numbered both ways round; its position 2 carries the oxygen.
            return max(rings, key=lambda ring: sorted(_attached(mol, ring, 2)))
    return None


def _other_ring_atoms(mol: Chem.Mol, sugar: _Sugar) -> dict[int, int]:
    """The atoms of any other system of rings, numbered from 1 by their distance from the sugar."""
    atoms = [sugar.base]
    for index in atoms:
        bonds = (bond for bond in mol.GetAtomWithIdx(index).GetBonds() if bond.IsInRing())
        atoms += {bond.GetOtherAtomIdx(index) for bond in bonds} - {*atoms, sugar.c1}
    distances, ranks = Chem.GetDistanceMatrix(mol)[sugar.base], Chem.CanonicalRankAtoms(mol)
    return dict(enumerate(sorted(atoms, key=lambda atom: (distances[atom], ranks[atom])), 1))


def _attached(mol: Chem.Mol, ring: dict[int, int], number: int) -> set[str]:
    return {atom.GetSymbol() for atom in _neighbours(mol, ring[number], ring.values())}


def _parent(mol: Chem.Mol, ring: dict[int, int]) -> str:
    chalcogens = {"O", "S", "Se"}
    if len(ring) == 6:
        return "T" if _attached(mol, ring, 4) & chalcogens else "C"
    # Without a group at position 2, a 6-oxo purine is an inosine: it arises from A.
    return "G" if _attached(mol, ring, 6) & chalcogens and _attached(mol, ring, 2) else "A"


def _located_atoms(mol: Chem.Mol, sites: dict[int, int]) -> tuple[Atom, ...]:
    bonds = Chem.GetDistanceMatrix(mol).astype(int).tolist()
    atoms = []
    for atom in mol.GetAtoms():
        depth, site = min((bonds[atom.GetIdx()][index], site) for site, index in sites.items())
        element = atom.GetSymbol()
        is_acceptor = element == "O" or (element == "N" and atom.GetTotalDegree() == 2)
        kind = element, atom.GetFormalCharge(), atom.GetTotalNumHs(), is_acceptor
        atoms.append(Atom(site, depth, *kind))
    return tuple(sorted(atoms))
