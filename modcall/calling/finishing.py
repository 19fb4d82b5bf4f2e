"""From shards of evidence to a folder of results. `call` and `merge` both end here."""

import operator
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pysam

from modcall.calling import folder, reads, sites
from modcall.calling.evidence import EVIDENCE
from modcall.calling.findings import judge_sample
from modcall.calling.plan import Plan
from modcall.calling.rates import add_read_priors, learn_rates
from modcall.files import compress, utf8_name
from modcall.formats.bam_pieces import END_OF_FILE, header_piece
from modcall.pipeline.outcomes import Outcome
from modcall.pipeline.runner import OUTCOMES, map_tasks
from modcall.pipeline.shards import Shard, join, join_sorted
from modcall.pipeline.stage import Stage
from modcall.pipeline.windows import Window, plan_windows
from modcall.workers import map_each

_WINDOW_ROWS, _MOST_WINDOW_ROWS = 100_000, 1_000_000
_LONGEST_IN_BAI = 2**29 - 1
_ROWS_PER_SHARD = 2000  # for which it is worth opening one


def finish(plan: Plan, shards: Sequence[Shard], stage: Stage, processes: int) -> dict[str, Any]:
    """Write every result but `run.json`, and return what that says of them."""
    evidence = [shard for shard in shards if EVIDENCE in shard.spans]
    rates = learn_rates(plan, evidence, processes)
    priors = map_tasks(
        lambda shard: add_read_priors(plan, shard, rates),
        *(evidence, stage.folder("priors"), processes, "Weighing reads"),
    )
    by_site = map_tasks(
        lambda window: sites.call_sites(plan, window, evidence, priors, rates),
        *(_windows(evidence), stage.folder("sites"), processes, "Weighing sites"),
    )
    by_read = map_tasks(
        lambda n: reads.write_reads(plan, evidence[n], priors[n], rates),
        *(range(len(evidence)), stage.folder("reads"), processes, "Writing"),
    )
    files = [
        (folder.CALLS, _header(reads.CALL_COLUMNS), by_read, reads.CALLS, b""),
        (folder.READS, _header(Outcome._fields), shards, OUTCOMES, b""),
        (folder.FRACTIONS, _header(sites.SITE_COLUMNS), by_site, sites.FRACTIONS, b""),
        (folder.SITES, b"", by_site, sites.PILEUP, b""),
        (folder.BAM, header_piece(plan.header), by_read, reads.RECORDS, END_OF_FILE),
        *[(folder.EVIDENCE, compress(b""), by_read, EVIDENCE, b"")] * plan.is_part,
    ]
    joins = [
        partial(join, parts, array, stage.result(name), head, tail)
        for name, head, parts, array, tail in files
    ]
    segments = stage.result(folder.SEGMENTS)
    joins.append(partial(join_sorted, by_read, reads.SEGMENTS, reads.SEGMENT_KEYS, segments))
    map_each(operator.call, joins, processes, "Joining")
    index_bam(stage, plan.header, processes)

    total, called = _add(evidence, "sites", 0), sum(_add(evidence, "scored", [0] * 4))
    statuses = _add(by_site, "statuses", [[0] * 4] * len(plan.modifications))
    return {
        "read_sites": {"total": total, "called": called, "no_call": total - called},
        "calls": dict(zip(reads.CALL_NAMES, _add(by_read, "calls", [0] * 3), strict=True)),
        "site_rows": _add(by_site, "rows", 0),
        "segments": _add(by_read, "segments", 0),
        "sample": judge_sample(plan, rates.populations, statuses),
    }


def _windows(shards: Sequence[Shard]) -> list[Window]:
    """Small ones are the quickest, unless coverage is so deep that each draws on many shards."""
    largest = plan_windows(shards, _MOST_WINDOW_ROWS)
    rows = _ROWS_PER_SHARD * sum(len(window.shards) for window in largest) // max(len(largest), 1)
    return largest if rows >= _MOST_WINDOW_ROWS else plan_windows(shards, max(rows, _WINDOW_ROWS))


def _header(columns: Sequence[str]) -> bytes:
    return compress("\t".join(columns).encode() + b"\n")


def _add(shards: Sequence[Shard], key: str, zero: Any) -> Any:
    return np.sum([zero, *(shard.summary[key] for shard in shards)], axis=0).tolist()


def index_bam(stage: Stage, header: pysam.AlignmentHeader, threads: int) -> None:
    kind = "csi" if max(header.lengths) > _LONGEST_IN_BAI else "bai"
    files = stage.result(folder.BAM), stage.result(f"{folder.BAM}.{kind}")
    try:
        with utf8_name(stage.path) as home:
            pysam.index(f"--{kind}", "-@", str(threads - 1), *(f"{home}/{f.name}" for f in files))
    except pysam.SamtoolsError as error:
        raise OSError(str(error.value).strip()) from error
