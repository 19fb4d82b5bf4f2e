"""Learning the bundled shifts again, from the real reads that `tables/data/ORIGIN.md` names.

python -m modcall.learning.bundling {rna002_m6A | r10.4.1_5mC} DATA_FOLDER
"""

import logging
import sys
from pathlib import Path
from typing import Any

import numpy as np

from modcall.learning.run import learn
from modcall.reads.reference import Reference
from modcall.tables.bundled import DATA
from modcall.tables.table import Floats, all_kmers

Shifts = tuple[Floats, Floats, str]
"""The levels and uncertainties, window after window, and what they were learned from."""


def m6a_on_rna002(data: Path, **only: Any) -> Shifts:
    """There is no control: it would correct levels that the bundled table does not keep.

    A shift's uncertainty combines 1.5 pA for each m6A in the k-mer with half of the shift. Of six
    such rules, this had the least log loss at DRACH on held-out constructs.
    """
    folder = data / "rna001_curlcake_m6a"
    table = learn(
        **only,
        reads=folder / "m6a.pod5",
        bam=folder / "m6a.bam",
        reference=folder / "reference.fa",
        mods="m6A",
        motifs="A",
        modified=True,
        de_novo=True,
    ).table
    (window,) = table.shifts
    count = (all_kmers(5, window.width) == 4).sum(axis=1)
    source = "the curlcakes of Liu et al. 2019 (RNA001), with m6A at every A"
    uncertainty = np.hypot(1.5 * np.sqrt(count), window.level / 2)
    return window.level, uncertainty, f"{source}: {table.provenance['sample']}"


def five_mc_on_r10(data: Path) -> Shifts:
    """From human CpGs, and then from bacterial dcm sites.

    Only the first half of the human contigs is used, so that the second can test the table.
    """
    human, bacteria = data / "r10_5khz_hg002_chr22", data / "r10_5khz_zymo"
    with Reference(human / "ref.fa") as reference:
        contigs = np.array_split(list(reference.lengths), 2)[0].tolist()
    first = learn(
        reads=human / "native.pod5",
        bam=human / "native.bam",
        reference=human / "ref.fa",
        regions=contigs,
        mods="5mC",
        motifs="CG",
    ).table
    second = learn(
        reads=bacteria / "native.pod5",
        bam=bacteria / "native.bam",
        reference=bacteria / "reference.fa",
        model=first,
        motifs="CCWGG:1",
    ).table
    level, uncertainty = np.hstack([[one.level, one.uncertainty] for one in second.shifts])
    record = (
        f"native HG002 at CG ({first.provenance['sample']}) and "
        f"native bacteria at CCWGG ({second.provenance['sample']}), without labels"
    )
    return level, uncertainty, record


def rewrite(name: str, data: Path) -> None:
    """The file is deleted first, so that learning does not start from it."""
    learn_shifts = {"rna002_m6A": m6a_on_rna002, "r10.4.1_5mC": five_mc_on_r10}[name]
    (path := DATA / f"learned_{name}.npz").unlink(missing_ok=True)
    level, uncertainty, record = learn_shifts(data)
    np.savez_compressed(path, shifts=np.array([level, uncertainty], np.float32), record=record)


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    rewrite(sys.argv[1], Path(sys.argv[2]))
