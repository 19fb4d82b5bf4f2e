"""The call folders that are compared: finding them, and checking that they are comparable."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from modcall.calling.folder import RUN, read_run, sample_folders
from modcall.calling.parts import open_bam, upgrade_run
from modcall.calling.plan import Plan
from modcall.errors import ModcallError, UsageError
from modcall.reads.bam_files import lengths_of
from modcall.reads.sheet import choose_sides

_TOGETHER = "call all samples together, with `modcall call --sample-sheet`"


class Called(NamedTuple):
    """One sample's call folder."""

    name: str
    condition: str
    """For a folder that was called alone, its path as it was given."""
    folder: Path
    run: dict[str, Any]
    plan: Plan


def open_sides(folders: Sequence[Path], between: Sequence[str]) -> tuple[list[Called], ...]:
    """The samples of A and those of B."""
    if not folders:
        raise UsageError("give the folders that `modcall call` wrote")
    samples = [_open(own) for folder in folders for own in sample_folders(folder)]
    sides = choose_sides(samples, between)
    chosen, seen = [*sides[0], *sides[1]], dict[str, Called]()
    for sample in chosen:
        _check_alike(chosen[0], sample)
        if (other := seen.setdefault(_reads_of(sample), sample)) is not sample:
            raise ModcallError(
                f"{other.folder} and {sample.folder} hold the same reads, which would count twice; "
                "leave one out, or if they are parts of one run, join them with `modcall merge`"
            )
    return sides


def contig_lengths(samples: Sequence[Called]) -> dict[str, int]:
    """Of every contig that any sample knows."""
    lengths: dict[str, int] = {}
    for sample in samples:
        for contig, length in lengths_of(sample.plan.header).items():
            if lengths.setdefault(contig, length) != length:
                raise ModcallError(
                    f"{sample.folder} was called on another reference than the other samples: "
                    f"{contig} has {length:,} bases there, and {lengths[contig]:,} in theirs"
                )
    return lengths


def _open(folder: Path) -> Called:
    run = read_run(folder)
    if "command" in run:
        raise ModcallError(f"{folder} is a result of modcall {run['command']}, and not of call")
    try:
        with open_bam(folder) as bam:
            plan = Plan.of(run := upgrade_run(run), bam.header)
        if about := run.get("experiment"):
            return Called(about["sample"], about["condition"], folder, run, plan)
    except (KeyError, TypeError) as error:
        raise ModcallError(f"{folder / RUN} is damaged: {error}; run that call again") from error
    return Called(folder.resolve().name, str(folder), folder, run, plan)


def _reads_of(sample: Called) -> str:
    inputs, about = sample.run["inputs"], sample.run.get("experiment") or {}
    files = [inputs.get(name) for name in ("reads", "bam", "fastq", "read_list")]
    sums = [sample.run["checksums"].get(name) for name in ("reads", "alignments", "read_list")]
    return ascii([files, sums, about.get("group_by") and about["sample"]])


def _entry(record: Any, path: Sequence[str]) -> object:
    for name in path:
        record = record.get(name)
    return sorted(record) if isinstance(record, list) else record


def _check_alike(one: Called, other: Called) -> None:
    """Anything that changes a read's ratio would look like a difference between the samples."""
    learned = f"{one.folder}/learned.model" if (one.folder / "learned.model").exists() else "FILE"
    for path, what, cure in (
        (("format_version",), "versions of modcall", f"call the older again, or {_TOGETHER}"),
        (("table", "chemistry"), "chemistries", "only samples of one chemistry can be compared"),
        (
            ("checksums", "table"),
            "tables",
            f"{_TOGETHER}, or give every call the same table, with --model {learned}",
        ),
        (("settings", "engine"), "engines", _TOGETHER),
        (("settings", "motifs"), "motifs", f"give each call the same --motif, or {_TOGETHER}"),
        (("checksums", "control"), "controls", f"give all the same one or none, or {_TOGETHER}"),
    ):
        if _entry(one.run, path) != _entry(other.run, path):
            raise ModcallError(
                f"{one.folder} and {other.folder} were called with different {what}, so they "
                f"would differ where the samples do not\n  {cure}"
            )
