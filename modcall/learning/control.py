"""Correcting the unmodified k-mers with reads that hold no modification."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from modcall.engines.native import NativeEngine, SignalModel
from modcall.errors import ModcallError, ReadSkipped
from modcall.kernels import Integers
from modcall.learning.guessing import STEPS
from modcall.learning.residuals import LARGEST_Z
from modcall.learning.sample import DrawnSample, Example, Mapper
from modcall.learning.updating import FEW_POSITIONS, generality
from modcall.predict import KmerEvidence, refine_table
from modcall.tables.combining import only
from modcall.tables.table import EFFECT_REACH, Floats, KmerTable, rolling_kmers, unpack_kmers

_MOST_CORRECTED = 30_000
"""Each unmodified 9-mer that is corrected takes a line of the table's file."""
_CHECKED_READS = 100


class Corrected(NamedTuple):
    table: KmerTable
    reads: int
    observed: KmerEvidence
    """The k-mers seen, against the table that was given."""


class _Kmers(NamedTuple):
    """An entry for each k-mer that was seen in a read of the control."""

    row: Integers
    """In the table."""
    key: Integers
    residuals: Floats
    """Columns of the level, the log noise and the log dwell."""
    level_sd: Floats
    nearness: Integers
    """2 if it holds a site, 1 if a site's effects could reach it, and otherwise 0."""


def learn_canonical(prior: KmerTable, control: DrawnSample, mapper: Mapper) -> Corrected:
    """Each round aligns the reads by the last one's table, and corrects the same prior afresh."""
    table, examples = prior, control.examples
    sites = np.concatenate([one.read.keys[one.sites] for one in examples])
    for _ in range(STEPS):
        engine = NativeEngine(only(table, []))
        parts = list(filter(None, mapper(partial(_measure, engine), examples)))
        if not parts:
            raise ModcallError(
                f"the signal of no read of {control.name} fits the reference; "
                "check that its signal and alignments are of one run"
            )
        kmers = _Kmers(*map(np.concatenate, zip(*parts, strict=True)))
        model = engine.signal_model(examples[0].read)
        table, observed = _correct(prior, table, kmers, len(np.unique(sites)), model)
    return Corrected(table, len(parts), observed)


def as_far_as_shared(
    corrected: Corrected, prior: KmerTable, sample: Sequence[Example], mapper: Mapper
) -> Corrected:
    """Shrink the corrections to the part of them that the sample's reads have too.

    The rest is the control's own: its noise, the errors of its run, or a modification. The sample
    would differ from a table that held those, and that difference would be learned as a shift.
    """
    departures, slopes = _departures(corrected.table, prior), []
    for table in (prior, corrected.table):
        engine = NativeEngine(only(table, []))
        parts = filter(None, mapper(partial(_measure, engine), sample[:_CHECKED_READS]))
        if not (columns := [*map(np.concatenate, zip(*parts, strict=True))]):
            return corrected
        kmers = _Kmers(*columns)
        moved = departures[kmers.row]
        slopes.append(np.sum(moved * kmers.residuals, axis=0) / (np.sum(moved**2, axis=0) + 1e-9))
    # An alignment hides a part of each residual, so the slope is followed to where it would be 0.
    share = (slopes[0] / (slopes[0] - slopes[1]).clip(1e-3)).clip(0, 1)
    level, noise, dwell = (share * departures).T
    before, after = prior.canonical.uncertainty, corrected.table.canonical.uncertainty
    canonical = replace(
        corrected.table.canonical,
        level=prior.canonical.level + level,
        uncertainty=before + share[0] * (after - before),
    )
    table = replace(
        corrected.table,
        canonical=canonical,
        noise_mean=prior.noise_mean * np.exp(noise),
        log_dwell=dwell if prior.log_dwell is None else prior.log_dwell + dwell,
    )
    return corrected._replace(table=table)


def _measure(engine: NativeEngine, one: Example) -> _Kmers | None:
    try:
        found = engine.align(one.read)
    except ReadSkipped:
        return None
    k, centre = engine.table.k, engine.table.chemistry.centre
    first = np.flatnonzero(~np.isnan(found.residuals[0]))
    limit = LARGEST_Z * found.residual_sds
    nearness = sum(
        one.sites.searchsorted(first + end, "right") > one.sites.searchsorted(first + start)
        for start, end in ((0, k - 1), (centre - EFFECT_REACH, centre + EFFECT_REACH))
    )
    return _Kmers(
        rolling_kmers(one.read.bases, k)[first].astype(np.int64),
        one.read.keys[first + centre],
        found.residuals.clip(-limit, limit).T[first],
        found.residual_sds[0, first],
        np.asarray(nearness, np.int8),
    )


def _correct(
    prior: KmerTable, table: KmerTable, kmers: _Kmers, sites: int, model: SignalModel
) -> tuple[KmerTable, KmerEvidence]:
    """The prior, given residuals against `table` in reads that cover so many different sites."""
    usual, used = model.residuals, _choose(kmers, 4**prior.k, has_sites=sites > 0)
    rows, keys = kmers.row[used], kmers.key[used]
    seen, group, counts = np.unique(rows, return_inverse=True, return_counts=True)
    sds = np.full((len(rows), 3), [0, usual.noise_sd, usual.dwell_sd])
    sds[:, 0] = kmers.level_sd[used]
    errors = kmers.residuals[used] + _departures(table, prior)[rows]
    means, sd = (
        np.column_stack([np.bincount(group, column) / counts for column in one.T])
        for one in (errors, sds)
    )
    # Each read is scaled to the table, so a common shift or stretch of the levels means nothing.
    line = (
        np.column_stack([np.ones(len(seen)), prior.canonical.level[seen]]) * counts[:, None] ** 0.5
    )
    trend = line @ np.linalg.lstsq(line, means[:, 0] * counts**0.5)[0] / counts**0.5

    # Part of a position's error is owed to bases beyond the k-mer, and so is wrong elsewhere.
    positions, carried = _carried_share(keys, group, errors[:, 0] / sds[:, 0])
    elsewhere = (1 - carried) * generality(sites or len(np.unique(keys))) / positions
    shared = carried + (1 - carried) / positions
    variance = sd[:, 0] ** 2 * (1 / counts + usual.shared_level * elsewhere)
    observed = KmerEvidence(unpack_kmers(seen, 4, prior.k), means[:, 0] - trend, variance)
    expected = usual.shared_level * np.mean(sd[:, 0] ** 2) * (shared - elsewhere)
    corrected = refine_table(_widened(prior, observed, expected), observed)
    noise_variance = sd**2 * (1 - np.array(usual.shared)) / counts[:, None]
    free = _free_variance(means, noise_variance, sd**2 * usual.shared)
    shrunk = means * free / (free + noise_variance) * (1 - elsewhere / shared)[:, None]

    noise = prior.noise_mean.copy()
    dwell = np.zeros(len(noise)) if prior.log_dwell is None else prior.log_dwell.copy()
    noise[seen], dwell[seen] = noise[seen] * np.exp(shrunk[:, 1]), dwell[seen] + shrunk[:, 2]
    return replace(corrected, noise_mean=noise, log_dwell=dwell), observed


def _choose(kmers: _Kmers, rows: int, has_sites: bool) -> NDArray[np.bool_]:
    """Bases beyond the k-mer matter too, so what is seen at the sites overrules the rest."""
    best = np.zeros(rows, np.int8)
    np.maximum.at(best, kmers.row, kmers.nearness)
    used = kmers.nearness == best[kmers.row]
    if has_sites:
        counts = np.bincount(kmers.row[used], minlength=rows)
        counts[np.lexsort((-counts, -best))[_MOST_CORRECTED:]] = 0
        used &= counts[kmers.row] > 0
    return used


def _free_variance(means: Floats, noise: Floats, usual: Floats) -> Floats:
    """Errors have long tails, so one beyond two standard errors is believed nearly whole."""
    return np.maximum(means**2 - 4 * noise, usual)


def _carried_share(keys: Integers, group: Integers, z: Floats) -> tuple[Integers, float]:
    """Each k-mer's number of positions, and the share of their errors that they have in common."""
    _, first, position, reads = np.unique(keys, True, True, True)
    z = (z - z.mean()).clip(-3, 3)
    sums, kmer = np.bincount(position, z), group[first]
    positions = np.bincount(kmer, minlength=group.max() + 1).clip(1)
    read_pairs, position_pairs = reads @ (reads - 1), positions @ (positions - 1)
    at_position = (sums @ sums - z @ z) / max(read_pairs, 1)
    if at_position <= 0 or read_pairs < FEW_POSITIONS:
        return positions, 1.0
    at_kmer = np.sum(np.bincount(kmer, sums / reads) ** 2) - np.sum((sums / reads) ** 2)
    # The prior, which is worth a few pairs of positions, is that they share half.
    share = (at_kmer / at_position + FEW_POSITIONS / 2) / (position_pairs + FEW_POSITIONS)
    return positions, float(np.clip(share, 0.02, 1))


def _departures(table: KmerTable, prior: KmerTable) -> Floats:
    before, after = (
        np.column_stack(
            [
                one.canonical.level,
                np.log(one.noise_mean),
                0 * one.noise_mean if one.log_dwell is None else one.log_dwell,
            ]
        )
        for one in (prior, table)
    )
    return after - before


def _widened(table: KmerTable, observed: KmerEvidence, usual_variance: Floats) -> KmerTable:
    """Let each level that was seen move by the usual error, or further where that is clear."""
    free = _free_variance(observed.deviation, observed.variance, usual_variance)
    uncertainty, rows = table.canonical.uncertainty.copy(), table.parent_index(observed.kmers)
    uncertainty[rows] = np.maximum(uncertainty[rows], np.sqrt(free))
    return replace(table, canonical=replace(table.canonical, uncertainty=uncertainty))
