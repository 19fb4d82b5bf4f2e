"""The other commands, from the command line and from Python, beside the previous release.

    python benchmarks/commands.py [COMMAND...] [--reads 20,2000] [--keep DIR]

The reads are simulated R9.4 at a depth of 20, on which nothing was tuned. Python's times are those
of a second call, which leave out start-up. `alignment.py` and `scanning.py` compare with uncalled4.
"""

import argparse
import logging
import os
import tempfile
from collections import deque
from pathlib import Path

from processes import measure
from runs import simulate
from versions import RELEASED, TODAY, install_versions

import modcall
from modcall.plotting.region import plot_region
from modcall.plotting.run import plot

LENGTH, DEPTH, PARTS = 4000, 20, 4


def prepare(folder, reads, versions):
    """Reads, and each version's calls of them: whole, and region by region."""
    size = max(reads * LENGTH // DEPTH, 2 * LENGTH)
    files = {"reads": folder / "run/reads.pod5", "bam": folder / "run/reads.bam"}
    files["reference"] = folder / "reference.fa"
    inputs = [word for name, path in files.items() for word in (f"--{name}", path)]
    if not folder.exists():
        simulate(folder, "-n", reads, "--length", LENGTH, "--genome-size", size, "--seed", 7)
    for name, program in versions.items():
        call, step = (*program, "call", *inputs, "--motif", "CG"), size // PARTS
        regions = [
            ("--region", f"simulated:{n * step + 1}-{n * step + step}") for n in range(PARTS)
        ]
        for part, region in enumerate([(), *regions]):
            if not (output := folder / name / str(part)).exists():
                measure(*call, *region, "-o", output)
    return files, inputs


def jobs(folder, files, inputs, version):
    """Each command's words, and the same job in Python."""
    calls, *parts = (folder / version / str(part) for part in range(1 + PARTS))
    truth, output, region = folder / "truth.tsv", folder / "output", "simulated:1001-6000"
    rows = (row.split() for row in (folder / "sites.bed").open())
    site = next(f"{row[0]}:{row[2]}" for row in rows if int(row[1]) > LENGTH)
    one, anew = ("--threads", 1), {"threads": 1, "force": True}

    def to(name):
        return "-o", output / version / name, "--force"

    return {
        "align": (
            ("align", *inputs, *one, *to("events.parquet")),
            lambda: deque(modcall.align(**files), 0),
        ),
        "scan": (
            ("scan", *inputs, *one, *to("scan")),
            lambda: modcall.scan(**files, **anew, output=output / "scan"),
        ),
        "learn": (
            ("learn", *inputs, "--motif", "CG", "--de-novo", *one, *to("5mC.model")),
            lambda: modcall.learn(**files, motifs="CG", de_novo=True, **anew),
        ),
        "evaluate": (
            ("evaluate", "--calls", calls, "--truth", truth),
            lambda: modcall.evaluate([(calls, truth)]),
        ),
        "merge": (("merge", *parts, *one, *to("merged")), None),
        "plot-site": (
            ("plot", *inputs, "--site", site, *to("site.png")),
            lambda: plot(**files, site=site, output=output / "site.png", force=True),
        ),
        "plot-region": (
            ("plot", "--calls", calls, "--region", region, *to("region.png")),
            lambda: plot_region(calls=calls, region=region, output=output / "at.png", force=True),
        ),
    }


def in_python(job):
    for _ in range(2):
        start = sum(os.times()[:4])
        job()
    return sum(os.times()[:4]) - start


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("commands", nargs="*")
    parser.add_argument("--reads", default="20,2000")
    parser.add_argument("--keep", type=Path, help="a folder that keeps the inputs for the next run")
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    print(
        f"{'CPU s':12}{'reads':>6}{TODAY:>8}{'Python':>8}{RELEASED:>9}{'ratio':>7}{'peak MB':>12}"
    )
    with tempfile.TemporaryDirectory() as scratch:
        (home := (options.keep or Path(scratch)).resolve()).mkdir(parents=True, exist_ok=True)
        versions, nan = install_versions(home), float("nan")
        for reads in map(int, options.reads.split(",")):
            folder = home / f"simulated-{reads}"
            given = prepare(folder, reads, versions)
            by_version = {name: jobs(folder, *given, name) for name in versions}
            for command in options.commands or by_version[TODAY]:
                costs = {}
                for name in versions:
                    for _ in range(2):  # the first run fills the caches
                        costs[name] = measure(*versions[name], *by_version[name][command][0])
                now, job = costs[TODAY], by_version[TODAY][command][1]
                then = costs[RELEASED]
                print(
                    f"{command:12}{reads:6}{now.cpu:8.1f}{in_python(job) if job else nan:8.1f}"
                    f"{then.cpu:9.1f}{then.cpu / now.cpu:7.2f}{now.megabytes:7.0f}"
                    f"{then.megabytes:5.0f}".replace("nan", "  -"),
                    flush=True,
                )


if __name__ == "__main__":
    main()
