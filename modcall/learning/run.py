"""`learn`: from input files to a table."""

import logging
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

from modcall.engines.adaptation import adapt
from modcall.engines.native import NativeEngine
from modcall.errors import ModcallError, UsageError
from modcall.files import atomic_output, check_output
from modcall.learning.folds import folds_beside, write_folds
from modcall.learning.randomers import checked, fill_library, without_flank_effects
from modcall.learning.sample import DrawnSample, Mapper, sample_of
from modcall.learning.study import LearningResult, study
from modcall.learning.verdict import Finding
from modcall.predict.choice import LEARNED_AT, model_files, starting_table
from modcall.reads.inputs import Inputs, PathName, several
from modcall.reads.readset import ReadSet
from modcall.reads.samples import MOST_SAMPLES, MOST_SITES, Samples, draw_reads, require_reads
from modcall.reads.targets import Targets
from modcall.tables.combining import only
from modcall.tables.table import KmerTable, parent_codes
from modcall.tables.writing import write_table
from modcall.workers import available_cores

log = logging.getLogger(__name__)

CAUTION = (
    "The current differs at these sites, and no measured modification or sequence variant fits "
    "as well. That does not prove which modification it is"
)


class NoModificationFound(ModcallError):
    """The reads give no evidence of a modified population, or something else explains it."""

    def __init__(self, message: str, findings: Mapping[str, Finding]) -> None:
        super().__init__(message)
        self.findings = findings


def learn(
    *,
    reads: PathName | Sequence[PathName] = (),
    mods: str | Sequence[str] = (),
    model: PathName | KmerTable | None = None,
    de_novo: bool = False,
    modified: bool = False,
    truth: PathName | None = None,
    max_reads: int = 5000,
    seed: int = 0,
    threads: int | None = None,
    output: PathName | None = None,
    force: bool = False,
    **inputs: Any,
) -> LearningResult:
    """Do what `modcall learn` does; without `output`, write nothing.

    The inputs are named as for `call`; a control has `control_reads`, `control_bam`,
    `control_fastq` and `control_read_list` of its own. Raises `NoModificationFound` rather than
    return a table of noise.
    """
    samples = Samples(reads=reads, **inputs)
    require_reads("--", reads, {"modified": modified, "truth": truth})
    if modified and truth:
        raise UsageError("give --modified or --truth, not both")
    if output is not None:
        given = [*model_files(model), *map(Path, several(truth)), *samples.paths]
        for path in (Path(output), _picture_path(Path(output)), folds_beside(Path(output))):
            check_output(path, force=force, inputs=given)

    with samples.open(threads=threads) as (sample_reads, control_reads):
        either = sample_reads or control_reads
        assert either
        start = starting_table(either.chemistry, several(mods), model, de_novo)
        has_sites = sample_reads or either.inputs.sites or either.inputs.motifs
        targets = either.targets(start.modifications if has_sites else ())
        sample, control = (
            _draw(reads, targets, max_reads, seed) if reads else None
            for reads in (sample_reads, control_reads)
        )
        adaptation = adapt([*filter(None, (sample_reads, control_reads))], targets, seed)
        if sample and (modified or truth):
            sample = _label(sample, start, truth, either)
        if sample and len({one.read.id for one in sample.examples}) < 2:
            raise ModcallError(
                f"{sample.name} has only one read to use, and no other could check it; give more"
            )
        with ThreadPoolExecutor(threads or available_cores()) as pool, adaptation.applied():
            result = _study_library(start, sample, control, pool.map)
    notes = {**result.table.provenance, "seed": str(seed)}
    if sample and samples.sample:
        _require_all(result.findings, sample.name)
        notes[LEARNED_AT] = describe_sites(samples.sample)
        notes["labels"] = Path(truth).name if truth else "all modified" if modified else "none"
    table = result.table if sample or mods else only(result.table, [])
    result = replace(result, table=replace(table, provenance=notes))
    if output is not None:
        _write(start, result, Path(output))
    return result


def _draw(reads: ReadSet, targets: Targets, most: int, seed: int) -> DrawnSample:
    """Long reads end the draw sooner. That limit grows if more reads are asked for than usual."""
    more = max(most / 5000, 1)
    sites, samples = int(more * MOST_SITES), int(more * MOST_SAMPLES)
    drawn = draw_reads(reads, targets, most, seed, most_sites=sites, most_samples=samples)
    return sample_of(reads, targets, seed, drawn)


def _study_library(
    start: KmerTable, sample: DrawnSample | None, control: DrawnSample | None, mapper: Mapper
) -> LearningResult:
    """Any sample may be a randomer library. One that is, is studied before and after its check."""
    (sample, random), (control, _) = (fill_library(one, start.k) for one in (sample, control))
    result = study(start, sample, control, mapper, is_vouched_for=True)
    if sample and random and result.folds and result.learned:
        engines, fold_of = [*map(NativeEngine, result.folds.tables)], result.folds.of_read
        own = (engines[fold_of[one.read.id]] for one in sample.examples)
        sample = replace(sample, examples=list(mapper(checked, own, sample.examples, random)))
        result = study(start, sample, control, mapper, is_vouched_for=True)
        if not control:
            result = replace(result, table=without_flank_effects(result.table, random[0]))
    return result


def describe_sites(inputs: Inputs) -> str:
    named = ", ".join(path.name for path in inputs.sites)
    return f"the sites of {named}" if inputs.sites else ", ".join(inputs.motifs)


def _label(
    sample: DrawnSample, table: KmerTable, truth: PathName | None, reads: ReadSet
) -> DrawnSample:
    """By the truth file or, without one, as modified throughout."""
    if truth:
        from modcall.learning.labels import label_sample

        return label_sample(sample, table.modifications, Path(truth), reads.reference)
    if len({mod.parent for mod in table.modifications}) < len(table.modifications):
        raise UsageError(
            "--modified cannot say which of two modifications of one base a site has; "
            "give --truth instead"
        )
    return sample.as_modified(parent_codes(table.modifications))


def _require_all(findings: Mapping[str, Finding], source: str) -> None:
    absent = [name for name, finding in findings.items() if not finding.is_found]
    for name, finding in findings.items():
        if finding.is_found:
            log.info("%s", finding.describe(name))
    if not absent:
        log.info(CAUTION)
        return
    lines = [findings[name].describe(name) for name in absent]
    heading = f"no modification found in {source}"
    if len(absent) < len(findings):
        heading += f" for {' and '.join(absent)}"
        lines.append(f"leave out --mod {' and --mod '.join(absent)} to learn the rest")
    elif not any(finding.rival for finding in findings.values()):
        lines.append("more reads, or an unmodified control (--control-reads), may show a weak one")
    raise NoModificationFound("\n  ".join([f"{heading}, so no table is written", *lines]), findings)


def _write(start: KmerTable, result: LearningResult, output: Path) -> None:
    from modcall.learning.picture import draw

    write_table(result.table, output)
    if result.folds:
        with atomic_output(folds_beside(output)) as scratch:
            write_folds(result.folds, output, scratch)
    else:
        folds_beside(output).unlink(missing_ok=True)
    draw(start, result, _picture_path(output))
    log.info("Wrote %s and %s", output, _picture_path(output))


def _picture_path(output: Path) -> Path:
    return Path(f"{output}.png")
