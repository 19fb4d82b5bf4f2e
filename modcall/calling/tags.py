"""A shard's BAM records, which are stored in the first pass and get their calls in the last."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pysam
from numpy.typing import NDArray

from modcall.calling.plan import CERTAIN, SCORED, Plan, bases_of
from modcall.formats.bam_pieces import load_records, records_piece, store_records
from modcall.formats.modbam_tags import TagGroup
from modcall.formats.modbam_writing import add_calls
from modcall.formats.rows import Numbers, format_rows
from modcall.kernels import Indices
from modcall.pipeline.shards import Contents, Discardable, Shard

STORED_RECORDS, _OWNERS = "records", "record_owners"


def keep_records(plan: Plan, records: Sequence[pysam.AlignedSegment | None]) -> Contents:
    """The arrays of a shard that hold its reads' records. A read without calls has no record."""
    owners = [number for number, record in enumerate(records) if record is not None]
    stored = store_records(plan.stand_in_header, filter(None, records))
    return {STORED_RECORDS: Discardable(stored), _OWNERS: np.array(owners, np.int64)}


def finish_records(
    plan: Plan, shard: Shard, sites: NDArray[Any], bounds: Indices, probabilities: NDArray[Any]
) -> bytes:
    """The shard's piece of `calls.bam`.

    `sites` is its evidence, of which read i has the rows from `bounds[i]` to `bounds[i + 1]`.
    `probabilities` has the same rows and a column for each slot, in parts of `CERTAIN`.
    """
    groups = list(zip(*_groups(plan, sites, bounds, probabilities), strict=True))

    def tagged() -> Iterator[pysam.AlignedSegment]:
        records = load_records(shard.read(STORED_RECORDS))
        for read, record in zip(shard.array(_OWNERS, np.int64).tolist(), records, strict=True):
            add_calls(record, groups[read], plan.is_from_megalodon)
            yield record

    return records_piece(plan.stand_in_header, tagged())


def _groups(
    plan: Plan, sites: NDArray[Any], bounds: Indices, probabilities: NDArray[Any]
) -> Iterator[list[TagGroup]]:
    """For each modification, the group of each read."""
    counts, order = np.diff(bounds), np.arange(len(sites))
    read = np.arange(len(counts)).repeat(counts)
    # MM follows the read from its 5' end, and can list only sites basecalled as the parent base.
    mirrored = (bounds[:-1] + bounds[1:] - 1).repeat(counts) - order
    order = np.where(sites["is_reverse"], mirrored, order)
    order = order[((sites["status"] == SCORED) & (sites["ordinal"] >= 0))[order]]
    bases = bases_of(sites)[order]
    for number, (mod, code) in enumerate(zip(plan.modifications, plan.tag_codes, strict=True)):
        base, slot = np.argwhere(plan.slots == number)[0]
        rows = order[bases == base]
        ordinals, starts = sites["ordinal"][rows], read[rows].searchsorted(np.arange(len(bounds)))
        in_256ths = probabilities[rows, slot].astype(np.int64) * 256 // CERTAIN
        values = np.minimum(in_256ths, 255).astype(np.uint8)
        spans = zip(pairwise(starts.tolist()), _skips(ordinals, starts), strict=True)
        yield [
            TagGroup(mod.parent, "+", code, "?", skips, ordinals[start:end], values[start:end])
            for (start, end), skips in spans
        ]


def _skips(ordinals: NDArray[np.int32], starts: NDArray[np.int64]) -> list[str]:
    """Each read's list for `MM`, such as `,0,12,3`. Read i has `starts[i]` to `starts[i + 1]`."""
    skips = np.diff(ordinals, prepend=0) - 1
    firsts = starts[:-1][np.diff(starts) > 0]
    skips[firsts] = ordinals[firsts]
    text = b"\n" + format_rows(len(skips), [Numbers(skips)])
    commas = np.flatnonzero(np.frombuffer(text, np.uint8) == ord("\n"))[starts].tolist()
    whole = text.replace(b"\n", b",").decode()
    return [whole[start:end] for start, end in pairwise(commas)]
