"""Estimating the disk that a run needs, so that one which cannot finish does not start."""

import logging
import shutil
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from modcall.errors import ModcallError, ReadSkipped
from modcall.pipeline.stage import Stage
from modcall.reads.readset import ReadSet
from modcall.reads.records import parse_record
from modcall.reads.targets import Targets

log = logging.getLogger(__name__)

_ALIGNMENTS_DRAWN = 50
_PLAINLY_SHORT = 0.5
"""Estimates are rough, so a run is refused only if less than this part of one is there."""


class DiskRates(NamedTuple):
    """The bytes that a command needs at its peak, results included, for each unit of its input."""

    base: float = 0
    read_site: float = 0
    record_character: float = 0
    """For each character that an alignment has in SAM, with its qualities and tags."""


def estimate_disk(reads: ReadSet, targets: Targets, rates: DiskRates) -> float:
    """In bytes, from alignments spread evenly over the bases of the run. No signal is read."""
    rows = reads.alignments.rows
    totals = [int((block["read_end"] - block["read_start"]).sum()) for block in rows.blocks()]
    step, passed, size = sum(totals) / _ALIGNMENTS_DRAWN, 0, 0.0
    marks = step * (np.arange(_ALIGNMENTS_DRAWN) + 0.5)
    for block, total in zip(rows.blocks(), totals, strict=True):
        lengths = block["read_end"] - block["read_start"]
        drawn = lengths.cumsum().searchsorted(
            marks[(passed < marks) & (marks <= passed + total)] - passed
        )
        for entry, bases in zip(
            reads.entries_of(block[drawn], targets), lengths[drawn], strict=True
        ):
            if entry.reason:
                continue
            with suppress(ReadSkipped, UnicodeDecodeError):
                record = reads.alignments.record(entry.locus)
                sites = targets.candidates(parse_record(record, reads.reference)).wanted.sum()
                if sites or not targets.parents:
                    size += step / bases * np.dot(rates, (bases, sites, len(record.to_string())))
        passed += total
    return size


def require_disk(stage: Stage, size: float) -> None:
    """Refuse a run that needs about `size` bytes if they are plainly not there."""
    room = shutil.disk_usage(stage.path).free
    if room < size:  # What an earlier attempt wrote need not be written again.
        room += sum(path.lstat().st_size for path in stage.path.rglob("*"))
    shortage = (
        f"this run needs about {_spelled(size)} of disk beside {stage.output}, and has "
        f"{_spelled(room)}"
    )
    if room < _PLAINLY_SHORT * size:
        raise ModcallError(
            f"{shortage}\n  make room, put the output (-o) on another disk, or do less at once "
            "with --region"
        )
    if room < size:
        log.warning("warning: %s; if the disk fills, make room and repeat the command", shortage)


def _spelled(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:,.1f} MB"
