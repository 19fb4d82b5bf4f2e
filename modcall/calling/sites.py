"""The pass of `call` that weighs each site, and writes its row of `sites.tsv.gz`."""

import numpy as np
from numpy.typing import NDArray

from modcall.calling.collecting import Evidence, Pileup
from modcall.calling.modelling import WEIGHED, Models
from modcall.calling.plan import NO_CALL, SCORED, Plan
from modcall.files import compress
from modcall.formats.rows import Numbers, Words, format_rows
from modcall.model.contexts import CONTEXTS
from modcall.model.posterior import ESTIMATE, STATUSES, UNDETERMINED, VARIANT
from modcall.model.totals import TOTAL, sum_sites
from modcall.pipeline.runner import Packed
from modcall.pipeline.windows import Window

SITE_COLUMNS = ("contig", "position", "strand", "mod", "reads", "fraction", "low", "high", "status")
ROWS, STATUS, TOTALS = "rows", "status", "totals"
"""Arrays of a window's shard: its text, the status of each site and slot, and each base's sums."""
DEPTHS, SEPARATIONS = "depths", "separations"
"""Two more: the number of sites with each depth up to `DEEPEST`, and a piece of separations.bin."""
DEEPEST = 2000
UNLISTED = 255
"""The status of a slot that has no row."""


def weigh_sites(evidence: Evidence, window: Window, models: Models) -> Packed:
    """What the model makes of each read-site is scattered under the name `WEIGHED`."""
    plan, pileup = evidence.plan, Pileup(evidence, window)
    estimates = np.zeros((len(pileup.keys), plan.slots.shape[1]), ESTIMATE)
    estimates["high"], estimates["status"] = (
        1,
        np.where(pileup.is_variant, VARIANT, UNDETERMINED)[:, None],
    )
    # A variant's read-sites keep a share of 0: the few reads that did not show it have it too.
    by_row = np.zeros(len(pileup.rows), plan.weighed_dtype)
    by_row["is_variant"] = pileup.is_variant[pileup.site]
    totals, covered = {f"{TOTALS}{base}": np.zeros(0, TOTAL) for base in plan.bases}, 0
    for base, numbers, rows, sites in pileup.by_base():
        covered += int(np.count_nonzero(sites.control.depth))
        if base in models:
            found, count = models[base].weigh(sites), plan.bases[base]
            estimates[numbers, :count], by_row["shares"][rows, :count] = (
                found.estimates,
                found.shares,
            )
            for name in ("llr", "log_odds", "correction", "junk"):
                by_row[name][rows] = getattr(found, name)
            totals[f"{TOTALS}{base}"] = sum_sites(
                models[base].numbers(sites.about), sites, found.estimates
            )
    weighed = pileup.gathered.scatter(WEIGHED, by_row.view(f"V{by_row.itemsize}"))

    has_reads = pileup.by_status.sum(axis=1) > pileup.by_status[:, NO_CALL]
    is_listed = plan.is_reported[pileup.bases] & has_reads[:, None]
    site, slot = np.nonzero(is_listed)
    mods, listed = plan.slots[pileup.bases[site], slot], estimates[site, slot]
    statuses = np.bincount(4 * mods + listed["status"], minlength=4 * len(plan.modifications))
    text = _format(plan, pileup.keys[site], mods, pileup.by_status[site, SCORED], listed)
    status = np.where(is_listed, estimates["status"], UNLISTED).astype(np.uint8)
    summary = {"statuses": statuses.reshape(-1, 4).tolist(), "with_control": covered}
    surveyed = _survey(evidence, pileup)
    return summary, {ROWS: compress(text), STATUS: status, **totals, **weighed, **surveyed}


def _survey(evidence: Evidence, pileup: Pileup) -> dict[str, NDArray[np.int64]]:
    separations = np.zeros((4, CONTEXTS), np.uint8)
    for base, decoys in evidence.decoys.items():
        separations[base] = decoys.separations
    depths = pileup.by_status.sum(axis=1).clip(max=DEEPEST)
    return {
        DEPTHS: np.bincount(depths, minlength=DEEPEST + 1),
        SEPARATIONS: (pileup.keys << 8 | separations.take(pileup.firsts["context"])).astype("<i8"),
    }


def _format(
    plan: Plan,
    keys: NDArray[np.int64],
    mods: NDArray[np.int64],
    reads: NDArray[np.int64],
    estimates: NDArray[np.void],
) -> bytes:
    """Each argument has a row for each site and modification."""
    contig, position, strand = plan.coordinates.locate(keys)
    first, last = (contig[0], contig[-1]) if len(contig) else (0, 0)
    status = estimates["status"]
    return format_rows(
        len(keys),
        [
            Words(plan.coordinates.contigs[first : last + 1], contig - first),
            *(Numbers(position), Words("+-", strand)),
            *(Words([mod.name for mod in plan.modifications], mods), Numbers(reads)),
            Numbers.rounded(np.where(status < UNDETERMINED, estimates["fraction"], np.nan), 3),
            Numbers(np.floor(1000 * estimates["low"]).astype(np.int64), 3),
            Numbers(np.ceil(1000 * estimates["high"]).astype(np.int64), 3),
            Words(STATUSES, status),
        ],
    )
