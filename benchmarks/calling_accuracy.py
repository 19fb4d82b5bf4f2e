"""The accuracy of `modcall call`, beside the previous release and nanopolish.

Run by `calling.py`.
"""

import shutil
from pathlib import Path

import numpy as np
import polars as pl
from processes import measure
from real_data import has_data, real_data
from runs import PEERS, simulate
from versions import RELEASED, TODAY

import modcall
from modcall.evaluation.filters import Filters
from modcall.formats.calls import read_calls
from modcall.reads.reference import Reference

ECOLI = "ecoli_k12.fa"
BESIDE_NANOPOLISH = "r9_ecoli_controls", "r94_ecoli", "r94_na12878", ECOLI
SETS = {
    "R9, 5mC in CG": ("r9_ecoli_controls", "sssi pcr", f"../{ECOLI}", "5mC", "CG"),
    "R9.4, 5mC in CCWGG": ("r94_ecoli", "native amplified", f"../{ECOLI}", "5mC", "CCWGG:1"),
    "R9.4, 6mA in GATC": ("r94_ecoli", "native amplified", f"../{ECOLI}", "6mA", "GATC:1"),
    "R10.4.1, 5mC in CG": ("r10_human_controls", "mod can", "ref.fa.gz", "5mC", "CG"),
    "R10.4.1 5 kHz, 5mC": ("r10_5khz_zymo", "native", "reference.fa", "5mC", "C"),
    "R10.4.1 5 kHz, 6mA": ("r10_5khz_zymo", "native", "reference.fa", "6mA", "A"),
    "RNA001, m6A": ("rna001_curlcake_m6a", "m6a unmod", "reference.fa", "m6A", "A"),
    "RNA002, m7G": ("rna002_eligos_m7g", "m7g unmod", "reference.fa", "m7G", "G"),
    "RNA002 23S, m6A": ("rna002_ecoli_23s", "native ivt", "ref.fa", "m6A", "A"),
    "RNA002 23S, pseudouridine": ("rna002_ecoli_23s", "native ivt", "ref.fa", "pseudouridine", "T"),
    "RNA004, pseudouridine": ("rna004_ecoli_trna", "wt trub", "reference.fa", "pseudouridine", "T"),
}
"""Each has a folder, its samples, their reference, a modification and a motif."""


def auc(bench):
    """Of the evidence, on the read-sites that both versions scored.

    By default each sample learns its own table, which can tell two runs apart as well as two
    bases. With `--no-learn` all samples have one table.
    """
    callers = {name: (program, ()) for name, program in bench.versions.items()}
    callers["--no-learn"] = bench.versions[TODAY], ("--no-learn",)
    print(f"\n{'AUC':28}{''.join(f'{name:>12}' for name in callers)}  read-sites: shared", end="")
    print(f", of {RELEASED}, of today")
    for title, (name, samples, fasta, mod, motif) in SETS.items():
        if not (bench.wants(title) and has_data(title, name, Path(name, fasta))):
            continue
        folder, kind = real_data() / name, "dam_dcm" if name == "r94_ecoli" else "truth"
        truths = [folder / f"{sample}.{kind}.bed" for sample in samples.split()]
        calls = {caller: [] for caller in callers}
        for caller, (program, options) in callers.items():
            for sample in samples.split():
                calls[caller].append(output := bench.folder / "auc" / caller / title / sample)
                if caller == RELEASED and output.exists():
                    continue
                shutil.rmtree(output, ignore_errors=True)
                files = "--reads", folder / f"{sample}.pod5", "--bam", folder / f"{sample}.bam"
                what = "--reference", folder / fasta, "--mod", mod, "--motif", motif, *options
                where = "--threads", bench.threads, "-o", output
                measure(*program, "call", *files, *what, *where)
        shared = Filters(shared_with=[path for paths in calls.values() for path in paths])

        def score(caller, calls=calls, truths=truths, **options):
            return modcall.evaluate(zip(calls[caller], truths, strict=True), **options)

        scores = [score(caller, filters=shared) for caller in callers]
        counts = [one["read_sites"] for one in (scores[0], score(RELEASED), score(TODAY))]
        cells = "".join(f"{one['auc']:12.4f}" for one in scores)
        print(f"{title:28}{cells}  {', '.join(f'{count:,}' for count in counts)}", flush=True)


def accuracy(bench):
    """Beside nanopolish's stored calls. Returns each program's AUC on isolated CpGs."""
    if not has_data("\nBeside nanopolish", *BESIDE_NANOPOLISH):
        return {}
    data = real_data()

    def call(stem, reference=ECOLI, name="calls", **table):
        files = {"reads": data / f"{stem}.pod5", "bam": data / f"{stem}.bam"}
        output = bench.folder / "accuracy" / name / stem
        options = {"motifs": "CG", "threads": bench.threads, "output": output, "force": True}
        return modcall.call(**files, reference=data / reference, **options, **table).folder

    def stored(stem):
        return data / Path(stem).parent / "peers" / f"{Path(stem).name}.nanopolish.tsv.gz"

    stems = ("r9_ecoli_controls/sssi", "r9_ecoli_controls/pcr")
    truths = [data / f"{stem}.truth.bed" for stem in stems]
    callers = {
        "modcall": [call(stem) for stem in stems],
        "modcall --de-novo": [call(stem, name="de novo", de_novo=True) for stem in stems],
        "nanopolish": [stored(stem) for stem in stems],
    }
    aucs = compare("R9 controls", callers, truths, data / ECOLI)

    stem = "r94_ecoli/amplified"
    callers = {"modcall": [call(stem)], "nanopolish": [stored(stem)]}
    compare("R9.4, unmodified", callers, [data / f"{stem}.truth.bed"], data / ECOLI)

    stem, reference = "r94_na12878/na12878", "r94_na12878/ref.fa"
    callers = {"modcall": [call(stem, reference)], "nanopolish": [stored(stem)]}
    compare("NA12878, with nanopolish's calls as truth", callers, [stored(stem)], data / reference)

    folder = bench.folder / "simulated"
    run = simulate(folder, "-n", 150, "--seed", 1, "--genome-size", 100_000, all_forms=True)
    run.call()
    callers = {"modcall": [run.folder / "calls"]}
    for peer in PEERS[:1]:
        run.call_with(peer)
        callers[peer] = [run.folder / f"{peer}.tsv"]
    compare("Simulated, independent sites", callers, [folder / "truth.tsv"], run.reference)
    return aucs


def compare(title, callers, truths, fasta):
    """Score every caller on the read-sites that all of them scored."""
    keys = {
        "AUC": "auc",
        "BA": "balanced_accuracy",
        "TNR": "tnr",
        "right": "accuracy",
        "called": "fraction_called",
        "ECE": "calibration_error",
    }
    print(f"\n{title:46}{''.join(f'{name:>7}' for name in keys)}  read-sites, AUC's 95% interval")
    shared, aucs = [path for paths in callers.values() for path in paths], {}
    with Reference(fasta) as reference:
        for kind, motif in (("isolated", "CG"), ("all", None)):
            filters = Filters(shared_with=shared, isolated=motif, reference=reference)
            for name, paths in callers.items():
                scores = modcall.evaluate(zip(paths, truths, strict=True), filters=filters)
                cells = "".join(f"{scores[key] or np.nan:7.3f}" for key in keys.values())
                interval = np.array(scores["intervals"]["auc"], float).round(3)
                print(f"{f'  {name}, {kind}':46}{cells}  {scores['read_sites']:,}, {interval}")
                aucs.setdefault(name, scores["auc"])
    for name, paths in callers.items():
        rows = pl.concat(read_calls(path).select("read_id", "position") for path in paths)
        print(f"  {name}: {rows['read_id'].n_unique()} reads, {len(rows):,} read-sites")
    return aucs
