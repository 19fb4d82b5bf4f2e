"""The rows of `sites.bed`: counts of calls at each site, in modkit's bedMethyl format."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from modcall.calling.collecting import Evidence, Pileup
from modcall.calling.plan import NO_CALL, Plan
from modcall.calling.reads import VERDICTS
from modcall.calling.sites import STATUS
from modcall.engines.results import DELETION, OTHER_BASE
from modcall.formats.rows import Numbers, Words, format_rows
from modcall.model.posterior import UNDETERMINED, VARIANT
from modcall.model.thresholds import Verdict
from modcall.pipeline.runner import Packed
from modcall.pipeline.shards import Shard
from modcall.pipeline.windows import Window

PILEUP = "pileup"


def count_calls(
    evidence: Evidence, window: Window, weighed: Shard, by_read: Sequence[Shard]
) -> Packed:
    """A window's part of the file, from its sites' statuses and its read-sites' final calls."""
    plan, pileup, slots = evidence.plan, Pileup(evidence, window), evidence.plan.slots.shape[1]
    verdicts = pileup.gathered.take(by_read, VERDICTS, (np.uint8, (slots,)))[pileup.is_scored]
    cells = (pileup.site[pileup.is_scored, None] * slots + np.arange(slots)) * 4 + verdicts
    calls = np.bincount(cells.ravel(), minlength=4 * slots * len(pileup.keys)).reshape(-1, slots, 4)
    status = weighed.array(STATUS).reshape(-1, slots)
    # As in modkit, a site without one confident call has no percentage, and so no row.
    has_calls = calls[..., : Verdict.UNCERTAIN].any(axis=2)
    is_wanted = (status < UNDETERMINED) & has_calls | (status == VARIANT)
    rows, text = _format(plan, pileup.keys, pileup.bases, is_wanted, calls, pileup.by_status)
    return {"rows": rows}, {PILEUP: text}


def _format(
    plan: Plan,
    keys: NDArray[np.int64],
    bases: NDArray[np.uint16],
    is_wanted: NDArray[np.bool_],
    calls: NDArray[np.int64],
    reads: NDArray[np.int64],
) -> tuple[int, bytes]:
    """Return the number of bedMethyl rows, and their text.

    Each argument has an entry for each site. `is_wanted` says which of its slots should get a
    row, `calls` counts its reads by slot and `Verdict`, and `reads` counts them by status.

    modkit refuses a site unless the unmodified reads and the modified reads of all its rows add
    up to the valid coverage. So a site that has any row also gets one for every other
    modification that a read was called as there, even one that only competes.
    """
    is_called = calls[..., Verdict.MODIFIED] > 0
    site, slot = np.nonzero(is_wanted | is_called & is_wanted.any(axis=1, keepdims=True))
    if not len(site):
        return 0, b""
    contig, position, strand = plan.coordinates.locate(keys[site])
    contigs = plan.coordinates.contigs[contig[0] : contig[-1] + 1]
    codes = [mod.bed_code for mod in (*plan.modifications, *plan.rivals)]
    modified, canonical, other, uncertain = calls[site, slot].T
    valid = modified + canonical + other
    deleted, other_base, unscored = reads[site][:, [DELETION, OTHER_BASE, NO_CALL]].T
    start, end = Numbers(position), Numbers(position + 1)
    return len(site), format_rows(
        len(site),
        [
            *(Words(contigs, contig - contig[0]), start, end),
            *(Words(codes, plan.slots[bases[site], slot]), Numbers(valid)),
            *(Words("+-", strand), start, end, Words(["255,0,0"]), Numbers(valid)),
            Numbers.rounded(100 * modified / np.maximum(valid, 1), 2),
            *map(Numbers, (modified, canonical, other, deleted, uncertain, other_base, unscored)),
        ],
    )
