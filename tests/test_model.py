"""The statistical model, against brute force and on data that are drawn from it."""

from itertools import product

import numpy as np
import pytest
from scipy.special import expit

from modcall.model import tracts
from modcall.model.fitting import fit_model
from modcall.model.likelihood import (
    EFFECTS,
    ERRORS,
    FRACTIONS,
    PREVALENCES,
    BinProbabilities,
    coarsened,
    likelihoods,
    marginalise,
    prevalence_curves,
)
from modcall.model.null import fit_null
from modcall.model.posterior import MODIFIED, UNMODIFIED
from modcall.model.sites import ABOUT, Design, Reads, Sites


@pytest.mark.parametrize("seed", range(3))
def test_the_kernel_sums_the_likelihood_as_brute_force_does(seed):
    random = np.random.default_rng(seed)
    cuts = np.sort(random.normal(1, 1.5, (2, 4)))
    bins = BinProbabilities.between(cuts, np.ones((2, 1)), np.full((2, 1), 0.05))
    strata, counts = random.integers(0, 2, 6), random.poisson(1.5, (6, 5)).astype(np.float32)
    errors, effects, others, fractions = (
        random.dirichlet(np.ones(len(grid)), 6) for grid in (ERRORS, EFFECTS, EFFECTS, FRACTIONS)
    )
    found = marginalise(bins, strata, counts, errors, effects, others, fractions)

    plain, shifted = bins.unmodified[strata, :, None, None], bins.modified[strata, :, :, None]
    by_read = plain + FRACTIONS[:, None] * (shifted - plain)
    whole = np.prod(by_read ** coarsened(counts)[..., None, None, None], axis=1)
    whole /= whole.max(axis=(1, 2, 3), keepdims=True)
    assert likelihoods(bins, strata, counts) == pytest.approx(whole, abs=1e-4)
    for summed, prior in ((found.by_fraction, effects), (found.by_artefact, others)):
        assert summed == pytest.approx(np.einsum("smfe,sm,se->sf", whole, prior, errors), rel=5e-3)
    by_error = np.einsum("smfe,sm,sf,se->se", whole, effects, fractions, errors)
    assert found.by_error == pytest.approx(by_error / by_error.sum(axis=1)[:, None], abs=1e-3)


def test_prevalence_curves_are_those_of_a_mixture():
    random = np.random.default_rng(0)
    ratios, weights, groups = random.lognormal(0, 3, (9, 2)), random.random(9), np.arange(9) % 3
    each = weights[:, None, None] * np.log(1 + PREVALENCES * (ratios[..., None] - 1))
    expected = np.array([each[groups == group].sum(axis=0) for group in range(3)])
    assert prevalence_curves(ratios, weights, groups, 3) == pytest.approx(expected, abs=2e-3)


@pytest.mark.parametrize("seed", range(3))
def test_the_chain_along_a_read_agrees_with_a_sum_over_all_paths(seed):
    random, count = np.random.default_rng(seed), 3
    llr, log_odds, junk = random.uniform(-2.5, 2.5, (3, count)).astype(np.float32)
    positions = random.integers(10, 3000, count).cumsum()
    weights = random.dirichlet(np.ones(len(tracts.OFFSETS)))
    molecules = tracts.Molecules(llr, log_odds, positions, np.array([0, count]), junk)
    found = tracts.probabilities(molecules, tracts.Chain(weights, 0.5, 1))

    prior = expit(log_odds[:, None] + tracts.OFFSETS)
    if_modified, if_not = prior * np.exp(llr)[:, None], 1 - prior
    if_modified[:, 1], if_not[:, 1] = prior[:, 1] * np.exp(junk), if_not[:, 1] * np.exp(junk)
    gaps = np.diff(positions)
    redrawn, modified, total = gaps / (gaps + tracts.STRETCH), np.zeros(count), 0
    for path in map(np.array, product(range(len(weights)), repeat=count)):
        steps = redrawn * weights[path[1:]] + (1 - redrawn) * (path[1:] == path[:-1])
        yes, no = if_modified[range(count), path], if_not[range(count), path]
        probability = weights[path[0]] * steps.prod() * (yes + no).prod()
        modified, total = modified + probability * yes / (yes + no), total + probability
    assert found == pytest.approx(modified / total, abs=2e-3)


def test_reads_that_are_plainly_modified_throughout_are_not_taken_for_junk():
    """Junk fits their ratios far worse than modification does, but better than the capped ratio."""
    count, bounds = 400, np.arange(0, 401, 100)
    llr = np.float32([9, -9, 9, -9]).repeat(100)
    junk, positions = np.where(llr > 0, 3.8, -3).astype(np.float32), 50 * (np.arange(count) % 100)
    molecules = tracts.Molecules(llr, 0 * llr, positions, bounds, junk)
    assert tracts.find_tracts(molecules, 6, False).rate == pytest.approx(0.5, abs=0.05)


def draw_sites(random, fractions, depth, control_depth=0, effect=3.0, spread=0.4):
    """Sites whose reads follow the model, and whether each of the sample's reads is modified."""
    errors = spread * np.sqrt(3 / 5) * random.standard_t(5, len(fractions))

    def draw(fractions, depth):
        states = random.random(len(errors) * depth) < fractions.repeat(depth)
        noise = random.logistic(0, np.sqrt(3) / np.pi, len(states))
        llr = 1.8 * (errors.repeat(depth) + effect * (states - 0.5) + noise)
        return Reads(llr.astype(np.float32)[:, None], np.full(len(errors), depth)), states

    about = np.zeros(len(errors), ABOUT)
    about["key"], about["context"] = np.arange(len(errors)), random.integers(0, 4096, len(errors))
    (sample, states), (control, _) = draw(fractions, depth), draw(0 * fractions, control_depth)
    return Sites(about, sample, control), states


def fit(random, fractions, depth, **options):
    sites, states = draw_sites(random, fractions, depth, **options)
    decoys, _ = draw_sites(random, np.zeros(1500), depth, **options)
    model = fit_model(sites, decoys, Design(), contigs=1)
    return model, sites, states


@pytest.mark.parametrize("spread", [0.25, 0.7])
def test_the_decoys_give_the_size_of_the_position_errors(spread):
    decoys, _ = draw_sites(np.random.default_rng(1), np.zeros(1500), 20, spread=spread)
    assert fit_null(decoys, decoys, np.ones(1), Design()).spread == pytest.approx(spread, rel=0.3)


@pytest.mark.parametrize(("seed", "depth"), list(enumerate([1, 3, 10, 40, 150])))
def test_unmodified_sites_are_not_found_at_any_depth(seed, depth):
    model, sites, _ = fit(np.random.default_rng(seed), np.zeros(600), depth)
    weighed = model.weigh(sites)
    assert not any(group.is_found for group in model.groups)
    assert MODIFIED not in weighed.estimates["status"]
    assert np.mean(expit(weighed.llr + weighed.log_odds) * weighed.shares[:, 0]) < 0.005


@pytest.mark.parametrize(
    ("seed", "prevalence", "power"), [(0, 0.04, 0.5), (1, 0.3, 0.75), (2, 0.9, 0.75)]
)
def test_intervals_cover_and_probabilities_are_calibrated(seed, prevalence, power):
    random = np.random.default_rng(seed)
    truth = random.uniform(0.3, 1, 800) * (random.random(800) < prevalence)
    model, sites, states = fit(random, truth, 40)
    weighed = model.weigh(sites)
    found = weighed.estimates[:, 0]
    is_called, is_modified = found["status"] == MODIFIED, truth > 0
    assert is_modified[is_called].mean() >= 0.95 and is_called[is_modified].mean() >= power
    assert ((found["low"] <= truth) & (truth <= found["high"]))[is_modified].mean() >= 0.88

    assert np.all((found["low"] <= found["fraction"]) & (found["fraction"] <= found["high"]))
    assert found["low"][is_called].min() > 0
    assert found["high"][found["status"] == UNMODIFIED].max() < 0.6

    probability = expit(weighed.llr + weighed.log_odds) * weighed.shares[:, 0]
    excess = np.bincount((10 * probability).astype(int), probability - states)
    assert abs(excess).sum() / len(states) <= 0.04


def test_a_control_counts_only_at_the_sites_that_it_covers():
    random = np.random.default_rng(0)
    model, sites, _ = fit(random, 0.5 * (np.arange(400) % 2), 30, control_depth=30)
    bare, covered = sites.take(np.arange(200)).without_control(), sites.take(np.arange(200, 400))
    alone, together = (
        model.weigh(one).estimates[:, 0] for one in (bare, Sites.join([bare, covered]))
    )
    assert together["high"][:200] == pytest.approx(alone["high"], abs=1e-4)
    without = model.weigh(covered.without_control()).estimates[:, 0]
    widths = [(one["high"] - one["low"])[1::2].mean() for one in (together[200:], without)]
    assert widths[0] < widths[1]


def test_a_modified_control_is_recognised_and_nothing_is_credited_to_the_sample():
    random = np.random.default_rng(0)
    sites, _ = draw_sites(random, np.ones(300), 10, control_depth=10)
    decoys, _ = draw_sites(random, np.zeros(1000), 10, control_depth=10)
    model = fit_model(sites.swapped(), decoys, Design(), contigs=1)
    assert model.control_is_modified and not any(group.is_found for group in model.groups)


@pytest.mark.parametrize("seed", range(2))
def test_strata_that_lie_off_their_decoys_do_not_change_the_fraction(seed):
    random = np.random.default_rng(seed)

    def draw(fraction, offsets):
        parts = []
        for stratum, (effect, offset) in enumerate(zip((0.8, 2), offsets, strict=True)):
            sites, _ = draw_sites(random, np.full(1500, fraction), 5, effect=effect)
            sites.about["separation"], sites.about["key"] = (
                stratum,
                sites.about["key"] * 2 + stratum,
            )
            sites.sample.llr[:] += 1.8 * offset
            parts.append(sites)
        return Sites.join(parts)

    decoys = draw(0.0, (0, 0))
    for fraction in (0.0, 0.9):
        model = fit_model(draw(fraction, (-0.3, 0.3)), decoys, Design(), contigs=1)
        group = model.groups[-1].group
        assert group.is_found == (fraction > 0)
        assert group.rate[0] == pytest.approx(fraction, abs=0.15)
