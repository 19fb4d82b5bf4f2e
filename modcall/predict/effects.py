"""A summary of a modification's shifts in about ten numbers, called its effect.

An effect can be applied to any chemistry that has the same pore. `tables/data/effects.json` holds
the effects of the modifications that have been measured.
"""

import json
from dataclasses import dataclass, replace
from functools import cache
from itertools import accumulate

import numpy as np

from modcall.chemistry.bases import BASES
from modcall.chemistry.modifications import Modification
from modcall.chemistry.pores import Chemistry, get_chemistry
from modcall.predict.contrasts import along_positions
from modcall.predict.descriptors import nucleotide
from modcall.predict.kernel import window_levels
from modcall.tables.bundled import DATA, canonical_table
from modcall.tables.table import Floats, KmerTable, Shifts, all_kmers, kmer_index

EFFECTS_FILE = DATA / "effects.json"
_SAME_PORE = 0.95
"""Two chemistries count as one pore if their bases' effects correlate above this. R9 and R9.4
correlate at 0.999, as do RNA002 and RNA004; R9.4 and R10.4.1 correlate at 0.83."""


@dataclass(frozen=True)
class Effect:
    """What a modified base adds to the level of a k-mer."""

    blend: Floats
    """Weights on the levels that A, C, G and T would have in its place. They sum to zero."""
    offsets: Floats
    """A constant in pA for each position that it can have in a k-mer of `chemistry`."""
    chemistry: Chemistry


@dataclass(frozen=True)
class MeasuredEffect:
    """A modification whose effect was fitted to measured shifts."""

    modification: Modification
    effect: Effect
    residual: float
    """The root mean square of what the effect leaves unexplained, in pA for each modified base."""
    sources: tuple[str, ...]


@cache
def measured_effects(chemistry: Chemistry) -> tuple[MeasuredEffect, ...]:
    """The bundled effects for a chemistry's pore, all of which were measured with one chemistry.

    Effects do not carry over to another pore: those of R9.4 make real R10.4.1 calls of 5mC worse.
    """
    stored = json.loads(EFFECTS_FILE.read_text(encoding="utf-8"))
    return tuple(
        MeasuredEffect(
            Modification(entry["name"], source.molecule, entry["parent"], entry["smiles"]),
            Effect(np.array(entry["blend"]), np.array(entry["offsets"]), source),
            entry["residual"],
            tuple(entry["fitted_to"]),
        )
        for source in map(get_chemistry, stored)
        if is_same_pore(source, chemistry)
        for entry in stored[source.name]
    )


def own_effect(chemistry: Chemistry, modification: Modification) -> MeasuredEffect | None:
    """The bundled effect of this same structure in the chemistry's pore, if there is one."""
    structure = nucleotide(modification.smiles)
    known = measured_effects(chemistry)
    own = next((one for one in known if nucleotide(one.modification.smiles) == structure), None)
    if own is None:
        return None
    # An unnatural base may stand for another base than the one that it was measured against.
    theirs, ours = (np.eye(4)[BASES.index(one.parent)] for one in (own.modification, modification))
    return replace(own, effect=replace(own.effect, blend=own.effect.blend + (theirs - ours)))


def effect_shifts(
    canonical: KmerTable, modification: Modification, effect: Effect
) -> tuple[Shifts, ...]:
    """Expand an effect into a table's shifts. Their spreads and uncertainties are zero."""
    chemistry, parent = canonical.chemistry, BASES.index(modification.parent)
    offsets = np.zeros(chemistry.k)
    theirs, ours = _overlap(effect.chemistry, chemistry)
    offsets[ours] = effect.offsets[theirs]
    letters = np.vstack([np.eye(4), np.eye(4)[parent] + effect.blend])
    shifts, widths = [], chemistry.windows
    for start, width in zip(accumulate(widths, initial=0), widths, strict=False):
        levels = window_levels(canonical.canonical.level, (start, width))
        kmers = all_kmers(5, width)
        parents = kmer_index(np.where(kmers == 4, np.uint8(parent), kmers), 4)
        shift = along_positions([letters] * width, levels) - levels[parents]
        shift += (kmers == 4) @ offsets[start : start + width]
        shifts.append(Shifts(start, width, shift, 0 * shift, 0 * shift))
    return tuple(shifts)


@cache
def is_same_pore(first: Chemistry, second: Chemistry) -> bool:
    """Whether each base has much the same effect at each distance from the centre."""
    if first.molecule != second.molecule:
        return False
    effects = [
        _base_effects(chemistry)[positions].ravel()
        for chemistry, positions in zip((first, second), _overlap(first, second), strict=True)
    ]
    return bool(np.corrcoef(effects).min() > _SAME_PORE)


def _base_effects(chemistry: Chemistry) -> Floats:
    levels = canonical_table(chemistry).canonical.level
    return np.array([window_levels(levels, (start, 1)) for start in range(chemistry.k)])


def _overlap(first: Chemistry, second: Chemistry) -> tuple[slice, slice]:
    """The positions of each k-mer that the other has too, when their centres are lined up."""
    before = min(first.centre, second.centre)
    after = min(first.k - first.centre, second.k - second.centre)
    return (
        slice(first.centre - before, first.centre + after),
        slice(second.centre - before, second.centre + after),
    )
