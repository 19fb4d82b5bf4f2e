"""From one sample's shards of evidence to its folder of results."""

import operator
from collections.abc import Callable, Sequence, Sized
from functools import partial
from typing import Any

import numpy as np
import pysam

from modcall.calling import findings, folder, pileup, reads, sites
from modcall.calling.collecting import Evidence
from modcall.calling.control import CONTROL
from modcall.calling.decoys import ByBase
from modcall.calling.evidence import EVIDENCE, LLR_EDGES
from modcall.calling.modelling import WEIGHED, fit_chains, fit_models
from modcall.calling.plan import Plan
from modcall.calling.report import Counts, write_report
from modcall.calling.sharing import Others
from modcall.files import compress, utf8_name
from modcall.formats.bam_pieces import END_OF_FILE, header_piece
from modcall.model.contexts import CONTEXTS
from modcall.pipeline.outcomes import Outcome
from modcall.pipeline.runner import OUTCOMES, Packed, map_tasks
from modcall.pipeline.shards import Contents, Shard, join, join_sorted
from modcall.pipeline.stage import Stage
from modcall.pipeline.windows import Window, gather, group_bounds
from modcall.workers import map_each

_LONGEST_IN_BAI = 2**29 - 1
_DEPTHS, _SEPARATIONS = "depths", "separations"
_DEEPEST = 2000


def finish(
    record: dict[str, Any],
    plan: Plan,
    shards: Sequence[Shard],
    control: Sequence[Shard] | None,
    others: Others | None,
    decoys: ByBase,
    stage: Stage,
    processes: int,
) -> dict[str, Any]:
    """Write every result but `run.json`, and return `record` with what that says of them."""

    def run(name: str, work: Callable[[int], Packed], items: Sized) -> list[Shard]:
        return map_tasks(work, range(len(items)), stage.folder(name.lower()), processes, name)

    sample = [shard for shard in shards if EVIDENCE in shard.spans]
    evidence = Evidence(plan, sample, control or [], decoys)
    models, windows = fit_models(evidence, processes), evidence.windows
    weighed = run(
        "Preparing",
        lambda n: ({}, {WEIGHED: np.zeros(sample[n].summary["sites"], plan.weighed_dtype)}),
        sample,
    )
    informed, site_models = others.inform(evidence, models) if others else (evidence, models)

    def weigh(number: int) -> Packed:
        summary, contents = sites.weigh_sites(informed, windows[number], site_models, weighed)
        return summary, {**contents, **_survey(evidence, windows[number])}

    by_site = run("Weighing sites", weigh, windows)
    chains = fit_chains(evidence, models, weighed, processes)
    by_read = run(
        "Weighing reads",
        lambda n: reads.write_reads(plan, sample[n], weighed[n], models, chains),
        sample,
    )
    counted = run(
        "Counting calls",
        lambda n: pileup.count_calls(evidence, windows[n], by_site[n], by_read),
        windows,
    )
    cells = findings.gather_cells(plan, models, [*by_site, *by_read])
    stage.result(folder.GROUPS).write_bytes(fractions := findings.format_fractions(plan, cells))
    files = [
        (folder.CALLS, _header(reads.CALL_COLUMNS), by_read, reads.CALLS, b""),
        (folder.READS, _header(Outcome._fields), shards, OUTCOMES, b""),
        (folder.FRACTIONS, _header(sites.SITE_COLUMNS), by_site, sites.ROWS, b""),
        (folder.SITES, b"", counted, pileup.PILEUP, b""),
        (folder.SEPARATIONS, b"", by_site, _SEPARATIONS, b""),
        (folder.BAM, header_piece(plan.header), by_read, reads.RECORDS, END_OF_FILE),
        *[(folder.EVIDENCE, compress(b""), by_read, EVIDENCE, b"")] * plan.is_part,
        *[(folder.CONTROL, b"", evidence.control, CONTROL, b"")]
        * (plan.is_part and control is not None),
    ]
    joins = [
        partial(join, parts, array, stage.result(name), head, tail)
        for name, head, parts, array, tail in files
    ]
    segments = stage.result(folder.SEGMENTS)
    joins.append(partial(join_sorted, by_read, reads.SEGMENTS, reads.SEGMENT_KEYS, segments))
    map_each(operator.call, joins, processes, "Joining")
    index_bam(stage, plan.header, processes)

    total, called = _add(sample, "sites", 0), sum(_add(sample, "scored", [0] * 4))
    statuses = _add(by_site, "statuses", [[0] * 4] * len(plan.modifications))
    record = record | {
        "read_sites": {"total": total, "called": called, "no_call": total - called},
        "calls": dict(zip(reads.CALL_NAMES, _add(by_read, "calls", [0] * 3), strict=True)),
        "site_rows": _add(counted, "rows", 0),
        "segments": _add(by_read, "segments", 0),
        "null": findings.describe_nulls(models),
        "control": None
        if control is None
        else {
            "sites": _add(by_site, "with_control", 0),
            "looks_modified": any(model.control_is_modified for model in models.values()),
        },
        "sample": findings.judge_sample(plan, models, cells, statuses),
    }
    ratios = _add(sample, "ratios", np.zeros((len(plan.modifications), len(LLR_EDGES) - 1), int))
    depths = sum((shard.array(_DEPTHS, np.int64) for shard in by_site), np.zeros(_DEEPEST + 1, int))
    counts = Counts(np.array(ratios), depths, fractions)
    write_report(stage.result(folder.REPORT), record, plan, decoys, counts)
    return record


def _survey(evidence: Evidence, window: Window) -> Contents:
    """The number of the window's sites with each depth, and its piece of `separations.bin`."""
    own = window._replace(shards=[n for n in window.shards if n < len(evidence.sample)])
    gathered = gather(own, evidence.sample)
    bounds = group_bounds(gathered.keys)[: len(gathered.keys) + 1]
    rows = gathered.take(evidence.sample, EVIDENCE, f"V{evidence.plan.dtype.itemsize}")
    contexts = rows.take(bounds[:-1]).view(evidence.plan.dtype)["context"]
    separations = np.zeros((4, CONTEXTS), np.uint8)
    for base, decoys in evidence.decoys.items():
        separations[base] = decoys.separations
    return {
        _DEPTHS: np.bincount(np.diff(bounds).clip(max=_DEEPEST), minlength=_DEEPEST + 1),
        _SEPARATIONS: (gathered.keys[bounds[:-1]] << 8 | separations.take(contexts)).astype("<i8"),
    }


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
