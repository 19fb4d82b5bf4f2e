"""Seeds for the motif search: the words, with or without a gap, whose sites differ most."""

import numpy as np

from modcall.chemistry.bases import Codes
from modcall.kernels import Indices, Integers, Singles, lean_kernel
from modcall.scanning.pileup import PAD
from modcall.scanning.tracks import AROUND, WEIGHT, Pattern, Tracks, moved, shared_error
from modcall.simd import WIDTH, load, store

LEAST_SITES = 6
_REACH = 3
"""A word is rated on the entries up to this far from one of its bases."""


def _shapes() -> list[tuple[tuple[int, ...], int]]:
    """The offsets of a word's letters, and how many from offset 0 may be the modified base.

    Restriction systems of type I modify the 5' half of their motif, on each strand.
    """

    def gapped(first: int, gap: int, second: int) -> tuple[int, ...]:
        return (*range(first), *range(first + gap, first + gap + second))

    return [
        *((tuple(range(size)), size) for size in range(1, 7)),
        *((gapped(2, gap, 2), 4 + gap) for gap in (1, 2)),
        *((gapped(3, gap, 3), 3) for gap in range(1, 10)),
        *((tuple(at - 3 - gap for at in gapped(3, gap, 3)), 3) for gap in range(1, 10)),
        *((gapped(first, gap, 7 - first), first) for gap in range(5, 9) for first in (3, 4)),
    ]


def find_seeds(tracks: Tracks, count: int) -> list[list[Pattern]]:
    """The best short words and the best long ones, with the likeliest base at offset 0."""
    packed = np.zeros(len(tracks.bases), np.int32)
    _words(tracks.bases, packed)
    positions, found = (
        np.count_nonzero(tracks.cells[:, WEIGHT]),
        list[list[tuple[float, Pattern]]]([[], []]),
    )
    relevance = tracks.relevance[abs(AROUND) <= _REACH]
    relevance = relevance / relevance.sum()
    for offsets, bases in _shapes():
        words = 4 ** len(offsets)
        if positions < LEAST_SITES * words / 4:
            continue
        second = next((n for n, at in enumerate(offsets) if at != offsets[0] + n), len(offsets))
        blocks = np.array(
            [offsets[0], second, offsets[second % len(offsets)], len(offsets) - second]
        )
        width = -(-4 * (bases + 2 * _REACH) // WIDTH) * WIDTH
        sums, counts = np.zeros(words * width, np.float32), np.zeros(words, np.int32)
        _add_words(packed, tracks.cells.ravel(), blocks, width, sums, counts)
        floor = tracks.systematic * shared_error(sum(0 <= at < bases for at in offsets))
        best = np.zeros((words, bases), np.float32)
        _rate_words(
            sums.reshape(words, -1, 4), floor.astype(np.float32), relevance, tracks.is_paired, best
        )
        best[:, [at for at in range(bases) if at not in offsets]] = 0
        trust = (counts >= LEAST_SITES) * counts / (counts + LEAST_SITES)
        # Longer words have more chances to stand out, so each letter has a cost.
        merit = best.max(axis=1) * trust - (1 + len(offsets)) / 2
        for word in np.argpartition(-merit, 2)[:2].tolist():
            letters = {at: 1 << (word >> 2 * n & 3) for n, at in enumerate(offsets)}
            found[len(offsets) > 5].append((merit[word], moved(letters, int(best[word].argmax()))))
    ranked = (sorted(seeds, key=lambda seed: -seed[0])[:count] for seeds in found)
    return [[seed for merit, seed in seeds if merit > 0] for seeds in ranked]


@lean_kernel
def _words(bases: Codes, words: Indices) -> None:
    """Six bases from each entry on, the first in the lowest bits; then a bit for each N."""
    word = unknown = 0
    for entry in range(len(bases) - 1, -1, -1):
        word = (word << 2 | bases[entry] & 3) & 4095
        unknown = (unknown << 1 | (bases[entry] > 3)) & 63
        words[entry] = unknown << 12 | word


@lean_kernel
def _add_words(
    words: Indices, cells: Singles, blocks: Integers, width: int, sums: Singles, counts: Indices
) -> None:
    start, size, other_start, other_size = blocks[0], blocks[1], blocks[2], blocks[3]
    for entry in range(PAD, len(words) - PAD):
        first, second = words[np.uint64(entry + start)], words[np.uint64(entry + other_start)]
        if (first >> 12 & (1 << size) - 1) | (second >> 12 & (1 << other_size) - 1) == 0:
            word = first & (1 << 2 * size) - 1 | (second & (1 << 2 * other_size) - 1) << 2 * size
            counts[np.uint64(word)] += 1
            for i in range(0, width, WIDTH):
                added = load(cells, 4 * (entry - _REACH) + i)
                store(sums, word * width + i, load(sums, word * width + i) + added)


@lean_kernel
def _rate_words(
    sums: Singles, floor: Singles, relevance: Singles, is_paired: bool, best: Singles
) -> None:
    """For each base of each word, the weighted mean of the squared means around it, in SDs."""
    for word in range(len(best)):
        for at in range(best.shape[1] + 2 * _REACH):
            weight = sums[word, at, WEIGHT] + np.float32(1e-3)
            for column in range(WEIGHT):
                total = sums[word, at, column]
                if column < 2 or total > 0 or is_paired:
                    sums[word, at, column] = (
                        total * total / (weight + weight * weight * floor[column])
                    )
                else:
                    sums[word, at, column] = 0
        for base in range(best.shape[1]):
            rating = np.float32(0)
            for at in range(len(relevance)):
                for column in range(WEIGHT):
                    rating += relevance[at, column] * sums[word, base + at, column]
            best[word, base] = rating
