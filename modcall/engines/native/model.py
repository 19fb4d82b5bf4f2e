"""How a chemistry's signal behaves, beyond what a k-mer table says.

Each model is two files in `data/`: its constants with a record of what it was fitted on, and the
weights of its context model. `modcall fit-context` fits the weights and `Residuals`, and
`benchmarks/fit_signal_model.py` the other constants.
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
    """The coarse events that the banded pass aligns."""

    window: float
    """Half-width of the step detector, in bases' worth of samples."""
    threshold: float
    tolerance: float
    """SD of an event about its level, as a share of the SD of all levels."""
    noise: float
    scatter: float
    """How far an event's own scatter, and not the read's noise, gives the error of its mean."""
    step_bias: float
    """With `step_slope`: log odds of a new k-mer, against the size of the jump in current."""
    step_slope: float
    step_bonus: float
    """With `stay_bonus`: makes up for scoring one path and not the sum of all."""
    stay_bonus: float
    drift_reach: float
    """Over how many bases the slow drift of the baseline is averaged."""
    worst_error: float
    """A read that errs by more, as a share of the SD of all levels, needs a better score."""
    band: float
    """The width of the first try, in vectors of 32 k-mers."""
    bonus: float
    """For each k-mer covered, in a try that looks at all of them; `band_bonus` in any other."""
    band_bonus: float
    events_per_base: float
    event_spread: float
    """With `event_mean`: the SD of a read's events, and how far their mean lies above that of its
    k-mers, both in SDs of the levels. Noisy levels are cut into more events than others."""
    event_mean: float
    overshoot: float
    """Multiplies each change of shift and scale. A noisy read's path leans towards the scale that
    it was found with, so the fit alone moves too little."""
    good_score: float
    """With `least_score`: for each k-mer, the score that ends the tries, and that a read needs."""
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
    """With `knee` and `fall`: dwell r, in mean dwells, weighs r^rise / (1 + r / knee)^fall."""
    knee: float
    fall: float
    roughness: float
    """Cost of scatter within the segment; `roughness_prior` is the samples' worth of trust in
    the read's own noise."""
    roughness_prior: float
    inner_edge: float
    """How much the first and last samples, which are in transition, are discounted."""
    outer_edge: float
    """How much of the samples before and after is taken to have leaked in."""
    noise: float
    """With `scatter`: the error of the mean, from the read's noise and the segment's own."""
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
    """With `blur_offset`: a segment of r mean dwells is pulled towards each neighbouring level by
    `blur / r + blur_offset` of the step to it."""
    blur_offset: float


class Drift(NamedTuple):
    """Errors that neighbouring k-mers share, as a slow and a fast autoregressive process."""

    slow_sd: float
    """In units of the read's typical error, as is `fast_sd`."""
    slow_memory: float
    fast_sd: float
    fast_memory: float
    private: float
    """The share of a k-mer's variance that is its own."""
    coarse_weight: float
    """With `coarse_tail`: the trust in a residual of the coarse pass."""
    coarse_tail: float
    gain: float
    """With `drift_gain`: weights of the plain log odds and of their correction."""
    drift_gain: float
    caution: float
    """How fast log odds shrink where the signal around a site fits badly."""
    vagueness_penalty: float
    """Real errors have heavy tails, which would otherwise favour whichever state is vaguer."""
    outlier: float
    """The chance that a site's signal says nothing of its alleles; at a misfit of
    `outlier_misfit` it is a half."""
    outlier_misfit: float


class Variants(NamedTuple):
    least_misfit: float
    """Some k-mer of a site must fit this badly before a difference beside it is tested."""
    penalty: float
    """With `edit_penalty` for each base that differs: the log prior odds against the basecall."""
    edit_penalty: float
    suspicion: float
    """Added to those odds where the site's own base was miscalled, but not clearly enough to drop
    the site. That pulls its ratio towards 1."""
    gain: float
    """The weight of log odds that were taken on a read's own basecall."""
    insertion_cost: float
    """What one more k-mer adds to the log weight of a path, whatever the signal."""


class Residuals(NamedTuple):
    """Of an unmodified k-mer. Noise and dwell are natural logs."""

    noise_sd: float
    dwell_sd: float
    noise_offset: float
    """With `dwell_offset`: the mean after the fine pass, if that after the coarse pass is zero."""
    dwell_offset: float
    shared_level: float
    """The share of the variance that all reads at a position have in common: the table's error."""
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
    residuals: Residuals
    context: Network
    fitted_on: tuple[str, ...]
    """The reads that the context model was fitted on, with their sources."""


PARTS = dict(
    zip(
        SignalModel._fields,
        (Tracking, Segmentation, Emission, Drift, Variants, Residuals),
        strict=False,
    )
)


@cache
def signal_models(chemistry: Chemistry) -> dict[int, SignalModel]:
    """By the sample rate, in Hz, of the reads that each was fitted on."""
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
    """In single precision for the kernels, unless it is mostly Python that reads the part."""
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
