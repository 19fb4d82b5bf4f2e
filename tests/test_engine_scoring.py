"""The kernels that turn an alignment into evidence, against brute force."""

from dataclasses import replace
from itertools import product
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from test_engine import make_read, marked, table_with
from test_engine_kernels import MODEL, segments_of

from modcall.engines.native import (
    effects,
    events,
    forward_backward,
    hmm,
    ratios,
    residuals,
    scaling,
    segments,
    sites,
)
from modcall.engines.native import states as rows
from modcall.engines.native.forward_backward import MISFIT, POSTERIOR, PRECISION, WEIGHTED_RESIDUAL
from modcall.engines.results import IMPOSSIBLE, OTHER_BASE
from modcall.simd import WIDTH
from modcall.tables.table import Effects


@pytest.fixture(scope="module")
def fitted():
    """A simulated read after the fine pass, with two modifications at every fourth base."""
    table = table_with("r9.4", "5mC", "5hmC", size=1, uncertainty=0.5)
    molecule, candidates = marked(table, length=300, every=4)
    model = hmm.Hmm(table, MODEL)
    problem = model._begin(make_read(table, molecule), candidates, None)
    coarse, index, fit = problem.aligned.coarse, candidates.index, model._fit(problem, True)[0]
    given = problem.states, fit.states, coarse.kmers, problem.expected, index, candidates.wanted
    scores = sites.score_sites(*given, 3, 2.5, MODEL.drift)
    return SimpleNamespace(**locals())


def digits(states, kmer):
    """The allele of each base, in each state of a k-mer."""
    return np.array(list(product(*map(range, states.radix[kmer : kmer + 6]))))


def rough_inverse_sqrt(x):
    return (0x5F37642F - np.float32(x).view(np.int32) // 2).view(np.float32)


def step(table, start, end, level, steps, variance, model):
    """From each edge of one band to each of the next: the weight, and it times the pull."""
    weights = np.zeros((2, WIDTH, WIDTH))
    for a, b in product(range(WIDTH), repeat=2):
        count = end + b - start - a
        if count == 0:
            weights[0, a, b] = model.skip
        elif 0 < count <= segments.LONGEST:
            mean, own, weight, brevity = table[:4, count - 1, start + a]
            blur = model.blur * brevity + model.blur_offset
            gap, spread = mean - level - blur * steps, own + variance
            density = (1 + model.tail * gap**2 / spread) ** -4 * rough_inverse_sqrt(spread)
            pull = gap / (spread + model.tail * gap**2)
            weights[:, a, b] = weight * (density + model.outlier) * np.array([1, pull])
    return weights


@pytest.mark.parametrize("seed", range(4))
def test_forward_backward_equals_a_sum_over_every_path_and_allele(seed):
    random, kmers = np.random.default_rng(seed), 4
    model = MODEL.emission._replace(noise_weight=np.float32(0))
    radix = random.permutation([1, 2, 2, 3, 1]).astype(np.int32)
    first = np.append(0, sliding_window_view(radix, 2).prod(axis=1).cumsum()).astype(np.int32)
    odds = np.column_stack([np.ones(5), random.uniform(0.3, 3, (5, 2))])
    values = random.uniform([-4, 1, 0, 0], [4, 2, 1, 0], (first[-1], 4)).astype(np.float32)
    pairs = ((i, *own) for i in range(kmers) for own in product(*map(range, radix[i : i + 2])))
    values[:, rows.PRIOR] = [odds[i, a] * odds[i + 1, b] for i, a, b in pairs]
    expected = np.zeros((8, 48), np.float32)
    expected[rows.LEVEL], expected[rows.VARIANCE] = 90, 2
    expected[rows.STEPS] = random.normal(0, 20, 48)
    raw = 5 * random.uniform(85, 95, 12).repeat(5) + random.normal(0, 3, 60)
    trace, starts = events.running_sums(raw.astype(np.int16)), np.int32([5, 15, 30, 35, 55])
    read = scaling.ReadScale(-float(trace.centre), 5.0, 3.0, 12.0)
    table, _, bands = segments_of(trace, starts, 0, kmers, read, MODEL.segmentation)
    assert np.diff(bands).max() > 1

    variance = 2 * values[:, rows.WIDENING] + model.uncertainty * values[:, rows.UNCERTAINTY]
    steps = [
        step(
            table,
            *bands[i : i + 2],
            90 + values[s, rows.SHIFT],
            expected[rows.STEPS, i],
            variance[s],
            model,
        )
        for i in range(kmers)
        for s in range(first[i], first[i + 1])
    ]
    brute, ends = np.zeros((first[-1], 2)), forward_backward.ENDS
    for alleles in product(*map(range, radix)):
        path = [first[i] + alleles[i] * radix[i + 1] + alleles[i + 1] for i in range(kmers)]
        for state, column in product(path, (0, 1)):
            matrices = [steps[s][column if s == state else 0] for s in path]
            weight = np.linalg.multi_dot([ends, *matrices, ends])
            brute[state, column] += weight * odds[range(5), alleles].prod()

    fit = forward_backward.TileFit(np.zeros((first[-1], 4), np.float32), np.zeros(48, np.int32))
    forward_backward.fit_tiles(
        *(
            trace,
            starts,
            forward_backward.Tiles(np.int32([[0, 0, kmers, kmers]]), kmers, 50, first[-1]),
        ),
        rows.States(first, radix, values, np.zeros(first[-1], np.int64)),
        *(expected, read, MODEL.segmentation, model, fit),
    )
    brute /= brute[: first[1], 0].sum()
    assert fit.states[:, [POSTERIOR, WEIGHTED_RESIDUAL]] == pytest.approx(brute, rel=1e-3, abs=1e-5)


def test_tiles_cover_each_aligned_kmer_of_a_wanted_site_once():
    random = np.random.default_rng(0)
    index = np.flatnonzero(random.random(3000) < 0.05)
    wanted, aligned = random.random(len(index)) < 0.5, (np.arange(3000) % 700 > 30)
    first = np.arange(0, 8 * 2996, 8, dtype=np.int32)
    laid = forward_backward.list_tiles(
        index, wanted, aligned.astype(np.float32), 2 * first, first, 6, (1, 2), 2
    )
    listed = laid.bounds
    longest = (listed[:, -1] - listed[:, 0]).max()
    assert laid[1:] == (longest, 16 * longest, 8 * longest)
    times, needed = np.zeros((2, 3000), int)
    for left, start, end, right in listed:
        assert left <= start < end <= right and aligned[left:right].all()
        times[start:end] += 1
    for site in index[wanted]:
        needed[max(site - 6, 0) : min(site + 3, 2995)] = 1
    assert times.max() == 1 and (times >= needed * aligned).all()


def test_site_scores_equal_a_dense_normal_density(fitted):
    states, fits, model = fitted.problem.states, fitted.fit.states, MODEL.drift
    lag = abs(np.subtract.outer(*[np.arange(6 + 2 * sites.REACH)] * 2))
    shared = 2.5 * (
        model.slow_sd**2 * model.slow_memory**lag + model.fast_sd**2 * model.fast_memory**lag
    )
    for n, site in list(enumerate(fitted.index))[5:15]:
        span, scores = range(site - 5 - sites.REACH, site + 1 + sites.REACH), []
        own = [fits[states.first[i] : states.first[i + 1]].astype(float) for i in span]
        misfit = np.mean([one[:, MISFIT].sum() for one in own])
        temper = (sites.USUAL_MISFIT / max(misfit, sites.USUAL_MISFIT / 2)) ** model.caution
        for allele in range(3):
            sums, vague = [], 0
            for i, one in zip(span, own, strict=True):
                if i <= site < i + 6:
                    alleles, values = (
                        digits(states, i)[:, site - i],
                        states.values[states.first[i] : states.first[i + 1]],
                    )
                    mine, plain = (
                        np.average(
                            values[alleles == a, rows.UNCERTAINTY],
                            weights=one[alleles == a, POSTERIOR],
                        )
                        for a in (allele, 0)
                    )
                    vague += max(mine - plain, 0) * np.divide(
                        *one[alleles == 0].sum(0)[[PRECISION, POSTERIOR]]
                    )
                    one = one[alleles == allele]
                sums.append(one.sum(axis=0))
            sums = np.array(sums)
            gap, variance = (
                sums[:, WEIGHTED_RESIDUAL] / sums[:, PRECISION],
                np.diag(sums[:, POSTERIOR] / sums[:, PRECISION]),
            )
            with_drift, without = (
                -(gap @ np.linalg.solve(c, gap) + np.linalg.slogdet(c)[1]) / 2
                for c in (model.private * variance + shared, variance)
            )
            score = model.gain * np.log(sums[sites.REACH + 3, POSTERIOR]) + model.drift_gain * (
                with_drift - without
            )
            scores.append(temper * (score - model.uncertainty_penalty * 6 * np.log2(1 + vague / 6)))
        assert fitted.scores.log_likelihood[n] == pytest.approx(scores, rel=0.02, abs=0.05)


def test_features_equal_the_moments_of_the_samples(fitted):
    problem, read, model = fitted.problem, fitted.coarse.calibration, MODEL.segmentation
    starts, raw = np.maximum.accumulate(fitted.fit.starts), problem.aligned.read.signal.raw
    given = problem.trace, starts, fitted.coarse.kmers[scaling.ALIGNED], problem.expected
    found, _ = residuals.measure(*given, read, model, (2.0, 2.2))
    for i in np.flatnonzero(np.diff(starts[:280]) > 3)[10:]:
        x = raw[starts[i] - 1 : starts[i + 1] + 1] - float(problem.trace.centre)
        own, expected = x[1:-1], problem.expected[:, i]
        leak = np.array([model.inner_edge, model.outer_edge]) @ (
            x[[1, 0]] + x[[-2, -1]] - 2 * own.mean()
        )
        level = (own.mean() - leak / len(own) - read.shift) / read.scale - expected[rows.LEVEL]
        scatter = own[1:-1].var() * (len(own) - 2) / np.exp(2 * (expected[rows.NOISE] + 2))
        noise = np.log((scatter + 2) / (len(own) - 1)) / 2
        dwell = np.log(len(own) + 0.2 * read.dwell) - expected[rows.DWELL] - 2.2
        brute = level, *np.clip([noise, dwell], -2, 2), len(own), own.mean(), own.std()
        assert found[:, i] == pytest.approx(brute, abs=0.02)


def test_effects_equal_a_ratio_of_normal_densities(fitted):
    random = np.random.default_rng(0)
    known = [Effects(*random.uniform([[[-0.3]], [[0]]], 0.3, (2, 3, 32))) for _ in range(2)]
    z, index = random.uniform(-2, 2, (3, 320)).astype(np.float32), fitted.index[[10, 40]]
    scores = sites.Scores(*np.zeros((2, 2, 3), np.float32), *np.zeros((2, 2), np.float32))
    effects.add_effects(
        *(z, 18, fitted.molecule * 0 + 1, index, fitted.problem.states),
        fitted.model._lookup.alleles,
        effects.flatten_effects(replace(fitted.table, effects=known)),
        scores,
    )
    for (n, site), (allele, one) in product(enumerate(index), enumerate(known, 1)):
        x, variance = z[:, site - 18 : site + 14], 1 + one.uncertainty**2
        brute = np.sum(x**2 - (x - one.mean) ** 2 / variance - np.log(variance)) / 2
        assert scores.log_likelihood[n, allele] == pytest.approx(brute, abs=1e-3)


def test_statistics_are_the_fits_less_a_weighted_mean_of_nearby_residuals(fitted):
    states, fits = fitted.problem.states, fitted.fit.states
    unchanged = np.exp(fitted.scores.plain)
    unchanged /= unchanged.sum(axis=1, keepdims=True)
    kmer, state, (posterior, residual, precision) = residuals.state_statistics(
        states, fits.copy(), fitted.coarse.kmers, fitted.index, unchanged
    )
    sums = np.add.reduceat(fits, states.first[:-1]).astype(float)
    gap = sums[:, WEIGHTED_RESIDUAL] / (sums[:, PRECISION] + 1e-9)
    weight = sums[:, PRECISION] / (1 + 0.15 * sums[:, PRECISION] * gap**2)
    near = (11 / 12) ** abs(kmer[:, None] - np.arange(len(gap)))
    drift = near @ (weight * gap) / (near @ weight + 3.6 * weight.mean())
    assert len(state) > 300
    brute = np.column_stack(
        [fits[state, :2], fits[state, WEIGHTED_RESIDUAL] / fits[state, PRECISION] - drift]
    )
    # Where two tiles meet, their posteriors differ a little, and the kernel evens that out.
    assert np.quantile(abs(np.column_stack([posterior, precision, residual]) - brute), 0.9) < 0.01


def test_a_basecall_is_scored_by_a_forward_pass_along_each_sequence(fitted):
    problem, site, lookup = fitted.problem, fitted.index[20], fitted.model._lookup
    reference, read = problem.aligned.basecall.reference, fitted.coarse.calibration
    called, states = reference.copy(), problem.states
    called[site] = 3
    basecall, starts = problem.aligned.basecall._replace(bases=called), fitted.coarse.starts
    found = ratios.compare_basecalls(
        *(basecall, problem.trace, starts, fitted.coarse.kmers, problem.expected, lookup, states),
        *(fitted.fit.states, fitted.index, fitted.scores, read),
        *(MODEL.segmentation, MODEL.emission, MODEL.variants),
    )
    left, right = site - 7, site + 3
    table, _, bands = segments_of(problem.trace, starts, left, right, read, MODEL.segmentation)

    def likelihood(bases):
        row = forward_backward.ENDS
        for n, i in enumerate(range(left, right)):
            level, variance = problem.expected[:2, i]
            own, usual = (
                lookup.canonical[x[i : i + 6] @ 4 ** np.arange(6)[::-1], 0]
                for x in (bases, reference)
            )
            if i <= site < i + 6:
                plain = states.first[i] + np.flatnonzero(digits(states, i)[:, site - i] == 0)
                means = np.average(states.values[plain], 0, fitted.fit.states[plain, POSTERIOR])
                level, variance = level + means[rows.SHIFT], variance + means[rows.UNCERTAINTY]
            row = (
                row
                @ step(table, *bands[n : n + 2], level + own - usual, 0, variance, MODEL.emission)[
                    0
                ]
            )
        return np.log(row @ forward_backward.ENDS)

    lead = (fitted.scores.plain[20] - fitted.scores.plain[20, 0]).max()
    assert found.llr[20] == pytest.approx(
        likelihood(called) - likelihood(reference) - lead, abs=0.01
    )
    assert (np.delete(found.llr, [19, 20, 21]) == IMPOSSIBLE).all()


def test_ratios_mix_the_reference_the_basecall_and_neither(fitted):
    random, scores, model = np.random.default_rng(0), fitted.scores, MODEL.drift
    odds = random.normal(0, 2, len(fitted.index)).astype(np.float32)
    own = random.normal(0, 2, scores.plain.shape).astype(np.float32)
    basecall = fitted.problem.aligned.basecall
    basecall = basecall._replace(bases=basecall.bases.copy())
    basecall.bases[fitted.index[0]], odds[0] = 0, 9
    found = ratios.to_evidence(
        *(
            basecall,
            fitted.index,
            fitted.problem.states.radix,
            fitted.model._lookup.alleles,
            scores,
        ),
        *(ratios.Alternatives(odds, odds, own), model, MODEL.variants),
    )

    def chances(log_likelihood, outlier):
        weights = np.exp(log_likelihood.astype(float))
        return (1 - outlier) * weights / weights.sum(axis=1, keepdims=True) + outlier / 3

    outlier = model.outlier + (1 - model.outlier) / (
        1 + np.exp(40 * (model.outlier_misfit - scores.misfit))
    )
    mixed = chances(scores.log_likelihood, outlier[:, None])
    mixed += np.exp(odds)[:, None] * chances(MODEL.variants.gain * own, model.outlier)
    assert found.variant.tolist() == [OTHER_BASE] + [0] * (len(odds) - 1)
    assert found.llr[1:] == pytest.approx(np.log(mixed[1:, 1:] / mixed[1:, :1]), abs=1e-3)
