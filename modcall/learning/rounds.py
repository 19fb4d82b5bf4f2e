"""Expectation-maximisation: reads are judged by a table, and the table is updated from the reads.

The read-sites are split in two, and each half is only ever judged by a table learned from the
other. So no read can vouch for its own noise and, where many positions are modified, no position
for its own error. Each round updates the same prior afresh, so no evidence counts twice.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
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
from modcall.learning.beliefs import SUREST, ClearReads, Scored, along_reads, prior_odds
from modcall.learning.effects import EffectSums, fit_effects, sum_effects
from modcall.learning.folds import FOLDS
from modcall.learning.guessing import STEPS, half_by_position, is_deep, is_spread_out
from modcall.learning.rivals import NEVER, Rival, joined, with_rival_sites
from modcall.learning.sample import LETTER, UNLABELLED, Example, Mapper
from modcall.learning.updating import (
    Observations,
    limit_claims,
    rescaled,
    update,
)
from modcall.predict.shifts import shifts_at
from modcall.tables.table import Effects, Floats, KmerTable

_MOST_ROUNDS = 15
_SETTLED = 0.04
"""Rounds end when the shifts move by less than this fraction of their size."""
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
    needs_split_sites: bool,
) -> Learned | None:
    """`guessed` has, for each read, the probability that each of its bases is modified.

    `shared` is the fraction of each feature's variance that the reads at a position have in common.
    With `needs_split_sites`, there is no table unless the first one shows some.
    """
    reads = _Reads(examples, fold_of, guessed, group_of, rivals)

    def pool(parts: Sequence[Observations]) -> Observations:
        return Observations.pool(parts).contrasted(prior, shared[0])

    folds = reads.split(reads.is_deep_and_spread_out, [])
    # The first round knows only that the levels may differ, so a wrong prior cannot trap it.
    tables = [rescaled(prior, 0)] * 2
    for number in range(1, _MOST_ROUNDS):
        engines = _engines(tables, rivals, 0.25 ** (number - 1))
        is_aligning = number in (1, 3) or (reads.is_dense and number % 3 == 2)
        seen = list(mapper(partial(reads.observe, is_aligning), folds, engines))
        if number > 1:
            reads.weigh()
            if needs_split_sites and not (reads.first_clear and reads.first_clear.show_split_sites):
                return None
        halves = [pool(seen[n::2]) for n in (1, 0)]
        before = shifts_at(tables[0], halves[0].kmers)
        tables = list(mapper(partial(update, prior, uncertainty=False), halves))
        after = shifts_at(tables[0], halves[0].kmers)
        moved = halves[0].count @ (after - before) ** 2 / (halves[0].count @ after**2 + 1e-9)
        # A few sites pass in and out of belief, and so a table from them never quite settles.
        if (number > 2 and moved < _SETTLED**2) or (reads.is_sparse and number == STEPS):
            break

    # The last round is split by read, as the folds are, and so may learn each site's own shifts.
    by_position = halves if reads.is_deep_and_spread_out else []
    if by_position:
        halves = [pool(seen[2:]), pool(seen[:2])]
        tables = list(mapper(partial(update, prior, uncertainty=False), halves))
    engines = _engines(tables, rivals, 0.25**number)
    folds = reads.split(False, folds)
    last = list(mapper(reads.observe_everywhere, folds, engines))
    seen, sums = [one[0] for one in last], [one[1] for one in last]
    without = [pool([*seen[:n], *seen[n + 1 :]]) for n in range(FOLDS)]
    everything = pool(seen)
    whole, *parts = _conclude(
        prior, everything, [*without, *by_position], sums, shared, reads.positions, mapper
    )
    count = sum(task.aligned is not None for fold in folds for task in fold)
    return Learned(whole, parts[:FOLDS], parts[FOLDS:], everything, count, number + 1)


def _engines(
    tables: Sequence[KmerTable], rivals: Sequence[Rival], doubt: float
) -> Iterator[NativeEngine]:
    """Each half's in turn. The uncertainties shrink to `doubt` of their size, or they would claim
    every poor fit."""
    engines = []
    for table in tables:
        shifts = tuple(replace(one, uncertainty=doubt * one.uncertainty) for one in table.shifts)
        engines.append(NativeEngine(joined(replace(table, shifts=shifts), rivals)))
    return cycle(engines)


def _conclude(
    prior: KmerTable,
    seen: Observations,
    subsets: Sequence[Observations],
    sums: Sequence[EffectSums],
    shared: Floats,
    positions: int,
    mapper: Mapper,
) -> list[KmerTable]:
    """The table from all that was seen, and then one from each subset. The first subsets each lack
    one fold, and `sums` has an entry for each fold."""
    shared = shared / max(seen.contexts, 1)
    # Only k-mers that were seen at several positions can be told from those positions' errors.
    is_rich = min(positions * prior.k, seen.count.sum()) > FOLDS * (seen.count >= 1).sum()

    def fit(own: Observations) -> KmerTable:
        is_whole = own is seen
        table = update(prior, own, uncertainty=is_whole, tuned=is_whole and is_rich)
        return limit_claims(table, prior, seen)

    table, *parts = mapper(fit, [seen, *subsets])
    whole = fit_effects(EffectSums.add(sums), prior.chemistry, shared)
    tables = [replace(table, effects=(whole,) if whole else ())]
    for n, part in enumerate(parts):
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
        self.first_clear: ClearReads | None = None

        keys, chances = self._about["key"][self._is_wanted], chances[self._is_wanted]
        self._guessed = float(chances.mean())
        self.positions = len(np.unique(keys[chances > np.median(chances) / 2]))
        self.is_deep_and_spread_out = is_deep(keys) and is_spread_out(keys)
        self.is_dense = 8 * chances.sum() > 0.5 * sum(len(one.read.bases) for one in examples)

    @property
    def is_sparse(self) -> bool:
        """Whether few of the sites are modified, going by the first table that scored them."""
        clear = self.first_clear
        return bool(self.is_deep_and_spread_out and clear and clear.are_at_few_sites(self._guessed))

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
        clear = ClearReads.of(rows)
        self.first_clear = self.first_clear or clear
        is_plain = clear.is_at_plain_site & self.is_sparse
        log_odds[is_open] = np.where(is_plain, logit(SUREST), (clustered or own).log_odds)
        self._believe(log_odds.clip(logit(SUREST), np.log(_LABEL_ODDS)))

    def _believe(self, log_odds: Floats) -> None:
        odds = np.where(self._group >= 0, np.exp(log_odds), NEVER)
        known = np.where(self._labels == LETTER, _LABEL_ODDS, NEVER)
        self._odds[:, LETTER] = np.where(self._labels == UNLABELLED, odds, known)
