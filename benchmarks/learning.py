"""What `learn` gains, on reads and positions that it did not see.

    MODCALL_DATA=... python benchmarks/learning.py [TEST...]

Accuracy is that of `llr`, with every scored read-site called at 0. Tables start de novo unless a
line says otherwise, and `learn` is given no label.
"""

import argparse
import logging
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
from drawn_reads import (
    accuracy,
    at,
    at_position,
    describe,
    files,
    finding,
    learned,
    predicted,
    run,
)
from processes import MODCALL, measure
from real_data import real_data

import modcall
from modcall.chemistry.motifs import parse_motif
from modcall.chemistry.pores import get_chemistry
from modcall.predict.shifts import shifts_at
from modcall.simulation.run import simulate
from modcall.simulation.settings import Settings
from modcall.tables.bundled import bundled_measurements
from modcall.tables.measurements import is_modified
from modcall.tables.table import all_kmers

DATA = real_data()
REACH = 10
"""A site is isolated if no other lies this close."""
RRNA_SITES = (("m7G", 2069), ("m2G", 1835), ("m6A", 2030), ("m2G", 2445))
KEYS = ["read_id", "position", "strand"]


def say(name, text):
    print(f"  {name:42}{text}", flush=True)


def neighbours(read, motif="CG:0"):
    """For each base, the number of sites within `REACH`, itself included."""
    return np.convolve(parse_motif(motif).find(read.bases), np.ones(2 * REACH + 1, int), "same")


def compare(start, folds, modified=False):
    """Each fold has sample and control reads to learn from, and then those to score."""
    results = [learned(start, sample, control, modified) for sample, control, *_ in folds]
    tests = [fold[2:] for fold in folds]
    say("predicted", accuracy((start, *test) for test in tests))
    say("learned", accuracy((r.table, *test) for r, test in zip(results, tests, strict=True)))
    shares = (f"{finding(r).share:.0%}" if finding(r).is_found else "none" for r in results)
    say("fraction found in each fold", ", ".join(shares))
    return [result.table for result in results]


def by_read(sample, control, count=5):
    def split(pairs, n):
        return [pair for i, pair in enumerate(pairs) if i % count != n], pairs[n::count]

    parts = ((split(sample, n), split(control, n)) for n in range(count))
    return [(one[0], other[0], one[1], other[1]) for one, other in parts]


def by_contig(sample, control):
    return [
        tuple(
            [pair for pair in pairs if (pair[0].contig == contig) == is_test]
            for is_test in (False, True)
            for pairs in (sample, control)
        )
        for contig in sorted({read.contig for read, _ in sample})
    ]


def calls_of(**options):
    with tempfile.TemporaryDirectory() as scratch:
        modcall.call(**options, threads=1, output=Path(scratch, "calls"))
        return pl.read_csv(Path(scratch, "calls/calls.tsv.gz"), separator="\t")


def r10():
    """5mC on R10.4.1: `mod` and `can` in one default call, and then split by position."""
    both = {key: [files(name)[key] for name in ("mod", "can")] for key in ("reads", "bam")}
    both |= {"reference": files("mod")["reference"], "motifs": "CG:0"}
    is_modified = pl.col("read_id").is_in([read.id for read in run("mod")])
    callers = {"learned": calls_of(**both), "predicted": calls_of(**both, learn=False)}
    for peer in ("deepmod2", "remora"):
        rows = pl.concat(
            pl.read_csv(DATA / f"r10_human_controls/peers/{name}.{peer}.tsv.gz", separator="\t")
            for name in ("mod", "can")
        )
        callers[peer] = rows.with_columns(llr=pl.col("probability") - 0.5)
    for name, rows in callers.items():
        own = rows.height
        for other in callers.values():
            rows = rows.join(other, KEYS, "semi")
        parts = (rows.filter(kept)["llr"].to_numpy() for kept in (is_modified, ~is_modified))
        say(f"{name}, shared of its {own:,}", describe(*parts))

    middle = np.median(np.concatenate([read.positions for read in run("mod")]))
    halves = (
        (lambda read: read.positions < middle - 50),
        (lambda read: read.positions > middle + 50),
    )
    folds = [
        (
            at(run("mod") + run("can"), "CG:0", train),
            [],
            *(at(run(n), "CG:0", test) for n in ("mod", "can")),
        )
        for train, test in (halves, halves[::-1])
    ]
    table = compare(predicted("mod", "5mC", de_novo=False), folds)[0]
    far = (at(run(name), "C", lambda read: neighbours(read) == 0) for name in ("mod", "can"))
    say("Cs far from a CpG", accuracy([(table, *far)]))


def r9():
    """5mC at isolated CpGs on R9, in two folds that share no locus."""
    reads = [(read, kind) for kind, name in enumerate(("sssi", "pcr")) for read in run(name)]
    loci, fold, end, turn = [[[], []], [[], []]], 0, -1, [0, 0]
    for read, kind in sorted(reads, key=lambda pair: pair[0].positions.min()):
        if read.positions.min() > end:
            fold = turn[kind] = 1 - turn[kind]
        end = max(end, read.positions.max())
        loci[fold][kind].append(read)
    folds = [
        (
            at(sum(train, []), "CG:0"),
            [],
            *(at(own, "CG:0", lambda r: neighbours(r) == 1) for own in test),
        )
        for train, test in (loci, loci[::-1])
    ]
    compare(predicted("sssi", "5mC"), folds)
    table = predicted("sssi", "5mC", de_novo=False)
    say("measured", accuracy((table, *fold[2:]) for fold in folds))


def pseudouridine():
    """Pseudouridine 55 on RNA004, `wt` against `trub`: five folds of reads, then one tRNA out."""
    pairs = [at(run(name), "GTTCGA:2") for name in ("wt", "trub")]
    table = compare(predicted("wt", "pseudouridine"), by_read(*pairs))[0]
    compare(predicted("wt", "pseudouridine"), by_contig(*pairs))
    far = (at(run(n), "T", lambda r: abs(r.positions - 40) < 12) for n in ("wt", "trub"))
    say("Us far from it", accuracy([(table, *far)]))


def m6a():
    """m6A at every A on RNA002, leaving out one construct: without labels, and as `--modified`."""
    folds = by_contig(at(run("m6a"), "A"), at(run("no_m6a"), "A"))
    for modified in (False, True):
        compare(predicted("m6a", "m6A"), folds, modified)


def m7g():
    """m7G at every G on RNA002, leaving out one transcript."""
    compare(predicted("m7g", "m7G"), by_contig(at(run("m7g"), "G"), at(run("no_m7g"), "G")))


def rrna():
    """Single sites of 23S rRNA on RNA002, against `ivt`, in five folds of reads."""
    for mod, site in RRNA_SITES:
        print(f" {mod}{site}")
        pairs = (at_position(run(name), site - 1) for name in ("23s", "ivt"))
        compare(predicted("23s", mod), by_read(*pairs))


def true_brdu():
    """In DNAscent's table every T is BrdU; the predictor fills in the k-mers that hold both."""
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "brdu.model")
        path.write_text((DATA / "tables/dnascent_r9.4_brdu.model").read_text().replace("T", "X"))
        table = modcall.predict_table(chemistry="r9.4", mods=["BrdU"], train=[path])
    shifts = tuple(replace(window, uncertainty=0 * window.level) for window in table.shifts)
    return replace(predicted("amplified", "BrdU"), shifts=shifts)


def brdu():
    """Simulated R9.4 reads with BrdU at 30% of Ts, from DNAscent's measured table."""
    true = true_brdu()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "reads")
        simulate(true, folder, Settings(count=100, motifs=["T"], share=0.3, genome_size=200_000))
        inputs = {"reads": folder / "fast5", "bam": folder / "reads.bam", "motifs": "T"}
        inputs |= {"reference": folder / "reference.fa", "mods": "BrdU"}
        tables = {"true table": {"model": true}, "predicted": {"learn": False}, "default": {}}
        for name, table in tables.items():
            modcall.call(**inputs, **table, threads=1, output=Path(scratch, name))
            scores = modcall.evaluate([(Path(scratch, name), folder / "truth.tsv")])
            say(name, f"AUC {scores['auc']:.3f}; {scores['read_sites']:,} read-sites")


def shifts():
    """The error of 5mC shifts learned from NA12878, against nanopolish's measured ones."""
    start = predicted("na12878", "5mC")
    source = bundled_measurements(get_chemistry("r9.4"))[1]
    rows = source.measured & is_modified(source.kmers)
    kmers = source.kmers[rows]
    true = source.level[rows] - start.canonical.level[start.parent_index(kmers)]
    table = learned(start, at(run("na12878"), "CG:0")).table
    for name, own in (
        ("no shift", 0),
        ("de novo", shifts_at(start, kmers)),
        ("learned", shifts_at(table, kmers)),
    ):
        say(name, f"{np.sqrt(np.mean((own - true) ** 2)):.2f} pA")


def mixtures():
    """The fraction found in mixtures of whole `sssi` and `pcr` reads."""
    plain, modified = at(run("pcr"), "CG:0"), at(run("sssi"), "CG:0")
    sites = np.cumsum([len(candidates.index) for _, candidates in modified])
    others = sum(len(candidates.index) for _, candidates in plain)
    for count in np.unique(
        sites.searchsorted([others * s / (1 - s) for s in (0.05, 0.1, 0.3, 0.5, 0.8)])
    ):
        found = finding(learned(predicted("sssi", "5mC"), plain + modified[: count + 1]))
        say(f"{sites[count] / (sites[count] + others):.0%} modified", found.describe("5mC"))


def nulls():
    """Motifs that hold no modification, without a control and with one."""
    dna = {"CG:0": "5mC", "GC:1": "5mC", "GATC:1": "6mA", "TA:0": "BrdU", "GT:0": "8-oxoG"}
    rna = {"A": "m6A", "DRACH:2": "m6A", "T": "pseudouridine", "C": "m5C", "GA:0": "m7G"}
    cases = [(name, None, dna) for name in ("amplified", "pcr", "can", "wga")]
    cases += [(name, None, rna) for name in ("ivt", "no_m6a", "no_m7g", "betagal")]
    cases += [(name, name, rna) for name in ("ivt", "no_m6a")]
    cases += [("na12878", None, {"GATC:1": "6mA", "TA:0": "BrdU", "AT:0": "6mA", "GT:0": "8-oxoG"})]
    for name, control, motifs in cases:
        reads = run(name)[:40] if name == "amplified" else run(name)
        sample, other = (reads[::2], reads[1::2]) if control else (reads, [])
        found = [
            motif
            for motif, mod in motifs.items()
            if finding(learned(predicted(name, mod), at(sample, motif), at(other, motif))).is_found
        ]
        say(
            name + ", one half against the other" * bool(control),
            f"{len(found)} of {len(motifs)} {found}",
        )


def lone_sites():
    """Single unmodified sites of native 23S rRNA, against `ivt`."""
    known = np.loadtxt(DATA / "rna002_ecoli_23s/native.truth.bed", int, usecols=1)
    mods, found, read = (
        ("m6A", "m5C", "m2G", "pseudouridine"),
        [],
        max(run("ivt"), key=lambda r: len(r.bases)),
    )
    sites = [site for site in range(1803, 2850, 17) if abs(known - site).min() > 15]
    for site in sites:
        start = predicted("23s", mods[read.bases[read.positions == site][0]])
        result = learned(start, *(at_position(run(name), site) for name in ("23s", "ivt")))
        found += [site + 1] * finding(result).is_found
    say("found", f"{len(found)} of {len(sites)} {found}")


def surprising(window, size):
    """The modification adds this much at each position, with a random sign."""
    added = np.random.default_rng(1).choice([-size, size], window.width)
    return replace(window, level=window.level + (all_kmers(5, window.width) == 4) @ added)


def cost():
    """CPU seconds that learning adds to `call`, on simulated runs larger than its draw."""
    for name, mod, motif in (
        ("mod", "5mC", "CG:0"),
        ("mod", "6mA", "A"),
        ("amplified", "BrdU", "T"),
        ("m6a", "m6A", "A"),
        ("wt", "pseudouridine", "T"),
    ):
        with tempfile.TemporaryDirectory() as scratch:
            folder, table = Path(scratch, "reads"), predicted(name, mod)
            window = [surprising(w, table.canonical.spread.mean()) for w in table.shifts]
            settings = Settings(
                count=400, motifs=[motif], genome_size=200_000, signal_format="pod5"
            )
            simulate(replace(table, shifts=tuple(window)), folder, settings)
            command = *MODCALL, "call", "--reads", folder / "pod5", "--bam", folder / "reads.bam"
            command += "--reference", folder / "reference.fa", "--mod", mod, "--motif", motif
            command += "--threads", 1, "--force", "-o", Path(scratch, "calls")
            _, without, default = (
                measure(*command, *flag) for flag in (["--no-learn"], ["--no-learn"], [])
            )
            is_found = Path(scratch, "calls/learned.model").exists()
            say(
                f"{mod} at {motif}, {table.chemistry.name}",
                f"{default.cpu - without.cpu:.1f} s, {'found' if is_found else 'not found'}",
            )


def seeking():
    """What seeking adds to `call` on 100 Mb of simulated R9.4 reads that hold no modification."""
    with tempfile.TemporaryDirectory() as scratch:
        folder, size = Path(scratch, "reads"), {"count": 20_000, "length": 5000}
        settings = Settings(**size, motifs=["T"], share=0, genome_size=10**6, signal_format="pod5")
        simulate(predicted("amplified", "BrdU"), folder, settings)
        command = *MODCALL, "call", "--reads", folder / "pod5", "--mod", "BrdU", "--motif", "T"
        command += "--force", "-o", Path(scratch, "calls")
        without, default = (measure(*command, *flag) for flag in (["--no-learn"], []))
        say("CPU time", f"{default.cpu:.0f} s, against {without.cpu:.0f} s without learning")
        say("wall time", f"{default.wall:.0f} s, against {without.wall:.0f} s")


def cores():
    """The wall time of `learn` on one core and on two, with BrdU at 30% of Ts."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "reads")
        settings = Settings(count=500, motifs=["T"], share=0.3, genome_size=10**6)
        simulate(true_brdu(), folder, replace(settings, signal_format="pod5"))
        command = *MODCALL, "learn", "--reads", folder / "pod5", "--mod", "BrdU", "--motif", "T"
        command += "--max-reads", 20_000, "--force", "-o", Path(scratch, "table")
        _, one, two = (measure(*command, "--threads", count) for count in (2, 1, 2))
        say(
            "one core, two cores", f"{one.wall:.1f} s, {two.wall:.1f} s: {one.wall / two.wall:.2f}x"
        )


def main():
    tests = (
        r10,
        r9,
        pseudouridine,
        m6a,
        m7g,
        rrna,
        brdu,
        shifts,
        mixtures,
        nulls,
        lone_sites,
        cost,
        seeking,
        cores,
    )
    tests = {test.__name__: test for test in tests}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tests", nargs="*", help=f"default: {' '.join(tests)}")
    logging.disable(logging.WARNING)
    for name in parser.parse_args().tests or tests:
        print(tests[name].__doc__, flush=True)
        tests[name]()


if __name__ == "__main__":
    main()
