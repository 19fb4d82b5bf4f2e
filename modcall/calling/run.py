"""Calling every read of a run, on all cores."""

import logging
import shutil
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Literal, get_args

from modcall.calling import folder as results
from modcall.calling.control import open_control, score_control
from modcall.calling.decoys import checksum, no_decoys, run_decoys
from modcall.calling.evidence import EvidenceJob
from modcall.calling.findings import describe_results
from modcall.calling.finishing import finish
from modcall.calling.plan import Plan, Prior
from modcall.calling.record import describe_run
from modcall.calling.tables import HeldOutEngine, choose_tables
from modcall.engines.base import Engine
from modcall.engines.native import NativeEngine
from modcall.errors import UsageError
from modcall.formats.modbam_writing import output_header
from modcall.pipeline.runner import BATCH_BASES, account, map_reads
from modcall.pipeline.stage import fingerprint, staged_folder
from modcall.pipeline.summary import Summary
from modcall.predict.choice import Model, model_files
from modcall.reads.inputs import PathName, optional_path, several
from modcall.reads.readset import ReadSet
from modcall.reads.samples import Samples
from modcall.tables.table import KmerTable

log = logging.getLogger(__name__)

_SIGNALALIGN_BATCH_BASES = 20_000
_SIGNALALIGN_PROGRAMS = ("kmerEventAlign", "signalMachine")


def call(
    *,
    reads: PathName | Sequence[PathName],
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
    most fail; `allow_empty` leaves both judgements to `merge`.
    """
    _check_options(reads, prior, engine, signalalign_dir, threshold, inputs.get("control_reads"))
    samples = Samples(reads=reads, **inputs)
    assert samples.sample
    paths = samples.paths + model_files(model)
    if engine == "signalalign":
        found = (shutil.which(name, path=signalalign_dir) for name in _SIGNALALIGN_PROGRAMS)
        paths += map(Path, filter(None, found))
    settings = mods, model, de_novo, learn, prior, engine, threshold, seed
    job = fingerprint(paths, "call", samples.sample, samples.control, *settings)
    with (
        staged_folder(
            optional_path(output), "calls", results.NAMES, force=force, inputs=paths, job=job
        ) as stage,
        ReadSet(
            samples.sample, threads=threads, strict=strict, folder=stage.folder("inputs")
        ) as sample,
        open_control(samples.control, sample, stage.folder("control")) as unmodified,
    ):
        tables = choose_tables(
            sample,
            unmodified,
            stage,
            mods=several(mods),
            model=model,
            de_novo=de_novo,
            learn=learn and engine == "native",
            compete=engine == "native",
            seed=seed,
        )
        table, asked = tables.table, tables.table.modifications[: tables.asked]
        targets = replace(tables.targets, neighbours=tables.neighbours)
        make = partial(_make_engine, engine, optional_path(signalalign_dir))
        scorer = HeldOutEngine(tables, make)
        scorer.prepare()

        run = describe_run(sample, samples.control, tables, model_files(model))
        run["learning"] = tables.learning
        run["settings"] = {
            "engine": engine if isinstance(engine, str) else type(engine).__name__,
            "motifs": [str(motif) for motif in targets.motifs],
            "threshold": threshold,
            "prior": prior,
            "min_mapq": sample.min_mapq.primary,
        }
        if departures := getattr(scorer.main, "departures", None):
            run["settings"]["departures"] = departures
        plan = Plan.of(run, output_header(sample.alignments.header, asked))
        decoys = (
            run_decoys(plan, table, sample, unmodified, targets, seed)
            if engine == "native"
            else no_decoys(plan)
        )
        run["checksums"]["decoys"] = checksum(decoys)
        control = score_control(plan, scorer, unmodified, targets, stage) if unmodified else None
        shards = map_reads(
            EvidenceJob(plan, scorer),
            sample,
            targets,
            stage.folder("evidence"),
            title="Calling",
            processes=_worker_count(engine, threads, sample.threads),
            batch_bases=_SIGNALALIGN_BATCH_BASES if engine == "signalalign" else BATCH_BASES,
        )
        run |= account(shards, sample)
        if not allow_empty:
            Summary(stage.output, run).check_not_empty()
        run |= finish(plan, shards, control, decoys, stage, sample.threads)
        results.write_run(stage, run)
    summary = Summary(stage.output, run, details=describe_results(run))
    summary.conclude(is_part=allow_empty)
    return summary


def _check_options(
    reads: object,
    prior: str,
    engine: object,
    signalalign_dir: object,
    threshold: float,
    control: object,
) -> None:
    if not reads:
        raise UsageError("give the signal files with --reads")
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
