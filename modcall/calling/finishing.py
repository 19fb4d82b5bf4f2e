"""From one sample's shards of evidence to its folder of results."""

import operator
import pickle
import shutil
from collections.abc import Callable, Sequence, Sized
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pysam

from modcall.calling import findings, folder, pileup, reads, sites
from modcall.calling.collecting import Evidence
from modcall.calling.control import CONTROL
from modcall.calling.decoys import ByBase
from modcall.calling.evidence import EVIDENCE, LLR_EDGES
from modcall.calling.modelling import WEIGHED, Models, fit_chains, fit_models
from modcall.calling.plan import Plan
from modcall.calling.report import Counts, write_report
from modcall.calling.sharing import Others
from modcall.calling.tags import STORED_RECORDS
from modcall.files import compress, kept, utf8_name
from modcall.formats.bam_pieces import END_OF_FILE, header_piece
from modcall.pipeline.blocks import blank_fields
from modcall.pipeline.outcomes import Outcome
from modcall.pipeline.runner import OUTCOMES, Packed, map_tasks
from modcall.pipeline.shards import Discardable, Shard, join, join_sorted
from modcall.pipeline.stage import Stage
from modcall.pipeline.windows import Scattered, pack_beside, read_rows
from modcall.workers import map_each

_LONGEST_IN_BAI = 2**29 - 1
_JOINED = (
    reads.CALLS,
    reads.RECORDS,
    sites.ROWS,
    pileup.PILEUP,
    sites.SEPARATIONS,
    EVIDENCE,
    CONTROL,
)
"""The large arrays that are pieces of results."""

_UNCOUNTED = ("llr", "position", "ordinal")
"""The fields of the evidence that counting the calls does not read."""

Value = TypeVar("Value")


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
    sample = [shard for shard in shards if EVIDENCE in shard.spans]
    evidence = Evidence(plan, sample, control or [], decoys)
    steps = _Steps(evidence, stage, processes)
    has_control = control is not None
    finished = _checkpoint(
        stage.path / "record", lambda: _write_results(record, shards, has_control, others, steps)
    )
    shutil.rmtree(steps.home)
    return finished


def _checkpoint(path: Path, make: Callable[[], Value]) -> Value:
    """What `make` returns, or returned before the run was stopped."""
    kept(path, lambda unfinished: unfinished.write_bytes(pickle.dumps(make())))
    return pickle.loads(path.read_bytes())


def _write_results(
    record: dict[str, Any],
    shards: Sequence[Shard],
    has_control: bool,
    others: Others | None,
    steps: "_Steps",
) -> dict[str, Any]:
    evidence, stage, processes = steps.evidence, steps.stage, steps.processes
    plan, sample = evidence.plan, evidence.sample
    models = _checkpoint(steps.home / "models", lambda: fit_models(evidence, processes))
    by_site = steps.weigh_sites(
        *(others.inform(evidence, models) if others else (evidence, models))
    )
    kept_control = steps.keep_control() if plan.is_part else []
    if not record.get("experiment"):  # or the other samples need the control too
        for shard in evidence.control:
            shard.discard(CONTROL)
    by_read = steps.weigh_reads(models, by_site)
    counted = steps.count_calls(by_site, by_read)

    cells = findings.gather_cells(plan, models, [*by_site, *by_read])
    stage.result(folder.GROUPS).write_bytes(fractions := findings.format_fractions(plan, cells))
    files = [
        (folder.CALLS, _header(reads.CALL_COLUMNS), by_read, reads.CALLS),
        (folder.READS, _header(Outcome._fields), shards, OUTCOMES),
        (folder.FRACTIONS, _header(sites.SITE_COLUMNS), by_site, sites.ROWS),
        (folder.SITES, b"", counted, pileup.PILEUP),
        (folder.SEPARATIONS, b"", by_site, sites.SEPARATIONS),
        *[(folder.EVIDENCE, compress(b""), by_read, EVIDENCE)] * plan.is_part,
        *[(folder.CONTROL, compress(b""), kept_control, CONTROL)] * (plan.is_part and has_control),
    ]
    joins = [
        partial(join, parts, array, stage.result(name), head) for name, head, parts, array in files
    ]
    segments = stage.result(folder.SEGMENTS)
    joins.append(partial(join_sorted, by_read, reads.SEGMENTS, reads.SEGMENT_KEYS, segments))
    bam = partial(_join_bam, by_read, plan.header, stage, processes)
    map_each(operator.call, [bam, *joins], processes, "Joining")

    total, called = _add(sample, "sites", 0), sum(_add(sample, "scored", [0] * 4))
    statuses = _add(by_site, "statuses", [[0] * 4] * len(plan.modifications))
    record = record | {
        "read_sites": {"total": total, "called": called, "no_call": total - called},
        "calls": dict(zip(reads.CALL_NAMES, _add(by_read, "calls", [0] * 3), strict=True)),
        "site_rows": _add(counted, "rows", 0),
        "segments": _add(by_read, "segments", 0),
        "null": findings.describe_nulls(models),
        "control": None
        if not has_control
        else {
            "sites": _add(by_site, "with_control", 0),
            "looks_modified": any(model.control_is_modified for model in models.values()),
        },
        "sample": findings.judge_sample(plan, models, cells, statuses),
    }
    ratios = _add(sample, "ratios", np.zeros((len(plan.modifications), len(LLR_EDGES) - 1), int))
    depths = np.zeros(sites.DEEPEST + 1, int)
    for shard in by_site:
        depths += shard.array(sites.DEPTHS, np.int64)
    counts = Counts(np.array(ratios), depths, fractions)
    write_report(stage.result(folder.REPORT), record, plan, evidence.decoys, counts)
    return record


@dataclass(frozen=True)
class _Steps:
    """Each leaves a checkpoint, and then discards what no later step reads. So the disk never
    holds much more than the results will."""

    evidence: Evidence
    stage: Stage
    processes: int

    @property
    def home(self) -> Path:
        return self.stage.folder("finishing")

    def weigh_sites(self, informed: Evidence, models: Models) -> list[Shard]:
        windows = self.evidence.windows
        return self._run(
            "Weighing sites", lambda n: sites.weigh_sites(informed, windows[n], models), windows
        )

    def keep_control(self) -> list[Shard]:
        """The pieces of a part's `control.bin.gz`."""
        control, dtype = self.evidence.control, self.evidence.plan.control_dtype

        def pack(number: int) -> Packed:
            return {}, {CONTROL: compress(read_rows(control[number], CONTROL, dtype).tobytes())}

        return self._run("Keeping the control", pack, control)

    def weigh_reads(self, models: Models, by_site: Sequence[Shard]) -> list[Shard]:
        plan, sample = self.evidence.plan, self.evidence.sample
        weighed = Scattered(sample, by_site, WEIGHED, plan.weighed_dtype)
        chains = _checkpoint(
            self.home / "chains", lambda: fit_chains(self.evidence, models, weighed, self.processes)
        )

        def weigh(number: int) -> Packed:
            shard, own = sample[number], weighed.of_shard(number)
            summary, contents = reads.write_reads(plan, shard, own, models, chains)
            verdicts = pack_beside(shard, np.asarray(contents[reads.VERDICTS]))
            return summary, {**contents, reads.VERDICTS: verdicts}

        def clear_up(number: int) -> None:
            weighed.discard(number)
            (shard := sample[number]).discard(STORED_RECORDS)
            shard.replace(EVIDENCE, blank_fields(shard.read(EVIDENCE), plan.dtype, _UNCOUNTED))

        return self._run("Weighing reads", weigh, sample, clear_up)

    def count_calls(self, by_site: Sequence[Shard], by_read: Sequence[Shard]) -> list[Shard]:
        evidence, windows = self.evidence, self.evidence.windows
        counted = self._run(
            "Counting calls",
            lambda n: pileup.count_calls(evidence, windows[n], by_site[n], by_read),
            windows,
        )
        for shard in by_read:
            shard.discard(reads.VERDICTS)
        return counted

    def _run(
        self, title: str, work: Callable[[int], Packed], items: Sized, *clear_up: Any
    ) -> list[Shard]:
        def run(number: int) -> Packed:
            summary, contents = work(number)
            return summary, {
                name: Discardable(data) if name in _JOINED else data
                for name, data in contents.items()
            }

        (home := self.home / title.lower()).mkdir(exist_ok=True)
        return map_tasks(run, range(len(items)), home, self.processes, title, *clear_up)


def _header(columns: Sequence[str]) -> bytes:
    return compress("\t".join(columns).encode() + b"\n")


def _add(shards: Sequence[Shard], key: str, zero: Any) -> Any:
    return np.sum([zero, *(shard.summary[key] for shard in shards)], axis=0).tolist()


def _join_bam(
    by_read: Sequence[Shard], header: pysam.AlignmentHeader, stage: Stage, threads: int
) -> None:
    join(by_read, reads.RECORDS, stage.result(folder.BAM), header_piece(header), END_OF_FILE)
    index_bam(stage, header, threads)


def index_bam(stage: Stage, header: pysam.AlignmentHeader, threads: int) -> None:
    kind = "csi" if max(header.lengths) > _LONGEST_IN_BAI else "bai"
    files = stage.result(folder.BAM), stage.result(f"{folder.BAM}.{kind}")
    try:
        with utf8_name(stage.path) as home:
            pysam.index(f"--{kind}", "-@", str(threads - 1), *(f"{home}/{f.name}" for f in files))
    except pysam.SamtoolsError as error:
        raise OSError(str(error.value).strip()) from error
