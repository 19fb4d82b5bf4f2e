"""Training graph networks as the paper does, and predicting levels with them."""

import logging
import math
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from modcall.chemistry.graphs import Residue, alphabet, kmer_graphs, most_atoms
from modcall.chemistry.modifications import Modification
from modcall.chemistry.pores import Chemistry
from modcall.errors import ModcallError, UsageError
from modcall.predict.gcn.backend import keras, tf
from modcall.predict.gcn.network import (
    Convolutions,
    GraphNetwork,
    Wiring,
    get_arrays,
    set_arrays,
    wire,
)
from modcall.predict.gcn.weights import (
    Architecture,
    FittedNetwork,
    TrainingKmers,
    Weights,
    paper_architecture,
)
from modcall.predict.regression import root_mean_square
from modcall.tables.measurements import is_modified
from modcall.tables.table import Floats, all_kmers

log = logging.getLogger(__name__)

MIN_EXAMPLES = 10
_KMERS_AT_ONCE = 16_384


def fit_weights(
    examples: TrainingKmers,
    modifications: Sequence[Modification],
    architecture: Architecture | None,
    *,
    seed: int,
    repeats: int,
    epochs: int,
) -> Weights:
    """Train `repeats` independent networks, padded to have room for k-mers with `modifications`."""
    chemistry, levels = examples.chemistry, examples.levels
    if len(levels) < MIN_EXAMPLES:
        raise ModcallError(f"the graph network needs at least {MIN_EXAMPLES} measured k-mers")
    molecule, seen = chemistry.molecule, examples.modifications
    atoms = most_atoms(alphabet(molecule, [*modifications, *seen]), chemistry.k)
    architecture = architecture or paper_architecture(molecule, modified=bool(seen))
    if architecture.pooled_length(atoms) < 1:
        raise UsageError(
            f"the convolutions of {architecture} are longer than {atoms} atoms; "
            "give fewer layers or a smaller kernel"
        )
    wiring = wire(kmer_graphs(examples.kmers, alphabet(molecule, seen), atoms), architecture)
    members = []
    for number, rng in enumerate(np.random.default_rng(seed).spawn(repeats), start=1):
        log.info("training network %d of %d on %s k-mers", number, repeats, f"{len(levels):,}")
        members.append(train(GraphNetwork(architecture, atoms, rng), wiring, examples, rng, epochs))
        keras.backend.clear_session()
    return Weights(
        chemistry=chemistry.name,
        architecture=architecture,
        atoms=atoms,
        members=members,
        seed=seed,
        sources=examples.sources,
        structures=[modification.smiles for modification in seen],
    )


def unfit_for(
    weights: Weights, chemistry: Chemistry, modifications: Sequence[Modification]
) -> str | None:
    """Why these weights cannot give a table with these modifications, if they cannot."""
    if not weights.architecture.conv_layers:
        return "holds only graph layers, which cannot predict currents; train a whole network"
    needed = most_atoms(alphabet(chemistry.molecule, modifications), chemistry.k)
    if needed > weights.atoms:
        return (
            f"has room for k-mers of {weights.atoms} atoms, and these modifications need "
            f"{needed}; train a network with them"
        )
    return None


def predict_levels(
    weights: Weights, chemistry: Chemistry, modifications: Sequence[Modification]
) -> Floats:
    """The level that each fitted network predicts for every k-mer, of shape (networks, k-mers)."""
    residues = alphabet(chemistry.molecule, modifications)
    kmers = all_kmers(len(residues), chemistry.k)
    network = GraphNetwork(weights.architecture, weights.atoms, np.random.default_rng(0))
    levels = np.empty((len(weights.members), len(kmers)))
    for start in range(0, len(kmers), _KMERS_AT_ONCE):
        part = slice(start, start + _KMERS_AT_ONCE)
        wiring = wire(kmer_graphs(kmers[part], residues, weights.atoms), weights.architecture)
        for member, row in zip(weights.members, levels, strict=True):
            set_arrays(network, member.arrays)
            row[part] = network.predict_levels(wiring, np.arange(len(wiring.outputs)))
    return levels


def atom_vectors(weights: Weights, chain: Sequence[Residue]) -> Floats:
    """The output of the first network's last graph layer, for each atom of one k-mer."""
    weights = weights.graph_layers_only()
    layers = Convolutions(weights.architecture, np.random.default_rng(0))
    set_arrays(layers, weights.members[0].arrays)
    kmer = np.arange(len(chain), dtype=np.uint8)[None]
    graphs = kmer_graphs(kmer, chain, sum(map(len, chain)) + 1)
    return layers.encode(wire(graphs, weights.architecture), [0])[0].numpy()


BATCH = 128
PATIENCE = 10
VALIDATION_FRACTION = 0.1
_REPORT_EVERY = 10


def train(
    network: GraphNetwork,
    wiring: Wiring,
    examples: TrainingKmers,
    rng: np.random.Generator,
    epochs: int,
) -> FittedNetwork:
    """Fit until `PATIENCE` epochs bring no lower validation loss; keep the best epoch's weights."""
    levels = examples.levels
    shuffled = rng.permutation(len(levels))
    validation, training = np.split(shuffled, [math.ceil(VALIDATION_FRACTION * len(levels))])
    # Starting from zero, hundreds of steps would be spent on reaching the mean current.
    network.level.bias.assign([levels[training].mean()])
    run_epoch = epoch_runner(network, wiring, levels)
    modified = is_modified(examples.kmers[validation])
    best = FittedNetwork(get_arrays(network), 0, math.inf, None)
    for epoch in range(1, epochs + 1):
        run_epoch(rng.permutation(training))
        errors = network.predict_levels(wiring, validation) - levels[validation]
        rmse = root_mean_square(errors)
        if rmse < best.validation_rmse:
            of_modified = root_mean_square(errors[modified]) if modified.any() else None
            best = FittedNetwork(get_arrays(network), epoch, rmse, of_modified)
        if epoch == 1 or epoch % _REPORT_EVERY == 0:
            log.info("  epoch %d of at most %d: validation RMSE %.2f pA", epoch, epochs, rmse)
        if epoch - best.epoch >= PATIENCE:
            break
    log.info("  kept epoch %d: validation RMSE %.2f pA", best.epoch, best.validation_rmse)
    return best


def epoch_runner(
    network: GraphNetwork, wiring: Wiring, levels: Floats
) -> Callable[[NDArray[np.integer]], None]:
    """A function that takes one step of Adam for each batch of the rows that it is given."""
    wiring = tf.nest.map_structure(tf.constant, wiring)
    targets = tf.constant(levels, tf.float32)
    variables = [variable.value for variable in network.trainable_variables]
    optimiser = Adam(variables)

    @tf.function(input_signature=[tf.TensorSpec([None], tf.int64)], autograph=False)
    def step(rows: tf.Tensor) -> None:
        with tf.GradientTape() as tape:
            errors = network.levels(wiring, rows, training=True) - tf.gather(targets, rows)
            loss = tf.reduce_mean(errors**2)
        optimiser.apply(tape.gradient(loss, variables))

    def run_epoch(rows: NDArray[np.integer]) -> None:
        for start in range(0, len(rows), BATCH):
            step(rows[start : start + BATCH])

    return run_epoch


class Adam:
    """The Adam optimiser with Keras's defaults, in one pass over the weights instead of a dozen."""

    RATE, BETA_1, BETA_2, EPSILON = 0.001, 0.9, 0.999, 1e-7

    def __init__(self, variables: Sequence[tf.Variable]) -> None:
        self._steps = tf.Variable(0.0)
        self._slots = [
            (variable, tf.Variable(tf.zeros_like(variable)), tf.Variable(tf.zeros_like(variable)))
            for variable in variables
        ]

    def apply(self, gradients: Sequence[tf.Tensor]) -> None:
        steps = self._steps.assign_add(1)
        for (variable, first, second), gradient in zip(self._slots, gradients, strict=True):
            tf.raw_ops.ResourceApplyAdam(
                var=variable.handle,
                m=first.handle,
                v=second.handle,
                beta1_power=self.BETA_1**steps,
                beta2_power=self.BETA_2**steps,
                lr=self.RATE,
                beta1=self.BETA_1,
                beta2=self.BETA_2,
                epsilon=self.EPSILON,
                grad=gradient,
            )
