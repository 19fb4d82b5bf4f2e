"""Fitting the model to a run of any size, on samples that do not depend on how it was divided."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from modcall.calling.collecting import Evidence, Pileup
from modcall.calling.evidence import BOUNDS, DRAW, EVIDENCE
from modcall.calling.plan import SCORED, bases_of
from modcall.chemistry.bases import BASES
from modcall.kernels import Integers
from modcall.model.contexts import CONTEXTS
from modcall.model.fitting import Model, fit_model
from modcall.model.groups import MOST_SITES
from modcall.model.likelihood import MOST_READS
from modcall.model.sites import Sites, lottery
from modcall.model.tracts import Chain, Molecules, fit_chain
from modcall.pipeline.windows import Scattered, Window, read_rows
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
            models[base] = fit_model(
                Sites.join(parts),
                decoys.sites,
                decoys.design,
                contigs,
                [motif for motif in plan.usual_motifs if motif.base == BASES[base]],
            )
    if not all(one.is_found for model in models.values() for one in model.groups):
        molecules = _draw_molecules(evidence, models, None, processes)
        models = {base: model.with_tracts(molecules[base]) for base, model in models.items()}
    if np.count_nonzero(by_contig) < 2:
        return models

    def is_drawn(keys: Integers) -> NDArray[np.bool_]:
        return lottery(keys) * by_contig[plan.coordinates.locate(keys)[0]] < 2 * MOST_SITES

    def curves(window: Window) -> dict[int, dict[int, NDArray[np.void]]]:
        found = Pileup(evidence, window, is_drawn).by_base()
        return {
            base: models[base].contig_curves(sites) for base, _, _, sites in found if base in models
        }

    found = map_all(curves, windows, processes, "Comparing contigs")
    return {
        base: model.with_contigs([part.get(base, {}) for part in found])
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
    models: Models, sites: NDArray[Any], weighed: NDArray[Any], bounds: NDArray[np.int32]
) -> Iterator[tuple[tuple[int, int], Integers, Molecules]]:
    """Each base and group that has scored read-sites in a shard, their rows, and their evidence."""
    bases, is_scored = bases_of(sites), sites["status"] == SCORED
    for base, model in models.items():
        numbers = np.where(is_scored & (bases == base), model.numbers(sites), -1)
        for number in range(len(model.groups)):
            if len(rows := np.flatnonzero(numbers == number)):
                llr, log_odds, junk = (
                    weighed[name][rows].astype(np.float32) for name in ("llr", "log_odds", "junk")
                )
                positions, starts = (
                    sites["position"][rows].astype(np.int64),
                    np.unique(rows.searchsorted(bounds)),
                )
                yield (base, number), rows, Molecules(llr, log_odds, positions, starts, junk)


def _draw_molecules(
    evidence: Evidence, models: Models, weighed: Scattered | None, processes: int
) -> dict[int, dict[int, Molecules]]:
    """A sample of whole reads, by base and group. `weighed` adds what other reads say."""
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
        sites = read_rows(shard, EVIDENCE, plan.dtype).take(rows)
        if weighed:
            own = weighed.of_shard(number).take(rows)
        else:
            own = np.zeros(len(rows), plan.weighed_dtype)
            for base, model in models.items():
                rows = np.flatnonzero(bases_of(sites) == base)
                separations = evidence.decoys[base].separations[sites["context"][rows] % CONTEXTS]
                own["llr"][rows], own["junk"][rows] = model.null.alone(
                    separations, sites["llr"][rows, : plan.bases[base]]
                )
        bounds = np.append(0, counts[is_drawn].cumsum())
        return {key: molecules for key, _, molecules in by_group(models, sites, own, bounds)}

    samples = map_all(draw, range(len(evidence.sample)), processes, "Sampling reads")
    drawn: dict[int, dict[int, Molecules]] = {base: {} for base in models}
    for base, number in sorted({key for sample in samples for key in sample}):
        drawn[base][number] = Molecules.join(
            [one[base, number] for one in samples if (base, number) in one]
        )
    return drawn


def fit_chains(evidence: Evidence, models: Models, weighed: Scattered, processes: int) -> Chains:
    if not any(one.is_found for model in models.values() for one in model.groups):
        return {}
    return {
        (base, number): fit_chain(molecules)
        for base, drawn in _draw_molecules(evidence, models, weighed, processes).items()
        for number, molecules in drawn.items()
        if models[base].groups[number].is_found
    }
