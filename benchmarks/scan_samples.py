"""Samples for `benchmarks/scanning.py`: a bacterial community, and mRNA with a knockout."""

import json
import re
from dataclasses import replace

import numpy as np
import pysam

from modcall.chemistry.motifs import IUPAC
from modcall.chemistry.pores import get_chemistry
from modcall.predict.choice import starting_table
from modcall.simulation.run import simulate
from modcall.simulation.settings import Settings
from modcall.tables.bundled import canonical_table

COMPLEMENT = str.maketrans("ACGTRYSWKMBDHVN", "TGCAYRSWMKVHDBN")


def simulated_reads(folder, mods, chemistry="r9.4", **settings):
    table = starting_table(get_chemistry(chemistry), mods, None, False)
    # Tables differ in their unmodified levels too, but all genomes pass through one pore.
    table = replace(table, canonical=canonical_table(table.chemistry).canonical)
    simulate(table, folder, Settings(**settings, signal_format="pod5"), force=True)
    return folder


def reverse_complement(pattern):
    return pattern.translate(COMPLEMENT)[::-1]


def random_motifs(rng, kind):
    """The two strands of a type I site, or a palindrome and a one-stranded (type III) site."""

    def word(size):
        return "".join(rng.choice(list("ACGT"), size))

    while True:
        if kind == "bipartite":
            site = word(3) + "N" * rng.integers(5, 8) + word(rng.integers(3, 5))
            patterns, bases = [site, reverse_complement(site)], "AA"
        else:
            half, middle = word(rng.integers(2, 4)), rng.choice(["", "", "W", "N"])
            patterns = [half + middle + reverse_complement(half), word(rng.integers(5, 7))]
            bases = rng.choice(["CA", "AA"])
        halves = [pattern.split("NN")[0] for pattern in patterns]
        places = [
            [at for at, letter in enumerate(half) if letter == base]
            for half, base in zip(halves, bases, strict=True)
        ]
        if all(places) and patterns[0] != patterns[1]:
            return [f"{p}:{rng.choice(at)}" for p, at in zip(patterns, places, strict=True)]


def random_contig(rng, size, motifs):
    """Each motif is planted once in 3 kb, so that a small genome has 30 or more sites."""
    letters = rng.choice(list("ACGT"), size)
    for motif in motifs:
        pattern = motif.split(":")[0]
        for start in rng.integers(0, size - 20, size // 3000):
            letters[start : start + len(pattern)] = [rng.choice(list(IUPAC[c])) for c in pattern]
    return "".join(letters)


def human_like(size, seed):
    """Random sequence with a human genome's 1% of CpGs."""
    rng = np.random.default_rng(seed)
    return re.sub(
        "CG", lambda _: "CG" if rng.random() < 0.16 else "TG", random_contig(rng, size, ())
    )


def community_reads(folder, seed, genomes=20, size=90_000, depths=(3, 50)):
    """R9.4 genomes, each with two motifs and a plasmid of 10 kb. Returns each genome's motifs."""
    if not (folder / "motifs.json").exists():
        rng, motifs = np.random.default_rng(seed), {}
        folder.mkdir(parents=True, exist_ok=True)
        for number, depth in enumerate(rng.permutation(np.geomspace(*depths, genomes))):
            name = f"g{number}"
            own = motifs[name] = random_motifs(rng, "short" if number % 3 else "bipartite")
            (folder / f"{name}.fa").write_text(
                f">{name}\n{random_contig(rng, size, own)}\n"
                f">{name}_plasmid\n{random_contig(rng, 10_000, own)}\n"
            )
            bases = {motif[int(motif.split(":")[1])] for motif in own}
            simulated_reads(
                folder / name,
                [{"A": "6mA", "C": "5mC"}[base] for base in sorted(bases)],
                reference=folder / f"{name}.fa",
                motifs=own,
                share=0.95,
                length=4000,
                count=int(depth * (size + 10_000) / 4000),
                seed=100 * seed + number,
                run_seed=seed,
            )
        (folder / "ref.fa").write_text("".join((folder / f"{n}.fa").read_text() for n in motifs))
        pysam.merge(
            "-f", str(folder / "reads.bam"), *(str(folder / n / "reads.bam") for n in motifs)
        )
        (folder / "motifs.json").write_text(json.dumps(motifs))
    motifs = json.loads((folder / "motifs.json").read_text())
    reads = [folder / name / "pod5" for name in motifs]
    return {"reads": reads, "bam": folder / "reads.bam", "reference": folder / "ref.fa"}, motifs


def knockout_pair(folder, seed, chemistry="rna002", fraction=0.2):
    """Two runs of eight transcripts, 200 deep. One has m6A of 3 SD at 30% of the DRACH sites."""
    if not (folder / "control").exists():
        rng = np.random.default_rng(seed)
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "ref.fa").write_text(
            "".join(f">t{n}\n{random_contig(rng, 1000, ())}\n" for n in range(8))
        )
        settings = {"reference": folder / "ref.fa", "motifs": ["DRACH:2"], "effect": 3}
        settings |= {"count": 1600, "length": 20_000, "chemistry": chemistry}
        sites = {"pattern": "sites", "share": 0.3, "site_fraction": (fraction, fraction)}
        simulated_reads(folder / "sample", ["m6A"], **settings, **sites, seed=seed)
        simulated_reads(folder / "control", ["m6A"], **settings, share=0, seed=seed + 5000)
    return {"reads": folder / "sample/pod5", "control_reads": folder / "control/pod5"}


def planted_pair(folder, seed, files, fraction=1.0):
    """Half of some real unmodified RNA002 reads with m6A planted at sites, and the other half."""
    if not (folder / "sample").exists():
        folder.mkdir(parents=True, exist_ok=True)
        with pysam.AlignmentFile(files["bam"]) as bam:
            ids = np.random.default_rng(seed).permutation(sorted({r.query_name for r in bam}))
        (folder / "sample.txt").write_text("\n".join(ids[::2]))
        (folder / "control.txt").write_text("\n".join(ids[1::2]))
        simulated_reads(
            *(folder / "sample", ["m6A"], "rna002"),
            **{"onto": files["reads"], "bam": files["bam"], "reference": files["reference"]},
            **{"pattern": "sites", "share": 0.3, "site_fraction": (fraction, fraction)},
            read_list=folder / "sample.txt",
            motifs=["DRACH:2"],
            effect=3,
            seed=seed,
        )
    return {
        "reads": folder / "sample/pod5",
        "bam": folder / "sample/reads.bam",
        "reference": files["reference"],
        "control_reads": files["reads"],
        "control_bam": files["bam"],
        "control_read_list": folder / "control.txt",
    }
