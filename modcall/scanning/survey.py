"""A first look at bounded samples of the positions: the null distribution, and the motifs.

The genomes of a community have different motifs, so each bin and each long contig is searched by
itself. All contigs are then searched together, for motifs that are too rare on any one of them.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import maximum_filter1d

from modcall.chemistry.modifications import Modification
from modcall.chemistry.motifs import Motif
from modcall.model.peaks import PositionModel
from modcall.model.shifts import LEVEL, Calibration, Observed, ShiftTest
from modcall.pipeline.runner import Packed, map_tasks
from modcall.pipeline.shards import Shard
from modcall.reads.regions import Region
from modcall.scanning.identity import Identified, identify
from modcall.scanning.motifs import (
    LEAST_SCORE,
    Found,
    common_patterns,
    find_motifs,
    refined,
    relative_shift,
    significance,
)
from modcall.scanning.pileup import ScanEvidence, ScanPileup, ScanWindow, spread_over
from modcall.scanning.pool import Pool
from modcall.scanning.tracks import Tracks, to_motif, to_pattern
from modcall.workers import map_all

SEARCHED_POSITIONS = 2_000_000
"""Of each bin or contig. The null is measured on a tenth as many."""
_LEAST_POSITIONS = 5000
"""A contig that has fewer covered positions and strands is not searched by itself."""


class Unit(NamedTuple):
    """Contigs that are searched together: a bin, one contig, or all if the name is empty."""

    name: str
    contigs: Sequence[int]


def fit_position_model(
    evidence: ScanEvidence, motifs: Sequence[Motif], is_symmetric: bool
) -> PositionModel:
    """The null distributions, measured away from the motifs if that leaves enough positions.

    Unless the comparison `is_symmetric`, nine peaks in ten are expected to be the sample's.
    """
    windows = _calibration_windows(evidence)

    def is_null(pile: ScanPileup) -> NDArray[np.bool_]:
        is_used, is_site = pile.moments.is_seen & pile.is_inside, np.zeros(len(pile.bases), bool)
        for motif in motifs:
            is_site |= motif.find(pile.bases)
        is_free = is_used & ~maximum_filter1d(is_site, evidence.chemistry.k + 1)
        return is_free if 4 * is_free.sum() > is_used.sum() else is_used

    calibration = _calibrate(evidence, windows, is_null)
    shift = ShiftTest(evidence.footprint, bool(evidence.controls), 0 if is_symmetric else np.log(9))
    model = PositionModel(calibration, shift)
    parts = []
    for pile in map(evidence.pile_up, windows):
        moments = pile.moments
        found = calibration.differences(moments)
        splits = model.splits(moments, found, pile.gather)
        parts.append(
            (
                model.statistics(found),
                model.shift.freedoms(moments),
                splits,
                moments.depth,
                is_null(pile),
            )
        )
    return model.with_nulls(*map(np.hstack, zip(*parts, strict=True)))


def _calibration_windows(evidence: ScanEvidence) -> list[ScanWindow]:
    windows = spread_over(evidence.windows(), SEARCHED_POSITIONS // 10)
    return windows[:: len(windows) // 8 + 1] or [ScanWindow.at(0)]


def _calibrate(
    evidence: ScanEvidence,
    windows: Sequence[ScanWindow],
    is_null: Callable[[ScanPileup], NDArray[np.bool_]] = lambda pile: (
        pile.moments.is_seen & pile.is_inside
    ),
) -> Calibration:
    parts = []
    for pile in map(evidence.pile_up, windows):
        entries = np.flatnonzero(is_null(pile))
        parts.append(Observed.at(pile.moments, entries[:: len(entries) // 15_000 + 1]))
    return Calibration.fit(Observed.join(parts))


class MotifSearch:
    def __init__(
        self,
        evidence: ScanEvidence,
        pool: Pool,
        bins: Mapping[str, str],
        priors: dict[Modification, float],
    ) -> None:
        self._priors, self._units = priors, _units(evidence, bins)
        self._common = common_patterns(evidence.chemistry.molecule)
        self.evidence, self._pool, self._control = evidence, pool, None
        piles = map(evidence.pile_up, _calibration_windows(evidence))
        shared, covered = np.sum(
            [[p.moments.is_seen.sum(), (p.moments.sample.seen > 0).sum()] for p in piles], 0
        )
        if 2 * shared < covered:
            # The control covers other places, but it can still say which motifs it has too.
            self.evidence, control = (
                evidence.alone(evidence.samples),
                evidence.alone(evidence.controls),
            )
            windows = spread_over(control.windows(), SEARCHED_POSITIONS)
            self._control = Tracks.of(
                control, windows, _calibrate(control, _calibration_windows(control))
            )
        self._calibration = _calibrate(self.evidence, _calibration_windows(self.evidence))
        self._whole = Tracks.of(self.evidence, self._windows(0), self._calibration)
        self._tracks = lru_cache(1)(self._load)

    def run(self, named: Sequence[Motif], folder: Path, threads: int) -> list[Identified]:
        """The motifs of all units, the best first. Each is identified in its largest unit."""

        def search(number: int, known: Sequence[Found] = ()) -> Packed:
            tracks = self._tracks(number)
            asked = [to_pattern(motif) for motif in named]
            found = [Found(one, significance(tracks, one), True, "named") for one in asked]
            if known:
                tracks = tracks.without(
                    np.concatenate([tracks.sites(one.pattern) for one in known])
                )
            found += find_motifs(
                tracks,
                LEAST_SCORE + (np.log10(len(self._units)) if number else 0),
                self._common,
            )
            return {"found": [[[*one.pattern.items()], *one[1:]] for one in found]}, {}

        def read(number: int, shard: Shard) -> list[tuple[int, Found]]:
            return [(number, Found(dict(one[0]), *one[1:])) for one in shard.summary["found"]]

        numbers = range(1, len(self._units))
        shards = map_tasks(search, numbers, folder, threads, "Seeking motifs") if numbers else []
        pairs = [pair for one in zip(numbers, shards, strict=True) for pair in read(*one)]
        if len(self._units) > 1:
            pairs = [self._widened(*pair) for pair in pairs]
        known = [one for _, one in pairs if one.origin != "named"]
        pairs += read(
            0, Shard.find(folder / "all") or Shard.write(folder / "all", *search(0, known))
        )

        best = dict[str, tuple[int, Found]]()
        sizes = [self.evidence.contig_positions[unit.contigs].sum() for unit in self._units]

        def merit(pair: tuple[int, Found]) -> float:
            return pair[1].score if pair[1].origin == "named" else sizes[pair[0]]

        for number, one in sorted(pairs, key=merit, reverse=True):
            motif = to_motif(one.pattern)
            best.setdefault(str(motif) if one.origin == "named" else motif.pattern, (number, one))
        tasks = sorted(best.values(), key=lambda pair: pair[0])
        if tasks:
            self._pool()  # once, for all workers
        identified = map_all(
            lambda task: self.identify(*task), tasks, threads, "Identifying motifs"
        )
        distinct = dict[str, Identified]()
        for known_one in sorted(
            filter(None, identified),
            key=lambda m: (m.record["origin"] != "named", -m.record["score"]),
        ):
            distinct.setdefault(known_one.record["motif"], known_one)
        return [*distinct.values()]

    def identify(self, number: int, found: Found) -> Identified | None:
        tracks = self._tracks(number)
        is_shared = self._control and relative_shift(tracks, self._control, found.pattern) > 0.5
        if is_shared and found.origin != "named":
            return None
        noise = float(self._calibration.read_variances[LEVEL])
        motif = identify(found, tracks, self.evidence, self._windows(number), self._priors, noise)
        if not motif:
            return None
        unit = self._units[number]
        motif.record["found_in"] = unit.name
        contigs = {self.evidence.genome.contigs[contig] for contig in unit.contigs}
        return motif.remeasured([read for read in self._pool() if read.contig in contigs])

    def _widened(self, number: int, found: Found) -> tuple[int, Found]:
        """A motif that other contigs have too is spelled more exactly from all of them together."""
        whole = None if found.origin == "named" else refined(self._tracks(0), found, self._common)
        return (0, whole) if whole and whole.score > found.score else (number, found)

    def contigs_of(self, name: str) -> Sequence[int]:
        return next(unit.contigs for unit in self._units if unit.name == name)

    def _windows(self, number: int) -> list[ScanWindow]:
        genome, unit = self.evidence.genome, self._units[number]
        names = [genome.contigs[contig] for contig in unit.contigs] if number else []
        spans = genome.spans(Region(name, 0, genome.lengths[name]) for name in names)
        return spread_over(self.evidence.windows(spans if number else None), SEARCHED_POSITIONS)

    def _load(self, number: int) -> Tracks:
        if not number:
            return self._whole
        own = Tracks.of(self.evidence, self._windows(number), self._calibration)
        return replace(own, background=self._whole)


def _units(evidence: ScanEvidence, bins: Mapping[str, str]) -> list[Unit]:
    """All covered contigs together, and then each bin and each long contig that is in none."""
    positions, members = evidence.contig_positions, dict[tuple[bool, str], list[int]]()
    covered = np.flatnonzero(positions).tolist()
    for number in covered:
        contig = evidence.genome.contigs[number]
        members.setdefault((contig in bins, bins.get(contig, contig)), []).append(number)
    parts = [
        Unit(name, own)
        for (_, name), own in members.items()
        if positions[own].sum() >= _LEAST_POSITIONS
    ]
    return [Unit("", covered), *(unit for unit in parts if len(unit.contigs) < len(covered))]
