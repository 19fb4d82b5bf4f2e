"""The residuals of many reads, averaged over the reads of each reference position."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from modcall.chemistry.bases import UNKNOWN, Codes
from modcall.chemistry.motifs import Motif
from modcall.chemistry.pores import Chemistry
from modcall.engines.native import WINDOW, NativeEngine
from modcall.errors import ReadSkipped
from modcall.kernels import Integers, Singles
from modcall.reads.read import Candidates, Read
from modcall.tables.table import Floats, rolling_kmers

LEVEL, VARIANCE, NOISE, DWELL = range(4)
"""The columns of `PositionMeans.residuals`, and of the context model's prediction."""

_LARGEST_Z = 4.0


@dataclass(frozen=True)
class PositionMeans:
    """Arrays have a row for each position and strand at which an unmodified k-mer was measured."""

    chemistry: Chemistry
    bases: Codes
    """The references of the reads end to end, with a window of unknown bases after each."""
    kmers: Integers
    """The first base of the position's k-mer in `bases`."""
    reads: Integers
    residuals: Floats
    """The means of the level in pA, its square over the expected variance, log noise and log dwell.
    The squares average 1 in each read."""
    context: Floats
    """What the engine added to the table's level, in pA. It varies a little between reads."""
    level_sd: Floats
    """The SD that the engine expects of a level."""
    variance: Floats
    """For each column of `residuals`, its variance over all reads and positions."""

    @classmethod
    def measure(cls, engine: NativeEngine, reads: Iterable[tuple[Read, Candidates]]) -> Self | None:
        """Align the reads, and leave out every k-mer that holds a candidate site.

        Returns None if no k-mer is left.
        """
        table, chemistry = engine.table, engine.table.chemistry
        strands, offset, parts = dict[tuple[str, bool], int](), 0, []
        for read, candidates in reads:
            try:
                found = engine.align(read)
            except ReadSkipped:
                continue
            is_kept = np.isfinite(found.residuals[0])
            is_kept[(candidates.index[:, None] - np.arange(table.k)).clip(0, len(is_kept) - 1)] = 0
            if not len(kept := np.flatnonzero(is_kept)):
                continue
            (level, noise, dwell), sd = found.residuals[:, kept], found.model_sd[kept]
            z = (level / sd).clip(-_LARGEST_Z, _LARGEST_Z)
            rows = rolling_kmers(read.bases, table.k)[kept]
            context = found.model_mean[kept] - table.canonical.level[rows]
            columns = z * sd, z * z / (np.mean(z * z) + 1e-9), noise, dwell, context, sd
            strand = strands.setdefault((read.contig, read.is_reverse), len(strands))
            bases = np.append(read.bases, np.full(WINDOW, UNKNOWN, np.uint8))
            keys = (strand << 40) + found.position[kept]
            parts.append((bases, keys, offset + kept, np.array(columns, np.float32).T))
            offset += len(bases)
        return (
            cls._pool(chemistry, *map(np.concatenate, zip(*parts, strict=True))) if parts else None
        )

    @classmethod
    def _pool(
        cls, chemistry: Chemistry, bases: Codes, keys: Integers, kmers: Integers, values: Singles
    ) -> Self:
        _, first, position, reads = np.unique(keys, True, True, True)
        means = np.stack([np.bincount(position, column) / reads for column in values.T], axis=1)
        residuals, variance = means[:, :4], values[:, :4].var(axis=0, dtype=float)
        return cls(
            chemistry, bases, kmers[first], reads, residuals, means[:, 4], means[:, 5], variance
        )

    def weights(self, shared: float) -> NDArray[np.float64]:
        """The precision of each mean, in units of one read's, given the shared fraction."""
        return 1 / (shared + (1 - shared) / self.reads)


def sites_of(read: Read, motifs: Sequence[Motif]) -> Candidates:
    """The bases of a read that match any of the motifs."""
    is_site = np.zeros(len(read.bases), bool)
    for motif in motifs:
        is_site |= motif.find(read.bases)
    return Candidates(index := np.flatnonzero(is_site), np.ones(len(index), bool))
