"""The workflow on a real Slurm, against a single run.

    python -m benchmarks.cluster [--parts 20]

It starts the test cluster, calls and compares a simulated experiment in parts with the command of
docs/workflow.md, and cancels one job while that is calling. It needs Debian's slurm-wlm and munge,
and snakemake-executor-plugin-slurm.
"""

import argparse
import gzip
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import modcall
from modcall.simulation.run import simulate
from modcall.simulation.settings import Settings

WORKFLOW = Path(__file__).resolve().parents[1] / "workflow"
MOD, MOTIF = "6mA", "AT:0"
"""No measured table covers these sites, so the run learns one."""
SAMPLES = ("wt1", "wt2", "ko1", "ko2")
RESULTS = ("calls.tsv.gz", "sites.tsv.gz", "sites.bed", "segments.bed", "fractions.tsv")


def make_experiment():
    table, genome = modcall.predict_table(mods=[MOD]), {"genome_size": 6000}
    for seed, name in enumerate(SAMPLES):
        sites = {"motifs": [MOTIF], "pattern": "sites", "share": 0.8 * name.startswith("wt")}
        settings = Settings(count=60, length=1000, seed=seed, site_seed=0, **sites, **genome)
        simulate(table, Path(name), settings)
        genome = {"reference": Path("wt1/reference.fa")}
    rows = (f"{name},{name[:2]},{name}/fast5,{name}/reads.bam\n" for name in SAMPLES)
    Path("samples.csv").write_text("".join(["sample,condition,reads,bam\n", *rows]))


def jobs(*options):
    """The id, state, memory, time limit and rule of each job."""
    command = "squeue", "--noheader", "--format", "%i %T %m %l %k", *options
    return [line.split() for line in subprocess.check_output(command, text=True).splitlines()]


def run_workflow(parts):
    config = "sample_sheet=samples.csv", "reference=wt1/reference.fa", "between=wt ko"
    command = (
        *(sys.executable, "-m", "snakemake", "--snakefile", WORKFLOW / "Snakefile"),
        *("--executor", "slurm", "--jobs", "100", "--retries", "2"),
        *("--config", *config, f"options=--mod {MOD} --motif {MOTIF}", f"parts={parts}"),
    )
    cancelled, parts_folder = None, Path("results/work/parts")
    with Path("log").open("w") as log, subprocess.Popen(command, stdout=log, stderr=log) as run:
        while run.poll() is None:
            time.sleep(0.05)
            if cancelled or len([*parts_folder.glob("[0-9]*")]) < parts // 2:
                continue
            if any(parts_folder.glob(".modcall-partial-*/calling")):
                cancelled = jobs("--states", "RUNNING")[0]
                subprocess.run(["scancel", cancelled[0]], check=True)
    if run.returncode or not cancelled:
        sys.exit(
            f"The workflow failed, or no job was cancelled:\n{Path('log').read_text()[-5000:]}"
        )
    every = sorted(jobs("--states", "all"), key=lambda job: int(job[0]))
    print(f"{len(every)} jobs. The cancelled one and its retry (id, state, memory, time, rule):")
    print(*(f"  {' '.join(job)}" for job in every if job[4] == cancelled[4]), sep="\n")


def content(path):
    is_compressed = path.suffix == ".gz"
    return gzip.decompress(path.read_bytes()) if is_compressed else path.read_bytes()


def check_against_a_single_run():
    inputs = {"sample_sheet": "samples.csv", "reference": "wt1/reference.fa"}
    single = modcall.call(**inputs, mods=MOD, motifs=MOTIF, output="single/calls")
    compared = modcall.compare(single.folder, between=("wt", "ko"), output="single/compared")
    names = [f"calls/{sample}/{name}" for sample in SAMPLES for name in RESULTS]
    names.append("compared/differences.tsv.gz")
    for name in names:
        if content(Path("results", name)) != content(Path("single", name)):
            sys.exit(f"{name} differs from that of a single run")
    is_learned = Path("results/table/learned.model").exists()
    print(f"All {len(names)} tables equal those of a single run. A table was learned: {is_learned}")
    print(compared)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--parts", type=int, default=20)
    parser.add_argument("--keep", type=Path, help="a new folder in which to leave the files")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = (options.keep or Path(scratch)).absolute()
        script, cluster = WORKFLOW / "test-cluster.sh", folder / "cluster"
        subprocess.run([script, "start", cluster], check=True)
        try:
            os.chdir(folder)
            os.environ["SLURM_CONF"] = str(cluster / "slurm.conf")
            os.environ["SNAKEMAKE_PROFILE"] = str(cluster / "profile")
            os.environ["PATH"] = f"{cluster}/bin:{os.environ['PATH']}"
            make_experiment()
            run_workflow(options.parts)
        finally:
            subprocess.run([script, "stop", cluster], check=True)
        check_against_a_single_run()


if __name__ == "__main__":
    main()
