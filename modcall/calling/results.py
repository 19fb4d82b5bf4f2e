"""From the scored reads of every sample to the whole folder. `call` and `merge` both end here."""

import logging
import shutil
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from modcall.calling import folder
from modcall.calling.decoys import ByBase, write_decoys
from modcall.calling.evidence import EVIDENCE
from modcall.calling.findings import describe_results
from modcall.calling.finishing import finish
from modcall.calling.plan import Plan
from modcall.calling.report import describe_sample, write_experiment_report
from modcall.calling.sharing import paired_decoys, pool_samples
from modcall.errors import ModcallError
from modcall.pipeline.experiment import map_members
from modcall.pipeline.shards import Shard
from modcall.pipeline.stage import Stage
from modcall.pipeline.summary import Summary
from modcall.reads import reasons

log = logging.getLogger(__name__)

Record = dict[str, Any]

_DECOY_PARTNERS = 8
"""A sample's decoys are paired with those of this many others, at most."""


class ScoredSample(NamedTuple):
    """A sample whose reads are all scored."""

    run: Record
    """What `run.json` says of it so far."""
    plan: Plan
    shards: Sequence[Shard]
    control: Sequence[Shard] | None
    decoys: ByBase
    stage: Stage


def check_not_empty(runs: Sequence[Record]) -> None:
    """Raise if no read of any sample was called."""
    Summary(Path(), max(runs, key=lambda run: run["reads"]["called"])).check_not_empty()


def finish_samples(samples: Sequence[ScoredSample], stage: Stage, cores: int) -> list[Record]:
    """Write each sample's results but `run.json`, and return what that is to hold.

    An unmodified control says more of a position's error than other samples do, and replaces them.
    """
    pooled = None
    if len(samples) > 1 and samples[0].control is None:
        evidence = [[s for s in one.shards if EVIDENCE in s.spans] for one in samples]
        pooled = pool_samples(samples[0].plan, evidence, stage, cores)

    def finish_one(number: int, processes: int) -> Record:
        run, plan, shards, control, decoys, own = samples[number]
        write_decoys(decoys, own.result(folder.DECOYS))
        if pooled:
            partners = [*samples[number:], *samples[:number]][: 1 + _DECOY_PARTNERS]
            decoys = paired_decoys([one.decoys for one in partners], 0)
        others = pooled[number] if pooled else None
        return finish(run, plan, shards, control, others, decoys, own, processes)

    return map_members(finish_one, len(samples), cores, "Finishing samples")


def write_records(runs: Sequence[Record], stage: Stage) -> Summary:
    """Write each `run.json`, and for an experiment the files beside its samples' folders."""
    stages = [*stage.inner.values()] or [stage]
    summaries = []
    for run, own in zip(runs, stages, strict=True):
        folder.write_json(own.result(folder.RUN), run)
        summaries.append(Summary(own.output, run, details=describe_results(run)))
    if not stage.inner:
        return summaries[0]
    for name in (folder.TABLE, folder.FOLDS):
        for own in stages if stage.result(name).exists() else ():
            shutil.copyfile(stage.result(name), own.result(name))
    record = _describe_experiment(runs)
    write_experiment_report(stage.result(folder.REPORT), runs)
    folder.write_json(stage.result(folder.EXPERIMENT), record)
    lines = [f"{run['experiment']['sample']}: {describe_sample(run)}" for run in runs]
    samples = dict(zip(stage.inner, summaries, strict=True))
    return Summary(stage.output, record, details=lines, samples=samples)


def conclude(summary: Summary, *, is_part: bool = False) -> None:
    """Report on a run whose results were kept, and raise if a sample of a sheet failed.

    A group of a tag may be a few stray reads, so it only gets a warning.
    """
    summary.conclude(is_part=is_part)
    failed = []
    for name, sample in summary.samples.items():
        try:
            sample.check_not_empty()
            sample.check_failures()
        except ModcallError as error:
            failed.append(f"in {name}, {str(error).splitlines()[0]}")
    if failed and not (is_part or summary.run["group_by"]):
        raise ModcallError("\n".join([*failed, f"The other samples are in {summary.folder}"]))
    for problem in failed:
        log.warning("warning: %s", problem)


def _describe_experiment(runs: Sequence[Record]) -> Record:
    """`experiment.json`. Samples may share signal files, so only aligned reads are counted."""
    skipped = sum((Counter(run["reads"]["skipped"]) for run in runs), Counter[str]())
    del skipped[reasons.NOT_ALIGNED], skipped[reasons.OUTSIDE_REGIONS]
    called = sum(run["reads"]["called"] for run in runs)
    total, by_reason = called + skipped.total(), dict(skipped.most_common())
    return {
        "format_version": folder.EXPERIMENT_VERSION,
        "group_by": runs[0]["experiment"]["group_by"],
        "samples": [
            {"name": run["experiment"]["sample"], "condition": run["experiment"]["condition"]}
            for run in runs
        ],
        "reads": {"total": total, "called": called, "skipped": by_reason},
        "damaged_files": {path: why for run in runs for path, why in run["damaged_files"].items()},
    }
