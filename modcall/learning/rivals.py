"""Other explanations of a signal: a measured modification, the next base, or a sequence variant."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from modcall.chemistry.motifs import Motif
from modcall.engines.native import NativeEngine
from modcall.engines.results import SignalAlignment
from modcall.errors import ReadSkipped
from modcall.kernels import Integers, Singles
from modcall.learning.observing import LETTER, NEVER
from modcall.learning.sample import UNLABELLED, Example
from modcall.learning.screening import Fit, Screen
from modcall.learning.tracks import Tracks
from modcall.predict.rivals import measured_rivals
from modcall.predict.shifts import shifts_at
from modcall.reads.read import Candidates
from modcall.stats.fractions import FRACTION, LOW, estimate_fraction
from modcall.tables.combining import join
from modcall.tables.table import Floats, KmerTable

_PRESENT = 0.05  # the least fraction of a motif's read-sites that counts
_ENOUGH_SITES, _ENOUGH_READS = 2000, 20  # to tell what is common in a sample
_MOST_ODDS = 20.0
_NEIGHBOURS = (-1, 1, -2, 2)
_FAR_BETTER, _BETTER = 2.5, 1.0
"""Times the separation at the sites. The second is enough for a base that is mostly miscalled."""
_MOSTLY_MISCALLED, _MISCALL_WEIGHT = 0.65, 0.25
_MOSTLY_VARIANTS = 0.45  # real modifications reach 0.3, and real variants at least 0.5
_BASECALL_FITS = -2.0  # log likelihood against the best allele of the reference


@dataclass(frozen=True)
class Rival:
    """A measured modification that the sample holds."""

    table: KmerTable
    fractions: dict[Motif, float]
    vagueness: float
    """The share of its expected signal that is only the table's uncertainty."""
    odds: Sequence[Singles]
    """For each read, at each base; zero where it cannot be."""

    def __str__(self) -> str:
        return f"{self.table.modifications[0].name} at {', '.join(map(str, self.fractions))}"

    def sites(self) -> list[Integers]:
        return [np.flatnonzero(odds) for odds in self.odds]


def align_with_rivals(
    rivals: Sequence[Rival], examples: Sequence[Example]
) -> tuple[Tracks, Singles]:
    """The reads aligned anew, and the level that the rivals add to each entry, in SDs."""
    table = reduce(join, [rival.table for rival in rivals])
    engine, alignments = NativeEngine(table), list[SignalAlignment | None]()
    indices, shifts = [np.zeros(0, int)] * len(examples), list[Floats]([np.zeros(0)])
    for number, one in enumerate(examples):
        odds = np.column_stack([rival.odds[number] for rival in rivals])
        index = np.flatnonzero(odds.any(axis=1))
        odds = np.hstack([np.ones((len(index), LETTER)), odds[index] + NEVER], dtype=np.float32)
        try:
            sites = Candidates(index, np.ones(len(index), bool))
            evidence, _, found = engine.observe(
                engine.align_coarsely(one.read, sites, odds), odds, True
            )
        except ReadSkipped:
            alignments.append(None)
            continue
        assert found
        log_odds = np.nan_to_num(evidence.llr) + np.log(odds[:, LETTER:])
        codes, is_held = one.read.bases & 3, log_odds.max(axis=1) > 0
        codes[index[is_held]] = LETTER + log_odds[is_held].argmax(axis=1)
        modified = np.flatnonzero(np.convolve(codes >= LETTER, np.ones(table.k), "valid"))
        indices[number] = modified + table.chemistry.centre
        shifts.append(shifts_at(table, sliding_window_view(codes, table.k)[modified]))
        alignments.append(found)
    tracks = Tracks.of([one.read for one in examples], alignments)
    added = np.zeros_like(tracks.level_sd)
    added[tracks.locate(indices)] = np.concatenate(shifts)
    return tracks, np.divide(added, tracks.level_sd, where=tracks.level_sd > 0, out=0 * added)


def find_rivals(table: KmerTable, examples: Sequence[Example]) -> list[Rival]:
    """Of a table's one modification. None competes at a labelled site, or with its own kind."""
    rivals = []
    for measured, motifs in measured_rivals(table):
        is_same = measured.modifications[0].smiles == table.modifications[0].smiles
        engine, labels, scores = NativeEngine(measured), [], [np.zeros((3, 0))]
        for one in examples:
            label = np.zeros(len(one.read.bases), np.uint8)
            for number, motif in enumerate(motifs, 1):
                label[motif.find(one.read.bases)] = number
            label[one.candidates.index[(one.labels != UNLABELLED) | is_same]] = 0
            labels.append(label)
            index = np.flatnonzero(label)
            is_enough = (
                len(scores) > _ENOUGH_READS and sum(x.shape[1] for x in scores) > _ENOUGH_SITES
            )
            if len(index) and not is_enough:
                with suppress(ReadSkipped):
                    found = engine.score(one.read, Candidates(index, np.ones(len(index), bool)))
                    scores.append(np.stack([label[index], found.llr[:, 0], found.vagueness[:, 0]]))
        of_motif, llr, vagueness = np.hstack(scores)
        odds, fractions = np.zeros(len(motifs) + 1, np.float32), {}
        for number, motif in enumerate(motifs, 1):
            estimate = estimate_fraction(llr[(of_motif == number) & ~np.isnan(llr)])
            if estimate[LOW] > _PRESENT:
                fractions[motif] = fraction = float(estimate[FRACTION])
                odds[number] = min(fraction / (1 - fraction + 1e-6), _MOST_ODDS)
        if fractions:
            usual = float(vagueness[~np.isnan(llr)].mean())
            rivals.append(Rival(measured, fractions, usual, [odds[label] for label in labels]))
    return rivals


def better_neighbour(screen: Screen, sites: Integers, fit: Fit) -> int:
    """The offset of a base that fits better than the sites' own, by its signal or its miscalls."""
    weights, miscalled = screen.chances(sites, fit) + 1e-6, screen.tracks.miscalled
    own, best, most = np.average(miscalled[sites], weights=weights), 0, 0.0
    for offset in _NEIGHBOURS:
        ratio = max(screen.fit(sites + offset).separation / fit.separation, 1e-3)
        rate = np.average(miscalled[sites + offset], weights=weights)
        lead = np.log(ratio / _FAR_BETTER)
        if rate > _MOSTLY_MISCALLED:
            lead = np.log(ratio / _BETTER) + _MISCALL_WEIGHT * (rate - own)
        if lead > most:
            best, most = offset, lead
    return best


def explain_by_variants(
    tables: Sequence[KmerTable],
    fold_of: Mapping[str, int],
    examples: Sequence[Example],
    chances: Sequence[Singles],
) -> str | None:
    """If the read's own basecall fits about as well as its table at many shifted read-sites."""
    engines, weight, explained = [NativeEngine(table) for table in tables], 1e-6, 0.0
    for one, own in zip(examples, chances, strict=True):
        if weight > _ENOUGH_SITES:
            break
        with suppress(ReadSkipped):
            evidence = engines[fold_of.get(one.read.id, 0)].score(one.read, one.candidates)
            own = own * one.candidates.wanted
            weight += float(own.sum())
            explained += float(
                own @ ((evidence.basecall_llr > _BASECALL_FITS) | (evidence.variant > 0))
            )
    if explained < _MOSTLY_VARIANTS * weight:
        return None
    return (
        f"sequence variants explain the signal: at {explained / weight:.0%} of the read-sites "
        "that differ from the table, the read's own basecall fits. Correct the reference there"
    )
