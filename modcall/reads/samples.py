"""A sample with its optional control, and drawing reads from either."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from modcall.errors import ModcallError, UsageError
from modcall.reads.ids import hash_ids, pack_ids
from modcall.reads.inputs import Inputs, PathName
from modcall.reads.pool import BUDGET, pool_alignments
from modcall.reads.read import Candidates, Read
from modcall.reads.readset import Entry, ReadSet
from modcall.reads.targets import Targets

MOST_SITES = 50_000
MOST_SAMPLES = 50_000_000
_LEAST_READS = 8
"""However long they are: learning checks reads against one another."""
_STRETCH, _DEEP, _MOST_POOLED, _MOST_OVERLAPPING = 1 << 14, 120, 20_000, 1000
_OWN_OPTIONS = ("bam", "fastq", "read_list")


class Samples:
    """The inputs of a sample and of an unmodified control. Either may be missing, but not both.

    `bam`, `fastq` and `read_list` have twins that start with `control_`. Every other option of
    `Inputs` holds for both.
    """

    def __init__(
        self,
        *,
        reads: PathName | Sequence[PathName] = (),
        control_reads: PathName | Sequence[PathName] = (),
        **options: Any,
    ) -> None:
        own = {name: options.pop(name, None) for name in _OWN_OPTIONS}
        of_control = {name: options.pop(f"control_{name}", None) for name in _OWN_OPTIONS}
        if not (reads or control_reads):
            raise UsageError("give --reads, --control-reads or both")
        require_reads("--", reads, own)
        require_reads("--control-", control_reads, of_control)
        self.sample = Inputs(reads=reads, **own, **options).completed() if reads else None
        self.control = None
        if control_reads:
            if self.sample:
                options["reference"] = self.sample.reference
            control = Inputs(reads=control_reads, **of_control, **options, is_control=True)
            self.control = control.completed()

    @property
    def paths(self) -> list[Path]:
        """What no output may replace."""
        return [path for inputs in (self.sample, self.control) if inputs for path in inputs.paths]

    @contextmanager
    def open(
        self, *, threads: int | None = None, strict: bool = False, folder: Path | None = None
    ) -> Iterator[tuple[ReadSet | None, ReadSet | None]]:
        """The sample and the control, which must be of one chemistry. `folder` is `ReadSet`'s."""
        with ExitStack() as stack:

            def enter(inputs: Inputs | None, name: str) -> ReadSet | None:
                if not inputs:
                    return None
                own = folder / name if folder else None
                return stack.enter_context(
                    ReadSet(inputs, threads=threads, strict=strict, folder=own)
                )

            sample, control = enter(self.sample, "sample"), enter(self.control, "control")
            if sample and control:
                check_same_chemistry(sample, control)
            yield sample, control


def check_same_chemistry(sample: ReadSet, control: ReadSet) -> None:
    if sample.chemistry != control.chemistry:
        raise ModcallError(
            f"the control {control.inputs.name} is {control.chemistry.name}, but the sample is "
            f"{sample.chemistry.name}; give a control of the same chemistry"
        )


def require_reads(prefix: str, reads: object, options: dict[str, Any]) -> None:
    """Refuse options that describe a sample which was not given."""
    for name, value in options.items():
        if value and not reads:
            raise UsageError(f"{prefix}{name.replace('_', '-')} needs {prefix}reads")


def draw_reads(
    reads: ReadSet,
    targets: Targets,
    most_reads: int,
    seed: int,
    *,
    anywhere: bool = False,
    most_sites: int | None = None,
    most_samples: int | None = None,
) -> list[tuple[Read, Candidates]]:
    """Reads in a seeded random order, until they hold `most_sites` or `most_samples`.

    They are drawn evenly from all alignments in the regions, and it is an error if none is usable.
    With `anywhere`, the regions are ignored and the time taken has a bound, so that all parts of
    a run get the same reads; these are primary alignments, and there may be none.
    """
    most_sites, most_samples = most_sites or MOST_SITES, most_samples or MOST_SAMPLES
    if anywhere:
        targets = replace(targets, regions=None)
        entries = _from_anywhere(reads, targets, most_reads, most_samples, seed)
    else:
        entries = reads.sample(targets, most_reads, seed)
        entries = [entries[n] for n in np.random.default_rng(seed).permutation(len(entries))]
    drawn, sites, samples = [], 0, 0
    for read, candidates in reads.iterate(targets, entries):
        drawn.append((read, candidates))
        sites, samples = sites + candidates.wanted.sum(), samples + len(read.signal.raw)
        if len(drawn) >= _LEAST_READS and (sites >= most_sites or samples >= most_samples):
            break
    reads.release()
    if not (drawn or anywhere):
        skipped = reads.skipped
        skipped.update(entry.reason for entry in reads.entries(targets) if entry.reason)
        why = ", ".join(f"{times}: {reason}" for reason, times in skipped.most_common(3))
        raise ModcallError(
            f"no read of {reads.inputs.name} can be used ({why or 'none is aligned there'}); "
            "check the sites, regions and filters"
        )
    return drawn


def draw_overlapping(
    reads: ReadSet, targets: Targets, bases: int, seed: int
) -> list[tuple[Read, Candidates]]:
    """The first reads of `overlapping_entries`."""
    entries = overlapping_entries(reads, targets, bases, seed)[:_MOST_OVERLAPPING]
    drawn = list(reads.iterate(replace(targets, regions=None), entries))
    reads.release()
    return drawn


def run_bases(reads: ReadSet, targets: Targets, seed: int) -> float:
    """About how many bases the usable reads of the whole run have, whatever the regions are."""
    pool = pool_alignments(reads.alignments, targets.sites, seed)
    lengths = pool["end"] - pool["start"].astype(float)
    some = pool[:: len(pool) // _MOST_OVERLAPPING + 1]
    usable = reads.first_usable(some, replace(targets, regions=None), len(some), seed)
    is_whole = lengths.sum() < BUDGET / 2
    whole = lengths.sum() if is_whole else lengths.mean() * max(reads.signals.count, len(pool))
    return float(whole * len(usable) / max(len(some), 1))


def overlapping_entries(reads: ReadSet, targets: Targets, bases: int, seed: int) -> list[Entry]:
    """Reads with about so many bases, which pile up as deeply as the run allows.

    They come from a few stretches of the reference, the same ones in every sample and whatever the
    regions are. No stretch gives more than `_DEEP` reads.
    """
    targets = replace(targets, regions=None)
    pool = reads.first_usable(
        pool_alignments(reads.alignments, targets.sites, seed), targets, _MOST_POOLED, seed
    )
    names = (
        f"{reads.alignments.contigs[n]}:{start // _STRETCH}"
        for n, start in pool[["contig_number", "start"]].tolist()
    )
    stretch = hash_ids(pack_ids(names), seed)
    order = stretch.argsort(kind="stable")
    rows = pool[order[np.arange(len(order)) - stretch[order].searchsorted(stretch[order]) < _DEEP]]
    enough = (rows["read_end"] - rows["read_start"]).clip(max=_STRETCH).cumsum().searchsorted(bases)
    return reads.entries_of(rows[: enough + 1], targets)


def _from_anywhere(
    reads: ReadSet, targets: Targets, most_reads: int, most_samples: int, seed: int
) -> list[Entry]:
    pool = pool_alignments(reads.alignments, targets.sites, seed)
    rows = reads.first_usable(pool, targets, most_reads, seed)
    samples_per_base = reads.chemistry.sample_rate / reads.chemistry.bases_per_second
    enough = (
        (rows["read_end"] - rows["read_start"])
        .cumsum()
        .searchsorted(most_samples / samples_per_base)
    )
    entries = reads.entries_of(rows[: max(enough + 1, _LEAST_READS)], targets)
    reads.preload(entries)
    return entries
