"""The measurements that ship with modcall. `data/ORIGIN.md` says where each came from."""

from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from modcall.chemistry.bases import Codes
from modcall.chemistry.modifications import Modification, get_modification
from modcall.chemistry.motifs import Motif
from modcall.chemistry.pores import Chemistry
from modcall.tables.measurements import CURRENTS, Measurements
from modcall.tables.table import Floats, KmerTable, Levels, all_kmers

DATA = Path(__file__).with_name("data")

_CONTEXTS = {
    "cpg": ("5mC", Motif("CG", 0)),
    "gpc": ("5mC", Motif("GC", 1)),
    "dcm": ("5mC", Motif("CCWGG", 1)),
    "dam": ("6mA", Motif("GATC", 1)),
}
"""By the end of a file's name."""
_ARTIFICIAL = {"gpc"}  # only an added enzyme methylates it


def measured_motifs(chemistry: Chemistry) -> dict[Modification, list[Motif]]:
    """The modifications with measured or learned tables, each with its natural motifs."""
    found: dict[Modification, list[Motif]] = {}
    for context, (name, motif) in _CONTEXTS.items():
        is_learned = (DATA / f"learned_{chemistry.name}_{name}.npz").exists()
        if (is_learned or _is_bundled(chemistry, context)) and context not in _ARTIFICIAL:
            found.setdefault(get_modification(name, chemistry.molecule), []).append(motif)
    return found


def is_measured(chemistry: Chemistry, mod: Modification, bases: Codes) -> NDArray[np.bool_]:
    """For each base, whether a bundled table was measured with the modification in its context."""
    found = np.zeros(len(bases), bool)
    for context, (name, motif) in _CONTEXTS.items():
        if _is_bundled(chemistry, context) and get_modification(name, "dna").smiles == mod.smiles:
            found |= motif.find(bases)
    return found


def _is_bundled(chemistry: Chemistry, context: str) -> bool:
    return (DATA / f"{chemistry.name}_{context}.npz").exists()


def bundled_measurements(chemistry: Chemistry) -> list[Measurements]:
    """Every bundled source for a chemistry: the canonical one, then one per modified context.

    Each has all its rows, in the order of `all_kmers`. The arrays are shared and read-only.
    """
    canonical = _canonical_path(chemistry)
    others = sorted(set(DATA.glob(f"{chemistry.name}_*.npz")) - {canonical})
    return [_load(path, chemistry) for path in (canonical, *others)]


def noisy_measurements(chemistry: Chemistry) -> list[Measurements]:
    """Sources that cover every context, but are too noisy for their rows to be used as they are."""
    return [_load(path, chemistry) for path in sorted(DATA.glob(f"noisy_{chemistry.name}_*.npz"))]


def learned_shifts(chemistry: Chemistry, mod: Modification) -> tuple[Floats, str] | None:
    """The levels and uncertainties that `learn` gave, window after window, and their source."""
    for path in DATA.glob(f"learned_{chemistry.name}_*.npz"):
        if get_modification(path.stem.rpartition("_")[2], chemistry.molecule).smiles == mod.smiles:
            with np.load(path) as packed:
                return packed["shifts"].astype(float).reshape(2, -1), str(packed["record"])
    return None


def canonical_table(chemistry: Chemistry) -> KmerTable:
    """The bundled table of the four unmodified bases."""
    rows = _load(_canonical_path(chemistry), chemistry)
    return KmerTable(
        chemistry=chemistry,
        modifications=(),
        canonical=Levels(rows.level, rows.spread, rows.uncertainty),
        noise_mean=rows.noise_mean,
        noise_sd=rows.noise_sd,
        shifts=(),
        provenance={"canonical": rows.source},
    )


def _canonical_path(chemistry: Chemistry) -> Path:
    return DATA / f"{chemistry.name}_canonical.npz"


@cache
def _load(path: Path, chemistry: Chemistry) -> Measurements:
    with np.load(path) as packed:
        names = packed["modifications"].tolist()
        kmers = all_kmers(4 + len(names), chemistry.k)
        # A column that is the same for every k-mer is stored as one number.
        columns = {name: np.full(len(kmers), packed[name], float) for name in CURRENTS}
        columns.update(kmers=kmers, measured=np.full(len(kmers), packed["measured"]))
        source = str(packed["source"])
    for column in columns.values():
        column.flags.writeable = False
    modifications = tuple(get_modification(name, chemistry.molecule) for name in names)
    return Measurements(source, chemistry, modifications, **columns)
