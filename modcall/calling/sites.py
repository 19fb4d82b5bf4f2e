"""The pass of `call` over the reference: fractions, final probabilities, and the site files."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from modcall.calling.evidence import EVIDENCE
from modcall.calling.pileup import format_pileup
from modcall.calling.plan import CERTAIN, SCORED, Plan, bases_of
from modcall.calling.rates import LOG_ODDS, PROBABILITIES, Rates, estimate_sites
from modcall.engines.results import DELETION, OTHER_BASE
from modcall.files import compress
from modcall.formats.rows import Numbers, Words, format_rows
from modcall.kernels import Integers, Singles
from modcall.pipeline.runner import Packed
from modcall.pipeline.shards import Shard
from modcall.pipeline.windows import Window, gather, group_bounds
from modcall.stats.contexts import against_others
from modcall.stats.fractions import (
    AGAINST_ALL,
    ESTIMATES,
    FOR_SOME,
    FRACTION,
    HIGH,
    LOW,
    WEIGHT,
)
from modcall.stats.priors import across_reads, posteriors
from modcall.stats.thresholds import Verdict, apply_threshold

SITE_COLUMNS = ("contig", "position", "strand", "mod", "reads", "fraction", "low", "high", "status")
STATUSES = ("modified", "unmodified", "undetermined", "variant")
MODIFIED, UNMODIFIED, UNDETERMINED, VARIANT = range(4)
FRACTIONS, PILEUP = "fractions", "pileup"

_DECISIVE = 2.2  # odds of 9 to 1
_MOST_IF_UNMODIFIED = 0.25
_LOST, _LOST_IF_MISCALLED, _MISCALLED = 0.7, 0.3, 0.85  # fractions of a variant site's reads


def call_sites(
    plan: Plan, window: Window, evidence: Sequence[Shard], priors: Sequence[Shard], rates: Rates
) -> Packed:
    """The probabilities are written into the shards of `priors`."""
    gathered, slots = gather(window, evidence), plan.slots.shape[1]
    rows = gathered.take(evidence, EVIDENCE, f"V{plan.dtype.itemsize}").view(plan.dtype)  # quicker
    bounds = group_bounds(gathered.keys)
    site_keys = gathered.keys[bounds[:-1]]
    count, site = len(bounds) - 1, np.arange(len(bounds) - 1).repeat(np.diff(bounds))
    by_status = np.bincount(4 * site + rows["status"], minlength=4 * count).reshape(-1, 4)
    lost = by_status[:, OTHER_BASE] + by_status[:, DELETION]
    miscalled = np.bincount(site, (rows["ordinal"] < 0) & (rows["status"] == SCORED), count)
    reads = by_status[:, SCORED]
    is_variant = _is_variant(lost, miscalled, lost + reads)
    firsts = rows.take(bounds[:-1])
    contexts, bases = firsts["context"], bases_of(firsts)
    site_rates = rates.by_context[contexts]

    scored = np.flatnonzero(rows["status"] == SCORED)
    rows, site, bounds = (
        rows.take(scored),
        site.take(scored),
        np.append(0, reads.cumsum()).astype(np.int32),
    )
    llr, own_rates = np.ascontiguousarray(rows["llr"]), site_rates.take(site, axis=0)
    log_odds = gathered.take(priors, LOG_ODDS, (np.float32, (slots,))).take(scored, axis=0)

    estimates = np.empty((count, slots, ESTIMATES), np.float32)
    for slot in range(slots):
        own = against_others(llr, own_rates, slot)
        estimates[:, slot], against = estimate_sites(rows, own, slot, bounds)
        if plan.prior == "learned":
            rate, weights = site_rates[:, slot].copy(), estimates[:, slot, WEIGHT].copy()
            agreement = rates.by_slot(plan, "agreement")[bases, slot]
            log_odds[:, slot] += across_reads(own, rate, against, weights, agreement, bounds)
    if plan.prior == "learned":
        # A modification that may be common, for all the run can tell, is not ruled out lightly.
        log_odds += (llr < 0) * rates.slack[contexts].repeat(reads, axis=0)
    log_odds[
        is_variant.repeat(reads)
    ] = -20  # the few reads that did not show the variant have it too
    probabilities = _rounded(posteriors(llr, log_odds))
    every = np.zeros((len(gathered.keys), slots), np.uint16)
    every[scored] = probabilities
    gathered.put(priors, PROBABILITIES, (np.uint16, (slots,)), every)

    verdicts = apply_threshold(probabilities / CERTAIN, plan.threshold)
    cells = (site[:, None] * slots + np.arange(slots)) * 4 + verdicts
    calls = np.bincount(cells.ravel(), minlength=4 * count * slots).reshape(count, slots, 4)
    status = _statuses(
        estimates, np.maximum(2 * site_rates, rates.by_slot(plan, "clear_sites")[bases])
    )
    status[is_variant] = VARIANT
    is_listed = plan.is_reported[bases] & (reads + lost > 0)[:, None]
    # As in modkit, a site without one confident call has no percentage, and so no row.
    has_calls = calls[..., : Verdict.UNCERTAIN].any(axis=2)
    is_decided = is_listed & ((status < UNDETERMINED) & has_calls | (status == VARIANT))
    rows_written, pileup = format_pileup(plan, site_keys, bases, is_decided, calls, by_status)
    site, kind = np.nonzero(is_listed)
    columns = plan.slots[bases[site], kind], by_status[site], status[site, kind]
    statuses, fractions = _write(plan, site_keys[site], *columns, estimates[site, kind])
    return {"rows": rows_written, "statuses": statuses}, {FRACTIONS: fractions, PILEUP: pileup}


def _is_variant(lost: Integers, miscalled: Integers, reads: Integers) -> NDArray[np.bool_]:
    """Reads are `lost` if their signal shows another base or none, and `miscalled` if only their
    basecall does. Modifications cause miscalls too, so those alone are never enough."""
    is_confirmed = (lost >= _LOST_IF_MISCALLED * reads) & (lost + miscalled >= _MISCALLED * reads)
    return (reads >= 2) & ((lost >= _LOST * reads) | is_confirmed)


def _rounded(posterior: Singles) -> NDArray[np.int64]:
    probabilities = np.rint(posterior.astype(np.float64) * CERTAIN).astype(np.int64)
    excess = probabilities.sum(axis=1) - CERTAIN
    if len(over := np.flatnonzero(excess > 0)):
        probabilities[over, probabilities[over].argmax(axis=1)] -= excess[over]
    return probabilities


def _statuses(estimates: Singles, chance: Singles) -> NDArray[np.int64]:
    """The less the chance that such a site is modified at all, the more evidence it needs."""
    chance = np.minimum(chance, 0.5)
    is_modified = estimates[..., FOR_SOME] > _DECISIVE + np.log((1 - chance) / chance)
    is_unmodified = (
        (estimates[..., FOR_SOME] < _DECISIVE)
        & (estimates[..., AGAINST_ALL] > _DECISIVE)
        & (estimates[..., FRACTION] < _MOST_IF_UNMODIFIED)
    )
    return np.where(is_modified, MODIFIED, np.where(is_unmodified, UNMODIFIED, UNDETERMINED))


def _write(
    plan: Plan,
    keys: NDArray[np.int64],
    mods: NDArray[np.int64],
    reads: NDArray[np.int64],
    status: NDArray[np.int64],
    estimates: Singles,
) -> tuple[list[list[int]], bytes]:
    """Count each modification's statuses, and format the rows of `sites.tsv.gz`.

    Each argument has a row for each site and modification.
    """
    contig, position, strand = plan.coordinates.locate(keys)
    first, last = (contig[0], contig[-1]) if len(contig) else (0, 0)
    contigs = plan.coordinates.contigs[first : last + 1]
    fraction = np.where(status < UNDETERMINED, estimates[:, FRACTION], np.nan)
    fractions = format_rows(
        len(keys),
        [
            *(Words(contigs, contig - first), Numbers(position), Words("+-", strand)),
            *(Words([mod.name for mod in plan.modifications], mods), Numbers(reads[:, SCORED])),
            Numbers.rounded(fraction, 3),
            Numbers(np.floor(1000 * estimates[:, LOW]).astype(np.int64), 3),
            Numbers(np.ceil(1000 * estimates[:, HIGH]).astype(np.int64), 3),
            Words(STATUSES, status),
        ],
    )
    by_status = np.bincount(4 * mods + status, minlength=4 * len(plan.modifications))
    return by_status.reshape(-1, 4).tolist(), compress(fractions)
