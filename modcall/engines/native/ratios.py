"""From the scores of a site's alleles to the log-likelihood ratios that the engine reports.

The signal at a site has three explanations: the reference, the read's own basecall, and neither.
Modifications cause miscalls too, so a mismatch alone decides nothing: the signal has to prefer the
basecall by more than a penalty. Only sites that fit the reference badly, or whose own base was
called as another, are tested against the basecall.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from modcall.chemistry.bases import Codes
from modcall.engines.native.events import Trace
from modcall.engines.native.forward_backward import (
    ENDS,
    LEAK,
    NO_NOISE,
    advance,
    segments_ending_in,
)
from modcall.engines.native.model import Drift, Emission, Segmentation, Variants
from modcall.engines.native.scaling import ALIGNED, ReadScale
from modcall.engines.native.segments import (
    END,
    LEFT,
    LONGEST,
    RIGHT,
    START,
    Segments,
    list_segments,
    room_for_segments,
    span_of,
)
from modcall.engines.native.sites import (
    MEAN_SHIFT,
    MEAN_UNCERTAINTY,
    USUAL_MISFIT,
    Scores,
    split_by_allele,
)
from modcall.engines.native.states import LEVEL, VARIANCE, Lookup, States, shift_of
from modcall.engines.results import DELETION, IMPOSSIBLE, OTHER_BASE, SiteEvidence
from modcall.kernels import Indices, Integers, Singles, helper, inlined, lean_kernel
from modcall.simd import WIDTH, load, store, total

_SITE, _EDITS = START, END  # here a tile's middle columns hold the site's number and its edits
_ANCHOR_SEARCH = 4  # bases beyond a site's k-mers within which the basecall must match again
_LONGEST_INDEL = 6
_MARGIN = 2  # k-mers on either side that both sequences share
_MISFIT_BY_EDIT = 0.03  # the extra misfit for each edit below which the basecall seldom wins
_PLAINLY_UNMODIFIED = -4.0

_OUTLIER_SHARPNESS = 40.0
_CLEAR_BASE, _CLEAR_DELETION = -0.5, 7.0
"""The log odds for the basecall above which a site counts as a variant, and gets no call.

A deletion needs more, because the pore itself sometimes skips a base.
"""


class CalledBases(NamedTuple):
    """A read's reference and its called bases, in pore order."""

    reference: Codes
    bases: Codes
    position: Indices
    """For each base of the reference, the called base aligned to it, or -1."""


class Alternatives(NamedTuple):
    """How well the read's own basecall explains the signal, with a row for each site."""

    llr: Singles
    """The log-likelihood ratio of the basecall against the reference; `IMPOSSIBLE` if untested."""
    log_odds: Singles
    """`llr` less the prior penalty for the differences."""
    log_likelihood: Singles
    """The log likelihood of each allele, if the basecall is the true sequence."""


@helper
def compare_basecalls(
    basecall: CalledBases,
    trace: Trace,
    starts: Indices,
    coarse: Singles,
    expected: Singles,
    lookup: Lookup,
    states: States,
    fits: Singles,
    sites: Integers,
    scores: Scores,
    read: ReadScale,
    segmentation: Segmentation,
    emission: Emission,
    model: Variants,
) -> Alternatives:
    untested = np.full((2, len(sites)), IMPOSSIBLE, np.float32)
    found = Alternatives(untested[0], untested[1], np.zeros(scores.plain.shape, np.float32))
    k = len(states.radix) - len(states.first) + 2
    tiles = np.empty((len(sites), 4), np.int32)
    count, kmers, samples = _choose(
        basecall, starts, coarse, sites, states.radix, scores, k, model, tiles
    )
    if not count:
        return found
    split = np.empty((scores.plain.shape[1], k, 6), np.float32)
    scratch = np.zeros((3, LONGEST * WIDTH), np.float32)
    _compare(
        basecall, trace, starts, tiles[:count], expected, lookup, states, fits, sites, scores, read,
        segmentation, emission, model, room_for_segments(kmers, samples),
        split, scratch, found,
    )  # fmt: skip
    return found


@inlined
def _matches(basecall: CalledBases, base: int) -> bool:
    called = basecall.position[np.uint64(base)]
    return called >= 0 and basecall.bases[np.uint64(called)] == basecall.reference[np.uint64(base)]


@lean_kernel
def _choose(
    basecall: CalledBases,
    starts: Indices,
    coarse: Singles,
    sites: Integers,
    radix: Indices,
    scores: Scores,
    k: int,
    model: Variants,
    tiles: Indices,
) -> tuple[int, int, int]:
    """For each site worth testing, list a tile over the k-mers that the basecall changes.

    Returns their number, and the most k-mers and samples in one.
    """
    kmers = samples = 0
    count, size, position = 0, len(basecall.reference), basecall.position
    for n in range(len(sites)):
        site = sites[n]
        is_kept, lead = _matches(basecall, site), np.float32(-100)
        for allele in range(1, radix[site]):
            lead = max(lead, scores.plain[n, allele] - scores.plain[n, 0])
        is_settled = scores.worst_misfit[n] < model.least_misfit or lead < _PLAINLY_UNMODIFIED
        if scores.misfit[n] < 0 or (is_kept and is_settled):
            continue
        low, high = site - k + 1, site + k - 1
        while low > max(site - k - _ANCHOR_SEARCH, 0) and not _matches(basecall, low):
            low -= 1
        while high < min(site + k + _ANCHOR_SEARCH, size - 1) and not _matches(basecall, high):
            high += 1
        if not (_matches(basecall, low) and _matches(basecall, high)):
            continue
        edits, first, last, previous, is_usable = 0, high, low, position[low], True
        for base in range(low + 1, high + 1):
            inserted = position[base] - previous - 1 if position[base] >= 0 else 0
            previous, differs = max(previous, position[base]), not _matches(basecall, base)
            if differs or inserted:
                edits, first, last = (
                    edits + differs + inserted,
                    min(first, base - 1),
                    base + differs,
                )
        is_swapped = not is_kept and position[site] >= 0 and edits <= 2
        if scores.misfit[n] < USUAL_MISFIT + _MISFIT_BY_EDIT * edits and not is_swapped:
            continue
        for called in range(position[low], position[high]):
            is_usable &= basecall.bases[called] < 4
        left = min(first - k + 2, site - k + 1) - _MARGIN
        right = max(last, site + 1) + _MARGIN
        is_usable &= abs(position[high] - position[low] - high + low) <= _LONGEST_INDEL
        if not (edits and is_usable and left >= 0 and right + k - 1 <= size):
            continue
        for kmer in range(left, right):
            is_usable &= coarse[ALIGNED, kmer] > 0
        tiles[count, LEFT], tiles[count, RIGHT] = left, right
        tiles[count, _SITE], tiles[count, _EDITS] = n, edits << 16 | first - left << 8 | last - left
        if is_usable:
            count, kmers = count + 1, max(kmers, right - left)
            samples = max(samples, starts[right] - starts[left])
    return count, kmers, samples


@lean_kernel
def _compare(
    basecall: CalledBases,
    trace: Trace,
    starts: Indices,
    tiles: Indices,
    expected: Singles,
    lookup: Lookup,
    states: States,
    fits: Singles,
    sites: Integers,
    scores: Scores,
    read: ReadScale,
    segmentation: Segmentation,
    emission: Emission,
    model: Variants,
    segments: Segments,
    split: Singles,
    scratch: Singles,
    found: Alternatives,
) -> None:
    """A forward pass along the reference, unmodified, and one along the basecall for each allele.

    A k-mer of the basecall has its own level from the table, and all else from the nearest k-mer
    of the reference. Neither pass allows for blur.
    """
    reference, called, position = basecall
    table, band, canonical = segments.table, segments.band, lookup.canonical
    rows, cache, offsets = scratch[0], scratch[1], scratch[2]
    k, mask = split.shape[1], len(canonical) - 1
    unblurred: Any = np.float32(0)
    for tile in range(len(tiles)):
        left, right = span_of(tiles, tile)
        n, packed = tiles[tile, _SITE], tiles[tile, _EDITS]
        list_segments(trace, starts, left, right, read, segmentation, k < 0, segments)
        site, first, last = sites[n], left + (packed >> 8 & 255), left + (packed & 255)
        added = position[last] - position[first] - (last - first)
        own_site = site + added * (site >= last)
        if first < site < last:
            own_site = first + position[site] - position[first] if position[site] >= 0 else site
        split_by_allele(states, fits, site, split)
        code = 0
        for base in range(left, right + k - 1):
            code = (code * 4 + (reference[base] & 3)) & mask
            if base - k + 1 >= left:
                offsets[base - k + 1 - left] = (
                    expected[LEVEL, base - k + 1] - canonical[code, LEVEL]
                )
        alleles, best, plain = states.radix[site] if _matches(basecall, site) else 1, -1e9, 0.0
        for allele in range(-1, alleles):
            count = right - left + (added if allele >= 0 else 0)
            store(rows, WIDTH, load(ENDS, 0))
            evidence, here = 1.0, band[0]
            for base in range(left, left + count + k - 1):
                if allele < 0 or base <= first:
                    code = (code * 4 + (reference[base] & 3)) & mask
                elif base < last + added:
                    code = (code * 4 + called[position[first] + base - first]) & mask
                else:
                    code = (code * 4 + (reference[base - added] & 3)) & mask
                step = base - k + 1 - left
                if step < 0:
                    continue
                nearest = (2 * step + 1) * (right - left) // (2 * count)
                level = canonical[code, LEVEL] + offsets[nearest]
                variance = min(expected[VARIANCE, left + nearest], 100.0)
                j = base - (site if allele < 0 else own_site)
                if 0 <= j < k:  # the site's neighbours keep their likely shifts
                    level, variance = (
                        level + split[0, j, MEAN_SHIFT],
                        variance + split[0, j, MEAN_UNCERTAINTY],
                    )
                if 0 <= j < k and allele > 0:
                    own = reference[site]
                    key = (lookup.alleles[own, allele] - own) * lookup.key_values[k - 1 - j]
                    for i in range(k):
                        key += (code >> 2 * (k - 1 - i) & 3) * lookup.key_values[i]
                    shift, _, unsure = shift_of(key, lookup)
                    level, variance = level + shift, variance + emission.uncertainty * unsure
                onto = min(band[(step + 1) * (right - left) // count], here + WIDTH - LONGEST)
                source = WIDTH + onto - here
                ending = segments_ending_in(table, onto, unblurred, NO_NOISE, emission)
                arriving = advance(ending, level, variance, emission, rows, source, cache, 0)[0]
                mass, here = total(arriving) + LEAK, onto
                store(rows, WIDTH, arriving * (1 / mass) + LEAK)
                evidence *= mass
            score = np.log(evidence * total(load(rows, WIDTH) * load(ENDS, 0)) + 1e-300)
            if allele < 0:
                plain = score
            else:
                score -= plain + model.insertion_cost * added
                found.log_likelihood[n, allele], best = score, max(best, score)
        # The reference is given its best allele too.
        lead = 0.0
        for allele in range(1, states.radix[site]):
            lead = max(lead, scores.plain[n, allele] - scores.plain[n, 0])
        found.llr[n] = best - lead
        found.log_odds[n] = best - lead - model.penalty - model.edit_penalty * (packed >> 16)


@helper
def to_evidence(
    basecall: CalledBases,
    sites: Integers,
    radix: Indices,
    alleles: Integers,
    scores: Scores,
    alternatives: Alternatives,
    model: Drift,
    variants: Variants,
) -> SiteEvidence:
    """The evidence at each site, with the rows in pore order."""
    llr = np.full((len(sites), alleles.shape[1] - 4), np.nan, np.float32)
    variant = np.zeros(len(sites), np.uint8)
    probabilities = np.empty((2, alleles.shape[1]), np.float64)
    _combine(
        basecall, sites, radix, alleles, scores, alternatives, model, variants, probabilities, llr,
        variant,
    )  # fmt: skip
    return SiteEvidence(llr, variant, alternatives.llr)


@lean_kernel
def _combine(
    basecall: CalledBases,
    sites: Integers,
    radix: Indices,
    alleles: Integers,
    scores: Scores,
    alternatives: Alternatives,
    model: Drift,
    variants: Variants,
    probabilities: NDArray[np.float64],
    llr: Singles,
    variant: NDArray[np.uint8],
) -> None:
    """Mix three explanations: the reference, the read's own sequence, and neither.

    The last covers misaligned signal and gross errors of the table. It favours no allele, so it
    bounds the ratio, the more so the worse the site fits.
    """
    for n in range(len(sites)):
        if scores.misfit[n] < 0:
            continue
        site, count, own = sites[n], radix[sites[n]], 0.0
        base, called = basecall.reference[site], basecall.position[site]
        is_lost = called < 0 or basecall.bases[called] != base
        odds = alternatives.log_odds[n] + variants.suspicion * is_lost
        if odds > -10:
            own = 1 / (1 + np.exp(-min(odds, 30.0)))
        if is_lost and alternatives.log_odds[n] > (_CLEAR_DELETION if called < 0 else _CLEAR_BASE):
            variant[n] = DELETION if called < 0 else OTHER_BASE
            continue
        sound = np.exp(np.float32(_OUTLIER_SHARPNESS) * (model.outlier_misfit - scores.misfit[n]))
        outlier = model.outlier + (1 - model.outlier) / (1 + sound)
        for column in range(llr.shape[1]):
            llr[n, column] = IMPOSSIBLE
        masses = (0.0, 0.0)
        for allele in range(count):
            gap = scores.log_likelihood[n, allele] - scores.log_likelihood[n, 0]
            probabilities[0, allele] = np.exp(min(gap, np.float32(80))) if allele else 1.0
            probabilities[1, allele] = 1.0
            if allele and own and not is_lost:
                gap = alternatives.log_likelihood[n, allele] - alternatives.log_likelihood[n, 0]
                gap = min(max(gap, -200.0), 200.0)
                probabilities[1, allele] = np.exp(gap * variants.gain)
            masses = (masses[0] + probabilities[0, allele], masses[1] + probabilities[1, allele])
        for allele in range(count):
            given_reference = (1 - outlier) * probabilities[0, allele] / masses[0] + outlier / count
            given_basecall = (1 - model.outlier) * probabilities[1, allele] / masses[
                1
            ] + model.outlier / count
            probabilities[0, allele] = (1 - own) * given_reference + own * given_basecall
            if allele:
                column = alleles[base, allele] - 4
                llr[n, column] = np.log(np.float32(probabilities[0, allele] / probabilities[0, 0]))
