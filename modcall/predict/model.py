"""`predict-model`: choosing the measurements that a request allows, and fitting a table."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from typing import Any

import modcall
from modcall.chemistry.modifications import Modification, get_modifications
from modcall.chemistry.pores import DEFAULT_CHEMISTRY, Chemistry, get_chemistry
from modcall.errors import UsageError
from modcall.predict.descriptors import is_same_change
from modcall.predict.fit import fit_table
from modcall.predict.gcn import fit_network_table
from modcall.tables.bundled import bundled_measurements, canonical_table
from modcall.tables.measurements import (
    Measurements,
    canonical_rows,
    is_modified,
    measured_shifts,
    without,
)
from modcall.tables.reading import read_measurements
from modcall.tables.table import KmerTable

log = logging.getLogger(__name__)

DEFAULT_METHOD = "gp"
METHODS = (DEFAULT_METHOD, "gcn")


def predict_table(
    *,
    chemistry: str | Chemistry = DEFAULT_CHEMISTRY,
    mods: str | Sequence[str | Modification] | None = None,
    de_novo: bool = False,
    train: str | PathLike[str] | Sequence[str | PathLike[str]] = (),
    method: str = DEFAULT_METHOD,
    seed: int = 0,
    **network: Any,
) -> KmerTable:
    """Predict a level, a spread and an uncertainty for every k-mer.

    `mods` are names or `NAME=SMILES` (default: 5mC). The tables in `train` replace the bundled
    measurements of the canonical bases and of `mods`. `de_novo` uses no measurement of `mods`.
    Only the method `gcn` is random, and only it takes the further options of `fit_network_table`.
    """
    if method not in METHODS:
        raise UsageError(f"unknown method {method!r}; choose {' or '.join(METHODS)}")
    if network and method != "gcn":
        options = ", ".join(f"--{name.replace('_', '-')}" for name in network)
        raise UsageError(f"{options}: only for --method gcn")
    is_loaded = bool(network.get("load_weights"))
    if is_loaded and (de_novo or train or {"repeats", "epochs"} & set(network)):
        raise UsageError(
            "--load-weights trains nothing: drop --de-novo, --train, --repeats and --epochs"
        )
    if isinstance(chemistry, str):
        chemistry = get_chemistry(chemistry)
    modifications = get_modifications(mods, chemistry.molecule)
    paths = [train] if isinstance(train, str | PathLike) else train
    given = [read_measurements(path, chemistry, modifications) for path in paths]
    if given and not de_novo:
        _tell_unmeasured(given, modifications)
    sources, shifts_only = choose_sources(chemistry, modifications, given, de_novo=de_novo)
    if method == "gcn":
        table = fit_network_table(chemistry, modifications, sources, seed=seed, **network)
    else:
        carry_over = not (de_novo or train)
        table = fit_table(
            chemistry, modifications, sources, shifts_only=shifts_only, carry_over=carry_over
        )
    return with_provenance(table, [] if is_loaded else sources, method=method, seed=str(seed))


def choose_sources(
    chemistry: Chemistry,
    modifications: Sequence[Modification],
    given: Sequence[Measurements],
    *,
    de_novo: bool,
) -> tuple[list[Measurements], list[Measurements]]:
    """Choose the measurements to fit a table to.

    Returns the sources for these modifications, and the bundled sources of other modifications.
    """

    def is_asked(other: Modification) -> bool:
        return any(is_same_change(other, modification) for modification in modifications)

    canonical, *modified = bundled_measurements(chemistry)
    asked = [source for source in modified if any(map(is_asked, source.modifications))]
    others = [source for source in modified if not any(map(is_asked, source.modifications))]
    if de_novo:
        given, asked = [without(source, is_asked) for source in given], []
    # A modified source comes first, so that the unmodified levels come from the same run as it.
    sources = list(given) or [*asked, canonical]
    if all(is_modified(source.kmers).all() for source in sources):
        sources.append(canonical)
    return sources, others


def _tell_unmeasured(given: Sequence[Measurements], modifications: Sequence[Modification]) -> None:
    held = {modification.smiles for source in given for modification in source.modifications}
    for modification in modifications:
        if modification.smiles not in held:
            log.info("--train has no %s rows, so they are predicted de novo", modification.name)


def with_provenance(table: KmerTable, sources: Sequence[Measurements], **how: str) -> KmerTable:
    """Record how a table was made, and how many of its rows were measured."""
    provenance = {"made_by": f"modcall {modcall.__version__}", **how, **table.provenance}
    if sources:
        counts = [f"canonical {len(canonical_rows(table.chemistry, sources))}"] + [
            f"{modification.name} {len(measured_shifts(table, [modification], sources))}"
            for modification in table.modifications
        ]
        provenance["sources"] = "; ".join(source.source for source in sources)
        provenance["measured_kmers"] = ", ".join(counts)
    return replace(table, provenance=provenance)


def bundled_counts(chemistry: Chemistry) -> dict[Modification, int]:
    """How many k-mers of each modification the bundled sources have measured."""
    table, sources = canonical_table(chemistry), bundled_measurements(chemistry)
    held = {modification for source in sources for modification in source.modifications}
    return {mod: len(measured_shifts(table, [mod], sources)) for mod in held}
