"""The residuals of many reads laid end to end, for tests that look at them many times over."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from modcall.chemistry.bases import UNKNOWN, Codes
from modcall.engines.results import SignalAlignment
from modcall.kernels import Integers, Singles
from modcall.reads.read import Read
from modcall.stats.errors import LARGEST_Z
from modcall.stats.neighbours import TERMS, neighbour_terms
from modcall.tables.table import EFFECT_REACH

GAP = 2 * EFFECT_REACH
"""Empty entries before, between and after the reads."""
_TREND_SAMPLE, _RIDGE = 50_000, 20.0


@dataclass(frozen=True)
class Tracks:
    """An entry for each base, 5' to 3'. A k-mer's values stand at its central base."""

    starts: Integers
    """Of each read."""
    read: NDArray[np.int32]
    bases: Codes
    keys: Integers
    """From `position_keys`."""
    z: Singles
    """Columns of the level, noise and dwell residuals, in SDs; zero if they were not seen."""
    level_sd: Singles
    """In pA; zero if the k-mer was not seen."""
    level: Singles
    """The expected one, in SDs of all levels about their mean."""
    miscalled: NDArray[np.bool_]

    @classmethod
    def of(cls, reads: Sequence[Read], alignments: Sequence[SignalAlignment | None]) -> Self:
        ends = np.cumsum([GAP, *(len(read.bases) + GAP for read in reads)])
        size = ends[-1]
        numbers, miscalled = np.zeros(size, np.int32), np.zeros(size, bool)
        bases, keys = np.full(size, UNKNOWN, np.uint8), np.zeros(size, np.int64)
        z, (level_sd, level) = np.zeros((size, 3), np.float32), np.zeros((2, size), np.float32)
        for number, (read, found, start) in enumerate(zip(reads, alignments, ends, strict=False)):
            span, called = slice(start, start + len(read.bases)), read.basecall_index
            numbers[span], bases[span] = number, read.bases
            keys[span] = position_keys(read)
            miscalled[span] = (called < 0) | (read.basecall[called] != read.bases)
            if found:
                span = slice(
                    start + found.chemistry.centre, start + found.chemistry.centre + len(found.mean)
                )
                is_seen = ~np.isnan(found.residuals[0])
                z[span] = np.where(is_seen, found.residuals / found.residual_sds, 0).T
                level_sd[span] = np.where(is_seen, found.residual_sds[0], 0)
                gap = np.nan_to_num(found.model_mean - np.float32(found.chemistry.level_mean))
                level[span] = gap / found.chemistry.level_sd
        return cls(
            ends[:-1],
            numbers,
            bases,
            keys,
            z.clip(-LARGEST_Z, LARGEST_Z),
            level_sd,
            level,
            miscalled,
        )

    def near(self, sites: Integers, before: int, after: int) -> NDArray[np.bool_]:
        """True from `before` bases 5' of each site to `after` bases 3' of it."""
        marks = np.zeros(len(self.bases), bool)
        for offset in range(-before, after + 1):
            marks[sites + offset] = True
        return marks

    def without_trend(self, z: Singles, is_plain: NDArray[np.bool_], others: float) -> Singles:
        """Residuals less what the levels around them explain; `others` weighs those not plain."""
        seen = np.flatnonzero(self.level_sd)
        fitted = seen[:: len(seen) // _TREND_SAMPLE + 1]
        terms, z = neighbour_terms(self.level, fitted), z.copy()
        weighted = terms * np.where(is_plain[fitted], np.float32(1), np.float32(others))
        normal = weighted @ terms.T + _RIDGE * np.eye(TERMS)
        trend = np.linalg.solve(normal, weighted @ z[fitted].clip(-2.5, 2.5))
        for part in np.array_split(seen, len(seen) // _TREND_SAMPLE + 1):
            z[part] -= neighbour_terms(self.level, part).T @ trend.astype(np.float32)
        return z

    def locate(self, indices: Sequence[Integers]) -> Integers:
        """From indices into each read's bases."""
        return np.concatenate(
            [own + start for own, start in zip(indices, self.starts, strict=True)]
        )


def position_keys(read: Read) -> Integers:
    """For each base: a number that all reads share at that position and strand."""
    contig = zlib.crc32(read.contig.encode()) >> 2
    return (contig << 32 | read.positions) * 2 + read.is_reverse


def group_means(keys: Integers, values: Singles) -> tuple[Integers, Integers, Singles]:
    """The distinct keys, how often each occurs, and the mean of each column there."""
    distinct, group, counts = np.unique(keys, return_inverse=True, return_counts=True)
    sums = np.stack([np.bincount(group, column, len(distinct)) for column in values.T], axis=1)
    return distinct, counts, (sums / counts[:, None]).astype(np.float32)
