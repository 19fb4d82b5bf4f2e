"""Choosing the stretches of a read that the fine pass runs over."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from modcall.engines.native.segments import END, LEFT, RIGHT, START
from modcall.kernels import Indices, Integers, Singles, hot_kernel

_STATES, _SHORTEST = 640, 96  # in a tile, and its least k-mers; most tiles stay in the cache
_OVERLAP = 5


class Tiles(NamedTuple):
    bounds: Indices
    """A row for each."""
    kmers: int
    """With `samples` and `states`: the most in any one."""
    samples: int
    states: int


def list_tiles(
    sites: Integers,
    wanted: NDArray[np.bool_],
    aligned: Singles,
    starts: Indices,
    first: Indices,
    k: int,
    margins: tuple[int, int],
    reach: int,
) -> Tiles:
    """Tiles over each site's k-mers and the margins around them, if one is wanted within `reach`.

    Tiles are laid out by all the sites, so a site's result does not depend on which are wanted.
    """
    tiles = np.empty((len(first), 4), np.int32)
    count, *sizes = _lay_tiles(sites, wanted, aligned, starts, first, k, *margins, reach, tiles)
    return Tiles(tiles[:count], *sizes)


@hot_kernel
def _lay_tiles(
    sites: Integers,
    wanted: NDArray[np.bool_],
    aligned: Singles,
    starts: Indices,
    first: Indices,
    k: int,
    before: int,
    after: int,
    reach: int,
    tiles: Indices,
) -> tuple[int, int, int, int]:
    kmers, count, n, next_wanted = len(first) - 1, 0, 0, 0
    longest = samples = states = 0
    while n < len(sites):
        low, high = max(sites[n] - k + 1 - before, 0), min(sites[n] + 1 + after, kmers)
        n += 1
        while n < len(sites) and sites[n] - k + 1 - before <= high:
            high, n = min(sites[n] + 1 + after, kmers), n + 1
        end = low
        while end < high:
            start, end = end, end + 1
            if not aligned[start]:
                continue
            while end < high and aligned[end]:
                if end - start >= _SHORTEST and first[end] - first[start] >= _STATES:
                    break
                end += 1
            while next_wanted < len(sites) and (
                not wanted[next_wanted] or sites[next_wanted] + reach < start
            ):
                next_wanted += 1
            if next_wanted == len(sites) or sites[next_wanted] - k + 1 - reach >= end:
                continue
            left, right = start, end
            while left > max(low, start - max(_OVERLAP, k - 1)) and aligned[left - 1]:
                left -= 1
            while right < min(high, end + _OVERLAP) and aligned[right]:
                right += 1
            tiles[count, LEFT], tiles[count, START] = left, start
            tiles[count, END], tiles[count, RIGHT] = end, right
            count, longest = count + 1, max(longest, right - left)
            samples = max(samples, starts[right] - starts[left])
            states = max(states, first[right] - first[left])
    return count, longest, samples, states
