"""What is believed about a modification's shifts before they are conditioned on measured k-mers."""

from dataclasses import replace

import numpy as np

from modcall.chemistry.modifications import Modification
from modcall.predict.de_novo import correlation, error_size, predict_effect, size
from modcall.predict.descriptors import is_same_change
from modcall.predict.effects import Effect, effect_shifts, measured_effects, own_effect
from modcall.predict.regression import KmerEvidence
from modcall.predict.shifts import condition_shifts, shift_kernel, shifts_at
from modcall.tables.bundled import learned_shifts, noisy_measurements
from modcall.tables.measurements import measured_shifts
from modcall.tables.table import KmerTable

_VARIANCE_PER_SIZE = 0.21
"""Of what a predicted effect misses, summed over positions, as a fraction of that of all levels."""
_LEAST_KEPT = 0.4
"""The fraction of that variance which stays however well a measured effect fits its own shifts."""
_NOISY_WEIGHT = 0.75
"""The errors of a noisy source are partly systematic, so even its smoothed shifts are shrunk."""


def prior_table(
    canonical: KmerTable,
    modification: Modification,
    relative: KmerTable | None = None,
    *,
    de_novo: bool = True,
) -> KmerTable:
    """A table of one modification from its structure, and from a measured one that resembles it.

    Unless `de_novo`, it starts from what is bundled of the modification itself: learned shifts,
    or else its effect and noisy measurements.
    """
    effect, variance = _effect(canonical, modification, de_novo)
    table = effect_table(canonical, modification, effect, variance)
    if not de_novo and (learned := learned_shifts(canonical.chemistry, modification)):
        ends = np.cumsum([len(window.level) for window in table.shifts])
        windows = zip(table.shifts, np.hsplit(learned[0], ends[:-1]), strict=True)
        return replace(
            table, shifts=tuple(replace(w, level=a, uncertainty=b) for w, (a, b) in windows)
        )
    if relative:
        table = _borrow(table, relative)
    return table if de_novo else with_noisy_measurements(table)


def effect_table(
    canonical: KmerTable, modification: Modification, effect: Effect, variance: float | None = None
) -> KmerTable:
    """`variance` is that of the error, summed over positions; by default, a predicted effect's."""
    variance = variance or _de_novo_variance(canonical, modification)
    shifts = effect_shifts(canonical, modification, effect)
    table = replace(canonical, modifications=(modification,), shifts=shifts)
    windows = zip(shifts, shift_kernel(table, 0).prior_variances, strict=True)
    shifts = tuple(replace(w, uncertainty=np.sqrt(variance * usual)) for w, usual in windows)
    return replace(table, shifts=shifts)


def _de_novo_variance(canonical: KmerTable, modification: Modification) -> float:
    return float(_VARIANCE_PER_SIZE * error_size(modification) * canonical.canonical.level.var())


def _effect(
    canonical: KmerTable, modification: Modification, de_novo: bool
) -> tuple[Effect, float]:
    """The modification's measured effect if it may be used, or else a predicted one."""
    chemistry, variance = canonical.chemistry, _de_novo_variance(canonical, modification)
    if not de_novo and (own := own_effect(chemistry, modification)):
        return own.effect, max(own.effect.chemistry.k * own.residual**2, _LEAST_KEPT * variance)
    known = measured_effects(chemistry)
    others = [one for one in known if not is_same_change(one.modification, modification)]
    return predict_effect(modification, chemistry, others), variance


def _borrow(table: KmerTable, relative: KmerTable) -> KmerTable:
    """Add the detail that a relative's effect misses, as far as the two are correlated."""
    (ours,), (theirs,) = table.modifications, relative.modifications
    alike = correlation(ours, theirs)
    slope = alike * np.sqrt(size(ours) / size(theirs))
    coarse = effect_shifts(table, theirs, _effect(table, theirs, de_novo=False)[0])
    shifts = tuple(
        replace(
            window,
            level=window.level + slope * (measured.level - expected.level),
            uncertainty=np.hypot(
                np.sqrt(1 - alike**2) * window.uncertainty, slope * measured.uncertainty
            ),
        )
        for window, measured, expected in zip(table.shifts, relative.shifts, coarse, strict=True)
    )
    return replace(table, shifts=shifts)


def with_noisy_measurements(table: KmerTable) -> KmerTable:
    """They move the shifts, but leave them as uncertain: their errors do not average out."""
    seen = measured_shifts(table, table.modifications, noisy_measurements(table.chemistry))
    if not len(seen):
        return table
    evidence = KmerEvidence(
        seen.kmers, seen.level - shifts_at(table, seen.kmers), seen.uncertainty**2
    )
    moved = condition_shifts(table, evidence, uncertainty=False)
    shifts = tuple(
        replace(window, level=window.level + _NOISY_WEIGHT * (new.level - window.level))
        for window, new in zip(table.shifts, moved, strict=True)
    )
    return replace(table, shifts=shifts)
