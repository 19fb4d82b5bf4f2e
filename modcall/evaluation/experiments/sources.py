"""Measured modifications that the user brings: k-mer tables, and xenomorph's unnatural bases."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from modcall.chemistry.modifications import Modification, get_modification
from modcall.chemistry.pores import Chemistry
from modcall.errors import ModcallError, UsageError
from modcall.tables.bundled import bundled_measurements
from modcall.tables.measurements import Measurements, is_modified
from modcall.tables.reading import read_measurements
from modcall.tables.rows import TableRows, read_rows
from modcall.tables.table import kmer_index, parent_codes

XNA_CHEMISTRY = "r9.4"
XNA_BASES = {
    "B": "N3C=NC2=C(N)NC(=O)N=C23",
    "Sn": "N2C(N)=NC(=O)C(C)=C2",
    "Sc": "C2C(N)=NC(=O)N(C)C=2",
    "P": "N2C=CN3C2=NC(N)=NC3=O",
    "Zn": "C2C(=O)NC(N)=C([N+](=O)[O-])C=2",
    "Za": "C2C(=O)NC(N)=C(C(N)=O)C=2",
    "Xt": "N2C=CN3C2=NC(=O)NC3=O",
    "Kn": "C2C(N)=NC(N)=C([N+](=O)[O-])C=2",
    "J": "N2C=CN3C2=NC(=O)N=C3N",
    "V": "C2=C(N)NC(=O)C([N+](=O)[O-])=C2",
}
"""The SMILES of xenomorph's unnatural bases. A language model wrote them from the bases' names,
because xenomorph gives no structures. B, Sn, Sc, P, Zn and Xt match the wwPDB's components IG, IMC,
JSP, DP, DZ and DX."""
_XNA_WIDTH = 4


def read_modified(path: Path, chemistry: Chemistry, modification: Modification) -> Measurements:
    """Read a table that must hold measured k-mers of this modification and of no other."""
    source = read_measurements(path, chemistry, [modification])
    found = is_modified(source.kmers[source.measured]).any()
    if not found or source.modifications != (modification,):
        raise ModcallError(
            f"{path} must hold measured k-mers with {modification.name} and no other modification"
        )
    return source


def read_xna(folder: Path, chemistry: Chemistry) -> list[Measurements]:
    """xenomorph's normalised 4-mer levels, as shifts of the chemistry's own k-mers.

    Each 4-mer stands for one k-mer, with random bases in the positions that it does not cover.
    """
    if chemistry.name != XNA_CHEMISTRY:
        raise UsageError(f"xenomorph's tables are for {XNA_CHEMISTRY}, not {chemistry.name}")
    canonical = bundled_measurements(chemistry)[0]
    start = chemistry.centre - 1
    positions = slice(start, start + _XNA_WIDTH)
    plain = _read_fourmers(folder, "ATGC", "")
    if len(plain.level) != 4**_XNA_WIDTH:
        raise ModcallError(f"{plain.path} lacks some 4-mers; give a complete table")
    normalised = plain.level[np.argsort(kmer_index(plain.kmers, 4))]
    scale, _ = np.polyfit(
        normalised[kmer_index(canonical.kmers[:, positions], 4)], canonical.level, 1
    )

    rng = np.random.default_rng(0)
    sources = []
    for name, base in XNA_BASES.items():
        modification = get_modification(f"{name}=OP(=O)(O)OCC1OC({base})CC1", chemistry.molecule)
        rows = _read_fourmers(folder, name, name[0])
        kmers = rng.integers(4, size=(len(rows.level), chemistry.k), dtype=np.uint8)
        kmers[:, positions] = rows.kmers
        parents = parent_codes([modification])[kmers]
        shifts = scale * (rows.level - normalised[kmer_index(parents[:, positions], 4)])
        unshifted = canonical.select(kmer_index(parents, 4))
        source = replace(
            unshifted,
            source=f"xenomorph {name}",
            modifications=(modification,),
            kmers=kmers,
            level=unshifted.level + shifts,
            uncertainty=np.full(len(kmers), np.nan),
        )
        sources.append(source)
    return sources


def _read_fourmers(folder: Path, name: str, letter: str) -> TableRows:
    rows = read_rows(folder / f"{name}_r9.4.1.csv")
    if (rows.k, rows.letters) != (_XNA_WIDTH, letter):
        raise ModcallError(f"{rows.path} must hold 4-mers of the letters ACGT{letter}")
    return rows
