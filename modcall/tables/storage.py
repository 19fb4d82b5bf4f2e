"""How modcall stores its own tables: in `.model` files, and as arrays for caches and checksums.

A file's `#` lines hold what its rows do not say. A table with several windows is stored in compact
form, with only the rows from which all others follow: the unmodified k-mers that differ from the
bundled table, and for each window the k-mers that have only A outside it.
"""

import json
import re
import zlib
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from hashlib import sha256
from typing import Any

import numpy as np
from numpy.typing import NDArray

from modcall.chemistry.bases import Codes, encode
from modcall.chemistry.modifications import Modification
from modcall.chemistry.pores import CHEMISTRIES, Chemistry
from modcall.errors import ModcallError
from modcall.tables.bundled import canonical_table
from modcall.tables.letters import spell
from modcall.tables.measurements import CURRENTS, Measurements, is_modified
from modcall.tables.rows import MAX_ROWS, TableRows
from modcall.tables.table import (
    EFFECT_REACH,
    FEATURES,
    Effects,
    Floats,
    KmerTable,
    Levels,
    Shifts,
    all_kmers,
    kmer_index,
    unpack_kmers,
)

VERSION_KEY = "modcall_table"
VERSIONS = ("1", "2")
"""A table is written as version 2 only if it holds effects or dwells, which version 1 cannot."""

_NANOPOLISH_KITS = {("dna", 6): "r9.4_450bps", ("rna", 5): "r9.4_70bps"}
_PER_LINE = 50
_LARGEST = 20
_DESCRIBED = ("name", "parent", "smiles", "code", "motif")


@dataclass(frozen=True)
class Header:
    chemistry: Chemistry
    modifications: dict[str, Modification]
    """The modification of each letter, in the order of their codes."""
    windows: tuple[tuple[int, int], ...]
    """The start and width of each window of shifts."""
    bundled_checksum: str | None = None
    """In a compact table, the checksum of the bundled table that has its other unmodified rows."""
    provenance: dict[str, str] = field(default_factory=dict)
    effects: tuple[Effects, ...] = ()
    log_dwell: Floats | None = None


def nanopolish_kit(chemistry: Chemistry) -> str | None:
    """The `#kit` that nanopolish requires for such k-mers, whatever the pore, or else None."""
    return _NANOPOLISH_KITS.get((chemistry.molecule, chemistry.k))


def checksum(table: KmerTable) -> str:
    """A checksum of the unmodified rows of a table."""
    return f"crc32:{zlib.crc32(canonical_columns(table).astype('<f4').tobytes()):08x}"


def canonical_columns(table: KmerTable) -> np.ndarray:
    """The unmodified k-mers as a new array, with a row for each of `measurements.CURRENTS`."""
    rows = table.canonical
    return np.stack([rows.level, rows.spread, rows.uncertainty, table.noise_mean, table.noise_sd])


def format_header(header: Header) -> list[tuple[str, str]]:
    """The key and the value of each `#` line."""
    lines = [
        (VERSION_KEY, VERSIONS[bool(header.effects) or header.log_dwell is not None]),
        ("chemistry", header.chemistry.name),
        ("direction", "5'->3'"),
        ("units", "pA"),
        ("windows", _to_json(header.windows)),
    ]
    for letter, modification in header.modifications.items():
        described = {name: getattr(modification, name) for name in _DESCRIBED}
        lines.append(("modification", _to_json({"letter": letter, **described})))
    for letter, effects in zip(header.modifications, header.effects, strict=False):
        rows = {
            name: dict(zip(FEATURES, values.tolist(), strict=True))
            for name, values in vars(effects).items()
        }
        lines.append(("effects", _to_json({"letter": letter, **rows})))
    if header.log_dwell is not None:
        log_dwell = header.log_dwell.round(3)
        own = np.flatnonzero(log_dwell)
        kmers = spell(unpack_kmers(own, 4, header.chemistry.k), "")
        pairs = list(zip(kmers, log_dwell[own].tolist(), strict=True))
        lines += [
            ("log_dwell", _to_json(dict(pairs[n : n + _PER_LINE])))
            for n in range(0, len(pairs), _PER_LINE)
        ]
    if header.bundled_checksum:
        lines.append(("bundled_canonical", header.bundled_checksum))
    return lines + [("provenance", _to_json({k: v})) for k, v in header.provenance.items()]


def _to_json(value: object) -> str:
    # nanopolish obeys a key such as "#kit" anywhere in a line, so the # is escaped.
    return re.sub("#(?=[a-z])", r"\\u0023", json.dumps(value))


def parse_header(rows: TableRows) -> Header | None:
    """Read a file's `#` lines. Returns None if modcall did not write the file."""
    version = rows.comment(VERSION_KEY)
    if version is None:
        return None
    if version not in VERSIONS:
        raise ModcallError(
            f"{rows.path} has table format {version!r} and modcall reads up to {VERSIONS[-1]}; "
            "upgrade modcall"
        )
    name = rows.comment("chemistry")
    if name not in CHEMISTRIES:
        raise ModcallError(
            f"{rows.path}: the #chemistry line names none that is known ({name}); "
            "see `modcall list`"
        )
    chemistry = CHEMISTRIES[name]
    try:
        modifications = dict(
            _modification(entry, chemistry) for entry in _entries(rows, "modification")
        )
        (windows,) = _entries(rows, "windows")[:1]
        provenance = {k: str(v) for e in _entries(rows, "provenance") for k, v in e.items()}
        return Header(
            chemistry,
            modifications,
            _windows(windows, chemistry.k, 4 + len(modifications)),
            rows.comment("bundled_canonical"),
            provenance,
            _effects(_entries(rows, "effects"), list(modifications)),
            _log_dwell(_entries(rows, "log_dwell"), chemistry.k),
        )
    except (ValueError, TypeError, KeyError, AttributeError, OverflowError) as error:
        raise ModcallError(
            f"{rows.path}: its # lines are damaged ({error}); use the table as modcall wrote it"
        ) from error


def _entries(rows: TableRows, key: str) -> list:
    return [json.loads(value) for name, value in rows.comments if name == key]


def _modification(entry: dict[str, str], chemistry: Chemistry) -> tuple[str, Modification]:
    described = {name: entry[name] for name in _DESCRIBED}
    if not (re.fullmatch("[A-Z]", entry["letter"]) and re.fullmatch("[ACGT]", entry["parent"])):
        raise ValueError("a modification needs one letter and a parent base")
    if not all(isinstance(value, str | None) for value in described.values()) or not entry["name"]:
        raise ValueError("a modification is described by text")
    return entry["letter"], Modification(molecule=chemistry.molecule, **described)


def _effects(entries: list[dict[str, Any]], letters: list[str]) -> tuple[Effects, ...]:
    if entries and [entry["letter"] for entry in entries] != letters:
        raise ValueError("each modification needs one #effects line")
    names, shape = vars(Effects.none()), (len(FEATURES), 2 * EFFECT_REACH)
    return tuple(
        Effects(*(_finite([entry[name][row] for row in FEATURES]).reshape(shape) for name in names))
        for entry in entries
    )


def _log_dwell(entries: list[dict[str, float]], k: int) -> Floats | None:
    pairs = {kmer: value for entry in entries for kmer, value in entry.items()}
    if not all(re.fullmatch(f"[ACGT]{{{k}}}", kmer) for kmer in pairs):
        raise ValueError(f"#log_dwell is given by {k}-mers of A, C, G and T")
    log_dwell = np.zeros(4**k)
    log_dwell[kmer_index(encode("".join(pairs)).reshape(-1, k), 4)] = _finite(list(pairs.values()))
    return log_dwell if pairs else None


def _finite(values: list[Any]) -> Floats:
    numbers = np.array(values, float)
    if not (abs(numbers) < _LARGEST).all():
        raise ValueError(f"effects and dwells are numbers below {_LARGEST}")
    return numbers


def _windows(entry: list[list[int]], k: int, letters: int) -> tuple[tuple[int, int], ...]:
    windows = tuple((int(start), int(width)) for start, width in entry)
    end = 0
    for start, width in sorted(windows):
        if not end <= start < start + width <= k:
            raise ValueError("the windows overlap or lie outside the k-mer")
        if letters**width > MAX_ROWS:
            raise ValueError(f"a window has over {MAX_ROWS:,} rows")
        end = start + width
    return windows


_ROUNDING_PA = 1e-3


def defining_kmers(table: KmerTable) -> Codes:
    """The k-mers of a compact file: the unmodified ones that differ from the bundled table, and
    then the modified ones of each window."""
    ours, bundled = canonical_columns(table), canonical_columns(canonical_table(table.chemistry))
    differs = (abs(ours - bundled) > 2e-5).any(axis=0)
    differs[0] = True  # A file must have at least one row.
    windows = (_window_kmers(table, window.start, window.width) for window in table.shifts)
    modified = (kmers[is_modified(kmers)] for kmers in windows)
    return np.concatenate([all_kmers(4, table.k)[differs], *modified])


def rebuild_table(header: Header, rows: Measurements) -> KmerTable:
    """The table that a file holds, whether it has every row or only `defining_kmers`."""
    table = _canonical_part(header, rows)
    shifts = tuple(_shifts(header, rows, table, *window) for window in header.windows)
    table = replace(table, shifts=shifts, effects=header.effects, log_dwell=header.log_dwell)
    unexplained = abs(table.lookup(rows.kmers).level - rows.level) > _ROUNDING_PA
    if unexplained.any():
        kmer = spell(rows.kmers[unexplained][:1], "".join(header.modifications))[0]
        raise ModcallError(
            f"{rows.source}: the level of {kmer} is not the sum of its windows' shifts, so the "
            "file was edited; give it to `predict-model --train` instead"
        )
    return table


def with_bundled_rows(header: Header, rows: Measurements) -> Measurements:
    """The rows of a compact file, and the canonical ones that it leaves to the bundled table."""
    table = _canonical_part(header, rows)
    modified = rows.select(is_modified(rows.kmers))
    kmers = np.concatenate([all_kmers(4, table.k), modified.kmers])
    columns = np.hstack([canonical_columns(table), _columns(modified)])
    named = dict(zip(CURRENTS, columns, strict=True))
    return replace(rows, kmers=kmers, measured=np.ones(len(kmers), bool), **named)


def _columns(rows: Measurements) -> np.ndarray:
    return np.stack([getattr(rows, name) for name in CURRENTS])


def _canonical_part(header: Header, rows: Measurements) -> KmerTable:
    bundled = canonical_table(header.chemistry)
    columns = canonical_columns(bundled)
    if header.bundled_checksum is None:
        _locate(header, rows, all_kmers(4, bundled.k))
    elif header.bundled_checksum != checksum(bundled):
        raise ModcallError(
            f"{rows.source} builds on a bundled {header.chemistry.name} table "
            f"({header.bundled_checksum}) that this modcall does not have; "
            "use the version that wrote it"
        )
    own = rows.select(~is_modified(rows.kmers))
    columns[:, kmer_index(own.kmers, 4)] = _columns(own)
    level, spread, uncertainty, noise_mean, noise_sd = columns
    return KmerTable(
        chemistry=header.chemistry,
        modifications=rows.modifications,
        canonical=Levels(level, spread, uncertainty),
        noise_mean=noise_mean,
        noise_sd=noise_sd,
        shifts=(),
        provenance=header.provenance,
    )


def _shifts(header: Header, rows: Measurements, table: KmerTable, start: int, width: int) -> Shifts:
    kmers = _window_kmers(table, start, width)
    modified = is_modified(kmers)
    given = rows.select(_locate(header, rows, kmers[modified]))
    parent = table.parent_index(given.kmers)
    level, spread, uncertainty = np.zeros((3, len(kmers)))
    level[modified] = given.level - table.canonical.level[parent]
    spread[modified] = given.spread - table.canonical.spread[parent]
    uncertainty[modified] = given.uncertainty
    return Shifts(start, width, level, spread, uncertainty)


def _window_kmers(table: KmerTable, start: int, width: int) -> Codes:
    return np.pad(all_kmers(table.letters, width), ((0, 0), (start, table.k - start - width)))


def _locate(header: Header, rows: Measurements, kmers: Codes) -> np.ndarray:
    """The index in `rows` of each k-mer. A k-mer that is missing is an error."""
    letters = 4 + len(rows.modifications)
    present, wanted = kmer_index(rows.kmers, letters), kmer_index(kmers, letters)
    order = present.argsort(kind="stable")
    found = order[np.searchsorted(present, wanted, sorter=order).clip(max=len(order) - 1)]
    missing = kmers[present[found] != wanted]
    if len(missing):
        raise ModcallError(
            f"{rows.source} is incomplete: it lacks {len(missing):,} row(s), such as "
            f"{spell(missing[:1], ''.join(header.modifications))[0]}; write it again, or give it "
            "to `predict-model --train` to fill the gaps"
        )
    return found


def to_arrays(table: KmerTable) -> dict[str, NDArray[Any]]:
    about = {
        "modifications": [asdict(modification) for modification in table.modifications],
        "windows": [(window.start, window.width) for window in table.shifts],
        "provenance": dict(table.provenance),
    }
    return {"about": np.array(json.dumps(about)), **numbers(table)}


def numbers(table: KmerTable) -> dict[str, NDArray[Any]]:
    return {
        "canonical": canonical_columns(table),
        "log_dwell": np.zeros(0) if table.log_dwell is None else table.log_dwell,
        "effects": np.array([[one.mean, one.uncertainty] for one in table.effects]),
        **{
            f"shifts{n}": np.stack([w.level, w.spread, w.uncertainty])
            for n, w in enumerate(table.shifts)
        },
    }


def from_arrays(arrays: Mapping[str, NDArray[Any]], chemistry: Chemistry) -> KmerTable:
    about = json.loads(str(arrays["about"]))
    level, spread, uncertainty, noise_mean, noise_sd = arrays["canonical"]
    return KmerTable(
        chemistry=chemistry,
        modifications=tuple(Modification(**fields) for fields in about["modifications"]),
        canonical=Levels(level, spread, uncertainty),
        noise_mean=noise_mean,
        noise_sd=noise_sd,
        shifts=tuple(
            Shifts(start, width, *arrays[f"shifts{n}"])
            for n, (start, width) in enumerate(about["windows"])
        ),
        provenance=about["provenance"],
        effects=tuple(Effects(*pair) for pair in arrays["effects"]),
        log_dwell=arrays["log_dwell"] if len(arrays["log_dwell"]) else None,
    )


def digest(table: KmerTable) -> str:
    """A hash of a table's numbers, rounded to 0.001 so that it is the same on every machine."""
    summed = sha256()
    for array in numbers(table).values():
        summed.update(np.rint(1000 * array).astype("<i4").data)
    return summed.hexdigest()[:32]
