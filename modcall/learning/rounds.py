"""Expectation-maximisation: reads are judged by a table, and the table is updated from the reads.

The reads are split in two, and each half is only ever judged by a table learned from the other. So
no read can vouch for its own noise, and every figure is a held-out one. Each round updates the
same prior afresh, so no evidence counts twice.
"""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import cycle
from typing import Any

import numpy as np

from modcall.engines.native import CoarseAlignment, NativeEngine
from modcall.engines.results import SignalAlignment
from modcall.errors import ReadSkipped
from modcall.kernels import Singles
from modcall.learning.effects import EffectSums, fit_effects, sum_effects
from modcall.learning.observing import (
    LETTER,
    NEVER,
    Observations,
    count_contexts,
    observe,
)
from modcall.learning.rivals import Rival
from modcall.learning.sample import UNLABELLED, Example
from modcall.learning.tracks import Tracks, position_keys
from modcall.learning.updating import allow_for_other_runs, limit_claims, rescaled, update
from modcall.predict.shifts import shifts_at
from modcall.reads.read import Candidates
from modcall.stats.fractions import FRACTION, estimate_fraction
from modcall.stats.priors import along_reads
from modcall.tables.combining import join
from modcall.tables.table import Effects, Floats, KmerTable

Mapper = Callable[..., Iterable[Any]]

FOLDS = 4
"""An even number: folds of one parity make up a half."""
MOST_ROUNDS = 15
_ALIGNING_ROUNDS = (1, 3), (1, 2, 4, 7, 10, 13)
"""Where most k-mers hold no site, and where most do."""
_LEAST_ROUNDS = 3
_SETTLED = 0.035
"""Rounds end when the shifts move by less than this share of their size."""
_LEAST_FRACTION = 0.02
_LABEL_ODDS = 50.0
"""That a site labelled as modified is: enzymes and bisulfite both miss some."""
_MOMENTUM = 0.9  # the share of each round's step that is taken again: it is always too short


@dataclass(frozen=True)
class Learned:
    table: KmerTable
    folds: Sequence[KmerTable]
    """For each fold, a table that did not see its reads."""
    seen: Observations
    llr: Singles
    """Of each wanted read-site that was scored, by a table that did not see it."""
    reads: int
    rounds: int


def assign_folds(examples: Sequence[Example]) -> dict[str, int]:
    """By the read's name, so that all its alignments stay together."""
    names = dict.fromkeys(one.read.id for one in examples)
    return {name: number % FOLDS for number, name in enumerate(names)}


def learn_shifts(
    prior: KmerTable,
    examples: Sequence[Example],
    chances: Sequence[Singles],
    rivals: Sequence[Rival],
    shared: Floats,
    mapper: Mapper = map,
) -> Learned:
    """`chances` are a first guess at which candidates of each read are modified.

    `shared` is the share of each feature's variance that the reads at a position have in common.
    """
    reads = [
        _with_rivals(one, own, [rival.odds[number] for rival in rivals])
        for number, (one, own) in enumerate(zip(examples, chances, strict=True))
    ]
    fold_of = assign_folds(examples)
    folds = [
        _Fold([r for r in reads if len(r[0].sites) and fold_of[r[0].read.id] == n], len(rivals))
        for n in range(FOLDS)
    ]
    # The first round knows only that the levels may differ, so a wrong prior cannot trap it.
    tables = previous = [rescaled(prior, 0)] * 2
    is_settled, bases = False, sum(len(one.read.bases) for one in examples)
    is_dense = prior.k * sum(len(one.labels) for one in examples) > 0.8 * bases
    for number in range(1, MOST_ROUNDS + 1):
        is_last = is_settled or number == MOST_ROUNDS
        engines = [NativeEngine(reduce(join, [r.table for r in rivals], table)) for table in tables]
        observe_fold = partial(
            _Fold.observe, is_aligning=number in _ALIGNING_ROUNDS[is_dense], everywhere=is_last
        )
        list(mapper(observe_fold, folds, cycle(engines)))
        if is_last:
            break
        fraction = estimate_fraction(np.concatenate([fold.llr[fold.is_open] for fold in folds]))
        for fold in folds:
            fold.weigh(np.clip(fraction[FRACTION], _LEAST_FRACTION, 1 - _LEAST_FRACTION))
        halves = [Observations.pool([fold.seen for fold in folds[n::2]]) for n in (1, 0)]
        updated = [update(prior, seen, uncertainty=False) for seen in halves]
        before, after = (shifts_at(one[0], halves[0].kmers) for one in (previous, updated))
        moved = halves[0].count @ (after - before) ** 2 / (halves[0].count @ after**2 + 1e-9)
        is_settled = number >= _LEAST_ROUNDS and float(moved) < _SETTLED**2
        momentum = 0 if is_settled or number in (1, MOST_ROUNDS - 1) else _MOMENTUM
        tables, previous = _for_next_round(previous, updated, momentum, 0.25**number), updated
    return _conclude(prior, folds, shared, number)


def _for_next_round(
    before: Sequence[KmerTable], after: Sequence[KmerTable], momentum: float, vagueness: float
) -> list[KmerTable]:
    """The shifts become ever more certain: a vague state also claims every site that fits badly.

    Both halves go on by their mean step. By their own, they would swing against each other.
    """
    windows = zip(*(table.shifts for table in (*before, *after)), strict=True)
    steps = [momentum * (c.level + d.level - a.level - b.level) / 2 for a, b, c, d in windows]
    return [
        replace(
            table,
            shifts=tuple(
                replace(
                    window, level=window.level + step, uncertainty=vagueness * window.uncertainty
                )
                for window, step in zip(table.shifts, steps, strict=True)
            ),
        )
        for table in after
    ]


def _with_rivals(
    one: Example, chances: Singles, rivals: Sequence[Singles]
) -> tuple[Example, Singles]:
    """The rivals' sites become candidates too. The odds are of the letters from `LETTER` on."""
    own = one.candidates.index
    index = reduce(np.union1d, map(np.flatnonzero, rivals), own)
    rows, wanted = index.searchsorted(own), np.zeros(len(index), bool)
    labels, first = one.read.bases[index].astype(np.int8), np.zeros(len(index))
    wanted[rows], labels[rows], first[rows] = one.candidates.wanted, one.labels, chances
    first = first.clip(_LEAST_FRACTION, 1 - _LEAST_FRACTION)
    odds = np.column_stack([first / (1 - first), *(rival[index] + NEVER for rival in rivals)])
    return Example(one.read, Candidates(index, wanted), labels), odds


def _conclude(prior: KmerTable, folds: Sequence["_Fold"], shared: Floats, rounds: int) -> Learned:
    seen, sums = (
        Observations.pool([fold.seen for fold in folds]),
        [fold.sum_effects() for fold in folds],
    )
    shared = shared / max(count_contexts(seen), 1)

    def effects(without: int | None) -> Effects | None:
        parts = [part for n, part in enumerate(sums) if part and n != without]
        total = (
            EffectSums(*(np.sum(column, axis=0) for column in zip(*parts, strict=True)))
            if parts
            else None
        )
        return total and fit_effects(total, prior.chemistry, shared)

    table, whole = limit_claims(update(prior, seen, uncertainty=True), prior, seen), effects(None)
    positions = len(np.unique(np.concatenate([fold.keys[fold.is_scored] for fold in folds])))
    table = replace(
        allow_for_other_runs(table, prior, positions), effects=(whole,) if whole else ()
    )
    tables = []
    for n in range(FOLDS):
        others = Observations.pool([fold.seen for fold in (*folds[:n], *folds[n + 1 :])])
        part = limit_claims(update(prior, others, uncertainty=False), prior, seen)
        shifts = tuple(
            replace(w, level=own.level) for w, own in zip(table.shifts, part.shifts, strict=True)
        )
        tables.append(
            replace(table, shifts=shifts, effects=(effects(n) or Effects.none(),) if whole else ())
        )
    llr = np.concatenate([fold.llr[fold.is_scored] for fold in folds])
    reads = sum(len(fold.aligned) for fold in folds)
    return Learned(table, tables, seen, llr, reads, rounds)


class _Fold:
    """Some reads, and what is believed of their candidates, read after read."""

    def __init__(self, reads: Sequence[tuple[Example, Singles]], rivals: int) -> None:
        self._examples = examples = [one for one, _ in reads]
        self._bounds = np.cumsum([0, *(len(one.labels) for one in examples)], dtype=np.int32)

        def joined(parts: Iterable[np.ndarray], dtype: type) -> np.ndarray:
            return np.concatenate([np.zeros(0, dtype), *parts], None, dtype=dtype, casting="unsafe")

        self.labels = joined((one.labels for one in examples), np.int8)
        self._wanted = joined((one.candidates.wanted for one in examples), bool)
        keys = (position_keys(one.read)[one.candidates.index] for one in examples)
        self.keys = joined(keys, np.int64)
        self._odds = np.ones((len(self.labels), LETTER + 1 + rivals), np.float32)
        self._odds[:, LETTER:] = joined((odds for _, odds in reads), np.float32).reshape(
            -1, 1 + rivals
        )
        self._set_odds(self._odds[:, LETTER])
        self.aligned: dict[int, CoarseAlignment] = {}
        self._first: dict[int, CoarseAlignment] = {}
        """Their scales are kept, or the table could shrink while the reads were stretched."""
        self._alignments: Sequence[SignalAlignment] = []

    def observe(self, engine: NativeEngine, *, is_aligning: bool, everywhere: bool) -> None:
        spans = [slice(*pair) for pair in zip(self._bounds, self._bounds[1:], strict=False)]
        for n, one in enumerate(self._examples if is_aligning else ()):
            with suppress(ReadSkipped):
                odds = self._odds[spans[n]]
                if n in self._first:
                    self.aligned[n] = engine.realign(self._first[n], one.candidates, odds)
                else:
                    self.aligned[n] = engine.align_coarsely(one.read, one.candidates, odds)
                    self._first[n] = self.aligned[n]
        numbers, k = sorted(self.aligned), engine.table.k
        self.llr = np.full(len(self.labels), np.nan, np.float32)
        self.seen, self._alignments = (
            Observations(np.zeros((0, k), np.uint8), *np.zeros((3, 0))),
            [],
        )
        if numbers:
            found = observe(
                engine,
                [self.aligned[n] for n in numbers],
                [self._odds[spans[n]] for n in numbers],
                everywhere,
            )
            rows = np.concatenate([np.arange(spans[n].start, spans[n].stop) for n in numbers])
            otherwise = 1 + (self._odds[rows, LETTER + 1 :] * np.exp(found.llr[:, 1:])).sum(axis=1)
            usually = 1 + (self._odds[rows, LETTER + 1 :] * (found.llr[:, 1:] > -50)).sum(axis=1)
            self.llr[rows] = found.llr[:, 0] - np.log(otherwise / usually)
            self.seen, self._alignments, self._rows = found.kmers, found.alignments, rows
        self.is_scored = self._wanted & (self.llr > -50)
        self.is_open = self.is_scored & (self.labels == UNLABELLED)

    def weigh(self, fraction: float) -> None:
        """The next round's odds, from the sample's fraction and each read's other sites."""
        llr = np.where(self.is_scored, self.llr, 0)
        rates, positions = np.full_like(llr, fraction), (self.keys >> 1).astype(np.uint32)
        odds = fraction / (1 - fraction) * np.exp(along_reads(llr, rates, positions, self._bounds))
        self._set_odds(odds.clip(1 / _LABEL_ODDS, _LABEL_ODDS))

    def sum_effects(self) -> EffectSums | None:
        if not self._alignments:
            return None
        tracks = Tracks.of([found.read for found in self._alignments], self._alignments)
        sites = tracks.locate([self._examples[n].candidates.index for n in sorted(self.aligned)])
        odds = self._odds[:, LETTER] * np.exp(np.where(self.is_scored, self.llr, -50))
        return sum_effects(tracks, sites, (odds / (1 + odds))[self._rows])

    def _set_odds(self, unlabelled: Singles) -> None:
        known = np.where(self.labels == LETTER, _LABEL_ODDS, NEVER)
        self._odds[:, LETTER] = np.where(self.labels == UNLABELLED, unlabelled, known)
