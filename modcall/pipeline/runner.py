"""Mapping a function over reads, or over any tasks, with a shard for each piece of work done."""

import logging
from bisect import bisect
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from itertools import accumulate
from pathlib import Path
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

import numpy as np
import pysam
from numpy.typing import NDArray

from modcall.errors import ModcallError, ReadSkipped
from modcall.files import compress, kept
from modcall.pipeline.outcomes import MISSING, Outcome, Totals, outcome_of
from modcall.pipeline.shards import Contents, Shard
from modcall.progress import progress
from modcall.reads import reasons
from modcall.reads.read import Candidates, Read
from modcall.reads.readset import DamagedSignal, Entry, ReadSet
from modcall.reads.targets import Targets
from modcall.workers import Fatal, Workers, map_each

log = logging.getLogger(__name__)

Result = TypeVar("Result")
Task = TypeVar("Task")
Packed = tuple[dict[str, Any], Contents]
"""A shard's summary and arrays."""

OUTCOMES = "outcomes"
"""The array of a shard that holds its rows of `reads.tsv.gz`, as a gzip member."""

BATCH_BASES = 2_000_000
"""Of DNA: about half a second of calling, which is all that a stopped run repeats."""
_SMALLEST_BATCH = 20_000
_BASES_PER_READ = 200
"""What a read costs besides its bases."""
_DNA_SAMPLES_PER_BASE = 12.5
_SAMPLES_AHEAD = 250_000


class LoadedRead(NamedTuple):
    number: int
    """Counts the alignments of the whole run, from 0."""
    record: pysam.AlignedSegment
    read: Read
    candidates: Candidates


class Job(Protocol[Result]):
    """What is done to the reads. Workers inherit it, so it need not be picklable."""

    def process(self, loaded: LoadedRead, outcome: Outcome) -> tuple[Result, Outcome]:
        """One read's result, and its outcome with any counts filled in. Raises `ReadSkipped`."""

    def pack(self, results: Sequence[Result]) -> Packed:
        """The results of consecutive reads, at least one, as a shard."""


def map_reads(
    job: Job[Result],
    reads: ReadSet,
    targets: Targets,
    folder: Path,
    *,
    title: str,
    processes: int | None = None,
    batch_bases: int = BATCH_BASES,
) -> list[Shard]:
    """`map_samples` for one sample."""
    return map_samples(
        [job], [reads], targets, folder, title=title, processes=processes, batch_bases=batch_bases
    )[0]


def map_samples(
    jobs: Sequence[Job[Result]],
    samples: Sequence[ReadSet],
    targets: Targets,
    folder: Path,
    *,
    title: str,
    processes: int | None = None,
    batch_bases: int = BATCH_BASES,
) -> list[list[Shard]]:
    """Run each sample's job on its every read, with one pool of workers, and return its shards.

    Shards already in `folder` are kept, and their reads passed over. A job that is much slower than
    calling, or holds much for each base, asks for smaller batches.
    """
    for reads in samples:
        reads.release()
    # Later passes number these shards, and a worker's death changes how they are cut.
    order = folder / "order"
    names = order.read_text().split() if order.exists() else []
    earlier = [shard for name in names if (shard := Shard.find(folder / name))]
    worker, by_sample = _Worker(jobs, samples, targets, folder), [list[Shard]() for _ in samples]
    with closing(worker.run(title, processes or samples[0].threads, batch_bases)) as made:
        for shard in earlier if names and len(earlier) == len(names) else made:
            number = shard.summary["sample"]
            for path, cause in shard.summary["damaged"].items():
                samples[number].report_damage(Path(path), cause)
            by_sample[number].append(shard)
    for shards, reads in zip(by_sample, samples, strict=True):
        _check_names(shards, reads)
    listed = "\n".join(shard.path.name for shards in by_sample for shard in shards)
    kept(order, lambda path: path.write_text(listed), anew=True)
    return by_sample


def map_tasks(
    work: Callable[[Task], Packed],
    tasks: Sequence[Task],
    folder: Path,
    processes: int,
    title: str,
    clear_up: Callable[[Task], object] = lambda task: None,
) -> list[Shard]:
    """A shard for each task. Those already in `folder` are kept.

    Once a task has its shard, `clear_up` may discard what it was made from.
    """

    def run(number: int) -> Shard:
        path = folder / str(number)
        shard = Shard.find(path) or Shard.write(path, *work(tasks[number]))
        clear_up(tasks[number])
        return shard

    return map_each(run, range(len(tasks)), processes, title, folder)


def account(shards: Iterable[Shard], reads: ReadSet) -> dict[str, Any]:
    """What became of every read, for `run.json`."""
    totals = Totals()
    for shard in shards:
        totals.update(shard.summary["totals"])
    damaged = sorted((str(path.resolve()), why) for path, why in reads.damaged.items())
    counts = totals.report(reads.signals.count, has_regions=bool(reads.regions))
    return {**counts, "damaged_files": dict(damaged)}


def pack_outcomes(outcomes: Sequence[Outcome]) -> Packed:
    text = "".join(map(str, outcomes)).encode()
    return {"totals": Totals.of(outcomes)}, {OUTCOMES: compress(text)}


def _batches(samples: Sequence[ReadSet], most: int) -> Iterator[range]:
    """Alignments are numbered through all samples, and no batch holds those of two.

    Batches shrink towards the end, so that workers finish together, however many there are.
    """
    chemistry = samples[0].chemistry
    samples_per_base = chemistry.sample_rate / chemistry.bases_per_second
    most = int(most * min(_DNA_SAMPLES_PER_BASE / samples_per_base, 1))

    def costs(reads: ReadSet) -> Iterator[NDArray[np.int64]]:
        for rows in reads.alignments.rows.blocks():
            yield rows["read_end"] - rows["read_start"] + _BASES_PER_READ

    sizes = [sum(int(block.sum()) for block in costs(reads)) for reads in samples]
    start, later = 0, sum(sizes)
    least = max(later // 200, _SMALLEST_BATCH)
    for reads, left in zip(samples, sizes, strict=True):
        waiting, later = np.zeros(0, np.int64), later - left
        for block in costs(reads):
            waiting = np.append(waiting, block)
            totals, spent, first = waiting.cumsum(), 0, 0
            while True:
                size = min(max((left + later) // 16, least), most, left)
                last = int(totals.searchsorted(spent + size))
                if not left or last == len(totals):
                    break
                yield range(start, start := start + last + 1 - first)
                left, spent, first = left - (totals[last] - spent), totals[last], last + 1
            waiting = waiting[first:]


def _check_names(shards: Sequence[Shard], reads: ReadSet) -> None:
    """If the signal files lack most aligned reads, show a name from each side."""
    lost = sum(shard.summary["unmatched"][0] for shard in shards)
    if 2 * lost > len(reads.alignments.rows) and not reads.signals.damaged:
        name = next(filter(None, (shard.summary["unmatched"][1] for shard in shards)))
        names = f'the alignments say "{name}"; the signal files say "{reads.signals.example}"'
        if lost == len(reads.alignments.rows) and not reads.regions:
            raise ModcallError(
                f"none of the aligned reads is in {reads.inputs.name}\n  {names}\n"
                "  are the alignments and the signal from the same run?"
            )
        log.warning("warning: most aligned reads are not in %s\n  %s", reads.inputs.name, names)


class _Worker(Generic[Result]):
    def __init__(
        self,
        jobs: Sequence[Job[Result]],
        samples: Sequence[ReadSet],
        targets: Targets,
        folder: Path,
    ) -> None:
        self._jobs, self._samples, self._targets, self._folder = jobs, samples, targets, folder
        self._starts = [*accumulate((len(reads.alignments.rows) for reads in samples), initial=0)]

    def run(self, title: str, processes: int, batch_bases: int) -> Generator[Shard]:
        done = 0
        with (
            Workers(self, processes, self._folder) as workers,
            progress(title, self._starts[-1]) as advance,
        ):
            for shard in workers.map(_batches(self._samples, batch_bases)):
                if isinstance(shard, Fatal):
                    shard = self._lost(shard)
                yield shard
                advance(shard.summary["progress"] - done)
                done = shard.summary["progress"]

    def __call__(self, numbers: Sequence[int]) -> Shard:
        if finished := Shard.find(self._path(numbers)):
            return finished
        job, (reads, entries) = self._jobs[self._sample_of(numbers)], self._entries(numbers)
        results, outcomes, damaged = [], [], dict[str, str]()
        reads.preload(entries)
        for entry, loaded in zip(entries, self._load(reads, numbers, entries), strict=True):
            outcome = outcome_of(entry, reads)
            try:
                if isinstance(loaded, ReadSkipped):
                    raise loaded
                result, outcome = job.process(loaded, outcome)
                results.append(result)
            except ReadSkipped as skipped:
                outcome = outcome._replace(outcome=str(skipped))
                if isinstance(skipped, DamagedSignal):
                    damaged.setdefault(str(reads.file_of(entry)), skipped.cause)
            outcomes.append(outcome)
        return self._write(numbers, outcomes, damaged, results)

    def _load(
        self, reads: ReadSet, numbers: Sequence[int], entries: Sequence[Entry]
    ) -> Iterator[LoadedRead | ReadSkipped]:
        """Short reads are loaded several at a time, which keeps that code in the CPU's cache."""
        waiting, samples = list[LoadedRead | ReadSkipped](), 0
        for number, entry in zip(numbers, entries, strict=True):
            try:
                waiting.append(loaded := LoadedRead(number, *reads.load(entry, self._targets)))
                samples += len(loaded.read.signal.raw)
            except ReadSkipped as skipped:
                waiting.append(skipped.with_traceback(None))
            if samples > _SAMPLES_AHEAD:
                yield from waiting
                waiting, samples = [], 0
        yield from waiting

    def _sample_of(self, numbers: Sequence[int]) -> int:
        return bisect(self._starts, numbers[0]) - 1

    def _entries(self, numbers: Sequence[int]) -> tuple[ReadSet, list[Entry]]:
        sample = self._sample_of(numbers)
        reads, first = self._samples[sample], numbers[0] - self._starts[sample]
        rows = reads.alignments.rows.read(first, first + len(numbers))
        return reads, reads.entries_of(rows, self._targets)

    def _lost(self, fatal: Fatal[int]) -> Shard:
        reads, (entry,) = self._entries([fatal.item])
        reads.report_fatal(Fatal(entry, fatal.hung))
        outcome = outcome_of(entry, reads)._replace(outcome=reasons.WORKER_DIED)
        return self._write([fatal.item], [outcome], {}, [])

    def _path(self, numbers: Sequence[int]) -> Path:
        return self._folder / f"{numbers[0]}-{numbers[-1]}"

    def _write(
        self,
        numbers: Sequence[int],
        outcomes: Sequence[Outcome],
        damaged: dict[str, str],
        results: Sequence[Result],
    ) -> Shard:
        sample = self._sample_of(numbers)
        summary, contents = self._jobs[sample].pack(results) if results else ({}, {})
        totals, rows = pack_outcomes(outcomes)
        unmatched = [read.read_id for read in outcomes if read.signal_id == MISSING]
        summary = {**summary, **totals, "damaged": damaged, "progress": numbers[-1] + 1}
        summary["sample"] = sample
        summary["unmatched"] = [len(unmatched), next(iter(unmatched), None)]
        return Shard.write(self._path(numbers), summary, {**contents, **rows})
