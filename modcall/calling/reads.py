"""The last pass of `call`: a shard's part of each file that lists reads."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from modcall.calling.evidence import BOUNDS, EVIDENCE, NAMES, READS
from modcall.calling.modelling import Chains, Models, by_group
from modcall.calling.plan import CERTAIN, DECIMALS, LLR_DECIMALS, SCORED, Plan, bases_of
from modcall.calling.sites import TOTALS
from modcall.calling.tags import finish_records
from modcall.files import compress
from modcall.formats.rows import Numbers, Words, format_rows
from modcall.kernels import Singles
from modcall.model import tracts
from modcall.model.competing import flat_posteriors
from modcall.model.thresholds import Verdict, apply_threshold
from modcall.model.totals import sum_read_sites
from modcall.pipeline.runner import Packed
from modcall.pipeline.shards import Contents, Shard
from modcall.pipeline.windows import read_rows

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
SEGMENT_KEYS, VERDICTS = "segment_keys", "verdicts"

_ROWS_AT_ONCE = 16_384  # so that their text stays in the cache
_CALL_OF_VERDICT = np.array([0, 1, 2, 2])
"""Where another modification won, the base is neither this one nor canonical."""


def write_reads(
    plan: Plan, shard: Shard, own: NDArray[Any], models: Models, chains: Chains
) -> Packed:
    """A part of a run keeps its evidence too, from which `merge` starts. `own` is `WEIGHED`."""
    sites, bounds = read_rows(shard, EVIDENCE, plan.dtype), shard.array(BOUNDS, np.int32)
    llr = sites["llr"] - own["correction"][:, None].astype(np.float32)
    posterior = np.zeros(len(sites), np.float32)
    for key, rows, molecules in by_group(models, sites, own, bounds):
        posterior[rows] = tracts.probabilities(molecules, chains.get(key))
    posterior = posterior[:, None] * own["shares"]
    is_open = ~own["is_variant"][:, None]
    probabilities = _rounded(
        posterior if plan.prior == "learned" else flat_posteriors(llr) * is_open
    )
    names = shard.read(NAMES).decode().split("\n")
    contig, strands = shard.array(READS, np.int32).reshape(-1, 2).T
    contigs = [plan.coordinates.contigs[number] for number in contig.tolist()]
    verdicts, bases = apply_threshold(probabilities / CERTAIN, plan.threshold), bases_of(sites)

    is_listed = plan.is_reported.take(bases, axis=0) & (sites["status"] == SCORED)[:, None]
    cells, slots = np.flatnonzero(is_listed), is_listed.shape[1]
    calls, mods = _CALL_OF_VERDICT.take(verdicts.take(cells)), plan.slots.take(bases, axis=0)
    read = np.arange(len(names)).repeat(np.diff(cells.searchsorted(bounds * slots)))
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

    segments = _segments(plan, sites, bounds, verdicts, posterior)
    contents: Contents = {
        CALLS: b"".join(map(format_calls, range(0, len(cells), _ROWS_AT_ONCE))),
        RECORDS: finish_records(plan, shard, sites, bounds, probabilities),
        SEGMENTS: _format_segments(plan, segments, names, contigs, strands),
        SEGMENT_KEYS: plan.coordinates.keys(contig[segments[:, 0]], segments[:, 1], 0),
        **{
            f"{TOTALS}{base}": rows
            for base, rows in _totals(
                plan, models, sites, contig.repeat(np.diff(bounds)), posterior
            )
        },
        VERDICTS: verdicts.astype(np.uint8),
        EVIDENCE: compress(sites.tobytes()) if plan.is_part else b"",
    }
    return {"calls": np.bincount(calls, minlength=3).tolist(), "segments": len(segments)}, contents


def _totals(
    plan: Plan, models: Models, sites: NDArray[Any], contigs: NDArray[np.int32], posterior: Singles
) -> Iterator[tuple[int, NDArray[np.void]]]:
    for base, model in models.items():
        rows = np.flatnonzero(bases_of(sites) == base)
        yield (
            base,
            sum_read_sites(
                model.numbers(sites)[rows], contigs[rows], posterior[rows, : plan.bases[base]]
            ),
        )


def _rounded(posterior: Singles) -> NDArray[np.int64]:
    """In parts of `CERTAIN`, of which a row has no more in all."""
    probabilities = np.rint(posterior.astype(np.float64) * CERTAIN).astype(np.int64)
    excess = probabilities.sum(axis=1) - CERTAIN
    if len(over := np.flatnonzero(excess > 0)):
        probabilities[over, probabilities[over].argmax(axis=1)] -= excess[over]
    return probabilities


def _segments(
    plan: Plan,
    sites: NDArray[Any],
    bounds: NDArray[np.int32],
    verdicts: NDArray[Any],
    posterior: Singles,
) -> NDArray[np.int64]:
    """Rows of read, start, end, modification, sites and modified calls, sorted."""
    found = [np.zeros((0, 6), np.int64)]
    bases, is_scored = bases_of(sites), sites["status"] == SCORED
    for base, slot in np.argwhere(plan.is_reported).tolist():
        rows = np.flatnonzero(is_scored & (bases == base))
        is_called, positions = verdicts[rows, slot] == Verdict.MODIFIED, sites["position"][rows]
        read, first, last, calls = tracts.find_segments(
            posterior[rows, slot], is_called, rows.searchsorted(bounds)
        ).T
        start, end, mod = (
            positions[first],
            positions[last] + 1,
            np.full(len(read), plan.slots[base, slot]),
        )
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
