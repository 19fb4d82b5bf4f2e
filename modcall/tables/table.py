"""The k-mer table: the expected current of every k-mer, and how well it is known.

A k-mer is a row of codes, 5' to 3' (for RNA too). Codes 0 to 3 are A, C, G and T, and 4 + i is the
table's modification i. Currents are in pA.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from modcall.chemistry.bases import BASES, Codes
from modcall.chemistry.modifications import Modification
from modcall.chemistry.pores import Chemistry
from modcall.errors import UsageError
from modcall.tables.letters import spell, table_letters

if TYPE_CHECKING:
    import pandas as pd

Floats = NDArray[np.floating]

EFFECT_REACH = 16
FEATURES = ("level", "log_noise", "log_dwell")
_MOST_FRAME_ROWS = 5**9


def all_kmers(letters: int, k: int) -> Codes:
    """Every k-mer over the first `letters` codes, last place changing fastest."""
    return np.indices((letters,) * k, np.uint8).reshape(k, -1).T


def kmer_index(kmers: Codes, letters: int) -> NDArray[np.int64]:
    """The row of each k-mer in `all_kmers`."""
    index = np.zeros(len(kmers), np.int64)
    for column in kmers.T:
        index = index * letters + column
    return index


def unpack_kmers(rows: NDArray[np.integer], letters: int, k: int) -> Codes:
    """The k-mers that have these rows in `all_kmers`. It reverses `kmer_index`."""
    return np.stack(np.unravel_index(rows, (letters,) * k), axis=1).astype(np.uint8)


def rolling_kmers(bases: Codes, k: int) -> NDArray[np.int32]:
    """The row in `all_kmers(4, k)` of each k-mer of a sequence. An N is taken for a T."""
    codes, count = (bases & 3).astype(np.int32), len(bases) - k + 1
    rows = codes[:count].copy()
    for offset in range(1, k):
        rows <<= 2
        rows |= codes[offset : offset + count]
    return rows


def parent_codes(modifications: Sequence[Modification]) -> Codes:
    """For each code, the canonical base that it is or stands in for."""
    return np.array([0, 1, 2, 3, *(BASES.index(m.parent) for m in modifications)], np.uint8)


@dataclass(frozen=True)
class Levels:
    """The level, spread and uncertainty of some k-mers, with one value for each in every array."""

    level: Floats
    spread: Floats
    """How much the mean current varies from one observation of the k-mer to the next (SD)."""
    uncertainty: Floats
    """The SD of the table's error in the level or, for a modified k-mer, in its shift."""


@dataclass(frozen=True)
class Shifts:
    """What modifications in one window of a k-mer add to the unmodified k-mer.

    The arrays run over `all_kmers(letters, width)` and are zero where no letter is modified.
    """

    start: int
    width: int
    level: Floats
    spread: Floats
    uncertainty: Floats

    def rows(self, kmers: Codes, letters: int) -> NDArray[np.int64]:
        """The row of these arrays that applies to each whole k-mer."""
        return kmer_index(kmers[:, self.start : self.start + self.width], letters)


@dataclass(frozen=True)
class Effects:
    """What a modification does to the signal around it, whatever the sequence.

    Rows are the level (beyond its own k-mers), the log noise and the log dwell, in units of their
    usual SD. Column j is the k-mer whose central base lies `j - EFFECT_REACH` bases 3' of it.
    """

    mean: Floats
    uncertainty: Floats

    @classmethod
    def none(cls) -> "Effects":
        return cls(*np.zeros((2, 3, 2 * EFFECT_REACH)))


@dataclass(frozen=True)
class KmerTable:
    """A level, a spread and an uncertainty for every k-mer, modified or not.

    A modified k-mer's level is that of its unmodified parent plus a shift for each window. 5-mers
    and 6-mers have one window, so every k-mer has its own shift. 9-mers have two, so that their
    millions of modified k-mers need not be stored.
    """

    chemistry: Chemistry
    modifications: tuple[Modification, ...]
    canonical: Levels
    """The unmodified k-mers, in the order of `all_kmers(4, k)`."""
    noise_mean: Floats
    """For each unmodified k-mer, the mean SD of the samples within an event."""
    noise_sd: Floats
    """How much that SD varies from one event to the next (SD)."""
    shifts: tuple[Shifts, ...]
    """The shifts of each window of the k-mer. There are none if the table has no modification."""
    provenance: Mapping[str, str] = field(default_factory=dict)
    """How the table was made; written to its file and to `run.json`."""
    effects: tuple[Effects, ...] = ()
    """Each modification's effects on noise, dwell and distant levels; empty if they are unknown."""
    log_dwell: Floats | None = None
    """For each unmodified k-mer, the correction to the expected log dwell that a control gave."""

    @property
    def k(self) -> int:
        return self.chemistry.k

    @property
    def letters(self) -> int:
        return 4 + len(self.modifications)

    def parent_index(self, kmers: Codes) -> NDArray[np.int64]:
        """The row of each k-mer's parent: the k-mer with its modified bases made unmodified."""
        return kmer_index(parent_codes(self.modifications)[kmers], 4)

    def to_frame(self, kmers: Codes | None = None) -> "pd.DataFrame":
        """A pandas data frame of these k-mers, or of all: kmer, level, spread and uncertainty.

        Modifications are spelled with the letters that `attrs["letters"]` gives them.
        """
        import pandas as pd

        if kmers is None:
            if self.letters**self.k > _MOST_FRAME_ROWS:
                raise UsageError(
                    f"the table has {self.letters**self.k:,} k-mers; give those that you need"
                )
            kmers = all_kmers(self.letters, self.k)
        letters = table_letters(self.modifications)
        frame = pd.DataFrame({"kmer": spell(kmers, letters), **vars(self.lookup(kmers))})
        frame.attrs["letters"] = {m.name: letters[n] for n, m in enumerate(self.modifications)}
        return frame

    def lookup(self, kmers: Codes) -> Levels:
        parent = self.parent_index(kmers)
        level, spread = self.canonical.level[parent], self.canonical.spread[parent]
        variance = np.zeros(len(kmers))
        for window in self.shifts:
            row = window.rows(kmers, self.letters)
            level = level + window.level[row]
            spread = spread + window.spread[row]
            variance += window.uncertainty[row] ** 2
        modified = (kmers >= 4).any(axis=1)
        uncertainty = np.where(modified, np.sqrt(variance), self.canonical.uncertainty[parent])
        return Levels(level, spread, uncertainty)
