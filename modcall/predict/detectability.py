"""Whether a modification can be detected, and how much data it takes to learn its shifts.

`predict-model` prints this forecast. `training/effects.py` checks the first answer on
modifications that were left out of the prediction, and `benchmarks/predictor.py` checks the second
on simulated and real reads.
"""

from dataclasses import dataclass

import numpy as np

from modcall.chemistry.bases import Codes
from modcall.predict.regression import root_mean_square
from modcall.predict.shifts import shift_kernel
from modcall.tables.table import Floats, KmerTable

_CONTEXTS = 500


@dataclass(frozen=True)
class Detectability:
    """The size of a modification's signal at an isolated site in random sequence.

    `shift`, `uncertainty` and `spread` are root mean squares over k-mers, in pA.
    """

    shift: float
    uncertainty: float
    spread: float
    separation: float
    """The distance between modified and unmodified reads, in SDs, over all the k-mers of a site."""
    separation_uncertainty: float
    """The separation that shifts as large as their uncertainties would give."""

    @property
    def is_poorly_known(self) -> bool:
        return self.uncertainty > self.shift


def lone_sites(k: int, code: int) -> Codes:
    """Random k-mers with one modified base, at each position in turn."""
    kmers = np.random.default_rng(0).integers(0, 4, (_CONTEXTS * k, k), np.uint8)
    kmers[np.arange(len(kmers)), np.arange(len(kmers)) % k] = code
    return kmers


def detectability(table: KmerTable, index: int) -> Detectability:
    """The detectability of the table's modification number `index`."""
    k, kmers = table.k, lone_sites(table.k, 4 + index)
    modified, parent = table.lookup(kmers), table.parent_index(kmers)
    shift = modified.level - table.canonical.level[parent]
    noise = np.sqrt((modified.spread**2 + table.canonical.spread[parent] ** 2) / 2)
    return Detectability(
        shift=root_mean_square(shift),
        uncertainty=root_mean_square(modified.uncertainty),
        spread=root_mean_square(noise),
        separation=k**0.5 * root_mean_square(shift / noise),
        separation_uncertainty=k**0.5 * root_mean_square(modified.uncertainty / noise),
    )


DETECTABLE = 1.7
"""The separation, in SDs, that counts as detectable on single reads: an AUC of 0.89."""
LEARNED_WITHIN = 1 / 3
"""A table counts as learned when its error is this fraction of the shifts. Such an error costs a
twentieth of the separation."""
SITES_PER_READ = 100

_ERROR_RATIO, _LOG_ERROR_RATIO_SD = 0.85, 0.45
"""The ratio of a table's true error to its stated uncertainty, over left-out modifications: its
median, and the SD of its log."""
_COSINE_SD = 0.35
"""The SD of the cosine of the angle between the shifts and their errors, which have about eight
degrees of freedom."""
_DRAWS = 4000
_SITE_COUNTS = np.append(0, np.geomspace(10, 1e6, 101))


@dataclass(frozen=True)
class Forecast:
    """What to expect of a modification at an isolated site in random sequence."""

    probability: float
    """The probability that the true shifts give a separation of at least `DETECTABLE`."""
    separation: tuple[float, float]
    """An 80% interval for the true separation, in SDs."""
    sites: int
    """How many modified read-sites bring the table's error within `LEARNED_WITHIN` of the shifts.
    """


def forecast(table: KmerTable, index: int) -> Forecast:
    """The forecast for the table's modification number `index`."""
    draws = separations(table, index)
    low, high = np.quantile(draws, [0.1, 0.9])
    return Forecast(float(np.mean(draws >= DETECTABLE)), (low, high), _sites_to_learn(table, index))


def separations(table: KmerTable, index: int) -> Floats:
    """Draws of the separation that the true shifts give, which are the table's plus its errors."""
    view, rng = detectability(table, index), np.random.default_rng(0)
    error = view.separation_uncertainty * _ERROR_RATIO
    errors = error * rng.lognormal(0, _LOG_ERROR_RATIO_SD, _DRAWS)
    cosines = rng.normal(0, _COSINE_SD, _DRAWS).clip(-1, 1)
    return np.sqrt(view.separation**2 + 2 * cosines * view.separation * errors + errors**2)


def _sites_to_learn(table: KmerTable, index: int) -> int:
    """The modified read-sites that learning needs, rounded to two digits.

    Each feature of the kernel, and each k-mer's own deviation, is taken to be learned
    independently.
    """
    view, kernel, k = detectability(table, index), shift_kernel(table, index), table.k
    kmers = lone_sites(k, 4)
    shared = kernel.variances * np.mean(kernel.features(kmers, np.ones(kmers.shape)) ** 2, axis=0)
    rows = sum(window.width * 4 ** (window.width - 1) for window in table.shifts)
    variances = np.append(shared, np.full(rows, kernel.own(kmers).mean() / rows))
    variances *= view.uncertainty**2 / variances.sum()
    precisions = k * _SITE_COUNTS[:, None] / view.spread**2
    errors = np.sqrt(np.sum(variances / (1 + precisions * variances), axis=1))
    is_enough = errors <= LEARNED_WITHIN * np.hypot(view.shift, view.uncertainty)
    return int(float(f"{_SITE_COUNTS[is_enough].min(initial=_SITE_COUNTS[-1]):.1e}"))


def describe_forecast(table: KmerTable, index: int) -> str:
    view, ahead = detectability(table, index), forecast(table, index)
    low, high = ahead.separation
    probability = np.clip(round(20 * ahead.probability) / 20, 0.05, 0.95)
    lines = [
        f"{table.modifications[index].name}: shifts of {view.shift:.1f} pA per k-mer, give or take "
        f"{view.uncertainty:.1f}, against noise of {view.spread:.1f} pA.",
        f"Probability that it is detectable on single reads: {probability:.0%}. That takes a "
        f"separation of {DETECTABLE} SD; expect {low:.1f} to {high:.1f}.",
    ]
    if view.is_poorly_known:
        lines.append(
            f"The shifts are poorly known. As predicted they give {view.separation:.1f} SD, "
            "so calls will be cautious."
        )
    if ahead.sites:
        reads = -(-ahead.sites // SITES_PER_READ)
        lines.append(
            f"`modcall learn` needs about {ahead.sites:,} modified read-sites to measure them in "
            f"every context, such as {max(reads, 2):,} reads with {SITES_PER_READ} each."
        )
    return "\n  ".join(lines)
