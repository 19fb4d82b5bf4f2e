"""Time and memory of `predict-model`, what evidence teaches a table, and how much it needs."""

import logging
import tempfile
import time
from itertools import product
from pathlib import Path

import numpy as np
import pysam
from processes import MODCALL, measure
from real_data import real_data

import modcall
from modcall.predict import KmerEvidence, predict_table, refine_table
from modcall.predict.detectability import LEARNED_WITHIN, detectability, forecast
from modcall.predict.shifts import shifts_at
from modcall.tables.bundled import bundled_measurements
from modcall.tables.measurements import is_modified

REQUESTS = (
    "--de-novo",
    "--mod 5mC",
    "--mod 5mC --mod 6mA",
    "--mod 5mC --mod 5hmC --mod 6mA",
    "--chemistry r10.4.1 --mod 5mC",
    "--chemistry rna004 --mod m6A --mod pseudouridine",
)
NOISE_PA = 2.5
FORECASTS = (("r9.4", "5mC"), ("r9.4", "6mA"), ("r10.4.1", "5mC"), ("rna002", "m5C"))


def time_commands() -> None:
    for request in REQUESTS:
        with tempfile.TemporaryDirectory() as folder:
            options = [*request.split(), "-o", Path(folder, "table")]
            cost = measure(*MODCALL, "predict-model", *options)
        print(f"{request:<50} {cost.cpu:4.1f} CPU s {cost.megabytes:4.0f} MB")


def learn_from_simulated_evidence() -> None:
    """Observe the measured CpG k-mers at random, with noise, starting from the de novo table."""
    prior, truth = predict_table(de_novo=True), predict_table()
    cpg = bundled_measurements(prior.chemistry)[1]
    rows = np.flatnonzero(cpg.measured & is_modified(cpg.kmers))
    missing = truth.shifts[0].level - prior.shifts[0].level
    rng = np.random.default_rng(0)
    for count in (500, 2500, 13_000, 100_000):
        seen = rng.choice(rows, count)
        deviation = rng.normal(missing[seen], NOISE_PA)
        start = time.process_time()
        table = refine_table(
            prior, KmerEvidence(cpg.kmers[seen], deviation, np.full(count, NOISE_PA**2))
        )
        seconds = time.process_time() - start
        error = (table.shifts[0].level - truth.shifts[0].level)[rows]
        print(f"{count:>7} observations: {np.sqrt(np.mean(error**2)):.2f} pA, {seconds:.2f} CPU s")


def rms(values: np.ndarray) -> float:
    return float(np.sqrt(np.mean(values**2)))


def random_sites(count: int, k: int, rng: np.random.Generator) -> np.ndarray:
    """The k-mers that cover each of some lone modified bases."""
    bases = rng.integers(0, 4, (count, 2 * k - 1), np.uint8)
    bases[:, k - 1] = 4
    return np.lib.stride_tricks.sliding_window_view(bases, k, axis=1).reshape(-1, k)


def check_forecast_on_simulated_sites() -> None:
    """Start de novo, and observe the default table at as many sites as the forecast asks for."""
    rng = np.random.default_rng(0)
    for chemistry, mod in FORECASTS:
        prior, truth = (
            predict_table(chemistry=chemistry, mods=[mod], de_novo=blind) for blind in (True, False)
        )
        view, sites = detectability(prior, 0), forecast(prior, 0).sites
        seen, fresh = random_sites(sites, prior.k, rng), random_sites(2000, prior.k, rng)
        noise = truth.lookup(seen).spread
        deviation = rng.normal(shifts_at(truth, seen) - shifts_at(prior, seen), noise)
        table = refine_table(prior, KmerEvidence(seen, deviation, noise**2))
        error = rms(shifts_at(table, fresh) - shifts_at(truth, fresh))
        promised = LEARNED_WITHIN * np.hypot(view.shift, view.uncertainty)
        print(
            f"{chemistry} {mod}, {sites} simulated sites: {error:.2f} pA; forecast {promised:.2f}"
        )


def check_forecast_on_real_reads() -> None:
    """Learn 5mC in CpG from a few unlabelled human reads, and compare with nanopolish's table."""
    folder = real_data("r94_na12878") / "r94_na12878"
    inputs = {"reads": folder / "na12878.pod5", "bam": folder / "na12878.bam"}
    truth = predict_table()
    cpg = bundled_measurements(truth.chemistry)[1]
    kmers = cpg.kmers[cpg.measured & is_modified(cpg.kmers)]
    with pysam.AlignmentFile(inputs["bam"]) as bam:
        names = sorted({record.query_name for record in bam})
    for reads, seed in product((4, 6, 8), range(3)):
        with tempfile.NamedTemporaryFile("w") as chosen:
            print(*np.random.default_rng(seed).permutation(names)[:reads], sep="\n", file=chosen)
            chosen.flush()
            learned = modcall.learn(**inputs, motifs="CG", de_novo=True, read_list=chosen.name)
        found = learned.findings["5mC"]
        error = rms(shifts_at(learned.table, kmers) - shifts_at(truth, kmers))
        print(f"{reads} real reads, {found.share * found.sites:.0f} modified sites: {error:.2f} pA")


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    time_commands()
    learn_from_simulated_evidence()
    check_forecast_on_simulated_sites()
    check_forecast_on_real_reads()
