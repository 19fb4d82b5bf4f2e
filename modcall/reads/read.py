"""One read as the engines see it: its signal and the stretch of reference that it came from."""

import zlib
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from modcall.chemistry.bases import Codes


@dataclass(frozen=True)
class Signal:
    """Raw samples in time order; pA = (raw + offset) * scale."""

    raw: NDArray[np.int16]
    offset: float
    scale: float
    sample_rate: float
    start: int = 0
    """The index of the first of these samples in the stored signal, of which they may be a part."""

    def samples(self, starts: NDArray[np.int64], ends: NDArray[np.int64]) -> NDArray[np.int16]:
        """The raw samples of several stretches of the stored signal, one after the other."""
        counts = ends - starts
        offsets = starts - self.start - (counts.cumsum() - counts)
        return self.raw[np.arange(counts.sum()) + offsets.repeat(counts)]


@dataclass(frozen=True)
class Read:
    """A read with its signal. Sequences run 5' to 3' along the strand read, for RNA too."""

    id: str
    signal: Signal
    """The whole signal, including the adapter. A split read has its own part of its parent's."""
    basecall: Codes
    """The whole read, soft clips included; hard-clipped bases are `UNKNOWN`."""
    contig: str
    is_reverse: bool
    bases: Codes
    """The reference under the alignment, without introns; complemented on the reverse strand."""
    positions: NDArray[np.int64]
    """The 0-based position of each of `bases`. On the reverse strand the positions decrease."""
    basecall_index: NDArray[np.int32]
    """For each of `bases`, the called base aligned to it, or -1 at a deletion."""

    @property
    def keys(self) -> NDArray[np.int64]:
        """For each of `bases`, a number that all reads share at that position and strand."""
        contig = zlib.crc32(self.contig.encode()) >> 2
        return (contig << 32 | self.positions) * 2 + self.is_reverse


@dataclass(frozen=True)
class Candidates:
    """The bases of a read that may be modified. Each may carry any modification of its parent."""

    index: NDArray[np.int64]
    """The index of each candidate in `Read.bases`, in rising order."""
    wanted: NDArray[np.bool_]
    """True for a site to call. False for a neighbouring base, whose unknown state is summed over.
    """
    motif: NDArray[np.uint8] | None = None
    """For each, the number of the first of the run's motifs that it matches, from 1; 0 for none."""
