"""The file beside a learned table that lets its own reads be called without it.

Each read that was learned from belongs to a fold, and each fold has a table that saw none of them.
"""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import astuple, replace
from hashlib import sha256
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import BadZipFile

import numpy as np

from modcall.errors import ModcallError
from modcall.tables.combining import only
from modcall.tables.table import Effects, KmerTable, Shifts

log = logging.getLogger(__name__)

FOLDS = 4


class Folds(NamedTuple):
    of_read: Mapping[str, int]
    tables: Sequence[KmerTable]
    """They differ from the whole table in their shifts and effects."""


def assign_folds(reads: Iterable[str]) -> dict[str, int]:
    """By the read's name, so that all its alignments stay together."""
    return {name: number % FOLDS for number, name in enumerate(dict.fromkeys(reads))}


def folds_beside(table: Path) -> Path:
    return table.with_name(f"{table.name}.folds")


def write_folds(folds: Folds, table_file: Path, path: Path) -> None:
    first, tables = folds.tables[0], folds.tables
    arrays: dict[str, Any] = {
        "table": _checksum(table_file),
        "names": [mod.name for mod in first.modifications],
        "reads": [name.encode() for name in folds.of_read],
        "folds": np.array(list(folds.of_read.values()), np.uint8),
        "effects": np.array([[astuple(one) for one in t.effects] for t in tables], np.float32),
    }
    for n in range(len(first.shifts)):
        windows = (table.shifts[n] for table in tables)
        arrays[f"shifts{n}"] = np.array(
            [[w.level, w.spread, w.uncertainty] for w in windows], np.float32
        )
    with path.open("wb") as file:
        np.savez(file, **arrays)


def read_folds(path: Path, table_file: Path, table: KmerTable) -> Folds:
    """None if the file is missing or another table's. `table` may be a part of the stored one."""
    if not path.is_file():
        return Folds({}, [])
    try:
        with np.load(path) as stored:
            if str(stored["table"]) != _checksum(table_file):
                log.warning("warning: ignoring %s, which was made for another table", path)
                return Folds({}, [])
            arrays = dict(stored)
        names = arrays["names"].tolist()
        chosen = [names.index(mod.name) for mod in table.modifications]
        whole = replace(table, modifications=table.modifications[:1] * len(names))
        tables = []
        for fold, effects in enumerate(arrays["effects"]):
            shifts = (
                Shifts(w.start, w.width, *arrays[f"shifts{n}"][fold])
                for n, w in enumerate(table.shifts)
            )
            own = replace(whole, shifts=tuple(shifts), effects=tuple(Effects(*e) for e in effects))
            tables.append(replace(only(own, chosen), modifications=table.modifications))
        reads = (name.decode() for name in arrays["reads"])
        return Folds(dict(zip(reads, arrays["folds"].tolist(), strict=True)), tables)
    except (OSError, ValueError, KeyError, EOFError, BadZipFile) as error:
        raise ModcallError(
            f"{path} is damaged ({error}); delete it to call every read with {table_file} itself"
        ) from error


def _checksum(path: Path) -> str:
    return sha256(path.read_bytes()).hexdigest()
