"""How table files spell k-mers."""

from collections.abc import Iterator, Sequence

import numpy as np

from modcall.chemistry.bases import BASES, Codes
from modcall.chemistry.modifications import Modification

SOLE_LETTER = "M"
"""nanopolish's letter for the one modification of a table, whichever it is."""
USUAL_LETTERS = {"5mC": "E", "5hmC": "O", "6mA": "I", "m6A": "F", "BrdU": "J"}
"""The letters that signalAlign uses for these modifications."""
_SPARE_LETTERS = "EFIJLOPQZ"
"""The capitals that are neither a base, an ambiguity code nor X."""

_BATCH_ROWS = 50_000


def distinct_letters(modifications: Sequence[Modification]) -> str:
    """A letter for each modification: its usual one, or else one that is free."""
    usual = [USUAL_LETTERS.get(modification.name) for modification in modifications]
    spare = (letter for letter in _SPARE_LETTERS if letter not in usual)
    return "".join(letter or next(spare) for letter in usual)


def table_letters(modifications: Sequence[Modification]) -> str:
    """The letters of the modifications in the tables that modcall writes."""
    return SOLE_LETTER if len(modifications) == 1 else distinct_letters(modifications)


def kmers_alphabetically(letters: str, k: int) -> Iterator[Codes]:
    """Every k-mer over the bases and `letters`, in batches, sorted by its spelling."""
    codes = np.argsort(list(BASES + letters)).astype(np.uint8)
    count = len(codes) ** k
    for start in range(0, count, _BATCH_ROWS):
        rows = np.arange(start, min(start + _BATCH_ROWS, count))
        yield codes[np.column_stack(np.unravel_index(rows, (len(codes),) * k))]


def spell(kmers: Codes, letters: str) -> list[str]:
    """K-mers as text; `letters` has one letter for each modification."""
    characters = np.array(list(BASES + letters))[kmers]
    return np.ascontiguousarray(characters).view(f"U{kmers.shape[1]}").ravel().tolist()
