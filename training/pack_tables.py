"""Repack the bundled measurements from their unpacked source archives.

python training/pack_tables.py nanopolish-0.14.0 uncalled4-4.1.0 tombo_models
"""

import re
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from modcall.chemistry.bases import BASES, Codes, encode
from modcall.chemistry.modifications import get_modification
from modcall.chemistry.pores import get_chemistry
from modcall.tables.bundled import DATA, canonical_table
from modcall.tables.measurements import is_modified
from modcall.tables.table import Floats, KmerTable, all_kmers, kmer_index, parent_codes

_CANONICAL = {
    "r9": "r9_250bps.nucleotide.6mer",
    "r9.4": "r9.4_450bps.nucleotide.6mer",
    "rna002": "r9.4_70bps.u_to_t_rna.5mer",
}
_MODIFIED = (
    ("r9", "r9_250bps", "cpg", "5mC"),
    ("r9.4", "r9_4_450bps", "cpg", "5mC"),
    ("r9.4", "r9_4_450bps", "gpc", "5mC"),
    ("r9.4", "r9_4_450bps", "dam", "6mA"),
    ("r9.4", "r9_4_450bps", "dcm", "5mC"),
)
_TOMBO = (("r9.4", "6mA", "DNA.6mA", "DNA"), ("rna002", "m5C", "RNA.5mC", "RNA.180mV"))
_TOMBO_ERROR_PA = 1.5
"""The error assumed for tombo's shifts. It is the RMS difference between its 6mA shifts and
nanopolish's; for m5C there is no better table to compare with."""
_DAM_ERROR_PA = 0.6
"""The error assumed for nanopolish's dam shifts. They differ from tombo's by 0.85 pA, and both call
real reads equally well."""
_FILLER_PA = 6e-4
"""The tolerance for a copied level, which nanopolish rounds to six digits."""


def _save(name: str, source: str, modifications: list[str], **columns: Any) -> None:
    columns = {"measured": True, "uncertainty": np.nan} | columns
    np.savez(DATA / name, source=source, modifications=np.array(modifications, str), **columns)


def _currents(values: Floats) -> dict[str, Floats]:
    names = ("level", "spread", "noise_mean", "noise_sd")
    return dict(zip(names, values.T.astype(np.float32), strict=False))


def _in_code_order(rows: list[list[str]]) -> Floats:
    rows = sorted(rows, key=lambda row: ["ACGTM".index(letter) for letter in row[0]])
    return np.array([row[1:] for row in rows], float)


def pack_nanopolish(root: Path) -> None:
    levels = {}
    for chemistry, stem in _CANONICAL.items():
        lines = (root / f"etc/r9-models/{stem}.template.model").read_text().splitlines()
        values = _in_code_order([line.split() for line in lines if line[0] in "ACGT"])
        levels[chemistry] = values[:, 0]
        uncertainty = np.float32(values[:, 1] / np.sqrt(values[:, -1].clip(1)))
        source = f"nanopolish 0.14.0 {stem}"
        _save(
            f"{chemistry}_canonical.npz", source, [], uncertainty=uncertainty, **_currents(values)
        )
    for chemistry, kit, context, name in _MODIFIED:
        text = (root / f"src/builtin_models/{kit}_{context}_6mer_template_model.inl").read_text()
        rows = re.findall(r"\t\t(.*?),? // ([ACGMT]+)", text)
        values = _in_code_order([[kmer, *numbers.split(",")] for numbers, kmer in rows])
        kmers = all_kmers(5, 6)
        parents = kmer_index(parent_codes([get_modification(name, "dna")])[kmers], 4)
        copied = abs(values[:, 0] - levels[chemistry][parents]) < _FILLER_PA
        modified = is_modified(kmers)
        measured = ~(copied & modified)
        source = f"nanopolish 0.14.0 {chemistry} {context}"
        stated = (
            {"uncertainty": np.where(modified, _DAM_ERROR_PA, np.nan)} if context == "dam" else {}
        )
        _save(
            f"{chemistry}_{context}.npz",
            source,
            [name],
            measured=measured,
            **stated,
            **_currents(values),
        )


def pack_uncalled4(root: Path) -> None:
    models = root / "src/uncalled4/models"
    with np.load(models / "dna_r10.4.1_400bps_9mer.npz") as table:
        mean, sd = float(table["_pa_mean"]), float(table["_pa_stdv"])
        _save(
            "r10.4.1_canonical.npz",
            "uncalled4 4.1.0 dna_r10.4.1_400bps_9mer",
            [],
            level=table["current.mean"] * sd + mean,
            spread=np.float16(table["current.stdv"] * sd),
            uncertainty=np.float16(table["current.stdv"] * sd / np.sqrt(table["count"])),
            noise_mean=np.float16(table["current_sd.mean"] * sd),
            noise_sd=np.float16(table["current_sd.stdv"] * sd),
        )
    with np.load(models / "rna004_130bps_9mer.npz") as table:
        # This source runs 3' to 5' and has nothing but normalised levels: see data/ORIGIN.md.
        level = table["current.mean"].reshape((4,) * 9).T.ravel() * 15.5 + 83.6
        _save(
            "rna004_canonical.npz",
            "uncalled4 4.1.0 rna004_130bps_9mer",
            [],
            level=level,
            spread=3.0,
            uncertainty=0.1,
            noise_mean=np.float16(2.9 * level / 83.6),
            noise_sd=1.2,
        )


def pack_tombo(root: Path) -> None:
    """Add tombo's shifts to the bundled unmodified levels, and save the result."""
    for name, modification, modified_stem, standard_stem in _TOMBO:
        chemistry = get_chemistry(name)
        table = replace(
            canonical_table(chemistry),
            modifications=(get_modification(modification, chemistry.molecule),),
        )
        kmers, shift = _tombo_shifts(root, modified_stem, standard_stem, table)
        level = table.canonical.level[table.parent_index(all_kmers(5, table.k))]
        measured = ~is_modified(all_kmers(5, table.k))
        level[kmer_index(kmers, 5)] += shift
        measured[kmer_index(kmers, 5)] = True
        _save(
            f"noisy_{name}_{modification}.npz",
            f"tombo 1.5.1 {modified_stem}",
            [modification],
            level=np.float32(level),
            measured=measured,
            uncertainty=_TOMBO_ERROR_PA,
            **dict.fromkeys(("spread", "noise_mean", "noise_sd"), np.nan),
        )


def _tombo_shifts(
    root: Path, modified_stem: str, standard_stem: str, table: KmerTable
) -> tuple[Codes, Floats]:
    standard, rows = (_read_tombo(root, stem) for stem in (standard_stem, modified_stem))
    normalised = np.sort(standard, order="kmer")["mean"]
    kmers = np.array([encode(kmer.decode()) for kmer in rows["kmer"]])
    # A k-mer that has the base twice was measured as a mixture of its modified forms.
    is_base = kmers == BASES.index(table.modifications[0].parent)
    once = is_base.sum(axis=1) == 1
    parents, is_base = kmer_index(kmers[once], 4), is_base[once]
    levels = table.canonical.level
    shift = np.polyfit(normalised, levels, 1)[0] * (rows["mean"][once] - normalised[parents])
    # tombo's modified levels are compressed towards the mean, unlike better tables'. Undo that.
    centred = levels[parents] - levels.mean()
    compression = np.linalg.lstsq(np.column_stack([centred, is_base]), shift)[0][0]
    return np.where(is_base, np.uint8(4), kmers[once]), shift - compression * centred


def _read_tombo(root: Path, stem: str) -> Any:
    with h5py.File(root / f"tombo.{stem}.model") as file:
        return file["model"][:]


if __name__ == "__main__":
    pack_nanopolish(Path(sys.argv[1]))
    pack_uncalled4(Path(sys.argv[2]))
    pack_tombo(Path(sys.argv[3]))
