"""Choosing the table that a command uses: the user's own, or one that is predicted and cached.

Predicted tables are kept in the user's cache folder. If the cache cannot be read or written, the
table is simply predicted again.
"""

import hashlib
import logging
from collections.abc import Callable, Sequence
from os import PathLike
from pathlib import Path

import numpy as np
from platformdirs import user_cache_path

from modcall.chemistry.modifications import Modification, get_modifications
from modcall.chemistry.pores import Chemistry
from modcall.errors import ModcallError, UsageError
from modcall.files import atomic_output
from modcall.predict.detectability import detectability
from modcall.predict.fit import fit_table
from modcall.predict.model import DEFAULT_METHOD, choose_sources, predict_table, with_provenance
from modcall.tables.combining import only
from modcall.tables.reading import read_measurements, stored_table
from modcall.tables.storage import from_arrays, to_arrays
from modcall.tables.table import KmerTable

log = logging.getLogger(__name__)

Mods = Sequence[str | Modification] | None
Model = str | PathLike[str] | KmerTable | None

LEARNED_AT = "learned_at"
"""The key in a table's provenance that names the sites at which its shifts were learned."""
_MOST_CACHED_TABLES = 24
_DECIDING_FILES = ("chemistry/*.py", "tables/*.py", "tables/data/*.*", "predict/*.py")
"""A change to any of these files of the package makes the cached tables stale."""


def table_for_calling(
    chemistry: Chemistry, mods: Mods = None, model: Model = None, de_novo: bool = False
) -> KmerTable:
    """Return `starting_table`, and warn of any modification whose shifts it hardly knows."""
    table = starting_table(chemistry, mods, model, de_novo)
    if table is not model:
        tell_if_vague(table)
    return table


def starting_table(chemistry: Chemistry, mods: Mods, model: Model, de_novo: bool) -> KmerTable:
    """The table that `--mod`, `--model` and `--de-novo` ask for.

    A table that modcall wrote is used as it was stored, and another program's is completed by
    prediction. Without `model`, the table is predicted. Without `mods`, the modifications are those
    of the file, or else 5mC.
    """
    if isinstance(model, KmerTable):
        if model.chemistry != chemistry:
            raise ModcallError(
                f"the table is for {model.chemistry.name}, but the reads are {chemistry.name}; "
                "predict one for that chemistry"
            )
        return model
    request, model = (tuple(mods or ()), de_novo), None if model is None else Path(model)
    if model is None:
        table = cached(
            chemistry,
            request,
            lambda: predict_table(chemistry=chemistry, mods=mods, de_novo=de_novo),
        )
    elif (stored := stored_table(model)) and stored.chemistry != chemistry:
        raise ModcallError(
            f"{model} is a table for {stored.chemistry.name}, but the reads are {chemistry.name}; "
            f"make one with `modcall predict-model --chemistry {chemistry.name}`"
        )
    elif stored and stored.modifications:
        if de_novo:
            raise UsageError(f"{model} has its own modified levels; drop --model or --de-novo")
        table = _only(stored, mods, model) if mods else stored
    else:
        content = hashlib.sha256(model.read_bytes()).hexdigest()
        table = cached(
            chemistry,
            (request, model, content),
            lambda: _completed(chemistry, mods, model, de_novo),
        )
    return table


def model_files(model: Model) -> list[Path]:
    """The file that a table is read from, if there is one."""
    return [] if model is None or isinstance(model, KmerTable) else [Path(model)]


def _completed(chemistry: Chemistry, mods: Mods, model: Path, de_novo: bool) -> KmerTable:
    asked = get_modifications(mods, chemistry.molecule) if mods else None
    given = read_measurements(model, chemistry, asked)
    modifications = asked or get_modifications(given.modifications, chemistry.molecule)
    if given.modifications and set(modifications) - set(given.modifications):
        raise _lacks(model, given.modifications, [m.name for m in modifications])
    sources, others = choose_sources(chemistry, modifications, [given], de_novo=de_novo)
    if carry_over := not given.modifications and not de_novo:
        # The file only replaces the canonical levels; the bundled shifts are the best there are.
        bundled, _ = choose_sources(chemistry, modifications, [], de_novo=False)
        sources += bundled
    table = fit_table(chemistry, modifications, sources, shifts_only=others, carry_over=carry_over)
    return with_provenance(table, sources, method=DEFAULT_METHOD)


def _only(table: KmerTable, mods: Sequence[str | Modification], model: Path) -> KmerTable:
    """The part of a table that holds these modifications, given by name or by structure."""
    return only(table, list(dict.fromkeys(_find(table, spec, model) for spec in mods)))


def _find(table: KmerTable, spec: str | Modification, model: Path) -> int:
    names = [modification.name.lower() for modification in table.modifications]
    if isinstance(spec, str) and spec.lower() in names:
        return names.index(spec.lower())
    (asked,) = get_modifications([spec], table.chemistry.molecule)
    structures = [modification.smiles for modification in table.modifications]
    if asked.smiles not in structures:
        raise _lacks(model, table.modifications, [asked.name])
    return structures.index(asked.smiles)


def _lacks(model: Path, held: Sequence[Modification], asked: Sequence[str]) -> ModcallError:
    return ModcallError(
        f"{model} is a table of {' and '.join(m.name for m in held)}, not of "
        f"{' and '.join(asked)}; change --mod, or leave it out"
    )


def tell_if_vague(table: KmerTable) -> None:
    """Tell the user of each modification whose shifts are smaller than their uncertainty."""
    for index, modification in enumerate(table.modifications):
        view = detectability(table, index)
        if view.is_poorly_known and LEARNED_AT in table.provenance:
            log.info(
                "The table learned %s at %s; calls in other contexts will be cautious",
                modification.name,
                table.provenance[LEARNED_AT],
            )
        elif view.is_poorly_known:
            log.warning(
                "warning: the table knows little about %s in %s: it expects shifts of %.1f pA, "
                "give or take %.1f. Calls will be cautious; `modcall learn` can measure the shifts",
                modification.name,
                table.chemistry.name,
                view.shift,
                view.uncertainty,
            )


def cached(chemistry: Chemistry, request: object, predict: Callable[[], KmerTable]) -> KmerTable:
    """Load the table for a request from the cache, or else call `predict` and store the result.

    The `repr` of `request` must hold everything that the table depends on, apart from modcall's own
    code and data.
    """
    try:
        path = user_cache_path("modcall") / "tables" / f"{_key(chemistry, request)}.npz"
    except RuntimeError:  # a user without a home folder, as in some containers
        return predict()
    try:
        return _load(path, chemistry)
    except Exception as error:  # A damaged archive can raise almost anything.
        log.debug("no cached table: %s", error)
    table = predict()
    try:
        _save(table, path)
        for old in sorted(path.parent.glob("*.npz"), key=_age)[_MOST_CACHED_TABLES:]:
            old.unlink()
    except (OSError, ModcallError) as error:
        log.debug("the table was not cached: %s", error)
    return table


def _key(chemistry: Chemistry, request: object) -> str:
    digest = hashlib.sha256(ascii((chemistry, request)).encode())
    package = Path(__file__).parents[1]
    for pattern in _DECIDING_FILES:
        for file in sorted(package.glob(pattern)):
            digest.update(file.read_bytes())
    return digest.hexdigest()[:32]


def _age(path: Path) -> float:
    return -path.stat().st_mtime


def _save(table: KmerTable, path: Path) -> None:
    with atomic_output(path) as scratch:
        np.savez(scratch, **to_arrays(table))  # type: ignore[arg-type]


def _load(path: Path, chemistry: Chemistry) -> KmerTable:
    with path.open("rb") as file, np.load(file) as packed:
        return from_arrays(packed, chemistry)
