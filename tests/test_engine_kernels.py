"""The kernels that cut and align signal, against brute force."""

from itertools import pairwise, product

import numba
import numpy as np
import pytest
from test_tables import random_table

from modcall import simd
from modcall.chemistry.pores import get_chemistry
from modcall.engines.native import band, coarse, events, scaling, segments, signal_models
from modcall.engines.native import states as rows
from modcall.engines.native.scaling import ReadScale
from modcall.simd import WIDTH, padded

MODEL = signal_models(get_chemistry("r9.4"))[4000]


def steps(random, count=200, noise=6):
    lengths = random.integers(8, 30, count)
    levels = 500 + 150 * (-1) ** np.arange(count) + random.integers(-50, 50, count)
    raw = np.repeat(levels, lengths) + random.normal(0, noise, lengths.sum())
    return np.rint(raw).astype(np.int16), np.append(0, lengths.cumsum()).astype(np.int32)


def find_events(raw):
    trace = events.running_sums(raw)
    found = np.empty((3, padded(len(raw) + WIDTH)), np.int32)
    return trace, found, events.find_events(trace, 3, 36.0, 10.0, found)


def test_vector_functions_are_as_close_as_they_say():
    @numba.njit
    def apply(given, found):
        x = simd.load(given, 0)
        simd.store(found, 0, simd.exp2(x - 9))
        simd.store(found, WIDTH, simd.log2(x))
        simd.store(found, 2 * WIDTH, simd.log(x))
        simd.store(found, 3 * WIDTH, simd.rough_inverse_sqrt(x))
        simd.store(found, 4 * WIDTH, simd.cumulative(x))
        simd.store(found, 5 * WIDTH, simd.shift_up(x * 2, x))
        simd.store_totals(found, 6 * WIDTH, x, x * x, x + 1, 1 / x)

    found = np.empty((7, WIDTH), np.float32)
    for x in np.random.default_rng(0).uniform(0.001, 30, (100, WIDTH)).astype(np.float32):
        apply(x, found)
        assert found[0] == pytest.approx(2 ** (x - 9), rel=0.01)
        assert found[1] == pytest.approx(np.log2(x), abs=0.01)
        assert found[2] == pytest.approx(np.log(x), abs=1e-5)
        assert found[3] == pytest.approx(x**-0.5, rel=0.04)
        assert found[4] == pytest.approx(x.cumsum(), rel=1e-5)
        assert found[5].tolist() == [2 * x[-1], *x[:-1]]
        assert found[6, :4] == pytest.approx(np.sum([x, x * x, x + 1, 1 / x], axis=1), rel=1e-5)


@pytest.mark.parametrize("size", [64, 79, 5000])
def test_running_sums_differ_by_the_sum_between_them_even_past_overflow(size):
    raw = np.random.default_rng(size).integers(-3000, 3000, size).astype(np.int16)
    trace = events.running_sums(raw)
    samples = np.clip(raw.astype(int) - trace.centre, -2047, 2047)
    assert np.diff(trace.sums)[:size].tolist() == samples.tolist()
    assert np.diff(trace.squares)[:size].tolist() == (samples**2).tolist()


def test_events_are_cut_at_steps_and_summed_exactly():
    raw, starts = steps(np.random.default_rng(0))
    assert events.sample_noise(raw, 1) == pytest.approx(6, rel=0.15)
    trace, found, count = find_events(raw)
    assert found[events.EDGE, : count + 1].tolist() == starts.tolist()
    pieces = [raw[a:b].astype(int) - trace.centre for a, b in pairwise(starts)]
    for row, power in ((events.SUM, 1), (events.SQUARES, 2)):
        assert np.diff(found[row, : count + 1]).tolist() == [sum(x**power) for x in pieces]
    means = np.array([x.mean() for x in pieces])[5:150]
    moments = coarse.event_moments(found, 5, 150, np.empty(200, np.float32))
    assert moments == pytest.approx((means.mean(), means.std()), rel=1e-4)


def test_moments_leave_out_wild_values():
    values = np.random.default_rng(0).uniform(80, 100, 500).astype(np.float32)
    found = scaling.moments(np.append(values, np.float32(400)))
    assert found == pytest.approx((values.mean(), values.std()), rel=1e-4)


def test_event_scores_follow_their_formulas():
    raw, starts = steps(np.random.default_rng(1), 40)
    (trace, found, count), model = find_events(raw), MODEL.tracking
    scores = np.empty((4, padded(count)), np.float32)
    coarse.score_events(found, count, ReadScale(20.0, 5.0, 6.0), 12.0, model, scores)
    pieces = [raw[a:b] - float(trace.centre) for a, b in pairwise(starts)]
    mean, own, size = (np.array([f(x) for x in pieces]) for f in (np.mean, np.var, len))
    mean, error = (mean - 20) / 5, ((1 - model.scatter) * 36 + model.scatter * own) / size / 25
    weight = 0.5 / ((model.tolerance * 12) ** 2 + model.noise**2 * error)
    jump = abs(np.diff(mean)) / np.sqrt(error[1:] + error[:-1])
    odds = np.minimum(model.step_bias + model.step_slope * jump, 3)
    stay = -(odds + np.sqrt(odds**2 + 1.4)) / 2
    step = odds + stay + np.log(288 * weight[1:]) / 2 + model.step_bonus
    expected = np.stack([mean[1:], weight[1:], stay + model.stay_bonus, step])
    assert scores[:, 1:count] == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize(
    "chemistry, mods",
    [
        ("r9.4", ["5mC", "5hmC", "6mA"]),
        ("rna002", ["m6A"]),
        ("r10.4.1", ["5mC"]),
        ("rna004", ["m6A", "m5C"]),
    ],
)
def test_states_are_every_combination_of_alleles_with_the_tables_levels(chemistry, mods):
    random, table = np.random.default_rng(1), random_table(chemistry, *mods)
    lookup = rows.flatten(table, MODEL)
    bases, k = random.integers(0, 4, 80).astype(np.uint8), table.k
    sites = np.flatnonzero(random.random(80) < 0.5)
    odds = random.uniform(0.5, 2, (80, table.letters)).astype(np.float32)
    context = random.normal(size=(81 - k, 4)).astype(np.float32)
    odds[:, :4] = 1
    expected, states = rows.build_states(bases, sites, odds[sites], lookup, context, False)
    parents = ["ACGT".index(mod.parent) for mod in table.modifications]
    alleles = [
        [base] + [4 + n for n, parent in enumerate(parents) if parent == base and i in sites]
        for i, base in enumerate(bases)
    ]
    for i in range(81 - k):
        kmers = np.array(list(product(*alleles[i : i + k])), np.uint8)
        prior = odds[np.arange(i, i + k), kmers].prod(axis=1)
        known = table.lookup(kmers[:, ::-1] if "rna" in chemistry else kmers)
        if 0 < i < 80 - k:
            steps = np.diff(expected[rows.LEVEL, i - 1 : i + 2], 2)[0]
            assert expected[rows.STEPS, i] == pytest.approx(steps, abs=1e-3)
        listed = states.values[states.first[i] : states.first[i + 1]]
        shift = listed[:, rows.SHIFT]
        assert expected[rows.LEVEL, i] + shift == pytest.approx(
            known.level + context[i, 0], abs=1e-3
        )
        assert listed[:, rows.PRIOR] == pytest.approx(prior, rel=1e-4)
        mean = np.average(shift, weights=prior)
        variance = np.average((shift - mean) ** 2 + listed[:, rows.UNCERTAINTY], weights=prior)
        assert expected[rows.MEAN_SHIFT :, i] == pytest.approx([mean, variance], abs=2e-3)


def band_problem(levels, means, vectors=1, penalty=0.0):
    scores = np.zeros((4, padded(len(means))), np.float32)
    scores[band.MEAN, : len(means)], scores[band.WEIGHT] = means, 0.5
    scores[band.STAY], scores[band.STEP] = -0.25, 1.5
    level = np.append(levels, np.zeros(9 * WIDTH)).astype(np.float32)
    kmers = level, np.ones_like(level), np.full_like(level, penalty)
    pace = len(means) / len(levels)
    return band.Problem(scores, 0, len(means), *kmers, len(levels), 0.0, pace, vectors, 0.0)


def aligned(problem):
    first_events = np.empty(padded(problem.kmers), np.int32)
    _, score = band.align_events(problem, first_events)
    return first_events[: problem.kmers], score


@pytest.mark.parametrize("seed", range(3))
def test_a_band_over_all_kmers_finds_the_best_local_path(seed):
    random = np.random.default_rng(seed)
    levels = random.normal(90, 10, 45)
    means = levels.repeat(random.choice([0, 1, 2, 3], 45, p=[0.05, 0.45, 0.3, 0.2]))
    means = np.append(random.normal(90, 10, 10), means + random.normal(0, 0.5, len(means)))
    levels, means = np.round(levels * 16) / 16, np.round(means * 16) / 16
    cells, best = np.full(47, -np.inf), 0
    for mean in means:
        gap = np.floor(32 * abs(mean - levels) * 0.5**0.5) / 32  # the kernel counts in 32nds
        half = np.floor(32 * np.minimum(gap**2 / 2, 2.25)) / 32
        entering = np.max([cells[1:-1], cells[:-2] - 2, -0.1875 * np.arange(45)], axis=0)
        cells[2:] = np.maximum(entering + 1.5 - 2 * half, cells[2:] - 0.375 - half)
        best = max(best, cells.max())
    assert aligned(band_problem(levels, means, 2, 0.125))[1] == pytest.approx(best, abs=1e-3)


def test_band_finds_the_path_behind_a_leader_and_again_after_a_break():
    random = np.random.default_rng(4)
    levels = 90 + 15 * (-1) ** np.arange(900) + random.uniform(-12, 12, 900)
    true = np.repeat(np.arange(900), random.integers(1, 4, 900))
    true = np.concatenate([np.full(700, -1), true[true < 400], np.full(300, -1), true[true >= 500]])
    means = np.where(true < 0, random.uniform(150, 200, len(true)), levels[true])
    first, _ = aligned(band_problem(levels, means + random.normal(0, 0.3, len(true))))
    kmers = np.flatnonzero(first >= 0)
    assert len(kmers) > 770
    assert np.mean(true[first[kmers]] == kmers) > 0.99


def test_band_places_nothing_on_an_unrelated_sequence():
    random = np.random.default_rng(5)
    first, _ = aligned(band_problem(random.normal(90, 12, 2000), random.normal(90, 12, 4000)))
    assert np.all(first == band.UNALIGNED)


def test_calibration_recovers_the_line_that_made_the_signal():
    random, kmers = np.random.default_rng(6), 600
    expected = np.zeros((8, padded(kmers)), np.float32)
    level, context, shift = random.normal([90, 0, 0], [12, 1, 1], (kmers, 3)).T
    expected[[rows.LEVEL, rows.CONTEXT, rows.MEAN_SHIFT], :kmers] = level, context, shift
    expected[rows.VARIANCE] = 1
    current = level - 0.4 * context + 1.7 * shift + random.normal(0, 0.3, kmers)
    found = np.zeros((3, padded(kmers)), np.int32)
    found[events.EDGE, : kmers + 1] = 10 * np.arange(kmers + 1)
    found[events.SUM, 1 : kmers + 1] = np.rint(10 * (5.5 * current - 480)).cumsum()
    first = np.full(padded(kmers), band.UNALIGNED, np.int32)
    first[:kmers], read = np.arange(kmers), ReadScale(-450.0, 5.2, 1.0)
    for _ in range(4):
        starts, fit = np.zeros((2, len(first)), np.int32), np.zeros((4, len(first)), np.float32)
        read = scaling.calibrate(found, first, expected, kmers, read, 0.0, 1.0, 100.0, starts, fit)
    terms = np.column_stack([np.ones(kmers), level, context, shift])
    line = np.linalg.lstsq(terms, 5.5 * current - 480)[0]
    assert [read.shift, read.scale] == pytest.approx(line[:2], rel=3e-3)
    assert [read.context - 1, read.modified] == pytest.approx(line[2:] / line[1], abs=0.03)
    residual = (5.5 * current - 480 - terms @ line) / line[1]
    assert (fit[scaling.RESIDUAL] + fit[scaling.DRIFT])[: kmers - 1] == pytest.approx(
        residual[:-1], abs=0.15
    )
    assert starts[0, :kmers].tolist() == list(range(0, 10 * kmers, 10))

    described = np.empty((3, len(first)), np.float32)
    expected[rows.SHIFT_VARIANCE] = random.uniform(0, 9, len(first))
    coarse.describe_kmers(expected, kmers, read, 4.0, 3.0, described)
    widening = 1 + expected[rows.SHIFT_VARIANCE, :kmers] / 3
    mean = level + (read.context - 1) * context + read.modified * shift
    brute = np.stack([mean, 2 / widening, coarse._STAY_PENALTY * np.log2(widening)])
    assert described[:, :kmers] == pytest.approx(brute, abs=0.01)


def segments_of(trace, starts, left, right, read, model):
    found = segments.room_for_segments(right - left, starts[right] - starts[left])
    segments.list_segments(trace, starts, left, right, read, model, False, found)
    return found[:3]


def test_segments_describe_their_samples():
    raw, starts = steps(np.random.default_rng(2), 40, noise=0)
    trace, model = events.running_sums(raw), MODEL.segmentation
    plain = model._replace(inner_edge=np.float32(0), outer_edge=np.float32(0))
    read = ReadScale(-400.0, 5.0, 8.0, 15.0)
    table, edges, bands = segments_of(trace, starts, 0, 40, read, plain)
    assert edges[events.EDGE, bands + WIDTH // 2].tolist() == starts.tolist()
    for first, extra in product(range(40), range(segments.LONGEST)):
        mean, variance, weight = table[:3, extra, bands[first] + WIDTH // 2]
        assert (weight > 0) == (first + extra < 40)
        if weight > 0:
            current = (raw[starts[first] : starts[first + extra + 1]] - trace.centre + 400) / 5
            error = (model.noise * 8 / 5) ** 2 + model.scatter**2 * current.var()
            assert (mean, variance) == pytest.approx(
                (current.mean(), error / len(current)), rel=2e-3
            )
