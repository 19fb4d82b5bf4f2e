"""Every measured table of a modification that the predictor is developed and tested on."""

import tempfile
from collections import Counter, defaultdict
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pysam

import modcall
from modcall.chemistry.bases import encode
from modcall.chemistry.modifications import Modification, get_modification
from modcall.chemistry.motifs import parse_motif
from modcall.chemistry.pores import Chemistry, get_chemistry
from modcall.evaluation.experiments.sources import read_modified, read_xna
from modcall.predict.shifts import shifts_at
from modcall.tables.bundled import bundled_measurements, canonical_table, noisy_measurements
from modcall.tables.measurements import is_modified, measured_shifts
from modcall.tables.reading import read_measurements
from modcall.tables.table import kmer_index

DNA, RNA = get_chemistry("r9.4"), get_chemistry("rna002")

LEARNED = (
    ("m6A", "rna001_curlcake_m6a", "m6a", "unmod", "A"),
    ("m7G", "rna002_eligos_m7g", "m7g", "unmod", "G"),
    ("pseudouridine", "rna004_ecoli_trna", "wt", "trub", "GTTCGA:2"),
    ("5mC", "r10_5khz_zymo", "native", None, "CCWGG:1"),
)
"""The modification, its folder, sample and control, and its motif."""
LEARNED_WITHIN_PA, OFTEN_SEEN = 1.5, 10
"""A row of a learned table owes too much to the prior unless it is this sure or this often seen."""

RIBOSE, METHYL_RIBOSE = "OP(=O)(O)OCC1OC({})C(O)C1", "OP(=O)(O)OCC1OC({})C(OC)C1"
YEAST = {
    "Pseudouridine": "pseudouridine",
    "2’-O-Methyladenosine": "Am=" + METHYL_RIBOSE.format("N3C=NC2=C(N)N=CN=C23"),
    "2’-O-Methylcytidine": "Cm=" + METHYL_RIBOSE.format("N2C(=O)N=C(N)C=C2"),
    "2’-O-Methylguanosine": "Gm=" + METHYL_RIBOSE.format("N2C=NC3=C2N=C(N)NC3=O"),
    "2’-O-Methyluridine": "Um=" + METHYL_RIBOSE.format("N2C(=O)NC(=O)C=C2"),
    "N4-Acetylcytidine": "ac4C=" + RIBOSE.format("N2C(=O)N=C(NC(C)=O)C=C2"),
    "N1-Methyladenosine": "m1A=" + RIBOSE.format("N3C=NC2=C(N)[N+](C)=CN=C23"),
    "N3-Methyluridine": "m3U=" + RIBOSE.format("N2C(=O)N(C)C(=O)C=C2"),
}
"""Those with at least nine usable 5-mers."""
YEAST_LEAST_PERCENT = 75


@dataclass(frozen=True)
class Measured:
    source: str
    chemistry: Chemistry
    modification: Modification
    kmers: np.ndarray
    shifts: np.ndarray


def all_measured(data: Path, yeast: Path) -> list[Measured]:
    bundled = [
        *bundled_measurements(DNA)[1:],
        *noisy_measurements(DNA),
        *noisy_measurements(RNA),
    ]
    paper = read_modified(
        data / "tables/r9.4_GSE124309_atgc_xtgc.model", RNA, get_modification("m6A", "rna")
    )
    return [
        *(of_source(source, source.source) for source in bundled),
        read_brdu(data),
        *(of_source(source, "xenomorph") for source in read_xna(data / "tables/xna", DNA)),
        of_source(paper, "Ding et al."),
        *(learn_rows(data, *sample) for sample in LEARNED),
        *read_yeast(yeast),
    ]


def of_source(source, name):
    rows = measured_shifts(canonical_table(source.chemistry), source.modifications, [source])
    return Measured(name, source.chemistry, source.modifications[0], rows.kmers, rows.level)


def read_brdu(data):
    """In DNAscent's table, T stands for BrdU."""
    rows = read_measurements(data / "tables/dnascent_r9.4_brdu.model", DNA, [])
    shifts = rows.level - canonical_table(DNA).canonical.level[kmer_index(rows.kmers, 4)]
    kmers = np.where(rows.kmers == 3, np.uint8(4), rows.kmers)
    return Measured("DNAscent", DNA, get_modification("BrdU", "dna"), kmers, shifts)


def learn_rows(data, name, folder, sample, control, motif):
    """The well-known rows of the table that `learn` gets from a modified sample."""
    folder = data / folder
    inputs = {"reads": folder / f"{sample}.pod5", "bam": folder / f"{sample}.bam"}
    with tempfile.TemporaryDirectory() as scratch:
        if control:
            inputs |= {"control_reads": folder / f"{control}.pod5", "motifs": motif}
            inputs |= {"control_bam": folder / f"{control}.bam"}
        else:  # only some species of this community methylate the motif
            truth = (folder / f"{sample}.truth.bed").read_text().splitlines(keepends=True)
            inputs["sites"] = Path(scratch, "sites.bed")
            inputs["sites"].write_text("".join(row for row in truth if row.split()[3] == "m"))
        reference = folder / "reference.fa"
        study = modcall.learn(**inputs, reference=reference, mods=name, modified=True, de_novo=True)
    table, seen, windows = study.table, study.learned[name].seen, []
    for record in pysam.FastxFile(str(folder / "reference.fa")):
        bases = encode(record.sequence).copy()
        bases[parse_motif(motif).find(bases)] = 4
        windows.append(np.lib.stride_tricks.sliding_window_view(bases, table.k))
    kmers = np.unique(np.vstack(windows), axis=0)
    kmers = kmers[is_modified(kmers) & (kmers <= 4).all(axis=1)]
    is_seen = np.isin(kmer_index(kmers, 5), kmer_index(seen.kmers[seen.count >= OFTEN_SEEN], 5))
    kmers = kmers[is_seen | (table.lookup(kmers).uncertainty < LEARNED_WITHIN_PA)]
    source = f"learned from {folder.name}"
    return Measured(source, table.chemistry, table.modifications[0], kmers, shifts_at(table, kmers))


def read_yeast(root):
    """Bailey et al. trained the 5-mers at each rRNA site twice: `b` is native, `a` is in vitro.

    `c` is an unmodified base that they relabelled to make a 5-mer unique.
    """
    trained = read_signalalign(root / "testing/yeast_rrna_ivt_wt_trained_071521.model")
    untrained = read_signalalign(root / "training/small_5mer/rna_r94_5mer_ACGTabc.model")
    fasta = pysam.FastxFile(str(root / "training/reference/yeast_25S_18S.fa"))
    plain = {record.name: record.sequence for record in fasta}
    labelled = {contig: list(sequence) for contig, sequence in plain.items()}
    labels = root / "training/small_5mer/yeast_18S_25S_modified.positions"
    for contig, position, _, _, letter in pd.read_csv(labels, sep="\t", header=None).values:
        labelled[contig][position] = letter
    fivemers = {
        contig: ["".join(letters[start : start + 5]) for start in range(len(letters) - 4)]
        for contig, letters in labelled.items()
    }
    counts = Counter(kmer for kmers in fivemers.values() for kmer in kmers)

    rows = defaultdict(list)
    sites = pd.read_csv(root / "training/reference/mod_file.csv")
    for site in sites[sites["percent"] >= YEAST_LEAST_PERCENT].itertuples():
        for start in range(site.pos - 5, site.pos):
            native = fivemers[site.contig][start]
            in_vitro = native.replace("b", "a")
            is_trained = all(trained[kmer] != untrained[kmer] for kmer in (native, in_vitro))
            if is_trained and native.count("b") == counts[native] == 1:
                kmer = encode(plain[site.contig][start : start + 5]).copy()
                kmer[native.index("b")] = 4
                rows[site.mod].append((kmer, trained[native] - trained[in_vitro]))
    for name, spec in YEAST.items():
        kmers, shifts = map(np.array, zip(*rows[name], strict=True))
        yield Measured("yeast rRNA", RNA, get_modification(spec, "rna"), kmers, shifts)


def read_signalalign(path):
    """Levels by 5-mer, turned to run 5' to 3'. Its letters differ only in case."""
    header, _, numbers = path.read_text().splitlines()[:3]
    kmers = ("".join(reversed(kmer)) for kmer in product(header.split()[2], repeat=5))
    return dict(zip(kmers, map(float, numbers.split()[::5]), strict=True))
