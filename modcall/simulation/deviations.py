"""How simulated signal departs from a table: by the table's errors, and by a modification's
effects.

Deviations are arrays with three rows: the level, the log noise and the log dwell, each in units of
its usual SD. They have a column for each base, which applies to the k-mer centred on that base.
"""

import json
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from modcall.chemistry.bases import Codes
from modcall.chemistry.pores import Chemistry
from modcall.errors import UsageError
from modcall.predict.detectability import detectability
from modcall.reads.ids import hash_ids
from modcall.tables.table import EFFECT_REACH, Effects, Floats, KmerTable, all_kmers, rolling_kmers

ERROR_SIZES = Path(__file__).with_name("data") / "error_sizes.json"
RUN_KMER = 5
"""The width of the k-mers for which a run has errors of its own."""

_CONTEXT = 25
"""Positions that agree in this many bases have the same error, in every run."""
_DRAWS = 1 << 16


class ErrorSizes(NamedTuple):
    """A table's errors on real unmodified reads, as measured by `training/error_sizes.py`."""

    noise_sd: float
    """The usual SD of a k-mer's log noise. For the level, the usual SD is the table's spread."""
    dwell_sd: float
    """The usual SD of a k-mer's log dwell."""
    position: tuple[float, float, float]
    """The SD of the error that all reads have at one position, in level, noise and dwell."""
    run: tuple[float, float, float]
    """The SD of the error that one run has at all positions with the same central 5-mer."""
    degrees_of_freedom: float
    """The degrees of freedom of the Student's t distribution that the errors follow."""
    neighbour_correlation: float
    """The correlation between the errors of adjacent positions."""


@cache
def error_sizes(chemistry: Chemistry) -> ErrorSizes:
    return ErrorSizes(**json.loads(ERROR_SIZES.read_text())[chemistry.name])


def position_errors(bases: Codes, sizes: ErrorSizes) -> Floats:
    """The error at each position, as a pseudo-random function of its wider sequence context."""
    letters = np.pad(bases + np.uint8(1), (_CONTEXT // 2 + 1, _CONTEXT // 2), constant_values=1)
    contexts = sliding_window_view(letters, _CONTEXT).copy().view(f"S{_CONTEXT}")[:, 0]
    draws = _heavy_tailed(0, _DRAWS, sizes.degrees_of_freedom)[:, hash_ids(contexts) % _DRAWS]
    # A sum of two draws with these weights has a variance of 1 and the measured correlation.
    angle = np.arcsin(np.clip(2 * sizes.neighbour_correlation, -1, 1)) / 2
    errors = np.cos(angle) * draws[:, 1:] + np.sin(angle) * draws[:, :-1]
    return np.array(sizes.position)[:, None] * errors


def run_errors(bases: Codes, sizes: ErrorSizes, run_seed: int) -> Floats:
    """The error that one run has for each base's 5-mer."""
    draws = _heavy_tailed(run_seed + 1, 4**RUN_KMER, sizes.degrees_of_freedom)
    kmers = rolling_kmers(np.pad(bases, RUN_KMER // 2), RUN_KMER)
    return np.array(sizes.run)[:, None] * draws[:, kmers]


def modification_effects(marked: Codes, table: KmerTable) -> Floats:
    """What the modified bases do to the noise, the dwell, and the levels beyond their k-mers."""
    total = np.zeros((3, len(marked)))
    for code, effects in enumerate(table.effects, 4):
        for row, mean in zip(total, effects.mean, strict=True):
            row += np.convolve(marked == code, mean)[EFFECT_REACH:][: len(marked)]
    return total


@cache
def _heavy_tailed(seed: int, count: int, degrees_of_freedom: float) -> Floats:
    """Three rows of draws from Student's t, scaled to a variance of 1."""
    draws = np.random.default_rng(seed).standard_t(degrees_of_freedom, (3, count))
    return draws * np.sqrt(1 - 2 / degrees_of_freedom)


def with_effect(table: KmerTable, separation: float) -> KmerTable:
    """Scale a table so that an isolated site of each modification has this separation, in SDs.

    The result is the truth of a simulation, so its uncertainties are zero.
    """
    indices = range(len(table.modifications))
    for index in indices:
        if separation and not detectability(table, index).separation:
            name = table.modifications[index].name
            raise UsageError(f"the table gives {name} no shift, so --effect cannot scale it")
    scaled, factors = table, np.full(len(indices), float(separation > 0))
    # Scaling also changes the spreads, on which the separation depends, so it is repeated.
    for _ in range(3 if separation else 0):
        factors *= [separation / detectability(scaled, index).separation for index in indices]
        scaled = _scaled(table, factors)
    notes = {**table.provenance, "scaled_to": f"{separation:g} SD"}
    return replace(_scaled(table, factors), provenance=notes)


def _scaled(table: KmerTable, factors: Floats) -> KmerTable:
    """Multiply each modification's shifts by a factor. A k-mer with several takes their mean."""
    by_code, windows = np.concatenate([np.zeros(4), factors]), []
    for window in table.shifts:
        kmers = all_kmers(table.letters, window.width)
        factor = by_code[kmers].sum(axis=1) / (kmers >= 4).sum(axis=1).clip(1)
        # A change of spread is never enlarged, because that could make the spread negative.
        level, spread = factor * window.level, factor.clip(max=1) * window.spread
        uncertainty = np.zeros_like(window.uncertainty)
        windows.append(replace(window, level=level, spread=spread, uncertainty=uncertainty))
    effects = (
        Effects(factor * own.mean, np.zeros_like(own.uncertainty))
        for own, factor in zip(table.effects, factors, strict=False)
    )
    return replace(table, shifts=tuple(windows), effects=tuple(effects))
