"""`modcall scan`: the sites and motifs that it finds, what it finds in nothing, and its speed.

    python benchmarks/scanning.py [PART...] [--seed 2000] [--megabases 20] [--keep DIR]

The parts are sites, motifs, nulls, references, community, knockout, scaling and speed. The method
was developed on seeds up to 1000. Needs the real data in $MODCALL_DATA. uncalled4 is run if it is
on PATH.
"""

import argparse
import logging
import os
import shutil
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import polars as pl
import pysam
from processes import MODCALL, measure
from real_data import has_data, real_data
from runs import repeat
from scan_samples import community_reads, human_like, knockout_pair, planted_pair, simulated_reads
from xopen import xopen

import modcall

REFERENCES = {
    "r9_ecoli_controls": "../ecoli_k12.fa",
    "r94_ecoli": "../ecoli_k12.fa",
    "r94_na12878": "ref.fa",
    "r10_human_controls": "ref.fa.gz",
    "rna002_ecoli_23s": "ref.fa",
    "r9_ecoli_pacbio": "ref.fa",
}
MODIFIED = (
    *("r94_ecoli/native", "r94_na12878/na12878", "r9_ecoli_controls/sssi"),
    *("r10_human_controls/mod", "r10_5khz_zymo/native"),
    *("rna001_curlcake_m6a/m6a", "rna002_eligos_m7g/m7g"),
)
UNMODIFIED = (
    *("r94_ecoli/amplified", "r10_human_controls/can"),
    *("rna002_ecoli_23s/ivt", "rna001_curlcake_m6a/unmod"),
)
SET_ASIDE = (
    *("r9_ecoli_controls/pcr", "r10_human_wga/wga"),
    *("rna002_eligos_m7g/unmod", "rna004_betagal/ivt"),
)
"""Unmodified too, and not looked at while the method was chosen."""


def inputs(name, prefix=""):
    folder, sample = name.split("/")
    path = real_data(folder) / folder / sample
    reads = next(p for end in (".pod5", ".blow5") if (p := path.with_suffix(end)).exists())
    files = {f"{prefix}reads": reads, f"{prefix}bam": path.with_suffix(".bam")}
    return files | {"reference": path.parent / REFERENCES.get(folder, "reference.fa")}


def scan(scratch, **options):
    output = scratch / "scan"
    run = modcall.scan(**options, output=output, force=True, threads=1, allow_empty=True).run
    return run, pl.read_csv(output / "positions.tsv.gz", separator="\t", infer_schema_length=None)


def best_peaks(rows, count=25):
    """Best first, five or more bases apart."""
    peaks = []
    for position in rows.sort("score", descending=True, maintain_order=True)["position"]:
        if len(peaks) < count and all(abs(position - other) >= 5 for other in peaks):
            peaks.append(position)
    return np.array(peaks)


def average_precision(rows, sites, length):
    """Over all positions; one without a row scores 0, and one within 2 bases of a site is true."""
    scores = np.zeros(length)
    scores[rows["position"]] = rows["score"].fill_nan(0).fill_null(0)
    is_true = abs(np.arange(length)[:, None] - sites).min(axis=1) <= 2
    return np.mean([is_true[scores >= score].mean() for score in scores[is_true]])


def sites(scratch, _):
    name = "rna002_ecoli_23s"
    folder = real_data(name, "rna004_ecoli_trna") / name
    known = np.loadtxt(folder / "native.truth.bed", int, usecols=1)
    length = int((folder / "ref.fa.fai").read_text().split()[1])
    native = inputs(f"{name}/native")
    tools = {
        "modcall": scan(scratch, **native | inputs(f"{name}/ivt", "control_"))[1],
        "modcall, no control": scan(scratch, **native)[1],
        **{
            peer.name.split(".")[0]: pl.read_csv(peer, separator="\t")
            for peer in sorted((folder / "peers").iterdir())
        },
        "the same score everywhere": pl.DataFrame({"position": [0], "score": [0.0]}),
    }
    covered = known[np.isin(known, tools["modcall"]["position"])]
    print(f"23S: of {len(covered)} covered sites, those within 2 bases of the 25 best peaks")
    for tool, rows in tools.items():
        found = (abs(covered[:, None] - best_peaks(rows)).min(axis=1) <= 2).sum()
        line = f"  {tool:28}{found:3}  AUPRC {average_precision(rows, known, length):.2f}"
        if "status" in rows:
            peaks = rows.filter(status="peak")["position"].to_numpy()
            is_near = abs(known[:, None] - peaks) <= 2
            line += f"; {len(peaks)} significant peaks, {is_near.any(axis=0).sum()} of them"
            line += f" within 2 bases of {is_near.any(axis=1).sum()} sites, "
            line += f"{(abs(known[:, None] - peaks).min(axis=0) > 10).sum()} over 10 from any"
        print(line)

    name = "rna004_ecoli_trna"
    _, rows = scan(scratch, **inputs(f"{name}/wt") | inputs(f"{name}/trub", "control_"))
    print("tRNAs against trub: the best position, from pseudouridine 55")
    for line in (real_data() / name / "wt.truth.bed").read_text().splitlines():
        contig, site = line.split()[:2]
        best = rows.filter(contig=contig).sort("score").row(-1, named=True)
        print(f"  {contig:28}{best['position'] - int(site):+3}  q = {best['q_value']}")


def between_runs(scratch):
    """Away from CpGs, these two runs differ by nothing but being two runs."""
    name = "r10_human_controls"
    _, rows = scan(scratch, **inputs(f"{name}/mod") | inputs(f"{name}/can", "control_"))
    known = np.loadtxt(real_data() / name / "mod.truth.bed", int, usecols=1)
    gaps = abs(rows["position"].to_numpy()[:, None] - known).min(axis=1)
    is_peak, far = (rows["status"] != ".").to_numpy(), rows.filter(gaps > 15)
    print(
        f"  {name}, mod against can: {is_peak.sum()} peaks, {(is_peak & (gaps > 15)).sum()} of "
        f"them among the {len(far):,} positions over 15 bases from a CpG, where "
        f"{(far['score'] > 2).mean():.2%} have p < 1%"
    )


def describe(run):
    return "; ".join(
        f"{motif['motif']} at {motif['fraction']:.0%}, {' or '.join(motif['modifications'])} "
        f"({', '.join(f'{name} {gain}' for name, gain in [*motif['ranking'].items()][:3])})"
        for motif in run["motifs"]
    )


def motifs(scratch, _):
    print("Motifs without a control, with the first three gains")
    for name in MODIFIED:
        if has_data(name, name.split("/")[0]):
            print(f"  {name:28}{describe(scan(scratch, **inputs(name))[0]) or 'none'}")


def nulls(scratch, _):
    print("Unmodified samples: motifs, peaks and variants against the table, and between halves")
    for name in (*UNMODIFIED, *SET_ASIDE):
        if not has_data(name, name.split("/")[0]):
            continue
        files = inputs(name)
        runs = [scan(scratch, **files)[0]]
        with pysam.AlignmentFile(files["bam"]) as bam:
            ids = sorted({record.query_name for record in bam})
        for seed in range(5):
            lists = scratch / "first.txt", scratch / "second.txt"
            for path, half in zip(
                lists, np.array_split(np.random.default_rng(seed).permutation(ids), 2), strict=True
            ):
                path.write_text("\n".join(half))
            halves = {"read_list": lists[0], "control_read_list": lists[1]}
            runs.append(scan(scratch, **files | inputs(name, "control_"), **halves)[0])
        counts = [(len(run["motifs"]), run["peaks"], run["variants"]) for run in runs]
        tested = [run["positions"]["tested"] for run in runs]
        print(
            f"  {name:28}{counts[0]} in {tested[0]:,} positions; halves {counts[1:]} "
            f"in {np.mean(tested[1:]):,.0f}{'; set aside' * (name in SET_ASIDE)}"
        )
    between_runs(scratch)


def table(scratch, name):
    return pl.read_csv(scratch / "scan" / name, separator="\t", infer_schema_length=None)


def references(scratch, _):
    faults = real_data("faults", "r94_ecoli", "r94_na12878") / "faults"
    reads = [inputs(name)["reads"] for name in (UNMODIFIED[0], *MODIFIED[:2])]

    def files(name):
        return {"bam": faults / name / "reads.bam", "reference": faults / name / "ref.fa"}

    print("Amplified reads on a reference with 100 indels (draft), or 1% of bases changed (strain)")
    for name in ("draft", "strain"):
        run, _ = scan(scratch, reads=reads[0], **files(name))
        print(f"  {name:8}{run['peaks']} peaks, {run['variants']} variants; {describe(run)}")
    print("Human, native E. coli and amplified E. coli reads as one sample")
    scan(scratch, reads=reads, **files("metagenome"))
    for contig, _, motif, count, *rates in table(scratch, "contig_motifs.tsv").iter_rows():
        print(f"  {contig:12}{motif:12}{count:5} sites  {rates[0]} ({rates[1]} to {rates[2]})")


def community(scratch, options):
    files, truth = community_reads(scratch / f"community{options.seed}", options.seed)
    run, _ = scan(scratch, **files)
    wanted, found = {m for own in truth.values() for m in own}, {m["motif"] for m in run["motifs"]}
    print("A simulated community: 20 genomes at 3 to 50x, each with two motifs and a plasmid")
    print(f"  {len(wanted & found)} of {len(wanted)} motifs found exactly")
    print(f"  missed: {' '.join(sorted(wanted - found))}")
    print(f"  false or inexact: {' '.join(sorted(found - wanted))}")
    rows = table(scratch, "contig_motifs.tsv").filter(pl.col("sites") > 0)
    right = 0
    for name in truth:
        # A plasmid goes to the genome whose fractions are nearest, in widths of its intervals.
        pairs = rows.filter(contig=f"{name}_plasmid").join(
            rows.filter(pl.col("contig").is_in([*truth])), on="motif", suffix="_host"
        )
        gap = (pl.col("fraction") - pl.col("fraction_host")) / (
            pl.col("high") - pl.col("low") + 0.2
        )
        distances = pairs.group_by("contig_host").agg((gap**2).mean()).sort("fraction")
        right += distances[0, 0] == name
    print(f"  {right} of {len(truth)} plasmids go to their own host")


def knockout(scratch, options):
    print("m6A of 3 SD on 20% of the reads at 30% of DRACH sites, against a knockout")
    print("  (in the real reads, which are far less deep, it is planted on all reads of a site)")
    for name in ("rna002", "rna004", "rna002_ecoli_23s/ivt"):
        folder = scratch / f"knockout{options.seed}" / name
        if "/" in name:
            files = planted_pair(folder, options.seed, inputs(name))
        else:
            files = knockout_pair(folder, options.seed, name)
        run, rows = scan(scratch, **files)
        known = pl.read_csv(folder / "sample/site_fractions.tsv", separator="\t", columns=[0, 1, 3])
        known = known.filter(label="m6A").join(rows, on=["contig", "position"])
        peaks = table(scratch, "peaks.tsv.gz").cast({"start": int, "end": int, "position": int})
        peaks = peaks.filter(status="peak")
        own = known["position"].to_numpy()[:, None]
        gaps = abs(own - peaks["position"].to_numpy())
        gaps[known["contig"].to_numpy()[:, None] != peaks["contig"].to_numpy()] = 99
        is_found, is_near = (gaps <= 3).any(axis=1), (gaps <= 3).any(axis=0)
        is_held = (gaps <= 3) & (peaks["start"].to_numpy() <= own) & (own < peaks["end"].to_numpy())
        print(
            f"  {name}, {known['reads'].median():.0f} deep: "
            f"{is_found.sum()} of {len(known)} found, {(gaps == 0).sum()} on the base, "
            f"{is_held.any(axis=1).sum()} within the range "
            f"(mean width {(peaks['end'] - peaks['start']).mean() or 0:.1f}); "
            f"{(~is_near).sum()} other peaks; median fraction {peaks['fraction'].median()}; "
            f"{describe(run) or 'no motif'}"
        )


def scaling(scratch, options):
    """A human genome is 3.1 Gb, so 30x is 93 Gb of reads on 6.2 billion positions and strands."""
    print("Simulated R10.4.1 reads at 30x; 1% of bases start a CpG, 75% methylated; one thread")
    print(f"  {'Mb of reads':12}{'CPU s':>8}{'peak MB':>9}{'most disk, MB':>15}{'results, MB':>13}")
    figures = []
    for bases in (int(1e5 * options.megabases), int(1e6 * options.megabases)):
        folder = scratch / f"scaling{bases}"
        if not folder.exists():
            reference = folder.with_suffix(".fa")
            reference.write_text(f">c\n{human_like(bases // 30, options.seed)}\n")
            settings = {"reference": reference, "count": bases // 10_000, "length": 10_000}
            simulated_reads(folder, ["5mC"], "r10.4.1", **settings, share=0.75, seed=options.seed)
        shutil.rmtree(output := scratch / "measured", ignore_errors=True)
        output.mkdir()
        # The table of a large genome has only the positions that stand out; so must this one.
        program = "import modcall.scanning.finishing as f; f.MOST_ROWS = 0; import modcall.cli as c"
        words = "scan", "--reads", folder / "pod5", "-t", 1, "-o", output / "scan"
        with ThreadPoolExecutor() as pool:
            command = sys.executable, "-c", f"{program}; exit(c.main())"
            running, most = pool.submit(measure, *command, *words), 0
            while not running.done():
                most = max(most, disk_used(output))
                time.sleep(0.05)
        cost = running.result()
        figures.append([bases, cost.cpu, most / 1e6, disk_used(output) / 1e6])
        _, cpu, disk, results = figures[-1]
        print(f"  {bases / 1e6:<12g}{cpu:8.1f}{cost.megabytes:9.0f}{disk:15.2f}{results:13.2f}")
    more = np.subtract(*figures[::-1])
    _, cpu, disk, results = more * 93e9 / more[0]
    print(
        f"  A human genome at 30x: {cpu / 3600:.0f} CPU hours, {disk / 1000:.0f} GB of disk, "
        f"{results / 1000:.1f} GB of results"
    )


def disk_used(folder):
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):
                total += (Path(parent) / name).stat().st_size
    return total


def speed(scratch, options):
    megabases = options.megabases
    print(f"{megabases:g} Mb, repeated under new ids; one thread; sample and control together")
    print(f"  {'':28}{'CPU s/Mb':>9}{'peak MB':>9}{'uncalled4 align':>17}")
    for pair in (
        ("r10_human_controls/mod", "r10_human_controls/can"),
        ("rna002_ecoli_23s/native", "rna002_ecoli_23s/ivt"),
        ("rna004_ecoli_trna/wt", "rna004_ecoli_trna/trub"),
    ):
        size = int(5e5 * megabases * (0.25 if "trna" in pair[0] else 1))
        sample, control = (
            repeat(*inputs(name).values(), scratch / name, size, all_forms=False) for name in pair
        )
        words = "--reference", inputs(pair[0])["reference"], "-t", 1, "-o", scratch / "scan"
        for prefix, run in (("--", sample), ("--control-", control)):
            words += (
                f"{prefix}reads",
                run.folder / "reads.pod5",
                f"{prefix}bam",
                run.folder / "reads.bam",
            )
        scan(scratch, **inputs(pair[0]) | inputs(pair[1], "control_"))  # fills the caches
        cost = measure(*MODCALL, "scan", *words, "--force")
        rate = 1e6 * cost.cpu / (sample.bases + control.bases)
        peer = uncalled4(pair[1], scratch) if shutil.which("uncalled4") else np.nan
        print(f"  {pair[0]:28}{rate:9.2f}{cost.megabytes:9.0f}{peer:17.1f}", flush=True)


def uncalled4(name, scratch):
    """Its CPU seconds for each Mb. It reads no bgzip, and writes beside its reference."""
    reads, bam, reference = inputs(name).values()
    fasta = scratch / f"{name}.fa"
    with xopen(reference, "rb") as source, fasta.open("wb") as plain:
        shutil.copyfileobj(source, plain)
    run = repeat(reads, bam, fasta, scratch / f"{name}.peer", 2_000_000, all_forms=False)
    files = "--reads", run.folder / "reads.pod5", "--bam-in", run.folder / "reads.bam"
    cost = measure(
        "uncalled4", "align", *files, "--ref", fasta, "--bam-out", run.folder / "out.bam"
    )
    return 1e6 * cost.cpu / run.bases


def main():
    parts = {
        part.__name__: part
        for part in (sites, motifs, nulls, references, community, knockout, scaling, speed)
    }
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("parts", nargs="*", choices=[*parts, []])
    parser.add_argument("--megabases", type=float, default=20)
    parser.add_argument("--seed", type=int, default=2000)
    parser.add_argument("--keep", type=Path, help="a folder in which simulated reads are kept")
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.parts or parts:
            parts[name](options.keep or Path(scratch), options)


if __name__ == "__main__":
    main()
