"""Event detection by Student's t in two windows, the method and settings that nanopolish uses.

The engine cuts signal in its own way. Programs that were trained on nanopolish's output, such as
m6Anet, read the length and noise of these particular events, so the export has to find them too.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from modcall.chemistry.pores import Molecule
from modcall.kernels import Integers, inlined, lean_kernel

Doubles = NDArray[np.float64]


class Detector(NamedTuple):
    """The short window finds most steps. The long one finds small steps between long events."""

    short_window: int
    long_window: int
    short_threshold: float
    long_threshold: float
    prominence: float
    """How far t must rise before a peak, and fall after it."""


DETECTORS: dict[Molecule, Detector] = {
    "dna": Detector(3, 6, 1.4, 9.0, 0.2),
    "rna": Detector(7, 14, 2.5, 9.0, 1.0),
}


class Events(NamedTuple):
    """Stretches of signal between steps. The mean and SD are in the units of the raw samples."""

    start: Integers
    end: Integers
    mean: Doubles
    sd: Doubles


class _Search(NamedTuple):
    """The state of one window's search for its next peak."""

    extreme: float
    """The lowest t so far, or the highest once a peak has begun."""
    peak: int
    """The sample with the highest t, or 0 before a peak has begun."""
    has_fallen: bool


def detect_events(raw: NDArray[np.int16], detector: Detector) -> Events:
    """Cut a whole signal into events, in time order."""
    sums, squares = np.zeros((2, len(raw) + 1))
    np.cumsum(raw, dtype=np.float64, out=sums[1:])
    np.cumsum(np.square(raw, dtype=np.float64), out=squares[1:])
    is_edge = np.zeros(len(raw) + 1, np.bool_)
    is_edge[[0, -1]] = True
    _mark_steps(sums, squares, detector, is_edge)
    edges = np.flatnonzero(is_edge)
    sizes = np.diff(edges)
    mean = np.diff(sums[edges]) / sizes
    variance = np.maximum(np.diff(squares[edges]) / sizes - mean**2, 0)
    return Events(edges[:-1], edges[1:], mean, np.sqrt(variance))


@lean_kernel
def _mark_steps(
    sums: Doubles, squares: Doubles, detector: Detector, is_edge: NDArray[np.bool_]
) -> None:
    short_window, long_window, short_threshold, long_threshold, prominence = detector
    short = long = idle = _Search(1e30, 0, False)
    long_resumes = 0
    for at in range(1, len(sums) - 1):
        t = _t_statistic(sums, squares, at, short_window)
        was_in_peak = short.peak > 0
        short = _follow(short, at, t, short_threshold, prominence)
        if was_in_peak and short.extreme > short_threshold:
            long, long_resumes = idle, short.peak + short_window
        if short.has_fallen and at - short.peak > short_window // 2:
            is_edge[short.peak], short = True, _Search(t, 0, False)
        if at > long_resumes:
            t = _t_statistic(sums, squares, at, long_window)
            long = _follow(long, at, t, long_threshold, prominence)
            if long.has_fallen and at - long.peak > long_window // 2:
                is_edge[long.peak], long = True, _Search(t, 0, False)


@inlined
def _t_statistic(sums: Doubles, squares: Doubles, at: int, window: int) -> float:
    """Compare the `window` samples before `at` with those from `at` on."""
    if at < window or at + window >= len(sums):
        return 0.0
    before, after = sums[at] - sums[at - window], sums[at + window] - sums[at]
    scatter = squares[at + window] - squares[at - window] - (before**2 + after**2) / window
    return abs(after - before) / np.sqrt(max(scatter, 1e-6))


@inlined
def _follow(search: _Search, at: int, t: float, threshold: float, prominence: float) -> _Search:
    extreme, peak, has_fallen = search
    if t > extreme + (0 if peak else prominence):
        return _Search(t, at, has_fallen)
    if not peak:
        return _Search(min(t, extreme), 0, False)
    return _Search(extreme, peak, has_fallen or extreme > max(threshold, t + prominence))
