"""Taking some modifications out of a table, and joining the modifications of several."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from modcall.tables.table import Effects, KmerTable, Shifts, parent_codes


def only(table: KmerTable, chosen: Sequence[int]) -> KmerTable:
    """The part of a table that holds the modifications with these numbers."""
    codes = np.array([0, 1, 2, 3, *(4 + number for number in chosen)])
    return replace(
        table,
        modifications=tuple(table.modifications[number] for number in chosen),
        shifts=tuple(recoded(window, table.letters, codes) for window in table.shifts if chosen),
        effects=tuple(table.effects[number] for number in chosen if table.effects),
    )


def join(table: KmerTable, other: KmerTable) -> KmerTable:
    """Add the modifications of `other` to a table with the same windows.

    Where a k-mer holds modifications of both tables, their shifts are added.
    """
    modifications = table.modifications + other.modifications
    ours, theirs = (parent_codes(modifications).astype(int) for _ in range(2))
    ours[: table.letters], theirs[table.letters :] = range(table.letters), range(4, other.letters)
    shifts = []
    for first, second in zip(table.shifts, other.shifts, strict=True):
        a, b = recoded(first, table.letters, ours), recoded(second, other.letters, theirs)
        uncertainty = np.hypot(a.uncertainty, b.uncertainty)
        shifts.append(Shifts(a.start, a.width, a.level + b.level, a.spread + b.spread, uncertainty))
    effects = tuple(
        effect
        for part in (table, other) * bool(table.effects or other.effects)
        for effect in part.effects or [Effects.none()] * len(part.modifications)
    )
    return replace(table, modifications=modifications, shifts=tuple(shifts), effects=effects)


def recoded(window: Shifts, letters: int, codes: np.ndarray) -> Shifts:
    """Rewrite a window for a new alphabet, whose letter i behaves as the old letter `codes[i]`."""
    columns = []
    for column in (window.level, window.spread, window.uncertainty):
        column = column.reshape((letters,) * window.width)
        for axis in range(window.width):
            column = column.take(codes, axis)
        columns.append(column.ravel())
    return Shifts(window.start, window.width, *columns)
