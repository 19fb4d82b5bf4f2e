"""Regrouping by position what shards hold by read, a window of the reference at a time."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from modcall.pipeline.shards import Shard

KEYS, ORDER = "sorted_keys", "key_order"

_KEY_SAMPLE = 4096  # rows between the keys that a shard's summary lists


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


class Gathered(NamedTuple):
    """The rows of a window, in the order of their keys, and within a key in that of the shards."""

    keys: NDArray[np.int64]
    pieces: list[tuple[int, NDArray[np.int32]]]
    """The number of a shard, and its rows."""
    order: NDArray[np.int32]

    def take(self, shards: Sequence[Shard], name: str, dtype: Any) -> NDArray[Any]:
        """One array of the shards, which has an entry for each of their rows."""
        parts = [shards[n].array(name, dtype).take(rows, axis=0) for n, rows in self.pieces]
        return np.concatenate(parts).take(self.order, axis=0)

    def put(self, shards: Sequence[Shard], name: str, dtype: Any, values: NDArray[Any]) -> None:
        """The reverse of `take`. No other window has these rows, so workers may write at once."""
        unsorted, start = np.empty_like(values), 0
        unsorted[self.order] = values
        for n, rows in self.pieces:
            shards[n].array(name, dtype, shared=True)[rows] = unsorted[start : start + len(rows)]
            start += len(rows)


def sort_keys(keys: NDArray[np.int64]) -> tuple[NDArray[np.int64], NDArray[np.int32]]:
    """The sorted keys and their stable order. Sorting with the index packed in is the fastest."""
    bits, lowest = len(keys).bit_length(), keys.min(initial=2**62)
    packed = np.sort((keys - lowest) << bits | np.arange(len(keys)))
    return (packed >> bits) + lowest, (packed & (1 << bits) - 1).astype(np.int32)


def index_keys(keys: NDArray[np.int64]) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
    """What to add to the summary and the arrays of a shard with these rows, at least one."""
    keys, order = sort_keys(keys)
    return {"keys": [*keys[::_KEY_SAMPLE].tolist(), int(keys[-1])]}, {KEYS: keys, ORDER: order}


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
        own = shards[number].array(KEYS, np.int64)
        part = slice(*own.searchsorted([window.start, window.end]))
        own, rows = own[part], shards[number].array(ORDER, np.int32)[part]
        kept = is_kept(own) if is_kept else slice(None)
        keys.append(own[kept].copy())
        pieces.append((number, rows[kept].copy()))
    merged, order = sort_keys(np.concatenate(keys))
    return Gathered(merged, pieces, order)


def group_bounds(keys: NDArray[np.int64]) -> NDArray[np.int32]:
    """Where each run of equal keys starts, and where the last one ends."""
    is_first = np.ones(len(keys) + 1, bool)
    is_first[1:-1] = keys[1:] != keys[:-1]
    return np.flatnonzero(is_first).astype(np.int32)
