"""Joining the results of calls made region by region into those of a single run.

Priors are learned from the whole run, so the parts' evidence is joined and finished afresh.
"""

import heapq
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pysam

from modcall.calling import folder as results
from modcall.calling.control import pack_control
from modcall.calling.evidence import ReadEvidence, pack_evidence
from modcall.calling.finishing import index_bam
from modcall.calling.parts import (
    check_complete,
    open_bam,
    read_control,
    read_part,
    read_part_decoys,
    upgrade_run,
)
from modcall.calling.plan import Plan
from modcall.calling.results import (
    ScoredSample,
    check_not_empty,
    conclude,
    finish_samples,
    write_records,
)
from modcall.errors import ModcallError, UsageError
from modcall.files import open_text
from modcall.pipeline.outcomes import CALLED, Totals
from modcall.pipeline.record import combine_runs
from modcall.pipeline.runner import pack_outcomes
from modcall.pipeline.shards import Shard
from modcall.pipeline.stage import Stage, fingerprint, staged_folder
from modcall.pipeline.summary import Summary
from modcall.progress import progress
from modcall.reads import reasons
from modcall.reads.inputs import PathName, optional_path
from modcall.workers import available_cores

Value = TypeVar("Value")
_Keyed = Iterator[tuple[tuple[Any, ...], Value]]

_SHARD_SIZE = 150_000  # read-sites, with a read counted as 20 more and a site for every 20 bases


class _Parts(NamedTuple):
    """One sample, as each part of the run has it."""

    folders: Sequence[Path]
    runs: Sequence[dict[str, Any]]
    run: dict[str, Any]
    """The record of them all together."""
    version: int
    header: pysam.AlignmentHeader


def merge(
    parts: Sequence[PathName],
    *,
    output: PathName | None = None,
    threads: int | None = None,
    force: bool = False,
) -> Summary:
    """Do what `modcall merge` does. The parts may differ only in their regions."""
    if not parts:
        raise UsageError("give the folders to merge")
    given = [Path(part) for part in parts]
    by_sample = _match_samples(given)
    combined = [*map(_combine, by_sample)]
    with staged_folder(
        optional_path(output),
        "calls",
        results.NAMES,
        force=force,
        inputs=[part / name for part in given for name in (results.RUN, results.EXPERIMENT)]
        + [part / results.RUN for folders in by_sample for part in folders],
        job=fingerprint(given, "merge"),
    ) as stage:
        threads, first = threads or available_cores(), combined[0]
        stages = [stage if own == given else stage.subfolder(own[0].name) for own in by_sample]
        _copy(given[0], stage, (results.TABLE, results.FOLDS))
        if first.version > 1 and not first.runs[0]["regions"]:  # A whole run keeps no evidence.
            for one, own in zip(combined, stages, strict=True):
                check_complete(one.folders[0], one.run)
                _copy(one.folders[0], own, results.NAMES)
                index_bam(own, one.header, threads)
            runs = [one.run for one in combined]
            check_not_empty(runs)
        else:
            samples = [*map(_join_evidence, combined, stages)]
            check_not_empty([sample.run for sample in samples])
            runs = finish_samples(samples, stage, threads)
            if first.version == 1:
                runs[0] |= _keep_site_counts(first.folders, first.runs, samples[0].plan, stage)
        summary = write_records(runs, stage)
    conclude(summary)
    return summary


def _match_samples(parts: list[Path]) -> list[list[Path]]:
    """For each sample, its folder in every part."""
    found = [results.sample_folders(part) for part in parts]
    names = [[own.relative_to(part) for own in of] for part, of in zip(parts, found, strict=True)]
    for part, own in zip(parts, names, strict=True):
        if own != names[0]:
            raise ModcallError(
                f"{parts[0]} and {part} are not parts of one run; they have different samples"
            )
    return [*map(list, zip(*found, strict=True))]


def _combine(folders: Sequence[Path]) -> _Parts:
    runs = [results.read_run(part) for part in folders]
    for part, own in zip(folders, runs, strict=True):
        if own["format_version"] != runs[0]["format_version"]:
            raise ModcallError(
                f"{folders[0]} and {part} were made by different versions of modcall; call the "
                "older parts again"
            )
    with open_bam(folders[0]) as bam:
        header = bam.header
    lengths = dict(zip(header.references, header.lengths, strict=True))
    run = combine_runs(folders, runs, lengths, upgrade_run)
    if "mixed_samples" in run:
        run["mixed_samples"] = sorted({name for one in runs for name in one["mixed_samples"]})
    return _Parts(folders, runs, run, runs[0]["format_version"], header)


def _copy(part: Path, stage: Stage, names: Sequence[str]) -> None:
    for name in names:
        if (part / name).is_file():
            shutil.copyfile(part / name, stage.result(name))


def _join_evidence(parts: _Parts, stage: Stage) -> ScoredSample:
    folders, _, run, version, header = parts
    plan, run["format_version"] = Plan.of(run, header), results.FORMAT_VERSION
    shards = _write_shards(plan, _join_reads(folders, plan, version), stage.folder("evidence"))
    totals = Totals()
    for shard in shards:
        totals.update(shard.summary["totals"])
    run |= totals.report(run["inputs"]["signal_reads"], has_regions=bool(run["regions"]))
    decoys = read_part_decoys(folders[0], plan, version)
    control = _control_shards(folders, plan, stage) if version > 2 and run["control"] else None
    return ScoredSample(run, plan, shards, control, decoys, stage)


def _in_order(parts: Sequence[Callable[[], _Keyed[Value]]]) -> _Keyed[Value]:
    """Merge sorted streams. Each stays shut until its turn, so that thousands can be merged."""

    def delayed(open_part: Callable[[], _Keyed[Value]]) -> _Keyed[Any]:
        with closing(open_part()) as stream:  # type: ignore[type-var]
            first = next(stream, None)
        if first:
            yield first[0], None
            yield from open_part()

    merged = heapq.merge(*map(delayed, parts), key=itemgetter(0))
    return (item for item in merged if item[1] is not None)


def _join_reads(folders: Sequence[Path], plan: Plan, version: int) -> Iterator[ReadEvidence]:
    def keyed(part: Path) -> _Keyed[ReadEvidence]:
        for read in read_part(part, plan, version):
            at = read.outcome
            yield (plan.header.get_tid(at.contig), at.start, at.read_id, at.read_start), read

    for _, group in groupby(_in_order([partial(keyed, part) for part in folders]), itemgetter(0)):
        outcomes, records, pieces = zip(*(read for _, read in group), strict=True)
        # A part without a site on the read never learned what else is true of it.
        outcome = min(
            outcomes, key=lambda at: (at.outcome != CALLED, at.outcome == reasons.NO_SITE)
        )
        sites = pieces[0]
        if len(outcomes) > 1:
            counts = {
                n: sum(getattr(at, n) for at in outcomes) for n in ("sites", "sites_called", "rows")
            }
            outcome, sites = outcome._replace(**counts), np.concatenate(pieces)
            sites = sites[sites["position"].argsort(kind="stable")]
        yield ReadEvidence(outcome, next(filter(None, records), None), sites)


def _write_shards(plan: Plan, reads: Iterable[ReadEvidence], folder: Path) -> list[Shard]:
    shards, size = list[Shard](), 0

    def number(read: ReadEvidence) -> int:
        nonlocal size
        size += 20 + len(read.sites) + (read.record.query_length // 20 if read.record else 0)
        return size // _SHARD_SIZE

    with progress("Merging", None):
        for _, group in groupby(reads, number):
            batch = list(group)
            summary, contents = pack_outcomes([read.outcome for read in batch])
            if scored := [read for read in batch if len(read.sites)]:
                outcomes, records, pieces = zip(*scored, strict=True)
                joined = np.frombuffer(b"".join(piece.data for piece in pieces), plan.dtype)
                more = pack_evidence(plan, outcomes, records, joined, [*map(len, pieces)])
                summary, contents = summary | more[0], {**contents, **more[1]}
            shards.append(Shard.write(folder / str(len(shards)), summary, contents))
    return shards


def _control_shards(folders: Sequence[Path], plan: Plan, stage: Stage) -> list[Shard]:
    pieces = (rows for part in folders for rows in read_control(part, plan, _SHARD_SIZE))
    home = stage.folder("control evidence")
    return [Shard.write(home / str(n), *pack_control(rows)) for n, rows in enumerate(pieces)]


def _keep_site_counts(
    folders: Sequence[Path], runs: Sequence[dict[str, Any]], plan: Plan, stage: Stage
) -> dict[str, Any]:
    """Version 1 recorded uncalled read-sites only as counts, so those are kept as they are."""

    def keyed(part: Path, count: int) -> _Keyed[str]:
        with open_text(part / results.SITES) as rows:
            try:
                for _, row in zip(range(count), rows, strict=True):
                    contig, start, rest = row.split("\t", 2)
                    if not rest.endswith("\n"):
                        raise ValueError(row)
                    yield (plan.header.get_tid(contig), int(start)), row
            except ValueError as error:
                raise ModcallError(
                    f"{part / results.SITES} was changed or cut short; call that part again"
                ) from error

    counts = [run["site_rows"] for run in runs]
    with stage.result(results.SITES).open("w") as sites:
        streams = [partial(keyed, *pair) for pair in zip(folders, counts, strict=True)]
        sites.writelines(map(itemgetter(1), _in_order(streams)))
    read_sites = {key: sum(run["read_sites"][key] for run in runs) for key in runs[0]["read_sites"]}
    return {"site_rows": sum(counts), "read_sites": read_sites}
