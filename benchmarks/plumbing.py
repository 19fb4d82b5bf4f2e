"""The cost of everything in `call` but the engine and the outputs, with a job that does nothing.

    python benchmarks/plumbing.py [SAMPLE...] [--megabases 40] [--short-reads 1000000]
    python benchmarks/plumbing.py --libraries [SAMPLE...] [--megabases 40]
    python benchmarks/plumbing.py --kernels

Real reads from $MODCALL_DATA are repeated under new ids. A million tRNA reads take 15 GB of disk.
`--libraries` instead times each hand-written piece against the library that could replace it, and
`--kernels` the compiling of the engine with and without the changes that modcall makes to Numba.
"""

import argparse
import json
import resource
import sys
import tempfile
import time
from pathlib import Path

SAMPLES = {
    "R9.4": ("r94_ecoli/amplified", "ecoli_k12.fa", "5mC", "CG"),
    "R10.4.1": ("r10_human_controls/can", "r10_human_controls/ref.fa.gz", "5mC", "CG"),
    "tRNA": ("rna004_ecoli_trna/wt", "rna004_ecoli_trna/reference.fa", "m6A", "A"),
}
TRNA_BASES = 139


class DoNothing:
    def process(self, loaded, outcome):
        return None, outcome

    def pack(self, results):
        return {}, {}


def run_job(folder, reference, mod, motif, threads="2"):
    """Print the CPU seconds of each step."""
    import modcall.cli.call  # noqa: F401
    from modcall.chemistry.modifications import get_modifications
    from modcall.pipeline.runner import account, map_reads
    from modcall.pipeline.stage import fingerprint, staged_folder
    from modcall.reads.inputs import Inputs
    from modcall.reads.readset import ReadSet
    from modcall.reads.records import load_kernel
    from modcall.reads.signals import pod5  # noqa: F401

    def cpu():
        users = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
        return [usage.ru_utime + usage.ru_stime for usage in users]

    load_kernel()
    start, folder = cpu()[0], Path(folder)
    files = {"reads": folder / "reads.pod5", "bam": folder / "reads.bam", "reference": reference}
    inputs = Inputs(**files, motifs=motif)
    job = fingerprint(inputs.paths, inputs)
    with (
        staged_folder(folder / "nothing", "", ["none"], force=True, inputs=(), job=job) as stage,
        ReadSet(inputs, threads=int(threads), folder=stage.folder("inputs")) as reads,
    ):
        listing = sum(cpu()) - start
        targets = reads.targets(get_modifications([mod], reads.chemistry.molecule))
        shards = map_reads(DoNothing(), reads, targets, stage.folder("shards"), title="")
        called = account(shards, reads)["reads"]["called"]
    steps = {"start": start, "listing": listing, "parent": cpu()[0] - start}
    print(json.dumps(steps | {"reads": called, "shards": len(shards)}))


def time_draw(run, mod, motif, **options):
    from modcall.chemistry.modifications import get_modifications
    from modcall.reads.inputs import Inputs
    from modcall.reads.readset import ReadSet
    from modcall.reads.samples import draw_reads

    files = {"reads": run.folder / "reads.pod5", "bam": run.folder / "reads.bam"}
    with ReadSet(Inputs(**files, reference=run.reference, motifs=motif, **options)) as reads:
        targets = reads.targets(get_modifications([mod], reads.chemistry.molecule))
        start = time.process_time()
        drawn = draw_reads(reads, targets, 5000, 0, anywhere=True)
        elsewhere = f"{next(iter(reads.reference.lengths))}:1-1"
        return time.process_time() - start, [read.id for read, _ in drawn], elsewhere


def report(name, run, mod, motif):
    from processes import measure

    command = sys.executable, __file__, "job", run.folder, run.reference, mod, motif
    printed = run.folder / "steps.json"
    cost = min(measure(*command, stdout=printed) for _ in range(3))
    steps = json.loads(printed.read_text())
    whole, expected, region = time_draw(run, mod, motif)
    part, drawn, _ = time_draw(run, mod, motif, regions=region)
    assert drawn == expected
    print(
        f"{name:8}{run.bases / 1e6:6.0f}{1e9 * cost.cpu / run.bases:9.1f}"
        f"{1e6 * cost.cpu / steps['reads']:9.1f}{steps['start']:9.2f}{steps['listing']:9.2f}"
        f"{steps['parent']:9.3f}{steps['shards']:8}{cost.megabytes:6.0f}{whole:7.2f}{part:9.2f}"
    )


def main():
    import libraries
    from real_data import has_data, real_data
    from runs import repeat

    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("samples", nargs="*", metavar="SAMPLE", help=", ".join(SAMPLES))
    parser.add_argument("--megabases", type=float, default=40)
    parser.add_argument("--short-reads", type=int, default=1_000_000)
    parser.add_argument("--libraries", action="store_true")
    parser.add_argument("--kernels", action="store_true")
    options = parser.parse_args()
    if options.kernels:
        libraries.compare_compilers()
        return
    data = real_data()
    if not options.libraries:
        print("Times are CPU seconds, and the parent's is without start-up")
        print(
            " " * 11,
            "Mb  ns/base  us/read start-up  listing   parent  shards    MB   draw  in part",
        )
    for name in options.samples or SAMPLES:
        stem, reference, mod, motif = SAMPLES[name]
        if not has_data(name, f"{stem}.pod5", reference):
            continue
        most = TRNA_BASES * options.short_reads if name == "tRNA" else 1e7 * options.megabases
        for bases in [int(most) // 20] if options.libraries else [int(most) // 10, int(most)]:
            with tempfile.TemporaryDirectory() as scratch:
                files = data / f"{stem}.pod5", data / f"{stem}.bam", data / reference
                run = repeat(*files, Path(scratch, "run"), bases, False)
                (libraries.compare if options.libraries else report)(name, run, mod, motif)


if __name__ == "__main__":
    run_job(*sys.argv[2:]) if sys.argv[1:2] == ["job"] else main()
