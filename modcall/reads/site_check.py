"""Whether a list of sites lies on the bases that it should and, if not, the likely cause."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from modcall.chemistry.bases import UNKNOWN, Codes, reverse_complement
from modcall.chemistry.motifs import is_any_of
from modcall.errors import ModcallError
from modcall.reads.reference import Reference

log = logging.getLogger(__name__)

BOTH = "."
"""The strand of a row that names none."""
ONE_BASED_CURE = "BED is 0-based, so subtract 1 from each start"

_FLANK = 12
_ENOUGH_FOR_A_SHIFT = 10
_ENOUGH_FOR_CHANCE = 100
_CHANCE_DISTANCE = 0.15
"""Sites whose mix of bases is this close to that of their flanks lie on no base in particular."""


def check_bases(
    intervals: Sequence[tuple[str, str, int, int]],
    reference: Reference,
    parents: str,
    path: Path,
    *,
    are_peaks: bool,
) -> None:
    """Judge by a sample of intervals (contig, strand, start, end), unless most are wide.

    The peaks of a scan are known to be 0-based, and may lie on any base.
    """
    sample = [
        (contig, strand, start) for contig, strand, start, end in intervals if end - start == 1
    ]
    if 2 * len(sample) < len(intervals):
        return
    windows = np.array([_window(reference, contig, position) for contig, _, position in sample])
    opposite = reverse_complement(windows.T)[::-1].T
    strands = np.array([[strand] for _, strand, _ in sample])
    on_plus = is_any_of(windows, parents) & (strands != "-")
    on_minus = is_any_of(opposite, parents) & (strands != "+")
    lowered, given = (on_plus | on_minus)[:, _FLANK - 1 : _FLANK + 1].mean(axis=0)
    base, is_enough = " or ".join(parents), len(sample) >= _ENOUGH_FOR_A_SHIFT

    if are_peaks:
        if given == 0:
            raise ModcallError(
                f"none of the peaks in {path} is on {base}; choose a --mod of the bases that the "
                "scan's report names"
            )
        _warn_of_other_bases(given, base, path)
        return
    if lowered >= 0.95 and (given == 0 or (is_enough and given < 0.9)):
        raise ModcallError(
            f"the sites in {path} look 1-based: {given:.0%} are on {base}, but {lowered:.0%} would "
            f"be one base earlier; {ONE_BASED_CURE} and end"
        )
    # Without a strand, the 1-based C of a CpG passes for the C of the minus strand.
    is_one_late = on_plus[:, _FLANK - 1].all() and not on_plus[:, _FLANK].any()
    if is_enough and is_one_late and (strands == BOTH).all():
        raise ModcallError(
            f"the sites in {path} look 1-based: each lies one base after a {base}; "
            f"{ONE_BASED_CURE} and end, or give the strand in column 6 if minus is meant"
        )
    if given == 0 or (given < 0.9 and _is_chance(np.where(strands == "-", opposite, windows))):
        raise ModcallError(
            f"only {given:.0%} of the sites in {path} are on {base} in {reference.path}; "
            "are they for another reference, or for another --mod?"
        )
    _warn_of_other_bases(given, base, path)


def _warn_of_other_bases(given: float, base: str, path: Path) -> None:
    if given < 1:
        log.warning(
            "warning: ignoring about %.0f%% of the sites in %s, which are not on %s",
            *(100 * (1 - given), path, base),
        )


def _window(reference: Reference, contig: str, position: int) -> Codes:
    window = np.full(2 * _FLANK + 1, UNKNOWN, np.uint8)
    bases = reference.fetch(contig, position - _FLANK, position + _FLANK + 1)
    window[max(_FLANK - position, 0) :][: len(bases)] = bases
    return window


def _is_chance(windows: NDArray[np.uint8]) -> bool:
    fractions = np.array([(windows == code).mean(axis=0) for code in range(4)])
    distance = np.abs(fractions[:, _FLANK] - fractions.mean(axis=1)).sum() / 2
    return len(windows) >= _ENOUGH_FOR_CHANCE and distance < _CHANCE_DISTANCE
