"""Joining scans made region by region. Their evidence is joined, and tested afresh as a whole."""

import gzip
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from modcall.chemistry.pores import get_chemistry
from modcall.errors import ModcallError
from modcall.files import open_text
from modcall.pipeline.outcomes import Outcome
from modcall.pipeline.record import combine_runs
from modcall.pipeline.runner import OUTCOMES, pack_outcomes
from modcall.pipeline.shards import Shard
from modcall.pipeline.stage import Stage, fingerprint, staged_folder
from modcall.pipeline.summary import Summary
from modcall.reads.inputs import PathName, optional_path
from modcall.reads.read import Read
from modcall.reads.regions import parse_region
from modcall.scanning.evidence import Genome, Runs, Spans
from modcall.scanning.folder import FORMAT_VERSION, File, label, read_genome, read_shards
from modcall.scanning.pileup import ScanEvidence
from modcall.scanning.pool import join_pools, read_pool
from modcall.scanning.run import conclude, with_reads, write_results
from modcall.workers import available_cores


def merge_scans(
    parts: Sequence[PathName],
    *,
    output: PathName | None = None,
    threads: int | None = None,
    force: bool = False,
) -> Summary:
    """Do what `modcall merge` does with scans. The parts may differ only in their regions."""
    folders = [Path(part) for part in parts]
    runs = [_read_run(folder) for folder in folders]
    genome = read_genome(folders[0] / File.EVIDENCE)
    run = combine_runs(folders, runs, genome.lengths)
    run["format_version"] = FORMAT_VERSION
    inputs, job = [folder / File.RECORD for folder in folders], fingerprint(folders, "merge")
    with staged_folder(
        optional_path(output), "scan", [*File], force=force, inputs=inputs, job=job
    ) as stage:
        spans = {folder: _spans(one, genome) for folder, one in zip(folders, runs, strict=True)}
        shards = {"sample": list[list[Shard]](), "control": []}
        for side in ("sample", "control")[: 1 + ("control" in run)]:
            records = [one["control"] if side == "control" else one for one in runs]
            facts = {
                "replicates": records[0].get("replicates", 1),
                "signal_reads": records[0].get("signal_reads", run["inputs"]["signal_reads"]),
                "damaged_files": dict(
                    sorted(pair for one in records for pair in one["damaged_files"].items())
                ),
            }
            for replicate in range(facts["replicates"]):
                shards[side].append(
                    _join(spans, _spans(run, genome), genome, label(side, replicate), stage)
                )
            run = with_reads(run, side, facts, shards[side], stage, allow_empty=False)
        evidence = ScanEvidence(get_chemistry(run["table"]["chemistry"]), genome, *shards.values())
        pool = list[Read]()
        for folder in folders:
            for shard in read_shards(folder / File.EVIDENCE, "pool", stage.path / "part"):
                pool = join_pools(pool, read_pool(shard))
        run = write_results(run, evidence, pool.copy, stage, threads or available_cores())
    return conclude(run, stage.output)


def _read_run(folder: Path) -> dict[str, Any]:
    try:
        with open_text(folder / File.RECORD) as text:
            run = json.load(text)
        is_scan, version, regions = run["command"] == "scan", run["format_version"], run["regions"]
    except (ModcallError, ValueError, KeyError, TypeError):
        is_scan = False
    if not is_scan:
        raise ModcallError(f"{folder} is not a finished result of modcall scan; merge only scans")
    if version not in range(1, FORMAT_VERSION + 1):
        raise ModcallError(f"{folder} has format version {version}; upgrade modcall to read it")
    if not regions:
        raise ModcallError(f"{folder} covers the whole reference already; use it as it is")
    return run


def _spans(run: dict[str, Any], genome: Genome) -> Spans:
    return genome.spans(parse_region(text, genome.lengths) for text in run["regions"])


def _join(
    parts: dict[Path, Spans], whole: Spans, genome: Genome, name: str, stage: Stage
) -> list[Shard]:
    """Each base comes from the part that holds it, and each read from the one that it starts in."""
    shards, strays = list[Shard](), set[Outcome]()
    for folder, spans in parts.items():
        for shard in read_shards(folder / File.EVIDENCE, name, stage.path / "part"):
            reads = [*map(Outcome.parse, _lines(shard))]
            starts = [
                genome.point(read.contig, read.start) if read.contig in genome.lengths else -1
                for read in reads
            ]
            is_own, is_held = (one.holds(np.array(starts, np.int64)) for one in (spans, whole))
            outside = {read for read, held in zip(reads, is_held, strict=True) if not held} - strays
            strays |= outside
            kept = [read for read, own in zip(reads, is_own, strict=True) if own or read in outside]
            summary, contents = pack_outcomes(kept)
            if "span" in shard.summary:
                span, bases = Runs.load(shard, spans).pack()
                summary, contents = summary | span, {**contents, **bases}
            shards.append(Shard.write(stage.folder(name) / str(len(shards)), summary, contents))
    return shards


def _lines(shard: Shard) -> list[str]:
    return [f"{line}\n" for line in gzip.decompress(shard.read(OUTCOMES)).decode().split("\n")[:-1]]
