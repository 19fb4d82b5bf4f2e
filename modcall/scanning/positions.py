"""A worker's part of a scan: from one window's pileup to its peaks and its rows of the results."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from modcall.chemistry.bases import BASES, Codes
from modcall.chemistry.motifs import Motif, is_any_of
from modcall.files import compress
from modcall.formats.rows import Kmers, Numbers, Words, format_rows
from modcall.kernels import Integers, Singles
from modcall.model.discoveries import HIGHEST_SCORE, QValues, count_scores
from modcall.model.peaks import LEAST_SCORE, Peaks, PositionModel, Priors
from modcall.model.shifts import ERRORS, FEATURES, LEVEL, MISFIT, REACH, Differences
from modcall.model.splits import LEAST_READS, UNTESTED
from modcall.model.variants import is_variant
from modcall.pipeline.runner import Packed
from modcall.pipeline.shards import Shard
from modcall.scanning.evidence import Spans
from modcall.scanning.pileup import ScanEvidence, ScanPileup, ScanWindow, Stack
from modcall.scanning.tracks import AROUND

COLUMNS = (
    *("contig", "position", "strand", "reads", "control_reads", "score", "q_value", *FEATURES),
    *("base", "status", "effect", "fraction", "low", "high"),
)
PEAK_COLUMNS = (*COLUMNS, "start", "end", "side", "motif")
BEST_PEAKS = 25

Column = Numbers | Kmers | Words


class Status(IntEnum):
    NONE, PEAK, VARIANT, CONTROL = range(4)
    """`CONTROL` is a peak at which a plain control, and not the sample, is modified."""

    def __str__(self) -> str:
        return self.name.lower() if self else "."


class _Tested(NamedTuple):
    pile: ScanPileup
    found: Differences
    splits: Singles
    peaks: Peaks
    scores: Singles
    motifs: Integers
    """For each entry, the first motif that it is a site of, counted from 1, or else 0."""
    log_priors: Singles
    is_wanted: NDArray[np.bool_]


class _Reported(NamedTuple):
    """The peaks that are written, in the order of the reference."""

    entries: Integers
    status: Codes
    first: Integers
    """With `last`, the entries between which the modified base lies."""
    last: Integers
    sides: Integers
    """0 for the sample, 1 for the control, and 2 if that is unclear."""
    sizes: Singles
    """Rows of the effect, the fraction and its interval."""


@dataclass(frozen=True)
class Positions:
    evidence: ScanEvidence
    model: PositionModel
    motifs: Mapping[Motif, int]
    """Each has its side: 0 for the sample, and 1 for the control."""
    regions: Spans
    side_names: Sequence[str]
    """With `--between`, those of B and A, of which either may be modified. Otherwise empty."""

    def count(self, task: tuple[ScanWindow, Shard | None]) -> Packed:
        """The first pass: histograms of the scores, the splits, and the peaks outside motifs."""
        scored = self._score(*task)
        pile, is_split = scored.pile, scored.splits > UNTESTED
        is_covered = (
            (pile.moments.sample.reads > 0) & pile.is_inside & self.regions.holds(pile.points)
        )
        peaks, scores = scored.peaks, scored.scores.copy()
        is_at_variant = self._variants(pile, peaks.entries) >= 0
        # Variants are no discoveries, so they must not lower the bar for peaks.
        scores[peaks.entries[is_at_variant, None] + np.arange(-REACH, REACH + 1)] = 0
        peaks = peaks.where(
            (scored.motifs[peaks.entries] == 0)
            & ~is_at_variant
            & ((peaks.sample_log_odds > 0) | bool(self.side_names))
        )
        peaks = peaks.where(np.argsort(-peaks.scores, kind="stable")[:500])
        counts = count_scores(scores[scored.is_wanted], scored.motifs[scored.is_wanted] > 0)
        summary = {
            "covered": int(is_covered.sum()),
            "tested": int(scored.is_wanted.sum()),
            "composition": np.bincount(pile.bases[scored.is_wanted], minlength=4).tolist(),
        }
        return summary, {
            "counts": compress(counts.tobytes()),
            "split_entries": np.flatnonzero(is_split).astype(np.int32),
            "splits": scored.splits[is_split],
            "peak_scores": peaks.scores.astype(np.float32),
            "peak_fits": peaks.log_likelihoods.astype(np.float32),
            "peak_contexts": pile.bases[peaks.entries[:, None] + AROUND],
        }

    def write(
        self,
        task: tuple[ScanWindow, Shard],
        q_values: QValues,
        tested: int,
        is_full: bool,
    ) -> Packed:
        """The second pass: the window's rows, and its part of the report's chart.

        Unless the table `is_full`, positions that are no peak and have a low score are left out.
        """
        scored = self._score(*task)
        pile, reported = scored.pile, self._report(scored, q_values)
        status, sizes = np.zeros(len(pile.bases), np.uint8), np.full((4, len(pile.bases)), np.nan)
        status[reported.entries], sizes[:, reported.entries] = reported.status, reported.sizes

        def columns(entries: Integers) -> list[Column]:
            return self._columns(scored, entries, q_values, status[entries], sizes[:, entries])

        entries = np.flatnonzero(scored.is_wanted)
        entries = entries[pile.keys(entries).argsort(kind="stable")]
        scores = scored.scores[entries]
        merits = scores + 2 * HIGHEST_SCORE * (status[entries] == Status.PEAK)
        bars = min(-(-1200 * len(entries) // max(tested, 1)), len(entries))
        bounds = pairwise(np.arange(bars + 1) * len(entries) // max(bars, 1))
        highest = entries[[start + merits[start:end].argmax() for start, end in bounds]]
        kept = entries if is_full else entries[(scores >= LEAST_SCORE) | (status[entries] > 0)]

        peaks = columns(reported.entries)
        contig, _, strand = peaks[:3]
        ends = np.sort([pile.points[reported.first], pile.points[reported.last]], axis=0)
        starts = ends[0].copy()
        ends += (
            self.evidence.genome.locate(pile.points[reported.entries])[1]
            - pile.points[reported.entries]
        )
        start, end = Numbers(ends[0]), Numbers(ends[1] + 1)
        motifs = scored.motifs[reported.entries]
        peaks += [
            *(start, end),
            Words([*(self.side_names or ("sample", "control")), "."], reported.sides),
            Words([".", *map(str, self.motifs)], motifs),
        ]
        scores = scored.scores[reported.entries]
        bed = [contig, start, end, Words([*map(str, Status)], reported.status)]
        bed += [Numbers.rounded(scores * (1000 / HIGHEST_SCORE), 0), strand]
        lines = format_rows(len(scores), bed).splitlines(keepends=True)
        order = starts.argsort(kind="stable")
        text = format_rows(len(scores), peaks)
        rows = text.splitlines(keepends=True)
        is_peak = reported.status == Status.PEAK
        is_loose = is_peak & (motifs == 0)
        summary = {
            "peaks": int(is_peak.sum()),
            "variants": int((reported.status == Status.VARIANT).sum()),
            "control_peaks": int(
                ((reported.status == Status.CONTROL) | (reported.sides == 1)).sum()
            ),
            "peak_bases": np.bincount(pile.bases[reported.entries[is_loose]], minlength=4).tolist(),
            "motif_sums": [
                [
                    int(np.sum(scored.is_wanted & (scored.motifs == number))),
                    *np.nansum(reported.sizes[1:, is_peak & (motifs == number)], 1, float).tolist(),
                    int(np.sum(is_peak & (motifs == number) & np.isnan(reported.sizes[1]))),
                ]
                for number in range(1, len(self.motifs) + 1)
            ],
            "bars": [
                [*row.values()][:3] + [row["score"], row["q_value"]]
                for row in records(format_rows(bars, columns(highest)))
            ],
        }
        return summary, {
            "rows": compress(format_rows(len(kept), columns(kept))),
            "peaks": compress(text),
            "best": b"".join(rows[n] for n in np.lexsort([-scores, ~is_peak])[:BEST_PEAKS]),
            "bed": b"".join(lines[n] for n in order if reported.status[n] != Status.CONTROL),
        }

    def _score(self, window: ScanWindow, counted: Shard | None) -> _Tested:
        """The costly test for splits is made once, and kept in the shard of the first pass."""
        pile = self.evidence.pile_up(window)
        found = self.model.calibration.differences(pile.moments)
        if counted:
            splits = np.full((len(pile.sides), len(pile.bases)), UNTESTED, np.float32)
            splits.flat[counted.array("split_entries", np.int32)] = counted.array(
                "splits", np.float32
            )
        else:
            splits = self.model.splits(pile.moments, found, pile.gather)
        is_tested = (pile.moments.depth > 0) & (pile.bases < 4)
        motifs = np.zeros(len(pile.bases), np.int64)
        for number, motif in reversed([*enumerate(self.motifs, 1)]):
            motifs[motif.find(pile.bases)] = number
        # In DNA, G and T are seldom modified.
        is_usual = is_any_of(pile.bases, "AC") & (pile.chemistry.molecule == "dna")
        priors = Priors.of(is_tested, is_usual, np.array([-1, *self.motifs.values()])[motifs])
        peaks, scores = self.model.test(pile.moments, found, splits, priors)
        is_wanted = is_tested & pile.is_inside & self.regions.holds(pile.points)
        peaks = peaks.where(is_wanted[peaks.entries])
        return _Tested(pile, found, splits, peaks, scores, motifs, priors.log_odds, is_wanted)

    def _report(self, scored: _Tested, q_values: QValues) -> _Reported:
        """The significant peaks, and any weaker ones at which the basecalls show a variant."""
        pile, peaks = scored.pile, scored.peaks
        variants = self._variants(pile, peaks.entries)
        is_kept = q_values.are_significant(peaks.scores, scored.motifs[peaks.entries] > 0)
        is_kept |= (variants >= 0) & (peaks.scores >= LEAST_SCORE - 0.5)
        peaks, variants = peaks.where(is_kept), variants[is_kept]
        is_moved = (variants >= 0) & scored.is_wanted[variants]
        entries = np.where(is_moved, variants, peaks.entries)
        order = np.unique(pile.keys(entries), return_index=True)[1]
        peaks, entries, is_variant = peaks.where(order), entries[order], variants[order] >= 0

        odds = peaks.sample_log_odds
        sides = np.where(is_variant | (abs(odds) < 2), 2, odds < 0)
        is_control = (odds < 0) & (not self.side_names)
        status = np.where(
            is_variant, Status.VARIANT, np.where(is_control, Status.CONTROL, Status.PEAK)
        )
        first, last = (
            np.where(is_variant, entries, end) for end in peaks.ranges(scored.log_priors)
        )

        sizes = np.full((4, len(entries)), np.nan, np.float32)
        shifts = scored.found.values[:MISFIT, entries[:, None] + self.evidence.footprint.offsets]
        variances = self.model.calibration.read_variances[:MISFIT, None, None]
        sizes[0] = np.sqrt((shifts**2 / variances).sum(axis=(0, 2)))
        for side, averages in enumerate(pile.moments.sides):
            is_deep = averages.reads[entries] >= LEAST_READS / 2
            own = np.flatnonzero(is_deep & ~is_variant & ((odds < 0) == side))
            if len(own := own[entries[own].argsort()]):
                reads = pile.gather(entries[own], self.model.split.offsets)
                sizes[1:, own] = self.model.split.fractions(*reads[:: -1 if side else 1])
        return _Reported(entries, status.astype(np.uint8), first, last, sides, sizes)

    def _variants(self, pile: ScanPileup, entries: Integers) -> Integers:
        """For each peak, the nearest entry at which one side alone has another allele, or -1."""
        offsets = np.array(sorted(range(-REACH, REACH + 1), key=abs))
        near = entries[:, None] + offsets
        differs = np.logical_xor.reduce(
            [_has_other_allele(pile, side, near) for side in pile.sides]
        )
        return np.where(differs.any(axis=1), entries + offsets[differs.argmax(axis=1)], -1)

    def _columns(
        self,
        scored: _Tested,
        entries: Integers,
        q_values: QValues,
        status: Codes,
        sizes: np.ndarray,
    ) -> list[Column]:
        pile, scores, genome = scored.pile, scored.scores[entries], self.evidence.genome
        sample, control = pile.moments.sample, pile.moments.control
        effects = scored.found.values[:, entries]
        effects[LEVEL] *= pile.level_sds(entries)
        effects[:ERRORS, ~pile.moments.is_seen[entries]] = np.nan
        effects[ERRORS] = sample.miscalled[entries] - (control.miscalled[entries] if control else 0)
        contigs, positions = genome.locate(pile.points[entries])
        first, last = (contigs.min(), contigs.max()) if len(contigs) else (0, 0)
        return [
            Words(genome.contigs[first : last + 1], contigs - first),
            Numbers(positions),
            Words("+-", pile.is_reverse[entries].view(np.uint8)),
            Numbers(sample.reads[entries].astype(np.int64)),
            Numbers(control.reads[entries].astype(np.int64) if control else 0 * entries),
            Numbers.rounded(scores, 2),
            Words(*q_values.spelled(scores, scored.motifs[entries] > 0)),
            *(Numbers.rounded(effect, 2) for effect in effects),
            Words(BASES, pile.bases[entries]),
            Words([*map(str, Status)], status),
            *(Numbers.rounded(size, 2) for size in sizes),
        ]


def _has_other_allele(
    pile: ScanPileup, stacks: Sequence[Stack], entries: Integers
) -> NDArray[np.bool_]:
    """Whether the basecalls at each entry agree on a substitution, a deletion or an insertion.

    A modification is miscalled in several ways, and mostly on its own strand, so the reads of both
    strands are counted together.
    """

    def counts(at: Integers) -> Integers:
        opposite = pile.steps.searchsorted(~pile.steps[at]).clip(1, len(pile.steps) - 1)
        is_covered = pile.steps[opposite] == ~pile.steps[at]
        own, other, beside = (
            np.sum([s.alleles[e] for s in stacks], axis=0) for e in (at, opposite, opposite - 1)
        )
        other[..., :4], other[..., 5] = other[..., 3::-1].copy(), beside[..., 5]
        return own + other * is_covered[..., None]

    here, bases = counts(entries), pile.bases[entries]
    others = here[..., :6] * (np.arange(6) != bases[..., None])
    allele, agreeing, reads = others.argmax(axis=-1), others.max(axis=-1), here[..., 6]
    miscalled = others.sum(axis=-1) - agreeing
    if pile.chemistry.molecule == "rna":
        # With one strand, only a clean allele will do; and pseudouridine is cleanly called as C.
        is_pseudouridine = (bases == BASES.index("T")) & (allele == BASES.index("C"))
        agreeing, miscalled = agreeing * ~is_pseudouridine, 0 * miscalled
    else:
        # Basecallers delete far more often than they substitute, so an indel must stand alone.
        miscalled *= allele < 4
    return is_variant(agreeing, miscalled, reads) & (agreeing >= 3 + (allele >= 4)) & (bases < 4)


def records(text: bytes) -> list[dict[str, str]]:
    """Rows of the table of peaks or of positions, by the names of their columns."""
    rows = text.decode().split("\n")[:-1]
    return [dict(zip(PEAK_COLUMNS, row.split("\t"), strict=False)) for row in rows]
