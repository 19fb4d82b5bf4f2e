"""Any number of rows in the order of their sites, in bounded memory: an external sort."""

import io
import os
import tempfile
import weakref
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from modcall.files import writing
from modcall.formats.frames import SITE

CHUNK_ROWS = 1 << 19
"""About how many rows are in memory together."""
_PIECES_PER_CHUNK = 16
_END = np.iinfo(np.int64).max


class _Piece(NamedTuple):
    """Sorted rows: a frame, or the size and offset of one in the scratch file."""

    first: int
    last: int
    height: int
    content: pl.DataFrame | tuple[int, int]


class _Names:
    """The names in one categorical column. Storing their codes alone is several times faster."""

    def __init__(self) -> None:
        self.values = pl.Series(dtype=pl.Categorical)
        self.counts = np.zeros(0, np.int64)
        """The number of rows with each code."""
        self._index = np.zeros(0, np.uint32)

    def add(self, column: pl.Series) -> None:
        codes = column.to_physical().to_numpy()
        counts = np.bincount(codes, minlength=len(self.counts))
        before = np.pad(self.counts, (0, len(counts) - len(self.counts)))
        new = column.filter(before[codes] == 0).unique()
        self._index = np.pad(self._index, (0, len(counts) - len(self._index)))
        self._index[new.to_physical().to_numpy()] = len(self.values) + np.arange(len(new))
        self.values, self.counts = pl.concat([self.values, new], rechunk=True), before + counts

    def decode(self, codes: pl.Series) -> pl.Series:
        return self.values.gather(self._index[codes.to_numpy()]).alias(codes.name)


class SortedRows:
    """Iterating yields chunks in the order of `key`; all rows with one key are in one chunk.

    Rows with equal keys keep their order. Unless there are few, the rows wait in a nameless file
    in `scratch`, by default the system's temporary folder. Their names, such as those of reads,
    stay in memory.
    """

    def __init__(
        self, batches: Iterable[pl.DataFrame], key: pl.Expr = SITE, scratch: Path | None = None
    ) -> None:
        self._key, self._scratch = key, scratch
        self._pieces: list[_Piece] = []
        self._file: IO[bytes] | None = None
        self._names: dict[str, _Names] = defaultdict(_Names)
        self._empty = pl.DataFrame()
        pending: list[pl.DataFrame] = []
        for batch in batches:
            self._empty = batch.clear()
            for part in batch.iter_slices(CHUNK_ROWS):
                pending.append(part)
                if sum(map(len, pending)) >= CHUNK_ROWS:
                    self._add(pending)
                    pending = []
        if pending:
            self._add(pending)
        self.height = sum(piece.height for piece in self._pieces)

    def __iter__(self) -> Iterator[pl.DataFrame]:
        return self.chunks()

    def chunks(self, columns: Sequence[str] | None = None) -> Iterator[pl.DataFrame]:
        """The sorted chunks. It is faster to ask for some `columns`, including those of the key."""
        bounds, rows = [-_END], 0
        for piece in sorted(self._pieces, key=lambda piece: piece.first):
            if rows >= CHUNK_ROWS and piece.first > bounds[-1]:
                bounds.append(piece.first)
                rows = 0
            rows += piece.height
        for start, end in pairwise([*bounds, _END]):
            if (chunk := self.between(start, end, columns)).height:
                yield chunk

    def between(self, start: int, end: int, columns: Sequence[str] | None = None) -> pl.DataFrame:
        """The sorted rows with keys from `start` up to `end`."""
        parts = list(self.parts(start, end, columns))
        return self._sorted(parts) if parts else self._empty.select(columns or pl.all())

    def parts(self, start: int, end: int, columns: Sequence[str] | None) -> Iterator[pl.DataFrame]:
        """The rows of `between` in small sorted frames, for a range that may not fit in memory."""
        for piece in self._pieces:
            if piece.first < end and piece.last >= start:
                rows = self._load(piece, columns)
                if piece.first < start or piece.last >= end:
                    # A gathered copy, since a slice would keep the whole piece in memory.
                    rows = rows[np.arange(*self._keys(rows).searchsorted([start, end]))]
                yield rows

    def collect(self) -> pl.DataFrame:
        return self.between(-_END, _END)

    def map(self, change: Callable[[pl.DataFrame], pl.DataFrame]) -> "SortedRows":
        return SortedRows(map(change, self if self.height else [self._empty]), self._key)

    def unique(self, column: str) -> pl.Series:
        """The distinct names in a categorical column, in no order."""
        return self._names[column].values

    def counts(self, column: str) -> Counter[str]:
        """How many rows have each name in a categorical column."""
        names = self.unique(column)
        counts = self._names[column].counts[names.to_physical().to_numpy()]
        return Counter(dict(zip(names, counts.tolist(), strict=True)))

    def _keys(self, rows: pl.DataFrame) -> NDArray[np.int64]:
        return rows.select(self._key).to_series().to_numpy()

    def _sorted(self, parts: list[pl.DataFrame]) -> pl.DataFrame:
        rows = pl.concat(parts, rechunk=True)
        keys = self._keys(rows)
        return rows if (keys[1:] >= keys[:-1]).all() else rows[keys.argsort(kind="stable")]

    def _add(self, parts: list[pl.DataFrame]) -> None:
        rows = self._sorted(parts)
        for column in rows.select(pl.col(pl.Categorical)):
            self._names[column.name].add(column)
        size = CHUNK_ROWS // _PIECES_PER_CHUNK
        for part in rows.iter_slices(size):
            first, last = self._keys(part[[0, -1]]).tolist()
            content = part if rows.height <= 2 * size else self._store(part)
            self._pieces.append(_Piece(first, last, part.height, content))

    def _store(self, rows: pl.DataFrame) -> tuple[int, int]:
        data = rows.select(pl.all().to_physical()).write_ipc(None).getbuffer()
        with writing(self._scratch or Path(tempfile.gettempdir()), "scratch data"):
            if self._file is None:
                self._file = tempfile.TemporaryFile(dir=self._scratch)  # noqa: SIM115
                weakref.finalize(self, _discard, self._file)
            offset = self._file.tell()
            self._file.write(data)
            self._file.flush()
        return len(data), offset

    def _load(self, piece: _Piece, columns: Sequence[str] | None) -> pl.DataFrame:
        if isinstance(piece.content, pl.DataFrame):
            return piece.content.select(columns) if columns else piece.content
        assert self._file
        data = io.BytesIO(os.pread(self._file.fileno(), *piece.content))
        rows = pl.read_ipc(data, columns=list(columns) if columns else None)
        return rows.select(
            self._names[name].decode(rows[name]) if name in self._names else name
            for name in columns or rows.columns
        )


def _discard(file: IO[bytes]) -> None:
    with suppress(OSError):  # Closing flushes, which fails again on a full disk.
        file.close()
