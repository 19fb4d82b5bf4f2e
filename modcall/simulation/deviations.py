"""How signal departs from a table's levels: by the table's errors, and a modification's effects.

Each function gives rows of the level, the log noise and the log dwell, in units of their usual SD,
with a column for each base. The column is for the k-mer that has that base at its centre.
"""

import json
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from modcall.chemistry.bases import Codes
from modcall.chemistry.pores import Chemistry
from modcall.reads.ids import hash_ids
from modcall.tables.table import EFFECT_REACH, Floats, KmerTable, rolling_kmers

ERROR_SIZES = Path(__file__).with_name("data") / "error_sizes.json"
RUN_KMER = 5
"""The width of the k-mers for which a run has errors of its own."""

_CONTEXT = 25
"""Positions that agree in this many bases have the same error, in every run."""
_DRAWS = 1 << 16


class ErrorSizes(NamedTuple):
    """Of real unmodified reads, as `benchmarks/measure_errors.py` measures them."""

    noise_sd: float
    """With `dwell_sd`: the usual SD of a k-mer's log noise, and of its log dwell. The usual SD of
    its level is the table's spread."""
    dwell_sd: float
    position: tuple[float, float, float]
    """The SD of what all reads at a position share, in level, noise and dwell."""
    run: tuple[float, float, float]
    """The SD of what all of a run's positions with the same central 5-mer share."""
    degrees_of_freedom: float
    """Of the Student's t distribution that the errors follow."""
    neighbour_correlation: float
    """Between the errors of adjacent positions."""


@cache
def error_sizes(chemistry: Chemistry) -> ErrorSizes:
    return ErrorSizes(**json.loads(ERROR_SIZES.read_text())[chemistry.name])


def position_errors(bases: Codes, sizes: ErrorSizes) -> Floats:
    """The error of each position, which its wider sequence context decides."""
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
