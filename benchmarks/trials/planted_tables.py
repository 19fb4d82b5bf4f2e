"""The tables that are planted: modcall's own, or invented ones that it can only learn."""

from dataclasses import replace
from functools import cache

import numpy as np

import modcall
from modcall.simulation.deviations import with_effect
from modcall.tables.table import EFFECT_REACH, Effects, all_kmers

_ROUGHNESS = 0.75
"""The invented part of a rough table, against the predicted part. They then correlate at 0.8."""
_BY_NEIGHBOUR, _BY_KMER = 0.3, 0.3
"""How much an invented shift depends on each other base of the k-mer, and on the k-mer as a whole,
against how much it depends on the modified base's place."""
_NOISE_AND_DWELL = 0.08
"""The SD of the invented effects on five k-mers' noise and dwell, for each SD of separation."""


@cache
def default_table(chemistry, mod):
    return modcall.predict_table(chemistry=chemistry, mods=[mod])


def planted_table(chemistry, mod, start, effect, random):
    """A table to which modcall's default one stands as `start` says; see `Planted.table`."""
    table = default_table(chemistry, mod)
    if start != "bundled":
        predicted, invented = with_effect(table, 1), _invented(table, random)
        weight = 0 if start == "wrong" else 1 / _ROUGHNESS
        windows = (
            replace(own, level=own.level + weight * other.level)
            for own, other in zip(invented.shifts, predicted.shifts, strict=True)
        )
        table = replace(invented, shifts=tuple(windows))
    return table if effect is None else with_effect(table, effect)


def _invented(table, random):
    """A separation of 1 SD. Its shifts are largest where the pore feels a base most."""
    levels = table.canonical.level.reshape((4,) * table.k)
    sensitivity = [levels.std(axis=place).mean() for place in range(table.k)]
    windows = []
    for window in table.shifts:
        kmers = all_kmers(table.letters, window.width)
        is_modified, level = kmers >= 4, np.zeros(len(kmers))
        for place in range(window.width):
            by_base = random.normal(0, _BY_NEIGHBOUR, (window.width, table.letters))
            by_base[place] = random.normal()
            shift = by_base[np.arange(window.width), kmers].sum(axis=1)
            shift += random.normal(0, _BY_KMER, len(kmers))
            level += is_modified[:, place] * sensitivity[window.start + place] * shift
        # Several modified bases in one k-mer shift it by less than the sum of their shifts.
        level /= np.sqrt(is_modified.sum(axis=1).clip(1))
        windows.append(replace(window, level=level, spread=np.zeros(len(kmers))))
    shifted = with_effect(
        replace(table, shifts=tuple(windows), provenance={"made_by": "trials"}), 1
    )
    effects = Effects.none()
    effects.mean[1:, EFFECT_REACH - 2 : EFFECT_REACH + 3] = random.normal(
        0, _NOISE_AND_DWELL, (2, 5)
    )
    return replace(shifted, effects=(effects,))
