"""pod5, through its core library and Arrow: the `pod5` package is ten times slower to import.

Listing a file notes where the compressed samples of each read lie, so that reading them later is
a plain read of those bytes, however many files a run has. `python benchmarks/libraries.py`
measures the gain over the `pod5` package. The reader relies on Arrow mapping the file without
copying it, and on the wording of one error. A test fails if either changes.
"""

import mmap
import os
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import lib_pod5
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from modcall.chemistry.detection import RunInfo
from modcall.files import writing
from modcall.reads.ids import Ids
from modcall.reads.read import Signal
from modcall.reads.signals import MIGRATION_FOLDER
from modcall.reads.signals.base import CHUNK, Chunks, check_length

_UNCOMPRESSED = -1


class Pod5Reader:
    def __init__(self, path: Path, scratch: Path) -> None:
        self._path = path
        self._file = path.open("rb", buffering=0)

    @cached_property
    def _tables(self) -> lib_pod5.Pod5FileReader:
        try:
            return lib_pod5.open_file(f"/dev/fd/{self._file.fileno()}")  # Names must be UTF-8.
        except RuntimeError as error:
            if "Error writing" not in str(error):
                raise
            with writing(
                Path(os.environ[MIGRATION_FOLDER]), f"the upgraded tables of {self._path}"
            ):
                raise OSError(str(error).rpartition("] ")[2]) from error

    def runs(self) -> set[RunInfo]:
        return {
            RunInfo.from_metadata(
                dict(run["context_tags"] + run["tracking_id"])
                | {key: value for key, value in run.items() if value}
            )
            for run in _runs(self._tables)
        }

    def list_reads(self) -> Iterator[tuple[Ids, Chunks]]:
        file = self._tables
        rates = {run["acquisition_id"]: run["sample_rate"] for run in _runs(file)}
        stored, listed = _stored_chunks(file), 0
        for batch, _ in _batches(file.get_file_read_table_location()):
            runs, signal = batch["run_info"], batch["signal"]
            bounds = _values(signal.offsets, np.int32)
            read = np.arange(len(batch)).repeat(np.diff(bounds))
            chunks = stored[_values(signal.values, np.uint64)[bounds[0] : bounds[-1]]]
            chunks["read"] = listed + read
            for name in ("offset", "scale"):
                chunks[name] = _values(batch[f"calibration_{name}"], np.float32)[read]
            of_run = np.array([rates.get(run, 0) for run in runs.dictionary.to_pylist()])
            chunks["sample_rate"] = of_run[_values(runs.indices, np.int16)[read]]
            yield _spelled(_values(batch["read_id"], "V16")), chunks
            listed += len(batch)

    def signal(self, read_id: str, chunks: Chunks) -> Signal:
        rows = chunks.tolist()
        total = sum(row[3] for row in rows)
        check_length(total)
        raw, filled = np.empty(total, np.int16), 0
        for _, start, size, length, *_ in rows:
            samples = raw[filled : filled + length]
            if size == _UNCOMPRESSED:
                samples[:] = np.frombuffer(os.pread(self._file.fileno(), 2 * length, start), "<i2")
            else:
                packed = np.frombuffer(os.pread(self._file.fileno(), size, start), np.uint8)
                lib_pod5.decompress_signal(packed, samples)
            filled += length
        return Signal(raw, *rows[0][4:])

    def close(self) -> None:
        self._file.close()


def _batches(table: lib_pod5.EmbeddedFileData) -> Iterator[tuple[pa.RecordBatch, int]]:
    """The batches of one of a file's tables, each with the memory address of the file's start."""
    with Path(table.file_path).open("rb") as file:
        memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    whole = pa.py_buffer(memory)
    options = pa.ipc.IpcReadOptions(use_threads=False)
    reader = pa.ipc.open_file(whole.slice(table.offset, table.length), options=options)
    for number in range(reader.num_record_batches):
        batch = reader.get_batch(number)
        batch.validate()
        yield batch, whole.address
        memory.madvise(mmap.MADV_DONTNEED)  # or the pages seen would add up in this process


def _runs(file: lib_pod5.Pod5FileReader) -> list[dict[str, Any]]:
    batches = _batches(file.get_file_run_info_table_location())
    return [run for batch, _ in batches for run in batch.to_pylist()]


def _stored_chunks(file: lib_pod5.Pod5FileReader) -> Chunks:
    """For each row of the signal table: its place in the file, its size, and its samples."""
    parts, table = [np.zeros(0, CHUNK)], file.get_file_signal_table_location()
    for batch, origin in _batches(table):
        _, offsets, *_, data = batch["signal"].buffers()
        bounds = np.frombuffer(offsets, np.int64, len(batch) + 1)
        chunks = np.zeros(len(batch), CHUNK)
        chunks["size"], chunks["samples"] = np.diff(bounds), _values(batch["samples"], np.uint32)
        if not pa.types.is_large_binary(batch["signal"].type):
            bounds, chunks["size"] = 2 * bounds, _UNCOMPRESSED
        if data.size and not 0 <= data.address - origin <= table.offset + table.length:
            raise ValueError("its table of signal is not stored as plain Arrow buffers")
        chunks["start"] = data.address - origin + bounds[:-1]
        parts.append(chunks)
    return np.concatenate(parts)


def _values(array: pa.Array, dtype: Any) -> NDArray[Any]:
    """Arrow's own `to_numpy` imports pandas."""
    return np.frombuffer(array.buffers()[1], dtype, len(array))


def _spelled(uuids: NDArray[np.void]) -> Ids:
    digits = np.frombuffer(uuids.tobytes().hex().encode(), np.uint8).reshape(-1, 32)
    return np.ascontiguousarray(np.insert(digits, [8, 12, 16, 20], ord("-"), 1)).view("S36").ravel()
