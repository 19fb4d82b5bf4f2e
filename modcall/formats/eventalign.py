"""Signal alignments as `nanopolish eventalign --scale-events` writes them."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from modcall.chemistry.bases import decode
from modcall.formats.rows import Kmers, Numbers, Words, format_rows
from modcall.tables.table import all_kmers

EventColumns = Mapping[str, NDArray[Any]]
"""Columns with a row for each event or aligned k-mer. `read` numbers the reads of one batch. K-mers
are rows of `all_kmers(4, k)`, or -1 for the `model_kmer` of a rejected event."""

_DECIMALS = {
    "event_level_mean": 2,
    "event_stdv": 3,
    "event_length": 5,
    "model_mean": 2,
    "model_stdv": 2,
    "standardized_level": 2,
}
_ROWS_IN_CACHE = 3000
_KMERS = ("reference_kmer", "model_kmer")
_COLUMNS = (
    *("contig", "position", "reference_kmer", "read_index", "strand", "event_index"),
    *("event_level_mean", "event_stdv", "event_length", "model_kmer", "model_mean", "model_stdv"),
    *("standardized_level", "start_idx", "end_idx"),
)


def _columns(signal_index: bool) -> tuple[str, ...]:
    return _COLUMNS if signal_index else _COLUMNS[:-2]


def header(*, read_names: bool, signal_index: bool, samples: bool) -> bytes:
    text = "\t".join(_columns(signal_index) + ("samples",) * samples) + "\n"
    return (text.replace("read_index", "read_name") if read_names else text).encode()


def format_events(
    events: EventColumns, contigs: Sequence[str], reads: Sequence[str], k: int, signal_index: bool
) -> bytes:
    """The events as rows of text. `reads` has the label of each read: its number or its name."""
    words = {"contig": contigs, "read_index": reads, "strand": ["t"] * len(reads)}

    def column(name: str, rows: slice) -> Kmers | Numbers | Words:
        if name in words:
            read = events["read"][rows]
            return Words(words[name][read[0] : read[-1] + 1], read - read[0])
        if name in _KMERS:
            return Kmers(events[name][rows], k)
        if name in _DECIMALS:
            return Numbers.rounded(events[name][rows], _DECIMALS[name])
        return Numbers(events[name][rows])

    pieces = []
    for start in range(0, len(events["read"]), _ROWS_IN_CACHE):
        rows = slice(start, start + _ROWS_IN_CACHE)
        columns = [column(name, rows) for name in _columns(signal_index)]
        pieces.append(format_rows(len(events["read"][rows]), columns))
    return b"".join(pieces)


def add_samples(rows: bytes, currents: NDArray[np.float32], counts: NDArray[np.int64]) -> bytes:
    """Append to each row its `counts` of the currents, joined by commas."""
    text = np.frombuffer(
        format_rows(len(currents), [Numbers.rounded(currents, 3)]), np.uint8
    ).copy()
    ends = np.flatnonzero(text == ord("\n"))
    text[np.delete(ends, counts.cumsum() - 1)] = ord(",")
    pairs = zip(rows.splitlines(), text.tobytes().splitlines(), strict=True)
    return b"".join(b"%b\t%b\n" % pair for pair in pairs)


def to_parquet(
    events: EventColumns,
    contigs: Sequence[str],
    numbers: Sequence[int],
    names: Sequence[str],
    k: int,
) -> bytes:
    """A Parquet file of the text format's columns, with `read_name` in place of `strand`."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    def plain(values: NDArray[Any]) -> pa.Array:  # pa.array would import pandas
        buffers = [None, pa.py_buffer(np.ascontiguousarray(values))]
        return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)

    def text(letters: Any, ends: NDArray[np.integer]) -> pa.Array:
        bounds = np.append(0, ends).astype(np.int32)
        return pa.StringArray.from_buffers(len(ends), pa.py_buffer(bounds), pa.py_buffer(letters))

    def by_read(words: Sequence[str]) -> pa.Array:
        distinct, chosen = np.unique([word.encode() for word in words], return_inverse=True)
        dictionary = text(b"".join(distinct), np.char.str_len(distinct).cumsum())
        return pa.DictionaryArray.from_arrays(plain(chosen.astype(np.int32)[read]), dictionary)

    read = events["read"]
    columns = {name: plain(values) for name, values in events.items()} | {
        "contig": by_read(contigs),
        "read_index": plain(np.array(numbers)[read]),
        "read_name": by_read(names),
    }
    for name in _KMERS:
        letters = _spellings(k).take(events[name]).view(np.uint8)
        columns[name] = text(letters, np.arange(k, len(letters) + 1, k))
    names = ["read_name" if name == "strand" else name for name in _COLUMNS]
    schema = pa.schema(pa.field(name, columns[name].type, nullable=False) for name in names)
    rising = ("position", "read_index", "event_index", "start_idx", "end_idx")
    pq.write_table(
        pa.Table.from_arrays([columns[name] for name in names], schema=schema),
        sink := pa.BufferOutputStream(),
        compression="zstd",
        use_dictionary=["contig", "read_name"],
        column_encoding=dict.fromkeys(rising, "DELTA_BINARY_PACKED")
        | dict.fromkeys(_DECIMALS, "BYTE_STREAM_SPLIT"),
        write_statistics=["contig", "position", "read_index"],
        store_schema=False,
    )
    return sink.getvalue().to_pybytes()


@cache
def _spellings(k: int) -> NDArray[np.void]:
    return np.frombuffer(decode(all_kmers(4, k).ravel()).encode() + b"N" * k, f"V{k}")
