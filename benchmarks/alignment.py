"""`modcall align`: how near the table it puts real reads, and its speed beside uncalled4.

    python benchmarks/alignment.py [--megabases 10]

Needs the real data in $MODCALL_DATA. uncalled4 is run if it is on PATH.
"""

import argparse
import shutil
import tempfile
from pathlib import Path

import polars as pl
import pysam
from processes import MODCALL, measure
from real_data import real_data
from runs import repeat

OUTPUTS = [
    ("out.parquet", "kmers"),
    ("out.tsv", "kmers"),
    ("out.tsv", "events"),
    ("out.tsv.gz", "events"),
]


def align(reads, bam, reference, output, *options):
    files = "--reads", reads, "--bam", bam, "--reference", reference
    return measure(*MODCALL, "align", *files, *options, "--threads", 1, "-o", output, "--force")


def accuracy(folder, scratch):
    align(folder / "ivt.pod5", folder / "ivt.bam", folder / "ref.fa", scratch / "ivt.parquet")
    rows = pl.read_parquet(scratch / "ivt.parquet")
    level, model = rows["event_level_mean"], rows["model_mean"]
    print(
        f"23S ivt: {rows['read_name'].n_unique()} reads, {(level - model).abs().mean():.2f} pA "
        f"from the table on average; {(level - level.mean()).abs().mean():.1f} pA from their mean"
    )


def speed(folder, scratch, megabases):
    fasta = scratch / "ref.fa"  # uncalled4 reads no bgzip, and writes beside its reference.
    with pysam.BGZFile(str(folder / "ref.fa.gz"), "rb", None) as packed:
        fasta.write_bytes(packed.read())
    pysam.faidx(str(fasta))
    sources = folder / "can.pod5", folder / "can.bam", fasta
    run = repeat(*sources, scratch / "run", int(1e6 * megabases), all_forms=False)
    reads, bam = run.folder / "reads.pod5", run.folder / "reads.bam"
    align(*sources, scratch / "warm.tsv")  # fills the cache of kernels
    costs = {}
    for name, rows in OUTPUTS:
        costs[f"{name}, {rows}"] = align(reads, bam, fasta, scratch / name, "--rows", rows)
        (scratch / name).unlink()
    peer = float("nan")
    if shutil.which("uncalled4"):
        output = scratch / "uncalled4.bam"
        files = "--reads", reads, "--bam-in", bam, "--ref", fasta, "--bam-out", output
        costs["uncalled4, BAM"] = measure("uncalled4", "align", *files)
        peer = costs["uncalled4, BAM"].cpu
    print(f"\n{run.bases / 1e6:.1f} Mb of R10.4.1 reads, repeated under new ids, on one thread")
    print(f"{'':26}{'CPU s/Mb':>9}{'ratio':>7}{'peak MB':>9}")
    for name, cost in costs.items():
        print(
            f"{name:26}{1e6 * cost.cpu / run.bases:9.2f}{peer / cost.cpu:7.1f}{cost.megabytes:9.0f}"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--megabases", type=float, default=10)
    options, data = parser.parse_args(), real_data("rna002_ecoli_23s", "r10_human_controls")
    with tempfile.TemporaryDirectory() as scratch:
        accuracy(data / "rna002_ecoli_23s", Path(scratch))
        speed(data / "r10_human_controls", Path(scratch), options.megabases)


if __name__ == "__main__":
    main()
