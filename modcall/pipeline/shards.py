"""A shard is the finished result of one task: a summary and some named arrays.

They lie in one file, except for arrays that are marked `Discardable`.
"""

import json
import mmap
import os
import zlib
from bisect import bisect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from modcall.files import kept

Contents = Mapping[str, bytes | NDArray[Any]]

_ALIGNMENT = 64
_IN_OWN_FILE = -1


class Discardable(bytes):
    """An array that gets a file of its own, so that its room can be freed once it has been used."""


@dataclass(frozen=True)
class Shard:
    path: Path
    summary: dict[str, Any]
    """Plain JSON."""
    spans: dict[str, list[int]]
    """The offset, or `_IN_OWN_FILE`, and the size in bytes of each array."""

    @classmethod
    def write(cls, path: Path, summary: dict[str, Any], contents: Contents) -> Self:
        """The shard appears whole or not at all."""
        spans, unfinished = {}, path.with_suffix(".new")
        with unfinished.open("wb") as file:
            for name, data in contents.items():
                if isinstance(data, Discardable) and len(data) > 0:
                    spans[name] = [_IN_OWN_FILE, _own_file(path, name).write_bytes(data)]
                    continue
                file.write(bytes(-file.tell() % _ALIGNMENT))
                plain = data if isinstance(data, bytes) else np.ascontiguousarray(data).data
                spans[name] = [file.tell(), file.write(plain)]
            footer = json.dumps([summary, spans]).encode()
            file.write(footer + len(footer).to_bytes(8, "little"))
        unfinished.replace(path)
        return cls(path, summary, spans)

    @classmethod
    def find(cls, path: Path) -> Self | None:
        """The shard that an earlier attempt left at `path`, if it is whole."""
        try:
            with path.open("rb") as file:
                file.seek(-8, 2)
                size = int.from_bytes(file.read(), "little")
                file.seek(-8 - size, 2)
                return cls(path, *json.loads(file.read(size)))
        except (OSError, ValueError, TypeError):
            return None

    def array(self, name: str, dtype: Any = np.uint8) -> NDArray[Any]:
        """Mapped into memory. Changes do not reach the file."""
        path, offset, size = self._place(name)
        with path.open("rb") as file:
            memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
        return np.frombuffer(memory, dtype, size // np.dtype(dtype).itemsize, offset)

    def read(self, name: str) -> bytes:
        path, offset, size = self._place(name)
        with path.open("rb") as file:
            file.seek(offset)
            return file.read(size)

    def discard(self, *names: str) -> None:
        """Delete those of these arrays that are `Discardable`.

        Whatever is made from them must be a checkpoint already, or a stopped run could not go on.
        """
        for name in names:
            _own_file(self.path, name).unlink(missing_ok=True)

    def replace(self, name: str, data: bytes) -> None:
        """Put something smaller in place of a `Discardable` array, under the same condition."""
        kept(_own_file(self.path, name), lambda path: path.write_bytes(data), anew=True)

    def _place(self, name: str) -> tuple[Path, int, int]:
        offset, size = self.spans[name]
        if offset == _IN_OWN_FILE:
            return (own := _own_file(self.path, name)), 0, own.stat().st_size
        return self.path, offset, size


def _own_file(shard: Path, name: str) -> Path:
    return shard.with_name(f"{shard.name} {name}")


def join(shards: Sequence[Shard], name: str, path: Path, head: bytes, tail: bytes = b"") -> None:
    """Write one array of every shard to a file: gzip members and BGZF blocks join end to end.

    Each array is then discarded. A run that was stopped goes on from the file's end.
    """
    if path.exists():
        return
    shards = [shard for shard in shards if name in shard.spans]
    layout = zlib.crc32(ascii([(shard.path.name, shard.spans[name]) for shard in shards]).encode())
    unfinished = path.with_name(f"{path.name}.{layout:08x}")
    if not unfinished.exists() or unfinished.stat().st_size < len(head):
        unfinished.write_bytes(head)
    ends = [*accumulate((shard.spans[name][1] for shard in shards), initial=len(head))]
    written = bisect(ends, unfinished.stat().st_size) - 1
    os.truncate(unfinished, ends[written])
    with unfinished.open("ab") as file:
        for shard in shards[written:]:
            file.write(shard.read(name))
            file.flush()
            shard.discard(name)
        file.write(tail)
    unfinished.replace(path)


def join_sorted(shards: Sequence[Shard], name: str, key_name: str, path: Path) -> None:
    """Write the lines of every shard to a file in the order of their keys; ties keep their order.

    A line waits in memory only while a later shard has a lower key. Shards follow the reference,
    so few lines do.
    """
    last = np.iinfo(np.int64).max
    lowest = [shard.array(key_name, np.int64).min(initial=last) for shard in shards]
    lowest_later = np.minimum.accumulate([last, *lowest[:0:-1]])[::-1]

    def write(unfinished: Path) -> None:
        lines, keys = list[bytes](), np.zeros(0, np.int64)
        with unfinished.open("wb") as file:
            for shard, limit in zip(shards, lowest_later, strict=False):
                lines += shard.read(name).splitlines(keepends=True)
                keys = np.append(keys, shard.array(key_name, np.int64))
                order = keys.argsort(kind="stable")
                lines, ready = [lines[n] for n in order.tolist()], np.count_nonzero(keys <= limit)
                file.writelines(lines[:ready])
                lines, keys = lines[ready:], keys[order[ready:]]

    kept(path, write)
