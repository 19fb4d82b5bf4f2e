"""What calling asks of an engine."""

from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from modcall.engines.results import IMPOSSIBLE, SiteEvidence
from modcall.reads.read import Candidates, Read

_LEAST_PROBABILITY = 1e-5


class Engine(Protocol):
    def prepare(self) -> None:
        """Do slow one-off work, such as compiling, before the workers start."""

    def score(self, read: Read, candidates: Candidates) -> SiteEvidence:
        """The log-likelihood ratios at the read's wanted sites. Raises `ReadSkipped`."""


def from_posteriors(posteriors: NDArray[np.floating], applies: NDArray[np.bool_]) -> SiteEvidence:
    """Turn probabilities under a flat prior into evidence, for an engine that gives only those.

    `applies` says which modifications are of each site's base.
    """
    unmodified = np.maximum(1 - posteriors.sum(axis=1, keepdims=True), _LEAST_PROBABILITY)
    llr = np.log(np.maximum(posteriors, _LEAST_PROBABILITY) / unmodified).astype(np.float32)
    llr[~applies & ~np.isnan(llr)] = IMPOSSIBLE
    variant, basecall = np.zeros(len(llr), np.uint8), np.full(len(llr), IMPOSSIBLE, np.float32)
    return SiteEvidence(llr, variant, basecall)
