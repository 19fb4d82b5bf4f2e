"""A few sites that someone vouches for: synthetic oligos, or a sample with its knockout.

A handful of positions is too few for the model to tell a modification from a flaw of its null, so
`call` learns nothing from them. Someone who runs `learn` on them vouches for the control, or for
the labels. Then it is enough that the sites differ from the control, or without one from the pore
table, by far more than decoy sites do.
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import gammainc

from modcall.chemistry.bases import BASES
from modcall.learning.residuals import Residuals, Survey
from modcall.learning.sample import Example
from modcall.model.posterior import TELLING


def probability_of_difference(sample: Survey, control: Survey | None) -> float:
    """One less the chance that as many decoy sites would differ as much.

    Decoys' squared differences are taken to have an exponential tail. It is scaled to their upper
    quartile, since some of them may be modified themselves. Without a control the scale is doubled,
    since sites of one motif share errors of the pore table that decoys lack.
    """
    pairs = zip(sample, control or (None, None), strict=True)
    (sites, depth), (decoys, decoy_depth) = (_squared_differences(*pair) for pair in pairs)
    decoys = decoys[decoy_depth >= depth.min(initial=np.inf) / 3]
    if not (len(sites) and len(decoys)):
        return 0.0
    mean = max(np.percentile(decoys, 75), 1e-3) / np.log(4) * (1 if control else 2)
    return float(gammainc(len(sites), max(sites.sum(), 0) / mean))


def _squared_differences(
    sample: Residuals, control: Residuals | None
) -> tuple[np.ndarray, np.ndarray]:
    """For each position, the product of two halves' differences, which is free of their noise.

    Also gives the reads of its smallest half. Positions that a half does not cover are left out.
    """
    given = [sample, control] if control else [sample]
    keys = np.intersect1d(sample.about["key"], given[-1].about["key"])
    counts = np.zeros((len(given), 2, len(keys)))
    sums = np.zeros((*counts.shape, *sample.z.shape[1:]))
    for number, rows in enumerate(given):
        rows = rows.where(np.isin(rows.about["key"], keys))
        cells = rows.read % 2, keys.searchsorted(rows.about["key"])
        np.add.at(sums[number], cells, rows.z)
        np.add.at(counts[number], cells, 1)
    means, depth = sums / counts.clip(1)[..., None, None], counts.min(axis=(0, 1))
    first, second = means[0] - means[1:].sum(axis=0)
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
    if rates[worst] - rates[offsets == 0].item() < TELLING or rates[worst] < 0.5:
        return None
    base = BASES[np.bincount(np.concatenate(bases)[:, worst]).argmax()]
    side = "3'" if offsets[worst] > 0 else "5'"
    return (
        f"the base that lies {abs(offsets[worst])} to the {side} side of the sites, usually "
        f"{base}, explains the reads better; give that base as the site"
    )
