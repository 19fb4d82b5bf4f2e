"""The native engine's behaviour, on reads simulated in memory."""

from dataclasses import replace

import numpy as np
import pytest
from test_tables import random_table

from modcall.chemistry.bases import UNKNOWN, encode
from modcall.chemistry.pores import CHEMISTRIES
from modcall.engines import native
from modcall.errors import ReadSkipped
from modcall.evaluation.metrics import Classes
from modcall.model.competing import flat_posteriors
from modcall.predict.choice import starting_table
from modcall.reads.inputs import Inputs
from modcall.reads.read import Candidates, Read
from modcall.reads.readset import ReadSet
from modcall.simulation.pore import sequence_molecule


class NativeEngine(native.NativeEngine):
    def score(self, read, candidates):
        return flat_posteriors(super().score(read, candidates).llr)


def table_with(chemistry, *mods, size=2.0, uncertainty=0.1):
    """Random shifts of about `size` times the spread."""
    table = random_table(chemistry, *mods)
    scale = size * table.canonical.spread.mean() / 3
    shifts = tuple(
        replace(
            w, level=scale * w.level, spread=0 * w.spread, uncertainty=uncertainty * (w.level != 0)
        )
        for w in table.shifts
    )
    return replace(table, shifts=shifts)


def make_read(table, molecule, seed=0):
    trace = sequence_molecule(molecule, table, np.random.default_rng(seed))
    parents = np.array([0, 1, 2, 3, *("ACGT".index(m.parent) for m in table.modifications)])
    bases, index = parents[molecule].astype(np.uint8), np.arange(len(molecule))
    return Read("r", trace.signal, bases, "c", False, bases, index, index.astype(np.int32))


def marked(table, length=3000, every=15, seed=0):
    """A molecule whose sites take each form of the first modification's base at random."""
    random = np.random.default_rng(seed)
    molecule, index = (
        random.integers(0, 4, length).astype(np.uint8),
        np.arange(20, length - 20, every),
    )
    forms = ["ACGT".index(table.modifications[0].parent), *range(4, table.letters)]
    molecule[index] = random.choice(forms, len(index))
    return molecule, Candidates(index, np.ones(len(index), bool))


@pytest.mark.parametrize("chemistry", CHEMISTRIES)
def test_every_chemistry_is_called(chemistry):
    table = table_with(chemistry, "m6A" if "rna" in chemistry else "5mC")
    molecule, candidates = marked(table)
    p = NativeEngine(table).score(make_read(table, molecule), candidates)[:, 0]
    assert np.isnan(p).mean() < 0.03
    called = ~np.isnan(p)
    assert Classes(p[called], molecule[candidates.index][called] == 4).auc() > 0.93


def test_neighbours_that_share_kmers_get_calls_of_their_own():
    table = table_with("r9.4", "5mC")
    molecule, candidates = marked(table, every=3)
    p = NativeEngine(table).score(make_read(table, molecule), candidates)[:, 0]
    assert np.mean((p > 0.5) == (molecule[candidates.index] == 4)) > 0.85


def test_rival_modifications_share_one_probability():
    table = table_with("r9.4", "5mC", "5hmC")
    molecule, candidates = marked(table)
    p = NativeEngine(table).score(make_read(table, molecule), candidates)
    assert np.all(p.sum(axis=1) <= 1 + 1e-6)
    likeliest = np.array([1, 4, 5])[np.column_stack([1 - p.sum(axis=1), p]).argmax(axis=1)]
    assert np.mean(likeliest == molecule[candidates.index]) > 0.9


def test_a_site_does_not_depend_on_which_others_are_wanted():
    table = table_with("r9.4", "5mC")
    molecule, candidates = marked(table, every=4)
    engine, read = NativeEngine(table), make_read(table, molecule)
    some = np.random.default_rng(0).random(len(candidates.index)) < 0.02
    few = engine.score(read, replace(candidates, wanted=some))
    assert np.array_equal(few[some], engine.score(read, candidates)[some])


def test_signal_that_fits_no_form_is_uncertain():
    table = table_with("r9.4", "5mC", size=1)
    (window,) = table.shifts
    alien = replace(table, shifts=(replace(window, level=12 * np.sign(window.level)),))
    molecule, candidates = marked(table, length=8000, every=40)
    p = NativeEngine(table).score(make_read(alien, molecule), candidates)[:, 0]
    confident, is_alien = abs(p - 0.5) >= 0.2, molecule[candidates.index] == 4
    assert confident[~is_alien].mean() > 0.75
    assert confident[is_alien].mean() < 0.2


def test_an_uncertain_table_is_not_confidently_wrong():
    guess = table_with("r9.4", "5mC", size=1)
    (window,) = guess.shifts
    error = np.random.default_rng(1).normal(0, 3, len(window.level)) * (window.level != 0)
    true = replace(guess, shifts=(replace(window, level=window.level + error),))
    molecule, candidates = marked(true, length=20_000)
    read, wrong = make_read(true, molecule), {}
    for uncertainty in (0, 3):
        table = table_with("r9.4", "5mC", size=1, uncertainty=uncertainty)
        p = NativeEngine(table).score(read, candidates)[:, 0]
        wrong[uncertainty] = np.mean(abs(p - (molecule[candidates.index] == 4)) > 0.95)
    assert wrong[3] < 0.02 < wrong[0]


@pytest.mark.parametrize("chemistry, mod", [("r9.4", "5mC"), ("rna002", "m6A")])
def test_another_molecules_signal_is_refused(chemistry, mod):
    table = table_with(chemistry, mod)
    molecule, candidates = marked(table)
    read, other = (make_read(table, m) for m in (molecule, marked(table, seed=1)[0]))
    with pytest.raises(ReadSkipped, match="does not fit"):
        NativeEngine(table).score(replace(other, bases=read.bases), candidates)


@pytest.mark.parametrize("kind", ["flat", "noise", "extremes"])
def test_signal_that_is_no_read_is_refused(kind):
    table, random = table_with("r9.4", "5mC"), np.random.default_rng(0)
    molecule, candidates = marked(table, length=500)
    read = make_read(table, molecule)
    values = {"flat": [500], "noise": range(400, 600), "extremes": [-32768, 32767]}[kind]
    raw = random.choice(values, len(read.signal.raw)).astype(np.int16)
    with pytest.raises(ReadSkipped):
        NativeEngine(table).score(replace(read, signal=replace(read.signal, raw=raw)), candidates)


def test_a_stall_costs_few_sites():
    table = table_with("r9.4", "5mC")
    molecule, candidates = marked(table)
    read = make_read(table, molecule)
    stall = np.random.default_rng(0).normal(300, 12, 200_000).astype(np.int16)
    raw = np.insert(read.signal.raw, len(read.signal.raw) // 2, stall)
    p = NativeEngine(table).score(replace(read, signal=replace(read.signal, raw=raw)), candidates)
    assert np.mean(abs(p[:, 0] - (molecule[candidates.index] == 4)) < 0.5) > 0.92


def test_only_sites_beside_an_ambiguous_base_lose_their_call():
    table = table_with("r9.4", "5mC")
    molecule, candidates = marked(table)
    read = make_read(table, molecule)
    bases = read.bases.copy()
    bases[candidates.index[50] + 2] = UNKNOWN
    p = NativeEngine(table).score(replace(read, bases=bases), candidates)[:, 0]
    assert np.flatnonzero(np.isnan(p)).tolist() == [50]


@pytest.mark.parametrize("unit", ["CG", "CGG"])
def test_a_dense_repeat_is_called(unit):
    table, random = table_with("r9.4", "5mC", size=1), np.random.default_rng(0)
    flanks = random.integers(0, 4, (2, 1000)).astype(np.uint8)
    molecule = np.concatenate([flanks[0], encode(unit * (5000 // len(unit))), flanks[1]])
    index = 1000 + np.flatnonzero(molecule[1000:-1000] == 1)
    read = make_read(table, molecule)
    p = NativeEngine(table).score(read, Candidates(index, np.ones(len(index), bool)))[:, 0]
    assert np.isnan(p).mean() < 0.15
    assert np.nanmean(p) < 0.5


def test_too_many_forms_in_one_kmer_cost_only_some_calls():
    table = table_with("r10.4.1", "5mC", "5hmC", "5fC")
    molecule = np.random.default_rng(0).integers(0, 4, 600).astype(np.uint8)
    molecule[300:312] = 1
    index = np.flatnonzero(molecule == 1)
    p = NativeEngine(table).score(make_read(table, molecule), Candidates(index, index > 0))[:, 0]
    assert 0 < np.isnan(p[(index >= 300) & (index < 312)]).sum() < 12
    assert np.isnan(p).mean() < 0.15


@pytest.mark.parametrize("chemistry, mod", [("r9.4", "5mC"), ("rna004", "m5C")])
def test_mangled_reads_give_probabilities_or_are_skipped(chemistry, mod):
    table, random, called = table_with(chemistry, mod), np.random.default_rng(0), 0
    engine = NativeEngine(table)
    for seed in range(150):
        molecule = random.integers(0, 4, random.integers(30, 500)).astype(np.uint8)
        read = make_read(table, molecule, seed)
        raw, bases, called_at = (
            read.signal.raw.copy(),
            read.bases.copy(),
            read.basecall_index.copy(),
        )
        for array, value in (
            (raw, random.choice([-32768, 0, 32767])),
            (bases, UNKNOWN),
            (called_at, -1),
        ):
            start, size = random.integers(len(array)), int(len(array) * random.random() ** 6)
            array[start : start + size] = value
        raw = raw[: max(int(len(raw) * random.random() ** 0.1), 1)]
        read = replace(
            read, signal=replace(read.signal, raw=raw), bases=bases, basecall_index=called_at
        )
        index = np.flatnonzero(molecule == 1)
        try:
            p = engine.score(read, Candidates(index, random.random(len(index)) < 0.8))
        except ReadSkipped:
            continue
        called += 1
        assert np.all(np.isnan(p) | ((p >= 0) & (p <= 1)))
    assert called > 50


def large_shifts():
    """Lower levels at every G, which a smaller scale can nearly mimic."""
    table = starting_table(CHEMISTRIES["rna002"], ["m7G"], None, False)
    (window,) = table.shifts
    return replace(table, shifts=(replace(window, level=1.5 * window.level),))


def test_unmodified_reads_do_not_lock_onto_a_scale_at_which_they_look_modified(data):
    folder, table = data / "rna002_ecoli_23s", large_shifts()
    inputs = Inputs(reads=folder / "ivt.pod5", bam=folder / "ivt.bam", motifs="G")
    with ReadSet(inputs, threads=1) as reads:
        pairs = list(reads.iterate(reads.targets(table.modifications)))
    engine = NativeEngine(table)
    called = [np.mean(engine.score(*pair) > 0.5) for pair in pairs]
    assert np.mean(np.array(called) > 0.3) < 0.03


@pytest.mark.parametrize("fraction", [0.1, 1])
def test_large_shifts_are_found_in_sparsely_and_in_fully_modified_reads(fraction):
    table, random = large_shifts(), np.random.default_rng(0)
    engine, found = NativeEngine(table), []
    for seed in range(20):
        molecule = random.integers(0, 4, 400).astype(np.uint8)
        index = np.flatnonzero(molecule == 2)
        molecule[index[random.random(len(index)) < fraction]] = 4
        p = engine.score(make_read(table, molecule, seed), Candidates(index, index >= 0))[:, 0]
        found.append(p[molecule[index] == 4] > 0.5)
    assert np.concatenate(found).mean() > 0.8
