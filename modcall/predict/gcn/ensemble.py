"""Fitting networks to k-mers, and running fitted ones.

A level's variance is the validation error, plus that between repeats, plus for an unseen
modification the mean square of its shifts.
"""

import logging
from collections.abc import Sequence

import numpy as np

from modcall.chemistry.graphs import Residue, alphabet, kmer_graphs, most_atoms
from modcall.chemistry.modifications import Modification
from modcall.chemistry.pores import Chemistry
from modcall.errors import ModcallError, UsageError
from modcall.predict.gcn.architecture import Architecture, paper_architecture
from modcall.predict.gcn.backend import keras
from modcall.predict.gcn.examples import Examples
from modcall.predict.gcn.network import Convolutions, Network, set_arrays
from modcall.predict.gcn.training import train
from modcall.predict.gcn.weights import Weights
from modcall.predict.gcn.wiring import wire
from modcall.tables.table import Floats, all_kmers

log = logging.getLogger(__name__)

MIN_EXAMPLES = 10
_KMERS_AT_ONCE = 16_384


def fit_weights(
    examples: Examples,
    modifications: Sequence[Modification],
    architecture: Architecture | None,
    *,
    seed: int,
    repeats: int,
    epochs: int,
) -> Weights:
    """Independent fits, padded so that k-mers with `modifications` will have room too."""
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
        members.append(train(Network(architecture, atoms, rng), wiring, examples, rng, epochs))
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
    """Each member's current for every k-mer, of shape (members, k-mers)."""
    residues = alphabet(chemistry.molecule, modifications)
    kmers = all_kmers(len(residues), chemistry.k)
    network = Network(weights.architecture, weights.atoms, np.random.default_rng(0))
    levels = np.empty((len(weights.members), len(kmers)))
    for start in range(0, len(kmers), _KMERS_AT_ONCE):
        part = slice(start, start + _KMERS_AT_ONCE)
        wiring = wire(kmer_graphs(kmers[part], residues, weights.atoms), weights.architecture)
        for member, row in zip(weights.members, levels, strict=True):
            set_arrays(network, member.arrays)
            row[part] = network.predict_levels(wiring, np.arange(len(wiring.outputs)))
    return levels


def atom_vectors(weights: Weights, chain: Sequence[Residue]) -> Floats:
    """What the first member's last graph layer makes of each atom of one k-mer."""
    weights = weights.graph_layers_only()
    layers = Convolutions(weights.architecture, np.random.default_rng(0))
    set_arrays(layers, weights.members[0].arrays)
    kmer = np.arange(len(chain), dtype=np.uint8)[None]
    graphs = kmer_graphs(kmer, chain, sum(map(len, chain)) + 1)
    return layers.encode(wire(graphs, weights.architecture), [0])[0].numpy()
