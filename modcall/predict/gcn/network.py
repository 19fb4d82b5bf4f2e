"""The network: graph convolutions, 1-D convolutions and a dense layer.

It follows the authors' code where that differs from their text: a graph layer sees the atom itself
beside its neighbours, and there is one pooling. Three things are modcall's own: the output starts
at the mean level, the best epoch is kept, and a batch shares dropout masks, so that each distinct
atom is computed once.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from modcall.chemistry.graphs import FEATURES
from modcall.predict.gcn.architecture import POOL, Architecture
from modcall.predict.gcn.backend import keras, tf
from modcall.predict.gcn.wiring import Wiring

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


class Network(keras.Model):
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
