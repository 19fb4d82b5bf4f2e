"""Inferring what another program's table does not state, by comparing it with the bundled tables.

That is its chemistry, the direction of its k-mers, its units, and which of its modified rows are
filler that only repeats an unmodified level.
"""

import logging
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from modcall.chemistry.bases import BASES, Codes
from modcall.chemistry.pores import CHEMISTRIES, Chemistry
from modcall.errors import ModcallError
from modcall.tables.bundled import bundled_measurements, canonical_table
from modcall.tables.measurements import Measurements, is_modified
from modcall.tables.rows import TableRows
from modcall.tables.storage import nanopolish_kit
from modcall.tables.table import Floats, kmer_index, parent_codes

log = logging.getLogger(__name__)

_MIN_ROWS = 12
"""Fewer rows than this say nothing reliable about chemistry, direction or scale."""
_ALIKE = 0.7
"""The correlation above which two tables count as alike. Tables of one chemistry correlate above
0.95, and an RNA table and its reverse at 0.42."""
_MIN_SUBSTITUTED = 100
"""If a base occurs in none of this many modified k-mers, the modification has replaced it."""
_COPY_PA = 6e-4
"""The largest error, in pA, of a level that was copied with six digits."""


def match_chemistry(rows: TableRows, asked: Chemistry | None) -> Chemistry:
    """The chemistry of a table. One that clearly belongs to another than `asked` is refused."""
    candidates = _with_k(rows.k)
    if not candidates or (asked and asked not in candidates):
        known = [asked] if asked else CHEMISTRIES.values()
        lengths = ", ".join(f"{chemistry.name} uses {chemistry.k}-mers" for chemistry in known)
        cure = " or ".join(chemistry.name for chemistry in candidates)
        raise ModcallError(
            f"{rows.path} has {rows.k}-mers, but {lengths}" + (cure and f"; is it for {cure}?")
        )
    plain = ~is_modified(rows.kmers)
    kmers, level = rows.kmers[plain], rows.level[plain]
    fit = {c: _likeness(c, kmers, level) for c in candidates}
    best = max(candidates, key=fit.__getitem__)
    if asked is None and len(candidates) > 1 and fit[best] < _ALIKE:
        raise ModcallError(f"cannot tell which pore {rows.path} is for; give --chemistry")
    chemistry = asked or best
    # Two runs can differ more than R9 and R9.4 do, so only a near copy is refused.
    if 10 * (1 - fit[best] ** 2) < 1 - fit[chemistry] ** 2 and best != chemistry:
        raise ModcallError(
            f"{rows.path} is a table for {best.name}, not for {chemistry.name}: its levels "
            f"correlate with theirs at {fit[best]:.4f} and {fit[chemistry]:.4f}; "
            "change --chemistry or the table"
        )
    _check_kit(rows, chemistry)
    if len(kmers) >= _MIN_ROWS and fit[chemistry] < _ALIKE:
        log.warning(
            "warning: the levels in %s are unlike those of %s (correlation %.2f)",
            *(rows.path, chemistry.name, fit[chemistry]),
        )
    return chemistry


def _with_k(k: int) -> list[Chemistry]:
    return [chemistry for chemistry in CHEMISTRIES.values() if chemistry.k == k]


def _check_kit(rows: TableRows, chemistry: Chemistry) -> None:
    kit = rows.comment("kit")
    users = [c.name for c in CHEMISTRIES.values() if kit and nanopolish_kit(c) == kit]
    if users and chemistry.name not in users:
        raise ModcallError(
            f"{rows.path} is a table for kit {kit}, not for {chemistry.name}; "
            "change --chemistry or the table"
        )


def _bundled_level(chemistry: Chemistry, kmers: Codes) -> Floats:
    return canonical_table(chemistry).canonical.level[kmer_index(kmers, 4)]


def _correlation(one: Floats, other: Floats) -> float:
    if len(one) < _MIN_ROWS or min(one.std(), other.std()) < 1e-9:
        return 0.0
    return float(np.corrcoef(one, other)[0, 1].clip(0, 1))


def _likeness(chemistry: Chemistry, kmers: Codes, level: Floats) -> float:
    """The best correlation of unmodified rows with a bundled source; RNA may run either way."""
    directions = (kmers, kmers[:, ::-1]) if chemistry.molecule == "rna" else (kmers,)
    return max(
        _correlation(level, source.level[kmer_index(turned, 4 + len(source.modifications))])
        for source in bundled_measurements(chemistry)
        for turned in directions
    )


def orient(rows: Measurements, in_pore_order: bool) -> Measurements:
    """Reverse the k-mers of an RNA table that runs 3' to 5'.

    The levels decide if they can, and otherwise `in_pore_order` does.
    """
    if rows.chemistry.molecule == "dna":
        return rows
    parents = parent_codes(rows.modifications)[rows.kmers]
    forward, backward = (
        _correlation(rows.level, _bundled_level(rows.chemistry, kmers))
        for kmers in (parents, parents[:, ::-1])
    )
    is_clear = max(forward, backward) > _ALIKE
    if not (backward > forward if is_clear else in_pore_order):
        return rows
    log.info("%s runs 3' to 5'; reversing its k-mers", rows.source)
    return replace(rows, kmers=rows.kmers[:, ::-1])


def picoampere_scale(rows: Measurements) -> tuple[float, float]:
    """The scale and offset that turn a table's levels into pA."""
    if np.median(abs(rows.level)) > 10:
        return 1.0, 0.0
    plain = rows.select(~is_modified(rows.kmers))
    bundled = _bundled_level(rows.chemistry, plain.kmers)
    scale, offset = rows.chemistry.level_sd, rows.chemistry.level_mean
    if _correlation(plain.level, bundled) > _ALIKE:
        scale = float(bundled.std() / plain.level.std())
        offset = float(bundled.mean() - scale * plain.level.mean())
    log.info("%s is normalised; taking pA = %.2f x level + %.2f", rows.source, scale, offset)
    return scale, offset


def find_filler(rows: Measurements, scale: float) -> NDArray[np.bool_]:
    """The modified rows that repeat an unmodified level. `scale` is pA per unit of the file."""
    tolerance = _COPY_PA / scale + _rounding(rows.level)
    parents = parent_codes(rows.modifications)
    filler = _repeats(rows, parents[rows.kmers], tolerance)
    if len(rows.modifications) == 1:
        _check_parent(rows, filler, tolerance)
    return filler


def replaced_base(kmers: Codes) -> str | None:
    """The one base that no modified k-mer holds, as when every A of a sample was made m6A."""
    modified = kmers[is_modified(kmers)]
    missing = [base for code, base in enumerate(BASES) if code not in modified]
    return missing[0] if len(missing) == 1 and len(modified) >= _MIN_SUBSTITUTED else None


def _check_parent(rows: Measurements, filler: NDArray[np.bool_], tolerance: float) -> None:
    modification = rows.modifications[0]
    base = replaced_base(rows.kmers) or _repeated_base(rows, filler, tolerance)
    if base not in (None, modification.parent):
        raise ModcallError(
            f"the modified base in {rows.source} stands in for {base}, but {modification.name} "
            f"is a modification of {modification.parent}; check --mod"
        )


def _repeated_base(rows: Measurements, filler: NDArray[np.bool_], tolerance: float) -> str | None:
    """The base that a table's modified letter stands for, judged by the filler rows' levels."""
    modified = rows.kmers == 4
    count = modified.any(axis=1).sum()
    if count < _MIN_ROWS or filler.sum() > count / 4:
        return None
    for code, base in enumerate(BASES):
        if _repeats(rows, np.where(modified, code, rows.kmers), tolerance).sum() > count / 2:
            return base
    return None


def _rounding(level: Floats) -> float:
    """Half the last decimal place, if the levels were rounded to just a few."""
    exact = (n for n in range(1, 7) if (abs(level - level.round(n)) < 1e-9).all())
    return 0.5 * 10.0 ** -next(exact, 7)


def _repeats(rows: Measurements, parents: Codes, tolerance: float) -> NDArray[np.bool_]:
    """Which modified rows have their parent's level, in this table or in a bundled one."""
    modified = is_modified(rows.kmers)
    index = kmer_index(parents, 4)
    own = np.full(4**rows.chemistry.k, np.nan)
    own[index[~modified]] = rows.level[~modified]
    copies = [own[index]]
    for chemistry in _with_k(rows.chemistry.k):
        bundled = _bundled_level(chemistry, parents)
        copies += [bundled, _rescaled(bundled, rows.level, modified, tolerance)]
    distance = np.where(modified, np.nanmin(abs(np.array(copies) - rows.level), axis=0), np.inf)
    repeats = distance <= tolerance
    # Some true shifts are near zero too. Their number is estimated from those slightly larger.
    by_chance = (~repeats & (distance <= 11 * tolerance)).sum() / 10
    return repeats & (repeats.sum() > by_chance + 4 * np.sqrt(by_chance))


def _rescaled(
    bundled: Floats, level: Floats, modified: NDArray[np.bool_], tolerance: float
) -> Floats:
    """The bundled levels in a table's own units, if most of its modified rows are just that."""
    if min(modified.sum(), (~modified).sum()) < _MIN_ROWS:
        return bundled
    x, y = bundled[modified], level[modified]
    low, high = np.array_split(x.argsort()[: len(x) // 2 * 2], 2)
    slope = np.median((y[high] - y[low]) / np.maximum(x[high] - x[low], 1e-9))
    line = slope * bundled + np.median(y - slope * x)
    is_followed = np.median(abs(level - line)[modified]) <= tolerance
    # If the line misses the unmodified rows, the modified ones have a real, constant shift.
    is_unmodified = abs(np.median((level - line)[~modified])) < 0.3 * slope
    return line if is_followed and is_unmodified else bundled
