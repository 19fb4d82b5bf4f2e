"""Whether the signal at some sites differs from the table by more than it does at decoy sites.

The residuals around the sites are fitted as a mixture of unmodified read-sites and shifted ones,
and the fit is scored on other data. Errors of the table and the alignment, and differences
between a sample and its control, earn a score too. So the same is done at decoys, which are like
the sites in number and in how much of their context they fraction, and those scores are the null.
"""

from collections.abc import Iterator
from copy import copy
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from modcall.chemistry.pores import Chemistry
from modcall.kernels import Integers, Singles
from modcall.learning.tracks import Tracks, group_means
from modcall.learning.updating import generality
from modcall.stats.errors import shrink_errors
from modcall.tables.table import EFFECT_REACH

ERROR_RATE = 0.01

_MOST_SITES = 4000
_DECOY_SITES, _DECOYS = 60_000, (24, 300)  # in all, and the least and the most sets of them
_FLANK = np.array([-3, -2, -1, 1, 2, 3])
_CONSERVED = 0.9
_STEPS = 10
_FREEDOM = 6.0
_RIDGE = 8.0  # read-sites' worth of belief that a neighbouring base changes nothing
_READ_PRIOR = 8.0  # read-sites' worth of belief that a read has the sample's fraction
_START_SEPARATION = 2.5
_LARGEST_Z = 3.0
_BLOCK, _LEAST_BLOCKS, _DEEP = 12, 8, 4  # in bases, blocks and reads
_DRIFT_REACH = 15
_SUSPECT = 0.15
"""In the trend, the weight of a k-mer with a site: those without a G, say, lack high levels."""
_LEAST_SEPARATION = {"dna": 0.25, "rna": 0.5}
"""A table can be this wrong about all k-mers with one base, which no decoy shows."""
_ROOMY = 0.3  # if this share of the k-mers lies beyond the reach of any site, decoys use only those
_LEAST_SEEN = 0.4  # of a decoy's k-mers; the others hold a site, or were not aligned


class Fit(NamedTuple):
    separation: float
    """In SDs: of a wholly modified sample that would fit as much better on other reads,
    less one standard error."""
    z: float
    """That gain in its standard errors."""
    weights: Singles
    fraction: float


class Screen:
    def __init__(self, tracks: Tracks, z: Singles, chemistry: Chemistry, has_control: bool) -> None:
        """`z` has a column for each feature that is to be used."""
        self.tracks, self.z = tracks, z.clip(-_LARGEST_Z, _LARGEST_Z)
        self._has_control = has_control
        self.offsets = np.arange(chemistry.centre + 1 - chemistry.k, chemistry.centre + 1)
        """From a site to the central bases of its k-mers."""

    def fit(self, sites: Integers, is_usable: NDArray[np.bool_] | None = None) -> Fit:
        sites = sites[:: len(sites) // _MOST_SITES + 1]
        values, contexts, seen = self._describe(sites, is_usable)
        read = np.unique(self.tracks.read[sites], return_inverse=True)[1]
        gains, fits = np.zeros(len(sites)), []
        half = read % 2 == 0 if self._has_control else _halves(self.tracks.keys[sites], read)
        for train in (half, ~half):
            weights, fraction = _fit_mixture(
                values[train], contexts[train], seen[train], read[train]
            )
            ratios = _ratios(values[~train], contexts[~train] @ weights, seen[~train])
            own = _read_fractions(ratios, read[~train], fraction, fraction, _STEPS // 2)
            gains[~train] = np.log(1 - own + own * ratios)
            fits.append((weights, fraction))
        error = gains.std() / np.sqrt(len(gains) - 1) + 1e-9
        gain, z = (gains.mean() - error) / max(seen.mean(), 0.05), gains.mean() / error
        weights, fraction = ((first + second) / 2 for first, second in zip(*fits, strict=True))
        return Fit(float(np.sqrt(2 * max(gain, 0))), float(z), weights, fraction)

    def chances(self, sites: Integers, fit: Fit) -> Singles:
        """That each read-site is in the shifted population."""
        values, contexts, seen = self._describe(sites, None)
        ratios, read = _ratios(values, contexts @ fit.weights, seen), self.tracks.read[sites]
        return _chances(
            ratios, _read_fractions(ratios, read, fit.fraction, fit.fraction, _STEPS // 2)
        )

    def null(self, sites: Integers, others: Integers, seed: int) -> NDArray[np.float64]:
        """The separation at each set of decoys. They avoid `others`, which hold the sites."""
        is_seen = self.tracks.level_sd > 0
        is_free = is_seen & ~self.tracks.near(others, EFFECT_REACH, EFFECT_REACH)
        if is_free.sum() < _ROOMY * is_seen.sum():
            is_free = is_seen & ~self.tracks.near(others, -self.offsets[0], self.offsets[-1])
        decoys = self._decoys(sites, is_free, np.random.default_rng(seed))
        # Shifts at dense sites move the baseline, and with it all the other k-mers.
        plain = copy(self)
        plain.z = self.tracks.without_trend(self.z, is_free, 0)
        return np.array([plain.fit(decoy, is_free).separation for decoy in decoys])

    def _describe(
        self, sites: Integers, is_usable: NDArray[np.bool_] | None
    ) -> tuple[Singles, Singles, Singles]:
        kmers = sites[:, None] + self.offsets
        used = self.tracks.level_sd.take(kmers) > 0 if is_usable is None else is_usable.take(kmers)
        seen = used.astype(np.float32).repeat(self.z.shape[1], axis=1)
        contexts = np.zeros((len(sites), 4 * len(_FLANK) + 1), np.float32)
        columns = (self.tracks.bases.take(sites[:, None] + _FLANK) & 3) + 4 * np.arange(len(_FLANK))
        np.put_along_axis(contexts, columns, 1, axis=1)
        contexts[:, -1] = 3
        return self.z.take(kmers, axis=0).reshape(seen.shape) * seen, contexts, seen

    def _decoys(
        self, sites: Integers, is_free: NDArray[np.bool_], random: np.random.Generator
    ) -> Iterator[Integers]:
        """Each set has as many positions as the sites, and shares bases where they do."""
        bases, keys = self.tracks.bases, self.tracks.keys
        counts = np.cumsum(np.append(0, is_free))
        free = np.roll(counts, -self.offsets[-1] - 1)[:-1] - np.roll(counts, -self.offsets[0])[:-1]
        for least in (0.9, _LEAST_SEEN, 0.1):
            eligible = np.flatnonzero((free >= least * len(self.offsets)) & (bases < 4))
            if len(eligible) > 0.15 * (self.tracks.level_sd > 0).sum():
                break
        if not len(eligible):
            return
        fractions = [np.bincount(bases[sites + offset] & 3).max() / len(sites) for offset in _FLANK]
        pattern = bases[eligible].astype(np.int16)
        for offset in _FLANK[np.array(fractions) > _CONSERVED].tolist() or [1]:
            pattern = pattern * 4 + (bases[eligible + offset] & 3)
        order = pattern.argsort(kind="stable")
        eligible, pattern = eligible[order], pattern[order]
        positions, size = len(np.unique(keys[sites])), min(len(sites), _MOST_SITES)
        # Anchors are spread evenly over the positions that are about as deep as the sites.
        _, firsts, depth = np.unique(keys[eligible], return_index=True, return_counts=True)
        firsts = firsts[depth >= min(len(sites) / positions / 3, depth.max())]
        for anchor in random.permutation(firsts)[: np.clip(_DECOY_SITES // size, *_DECOYS)]:
            alike = eligible[slice(*pattern.searchsorted([pattern[anchor], pattern[anchor] + 1]))]
            # Positions are taken in a shuffled order that starts with the anchor's.
            turn = (keys[alike] ^ keys[eligible[anchor]]).view(np.uint64) * np.uint64(
                0x9E3779B97F4A7C15
            )
            distinct, depth = np.unique(turn, return_counts=True)
            last = min(positions - 1, int(depth.cumsum().searchsorted(size)), len(distinct) - 1)
            decoy = alike[turn <= distinct[last]]
            if len(decoy) >= 4:
                yield decoy


def _halves(keys: Integers, read: Integers) -> NDArray[np.bool_]:
    """By position if many are read deeply, or the table's error at each would pass for a shift."""
    blocks, block = np.unique(keys // (2 * _BLOCK), return_inverse=True)
    is_deep = len(blocks) >= _LEAST_BLOCKS and len(keys) > _DEEP * len(np.unique(keys))
    return (block if is_deep else read) % 2 == 0


def needed_separation(null: NDArray[np.float64], chemistry: Chemistry, positions: int) -> float:
    """What `ERROR_RATE` of decoys would reach, if their gains have an exponential tail.

    The tail is drawn from the upper quartile, since some decoys may be modified themselves.
    """
    quartile = np.percentile(null, 75) if len(null) else 0.0
    least = max(
        _LEAST_SEPARATION[chemistry.molecule] * generality(positions), _LEAST_SEPARATION["dna"]
    )
    return float(np.sqrt(least**2 + quartile**2 * np.log(ERROR_RATE) / np.log(0.25)))


def contrast(
    sample: Tracks,
    control: Tracks | None,
    shared: tuple[float, float, float],
    is_near: NDArray[np.bool_],
) -> Singles:
    """The sample's residuals less the control's at each position, and less the baseline's drift.

    Without a control only levels are used: a table says little of the noise or dwell at a site.
    `is_near` marks the k-mers that hold a candidate site.
    """
    is_seen = sample.level_sd > 0
    z = sample.z[:, : 3 if control else 1].copy()
    if control and (is_known := control.level_sd > 0).any():
        keys, counts, means = group_means(control.keys[is_known], control.z[is_known])
        rows = keys.searchsorted(sample.keys).clip(max=len(keys) - 1)
        is_both = is_seen & (keys[rows] == sample.keys)
        z[is_both] -= shrink_errors(counts, means, shared)[rows[is_both], :3]
    z = sample.without_trend(z, ~is_near, _SUSPECT).clip(-_LARGEST_Z, _LARGEST_Z)
    sums = np.cumsum(
        np.pad(z.clip(-1.5, 1.5), ((_DRIFT_REACH + 1, _DRIFT_REACH), (0, 0))), 0, float
    )
    z -= (
        is_seen[:, None]
        * 0.8
        * (sums[2 * _DRIFT_REACH + 1 :] - sums[: len(z)])
        / (2 * _DRIFT_REACH + 1)
    )
    # Neighbours share errors; half of what each predicts of the other is taken off.
    memory = np.sum(z[1:] * z[:-1], axis=0) / (np.sum(z * z, axis=0) + 1e-9)
    z[1:-1] -= is_seen[1:-1, None] * memory / 2 * (z[2:] + z[:-2])
    return z / (np.mean(abs(z[is_seen][:: len(z) // 20_000 + 1]).clip(max=2), axis=0) / 0.72 + 1e-6)


def _ratios(values: Singles, shifts: Singles, seen: Singles) -> Singles:
    """By Student's t, so that a read-site which fits badly in all directions says little."""
    gaps = values - shifts * seen
    plain, shifted = (_FREEDOM + np.einsum("ij,ij->i", one, one) for one in (values, gaps))
    power = (_FREEDOM + np.einsum("ij->i", seen)) / 2
    return np.exp((power * np.log(plain / shifted)).clip(-30, 30))


def _chances(ratios: Singles, fractions: Any) -> Singles:
    return fractions * ratios / (1 - fractions + fractions * ratios)


def _read_fractions(
    ratios: Singles, read: NDArray[np.integer], fraction: float, start: Any, steps: int
) -> Singles:
    """For each read-site, the shifted fraction of its read's other sites."""
    fractions, others = start, np.bincount(read)[read] - 1
    for _ in range(steps):
        chances = _chances(ratios, fractions)
        fractions = (np.bincount(read, chances)[read] - chances + _READ_PRIOR * fraction) / (
            others + _READ_PRIOR
        )
    return fractions.astype(np.float32).clip(1e-3, 1 - 1e-3)


def _fit_mixture(
    values: Singles, contexts: Singles, seen: Singles, read: Integers
) -> tuple[Singles, float]:
    """Expectation-maximisation, from a few read-sites shifted far in the mean's direction."""
    chances, fraction = np.ones(len(values), np.float32), 0.5
    own: Any = fraction
    ridge = _RIDGE * np.eye(contexts.shape[1], dtype=np.float32)
    filled = seen.mean(axis=0) + np.float32(0.01) if len(seen) else np.float32(1)
    for step in range(_STEPS):
        weighted = contexts.T * chances
        weights = np.linalg.solve(weighted @ contexts + ridge, weighted @ values) / filled
        shifts = contexts @ weights
        if step == 0:
            size = np.sqrt(np.sum(shifts**2) / max(len(values), 1)) + 1e-6
            own = fraction = float(np.clip(size / _START_SEPARATION, 0.05, 0.9))
            shifts /= np.float32(fraction)
        ratios = _ratios(values, shifts, seen)
        own = _read_fractions(ratios, read, fraction, own, 2)
        chances = _chances(ratios, own)
        fraction = float((chances.sum() + 0.5) / (len(values) + 1))
    return weights.astype(np.float32), fraction
