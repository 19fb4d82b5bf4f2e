"""Adapting the context model to a run: it learns the run's error, and nothing else."""

from dataclasses import replace

import numpy as np
import pytest
from test_engine import make_read, table_with

from modcall.chemistry.motifs import parse_motif
from modcall.chemistry.pores import get_chemistry
from modcall.engines.adaptation import adapt, adapt_to_reads
from modcall.engines.native import Context, NativeEngine, signal_models
from modcall.engines.positions import LEVEL, PositionMeans, sites_of
from modcall.reads.inputs import Inputs
from modcall.reads.readset import ReadSet
from modcall.tables.bundled import canonical_table
from modcall.tables.table import parent_codes

R94 = get_chemistry("r9.4")


def amplified(data, **options):
    files = {"reads": data / "r94_ecoli/amplified.pod5", "bam": data / "r94_ecoli/amplified.bam"}
    return ReadSet(Inputs(**files, reference=data / "ecoli_k12.fa", **options), threads=1)


def weights(adaptation):
    (model,) = adaptation.models.values()
    return model.context.last


def test_adaptation_corrects_a_model_of_another_sample_rate_at_new_positions(data):
    folder, chemistry = data / "r10_human_wga", get_chemistry("r10.4.1")
    files = {"reads": folder / "wga.blow5", "bam": folder / "wga.bam"}
    with ReadSet(Inputs(**files, reference=folder / "reference.fa"), threads=1) as reads:
        pairs = [
            (replace(read, signal=replace(read.signal, sample_rate=5000.0)), sites)
            for read, sites in reads.iterate(reads.targets(()))
        ]

    def variance():
        return PositionMeans.measure(NativeEngine(canonical_table(chemistry)), pairs[1::2]).variance

    before = variance()[LEVEL]
    with adapt_to_reads(chemistry, pairs[::2]).applied():
        assert variance()[LEVEL] < 0.92 * before
    assert variance()[LEVEL] == before


def test_adaptation_does_not_depend_on_regions(data):
    with amplified(data) as whole:
        (contig,) = whole.alignments.contigs
        expected = weights(adapt([whole]))
    with amplified(data, regions=[f"{contig}:1-1000"]) as part:
        assert np.array_equal(weights(adapt([part], part.targets(()))), expected)
        assert not part.skipped


def test_a_small_run_keeps_the_bundled_model_and_loads_no_signal(example, monkeypatch):
    with ReadSet(Inputs(reads=example / "fast5"), threads=1) as reads:
        monkeypatch.delattr(ReadSet, "load")
        assert adapt([reads]).describe() == {"adapted": False, "positions": 0}


def simulated(table, motif=None, fraction=0.0, variants=0.0):
    """Reads of fixed sequences, and their sites. The reference lacks the molecules' variants."""
    random, pairs = np.random.default_rng(0), []
    for seed in range(12):
        bases = np.random.default_rng(seed).integers(0, 4, 3000).astype(np.uint8)
        molecule = np.where(random.random(3000) < variants, bases ^ 2, bases)
        if motif:
            molecule[parse_motif(motif).find(bases) & (random.random(3000) < fraction)] = 4
        read = replace(make_read(table, molecule, seed), contig=str(seed), bases=bases)
        pairs.append((read, sites_of(read, [parse_motif(motif)] if motif else [])))
    return pairs


def predicted_levels(pairs, bases):
    models = adapt_to_reads(R94, pairs).models
    model = models.get((R94, 4000), signal_models(R94)[4000])
    return Context(model.context, R94).predict(bases)[:, LEVEL]


@pytest.mark.parametrize("is_named", [True, False])
@pytest.mark.parametrize("size", [0.4, 1.5])
@pytest.mark.parametrize(
    "mod, motif, fraction", [("5mC", "GC:1", 1), ("6mA", "A", 1), ("BrdU", "T", 1 / 3)]
)
def test_a_modification_is_not_absorbed(mod, motif, fraction, size, is_named):
    table = table_with("r9.4", mod, size=size)
    (window,) = (
        table.shifts
    )  # A shift that is mostly the same at every site is the easiest to learn.
    offset = size * table.canonical.spread.mean() * (window.level != 0)
    table = replace(table, shifts=(replace(window, level=0.5 * window.level + offset),))
    pairs = simulated(table, motif, fraction)
    if not is_named:
        pairs = [(read, sites_of(read, [])) for read, _ in pairs]
    bases = np.random.default_rng(99).integers(0, 4, 20_000).astype(np.uint8)
    marked = np.where(parse_motif(motif).find(bases), np.uint8(4), bases)
    kmers = np.lib.stride_tricks.sliding_window_view(marked, table.k)
    plain = parent_codes(table.modifications)[kmers]
    shift = fraction * (table.lookup(kmers).level - table.lookup(plain).level)
    bundled = Context(signal_models(R94)[4000].context, R94).predict(bases)[:, LEVEL]
    # The model may move towards that of the same run without the modification, and nowhere else.
    change = predicted_levels(pairs, bases) - bundled
    allowed = predicted_levels(simulated(table), bases) - bundled
    terms = np.column_stack([shift, allowed, table.lookup(plain).level, np.ones(len(shift))])
    assert np.linalg.lstsq(terms, change)[0][0] < 0.05


def test_variants_are_not_absorbed():
    """They stand out as far as they do after adapting to the same run without them."""
    table = canonical_table(R94)
    pairs = simulated(table, variants=0.01)

    def residuals(adapted_to):
        adaptation = adapt_to_reads(R94, adapted_to * 3)
        assert adaptation.models
        with adaptation.applied():
            engine = NativeEngine(table)
        return np.concatenate([engine.align(read).residuals[0] for read, _ in pairs])

    unseen, seen = residuals(simulated(table)), residuals(pairs)
    is_far = (abs(unseen) > 8) & np.isfinite(seen)
    assert is_far.sum() > 100
    assert np.median(seen[is_far] / unseen[is_far]) > 0.98
