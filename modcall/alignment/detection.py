"""Event detection by Student's t in two windows, the method and settings that nanopolish uses.

The engine cuts signal in its own way. Programs that were trained on nanopolish's output, such as
m6Anet, read the length and noise of these particular events, so the export has to find them too.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from modcall.chemistry.pores import Molecule
from modcall.kernels import Integers, Singles, inlined, kernel, lean_kernel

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

    extreme: Any
    """The lowest t so far, or the highest once a peak has begun."""
    peak: int
    """The sample with the highest t, or 0 before a peak has begun."""
    has_fallen: bool


def detect_events(raw: NDArray[np.int16], detector: Detector) -> Events:
    """Cut a whole signal into events, in time order."""
    return _detect(np.require(raw, np.int16, ["C", "W"]), detector)


@kernel
def _detect(raw: NDArray[np.int16], detector: Detector) -> Events:
    sums, squares = np.empty(len(raw) + 1, np.int64), np.empty(len(raw) + 1, np.int64)
    sums[0] = squares[0] = total = total_squares = 0
    for i in range(len(raw)):
        total, total_squares = total + raw[i], total_squares + np.int64(raw[i]) * raw[i]
        sums[i + 1], squares[i + 1] = total, total_squares
    t, is_edge = np.zeros((2, len(sums)), np.float32), np.zeros(len(sums), np.bool_)
    _t_statistics(sums, squares, detector.short_window, t[0])
    _t_statistics(sums, squares, detector.long_window, t[1])
    _mark_steps(t[0], t[1], detector, is_edge)

    edges, count = np.zeros(len(sums) + 1, np.int64), 1
    for at in range(1, len(sums)):
        edges[np.uint64(count)] = at
        count += is_edge[np.uint64(at)] | (at == len(raw))
    mean, sd = np.empty(count - 1), np.empty(count - 1)
    for event in range(count - 1):
        start, end = np.uint64(edges[event]), np.uint64(edges[event + 1])
        mean[event] = (sums[end] - sums[start]) / (end - start)
        variance = (squares[end] - squares[start]) / (end - start) - mean[event] ** 2
        sd[event] = np.sqrt(max(variance, 0))
    return Events(edges[: count - 1], edges[1:count], mean, sd)


@lean_kernel
def _t_statistics(sums: Integers, squares: Integers, window: int, t: Singles) -> None:
    """At each sample, compare the `window` samples before it with those from it on."""
    for first in range(len(sums) - 2 * window):
        low, at, high = np.uint64(first), np.uint64(first + window), np.uint64(first + 2 * window)
        before, after = sums[at] - sums[low], sums[high] - sums[at]
        scatter = window * (squares[high] - squares[low]) - before * before - after * after
        scatter = max(np.float32(scatter) / np.float32(window), np.float32(1e-6))
        t[at] = np.float32(abs(after - before)) / np.sqrt(scatter)


@lean_kernel
def _mark_steps(
    short_t: Singles, long_t: Singles, detector: Detector, is_edge: NDArray[np.bool_]
) -> None:
    """Mark the peaks of t in both windows. A peak in the short one pauses the long one's search."""
    short_window, long_window, short_threshold, long_threshold, prominence = detector
    short = long = idle = _Search(np.float32(1e30), 0, False)
    long_resumes = 0
    for at in range(1, len(is_edge) - 1):
        t, was_in_peak = short_t[np.uint64(at)], short.peak > 0
        short = _follow(short, at, t, short_threshold, prominence)
        if was_in_peak and short.extreme > short_threshold:
            long, long_resumes = idle, short.peak + short_window
        if short.has_fallen and at - short.peak > short_window // 2:
            is_edge[short.peak], short = True, _Search(t, 0, False)
        if at > long_resumes:
            t = long_t[np.uint64(at)]
            long = _follow(long, at, t, long_threshold, prominence)
            if long.has_fallen and at - long.peak > long_window // 2:
                is_edge[long.peak], long = True, _Search(t, 0, False)


@inlined
def _follow(search: _Search, at: int, t: float, threshold: float, prominence: float) -> _Search:
    extreme, peak, has_fallen = search
    if t > extreme + (0 if peak else prominence):
        return _Search(t, at, has_fallen)
    if not peak:
        return _Search(min(t, extreme), 0, False)
    return _Search(extreme, peak, has_fallen or extreme > max(threshold, t + prominence))
