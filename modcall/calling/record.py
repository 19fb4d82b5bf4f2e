"""What `run.json` says of the tables that a run was called with."""

from pathlib import Path
from typing import Any

import numpy as np

from modcall.calling.tables import Tables
from modcall.tables.storage import digest
from modcall.tables.table import KmerTable

_CONTEXTS_DRAWN = 500


def describe_tables(tables: Tables, files: list[Path]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The entry `table`, and the digests by which two runs are known to have the same tables."""
    table, asked = tables.table, tables.asked
    described = [vars(modification) for modification in table.modifications]
    entry = {
        "file": str(files[0].resolve()) if files else None,
        "chemistry": table.chemistry.name,
        "modifications": described[:asked],
        "rivals": described[asked:],
        "provenance": dict(table.provenance),
        "shifts": {mod["name"]: _shifts(table, n) for n, mod in enumerate(described[:asked])},
    }
    return entry, {"table": digest(table), "folds": [*map(digest, tables.folds.tables)]}


def _shifts(table: KmerTable, number: int) -> dict[str, list[float]]:
    """By the modification's place in the k-mer: its shift in SDs, over random contexts."""
    kmers = np.random.default_rng(0).integers(0, 4, (table.k, _CONTEXTS_DRAWN, table.k), np.uint8)
    kmers[np.arange(table.k), :, np.arange(table.k)] = 4 + number
    kmers = kmers.reshape(-1, table.k)
    parent = table.parent_index(kmers)
    shifts = table.lookup(kmers).level - table.canonical.level[parent]
    shifts = (shifts / table.canonical.spread[parent]).astype(float).reshape(table.k, -1)
    return {"mean": shifts.mean(1).round(2).tolist(), "sd": shifts.std(1).round(2).tolist()}
