import numpy as np
import pytest

from modcall.predict import KmerEvidence, predict_table, refine_table
from modcall.predict.contrasts import analyse, contrast_values, sum_everywhere, variance_everywhere
from modcall.predict.shifts import shift_kernel
from modcall.tables.measurements import is_modified
from modcall.tables.table import all_kmers, kmer_index

NOISE = 2.5


@pytest.fixture(scope="module")
def prior():
    return predict_table(de_novo=True)


def rms(values):
    return np.sqrt(np.mean(values**2))


def shifts(table, kmers):
    return table.lookup(kmers).level - table.canonical.level[table.parent_index(kmers)]


def observe(kmers, deviation, noise=NOISE):
    scatter = np.random.default_rng(1).normal(0, noise, len(kmers))
    return KmerEvidence(kmers, deviation + scatter, np.full(len(kmers), noise**2))


def methylated_kmers(count, k, seed):
    bases = np.random.default_rng(seed).integers(0, 4, 20 * count, np.uint8)
    bases[:-1][(bases[:-1] == 1) & (bases[1:] == 2)] = 4
    kmers = np.lib.stride_tricks.sliding_window_view(bases, k)
    return kmers[is_modified(kmers)][:count]


def test_simulated_reads_recover_the_measured_shifts(prior):
    truth = predict_table()
    seen, fresh = methylated_kmers(13_000, 6, 0), methylated_kmers(5000, 6, 1)
    evidence = observe(seen, shifts(truth, seen) - shifts(prior, seen))
    table = refine_table(prior, evidence)
    error = shifts(table, fresh) - shifts(truth, fresh)
    assert rms(error) < 0.7 < 2 < rms(shifts(prior, fresh) - shifts(truth, fresh))
    assert 0.8 <= np.mean(np.abs(error) < 1.645 * table.lookup(fresh).uncertainty) <= 0.97
    quick = refine_table(prior, evidence, uncertainty=False)
    np.testing.assert_allclose(quick.shifts[0].level, table.shifts[0].level, atol=1e-8)


def test_refining_is_exact_gaussian_conditioning():
    table = predict_table(chemistry="rna002", mods=["m6A"])
    rng, (window,) = np.random.default_rng(0), table.shifts
    rows = rng.choice(np.flatnonzero(window.uncertainty), 80, replace=False)
    kmers, kernel = all_kmers(5, 5)[rows], shift_kernel(table, 0)
    features = kernel.features(kmers, np.ones(kmers.shape))
    covariance = (features * kernel.variances) @ features.T + np.diag(kernel.own(kmers))
    scale = window.uncertainty[rows] / np.sqrt(np.diag(covariance))
    covariance *= np.outer(scale, scale)

    evidence = KmerEvidence(kmers[:50], rng.normal(size=50), rng.uniform(0.1, 2, 50))
    noise = evidence.variance + table.canonical.uncertainty[table.parent_index(evidence.kmers)] ** 2
    gain = covariance[:, :50] @ np.linalg.inv(covariance[:50, :50] + np.diag(noise))
    (refined,) = refine_table(table, evidence).shifts
    np.testing.assert_allclose((refined.level - window.level)[rows], gain @ evidence.deviation)
    left = np.diag(covariance - gain @ covariance[:50])
    np.testing.assert_allclose(refined.uncertainty[rows] ** 2, left)


def test_an_error_of_the_run_is_not_taken_for_a_shift(prior):
    modified, plain = methylated_kmers(20_000, 6, 0), np.tile(all_kmers(4, 6), (10, 1))
    kmers = np.vstack([modified, plain])
    table = refine_table(prior, observe(kmers, np.where(kmers[:, 2] == 3, 1.0, 0.0)))
    correction = table.canonical.level - prior.canonical.level
    assert correction[all_kmers(4, 6)[:, 2] == 3].mean() == pytest.approx(1, abs=0.1)
    affected = modified[modified[:, 2] == 3]
    assert abs(np.mean(shifts(table, affected) - shifts(prior, affected))) < 0.15


def test_nine_mers_learn_through_their_windows():
    table = predict_table(chemistry="r10.4.1", mods=["5mC", "6mA"])
    seen, fresh = methylated_kmers(5000, 9, 0), methylated_kmers(2000, 9, 1)

    def effect(kmers):
        return 4.0 * (kmers[:, 6] == 4) * (kmers[:, 5] == 3) - 2.0 * (kmers[:, 1] == 4)

    plain = all_kmers(4, 9)[:10]
    evidence = observe(np.vstack([seen, plain]), np.append(effect(seen), np.ones(10)))
    refined = refine_table(table, evidence)
    assert rms(shifts(refined, fresh) - shifts(table, fresh) - effect(fresh)) < 0.7
    changed = np.flatnonzero(refined.canonical.level != table.canonical.level)
    assert changed.tolist() == kmer_index(plain, 4).tolist()
    other = fresh + (fresh == 4).astype(np.uint8)
    np.testing.assert_allclose(refined.lookup(other).uncertainty, table.lookup(other).uncertainty)


def test_no_evidence_changes_nothing(prior):
    table = refine_table(prior, observe(np.empty((0, 6), np.uint8), np.empty(0)))
    np.testing.assert_array_equal(table.shifts[0].level, prior.shifts[0].level)


def test_the_fast_transforms_equal_brute_force():
    rng = np.random.default_rng(0)
    contrasts, weights = rng.choice(64, 12, replace=False), rng.normal(size=12)
    covariance = np.cov(rng.normal(size=(12, 30)))
    values = contrast_values(np.arange(64), contrasts)
    np.testing.assert_allclose(sum_everywhere(contrasts, weights, 3), values @ weights)
    np.testing.assert_allclose(analyse(values @ weights, 3)[contrasts], weights)
    expected = np.diag(values @ covariance @ values.T)
    np.testing.assert_allclose(variance_everywhere(contrasts, covariance, 3), expected)
