"""Modification that clusters along single molecules: whole reads, tracts and footprints.

A hidden Markov chain runs along each read. Its state adds an offset to the log odds that each site
has from the other reads. How common each state is, is learned from the run.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit

from modcall.kernels import Indices, Integers, Singles, lean_kernel
from modcall.model.null import Floats
from modcall.simd import WIDTH, fill, load, store, total

_STEPS = np.array([1.2, 2.5, 4, 5.2, 6.4, 7.6, 9])
OFFSETS = np.concatenate([[0, 11], _STEPS, -_STEPS])
STRETCH = 2000.0
"""The mean number of bases between changes of state."""
_INDEPENDENT = 5.0
"""Sites that are nearer than this many bases share k-mers, and so their evidence counts for less."""
_LEAST_RATE = 1e-3
"""No state starts from odds that are more certain than this."""
_EM_STEPS = 12
_LEAST_SHIFT = 0.6
"""A stretch whose mean latent score is raised by less than this may only be noisy."""
_READ_EVIDENCE, _NEEDED_EVIDENCE = 10.0, 15.0
"""The most log-likelihood that one read adds to the case for tracts, and what that case needs."""

LEAST_CALLS = 3
_SEGMENT_DENSITY = 0.15
"""Segments are the stretches in which more than this fraction of the sites are modified."""


class Molecules(NamedTuple):
    """The read-sites of one group, read after read and in the order of the reference."""

    llr: Singles
    log_odds: Singles
    """Of being modified, from the site's other reads."""
    positions: Integers
    bounds: Integers
    """Read i has the rows `bounds[i]` to `bounds[i + 1]`, at least one."""

    @classmethod
    def join(cls, parts: list["Molecules"]) -> "Molecules":
        llr, log_odds, positions, bounds = zip(*parts, strict=True)
        counts = np.concatenate([[0], *map(np.diff, bounds)])
        return cls(
            np.concatenate(llr),
            np.concatenate(log_odds),
            np.concatenate(positions),
            counts.cumsum(),
        )


class Chain(NamedTuple):
    weights: Floats
    """How common each state is."""
    is_real: NDArray[np.bool_]
    """False for a state that stands for noise, and so modifies nothing."""
    rate: float
    """The modified fraction of the read-sites that it was fitted on."""
    reads: int
    """How many of those reads hold a tract."""


def fit_chain(molecules: Molecules, effect: float, is_found: bool) -> Chain | None:
    """None if the modification does not cluster along reads.

    In a group that its sites did not show to be modified, tracts must make the case alone. Then
    only the states count whose rate moves the signal beyond what a noisy read does.
    """
    typical = logit(expit(molecules.log_odds).mean(dtype=float).clip(_LEAST_RATE, 1 - _LEAST_RATE))
    is_real = is_found | (expit(typical + OFFSETS) * effect >= _LEAST_SHIFT)
    plain = OFFSETS == 0 if is_found else ~is_real
    weights, fits = _fit_weights(molecules, np.ones(WIDTH, bool))
    gains = fits - _fit_weights(molecules, plain)[1]
    if gains.clip(max=_READ_EVIDENCE).sum() < _NEEDED_EVIDENCE:
        return None
    chain = Chain(weights, is_real, 0.0, int((gains > 3).sum()))
    return chain._replace(rate=float(probabilities(molecules, chain).mean(dtype=float)))


def _fit_weights(molecules: Molecules, is_used: NDArray[np.bool_]) -> tuple[Floats, Floats]:
    """Expectation-maximisation over the states in use. Also gives each read's log-likelihood."""
    weights = is_used * np.where(OFFSETS, 1.0, WIDTH) + 1e-9
    for _ in range(_EM_STEPS if is_used.sum() > 1 else 1):
        _, occupancy, fits = _smooth(molecules, weights / weights.sum(), is_used)
        weights = is_used * (occupancy + 1e-4 * occupancy.sum()) + 1e-9
    return weights / weights.sum(), fits


def probabilities(molecules: Molecules, chain: Chain | None) -> Singles:
    """The posterior probability that each read-site is modified."""
    if chain is None:
        return expit(molecules.llr + molecules.log_odds)
    return _smooth(molecules, chain.weights, chain.is_real)[0]


def _smooth(
    molecules: Molecules, weights: Floats, is_real: NDArray[np.bool_]
) -> tuple[Singles, Floats, Floats]:
    """Each read-site's probability, the summed posterior of each state, and each read's fit."""
    llr, log_odds, positions, bounds = molecules
    gaps = abs(np.diff(positions, append=0)).astype(np.float32)
    gaps[bounds[1:] - 1] = 1e9
    nearest = np.minimum(gaps, np.roll(gaps, 1))
    # The weight of a site in the chain; its own probability has all of its evidence.
    passed_on = np.exp(
        llr * np.minimum((nearest + np.minimum(gaps, _INDEPENDENT)) / (2 * _INDEPENDENT), 1)
    )
    rows = np.stack(
        [np.exp(llr), passed_on, np.exp(log_odds), gaps / (gaps + np.float32(STRETCH))],
        axis=1,
        dtype=np.float32,
    )
    # The state without an offset keeps the site's own odds, however certain they are.
    states = np.array([weights, np.exp(OFFSETS), is_real & (OFFSETS != 0)], np.float32)
    forward = np.empty(WIDTH * int(np.diff(bounds).max(initial=1)), np.float32)
    found, scales = np.empty((2, len(llr)), np.float32)
    occupancy = np.zeros((len(bounds) - 1, WIDTH), np.float32)
    _forward_backward(rows, bounds.astype(np.int64), states, forward, found, scales, occupancy)
    fits = np.diff(np.append(0, np.log(scales).cumsum(dtype=float))[bounds])
    return found, occupancy.sum(axis=0, dtype=float), fits


@lean_kernel
def _forward_backward(
    rows: Singles,
    bounds: Integers,
    states: Singles,
    forward: Singles,
    found: Singles,
    scales: Singles,
    occupancy: Singles,
) -> None:
    """The states fill one vector. At a change of state, the next one is drawn afresh."""
    usual, factors, is_real = load(states, 0), load(states, WIDTH), load(states, 2 * WIDTH)
    for read in range(len(bounds) - 1):
        start, end, occupied = bounds[read], bounds[read + 1], fill(0)
        for is_backward in range(2):
            belief = usual
            for step in range(end - start):
                i = end - 1 - step if is_backward else start + step
                ratio, passed_on, odds = rows[i, 0], rows[i, 1], rows[i, 2]
                local = factors * min(
                    max(odds, np.float32(_LEAST_RATE)), np.float32(1 / _LEAST_RATE)
                )
                local = local / (1 + local)
                fit = 1 + local * (passed_on - 1)
                if is_backward:
                    others = belief * load(forward, (i - start) * WIDTH) / usual
                    both = others * fit
                    occupied += both * (1 / total(both))
                    own = odds / (1 + odds)
                    true = own + is_real * (local - own)
                    modified = total(others * true) * ratio
                    found[i] = modified / (modified + total(others * (1 - true)) + 1e-30)
                    moved = rows[max(i - 1, start), 3]
                else:
                    store(forward, step * WIDTH, belief)
                    scales[i], moved = total(belief * fit), rows[i, 3]
                belief = belief * fit
                belief = belief * ((1 - moved) / total(belief)) + usual * moved
        store(occupancy, read * WIDTH, occupied)


def find_segments(probability: Singles, is_called: NDArray[np.bool_], bounds: Indices) -> Indices:
    """A row for each segment: its read, its first site, its last site, and its modified calls.

    Read i has the sites `bounds[i]` to `bounds[i + 1]`. A segment is a stretch in which the sum of
    the probabilities exceeds `_SEGMENT_DENSITY` by `LEAST_CALLS` sites, and nowhere falls so far.
    """
    segments = np.empty((len(probability) // LEAST_CALLS + 1, 4), np.int32)
    gain = (probability - _SEGMENT_DENSITY).astype(np.float32)
    return segments[: _find(gain, is_called, bounds.astype(np.int32), segments)]


@lean_kernel
def _find(gain: Singles, is_called: NDArray[np.bool_], bounds: Indices, segments: Indices) -> int:
    count = 0
    for read in range(len(bounds) - 1):
        score = best = 0.0
        first = last = bounds[read]
        for i in range(bounds[read], bounds[read + 1] + 1):
            is_over = i == bounds[read + 1]
            score += 0.0 if is_over else gain[i]
            if score > best:
                best, last = score, i
            if is_over or score <= 0 or score < best - LEAST_CALLS:
                if best >= LEAST_CALLS:
                    calls = 0
                    for site in range(first, last + 1):
                        calls += is_called[site]
                    segments[count, 0], segments[count, 1] = read, first
                    segments[count, 2], segments[count, 3] = last, calls
                    count += calls >= LEAST_CALLS
                score, best, first = 0.0, 0.0, i + 1
    return count
