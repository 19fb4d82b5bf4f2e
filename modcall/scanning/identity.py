"""Which base of a motif is modified, with what, and in what fraction of reads."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import maximum_filter1d

from modcall.chemistry.bases import BASES, Codes
from modcall.chemistry.modifications import MODIFICATIONS, Modification, get_modification
from modcall.chemistry.motifs import Motif
from modcall.chemistry.pores import Chemistry, Molecule
from modcall.engines.decoys import score_decoys
from modcall.engines.native import NativeEngine
from modcall.errors import ReadSkipped
from modcall.kernels import Indices, Integers, Singles
from modcall.model.contexts import contexts_at
from modcall.model.contigs import CURVE, contig_curves
from modcall.model.groups import Group, fit_group
from modcall.model.null import Floats, Null, fit_null
from modcall.model.shifts import LEVEL
from modcall.model.sites import ABOUT, Design, ReadSites, Sites, lottery, read_sites
from modcall.model.templates import TableFit, fit_shifts, posterior, score_reads
from modcall.predict.choice import starting_table
from modcall.reads.read import Candidates, Read
from modcall.scanning.motifs import LEAST_SCORE, Found, common_patterns, overlap, single_bases
from modcall.scanning.pileup import ScanEvidence, ScanPileup, ScanWindow
from modcall.scanning.tracks import AROUND, WEIGHT, Pattern, Tracks, moved, to_motif, to_pattern
from modcall.tables.table import KmerTable

UNKNOWN = "unknown"
"""Stands for a modification that no table fits."""
SITES_MEASURED = 400
"""A motif is ranked and measured on about so many sites, on each contig."""
_LEAST_VISIBLE = 0.75
"""An alignment to the unmodified table leaves the shift visible in at least this fraction of the
modified reads, as simulations show."""
_LEAST_EXPLAINED = 0.35
"""A table fits well only if it predicts this fraction of the squared shifts."""


def known_modifications(specs: Sequence[str], molecule: Molecule) -> dict[Modification, float]:
    """The built-in modifications and the user's own, each with its prior weight.

    The commonest modification of each base and the user's own have 1, and the others 0.1. In DNA,
    G and T are seldom modified, so their built-in ones have a tenth of that again.
    """
    priors, seen = dict[str, tuple[Modification, float]](), set[str]()
    for mod in (mod for mod in MODIFICATIONS if mod.molecule == molecule):
        rarity = (mod.parent in seen) + (molecule == "dna" and mod.parent in "GT")
        priors[mod.smiles] = mod, 10.0**-rarity
        seen.add(mod.parent)
    priors |= {mod.smiles: (mod, 1.0) for mod in (get_modification(s, molecule) for s in specs)}
    return dict(priors.values())


class Template(NamedTuple):
    """The level shifts expected of a modified read, `AROUND` each site of a motif."""

    motif: Motif
    table: KmerTable | None
    common: Singles
    """What all sites have, beyond the table's shifts."""
    variances: Singles
    offsets: Integers
    """Those at which reads are scored."""
    noise: float
    is_in_control: bool

    def score(
        self, evidence: ScanEvidence, pile: ScanPileup, sites: Integers, entries: Integers
    ) -> Sites:
        """The reads at `entries`, scored for the shifts of `sites`. For decoys, the two differ."""
        shifts = np.tile(self.common, (len(sites), 1))
        if self.table:
            shifts += _predicted(self.table, pile.bases, self.motif.find(pile.bases), sites)
        columns = self.offsets - AROUND[0]
        sides = [
            score_reads(levels, shifts[:, columns], self.variances[columns], self.noise)
            for levels in pile.gather(entries, self.offsets)[:: -1 if self.is_in_control else 1]
        ]
        about = np.zeros(len(sites), ABOUT)
        about["key"], about["context"] = pile.keys(entries), contexts_at(pile.bases, sites)
        about["contig"] = evidence.genome.locate(pile.points[entries])[0]
        about["separation"] = (25 * np.linalg.norm(shifts[:, columns], axis=1)).clip(0, 255)
        return Sites(about, *sides).take(np.flatnonzero(sides[0].depth), 50)

    def sites(self, pile: ScanPileup) -> Integers:
        return np.flatnonzero(self.motif.find(pile.bases) & pile.is_inside & pile.moments.is_seen)


@dataclass(frozen=True)
class Identified:
    record: dict[str, Any]
    """As in `run.json`."""
    template: Template
    null: Null
    group: Group
    corrections: Floats = field(default_factory=lambda: np.array([1, 1, 1 / _LEAST_VISIBLE]))
    """Factors for the fraction that the residuals give, and for the ends of its interval."""

    @property
    def is_sparse(self) -> bool:
        """Whether it is known only from peaks at some of its sites. They then give its fraction."""
        return bool(self.record["origin"] == "peaks")

    def remeasured(self, reads: Sequence[Read]) -> "Identified":
        """With its fraction from the raw signal, if a table fits and the reads have enough sites.

        An alignment to the unmodified table hides the shift in some modified reads, so residuals
        understate a fraction. An alignment that allows for the modification does not.
        """
        table, motif = self.template.table, self.template.motif
        drawn, count = list[tuple[Read, Candidates]](), 0
        for read in reads if table and not (self.template.is_in_control or self.is_sparse) else ():
            if count < 4 * SITES_MEASURED and len(index := np.flatnonzero(motif.find(read.bases))):
                drawn.append((read, Candidates(index, np.ones(len(index), bool))))
                count += len(index)
        if not table or count < SITES_MEASURED / 8:
            return self
        group = _fit_to_signal(table, BASES.index(motif.base), drawn)
        # The motif is found already, so the fit need only say more than the residuals do.
        if not (group and (group.is_found or group.rate[1] > self.group.rate[1])):
            return self
        return self.with_rate(np.array(group.rate))

    def with_rate(self, rate: Floats) -> "Identified":
        """With a fraction and an interval from another source. Each contig's are scaled alike."""
        corrections = np.full(3, rate[0] / self.group.rate[0])
        return replace(self, record=self.record | _figures(rate), corrections=corrections)

    def resembles(self, other: "Identified") -> bool:
        """Whether the other motif has at least half of this one's sites, give or take the base."""
        own, theirs = (to_pattern(one.template.motif) for one in (self, other))
        return max(overlap(own, moved(theirs, offset)) for offset in range(-3, 4)) >= 0.5

    def contig_curves(self, evidence: ScanEvidence, pile: ScanPileup) -> NDArray[np.void]:
        """What a window says of the motif's fraction on each of its contigs."""
        sites = self.template.sites(pile)
        density = np.prod([b.bit_count() / 4 for b in to_pattern(self.template.motif).values()])
        expected = (
            density * evidence.contig_positions[evidence.genome.locate(pile.points[sites])[0]]
        )
        sites = sites[lottery(pile.keys(sites)) * expected < SITES_MEASURED]
        if not (len(sites) and len(scored := self.template.score(evidence, pile, sites, sites))):
            return np.zeros(0, CURVE)
        return contig_curves(self.null, self.group, scored)


class _Trial(NamedTuple):
    pattern: Pattern
    modification: Modification
    fit: TableFit


def identify(
    found: Found,
    tracks: Tracks,
    evidence: ScanEvidence,
    windows: Sequence[ScanWindow],
    priors: dict[Modification, float],
    noise: float,
) -> Identified | None:
    """Rank the tables on the mean shifts at the motif's sites, and then measure its fraction.

    A weak motif may be an error of the unmodified table, so it stands only if a table fits it well.
    """
    pattern, chemistry = found.pattern, evidence.chemistry
    sites = _telling_sites(tracks, found)
    profile = tracks.profile(sites)
    # The modified side is the one whose reads fit the unmodified table worse.
    is_in_control = tracks.is_paired and tracks.relevance[:, 2] @ profile.means[:, 2] < 0
    bench = _Bench(tracks, chemistry, sites, -1 if is_in_control else 1)
    is_placed = found.is_placed or found.origin == "named"
    choices = [0] if is_placed else [at for at in single_bases(pattern) if at in AROUND]
    trials = [
        bench.trial(pattern, at, mod)
        for at in choices
        for mod in priors
        if 1 << BASES.index(mod.parent) == pattern[at]
    ]
    weights = np.array([priors[trial.modification] for trial in trials])
    probabilities = posterior(np.array([trial.fit.gain for trial in trials]), weights)
    by_base = dict[str, float]()
    for trial, probability in zip(trials, probabilities, strict=True):
        name = str(to_motif(trial.pattern))
        by_base[name] = by_base.get(name, 0) + probability
    chosen = max(by_base, key=by_base.__getitem__)
    ranked = [n for n in np.argsort(-probabilities) if str(to_motif(trials[n].pattern)) == chosen]
    best = trials[ranked[0]]
    is_known = max(trials[n].fit.explained for n in ranked) >= _LEAST_EXPLAINED
    if not (is_known or found.is_clear):
        return None
    for common in common_patterns(chemistry.molecule) if not (is_known or is_placed) else ():
        if to_motif(common).pattern == to_motif(pattern).pattern:  # No table can choose the base.
            placed = found._replace(pattern=common, is_placed=True)
            return identify(placed, tracks, evidence, windows, priors, noise)
    if found.origin == "search" and len(pattern) > 1 and bench.is_everywhere(best, pattern):
        whole = found._replace(pattern={0: best.pattern[0]}, is_clear=True)
        return identify(whole, tracks, evidence, windows, priors, noise)

    sites = (sites + min(pattern) - min(best.pattern)).astype(np.int32)
    template = _Bench(tracks, chemistry, sites, bench.sign).template(best, is_known, noise)
    count = len(tracks.seen(tracks.sites(best.pattern)))
    if not (measured := _measure(template, evidence, windows, count)):
        return None
    shares = {trials[n].modification.name: probabilities[n] / by_base[chosen] for n in ranked}
    is_found = found.origin != "named" or found.score >= LEAST_SCORE and measured[1].is_found
    record = {
        "motif": chosen,
        "sites": count,
        **_figures(np.array(measured[1].rate) * [is_found, is_found, 1 / _LEAST_VISIBLE]),
        "score": round(found.score, 1),
        "is_found": is_found,
        "origin": found.origin,
        "side": "control" if is_in_control else "sample",
        "other_bases": [name for name, p in by_base.items() if name != chosen and p >= 0.05],
        "modifications": [name for name, p in shares.items() if p >= 0.05]
        if is_known
        else [UNKNOWN],
        "ranking": {
            trials[n].modification.name: round(trials[n].fit.gain / max(len(sites), 1), 2)
            for n in ranked
        },
        "explained": [round(trials[n].fit.explained, 2) for n in ranked],
        "priors": weights[ranked].tolist(),
        "probabilities": np.round([*shares.values()], 2).tolist(),
        "profile": (bench.sign * tracks.profile(sites).means.T.astype(float)).round(2).tolist(),
    }
    return Identified(record, template, *measured)


def _telling_sites(tracks: Tracks, found: Found) -> Indices:
    """An even sample of the motif's sites or, if only some are modified, those that differ most."""
    sites = tracks.contexts(found.pattern)
    if found.sites:
        cells = tracks.around(sites)
        squares = cells[..., :WEIGHT] ** 2 / (cells[..., WEIGHT:] + 1e-6)
        sites = np.sort(
            sites[np.argsort(-(squares * tracks.relevance).sum(axis=(1, 2)))[: found.sites]]
        )
    return sites[:: len(sites) // SITES_MEASURED + 1]


class _Bench:
    """The mean level shifts around some sites, on which tables are tried."""

    def __init__(self, tracks: Tracks, chemistry: Chemistry, sites: Indices, sign: int) -> None:
        self._tracks, self._chemistry, self._sites, self.sign = tracks, chemistry, sites, sign
        cells = tracks.around(sites)
        self._weights = cells[..., WEIGHT]
        self._observed = sign * cells[..., LEVEL] / (self._weights + 1e-9)
        self._matches = cache(lambda motif: motif.find(tracks.bases))

    def trial(self, pattern: Pattern, offset: int, modification: Modification) -> _Trial:
        pattern = moved(pattern, offset)
        predicted = self._shifts(modification, to_motif(pattern))
        return _Trial(
            pattern,
            modification,
            fit_shifts(self._observed, self._weights, predicted, self._reach(offset)),
        )

    def is_everywhere(self, best: _Trial, pattern: Pattern) -> bool:
        """Whether the base is modified outside the motif too, as after synthesis with an analogue.

        No unmodified position is then left, and the contexts that shift most pass for a motif.
        """
        motif = to_motif(best.pattern)
        inside = self._shifts(best.modification, motif)
        outside = self._shifts(best.modification, Motif(motif.base, 0)) - inside
        rest = self._observed - best.fit.scale * inside
        return (
            fit_shifts(rest, self._weights, outside, np.ones(len(AROUND), np.float32)).scale
            > best.fit.scale / 2
            > 0.1
        )

    def template(self, best: _Trial, is_known: bool, noise: float) -> Template:
        motif = to_motif(best.pattern)
        scale = best.fit.scale * is_known
        rest, weights = (
            self._observed - scale * self._shifts(best.modification, motif),
            self._weights,
        )
        total = weights.sum(axis=0) + 1
        common = (weights * rest).sum(axis=0) / total
        variances = (
            (weights * (rest - common) ** 2).sum(axis=0) - (weights > 0).sum(axis=0)
        ) / total
        return Template(
            motif,
            _table(self._chemistry, best.modification) if is_known else None,
            common,
            variances.clip(0.05),
            self._tracks.footprint.offsets,
            noise,
            self.sign < 0,
        )

    def _shifts(self, modification: Modification, motif: Motif) -> Singles:
        table = _table(self._chemistry, modification)
        shifts = _predicted(table, self._tracks.bases, self._matches(motif), self._sites)
        # The tracks are centred on 0, which matters if a common motif shifts most positions.
        return shifts - shifts[:, [0, -1]].mean()

    def _reach(self, offset: int) -> Singles:
        """How far a modified base at this offset could shift each cell."""
        reach = np.pad(self._tracks.relevance[:, LEVEL], AROUND[-1])
        return np.roll(reach / reach.max(), offset)[AROUND[-1] : -AROUND[-1]]


@cache
def _table(chemistry: Chemistry, modification: Modification) -> KmerTable:
    return starting_table(chemistry, [modification], None, False)


def _predicted(
    table: KmerTable, bases: Codes, is_modified: NDArray[np.bool_], sites: np.ndarray
) -> Singles:
    """The table's level shifts `AROUND` each site, in SDs of one read."""
    entries = (sites[:, None] + AROUND).reshape(-1, 1) + np.arange(table.k) - table.chemistry.centre
    kmers = np.where(is_modified[entries], 4, bases[entries] & 3).astype(np.uint8)
    parent, plain = table.parent_index(kmers), table.canonical
    shifts = (table.lookup(kmers).level - plain.level[parent]) / plain.spread[parent]
    return shifts.reshape(-1, len(AROUND)).astype(np.float32)


def _measure(
    template: Template, evidence: ScanEvidence, windows: Sequence[ScanWindow], count: int
) -> tuple[Null, Group] | None:
    """Fit the model to a sample of the motif's `count` sites. Each lends its shifts to decoys."""
    real, decoys = list[Sites](), list[Sites]()
    for pile in map(evidence.pile_up, windows):
        sites = template.sites(pile)
        is_free = ~maximum_filter1d(template.motif.find(pile.bases), 2 * len(template.offsets) - 1)
        free = np.flatnonzero(is_free & pile.is_inside & pile.moments.is_seen)
        sites = sites[lottery(pile.keys(sites)) * count < 2 * SITES_MEASURED]
        if len(sites):
            real.append(template.score(evidence, pile, sites, sites))
            free = free[
                lottery(pile.keys(free)).argsort()[
                    : len(sites) * max(2 * SITES_MEASURED // count, 1)
                ]
            ]
            decoys.append(
                template.score(evidence, pile, np.resize(sites, len(free)), np.sort(free))
            )
    if not sum(map(len, real)):
        return None
    sample = Sites.join(real)
    null = fit_null(Sites.join(decoys), sample, np.ones(1), Design(uncertainty=0.3))
    return null, fit_group(null, sample)


def _fit_to_signal(
    table: KmerTable, base: int, drawn: Sequence[tuple[Read, Candidates]]
) -> Group | None:
    engine, scored = NativeEngine(table), list[ReadSites]()
    for read, sites in drawn:
        with suppress(ReadSkipped):
            llr = engine.score(read, sites).llr
            scored.append(
                ReadSites.of(read.keys[sites.index], contexts_at(read.bases, sites.index), llr)
            )
    sample, decoys = (
        Sites.of(read_sites(scored, 1), read_sites([], 1)),
        score_decoys(table, base, drawn, [], False),
    )
    if not len(sample):
        return None
    sample.about["separation"] = decoys.separations[sample.about["context"]]
    return fit_group(fit_null(decoys.sites, sample, np.ones(1), decoys.design), sample)


def _figures(rate: Floats) -> dict[str, float]:
    return dict(zip(("fraction", "low", "high"), rate.clip(max=1).round(2).tolist(), strict=True))
