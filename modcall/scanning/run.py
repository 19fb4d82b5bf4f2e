"""`scan`: aligning the reads of a sample and its control, and then testing them."""

import logging
from collections.abc import Sequence
from functools import cache, partial
from typing import Any

from modcall.engines.adaptation import adapt
from modcall.engines.native import NativeEngine
from modcall.errors import ModcallError, UsageError
from modcall.pipeline.record import describe_inputs
from modcall.pipeline.runner import account, map_reads
from modcall.pipeline.shards import Shard
from modcall.pipeline.stage import Stage, fingerprint, staged_folder
from modcall.pipeline.summary import Summary
from modcall.reads.inputs import Inputs, PathName, optional_path, several
from modcall.reads.readset import ReadSet
from modcall.reads.samples import Samples
from modcall.scanning import folder as results
from modcall.scanning.evidence import EvidenceJob, Genome
from modcall.scanning.findings import describe_results
from modcall.scanning.finishing import candidates, finish
from modcall.scanning.parts import write_evidence
from modcall.scanning.pool import draw_pool
from modcall.tables.bundled import canonical_table

log = logging.getLogger(__name__)

VERB = "aligned"


def scan(
    *,
    reads: PathName | Sequence[PathName],
    mods: str | Sequence[str] = (),
    threads: int | None = None,
    strict: bool = False,
    allow_empty: bool = False,
    output: PathName | None = None,
    force: bool = False,
    **inputs: Any,
) -> Summary:
    """Do what `modcall scan` does; the arguments are named after its options.

    The other inputs are those of `call`, but for `sites` and `motifs`. The summary's `run` has the
    motifs. Raises `ModcallError` if no read is aligned, and after writing the results if most fail;
    `allow_empty` leaves both judgements to `merge`.
    """
    if not reads:
        raise UsageError("give the signal files with --reads")
    if inputs.get("sites") or inputs.get("motifs"):
        raise UsageError("scan finds the sites and motifs itself; to name them, use call")
    samples = Samples(reads=reads, **inputs)
    job = fingerprint(samples.paths, "scan", samples.sample, samples.control, several(mods))
    with (
        staged_folder(
            optional_path(output), "scan", results.NAMES, force=force, inputs=samples.paths, job=job
        ) as stage,
        samples.open(threads=threads, strict=strict, folder=stage.folder("inputs")) as opened,
    ):
        sample, control = opened
        assert sample
        candidates(several(mods), sample.chemistry.molecule)  # to refuse a bad one at once
        run = {
            "command": "scan",
            "format_version": results.FORMAT_VERSION,
            **describe_inputs(sample, samples.control),
            "table": {"chemistry": sample.chemistry.name, "modifications": []},
            "settings": {"mods": several(mods), "options": _options(sample.inputs)},
        }
        genome, adaptation = Genome(sample.reference.lengths), adapt([*filter(None, opened)])
        run["settings"]["signal_model"] = adaptation.describe()
        with adaptation.applied():
            engine = NativeEngine(canonical_table(sample.chemistry))
        engine.prepare()
        work = EvidenceJob(engine, genome, sample.alignments.regions if sample.regions else ())
        shards, of_control = _align(work, sample, stage, "Sample"), None
        run |= account(shards, sample)
        if not allow_empty:
            Summary(stage.output, run, VERB).check_not_empty()
        if control:
            of_control = _align(work, control, stage, "Control")
            run["control"] = account(of_control, control) | {"signal_reads": control.signals.count}
            check_control(Summary(stage.output, run["control"], VERB), allow_empty)
        pool = cache(partial(draw_pool, sample))
        if sample.regions:
            write_evidence(stage, genome, shards, of_control, pool())
        run = finish(run, genome, shards, of_control, pool, stage, sample.threads)
    summary = Summary(stage.output, run, VERB, describe_results(run, stage.output))
    if control and not (run["positions"]["tested"] or allow_empty):
        log.warning(
            "warning: the control has no read where the sample has, so no position was tested; "
            "leave it out to test positions against the table"
        )
    summary.conclude(is_part=allow_empty)
    return summary


def check_control(control: Summary, allow_empty: bool = False) -> None:
    try:
        control.check_not_empty()
    except ModcallError as error:
        if not allow_empty:
            raise ModcallError(f"in the control, {error}") from None
    log.info("Control: %s", control)


def _align(work: EvidenceJob, reads: ReadSet, stage: Stage, title: str) -> list[Shard]:
    return map_reads(work, reads, reads.targets(()), stage.folder(title.lower()), title=title)


def _options(inputs: Inputs) -> list[str]:
    """Those that `call` should be given too."""
    options = ["--chemistry", inputs.chemistry] if inputs.chemistry else []
    return options + ["--min-mapq", str(inputs.min_mapq)] * (inputs.min_mapq is not None)
