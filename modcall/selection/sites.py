"""Sites whose state bisulfite replicates agree on."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from modcall.chemistry.modifications import Modification
from modcall.errors import ModcallError, UsageError
from modcall.files import open_output
from modcall.formats.frames import sorted_unique, write_bed
from modcall.formats.levels import Confidence
from modcall.formats.sorting import SortedRows
from modcall.reads.reference import Reference
from modcall.selection.replicates import Replicates

WINDOW = 1 << 21
"""Bases whose sites are in memory together."""

Keys = NDArray[np.int64]
"""Sites on a `_Genome`, each as 2 x position, plus 1 on the minus strand."""


def select_sites(
    replicates: Sequence[Sequence[Path]],
    output: Path,
    *,
    modification: Modification,
    reference: Reference | None = None,
    confidence: Confidence | None = None,
    mean_gap: float = 50,
    min_gap: int = 12,
    seed: int = 0,
) -> Counter[str]:
    """Write a truth BED from replicates, each one or more files of levels, and count its classes.

    It holds every site that is confidently modified in all replicates, and a Poisson sample of
    those that are confidently canonical in all, `min_gap` bases from any other site written.
    The counts are of `modified` and `canonical` sites, and the `confident` ones sampled from.
    """
    if mean_gap < min_gap:
        raise UsageError(
            "the mean gap between canonical sites cannot be below the least gap; "
            "raise --mean-gap or lower --min-gap"
        )
    counts: Counter[str] = Counter()
    with open_output(output) as bed:
        scratch = output.resolve().parent
        stored = Replicates(
            replicates, modification, confidence or Confidence(), reference, scratch
        )
        genome = _Genome(stored.ends, min_gap)
        agreed = SortedRows(map(genome.keyed, stored.agreed_sites()), pl.col("key"), scratch)
        if not agreed.height:
            raise ModcallError("no site is confident in every replicate; see --min-coverage")
        labels = pl.Series([modification.parent, modification.bed_code], dtype=pl.Categorical)
        for modified, canonical in _choose(agreed, mean_gap, min_gap, seed):
            keys = np.concatenate([modified, canonical])
            order = keys.argsort()
            label = labels.gather((order < len(modified)).astype(np.uint8))
            write_bed(genome.sites(keys[order]).with_columns(label=label), bed)
            counts.update(modified=len(modified), canonical=len(canonical))
    counts["confident"] = agreed.height - counts["modified"]
    return counts


class _Genome:
    """Contigs laid end to end, `gap` bases apart, so that their number costs no time."""

    def __init__(self, lengths: Mapping[str, int], gap: int) -> None:
        self._contigs = pl.Series(list(lengths), dtype=pl.Categorical)
        self._origins = np.cumsum([0, *(length + gap for length in lengths.values())])
        codes = self._contigs.to_physical().to_numpy()
        self._origin_of_code = np.zeros(codes.max() + 1, np.int64)
        self._origin_of_code[codes] = self._origins[:-1]

    def keyed(self, rows: pl.DataFrame) -> pl.DataFrame:
        origins = self._origin_of_code[rows["contig"].to_physical().to_numpy()]
        keys = 2 * (origins + rows["position"].to_numpy()) + rows["minus"].to_numpy()
        return rows.select("modified", key=keys)

    def sites(self, keys: Keys) -> pl.DataFrame:
        numbers = self._origins.searchsorted(keys >> 1, "right") - 1
        return pl.DataFrame(
            {
                "contig": self._contigs.gather(numbers),
                "position": (keys >> 1) - self._origins[numbers],
                "minus": (keys & 1).astype(bool),
            }
        )


def _choose(
    agreed: SortedRows, mean_gap: float, min_gap: int, seed: int
) -> Iterator[tuple[Keys, Keys]]:
    """Window by window, the modified sites and the canonical ones drawn."""
    windows = sorted_unique(np.unique(rows["key"].to_numpy() // (2 * WINDOW)) for rows in agreed)
    last = -min_gap
    for window in windows.tolist():
        start, end = 2 * WINDOW * window, 2 * WINDOW * (window + 1)
        rows = agreed.between(start - 2 * min_gap, end + 2 * min_gap)
        keys, is_modified = rows["key"].to_numpy(), rows["modified"].to_numpy()
        inside = (start <= keys) & (keys < end)
        free = _away_from(keys[inside & ~is_modified], keys[is_modified], min_gap)
        drawn = np.unique(_draw(free, mean_gap, min_gap, np.random.default_rng([seed, window])))
        canonical = drawn[np.diff(drawn >> 1, prepend=last) >= min_gap]
        last = canonical[-1] >> 1 if len(canonical) else last
        yield keys[inside & is_modified], canonical


def _away_from(keys: Keys, others: Keys, gap: int) -> Keys:
    positions = others >> 1
    first_near = np.searchsorted(positions, (keys >> 1) - gap, "right")
    return keys[np.append(positions, np.iinfo(np.int64).max)[first_near] >= (keys >> 1) + gap]


def _draw(keys: Keys, mean_gap: float, min_gap: int, random: np.random.Generator) -> Keys:
    """Run a Poisson process that rests `min_gap` bases after each event; take the next site."""
    if not len(keys):
        return keys
    start, end = keys[0] >> 1, keys[-1] >> 1
    # Twice the expected number of events is sure to pass the end.
    gaps = min_gap + random.exponential(mean_gap - min_gap, int(2 * (end - start) / mean_gap) + 50)
    events = start + np.cumsum(gaps) - gaps[0]
    return keys[np.searchsorted(keys, 2 * events[events <= end].astype(int))]
