"""Sequence motifs in IUPAC letters, such as CG or CCWGG:1."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray

from modcall.chemistry.bases import BASES, Codes, encode
from modcall.errors import UsageError

IUPAC = {
    **{base: base for base in BASES},
    **{"R": "AG", "Y": "CT", "S": "CG", "W": "AT", "K": "GT", "M": "AC"},
    **{"B": "CGT", "D": "AGT", "H": "ACT", "V": "ACG", "N": "ACGT"},
}
_SPELLING = re.compile(rf"([{''.join(IUPAC)}]{{1,64}})(?::([0-9]{{1,3}}))?")


@dataclass(frozen=True)
class Motif:
    """A pattern, 5' to 3', and the place in it (from 0) of the base that may be modified."""

    pattern: str
    offset: int

    def __str__(self) -> str:
        return f"{self.pattern}:{self.offset}"

    @property
    def base(self) -> str:
        return self.pattern[self.offset]

    def find(self, bases: Codes) -> NDArray[np.bool_]:
        """True at the modifiable base of each match on this strand. An N matches nothing."""
        found = np.zeros(len(bases), np.bool_)
        starts = len(bases) - len(self.pattern) + 1
        if starts > 0:
            matches = found[self.offset : self.offset + starts]
            matches[:] = True
            for place, letter in enumerate(self.pattern):
                matches &= is_any_of(bases[place : place + starts], IUPAC[letter])
        return found


def parse_motif(text: str, parents: Collection[str] = BASES) -> Motif:
    """Read `PATTERN[:OFFSET]`, whose modified base must be one of `parents`.

    The offset may be left out if only one letter of the pattern is such a base.
    """
    spelled = _SPELLING.fullmatch(text.strip().upper().replace("U", "T").replace("CPG", "CG"))
    if not spelled:
        raise UsageError(f"cannot read the motif {text!r}; write IUPAC letters, as in CCWGG:1")
    pattern, offset = spelled.groups()
    places = [place for place, letter in enumerate(pattern) if letter in parents]
    wanted = " or ".join(sorted(set(parents)))
    if not places:
        raise UsageError(
            f"the motif {text} has no {wanted}, the base that --mod modifies; "
            "change --motif or --mod"
        )
    choices = " or ".join(f"{pattern}:{place}" for place in places)
    if offset is None and len(places) > 1:
        raise UsageError(f"say which base of the motif {text} is modified: {choices}")
    if offset is not None and int(offset) not in places:
        raise UsageError(f"the offset of {text} is not on {wanted}; it counts from 0: {choices}")
    return Motif(pattern, places[0] if offset is None else int(offset))


def is_any_of(bases: Codes, letters: str) -> NDArray[np.bool_]:
    """Whether each base is one of these letters."""
    first, *others = _codes(letters)
    found = bases == first
    for code in others:
        found |= bases == code
    return found


@cache
def _codes(letters: str) -> list[int]:
    return encode(letters).tolist()
