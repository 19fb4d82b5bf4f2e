"""From significant positions to one base for each modification, with its fraction.

Best first, each peak takes the differences at its k-mers; its neighbours are scored on the rest.
"""

from heapq import heapify, heappop, heappush
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from modcall.chemistry.bases import BASES
from modcall.kernels import Integers, Singles
from modcall.scanning import evidence
from modcall.scanning.differences import ERRORS, Differences
from modcall.scanning.pileup import ALLELES, SEEN, SUMS, Pileup, Stack
from modcall.scanning.scores import OFFSETS, REACH, Scorer
from modcall.stats.mixtures import shifted_fraction

_LEAST_SCORE = 2.5
_EXPLAINED = 0.5  # a peak explains the entries with at least this share of its greatest weight
_ECHO, _ECHO_REACH = 0.15, 12
"""A shift disturbs the alignment and the baseline nearby, by up to this share of its statistic."""
_SIZES = np.geomspace(3, 3000, 10)
_SPILL = 0.01  # of a shift's variance, at any entry nearby
_LEAST_READS = 10
_VARIANT_SHARES, _VARIANT_ERRORS = (0.35, 0.7), 6
"""The share of reads with the allele must be so many times the run's error rate, within bounds."""
_VARIANT_READS, _VARIANT_PURITY = 4, 0.7
_NEAR = np.arange(-2, 3)
"""From a peak to the bases that may be the modified one."""
_FLANKS = 0.8 ** abs(_NEAR)
"""The share of the peak's statistic that each of them gets."""


class Explained(NamedTuple):
    peaks: Integers
    """Entries, the best first. Most that are weak will not be significant."""
    peak_scores: Singles
    """Of the evidence that the better peaks leave to each."""
    scores: Singles
    """For every entry. Away from a peak, of the evidence that the peaks leave."""


def explain(
    squares: Singles,
    tails: Integers,
    is_tested: NDArray[np.bool_],
    log_priors: Singles,
    scorer: Scorer,
) -> Explained:
    """Best first, each peak takes the differences at its k-mers. A neighbour needs what is left."""
    weights, statistics = scorer.weights, scorer.statistic(squares)
    least = scorer.least_statistics(_LEAST_SCORE)[tails]
    candidates = np.flatnonzero((statistics >= least) & is_tested)
    waiting = list(zip((-statistics[candidates]).tolist(), candidates.tolist(), strict=True))
    heapify(waiting)
    claims = _Claims(squares, weights, np.where(is_tested, log_priors, -np.inf))
    echoes, found = np.zeros_like(statistics), list[tuple[int, int, float]]()
    while waiting:
        before, entry = heappop(waiting)
        left = float(np.vdot(_around(claims.left, entry), weights)) if echoes[entry] else -before
        if echoes[entry] and left < max(least[entry], echoes[entry]):
            continue
        if left < -0.999 * before:
            heappush(waiting, (-left, entry))
            continue
        found.append((entry, base := claims.settle(entry), left))
        np.maximum(near := _around(echoes, base, _ECHO_REACH), _ECHO * left, out=near)
    # A peak that was placed between two modifications moves over, now that the other has its own.
    settled = dict[int, float]()
    for entry, base, left in found:
        if claims.has_neighbour(base):
            claims.release(base)
            base = claims.settle(entry)
        settled.setdefault(base, left)
    peaks, heights = np.array([*settled], np.int64), np.array([*settled.values()], np.float32)
    remaining = scorer.statistic(claims.left)
    remaining /= np.maximum(echoes / least, 1)
    np.maximum.at(remaining, peaks[:, None] + _NEAR, heights[:, None] * _FLANKS)
    return Explained(peaks, scorer.scores(heights, tails[peaks]), scorer.scores(remaining, tails))


class _Claims:
    """Which squared differences the peaks have taken."""

    def __init__(
        self, squares: Singles, weights: Singles, log_priors: NDArray[np.floating]
    ) -> None:
        self.left = squares.copy()
        self._squares, self._log_priors = squares, log_priors
        self._takers, self._bases = (
            np.zeros(squares.shape, np.int8),
            np.zeros(len(log_priors), np.int8),
        )
        self._taken = (weights >= _EXPLAINED * weights.max(axis=1, keepdims=True)).astype(np.int8)
        padded = np.pad(weights / weights.max(), ((0, 0), (_NEAR[-1], _NEAR[-1]))) ** 2 + _SPILL
        shifted = np.array([np.roll(padded, offset, axis=1).ravel() for offset in _NEAR])
        variances = _SIZES[:, None, None] * shifted
        self._gains, self._costs = variances / (1 + variances), np.log1p(variances).sum(axis=2)

    def settle(self, entry: int) -> int:
        """Take those of the likeliest base near an entry, whatever the size of its shifts.

        That is the base whose k-mers hold all the large differences, not the largest one.
        """
        squares = _around(self.left, entry, REACH + _NEAR[-1]).ravel()
        fits = 0.5 * (self._gains @ squares - self._costs).max(axis=0)
        base = entry + int(_NEAR[(fits + self._log_priors[entry + _NEAR]).argmax()])
        self._change(base, 1)
        return base

    def release(self, base: int) -> None:
        self._change(base, -1)

    def has_neighbour(self, base: int) -> bool:
        return bool(_around(self._bases, base, _ECHO_REACH).sum() > 1)

    def _change(self, base: int, step: int) -> None:
        self._bases[base] += step
        takers, squares = _around(self._takers, base), _around(self._squares, base)
        takers += step * self._taken
        _around(self.left, base)[:] = np.where(takers, np.minimum(squares, 1), squares)


def _around(values: NDArray[Any], entry: int, reach: int = REACH) -> NDArray[Any]:
    return values[..., entry - reach : entry + reach + 1]


def variant_near(pile: Pileup, entry: int, is_rna: bool, error_rate: float) -> int | None:
    """The base at which many reads agree on another allele, and are called well around it.

    A modification is miscalled in several ways, over several bases.
    """
    entries = entry + _NEAR
    excess = _allele_shares(pile.sample, entries)
    if pile.control:
        excess -= _allele_shares(pile.control, entries)
    bases = pile.bases[entries]
    excess[np.arange(len(entries)), bases & 3] = excess[bases > 3] = 0
    place, allele = np.unravel_index(excess.argmax(), excess.shape)
    if is_rna and (bases[place], allele) == (BASES.index("T"), BASES.index("C")):
        return None  # Pseudouridine is called so, as cleanly as a variant.
    least = np.clip(_VARIANT_ERRORS * error_rate, *_VARIANT_SHARES)
    own = excess[:, allele].clip(0).sum() if allele == evidence.DELETED else excess[place, allele]
    is_clear = excess[place, allele] >= least and own >= _VARIANT_PURITY * excess.sum()
    reads = pile.sample.sums[entries[place], ALLELES + allele]
    return int(entries[place]) if is_clear and reads >= _VARIANT_READS else None


def fraction_at(
    pile: Pileup, found: Differences, entry: int, scorer: Scorer, read_variances: Singles
) -> tuple[float, float, float] | None:
    """Each read is projected on the shift of the other reads, and a mixture fitted to that."""
    if pile.sample.reads[entry] < _LEAST_READS:
        return None
    offsets = OFFSETS[scorer.weights[:ERRORS].any(axis=0)]
    entries = entry + offsets
    shifts, errors = found.values[:3, entries].T, found.variances[:3, entries].T
    sums = pile.sample.sums[entries]
    seen = sums[:, SEEN, None].clip(1)
    unmodified = sums[:, SUMS : SUMS + 3] / (evidence.Z_UNIT * seen) - shifts
    stored = pile.sample.around(entry, offsets)[..., :3]
    is_seen = stored != evidence.UNSEEN
    residuals = (stored / evidence.Z_UNIT - unmodified) * is_seen
    trust = shifts**2 / (shifts**2 + 2 * errors) / read_variances[:3]
    directions = trust * (seen * shifts - residuals) / (seen - 1).clip(1) * is_seen
    variances = (directions**2 * read_variances[:3]).sum(axis=(1, 2))
    is_useful = variances > 0.5 * np.quantile(variances, 0.75)  # others lack the telling k-mers
    if is_useful.sum() < _LEAST_READS:
        return None
    values = (directions * residuals).sum(axis=(1, 2))[is_useful] / np.sqrt(variances[is_useful])
    return shifted_fraction(values, 1.0)


def _allele_shares(stack: Stack, entries: Integers) -> NDArray[np.float64]:
    return stack.sums[entries, ALLELES:] / stack.reads[entries, None].clip(1)
