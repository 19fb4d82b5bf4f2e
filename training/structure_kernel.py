"""Fit the constants of the kernel over structures, which `predict/descriptors.py` holds.

The evidence is the effect, at four positions of an R9.4 k-mer, of A, C, G, T and xenomorph's ten
unnatural bases. No natural modification is used.

    python training/structure_kernel.py DATA
"""

import sys
from pathlib import Path

import numpy as np
from scipy.optimize import minimize
from scipy.stats import multivariate_normal

from modcall.chemistry.bases import BASES
from modcall.chemistry.modifications import CANONICAL_SMILES
from modcall.chemistry.pores import get_chemistry
from modcall.evaluation.experiments.sources import XNA_CHEMISTRY, read_xna
from modcall.predict.descriptors import coordinates, kernel
from modcall.predict.kernel import window_levels
from modcall.tables.bundled import canonical_table
from modcall.tables.measurements import measured_shifts

XNA_ERROR_PA = 1.0


def read_effects(folder: Path) -> tuple[np.ndarray, np.ndarray]:
    """Each base's description, and its mean level at each position."""
    table = canonical_table(get_chemistry(XNA_CHEMISTRY))
    positions = table.chemistry.centre + np.arange(-1, 3)
    canonical = np.column_stack([window_levels(table.canonical.level, (p, 1)) for p in positions])
    structures, effects = list(CANONICAL_SMILES["dna"]), list(canonical)
    for source in read_xna(folder, table.chemistry):
        (base,) = source.modifications
        rows = measured_shifts(table, [base], [source])
        shifts = [rows.level[rows.kmers[:, position] == 4].mean() for position in positions]
        structures.append(base.smiles)
        effects.append(canonical[BASES.index(base.parent)] + shifts)
    return np.array([coordinates(smiles) for smiles in structures]), effects - canonical.mean(
        axis=0
    )


def main() -> None:
    descriptions, effects = read_effects(Path(sys.argv[1], "tables/xna"))
    count = len(effects)
    errors = np.diag(XNA_ERROR_PA**2 * (np.arange(count) >= 4))
    expected = np.append(np.log(0.4 / descriptions.std(axis=0)), -4)

    def cost(logs: np.ndarray) -> float:
        constants, amplitudes = np.split(np.exp(logs), [len(expected)])
        shape = kernel(descriptions, descriptions, constants[:-1]) + constants[-1] * np.eye(count)
        likelihood = sum(
            multivariate_normal.logpdf(effect, cov=amplitude**2 * shape + errors)
            for effect, amplitude in zip(effects.T, amplitudes, strict=True)
        )
        return np.sum((np.log(constants) - expected) ** 2) / 2 - likelihood

    best = minimize(cost, np.append(expected, np.log(effects.std(axis=0))), method="L-BFGS-B")
    *scales, unexplained = np.exp(best.x[: len(expected)])
    print(f"SCALES = {np.round(scales, 2).tolist()}\nUNEXPLAINED = {unexplained:.2f}")


if __name__ == "__main__":
    main()
