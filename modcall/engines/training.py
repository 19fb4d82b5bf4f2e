"""Training context networks with TensorFlow. Nothing that calls reads imports this module."""

import logging
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from modcall.engines.native import LAYERS, LEVEL_TERMS, WINDOW, Network
from modcall.kernels import Indices, Singles
from modcall.predict.gcn.backend import tf

log = logging.getLogger(__name__)

# Each fit compiles a loop of its own, which TensorFlow would warn of.
tf.get_logger().setLevel(logging.ERROR)

_BATCH, _RATE = 256, 6e-3
_EPOCHS, _LEAST_STEPS = 30, 4000
_DECAYS = tuple(0.1 * 2**step for step in range(7))
_TAIL = 6.0  # degrees of freedom of the Student loss on the level


class Examples(NamedTuple):
    """A row for each position."""

    inputs: Singles
    targets: Singles
    """The level in SDs, the ratio of its variance to the table's, and the log noise and dwell."""
    weights: Singles
    """The precision of each target."""
    model: Indices
    """Which network the position belongs to. They share their hidden layers."""

    def take(self, rows: Any) -> "Examples":
        return Examples(*(column[rows] for column in self))


def choose_decay(examples: Examples, is_held_out: Any, random: np.random.Generator) -> float:
    """The weight decay that predicts held-out positions best, searched from the strongest down."""
    training, held_out = examples.take(~is_held_out), examples.take(is_held_out)
    best, least = _DECAYS[-1], np.inf
    for decay in reversed(_DECAYS):
        loss = float(_Trainer(training, decay, random).fit().loss(held_out))
        log.info("  weight decay %g: held-out loss %.4f", decay, loss)
        if loss > least + 0.002:
            break
        if loss < least:
            best, least = decay, loss
    return best


def train(examples: Examples, decay: float, random: np.random.Generator) -> list[Network]:
    """A network for each value of `examples.model`, with its level in SDs."""
    return _Trainer(examples, decay, random).fit().networks()


class _Trainer:
    """Adam with decoupled weight decay, and a learning rate that falls to zero.

    Each base of the window has a gain that decays too, which fades out bases that matter little.
    """

    def __init__(self, examples: Examples, decay: float, random: np.random.Generator) -> None:
        self._examples, self._decay, self._random = examples, decay, random
        self._models = int(examples.model.max()) + 1
        # The last layer has a part that all networks share, and a part of each one's own.
        sizes = [*LAYERS[:-1], LAYERS[-1] * (self._models + 1)]
        self._matrices = [
            tf.Variable(self._random.normal(0, scale / rows**0.5, (rows, columns)), dtype="float32")
            for rows, columns, scale in zip(sizes, sizes[1:], (1, 1, 0.1), strict=False)
        ]
        self._biases = [tf.Variable(tf.zeros(size)) for size in sizes[1:]]
        self._gains = tf.Variable(tf.ones(WINDOW))

    def _first_matrix(self) -> tf.Tensor:
        gains = tf.concat([tf.repeat(self._gains, 4), tf.ones(LAYERS[0] - 4 * WINDOW)], 0)
        return gains[:, None] * self._matrices[0]

    def loss(self, examples: Examples) -> tf.Tensor:
        """The mean negative log likelihood of a position, up to a constant."""
        inputs, targets, weights, model = examples
        units = inputs
        for matrix, bias in zip(
            (self._first_matrix(), self._matrices[1]), self._biases, strict=False
        ):
            units = units @ matrix + bias
            units *= tf.clip_by_value(0.25 * units + 0.5, 0, 1)
        parts = units @ self._matrices[2] + self._biases[2]
        parts = tf.reshape(parts, (-1, self._models + 1, LAYERS[-1]))
        is_used = tf.one_hot(model, self._models + 1) + tf.one_hot(self._models, self._models + 1)
        outputs = tf.reduce_sum(parts * is_used[..., None], 1)
        levels = inputs[:, 4 * WINDOW :][:, : LEVEL_TERMS - 1]
        level = outputs[:, 0] + tf.reduce_sum(outputs[:, 1:LEVEL_TERMS] * levels, 1)
        variance, noise, dwell = tf.unstack(outputs[:, LEVEL_TERMS:], axis=1)
        losses = (
            _TAIL * tf.math.log1p((level - targets[:, 0]) ** 2 / _TAIL),
            2 * (targets[:, 1] * tf.exp(-variance) + variance),
            (noise - targets[:, 2]) ** 2,
            (dwell - targets[:, 3]) ** 2,
        )
        return tf.reduce_sum(tf.stack(losses, 1) * weights) / (2 * tf.reduce_sum(weights[:, 0]))

    def fit(self) -> "_Trainer":
        count = len(self._examples.model)
        steps = max(_EPOCHS * count // _BATCH, _LEAST_STEPS)
        epochs = [self._random.permutation(count) for _ in range(steps * _BATCH // count + 1)]
        batches = np.concatenate(epochs)[: steps * _BATCH].reshape(steps, _BATCH).astype(np.int32)
        decaying = [*self._matrices, self._gains]
        variables = [*decaying, *self._biases]
        moments = [[tf.Variable(tf.zeros_like(one)) for one in variables] for _ in range(2)]

        def step(number: tf.Tensor, batch: Examples) -> None:
            with tf.GradientTape() as tape:
                loss = 2 * self.loss(batch)
            rate = _RATE * (1 - number / steps)
            gradients = tape.gradient(loss, variables)
            for one in decaying:
                one.assign(one * (1 - rate * self._decay))
            for one, gradient, mean, square in zip(variables, gradients, *moments, strict=True):
                mean.assign(0.9 * mean + 0.1 * gradient)
                square.assign(0.99 * square + 0.01 * gradient**2)
                size = tf.sqrt(square / (1 - 0.99**number)) + 1e-8
                one.assign_sub(rate * mean / (1 - 0.9**number) / size)

        @tf.function(jit_compile=True, autograph=False)
        def run(batches: tf.Tensor, columns: Sequence[tf.Tensor]) -> None:
            def advance(done: tf.Tensor) -> list[tf.Tensor]:
                batch = Examples(*(tf.gather(column, batches[done]) for column in columns))
                step(tf.cast(done + 1, tf.float32), batch)
                return [done + 1]

            tf.while_loop(lambda done: done < steps, advance, [0])

        run(batches, [*self._examples])
        return self

    def networks(self) -> list[Network]:
        matrices = self._first_matrix(), *self._matrices[1:]
        first, second, last = (np.vstack(pair) for pair in zip(matrices, self._biases, strict=True))
        *own, shared = np.hsplit(last, self._models + 1)
        return [Network(first, second, shared + part) for part in own]
