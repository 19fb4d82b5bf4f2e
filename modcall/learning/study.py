"""From reads in memory to a table that says how it was made.

For each modification:

1. `find_rivals` finds the measured modifications that the sample holds.
2. `first_guess` looks for modified read-sites in the residuals. Without any, learning ends here.
3. `learn_canonical` corrects the unmodified levels with the control, unless that looks modified.
4. `learn_shifts` learns the table from the read-sites that are believed to be modified.
5. `judge` keeps the table if the model finds the modification in reads that it did not see.
"""

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import reduce

import numpy as np
from threadpoolctl import threadpool_limits

import modcall
from modcall.engines.native import NativeEngine
from modcall.errors import ReadSkipped
from modcall.learning.control import Corrected, as_far_as_shared, learn_canonical
from modcall.learning.folds import FOLDS, Folds, assign_folds
from modcall.learning.lead import Lead
from modcall.learning.rounds import Learned
from modcall.learning.sample import LETTER, DrawnSample, Example, Mapper, has_labels
from modcall.learning.verdict import Finding
from modcall.predict.detectability import lone_sites
from modcall.tables.combining import join, only
from modcall.tables.table import KmerTable, parent_codes

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class LearningResult:
    table: KmerTable
    """A modification that was not found keeps the shifts that it started with."""
    findings: Mapping[str, Finding] = field(default_factory=dict)
    """By the name of the modification; empty if only a control was given."""
    learned: Mapping[str, Learned] = field(default_factory=dict)
    """Of those that were found."""
    control: Corrected | None = None
    folds: Folds | None = None


@threadpool_limits.wrap(1)  # or each region's table would depend on its job's threads
def study(
    start: KmerTable,
    sample: DrawnSample | None,
    control: DrawnSample | None,
    mapper: Mapper = map,
    known: Sequence[str] = (),
    *,
    is_vouched_for: bool = False,
) -> LearningResult:
    """Learn each modification that is not `known`; or, from a control alone, the plain levels.

    With `is_vouched_for`, a few sites are judged as `standards` describes.
    """
    if sample:
        result = _study_sample(start, sample, control, mapper, known, is_vouched_for)
    else:
        assert control
        corrected = learn_canonical(start, control, mapper)
        result = LearningResult(corrected.table, control=corrected)
    notes = {"made_by": f"modcall {modcall.__version__}", "method": "learned from reads"}
    if used := result.control:
        notes["control"] = f"{used.reads:,} reads, {len(used.observed):,} unmodified k-mers seen"
        log.info("Control: %s", notes["control"])
    if result.learned:
        notes["sample"] = "; ".join(
            f"{one.reads:,} reads, {one.rounds} rounds, "
            f"{(one.seen.count >= 1).sum():,} k-mers with {name} seen"
            for name, one in result.learned.items()
        )
        notes["found"] = "; ".join(result.findings[name].describe(name) for name in result.learned)
        notes["covers"] = "; ".join(
            _coverage(mod.name, result.learned[mod.name], only(start, [number]))
            for number, mod in enumerate(start.modifications)
            if mod.name in result.learned
        )
        log.info("Sample: %s", notes["sample"])
        log.info("Coverage: %s", notes["covers"])
    notes["started_from"] = "; ".join(f"{key}: {text}" for key, text in start.provenance.items())
    return replace(result, table=replace(result.table, provenance=notes))


def _study_sample(
    start: KmerTable,
    sample: DrawnSample,
    control: DrawnSample | None,
    mapper: Mapper,
    known: Sequence[str],
    is_vouched_for: bool,
) -> LearningResult:
    names, leaders = [mod.name for mod in start.modifications], _leaders(start, sample.examples)
    findings, leads = dict[str, Finding](), dict[int, Lead]()
    for number, name in enumerate(names):
        if name in known:
            continue
        lead = Lead(start, number, sample, control, mapper)
        if leaders[number] != number:
            rival = f"{names[leaders[number]]} fits better, and only labels can tell them apart"
            findings[name] = Finding(lead.sites, rival=f"{rival}; give --truth")
        elif refusal := lead.look(is_vouched_for):
            findings[name] = refusal
        else:
            leads[number] = lead
    if not leads:
        return LearningResult(start, findings)

    is_clean = not any(lead.guess.control_is_modified for lead in leads.values())
    corrected = None
    if control and is_clean:
        corrected = learn_canonical(start, control, mapper)
        corrected = as_far_as_shared(corrected, start, sample.examples, mapper)
    table, learned = corrected.table if corrected else start, {}
    fold_of = assign_folds(one.read.id for lead in leads.values() for one in lead.examples)
    parts = [[only(table, [number])] * (1 + FOLDS) for number in range(len(names))]
    for number, lead in leads.items():
        result, findings[names[number]] = lead.learn(parts[number][0], fold_of, bool(corrected))
        if result and findings[names[number]].is_found:
            learned[names[number]], parts[number] = result, [result.table, *result.folds]
    table, *others = (reduce(join, column) for column in zip(*parts, strict=True))
    findings = {name: findings[name] for name in names if name in findings}
    return LearningResult(table, findings, learned, corrected, Folds(fold_of, others))


def _coverage(name: str, learned: Learned, start: KmerTable) -> str:
    """Of the k-mers of a lone site in random sequence, how many were seen, and how many learned."""
    seen = learned.seen.kmers[learned.seen.count >= 1]
    lone, k = lone_sites(start.k, LETTER), start.k
    is_lone = (seen == LETTER).sum(axis=1) == 1
    before, after = (one.lookup(lone).uncertainty for one in (start, learned.table))
    return (
        f"of the k-mers with one {name}, {is_lone.sum() / (k * 4 ** (k - 1)):.1%} were seen, "
        f"and the uncertainty of {np.mean(after < before / 2):.0%} was halved"
    )


def _leaders(table: KmerTable, examples: Sequence[Example]) -> list[int]:
    """For each modification, the one of its base that fits best; itself, if there are labels."""
    parents = parent_codes(table.modifications)[LETTER:]
    if has_labels(examples) or len(set(parents)) == len(parents):
        return list(range(len(parents)))
    engine, gains = NativeEngine(table), np.zeros(len(parents))
    for one in examples:
        with suppress(ReadSkipped):
            llr = np.nan_to_num(engine.score(one.read, one.candidates).llr)
            gains += np.logaddexp(0, llr).sum(axis=0)
    return [int(np.where(parents == parent, gains, -1).argmax()) for parent in parents]
