"""`scan`: aligning the reads of every sample, and then testing them."""

import logging
import re
import zlib
from collections.abc import Collection, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

from modcall.chemistry.motifs import parse_motif
from modcall.engines.adaptation import adapt
from modcall.engines.native import NativeEngine
from modcall.errors import ModcallError, UsageError
from modcall.pipeline.disk import DiskRates, estimate_disk, require_disk
from modcall.pipeline.experiment import Sources, mixed_samples
from modcall.pipeline.outcomes import Totals
from modcall.pipeline.record import describe_inputs
from modcall.pipeline.runner import map_samples
from modcall.pipeline.shards import Shard
from modcall.pipeline.stage import Stage, staged_folder
from modcall.pipeline.summary import Summary
from modcall.reads.inputs import Inputs, PathName, optional_path, several
from modcall.reads.sheet import choose_sides
from modcall.reads.targets import WHOLE_READS
from modcall.scanning.evidence import Genome, ResidualJob
from modcall.scanning.findings import Record, describe_results
from modcall.scanning.finishing import finish
from modcall.scanning.folder import FORMAT_VERSION, File, write_evidence
from modcall.scanning.identity import known_modifications
from modcall.scanning.pileup import ScanEvidence
from modcall.scanning.pool import Pool, draw_pool, write_pool
from modcall.tables.bundled import canonical_table

log = logging.getLogger(__name__)

_BYTES_FOR_A_BASE = 1.5
"""Of disk, as `benchmarks/scanning.py scaling` measures it."""


def scan(
    *,
    reads: PathName | Sequence[PathName] = (),
    sample_sheet: PathName | None = None,
    between: Sequence[str] = (),
    bins: PathName | None = None,
    motifs: str | Sequence[str] = (),
    mods: str | Sequence[str] = (),
    all_positions: bool = False,
    threads: int | None = None,
    strict: bool = False,
    allow_empty: bool = False,
    output: PathName | None = None,
    force: bool = False,
    **inputs: Any,
) -> Summary:
    """Do what `modcall scan` does; the arguments are named after its options.

    The other inputs are those of `call`, but for `sites`. The summary's `run` has the motifs.
    Raises `ModcallError` if no read is aligned, and after writing the results if most fail;
    `allow_empty` leaves both judgements to `merge`.
    """
    if inputs.get("sites"):
        raise UsageError("scan finds the sites itself; to name them, use call")
    if bool(between) != bool(sample_sheet):
        raise UsageError("give --sample-sheet and --between A B together, or neither")
    if between and (reads or inputs.get("control_reads")):
        raise UsageError("the sheet names all reads; leave out --reads and --control-reads")
    sources = Sources(reads=reads, sample_sheet=sample_sheet, **inputs)
    if between:
        choose_sides(sources.sheet, between)  # to refuse a wrong name at once
    settings: Record = {
        "mods": several(mods),
        "motifs": [str(parse_motif(text)) for text in several(motifs)],
        "between": [*map(str, between)],
        "all_positions": all_positions,
        "options": _options(sources.pooled),
    }
    staging = partial(staged_folder, optional_path(output), "scan", [*File], force=force)
    files = [Path(bins)] if bins else []
    with sources.open(
        staging, "scan", [settings], files=files, threads=threads, strict=strict
    ) as experiment:
        stage, pooled = experiment.stage, experiment.pooled
        samples, controls = [pooled], [*filter(None, [experiment.control])]
        if between:
            controls, samples = (
                [one.reads for one in side] for side in choose_sides(experiment.samples, between)
            )
        else:
            mixed_samples(pooled)
        known_modifications(several(mods), pooled.chemistry.molecule)  # to refuse a bad one at once
        genome = Genome(pooled.reference.lengths)
        by_contig = read_bins(Path(bins), genome.lengths) if bins else {}
        # The scan of a region keeps a copy of its evidence.
        rates = DiskRates(base=_BYTES_FOR_A_BASE * (1 + bool(pooled.regions)))
        require_disk(
            stage, sum(estimate_disk(one, WHOLE_READS, rates) for one in (*samples, *controls))
        )
        adaptation = adapt([*samples, *controls])
        run = {
            "command": "scan",
            "format_version": FORMAT_VERSION,
            **describe_inputs(
                pooled, sources.control, bins=zlib.crc32(ascii(sorted(by_contig.items())).encode())
            ),
            "table": {"chemistry": pooled.chemistry.name, "modifications": []},
            "settings": settings | {"signal_model": adaptation.describe()},
            "sample_sheet": sample_sheet and str(Path(sample_sheet).resolve()),
            "bins": by_contig,
        }
        with adaptation.applied():
            engine = NativeEngine(canonical_table(pooled.chemistry))
        engine.prepare()
        job = ResidualJob(engine, genome, pooled.alignments.regions if pooled.regions else ())
        shards = list[list[list[Shard]]]()
        for side, members in (("sample", samples), ("control", controls)):
            title = f"{between[side == 'sample'] if between else side.capitalize()}"
            shards.append(
                map_samples(
                    [job] * len(members), members, WHOLE_READS, stage.folder(side), title=title
                )
                if members
                else []
            )
            if members:
                damaged = {
                    str(path.resolve()): why for one in members for path, why in one.damaged.items()
                }
                facts = {
                    "replicates": len(members),
                    "signal_reads": sum(one.signals.count for one in members),
                    "damaged_files": dict(sorted(damaged.items())),
                }
                run = with_reads(run, side, facts, shards[-1], stage, allow_empty)
        evidence = ScanEvidence(pooled.chemistry, genome, *shards)
        run = write_results(
            run, evidence, cache(partial(draw_pool, samples)), stage, pooled.threads
        )
    return conclude(run, stage.output, allow_empty)


def with_reads(
    run: Record,
    side: str,
    facts: Record,
    shards: Sequence[Sequence[Shard]],
    stage: Stage,
    allow_empty: bool,
) -> Record:
    """Record what became of the reads of one side, and refuse a side that has none."""
    totals = Totals()
    for shard in (shard for replicate in shards for shard in replicate):
        totals.update(shard.summary["totals"])
    own = facts | totals.report(facts["signal_reads"], has_regions=bool(run["regions"]))
    summary, between = Summary(stage.output, own, "aligned"), run["settings"].get("between")
    name = between[side == "sample"] if between else "the control" * (side == "control")
    try:
        summary.check_not_empty()
    except ModcallError as error:
        if not allow_empty:
            raise ModcallError(f"in {name}, {error}" if name else str(error)) from None
    if side == "sample":
        return run | own
    log.info("%s: %s", name if between else "Control", summary)
    return run | {"control": own}


def write_results(
    run: Record, evidence: ScanEvidence, pool: Pool, stage: Stage, threads: int
) -> Record:
    if run["regions"]:
        write_evidence(
            stage.result(File.EVIDENCE), evidence, write_pool(stage.path / "pool", pool())
        )
    return finish(run, evidence, pool, stage, threads)


def conclude(run: Record, output: Path, allow_empty: bool = False) -> Summary:
    summary = Summary(output, run, "aligned", describe_results(run, output))
    if "control" in run and not (run["positions"]["tested"] or allow_empty):
        log.warning(
            "warning: the control has no read where the sample has, so no position was tested; "
            "leave it out to test positions against the table"
        )
    summary.conclude(is_part=allow_empty)
    return summary


def read_bins(path: Path, contigs: Collection[str]) -> dict[str, str]:
    """Each contig's bin, from a table's first two columns in either order. A header is ignored."""
    from modcall.columns import read_lines  # It imports polars, which a plain run does without.

    bins, strays = dict[str, str](), list[str]()
    for number, line in enumerate(read_lines(path), 1):
        separator = next((mark for mark in "\t,;" if mark in line), r"\s+")
        cells = (cell.strip(' "\t\r\n\xa0') for cell in re.split(separator, line))
        contig, name = [*filter(None, cells), "", ""][:2]
        if _first_word(contig) not in contigs and _first_word(name) in contigs:
            contig, name = name, contig
        if (contig := _first_word(contig)) not in contigs:
            strays += [contig] * bool(number > 1 and name and not contig.startswith(("#", "@")))
        elif not name:
            raise ModcallError(
                f"{path}, line {number}: {contig} has no bin; give one in the second column"
            )
        elif bins.setdefault(contig, name) != name:
            raise ModcallError(
                f"{path}, line {number}: {contig} is in two bins, {bins[contig]} and {name}"
            )
    if not bins:
        raise ModcallError(
            f"no line of {path} names a contig of the reference, such as "
            f"{next(iter(contigs))}; give a contig and its bin on each line"
        )
    if strays:
        log.warning("warning: the reference lacks some contigs of %s, such as %s", path, strays[-1])
    return bins


def _first_word(cell: str) -> str:
    """Binners may keep a contig's description from the FASTA file."""
    return [*cell.split(), ""][0]


def _options(inputs: Inputs) -> list[str]:
    """Those that `call` should be given too."""
    options = ["--chemistry", inputs.chemistry] if inputs.chemistry else []
    return options + ["--min-mapq", str(inputs.min_mapq)] * (inputs.min_mapq is not None)
