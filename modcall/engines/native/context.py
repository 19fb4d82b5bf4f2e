"""The context model: what the 27 bases around a k-mer do to its level, noise and dwell.

It is a network with two small hidden layers. Its inputs are the bases, and the bundled table's
levels of the k-mer and its four nearest neighbours. Much of a level's error is a pull towards the
neighbouring levels, whose strength depends on bases further away, so the network gives the level
as the coefficients of those steps. Sequences here run 5' to 3'.
"""

import threading
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from modcall.chemistry.bases import Codes
from modcall.chemistry.pores import Chemistry
from modcall.kernels import Integers, Singles, hot_kernel, inlined
from modcall.simd import WIDTH, Vector, clip, fill, load, store
from modcall.tables.bundled import canonical_table
from modcall.tables.table import all_kmers, rolling_kmers

FLANK = 13
"""The bases on either side of a k-mer's central base that the network sees."""
WINDOW = 2 * FLANK + 1
NEIGHBOURS = (0, -1, 1, -2, 2)
"""The k-mers whose levels it sees, by their distance from the one in the pore."""
LEVEL_TERMS = 4
"""The level is the sum of a constant, and multiples of the first three of those inputs."""
LAYERS = (4 * WINDOW + len(NEIGHBOURS), 3 * WIDTH, WIDTH, LEVEL_TERMS + 3)
"""The numbers of inputs, of units in each hidden layer, and of outputs."""

_UNKNOWN = 4  # an ambiguous base, or one beyond the alignment
_TRIPLETS, _UNITS = WINDOW // 3, LAYERS[1]
_OLDEST = 5 ** (WINDOW - 1)
_REMEMBERED = 1 << 16  # positions of each strand


class Network(NamedTuple):
    """The weights of each layer: a row for each of its inputs, and a last row of biases.

    The outputs are the terms of the level in pA, and the logs of variance, noise and dwell.
    """

    first: Singles
    second: Singles
    last: Singles

    @classmethod
    def without_effect(cls) -> "Network":
        shapes = zip(LAYERS, LAYERS[1:], strict=False)
        return cls(*(np.zeros((inputs + 1, units), np.float32) for inputs, units in shapes))


class _Weights(NamedTuple):
    """A network, laid out for the kernels."""

    triplets: Singles
    """For each triplet of the window and each spelling of it, its part of the first layer."""
    by_level: Singles
    """The rest of the first layer: the rows of the levels, and the biases."""
    second: Singles
    last: Singles


class Context:
    """Runs a network, and remembers recent positions so that their reads share the cost.

    A remembered result is used only for the very same bases, so the order of the reads changes
    nothing.
    """

    def __init__(self, network: Network, chemistry: Chemistry) -> None:
        by_base = network.first[: 4 * WINDOW].reshape(_TRIPLETS, 3, 4, -1)
        triplets = np.einsum("sjb,tjbu->tsu", _one_hot(all_kmers(5, 3)), by_base)
        last = np.pad(network.last, ((0, 0), (0, WIDTH - LAYERS[-1])))
        layers = triplets, network.first[4 * WINDOW :], network.second, last
        self._weights = _Weights(*(np.array(layer, np.float32, order="C") for layer in layers))
        self._chemistry, self._thread = chemistry, threading.local()

    def predict(
        self, bases: Codes, positions: Integers | None = None, is_reverse: bool = False
    ) -> Singles:
        """A row for each k-mer: what is added to its level, log variance, log noise and log dwell.

        `positions` and `is_reverse` say where the bases lie in the reference. They only save time.
        """
        if not hasattr(self._thread, "keys"):
            self._thread.keys = np.zeros((2, _REMEMBERED), np.int64)
            self._thread.values = np.empty((2, _REMEMBERED, 4), np.float32)
        chemistry, strand = self._chemistry, int(is_reverse)
        kmers = len(bases) - chemistry.k + 1
        if positions is None:
            positions = np.arange(len(bases))
        found = np.empty((kmers, 4), np.float32)
        _predict(
            _padded(bases, chemistry), positions.astype(np.int64), _standard_levels(chemistry),
            chemistry.k, chemistry.centre, self._weights, self._thread.keys[strand],
            self._thread.values[strand], np.empty(_UNITS, np.float32), found,
        )  # fmt: skip
        return found


def network_inputs(bases: Codes, chemistry: Chemistry, kmers: Integers) -> Singles:
    """The network's inputs for some k-mers of a sequence, each given by its first base."""
    codes = _padded(bases, chemistry)
    levels = _standard_levels(chemistry)[rolling_kmers(codes, chemistry.k)]
    levels = levels[kmers[:, None] + FLANK - chemistry.centre + NEIGHBOURS]
    levels[:, 1:] -= levels[:, :1]
    windows = _one_hot(sliding_window_view(codes, WINDOW)[kmers])
    return np.hstack([windows.reshape(len(kmers), 4 * WINDOW), levels])


def _one_hot(codes: Codes) -> Singles:
    """Centred, so that an unknown base, which is all zeros, stands for the average base."""
    return np.vstack([np.eye(4) - 0.25, np.zeros(4)]).astype(np.float32)[codes]


def _padded(bases: Codes, chemistry: Chemistry) -> Codes:
    """With unknown bases at both ends, so that the window of k-mer i starts at entry i."""
    codes = np.empty(len(bases) - chemistry.k + WINDOW, np.uint8)
    codes.fill(_UNKNOWN)
    np.minimum(bases, _UNKNOWN, out=codes[FLANK - chemistry.centre :][: len(bases)])
    return codes


@cache
def _standard_levels(chemistry: Chemistry) -> Singles:
    levels = canonical_table(chemistry).canonical.level
    return ((levels - levels.mean()) / chemistry.level_sd).astype(np.float32)


@inlined
def _activate(values: Vector) -> Vector:
    """A rectifier with a rounded corner, which generalises better from few positions."""
    return values * clip(0.25 * values + 0.5, 0, 1)


@inlined
def _dense(units: Singles, count: int, weights: Singles) -> Vector:
    """A layer of `WIDTH` units. Four sums run side by side, which keeps the processor busy."""
    a, b, c, d = load(weights, count * WIDTH), fill(0), fill(0), fill(0)
    for unit in range(0, count, 4):
        at = unit * WIDTH
        a += units[np.uint64(unit)] * load(weights, at)
        b += units[np.uint64(unit + 1)] * load(weights, at + WIDTH)
        c += units[np.uint64(unit + 2)] * load(weights, at + 2 * WIDTH)
        d += units[np.uint64(unit + 3)] * load(weights, at + 3 * WIDTH)
    return (a + b) + (c + d)


@inlined
def _add_row(
    sums: tuple[Vector, Vector, Vector], weights: Singles, row: int, factor: float
) -> tuple[Vector, Vector, Vector]:
    at = row * _UNITS
    return (
        sums[0] + factor * load(weights, at),
        sums[1] + factor * load(weights, at + WIDTH),
        sums[2] + factor * load(weights, at + 2 * WIDTH),
    )


@hot_kernel
def _predict(
    codes: Codes,
    positions: Integers,
    levels: Singles,
    k: int,
    centre: int,
    weights: _Weights,
    keys: Integers,
    remembered: Singles,
    units: Singles,
    found: Singles,
) -> None:
    """`window` spells a k-mer's window in base 5, and `nearby` its five k-mers in base 4."""
    window = nearby = 0
    mask, ahead = len(levels) - 1, FLANK - centre + k + 1
    for i in range(WINDOW - 1):
        window = 5 * window + codes[i]
    for i in range(ahead):
        nearby = nearby << 2 | codes[i] & 3
    for i in range(len(found)):
        window = 5 * window + codes[np.uint64(i + WINDOW - 1)]
        nearby = nearby << 2 | codes[np.uint64(i + ahead)] & 3
        slot = np.uint64(positions[np.uint64(i)] & _REMEMBERED - 1)
        if keys[slot] != window + 1:
            level = levels[np.uint64(nearby >> 4 & mask)]
            before = levels[np.uint64(nearby >> 6 & mask)] - level
            after = levels[np.uint64(nearby >> 2 & mask)] - level
            further_before = levels[np.uint64(nearby >> 8 & mask)] - level
            further_after = levels[np.uint64(nearby & mask)] - level
            sums = fill(0), fill(0), fill(0)
            for n in range(_TRIPLETS):
                at = np.uint64(i + 3 * n)
                spelling = 25 * codes[at] + 5 * codes[at + np.uint64(1)] + codes[at + np.uint64(2)]
                sums = _add_row(sums, weights.triplets, 125 * n + np.int64(spelling), 1.0)
            sums = _add_row(sums, weights.by_level, 0, level)
            sums = _add_row(sums, weights.by_level, 1, before)
            sums = _add_row(sums, weights.by_level, 2, after)
            sums = _add_row(sums, weights.by_level, 3, further_before)
            sums = _add_row(sums, weights.by_level, 4, further_after)
            sums = _add_row(sums, weights.by_level, 5, 1.0)
            store(units, 0, _activate(sums[0]))
            store(units, WIDTH, _activate(sums[1]))
            store(units, 2 * WIDTH, _activate(sums[2]))
            store(units, 0, _activate(_dense(units, _UNITS, weights.second)))
            store(units, 0, _dense(units, WIDTH, weights.last))
            keys[slot] = window + 1
            remembered[slot, 0] = units[0] + units[1] * level + units[2] * before + units[3] * after
            for column in range(1, 4):
                remembered[slot, column] = units[LEVEL_TERMS - 1 + column]
        for column in range(4):
            found[i, column] = remembered[slot, column]
        window -= _OLDEST * codes[i]
