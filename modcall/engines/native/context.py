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
from modcall.engines.native.events import plain
from modcall.kernels import Integers, Singles, inlined, kernel, lean_kernel
from modcall.simd import WIDTH, Vector, aligned_floats, clip, fill, load, store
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
_TRIPLETS, _LEVELS, _UNITS = WINDOW // 3, len(NEIGHBOURS), LAYERS[1]
_OLDEST = 5 ** (WINDOW - 1)
_REMEMBERED = 1 << 16  # how many positions of each strand a thread remembers
_BATCH = 32  # k-mers that go through a layer together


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


class _Memory(NamedTuple):
    """One thread's recent results, by position, and its room for a batch of new ones."""

    keys: Integers
    """The window that each row of `values` belongs to; 0 for none."""
    values: Singles
    waiting: Integers
    """For each k-mer of the batch: its number, its row in `values`, and its key."""
    levels: Singles
    units: Singles

    @classmethod
    def empty(cls) -> "_Memory":
        return cls(
            np.zeros(2 * _REMEMBERED, np.int64),
            np.empty((2 * _REMEMBERED, 4), np.float32),
            np.empty((_BATCH, 3), np.int64),
            np.empty((_BATCH, _LEVELS), np.float32),
            _on_cache_line(np.zeros((_BATCH, _UNITS))),
        )


def _on_cache_line(array: np.ndarray) -> Singles:
    copy = aligned_floats(array.size).reshape(array.shape)
    copy[:] = array
    return copy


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
        self._weights = _Weights(*map(_on_cache_line, layers))
        self._chemistry, self._levels = chemistry, _standard_levels(chemistry)
        self._thread = threading.local()

    def predict(
        self, bases: Codes, positions: Integers | None = None, is_reverse: bool = False
    ) -> Singles:
        """A row for each k-mer: what is added to its level, log variance, log noise and log dwell.

        `positions` and `is_reverse` say where the bases lie in the reference. They only save time.
        """
        if not hasattr(self._thread, "memory"):
            self._thread.memory = _Memory.empty()
        positions = np.arange(len(bases)) if positions is None else positions
        return _predict(
            plain(bases, np.uint8), plain(positions, np.int64), bool(is_reverse), self._levels,
            self._chemistry.k, self._chemistry.centre, self._weights, self._thread.memory,
        )  # fmt: skip


def network_inputs(bases: Codes, chemistry: Chemistry, kmers: Integers) -> Singles:
    """The network's inputs for some k-mers of a sequence, each given by its first base."""
    codes = _padded(bases, chemistry.k, chemistry.centre)
    levels = _standard_levels(chemistry)[rolling_kmers(codes, chemistry.k)]
    levels = levels[kmers[:, None] + FLANK - chemistry.centre + NEIGHBOURS]
    levels[:, 1:] -= levels[:, :1]
    windows = _one_hot(sliding_window_view(codes, WINDOW)[kmers])
    return np.hstack([windows.reshape(len(kmers), 4 * WINDOW), levels])


def level_features(network: Network, inputs: Singles) -> Singles:
    """For each row of inputs, what multiplies each of `network.last[:, :LEVEL_TERMS].flat`."""
    units, ones = inputs, np.ones((len(inputs), 1), np.float32)
    for layer in (network.first, network.second):
        units = units @ layer[:-1] + layer[-1]
        units *= np.clip(0.25 * units + 0.5, 0, 1)
    terms = np.hstack([ones, inputs[:, 4 * WINDOW :][:, : LEVEL_TERMS - 1]])
    return (np.hstack([units, ones])[:, :, None] * terms[:, None]).reshape(len(inputs), -1)


def _one_hot(codes: Codes) -> Singles:
    """One-hot codes, centred so that an unknown base (all zeros) is the average base."""
    return np.vstack([np.eye(4) - 0.25, np.zeros(4)]).astype(np.float32)[codes]


@kernel
def _padded(bases: Codes, k: int, centre: int) -> Codes:
    """Add unknown bases at both ends, so that the window of k-mer i starts at entry i."""
    codes = np.full(len(bases) - k + WINDOW, _UNKNOWN, np.uint8)
    inside = codes[FLANK - centre :]
    for i in range(len(bases)):
        inside[i] = min(bases[i], _UNKNOWN)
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
def _dense(units: Singles, count: int, inputs: int, weights: Singles) -> None:
    """Replace the start of each of `count` rows of units by a layer of `WIDTH` new ones.

    Four rows go side by side, and share each load of the weights.
    """
    for row in range(0, count, 4):
        a = b = c = d = load(weights, inputs * WIDTH)
        for unit in range(inputs):
            own, at = load(weights, unit * WIDTH), np.uint64(unit)
            a, b = a + units[np.uint64(row), at] * own, b + units[np.uint64(row + 1), at] * own
            c, d = c + units[np.uint64(row + 2), at] * own, d + units[np.uint64(row + 3), at] * own
        store(units, row * _UNITS, a)
        store(units, (row + 1) * _UNITS, b)
        store(units, (row + 2) * _UNITS, c)
        store(units, (row + 3) * _UNITS, d)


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


@inlined
def _first_layer(codes: Codes, kmer: int, row: int, weights: _Weights, memory: _Memory) -> None:
    sums = fill(0), fill(0), fill(0)
    for n in range(_TRIPLETS):
        at = np.uint64(kmer + 3 * n)
        spelling = 25 * codes[at] + 5 * codes[at + np.uint64(1)] + codes[at + np.uint64(2)]
        sums = _add_row(sums, weights.triplets, 125 * n + int(spelling), 1.0)
    for n in range(_LEVELS):
        sums = _add_row(sums, weights.by_level, n, memory.levels[np.uint64(row), n])
    sums = _add_row(sums, weights.by_level, _LEVELS, 1.0)
    store(memory.units, row * _UNITS, _activate(sums[0]))
    store(memory.units, row * _UNITS + WIDTH, _activate(sums[1]))
    store(memory.units, row * _UNITS + 2 * WIDTH, _activate(sums[2]))


@inlined
def _evaluate(codes: Codes, count: int, weights: _Weights, memory: _Memory, found: Singles) -> None:
    """Run the network on the k-mers that are waiting, one layer at a time, and remember them."""
    keys, values, waiting, levels, units = memory
    for row in range(count):
        _first_layer(codes, waiting[row, 0], row, weights, memory)
    _dense(units, count, _UNITS, weights.second)
    for row in range(count):
        store(units, row * _UNITS, _activate(load(units, row * _UNITS)))
    _dense(units, count, WIDTH, weights.last)
    for row in range(count):
        kmer, slot, level = np.uint64(waiting[row, 0]), np.uint64(waiting[row, 1]), units[row, 0]
        for term in range(1, LEVEL_TERMS):
            level += units[row, term] * levels[row, term - 1]
        keys[slot], units[row, LEVEL_TERMS - 1] = waiting[row, 2], level
        for column in range(4):
            found[kmer, column] = values[slot, column] = units[row, LEVEL_TERMS - 1 + column]


@kernel
def _predict(
    bases: Codes,
    positions: Integers,
    is_reverse: bool,
    levels: Singles,
    k: int,
    centre: int,
    weights: _Weights,
    memory: _Memory,
) -> Singles:
    found, codes = np.empty((len(bases) - k + 1, 4), np.float32), _padded(bases, k, centre)
    _recall_or_evaluate(codes, positions, is_reverse, levels, k, centre, weights, memory, found)
    return found


@lean_kernel
def _recall_or_evaluate(
    codes: Codes,
    positions: Integers,
    is_reverse: bool,
    levels: Singles,
    k: int,
    centre: int,
    weights: _Weights,
    memory: _Memory,
    found: Singles,
) -> None:
    """Fill `found` from memory where possible, and run the network on the other k-mers.

    `window` spells a k-mer's 27 bases in base 5, and `nearby` its five k-mers in base 4.
    """
    window = nearby = count = min(k, 0)  # a literal would have its callee compiled twice
    mask, ahead = len(levels) - 1, FLANK - centre + k + 1
    for i in range(WINDOW - 1):
        window = 5 * window + codes[i]
    for i in range(ahead):
        nearby = nearby << 2 | codes[i] & 3
    for i in range(len(found)):
        window = 5 * window + codes[np.uint64(i + WINDOW - 1)]
        nearby = nearby << 2 | codes[np.uint64(i + ahead)] & 3
        slot = np.uint64((positions[i] & _REMEMBERED - 1) + _REMEMBERED * is_reverse)
        if memory.keys[slot] == window + 1:
            for column in range(4):
                found[i, column] = memory.values[slot, column]
        else:
            row, own = np.uint64(count), levels[np.uint64(nearby >> 4 & mask)]
            memory.levels[row, 0] = own
            for n in range(1, _LEVELS):
                other = levels[np.uint64(nearby >> 4 - 2 * NEIGHBOURS[n] & mask)]
                memory.levels[row, n] = other - own
            memory.waiting[row, 0], memory.waiting[row, 1] = i, slot
            memory.waiting[row, 2], count = window + 1, count + 1
        if count == _BATCH or i == len(found) - 1:
            _evaluate(codes, count, weights, memory, found)
            count = 0
        window -= _OLDEST * codes[i]
