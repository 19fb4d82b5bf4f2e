"""The built-in modifications, and the parsing of `--mod`.

RDKit is imported only for a structure that the user gives as SMILES.
"""

import re
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, get_args

from modcall.chemistry.bases import BASES
from modcall.chemistry.pores import Molecule
from modcall.errors import UsageError

DEFAULT_MODIFICATION = "5mC"
MAX_MODIFICATIONS = 6
"""The most that one table can hold. With the four bases, six make a million 6-mers."""

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.+-]{0,31}")
_FIRST_PRIVATE_CODE = 10**9
"""Codes that modcall makes up lie between this and twice this: far above any ChEBI number, but
still within a signed 32-bit integer."""


class SamCode(NamedTuple):
    """A modified base of the SAMtags specification. Its letter and ChEBI number mean the same."""

    name: str
    letter: str | None
    chebi: str
    base: str
    """The SMILES of the base, spelled as `parse_nucleotide` spells it."""


SAM_CODES = (
    SamCode("5mC", "m", "27551", "n2cc(C)c(N)nc2=O"),
    SamCode("5hmC", "h", "76792", "n2cc(CO)c(N)nc2=O"),
    SamCode("5fC", "f", "76794", "n2cc(C=O)c(N)nc2=O"),
    SamCode("5caC", "c", "76793", "n2cc(C(=O)O)c(N)nc2=O"),
    SamCode("5hmU", "g", "16964", "n2cc(CO)c(=O)[nH]c2=O"),
    SamCode("5fU", "e", "80961", "n2cc(C=O)c(=O)[nH]c2=O"),
    SamCode("5caU", "b", "17477", "n2cc(C(=O)O)c(=O)[nH]c2=O"),
    SamCode("6mA", "a", "28871", "n2cnc3c(NC)ncnc32"),
    SamCode("8-oxoG", "o", "44605", "n2c(=O)[nH]c3c(=O)[nH]c(N)nc32"),
    SamCode("xanthosine", "n", "18107", "n2cnc3c(=O)[nH]c(=O)[nH]c32"),
    SamCode("4mC", None, "21839", "n2ccc(NC)nc2=O"),
    SamCode("dU", None, "16450", "n2ccc(=O)[nH]c2=O"),
)


@dataclass(frozen=True)
class Modification:
    """A modified nucleotide of DNA or of RNA."""

    name: str
    molecule: Molecule
    parent: str
    """The base that it stands in for: A, C, G or T (also in RNA)."""
    smiles: str
    """The nucleotide's structure, in the one spelling that `parse_nucleotide` gives it. It starts
    at the phosphate and ends at C3', so that joining such strings gives the SMILES of a strand."""
    code: str | None = None
    """Its SAM code: a letter or a ChEBI number."""
    motif: str | None = None
    """The motif in which it is usually found, written as for `--motif`."""

    def __post_init__(self) -> None:
        # The code is looked up here, so that a table that was stored without one gains it too.
        if self.code is None:
            object.__setattr__(self, "code", _CODE_OF_SMILES.get(self.smiles))

    @property
    def bed_code(self) -> str:
        """Its code in bedMethyl, where modkit reads only one letter or a 32-bit number.

        Without a SAM code it is a number derived from the structure, so that two such
        modifications stay apart and each has the same code in every run.
        """
        private = _FIRST_PRIVATE_CODE + zlib.crc32(self.smiles.encode()) % _FIRST_PRIVATE_CODE
        return self.code or str(private)


def _nucleotide(base: str, molecule: Molecule) -> str:
    return f"OP(=O)(O)OCC1OC({base}){'C(O)' if molecule == 'rna' else 'C'}C1"


_CODE_OF_SMILES = {
    _nucleotide(known.base, molecule): known.letter or known.chebi
    for known in SAM_CODES
    for molecule in get_args(Molecule)
}


def _built_in(
    name: str,
    molecule: Molecule,
    parent: str,
    base: str,
    code: str | None,
    motif: str | None = None,
) -> Modification:
    return Modification(name, molecule, parent, _nucleotide(base, molecule), code, motif)


def _ribose_methylated(name: str, parent: str, base: str, code: str) -> Modification:
    return Modification(name, "rna", parent, f"OP(=O)(O)OCC1OC({base})C(OC)C1", code)


_ADENINE = "N3C=NC2=C(N)N=CN=C23"
_CYTOSINE = "N2C(=O)N=C(N)C=C2"
_GUANINE = "N2C=NC3=C2N=C(N)NC3=O"
_THYMINE = "N2C(=O)NC(=O)C(C)=C2"
_URACIL = "N2C(=O)NC(=O)C=C2"

CANONICAL_SMILES: dict[Molecule, tuple[str, ...]] = {
    "dna": tuple(_nucleotide(base, "dna") for base in (_ADENINE, _CYTOSINE, _GUANINE, _THYMINE)),
    "rna": tuple(_nucleotide(base, "rna") for base in (_ADENINE, _CYTOSINE, _GUANINE, _URACIL)),
}
"""The unmodified nucleotides A, C, G and T (or U), in the order of their codes."""

MODIFICATIONS = (
    _built_in("5mC", "dna", "C", "N2C(=O)N=C(N)C(C)=C2", "m", "CG"),
    _built_in("5hmC", "dna", "C", "N2C(=O)N=C(N)C(CO)=C2", "h", "CG"),
    _built_in("5fC", "dna", "C", "N2C(=O)N=C(N)C(C=O)=C2", "f", "CG"),
    _built_in("5caC", "dna", "C", "N2C(=O)N=C(N)C(C(=O)O)=C2", "c", "CG"),
    _built_in("4mC", "dna", "C", "N2C(=O)N=C(NC)C=C2", "21839"),
    _built_in("6mA", "dna", "A", "N3C=NC2=C(NC)N=CN=C23", "a"),
    _built_in("8-oxoG", "dna", "G", "N2C(=O)NC3=C2N=C(N)NC3=O", "o"),
    _built_in("BrdU", "dna", "T", "N2C(=O)NC(=O)C(Br)=C2", "472552"),
    _built_in("EdU", "dna", "T", "N2C(=O)NC(=O)C(C#C)=C2", None),
    _built_in("inosine", "dna", "A", "N2C=NC3=C2N=CNC3=O", "17596"),
    _built_in("5hmU", "dna", "T", "n2cc(CO)c(=O)[nH]c2=O", "g"),
    _built_in("dU", "dna", "T", "n2ccc(=O)[nH]c2=O", "16450"),
    _built_in("IdU", "dna", "T", "n2cc(I)c(=O)[nH]c2=O", None),
    _built_in("CldU", "dna", "T", "n2cc(Cl)c(=O)[nH]c2=O", None),
    _built_in("m6A", "rna", "A", "N3C=NC2=C(NC)N=CN=C23", "a"),
    _built_in("m2G", "rna", "G", "N2C=NC3=C2N=C(NC)NC3=O", "19702"),
    _built_in("m5C", "rna", "C", "N2C(=O)N=C(N)C(C)=C2", "m"),
    _built_in("m7G", "rna", "G", "N2C=[N+](C)C3=C2N=C(N)NC3=O", "20794"),
    _built_in("pseudouridine", "rna", "T", "C2C(=O)NC(=O)NC=2", "17802"),
    _built_in("inosine", "rna", "A", "N2C=NC3=C2N=CNC3=O", "17596"),
    _built_in("m1A", "rna", "A", "n2cnc3c(=N)n(C)cnc32", "16020"),
    _built_in("ac4C", "rna", "C", "n2ccc(NC(C)=O)nc2=O", "70989"),
    _built_in("m1psi", "rna", "T", "c2cn(C)c(=O)[nH]c2=O", None),
    _built_in("5moU", "rna", "T", "n2cc(OC)c(=O)[nH]c2=O", None),
    _built_in("4sU", "rna", "T", "n2ccc(=S)[nH]c2=O", None),
    _ribose_methylated("Am", "A", "n2cnc3c(N)ncnc32", "69426"),
    _ribose_methylated("Cm", "C", "n2ccc(N)nc2=O", "19228"),
    _ribose_methylated("Gm", "G", "n2cnc3c(=O)[nH]c(N)nc32", "19229"),
    _ribose_methylated("Um", "T", "n2ccc(=O)[nH]c2=O", "19227"),
)
"""The built-in modifications. Among those of one base, the commonest comes first. Spell a new entry
as `parse_nucleotide` does, so that it matches the tables that users have made from its SMILES."""
_CODE_OF_SMILES |= {known.smiles: known.code for known in MODIFICATIONS if known.code}

_SYNONYMS = (
    {"5mc", "m5c"},
    {"6ma", "m6a"},
    {"4mc", "m4c"},
    {"2mg", "m2g"},
    {"7mg", "m7g"},
    {"8-oxog", "8oxog"},
    {"pseudouridine", "psi", "pseu"},
    {"m1psi", "m1ψ", "m1y", "n1-methylpseudouridine"},
    {"m1a", "1ma"},
    {"5mou", "mo5u"},
    {"4su", "s4u"},
    {"5hmu", "hm5u"},
)


def get_modification(spec: str, molecule: Molecule) -> Modification:
    """The modification that `--mod NAME`, `NAME=SMILES` or `NAME:BASE=SMILES` asks for."""
    name, has_structure, smiles = (part.strip() for part in spec.partition("="))
    if has_structure:
        name, has_parent, parent = (part.strip() for part in name.partition(":"))
        if has_parent and parent.upper() not in {*BASES, "U"}:
            raise UsageError(f"the base that {name[:40]} stands for must be A, C, G, T or U")
        return _from_structure(name, parent.upper().replace("U", "T"), smiles, molecule)
    named = _named(name)
    for modification in named:
        if modification.molecule == molecule:
            return modification
    if named:
        raise UsageError(
            f"{named[0].name} is built in for {named[0].molecule.upper()}, but the chemistry reads "
            f"{molecule.upper()}; choose another --chemistry, or give NAME=SMILES"
        )
    raise UsageError(
        f"unknown modification {name!r}; `modcall list` shows those built in, "
        "and NAME=SMILES gives any other"
    )


def get_modifications(
    specs: Sequence[str | Modification] | None, molecule: Molecule
) -> tuple[Modification, ...]:
    """The modifications of one table, in the order given; 5mC if none is."""
    if isinstance(specs, str):
        specs = [specs]
    found = tuple(
        dict.fromkeys(
            get_modification(spec, molecule) if isinstance(spec, str) else spec
            for spec in specs or [DEFAULT_MODIFICATION]
        )
    )
    if len(found) > MAX_MODIFICATIONS:
        raise UsageError(
            f"a table holds at most {MAX_MODIFICATIONS} modifications; "
            "call the others in a second run"
        )
    for index, second in enumerate(found):
        for first in found[:index]:
            if first.smiles == second.smiles:
                raise UsageError(
                    f"{first.name} and {second.name} are the same structure; leave one out"
                )
            if first.name.lower() == second.name.lower():
                raise UsageError(
                    f"two different structures are both named {first.name}; rename one"
                )
    return found


def _named(name: str) -> list[Modification]:
    spellings = next((names for names in _SYNONYMS if name.lower() in names), {name.lower()})
    return [known for known in MODIFICATIONS if known.name.lower() in spellings]


def _from_structure(name: str, parent: str, smiles: str, molecule: Molecule) -> Modification:
    from modcall.chemistry.structure import parse_nucleotide

    if not _NAME.fullmatch(name) or name.upper() in {*BASES, "U", "N"}:
        raise UsageError(
            f"{name[:40]!r} cannot name a modification: write NAME=SMILES, where NAME is not a "
            "plain base and has up to 32 letters, digits and _ . + -"
        )
    try:
        nucleotide = parse_nucleotide(smiles)
    except UsageError as error:
        raise UsageError(f"the structure of {name} {error}; check its SMILES") from error
    if nucleotide.molecule not in (molecule, None):
        sugar = "ribose (RNA)" if nucleotide.molecule == "rna" else "deoxyribose (DNA)"
        raise UsageError(
            f"the sugar of {name} is {sugar}, but the chemistry reads {molecule.upper()}; "
            "change the structure or --chemistry"
        )
    if any(nucleotide == parse_nucleotide(plain) for plain in CANONICAL_SMILES[molecule]):
        raise UsageError(
            f"the structure of {name} is an unmodified nucleotide; "
            "give the SMILES of the modified one"
        )
    same = [known for known in MODIFICATIONS if parse_nucleotide(known.smiles) == nucleotide]
    namesakes = [known for known in _named(name) if known.molecule == molecule]
    if namesakes and namesakes != same:
        raise UsageError(f"{name} is built in with another structure; choose another name")
    if same and parent not in ("", same[0].parent):
        raise UsageError(
            f"{name} is {same[0].name}, whose code and measurements are those of a modified "
            f"{same[0].parent}; leave out :{parent}"
        )
    if same:
        return replace(same[0], name=name)
    if not (parent := parent or nucleotide.parent or ""):
        raise UsageError(
            f"the base of {name} is shaped like neither a purine nor a pyrimidine; name the base "
            f"that stands for it in the reference, as in {name}:T=SMILES"
        )
    return Modification(name, molecule, parent, nucleotide.smiles)
