"""`align`: from input files to signal alignments, in a file or one by one."""

import logging
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal

from modcall.alignment.job import EVENTS, FOOTER, SUMMARY, SUMMARY_HEADER, AlignJob
from modcall.chemistry.pores import Chemistry
from modcall.engines.adaptation import adapt
from modcall.engines.native import NativeEngine
from modcall.engines.results import SignalAlignment
from modcall.errors import ModcallError, ReadSkipped, UsageError
from modcall.files import compress
from modcall.formats import eventalign, parquet
from modcall.pipeline.disk import DiskRates, estimate_disk, require_disk
from modcall.pipeline.experiment import Sources
from modcall.pipeline.runner import account
from modcall.pipeline.shards import join
from modcall.pipeline.stage import staged_files
from modcall.pipeline.summary import Summary
from modcall.predict.choice import Model, model_files, starting_table
from modcall.reads.inputs import Inputs, PathName, optional_path, several
from modcall.reads.readset import ReadSet
from modcall.reads.targets import Targets
from modcall.tables.bundled import canonical_table

log = logging.getLogger(__name__)

_OTHER_COMPRESSION = (".bz2", ".xz", ".zst")
_PARQUET_BATCH, _TEXT_BATCH = 400_000, 50_000
"""The bases in a batch of reads. Text takes some hundred bytes for each, and a batch that is small
enough to reuse the memory of the last one is much faster."""
_PARQUET_ROW_BYTES, _TEXT_ROW_BYTES, _SAMPLE_BYTES, _GZIP_RATIO = 24, 90, 7, 0.3
"""The sizes of the output on real reads, which have about two events for each base."""


def align(
    *,
    mods: str | Sequence[str] = (),
    model: Model = None,
    strict: bool = False,
    **inputs: Any,
) -> Iterator[SignalAlignment]:
    """Yield each read's `SignalAlignment`, in the order of the reference.

    The inputs are named as for `call`; no sites are needed. Given `sites` or `motifs`, those bases
    may be modified. Reads that cannot be aligned are passed over, and counted in a closing message.
    """
    with ReadSet(Inputs(**inputs), strict=strict) as reads:
        engine, targets = _prepare(reads, mods, model)
        aligned = 0
        for read, candidates in reads.iterate(targets):
            try:
                alignment = engine.align(read, candidates)
            except ReadSkipped as reason:
                reads.skipped[str(reason)] += 1
            else:
                aligned += 1
                yield alignment
        why = "".join(f"\n  {n:,} skipped: {reason}" for reason, n in reads.skipped.most_common())
        if not aligned:
            raise ModcallError(f"no read of {reads.inputs.name} could be aligned{why}")
        log.info("Aligned %d reads%s", aligned, why)


def write_alignments(
    output: PathName,
    *,
    format: Literal["eventalign", "parquet"] | None = None,
    summary: PathName | None = None,
    rows: Literal["events", "kmers"] | None = None,
    read_names: bool = False,
    signal_index: bool = False,
    samples: bool = False,
    five_mers: bool = False,
    mods: str | Sequence[str] = (),
    model: Model = None,
    threads: int | None = None,
    strict: bool = False,
    force: bool = False,
    **given: Any,
) -> Summary:
    """Do what `modcall align` does; the arguments are named after its options."""
    output, summary = Path(output), optional_path(summary)
    is_parquet = _is_parquet(output, format, samples)
    if rows not in (None, "events", "kmers"):
        raise UsageError(f"unknown kind of rows {rows!r}; choose events or kmers")
    files = [output, summary] if summary else [output]
    if len({file.resolve() for file in files}) < len(files):
        raise UsageError("--summary and -o name the same file; give each its own")
    sources = Sources(sample_sheet=None, group_by=None, **given)
    by_event = rows == "events" if rows else not is_parquet
    is_gzip = _is_gzip(output) and not is_parquet
    signal_index = signal_index or not samples
    layout = is_parquet, is_gzip, by_event, read_names, signal_index, samples
    staging = partial(staged_files, files, force=force)
    settings = *layout, five_mers, several(mods), model
    with sources.open(
        staging, "align", settings, files=model_files(model), threads=threads, strict=strict
    ) as experiment:
        stage, reads = experiment.stage, experiment.pooled
        engine, targets = _prepare(reads, mods, model)
        work = AlignJob(engine, *layout, _shown(reads.chemistry, five_mers))
        require_disk(stage, estimate_disk(reads, targets, _disk_rates(work, reads.chemistry)))
        size = _PARQUET_BATCH if is_parquet else _TEXT_BATCH
        (shards,) = experiment.map([work], targets, title="Aligning", batch_bases=size)
        report = Summary(output, account(shards, reads), "aligned")
        report.check_not_empty()
        shards = [shard for shard in shards if EVENTS in shard.spans]
        if is_parquet:
            footer = parquet.join_footers((s.spans[EVENTS][1], s.read(FOOTER)) for s in shards)
            join(shards, EVENTS, stage.result("0"), parquet.MAGIC, footer)
        else:
            header = eventalign.header(
                read_names=read_names, signal_index=signal_index, samples=samples
            )
            join(shards, EVENTS, stage.result("0"), compress(header) if is_gzip else header)
        if summary:
            with stage.result("1").open("wb") as file:
                pieces = (shard.read(SUMMARY) for shard in shards)
                for piece in (SUMMARY_HEADER, *pieces):
                    file.write(compress(piece) if _is_gzip(summary) else piece)
    report.conclude()
    return report


def _prepare(
    reads: ReadSet, mods: str | Sequence[str], model: Model
) -> tuple[NativeEngine, Targets]:
    has_sites = bool(reads.inputs.sites or reads.inputs.motifs)
    if mods and not has_sites:
        raise UsageError("--mod needs --sites or --motif, to say where it may sit")
    table = canonical_table(reads.chemistry)
    if has_sites or model is not None:
        table = starting_table(reads.chemistry, several(mods), model, False)
    targets = reads.targets(table.modifications if has_sites else ())
    with adapt([reads], targets).applied():
        engine = NativeEngine.for_events(table)
    engine.prepare()
    return engine, targets


def _disk_rates(job: AlignJob, chemistry: Chemistry) -> DiskRates:
    size = (_PARQUET_ROW_BYTES if job.is_parquet else _TEXT_ROW_BYTES) * (1 + job.by_event)
    size += job.samples * _SAMPLE_BYTES * round(chemistry.sample_rate / chemistry.bases_per_second)
    return DiskRates(base=size * (_GZIP_RATIO if job.is_gzip else 1))


def _shown(chemistry: Chemistry, five_mers: bool) -> range:
    """The bases of a k-mer that are written. A 5-mer is centred on the base that matters most."""
    if not five_mers:
        return range(chemistry.k)
    if chemistry.molecule != "rna":
        raise UsageError(
            f"--5-mers is for direct RNA, and these reads are {chemistry.name}; omit it"
        )
    first = max(chemistry.centre - 2, 0)
    return range(first, first + 5)


def _is_gzip(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def _is_parquet(output: Path, format: str | None, samples: bool) -> bool:
    if format not in (None, "eventalign", "parquet"):
        raise UsageError(f"unknown format {format!r}; choose eventalign or parquet")
    if output.suffix.lower() in _OTHER_COMPRESSION:
        raise UsageError(f"cannot write {output}: end the name in .gz to compress it")
    is_parquet = format == "parquet" or (
        not format and output.suffix.lower() in (".parquet", ".pq")
    )
    if is_parquet and samples:
        raise UsageError("--samples is for --format eventalign; use start_idx and end_idx instead")
    return is_parquet
