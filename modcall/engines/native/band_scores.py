"""What the banded pass is given: the scores of events, and the levels of k-mers."""

from modcall.engines.native.band import MEAN, STAY, STEP, WEIGHT
from modcall.engines.native.events import EDGE, SQUARES, SUM
from modcall.engines.native.model import Tracking
from modcall.engines.native.scaling import Calibration, mean_levels, moments, undecided_share
from modcall.engines.native.states import MEAN_SHIFT, SHIFT_VARIANCE, VARIANCE
from modcall.kernels import Indices, Singles, hot_kernel
from modcall.simd import (
    WIDTH,
    absolute,
    difference,
    fill,
    load,
    log2,
    maximum,
    minimum,
    shift_up,
    sqrt,
    store,
    total,
)

_STAY_PENALTY = 0.17  # for each doubling of the variance


@hot_kernel
def score_events(
    events: Indices,
    count: int,
    read: Calibration,
    level_sd: float,
    model: Tracking,
    scores: Singles,
) -> None:
    """Fill in the rows that `align_events` takes."""
    given, row, gain = events.shape[1], scores.shape[1], 1 / read.scale
    usual, floor = (1 - model.scatter) * read.noise**2, (model.tolerance * level_sd) ** 2
    mean = error = maximum(difference(events, 1, 0), 1)
    for i in range(0, count, WIDTH):
        inverse = 1 / maximum(difference(events, i + 1, i), 1)
        raw = difference(events, SUM * given + i + 1, SUM * given + i) * inverse
        squares = difference(events, SQUARES * given + i + 1, SQUARES * given + i)
        own = maximum(squares * inverse - raw * raw, 0)
        mean_before, mean = mean, (raw - read.shift) * gain
        error_before, error = error, (usual + model.scatter * own) * inverse * (gain * gain)
        jump = absolute(mean - shift_up(mean_before, mean))
        jump = jump / sqrt(error + shift_up(error_before, error))
        weight = 0.5 / (floor + model.noise**2 * error)
        log_odds = minimum(model.step_bias + model.step_slope * jump, 3)
        log_stay = -0.5 * (log_odds + sqrt(log_odds * log_odds + 1.4))  # near a log sigmoid
        log_narrowing = 0.3466 * log2(2 * level_sd * level_sd * weight)
        store(scores, MEAN * row + i, mean)
        store(scores, WEIGHT * row + i, weight)
        store(scores, STAY * row + i, log_stay + model.stay_bonus)
        store(scores, STEP * row + i, log_odds + log_stay + log_narrowing + model.step_bonus)


@hot_kernel
def describe_kmers(
    expected: Singles,
    kmers: int,
    read: Calibration,
    typical: float,
    tolerance: float,
    rows: Singles,
) -> tuple[float, float]:
    """Rows of level, sharpness and penalty for staying. Noisy and modifiable k-mers are vague.

    Returns the mean square of the k-mers' mean shifts, and their mean penalty.
    """
    row, weight = expected.shape[1], undecided_share(read.modified) / tolerance
    penalties = shifts = fill(0)
    for i in range(0, row, WIDTH):
        shift, variance = (
            load(expected, MEAN_SHIFT * row + i),
            load(expected, SHIFT_VARIANCE * row + i),
        )
        widening = 1 + variance * weight
        penalty = _STAY_PENALTY * log2(widening)
        store(rows, i, mean_levels(expected, i, read.context, read.modified))
        store(rows, row + i, sqrt(typical / load(expected, VARIANCE * row + i)) / widening)
        store(rows, 2 * row + i, penalty)
        penalties, shifts = penalties + penalty, shifts + shift * shift
    return total(shifts) / kmers, total(penalties) / kmers


@hot_kernel
def event_moments(events: Indices, start: int, end: int, means: Singles) -> tuple[float, float]:
    """Of the events' means, or of as many as fit into `means`, which is padded."""
    count, row = min(end - start, len(means) - WIDTH), events.shape[1]
    stride = (end - start) / count
    for n in range(0, count, WIDTH):
        i = start + int(n * stride)
        size = maximum(difference(events, EDGE * row + i + 1, EDGE * row + i), 1)
        store(means, n, difference(events, SUM * row + i + 1, SUM * row + i) / size)
    return moments(means[:count])
