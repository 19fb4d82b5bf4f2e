"""The first pass of `call`: from reads to shards of evidence, which no prior has touched."""

import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pysam
from numpy.typing import NDArray

from modcall.calling.plan import NO_CALL, SCORED, Plan, bases_of
from modcall.calling.tags import keep_records
from modcall.chemistry.bases import Codes
from modcall.engines.base import Engine
from modcall.engines.results import IMPOSSIBLE, SiteEvidence
from modcall.kernels import Indices, Integers, Singles, lean_kernel
from modcall.model.contexts import CONTEXTS, FLANK
from modcall.model.sites import lottery
from modcall.pipeline.outcomes import CALLED, Outcome
from modcall.pipeline.runner import LoadedRead, Packed
from modcall.pipeline.windows import pack_rows
from modcall.reads import reasons

EVIDENCE, BOUNDS, READS, NAMES, DRAW = "evidence", "bounds", "reads", "names", "draw"
"""Arrays of a shard. Read i has the evidence from `BOUNDS[i]` to `BOUNDS[i + 1]`; `READS` has its
contig's number and its strand. `DRAW` is a number from 0 to 1 for each read, for a fixed sample."""

LARGEST_LLR = 80.0
"""So that the ratio itself fits single precision."""

_LLR_STEP = 2**-10
"""Ratios are rounded to this. A power of two leaves their last bits 0, so they compress well."""

LLR_EDGES = np.linspace(-10, 10, 41)
"""Of the bins in which ratios are counted for the report."""

_POSITION, _ORDINAL, _CONTEXT, _MOTIF, _CANDIDATE = range(5)


class ReadEvidence(NamedTuple):
    outcome: Outcome
    record: pysam.AlignedSegment | None
    """None if no site was scored."""
    sites: NDArray[Any]
    """Of `Plan.dtype`."""


class _Scored(NamedTuple):
    outcome: Outcome
    record: pysam.AlignedSegment
    described: Integers
    evidence: SiteEvidence


class EvidenceJob:
    def __init__(self, plan: Plan, engine: Engine) -> None:
        self._plan, self._engine = plan, engine
        self._rows_of_base = plan.is_reported.sum(axis=1)

    def process(self, loaded: LoadedRead, outcome: Outcome) -> tuple[_Scored, Outcome]:
        _, record, read, candidates = loaded
        evidence = self._engine.score(read, candidates)
        described = np.empty((len(candidates.index), 5), np.int64)
        motifs = (
            np.zeros(len(described), np.uint8) if candidates.motif is None else candidates.motif
        )
        sites, scored, rows = _describe(
            *(read.bases, read.positions, read.basecall, read.basecall_index, read.is_reverse),
            *(candidates.index, candidates.wanted, motifs, np.isnan(evidence.llr[:, 0])),
            *(self._rows_of_base, np.zeros(256, np.int32), described),
        )
        status = CALLED if scored else reasons.UNSCORED
        outcome = outcome._replace(sites=sites, sites_called=scored, rows=rows, outcome=status)
        described = described[:sites][:: -1 if read.is_reverse else 1]
        return _Scored(outcome, record, described, evidence), outcome

    def pack(self, results: Sequence[_Scored]) -> Packed:
        plan, counts = self._plan, [len(read.described) for read in results]
        described = np.concatenate([read.described for read in results])
        offsets = np.cumsum([0, *(len(read.evidence.llr) for read in results[:-1])])
        chosen = described[:, _CANDIDATE] + offsets.repeat(counts)
        columns = zip(
            *((read.evidence.llr, read.evidence.variant) for read in results), strict=True
        )
        llr, variant = (np.concatenate(column).take(chosen, 0) for column in columns)
        sites = np.empty(len(described), plan.dtype)
        for name, column in zip(
            ("position", "ordinal", "context", "motif"), described.T, strict=False
        ):
            sites[name] = column
        is_scored = ~np.isnan(llr[:, 0])
        sites["status"] = np.where(is_scored | (variant > 0), variant, NO_CALL)
        sites["llr"] = slot_ratios(plan, np.nan_to_num(llr), bases_of(sites))
        sites["is_reverse"] = np.repeat([read.record.is_reverse for read in results], counts)
        outcomes = [read.outcome for read in results]
        records = [read.record if read.outcome.rows else None for read in results]
        return pack_evidence(plan, outcomes, records, sites, counts)


def slot_ratios(plan: Plan, llr: Singles, bases: NDArray[np.integer]) -> Singles:
    """From a column for each modification of the table to one for each slot, as stored."""
    slots = plan.slots[bases]
    llr = np.take_along_axis(llr, slots, axis=1).clip(-LARGEST_LLR, LARGEST_LLR)
    return np.where(slots < 0, IMPOSSIBLE, np.rint(llr / _LLR_STEP) * _LLR_STEP)


def count_ratios(llr: Singles) -> Integers:
    """By bin of `LLR_EDGES`. The outer bins take all ratios beyond them."""
    (first, second), bins = LLR_EDGES[:2].tolist(), len(LLR_EDGES) - 1
    places = ((llr - first) / (second - first)).clip(0, bins - 1)
    return np.bincount(places.astype(np.intp), minlength=bins)


def pack_evidence(
    plan: Plan,
    outcomes: Sequence[Outcome],
    records: Sequence[pysam.AlignedSegment | None],
    sites: NDArray[Any],
    counts: Sequence[int],
) -> Packed:
    """`sites` are those of all the reads, `counts` of each."""
    bounds = np.cumsum([0, *counts], dtype=np.int32)
    contigs = np.array([plan.header.get_tid(read.contig) for read in outcomes], np.int32)
    contig, is_reverse = contigs.repeat(counts), sites["is_reverse"]
    placed = np.stack([contigs, is_reverse[bounds[:-1]]], axis=1)
    keys = plan.coordinates.keys(contig, sites["position"], is_reverse)
    summary, rows = pack_rows(keys, EVIDENCE, sites)
    draw = lottery(np.array([zlib.crc32(read.read_id.encode()) for read in outcomes]))
    scored = sites["status"] == SCORED
    summary["scored"] = np.bincount(bases_of(sites)[scored], minlength=4).tolist()
    summary["sites"] = len(sites)
    cells = (np.argwhere(plan.slots == number)[0] for number in range(len(plan.modifications)))
    summary["ratios"] = [
        count_ratios(sites["llr"][scored & (bases_of(sites) == base), slot]).tolist()
        for base, slot in cells
    ]
    tags = keep_records(plan, records)
    names = "\n".join(read.read_id for read in outcomes).encode()
    arrays = {BOUNDS: bounds, READS: placed, DRAW: draw.astype(np.float32)}
    return summary, {**arrays, NAMES: names, **rows, **tags}


@lean_kernel
def _describe(
    bases: Codes,
    positions: Integers,
    basecall: Codes,
    basecall_index: Indices,
    is_reverse: bool,
    index: Integers,
    wanted: NDArray[np.bool_],
    motifs: NDArray[np.uint8],
    is_unscored: NDArray[np.bool_],
    rows_of_base: Integers,
    seen: Indices,
    described: Integers,
) -> tuple[int, int, int]:
    """A row for each wanted site, 5' to 3'. Returns their number, those scored, and their calls."""
    count = scored = rows = counted = 0
    parent, tally = -1, 0  # `tally` counts the called bases of the kind `parent` up to `counted`
    for n in range(len(index)):
        if not wanted[n]:
            continue
        site = index[n]
        base, called, ordinal = bases[site], basecall_index[site], -1
        if called >= 0 and basecall[called] == base:
            if base != parent:
                if parent >= 0:
                    seen[parent], seen[4 + parent] = tally, counted
                parent, tally, counted = base, seen[base], seen[4 + base]
            for i in range(counted, called):
                tally += basecall[np.uint64(i)] == base
            ordinal, counted = tally, called
        context = 0
        for i in range(site - FLANK, site + FLANK + 1):
            if i != site:
                context = context * 4 + (bases[i] & 3 if 0 <= i < len(bases) else 0)
        row = described[count]
        row[_POSITION], row[_ORDINAL], row[_CANDIDATE] = positions[site], ordinal, n
        row[_CONTEXT], row[_MOTIF] = base * CONTEXTS + context, motifs[n]
        count, scored = count + 1, scored + (not is_unscored[n])
        rows += rows_of_base[base] * (not is_unscored[n])
    return count, scored, rows
