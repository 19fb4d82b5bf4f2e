"""Competing modifications: those with a measured table that the sample holds in their own motifs.

They are part of the signal's model while another is learned, so that it gets no credit for them.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from modcall.chemistry.motifs import Motif
from modcall.engines.decoys import Decoys
from modcall.engines.native import NativeEngine
from modcall.errors import ReadSkipped
from modcall.kernels import Singles
from modcall.learning.beliefs import SUREST
from modcall.learning.sample import LETTER, UNLABELLED, Example
from modcall.model.contexts import contexts_at
from modcall.model.groups import MOST_SITES, fit_group
from modcall.model.null import fit_null
from modcall.model.sites import ReadSites, Sites, read_sites
from modcall.predict.rivals import measured_rivals
from modcall.reads.read import Candidates
from modcall.tables.combining import join
from modcall.tables.table import KmerTable

NEVER = SUREST**2
"""The prior odds of a letter at a site that cannot hold it."""


class Rival(NamedTuple):
    table: KmerTable
    rates: dict[Motif, float]
    is_same: bool
    """Whether it is the very modification that is being learned, in another motif."""

    def __str__(self) -> str:
        return f"{self.table.modifications[0].name} at {', '.join(map(str, self.rates))}"

    def on_levels_of(self, table: KmerTable) -> "Rival":
        """With another table's unmodified levels."""
        own = {name: getattr(self.table, name) for name in ("modifications", "shifts", "effects")}
        return self._replace(table=replace(table, **own))

    def odds(self, one: Example) -> Singles:
        """At each base of the read. It does not compete at a labelled site, or with itself."""
        odds = np.zeros(len(one.read.bases), np.float32)
        for motif, rate in self.rates.items():
            odds[motif.find(one.read.bases)] = rate / (1 - rate + SUREST)
        odds[one.candidates.index[(one.labels != UNLABELLED) | self.is_same]] = 0
        return odds

    def holds(self, one: Example) -> NDArray[np.bool_]:
        """For each candidate, whether it is a site of this very modification in its motifs."""
        found = [motif.find(one.read.bases)[one.candidates.index] for motif in self.rates]
        return np.any(found, axis=0) & self.is_same


def find_rivals(table: KmerTable, examples: Sequence[Example]) -> list[Rival]:
    """Those that the model finds in the first of these reads, for a table's one modification."""
    rivals = []
    for measured, motifs in measured_rivals(table):
        is_same = measured.modifications[0].smiles == table.modifications[0].smiles
        engine, rates = NativeEngine(measured), {}
        for motif in motifs:
            if rate := _rate(engine, Rival(measured, {motif: 0.5}, is_same), examples):
                rates[motif] = rate
        if rates:
            rivals.append(Rival(measured, rates, is_same))
    return rivals


def _rate(engine: NativeEngine, rival: Rival, examples: Sequence[Example]) -> float:
    """0 unless it is found. Dozens of reads are enough to tell what is common in a sample."""
    parts, bases = list[ReadSites](), 0
    for one in examples:
        if not (is_held := rival.holds(one)).all():  # then it may explain the other candidates
            one = one.where(~is_held)
        read, index = one.read, np.flatnonzero(rival.odds(one))
        if len(index):
            with suppress(ReadSkipped):
                llr = engine.score(read, Candidates(index, np.ones(len(index), bool))).llr
                parts.append(ReadSites.of(read.keys[index], contexts_at(read.bases, index), llr))
        if (bases := bases + len(read.bases)) > 16 * MOST_SITES and len(parts) > 8:
            break
    sites, decoys = Sites.of(read_sites(parts, 1), read_sites([], 1)), Decoys.none(1)
    if not (sites.sample.llr > 0).any():
        return 0
    group = fit_group(fit_null(decoys.sites, sites, np.ones(1), decoys.design), sites)
    return group.rate[0] * group.is_found


def joined(table: KmerTable, rivals: Sequence[Rival]) -> KmerTable:
    return reduce(join, [rival.table for rival in rivals], table)


def with_rival_sites(one: Example, rivals: Sequence[Rival]) -> tuple[Example, Singles]:
    """The rivals' sites become unwanted candidates. Also gives each rival's odds at each one."""
    if not rivals:
        return one, np.zeros((len(one.labels), 0), np.float32)
    odds = np.column_stack([rival.odds(one) for rival in rivals])
    index = np.union1d(one.candidates.index, np.flatnonzero(odds.any(axis=1)))
    own = index.searchsorted(one.candidates.index)
    wanted, motif = np.zeros(len(index), bool), np.zeros(len(index), np.uint8)
    labels = one.read.bases[index].astype(np.int8).clip(max=LETTER - 1)
    wanted[own], labels[own], motif[own] = one.candidates.wanted, one.labels, one.about()["motif"]
    return Example(one.read, Candidates(index, wanted, motif), labels), odds[index] + NEVER
