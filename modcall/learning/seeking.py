"""Seeking a rare modification in far more reads than can be learned from.

Workers survey a part of the run, in stretches that are read deeply. The reads that hold the most
evidence are learned from, and the table is judged on reads that were chosen without regard to it.
The reads depend on the seed, and not on the regions or the number of workers.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from modcall.errors import ReadSkipped
from modcall.kernels import Integers
from modcall.learning.guessing import Guess
from modcall.learning.residuals import Survey
from modcall.learning.sample import Example
from modcall.reads.readset import Entry, ReadSet
from modcall.reads.samples import overlapping_entries, run_bases
from modcall.reads.targets import Targets
from modcall.workers import map_all

ENOUGH_MODIFIED = 3000
"""With about so many modified read-sites, a table hardly improves any more."""
_PART = 0.08
"""The fraction of a run's bases that is surveyed, which bounds the time that seeking adds."""
_MOST_SURVEYED = 1_500_000
"""Read-sites. This bounds the memory."""
_CHOSEN = 120_000
"""About so many read-sites are learned from, and twice as many judge the table."""


@dataclass(frozen=True)
class Seeker:
    reads: ReadSet
    targets: Targets
    seed: int
    density: float
    """Sites per base."""
    other: "Seeker | None" = None
    """For a control, the sample's seeker, whose number of bases it matches."""

    @cached_property
    def bases(self) -> int:
        if self.other:
            return self.other.bases
        whole = run_bases(self.reads, self.targets, self.seed)
        return int(min(_PART * whole, _MOST_SURVEYED / self.density))

    @cached_property
    def entries(self) -> list[Entry]:
        return overlapping_entries(self.reads, self.targets, self.bases, self.seed)

    def survey(self, of_read: Callable[[int, Example], Survey]) -> Survey | None:
        def work(numbers: Integers) -> list[Survey]:
            parts = [of_read(*one) for one in self.load(numbers).items()]
            return [Survey.join(parts)] if parts else []

        batches = np.array_split(np.arange(len(self.entries)), self.bases // _CHOSEN + 1)
        self.reads.release()
        parts = [
            part for own in map_all(work, batches, self.reads.threads, "Seeking") for part in own
        ]
        return Survey.join(parts) if parts else None

    def load(self, numbers: Sequence[int] | Integers) -> dict[int, Example]:
        """By the number of its entry, each read that can be used."""
        loaded, targets = {}, replace(self.targets, regions=None)
        self.reads.preload([self.entries[number] for number in numbers])
        for number in map(int, numbers):
            with suppress(ReadSkipped):
                loaded[number] = Example.of(*self.reads.load(self.entries[number], targets)[1:])
        self.reads.release()
        return loaded


def choose_reads(guess: Guess) -> tuple[Integers, Integers]:
    """The numbers of the reads to learn from, and of those that are to judge the table."""
    read, site = guess.sites.read, np.unique(guess.sites.about["key"], return_inverse=True)[1]
    # Another read of a site that has many adds less than one of a new site.
    worth = guess.probability**2 / np.sqrt(1 + np.bincount(site, guess.probability))[site]
    counts = np.bincount(read)
    best = np.argsort(-np.bincount(read, worth) / (counts + 1), kind="stable")
    chosen = best[: counts[best].cumsum().searchsorted(_CHOSEN) + 1]
    first = np.arange(min(int(counts.cumsum().searchsorted(2 * _CHOSEN)) + 1, len(counts)))
    return np.sort(chosen), first
