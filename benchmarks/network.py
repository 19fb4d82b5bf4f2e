"""CPU time of one training epoch: modcall's network against one on dense adjacency matrices.

Both have the paper's DNA architecture, train on the same 6-mers and use one thread.
"""

import time
from collections.abc import Callable

import numpy as np

from modcall.chemistry.graphs import Graphs, alphabet, kmer_graphs, most_atoms
from modcall.chemistry.pores import get_chemistry
from modcall.predict.gcn.backend import keras, tf
from modcall.predict.gcn.network import DROPOUT, GraphNetwork, wire
from modcall.predict.gcn.training import BATCH, VALIDATION_FRACTION, epoch_runner
from modcall.predict.gcn.weights import POOL, Architecture
from modcall.tables.bundled import bundled_measurements

ROUNDS = 3


def dense_network(architecture: Architecture, graphs: Graphs) -> keras.Model:
    layers = keras.layers
    atoms, features = graphs.features.shape[1:]
    inputs = keras.Input((atoms, features)), keras.Input((atoms, atoms))
    hidden, adjacency = inputs
    for width in architecture.graph_widths:
        hidden = layers.Concatenate()([hidden, keras.ops.matmul(adjacency, hidden)])
        hidden = layers.Dropout(DROPOUT)(layers.Dense(width, "elu")(hidden))
    for width in architecture.conv_widths:
        hidden = layers.Conv1D(width, architecture.kernel, activation="relu")(hidden)
        hidden = layers.Dropout(DROPOUT)(hidden)
    hidden = layers.Flatten()(layers.AveragePooling1D(POOL)(hidden))
    hidden = layers.Dropout(DROPOUT)(layers.Dense(architecture.dense, "elu")(hidden))
    model = keras.Model(inputs, layers.Dense(1)(hidden))
    model.compile("adam", "mse")
    return model


def dense_inputs(graphs: Graphs) -> tuple[np.ndarray, np.ndarray]:
    linked = graphs.adjacency() + np.eye(graphs.features.shape[1], dtype=np.float32)
    scale = linked.sum(axis=2) ** -0.5
    return graphs.features.astype(np.float32), linked * scale[:, :, None] * scale[:, None, :]


def cpu_seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def main() -> None:
    tf.config.threading.set_intra_op_parallelism_threads(1)
    tf.config.threading.set_inter_op_parallelism_threads(1)
    chemistry, architecture, rng = get_chemistry("r9.4"), Architecture(), np.random.default_rng(0)
    source = bundled_measurements(chemistry)[0]
    source = source.select(rng.permutation(len(source))[int(VALIDATION_FRACTION * len(source)) :])
    residues = alphabet(chemistry.molecule)
    atoms = most_atoms(residues, chemistry.k)
    graphs = kmer_graphs(source.kmers, residues, atoms)

    dense, matrices = dense_network(architecture, graphs), dense_inputs(graphs)
    network = GraphNetwork(architecture, atoms, rng)
    assert network.count_params() == dense.count_params()
    run_epoch = epoch_runner(network, wire(graphs, architecture), source.level)
    epochs = {
        "dense matrices": lambda: dense.fit(matrices, source.level, BATCH, verbose=0),
        "modcall": lambda: run_epoch(rng.permutation(len(source))),
    }
    # The first round also traces the graphs; the least time leaves that out.
    slow, fast = np.min([list(map(cpu_seconds, epochs.values())) for _ in range(ROUNDS)], axis=0)
    print(f"{len(source):,} k-mers, {network.count_params():,} weights; CPU seconds an epoch")
    print(f"dense matrices {slow:.2f}, modcall {fast:.2f}: {slow / fast:.1f} times as fast")


if __name__ == "__main__":
    main()
