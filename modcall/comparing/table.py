"""`differences.tsv.gz`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from modcall.comparing.regions import STRANDS, Regions
from modcall.comparing.testing import RESULT, RESULTS
from modcall.formats.rows import Numbers, Words, format_rows
from modcall.kernels import Singles
from modcall.model.discoveries import FALSE_DISCOVERY_RATE, QValues, count_scores
from modcall.pipeline.shards import Shard
from modcall.pipeline.windows import Coordinates

_COLUMNS = (
    *("contig", "position", "strand", "mod", "fraction_a", "fraction_b", "difference"),
    *("low", "high", "p_value", "q_value", "reads_a", "reads_b"),
)
_REGION_COLUMNS = ("end", "name", "sites")


@dataclass(frozen=True)
class Table:
    shards: Sequence[Shard]
    """Of `RESULTS`."""
    mods: Mapping[int, str]
    """What is compared at each base."""
    coordinates: Coordinates
    regions: Regions | None

    @property
    def results(self) -> Iterator[NDArray[np.void]]:
        return (np.frombuffer(shard.read(RESULTS), RESULT) for shard in self.shards)

    @property
    def columns(self) -> tuple[str, ...]:
        return _COLUMNS + _REGION_COLUMNS * bool(self.regions)

    @cached_property
    def _q_values(self) -> QValues:
        return QValues(count_scores(_rounded(rows)) for rows in self.results)

    @cached_property
    def least_score(self) -> float:
        """Of a discovery."""
        return self._q_values.least_score(FALSE_DISCOVERY_RATE)

    def are_discoveries(self, rows: NDArray[np.void]) -> NDArray[np.bool_]:
        return _rounded(rows) >= self.least_score

    def format(self, rows: NDArray[np.void]) -> bytes:
        if not len(rows):
            return b""
        key, more = rows["key"], list[Numbers | Words]()
        if self.regions:
            contig, position, end, strand = (column[key] for column in self.regions[:4])
            names = Words([self.regions.names[n] for n in key.tolist()], np.arange(len(key)))
            more = [Numbers(end), names, Numbers(rows["sites"])]
        else:
            contig, position, strand = self.coordinates.locate(key)
        contigs, contig = np.unique(contig, return_inverse=True)
        scores, score = np.unique(_rounded(rows), return_inverse=True)
        a, b = (
            np.rint(1000 * rows[name]).astype(np.int64) for name in ("fraction_a", "fraction_b")
        )
        low = np.minimum(np.floor(1000 * rows["low"]).astype(np.int64), b - a)
        high = np.maximum(np.ceil(1000 * rows["high"]).astype(np.int64), b - a)
        columns = [
            Words([self.coordinates.contigs[n] for n in contigs.tolist()], contig),
            *(Numbers(position), Words(STRANDS, strand)),
            Words([self.mods.get(base, "") for base in range(4)], rows["base"]),
            *(Numbers(values, 3) for values in (a, b, b - a, low, high)),
            Words([f"{10 ** -round(value, 2):.3g}" for value in scores.tolist()], score),
            Words(*self._q_values.spelled(_rounded(rows))),
            *(Numbers(rows["reads_a"]), Numbers(rows["reads_b"]), *more),
        ]
        return format_rows(len(rows), columns)


def _rounded(rows: NDArray[np.void]) -> Singles:
    """Scores rounded down as `QValues` rounds them, so that no q-value lies below its p-value."""
    return ((np.floor(100 * rows["score"]) + 0.25) / 100).astype(np.float32)
