"""The reads that a table is learned from: some of a run, held in memory."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from modcall.kernels import Integers
from modcall.model.contexts import contexts_at
from modcall.model.sites import ABOUT
from modcall.reads.read import Candidates, Read
from modcall.reads.readset import ReadSet
from modcall.reads.targets import Targets

Mapper = Callable[..., Iterable[Any]]
"""Like `map`, on any number of threads."""

DRAWN_SITES = 40_000
"""About so many read-sites make up a draw, of candidates or of decoys."""
UNLABELLED = -1
LETTER = 4
"""The code of the modification that is being learned. Later codes are competing modifications."""


@dataclass(frozen=True)
class Example:
    read: Read
    candidates: Candidates
    labels: NDArray[np.int8]
    """For each candidate, the letter that it is known to be, or `UNLABELLED`."""

    @classmethod
    def of(cls, read: Read, candidates: Candidates) -> Self:
        return cls(read, candidates, np.full(len(candidates.index), UNLABELLED, np.int8))

    @property
    def parents(self) -> NDArray[np.int8]:
        return self.read.bases[self.candidates.index].astype(np.int8)

    @property
    def sites(self) -> Integers:
        return self.candidates.index[self.candidates.wanted]

    def about(self) -> NDArray[np.void]:
        """For each candidate, what the model is told of it."""
        index, motif = self.candidates.index, self.candidates.motif
        about = np.zeros(len(index), ABOUT)
        about["key"], about["context"] = self.read.keys[index], contexts_at(self.read.bases, index)
        about["motif"] = 0 if motif is None else motif
        return about

    def where(self, is_kept: NDArray[np.bool_]) -> Self:
        """With only some of the candidates."""
        index, wanted, motif = vars(self.candidates).values()
        kept = Candidates(
            index[is_kept], wanted[is_kept], motif if motif is None else motif[is_kept]
        )
        return replace(self, candidates=kept, labels=self.labels[is_kept])

    def wanting(self, is_wanted: NDArray[np.bool_]) -> Self:
        """With fewer of the candidates wanted."""
        wanted = self.candidates.wanted & is_wanted
        return replace(self, candidates=replace(self.candidates, wanted=wanted))


@dataclass(frozen=True)
class DrawnSample:
    name: str
    """Its signal files, for messages."""
    examples: Sequence[Example]
    is_listed: bool = False
    """Whether its sites come from a list, for which they may have been chosen by their signal."""
    run: tuple[ReadSet, Targets, int] | None = None
    """Where more reads may be sought, and the seed for that."""

    def as_modified(self, parents: NDArray[np.uint8]) -> Self:
        """Every wanted site holds the last letter with its parent; its neighbours stay unknown."""
        letter_of = np.zeros(4, np.int8)
        letter_of[parents] = np.arange(len(parents))
        examples = [
            replace(one, labels=np.where(one.candidates.wanted, letter_of[one.parents], one.labels))
            for one in self.examples
        ]
        return replace(self, examples=examples)


def sample_of(
    reads: ReadSet, targets: Targets, seed: int, drawn: Iterable[tuple[Read, Candidates]]
) -> DrawnSample:
    examples = [Example.of(*one) for one in drawn]
    return DrawnSample(
        reads.inputs.name, examples, bool(reads.inputs.sites), (reads, targets, seed)
    )


def has_labels(examples: Iterable[Example]) -> bool:
    return any((one.labels != UNLABELLED).any() for one in examples)
