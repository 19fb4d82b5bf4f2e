"""The current that a molecule makes on its way through the pore."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.random import Generator
from numpy.typing import NDArray

from modcall.chemistry.bases import Codes
from modcall.chemistry.pores import Chemistry
from modcall.engines.native import Context, signal_models
from modcall.reads.read import Signal
from modcall.simulation.deviations import (
    error_sizes,
    modification_effects,
    position_errors,
    run_errors,
)
from modcall.tables.table import Floats, KmerTable, parent_codes

_PA_PER_STEP = 0.177

_EVENT_SPREAD = 0.85
"""The SD of an event's true level, as a fraction of the table's spread. The noise of the samples
makes up the rest."""
_NEIGHBOUR_WEIGHT = 0.3
_STALL_PROBABILITY = 0.002
_SPIKE_PROBABILITY = 1e-4


@dataclass(frozen=True)
class PoreTrace:
    signal: Signal
    starts: NDArray[np.int64]
    """The sample at which each base reaches the centre of the pore, in time order."""


@dataclass(frozen=True)
class SimulatedPore:
    """A pore in one run, whose currents depart from the table as much as real ones do."""

    table: KmerTable
    table_error: float
    """The size of the errors, as a multiple of those of real reads."""
    run_seed: int

    def sequence(self, molecule: Codes, random: Generator) -> PoreTrace:
        sizes = error_sizes(self.table.chemistry)
        bases = parent_codes(self.table.modifications)[molecule]
        errors = position_errors(bases, sizes) + run_errors(bases, sizes, self.run_seed)
        deviations = self.table_error * errors + modification_effects(molecule, self.table)
        deviations[1:] *= [[sizes.noise_sd], [sizes.dwell_sd]]
        # A table's spread was measured across positions, so it already includes their errors.
        shared = self.table_error**2 * (sizes.position[0] ** 2 + sizes.run[0] ** 2)
        spread = np.sqrt(max(_EVENT_SPREAD**2 - shared, _EVENT_SPREAD**2 / 2))
        return sequence_molecule(molecule, self.table, random, deviations, spread)


def random_bases(count: int, random: Generator) -> Codes:
    return random.integers(0, 4, count, np.uint8)


def sequence_molecule(
    molecule: Codes,
    table: KmerTable,
    random: Generator,
    deviations: Floats | None = None,
    spread: float = _EVENT_SPREAD,
) -> PoreTrace:
    """The raw signal of a leader followed by a molecule, which is given 5' to 3'.

    For each base, `deviations` has what is added to its k-mer's level (in the table's spreads), log
    noise and log dwell. `spread` is the SD of a level from read to read, in the table's spreads.
    """
    chemistry = table.chemistry
    dwell = chemistry.sample_rate / chemistry.bases_per_second * random.lognormal(0, 0.1)
    leader = _leader(table, dwell, random)
    body, dwells = _current(molecule, table, dwell, random, deviations, spread)
    current = np.concatenate([leader, body])
    spikes = random.integers(len(current), size=random.binomial(len(current), _SPIKE_PROBABILITY))
    current[spikes] += random.normal(0, 2 * chemistry.level_sd, len(spikes))
    drift = np.linspace(0, random.normal(0, 1), len(current))
    current = current * random.normal(1, 0.04) + random.normal(0, 4) + drift
    offset, scale = float(random.integers(0, 30)), _PA_PER_STEP
    raw = np.rint(current / scale - offset).astype(np.int16)
    starts = len(leader) + np.cumsum(dwells) - dwells
    return PoreTrace(Signal(raw, offset, scale, chemistry.sample_rate), starts)


@cache
def _bundled_context(chemistry: Chemistry) -> Context:
    """The engine's model of how bases beyond the k-mer affect the signal, which is simulated."""
    return Context(signal_models(chemistry)[round(chemistry.sample_rate)].context, chemistry)


def _leader(table: KmerTable, dwell: float, random: Generator) -> Floats:
    """The signal before a read: open pore, stall, adapter and, for RNA, the poly(A) tail."""
    chemistry = table.chemistry
    open_pore = random.normal(2.3 * chemistry.level_mean, 3, random.integers(2, 20))
    stall = random.normal(1.1 * chemistry.level_mean, 2, random.integers(50, 400))
    adapter, _ = _current(random_bases(int(random.integers(30, 70)), random), table, dwell, random)
    if chemistry.molecule == "dna":
        return np.concatenate([open_pore, stall, adapter])
    tail_samples = round(dwell * random.integers(30, 150))
    tail = random.normal(table.canonical.level[0], table.noise_mean[0], tail_samples)
    # The adapter is DNA, which lets less current through.
    return np.concatenate([open_pore, stall, 0.78 * adapter, tail])


def _current(
    molecule: Codes,
    table: KmerTable,
    mean_dwell: float,
    random: Generator,
    deviations: Floats | None = None,
    spread: float = _EVENT_SPREAD,
) -> tuple[Floats, NDArray[np.int64]]:
    """The samples in pA, and how many belong to each base, in time order."""
    chemistry = table.chemistry
    padded = np.pad(molecule, (chemistry.centre, chemistry.k - 1 - chemistry.centre))
    in_time = slice(None, None, -1 if chemistry.molecule == "rna" else 1)
    kmers = sliding_window_view(padded, chemistry.k)[in_time]
    expected, parent, count = table.lookup(kmers), table.parent_index(kmers), len(kmers)
    higher, louder, slower = np.zeros((3, 1)) if deviations is None else deviations[:, in_time]
    context = _bundled_context(chemistry).predict(parent_codes(table.modifications)[padded])
    context_level, log_variance, log_noise, log_dwell = context[in_time].T
    louder, slower = louder + log_noise, slower + log_dwell
    draws = random.standard_normal(count + 1)
    scatter = (draws[1:] + _NEIGHBOUR_WEIGHT * draws[:-1]) / np.hypot(1, _NEIGHBOUR_WEIGHT)
    level = expected.level + context_level
    level += spread * expected.spread * np.exp(log_variance / 2) * scatter
    level += higher * table.canonical.spread[parent]
    noise = table.noise_mean[parent] * np.exp(louder.clip(-2, 2)) * random.gamma(16, 1 / 16, count)
    slowdown = np.where(random.random(count) < _STALL_PROBABILITY, 10, 1) * np.exp(
        slower.clip(-2, 2)
    )
    dwells = np.rint(random.gamma(2, mean_dwell / 2, count) * slowdown).astype(np.int64).clip(1)
    steps = np.repeat(level, dwells)
    # The amplifier's filter smears each step over a sample.
    steps[1:] -= 0.2 * np.diff(steps)
    return steps + np.repeat(noise, dwells) * random.standard_normal(len(steps)), dwells
