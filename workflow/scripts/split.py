"""Cut the reference into parts with about equally many reads."""

import tempfile
from itertools import pairwise
from pathlib import Path

import numpy as np
from script import run

from modcall.errors import ModcallError
from modcall.reads.alignments import Alignments
from modcall.reads.reference import Reference
from modcall.reads.regions import Region


def split(fasta: Path, parts: int, threads: int, folder: Path, bams: list[Path]) -> None:
    """Write each part's `--region` options to a file in `folder` that is named by its number.

    The file `first-base` has a region of one base.
    """
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as scratch, Reference(fasta) as reference:
        alignments = Alignments(bams, reference, (), Path(scratch), threads, range(len(bams)))
        places = [
            np.unique(rows["contig_number"].astype(np.int64) << 32 | rows["start"])
            for rows in alignments.rows.blocks()
        ]
    starts = np.unique(np.concatenate([np.zeros(0, np.int64), *places]))
    if len(starts) < parts:
        raise ModcallError(f"{bams[0]} has too few reads for {parts} parts; lower `parts`")
    used = [
        n for n in np.unique(starts >> 32).tolist() if alignments.contigs[n] in reference.lengths
    ]
    inner = (divmod(int(starts[len(starts) * part // parts]), 2**32) for part in range(1, parts))
    cuts = [(0, 0), *inner, (len(alignments.contigs), 0)]
    for part, ((first, start), (last, end)) in enumerate(pairwise(cuts)):
        regions = (
            Region(name, start * (number == first), end if number == last else length)
            for number, name in ((n, alignments.contigs[n]) for n in used if first <= n <= last)
            for length in [reference.lengths[name]]
        )
        options = (f"--region={region}\n" for region in regions if region.start < region.end)
        (folder / str(part)).write_text("".join(options))
    (folder / "first-base").write_text(f"--region={Region(next(iter(reference.lengths)), 0, 1)}\n")


if __name__ == "__main__":
    run(split)
