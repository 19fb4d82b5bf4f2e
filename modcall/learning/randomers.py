"""Randomer libraries: oligos whose reference has N for the random bases around a site.

Each read's random bases come from its basecall. The modification makes those unreliable, so once
there is a table, each is checked against the signal.
"""

from dataclasses import replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from modcall.chemistry.bases import UNKNOWN, Codes, decode
from modcall.engines.native import NativeEngine
from modcall.errors import ModcallError, ReadSkipped
from modcall.kernels import Integers
from modcall.learning.sample import LETTER, DrawnSample, Example
from modcall.model.null import Null
from modcall.tables.table import EFFECT_REACH, Effects, KmerTable


def fill_library(sample: DrawnSample | None, k: int) -> tuple[DrawnSample | None, list[Integers]]:
    """The reads with their called bases for the Ns, and where those are, if it has any."""
    random = [_random_bases(one, k) for one in sample.examples] if sample else []
    if not sample or 2 * sum(len(index) > 0 for index in random) <= len(random):
        return sample, []
    pairs = zip(map(_filled, sample.examples, random), random, strict=True)
    usable = [(one, index) for one, index in pairs if one]
    if not usable:
        raise ModcallError(
            f"every basecall of {sample.name} has an indel among the Ns of the reference; "
            "check that the reference has one N for each random base"
        )
    # Nobody chose the sites of a library for their signal.
    return DrawnSample(sample.name, [one for one, _ in usable]), [index for _, index in usable]


def _random_bases(one: Example, k: int) -> Integers:
    """The indices of the Ns that share a k-mer with a site, if the read is an oligo with any."""
    index = np.flatnonzero(one.read.bases == UNKNOWN)
    is_near = one.sites.searchsorted(index + k) > one.sites.searchsorted(index - k + 1)
    return index if is_near.all() else index[:0]


def _filled(one: Example, index: Integers) -> Example | None:
    """With the called bases in place of these Ns; None if the basecall has an indel among them."""
    read, called = one.read, one.read.basecall_index
    if not len(index):
        return one
    around = called[max(index[0] - 1, 0) : index[-1] + 2]
    if around.min() < 0 or (np.diff(around) != 1).any():
        return None
    return _with_bases(one, index, read.basecall[called[index]], read.contig)


def checked(engine: NativeEngine, one: Example, index: Integers) -> Example:
    """With the one random base changed, if any, that makes the levels fit clearly better."""
    table, k = engine.table, engine.table.k
    if not len(index) or index[0] < k or index[-1] + k > len(one.read.bases):
        return one
    try:
        found = engine.align(one.read, one.candidates)
    except ReadSkipped:
        return one
    bases = one.read.bases.copy()
    bases[one.sites] = LETTER
    options = np.tile(bases, (4 * len(index), 1))
    options[np.arange(len(options)), index.repeat(4)] = np.tile(np.arange(4), len(index))
    span = slice(index[0] - k + 1, index[-1] + 1)
    kmers = sliding_window_view(options, k, axis=1)[:, span]
    level = table.lookup(kmers.reshape(-1, k)).level.reshape(len(options), -1)
    z = np.nan_to_num((found.mean[span] - level) / found.residual_sds[0, span])
    # The errors follow Student's t. Beforehand, the basecall is as likely as all others together.
    prior = np.log(3 * len(index)) * (options == bases).all(axis=1)
    best = np.argmax(prior - (Null.freedom + 1) / 2 * np.log1p(z**2 / Null.freedom).sum(axis=1))
    return _with_bases(one, index, options[best, index], one.read.contig.rpartition(" ")[0])


def without_flank_effects(table: KmerTable, random: Integers) -> KmerTable:
    """All reads share the flanks, so an effect there cannot be told from the pore table's error."""
    is_kept = abs(np.arange(-EFFECT_REACH, EFFECT_REACH)) < len(random) / 2
    effects = (Effects(one.mean * is_kept, one.uncertainty * is_kept) for one in table.effects)
    return replace(table, effects=tuple(effects))


def _with_bases(one: Example, index: Integers, random: Codes, contig: str) -> Example:
    """Each sequence is a contig of its own, since only its reads share the errors of a position."""
    bases = one.read.bases.copy()
    bases[index] = random
    return replace(one, read=replace(one.read, bases=bases, contig=f"{contig} {decode(random)}"))
