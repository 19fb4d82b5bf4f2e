"""Finding motifs: by the mean differences at their sites, or by the contexts that peaks share."""

from collections.abc import Iterator, Sequence
from itertools import zip_longest
from math import log10
from operator import itemgetter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import fdtrc, softmax

from modcall.chemistry.bases import Codes
from modcall.chemistry.pores import Molecule
from modcall.engines.adaptation import COMMON_MOTIFS
from modcall.kernels import Indices, Singles
from modcall.model.peaks import NEAR
from modcall.scanning.pileup import PAD
from modcall.scanning.seeds import LEAST_SITES, find_seeds
from modcall.scanning.tracks import (
    ANY,
    AROUND,
    MOST_SITES,
    WEIGHT,
    Pattern,
    Profile,
    Tracks,
    moved,
    shared_error,
    to_pattern,
)

LEAST_SCORE = 2.0
"""A motif's score is minus log10 of the number of motifs as good that chance would give."""

_MEMBERS = (np.arange(1, ANY + 1)[:, None] >> np.arange(4) & 1).astype(bool)
"""For each IUPAC letter, whether it stands for each base."""
_COSTS = np.array([0, 5.0, 6.0, 6.5, 0])[_MEMBERS.sum(axis=1)]
"""Minus the log prior odds of each letter against N."""


class Found(NamedTuple):
    pattern: Pattern
    score: float
    is_clear: bool
    """Whether it would stand if the table's errors were several times as large as they seem."""
    origin: str = "search"
    sites: int = 0
    """If it is not 0, only so many of its sites are thought to be modified."""
    is_placed: bool = False
    """Whether offset 0 is taken as the modified base, whatever the tables say."""


def find_motifs(tracks: Tracks, least_score: float, common: Sequence[Pattern]) -> list[Found]:
    """Refine the best words letter by letter, keep the best result, mask its sites, and repeat."""
    found = list[Found]()
    while len(found) < 20 and (best := _best_motif(tracks, least_score)):
        best = _as_common(tracks, best, common)
        tracks = tracks.without(tracks.sites(best.pattern))
        while joined := next(filter(None, (_joined(one, best) for one in found)), None):
            found.remove(joined[0])
            best = joined[1]
            tracks = tracks.without(tracks.sites(best.pattern))
        found.append(best)
        if partner := _other_strand(tracks, best):
            tracks = tracks.without(tracks.sites(partner.pattern))
            found.append(partner)
    return sorted(found, key=lambda one: -one.score)


def refined(tracks: Tracks, found: Found, common: Sequence[Pattern]) -> Found | None:
    """The same motif as other tracks would spell and score it, if it is as shifted in them."""
    if significance(tracks, found.pattern) < found.score:
        return None
    pattern = _refine(tracks, found.pattern)
    return _as_common(tracks, _judged(tracks, pattern, _search_cost(pattern), found.origin), common)


def common_patterns(molecule: Molecule) -> list[Pattern]:
    """The well-known motifs. Trying them needs no correction for a search."""
    return [to_pattern(motif) for motif in COMMON_MOTIFS[molecule]]


def single_bases(pattern: Pattern) -> list[int]:
    """The offsets of the letters that stand for one base, and so may be the modified one."""
    return [at for at, bits in pattern.items() if bits.bit_count() == 1]


def overlap(pattern: Pattern, other: Pattern) -> float:
    """In random sequence, the fraction of the pattern's sites that the other matches too."""
    own = [(pattern.get(at, ANY), bits) for at, bits in other.items()]
    return float(np.prod([(mine & bits).bit_count() / mine.bit_count() for mine, bits in own]))


def significance(tracks: Tracks, pattern: Pattern, error_factor: float = 1) -> float:
    """Minus log10 of the p-value of the mean differences at a pattern's sites.

    They are compared with chance, and with the error of the table that the pattern's k-mers share.
    The other genomes of a community show that error, so a difference from them is believed sooner.
    """
    sites = tracks.contexts(pattern)
    if len(sites) < LEAST_SITES:
        return 0.0
    profile, relevance = tracks.profile(sites), tracks.relevance
    errors = error_factor * tracks.systematic
    if tracks.is_paired:
        # Two runs differ by less than 0.3 SD. Only a modification makes them differ more.
        errors = np.maximum(np.minimum(errors, 0.3**2), tracks.systematic)
    shared = errors * shared_error(_letters_near(pattern))

    def score(squares: Singles, sampling: Singles, shared: NDArray[np.floating]) -> float:
        variances = sampling + shared
        # An error may be large at one k-mer, but a modification shifts several.
        by_kmer = (relevance * squares / variances).sum(axis=1)
        statistic = min(by_kmer.sum(), 4 * (by_kmer.sum() - by_kmer.max()))
        # The size of the table's errors has 20 degrees of freedom. Neighbouring cells are
        # correlated, which leaves 60% of theirs.
        freedom = min(20 / (relevance * shared / variances).sum() ** 2, 2 * len(sites))
        return float(-np.log10(max(fdtrc(0.6 / (relevance**2).sum(), freedom, statistic), 1e-300)))

    squares = tracks.squares(profile)
    found = score(squares, profile.sampling, shared)
    if (others := tracks.background) and found > LEAST_SCORE and error_factor == 1:
        usual = others.profile(others.contexts(pattern))
        squares = np.minimum(squares, (profile.means - usual.means) ** 2)
        # Genomes differ in composition, so a quarter of the error's variance may remain.
        found = max(found, score(squares, profile.sampling + usual.sampling, shared / 4))
    return found


def relative_shift(tracks: Tracks, other: Tracks, pattern: Pattern) -> float:
    """A motif's shift in the other tracks, as a fraction of that in the first."""
    profile = tracks.profile(tracks.contexts(pattern))
    values, information = _project(other, other.contexts(pattern), profile, False)
    return float(values.sum() / (information.sum() + 10))


def _search_cost(pattern: Pattern) -> float:
    """The log10 of the number of motifs that are as simple as this one."""
    choices = sum(np.log10(4 if bits.bit_count() == 1 else 10) for bits in pattern.values())
    gaps = sum(at + 1 not in pattern for at in pattern) - 1
    gaps += sum(at != 0 and not {at - 2, at - 1, at + 1, at + 2} & {*pattern} for at in pattern)
    return float(choices + np.log10(len(pattern)) + gaps)


def _judged(tracks: Tracks, pattern: Pattern, cost: float, origin: str = "search") -> Found:
    is_clear = significance(tracks, pattern, error_factor=2.5) - cost >= LEAST_SCORE
    return Found(pattern, significance(tracks, pattern) - cost, is_clear, origin)


def _best_motif(tracks: Tracks, least_score: float) -> Found | None:
    """Weaker seeds are refined only if the best short one and the best long one come to nothing."""
    for seeds in zip_longest(*find_seeds(tracks, 4)):
        patterns = [_refine(tracks, seed) for seed in seeds if seed]
        best = max((_judged(tracks, p, _search_cost(p)) for p in patterns), key=itemgetter(1))
        if best.score >= least_score:
            return best
    return None


def _as_common(tracks: Tracks, found: Found, common: Sequence[Pattern]) -> Found:
    """A well-known motif in place of one that has up to twice, or at least half of, its sites.

    It replaces a wider one if it scores higher without a search; any other modified sites are found
    next, and joined to it again. It replaces a narrower one if its other sites are shifted too.
    """
    cost = log10(len(common))
    for pattern in common:
        places = (moved(pattern, at) for at in pattern)
        overlaps = [(overlap(one, found.pattern), overlap(found.pattern, one)) for one in places]
        if any(inside == 1 and held >= 0.5 for inside, held in overlaps):
            found = max(found, _judged(tracks, pattern, cost), key=itemgetter(1))
        elif any(inside >= 0.5 and held == 1 for inside, held in overlaps):
            others = tracks.without(tracks.sites(found.pattern))
            if significance(others, pattern) - cost >= LEAST_SCORE:
                found = found._replace(pattern=pattern)
    return found


def _other_strand(tracks: Tracks, found: Found) -> Found | None:
    """The reverse complement, if it is modified too. It needs no correction for a search."""
    pattern = {-at: int(f"{bits:04b}"[::-1], 2) for at, bits in found.pattern.items()}
    choices = [moved(pattern, at) for at in single_bases(pattern)]
    cost = float(np.log10(len(choices)))
    best = max((_judged(tracks, p, cost, "reverse complement") for p in choices), key=itemgetter(1))
    is_palindrome = moved(pattern, min(pattern)) == moved(found.pattern, min(found.pattern))
    return best if best.score >= 2 * LEAST_SCORE and not is_palindrome else None


def _joined(first: Found, second: Found) -> tuple[Found, Found] | None:
    """The first, and one motif for both, if they differ in one letter or one holds the other."""
    for shift in (0, -1, 1, -2, 2):
        one, other = first.pattern, moved(second.pattern, shift)
        offsets = sorted({*one, *other})
        a, b = (np.array([pattern.get(at, ANY) for at in offsets]) for pattern in (one, other))
        is_close = (a != b).sum() == 1 or not (a & ~b).any() or not (b & ~a).any()
        if is_close and one[0] == other.get(0):
            letters = zip(offsets, (a | b).tolist(), strict=True)
            union = {at: bits for at, bits in letters if bits != ANY}
            is_clear = first.is_clear or second.is_clear
            return first, Found(union, max(first.score, second.score), is_clear)
    return None


def _letters_near(pattern: Pattern) -> float:
    """An ambiguous letter counts as a part of one, and all distant letters as one at most."""
    sizes = {at: 1 - np.log2(bits.bit_count()) / 2 for at, bits in pattern.items()}
    far = sum(size for at, size in sizes.items() if abs(at) > 5)
    return sum(sizes.values()) - far + min(far, 1)


def _project(
    tracks: Tracks, sites: Indices, profile: Profile, is_own: bool
) -> tuple[Singles, Singles]:
    """Each site's match to a profile, and its variance. Their ratio is 1 at a typical site.

    If the profile is of these same sites, each site's own part in it is left out.
    """
    noise = profile.sampling + 0.2 * tracks.systematic
    trust = (1 - 2 * noise / (profile.means**2 + 1e-9)).clip(0)
    direction, cells = trust * profile.means, tracks.around(sites)
    flat = cells[..., :WEIGHT].reshape(len(sites), direction.size)
    values = flat @ direction.ravel()
    own = (cells[..., :WEIGHT] - cells[..., WEIGHT:] * profile.means).reshape(flat.shape)
    values -= is_own * ((flat * own) @ (trust / profile.weights).ravel())
    return values, cells[..., WEIGHT] @ (direction**2).sum(axis=1)


def _refine(tracks: Tracks, pattern: Pattern) -> Pattern:
    """Change one letter at a time, so that the motif holds the shifted sites and no others."""
    tried, flank = [pattern], np.arange(-14, 15)
    for _ in range(12):
        gains = _letter_gains(tracks, pattern, flank)
        place, letter = np.unravel_index(gains.argmax(), gains.shape)
        changed = _with_letter(pattern, int(flank[place]), int(letter) + 1)
        if gains.max() <= 0 or changed in tried or not single_bases(changed):
            break
        tried.append(pattern := changed)
    # The origin moves to the base on which the differences are best centred.
    profile = tracks.profile(tracks.contexts(pattern))
    squares = tracks.squares(profile) / (profile.sampling + tracks.systematic)
    fits = {
        at: (np.roll(squares, -at, axis=0) * tracks.relevance).sum() * (at in AROUND)
        for at in single_bases(pattern)
    }
    return moved(pattern, max(fits, key=fits.__getitem__))


def _with_letter(pattern: Pattern, offset: int, letter: int) -> Pattern:
    return {at: bits for at, bits in {**pattern, offset: letter}.items() if bits != ANY}


def _letter_gains(tracks: Tracks, pattern: Pattern, flank: np.ndarray) -> np.ndarray:
    """For each offset and each letter, the log odds of that letter against the present one."""
    entries, failed = tracks.match(pattern)
    is_seen = tracks.cells[entries, WEIGHT] + tracks.cells[entries + 1, WEIGHT] > 0
    groups = [entries[is_seen & (failed == at)] for at in (PAD, *pattern)]
    groups = [group[:: len(group) // MOST_SITES + 1] for group in groups]
    profile = tracks.profile(groups[0])
    sums = np.zeros((2, len(flank) * 5))
    for group, offsets in zip(groups, [flank, *np.array([[*pattern]]).T], strict=True):
        bases = np.minimum(tracks.bases[group[:, None] + offsets], 4)
        inside = (5 * (offsets - flank[0]) + bases).ravel()
        is_flank = (inside >= 0) & (inside < sums.shape[1])
        projected = _project(tracks, group, profile, len(offsets) > 1)
        for row, values in zip(sums, projected, strict=True):
            row += np.bincount(inside[is_flank], values.repeat(len(offsets))[is_flank], len(row))
    values, information = sums.reshape(2, -1, 1, 5)[..., :4]
    means, chance = values / (information + 1e-6), 1 / (information + 1e-6)
    energy = max(float((profile.means**2 - profile.sampling).clip(0).sum()), 0.01)
    chance = chance + tracks.systematic[0] * shared_error(_letters_near(pattern) + 1) / energy
    shift = (_MEMBERS * means / chance).sum(axis=2) / (_MEMBERS / chance).sum(axis=2)
    shift = shift.clip(0.3)[..., None]
    # One letter of the context changes a modified site's shift by about a quarter.
    variances = chance + (np.where(_MEMBERS, 0.25, 0.08) * shift) ** 2
    fit = -0.5 * ((means - _MEMBERS * shift) ** 2 / variances + np.log(variances)).sum(axis=2)
    is_alone = [at - 1 not in pattern and at + 1 not in pattern for at in flank.tolist()]
    fit -= _COSTS + 2 * np.outer(is_alone, _COSTS > 0)
    # Where every copy of a base is modified, lone ones stand out most. That is no motif, so no
    # letter may exclude just that base.
    if pattern.get(0, ANY).bit_count() == 1:
        fit[:, (ANY ^ pattern[0]) - 1] = -1e9
    present = [pattern.get(at, ANY) - 1 for at in flank.tolist()]
    return fit - fit[np.arange(len(fit)), present, None]


def motifs_of_peaks(
    contexts: Codes,
    log_likelihoods: Singles,
    significant: int,
    composition: NDArray[np.float64],
    is_paired: bool,
    common: Sequence[Pattern],
) -> Iterator[Found]:
    """Motifs that are commoner at peaks than in sequence of this base composition.

    `contexts` has the bases `AROUND` each peak, and `log_likelihoods` says which of those `NEAR`
    it is the modified one. This finds a motif with too few modified sites to shift its mean.
    New motifs are sought only in the first peaks, which are `significant`, and `common` in all.
    """
    distinct = np.unique(contexts, axis=0, return_index=True)[1]
    is_significant = distinct < significant
    offsets = np.arange(AROUND[0] - NEAR[0], AROUND[-1] - NEAR[-1] + 1)
    # By peak, candidate base and offset from it.
    bases = contexts[distinct][:, AROUND[-1] + NEAR[:, None] + offsets] & 3
    weights = softmax(log_likelihoods[distinct], axis=1)
    ratios = _MEMBERS / (_MEMBERS @ composition)[:, None]
    shares = np.array([0.1, 0.3, 0.5, 0.7, 0.9, 0.98])

    def by_base(pattern: Pattern) -> np.ndarray:
        factors = [ratios[bits - 1, bases[..., at - offsets[0]]] for at, bits in pattern.items()]
        return np.prod([weights, *factors], axis=0)

    def gains(factors: np.ndarray) -> np.ndarray:
        """The log-likelihood ratio, if the likeliest fraction of the peaks come from the motif."""
        return np.log1p(np.multiply.outer(shares, factors - 1)).sum(axis=-1).max(axis=0)

    def climb(pattern: Pattern) -> tuple[float, Pattern]:
        for _ in range(3):
            for at in sorted(offsets[offsets != 0].tolist(), key=abs):
                rest = by_base(_with_letter(pattern, at, ANY))
                fits = gains((ratios[:, bases[..., at - offsets[0]]] * rest).sum(axis=2))
                fits[(ANY ^ pattern[0]) - 1] = -np.inf  # as in `_letter_gains`
                is_beside = at - 1 in pattern or at + 1 in pattern
                best = (fits - _COSTS * (0.5 if is_beside else 1.2)).argmax()
                pattern = _with_letter(pattern, at, int(best) + 1)
        return judged(pattern, _search_cost(pattern))

    def judged(pattern: Pattern, cost: float) -> tuple[float, Pattern]:
        return float(gains(by_base(pattern).sum(axis=1)) / np.log(10) - cost), pattern

    def best_new() -> tuple[float, Pattern]:
        starts = [{0: 1 << a, at: 1 << b} for a in range(4) for b in range(4) for at in (-1, 1)]
        starts.sort(key=lambda start: -gains(by_base(start).sum(axis=1)))
        return max(map(climb, starts[:6]), key=itemgetter(0))

    def best_common() -> tuple[float, Pattern]:
        return max((judged(one, log10(len(common))) for one in common), key=itemgetter(0))

    for choose in (best_common, best_new):
        while len(bases) >= LEAST_SITES:
            score, pattern = choose()
            is_left = by_base(pattern).sum(axis=1) <= 1
            if score < LEAST_SCORE + 1 or len(pattern) < 2 or is_left.all():
                break
            # A few partly modified sites say less about the base than a well-known motif does.
            yield Found(
                pattern, score, is_paired, "peaks", int((~is_left).sum()), pattern in common
            )
            bases, weights = bases[is_left], weights[is_left]
            is_significant = is_significant[is_left]
        bases, weights = bases[is_significant], weights[is_significant]
        is_significant = is_significant[is_significant]
