"""Expectation-maximisation: reads are judged by a table, and the table is updated from the reads.

The read-sites are split in two, and each half is only ever judged by a table learned from the
other. So no read can vouch for its own noise and, where many positions are modified, no position
for its own error. Each round updates the same prior afresh, so no evidence counts twice.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import cycle

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit

from modcall.engines.native import CoarseAlignment, NativeEngine
from modcall.engines.results import KmerStatistics, SignalAlignment
from modcall.errors import ReadSkipped
from modcall.kernels import Integers, Singles
from modcall.learning.beliefs import SUREST, Scored, along_reads, prior_odds
from modcall.learning.effects import EffectSums, fit_effects, sum_effects
from modcall.learning.folds import FOLDS
from modcall.learning.guessing import half_by_position, is_spread_out
from modcall.learning.rivals import NEVER, Rival, joined, with_rival_sites
from modcall.learning.sample import LETTER, UNLABELLED, Example, Mapper
from modcall.learning.updating import (
    Observations,
    allow_for_other_runs,
    limit_claims,
    rescaled,
    update,
)
from modcall.predict.shifts import shifts_at
from modcall.tables.table import Effects, Floats, KmerTable

_MOST_ROUNDS = 15
_SETTLED = 0.04
"""Rounds end when the shifts move by less than this fraction of their size."""
_MOMENTUM = 0.9
"""The fraction of each round's step that is taken again, since it is always too short."""
_LABEL_ODDS = 50.0
"""Prior odds that a `modified` label is correct: enzymes and bisulfite both miss some sites."""

Grouper = Callable[[NDArray[np.void]], Integers]
"""The group of each read-site, or -1 if its group is not believed to hold the modification."""


@dataclass(frozen=True)
class Learned:
    table: KmerTable
    folds: Sequence[KmerTable]
    """For each fold, a table that did not see its reads."""
    halves: Sequence[KmerTable]
    """For each half of the positions, a table that did not see it; none unless sites are deep."""
    seen: Observations
    reads: int
    rounds: int


def learn_shifts(
    prior: KmerTable,
    examples: Sequence[Example],
    fold_of: Mapping[str, int],
    guessed: Sequence[Singles],
    group_of: Grouper,
    rivals: Sequence[Rival],
    shared: Floats,
    mapper: Mapper,
) -> Learned:
    """`guessed` has, for each read, the probability that each of its bases is modified.

    `shared` is the fraction of each feature's variance that the reads at a position have in common.
    """
    reads = _Reads(examples, fold_of, guessed, group_of, rivals)
    folds = reads.split(reads.is_deep_and_spread_out, [])
    # The first round knows only that the levels may differ, so a wrong prior cannot trap it.
    tables = previous = [rescaled(prior, 0)] * 2
    for number in range(1, _MOST_ROUNDS):
        engines = [NativeEngine(joined(table, rivals)) for table in tables]
        is_aligning = number in (1, 3) or (reads.is_dense and number % 3 == 2)
        seen = list(mapper(partial(reads.observe, is_aligning), folds, cycle(engines)))
        if number > 1:
            reads.weigh()
        halves = [Observations.pool(seen[n::2]) for n in (1, 0)]
        updated = [update(prior, half, uncertainty=False) for half in halves]
        before, after = (shifts_at(one[0], halves[0].kmers) for one in (previous, updated))
        moved = halves[0].count @ (after - before) ** 2 / (halves[0].count @ after**2 + 1e-9)
        if number > 2 and moved < _SETTLED**2:
            break
        tables = _for_next_round(previous, updated, _MOMENTUM * (number > 1), 0.25**number)
        previous = updated

    # The last round is split by read, as the folds are, and so may learn each site's own shifts.
    by_position = halves if reads.is_deep_and_spread_out else []
    if by_position:
        halves = [Observations.pool(seen[2:]), Observations.pool(seen[:2])]
        updated = [update(prior, half, uncertainty=False) for half in halves]
    tables = _for_next_round(updated, updated, 0, 0.25**number)
    engines = [NativeEngine(joined(table, rivals)) for table in tables]
    folds = reads.split(False, folds)
    seen, sums = zip(*mapper(reads.observe_everywhere, folds, cycle(engines)), strict=True)
    whole, *parts = _conclude(prior, seen, sums, by_position, shared, reads.positions)
    count = sum(task.aligned is not None for fold in folds for task in fold)
    return Learned(whole, parts[:FOLDS], parts[FOLDS:], Observations.pool(seen), count, number + 1)


def _for_next_round(
    before: Sequence[KmerTable], after: Sequence[KmerTable], momentum: float, doubt: float
) -> list[KmerTable]:
    """The uncertainties shrink to `doubt` of their size, or they would claim every poor fit.

    Both halves go on by their mean step. By their own, they would swing against each other.
    """
    windows = zip(*(table.shifts for table in (*before, *after)), strict=True)
    steps = [momentum * (c.level + d.level - a.level - b.level) / 2 for a, b, c, d in windows]
    return [
        replace(
            table,
            shifts=tuple(
                replace(window, level=window.level + step, uncertainty=doubt * window.uncertainty)
                for window, step in zip(table.shifts, steps, strict=True)
            ),
        )
        for table in after
    ]


def _conclude(
    prior: KmerTable,
    by_fold: Sequence[Observations],
    sums: Sequence[EffectSums],
    halves: Sequence[Observations],
    shared: Floats,
    positions: int,
) -> list[KmerTable]:
    """The table from all folds, then one without each fold, and one from each of `halves`."""
    seen, total = Observations.pool(by_fold), EffectSums.add(sums)
    shared = shared / max(seen.contexts, 1)
    # Only k-mers that were seen at several positions can be told from those positions' errors.
    is_rich = min(positions * prior.k, seen.count.sum()) > FOLDS * (seen.count >= 1).sum()
    table = limit_claims(update(prior, seen, uncertainty=True, tuned=is_rich), prior, seen)
    whole = fit_effects(total, prior.chemistry, shared)
    table = replace(
        allow_for_other_runs(table, prior, positions), effects=(whole,) if whole else ()
    )
    tables = [table]
    without = [Observations.pool([*by_fold[:n], *by_fold[n + 1 :]]) for n in range(FOLDS)]
    for n, others in enumerate([*without, *halves]):
        part = limit_claims(update(prior, others, uncertainty=False), prior, seen)
        shifts = tuple(
            replace(w, level=own.level) for w, own in zip(table.shifts, part.shifts, strict=True)
        )
        effects = fit_effects(EffectSums.add([*sums[:n], *sums[n + 1 :]]), prior.chemistry, shared)
        effects = effects or Effects.none()
        tables.append(replace(table, shifts=shifts, effects=(effects,) if whole else ()))
    return tables


@dataclass
class _Task:
    """A read, or the candidates of a read that lie in one half of the positions."""

    number: int
    example: Example
    rows: slice
    first: CoarseAlignment | None
    """Its scale is kept, or the table could shrink while the reads were stretched."""
    aligned: CoarseAlignment | None = None


class _Reads:
    """The reads, and what is believed of their candidates, read after read."""

    def __init__(
        self,
        examples: Sequence[Example],
        fold_of: Mapping[str, int],
        guessed: Sequence[Singles],
        group_of: Grouper,
        rivals: Sequence[Rival],
    ) -> None:
        self._fold_of = fold_of
        examples, of_rivals = zip(*(with_rival_sites(one, rivals) for one in examples), strict=True)
        self._examples, counts = examples, [len(one.labels) for one in examples]
        self._bounds, self._read = np.cumsum([0, *counts]), np.arange(len(counts)).repeat(counts)
        self._about = np.concatenate([one.about() for one in examples])
        self._labels = np.concatenate([one.labels for one in examples])
        self._is_wanted = np.concatenate([one.candidates.wanted for one in examples])
        self._group = group_of(self._about)
        self._llr = np.full(len(self._read), np.nan, np.float32)
        self._odds = np.ones((len(self._read), LETTER + 1 + len(rivals)), np.float32)
        self._odds[:, LETTER + 1 :] = np.concatenate(of_rivals)
        pairs = zip(examples, guessed, strict=True)
        chances = np.concatenate([own[one.candidates.index] for one, own in pairs])
        chances[~self._is_wanted] = chances[self._is_wanted].mean()
        self._believe(logit(chances.clip(SUREST, 1 - 1 / _LABEL_ODDS)))
        self._has_tracts = True

        keys, chances = self._about["key"][self._is_wanted], chances[self._is_wanted]
        self.positions = len(np.unique(keys[chances > np.median(chances) / 2]))
        is_deep = len(keys) > 2 * len(np.unique(keys))
        self.is_deep_and_spread_out = is_deep and is_spread_out(keys)
        self.is_dense = 8 * chances.sum() > 0.5 * sum(len(one.read.bases) for one in examples)

    def split(self, by_position: bool, earlier: list[list[_Task]]) -> list[list[_Task]]:
        """Four sets of tasks. Those of one parity make up a half."""
        firsts = {task.number: task.first for fold in earlier for task in fold}
        folds: list[list[_Task]] = [[] for _ in range(FOLDS)]
        for number, one in enumerate(self._examples):
            rows, fold = slice(*self._bounds[number : number + 2]), self._fold_of[one.read.id]
            halves = half_by_position(self._about["key"][rows])
            parts = {fold: one}
            if by_position:
                parts = {half + 2 * (fold % 2): one.wanting(halves == half) for half in (0, 1)}
            for place, part in parts.items():
                if len(part.sites):
                    folds[place].append(_Task(number, part, rows, firsts.get(number)))
        return folds

    def observe(self, is_aligning: bool, tasks: list[_Task], engine: NativeEngine) -> Observations:
        found = filter(None, (self._observe(task, engine, is_aligning, False) for task in tasks))
        return Observations.of(engine.table, [statistics for statistics, _ in found])

    def observe_everywhere(
        self, tasks: list[_Task], engine: NativeEngine
    ) -> tuple[Observations, EffectSums]:
        statistics, sums = [], []
        for task in tasks:
            if (found := self._observe(task, engine, True, True)) and found[1]:
                log_odds = np.log(self._odds[task.rows, LETTER]) + self._llr[task.rows]
                chances = np.nan_to_num(expit(log_odds))
                statistics.append(found[0])
                sums.append(sum_effects(found[1], task.example.candidates.index, chances))
        return Observations.of(engine.table, statistics), EffectSums.add(sums)

    def _observe(
        self, task: _Task, engine: NativeEngine, is_aligning: bool, everywhere: bool
    ) -> tuple[KmerStatistics, SignalAlignment | None] | None:
        odds, candidates = self._odds[task.rows], task.example.candidates
        if is_aligning:
            with suppress(ReadSkipped):
                if task.first:
                    task.aligned = engine.realign(task.first, candidates, odds)
                else:
                    task.aligned = engine.align_coarsely(task.example.read, candidates, odds)
                    task.first = task.aligned
        if task.aligned is None:
            return None
        evidence, statistics, alignment = engine.observe(task.aligned, odds, everywhere)
        # The ratio is against the unmodified base or a competing modification, by their odds.
        others = odds[:, LETTER + 1 :] * (evidence.llr[:, 1:] > -50)
        otherwise = (1 + (others * np.exp(evidence.llr[:, 1:])).sum(axis=1)) / (1 + others.sum(1))
        llr = evidence.llr[:, 0] - np.log(otherwise)
        self._llr[task.rows][candidates.wanted] = llr[candidates.wanted]
        return statistics, alignment

    def weigh(self) -> None:
        """The E step: each read-site's odds, from its group, its site and its read."""
        is_open = (self._llr > -50) & (self._labels == UNLABELLED) & (self._group >= 0)
        if not is_open.any():
            return
        rows = Scored(self._about, self._llr[:, None], self._read).where(is_open)
        own = prior_odds(rows, self._group[is_open])
        clustered = along_reads(rows, own) if self._has_tracts else None
        self._has_tracts = clustered is not None
        log_odds = np.full(len(is_open), logit(expit(own.log_odds).mean()))
        log_odds[is_open] = (clustered or own).log_odds
        self._believe(log_odds.clip(logit(SUREST), np.log(_LABEL_ODDS)))

    def _believe(self, log_odds: Floats) -> None:
        odds = np.where(self._group >= 0, np.exp(log_odds), NEVER)
        known = np.where(self._labels == LETTER, _LABEL_ODDS, NEVER)
        self._odds[:, LETTER] = np.where(self._labels == UNLABELLED, odds, known)
