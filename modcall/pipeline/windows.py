"""Regrouping by position what shards hold by read, a window of the reference at a time.

A shard's rows are stored compressed, in the order of their keys, so a window reads only its own.
"""

from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from modcall.pipeline.blocks import BLOCK_ROWS, compress_rows, decompress_rows
from modcall.pipeline.shards import Discardable, Shard

_KEYS, _STRETCHES = "keys", "stretches"
"""Each row's key, and the stretch of rising keys, usually a read, that it was given in. The
stretches restore the rows' first order, and take far less room than the order itself would."""
_KEY_SAMPLE = BLOCK_ROWS // 4  # rows between the keys that a shard's summary lists


class Coordinates:
    """One number for each strand of each position. Keys sort as the rows of a BED file do."""

    def __init__(self, lengths: Mapping[str, int]) -> None:
        self.contigs = list(lengths)
        self._origins = np.cumsum([0, *lengths.values()])

    @cached_property
    def numbers(self) -> dict[str, int]:
        return {contig: number for number, contig in enumerate(self.contigs)}

    def keys(self, contig: Any, position: Any, is_reverse: Any) -> NDArray[np.int64]:
        return 2 * (self._origins[contig] + position) + is_reverse

    def locate(self, keys: NDArray[np.int64]) -> tuple[NDArray[np.int64], ...]:
        """The contig's number, the position and the strand of each key."""
        contig = self._origins.searchsorted(keys >> 1, "right") - 1
        return contig, (keys >> 1) - self._origins[contig], keys & 1


class Window(NamedTuple):
    start: int
    """With `end`: the keys in it."""
    end: int
    shards: Sequence[int]
    """The numbers of the shards that may have rows in it."""


class Piece(NamedTuple):
    """What one shard has in a window."""

    shard: int
    rows: slice
    is_kept: NDArray[np.bool_] | slice
    size: int


class Gathered(NamedTuple):
    """The rows of a window, in the order of their keys, and within a key in that of the shards."""

    keys: NDArray[np.int64]
    pieces: list[Piece]
    order: NDArray[np.int32]

    def take(self, shards: Sequence[Shard], name: str, dtype: Any) -> NDArray[Any]:
        """An array of the shards that `pack_rows` or `pack_beside` made."""
        parts = [
            decompress_rows(shards[piece.shard].array(name), dtype, piece.rows)[piece.is_kept]
            for piece in self.pieces
        ]
        return np.concatenate(parts).take(self.order, axis=0)

    def scatter(self, name: str, values: NDArray[Any]) -> dict[str, Discardable]:
        """Arrays for the window's own shard, from which `Scattered` reads these values by shard."""
        unsorted = np.empty_like(values)
        unsorted[self.order] = values
        parts = np.split(unsorted, np.cumsum([piece.size for piece in self.pieces[:-1]]))
        return {
            f"{name} {piece.shard}": Discardable(compress_rows(part))
            for piece, part in zip(self.pieces, parts, strict=True)
            if piece.size
        }


class Scattered:
    """A value for every row of some shards, as the shards of all their windows hold them."""

    def __init__(self, shards: Sequence[Shard], windows: Sequence[Shard], name: str, dtype: Any):
        self._shards, self._dtype = shards, np.dtype(dtype)
        self._pieces: list[list[tuple[Shard, str]]] = [[] for _ in shards]
        for window in windows:
            for array in window.spans:
                if array.startswith(f"{name} "):
                    self._pieces[int(array.removeprefix(name))].append((window, array))

    def of_shard(self, number: int) -> NDArray[Any]:
        """In the order of `read_rows`."""
        plain = f"V{self._dtype.itemsize}"
        parts = [decompress_rows(own.read(name), plain) for own, name in self._pieces[number]]
        return np.concatenate(parts).take(_places(self._shards[number])).view(self._dtype)

    def discard(self, number: int) -> None:
        for window, name in self._pieces[number]:
            window.discard(name)


def sort_keys(keys: NDArray[np.int64]) -> tuple[NDArray[np.int64], NDArray[np.int32]]:
    """The sorted keys and their stable order. Sorting with the index packed in is the fastest."""
    bits, lowest = len(keys).bit_length(), keys.min(initial=2**62)
    packed = np.sort((keys - lowest) << bits | np.arange(len(keys)))
    return (packed >> bits) + lowest, (packed & (1 << bits) - 1).astype(np.int32)


def pack_rows(
    keys: NDArray[np.int64], name: str, rows: NDArray[Any]
) -> tuple[dict[str, Any], dict[str, bytes]]:
    """What to add to the summary and the arrays of a shard with these rows, at least one."""
    stretches = np.cumsum(np.diff(keys, prepend=keys[0]) < 0, dtype=np.int32)
    keys, order = sort_keys(keys)
    return {"keys": [*keys[::_KEY_SAMPLE].tolist(), int(keys[-1])]}, {
        _KEYS: compress_rows(np.diff(keys, prepend=0) * (np.arange(len(keys)) % _KEY_SAMPLE > 0)),
        _STRETCHES: compress_rows(stretches[order]),
        name: Discardable(compress_rows(rows.take(order, axis=0))),
    }


def read_rows(shard: Shard, name: str, dtype: Any) -> NDArray[Any]:
    """All the rows that `pack_rows` was given, in their order."""
    return decompress_rows(shard.read(name), dtype).take(_places(shard), axis=0)


def pack_beside(shard: Shard, values: NDArray[Any]) -> Discardable:
    """An array with a value for each of `read_rows`, for `Gathered.take` to read from elsewhere."""
    by_key = np.empty_like(values)
    by_key[_places(shard)] = values
    return Discardable(compress_rows(by_key))


def _places(shard: Shard) -> NDArray[np.int32]:
    """Where each of `read_rows` is stored."""
    return sort_keys(decompress_rows(shard.read(_STRETCHES), np.int32).astype(np.int64))[1]


def _keys_near(shard: Shard, window: Window) -> tuple[int, NDArray[np.int64]]:
    """A stretch of a shard's keys that has all those in the window, and the number of its first.

    Each key is stored as the step from the last, except for those that the summary lists.
    """
    listed = shard.summary["keys"][:-1]
    first = max(bisect_left(listed, window.start) - 1, 0)
    last = max(bisect_left(listed, window.end), first + 1)
    rows = slice(first * _KEY_SAMPLE, last * _KEY_SAMPLE)
    keys = decompress_rows(shard.array(_KEYS), np.int64, rows)
    for start, key in zip(range(0, len(keys), _KEY_SAMPLE), listed[first:], strict=False):
        keys[start] = key
        np.cumsum(part := keys[start : start + _KEY_SAMPLE], out=part)
    return rows.start, keys


def plan_windows(shards: Sequence[Shard], rows: int) -> list[Window]:
    """Windows of about this many rows, or of one key if that has more. All shards have keys."""
    if not shards:
        return []
    sampled = np.sort(np.concatenate([shard.summary["keys"] for shard in shards]))
    borders = [*np.unique(sampled[:: max(rows // _KEY_SAMPLE, 1)]).tolist(), int(sampled[-1]) + 1]
    first, last = (np.array([shard.summary["keys"][end] for shard in shards]) for end in (0, -1))
    return [
        Window(start, end, np.flatnonzero((first < end) & (last >= start)).tolist())
        for start, end in zip(borders, borders[1:], strict=False)
    ]


def gather(
    window: Window,
    shards: Sequence[Shard],
    is_kept: Callable[[NDArray[np.int64]], NDArray[np.bool_]] | None = None,
) -> Gathered:
    """`is_kept` may choose among the keys."""
    keys, pieces = [], []
    for number in window.shards:
        first, near = _keys_near(shards[number], window)
        start, end = near.searchsorted([window.start, window.end]).tolist()
        kept = is_kept(near[start:end]) if is_kept else slice(None)
        keys.append(near[start:end][kept])
        pieces.append(Piece(number, slice(first + start, first + end), kept, len(keys[-1])))
    merged, order = sort_keys(np.concatenate(keys))
    return Gathered(merged, pieces, order)


def group_bounds(keys: NDArray[np.int64]) -> NDArray[np.int32]:
    """Where each run of equal keys starts, and where the last one ends."""
    is_first = np.ones(len(keys) + 1, bool)
    is_first[1:-1] = keys[1:] != keys[:-1]
    return np.flatnonzero(is_first).astype(np.int32)
