"""Which file holds which read. The index is made for each run and lies in a scratch folder."""

import json
import mmap
import os
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from modcall.chemistry.detection import RunInfo
from modcall.files import kept, writing
from modcall.progress import progress
from modcall.reads.ids import hash_ids, pack_ids
from modcall.reads.read import Signal
from modcall.reads.rows import RowFile, Rows, merge_sorted
from modcall.reads.signals.base import CHUNK, DAMAGE, SignalFile, reader_for
from modcall.workers import Fatal, Workers, may_hang

_OPEN_FILES = 32
_MAX_FILES_PER_BATCH = 200
_MAX_BYTES_PER_BATCH = 1 << 30
_MOST_HELD_ROWS = 100_000
_SLOWEST_BYTES_PER_SECOND = 5_000_000
_ROW = np.dtype([("hash", "u8"), ("file", "i4"), ("number", "u4"), ("chunk", CHUNK)])
_SORT_KEYS = ("hash", "file", "number")

_Listing = dict[str, Any]
"""What listing some files found, as JSON: a file of each run, the damaged files, and a read id."""


class Location(NamedTuple):
    """The rows of the index that bear one id."""

    start: int
    stop: int


class SignalIndex:
    """The reads of many files. Of reads with the same id, the first is used.

    Whatever is written to `scratch` is used again by a later run that is given that folder.
    """

    def __init__(self, files: Sequence[Path], scratch: Path, processes: int) -> None:
        self.files = files
        self._folder = scratch / "signals"
        self._folder.mkdir(exist_ok=True)
        self._open: dict[int, SignalFile] = {}
        self._abandoned = mmap.mmap(-1, len(files))
        for path in {path.suffix: path for path in files}.values():
            reader_for(path)  # Imported once here, not in every worker.
        whole = kept(self._folder / "all.json", lambda path: self._build(path, processes))
        listing = json.loads(whole.read_text())
        self.runs: dict[RunInfo, Path] = {}
        """One file of each run."""
        for values, file in listing["runs"]:
            self.runs.setdefault(RunInfo(tuple(values)), files[file])
        self.damaged = {files[file]: cause for file, cause in listing["damaged"]}
        """The files that could not be opened, with the cause."""
        self.example: str = listing["example"]
        """The id of some read."""
        self.count: int = listing["count"]
        """The number of distinct ids."""
        self._rows = RowFile(self._folder / "rows.npy")
        self._descriptor = os.open(self._rows.path, os.O_RDONLY)

    def locate(self, ids: Sequence[str]) -> list[Location | None]:
        hashes = hash_ids(pack_ids(ids))
        known = np.memmap(self._folder / "hashes", np.uint64, "r")
        starts, stops = known.searchsorted(hashes), known.searchsorted(hashes, "right")
        found = zip(starts.tolist(), stops.tolist(), strict=True)
        return [Location(start, stop) if start < stop else None for start, stop in found]

    def narrowed(self, location: Location, is_allowed: NDArray[np.bool_]) -> Location | None:
        """The read in the first of the allowed files that holds it."""
        files = self._all_rows_at(location)["file"].tolist()
        file = next((file for file in files if is_allowed[file]), None)
        if file is None:
            return None
        start = location.start + files.index(file)
        return Location(start, start + files.count(file))

    def counts(self, are_allowed: NDArray[np.bool_]) -> list[int]:
        """For each row of flags for the files, the number of reads in the flagged files."""
        kinds, kind_of_file = np.unique(are_allowed, axis=1, return_inverse=True)
        counts, last = np.zeros(kinds.shape[1], np.int64), np.zeros(1, np.uint64)
        for rows in self._rows.blocks():
            kind = kind_of_file.ravel()[rows["file"]]
            reads = np.append(last, rows["hash"] + kind.astype(np.uint64))
            counts += np.bincount(kind[reads[1:] != reads[:-1]], minlength=len(counts))
            last = reads[-1:]
        return (kinds @ counts).tolist()

    def file_of(self, location: Location) -> int:
        return int(self._rows_at(location)["file"][0])

    def signal(self, read_id: str, location: Location) -> Signal:
        """Read one signal. A damaged file raises one of `DAMAGE`."""
        rows = self._rows_at(location)
        number = int(rows["file"][0])
        if self._abandoned[number]:
            raise OSError("reading it never ends")
        with may_hang():
            file = self._open.pop(number, None) or self._open_file(number)
            self._open[number] = file
            if len(self._open) > _OPEN_FILES:
                self._open.pop(next(iter(self._open))).close()
            return file.signal(read_id, rows["chunk"])

    def abandon(self, file: int) -> None:
        """Keep every worker, running or not, away from a file that hangs its reader."""
        self._abandoned[file] = True

    def close_files(self) -> None:
        """A forked worker must not share a file's position with its parent."""
        while self._open:
            self._open.popitem()[1].close()

    def close(self) -> None:
        self.close_files()
        os.close(self._descriptor)

    def _all_rows_at(self, location: Location) -> Rows:
        size = (location.stop - location.start) * _ROW.itemsize
        start = self._rows.byte(location.start)
        return np.frombuffer(os.pread(self._descriptor, size, start), _ROW)

    def _rows_at(self, location: Location) -> Rows:
        rows = self._all_rows_at(location)
        if len(rows) == 1:
            return rows
        file, read = rows["file"], rows["chunk"]["read"]
        return rows[(file == file[0]) & (read == read[0])]

    def _open_file(self, file: int) -> SignalFile:
        return reader_for(self.files[file])(self.files[file], self._folder)

    def _build(self, path: Path, processes: int) -> None:
        runs: dict[tuple[str, ...], int] = {}
        damaged, example, pieces = [], "", []
        batches = list(self._batches())
        with (
            Workers(self._list_files, processes) as workers,
            progress("Listing reads", len(self.files)) as advance,
        ):
            for listing in workers.map(batches):
                if isinstance(listing, Fatal):
                    damaged.append((listing.item, "it crashed or hung its reader"))
                    continue
                runs = {tuple(values): file for values, file in listing["runs"]} | runs
                damaged += listing["damaged"]
                example = example or listing["example"]
                pieces += [self._folder / name for name in listing["rows"]]
                advance(listing["files"])
        pieces.append(RowFile.create(self._folder / "none.npy", np.zeros(0, _ROW)).path)
        rows = merge_sorted(pieces, _SORT_KEYS, self._folder / "rows.npy", processes)
        whole = {"runs": sorted(runs.items(), key=lambda run: run[1]), "damaged": damaged}
        path.write_text(json.dumps(whole | {"example": example, "count": self._write_hashes(rows)}))

    def _batches(self) -> Iterator[range]:
        """Ranges of files for the workers. They start small, so that a few files are shared too."""
        start = size = 0
        for stop, path in enumerate(self.files, 1):
            size += _size(path)
            is_full = stop - start >= min(1 + start // 4, _MAX_FILES_PER_BATCH)
            if is_full or size >= _MAX_BYTES_PER_BATCH or stop == len(self.files):
                yield range(start, stop)
                start, size = stop, 0

    def _write_hashes(self, rows: RowFile) -> int:
        """Write the searched column to a file of its own. Returns the number of distinct ids."""
        distinct, last = 0, None
        with (self._folder / "hashes").open("wb") as file:
            for block in rows.blocks():
                hashes = np.ascontiguousarray(block["hash"])
                file.write(hashes.data)
                distinct += np.count_nonzero(np.diff(hashes)) + (hashes[0] != last)
                last = hashes[-1]
        return int(distinct)

    def _list_files(self, numbers: Sequence[int]) -> _Listing:
        name, serials = f"{numbers[0]}-{numbers[-1]}", count()

        def save(parts: Sequence[Rows]) -> str:
            rows = np.concatenate([np.zeros(0, _ROW), *parts])
            path = self._folder / f"{name}.{next(serials)}.npy"
            with writing(self._folder, "a list of the reads"):
                return RowFile.create(path, rows[rows["hash"].argsort(kind="stable")]).path.name

        def write(path: Path) -> None:
            listing: _Listing = {"runs": [], "damaged": [], "example": "", "files": len(numbers)}
            waiting, saved = [], []
            for number in numbers:
                parts, pieces = [], []
                try:
                    for rows in self._list_file(number, listing):
                        parts.append(rows)
                        if sum(map(len, parts)) >= _MOST_HELD_ROWS:
                            pieces.append(save(parts))
                            parts = []
                except DAMAGE as error:
                    listing["damaged"].append((number, describe_damage(error)))
                else:
                    waiting += parts
                    saved += pieces
            path.write_text(json.dumps(listing | {"rows": [*saved, save(waiting)]}))

        return json.loads(kept(self._folder / f"{name}.json", write).read_text())

    def _list_file(self, number: int, listing: _Listing) -> Iterator[Rows]:
        seconds = _size(self.files[number]) // _SLOWEST_BYTES_PER_SECOND
        reads = listed = 0
        with may_hang(seconds), closing(self._open_file(number)) as file:
            for ids, chunks in file.list_reads():
                rows = np.empty(len(chunks), _ROW)
                rows["hash"], rows["file"] = hash_ids(ids)[chunks["read"] - reads], number
                rows["number"], rows["chunk"] = listed + np.arange(len(rows)), chunks
                listing["example"] = listing["example"] or b"".join(ids[:1]).decode()
                reads, listed = reads + len(ids), listed + len(rows)
                yield rows
            runs = sorted(run.values for run in file.runs()) if reads else []
        known = [values for values, _ in listing["runs"]]
        listing["runs"] += [(values, number) for values in runs if values not in known]


def describe_damage(error: Exception) -> str:
    return str(error).strip("'\"").partition("\n")[0][:200] or "it is not in the expected format"


def _size(path: Path) -> int:
    try:
        return path.stat().st_size
    except OSError:  # a broken link, which its reader reports
        return 0
