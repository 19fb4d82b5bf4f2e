"""The passes of `call` that learn from the whole run, and from each read's other sites."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from modcall.calling.evidence import BOUNDS, DRAW, EVIDENCE, READS
from modcall.calling.plan import SCORED, Plan, bases_of
from modcall.kernels import Indices, Singles
from modcall.pipeline.runner import Packed
from modcall.pipeline.shards import Shard
from modcall.pipeline.windows import group_bounds, sort_keys
from modcall.stats.contexts import CONTEXTS, Sample, against_others, fit_rates
from modcall.stats.fractions import FOR_SOME, estimate_fractions, site_discoveries
from modcall.stats.priors import along_reads, site_agreement
from modcall.workers import map_all

LOG_ODDS, PROBABILITIES = "log_odds", "probabilities"
"""Arrays with a row for each read-site of an evidence shard: the prior from its context and its
read, and room for its posterior."""

_SAMPLE = 150_000  # read-sites of each base
_ABSENT = 1e-6
_BIASED_VAGUENESS = 0.7  # a whole read may look modified, as with a table this vague


class Population(NamedTuple):
    """What the run as a whole says of one modification."""

    estimate: Singles
    """A row of `estimate_fractions`."""
    typical_rate: float
    """Of the read-sites' contexts, by their mean log odds."""
    vagueness: float
    agreement: float
    """Between the reads at a site."""
    clear_sites: float
    """The part of all sites that are clearly modified, whatever their context."""


class Rates(NamedTuple):
    by_context: Singles
    """A row for each context of each base, and a column for each slot."""
    slack: Singles
    """For each of those, how much higher its log odds may really be; never past even odds."""
    populations: dict[int, Population]
    """By the modification's number, for those with a scored site."""

    def by_slot(self, plan: Plan, field: str) -> Singles:
        """One field of the populations, with a row for each base."""
        values = [
            getattr(self.populations.get(int(number)), field, 0) for number in plan.slots.flat
        ]
        return np.array(values, np.float32).reshape(plan.slots.shape)


def learn_rates(plan: Plan, shards: Sequence[Shard], processes: int) -> Rates:
    drawn, keys = _draw_sample(plan, shards, processes)
    rates = np.full((4, CONTEXTS, plan.slots.shape[1]), _ABSENT, np.float32)
    slack, populations, bases = np.zeros_like(rates), {}, bases_of(drawn)
    for base in np.flatnonzero(np.bincount(bases)):
        rows = np.flatnonzero(bases == base)
        own_keys, order = sort_keys(keys[rows])
        sites, bounds, used = (
            drawn.take(rows[order]),
            group_bounds(own_keys),
            (plan.slots[base] >= 0).sum(),
        )
        context, ratios = sites["context"] % np.uint16(CONTEXTS), sites["llr"][:, :used]
        vagueness, error = sites["vagueness"][:, :used] / 255, sites["table_error"].mean() / 255
        low, likeliest, high, estimates = fit_rates(
            Sample(context, ratios, vagueness, error, plan.may_be_biased)
        )
        rates[base, :, :used] = low
        slack[base, :, :used] = _logit(high.clip(_ABSENT, 0.5)) - _logit(low)
        for slot, estimate in enumerate(estimates):
            llr = against_others(ratios, own := low.take(context, axis=0), slot)
            by_site, _ = estimate_sites(sites, llr, slot, bounds)
            populations[int(plan.slots[base, slot])] = Population(
                estimate,
                typical_rate=1 / (1 + np.exp(-_logit(own[:, slot]).mean(dtype=float))),
                vagueness=max(vagueness[:, slot].mean(), _BIASED_VAGUENESS * plan.may_be_biased),
                agreement=site_agreement(llr, likeliest[:, slot].take(context), bounds),
                clear_sites=site_discoveries(by_site[:, FOR_SOME]),
            )
    by_context = _flat_rates(plan) if plan.prior == "flat" else rates.reshape(4 * CONTEXTS, -1)
    return Rates(by_context, slack.reshape(by_context.shape).clip(0), populations)


def estimate_sites(
    rows: NDArray[Any], llr: Singles, slot: int, bounds: Indices
) -> tuple[Singles, Singles]:
    """`estimate_fractions` for scored read-sites, which `bounds` divides among sites."""

    def mean(column: NDArray[np.uint8]) -> Singles:
        sums = np.append(0, column.cumsum(dtype=np.int64))[bounds]
        return (np.diff(sums) / (255 * np.maximum(np.diff(bounds), 1))).astype(np.float32)

    return estimate_fractions(
        llr, bounds, mean(rows["table_error"]), mean(rows["vagueness"][:, slot])
    )


def _draw_sample(
    plan: Plan, shards: Sequence[Shard], processes: int
) -> tuple[NDArray[Any], NDArray[np.int64]]:
    """Scored read-sites and their sites' keys. They do not depend on how the run was divided."""
    scored = np.sum([[0] * 4, *(shard.summary["scored"] for shard in shards)], axis=0)
    limits = np.ceil(2**16 * np.minimum(_SAMPLE / np.maximum(scored, 1), 1))

    def draw_from(shard: Shard) -> tuple[bytes, NDArray[np.int64]]:
        draw = shard.array(DRAW, np.uint16)
        rows = np.flatnonzero(draw <= int(limits[scored > 0].max(initial=1)) - 1)
        sites = shard.array(EVIDENCE, plan.dtype).take(rows)
        is_drawn = (sites["status"] == SCORED) & (draw[rows] < limits[bases_of(sites)])
        read = shard.array(BOUNDS, np.int32).searchsorted(rows[is_drawn], "right") - 1
        contig, is_reverse = shard.array(READS, np.int32).reshape(-1, 2)[read].T
        sites = sites.compress(is_drawn)
        return sites.tobytes(), plan.coordinates.keys(contig, sites["position"], is_reverse)

    parts, keys = zip(
        (b"", np.zeros(0, np.int64)),
        *map_all(draw_from, shards, processes, "Sampling"),
        strict=True,
    )
    return np.frombuffer(b"".join(parts), plan.dtype), np.concatenate(keys)


def _logit(rate: Any) -> Any:
    return np.log(rate / (1 - rate))


def _flat_rates(plan: Plan) -> Singles:
    is_used = plan.slots >= 0
    rates = np.where(is_used, 1 / (1 + is_used.sum(axis=1, keepdims=True)), _ABSENT)
    return rates.repeat(CONTEXTS, axis=0).astype(np.float32)


def add_read_priors(plan: Plan, shard: Shard, rates: Rates) -> Packed:
    sites = shard.array(EVIDENCE, plan.dtype)
    log_odds = np.zeros(sites["llr"].shape, np.float32)
    if plan.prior == "learned":
        by_context = np.log(rates.by_context / (1 - rates.by_context.sum(axis=1, keepdims=True)))
        log_odds = by_context.take(sites["context"], axis=0)
        for base, slot, rows, bounds in by_modification(plan, sites, shard.array(BOUNDS, np.int32)):
            found, own = rates.populations[plan.slots[base, slot]], sites.take(rows)
            own_rates = rates.by_context.take(own["context"], axis=0)
            log_odds[:, slot][rows] += along_reads(
                against_others(own["llr"], own_rates, slot),
                *(own_rates[:, slot].copy(), own["position"].copy(), bounds),
                *(found.typical_rate, found.vagueness),
            )
    return {}, {LOG_ODDS: log_odds, PROBABILITIES: np.zeros(log_odds.shape, np.uint16)}


def by_modification(
    plan: Plan, sites: NDArray[Any], bounds: NDArray[np.int32]
) -> list[tuple[int, int, NDArray[np.int64], NDArray[np.int32]]]:
    """For each modification and rival: its base and slot, its scored read-sites, their `bounds`."""
    found, bases, is_scored = [], bases_of(sites), sites["status"] == SCORED
    for base in np.flatnonzero(plan.slots[:, 0] >= 0).tolist():
        rows = np.flatnonzero(is_scored & (bases == base))
        found += [
            (base, slot, rows, rows.searchsorted(bounds).astype(np.int32))
            for slot in range((plan.slots[base] >= 0).sum() if len(rows) else 0)
        ]
    return found
