"""Measure the errors that a table has for real reads, so that `simulate` can give it the same.

    python training/error_sizes.py DATA [--write]

A k-mer's residuals (level, log noise, log dwell) are split into what the run's positions with the
same central 5-mer share, what the reads at one position share, and the rest. Reads simulated with
these sizes are then measured in the same way, as a check. `--write` stores the sizes in the
package. None of the trials' sealed backgrounds is read.
"""

import argparse
import json
import logging
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import polars as pl
from scipy import special, stats

import modcall
from modcall.chemistry.motifs import parse_motif
from modcall.simulation.deviations import ERROR_SIZES, RUN_KMER, ErrorSizes
from modcall.simulation.run import simulate
from modcall.simulation.settings import Settings
from modcall.tables.bundled import canonical_table
from modcall.tables.table import kmer_index, rolling_kmers

METHYLATED = (
    ("r9_ecoli_controls/sssi", "ecoli_k12.fa"),
    ("r10_human_controls/mod", "r10_human_controls/ref.fa.gz"),
)
RUNS = {
    "r9": [METHYLATED[0]],
    "r9.4": [("r94_ecoli/amplified", "ecoli_k12.fa")],
    "r10.4.1": [METHYLATED[1]],
    "rna002": [
        ("rna002_ecoli_23s/ivt", "rna002_ecoli_23s/ref.fa"),
        ("rna001_curlcake_m6a/unmod", "rna001_curlcake_m6a/reference.fa"),
    ],
    "rna004": [("rna004_betagal/ivt", "rna004_betagal/reference.fa")],
}
"""Runs that cover their positions several times, each with its reference."""
CPG_REACH = 12
"""In methylated runs, only k-mers further than this from any CpG are measured."""
FEATURES = ("level", "noise", "dwell")
LARGEST = 5
"""Residuals are clipped here, in SDs, so that a few misaligned reads do not decide a variance."""
DEEP = 5
DEGREES_OF_FREEDOM = (2.5, 3, 3.5, 4, 5, 6, 8, 12, 20, 50)


def residuals(inputs, is_methylated=False):
    """A row for each k-mer of each read. Levels are in the table's spreads."""
    frames, cpg = [], parse_motif("CG:0")
    for aligned in modcall.align(**inputs, motifs=["CG"] * is_methylated):
        read, count, chemistry = aligned.read, len(aligned.mean), aligned.chemistry
        own = slice(chemistry.centre, chemistry.centre + count)
        spread = canonical_table(chemistry).canonical.spread[kmer_index(aligned.kmers & 3, 4)]
        near = np.convolve(cpg.find(read.bases), np.ones(2 * CPG_REACH + 1))[CPG_REACH:][own] > 0
        level, noise, dwell = aligned.residuals.astype(float)
        frame = {
            "read": len(frames),
            "strand": f"{read.contig}{'+-'[read.is_reverse]}",
            "position": aligned.position,
            "kmer": rolling_kmers(np.pad(read.bases, RUN_KMER // 2), RUN_KMER)[own],
            **{"level": level / spread, "noise": noise, "dwell": dwell},
        }
        frames.append(pl.DataFrame(frame).filter(~np.isnan(level) & ~(near & is_methylated)))
    return pl.concat(frames)


def covariance(rows, groups, name):
    """The mean product of two different rows of one group."""
    value = pl.col(name)
    sums = rows.group_by(groups).agg(
        products=value.sum() ** 2 - (value**2).sum(), pairs=pl.len() * (pl.len() - 1.0)
    )
    return sums["products"].sum() / sums["pairs"].sum()


def measure(runs, units=None):
    """The sizes in these runs' residuals; noise and dwell are in `units`, or else their own SDs."""
    rows = pl.concat(run.with_columns(run=number) for number, run in enumerate(runs))
    units = units or (rows["noise"].std(), rows["dwell"].std())
    for name, unit in zip(FEATURES, (1, *units), strict=True):
        value = (pl.col(name) / unit).clip(-LARGEST, LARGEST)
        rows = rows.with_columns(value - value.mean().over("run"))
    site = ["run", "strand", "position"]
    means = rows.group_by(site).agg(pl.col(FEATURES).mean(), pl.first("kmer"), reads=pl.len())
    run = np.array([covariance(means, ["run", "kmer"], name) for name in FEATURES]).clip(0)
    shared = np.array([covariance(rows, site, name) for name in FEATURES]).clip(run)
    # Neighbours within one read share its drift, so each is taken from other reads than the other.
    even, odd = (
        rows.filter(pl.col("read") % 2 == half).group_by(site).agg(pl.mean("level"))
        for half in (0, 1)
    )
    pairs = even.join(odd.with_columns(pl.col("position") + 1), site)
    adjacent = (pairs["level"] * pairs["level_right"]).mean()
    return ErrorSizes(
        *units,
        position=np.sqrt(shared - run),
        run=np.sqrt(run),
        degrees_of_freedom=tails(means, shared[0], rows["level"].var() - shared[0]),
        neighbour_correlation=adjacent / shared[0],
    )


def tails(means, shared, private):
    """The likeliest degrees of freedom for the deep positions' mean levels, given their noise."""
    deep = means.filter(pl.col("reads") >= DEEP).head(20_000)
    level, sd = deep["level"].to_numpy(), np.sqrt(private / deep["reads"].to_numpy())
    grid = np.linspace(-LARGEST, LARGEST, 201)
    likelihoods = stats.norm.pdf(level[:, None], grid, sd[:, None])

    def fit(freedom):
        prior = stats.t.logpdf(grid, freedom, scale=np.sqrt(shared * (1 - 2 / freedom)))
        return np.log(likelihoods @ special.softmax(prior)).sum()

    return max(DEGREES_OF_FREEDOM, key=fit)


def measure_simulated(chemistry, sizes):
    table = modcall.predict_table(chemistry=chemistry)
    settings = Settings(count=120, length=1000, genome_size=6000, share=0, signal_format="pod5")
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch("modcall.simulation.pore.error_sizes", return_value=sizes),
    ):
        simulate(table, folder, settings)
        return measure([residuals({"reads": Path(folder) / "pod5"})], sizes[:2])


def rounded(sizes):
    return {name: np.round(value, 3).tolist() for name, value in sizes._asdict().items()}


def measure_real(data, run):
    stem, reference = run
    files = {"reads": f"{stem}.pod5", "bam": f"{stem}.bam", "reference": reference}
    return residuals({name: data / path for name, path in files.items()}, run in METHYLATED)


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("data", type=Path, help="the folder of real reads")
    parser.add_argument("--write", action="store_true")
    options, stored = parser.parse_args(), {}
    logging.disable(logging.WARNING)
    for chemistry, runs in RUNS.items():
        real = measure([measure_real(options.data, run) for run in runs])
        for title, one in (("real", real), ("simulated", measure_simulated(chemistry, real))):
            print(f"{chemistry:8}{title:10}{rounded(one)}", flush=True)
        stored[chemistry] = rounded(real)
    if options.write:
        rows = (f' "{name}": {json.dumps(sizes)}' for name, sizes in stored.items())
        ERROR_SIZES.write_text("{\n" + ",\n".join(rows) + "\n}\n")


if __name__ == "__main__":
    main()
