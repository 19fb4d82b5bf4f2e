"""A few sites with an unmodified twin: synthetic oligos, or a knockout.

A handful of positions is too few for the model to tell a modification from a flaw of its null, so
`call` learns nothing from them. Someone who runs `learn` on them vouches for the control. Then it
is enough that the sample differs from it at the sites by far more than it does at decoy sites.
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import gammainc

from modcall.chemistry.bases import BASES
from modcall.learning.residuals import Residuals, Survey
from modcall.learning.sample import Example

_MOSTLY_MISCALLED = 0.65


def probability_of_difference(sample: Survey, control: Survey) -> float:
    """One less the chance that as many decoy sites would differ from the control as much.

    Decoys' squared differences are taken to have an exponential tail. It is scaled to their upper
    quartile, since some of them may be modified themselves.
    """
    (sites, depth), (decoys, decoy_depth) = map(_squared_differences, sample, control)
    decoys = decoys[decoy_depth >= depth.min(initial=np.inf) / 3]
    if not (len(sites) and len(decoys)):
        return 0.0
    mean = max(np.percentile(decoys, 75), 1e-3) / np.log(4)
    return float(gammainc(len(sites), max(sites.sum(), 0) / mean))


def _squared_differences(sample: Residuals, control: Residuals) -> tuple[np.ndarray, np.ndarray]:
    """For each position, the product of two halves' differences, which is free of their noise.

    Also gives the reads of its smallest half. Positions that a half does not cover are left out.
    """
    keys = np.intersect1d(sample.about["key"], control.about["key"])
    sums, counts = np.zeros((2, 2, len(keys), *sample.z.shape[1:])), np.zeros((2, 2, len(keys)))
    for number, rows in enumerate((sample, control)):
        rows = rows.where(np.isin(rows.about["key"], keys))
        cells = rows.read % 2, keys.searchsorted(rows.about["key"])
        np.add.at(sums[number], cells, rows.z)
        np.add.at(counts[number], cells, 1)
    means, depth = sums / counts.clip(1)[..., None, None], counts.min(axis=(0, 1))
    first, second = means[0] - means[1]
    return np.sum(first * second, axis=(1, 2))[depth > 0], depth[depth > 0]


def miscalled_neighbour(examples: Sequence[Example]) -> str | None:
    """A site shares most of its k-mers with the next bases, so only basecalls tell them apart."""
    offsets, bases, is_wrong = np.arange(-2, 3), [], []
    for one in examples:
        around = (one.sites[:, None] + offsets).clip(0, len(one.read.bases) - 1)
        called = one.read.basecall_index[around]
        bases.append(one.read.bases[around] & 3)
        is_wrong.append((called < 0) | (one.read.basecall[called] != bases[-1]))
    rates = np.concatenate(is_wrong).mean(axis=0)
    worst = int(rates.argmax())
    if rates[worst] < _MOSTLY_MISCALLED or offsets[worst] == 0:
        return None
    base = BASES[np.bincount(np.concatenate(bases)[:, worst]).argmax()]
    side = "3'" if offsets[worst] > 0 else "5'"
    return (
        f"the base that lies {abs(offsets[worst])} to the {side} side of the sites, usually "
        f"{base}, explains the reads better; give that base as the site"
    )
