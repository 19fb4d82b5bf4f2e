"""Real reads held in memory, so that they can be mixed and split before `learn` sees them."""

from functools import cache

import numpy as np
from real_data import real_data

from modcall.chemistry.motifs import parse_motif
from modcall.chemistry.pores import get_chemistry
from modcall.engines.native import NativeEngine
from modcall.errors import ReadSkipped
from modcall.evaluation.metrics import Classes
from modcall.learning.sample import DrawnSample, Example
from modcall.learning.study import study
from modcall.predict.choice import starting_table
from modcall.reads.inputs import Inputs
from modcall.reads.read import Candidates
from modcall.reads.readset import ReadSet
from modcall.tables.table import parent_codes

ECOLI = "../ecoli_k12.fa"
RUNS = {
    "sssi": ("r9", "r9_ecoli_controls/sssi.pod5", ECOLI),
    "pcr": ("r9", "r9_ecoli_controls/pcr.pod5", ECOLI),
    "amplified": ("r9.4", "r94_ecoli/amplified.pod5", ECOLI),
    "ecoli": ("r9.4", "r94_ecoli/native.pod5", ECOLI),
    "na12878": ("r9.4", "r94_na12878/na12878.pod5", "ref.fa"),
    "mod": ("r10.4.1", "r10_human_controls/mod.pod5", "ref.fa.gz"),
    "can": ("r10.4.1", "r10_human_controls/can.pod5", "ref.fa.gz"),
    "wga": ("r10.4.1", "r10_human_wga/wga.blow5", "reference.fa"),
    "zymo": ("r10.4.1", "r10_5khz_zymo/native.pod5", "reference.fa"),
    "23s": ("rna002", "rna002_ecoli_23s/native.pod5", "ref.fa"),
    "ivt": ("rna002", "rna002_ecoli_23s/ivt.pod5", "ref.fa"),
    "m6a": ("rna002", "rna001_curlcake_m6a/m6a.pod5", "reference.fa"),
    "no_m6a": ("rna002", "rna001_curlcake_m6a/unmod.pod5", "reference.fa"),
    "m7g": ("rna002", "rna002_eligos_m7g/m7g.pod5", "reference.fa"),
    "no_m7g": ("rna002", "rna002_eligos_m7g/unmod.pod5", "reference.fa"),
    "wt": ("rna004", "rna004_ecoli_trna/wt.pod5", "reference.fa"),
    "trub": ("rna004", "rna004_ecoli_trna/trub.pod5", "reference.fa"),
    "betagal": ("rna004", "rna004_betagal/ivt.pod5", "reference.fa"),
}


def files(name):
    signal = real_data(RUNS[name][1]) / RUNS[name][1]
    reference = signal.parent / RUNS[name][2]
    return {"reads": signal, "bam": signal.with_suffix(".bam"), "reference": reference}


def load(**inputs):
    with ReadSet(Inputs(**inputs), threads=1) as reads:
        found = [read for read, _ in reads.iterate(reads.targets(()))]
    return sorted(found, key=lambda read: read.id)


@cache
def run(name):
    return load(**files(name))


@cache
def predicted(name, mod, de_novo=True):
    """For the chemistry of a run."""
    return starting_table(get_chemistry(RUNS[name][0]), [mod], None, de_novo)


def at(reads, motif, wanted=None):
    """Reads with their candidates. `wanted(read)` masks the bases at which they count."""
    find, pairs = parse_motif(motif).find, []
    for read in reads:
        index = np.flatnonzero(find(read.bases))
        mask = wanted(read)[index] if wanted else np.ones(len(index), bool)
        pairs += [(read, Candidates(index, mask))] * int(mask.any())
    return pairs


def at_position(reads, position):
    found = ((read, np.flatnonzero(read.positions == position)) for read in reads)
    return [(read, Candidates(index, np.ones(1, bool))) for read, index in found if len(index)]


def learned(start, sample, control=(), modified=False):
    sample, control = (
        DrawnSample("reads", [Example.of(*one) for one in pairs]) if pairs else None
        for pairs in (sample, control)
    )
    if modified:
        sample = sample.as_modified(parent_codes(start.modifications))
    return study(start, sample, control, is_vouched_for=True)


def finding(result):
    return next(iter(result.findings.values()))


def ratios(table, pairs):
    """The llr of each wanted read-site; NaN where there is none."""
    engine, parts = NativeEngine(table), [np.zeros(0)]
    for read, candidates in pairs:
        try:
            parts.append(engine.score(read, candidates).llr[candidates.wanted, 0])
        except ReadSkipped:
            parts.append(np.full(candidates.wanted.sum(), np.nan))
    return np.concatenate(parts)


def accuracy(trials):
    """Pooled over tables, each with its own modified and unmodified reads."""
    scores = [(ratios(table, one), ratios(table, other)) for table, one, other in trials]
    return describe(*map(np.concatenate, zip(*scores, strict=True)))


def describe(modified, plain):
    given = len(modified) + len(plain)
    modified, plain = modified[~np.isnan(modified)], plain[~np.isnan(plain)]
    truth = np.repeat([True, False], [len(modified), len(plain)])
    auc = Classes(np.concatenate([modified, plain]).astype(float), truth).auc()
    balanced = (np.mean(modified > 0) + np.mean(plain <= 0)) / 2
    return (
        f"AUC {auc:.3f}, balanced accuracy {balanced:.3f}; {len(modified):,} + {len(plain):,} "
        f"read-sites, {len(truth) / given:.0%} of those given"
    )
