"""How the null may be wrong at a group's sites.

Decoys are like real sites, but not exactly: the table has errors of its own in every motif. So a
group's sites may all be shifted, their position errors may be wider, and they may have more
artefacts. Each of these has a prior that is scaled to what the decoys showed.
"""

from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import logsumexp, ndtri

from modcall.kernels import Integers, Singles
from modcall.model.likelihood import EFFECTS, ERRORS, FRACTIONS
from modcall.model.null import (
    Binned,
    Floats,
    Null,
    Position,
    onto_fractions,
    unmodified_likelihoods,
)
from modcall.model.sites import Sites

_SHARED_ERROR = 0.25
"""The mean size of the shift that a whole motif shares, in SDs of the position errors."""
_LEARNED_ERROR = 0.25
"""The part of the position errors' variance that a table learns from any number of contexts."""
_HARMLESS_SHIFT = (0.28, 0.6)
"""Artefacts that move a site's mean latent score by less than about this may be everywhere: with a
table that is certain, and with one that is all uncertainty."""
_UNSEEN_ARTEFACTS = 5e-4
"""How common artefacts of any size may be, even if no decoy has one."""
_COMMON = 0.03
"""Artefacts with more leeway than this are tried in every group, modified or not."""
_TOO_MANY = 10.0
"""Artefacts that lower the log prior by more than this are too many to be taken for granted."""
_ARTEFACT_STRENGTHS, _ARTEFACT_SIZES = np.array([0.45, 1.0]), [1, 2, 3, 4, 5, 7, 9, 12, 15]
"""Their effects, as multiples of what the table claims, and their places in `FRACTIONS`."""
_EM_STEPS = 40


class Flaws(NamedTuple):
    """Hypotheses, with an entry for each."""

    shifts: Floats
    extra_spreads: Floats
    """An SD that adds to that of the position errors."""
    artefacts: Floats
    """For each of `FRACTIONS`, the fraction of the sites that have such an artefact besides."""
    log_prior: Floats
    is_ordinary: NDArray[np.bool_]
    """False for a flaw that looks like a modification, and so is tried only in place of one."""
    has_many_artefacts: NDArray[np.bool_]
    """True if it has far more of them than the decoys. They count against finding a modification,
    but given that there is one, they are taken as part of it."""

    def where(self, mask: NDArray[np.bool_]) -> "Flaws":
        return Flaws._make(column[mask] for column in self)


class ShiftPrior(NamedTuple):
    """Of the shift that a group's sites share: flat from 0 to `plateau`, with Laplace tails."""

    spread: float
    """The SD of the position errors that a control, if any, leaves."""
    scale: float
    plateau: float

    @classmethod
    def of(cls, null: Null, sites: Sites, weights: Floats, position: Position) -> "ShiftPrior":
        corrected = null.design.corrected
        spread = np.sqrt((1 - corrected) * null.spread**2 + corrected * null.run_spread**2)
        if (errors := position.control_errors) is not None:
            variances = errors @ ERRORS**2 - (errors @ ERRORS) ** 2
            variances = np.where(position.is_covered, variances + null.run_spread**2, spread**2)
            spread = np.sqrt(np.average(variances, weights=weights))
        # Sites that have the same two bases on either side have much the same position error.
        contexts = np.bincount(sites.about["context"] >> 2 & 255) / len(sites)
        alike = float(contexts @ contexts)
        learned = null.design.learned_kmers * (_LEARNED_ERROR + (1 - _LEARNED_ERROR) * alike)
        chosen = -np.log(null.design.listed) / np.sqrt(2)
        scale = spread * np.sqrt(_SHARED_ERROR**2 + alike / 4)
        return cls(spread, scale, spread * max(np.sqrt(learned), chosen))

    def log_density(self, shift: Floats, extra: Floats | float = 0.0) -> Floats:
        """Up to a constant, and together with an exponential prior for the extra spread."""
        return -np.maximum(shift - self.plateau, -shift).clip(0) / self.scale - extra / self.spread


def stratum_offsets(null: Null, binned: Binned, weights: Floats) -> Floats:
    """How far each stratum's unmodified sites lie from its decoys, beyond a shift that all share.

    A modification moves each stratum in proportion to its effect. What is left is either an error
    of the decoys or an error of that effect, and is divided between them by their variances.
    """
    members = (binned.strata == np.arange(len(null.below))[:, None]) * weights
    counts, sites = members @ binned.counts, members.sum(axis=1)
    reads = counts.sum(axis=1) + 1e-9
    expected = np.diff(null.below, prepend=0, append=1)
    scores = ndtri(expected.cumsum(axis=1) - expected / 2) * np.hypot(1, null.spread)
    shifts = np.sum((counts / reads[:, None] - expected) * scores, axis=1)
    mean, effect = (np.average(one, weights=reads) for one in (shifts, null.effects))
    left = shifts - (mean * null.effects / effect if mean > 0 else mean)
    of_decoys = 2 * (_SHARED_ERROR * null.spread) ** 2
    of_effect = (np.maximum(shifts, max(mean, 0)) * null.effect_spread) ** 2
    of_sampling = null.spread**2 / (sites + 1e-9) + 1 / reads
    return left * of_decoys / (of_decoys + of_effect + of_sampling)


def harmless_shift(null: Null) -> float:
    """How far a site's mean latent score may be moved by a misfit of the table in its context."""
    return float(np.interp(null.design.uncertainty, (0, 1), _HARMLESS_SHIFT))


def artefact_leeway(null: Null, strengths: Floats, fractions: Floats) -> Floats:
    """How many more of a group's sites than of the decoys may have artefacts of each size.

    It is the mean of an exponential prior: the fraction of decoys that an artefact moves at least
    as far, and more for artefacts that hardly move a site.
    """
    shifts = fractions * strengths * null.effects.mean()
    sizes = shifts / np.mean(null.artefact_effects @ EFFECTS)
    as_large = np.interp(sizes, FRACTIONS, null.artefacts[::-1].cumsum()[::-1])
    return as_large + np.exp(-((shifts / harmless_shift(null)) ** 2)) + _UNSEEN_ARTEFACTS


def list_flaws(
    null: Null,
    prior: ShiftPrior,
    weights: Floats,
    strata: Integers,
    position: Position,
    full: Singles,
) -> tuple[Flaws, Singles]:
    """A coarse grid, and under each entry the likelihood of each site if it is unmodified.

    `full` is from `likelihoods`. The grid includes the flaws that fit best, or any small flaw of
    the null would count as a modification once there were enough sites.
    """
    usual = position.artefacts(null.artefacts).astype(np.float32)
    by_error = (usual[:, None] @ unmodified_likelihoods(null, strata, full))[:, 0]
    fine = np.array([*product(np.arange(-1.5, 3.5, 0.05), np.arange(0, 1.2, 0.15))]).T
    fit = weights @ np.log(null.unmodified_fit(position, by_error, *fine))
    best_shift, best_extra = fine[:, (fit + prior.log_density(*fine)).argmax()]

    ordinary = prior.scale * np.array([-3.5, -2.2, -1.3, -0.6, 0, 0.6, 1.5])
    shifts = np.unique([*ordinary, prior.plateau, best_shift])
    extras = np.unique([0, best_extra or prior.spread / 2])
    sizes = np.gradient(shifts).repeat(len(extras))
    shifts, extras = np.array([*product(shifts, extras)]).T
    log_prior = prior.log_density(shifts, extras) + np.log(sizes)
    is_ordinary = (shifts <= ordinary.max()) & (extras < 0.7 * prior.spread)

    errors = null.sample_errors(position, shifts, extras).astype(np.float32)
    plain = (errors @ by_error[..., None])[..., 0].T + np.float32(1e-30)
    effects = null.effect_weights(_ARTEFACT_STRENGTHS).astype(np.float32).transpose(1, 0, 2)[strata]
    kinds = effects @ full[:, :, _ARTEFACT_SIZES].reshape(len(full), len(EFFECTS), -1)
    kinds = errors @ kinds.reshape(len(full), -1, len(ERRORS)).transpose(0, 2, 1)
    ratios = np.ascontiguousarray(kinds.transpose(1, 0, 2)) / plain[..., None]
    fractions = np.tile(FRACTIONS[_ARTEFACT_SIZES], len(_ARTEFACT_STRENGTHS))
    strengths = _ARTEFACT_STRENGTHS.repeat(len(_ARTEFACT_SIZES))
    leeway = artefact_leeway(null, strengths, fractions)
    likeliest = _likeliest_artefacts(ratios, weights, leeway)

    # Each entry comes with no more artefacts, and with the likeliest of the common kinds.
    # `fit_group` allows for the rare kinds, which look like a modification.
    options = np.array([0 * likeliest, likeliest * (leeway > _COMMON)])
    mixed = 1 - options.sum(axis=2, keepdims=True) + (ratios @ options[..., None])[..., 0]
    costs = options @ (1 / leeway)
    log_prior = (log_prior - costs).ravel()
    # For single sites, a weak artefact is taken as a full one on fewer reads.
    artefacts = options.reshape(-1, len(leeway)) @ onto_fractions(fractions * strengths)
    shifts, extras, is_ordinary = (
        np.tile(one, len(options)) for one in (shifts, extras, is_ordinary)
    )
    log_prior -= logsumexp(log_prior)
    flaws = Flaws(shifts, extras, artefacts, log_prior, is_ordinary, costs.ravel() > _TOO_MANY)
    return flaws, (plain * mixed).reshape(-1, len(full))


def _likeliest_artefacts(ratios: np.ndarray, weights: Floats, leeway: Floats) -> Singles:
    """For each hypothesis, the posterior mode of the artefacts, by expectation-maximisation.

    `ratios` is by hypothesis, site and artefact, against the usual artefacts. The fraction of sites
    with each artefact has an exponential prior, whose mean is `leeway`.
    """
    found = np.tile(0.04 * leeway.clip(0.1, 1), (len(ratios), 1)).astype(np.float32)
    for _ in range(_EM_STEPS):
        rest = 1 - found.sum(axis=1, keepdims=True)
        shares = weights.astype(np.float32) / (rest + (ratios @ found[..., None])[..., 0])
        counts = found * (shares[:, None] @ ratios)[:, 0]
        found = (counts / (weights.sum() + 1 + 1 / leeway) + 1e-9).astype(np.float32)
    return found
