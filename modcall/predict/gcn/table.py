"""Making a k-mer table with the graph network."""

from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path

import numpy as np

from modcall.chemistry.modifications import Modification
from modcall.chemistry.pores import Chemistry
from modcall.errors import UsageError
from modcall.predict.gcn.weights import (
    MAX_EPOCHS,
    Architecture,
    TrainingKmers,
    Weights,
    read_weights,
    write_weights,
)
from modcall.tables.bundled import canonical_table
from modcall.tables.measurements import Measurements, canonical_rows, is_modified, measured_shifts
from modcall.tables.table import Floats, KmerTable, Shifts, all_kmers, kmer_index

MAX_K = 6


def fit_network_table(
    chemistry: Chemistry,
    modifications: Sequence[Modification],
    measurements: Sequence[Measurements],
    *,
    seed: int = 0,
    repeats: int = 1,
    epochs: int = MAX_EPOCHS,
    architecture: Architecture | None = None,
    load_weights: str | PathLike[str] | None = None,
    save_weights: str | PathLike[str] | None = None,
) -> KmerTable:
    """Train `repeats` networks on the measurements and average their levels for every k-mer.

    With `load_weights` nothing is trained, and the measurements are not used. The network
    predicts only levels: spreads and noise are those of the bundled canonical table.
    """
    check_chemistry(chemistry)
    if min(repeats, epochs) < 1:
        raise UsageError("the graph network needs at least one repeat and one epoch")
    weights = read_weights(Path(load_weights), chemistry) if load_weights else None

    from modcall.predict.gcn import training

    if weights is None:
        examples = pool(chemistry, measurements)
        weights = training.fit_weights(
            examples, modifications, architecture, seed=seed, repeats=repeats, epochs=epochs
        )
    elif fault := training.unfit_for(weights, chemistry, modifications):
        raise UsageError(f"{load_weights} {fault}")
    if save_weights:
        write_weights(weights, Path(save_weights))
    levels = training.predict_levels(weights, chemistry, modifications)
    blank = replace(canonical_table(chemistry), modifications=tuple(modifications))
    return _filled(blank, levels, weights)


def check_chemistry(chemistry: Chemistry) -> None:
    if chemistry.k > MAX_K:
        raise UsageError(
            f"the graph network handles k-mers of up to {MAX_K} bases, and {chemistry.name} has "
            f"{chemistry.k}-mers; leave out --method gcn"
        )


def _filled(blank: KmerTable, levels: Floats, weights: Weights) -> KmerTable:
    """Fill a blank table with the mean of the levels that the networks predict.

    A level's variance is the validation error plus the variance between the networks. For a
    modification that was not trained on, the mean square of its shifts is added.
    """
    kmers = all_kmers(blank.letters, blank.k)
    modified = is_modified(kmers)
    canonical = levels[:, ~modified]
    shifts = levels - canonical[:, blank.parent_index(kmers)]
    error = np.mean([member.validation_rmse**2 for member in weights.members])
    shift = shifts.mean(axis=0)
    of_modified = [m.modified_rmse**2 for m in weights.members if m.modified_rmse is not None]
    variance = modified * max(error, np.mean(of_modified or 0)) + shifts.var(axis=0)
    for code, modification in enumerate(blank.modifications, start=4):
        # Validation says nothing of an unseen modification. Its whole shift is uncertain.
        if modification.smiles not in weights.structures or not of_modified:
            rows = (kmers == code).any(axis=1)
            variance[rows] += np.mean(shift[rows] ** 2)
    window = Shifts(0, blank.k, shift, np.zeros(len(kmers)), np.sqrt(variance))
    return replace(
        blank,
        canonical=replace(
            blank.canonical,
            level=canonical.mean(axis=0),
            uncertainty=np.sqrt(error + canonical.var(axis=0)),
        ),
        shifts=(window,) if blank.modifications else (),
        provenance={
            "method": "gcn",
            "seed": str(weights.seed),
            "trained_on": "; ".join(weights.sources),
            "epochs": ", ".join(str(member.epoch) for member in weights.members),
            "validation_rmse": f"{np.sqrt(error):.3f}",
        },
    )


def pool(chemistry: Chemistry, sources: Sequence[Measurements]) -> TrainingKmers:
    """Combine several sources into one training set, with one level for each measured k-mer.

    A modified k-mer's level is its shift plus the pooled unmodified level, so that differences
    between the sources are not learned as an effect of the modification.
    """
    present = {
        modification.smiles: modification
        for source in sources
        for code, modification in enumerate(source.modifications, start=4)
        if code in source.kmers[source.measured]
    }
    table = replace(canonical_table(chemistry), modifications=tuple(present.values()))
    plain = canonical_rows(chemistry, sources)
    # Where no source has the parent, the bundled level is subtracted and added again, so cancels.
    parents = table.canonical.level.copy()
    parents[kmer_index(plain.kmers, 4)] = plain.level
    table = replace(table, canonical=replace(table.canonical, level=parents))
    shifts = measured_shifts(table, table.modifications, sources)
    return TrainingKmers(
        chemistry,
        [source.source for source in sources],
        table.modifications,
        np.vstack([plain.kmers, shifts.kmers]),
        np.hstack([plain.level, parents[table.parent_index(shifts.kmers)] + shifts.level]),
    )
