"""Large structured arrays with a row for every read, kept on disk and sorted in parallel."""

import mmap
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from functools import reduce
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from modcall.files import kept
from modcall.workers import map_all, map_each

Rows = NDArray[np.void]
_Key = tuple[Any, ...]

BLOCK_ROWS = 1 << 15
_ROWS_PER_SAMPLE = 256
_SAMPLES_PER_TASK = 512
_FEW_ROWS = 20_000
"""Fewer rows than this are merged without starting a worker."""


class RowFile:
    """A structured array in a `.npy` file, any part of which can be read on its own."""

    def __init__(self, path: Path) -> None:
        self.path = path
        mapped = np.load(path, mmap_mode="r")
        self.dtype, self._start = mapped.dtype, mapped.offset

    @classmethod
    def create(cls, path: Path, rows: Rows) -> Self:
        with path.open("wb") as file:
            np.lib.format.write_array_header_1_0(
                file, np.lib.format.header_data_from_array_1_0(rows[:0])
            )
            file.write(rows.tobytes())
        return cls(path)

    def __len__(self) -> int:
        return (self.path.stat().st_size - self._start) // self.dtype.itemsize

    def read(self, start: int, stop: int) -> Rows:
        with self.path.open("rb") as file:
            file.seek(self.byte(start))
            return np.frombuffer(file.read((stop - start) * self.dtype.itemsize), self.dtype)

    def write(self, start: int, rows: Rows) -> None:
        with self.path.open("r+b") as file:
            file.seek(self.byte(start))
            file.write(rows.astype(self.dtype, copy=False).tobytes())

    def blocks(self) -> Iterator[Rows]:
        return (self.read(start, start + BLOCK_ROWS) for start in range(0, len(self), BLOCK_ROWS))

    def mapped(self) -> Rows:
        """The whole array mapped into memory, for binary searches. Only the pages they touch are
        loaded."""
        with self.path.open("rb") as file:
            memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        return np.frombuffer(memory, self.dtype, offset=self._start)

    def byte(self, row: int) -> int:
        return self._start + row * self.dtype.itemsize


def join_rows(parts: Sequence[Rows]) -> Rows:
    """Concatenate structured arrays. Each text column gets the largest of its widths."""
    dtype = reduce(np.promote_types, {part.dtype for part in parts})
    return np.concatenate([part.astype(dtype, copy=False) for part in parts])


def sort_order(rows: Rows, keys: Sequence[str]) -> NDArray[np.intp]:
    return np.lexsort([rows[key] for key in reversed(keys)])


def merge_sorted(
    pieces: Sequence[Path], keys: Sequence[str], target: Path, processes: int
) -> RowFile:
    """Merge files that are each sorted by `keys`, and delete them.

    A sample of the rows cuts the keys into ranges, and each task merges one range of every file.
    """
    files = [RowFile(piece) for piece in pieces]
    samples: list[_Key] = []
    extents = []
    passed = 0
    for file in files:
        rows = file.mapped()[list(keys)]
        samples += rows[-passed % _ROWS_PER_SAMPLE :: _ROWS_PER_SAMPLE].tolist()
        passed += len(rows)
        if len(rows):
            extents.append((file, len(rows), rows[0].item(), rows[-1].item()))
    cuts = [None, *sorted(samples)[_SAMPLES_PER_TASK::_SAMPLES_PER_TASK], None]

    def rows_before(cut: _Key, file: RowFile, size: int, first: _Key, last: _Key) -> int:
        if not first < cut <= last:
            return 0 if cut <= first else size
        return bisect_left(file.mapped()[list(keys)], cut, key=lambda row: row.item())

    def write(path: Path) -> None:
        merged = RowFile.create(path, join_rows([np.empty(0, file.dtype) for file in files]))

        def merge_range(number: int) -> None:
            low, high = cuts[number : number + 2]
            parts, place = [np.empty(0, merged.dtype)], 0
            for extent in extents:
                start = rows_before(low, *extent) if low else 0
                stop = rows_before(high, *extent) if high else extent[1]
                place += start
                if start < stop:
                    parts.append(extent[0].read(start, stop))
            rows = join_rows(parts)
            merged.write(place, rows[sort_order(rows, keys)])

        run = map_all if passed < _FEW_ROWS else map_each
        run(merge_range, range(len(cuts) - 1), processes, "Sorting")

    merged = RowFile(kept(target, write))
    for piece in pieces:
        piece.unlink()
    return merged
