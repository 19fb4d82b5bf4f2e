"""Reading the evidence back from a finished part of a run, in any format version."""

import zlib
from array import array
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import islice
from pathlib import Path
from typing import IO, Any, cast
from zipfile import BadZipFile

import numpy as np
import pysam
from isal import igzip, isal_zlib
from numpy.typing import NDArray

from modcall.calling import folder as results
from modcall.calling.decoys import ByBase, no_decoys, read_decoys
from modcall.calling.evidence import ReadEvidence
from modcall.calling.plan import CERTAIN, Plan
from modcall.chemistry.bases import BASES, encode, reverse_complement
from modcall.engines.results import IMPOSSIBLE
from modcall.errors import ModcallError
from modcall.files import open_text
from modcall.model.contexts import CONTEXTS
from modcall.pipeline.outcomes import CALLED, Outcome
from modcall.reads.cigar import reference_positions


def upgrade_run(run: dict[str, Any]) -> dict[str, Any]:
    """A `run.json` of version 1 as it would be now. Its calls were made under a flat prior."""
    if run["format_version"] > 1:
        return run
    return run | {
        "inputs": run["inputs"] | {"control": None},
        # Content was not recorded, so the paths must agree.
        "checksums": {"paths": run["inputs"], "table": run["table"]},
        "table": run["table"] | {"rivals": []},
        "learning": None,
        "settings": run["settings"] | {"prior": "flat"},
    }


def open_bam(part: Path) -> pysam.AlignmentFile:
    try:
        return pysam.AlignmentFile(bytes((part / results.BAM).absolute()))
    except (OSError, ValueError) as error:
        raise ModcallError(
            f"cannot read {part / results.BAM}: {error}; call that part again"
        ) from error


def read_part(part: Path, plan: Plan, version: int) -> Iterator[ReadEvidence]:
    """In the order of `reads.tsv.gz`. A read that was skipped has no sites."""
    # A row of version 2 ends with a byte for the site and one for each slot, which are not needed.
    size = plan.dtype.itemsize + (version == 2) * (1 + plan.slots.shape[1])
    with ExitStack() as stack:
        try:
            reads, bam = (
                stack.enter_context(open_text(part / results.READS)),
                stack.enter_context(open_bam(part)),
            )
            name = results.EVIDENCE if version > 1 else results.CALLS
            stored = stack.enter_context(igzip.open(part / name))
            if version == 1:
                stored.readline()
            for read in map(Outcome.parse, islice(reads, 1, None)):
                record = next(bam) if read.outcome == CALLED else None
                if record and record.query_name != read.read_id:
                    raise ValueError(read.read_id)
                if record:
                    _restore_lowered_calls(record)
                if version > 1:
                    rows = np.frombuffer(stored.read(read.sites * size), np.uint8).reshape(
                        read.sites, size
                    )
                    sites = rows[:, : plan.dtype.itemsize].copy().view(plan.dtype)[:, 0]
                    yield ReadEvidence(read, record, sites)
                else:
                    yield ReadEvidence(read, record, _from_rows(stored, read, record, plan))
            if stored.read(1):
                raise ValueError(name)
        except (  # type: ignore[misc]  # isal declares its error as an instance
            ValueError,
            LookupError,
            StopIteration,
            OSError,
            EOFError,
            isal_zlib.error,
        ) as error:
            raise changed_error(part) from error


def read_control(part: Path, plan: Plan, rows: int) -> Iterator[NDArray[Any]]:
    """The control's read-sites, so many at a time."""
    try:
        with igzip.open(part / results.CONTROL) as file:
            while block := file.read(rows * plan.control_dtype.itemsize):
                yield np.frombuffer(block, plan.control_dtype)
    except (OSError, ValueError, EOFError, isal_zlib.error) as error:  # type: ignore[misc]
        raise changed_error(part) from error


def read_part_decoys(part: Path, plan: Plan, version: int) -> ByBase:
    if version < 3:
        return no_decoys(plan)
    try:
        return read_decoys(part / results.DECOYS, plan)
    except (OSError, ValueError, KeyError, EOFError, BadZipFile, zlib.error) as error:
        raise changed_error(part) from error


def _restore_lowered_calls(record: pysam.AlignedSegment) -> None:
    """0.2.0 lowered other modifications' calls, and kept the original start of `ML` in `kl`."""
    if record.has_tag("kl"):
        original, lowered = (cast("array[int]", record.get_tag(name)) for name in ("kl", "ML"))
        record.set_tag("ML", original + lowered[len(original) :])
        record.set_tag("kl", None)


def check_complete(part: Path, run: dict[str, Any]) -> None:
    """Refuse a folder whose tables lack rows that its `run.json` counts."""
    statuses = (found.get("sites", {}) for found in run["sample"].values())
    rows = {
        results.CALLS: 1 + sum(run["calls"].values()),
        results.READS: 1 + run["alignments"]["total"],
        results.FRACTIONS: 1 + sum(sum(counts.values()) for counts in statuses),
        results.SITES: run["site_rows"],
        results.SEGMENTS: run["segments"],
    }
    for name, count in rows.items():
        with open_text(part / name) as text:
            if sum(block.count("\n") for block in iter(lambda: text.read(1 << 20), "")) != count:
                raise changed_error(part)


def changed_error(part: Path) -> ModcallError:
    return ModcallError(
        f"the files in {part} were changed, cut short or deleted; call that part again"
    )


def _from_rows(
    calls: IO[bytes], read: Outcome, record: pysam.AlignedSegment | None, plan: Plan
) -> NDArray[Any]:
    """Under a flat prior, probabilities give the likelihood ratios."""
    if record is None:
        return np.zeros(0, plan.dtype)
    ids, _, positions, _, names, probabilities, _ = zip(
        *(line.decode().split("\t") for line in islice(calls, read.rows)), strict=True
    )
    if ids != (read.read_id,) * read.rows:
        raise ValueError(read.read_id)
    numbers = {mod.name: number for number, mod in enumerate(plan.modifications)}
    mods = np.array([numbers[name] for name in names])
    bases = np.array([BASES.index(mod.parent) for mod in plan.modifications])[mods]
    position, first, site = np.unique(np.array(positions, np.int64), True, True)
    chances = np.zeros((len(position), plan.slots.shape[1]))
    chances[site, (plan.slots[bases] == mods[:, None]).argmax(axis=1)] = np.array(
        probabilities, float
    )
    least = 0.1 / CERTAIN
    llr = np.log(
        np.maximum(chances, least) / np.maximum(1 - chances.sum(axis=1, keepdims=True), least)
    )

    sites, bases = np.zeros(len(position), plan.dtype), bases[first]
    sites["llr"], sites["position"] = np.where(plan.slots[bases] < 0, IMPOSSIBLE, llr), position
    sites["context"], sites["ordinal"] = bases * CONTEXTS, -1
    sites["is_reverse"] = record.is_reverse
    if record.query_sequence:
        called, at = encode(record.query_sequence), reference_positions(record)
        if record.is_reverse:
            called = reverse_complement(called)
        for base in np.unique(bases):
            _, ordinals, rows = np.intersect1d(at[called == base], position, return_indices=True)
            is_own = bases[rows] == base
            sites["ordinal"][rows[is_own]] = ordinals[is_own]
    return sites
