"""The graph network: graph convolutions, 1-D convolutions and a dense layer.

It follows the authors' code where that differs from their text: a graph layer sees the atom itself
as well as its neighbours, and there is one pooling layer. modcall makes three changes: the output
starts at the mean level, the best epoch is kept, and the k-mers of a batch share dropout masks.

The last change lets the network do repeated work only once. A graph layer gives the same output for
an atom wherever its surroundings are the same, and so does a convolution for a stretch of atoms.
The 4,096 6-mers hold half a million atoms, but only some hundreds of different surroundings. `wire`
makes each of those one node.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from modcall.chemistry.graphs import FEATURES, NO_ATOM, Graphs
from modcall.predict.gcn.backend import keras, tf
from modcall.predict.gcn.weights import POOL, Architecture

Indices = NDArray[np.int32]


class Wiring(NamedTuple):
    """The distinct nodes of each layer, and the nodes of the layer below that each one reads."""

    features: NDArray[np.float32]
    """The atom features of the input nodes."""
    inputs: list[Indices]
    """For each layer and node: an atom and its neighbours, or the positions under a convolution."""
    filters: list[NDArray[np.float32]]
    """For each graph layer: each atom's rows of the identity and normalised adjacency matrices."""
    outputs: Indices
    """For each k-mer, its nodes in the last layer."""


def wire(graphs: Graphs, architecture: Architecture) -> Wiring:
    count, atoms = graphs.positions.shape
    # The key includes the position, so no node occurs twice in a k-mer and dropout is independent.
    nodes, examples = _number(np.dstack([graphs.positions, graphs.offsets, graphs.features]))
    features = graphs.features[examples].astype(np.float32)

    itself = np.broadcast_to(np.arange(atoms, dtype=np.int16)[:, None], (count, atoms, 1))
    around = np.dstack([itself, graphs.neighbours])
    bonded = around != NO_ATOM
    sources = np.arange(count)[:, None, None], np.where(bonded, around, itself)
    scale = 1 / np.sqrt(bonded.sum(axis=2, dtype=np.float32))
    adjacency = bonded * scale[..., None] * scale[sources]
    identity = np.broadcast_to(np.eye(1, around.shape[2], dtype=np.float32), adjacency.shape)

    inputs, filters = [], []
    for _ in range(architecture.graph_layers):
        below = nodes[sources]
        nodes, examples = _number(below)
        inputs.append(below[examples])
        filters.append(np.stack([identity[examples], adjacency[examples]], axis=1))
    for _ in range(architecture.conv_layers):
        below = np.lib.stride_tricks.sliding_window_view(nodes, architecture.kernel, axis=1)
        nodes, examples = _number(below)
        inputs.append(below[examples])
    return Wiring(features, inputs, filters, nodes)


def _number(keys: NDArray[np.integer]) -> tuple[Indices, tuple[NDArray[np.intp], ...]]:
    """Number the distinct rows of a (k-mers, positions, key) array, and locate one of each."""
    numbers = np.zeros(keys.shape[0] * keys.shape[1], np.int64)
    for column in np.moveaxis(keys, 2, 0):
        numbers, distinct = pd.factorize(numbers * (int(column.max()) + 1) + column.ravel())
    examples = np.empty(len(distinct), np.intp)
    examples[numbers] = np.arange(len(numbers))
    shape = keys.shape[:2]
    return numbers.reshape(shape).astype(np.int32), np.unravel_index(examples, shape)


DROPOUT = 0.1
_PREDICTION_BATCH = 512


class Linear(keras.layers.Layer):
    """A kernel applied to everything in a row of the input, then a bias and an activation."""

    def __init__(
        self, shape: tuple[int, ...], activation: str | None, rng: np.random.Generator
    ) -> None:
        super().__init__()
        self.kernel = self.add_weight(shape, keras.initializers.GlorotUniform(_draw_seed(rng)))
        self.bias = self.add_weight(shape[-1:], "zeros")
        self.activation = keras.activations.get(activation)
        self.built = True

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        kernel = tf.reshape(self.kernel, (-1, self.kernel.shape[-1]))
        product = tf.matmul(tf.reshape(inputs, (-1, kernel.shape[0])), kernel)
        return self.activation(tf.nn.bias_add(product, self.bias))


class Convolutions(keras.layers.Layer):
    """The graph layers and the 1-D convolutions, each computed once for every distinct node."""

    def __init__(self, architecture: Architecture, rng: np.random.Generator) -> None:
        super().__init__()
        graph = [len(FEATURES), *architecture.graph_widths]
        conv = [graph[-1], *architecture.conv_widths]
        self.stack = [
            *(Linear((2, *widths), "elu", rng) for widths in pairwise(graph)),
            *(Linear((architecture.kernel, *widths), "relu", rng) for widths in pairwise(conv)),
        ]
        self.dropout = keras.layers.Dropout(DROPOUT, seed=_draw_seed(rng))
        self.built = True

    def encode(self, wiring: Wiring, rows: tf.Tensor, training: bool = False) -> tf.Tensor:
        """The last layer's output, of shape (rows, positions, channels)."""
        return self._outputs(wiring, len(self.stack) - 1, tf.gather(wiring.outputs, rows), training)

    def _outputs(self, wiring: Wiring, layer: int, nodes: tf.Tensor, training: bool) -> tf.Tensor:
        if layer < 0:
            return tf.gather(wiring.features, nodes)
        distinct, positions = tf.unique(tf.reshape(nodes, [-1]))
        below = tf.gather(wiring.inputs[layer], distinct)
        inputs = self._outputs(wiring, layer - 1, below, training)
        if layer < len(wiring.filters):
            inputs = tf.matmul(tf.gather(wiring.filters[layer], distinct), inputs)
        outputs = self.stack[layer](inputs)
        # The last layer's dropout comes later, when each k-mer has its own copy.
        if layer < len(self.stack) - 1:
            outputs = self.dropout(outputs, training=training)
        return tf.gather(outputs, tf.reshape(positions, tf.shape(nodes)))


class GraphNetwork(keras.Model):
    """Maps the k-mers of a `Wiring` to their currents in pA."""

    def __init__(self, architecture: Architecture, atoms: int, rng: np.random.Generator) -> None:
        super().__init__()
        pooled = architecture.pooled_length(atoms) * architecture.conv_widths[-1]
        self.convolutions = Convolutions(architecture, rng)
        self.pool = keras.layers.AveragePooling1D(POOL)
        self.dense = Linear((pooled, architecture.dense), "elu", rng)
        self.level = Linear((architecture.dense, 1), None, rng)
        self.dropout = keras.layers.Dropout(DROPOUT, seed=_draw_seed(rng))
        self.built = True

    def levels(self, wiring: Wiring, rows: tf.Tensor, training: bool = False) -> tf.Tensor:
        hidden = self.convolutions.encode(wiring, rows, training)
        hidden = self.dense(self.pool(self.dropout(hidden, training=training)))
        return self.level(self.dropout(hidden, training=training))[:, 0]

    def predict_levels(self, wiring: Wiring, rows: NDArray[np.integer]) -> NDArray[np.float32]:
        batches = np.split(rows, range(_PREDICTION_BATCH, len(rows), _PREDICTION_BATCH))
        return np.concatenate([self.levels(wiring, batch).numpy() for batch in batches])


def get_arrays(layer: keras.layers.Layer) -> list[NDArray[np.float32]]:
    """A kernel and a bias for each layer, from the first graph layer on."""
    return [variable.numpy() for variable in layer.trainable_variables]


def set_arrays(layer: keras.layers.Layer, arrays: Sequence[NDArray[np.float32]]) -> None:
    for variable, array in zip(layer.trainable_variables, arrays, strict=True):
        variable.assign(array)


def _draw_seed(rng: np.random.Generator) -> int:
    return int(rng.integers(2**31))
