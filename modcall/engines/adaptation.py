"""Adapting the context model to a run, without labels.

The last layer of the level's network is refitted on a draw of the run's reads, by ridge regression.
Three things keep it from absorbing a modification or a variant:

- K-mers that hold a site, or a motif that is commonly modified, are left out.
- Every pair of neighbouring bases in and beside the k-mer has a free term, which is fitted and then
  thrown away. These terms take up the shifts of any other modification, even one at every A. If
  they explain more than a run's errors could, the run keeps the bundled model.
- The layer has 68 weights and needs thousands of positions. Each position counts about once however
  deep it is, and not at all if it is an outlier.
"""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from modcall.chemistry.motifs import Motif
from modcall.chemistry.pores import Chemistry
from modcall.engines.native import (
    LEVEL_TERMS,
    WINDOW,
    Context,
    NativeEngine,
    Network,
    SignalModel,
    level_features,
    nearest_rate,
    network_inputs,
    signal_models,
    using_models,
)
from modcall.engines.positions import LEVEL, PositionMeans, sites_of
from modcall.reads.pool import pool_alignments
from modcall.reads.read import Candidates, Read
from modcall.reads.readset import ReadSet
from modcall.reads.rows import Rows
from modcall.reads.targets import WHOLE_READS, Targets
from modcall.tables.bundled import canonical_table
from modcall.tables.table import Floats, rolling_kmers

log = logging.getLogger(__name__)

MOST_BASES = 200_000
"""The bases that are drawn. The fit's error is then about a thousandth of a level's variance."""
LEAST_COVERED = 20_000
"""A run that covers fewer positions is not worth the time, and no signal of it is read."""

COMMON_MOTIFS = {
    "dna": (Motif("CG", 0), Motif("GATC", 1), Motif("CCWGG", 1)),
    "rna": (Motif("DRACH", 2),),
}
_MOST_READS, _LONGEST = 2000, 10_000  # a longer read is cut, so that no few reads decide
_LEAST_READS, _LEAST_POSITIONS = 8, 4096
_BLOCK, _FOLDS = 1024, 4  # positions in a block; each fold has the blocks of some of the reads
_UNCHANGED = 1e12
_PENALTIES = (_UNCHANGED, 1e4, 1e3, 100, 10, 1)  # positions' worth of trust in the bundled weights
_MOST_EXPLAINED = 0.15
"""The free terms may explain this fraction of the variance that the refit leaves. In real runs they
explain at most 0.11, but at least 0.25 with an unnamed modification at every A, G or R9 CpG."""
_OUTLIER = 4.0  # SDs of a position's mean


@dataclass(frozen=True)
class Adaptation:
    """What `adapt` found. Engines that are built inside `with adaptation.applied():` use it."""

    models: Mapping[tuple[Chemistry, int], SignalModel] = field(default_factory=dict)
    """The models that replace the bundled ones, by chemistry and sample rate."""
    positions: int = 0
    """How many positions they were fitted on."""

    def applied(self) -> AbstractContextManager[None]:
        """Use the models in this thread and the processes that it forks. An engine keeps them."""
        return using_models(self.models)

    def describe(self) -> dict[str, Any]:
        """The entry that `run.json` has under `settings.signal_model`."""
        return {"adapted": bool(self.models), "positions": self.positions}


def adapt(
    samples: Sequence[ReadSet],
    targets: Targets = WHOLE_READS,
    seed: int = 0,
    *,
    most_bases: int = MOST_BASES,
) -> Adaptation:
    """One adaptation for all these samples of one chemistry, whose sites are those of `targets`.

    It depends on the reads, the sites and the seed alone: not on regions, threads or any table.
    """
    targets = replace(targets, regions=None)
    drawn = [
        pair for one in samples for pair in _draw(one, targets, seed, most_bases // len(samples))
    ]
    adaptation = adapt_to_reads(samples[0].chemistry, drawn)
    if adaptation.models:
        log.info(
            "Adapted the signal model to the run, on %s positions", f"{adaptation.positions:,}"
        )
    return adaptation


def adapt_to_reads(chemistry: Chemistry, reads: Sequence[tuple[Read, Candidates]]) -> Adaptation:
    """As `adapt`, from reads in memory. Each comes with the sites at which it may be modified."""
    bundled, models, count = signal_models(chemistry), {}, 0
    for rate, model in bundled.items():
        own = [
            _cut(read, sites.index, COMMON_MOTIFS[chemistry.molecule])
            for read, sites in reads
            if nearest_rate(bundled, read) == rate
        ]
        if len(own) < _LEAST_READS:
            continue
        positions = PositionMeans.measure(NativeEngine(canonical_table(chemistry), model), own)
        if positions and len(positions.kmers) >= _LEAST_POSITIONS:
            with threadpool_limits(1):  # sums would otherwise depend on the number of threads
                network = _refit(model, positions)
            if network:
                models[chemistry, rate] = model._replace(context=network)
                count += len(positions.kmers)
    return Adaptation(models, count)


def _draw(reads: ReadSet, targets: Targets, seed: int, bases: int) -> list[tuple[Read, Candidates]]:
    """Draw reads from anywhere in the run, or none if it covers too few positions."""
    pool = pool_alignments(reads.alignments, targets.sites, seed)
    if _covered(pool) < LEAST_COVERED:
        return []
    rows = reads.first_usable(pool, targets, _MOST_READS, seed)
    enough = np.minimum(rows["end"] - rows["start"], _LONGEST).cumsum().searchsorted(bases)
    skipped = reads.skipped.copy()
    drawn = list(reads.iterate(targets, reads.entries_of(rows[: enough + 1], targets)))
    reads.skipped = skipped
    reads.release()
    return drawn


def _covered(rows: Rows) -> int:
    """The number of positions under these alignments, counting the two strands apart."""
    strands = (2 * rows["contig_number"].astype(np.int64) + rows["is_reverse"]) << 32
    starts, ends = np.sort(strands + rows["start"]), np.sort(strands + rows["end"])
    return int(np.sum(ends - np.maximum(starts, np.append(0, ends)[:-1])))


def _cut(read: Read, sites: np.ndarray, motifs: Sequence[Motif]) -> tuple[Read, Candidates]:
    """The start of a read, with its own sites and those of the motifs."""
    read = replace(
        read,
        bases=read.bases[:_LONGEST],
        positions=read.positions[:_LONGEST],
        basecall_index=read.basecall_index[:_LONGEST],
    )
    index = np.union1d(sites[sites < _LONGEST], sites_of(read, motifs).index)
    return read, Candidates(index, np.ones(len(index), bool))


def _refit(model: SignalModel, positions: PositionMeans) -> Network | None:
    """The network with new weights for the level.

    None if they predict other reads no better, or if the run looks modified throughout.
    """
    network = model.context
    size = network.last[:, :LEVEL_TERMS].size
    blocks = [rows.T @ rows for rows in _weighted_rows(model, positions)]
    folds = [part.sum(axis=0, dtype=float) for part in np.array_split(np.array(blocks), _FOLDS)]
    whole = np.sum(folds, axis=0)

    trend = [size - LEVEL_TERMS, size - LEVEL_TERMS + 1]  # the biases of the constant and the level

    def solve(products: Floats, penalty: float) -> Floats:
        """The coefficients that turn a row into its residual. Free terms are hardly penalised."""
        penalties = np.diag(np.where(np.arange(len(products) - 1) < size, penalty, 0.1))
        return np.append(np.linalg.solve(products[:-1, :-1] + penalties, products[:-1, -1]), -1)

    def fit(products: Floats, penalty: float) -> Floats:
        """The same without the free terms, and with the shift and scale that they held put back."""
        change = solve(products, penalty)
        change[size:-1] = 0
        change[trend] -= np.linalg.solve(products[np.ix_(trend, trend)], products[trend] @ change)
        return change

    def held_out_error(penalty: float) -> float:
        return sum((change := fit(whole - fold, penalty)) @ fold @ change for fold in folds)

    penalty = min(_PENALTIES, key=held_out_error)
    change, with_free = fit(whole, penalty), solve(whole, penalty)
    explained = 1 - (with_free @ whole @ with_free) / (change @ whole @ change)
    if penalty == _UNCHANGED or explained > _MOST_EXPLAINED:
        return None
    last = network.last.copy()
    last[:, :LEVEL_TERMS] += change[:size].reshape(-1, LEVEL_TERMS)
    return network._replace(last=last)


def _weighted_rows(model: SignalModel, positions: PositionMeans) -> Iterator[Floats]:
    """Blocks of rows: the last layer's inputs, the free terms, and the unexplained level."""
    chemistry, bases, k = positions.chemistry, positions.bases, positions.chemistry.k
    predicted = Context(model.context, chemistry).predict(bases)[positions.kmers, LEVEL]
    errors = positions.residuals[:, LEVEL] + positions.context - predicted
    weights = positions.weights(model.residuals.shared_level) / positions.level_sd**2
    z = abs(errors) * np.sqrt(weights)
    weights[z > _OUTLIER * np.median(z) / 0.6745] = 0
    roots = np.sqrt(weights / weights.mean()).astype(np.float32)
    pairs, one_hot = rolling_kmers(bases, 2), np.eye(16, dtype=np.float32)
    order = positions.kmers.argsort()
    for start in range(0, len(order), _BLOCK):
        block = order[start : start + _BLOCK]
        kmers = positions.kmers[block]
        first = max(kmers[0] - WINDOW, 0)
        inputs = network_inputs(bases[first : kmers[-1] + WINDOW], chemistry, kmers - first)
        free = one_hot[pairs[kmers[:, None] + np.arange(-1, k)]].reshape(len(block), -1)
        columns = level_features(model.context, inputs), free, errors[block, None]
        yield np.hstack(columns, dtype=np.float32) * roots[block, None]
