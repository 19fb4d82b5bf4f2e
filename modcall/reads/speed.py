"""Checking the chemistry against the signal's speed and sample rate, as metadata can be wrong."""

from collections.abc import Sequence
from contextlib import suppress
from math import nan, sqrt
from typing import TYPE_CHECKING, NamedTuple

from modcall.chemistry.detection import detect_chemistry, report_mismatch
from modcall.chemistry.pores import SLOW_MODES, Chemistry
from modcall.errors import ModcallError, ReadSkipped
from modcall.reads import loci
from modcall.reads.targets import WHOLE_READS
from modcall.workers import Fatal, Workers

if TYPE_CHECKING:
    from modcall.reads.readset import ReadSet

_LEAST_BASES = 1000
"""Speed is measured on reads this long. In shorter ones, the adapter takes too much of the time."""
_ALIGNMENTS_SEARCHED = 500
_LEAST_READS, _MOST_READS = 8, 16
_MARGIN = 1.15


class _Pace(NamedTuple):
    """The measured sample rate and speed. Either is NaN if there are too few reads to tell."""

    sample_rate: float
    bases_per_second: float
    """The upper quartile of the reads' speeds, because stalls can only slow a read down."""


def check_speed(reads: "ReadSet") -> None:
    """Refuse a run in a slow mode, or a `--chemistry` that both metadata and signal contradict."""
    chemistry, slow = reads.chemistry, SLOW_MODES.get(reads.chemistry.name)
    recorded = {detect_chemistry(run) for run in reads.signals.runs} - {chemistry}
    overruled = [other for other in recorded if isinstance(other, Chemistry)]
    if not (slow or overruled):
        return
    pace = _measure(reads)
    for other in overruled:
        if _speaks_for(pace, other, chemistry):
            raise ModcallError(
                f"--chemistry says {chemistry.name}, but both the metadata and the signal of "
                f"{reads.inputs.name} are those of {other.name}; leave the option out"
            )
    is_slow = slow and pace.bases_per_second < _MARGIN * slow.bases_per_second
    if slow and is_slow and pace.sample_rate == slow.sample_rate:
        report_mismatch(
            f"the reads of {reads.inputs.name} run at {pace.bases_per_second:.0f} bases/s, like "
            f"{chemistry.name} at {slow.bases_per_second} bases/s",
            chemistry if reads.inputs.chemistry else None,
        )


def _speaks_for(pace: _Pace, one: Chemistry, other: Chemistry) -> bool:
    """Whether the signal's pace is clearly that of chemistry `one` and not of `other`.

    This separates chemistries whose tables are so alike that one's signal aligns to the other's.
    """
    if one.molecule != other.molecule:
        return False
    name = "sample_rate" if one.molecule == "rna" else "bases_per_second"
    seen, own, theirs = (getattr(source, name) for source in (pace, one, other))
    middle = sqrt(own * theirs)
    are_apart = max(own, theirs) > _MARGIN * min(own, theirs)
    return are_apart and (seen < middle if own < theirs else seen > middle)


def _measure(reads: "ReadSet") -> _Pace:
    def measure(_: Sequence[None]) -> _Pace:
        rows = reads.alignments.rows.read(0, _ALIGNMENTS_SEARCHED)
        rows = rows[loci.is_primary(rows)]
        is_long = rows["end"] - rows["start"] >= _LEAST_BASES
        is_enough = is_long.sum() >= _LEAST_READS
        rows = reads.first_usable(rows[is_long] if is_enough else rows, WHOLE_READS, _MOST_READS, 0)
        reads.preload(entries := reads.entries_of(rows, WHOLE_READS))
        rate, speeds = nan, []
        for entry in entries:
            with suppress(ReadSkipped):
                read = reads.load(entry, WHOLE_READS)[1]
                rate = read.signal.sample_rate
                speeds.append(len(read.basecall) * rate / len(read.signal.raw))
        is_known = is_enough and len(speeds) >= _LEAST_READS
        return _Pace(rate, sorted(speeds)[3 * len(speeds) // 4] if is_known else nan)

    with Workers(measure, 1) as workers:  # A damaged file may kill or hang its reader.
        (pace,) = workers.map([[None]])
    return _Pace(nan, nan) if isinstance(pace, Fatal) else pace
