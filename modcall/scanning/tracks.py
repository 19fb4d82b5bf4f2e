"""The differences at many positions, end to end, and their mean around a pattern's sites."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from modcall.chemistry.bases import BASES, Codes
from modcall.chemistry.motifs import IUPAC, Motif
from modcall.kernels import Indices, Integers, Singles, lean_kernel
from modcall.model.shifts import ERRORS, LEVEL, MISFIT, NOISE, Calibration, Footprint
from modcall.scanning.pileup import PAD, ScanEvidence, ScanWindow

Pattern = Mapping[int, int]
"""For each offset from a site, the bases that match there, as bits. Other offsets match all."""
ANY = 15
WEIGHT = 3
"""The column of `Tracks.cells` after level, noise and misfit."""
AROUND = np.arange(-8, 9)
"""The offsets from a site at which its shifts are looked for."""
MOST_SITES = 2000
"""A mean over more sites than this would be no better, since its errors are systematic."""


class Profile(NamedTuple):
    """The mean differences around some sites: a row for each of `AROUND`, and a column each for
    level, noise and misfit."""

    means: Singles
    sampling: Singles
    """The variance of each mean by chance."""
    weights: Singles
    """Their sum over the sites, in one column."""


@dataclass(frozen=True)
class Tracks:
    footprint: Footprint
    is_paired: bool
    bases: Codes
    cells: Singles
    """For each entry, its three differences times its weight, and the weight. They are scaled so
    that each has the level's variance, of which the weight is the inverse."""
    systematic: Singles
    """For each of the three, the variance of the error that one k-mer has wherever it occurs."""
    background: "Tracks | None" = None
    """Those of the whole community, if these are of one of its members."""

    @classmethod
    def of(
        cls, evidence: ScanEvidence, windows: Sequence[ScanWindow], calibration: Calibration
    ) -> "Tracks":
        features, is_paired = [LEVEL, NOISE, MISFIT], bool(evidence.controls)
        bases, cells = [np.full(2 * PAD, 255, np.uint8)], [np.zeros((2 * PAD, 4), np.float32)]
        ratios = [np.ones((3, 1))]
        for pile in map(evidence.pile_up, windows):
            values, variances = calibration.differences(pile.moments)
            is_used, z = pile.moments.is_seen & pile.is_inside, values / np.sqrt(variances)
            if is_paired:
                z[MISFIT] = (z[MISFIT] + z[ERRORS]) * 0.5**0.5
            # Clipping at 4 SDs keeps one outlier from making a motif.
            scaled, weights = (
                (z[features] * np.sqrt(variances[LEVEL])).clip(-4, 4),
                is_used / variances[LEVEL],
            )
            bases.append(pile.bases)
            cells.append(np.vstack([scaled * weights, weights]).T)
            some = variances[:, np.flatnonzero(is_used)[::16]]
            ratios.append(some[LEVEL] / some[features])
        systematic = calibration.systematic[features] ** 2 * np.hstack(ratios).mean(axis=1)
        joined = np.concatenate(bases), np.ascontiguousarray(np.concatenate(cells))
        # Even runs that agree closely have a few k-mers that differ by 0.15 SD.
        tracks = cls(
            evidence.footprint, is_paired, *joined, systematic.clip(0.15**2).astype(np.float32)
        )
        return tracks.without(np.zeros(0, np.int32))

    @cached_property
    def bits(self) -> Codes:
        return np.where(self.bases < 4, 1 << (self.bases & 3), 0).astype(np.uint8)

    @cached_property
    def relevance(self) -> Singles:
        """How much each cell of a `Profile` says about the base at its middle. They sum to 1."""
        relevance, (offsets, sensitivity) = np.zeros((len(AROUND), 3), np.float32), self.footprint
        relevance[AROUND[-1] + offsets] = np.outer(np.sqrt(sensitivity), [1, 0.5, 0.5])
        return relevance / relevance.sum()

    def match(self, pattern: Pattern) -> tuple[Indices, Integers]:
        """The entries where at most one letter fails to match, and its offset, or else `PAD`."""
        offsets = np.array(sorted(pattern, key=lambda offset: pattern[offset].bit_count()))
        allowed = np.array([pattern[offset] for offset in offsets], np.uint8)
        misses, failed = np.zeros((2, len(self.bits)), np.uint8)
        _match(self.bits, offsets, allowed, misses, failed)
        entries = np.flatnonzero(misses[PAD:-PAD] < 2).astype(np.int32) + PAD
        return entries, np.append(PAD, offsets)[failed[entries]]

    def sites(self, pattern: Pattern) -> Indices:
        entries, failed = self.match(pattern)
        return entries[failed == PAD]

    def contexts(self, pattern: Pattern) -> Indices:
        """Up to `MOST_SITES` sites that have reads, no two of them with the same 11 bases around.

        Copies of a repeat share the table's errors, so they count once.
        """
        sites = self.seen(self.sites(pattern))
        sites = sites[:: len(sites) // (2 * MOST_SITES) + 1]
        words = (self.bases[sites[:, None] + np.arange(-5, 6)] & 3) @ 4 ** np.arange(11)
        sites = sites[np.sort(np.unique(words, return_index=True)[1])]
        return sites[:: len(sites) // MOST_SITES + 1]

    def seen(self, sites: Indices) -> Indices:
        return sites[self.cells[sites, WEIGHT] + self.cells[sites + 1, WEIGHT] > 0]

    def around(self, sites: Indices) -> Singles:
        return self.cells.take(sites[:, None] + AROUND, axis=0)

    def profile(self, sites: Indices) -> Profile:
        """The sampling variance is at least what the sites' own scatter implies."""
        cells = self.around(sites)
        own = cells[..., WEIGHT:]
        weights = own.sum(axis=0) + 1e-6
        means = cells[..., :WEIGHT].sum(axis=0) / weights
        scatter = ((cells[..., :WEIGHT] - own * means) ** 2).sum(axis=0) / weights**2
        return Profile(means, np.maximum(scatter, 1 / weights), weights)

    def squares(self, profile: Profile) -> Singles:
        """Without a control, only a rise of the misfit counts."""
        return np.maximum(profile.means, [-np.inf, -np.inf, -np.inf if self.is_paired else 0]) ** 2

    def without(self, sites: Indices) -> Self:
        """With no weight near these sites, and the other entries centred on 0 again."""
        cells, offsets = self.cells.copy(), self.footprint.offsets
        for offset in range(offsets[0] - 1, offsets[-1] + 2):
            cells[sites + offset] = 0
        sums = cells.sum(axis=0, dtype=float)
        for column in range(WEIGHT):
            cells[:, column] -= cells[:, WEIGHT] * np.float32(sums[column] / (sums[WEIGHT] + 1e-6))
        return replace(self, cells=cells)


def shared_error(letters: float) -> float:
    """The fraction of a k-mer's error variance that all k-mers with so many of its letters share.

    The values are about twice what unmodified samples show.
    """
    return float(np.interp(letters, range(1, 8), (0.04, 0.05, 0.07, 0.12, 0.21, 0.33, 0.45)))


def moved(pattern: Pattern, origin: int) -> Pattern:
    return {offset - origin: bits for offset, bits in pattern.items()}


def to_pattern(motif: Motif) -> Pattern:
    letters = enumerate(motif.pattern, -motif.offset)
    return {at: _bits(letter) for at, letter in letters if letter != "N"}


def to_motif(pattern: Pattern) -> Motif:
    letters, first = {_bits(letter): letter for letter in IUPAC}, min(pattern)
    return Motif(
        "".join(letters[pattern.get(at, ANY)] for at in range(first, max(pattern) + 1)), -first
    )


def _bits(letter: str) -> int:
    return sum(1 << BASES.index(base) for base in IUPAC[letter])


@lean_kernel
def _match(bits: Codes, offsets: Integers, allowed: Codes, misses: Codes, failed: Codes) -> None:
    for n in range(len(offsets)):
        start, letter, number = np.uint64(PAD + offsets[n]), allowed[n], np.uint8(n + 1)
        for i in range(np.uint64(max(len(bits) - 2 * PAD, 0))):
            is_miss = np.uint8(bits[start + i] & letter == 0)
            misses[i + np.uint64(PAD)] += is_miss
            failed[i + np.uint64(PAD)] |= is_miss * number
