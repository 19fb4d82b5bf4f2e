"""A worker's part of `align`: from reads to a finished piece of the output."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from modcall.alignment.rows import ExportRows, event_rows, kmer_rows
from modcall.chemistry.bases import reverse_complement
from modcall.engines.native import NativeEngine
from modcall.files import compress
from modcall.formats import eventalign, parquet
from modcall.pipeline.outcomes import Outcome
from modcall.pipeline.runner import LoadedRead, Packed
from modcall.pipeline.shards import Discardable
from modcall.reads.read import Read
from modcall.tables.table import Floats, rolling_kmers

EVENTS, FOOTER, SUMMARY = "events", "footer", "summary"
SUMMARY_HEADER = (
    b"read_index\tread_name\tcontig\tmapping_strand\tnum_events\tnum_skips\ttotal_duration\n"
)


class _Aligned(NamedTuple):
    number: int
    name: str
    contig: str
    events: dict[str, NDArray[Any]]
    samples: Floats | None
    summary: str


@dataclass(frozen=True)
class AlignJob:
    engine: NativeEngine
    is_parquet: bool
    is_gzip: bool
    by_event: bool
    read_names: bool
    signal_index: bool
    samples: bool
    shown: range
    """The bases of a k-mer that are written, 5' to 3'."""

    def process(self, loaded: LoadedRead, outcome: Outcome) -> tuple[_Aligned, Outcome]:
        read, alignment = loaded.read, self.engine.align(loaded.read, loaded.candidates)
        if self.by_event:
            rows = event_rows(alignment, self.engine.table, loaded.candidates)
        else:
            rows = kmer_rows(alignment)
        if read.is_reverse:  # The file's rows go up the reference.
            rows = ExportRows._make(column[::-1] for column in rows)
        events = _columns(read, rows, self.shown)
        skips = len(alignment.mean) - np.count_nonzero(np.diff(rows.kmer, prepend=-1))
        summary = (
            f"{loaded.number}\t{read.id}\t{read.contig}\t{'+-'[read.is_reverse]}\t"
            f"{len(rows.kmer)}\t{skips}\t{events['event_length'].sum():.2f}\n"
        )
        samples = _samples(read, rows) if self.samples else None
        return _Aligned(loaded.number, read.id, read.contig, events, samples, summary), outcome

    def pack(self, reads: Sequence[_Aligned]) -> Packed:
        numbers, names, contigs, parts, samples, summaries = zip(*reads, strict=True)
        events = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        events["read"] = np.arange(len(reads)).repeat([len(part["position"]) for part in parts])
        k = len(self.shown)
        contents = {SUMMARY: "".join(summaries).encode()}
        if self.is_parquet:
            file = eventalign.to_parquet(events, contigs, numbers, names, k)
            piece, contents[FOOTER] = parquet.split(file)
        else:
            labels = names if self.read_names else [str(number) for number in numbers]
            piece = eventalign.format_events(events, contigs, labels, k, self.signal_index)
            if self.samples:
                counts = events["end_idx"] - events["start_idx"]
                piece = eventalign.add_samples(piece, np.concatenate(samples), counts)
        return {}, contents | {EVENTS: Discardable(compress(piece) if self.is_gzip else piece)}


def _columns(read: Read, rows: ExportRows, shown: range) -> dict[str, NDArray[Any]]:
    k, first = len(shown), rows.kmer + shown.start
    own = on_plus = rolling_kmers(read.bases, k)[first]
    if read.is_reverse:
        on_plus = rolling_kmers(reverse_complement(read.bases), k)[::-1][first]
    return {
        "position": read.positions[first + (k - 1) * read.is_reverse],
        "reference_kmer": on_plus,
        "event_index": np.arange(len(first))[:: -1 if read.is_reverse else 1],
        "event_level_mean": rows.mean,
        "event_stdv": rows.sd,
        "event_length": ((rows.end - rows.start) / read.signal.sample_rate).astype(np.float32),
        "model_kmer": np.where(np.isnan(rows.standardized), -1, own),
        "model_mean": rows.model_mean,
        "model_stdv": rows.model_sd,
        "standardized_level": rows.standardized,
        "start_idx": rows.start,
        "end_idx": rows.end,
    }


def _samples(read: Read, rows: ExportRows) -> Floats:
    """The currents of each row in time order, one row after the other."""
    raw, counts = read.signal.samples(rows.start, rows.end), rows.end - rows.start
    return (raw - rows.baseline.repeat(counts)) / rows.scale.repeat(counts)
