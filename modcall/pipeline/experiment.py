"""The skeleton of every command that reads signal, for any number of samples.

    sources = Sources(sample_sheet=sheet, group_by=tag, **inputs)
    staging = partial(staged_folder, output, "calls", NAMES, force=force)
    with sources.open(staging, "call", settings, threads=threads) as experiment:
        shards = experiment.map([job for sample in experiment.samples], targets, title="Calling")
        ...  # write results to `experiment.stage`, or each sample's to `experiment.stages()`

Results appear only if the block succeeds. The same command goes on from where a stopped one ended.
"""

import logging
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from modcall.errors import ModcallError, ReadSkipped, UsageError
from modcall.pipeline.runner import Job, map_samples
from modcall.pipeline.shards import Shard
from modcall.pipeline.stage import Stage, fingerprint
from modcall.reads.inputs import Inputs, PathName
from modcall.reads.readset import ReadSet
from modcall.reads.rows import Rows
from modcall.reads.samples import Samples, check_same_chemistry
from modcall.reads.sheet import MOST_SAMPLES, Sample, folder_names, read_sheet
from modcall.reads.targets import WHOLE_READS, Targets
from modcall.workers import Workers, map_each

log = logging.getLogger(__name__)

Result = TypeVar("Result")
Staging = Callable[..., AbstractContextManager[Stage]]
"""`staged_folder` or `staged_files`, with all its arguments but `inputs` and `job`."""

_READS_COMPARED = 16


class Member(NamedTuple):
    """One sample of an open experiment."""

    name: str
    """Safe as the name of a folder. It is empty for the only sample of a plain run."""
    condition: str
    """From the sheet, or the value of the tag."""
    reads: ReadSet


@dataclass(frozen=True)
class Experiment:
    stage: Stage
    pooled: ReadSet
    """The reads of all samples together, but not the control's."""
    samples: Sequence[Member]
    control: ReadSet | None
    tag: str | None

    def stages(self) -> list[Stage]:
        """Where each sample's own results go: in a subfolder, unless the run is a plain one."""
        return [self.stage.subfolder(one.name) if one.name else self.stage for one in self.samples]

    def describe(self, sample: Member) -> dict[str, Any] | None:
        """For the sample's `run.json`."""
        if not sample.name:
            return None
        return {"sample": sample.name, "condition": sample.condition, "group_by": self.tag}

    def map(
        self, jobs: Sequence[Job[Result]], targets: Targets, *, title: str, **options: Any
    ) -> list[list[Shard]]:
        """Each sample's shards, from a job for each. The options are those of `map_samples`."""
        reads, folder = [one.reads for one in self.samples], self.stage.folder(title.lower())
        return map_samples(jobs, reads, targets, folder, title=title, **options)


class Sources:
    """All that the user named as input, checked but not yet opened.

    The samples are those of a sheet, the groups of a tag, or else the one that `reads` names.
    """

    def __init__(
        self, *, sample_sheet: PathName | None = None, group_by: str | None = None, **inputs: Any
    ) -> None:
        if sample_sheet and group_by:
            raise UsageError("give --sample-sheet or --group-by, not both")
        if group_by and not re.fullmatch("[A-Za-z][A-Za-z0-9]", group_by):
            raise UsageError(f"--group-by takes a BAM tag, such as HP, RG or BC, not {group_by!r}")
        if not (sample_sheet or inputs.get("reads")):
            raise UsageError("give the signal files with --reads")
        self.tag, self.sheet, self.paths = group_by, list[Sample](), list[Path]()
        if sample_sheet:
            shared = {name: value for name, value in inputs.items() if "control" not in name}
            self.sheet = read_sheet(Path(sample_sheet), **shared)
            self.pooled = Inputs.pooled([sample.inputs for sample in self.sheet])
            self.control, self.paths = None, [Path(sample_sheet)]
            if any(inputs[name] for name in inputs.keys() - shared):
                own: dict[str, Any] = {"reference": self.pooled.reference, "read_list": None}
                self.control = Samples(**inputs | own).control
        else:
            given = Samples(**inputs)
            assert given.sample
            self.pooled, self.control = given.sample, given.control
        self.paths += self.pooled.paths + (self.control.paths if self.control else [])

    @contextmanager
    def open(
        self,
        staging: Staging,
        command: str,
        settings: Sequence[object],
        *,
        files: Sequence[Path] = (),
        threads: int | None = None,
        strict: bool = False,
    ) -> Iterator[Experiment]:
        """`settings` and `files` are whatever else the results depend on."""
        paths = [*self.paths, *files]
        job = fingerprint(paths, command, self.pooled, self.control, self.tag, settings)
        with staging(inputs=paths, job=job) as stage, ExitStack() as stack:

            def enter(inputs: Inputs, name: str, **more: Any) -> ReadSet:
                return stack.enter_context(
                    ReadSet(
                        inputs, threads=threads, strict=strict, folder=stage.folder(name), **more
                    )
                )

            listed = [sample.inputs for sample in self.sheet]
            pooled = enter(self.pooled, "inputs", samples=listed, tag=self.tag)
            control = enter(self.control, "control inputs") if self.control else None
            if control:
                check_same_chemistry(pooled, control)
            yield Experiment(stage, pooled, self._members(pooled), control, self.tag)

    def _members(self, pooled: ReadSet) -> list[Member]:
        if self.tag:
            return _groups(pooled, self.tag)
        if not self.sheet:
            return [Member("", "", pooled)]
        _check_distinct(pooled, [sample.name for sample in self.sheet])
        pairs = zip(self.sheet, pooled.by_sample(), strict=True)
        return [Member(sample.name, sample.condition, reads) for sample, reads in pairs]


def map_members(work: Callable[[int, int], Result], count: int, cores: int, title: str) -> list:
    """`work(number, processes)` for each sample. Many samples go to a worker each, and a few share
    the workers in turn."""
    if count < 2 * cores or cores == 1:
        return [work(number, cores) for number in range(count)]
    return map_each(lambda number: work(number, 1), range(count), cores, title)


def mixed_samples(reads: ReadSet) -> list[str]:
    """The barcodes or sample names of reads that are taken as one sample, if they have several."""
    labels = [label.decode(errors="replace") for label in reads.alignments.labels() if label]
    if len(labels) < 2:
        return []
    log.warning(
        "warning: the reads of %s have %s barcodes or sample names (%s), and the results pool "
        "them; to keep them apart, give --group-by BC or --group-by RG",
        *(
            reads.inputs.name,
            f"{len(labels):,}",
            ", ".join(labels[:3]) + ", ..." * (len(labels) > 3),
        ),
    )
    return labels[:MOST_SAMPLES]


def _groups(pooled: ReadSet, tag: str) -> list[Member]:
    labels = pooled.alignments.labels(anywhere=True)
    files = ", ".join(map(str, pooled.inputs.bam or pooled.inputs.fastq or pooled.inputs.reads))
    if not any(labels):
        raise ModcallError(
            f"no aligned read of {files} has the tag {tag}; tag them first, or leave out --group-by"
        )
    if len(labels) > MOST_SAMPLES:
        raise ModcallError(
            f"the tag {tag} has {len(labels):,} values in {files}, and --group-by takes at most "
            f"{MOST_SAMPLES:,}; choose another tag"
        )
    labels.sort(key=lambda label: (not label, len(label), label))
    values = [label.decode(errors="replace") for label in labels]
    groups = zip(folder_names(values), values, pooled.by_label(labels), strict=True)
    return [Member(name, value or name, reads) for name, value, reads in groups]


def _check_distinct(pooled: ReadSet, names: Sequence[str]) -> None:
    """Refuse copies of one read set. Simulated samples may share read ids, but not their signal."""
    if not (shared := pooled.alignments.shared_reads(_READS_COMPARED)):
        return

    def are_copies(reads: Sequence[Rows]) -> bool:
        try:
            entries = pooled.entries_of(reads[0][:2], WHOLE_READS)
            one, other = (pooled.load(at, WHOLE_READS)[1].signal.raw for at in entries)
            return np.array_equal(one, other)
        except ReadSkipped:
            return False

    with Workers(are_copies, 1) as workers:  # A damaged file may kill or hang its reader.
        verdicts = workers.map([rows] for rows in shared)
        copies = [rows for rows, found in zip(shared, verdicts, strict=True) if found is True]
    if 2 * len(copies) > len(shared):
        one, other = (names[number] for number in copies[0]["sample"][:2])
        raise ModcallError(
            f"the samples {one} and {other} have the same reads, such as "
            f"{copies[0]['read_id'][0].decode()}, which would count twice; give each its own"
        )
