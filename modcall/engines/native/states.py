"""The HMM's states: every k-mer that may be in the pore, with the current that it should give.

A k-mer with candidate sites has a state for each combination of their alleles. States are numbered
like an odometer: a digit for each base, 0 for unmodified, the newest base turning fastest. All
sequences here are in the order in which they pass the pore.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from modcall.chemistry.bases import Codes
from modcall.engines.native.model import SignalModel
from modcall.kernels import Indices, Integers, Singles, inlined, kernel, lean_kernel
from modcall.simd import LN2, WIDTH, exp2, load, padded, store
from modcall.tables.table import KmerTable, parent_codes

MOST_STATES = 1024
"""Candidates that would give one k-mer more states than this are left without a call."""

LEVEL, VARIANCE, NOISE, DWELL, CONTEXT, STEPS, MEAN_SHIFT, SHIFT_VARIANCE = range(8)
"""Rows of what is expected of each k-mer. The first four are of the unmodified one; `NOISE` and
`DWELL` are logs, up to a constant for each read. `CONTEXT` is the part of `LEVEL` that is owed to
the bases around it. `STEPS` is the sum of the steps to the two neighbouring levels. The last
two are the mean and variance of the shift over the states."""
SHIFT, WIDENING, UNCERTAINTY, PRIOR = range(4)
"""Columns of a state: what it adds to the level, the factor on the variance, the variance of its
shift, and its prior odds against the unmodified state."""
UNKNOWN_VARIANCE = 2.0**14
"""The variance that is given to a k-mer with an ambiguous base."""


class Lookup(NamedTuple):
    """A table and a signal model, flattened for kernels."""

    canonical: Singles
    """For each canonical k-mer in pore order: `LEVEL`, log2 of `VARIANCE`, `NOISE`, `DWELL`."""
    shifts: Singles
    """The rows of all windows: level, spread as a fraction of the usual one, and variance."""
    windows: Integers
    """A row for each window: its first row in `shifts`, and its bit offset and mask in a key."""
    key_values: Integers
    """What a code at each position of a k-mer adds to its key."""
    alleles: Integers
    """A row for each canonical base: the codes that it may take, itself first."""
    allele_count: Integers


class States(NamedTuple):
    first: Indices
    """K-mer i has the states `first[i]` to `first[i + 1]`."""
    radix: Indices
    """How many alleles each base may take."""
    values: Singles
    """A row for each state, with the columns `SHIFT`, `WIDENING`, `UNCERTAINTY` and `PRIOR`."""
    keys: Integers
    """Each state's row in every window, packed into bits. Unset if a k-mer has only one state."""


def flatten(table: KmerTable, model: SignalModel) -> Lookup:
    k, letters, is_rna = table.k, table.letters, table.chemistry.molecule == "rna"
    known, emission = table.canonical, model.emission
    spread, noise = known.spread.astype(np.float32), table.noise_mean.astype(np.float32)
    usual = spread.mean()
    variance = (emission.spread * spread) ** 2 + (emission.common_spread * usual) ** 2
    canonical = np.empty((4**k, 4), np.float32)
    columns = (
        known.level,
        np.log2(variance + known.uncertainty.astype(np.float32) ** 2),
        np.log(noise / noise.mean()),
        np.zeros(4**k, np.float32) if table.log_dwell is None else table.log_dwell,
    )
    for number, column in enumerate(columns):
        canonical[:, number] = column.reshape((4,) * k).T.ravel() if is_rna else column

    windows, key_values, row, bit = [], np.zeros(k, np.int64), 0, 0
    for window in table.shifts:
        bits = (len(window.level) - 1).bit_length()
        windows.append((row, bit, 2**bits - 1))
        key_values[window.start :][: window.width] = letters ** np.arange(window.width)[::-1] << bit
        row, bit = row + len(window.level), bit + bits
    shifts = [np.stack([w.level, w.spread / usual, w.uncertainty**2], 1) for w in table.shifts]
    is_allele = parent_codes(table.modifications) == np.arange(4)[:, None]
    return Lookup(
        canonical=canonical,
        shifts=np.concatenate([np.zeros((0, 3)), *shifts]).astype(np.float32),
        windows=np.array(windows, np.int64).reshape(-1, 3),
        key_values=key_values[::-1].copy() if is_rna else key_values,
        alleles=np.argsort(~is_allele, axis=1, kind="stable"),
        allele_count=is_allele.sum(axis=1),
    )


def decode_keys(keys: Integers, table: KmerTable, lookup: Lookup) -> Integers:
    """Turn keys into rows of `all_kmers(letters, k)`. The table's windows must cover the k-mer."""
    rows = np.zeros(len(keys), np.int64)
    for window, (_, bit, mask) in zip(table.shifts, lookup.windows, strict=True):
        rows += (keys >> bit & mask) * table.letters ** (table.k - window.start - window.width)
    return rows


@kernel
def build_states(
    bases: Codes, sites: Integers, odds: Singles, lookup: Lookup, context: Singles, is_rna: bool
) -> tuple[Singles, States]:
    """The rows of what is expected of each k-mer of a read, and the k-mers' states.

    `odds[n, code]` is the prior odds of an allele at `sites[n]`, against the unmodified base.
    `context` is the context model's prediction for each k-mer. It alone is given 5' to 3'.
    """
    k, kmers = len(lookup.key_values), len(context)
    expected = np.empty((SHIFT_VARIANCE + 1, padded(kmers)), np.float32)
    _expect_unmodified(bases, k, lookup.canonical, context, is_rna, expected)
    first, radix = np.empty(kmers + 1, np.int32), np.empty(len(bases), np.int32)
    count = _count_states(bases, sites, k, lookup.allele_count, first, radix)
    states = States(first, radix, np.empty((count, 4), np.float32), np.empty(count, np.int64))
    _list_states(bases, sites, odds, lookup, states, expected)
    return expected, states


@lean_kernel
def _expect_unmodified(
    bases: Codes, k: int, canonical: Singles, context: Singles, is_rna: bool, expected: Singles
) -> None:
    """Fill the rows of `expected` up to `STEPS`."""
    kmers, row = len(bases) - k + 1, expected.shape[1]
    code, ambiguous = 0, -k
    for i in range(len(bases)):
        code = (code * 4 + (bases[i] & 3)) & (len(canonical) - 1)
        ambiguous = i if bases[i] > 3 else ambiguous
        if i >= k - 1:
            done, own = np.uint64(i - k + 1), np.uint64(code)
            given = np.uint64(len(bases) - 1 - i if is_rna else i - k + 1)
            expected[CONTEXT, done] = context[given, LEVEL]
            for field in (LEVEL, NOISE, DWELL):
                expected[field, done] = canonical[own, field] + context[given, field]
            expected[VARIANCE, done] = canonical[own, VARIANCE] + context[given, VARIANCE] / LN2
            if ambiguous > i - k:
                expected[VARIANCE, done] = 15
    for i in range(kmers, row):
        for field in range(len(expected)):
            expected[field, i] = 0
    for i in range(1, kmers, WIDTH):
        beside = load(expected, LEVEL * row + i - 1) + load(expected, LEVEL * row + i + 1)
        store(expected, STEPS * row + i, beside - 2 * load(expected, LEVEL * row + i))
    expected[STEPS, 0] = expected[STEPS, kmers - 1] = 0
    for i in range(VARIANCE * row, (VARIANCE + 1) * row, WIDTH):
        store(expected, i, exp2(load(expected, i)))


@lean_kernel
def _count_states(
    bases: Codes,
    sites: Integers,
    k: int,
    alleles: NDArray[np.int64],
    first: Indices,
    radix: Indices,
) -> int:
    oldest, count = 0, 1
    for i in range(len(first)):
        first[i] = 1
    for i in range(len(radix)):
        radix[i] = 1
    for site in sites:
        while sites[oldest] <= site - k:
            count, oldest = count // radix[sites[oldest]], oldest + 1
        if bases[site] < 4 and count * alleles[bases[site]] <= MOST_STATES:
            radix[site] = alleles[bases[site]]
            count *= radix[site]
            for kmer in range(max(site - k + 1, 0), min(site + 1, len(first))):
                first[np.uint64(kmer)] *= radix[site]
    states = 0
    for i in range(len(first)):
        first[i], states = states, states + first[i]
    return first[len(first) - 1]


@inlined
def prior_odds(states: States, site: int, allele: int) -> float:
    """The prior odds of a site's allele. The site must be the newest base of some k-mer."""
    kmer = site - len(states.radix) + len(states.first) - 1
    return states.values[states.first[kmer] + allele, PRIOR]


@inlined
def shift_of(key: int, lookup: Lookup) -> tuple[float, float, float]:
    """A k-mer's shift, its spread as a multiple of its parent's, and the variance of the shift."""
    shifts, windows = lookup.shifts, lookup.windows
    shift, spread, unsure = 0.0, 1.0, 0.0
    for w in range(len(windows)):
        row = np.uint64(windows[w, 0] + (key >> windows[w, 1] & windows[w, 2]))
        shift, spread, unsure = (
            shift + shifts[row, 0],
            spread + shifts[row, 1],
            unsure + shifts[row, 2],
        )
    return shift, spread, unsure


@lean_kernel
def _list_states(
    bases: Codes, sites: Integers, odds: Singles, lookup: Lookup, states: States, expected: Singles
) -> None:
    first, radix, values, keys = states
    key_values, alleles = lookup.key_values, lookup.alleles
    k, entered = len(key_values), 0
    for i in range(len(first) - 1):
        start, end = first[i], first[i + 1]
        at = np.uint64(start)
        values[at, SHIFT], values[at, WIDENING] = 0, 1
        values[at, UNCERTAINTY], values[at, PRIOR] = 0, 1
        if end - start == 1:
            expected[MEAN_SHIFT, np.uint64(i)] = expected[SHIFT_VARIANCE, np.uint64(i)] = 0
            continue
        key = 0
        for j in range(k):
            key += (bases[np.uint64(i + j)] & 3) * key_values[j]
        keys[at] = key
        while entered < len(sites) and sites[entered] < i + k:
            entered += 1
        count, n = 1, entered - 1
        mass, mean, square = 1.0, 0.0, 0.0
        while start + count < end:
            site = sites[n]
            for digit in range(1, radix[site]):
                code = alleles[bases[site], digit]
                change = (code - bases[site]) * key_values[site - i]
                for state in range(start, start + count):
                    old, new = np.uint64(state), np.uint64(state + digit * count)
                    key, prior = keys[old] + change, values[old, PRIOR] * odds[n, code]
                    shift, spread, unsure = shift_of(key, lookup)
                    keys[new], values[new, PRIOR], values[new, SHIFT] = key, prior, shift
                    values[new, WIDENING] = max(spread, 0.5) ** 2
                    values[new, UNCERTAINTY] = unsure
                    mass, mean = mass + prior, mean + prior * shift
                    square += prior * (shift * shift + unsure)
            count, n = count * radix[site], n - 1
        expected[MEAN_SHIFT, i] = mean / mass
        expected[SHIFT_VARIANCE, i] = abs(square / mass - (mean / mass) ** 2)
