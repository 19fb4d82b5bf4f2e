from dataclasses import replace

import numpy as np
import pytest

from modcall.chemistry.modifications import get_modification
from modcall.chemistry.pores import CHEMISTRIES
from modcall.predict import fit_table, predict_table
from modcall.tables.bundled import bundled_measurements, measured_motifs
from modcall.tables.letters import spell
from modcall.tables.measurements import is_modified
from modcall.tables.reading import read_table
from modcall.tables.table import all_kmers

R94 = CHEMISTRIES["r9.4"]
CANONICAL, CPG, DAM = bundled_measurements(R94)[:3]
FIVE_MC = CPG.modifications[0]


def rms(values):
    return np.sqrt(np.mean(values**2))


def coverage(error, uncertainty):
    return np.mean(np.abs(error) <= 1.645 * uncertainty)


def split(rows, fraction):
    order = np.random.default_rng(0).permutation(rows)
    return np.split(order, [int(fraction * len(rows))])


def measured_rows(source):
    return np.flatnonzero(source.measured & is_modified(source.kmers))


def true_shifts(source):
    parents = np.flatnonzero(~is_modified(source.kmers))
    table = fit_table(R94, source.modifications, [CANONICAL])
    return source.level - source.level[parents][table.parent_index(source.kmers)]


def write_levels(path, source, rows=slice(None)):
    pairs = zip(spell(source.kmers[rows], "M"), source.level[rows], strict=True)
    path.write_text("".join(f"{kmer}\t{level}\n" for kmer, level in pairs))
    return path


@pytest.fixture(scope="module")
def de_novo():
    return predict_table(de_novo=True)


@pytest.fixture(scope="module")
def default():
    return predict_table()


@pytest.mark.parametrize(("fraction", "target"), [(0.4, 0.27), (0.1, 0.65)])
def test_some_canonical_kmers_give_the_rest(fraction, target, tmp_path):
    seen, hidden = split(np.arange(4096), fraction)
    table = predict_table(train=[write_levels(tmp_path / "some.tsv", CANONICAL, seen)])
    error = table.canonical.level - CANONICAL.level
    assert 0.1 < rms(error[hidden]) <= target
    assert 0.8 <= coverage(error[hidden], table.canonical.uncertainty[hidden]) <= 0.97
    assert np.abs(error[seen]).max() < 1e-6
    assert table.provenance["measured_kmers"] == f"canonical {len(seen)}, 5mC 0"


def test_a_base_never_seen_is_predicted_from_its_structure():
    has_g = (CANONICAL.kmers == 2).any(axis=1)
    table = fit_table(R94, [], [CANONICAL.select(~has_g)])
    assert rms((table.canonical.level - CANONICAL.level)[has_g]) < 10


def test_few_modified_kmers_give_the_rest():
    seen, hidden = split(measured_rows(CPG), 0.05)
    rows = np.append(np.flatnonzero(~is_modified(CPG.kmers)), seen)
    (shifts,) = fit_table(R94, [FIVE_MC], [CPG.select(rows)]).shifts
    error = (shifts.level - true_shifts(CPG))[hidden]
    assert rms(error) <= 0.8
    assert 0.8 <= coverage(error, shifts.uncertainty[hidden]) <= 0.97


@pytest.mark.parametrize("source", bundled_measurements(R94)[1:], ids=lambda one: one.source[-3:])
def test_de_novo_beats_no_shift_and_knows_its_error(source):
    (shifts,) = predict_table(mods=source.modifications, de_novo=True).shifts
    rows = measured_rows(source)
    truth = true_shifts(source)[rows]
    error = shifts.level[rows] - truth
    assert rms(error) < 0.9 * rms(truth)
    assert coverage(error, shifts.uncertainty[rows]) >= 0.8
    assert rms(shifts.uncertainty[rows]) < 1.5 * rms(error)


def test_de_novo_owes_nothing_to_the_measurements(de_novo, tmp_path):
    blind = fit_table(R94, [FIVE_MC], [CANONICAL])
    by_structure = predict_table(mods=["mine=Cc1cn(C2CC(O)C(CO)O2)c(=O)nc1N"], de_novo=True)
    only_modified = write_levels(tmp_path / "5mC.tsv", CPG, measured_rows(CPG))
    despite_train = predict_table(train=[only_modified], de_novo=True)
    for table in (de_novo, by_structure, despite_train):
        np.testing.assert_array_equal(table.shifts[0].level, blind.shifts[0].level)
        np.testing.assert_array_equal(table.shifts[0].uncertainty, blind.shifts[0].uncertainty)


def test_measured_rows_come_back_and_filler_does_not(default):
    rows = default.lookup(CPG.kmers)
    np.testing.assert_allclose(rows.level[CPG.measured], CPG.level[CPG.measured])
    np.testing.assert_allclose(rows.spread[CPG.measured], CPG.spread[CPG.measured])
    assert rms((rows.level - CPG.level)[~CPG.measured]) > 1
    assert np.median(rows.uncertainty[~CPG.measured]) > 3 * np.median(
        rows.uncertainty[CPG.measured]
    )


def test_shifts_are_taken_within_a_source():
    other_run = replace(DAM, level=DAM.level + 3)
    (shifts,) = fit_table(R94, DAM.modifications, [CANONICAL, other_run]).shifts
    rows = measured_rows(DAM)
    np.testing.assert_allclose(shifts.level[rows], true_shifts(DAM)[rows], atol=1e-9)


def test_a_measured_relative_informs_a_new_modification(default):
    hydroxy = get_modification("5hmC", "dna")
    informed = fit_table(R94, [hydroxy], [CPG]).shifts[0]
    blind = fit_table(R94, [hydroxy], [CANONICAL]).shifts[0]
    rows = measured_rows(CPG)
    assert np.corrcoef(informed.level[rows], default.shifts[0].level[rows])[0, 1] > 0.6
    assert rms((informed.level - default.shifts[0].level)[rows]) < rms(
        (blind.level - default.shifts[0].level)[rows]
    )
    assert rms(informed.uncertainty[rows]) < rms(blind.uncertainty[rows])


def test_a_modification_is_the_same_in_company(de_novo):
    both = predict_table(mods=["6mA", "5mC"], de_novo=True)
    kmers = all_kmers(5, 6)
    alone, together = de_novo.lookup(kmers), both.lookup(kmers + (kmers == 4).astype(np.uint8))
    np.testing.assert_allclose(together.level, alone.level)
    np.testing.assert_allclose(together.uncertainty, alone.uncertainty)


@pytest.mark.parametrize("chemistry", CHEMISTRIES.values(), ids=CHEMISTRIES)
def test_every_chemistry_gets_a_sound_table(chemistry):
    table = predict_table(chemistry=chemistry, mods=["inosine", "6mA"])
    kmers = np.random.default_rng(0).integers(0, 6, (2000, chemistry.k), np.uint8)
    rows = table.lookup(kmers)
    shift = rows.level - table.canonical.level[table.parent_index(kmers)]
    assert tuple(window.width for window in table.shifts) == chemistry.windows
    assert (rows.spread > 0).all() and (rows.uncertainty > 0).all()
    assert 0.1 < rms(shift) < 10
    assert np.abs(shift[~is_modified(kmers)]).max(initial=0) < 1e-9


@pytest.mark.parametrize("chemistry", ["rna002", "r10.4.1"])
def test_a_predicted_table_is_no_surer_for_being_trained_on(cli, tmp_path, chemistry):
    assert cli("predict-model", "--chemistry", chemistry, "-o", "first").status == 0
    first = read_table(tmp_path / "first")
    second = predict_table(chemistry=chemistry, train=[tmp_path / "first"])
    for before, after in zip(first.shifts, second.shifts, strict=True):
        np.testing.assert_allclose(after.level, before.level, atol=0.02)
        assert rms(after.uncertainty) == pytest.approx(rms(before.uncertainty), rel=0.02)


def test_the_command_says_how_sure_it_is_and_keeps_earlier_tables(cli, tmp_path):
    first, second = (cli("predict-model", "--de-novo") for _ in range(2))
    assert (first.status, second.status) == (0, 0)
    assert "against noise of" in first.err and "poorly known" in first.err
    assert (tmp_path / "r9.4_5mC.model").read_text() == (tmp_path / "r9.4_5mC-2.model").read_text()
    assert cli("predict-model", "-o", "r9.4_5mC.model").status == 2
    assert cli("predict-model", "--de-novo", "-q", "--force", "-o", "r9.4_5mC.model").err == ""


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        (["--chemistry", "r11"], 2, "unknown chemistry"),
        (["--repeats", "3"], 2, "only for --method gcn"),
        (["--method", "gcn", "--de-novo", "--load-weights", "w"], 2, "trains nothing"),
        (["--method", "gcn", "--save-weights", "t", "-o", "t"], 2, "both"),
        (["--train", "three.tsv", "-o", "three.tsv", "--force"], 2, "also an input"),
        (["--train", "missing.tsv"], 1, "missing.tsv"),
        (["--train", "three.tsv"], 1, "three.tsv has 3 measured canonical"),
    ],
)
def test_the_command_refuses_and_writes_nothing(cli, tmp_path, arguments, status, cause):
    write_levels(tmp_path / "three.tsv", CANONICAL, [0, 1000, 2000])
    outcome = cli("predict-model", *arguments)
    assert (outcome.status, [path.name for path in tmp_path.iterdir()]) == (status, ["three.tsv"])
    assert cause in outcome.err


@pytest.mark.parametrize("chemistry", CHEMISTRIES.values(), ids=CHEMISTRIES)
def test_the_shifts_at_measured_motifs_are_well_known(chemistry):
    listed = measured_motifs(chemistry)
    if chemistry == R94:
        named = {mod.name: list(map(str, motifs)) for mod, motifs in listed.items()}
        assert named == {"5mC": ["CG:0", "CCWGG:1"], "6mA": ["GATC:1"]}
    for modification, motifs in listed.items():
        table = predict_table(chemistry=chemistry, mods=[modification])
        for motif in motifs:
            bases = np.random.default_rng(0).integers(0, 4, 50_000, np.uint8)
            bases[motif.find(bases)] = 4
            kmers = np.lib.stride_tricks.sliding_window_view(bases, chemistry.k)
            kmers = kmers[is_modified(kmers)]
            rows = table.lookup(kmers)
            shift = rows.level - table.canonical.level[table.parent_index(kmers)]
            is_carried_over = chemistry.name == "r10.4.1"
            assert rms(rows.uncertainty) < (0.9 if is_carried_over else 0.5) * rms(shift)
