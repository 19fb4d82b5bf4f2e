"""A shard's BAM records: tagged in the first pass, and given their probabilities in the last."""

from array import array
from collections.abc import Sequence
from typing import Any, cast

import numpy as np
import pysam
from isal import isal_zlib
from numpy.typing import NDArray

from modcall.calling.plan import CERTAIN, SCORED, Plan, bases_of
from modcall.chemistry.bases import BASES
from modcall.formats.bam_index import describe_piece
from modcall.formats.modbam_writing import (
    Group,
    group_titles,
    list_bases,
    record_ends,
    set_groups,
    tagged_groups,
    to_blocks,
    to_bytes,
)
from modcall.formats.rows import Numbers, format_rows
from modcall.kernels import Indices
from modcall.pipeline.shards import Contents, Shard

_RECORDS, _PLACES, _OWN, _SHARED = "records", "places", "own_likelihoods", "shared_likelihoods"
_KEPT = "kl"
"""The tag in which a part keeps other modifications' likelihoods as they came, for `merge`."""


def tag_records(
    plan: Plan,
    records: Sequence[pysam.AlignedSegment | None],
    sites: NDArray[Any],
    bounds: Indices,
    stand_in: pysam.AlignmentHeader,
) -> Contents:
    """MM can list only sites whose basecall is the parent base. Other modifications' tags stay."""
    titles, counts = group_titles(plan.modifications), np.diff(bounds)
    read = np.arange(len(records)).repeat(counts)
    order = np.arange(len(sites))
    order = np.where(
        sites["is_reverse"], (bounds[:-1] + bounds[1:] - 1).repeat(counts) - order, order
    )
    order = order[((sites["status"] == SCORED) & (sites["ordinal"] >= 0))[order]]
    listed = [order[bases_of(sites)[order] == BASES.index(title[0])] for title in titles]
    starts = [read[own].searchsorted(np.arange(len(records) + 1)) for own in listed]
    texts = [_skips(sites["ordinal"][own], at) for own, at in zip(listed, starts, strict=True)]
    sizes = np.diff(starts).T.tolist()
    replaced, rivals, owners = {title[:-1] for title in titles}, [], []
    on_base = {title[:2]: BASES.index(title[0]) for title in titles}
    for number, record in enumerate(records):
        if record is None:
            continue
        kept = [
            group
            for group in tagged_groups(record)
            if group.title.replace("U", "T", 1).rstrip(".?") not in replaced
        ]
        own = [
            Group(t, text[number], bytes(n))
            for t, text, n in zip(titles, texts, sizes[number], strict=True)
        ]
        bases = [on_base.get(group.title[:2].replace("U", "T")) for group in kept]
        if plan.is_part and any(base is not None for base in bases):
            record.set_tag(_KEPT, array("B", b"".join(group.likelihoods for group in kept)))
        set_groups(record, [*kept, *own])
        from_end = sum(len(group.likelihoods) for group in (*kept, *own))
        for group, base in zip(kept, bases, strict=True):
            if base is not None:
                rivals.append(group)
                owners.append((4 * number + base, from_end))
            from_end -= len(group.likelihoods)

    data = to_bytes(stand_in, filter(None, records))[1]
    ends = np.zeros(len(records), np.int64)
    ends[[record is not None for record in records]] = record_ends(data)
    own_rows, begin = [], ends - np.sum(sizes, axis=1)
    for number, (rows, at) in enumerate(zip(listed, starts, strict=True)):
        byte = (begin - at[:-1])[read[rows]] + np.arange(len(rows))
        own_rows.append(np.stack([byte, rows, np.full(len(rows), number)], axis=1))
        begin = begin + np.diff(at)

    # Where a kept group lists a base that was called here too.
    owner, behind = np.array(owners, np.int64).reshape(-1, 2).T
    rival, ordinals = list_bases(rivals)
    keys = (4 * read + bases_of(sites))[order] << 40 | sites["ordinal"][order]
    by_key, wanted = keys.argsort(), owner[rival] << 40 | ordinals
    nearest = keys[by_key].searchsorted(wanted)
    is_called = np.append(keys[by_key], -1)[nearest] == wanted
    byte = (ends[owner // 4] - behind)[rival] + np.arange(len(rival)) - rival.searchsorted(rival)
    shared = np.stack([byte[is_called], order[by_key[nearest[is_called]]]], axis=1)
    places = [
        (record.reference_id, record.reference_start, record.reference_end, end)
        for record, end in zip(records, ends.tolist(), strict=True)
        if record is not None
    ]
    return {
        _RECORDS: isal_zlib.compress(data, 1),
        _PLACES: np.array(places, np.int64),
        _OWN: np.concatenate(own_rows).astype(np.uint32),
        _SHARED: shared,
    }


def restore_kept(record: pysam.AlignedSegment) -> None:
    """Undo the lowering of other modifications' likelihoods in a part's record."""
    if record.has_tag(_KEPT):
        kept, lowered = (
            cast("array[int]", record.get_tag(_KEPT)),
            cast("array[int]", record.get_tag("ML")),
        )
        record.set_tag("ML", kept + lowered[len(kept) :])
        record.set_tag(_KEPT, None)


def _skips(ordinals: NDArray[np.int32], starts: NDArray[np.int64]) -> list[str]:
    """For each read, such as `,0,12,3`."""
    skips = np.diff(ordinals, prepend=0) - 1
    firsts = starts[:-1][np.diff(starts) > 0]
    skips[firsts] = ordinals[firsts]
    text = b"\n" + format_rows(len(skips), [Numbers(skips)])
    commas = np.flatnonzero(np.frombuffer(text, np.uint8) == ord("\n"))[starts].tolist()
    whole = text.replace(b"\n", b",").decode()
    return [whole[start:end] for start, end in zip(commas, commas[1:], strict=False)]


def finish_records(
    plan: Plan, shard: Shard, bases: NDArray[np.uint16], probabilities: NDArray[Any]
) -> tuple[bytes, NDArray[np.void]]:
    """The shard's records as BGZF blocks, and their entries for the index.

    `probabilities` has a row for each of its read-sites.
    """
    data = np.frombuffer(bytearray(isal_zlib.decompress(shard.array(_RECORDS).data)), np.uint8)
    byte, site, group = shard.array(_OWN, np.uint32).reshape(-1, 3).T
    slots = np.array([np.argwhere(plan.slots == n)[0, 1] for n in range(len(plan.modifications))])
    data[byte] = _to_byte(probabilities[site, slots[group]])
    # The chances of one base's modifications may not add up to more than 1.
    byte, site = shard.array(_SHARED, np.int64).reshape(-1, 2).T
    taken = _to_byte((probabilities[site] * plan.is_reported[bases[site]]).sum(axis=1))
    data[byte] = np.minimum(data[byte], 255 - taken)
    blocks = to_blocks(data.data)
    return blocks, describe_piece(shard.array(_PLACES, np.int64).reshape(-1, 4), blocks)


def _to_byte(probabilities: NDArray[Any]) -> NDArray[np.uint8]:
    return np.minimum(probabilities.astype(np.int64) * 256 // CERTAIN, 255).astype(np.uint8)
