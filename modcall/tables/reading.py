"""Reading k-mer tables: modcall's own as they were stored, and other programs' as measurements."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path

import numpy as np

from modcall.chemistry.modifications import MODIFICATIONS, Modification
from modcall.chemistry.pores import Chemistry
from modcall.errors import ModcallError
from modcall.tables.letters import SOLE_LETTER, USUAL_LETTERS, distinct_letters
from modcall.tables.matching import (
    find_filler,
    match_chemistry,
    orient,
    picoampere_scale,
    replaced_base,
)
from modcall.tables.measurements import CURRENTS, Measurements
from modcall.tables.rows import TableRows, read_rows
from modcall.tables.storage import (
    VERSION_KEY,
    Header,
    parse_header,
    rebuild_table,
    with_bundled_rows,
)
from modcall.tables.table import Floats, KmerTable

log = logging.getLogger(__name__)


def read_table(path: str | PathLike[str]) -> KmerTable:
    """Read a table that modcall wrote, exactly as it was stored."""
    table = stored_table(Path(path))
    if table is None:
        raise ModcallError(
            f"{path} was not written by modcall; make a table from it with `predict-model --train`"
        )
    return table


def stored_table(path: Path) -> KmerTable | None:
    """Like `read_table`, but returns None for a table that modcall did not write."""
    rows = read_rows(path)
    header = parse_header(rows)
    if header is None:
        return None
    measurements = _as_measurements(rows, header.chemistry, header.modifications)
    for name in CURRENTS:
        if (missing := np.isnan(getattr(measurements, name))).any():
            raise ModcallError(
                f"{path}, line {rows.lines[missing].min()}: a table that modcall wrote has five "
                "positive numbers in each row; give this one to `predict-model --train` instead"
            )
    return rebuild_table(header, measurements)


def read_measurements(
    path: str | PathLike[str],
    chemistry: Chemistry | None = None,
    modifications: Sequence[Modification] | None = None,
) -> Measurements:
    """Read a table in any dialect, complete or not. The result is in pA and runs 5' to 3'.

    The `chemistry` is checked against the table, or inferred from it if None. If the table has one
    letter besides the four bases, that is the one modification asked for; if several are asked for,
    it is the one whose parent base the letter replaces throughout. Otherwise letters mean what the
    table's header says, or what they mean by convention.
    """
    rows = read_rows(Path(path))
    header = parse_header(rows)
    if header and chemistry and header.chemistry != chemistry:
        raise ModcallError(
            f"{path} is a table for {header.chemistry.name}, not for {chemistry.name}; "
            "change --chemistry or the table"
        )
    chemistry = header.chemistry if header else match_chemistry(rows, chemistry)
    meanings = _meanings(rows, header, chemistry, modifications or ())
    found = _as_measurements(rows, chemistry, meanings)
    if header and header.bundled_checksum:
        found = with_bundled_rows(header, found)
    found = orient(found, rows.in_pore_order)
    scale, offset = picoampere_scale(found)
    filler = find_filler(found, scale)
    if filler.any():
        log.info("%s: %d modified rows only repeat an unmodified level", path, filler.sum())
    return replace(
        found,
        level=found.level * scale + offset,
        spread=found.spread * scale,
        uncertainty=found.uncertainty * scale,
        noise_mean=found.noise_mean * scale,
        noise_sd=found.noise_sd * scale,
        measured=~filler,
    )


def _meanings(
    rows: TableRows, header: Header | None, chemistry: Chemistry, asked: Sequence[Modification]
) -> dict[str, Modification]:
    """The modification that each extra letter of a table stands for."""
    declared = header.modifications if header else {}
    if len(rows.letters) == 1 and (meant := _sole_meaning(rows, declared.get(rows.letters), asked)):
        return {rows.letters: meant}
    known = declared or _by_convention(rows, chemistry, asked)
    for code, letter in enumerate(rows.letters, 4):
        if letter not in known:
            line = rows.lines[(rows.kmers == code).any(axis=1)].min()
            raise ModcallError(
                f"{rows.path}, line {line}: cannot tell which modification {letter} is; give a "
                "table with one letter besides A, C, G and T, and one --mod"
            )
    return {letter: known[letter] for letter in known if letter in rows.letters}


def _sole_meaning(
    rows: TableRows, declared: Modification | None, asked: Sequence[Modification]
) -> Modification | None:
    """Which of the modifications asked for a table's only extra letter is, if that is clear."""
    if declared is None:
        base = replaced_base(rows.kmers)
        fitting = [mod for mod in asked if len(asked) == 1 or mod.parent == base]
        return fitting[0] if len(fitting) == 1 else None
    if len(asked) != 1 or asked[0].parent != declared.parent:
        return None
    if declared.name != asked[0].name:
        log.warning("warning: taking the %s of %s as %s", declared.name, rows.path, asked[0].name)
    return asked[0]


def _by_convention(
    rows: TableRows, chemistry: Chemistry, asked: Sequence[Modification]
) -> dict[str, Modification]:
    """The letters that modcall gives the modifications asked for, then those of other programs."""
    registered = {m.name: m for m in MODIFICATIONS if m.molecule == chemistry.molecule}
    names = {letter: name for name, letter in USUAL_LETTERS.items()}
    if rows.comment("kit") or not asked:
        names[SOLE_LETTER] = "6mA" if rows.comment("alphabet") == "dam" else "5mC"
    usual = {letter: registered[name] for letter, name in names.items() if name in registered}
    ours = dict(zip(distinct_letters(asked), asked, strict=True))
    return ours | {letter: usual[letter] for letter in usual if letter not in ours}


def _as_measurements(
    rows: TableRows, chemistry: Chemistry, meanings: dict[str, Modification]
) -> Measurements:
    if rows.k != chemistry.k:
        raise ModcallError(
            f"{rows.path} has {rows.k}-mers, but {chemistry.name} uses {chemistry.k}; "
            "change --chemistry or the table"
        )
    if unknown := set(rows.letters) - set(meanings):
        raise ModcallError(
            f"{rows.path}: no #modification line says what {min(unknown)} is; name it with --mod"
        )
    codes = [0, 1, 2, 3, *(4 + list(meanings).index(letter) for letter in rows.letters)]
    spread = _positive(rows.spread)
    # Where nothing was counted, some tables fill the weight column with ones.
    weight = np.nan if (rows.weight == 1).all() and not rows.comment(VERSION_KEY) else rows.weight
    return Measurements(
        source=str(rows.path),
        chemistry=chemistry,
        modifications=tuple(meanings.values()),
        kmers=np.array(codes, np.uint8)[rows.kmers],
        level=rows.level,
        spread=spread,
        uncertainty=spread / np.sqrt(_positive(weight)),
        noise_mean=_positive(rows.noise_mean),
        noise_sd=_positive(rows.noise_sd),
        measured=np.ones(len(rows.kmers), bool),
    )


def _positive(values: Floats | float) -> Floats:
    """Replace zeros with NaN, because tables write zero for a value that they do not know."""
    return np.where(np.greater(values, 0), values, np.nan)
