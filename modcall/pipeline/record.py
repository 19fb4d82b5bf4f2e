"""What `run.json` says of a run's inputs, and checking by it that parts belong to one run."""

import os
import platform
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from typing import Any

import numba
import numpy as np
import pysam
from isal import isal_zlib

import modcall
from modcall.errors import ModcallError, UsageError
from modcall.formats import RUN
from modcall.reads.inputs import Inputs, several
from modcall.reads.readset import ReadSet
from modcall.reads.regions import describe_regions, join_regions, parse_region

_BLOCK = 1 << 16
_TEXT_BLOCKS, _OTHER_BLOCKS = 4096, 4
"""Files of up to this many blocks are read whole for their checksum, and larger ones in samples."""
_MUST_AGREE = ("settings", "checksums")


def describe_inputs(reads: ReadSet, control: Inputs | None, **digests: object) -> dict[str, Any]:
    """`digests` stand for whatever else the parts of a run must have in common."""
    return {
        "versions": {
            "modcall": modcall.__version__,
            "python": platform.python_version(),
            **{module.__name__: module.__version__ for module in (np, numba, pysam)},
        },
        "inputs": {
            **reads.inputs.describe(),
            "signal_files": len(reads.inputs.signal_files),
            "signal_reads": reads.signals.count,
            "control": control and control.describe(),
        },
        "checksums": {
            **_checksums(reads.inputs),
            "control": control and _checksums(control),
            **digests,
        },
        "regions": reads.regions,
    }


def combine_runs(
    folders: Sequence[Path],
    runs: Sequence[dict[str, Any]],
    lengths: Mapping[str, int],
    upgrade: Callable[[dict[str, Any]], dict[str, Any]] = dict,
) -> dict[str, Any]:
    """The record of all parts together. They must agree, and their regions may not overlap."""
    regions, damaged = [], dict[str, str]()
    for folder, run in zip(folders, runs, strict=True):
        try:
            _check_agreement(folders[0], upgrade(runs[0]), folder, upgrade(run))
            regions += [(parse_region(text, lengths), folder) for text in run["regions"] or lengths]
            damaged = run["damaged_files"] | damaged
        except (KeyError, TypeError, AttributeError, UsageError) as error:
            raise ModcallError(
                f"{folder / RUN} is damaged: {error}; run that part again"
            ) from error
    for (first, one), (second, other) in pairwise(sorted(regions)):
        if first.contig == second.contig and second.start < first.end:
            raise ModcallError(
                f"{one} and {other} overlap ({first} and {second}), so reads would count twice; "
                "leave one out"
            )
    return upgrade(runs[0]) | {
        "regions": describe_regions(
            join_regions((region for region, _ in regions), lengths), lengths
        ),
        "damaged_files": dict(sorted(damaged.items())),
    }


def _check_agreement(first: Path, model: dict[str, Any], folder: Path, run: dict[str, Any]) -> None:
    fields = [("versions", "modcall"), ("table", "modifications"), ("inputs", "signal_reads")]
    fields += [(section, name) for section in _MUST_AGREE for name in model[section]]
    for section, name in fields:
        if run[section].get(name) != model[section][name]:
            what = f"the content of their {name}" if section == "checksums" else f"{section}.{name}"
            raise ModcallError(
                f"{first} and {folder} are not parts of one run; they differ in {what}:\n"
                f"  {model[section][name]}\n  {run[section].get(name)}\n"
                "  run them again with the same inputs and options"
            )


def _checksums(inputs: Inputs) -> dict[str, str]:
    """So that `merge` can compare content, wherever the files lie."""
    return {
        "reads": _checksum(inputs.signal_files, 0),
        "alignments": _checksum(inputs.bam_files or inputs.basecall_files, _OTHER_BLOCKS),
        "reference": _checksum(several(inputs.reference), _TEXT_BLOCKS),
        "sites": _checksum(inputs.sites, _TEXT_BLOCKS),
        "read_list": _checksum(several(inputs.read_list), _TEXT_BLOCKS),
    }


def _checksum(paths: Iterable[Path], blocks: int) -> str:
    """It does not depend on the order of the files."""
    total = 0
    for path in filter(Path.is_file, paths):
        status = path.stat()
        total += _file_checksum(path.absolute(), status.st_size, status.st_ctime_ns, blocks)
    return f"{total % 2**32:08x}"


@lru_cache(maxsize=16)  # Every sample of an experiment has the same reference and sites.
def _file_checksum(path: Path, size: int, changed: int, blocks: int) -> int:
    checksum = isal_zlib.crc32(str(size).encode())
    if blocks:
        with path.open("rb", buffering=0) as file:
            for start in range(0, size, max(_BLOCK, size // blocks)):
                checksum = isal_zlib.crc32(os.pread(file.fileno(), _BLOCK, start), checksum)
    return checksum
