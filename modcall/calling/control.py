"""The reads of a control. They are scored like the sample's, and only their ratios are kept."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from modcall.calling.evidence import slot_ratios
from modcall.calling.plan import Plan
from modcall.engines.base import Engine
from modcall.errors import ModcallError
from modcall.pipeline.outcomes import Outcome
from modcall.pipeline.runner import LoadedRead, Packed, account, map_reads
from modcall.pipeline.shards import Shard
from modcall.pipeline.stage import Stage
from modcall.pipeline.summary import Summary
from modcall.pipeline.windows import pack_rows
from modcall.reads.readset import ReadSet
from modcall.reads.targets import Targets

log = logging.getLogger(__name__)

CONTROL = "control"
"""The array of a control's shard, with a row of `Plan.control_dtype` for each scored read-site."""


def score_control(
    plan: Plan, engine: Engine, reads: ReadSet, targets: Targets, stage: Stage
) -> list[Shard]:
    shards = map_reads(
        _ControlJob(plan, engine), reads, targets, stage.folder("control evidence"), title="Control"
    )
    summary = Summary(stage.output, account(shards, reads))
    if not (summary.reads_called or plan.is_part):
        raise ModcallError(
            f"no read of the control {reads.inputs.name} could be scored at the sites; give a "
            f"control that covers them, or leave it out\n{summary}"
        )
    log.info("Control: scored %s reads", f"{summary.reads_called:,}")
    return [shard for shard in shards if CONTROL in shard.spans]


def pack_control(rows: NDArray[Any]) -> Packed:
    if not len(rows):
        return {}, {}
    return pack_rows(rows["key"], CONTROL, rows)


class _ControlJob:
    def __init__(self, plan: Plan, engine: Engine) -> None:
        self._plan, self._engine = plan, engine

    def process(self, loaded: LoadedRead, outcome: Outcome) -> tuple[NDArray[Any], Outcome]:
        plan, (_, _, read, candidates) = self._plan, loaded
        llr = self._engine.score(read, candidates).llr
        is_scored = candidates.wanted & ~np.isnan(llr[:, 0])
        index = candidates.index[is_scored]
        rows = np.empty(len(index), plan.control_dtype)
        rows["key"] = plan.coordinates.keys(
            plan.header.get_tid(read.contig), read.positions[index], read.is_reverse
        )
        rows["llr"] = slot_ratios(plan, llr[is_scored], read.bases[index])
        return rows, outcome

    def pack(self, results: Sequence[NDArray[Any]]) -> Packed:
        return pack_control(np.concatenate(results))
