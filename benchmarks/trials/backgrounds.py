"""The real runs that trials are made of, and the backgrounds that modifications are planted in."""

import os
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import pysam

from modcall.chemistry.pores import get_chemistry
from modcall.reads.reference import Reference
from modcall.reads.regions import Intervals
from modcall.simulation.results import write_reference

_ECOLI = "../ecoli_k12.fa"
_MARGIN = 50
"""Bases of reference that are kept on either side of a covered stretch."""


@dataclass(frozen=True)
class Run:
    """Real reads. `signal` is relative to MODCALL_DATA, and `reference` to the signal's folder."""

    signal: str
    reference: str
    half: int | None = None
    """Only the reads of the first (0) or second (1) half of the reference's contigs."""

    @property
    def reads(self):
        return Path(os.environ.get("MODCALL_DATA", "data")).resolve() / self.signal

    @property
    def bam(self):
        return self.reads.with_suffix(".bam")

    @property
    def fasta(self):
        return (self.reads.parent / self.reference).resolve()

    def alignments(self, supplementary=False):
        unwanted = pysam.FUNMAP | pysam.FSECONDARY | (0 if supplementary else pysam.FSUPPLEMENTARY)
        with pysam.AlignmentFile(self.bam) as bam:
            records = [record for record in bam if not record.flag & unwanted]
        if self.half is None:
            return records
        with Reference(self.fasta) as reference:
            contigs = np.array_split(list(reference.lengths), 2)[self.half]
        return [record for record in records if record.reference_name in contigs]


RUNS = {
    "pcr": Run("r9_ecoli_controls/pcr.pod5", _ECOLI),
    "sssi": Run("r9_ecoli_controls/sssi.pod5", _ECOLI),
    "amplified": Run("r94_ecoli/amplified.pod5", _ECOLI),
    "ecoli": Run("r94_ecoli/native.pod5", _ECOLI),
    "na12878": Run("r94_na12878/na12878.pod5", "ref.fa"),
    "can": Run("r10_human_controls/can.pod5", "ref.fa.gz"),
    "mod": Run("r10_human_controls/mod.pod5", "ref.fa.gz"),
    "wga": Run("r10_human_wga/wga.blow5", "reference.fa"),
    "hg002": Run("r10_5khz_hg002_chr22/native.pod5", "ref.fa"),
    "hg002-a": Run("r10_5khz_hg002_chr22/native.pod5", "ref.fa", half=0),
    "hg002-b": Run("r10_5khz_hg002_chr22/native.pod5", "ref.fa", half=1),
    "23s-ivt": Run("rna002_ecoli_23s/ivt.pod5", "ref.fa"),
    "23s": Run("rna002_ecoli_23s/native.pod5", "ref.fa"),
    "curlcake": Run("rna001_curlcake_m6a/unmod.pod5", "reference.fa"),
    "curlcake-m6a": Run("rna001_curlcake_m6a/m6a.pod5", "reference.fa"),
    "eligos": Run("rna002_eligos_m7g/unmod.pod5", "reference.fa"),
    "rice": Run("rna002_rice_ivt/unmod.pod5", "ref.fa"),
    "actb": Run("rna001_hek293_actb/native.pod5", "ref.fa"),
    "betagal": Run("rna004_betagal/ivt.pod5", "reference.fa"),
    "trna": Run("rna004_ecoli_trna/wt.pod5", "reference.fa"),
    "trna-trub": Run("rna004_ecoli_trna/trub.pod5", "reference.fa"),
}


@dataclass(frozen=True)
class Background:
    """A run of the same name, or simulated reads. The sizes are rough, and only guide the draw."""

    name: str
    chemistry: str
    positions: int = 0
    """How many the reads cover, counting each strand."""
    depth: int = 0
    is_sealed: bool = False
    """Nothing may be fitted or tuned on it."""
    has_cpg_methylation: bool = False
    has_contigs: bool = True
    """Whether its reads lie on several contigs, or on separate stretches of one."""

    @property
    def is_simulated(self):
        return self.name not in RUNS

    @property
    def molecule(self):
        return get_chemistry(self.chemistry).molecule


BACKGROUNDS = {
    background.name: background
    for background in (
        Background("pcr", "r9", 63_000, 1),
        Background("amplified", "r9.4", 69_000, 9, has_contigs=False),
        Background("na12878", "r9.4", 150_000, 1, True, True, has_contigs=False),
        Background("can", "r10.4.1", 26_000, 3, is_sealed=True, has_contigs=False),
        Background("wga", "r10.4.1", 122_000, 1),
        Background("hg002-a", "r10.4.1", 27_000, 1, has_cpg_methylation=True),
        Background("hg002-b", "r10.4.1", 27_000, 1, is_sealed=True, has_cpg_methylation=True),
        Background("23s-ivt", "rna002", 1_900, 57, has_contigs=False),
        Background("curlcake", "rna002", 9_600, 12),
        Background("eligos", "rna002", 2_600, 45, is_sealed=True),
        Background("rice", "rna002", 62_000, 1),
        Background("betagal", "rna004", 1_200, 11, has_contigs=False),
        *(
            Background(f"simulated-{name}", name)
            for name in ("r9.4", "r10.4.1", "rna002", "rna004")
        ),
    )
}


@cache
def read_ids(name):
    return sorted({record.query_name for record in RUNS[name].alignments()})


def compact(name, home):
    """A folder with the run's primary alignments, on a reference of only the stretches they cover.

    A trial can then copy and edit the reference at no cost, though the run's may be a chromosome.
    """
    folder = home / name
    if not folder.exists():
        home.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=home) as scratch:
            (made := Path(scratch) / name).mkdir()
            _write_compact(RUNS[name], made)
            with suppress(OSError):  # another process has just made the same folder
                made.rename(folder)
    return folder


def _write_compact(run, folder):
    records, contigs, moved = run.alignments(), {}, []
    with Reference(run.fasta) as reference:
        for contig in dict.fromkeys(record.reference_name for record in records):
            own = [record for record in records if record.reference_name == contig]
            spans = [(max(r.reference_start - _MARGIN, 0), r.reference_end + _MARGIN) for r in own]
            covered = Intervals.union(*np.array(spans, np.uint32).T)
            for start, end in zip(covered.starts.tolist(), covered.ends.tolist(), strict=True):
                contigs[name := f"{contig}_{start}"] = reference.fetch(contig, start, end)
                moved += [
                    r.to_dict() | {"ref_name": name, "ref_pos": str(r.reference_start - start + 1)}
                    for r in own
                    if start <= r.reference_start < end
                ]
    write_reference(folder / "reference.fa", contigs)
    header = pysam.AlignmentHeader.from_references(list(contigs), list(map(len, contigs.values())))
    with pysam.AlignmentFile(folder / "reads.bam", "wb", header=header) as bam:
        for fields in moved:
            # The tags that place a split read in its parent's signal are all that is needed.
            tags = [tag for tag in fields["tags"] if tag[:2] in ("pi", "sp", "ns")]
            bam.write(pysam.AlignedSegment.from_dict(fields | {"tags": tags}, header))
