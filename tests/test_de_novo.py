import re
from dataclasses import replace

import numpy as np
import pytest

from modcall.chemistry.modifications import get_modification
from modcall.chemistry.pores import CHEMISTRIES
from modcall.predict import KmerEvidence, fit_table, predict_table, prior, refine_table
from modcall.predict.de_novo import RegressionSettings, predict_effect
from modcall.predict.detectability import LEARNED_WITHIN, detectability, forecast, lone_sites
from modcall.predict.effects import Effect, measured_effects
from modcall.predict.shifts import shifts_at
from modcall.tables.bundled import bundled_measurements, noisy_measurements
from modcall.tables.measurements import measured_shifts
from modcall.tables.reading import read_measurements
from modcall.tables.table import all_kmers, kmer_index

R94 = CHEMISTRIES["r9.4"]
URACIL_WITH = "x=OP(=O)(O)OCC1OC(N2C(=O)NC(=O)C({})=C2)CC1"


def rms(values):
    return np.sqrt(np.mean(values**2))


def lone_shifts(**request):
    table = predict_table(**request)
    return shifts_at(table, lone_sites(table.k, 4))


def correlation(first, second):
    return np.corrcoef(first, second)[0, 1]


@pytest.mark.parametrize(
    ("chemistry", "mod"), [("r9.4", "BrdU"), ("r9", "6mA"), ("r10.4.1", "5mC"), ("rna004", "psi")]
)
def test_de_novo_owes_nothing_to_the_bundled_effect(chemistry, mod, monkeypatch):
    request = {"chemistry": chemistry, "mods": [mod]}
    blind = lone_shifts(**request, de_novo=True)
    assert rms(lone_shifts(**request) - blind) > 0.5
    pore = CHEMISTRIES[chemistry]
    smiles = get_modification(mod, pore.molecule).smiles
    others = [one for one in measured_effects(pore) if one.modification.smiles != smiles]
    monkeypatch.setattr(prior, "measured_effects", lambda _: others)
    np.testing.assert_array_equal(lone_shifts(**request, de_novo=True), blind)


def test_brdu_has_the_right_sign(data):
    rows = read_measurements(data / "tables/dnascent_r9.4_brdu.model", R94, [])
    kmers = np.where(rows.kmers == 3, np.uint8(4), rows.kmers)
    for de_novo, least in ((True, 0.35), (False, 0.7)):
        table = predict_table(mods=["BrdU"], de_novo=de_novo)
        truth = rows.level - table.canonical.level[kmer_index(rows.kmers, 4)]
        error = shifts_at(table, kmers) - truth
        assert correlation(shifts_at(table, kmers), truth) > least
        assert rms(error) < rms(truth)
        assert np.mean(np.abs(error) < 1.645 * table.lookup(kmers).uncertainty) > 0.8


def test_an_effect_is_found_by_structure_and_recorded():
    named, drawn = (predict_table(mods=[spec]) for spec in ("BrdU", URACIL_WITH.format("Br")))
    np.testing.assert_array_equal(drawn.shifts[0].level, named.shifts[0].level)
    assert named.provenance["effects_fitted_to"] == "BrdU: DNAscent"
    assert "effects_fitted_to" not in predict_table(mods=["BrdU"], de_novo=True).provenance


@pytest.mark.parametrize("halogen", ["Cl", "I"])
def test_another_halogen_resembles_bromine(halogen):
    other = lone_shifts(mods=[URACIL_WITH.format(halogen)])
    assert correlation(other, lone_shifts(mods=["BrdU"])) > 0.5


def test_an_effect_carries_to_the_next_chemistry_of_its_pore():
    old, new = (predict_table(chemistry=name, mods=["psi"]) for name in ("rna002", "rna004"))
    kmers = lone_sites(9, 4)
    kmers = kmers[(kmers[:, 2:7] == 4).any(axis=1)]
    assert correlation(shifts_at(old, kmers[:, 2:7]), shifts_at(new, kmers)) > 0.8


def test_the_prediction_is_near_zero_when_effects_owe_nothing_to_structure():
    rng, known = np.random.default_rng(0), measured_effects(R94)
    noise = [
        replace(one, effect=Effect(one.effect.blend, rng.normal(0, 1, 6), R94)) for one in known
    ]
    effect = predict_effect(
        get_modification("8-oxoG", "dna"), R94, noise, RegressionSettings(0, ())
    )
    assert rms(effect.offsets) < 0.3


def test_a_huge_group_gives_a_bounded_uncertainty():
    table = predict_table(mods=[URACIL_WITH.format("C#CC" + "OCC" * 20)])
    assert 1 < detectability(table, 0).uncertainty < table.canonical.level.std()


def test_noisy_rows_inform_other_contexts_and_displace_nothing():
    table, dam = predict_table(mods=["6mA"]), bundled_measurements(R94)[2]
    good = measured_shifts(table, table.modifications, [dam])
    np.testing.assert_allclose(shifts_at(table, good.kmers), good.level, atol=1e-9)

    noisy = measured_shifts(table, table.modifications, noisy_measurements(R94))
    noisy = noisy.select(~np.isin(kmer_index(noisy.kmers, 5), kmer_index(good.kmers, 5)))
    without = fit_table(R94, table.modifications, [dam])
    errors = [rms(shifts_at(one, noisy.kmers) - noisy.level) for one in (table, without)]
    assert 0.5 < errors[0] < 0.8 * errors[1]
    assert rms(table.lookup(noisy.kmers).uncertainty) > 0.8


def scaled(table, shift, uncertainty):
    (window,) = table.shifts
    level, width = shift * window.level, uncertainty * window.uncertainty
    return replace(table, shifts=(replace(window, level=level, uncertainty=width),))


def test_uncertainty_is_not_taken_for_a_shift():
    table = predict_table(mods=["BrdU"])
    view = detectability(table, 0)
    known = forecast(scaled(table, 2.2 / view.separation, 0.05), 0)
    unknown = forecast(scaled(table, 0, 2.2 / view.separation_uncertainty), 0)
    assert (known.probability, known.sites) == (1, 0)
    assert 0.4 < unknown.probability < 0.7 and unknown.sites > 100
    assert forecast(scaled(table, 0.1, 0.1), 0).probability == 0


def test_the_forecast_sites_suffice_for_simulated_shifts():
    start, truth = (predict_table(de_novo=blind) for blind in (True, False))
    view, rng = detectability(start, 0), np.random.default_rng(0)
    goal, kmers = LEARNED_WITHIN * np.hypot(view.shift, view.uncertainty), lone_sites(6, 4)

    def error_after(sites):
        seen = rng.choice(kmers, 6 * sites)
        deviation = rng.normal(shifts_at(truth, seen) - shifts_at(start, seen), view.spread)
        table = refine_table(
            start, KmerEvidence(seen, deviation, np.full(len(seen), view.spread**2))
        )
        return rms(shifts_at(table, kmers) - shifts_at(truth, kmers))

    sites = forecast(start, 0).sites
    assert error_after(sites) < 1.15 * goal < error_after(sites // 5)


def test_the_command_gives_a_chance_and_a_number_of_reads(cli):
    said = cli("predict-model", "--mod", "BrdU", "--de-novo").err
    chance = int(re.search(r"detectable on single reads: (\d+)%", said)[1])
    assert 50 <= chance <= 80 and "modified read-sites" in said
    assert "read-sites" not in cli("predict-model", "--chemistry", "r9.4").err


@pytest.mark.parametrize("chemistry", ["r9.4", "r10.4.1"])
def test_far_from_every_measured_structure_shifts_vanish_and_uncertainty_grows(chemistry):
    def predicted(base):
        table = predict_table(chemistry=chemistry, mods=[f"x:T=OCC1OC({base})CC1O"])
        return detectability(table, 0)

    near = predicted("n2cc(CC)c(=O)[nH]c2=O")
    biotin = predicted("n2cc(C=CCNC(=O)CCCCC3SCC4NC(=O)NC34)c(=O)[nH]c2=O")
    px = predicted("n2cc(C#CC)cc2[N+](=O)[O-]")
    assert near.shift > 0.2
    for far in (biotin, px):
        assert far.shift < 0.05 and far.uncertainty > 2 * near.uncertainty


def test_a_measured_unnatural_base_has_the_same_levels_whichever_base_it_stands_for():
    isoguanine, kmers = "OCC1OC(n2cnc3c(N)[nH]c(=O)nc32)CC1O", all_kmers(5, 6)
    tables = (predict_table(mods=[f"B:{base}={isoguanine}"]) for base in "AC")
    as_a, as_c = (table.lookup(kmers).level for table in tables)
    assert as_a == pytest.approx(as_c, abs=1e-3)
