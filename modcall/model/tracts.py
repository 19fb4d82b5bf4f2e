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

_STEPS = np.array([1.2, 2.5, 4, 5.4, 6.6, 8, 10])
OFFSETS = np.concatenate([[0, 0], _STEPS, -_STEPS])
_PLAIN, _JUNK = 0, 1
"""The two states without an offset. In the second, the signal is misaligned or too poor to say
anything, and all ratios are near 0. That would otherwise pass for a half-modified stretch."""
STRETCH = 2000.0
"""The mean number of bases between changes of state."""
_INDEPENDENT = 5.0
"""Sites that are nearer than this many bases share k-mers, so their evidence counts for less."""
_LEAST_RATE = 1e-3
"""No state starts from odds that are more certain than this."""
_EM_STEPS = 12
_PORE_SHIFT = 0.6
"""How far an unusual pore may raise the mean latent score along an unmodified read."""
_LEARNED_SHIFT, _LEARNED_EFFECT = 1.2, 1.8
"""Learning seeks the direction in which reads differ most. From unusual pores alone, a table may
learn to raise that mean this far, and to claim this large an effect."""
_SITE_EVIDENCE = 3.0
"""The most log-likelihood that one site passes on to the chain."""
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
    junk: Singles
    """The log-likelihood ratio of the signal saying nothing, against the base being unmodified."""

    @classmethod
    def join(cls, parts: list["Molecules"]) -> "Molecules":
        llr, log_odds, positions, bounds, junk = zip(*parts, strict=True)
        counts = np.concatenate([[0], *map(np.diff, bounds)])
        return cls(
            np.concatenate(llr),
            np.concatenate(log_odds),
            np.concatenate(positions),
            counts.cumsum(),
            np.concatenate(junk),
        )


class Chain(NamedTuple):
    weights: Floats
    """How common each state is."""
    rate: float
    """The modified fraction of the read-sites that it was fitted on."""
    reads: int
    """How many of those reads gain from it, such as by holding a tract."""


def fit_chain(molecules: Molecules) -> Chain | None:
    """For a group that holds the modification. None if that does not cluster along reads."""
    chain, gains = _compare(molecules, OFFSETS == 0)
    return chain if gains.clip(max=_READ_EVIDENCE).sum() >= _NEEDED_EVIDENCE else None


def find_tracts(molecules: Molecules, effect: float, is_learned: bool) -> Chain | None:
    """For a group that its sites did not show to be modified. None unless tracts make the case.

    Only the states count whose rate moves the signal further than an unusual pore does.
    """
    floor = np.float32(logit(_LEAST_RATE))
    shifts = expit(floor + OFFSETS) * effect
    is_plain = shifts < _PORE_SHIFT
    if is_learned:
        is_plain = (shifts < _LEARNED_SHIFT) | (effect < _LEARNED_EFFECT)
    molecules = molecules._replace(log_odds=np.full_like(molecules.llr, floor))
    chain, gains = _compare(molecules, is_plain)
    evidence = (gains - _SITE_EVIDENCE).clip(0, _READ_EVIDENCE).sum()
    return chain if evidence >= _NEEDED_EVIDENCE else None


def _compare(molecules: Molecules, is_plain: NDArray[np.bool_]) -> tuple[Chain, Floats]:
    """The chain with all states, and what each read gains over one with only the plain states."""
    rows = _rows(molecules)
    weights, fits = _fit_weights(rows, molecules.bounds, np.ones(WIDTH, bool))
    gains = fits - _fit_weights(rows, molecules.bounds, is_plain)[1]
    rate = _smooth(rows, molecules.bounds, weights)[0].mean(dtype=float)
    return Chain(weights, float(rate), int((gains > _SITE_EVIDENCE).sum())), gains


def _fit_weights(
    rows: Singles, bounds: Integers, is_used: NDArray[np.bool_]
) -> tuple[Floats, Floats]:
    """Expectation-maximisation over the states in use. Also gives each read's log-likelihood."""
    weights = is_used * np.where(np.arange(WIDTH) == _PLAIN, WIDTH, 1.0) + 1e-9
    total_fit = -np.inf
    for _ in range(_EM_STEPS):
        _, occupancy, fits = _smooth(rows, bounds, weights / weights.sum())
        weights = is_used * (occupancy + 1e-4 * occupancy.sum()) + 1e-9
        gain, total_fit = fits.sum() - total_fit, fits.sum()
        if gain < 1:
            break
    return weights / weights.sum(), fits


def probabilities(molecules: Molecules, chain: Chain | None) -> Singles:
    """The posterior probability that each read-site is modified."""
    if chain is None:
        return expit(molecules.llr + molecules.log_odds)
    return _smooth(_rows(molecules), molecules.bounds, chain.weights)[0]


def _rows(molecules: Molecules) -> Singles:
    """What the kernel needs of each read-site, whatever the weights of the states."""
    llr, log_odds, positions, bounds, junk = molecules
    gaps = abs(np.diff(positions, append=0)).astype(np.float32)
    gaps[bounds[1:] - 1] = 1e9
    # A site passes on part of its evidence to the chain; its own probability has all of it.
    apart = np.minimum(gaps / np.float32(_INDEPENDENT), 1)
    # Every state is tempered alike, so that the cap does not change which of them fits best.
    tempering = _SITE_EVIDENCE / llr.clip(min=_SITE_EVIDENCE)
    passed_on = tempering * (apart + np.roll(apart, 1)) / 2
    columns = (
        llr,
        passed_on * llr,
        log_odds,
        -np.log1p(np.float32(STRETCH) / (gaps + np.float32(1e-3))),
        passed_on * junk,
        junk,
    )
    return np.exp(np.stack(columns, axis=1, dtype=np.float32))


def _smooth(rows: Singles, bounds: Integers, weights: Floats) -> tuple[Singles, Floats, Floats]:
    """Each read-site's probability, the summed posterior of each state, and each read's fit."""
    # The state without an offset keeps the site's own odds, however certain they are.
    states = np.array(
        [weights, np.exp(OFFSETS), OFFSETS != 0, np.arange(WIDTH) == _JUNK], np.float32
    )
    forward = np.empty(WIDTH * int(np.diff(bounds).max(initial=1)), np.float32)
    found, scales = np.empty((2, len(rows)), np.float32)
    occupancy = np.zeros((len(bounds) - 1, WIDTH), np.float32)
    _forward_backward(rows, bounds.astype(np.int64), states, forward, found, scales, occupancy)
    fits = np.add.reduceat(np.log(scales), bounds[:-1], dtype=float)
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
    usual, factors = load(states, 0), load(states, WIDTH)
    has_offset, is_junk = load(states, 2 * WIDTH), load(states, 3 * WIDTH)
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
                fit += is_junk * (rows[i, 4] - fit)
                if is_backward:
                    others = belief * load(forward, (i - start) * WIDTH) / usual
                    both = others * fit
                    occupied += both * (1 / total(both))
                    own = odds / (1 + odds)
                    true = own + has_offset * (local - own)
                    junk = others * is_junk * rows[i, 5]
                    others = others * (1 - is_junk)
                    modified = total(others * true * ratio + junk * own)
                    found[i] = modified / (
                        modified + total(others * (1 - true) + junk * (1 - own)) + 1e-30
                    )
                    moved = rows[max(i - 1, start), 3]
                else:
                    store(forward, step * WIDTH, belief)
                    scales[i], moved = total(belief * fit), rows[i, 3]
                belief = belief * fit
                belief = belief * ((1 - moved) / total(belief)) + usual * moved
        store(occupancy, read * WIDTH, occupied)


def find_segments(
    probability: Singles, is_called: NDArray[np.bool_], bounds: np.ndarray
) -> Indices:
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
