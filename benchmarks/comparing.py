"""What `call --sample-sheet`, `call --group-by` and `compare` find, and what they cost.

    python -m benchmarks.comparing [replicates] [peers] [real] [samples] [--sealed] [--processes N]

replicates  Three against three, simulated and planted, with and without true differences
peers       The same beside xPore and nanocompore, which must be on PATH
real        tRNAs with and without truB; with --sealed, M.SssI and PCR reads as two haplotypes
samples     96 samples against one of their total size

The default is replicates and real. Needs the real data in $MODCALL_DATA.
Nothing may be tuned on --sealed.
"""

import argparse
import json
import shutil
import subprocess
import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
import pandas as pd
import pysam

import modcall
from benchmarks.real_data import real_data
from benchmarks.scaling import CPG, Bench, job_options
from benchmarks.trials.backgrounds import RUNS, read_ids
from modcall.alignment.run import write_alignments
from modcall.chemistry.pores import get_chemistry
from modcall.predict.choice import starting_table
from modcall.simulation.placement import Placement
from modcall.simulation.run import simulate
from modcall.simulation.settings import Settings

NAMES = ("a1", "a2", "a3", "b1", "b2", "b3")
DISPERSION = 0.02
"""A replicate's fraction varies by 7 points at 50%."""
FIRST_SEALED_SEED = 1_000_000
LONGEST = 100_000
"""No contig has more bases."""


class Design(NamedTuple):
    chemistry: str
    mod: str
    motif: str
    background: str | None = None
    """The real run that is dealt into six samples. Without one, the reads are simulated."""
    genome: int = 3000
    reads: int = 120
    is_one_run: bool = False
    """Otherwise each sample has k-mer errors of its own, as large as real runs have."""

    def __str__(self):
        return f"planted in {self.background}" if self.background else f"simulated {self.chemistry}"


SIMULATED_RNA = Design("rna002", "m6A", "DRACH:2", genome=6000, reads=300)
SIMULATED = (Design("r9.4", "5mC", "CG:0"), Design("r10.4.1", "5mC", "CG:0"), SIMULATED_RNA)
PLANTED = {
    False: Design("rna002", "m6A", "DRACH:2", "23s-ivt"),
    True: Design("rna002", "m6A", "DRACH:2", "eligos"),
}


def condition_fractions(positions, seed, differing):
    """Each site's fraction in A and in B. A third are modified; some differ by 20 to 40 points."""
    draws = np.random.default_rng([seed, 0]).random((5, LONGEST))[:, positions]
    low = np.where(draws[0] < 1 / 3, 0.6 * draws[1], 0)
    step = np.where(draws[2] < differing, 0.2 + 0.2 * draws[3], 0)
    return low + step * (draws[4] < 0.5), low + step * (draws[4] >= 0.5)


def make_samples(design, seed, differing, folder):
    """Six samples and their sheet."""
    table = starting_table(get_chemistry(design.chemistry), [design.mod], None, False)
    reference, rows = None, ["sample,condition,reads,bam"]
    for number, name in enumerate(NAMES):
        own, random = 10 * seed + number, np.random.default_rng([seed, 1, number])
        mean = condition_fractions(np.arange(LONGEST), seed, differing)[number // 3]
        size = 1 / DISPERSION - 1
        fractions = random.beta(size * mean.clip(1e-6), size * (1 - mean)) * (mean > 0)

        def site_truth(placement, sites, fractions=fractions):
            return np.full(len(sites.positions), 4, np.uint8), fractions[sites.positions]

        run_seed = seed if design.is_one_run else own
        options = {"seed": own, "run_seed": run_seed, "pattern": "sites", "signal_format": "pod5"}
        if design.background:
            run, listed = RUNS[design.background], folder / f"{name}.txt"
            ids = np.random.default_rng(seed).permutation(read_ids(design.background))
            listed.write_text("\n".join(ids[number::6]))
            reference = run.fasta
            options |= {"onto": run.reads, "bam": run.bam, "read_list": listed}
        else:
            options |= {"count": design.reads, "length": 1000}
            options |= {} if reference else {"genome_size": design.genome}
        settings = Settings(reference=reference, motifs=[design.motif], **options)
        with patch.object(Placement, "site_truth", site_truth):
            simulate(table, folder / name, settings)
        reference = reference or folder / name / "reference.fa"
        rows.append(f"{name},{name[0]},{name}/pod5,{name}/reads.bam")
    (folder / "sheet.csv").write_text("\n".join(rows))
    return reference


def run_modcall(design, seed, differing, folder, reference):
    """The differences, with the true one of each site."""
    modcall.call(
        sample_sheet=folder / "sheet.csv",
        reference=reference,
        mods=design.mod,
        motifs=design.motif,
        threads=1,
        output=folder / "calls",
    )
    compared = modcall.compare(
        folder / "calls", between=("a", "b"), threads=1, output=folder / "out"
    )
    a, b = condition_fractions(compared.differences.position, seed, differing)
    return compared.differences.assign(truth=b - a)


def trial(design, seed, differing):
    with tempfile.TemporaryDirectory() as scratch:
        reference = make_samples(design, seed, differing, Path(scratch))
        return run_modcall(design, seed, differing, Path(scratch), reference)


def replicates(options, pool):
    designs, first = (*SIMULATED, PLANTED[options.sealed]), options.first_seed
    equal = [pool.submit(trial, designs[n % 4], first + n, 0) for n in range(options.trials)]
    unequal = [[pool.submit(trial, one, first + 100 + n, 0.2) for n in range(2)] for one in designs]
    found = [int((one.result().q_value <= 0.05).sum()) for one in equal]
    print(f"Equal conditions: no discovery in {found.count(0)} of {len(found)} trials; {found}")
    p = np.concatenate([one.result().p_value for one in equal] or [[1]])
    print(f"  of {len(p):,} p-values:", *(f"{np.mean(p <= x):.2%} ≤ {x};" for x in (0.05, 0.001)))
    for design, trials in zip(designs, unequal, strict=True):
        rows = pd.concat([one.result() for one in trials])
        is_found, is_true = rows.q_value <= 0.05, rows.truth != 0
        is_covered = (rows.low <= rows.truth) & (rows.truth <= rows.high)
        slope = (rows.difference * rows.truth).sum() / (rows.truth**2).sum()
        print(
            f"{design}, {rows.reads_a.median():.0f} reads a condition: "
            f"{(is_found & is_true).sum()} of {is_true.sum()} found, {(is_found & ~is_true).sum()} "
            f"false; intervals hold {is_covered[is_true].mean():.0%} of true differences, and "
            f"estimates are {slope:.2f} times the truth"
        )


def command(*words, cwd=None):
    done = subprocess.run([*map(str, words)], capture_output=True, cwd=cwd)
    if done.returncode:
        raise SystemExit(f"{words[0]} failed: {done.stderr.decode()[-2000:]}")


def export(folder, name, reference, **layout):
    inputs = {"reads": folder / name / "pod5", "bam": folder / name / "reads.bam"}
    output = folder / f"{name}.{'.'.join(layout)}.tsv"
    write_alignments(output, reference=reference, threads=1, **inputs, **layout)
    return output


def xpore(folder, reference):
    """Its p-values, by the middle of their 5-mer."""
    home, data = folder / "xpore", {"a": {}, "b": {}}
    sites = pd.read_csv(folder / "a1/sites.bed", sep="\t", header=None)[1].to_numpy()
    near = (sites[:, None] - np.arange(5)).ravel()
    for name in NAMES:
        events = export(folder, name, reference, signal_index=True)
        # It tests each position alone, so leaving out those far from any site only saves time.
        rows = pd.read_csv(events, sep="\t", dtype=str, keep_default_na=False)
        rows[rows.position.astype(int).isin(near)].to_csv(events, sep="\t", index=False)
        command("xpore", "dataprep", "--eventalign", events, "--out_dir", home / name)
        data[name[0]][name] = str(home / name)
    environment = Path(shutil.which("xpore")).resolve().parents[1]
    prior = next(environment.glob("lib/*/site-packages/xpore/*/RNA002_5mer_model.csv"))
    settings = {"data": data, "out": str(home), "prior": str(prior)}
    (home / "settings.yml").write_text(json.dumps(settings))
    command("xpore", "diffmod", "--config", home / "settings.yml")
    rows = pd.read_csv(home / "diffmod.table")
    return {"xPore": rows.set_index(["id", "position"]).filter(like="pval_").iloc[:, 0]}


def nanocompore(folder, reference):
    home, data = folder / "nanocompore", {"a": {}, "b": {}}
    for name in NAMES:
        events, database = export(folder, name, reference, samples=True), folder / f"{name}.db"
        files = "--ref", reference, "--input", events, "--output", database
        command("nanocompore", "eventalign_collapse", *files, cwd=folder)
        data[name[0]][name] = {"db": str(database)}
    settings = {"data": data, "depleted_condition": "a", "fasta": str(reference), "kit": "RNA002"}
    settings |= {"resquiggler": "eventalign", "outpath": str(home), "devices": {"cpu": 1}}
    (folder / "nanocompore.yml").write_text(json.dumps(settings))
    command("nanocompore", "run", folder / "nanocompore.yml", cwd=folder)
    rows = pd.read_csv(next(home.glob("*results.tsv")), sep="\t")
    rows = rows.assign(pos=rows.pos + 2).set_index(["ref_id", "pos"])
    return {f"nanocompore {name}": rows[name] for name in rows if name.endswith("pvalue")}


def found_at_five_percent(p_values, is_true):
    """The most true sites that any threshold finds while at most 5% of its sites are false."""
    order = np.argsort(p_values, kind="stable")
    true = (is_true & (p_values < 1))[order].cumsum()
    return int(true[true >= 0.95 * np.arange(1, len(true) + 1)].max(initial=0))


def peers(options, pool):
    """A peer is judged only at the candidate sites, by whichever nearby p-value serves it best."""
    design = SIMULATED_RNA._replace(genome=5000, reads=400, is_one_run=options.one_run)
    seed = options.first_seed + 200
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        reference = make_samples(design, seed, 0.4, folder)
        theirs = [pool.submit(peer, folder, reference) for peer in (xpore, nanocompore)]
        rows = pool.submit(run_modcall, design, seed, 0.4, folder, reference).result()
        theirs = {name: p for one in theirs for name, p in one.result().items()}
    is_true, is_found = (rows.truth != 0).to_numpy(), rows.q_value <= 0.05
    print(
        f"{design}, {rows.reads_a.median():.0f} reads a condition, {is_true.sum()} of {len(rows)} "
        "sites differ. Found at a true false discovery rate of 5%:\n"
        f"  modcall: {found_at_five_percent(rows.p_value.to_numpy(), is_true)} "
        f"(at q ≤ 0.05: {(is_found & is_true).sum()}, and {(is_found & ~is_true).sum()} false)"
    )
    for name, p in theirs.items():
        places = ([*zip(rows.contig, rows.position + step, strict=True)] for step in range(-2, 3))
        near = np.array([p.reindex(own).fillna(1) for own in places])
        counts = [found_at_five_percent(own, is_true) for own in (*near, near.min(axis=0))]
        print(f"  {name}: {max(counts)}")


def real(options, pool):
    with tempfile.TemporaryDirectory() as scratch:
        pseudouridines(Path(scratch))
        if options.sealed:
            haplotypes(Path(scratch))


def write_bam(path, like, records):
    with pysam.AlignmentFile(like) as bam, pysam.AlignmentFile(path, "wb", template=bam) as copy:
        for record in records:
            copy.write(record)


def pseudouridines(folder):
    rows, wild_type = ["sample,condition,reads,bam"], RUNS["trna"]
    for condition, run in (("wt", wild_type), ("trub", RUNS["trna-trub"])):
        for half in range(2):
            name = f"{condition}{half}"
            write_bam(folder / f"{name}.bam", run.bam, run.alignments()[half::2])
            rows.append(f"{name},{condition},{run.reads},{name}.bam")
    (folder / "sheet.csv").write_text("\n".join(rows))
    truth = wild_type.reads.with_suffix(".truth.bed")
    known = pd.read_csv(truth, sep="\t", usecols=[0, 1], names=["contig", "position"])
    given = {"sample_sheet": folder / "sheet.csv", "reference": wild_type.fasta, "threads": 1}
    for title, sites in (("the three sites", {"sites": truth}), ("every U", {"motifs": "T"})):
        calls = modcall.call(mods="pseudouridine", output=folder / title, **given, **sites).folder
        found = modcall.compare(calls, between=("trub", "wt"), output=calls / "out").differences
        own = found.merge(known)
        print(
            f"wt against trub in halves, called at {title}: differences {own.difference.tolist()}, "
            f"q ≤ {own.q_value.max():.2g}; {(found.q_value <= 0.05).sum()} of {len(found)} differ"
        )


def haplotypes(folder):
    runs, records = (RUNS["mod"], RUNS["can"]), []
    for haplotype, run in enumerate(runs, 1):
        for record in run.alignments():
            record.set_tag("HP", haplotype)
            records.append(record)
    write_bam(folder / "both.bam", runs[0].bam, records)
    summary = modcall.call(
        reads=[run.reads for run in runs],
        bam=folder / "both.bam",
        reference=runs[0].fasta,
        motifs="CG",
        group_by="HP",
        output=folder / "haplotypes",
    )
    print(f"mod and can as haplotypes 1 and 2:\n{summary}")
    print(
        "  fractions:", [one.run["sample"]["5mC"]["fraction"] for one in summary.samples.values()]
    )


def samples(options, pool):
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(Path(scratch), Path(scratch), options.megabases, watches_disk=False)
        bench.call(CPG, bench.reads(CPG, 1))  # fills the caches
        folder = bench.reads(CPG, options.megabases, layers=96)
        rows = ["sample,condition,reads,bam"]
        with pysam.AlignmentFile(bam := folder / "reads.bam") as file:
            records = list(file)
        for number in range(96):
            write_bam(folder / f"{number}.bam", bam, records[number::96])
            rows.append(f"s{number},c{number % 2},reads.pod5,{number}.bam")
        (sheet := folder / "sheet.csv").write_text("\n".join(rows))
        one = bench.call(CPG, folder, threads=options.processes)
        call = "call", "--sample-sheet", sheet, *job_options(CPG, folder)
        many = bench.run(*call, threads=options.processes)
    print(
        f"96 times {options.megabases} Mb as one sample: {one.cpu:.1f} CPU s, "
        f"{one.megabytes:.0f} MB\n"
        f"  as 96: {many.cpu:.1f} CPU s, {many.megabytes:.0f} MB: {many.cpu / one.cpu:.2f} times, "
        f"or {(many.cpu - one.cpu) / 95:.2f} s more for each sample"
    )


PARTS = {part.__name__: part for part in (replicates, peers, real, samples)}


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("parts", nargs="*", help=", ".join(PARTS))
    parser.add_argument("--sealed", action="store_true")
    parser.add_argument("--processes", type=int, default=2)
    parser.add_argument("--trials", type=int, default=20, help="between equal conditions")
    parser.add_argument("--one-run", action="store_true", help="for peers: no run differences")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--megabases", type=int, default=1, help="in each of the 96 samples")
    options = parser.parse_args()
    options.first_seed += FIRST_SEALED_SEED * options.sealed
    real_data()
    with ProcessPoolExecutor(options.processes, get_context("spawn")) as pool:
        for name in options.parts or ("replicates", "real"):
            PARTS[name](options, pool)


if __name__ == "__main__":
    main()
