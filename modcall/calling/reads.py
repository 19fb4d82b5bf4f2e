"""The last pass of `call`: a shard's part of each file that lists reads."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from modcall.calling.evidence import BOUNDS, EVIDENCE, NAMES, READS
from modcall.calling.plan import CERTAIN, DECIMALS, LLR_DECIMALS, SCORED, Plan, bases_of
from modcall.calling.rates import PROBABILITIES, Rates, by_modification
from modcall.calling.tags import finish_records
from modcall.files import compress
from modcall.formats.rows import Numbers, Words, format_rows
from modcall.pipeline.runner import Packed
from modcall.pipeline.shards import Contents, Shard
from modcall.stats.contexts import against_others
from modcall.stats.segments import find_segments
from modcall.stats.thresholds import Verdict, apply_threshold

CALL_COLUMNS = (
    "read_id",
    "contig",
    "position",
    "strand",
    "mod",
    "probability",
    "call",
    "llr",
    "motif",
)
CALL_NAMES = ("modified", "canonical", "uncertain")
CALLS, RECORDS, SEGMENTS = "calls", "records", "segments"
SEGMENT_KEYS = "segment_keys"

_ROWS_AT_ONCE = 16_384  # so that their text stays in the cache
_CALL_OF_VERDICT = np.array([0, 1, 2, 2])
"""Where another modification won, the base is neither this one nor canonical."""


def write_reads(plan: Plan, shard: Shard, priors: Shard, rates: Rates) -> Packed:
    """A part of a run keeps its evidence too, from which `merge` starts."""
    sites, bounds = shard.array(EVIDENCE, plan.dtype), shard.array(BOUNDS, np.int32)
    probabilities = priors.array(PROBABILITIES, np.uint16).reshape(len(sites), -1)
    names = shard.read(NAMES).decode().split("\n")
    contig, strands = shard.array(READS, np.int32).reshape(-1, 2).T
    contigs = [plan.coordinates.contigs[number] for number in contig.tolist()]
    verdicts, bases = apply_threshold(probabilities / CERTAIN, plan.threshold), bases_of(sites)

    is_listed = plan.is_reported.take(bases, axis=0) & (sites["status"] == SCORED)[:, None]
    cells, slots = np.flatnonzero(is_listed), is_listed.shape[1]
    calls, mods = _CALL_OF_VERDICT.take(verdicts.take(cells)), plan.slots.take(bases, axis=0)
    read = np.arange(len(names)).repeat(np.diff(cells.searchsorted(bounds * slots)))
    llr = np.ascontiguousarray(sites["llr"])
    labels = [f"{name}\t{contig}" for name, contig in zip(names, contigs, strict=True)]

    def format_calls(start: int) -> bytes:
        own, reads = cells[start : start + _ROWS_AT_ONCE], read[start : start + _ROWS_AT_ONCE]
        rows = sites.take(own // slots)
        columns = (
            Words(labels[reads[0] : reads[-1] + 1], reads - reads[0]),
            Numbers(rows["position"]),
            Words("+-", strands.take(reads)),
            Words([mod.name for mod in plan.modifications], mods.take(own)),
            Numbers(probabilities.take(own), DECIMALS),
            Words(CALL_NAMES, calls[start : start + _ROWS_AT_ONCE]),
            Numbers.rounded(llr.take(own), LLR_DECIMALS),
            Words([".", *plan.motifs], rows["motif"]),
        )
        return compress(format_rows(len(own), columns))

    segments = _segments(plan, sites, bounds, verdicts, rates)
    contents: Contents = {
        CALLS: b"".join(map(format_calls, range(0, len(cells), _ROWS_AT_ONCE))),
        RECORDS: finish_records(plan, shard, sites, bounds, probabilities),
        SEGMENTS: _format_segments(plan, segments, names, contigs, strands),
        SEGMENT_KEYS: plan.coordinates.keys(contig[segments[:, 0]], segments[:, 1], 0),
        EVIDENCE: compress(sites.tobytes()) if plan.is_part else b"",
    }
    return {"calls": np.bincount(calls, minlength=3).tolist(), "segments": len(segments)}, contents


def _segments(
    plan: Plan,
    sites: NDArray[Any],
    bounds: NDArray[np.int32],
    verdicts: NDArray[Any],
    rates: Rates,
) -> NDArray[np.int64]:
    """Rows of read, start, end, modification, sites and modified calls, sorted."""
    found = [np.zeros((0, 6), np.int64)]
    for base, slot, rows, own_bounds in by_modification(plan, sites, bounds):
        if plan.is_reported[base, slot]:
            own = sites.take(rows)
            llr = against_others(own["llr"], rates.by_context.take(own["context"], axis=0), slot)
            is_called = verdicts[:, slot].take(rows) == Verdict.MODIFIED
            read, first, last, calls = find_segments(llr, is_called, own_bounds).T
            start, end = own["position"][first], own["position"][last] + 1
            mod = np.full(len(read), plan.slots[base, slot])
            found.append(np.stack([read, start, end, mod, last + 1 - first, calls], axis=1))
    segments = np.concatenate(found)
    return segments[np.lexsort(segments.T[3::-1])]


def _format_segments(
    plan: Plan,
    segments: NDArray[np.int64],
    names: Sequence[str],
    contigs: Sequence[str],
    strands: NDArray[np.int32],
) -> bytes:
    read, start, end, mod, sites, calls = segments.T
    return format_rows(
        len(read),
        [
            *(Words(contigs, read), Numbers(start), Numbers(end), Words(names, read)),
            *(Numbers(1000 * calls // sites), Words("+-", strands[read])),
            *(Words([m.name for m in plan.modifications], mod), Numbers(sites), Numbers(calls)),
        ],
    )
