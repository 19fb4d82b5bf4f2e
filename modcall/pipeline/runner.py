"""Mapping a function over reads, or over any tasks, with a shard for each piece of work done."""

import logging
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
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
    """Run a job on every read. Shards already in `folder` are kept, and their reads passed over.

    A job that is much slower than calling, or holds much for each base, asks for smaller batches.
    """
    reads.release()
    # Later passes number these shards, and a worker's death changes how they are cut.
    order = folder / "order"
    names = order.read_text().split() if order.exists() else []
    earlier = [shard for name in names if (shard := Shard.find(folder / name))]
    worker, shards = _Worker(job, reads, targets, folder), []
    with closing(worker.run(title, processes or reads.threads, batch_bases)) as made:
        for shard in earlier if names and len(earlier) == len(names) else made:
            for path, cause in shard.summary["damaged"].items():
                reads.report_damage(Path(path), cause)
            shards.append(shard)
    _check_names(shards, reads)
    listed = "\n".join(shard.path.name for shard in shards)
    kept(order, lambda path: path.write_text(listed), anew=True)
    return shards


def map_tasks(
    work: Callable[[Task], Packed], tasks: Sequence[Task], folder: Path, processes: int, title: str
) -> list[Shard]:
    """A shard for each task. Those already in `folder` are kept."""

    def run(number: int) -> Shard:
        path = folder / str(number)
        return Shard.find(path) or Shard.write(path, *work(tasks[number]))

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


def _batches(reads: ReadSet, most: int) -> Iterator[range]:
    """Batches shrink towards the end, so that workers finish together, however many there are."""
    samples_per_base = reads.chemistry.sample_rate / reads.chemistry.bases_per_second
    most = int(most * min(_DNA_SAMPLES_PER_BASE / samples_per_base, 1))

    def costs() -> Iterator[NDArray[np.int64]]:
        for rows in reads.alignments.rows.blocks():
            yield rows["read_end"] - rows["read_start"] + _BASES_PER_READ

    left = sum(int(block.sum()) for block in costs())
    least = max(left // 200, _SMALLEST_BATCH)
    start, waiting = 0, np.zeros(0, np.int64)
    for block in costs():
        waiting = np.append(waiting, block)
        totals, spent, first = waiting.cumsum(), 0, 0
        while True:
            size = min(max(left // 16, least), most, left)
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
    def __init__(self, job: Job[Result], reads: ReadSet, targets: Targets, folder: Path) -> None:
        self._job, self._reads, self._targets, self._folder = job, reads, targets, folder

    def run(self, title: str, processes: int, batch_bases: int) -> Generator[Shard]:
        reads, done = self._reads, 0
        with (
            Workers(self, processes, self._folder) as workers,
            progress(title, len(reads.alignments.rows)) as advance,
        ):
            for shard in workers.map(_batches(reads, batch_bases)):
                if isinstance(shard, Fatal):
                    (entry,) = self._entries([shard.item])
                    reads.report_fatal(Fatal(entry, shard.hung))
                    shard = self._lost(shard.item, entry)
                yield shard
                advance(shard.summary["progress"] - done)
                done = shard.summary["progress"]

    def __call__(self, numbers: Sequence[int]) -> Shard:
        if finished := Shard.find(self._path(numbers)):
            return finished
        reads, results, outcomes, damaged = self._reads, [], [], dict[str, str]()
        reads.preload(entries := self._entries(numbers))
        for entry, loaded in zip(entries, self._load(numbers, entries), strict=True):
            outcome = outcome_of(entry, reads)
            try:
                if isinstance(loaded, ReadSkipped):
                    raise loaded
                result, outcome = self._job.process(loaded, outcome)
                results.append(result)
            except ReadSkipped as skipped:
                outcome = outcome._replace(outcome=str(skipped))
                if isinstance(skipped, DamagedSignal):
                    damaged.setdefault(str(reads.file_of(entry)), skipped.cause)
            outcomes.append(outcome)
        return self._write(numbers, outcomes, damaged, results)

    def _load(
        self, numbers: Sequence[int], entries: Sequence[Entry]
    ) -> Iterator[LoadedRead | ReadSkipped]:
        """Short reads are loaded several at a time, which keeps that code in the CPU's cache."""
        waiting, samples = list[LoadedRead | ReadSkipped](), 0
        for number, entry in zip(numbers, entries, strict=True):
            try:
                waiting.append(
                    loaded := LoadedRead(number, *self._reads.load(entry, self._targets))
                )
                samples += len(loaded.read.signal.raw)
            except ReadSkipped as skipped:
                waiting.append(skipped.with_traceback(None))
            if samples > _SAMPLES_AHEAD:
                yield from waiting
                waiting, samples = [], 0
        yield from waiting

    def _entries(self, numbers: Sequence[int]) -> list[Entry]:
        rows = self._reads.alignments.rows.read(numbers[0], numbers[-1] + 1)
        return self._reads.entries_of(rows, self._targets)

    def _lost(self, number: int, entry: Entry) -> Shard:
        outcome = outcome_of(entry, self._reads)._replace(outcome=reasons.WORKER_DIED)
        return self._write([number], [outcome], {}, [])

    def _path(self, numbers: Sequence[int]) -> Path:
        return self._folder / f"{numbers[0]}-{numbers[-1]}"

    def _write(
        self,
        numbers: Sequence[int],
        outcomes: Sequence[Outcome],
        damaged: dict[str, str],
        results: Sequence[Result],
    ) -> Shard:
        summary, contents = self._job.pack(results) if results else ({}, {})
        totals, rows = pack_outcomes(outcomes)
        unmatched = [read.read_id for read in outcomes if read.signal_id == MISSING]
        summary = {**summary, **totals, "damaged": damaged, "progress": numbers[-1] + 1}
        summary["unmatched"] = [len(unmatched), next(iter(unmatched), None)]
        return Shard.write(self._path(numbers), summary, {**contents, **rows})
