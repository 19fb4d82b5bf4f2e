"""Scaling what a table's modifications do, to try weaker or stronger ones."""

from dataclasses import replace

import numpy as np

from modcall.errors import UsageError
from modcall.predict.detectability import detectability
from modcall.tables.table import Effects, Floats, KmerTable, all_kmers


def with_effect(table: KmerTable, separation: float) -> KmerTable:
    """The table in which a lone site of each modification has this separation, in SDs.

    It is the truth of a simulation, so it has no uncertainty.
    """
    indices = range(len(table.modifications))
    for index in indices:
        if separation and not detectability(table, index).separation:
            name = table.modifications[index].name
            raise UsageError(f"the table gives {name} no shift, so --effect cannot scale it")
    scaled, factors = table, np.full(len(indices), float(separation > 0))
    # The spreads change with the factors, and the separation with the spreads, so a few rounds.
    for _ in range(3 if separation else 0):
        factors *= [separation / detectability(scaled, index).separation for index in indices]
        scaled = _scaled(table, factors)
    notes = {**table.provenance, "scaled_to": f"{separation:g} SD"}
    return replace(_scaled(table, factors), provenance=notes)


def _scaled(table: KmerTable, factors: Floats) -> KmerTable:
    """A k-mer that holds several modified bases takes the mean of their factors."""
    by_code, windows = np.concatenate([np.zeros(4), factors]), []
    for window in table.shifts:
        kmers = all_kmers(table.letters, window.width)
        factor = by_code[kmers].sum(axis=1) / (kmers >= 4).sum(axis=1).clip(1)
        # A change of spread only fades with the effect: enlarged, it could leave no spread at all.
        level, spread = factor * window.level, factor.clip(max=1) * window.spread
        uncertainty = np.zeros_like(window.uncertainty)
        windows.append(replace(window, level=level, spread=spread, uncertainty=uncertainty))
    effects = (
        Effects(factor * own.mean, np.zeros_like(own.uncertainty))
        for own, factor in zip(table.effects, factors, strict=False)
    )
    return replace(table, shifts=tuple(windows), effects=tuple(effects))
