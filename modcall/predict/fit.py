"""The default predictor: a prior from structure, conditioned on whatever k-mers are measured."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from modcall.chemistry.modifications import Modification
from modcall.chemistry.pores import Chemistry
from modcall.errors import ModcallError
from modcall.predict.canonical import complete
from modcall.predict.de_novo import correlation
from modcall.predict.effects import own_effect
from modcall.predict.prior import prior_table
from modcall.predict.regression import KmerEvidence
from modcall.predict.shifts import add_up, condition_shifts, shifts_at
from modcall.tables.bundled import canonical_table, learned_shifts
from modcall.tables.measurements import Measurements, canonical_rows, is_modified, measured_shifts
from modcall.tables.table import Floats, KmerTable, Levels, Shifts, kmer_index

MIN_CANONICAL_ROWS = 8
_MEASUREMENT_ERROR = 0.008
"""The error assumed for a measured level that states none, as a fraction of the SD of all levels.
On R9.4 it is 0.1 pA."""
_WIDTH_FEATURES = 128
_SPREAD_ERROR = 1.0
"""Measured spreads are smoothed as if they were levels this uncertain, in pA."""
_LEAST_CORRELATION = 0.1
"""A measured modification informs another only if their effects correlate at least this well."""
_LEAST_SPREAD = 0.5
"""A predicted spread is at least this fraction of the smallest canonical one."""


def fit_table(
    chemistry: Chemistry,
    modifications: Sequence[Modification],
    measurements: Sequence[Measurements],
    *,
    shifts_only: Sequence[Measurements] = (),
    carry_over: bool = False,
) -> KmerTable:
    """Fit a table to these measurements. The same measurements always give the same table.

    Where two sources have the same k-mer, the first is used. The sources in `shifts_only` come
    last, and their unmodified levels are not used. A measured modification that was not asked for
    informs those that resemble it.

    With `carry_over`, the prior also uses what modcall bundles for these modifications: their
    effects in any chemistry of this pore, and their noisy measurements.
    """
    canonical = _fit_canonical(chemistry, measurements)
    sources = [*measurements, *shifts_only]
    singles = [_fit_one(canonical, one, sources, not carry_over) for one in modifications]
    table = replace(canonical, modifications=tuple(modifications))
    shifts = tuple(
        _combine(parts, table) for parts in zip(*(one.shifts for one in singles), strict=True)
    )
    provenance = _carried(chemistry, modifications) if carry_over else {}
    return _keep_measured(replace(table, shifts=shifts, provenance=provenance), sources)


def _carried(chemistry: Chemistry, modifications: Sequence[Modification]) -> dict[str, str]:
    """Provenance entries that name the bundled data that the prior drew on."""
    notes: dict[str, list[str]] = defaultdict(list)
    for modification in modifications:
        if learned := learned_shifts(chemistry, modification):
            notes["shifts_learned_from"].append(f"{modification.name}: {learned[1]}")
        elif own := own_effect(chemistry, modification):
            notes["effects_fitted_to"].append(f"{modification.name}: {', '.join(own.sources)}")
    return {key: "; ".join(parts) for key, parts in notes.items()}


def _fit_canonical(chemistry: Chemistry, measurements: Sequence[Measurements]) -> KmerTable:
    seen = canonical_rows(chemistry, measurements)
    if len(seen) < MIN_CANONICAL_ROWS:
        raise ModcallError(
            f"{seen.source} has {len(seen)} measured canonical k-mers; "
            f"at least {MIN_CANONICAL_ROWS} are needed; add more, or remove them all"
        )
    rows, bundled = kmer_index(seen.kmers, 4), canonical_table(chemistry)
    level, uncertainty = complete(chemistry, rows, seen.level)
    uncertainty[rows] = _stated(seen.uncertainty, level)

    def width(values: Floats, usual: Floats) -> Floats:
        given = np.isfinite(values)
        if given.sum() < MIN_CANONICAL_ROWS:
            return usual
        return np.exp(complete(chemistry, rows[given], np.log(values[given]), _WIDTH_FEATURES)[0])

    return KmerTable(
        chemistry=chemistry,
        modifications=(),
        canonical=Levels(level, width(seen.spread, bundled.canonical.spread), uncertainty),
        noise_mean=width(seen.noise_mean, bundled.noise_mean),
        noise_sd=width(seen.noise_sd, bundled.noise_sd),
        shifts=(),
    )


def _stated(uncertainty: Floats, levels: Floats) -> Floats:
    return np.where(np.isnan(uncertainty), _MEASUREMENT_ERROR * levels.std(), uncertainty)


def _fit_one(
    canonical: KmerTable, modification: Modification, sources: Sequence[Measurements], de_novo: bool
) -> KmerTable:
    relatives = [
        other
        for other in dict.fromkeys(m for source in sources for m in source.modifications)
        if other.smiles != modification.smiles
        and correlation(modification, other) > _LEAST_CORRELATION
        and len(measured_shifts(canonical, [other], sources))
    ]
    relative = None
    if nearest := max(relatives, key=lambda other: correlation(modification, other), default=None):
        relative = _condition(prior_table(canonical, nearest, de_novo=False), sources)
    return _condition(prior_table(canonical, modification, relative, de_novo=de_novo), sources)


def _condition(prior: KmerTable, sources: Sequence[Measurements]) -> KmerTable:
    """Update the levels and spreads of a one-modification table with its measured k-mers."""
    seen = measured_shifts(prior, prior.modifications, sources)
    if not len(seen):
        return prior
    expected = shifts_at(prior, seen.kmers)
    variance = _stated(seen.uncertainty, prior.canonical.level) ** 2
    shifts = condition_shifts(
        prior, KmerEvidence(seen.kmers, seen.level - expected, variance), tuned=True
    )

    of_spreads = KmerEvidence(seen.kmers, seen.spread, variance + _SPREAD_ERROR**2)
    no_shift = replace(prior, shifts=tuple(replace(w, level=w.spread) for w in prior.shifts))
    spreads = condition_shifts(
        no_shift, of_spreads.select(~np.isnan(seen.spread)), uncertainty=False
    )
    windows = zip(shifts, spreads, strict=True)
    table = replace(prior, shifts=tuple(replace(w, spread=s.level) for w, s in windows))
    return _keep_measured(table, sources)


def _combine(parts: Sequence[Shifts], table: KmerTable) -> Shifts:
    """Join one window of several single-modification tables, by adding their shifts."""
    start, width = parts[0].start, parts[0].width
    floor = -(1 - _LEAST_SPREAD) * table.canonical.spread.min() / len(table.chemistry.windows)
    return Shifts(
        start,
        width,
        level=add_up([part.level for part in parts], table, width),
        spread=np.maximum(add_up([part.spread for part in parts], table, width), floor),
        uncertainty=np.sqrt(add_up([part.uncertainty**2 for part in parts], table, width)),
    )


def _keep_measured(table: KmerTable, sources: Sequence[Measurements]) -> KmerTable:
    seen = measured_shifts(table, table.modifications, sources)
    return replace(table, shifts=tuple(_put_back(table, window, seen) for window in table.shifts))


def _put_back(table: KmerTable, window: Shifts, seen: Measurements) -> Shifts:
    """Replace the fitted shifts of a window with the measured ones, wherever there are any.

    A row gets the mean of the measured k-mers that are modified only inside the window. If the
    window is the whole k-mer, each measured k-mer therefore keeps exactly its measured value.
    """
    outside = np.delete(seen.kmers, range(window.start, window.start + window.width), axis=1)
    seen = seen.select(~is_modified(outside))
    rows, group = np.unique(window.rows(seen.kmers, table.letters), return_inverse=True)

    def mean(values: Floats) -> Floats:
        return np.bincount(group, values) / np.bincount(group)

    level, spread, uncertainty = np.array([window.level, window.spread, window.uncertainty])
    level[rows] = mean(seen.level)
    scatter = np.sum((seen.level - level[rows][group]) ** 2) / max(len(seen) - len(rows), 1)
    uncertainty[rows] = np.sqrt(
        mean(_stated(seen.uncertainty, table.canonical.level) ** 2) + scatter
    )
    if window.width == table.k:
        spread[rows] = np.where(np.isnan(seen.spread), spread[rows], seen.spread)
    return Shifts(window.start, window.width, level, spread, uncertainty)
