"""Fitting the model to a run of any size, on samples that do not depend on how it was divided."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from modcall.calling.collecting import Evidence, Pileup
from modcall.calling.evidence import BOUNDS, DRAW, EVIDENCE
from modcall.calling.plan import SCORED, Plan, bases_of
from modcall.kernels import Integers
from modcall.model.fitting import Model, fit_model
from modcall.model.groups import MOST_SITES
from modcall.model.likelihood import EFFECTS, MOST_READS
from modcall.model.sites import Sites, lottery
from modcall.model.tracts import Chain, Molecules, fit_chain
from modcall.pipeline.shards import Shard
from modcall.pipeline.windows import Window
from modcall.workers import map_all

Models = Mapping[int, Model]
"""By base."""
Chains = Mapping[tuple[int, int], Chain | None]
"""By base and group."""

WEIGHED = "weighed"
"""An array with a row of `Plan.weighed_dtype` for each read-site of an evidence shard."""

_SITES, _READ_SITES = 30_000, 500_000
"""Each motif's groups are fitted to at most about so many of each."""
_CHAIN_READ_SITES = 400_000
_MOTIFS = 256


def fit_models(evidence: Evidence, processes: int) -> Models:
    plan, windows = evidence.plan, evidence.windows
    contigs = len(plan.coordinates.contigs)
    by_motif, by_contig = np.zeros((2, 4 * _MOTIFS)), np.zeros(contigs)
    for motifs, (numbers, counts) in map_all(
        lambda window: _count(evidence, window), windows, processes, "Counting"
    ):
        by_motif[:, motifs[0]] += motifs[1:]
        by_contig[numbers] += counts
    chances = np.min(np.array([[_SITES], [_READ_SITES]]) / by_motif.clip(1), axis=0).reshape(
        4, _MOTIFS
    )
    largest = chances[by_motif[0].reshape(4, _MOTIFS) > 0].max(initial=0)

    def draw(window: Window) -> dict[int, Sites]:
        drawn = {}
        for base, _, _, sites in Pileup(
            evidence, window, lambda keys: lottery(keys) < largest
        ).by_base():
            is_drawn = lottery(sites.about["key"]) < chances[base, sites.about["motif"]]
            drawn[base] = sites.take(np.flatnonzero(is_drawn), MOST_READS)
        return drawn

    models, samples = {}, map_all(draw, windows, processes, "Sampling")
    for base, decoys in evidence.decoys.items():
        if parts := [sample[base] for sample in samples if len(sample.get(base, ()))]:
            models[base] = fit_model(Sites.join(parts), decoys.sites, decoys.design, contigs)
    if np.count_nonzero(by_contig) < 2:
        return models

    def is_drawn(keys: Integers) -> NDArray[np.bool_]:
        return lottery(keys) * by_contig[plan.coordinates.locate(keys)[0]] < 2 * MOST_SITES

    def curves(window: Window) -> dict[int, dict[int, NDArray[np.void]]]:
        found = Pileup(evidence, window, is_drawn).by_base()
        return {
            base: models[base].contig_curves(sites) for base, _, _, sites in found if base in models
        }

    parts = map_all(curves, windows, processes, "Comparing contigs")
    return {
        base: model.with_contigs([part.get(base, {}) for part in parts])
        for base, model in models.items()
    }


def _count(evidence: Evidence, window: Window) -> tuple[Integers, tuple[Integers, Integers]]:
    """Rows of each base's motifs, their sites and their read-sites; and each contig's sites."""
    pileup = Pileup(evidence, window)
    depth = pileup.by_status[:, SCORED].clip(max=MOST_READS)
    motif = pileup.bases.astype(int) * _MOTIFS + pileup.firsts["motif"]
    sites, reads = np.bincount(motif, depth > 0), np.bincount(motif, depth)
    contigs = np.unique(evidence.plan.coordinates.locate(pileup.keys)[0], return_counts=True)
    return np.array([np.arange(len(sites)), sites, reads], np.int64)[:, sites > 0], contigs


def by_group(
    plan: Plan,
    models: Models,
    sites: NDArray[Any],
    weighed: NDArray[Any],
    bounds: NDArray[np.int32],
) -> Iterator[tuple[tuple[int, int], Integers, Molecules]]:
    """Each base and group that has scored read-sites in a shard, their rows, and their evidence."""
    bases, is_scored = bases_of(sites), sites["status"] == SCORED
    for base, model in models.items():
        numbers = np.where(is_scored & (bases == base), model.numbers(sites), -1)
        for number in range(len(model.groups)):
            if len(rows := np.flatnonzero(numbers == number)):
                llr, log_odds = (
                    weighed[name][rows].astype(np.float32) for name in ("llr", "log_odds")
                )
                positions = sites["position"][rows].astype(np.int64)
                yield (
                    (base, number),
                    rows,
                    Molecules(llr, log_odds, positions, np.unique(rows.searchsorted(bounds))),
                )


def fit_chains(
    evidence: Evidence, models: Models, weighed: Sequence[Shard], processes: int
) -> Chains:
    plan = evidence.plan
    chance = _CHAIN_READ_SITES / max(
        sum(sum(shard.summary["scored"]) for shard in evidence.sample), 1
    )

    def draw(number: int) -> dict[tuple[int, int], Molecules]:
        shard = evidence.sample[number]
        is_drawn, counts = (
            shard.array(DRAW, np.float32) < chance,
            np.diff(shard.array(BOUNDS, np.int32)),
        )
        rows = np.flatnonzero(is_drawn.repeat(counts))
        sites, own = (
            shard.array(EVIDENCE, plan.dtype).take(rows),
            weighed[number].array(WEIGHED, plan.weighed_dtype).take(rows),
        )
        bounds = np.append(0, counts[is_drawn].cumsum())
        return {key: molecules for key, _, molecules in by_group(plan, models, sites, own, bounds)}

    chains, samples = {}, map_all(draw, range(len(weighed)), processes, "Sampling reads")
    for base, model in models.items():
        for number, one in enumerate(model.groups):
            if parts := [sample[base, number] for sample in samples if (base, number) in sample]:
                effect = float(np.mean(one.group.effects @ EFFECTS))
                chains[base, number] = fit_chain(Molecules.join(parts), effect, one.is_found)
    return chains
