"""Calling every read of a run, on all cores."""

import logging
import shutil
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Literal, get_args

from modcall.calling import folder
from modcall.calling.control import score_control
from modcall.calling.decoys import ByBase, checksum, no_decoys, run_decoys
from modcall.calling.evidence import EvidenceJob
from modcall.calling.plan import Plan, Prior
from modcall.calling.record import describe_tables
from modcall.calling.results import (
    ScoredSample,
    check_not_empty,
    conclude,
    finish_samples,
    write_records,
)
from modcall.calling.tables import HeldOutEngine, choose_tables
from modcall.chemistry.modifications import Modification
from modcall.engines.adaptation import Adaptation, adapt
from modcall.engines.base import Engine
from modcall.engines.native import NativeEngine
from modcall.errors import UsageError
from modcall.formats.modbam_writing import output_header
from modcall.pipeline.disk import DiskRates, estimate_disk, require_disk
from modcall.pipeline.experiment import Sources, mixed_samples
from modcall.pipeline.record import describe_inputs
from modcall.pipeline.runner import BATCH_BASES, account
from modcall.pipeline.stage import staged_folder
from modcall.pipeline.summary import Summary
from modcall.predict.choice import Model, model_files, starting_table
from modcall.reads.inputs import PathName, optional_path, several
from modcall.reads.readset import ReadSet
from modcall.tables.table import KmerTable
from modcall.workers import map_meanwhile, return_freed_memory

log = logging.getLogger(__name__)

_BYTES_FOR_A_CALL, _BYTES_FOR_A_SAM_CHARACTER = 16, 0.4
"""At the peak of a run. `benchmarks/scaling.py` prints the estimate beside the true figure."""

_SIGNALALIGN_BATCH_BASES = 20_000
_SIGNALALIGN_PROGRAMS = ("kmerEventAlign", "signalMachine")


def call(
    *,
    reads: PathName | Sequence[PathName] = (),
    sample_sheet: PathName | None = None,
    group_by: str | None = None,
    mods: str | Sequence[str] = (),
    model: Model = None,
    de_novo: bool = False,
    learn: bool = True,
    prior: Prior = "learned",
    engine: Literal["native", "signalalign"] | Engine = "native",
    signalalign_dir: PathName | None = None,
    threshold: float = 0.7,
    seed: int = 0,
    threads: int | None = None,
    strict: bool = False,
    allow_empty: bool = False,
    output: PathName | None = None,
    force: bool = False,
    **inputs: Any,
) -> Summary:
    """Do what `modcall call` does; the arguments are named after its options.

    The other inputs are `reference`, `bam`, `fastq`, `sites`, `motifs`, `regions`, `read_list`,
    `chemistry` and `min_mapq`; a control has `control_reads`, `control_bam`, `control_fastq` and
    `control_read_list`. `model` may also be a table, and `engine` any object that follows `Engine`
    for that table. Raises `ModcallError` if no read is called, and after writing the results if
    most fail; `allow_empty` leaves both judgements to `merge`. With `sample_sheet` or `group_by`,
    the summary's `samples` has a summary for each sample.
    """
    _check_options(prior, engine, signalalign_dir, threshold, inputs.get("control_reads"))
    sources = Sources(reads=reads, sample_sheet=sample_sheet, group_by=group_by, **inputs)
    files = model_files(model)
    if engine == "signalalign":
        found = (shutil.which(name, path=signalalign_dir) for name in _SIGNALALIGN_PROGRAMS)
        files = [*files, *map(Path, filter(None, found))]
    staging = partial(staged_folder, optional_path(output), "calls", folder.NAMES, force=force)
    options = mods, model, de_novo, learn, prior, engine, threshold, seed
    with (
        sources.open(
            staging, "call", options, files=files, threads=threads, strict=strict
        ) as experiment,
        ExitStack() as adapted,
    ):
        stage, pooled, control = experiment.stage, experiment.pooled, experiment.control
        members, stages = experiment.samples, experiment.stages()
        mixed = [[] if group_by else mixed_samples(member.reads) for member in members]
        start = starting_table(pooled.chemistry, several(mods), model, de_novo)
        require_disk(stage, disk_needed(pooled, start.modifications))
        adaptation = Adaptation()
        if engine == "native":
            sites = pooled.targets(start.modifications)
            adaptation = adapt([*filter(None, (pooled, control))], sites, seed)
        adapted.enter_context(adaptation.applied())
        tables = choose_tables(
            pooled,
            control,
            stage,
            mods=several(mods),
            model=model,
            de_novo=de_novo,
            learn=learn and engine == "native",
            compete=engine == "native",
            seed=seed,
        )
        return_freed_memory()
        table, asked = tables.table, tables.table.modifications[: tables.asked]
        targets = replace(tables.targets, neighbours=tables.neighbours)
        make = partial(_make_engine, engine, optional_path(signalalign_dir))
        scorer = HeldOutEngine(tables, make)
        scorer.prepare()

        settings = {
            "engine": engine if isinstance(engine, str) else type(engine).__name__,
            "motifs": [str(motif) for motif in targets.motifs],
            "threshold": threshold,
            "prior": prior,
            "min_mapq": pooled.min_mapq.primary,
            "signal_model": adaptation.describe(),
        }
        if departures := getattr(scorer.main, "departures", None):
            settings["departures"] = departures
        described, digests = describe_tables(tables, model_files(model))
        runs = [
            {
                "format_version": folder.FORMAT_VERSION,
                **describe_inputs(member.reads, sources.control, **digests),
                "experiment": experiment.describe(member),
                "mixed_samples": labels,
                "table": described,
                "learning": tables.learning,
                "settings": settings,
            }
            for member, labels in zip(members, mixed, strict=True)
        ]
        plans = [
            Plan.of(run, output_header(member.reads.alignments.header, asked))
            for run, member in zip(runs, members, strict=True)
        ]

        def draw_decoys(number: int) -> ByBase:
            if engine != "native":
                return no_decoys(plans[0])
            reads = members[number].reads
            return run_decoys(plans[0], table, reads, control, targets, seed, len(members))

        cores, is_slow = _worker_count(engine, threads, pooled.threads), engine == "signalalign"
        with map_meanwhile(draw_decoys, len(members), cores, "Scoring decoys") as scored_decoys:
            of_control = (
                score_control(plans[0], scorer, control, targets, stage) if control else None
            )
            by_sample = experiment.map(
                [EvidenceJob(plan, scorer) for plan in plans],
                targets,
                title="Calling",
                processes=cores,
                batch_bases=_SIGNALALIGN_BATCH_BASES if is_slow else BATCH_BASES,
            )
            decoys = scored_decoys()
        samples = []
        for number, (run, shards) in enumerate(zip(runs, by_sample, strict=True)):
            run["checksums"]["decoys"] = checksum(decoys[number])
            run |= account(shards, members[number].reads)
            samples.append(
                ScoredSample(run, plans[number], shards, of_control, decoys[number], stages[number])
            )
        if not allow_empty:
            check_not_empty(runs)
        summary = write_records(finish_samples(samples, stage, pooled.threads), stage)
    conclude(summary, is_part=allow_empty)
    return summary


def disk_needed(reads: ReadSet, mods: Sequence[Modification]) -> float:
    """About how many bytes calling these reads takes, results included."""
    calls_at_a_site = len(mods) / max(len({mod.parent for mod in mods}), 1)
    rates = DiskRates(0, _BYTES_FOR_A_CALL * calls_at_a_site, _BYTES_FOR_A_SAM_CHARACTER)
    return estimate_disk(reads, reads.targets(mods), rates)


def _check_options(
    prior: str,
    engine: object,
    signalalign_dir: object,
    threshold: float,
    control: object,
) -> None:
    if not 0.5 <= threshold <= 1:
        raise UsageError("--threshold must lie between 0.5 and 1")
    if prior not in get_args(Prior):
        raise UsageError(f"unknown prior {prior!r}; choose learned or flat")
    if isinstance(engine, str) and engine not in ("native", "signalalign"):
        raise UsageError(f"unknown engine {engine!r}; choose native or signalalign")
    if signalalign_dir and engine != "signalalign":
        raise UsageError("--signalalign-dir needs --engine signalalign")
    if control and engine != "native":
        raise UsageError("only the native engine uses --control-reads; leave out --engine")


def _make_engine(engine: str | Engine, signalalign_dir: Path | None, table: KmerTable) -> Engine:
    if engine == "signalalign":
        from modcall.engines.signalalign import SignalAlignEngine

        return SignalAlignEngine(table, signalalign_dir)
    return NativeEngine(table) if isinstance(engine, str) else engine


def _worker_count(engine: str | Engine, threads: int | None, cores: int) -> int:
    """signalAlign takes gigabytes for one read, with no known bound, so more must be asked for."""
    if engine == "signalalign" and not threads and cores > 1:
        log.info("Running one signalAlign at a time; raise --threads if each can have 2 GB or more")
        return 1
    return cores
