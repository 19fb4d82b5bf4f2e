"""A seeded sample of alignments from all over the reference, whatever the regions of a run are.

Its cost is bounded however large the files are. The reference is cut into stretches, which are
visited in a seeded order, and each gives its first few alignments. Every further round takes more
from each stretch, until the budget is spent.
"""

from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from modcall.reads import loci
from modcall.reads.alignments import Alignments
from modcall.reads.ids import hash_ids, pack_ids
from modcall.reads.regions import Region
from modcall.reads.rows import Rows, join_rows, sort_order
from modcall.reads.sites import ListedSites

BUDGET = 40_000_000
"""The most aligned bases to look at. The next four constants are in bases too."""
MOST_AT_ONE_START = 100_000_000
"""Alignments that start at one position are taken together, up to this many bases. Only beyond that
does the sample depend on the order of a file's records."""
_FIRST_TURN = 400_000
_LEAST_TURN = 40_000
_PER_RECORD = 700
_STRETCHES = 2000
_INDEX_BIN = 1 << 14


def pool_alignments(alignments: Alignments, sites: ListedSites | None, seed: int) -> Rows:
    """The rows of the sampled primary alignments, sorted, with one for each read."""
    pool = {}
    waiting = _stretches(alignments, sites, seed)
    quota, spent = _FIRST_TURN, 0
    while waiting and spent < BUDGET:
        unfinished = []
        for stretch in waiting:
            blocks, cost, is_all = _first_rows(alignments.overlapping(stretch), quota)
            if cost:
                pool[stretch] = blocks
                spent += max(cost, _LEAST_TURN)
            if spent >= BUDGET:
                break
            if not is_all:
                unfinished.append(stretch)
        waiting, quota = unfinished, 4 * quota
    rows = join_rows([loci.to_rows([]), *(block for blocks in pool.values() for block in blocks)])
    rows = rows[loci.is_primary(rows)]
    rows = rows[sort_order(rows, loci.SORT_KEYS)]
    return rows[np.sort(np.unique(loci.alignment_hashes(rows), return_index=True)[1])]


def _first_rows(blocks: Iterator[Rows], quota: int) -> tuple[list[Rows], int, bool]:
    """Take rows until their cost reaches `quota`, and then any that start where the last one does.

    Returns the rows, their cost in bases, and whether they were all that there are.
    """
    taken: list[Rows] = []
    cost, last = 0, -1
    for rows in blocks:
        costs = np.append(cost, rows["end"] - rows["start"] + _PER_RECORD).cumsum()
        is_new = np.diff(rows["start"], prepend=last) != 0
        stops = np.flatnonzero(costs[:-1] >= np.where(is_new, quota, quota + MOST_AT_ONE_START))
        if len(stops):
            return [*taken, rows[: stops[0]]], int(costs[stops[0]]), False
        taken.append(rows)
        cost, last = int(costs[-1]), rows["start"][-1]
    return taken, cost, True


def _stretches(alignments: Alignments, sites: ListedSites | None, seed: int) -> list[Region]:
    lengths = alignments.lengths
    size = _INDEX_BIN * (sum(lengths.values()) // (_INDEX_BIN * _STRETCHES) + 1)
    covered = alignments.may_be_covered()
    stretches = [
        Region(contig, at, min(at + size, end))
        for contig, start, end in _wanted({name: lengths[name] for name in covered}, sites)
        for at in range(start, end, size)
    ]
    draws = hash_ids(pack_ids(map(str, stretches)), seed)
    return [stretches[number] for number in draws.argsort()]


def _wanted(
    lengths: Mapping[str, int], sites: ListedSites | None
) -> Iterable[tuple[str, int, int]]:
    for contig, length in lengths.items():
        for start, end in sites.clusters(contig, _INDEX_BIN) if sites else [(0, length)]:
            yield contig, start, end
