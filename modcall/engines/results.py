"""What an engine finds in one read. Everything runs 5' to 3', and currents are in pA."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from modcall.chemistry.bases import Codes, decode
from modcall.chemistry.pores import Chemistry
from modcall.kernels import Indices, Integers, Singles
from modcall.reads.read import Read

if TYPE_CHECKING:
    import pandas as pd

IMPOSSIBLE = -100.0
OTHER_BASE, DELETION = 1, 2


@dataclass(frozen=True)
class SignalAlignment:
    """A read's signal, cut into the k-mers of its reference.

    Arrays have an entry for each k-mer. Currents are on the table's scale, with the read's slow
    drift taken out. A k-mer that was skipped or not aligned has no samples, and NaN for its mean.
    """

    read: Read
    chemistry: Chemistry
    start: Integers
    """The k-mer's samples are `start` to `end` of the stored signal. Along RNA, `start` falls."""
    end: Integers
    mean: Singles
    sd: Singles
    model_mean: Singles
    """The current expected of the unmodified k-mer; NaN if it holds an ambiguous base."""
    model_sd: Singles
    residuals: Singles
    """Rows of the level, the log noise and the log dwell, less what is expected of the unmodified
    k-mer in this read. The level and noise discount the samples in transition."""
    residual_sds: Singles
    """The SD that each of `residuals` usually has."""
    baseline: Singles
    """A raw sample x of the k-mer is a current of `(x - baseline) / scale`."""
    scale: float
    score: float
    """Roughly, the log odds of the alignment against signal of an unrelated sequence."""

    @property
    def kmers(self) -> Codes:
        """A row of base codes for each k-mer, on the strand that was read."""
        return sliding_window_view(self.read.bases, self.chemistry.k)

    @property
    def position(self) -> Integers:
        """The 0-based reference position of the base that matters most to each k-mer's current."""
        return self.read.positions[self.chemistry.centre :][: len(self.mean)]

    @property
    def dwell(self) -> NDArray[np.float64]:
        """The time that each k-mer spent in the pore, in seconds."""
        return (self.end - self.start) / self.read.signal.sample_rate

    def to_frame(self) -> "pd.DataFrame":
        """A pandas data frame with a row for each k-mer, and its attributes as columns."""
        import pandas as pd

        read, k = self.read, self.chemistry.k
        bases = decode(read.bases)
        names = ("mean", "sd", "model_mean", "model_sd", "start", "end", "dwell")
        return pd.DataFrame(
            {
                "read_id": read.id,
                "contig": read.contig,
                "position": self.position,
                "strand": "+-"[read.is_reverse],
                "kmer": [bases[first : first + k] for first in range(len(self.mean))],
                **{name: getattr(self, name) for name in names},
            }
        )

    def samples(self, kmers: int | Integers) -> Singles:
        """The currents of one k-mer in time order, or of several, one after the other."""
        kmers = np.atleast_1d(kmers)
        start, end = self.start[kmers], self.end[kmers]
        raw, counts = self.read.signal.samples(start, end), end - start
        return (raw - self.baseline[kmers].repeat(counts)) / np.float32(self.scale)


class SiteEvidence(NamedTuple):
    """A row for each candidate site of a read, and a column for each modification of the table."""

    llr: Singles
    """The natural log-likelihood ratio against the unmodified base, free of any prior. It is
    `IMPOSSIBLE` for a modification of another base. A row is NaN where there is no call, as at the
    very ends or beside an N, and may be NaN if the site was not wanted."""
    variant: NDArray[np.uint8]
    """For each site, `OTHER_BASE` or `DELETION` if the signal shows that in its place, else 0."""
    basecall_llr: Singles
    """For each site, the log likelihood of the read's own basecall against the reference's best
    allele; `IMPOSSIBLE` where the two are the same, or the reference fits well."""


class KmerStatistics(NamedTuple):
    """An entry for each k-mer, modified or not, that may have been in the pore at a site."""

    first_base: Indices
    """The index of the k-mer's first base in `Read.bases`."""
    row: Integers
    """The k-mer's row in `all_kmers(letters, k)`."""
    posterior: Singles
    residual: Singles
    """The observed level less the table's, with the drift of the baseline taken out."""
    precision: Singles
    """The precision of the residual, times the posterior probability."""
