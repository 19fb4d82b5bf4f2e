"""Speed and accuracy of `modcall call`, beside the previous release, nanopolish and f5c.

    MODCALL_DATA=... python benchmarks/calling.py [PART...] [--rows r9.4,trna] [--keep DIR]

speed      each row with default settings and every output; R9.4 also with the peers on PATH
growth     memory and the parent's serial share, at a tenth of each row's size and at all of it
first-run  the time that an empty cache adds
auc        both versions on every real set that has a truth
accuracy   beside nanopolish's calls
forms      each format of signal, two cores, and the Python API
scale      small jobs, long reads and sparse sites

Real reads are repeated under new ids. Run it on an idle machine.
"""

import argparse
import logging
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from calling_accuracy import BESIDE_NANOPOLISH, ECOLI, accuracy, auc
from processes import MODCALL, measure
from real_data import has_data, real_data
from runs import PEERS, repeat, simulate
from versions import RELEASED, REPOSITORY, TODAY, install_versions

import modcall

EXAMPLE = REPOSITORY / "example_data"
EXAMPLE_CALL = "call", "--reads", EXAMPLE / "fast5", "--sites", EXAMPLE / "sites.bed"


class Row(NamedTuple):
    title: str
    stem: str
    reference: str
    options: tuple[str, ...]
    size: float
    """The input's size, as a fraction of --megabases. RNA has more samples for each base."""


_R10 = "r10_human_controls/mod", "r10_human_controls/ref.fa.gz"
_TRNA = "rna004_ecoli_trna/wt", "rna004_ecoli_trna/reference.fa"
_CG, _A = ("--motif", "CG"), ("--mod", "m6A", "--motif", "A")
_C = "--mod", "5mC", "--mod", "5hmC", "--motif", "C"
ROWS = {
    "r9.4": Row("R9.4, every CpG", "r94_ecoli/amplified", ECOLI, _CG, 1),
    "r10": Row("R10.4.1, every CpG", *_R10, _CG, 1),
    "rna002": Row("RNA002, every A", "rna002_ecoli_23s/ivt", "rna002_ecoli_23s/ref.fa", _A, 0.5),
    "rna004": Row("RNA004, every A", "rna004_betagal/ivt", "rna004_betagal/reference.fa", _A, 0.5),
    "every-c": Row("R10.4.1, 5mC and 5hmC at every C", *_R10, _C, 0.5),
    "trna": Row("tRNA, every A", *_TRNA, _A, 0.35),
}


@dataclass
class Bench:
    folder: Path
    versions: dict[str, tuple]
    megabases: float
    peer_megabases: float
    rows: list[str]
    sets: str
    threads: int
    repeats: int
    timed: dict = field(default_factory=dict)

    def wants(self, title):
        return self.sets.lower() in title.lower()

    def each_row(self):
        rows = (ROWS[name] for name in self.rows)
        return (row for row in rows if has_data(row.title, f"{row.stem}.pod5", row.reference))

    def prepare(self, row, megabases, all_forms=False):
        data = real_data(f"{row.stem}.pod5", row.reference)
        files = data / f"{row.stem}.pod5", data / f"{row.stem}.bam", data / row.reference
        name = f"{row.stem.replace('/', '-')}-{megabases:g}{'-all' * all_forms}"
        return repeat(*files, self.folder / name, int(megabases * 1e6), all_forms)

    def time(self, row, megabases):
        """The run, and each version's least cost. They take turns, after filling their caches."""
        run = self.prepare(row, megabases)

        def cost(run, name):
            return run.call(*row.options, program=self.versions[name], threads=self.threads)

        if (row, megabases) not in self.timed:
            for name in self.versions:
                cost(self.prepare(row, 0), name)
            tries = [[cost(run, name) for name in self.versions] for _ in range(self.repeats)]
            least = map(min, zip(*tries, strict=True))
            self.timed[row, megabases] = dict(zip(self.versions, least, strict=True))
        return run, self.timed[row, megabases]


def speed(bench):
    """Returns each program's bases per CPU second on R9.4."""
    paces = {}
    print(f"\n{'CPU s per Mb':34}{'Mb':>6}{RELEASED:>9}{TODAY:>9}{'ratio':>7}{'peak MB':>12}")
    for row in bench.each_row():
        run, costs = bench.time(row, row.size * bench.megabases)
        then, now, megabases = costs[RELEASED], costs[TODAY], run.bases / 1e6
        print(
            f"{row.title:34}{megabases:6.1f}{then.cpu / megabases:9.3f}{now.cpu / megabases:9.3f}"
            f"{then.cpu / now.cpu:7.2f}{then.megabytes:7.0f}{now.megabytes:5.0f}",
            flush=True,
        )
        if row is not ROWS["r9.4"]:
            continue
        paces["modcall"] = run.bases / now.cpu
        for peer in PEERS if bench.peer_megabases else ():
            few = bench.prepare(row, bench.peer_megabases, all_forms=True)
            paces[peer] = few.bases / few.call_with(peer).cpu
            ratios = (run.bases / cost.cpu / paces[peer] for cost in (then, now))
            print(
                f"  {peer:32}{few.bases / 1e6:6.1f}{1e6 / paces[peer]:9.3f}",
                "  {} is {:.1f} times as fast, and today's code {:.1f}".format(RELEASED, *ratios),
            )
    return paces


def growth(bench):
    """What the larger input adds leaves out start-up and learning, which do not grow with it."""
    print(f"\n{'':42}{'Mb':>13}{'peak MB':>12}{'parent CPU s':>14}  its share: of all, of added")
    for row in bench.each_row():
        sizes = (row.size * bench.megabases * share for share in (0.1, 1))
        (few, small), (many, large) = (bench.time(row, megabases) for megabases in sizes)
        for name in bench.versions:
            one, ten = small[name], large[name]
            print(
                f"{row.title:34}{name:8}{few.bases / 1e6:7.1f}{many.bases / 1e6:6.1f}"
                f"{one.megabytes:7.0f}{ten.megabytes:5.0f}{one.parent:8.2f}{ten.parent:6.2f}"
                f"{ten.parent / ten.cpu:20.1%}"
                f"{(ten.parent - one.parent) / (ten.cpu - one.cpu):10.1%}",
                flush=True,
            )


def first_run(bench):
    print(f"\n{'The example call':18}{'first: CPU s':>14}{'wall s':>8}{'second: CPU s':>15}")
    for name, program in bench.versions.items():
        with tempfile.TemporaryDirectory() as empty:
            caches = "env", f"XDG_CACHE_HOME={empty}", f"NUMBA_CACHE_DIR={empty}"
            command = *caches, *program, *EXAMPLE_CALL, "-o", Path(empty, "calls"), "--force"
            first, second = measure(*command), measure(*command)
        print(f"{name:18}{first.cpu:14.1f}{first.wall:8.1f}{second.cpu:15.2f}", flush=True)


def forms(bench):
    run = bench.prepare(ROWS["r9.4"], bench.megabases / 2, all_forms=True)
    bench.prepare(ROWS["r9.4"], 0).call()  # fills the caches
    signals = {
        "pod5": "reads.pod5",
        "blow5": "reads.blow5",
        "VBZ fast5": "vbz",
        "gzip fast5": "gzip",
    }
    costs = {form: run.call(signal=signal) for form, signal in signals.items()}
    costs["pod5, 2 cores"] = two = run.call(threads=2)
    print(f"\n{f'{run.bases / 1e6:.1f} Mb of R9.4':24}{'bases/CPU s':>12}{'wall s':>8}{'MB':>6}")
    for name, cost in costs.items():
        print(f"{name:24}{run.bases / cost.cpu:12,.0f}{cost.wall:8.1f}{cost.megabytes:6.0f}")
    print(f"One core to two: {costs['pod5'].wall / two.wall:.2f}x")
    files = {"reads": run.folder / "reads.pod5", "bam": run.folder / "reads.bam"}
    files |= {"reference": run.reference, "output": run.folder / "calls"}
    for _ in range(2):  # the second time, everything is imported and loaded
        start = time.perf_counter()
        modcall.call(**files, motifs="CG", threads=2, force=True)
    print(f"Python API on 2 cores, without start-up: {time.perf_counter() - start:.1f} s")


def scale(bench):
    def show(name, cost, bases=None):
        pace = f"{1e9 * cost.cpu / bases:6.0f} ns/base" if bases else ""
        print(f"{name:44}{cost.cpu:7.2f} CPU s{cost.wall:7.2f} s{cost.megabytes:6.0f} MB{pace}")

    def best_of(*command):
        return min((measure(*MODCALL, *command) for _ in range(5)), key=lambda cost: cost.wall)

    print()
    show("modcall --help", best_of("--help"))
    show("The example call", best_of(*EXAMPLE_CALL, "-o", bench.folder / "example", "--force"))
    long = simulate(
        bench.folder / "long", "-n", 4, "--length", 1_000_000, "--genome-size", 3_000_000
    )
    show("Simulated reads of about 1 Mb", long.call(), long.bases)
    spread = simulate(
        bench.folder / "spread", "-n", 2500, "--length", 4000, "--genome-size", 2_000_000
    )
    show("10 Mb of simulated reads, every CpG", spread.call())
    rows = (bench.folder / "spread" / "sites.bed").read_text().splitlines(keepends=True)
    for step in (100, 10_000):
        (bench.folder / "few.bed").write_text("".join(rows[::step]))
        show(f"  one site in {step:,}", spread.call("--sites", bench.folder / "few.bed"))
    contig = rows[0].split()[0]
    show("  a region of 1% of the genome", spread.call("--region", f"{contig}:500001-520000"))


def draw(speeds, aucs, path):
    from matplotlib.figure import Figure

    ours = speeds["modcall"]
    points = {name: (ours, auc) for name, auc in aucs.items() if name.startswith("modcall")}
    if peers := [peer for peer in PEERS if peer in speeds]:
        points[" and ".join(peers)] = (max(speeds[peer] for peer in peers), aucs["nanopolish"])
    figure = Figure(figsize=(5.5, 3.6), layout="constrained")
    axes = figure.subplots()
    for name, point in points.items():
        axes.scatter(*point, color="C3" if name.startswith("modcall") else "0.3")
        axes.annotate(name, point, xytext=(0, 7), textcoords="offset points", ha="center")
    axes.set(xscale="log", xlim=(3e4, 4e6), ylim=(0.8, 1))
    axes.set(xlabel="Bases per CPU second (R9.4)", ylabel="AUC on isolated CpGs (R9 controls)")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=120)


def main():
    usual = speed, growth, first_run, auc, accuracy
    parts = {part.__name__.replace("_", "-"): part for part in (*usual, forms, scale)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("parts", nargs="*", default=[*parts][: len(usual)], help="default: all but the last two")
    add("--rows", type=lambda text: text.split(","), default=[*ROWS], help=",".join(ROWS))
    add("--sets", default="", help="for auc: only the sets with this in their title")
    add("--megabases", type=float, default=40, help="of the CpG rows; 40 gives 100,000 tRNA reads")
    add("--peer-megabases", type=float, default=4, help="peers take 13 s for each; 0 for none")
    add("--threads", type=int, default=1)
    add("--repeats", type=int, default=1, help="of each timing; the least counts")
    add("--keep", type=Path, help="a folder that keeps the prepared inputs for the next run")
    add("--plot", type=Path, help="draw accuracy against speed")
    options = vars(parser.parse_args())
    names, keep, plot = map(options.pop, ("parts", "keep", "plot"))
    for given, known in ((names, parts), (options["rows"], ROWS)):
        if unknown := set(given) - set(known):
            parser.error(f"{unknown.pop()} is not one of {', '.join(known)}")
    if plot and not {"speed", "accuracy", "r9.4"} <= {*names, *options["rows"]}:
        parser.error("--plot needs the parts speed and accuracy, and the row r9.4")
    real_data(*BESIDE_NANOPOLISH if plot else ())
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as scratch:
        (folder := (keep or Path(scratch)).resolve()).mkdir(parents=True, exist_ok=True)
        bench = Bench(folder, install_versions(folder), **options)
        results = {name: parts[name](bench) for name in names}
    if plot:
        draw(results["speed"], results["accuracy"], plot)


if __name__ == "__main__":
    main()
