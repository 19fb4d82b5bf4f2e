"""Learn the bundled RNA002 m6A shifts from the curlcakes, and rewrite their file.

MODCALL_DATA=... python benchmarks/learn_m6a.py
"""

import numpy as np
from drawn_reads import files

import modcall
from modcall.tables.bundled import DATA
from modcall.tables.table import all_kmers

UNCERTAINTY = 1.5, 0.5
"""Of a shift: this many pA for each m6A in the k-mer, and this fraction of the shift. Of six such
rules it had the least log loss at DRACH, on held-out constructs against another run's reads."""


def learn_shifts(**only):
    """The levels and uncertainties, and what they were learned from.

    There is no control: the context model was trained on the unmodified curlcakes, and a control
    would correct levels that the bundled table does not keep.
    """
    table = modcall.learn(
        **files("m6a"), **only, mods="m6A", motifs="A", modified=True, de_novo=True, threads=1
    ).table
    (window,) = table.shifts
    count = (all_kmers(5, window.width) == 4).sum(axis=1)
    uncertainty = np.hypot(UNCERTAINTY[0] * np.sqrt(count), UNCERTAINTY[1] * window.level)
    return window.level, uncertainty, table.provenance["sample"]


def main():
    level, uncertainty, sample = learn_shifts()
    np.savez_compressed(
        DATA / "learned_rna002_m6A.npz",
        shifts=np.float32([[level, uncertainty]]),
        record=f"the curlcakes of Liu et al. 2019 (RNA001), with m6A at every A: {sample}",
    )


if __name__ == "__main__":
    main()
