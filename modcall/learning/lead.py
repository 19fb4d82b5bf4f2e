"""Following up one modification of a table in a sample: from a first guess to a verdict."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from modcall.engines.native import NativeEngine
from modcall.kernels import Integers
from modcall.learning.beliefs import KEPT
from modcall.learning.guessing import Guess, first_guess, is_spread_out
from modcall.learning.residuals import Survey, Surveyor
from modcall.learning.rivals import find_rivals
from modcall.learning.rounds import Learned, learn_shifts
from modcall.learning.sample import LETTER, UNLABELLED, DrawnSample, Example, Mapper, has_labels
from modcall.learning.seeking import ENOUGH_MODIFIED, Seeker, choose_reads
from modcall.learning.standards import miscalled_neighbour, probability_of_difference
from modcall.learning.updating import FEW_POSITIONS
from modcall.learning.verdict import Finding, explain_by_variants, judge
from modcall.tables.combining import only
from modcall.tables.table import KmerTable, parent_codes

log = logging.getLogger(__name__)


class Lead:
    examples: Sequence[Example]
    """The reads to learn from, with only the candidates of this modification's base."""
    guess: Guess

    def __init__(
        self,
        table: KmerTable,
        number: int,
        sample: DrawnSample,
        control: DrawnSample | None,
        mapper: Mapper,
    ) -> None:
        self._table, self._mapper = only(table, [number]), mapper
        self._sample, self._control = sample, control
        parents = parent_codes(table.modifications)[LETTER:]
        self._shares_base = (parents == parents[number]).sum() > 1 and has_labels(sample.examples)
        self._parent, self._letter = parents[number], LETTER + number
        self.examples = [self._own(one) for one in sample.examples]
        if self._shares_base:
            self.examples = [one.wanting(one.labels != UNLABELLED) for one in self.examples]
        self._numbers: Sequence[int] = range(len(self.examples))
        self._judges = self.examples
        self._unmodified = [self._own(one) for one in control.examples] if control else []
        self.sites = sum(len(one.sites) for one in self.examples)
        self._bases = sum(len(one.read.bases) for one in self.examples)
        of_base = sum(int((one.read.bases == self._parent).sum()) for one in self.examples)
        self._listed = self.sites / max(of_base, 1) if sample.is_listed else 1.0
        self._as_standard = 0.0

    def _own(self, one: Example) -> Example:
        """The candidates of this modification's base, labelled as for a table with no other."""
        one = one.where(one.parents == self._parent)
        known = np.where(one.labels == self._letter, LETTER, self._parent).astype(np.int8)
        return replace(one, labels=np.where(one.labels == UNLABELLED, one.labels, known))

    def look(self, is_vouched_for: bool) -> Finding | None:
        """Make the first guess. If nothing is worth learning, say why."""
        if not self.sites:
            return Finding(0)
        self._rivals = find_rivals(self._table, self.examples)
        surveyor = Surveyor(self._table, self._rivals, self._bases, bool(self._unmodified))
        sample, control = (
            Survey.join(list(self._mapper(surveyor.survey, range(len(own)), own))) if own else None
            for own in (self.examples, self._unmodified)
        )
        assert sample
        if len(np.unique(sample.sites.read)) < 2:
            return Finding(len(sample.sites.read))
        self.guess = guess = first_guess(self._table, sample, control, self._listed)
        refusal = Finding(len(guess.sites.read), control_is_modified=guess.control_is_modified)
        if guess.rivals_fit:
            names = " or ".join(map(str, self._rivals))
            return replace(
                refusal, rival=f"{names}, which has a measured table, explains the signal"
            )
        keys = sample.sites.about["key"]
        are_few = len(np.unique(keys)) <= FEW_POSITIONS
        if is_spread_out(keys) and not are_few:
            if not (guess.is_promising and guess.probability.sum() > ENOUGH_MODIFIED):
                self._seek()
        elif (
            is_vouched_for
            and (control or has_labels(self.examples))
            and not guess.control_is_modified
        ):
            self._as_standard = probability_of_difference(sample, control)
            if self._as_standard >= KEPT:
                rival = miscalled_neighbour(self.examples)
                return replace(refusal, rival=rival) if rival else None
        # A table would learn a few positions' own errors, and no other position could check it.
        if self._is_worth_learning(self.guess) and (is_vouched_for or not are_few):
            return None
        if self._sample.is_listed:  # a list is often made from where the signal deviates
            return replace(
                refusal, rival=explain_by_variants(self._table, self.examples, self._mapper)
            )
        return refusal

    def _is_worth_learning(self, guess: Guess) -> bool:
        return guess.is_promising or (guess.may_miss_split_sites and not self._sample.is_listed)

    def _seek(self) -> None:
        """In a run that is far larger than the draw, guess again from more of it."""
        if not self._sample.run or has_labels(self.examples):
            return
        seeker = Seeker(*self._sample.run, self.sites / self._bases)
        if seeker.bases < 2 * self._bases:
            return
        log.info("Seeking %s in %.1f Mb", self._table.modifications[0].name, seeker.bases / 1e6)
        run = None if self.guess.control_is_modified else self._control and self._control.run
        other = Seeker(*run, seeker.density, seeker) if run else None
        surveyor = Surveyor(self._table, self._rivals, seeker.bases, bool(other))

        def of_read(number: int, one: Example) -> Survey:
            return surveyor.survey(number, self._own(one))

        sample, control = seeker.survey(of_read), other.survey(of_read) if other else None
        if not (sample and len(sample.sites.read)):
            return
        guess = first_guess(self._table, sample, control, self._listed, is_rare=True)
        if guess.is_promising or (self._is_worth_learning(guess) and not self.guess.is_promising):
            is_modified = guess.control_is_modified or self.guess.control_is_modified
            self.guess = guess._replace(control_is_modified=is_modified)
            chosen, judges = map(seeker.load, choose_reads(guess))
            self._numbers, self.examples = list(chosen), [*map(self._own, chosen.values())]
            self._judges = [*map(self._own, judges.values())]
            if other:
                first = other.load(range(min(len(judges), len(other.entries))))
                self._unmodified = [*map(self._own, first.values())]

    def learn(
        self, prior: KmerTable, fold_of: Mapping[str, int], is_corrected: bool
    ) -> tuple[Learned | None, Finding]:
        """`prior` has the unmodified levels that the control gave, if `is_corrected`."""
        examples, (sites, guessed_probability, belief, *_) = self.examples, self.guess
        rivals = [
            rival.on_levels_of(prior)
            for rival in self._rivals
            if any(rival.odds(one).any() for one in examples)
        ]
        guessed = [np.zeros(len(one.read.bases), np.float32) for one in examples]
        for own, number in zip(guessed, self._numbers, strict=True):
            rows = slice(*sites.read.searchsorted([number, number + 1]))
            own[sites.base[rows]] = guessed_probability[rows]

        def group_of(about: NDArray[np.void]) -> Integers:
            numbers = belief.model.numbers(about).astype(int)
            return np.where(belief.presence[numbers] >= belief.presence.max() / 2, numbers, -1)

        shared = NativeEngine(only(prior, [])).signal_model(examples[0].read).residuals.shared
        null = belief.model.null
        errors = np.multiply(
            shared, min(null.run_spread / null.spread, 1) ** 2 if is_corrected else 1
        )
        result = learn_shifts(
            prior,
            examples,
            fold_of,
            guessed,
            group_of,
            rivals,
            errors,
            self._mapper,
            needs_split_sites=not (self.guess.is_promising or self._as_standard >= KEPT),
        )
        if not result:
            return None, Finding(len(sites.read))
        finding = judge(
            result,
            fold_of,
            rivals,
            self._judges,
            self._unmodified if is_corrected else [],
            self._sample.is_listed,
            belief.rests_on_tracts,
            self._mapper,
        )
        probability = max(finding.probability, self._as_standard if finding.sites else 0)
        if is_corrected and has_labels(examples) and finding.interval[0] > 0.5:
            # The model cannot tell a weak shift of nearly all read-sites from a difference between
            # two runs. Whoever gives labels and a control vouches that it is the modification.
            probability = 1.0
        if self._shares_base:  # this table takes the base's other modification for its own
            labels = np.concatenate([one.labels[one.candidates.wanted] for one in examples])
            share = float(np.mean(labels == LETTER))
            finding = replace(finding, share=share, interval=(share, share))
        return result, replace(
            finding,
            probability=probability,
            control_is_modified=self.guess.control_is_modified or finding.control_is_modified,
        )
