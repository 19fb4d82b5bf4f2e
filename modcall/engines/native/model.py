"""How a chemistry's signal behaves, beyond what a k-mer table says.

Each model is two files in `data/`: its constants with a record of what it was fitted on, and the
weights of its context model. `modcall fit-context` fits the weights and `ResidualSizes`, and
`training/signal_constants.py` the other constants.
"""

import json
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from modcall.chemistry.pores import Chemistry
from modcall.engines.native.context import Network
from modcall.files import atomic_output

_DATA = Path(__file__).with_name("data")


class Tracking(NamedTuple):
    """Constants of the coarse pass: how events are found, scored and aligned."""

    window: float
    """The half-width of the step detector, in mean dwells."""
    threshold: float
    tolerance: float
    """The SD of an event about its level, as a fraction of the SD of all levels."""
    noise: float
    scatter: float
    """How far an event's own scatter, and not the read's noise, gives the error of its mean."""
    step_bias: float
    """The log odds of a new k-mer are `step_bias + step_slope × jump`, for a jump in SDs."""
    step_slope: float
    step_bonus: float
    """This and `stay_bonus` make up for scoring the best path in place of the sum of all paths."""
    stay_bonus: float
    drift_reach: float
    """Over how many bases the slow drift of the baseline is averaged."""
    worst_error: float
    """A read whose errors exceed this fraction of the SD of all levels needs a higher score."""
    band: float
    """The width of the first try, in vectors of 32 k-mers."""
    bonus: float
    """Added for each k-mer on a path, if the band holds all k-mers. Else `band_bonus` is added."""
    band_bonus: float
    events_per_base: float
    event_spread: float
    """The SD of a read's events, in SDs of the levels. `event_mean` is how far their mean lies
    above that of the k-mers. They differ since noisy levels are cut into more events."""
    event_mean: float
    overshoot: float
    """Multiplies each change of shift and scale. A noisy read's path leans towards the scale that
    it was found with, so the fit alone moves too little."""
    good_score: float
    """The score for each k-mer at which no more tries are made. A read needs `least_score`."""
    least_score: float
    level_sd: float
    """The SD of all levels, in pA."""
    margin: float
    """K-mers on either side of a site's own that the fine pass runs over."""


class Segmentation(NamedTuple):
    """How likely a run of fine events is to be one k-mer's segment, and its level."""

    window: float
    threshold: float
    rise: float
    """A segment of r mean dwells has the weight `r^rise / (1 + r / knee)^fall`."""
    knee: float
    fall: float
    roughness: float
    """The weight of the penalty for scatter within a segment. `roughness_prior` is the weight, in
    samples, of the prior that the scatter is the read's usual noise."""
    roughness_prior: float
    inner_edge: float
    """How much the first and last samples, which are in transition, are discounted."""
    outer_edge: float
    """How much of the samples before and after is taken to have leaked in."""
    noise: float
    """The weight of the read's noise in the error of a mean; `scatter` weighs the segment's own."""
    scatter: float
    noise_prior: float
    """A segment of this many samples gives half as good a measure of its noise as a long one."""


class Emission(NamedTuple):
    """How a segment is judged against a state."""

    spread: float
    """Multiplies the table's spread; `common_spread` multiplies the mean spread, and is added."""
    common_spread: float
    tail: float
    """The density is Student-like: (1 + tail z²)^-4."""
    outlier: float
    skip: float
    uncertainty: float
    """Multiplies the variance of a shift."""
    noise_weight: float
    """How much a segment's noise helps to align it; `noise_slope` and `noise_offset` give the
    noise that is expected."""
    noise_slope: float
    noise_offset: float
    blur: float
    """A segment of r mean dwells is moved towards each neighbouring level by
    `blur / r + blur_offset` of the step to it."""
    blur_offset: float


class Drift(NamedTuple):
    """Errors that neighbouring k-mers share, as a slow and a fast autoregressive process."""

    slow_sd: float
    """The SD of the slow process, in units of the read's typical error, as is `fast_sd`."""
    slow_memory: float
    fast_sd: float
    fast_memory: float
    private: float
    """The fraction of a k-mer's variance that its neighbours do not share."""
    coarse_weight: float
    """The weight of a residual from the coarse pass. `coarse_tail` lowers it for large ones."""
    coarse_tail: float
    gain: float
    """The weight of forward-backward's log odds. `drift_gain` weighs their correction for drift."""
    drift_gain: float
    caution: float
    """How fast log odds shrink where the signal around a site fits badly."""
    uncertainty_penalty: float
    """Penalises an allele whose shifts are uncertain, which heavy-tailed errors would favour."""
    outlier: float
    """The least probability that a site's signal says nothing of its alleles. It rises to a half
    at a misfit of `outlier_misfit`."""
    outlier_misfit: float


class Variants(NamedTuple):
    """When and how a read's own basecall competes with the reference."""

    least_misfit: float
    """Some k-mer of a site must fit this badly before a difference beside it is tested."""
    penalty: float
    """The log prior odds against the basecall, plus `edit_penalty` for each base that differs."""
    edit_penalty: float
    suspicion: float
    """Added to the basecall's log odds where the site's own base was miscalled, but not clearly
    enough to drop the site. This moves the site's `llr` towards 0."""
    gain: float
    """The weight of log odds that were taken on a read's own basecall."""
    insertion_cost: float
    """What one more k-mer adds to the log weight of a path, whatever the signal."""


class ResidualSizes(NamedTuple):
    """The sizes of an unmodified k-mer's residuals. Noise and dwell are natural logs."""

    noise_sd: float
    dwell_sd: float
    noise_offset: float
    """How much higher the mean log noise is after the fine pass than after the coarse one.
    `dwell_offset` is the same for the log dwell."""
    dwell_offset: float
    shared_level: float
    """The fraction of a level's variance that all reads at a position have in common."""
    shared_noise: float
    shared_dwell: float

    @property
    def shared(self) -> tuple[float, float, float]:
        return self.shared_level, self.shared_noise, self.shared_dwell


class SignalModel(NamedTuple):
    tracking: Tracking
    segmentation: Segmentation
    emission: Emission
    drift: Drift
    variants: Variants
    residuals: ResidualSizes
    context: Network
    fitted_on: tuple[str, ...]
    """The reads that the context model was fitted on, with their sources."""


PARTS = dict(
    zip(
        SignalModel._fields,
        (Tracking, Segmentation, Emission, Drift, Variants, ResidualSizes),
        strict=False,
    )
)


@cache
def signal_models(chemistry: Chemistry) -> dict[int, SignalModel]:
    """A chemistry's bundled models, by the sample rate in Hz that each was fitted at."""
    models = {}
    for path in sorted(_DATA.glob(f"{chemistry.name}_*.json")):
        entry = json.loads(path.read_text())
        with np.load(path.with_suffix(".npz")) as layers:
            context = Network(**layers)
        parts = {name: as_part(name, entry[name]) for name in PARTS}
        rate = int(path.stem.rpartition("_")[2])
        models[rate] = SignalModel(**parts, context=context, fitted_on=tuple(entry["fitted_on"]))
    return models


def for_events(model: SignalModel) -> SignalModel:
    """A model that cuts the signal so that each k-mer's plain mean lies near the table.

    The fitted one corrects a segment's mean for its edges, and lets a poor fit stand as evidence.
    """
    own, emission = model.segmentation, model.emission
    plain = {"inner_edge": 0, "outer_edge": 0, "noise": 0.5, "scatter": min(own.scatter, 1.0)}
    plain |= {"rise": own.rise / 2, "fall": own.fall / 2}
    strict = {"tail": min(emission.tail, 0.08), "outlier": 1e-6, "skip": 0.003}
    return model._replace(
        segmentation=as_part("segmentation", own._asdict() | plain),
        emission=as_part("emission", emission._asdict() | strict),
    )


def as_part(name: str, values: dict[str, float]) -> Any:
    """Build one part of a model, in single precision unless it is mostly Python that reads it."""
    kind = float if name in ("tracking", "residuals") else np.float32
    return PARTS[name](**{field: kind(value) for field, value in values.items()})


def store_signal_model(
    chemistry: Chemistry, rate: int, model: SignalModel, folder: Path = _DATA
) -> None:
    """Write the two files of a model; by default, in place of the bundled ones."""
    entry = {"fitted_on": model.fitted_on} | {
        name: {field: float(f"{x:.4g}") for field, x in getattr(model, name)._asdict().items()}
        for name in PARTS
    }
    with atomic_output(folder / f"{chemistry.name}_{rate}.npz") as scratch:
        np.savez(scratch, **model.context._asdict())
    with atomic_output(folder / f"{chemistry.name}_{rate}.json") as scratch:
        scratch.write_text(json.dumps(entry, indent=1) + "\n")
    signal_models.cache_clear()
