"""Whether a learned table is kept: the model's verdict on reads that the table did not see."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np

from modcall.engines.adaptation import MOST_BASES
from modcall.engines.decoys import score_decoys
from modcall.engines.native import NativeEngine
from modcall.engines.results import IMPOSSIBLE, SiteEvidence
from modcall.errors import ReadSkipped
from modcall.kernels import Singles
from modcall.learning import beliefs
from modcall.learning.beliefs import KEPT, Scored
from modcall.learning.guessing import half_by_position
from modcall.learning.rivals import Rival, joined, with_rival_sites
from modcall.learning.rounds import Learned
from modcall.learning.sample import LETTER, Example, Mapper
from modcall.model.variants import is_variant
from modcall.predict.choice import LEARNED_AT
from modcall.tables.table import KmerTable, parent_codes


@dataclass(frozen=True)
class Finding:
    """What reads say about one modification, each judged by a table learned from other reads."""

    sites: int
    """The read-sites that could hold it."""
    probability: float = 0.0
    """That the sample holds it."""
    share: float = math.nan
    """The modified fraction of the read-sites, if a table was learned."""
    interval: tuple[float, float] = (0.0, 1.0)
    """95%."""
    rival: str | None = None
    """A better explanation of the signal, if there is one."""
    control_is_modified: bool = False
    contexts: tuple[str, ...] = ()
    """The patterns that hold it, where those are only some of the sites."""
    llr: Singles | None = field(default=None, compare=False, repr=False)
    """Of each read-site that was judged."""

    @property
    def is_found(self) -> bool:
        return self.probability >= KEPT and self.rival is None

    def describe(self, name: str) -> str:
        if self.is_found:
            low, high = (f"{100 * end:.3g}%" for end in self.interval)
            text = f"{100 * self.share:.3g}% of {self.sites:,} read-sites modified"
            text += f" (95% interval {low} to {high})"
            text += f", at {', '.join(self.contexts)}" * bool(self.contexts)
        elif self.rival:
            text = self.rival
        elif not self.sites:
            text = "no read-site that could hold it was aligned"
        else:
            text = f"its {self.sites:,} read-sites give too little evidence to learn a table from"
        warning = ". The control looks modified, so it was not used; were the two swapped?"
        return f"{name}: {text}{warning * self.control_is_modified}"


def judge(
    learned: Learned,
    fold_of: Mapping[str, int],
    rivals: Sequence[Rival],
    sample: Sequence[Example],
    control: Sequence[Example],
    is_listed: bool,
    has_tracts: bool,
    mapper: Mapper,
) -> Finding:
    """The reads are scored as `call` scores them, and so are their decoy sites.

    Where sites are deep, no table scores a position that it has seen: it has learned the pore
    table's error there, which other reads share.
    """
    sample, control = (
        [with_rival_sites(one, rivals)[0] for one in own] for own in (sample, control)
    )
    others = [rival for rival in rivals if not rival.is_same]
    table = replace(joined(learned.table, others), provenance={LEARNED_AT: "these sites"})
    engines = [NativeEngine(joined(one, others)) for one in learned.halves or learned.folds]
    parents = parent_codes(table.modifications)[LETTER:]

    def evidence(one: Example) -> SiteEvidence:
        if not learned.halves:
            return engines[fold_of.get(one.read.id, 0)].score(one.read, one.candidates)
        half = half_by_position(one.read.keys[one.candidates.index])
        found, other = (
            engines[n].score(one.read, one.wanting(half == n).candidates) for n in (0, 1)
        )
        for column, of_other in zip(map(np.asarray, found), map(np.asarray, other), strict=True):
            column[half == 1] = of_other[half == 1]
        return found

    rows, is_variant_site = _score(evidence, sample, parents == parents[0], mapper)
    if cause := _blame_variants(rows, is_variant_site):
        return Finding(len(rows.read), rival=cause)
    rows = rows.where(~is_variant_site & ~np.isnan(rows.llr[:, 0]))
    if not len(rows.read):
        return Finding(0)
    unmodified = _score(evidence, control, parents == parents[0], mapper)[0] if control else None
    unmodified = unmodified and unmodified.where(~np.isnan(unmodified.llr[:, 0]))
    drawn = ([(one.read, one.candidates) for one in _first(own)] for own in (sample, control))
    decoys = score_decoys(table, int(parents[0]), next(drawn), next(drawn), is_listed)
    rows.about["separation"] = decoys.separations[rows.about["context"]]
    belief = beliefs.fit(rows, unmodified, decoys.sites, decoys.design, has_tracts)
    if belief.model.control_is_modified:
        return Finding(len(rows.read), control_is_modified=True)
    fraction, low, high = belief.fraction(rows.sites(unmodified)).tolist()
    patterns = (
        one.pattern.spelled(table.modifications[0].parent)
        for one, presence in zip(belief.model.groups, belief.presence, strict=True)
        if one.pattern and presence >= KEPT
    )
    return Finding(
        len(rows.read),
        float(belief.presence.max()),
        fraction,
        (low, high),
        contexts=tuple(dict.fromkeys(patterns)),
        llr=rows.llr[:, 0],
    )


def explain_by_variants(
    table: KmerTable, examples: Sequence[Example], mapper: Mapper
) -> str | None:
    """For a sample from which nothing is learned, say so if its sites look modified by variants."""
    engine = NativeEngine(table)
    found = _score(
        lambda one: engine.score(one.read, one.candidates), examples, np.ones(1, bool), mapper
    )
    return _blame_variants(*found)


def _blame_variants(rows: Scored, is_variant_site: np.ndarray) -> str | None:
    is_shifted = ~(rows.llr[:, 0] < 0)
    if (is_variant_site & is_shifted).sum() <= is_shifted.sum() / 2:
        return None
    return (
        "sequence variants explain the signal: at most of the sites that differ from the table, "
        "the reads' own basecalls fit. Correct the reference there"
    )


def _first(examples: Sequence[Example]) -> Sequence[Example]:
    """As many as it takes to measure a run's errors."""
    bases = np.cumsum([len(one.read.bases) for one in examples])
    return examples[: int(bases.searchsorted(MOST_BASES)) + 1]


def _score(
    evidence: Callable[[Example], SiteEvidence],
    examples: Sequence[Example],
    columns: np.ndarray,
    mapper: Mapper,
) -> tuple[Scored, np.ndarray]:
    """The wanted read-sites, and whether each one's site has a sequence variant in its k-mers."""

    def score(number: int, one: Example) -> tuple[np.ndarray, ...]:
        count = len(one.labels)
        llr, lost = np.full((count, columns.sum()), np.nan, np.float32), np.zeros(count, bool)
        miscalled = lost
        with suppress(ReadSkipped):
            found = evidence(one)
            llr, lost = found.llr[:, columns], (found.variant > 0) | (found.basecall_llr > 0)
            miscalled = ~lost & (found.basecall_llr > IMPOSSIBLE)
        parts = one.about(), llr, np.full(count, number), lost, miscalled
        return tuple(part[one.candidates.wanted] for part in parts)

    parts = zip(*mapper(score, range(len(examples)), examples), strict=True)
    about, llr, read, lost, miscalled = map(np.concatenate, parts)
    site = np.unique(about["key"], return_inverse=True)[1]
    counts = (np.bincount(site, one).astype(int) for one in (lost, miscalled, None))
    return Scored(about, llr, read), is_variant(*counts)[site]
