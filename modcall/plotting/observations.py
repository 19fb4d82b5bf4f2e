"""One read's observation of a site: where each k-mer lies in its signal, and the current there.

The signal is aligned with the site's states equally likely, whatever the sample.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from modcall.chemistry.bases import UNKNOWN, Codes
from modcall.engines.native import NativeEngine
from modcall.errors import ReadSkipped
from modcall.kernels import Integers
from modcall.model.competing import flat_posteriors
from modcall.reads.read import Candidates, Read
from modcall.tables.table import Floats, parent_codes

FLANK = 4
"""K-mers shown on either side of those that hold the site."""


@dataclass(frozen=True)
class Observation:
    """Everything runs 5' to 3', with the site in the middle; NaN is what the read did not show."""

    read_id: str
    bases: Codes
    positions: Integers
    """Of each base, 0-based; -1 beyond the alignment."""
    is_neighbour: NDArray[np.bool_]
    """Whether each base is another site that may be modified."""
    times: Sequence[Floats]
    """For each k-mer, its samples' milliseconds into the read; `samples` has their pA."""
    samples: Sequence[Floats]
    context: Floats
    """What the engine adds to each k-mer's level for the bases around it."""
    posterior: Floats
    """Of each of the table's modifications, as `call --prior flat` gives it."""
    levels: Floats
    """The mean current of each k-mer."""


def observe(engine: NativeEngine, read: Read, candidates: Candidates) -> Observation:
    """Observe the one wanted candidate, which may be any base. Raises `ReadSkipped`."""
    k = engine.table.k
    site, reach = candidates.index[candidates.wanted][0], k - 1 + FLANK
    neighbours, posterior = candidates.index[~candidates.wanted], np.nan
    if read.bases[site] in parent_codes(engine.table.modifications)[4:]:
        posterior = flat_posteriors(engine.score(read, candidates).llr[candidates.wanted])[0]
    else:
        candidates = Candidates(neighbours, np.zeros(len(neighbours), bool))
    alignment = engine.align(read, candidates)
    firsts = np.arange(site - reach, site + FLANK + 1)
    times: list[Floats] = [np.zeros(0)] * len(firsts)
    samples, (context, levels) = times.copy(), np.full((2, len(firsts)), np.nan)
    for number, first in enumerate(firsts):
        if 0 <= first < len(alignment.mean) and not np.isnan(alignment.model_mean[first]):
            own = engine.table.lookup(alignment.kmers[None, first]).level[0]
            context[number], levels[number] = (
                alignment.model_mean[first] - own,
                alignment.mean[first],
            )
            span = np.arange(alignment.start[first], alignment.end[first])
            times[number] = 1000 * span / read.signal.sample_rate
            samples[number] = alignment.samples(first)
    if not any(map(len, samples[FLANK:-FLANK])):
        raise ReadSkipped("no signal is aligned to the site")

    index = np.arange(site - reach, site + reach + 1)
    inside = (index >= 0) & (index < len(read.bases))
    return Observation(
        read_id=read.id,
        bases=np.where(inside, read.bases.take(index, mode="clip"), UNKNOWN).astype(np.uint8),
        positions=np.where(inside, read.positions.take(index, mode="clip"), -1),
        is_neighbour=np.isin(index, neighbours),
        times=times,
        samples=samples,
        context=context,
        posterior=np.full(len(engine.table.modifications), posterior),
        levels=levels,
    )
