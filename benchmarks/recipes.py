"""What m6Anet, xPore and nanocompore find in `modcall align`'s output, beside nanopolish's.

    python benchmarks/recipes.py [events] [m6anet] [xpore] [nanocompore] [--keep FOLDER]

Needs the real data in $MODCALL_DATA, and on PATH samtools, nanopolish and the program of each part.
With --keep, what was made from nanopolish's events is stored there and used again.
"""

import argparse
import json
import shutil
import sqlite3
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path

import numpy as np
import pod5
import polars as pl
from processes import MODCALL
from real_data import real_data

from modcall.reads.fast5_writing import write_single_fast5
from modcall.reads.read import Signal

NAMES = "--print-read-names"
ALIGNERS = ("nanopolish", "modcall")
CURLCAKES, ACTB, RRNA = "rna001_curlcake_m6a", "rna001_hek293_actb", "rna002_ecoli_23s"


def run(*command, **options):
    done = subprocess.run([*map(str, command)], capture_output="stdout" not in options, **options)
    if done.returncode:
        raise SystemExit(f"{command[0]} failed: {(done.stderr or b'').decode()[-2000:]}")


def reference_of(name, scratch):
    """A copy, since the programs write an index beside it."""
    source = next((real_data(name) / name).glob("*.fa"))
    return shutil.copyfile(source, scratch / f"{name}.fa")


def eventalign(aligner, name, sample, scratch, options=("--signal-index",)):
    """Follow the recipe of docs/align.md, or that of the program's own manual for nanopolish."""
    stem, reference = real_data(name) / name / sample, reference_of(name, scratch)
    output = scratch / aligner / f"{name}.{sample}{''.join(options)}.tsv"
    if output.exists():
        return output
    if aligner == "modcall":
        files = "--reads", f"{stem}.pod5", "--bam", f"{stem}.bam", "--reference", reference
        run(*MODCALL, "align", *files, *options, "--threads", 1, "-o", output)
        return output
    with tempfile.TemporaryDirectory() as folder, pod5.Reader(f"{stem}.pod5") as reader:
        context = {"experiment_type": "rna", "sequencing_kit": "sqk-rna002"}
        for number, read in enumerate(reader.reads()):
            offset, scale = read.calibration.offset, read.calibration.scale
            signal = Signal(read.signal, offset, scale, read.run_info.sample_rate)
            path = Path(folder, f"{number}.fast5")
            write_single_fast5(path, str(read.read_id), signal, number, context, {})
        run("samtools", "fastq", "-0", fastq := Path(folder, "reads.fastq"), f"{stem}.bam")
        run("nanopolish", "index", "-d", folder, fastq)
        files = "-r", fastq, "-b", f"{stem}.bam", "-g", reference
        with output.open("wb") as file:
            command = "nanopolish", "eventalign", "--scale-events", *options, *files
            run(*command, stdout=file, stderr=subprocess.PIPE)
    return output


def events(scratch):
    """On the sets that the export's settings were chosen on."""
    for name, sample in ((CURLCAKES, "unmod"), (CURLCAKES, "m6a"), (RRNA, "ivt"), (RRNA, "native")):
        files = [eventalign(x, name, sample, scratch, (NAMES, "--signal-index")) for x in ALIGNERS]
        theirs, ours = (pl.read_csv(file, separator="\t", ignore_errors=True) for file in files)
        both = theirs.join(ours, ["read_name", "start_idx", "end_idx"], suffix="_ours")
        gap = both["event_level_mean_ours"] - both["event_level_mean"]
        errors = [
            (both[f"event_level_mean{side}"] - both[f"model_mean{side}"])
            .filter(both[f"model_mean{side}"] > 0)
            .abs()
            .mean()
            for side in ("", "_ours")
        ]
        print(
            f"{name}/{sample}: {len(both) / len(theirs):.0%} of nanopolish's events found, "
            f"{(both['position'] == both['position_ours']).mean():.0%} of those on its k-mer, "
            f"{gap.mean():+.1f} pA from its level; distance from the table {errors[0]:.2f} pA "
            f"for nanopolish, {errors[1]:.2f} pA for modcall"
        )


def m6anet(scratch):
    """ACTB is a test: no setting was chosen on it."""
    events, folder = eventalign("modcall", ACTB, "native", scratch), scratch / "m6anet"
    run("m6anet", "dataprep", "--eventalign", events, "--out_dir", folder)
    # With an even number of batches, m6Anet 2.1.0 does not write the last one.
    options = "--n_processes", 1, "--batch_size", 10_000
    run("m6anet", "inference", "--input_dir", folder, "--out_dir", folder, *options)
    theirs = pl.read_csv(real_data(ACTB) / ACTB / "peers/native.m6anet.csv")
    both = theirs.join(pl.read_csv(folder / "data.site_proba.csv"), "transcript_position")
    both = both.sort("probability_modified", descending=True)
    pair = both["probability_modified"], both["probability_modified_right"]
    print(f"m6Anet on ACTB: {len(both)} of {len(theirs)} sites, r = {np.corrcoef(*pair)[0, 1]:.3f}")
    for aligner, values in zip(ALIGNERS, pair, strict=True):
        print(f"  nanopolish's three best sites, from {aligner}: {values[:3].round(2).to_list()}")


def compare_on_rrna(title, results):
    """Each result has a row for each position, with its `current` in `ivt` and its `score`."""
    truth = pl.read_csv(
        real_data(RRNA) / RRNA / "native.truth.bed", separator="\t", has_header=False
    )
    both = results[0].join(results[1], "position", suffix="_ours")
    gap = both["current_ours"] - both["current"]
    currents, scores = (
        both.select(pl.corr(name, f"{name}_ours", method=method)).item()
        for name, method in (("current", "pearson"), ("score", "spearman"))
    )
    print(f"{title} on 23S: {len(both):,} of {len(results[0]):,} positions")
    print(f"  currents: r = {currents:.4f}, {gap.mean():+.2f} ± {gap.std():.2f} pA")
    best = [both.top_k(30, by=name)["position"].to_numpy() for name in ("score", "score_ours")]
    print(
        f"  scores: rank correlation {scores:.2f}; {len(np.intersect1d(*best))} of 30 best shared"
    )
    for aligner, positions in zip(ALIGNERS, best, strict=True):
        is_near = abs(positions[:, None] - truth[:, 1].to_numpy()) <= 4
        print(
            f"  {aligner}: {is_near.any(axis=1).sum()} of the 30 best lie within 4 bases of "
            f"{is_near.any(axis=0).sum()} known sites"
        )


def xpore(scratch):
    def analyse(aligner):
        folder = scratch / aligner / "xpore"
        if not (folder / "diffmod.table").exists():
            data = {}
            for sample in ("native", "ivt"):
                events = eventalign(aligner, RRNA, sample, scratch)
                run("xpore", "dataprep", "--eventalign", events, "--out_dir", folder / sample)
                data[sample] = {"1": str(folder / sample)}
            environment = Path(shutil.which("xpore")).resolve().parents[1]
            prior = next(environment.glob("lib/*/site-packages/xpore/*/RNA002_5mer_model.csv"))
            settings = {"data": data, "out": str(folder), "prior": str(prior)}
            (folder / "settings.yml").write_text(json.dumps(settings))
            run("xpore", "diffmod", "--config", folder / "settings.yml")
        (positions,) = json.loads((folder / "ivt/data.json").read_text()).values()
        currents = {int(at): np.median(*kmers.values()) for at, kmers in positions.items()}
        return pl.read_csv(folder / "diffmod.table").select(
            "position",
            current=pl.col("position").replace_strict(currents, default=None),
            score=pl.col("^z_score_.*$").abs(),
        )

    compare_on_rrna("xPore", [analyse(aligner).drop_nulls() for aligner in ALIGNERS])


def nanocompore(scratch):
    def analyse(aligner):
        folder, reference = scratch / aligner / "nanocompore", reference_of(RRNA, scratch)
        data = {name: {name: {"db": f"{folder}.{name}.db"}} for name in ("native", "ivt")}
        if not any(folder.glob("*results.tsv")):
            for sample in data:
                events = eventalign(aligner, RRNA, sample, scratch, ("--samples",))
                files = "--ref", reference, "--input", events, "--output", f"{folder}.{sample}.db"
                run("nanocompore", "eventalign_collapse", *files, cwd=scratch)
            settings = {"data": data, "depleted_condition": "ivt", "fasta": str(reference)}
            settings |= {"resquiggler": "eventalign", "kit": "RNA002", "outpath": str(folder)}
            settings |= {"devices": {"cpu": 1}, "result_exists_strategy": "overwrite"}
            folder.with_suffix(".yml").write_text(json.dumps(settings))
            run("nanocompore", "run", folder.with_suffix(".yml"), cwd=scratch)
        with closing(sqlite3.connect(f"{folder}.ivt.db")) as database:
            reads = database.execute("SELECT intensity FROM signal_data").fetchall()
        currents = np.ma.masked_invalid([np.frombuffer(read, np.float32) for (read,) in reads])
        rows = pl.read_csv(next(folder.glob("*results.tsv")), separator="\t")
        medians = np.ma.median(currents, axis=0).filled(np.nan)[rows["pos"].to_numpy()]
        score = -pl.col("KS_intensity_pvalue").log10()
        return rows.select(position=pl.col("pos") + 2, current=medians, score=score)

    compare_on_rrna("nanocompore", [analyse(name).drop_nulls().drop_nans() for name in ALIGNERS])


PARTS = {part.__name__: part for part in (events, m6anet, xpore, nanocompore)}


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("parts", nargs="*", help=", ".join(PARTS))
    parser.add_argument("--keep", type=Path)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary)
        for aligner in ALIGNERS:
            if options.keep and aligner == "nanopolish":
                options.keep.mkdir(exist_ok=True)
                (scratch / aligner).symlink_to(options.keep.resolve())
            else:
                (scratch / aligner).mkdir()
        for name in options.parts or PARTS:
            PARTS[name](scratch)


if __name__ == "__main__":
    main()
