"""What the context model, adaptation and the bundled m6A table achieve on reads they did not see.

    MODCALL_DATA=... python benchmarks/signal_model.py [TEST...]

Accuracy is that of `llr`, with every scored read-site called at 0.
"""

import argparse
import logging
import time
from contextlib import suppress
from dataclasses import replace

import numpy as np
from drawn_reads import RUNS, accuracy, at, describe, learned, predicted, ratios, run
from learning import by_contig, neighbours, say
from real_data import real_data

from modcall.chemistry.motifs import parse_motif
from modcall.chemistry.pores import get_chemistry
from modcall.engines.adaptation import adapt_to_reads
from modcall.engines.native import Context, NativeEngine, Network, signal_models
from modcall.engines.positions import sites_of
from modcall.errors import ReadSkipped
from modcall.learning.bundling import m6a_on_rna002
from modcall.reads.read import Candidates
from modcall.tables.bundled import canonical_table

RUNS["actb"] = ("rna002", "rna001_hek293_actb/native.pod5", "ref.fa")
CPG = [parse_motif("CG:0")]
STRETCH = 500
"""Stretches of this many positions are fitted on and scored in turn."""


def chemistry_of(name):
    return get_chemistry(RUNS[name][0])


def variances(name, pairs, network=None):
    """Of a level, in pA²: the part that belongs to the position, and all of it."""
    engine = NativeEngine(canonical_table(chemistry_of(name)))
    if network:
        model = engine.signal_model(pairs[0][0])._replace(context=network)
        engine = NativeEngine(engine.table, model)
    keys, levels, strands = [], [], {}
    for read, hidden in pairs:
        with suppress(ReadSkipped):
            found = engine.align(read)
            is_hidden = np.bincount(hidden.index, minlength=len(read.bases))
            is_free = np.convolve(is_hidden, np.ones(engine.table.k), "valid") == 0
            kept = is_free & np.isfinite(found.residuals[0])
            strand = strands.setdefault((read.contig, read.is_reverse), len(strands))
            keys.append((strand << 32) + found.position[kept])
            levels.append(found.residuals[0, kept])
    level = np.concatenate(levels, dtype=float)
    level = np.clip(level - level.mean(), -4 * level.std(), 4 * level.std())
    _, position, reads = np.unique(np.concatenate(keys), return_inverse=True, return_counts=True)
    # The covariance of two reads at one position.
    products = np.bincount(position, level) ** 2 - np.bincount(position, level**2)
    return np.sum(products / np.maximum(reads - 1, 1)) / reads[reads > 1].sum(), level.var()


def variance():
    """The position's variance and the whole variance of a level, without and with context."""
    for name, motifs in (("can", []), ("na12878", CPG), ("ivt", []), ("no_m7g", []), ("trub", [])):
        pairs = [(read, sites_of(read, motifs)) for read in run(name)]
        before, after = (variances(name, pairs, one) for one in (Network.without_effect(), None))
        say(
            f"{name}, {RUNS[name][0]}",
            f"{before[0]:.2f} of {before[1]:.1f}; {after[0]:.2f} of {after[1]:.1f}; "
            f"{1 - after[0] / before[0]:.0%} removed",
        )


def curve():
    """The same after adapting to ever more reads, at positions that adaptation did not see."""

    def half(reads, hidden, motifs):
        for read in reads:
            index = np.flatnonzero(read.positions // STRETCH % 2 == hidden)
            index = np.union1d(index, sites_of(read, motifs).index)
            yield read, Candidates(index, np.ones(len(index), bool))

    faster = [replace(r, signal=replace(r.signal, sample_rate=5000.0)) for r in run("can")]
    for title, name, reads, motifs, counts in (
        ("can", "can", run("can"), [], (0, 8, 14)),
        ("can as 5 kHz", "can", faster, [], (0, 8, 14)),
        ("na12878", "na12878", run("na12878"), CPG, (0, 8, 16, 32, 69)),
    ):
        for count in counts:
            fitted, found = [], []
            for side in (0, 1):
                pairs = list(half(reads[:count], side, motifs))
                with (adaptation := adapt_to_reads(chemistry_of(name), pairs)).applied():
                    found.append(variances(name, list(half(reads, 1 - side, motifs))))
                fitted.append(adaptation.positions)
            shared, whole = np.mean(found, axis=0)
            say(f"{title}, {np.mean(fitted):,.0f} positions", f"{shared:.2f} of {whole:.2f}")


def absorption():
    """A fully modified sample's mean llr under the bundled table, before and after adapting."""
    for name, mod, motif in (("mod", "5mC", "CG:0"), ("sssi", "5mC", "CG:0"), ("m6a", "m6A", "A")):
        table, pairs = predicted(name, mod, de_novo=False), at(run(name), motif)
        means = [np.nanmean(ratios(table, pairs))]
        for given in (pairs, [(read, sites_of(read, [])) for read, _ in pairs]):
            with adapt_to_reads(table.chemistry, given).applied():
                means.append(np.nanmean(ratios(table, pairs)))
        say(name, "{:.3f}; {:.3f} if told the sites, {:.3f} if not".format(*means))


def calls():
    """Tables that were not learned from the run: de novo, and the bundled one."""

    def is_isolated(read):
        return neighbours(read) == 1

    for title, names, mod, motif, wanted in (
        ("R10.4.1 5mC", ("mod", "can"), "5mC", "CG:0", None),
        ("RNA004 pseudouridine 55", ("wt", "trub"), "pseudouridine", "GTTCGA:2", None),
        ("RNA001 m6A", ("m6a", "no_m6a"), "m6A", "A", None),
        ("R9 5mC, isolated CpGs", ("sssi", "pcr"), "5mC", "CG:0", is_isolated),
        ("R9 5mC, all CpGs", ("sssi", "pcr"), "5mC", "CG:0", None),
    ):
        pairs = [at(run(name), motif, wanted) for name in names]
        for kind in ("de novo", "bundled"):
            table = predicted(names[0], mod, de_novo=kind == "de novo")
            say(f"{title}, {kind}", accuracy([(table, *pairs)]))


def m7g():
    """Unmodified Gs with an llr above 0, under m7G tables learned on the other transcript."""
    folds = by_contig(at(run("m7g"), "G"), at(run("no_m7g"), "G"))
    trials = [(learned(predicted("m7g", "m7G"), *fold[:2]).table, *fold[2:]) for fold in folds]
    plain = np.concatenate([ratios(table, pairs) for table, _, pairs in trials])
    say(f"{np.mean(plain[~np.isnan(plain)] > 0):.1%}", accuracy(trials))


def m6a():
    """The bundled m6A table, refitted without each construct in turn; then the table on ACTB."""
    bundled, contigs = predicted("m6a", "m6A", de_novo=False), {r.contig for r in run("m6a")}
    tables = {}
    for contig in contigs:
        level, uncertainty, _ = m6a_on_rna002(real_data(), regions=sorted(contigs - {contig}))
        window = replace(bundled.shifts[0], level=level, uncertainty=uncertainty)
        tables[contig] = replace(bundled, shifts=(window,))

    def is_lone(read):
        return np.convolve(read.bases == 0, np.ones(2 * bundled.k - 1), "same") == 1

    for title, motif, wanted in (
        ("all As", "A", None),
        ("As that share no k-mer", "A", is_lone),
        ("DRACH", "DRACH:2", None),
    ):
        modified, plain = (
            np.concatenate(
                [
                    ratios(table, at([r for r in run(name) if r.contig == contig], motif, wanted))
                    for contig, table in tables.items()
                ]
            )
            for name in ("m6a", "no_m6a")
        )
        say(title, describe(modified, plain))
        say("  against 23S ivt", describe(modified, ratios(bundled, at(run("ivt"), motif, wanted))))

    pairs = at(run("actb"), "DRACH:2")
    llr, where = ratios(bundled, pairs), np.concatenate([r.positions[c.index] for r, c in pairs])
    truth = np.loadtxt(real_data() / "rna001_hek293_actb/native.truth.bed", str)
    means = {int(site): np.nanmean(llr[where == int(site)]) for site in truth[:, 1]}
    order = sorted(means, key=means.get, reverse=True)
    ranks = [order.index(int(site)) + 1 for site in truth[truth[:, 3] == "a", 1]]
    say("ACTB: ranks of its sites by mean llr", f"{ranks} of {len(order)}")


def speed():
    """CPU time of the context model, as a fraction of that of scoring the same reads' CpGs."""

    def predicting(table):
        predict = Context(signal_models(table.chemistry)[4000].context, table.chemistry).predict
        return lambda read, _: predict(read.bases, read.positions, read.is_reverse)

    def scoring(table):
        (engine := NativeEngine(table)).prepare()
        return engine.score

    def seconds(work, pairs):
        start = time.process_time()
        for pair in pairs:
            with suppress(ReadSkipped):
                work(*pair)
        return time.process_time() - start

    for name in ("amplified", "wga"):
        table, pairs = predicted(name, "5mC", de_novo=False), at(run(name), "CG:0")
        pairs.sort(key=lambda pair: (pair[0].contig, pair[0].positions.min()))
        own, whole = (
            min(seconds(make(table), pairs) for _ in range(5)) for make in (predicting, scoring)
        )
        bases = sum(len(read.bases) for read, _ in pairs)
        say(name, f"{own / whole:.0%}; {own / bases * 1e9:.0f} ns a base")


def main():
    tests = {t.__name__: t for t in (variance, curve, absorption, calls, m7g, m6a, speed)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tests", nargs="*", help=f"default: {' '.join(tests)}")
    logging.disable(logging.WARNING)
    for name in parser.parse_args().tests or tests:
        print(tests[name].__doc__, flush=True)
        tests[name]()


if __name__ == "__main__":
    main()
