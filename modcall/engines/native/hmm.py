"""The steps that the HMM takes for one read.

The read is put into pore order, which is 3' to 5' for RNA. Its states are listed, the coarse pass
finds its scale, and the fine pass scores its sites. Results are turned back to run 5' to 3'.

Numba checks the type of every field of every argument on each call from Python, which costs more
than the work does on a short read. So each step is one kernel, which calls the others.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from modcall.chemistry.bases import Codes
from modcall.engines.native import residuals
from modcall.engines.native import states as rows
from modcall.engines.native.coarse import Coarse, Guide, align_coarsely
from modcall.engines.native.context import Context
from modcall.engines.native.effects import add_effects, flatten_effects, span_of_effects
from modcall.engines.native.events import Trace, plain, running_sums, sample_noise
from modcall.engines.native.forward_backward import TileFit, fit_tiles, list_tiles
from modcall.engines.native.model import Drift, Emission, Segmentation, SignalModel, Variants
from modcall.engines.native.ratios import CalledBases, compare_basecalls, to_evidence
from modcall.engines.native.residuals import state_statistics
from modcall.engines.native.scaling import ALIGNED, DRIFT, ReadScale, adjust
from modcall.engines.native.sites import REACH, Scores, score_sites
from modcall.engines.native.states import Lookup, States, build_states, decode_keys, flatten
from modcall.engines.results import KmerStatistics, SignalAlignment, SiteEvidence
from modcall.errors import ReadSkipped
from modcall.kernels import Indices, Integers, Singles, kernel, lean_kernel
from modcall.reads.read import Candidates, Read
from modcall.tables.table import EFFECT_REACH, KmerTable

SHORTEST_ALIGNMENT = 40


@dataclass(frozen=True)
class CoarseAlignment:
    """A read after the coarse pass, for an engine to score. Its fields are private to engines."""

    read: Read
    basecall: CalledBases
    sites: Integers
    wanted: NDArray[np.bool_]
    level_offsets: Singles | None
    coarse: Coarse


class _Problem(NamedTuple):
    """All that the fine pass needs; `_fit` adjusts `expected` to the read."""

    aligned: CoarseAlignment
    trace: Trace
    expected: Singles
    states: States
    odds: Singles


class Hmm:
    """The HMM of one table and one signal model. `NativeEngine` documents the public methods."""

    def __init__(self, table: KmerTable, model: SignalModel) -> None:
        self.table = table
        self.model = model
        self._letters = table.letters
        self._lookup = flatten(table, self.model)
        self._context = Context(model.context, table.chemistry)
        self._typical_variance = float(table.canonical.spread.mean()) ** 2
        self._is_rna = table.chemistry.molecule == "rna"
        self._order = slice(None, None, -1 if self._is_rna else 1)
        self._effects = flatten_effects(table) if table.effects else None
        k, centre, margin = table.k, table.chemistry.centre, int(model.tracking.margin)
        self._offset = EFFECT_REACH + (k - 2 - centre if self._is_rna else centre)
        self._margins, self._reach = (margin, margin), max(REACH, margin)
        if self._effects:
            first, last = (end - self._offset for end in span_of_effects(self._effects[0]))
            self._margins = max(margin, 2 - k - first), max(margin, last + 1)
            self._reach = 3 * EFFECT_REACH

    def score(self, read: Read, candidates: Candidates) -> SiteEvidence:
        problem = self._begin(read, candidates, None)
        return self._weigh(problem, *self._fit(problem))

    def align(self, read: Read, candidates: Candidates) -> SignalAlignment:
        problem = self._begin(read, candidates, None)
        return self._export(problem, self._fit(problem, everywhere=True, is_scored=False)[0])

    def align_coarsely(
        self, read: Read, candidates: Candidates, odds: Singles | None, offsets: Singles | None
    ) -> CoarseAlignment:
        return self._begin(read, candidates, odds, level_offsets=offsets).aligned

    def realign(
        self, aligned: CoarseAlignment, candidates: Candidates, odds: Singles
    ) -> CoarseAlignment:
        return self._begin(aligned.read, candidates, odds, aligned.coarse.calibration.scale).aligned

    def rescore(self, aligned: CoarseAlignment, odds: Singles | None = None) -> SiteEvidence:
        problem = self._resume(aligned, odds)
        return self._weigh(problem, *self._fit(problem))

    def observe(
        self, aligned: CoarseAlignment, odds: Singles, everywhere: bool = False
    ) -> tuple[SiteEvidence, KmerStatistics, SignalAlignment | None]:
        problem = self._resume(aligned, odds)
        fit, scores = self._fit(problem, everywhere)
        evidence = self._weigh(problem, fit, scores)
        alleles = self._lookup.alleles[aligned.basecall.reference[aligned.sites] & 3]
        weights = np.ones_like(problem.odds)
        weights[:, 4:] = np.exp(evidence.llr[self._order])
        weights = np.take_along_axis(weights * problem.odds, alleles, axis=1)
        weights[np.arange(alleles.shape[1]) >= problem.states.radix[aligned.sites, None]] = 0
        posterior = np.nan_to_num(weights / weights.sum(axis=1, keepdims=True))
        posterior[np.isnan(evidence.llr[self._order, :1]).any(axis=1)] = 0
        kmer, state, values = state_statistics(
            problem.states, fit.states, aligned.coarse.kmers, aligned.sites, posterior
        )
        first_base = len(problem.states.first) - 2 - kmer if self._is_rna else kmer
        row = decode_keys(problem.states.keys[state], self.table, self._lookup)
        alignment = self._export(problem, fit) if everywhere else None
        return evidence, KmerStatistics(first_base, row, *values), alignment

    def _begin(
        self,
        read: Read,
        candidates: Candidates,
        odds: Singles | None,
        scale: float = 0.0,
        level_offsets: Singles | None = None,
    ) -> _Problem:
        if len(read.bases) < SHORTEST_ALIGNMENT:
            raise ReadSkipped("alignment too short")
        if len(read.signal.raw) < 2 * len(read.bases):
            raise ReadSkipped("signal too short for its basecall")
        order = self._order
        basecall = CalledBases(
            plain(read.bases[order], np.uint8),
            plain(read.basecall[order], np.uint8),
            np.array(read.basecall_index[order], np.int32),
        )
        sites = np.array(candidates.index[order], np.int64)
        wanted = plain(candidates.wanted[order], bool)
        if self._is_rna:
            _count_from_end(sites, basecall)
        raw = plain(read.signal.raw, np.int16)
        trace, model = running_sums(raw), self.model.tracking
        expected, states, odds = self._expect(read, basecall.reference, sites, odds, level_offsets)
        kmers, guide = len(states.first) - 1, self._guide(read, raw, basecall, scale)
        coarse = align_coarsely(trace, expected, kmers, self._typical_variance, guide, model)
        aligned = CoarseAlignment(read, basecall, sites, wanted, level_offsets, coarse)
        return _Problem(aligned, trace, expected, states, odds)

    def _resume(self, aligned: CoarseAlignment, odds: Singles | None) -> _Problem:
        bases, sites = aligned.basecall.reference, aligned.sites
        expected, states, odds = self._expect(
            aligned.read, bases, sites, odds, aligned.level_offsets
        )
        trace = running_sums(plain(aligned.read.signal.raw, np.int16))
        return _Problem(aligned, trace, expected, states, odds)

    def _guide(
        self, read: Read, raw: NDArray[np.int16], basecall: CalledBases, scale: float
    ) -> Guide:
        chemistry, signal, called = self.table.chemistry, read.signal, len(basecall.bases)
        slowest = 1.3 * signal.sample_rate / chemistry.bases_per_second
        dwell = min(len(raw) / called, slowest)
        leader = len(raw) - int(dwell * called) if self._is_rna else 0
        first = max(max(basecall.position[:16].tolist()) - 15, 0)
        last = max(basecall.position[-16:].tolist())
        lag = max(2, round(self.model.tracking.window * dwell)) // 2
        return Guide(
            first=first / called,
            last=last / called if last > first else 1.0,
            dwell=dwell,
            noise=sample_noise(raw[leader:], lag),
            level_sd=chemistry.level_sd / float(signal.scale),
            leader=self._is_rna,
            bases=called,
            scale=scale,
        )

    def _expect(
        self,
        read: Read,
        bases: Codes,
        sites: Integers,
        odds: Singles | None,
        level_offsets: Singles | None,
    ) -> tuple[Singles, States, Singles]:
        context = self._context.predict(read.bases, read.positions, read.is_reverse)
        if odds is None:
            odds = np.empty((len(sites), self._letters), np.float32)
            odds.fill(1)
        else:
            odds = plain(odds[self._order], np.float32)
        expected, states = build_states(bases, sites, odds, self._lookup, context, self._is_rna)
        if level_offsets is not None:
            expected[rows.LEVEL, : len(context)] += level_offsets[self._order]
        return expected, states, odds

    def _fit(
        self, problem: _Problem, everywhere: bool = False, is_scored: bool = True
    ) -> tuple[TileFit, Scores]:
        aligned, trace, expected, states, _ = problem
        coarse, model = aligned.coarse, self.model
        sites = aligned.sites if is_scored else aligned.sites[:0]
        return _fine_pass(
            trace, coarse.starts, coarse.kmers, coarse.calibration, expected, states, sites,
            aligned.wanted, everywhere, bool(self._effects), self._margins, self._reach,
            self._letters, self._typical_variance, model.segmentation, model.emission, model.drift,
        )  # fmt: skip

    def _weigh(self, problem: _Problem, fit: TileFit, scores: Scores) -> SiteEvidence:
        aligned, trace, expected, states, _ = problem
        coarse, sites, basecall = aligned.coarse, aligned.sites, aligned.basecall
        model, lookup = self.model, self._lookup
        if self._effects:
            z = self._measure(problem, fit)[:3] / self._residual_sds(problem)
            known = basecall.reference, sites, states, lookup.alleles, self._effects
            add_effects(z, self._offset, *known, scores)
        llr, variant, basecall_llr = _evidence(
            basecall, trace, coarse.starts, coarse.kmers, coarse.calibration, expected, lookup,
            states, fit.states, sites, scores, model.segmentation, model.emission, model.drift,
            model.variants,
        )  # fmt: skip
        return SiteEvidence(llr[self._order], variant[self._order], basecall_llr[self._order])

    def _measure(self, problem: _Problem, fit: TileFit) -> Singles:
        coarse, model, chemistry = problem.aligned.coarse, self.model, self.table.chemistry
        offsets = model.residuals.noise_offset, model.residuals.dwell_offset
        levels = float(chemistry.level_mean), float(chemistry.level_sd)
        return residuals.measure_read(
            problem.trace, coarse.starts, fit.starts, coarse.kmers[ALIGNED], problem.expected,
            coarse.calibration, model.segmentation, offsets, levels,
        )  # fmt: skip

    def _residual_sds(self, problem: _Problem) -> Singles:
        sds = np.empty((3, problem.expected.shape[1]), np.float32)
        sds[0] = 1.5 * np.sqrt(problem.expected[rows.VARIANCE])
        sds[1], sds[2] = self.model.residuals.noise_sd, self.model.residuals.dwell_sd
        return sds

    def _export(self, problem: _Problem, fit: TileFit) -> SignalAlignment:
        read, coarse = problem.aligned.read, problem.aligned.coarse
        np.maximum.accumulate(fit.starts, out=fit.starts)
        kmers, order, calibration = len(problem.states.first) - 1, self._order, coarse.calibration
        measured, expected = self._measure(problem, fit)[:, :kmers], problem.expected[:, :kmers]
        scale, drift = np.float32(calibration.scale), coarse.kmers[DRIFT, :kmers]
        is_unknown = expected[rows.VARIANCE] > rows.UNKNOWN_VARIANCE / 16
        unseen = np.where(measured[residuals.SIZE] > 0, np.float32(0), np.float32(np.nan))
        unknown = np.where(is_unknown, np.float32(np.nan), np.float32(0))
        baseline = drift * scale + np.float32(calibration.shift)
        start = fit.starts[:kmers] + np.int64(read.signal.start)
        return SignalAlignment(
            read,
            self.table.chemistry,
            start=start[order],
            end=(start + measured[residuals.SIZE].astype(np.int64))[order],
            mean=((measured[residuals.MEAN] - baseline) / scale + unseen)[order],
            sd=(measured[residuals.SD] / scale + unseen)[order],
            model_mean=(expected[rows.LEVEL] - drift + unknown)[order],
            model_sd=np.sqrt(expected[rows.VARIANCE] + unknown)[order],
            residuals=(measured[:3] + (unseen + unknown))[:, order],
            residual_sds=self._residual_sds(problem)[:, :kmers][:, order],
            baseline=(baseline + np.float32(problem.trace.centre))[order],
            scale=float(scale),
            score=coarse.score,
        )


@kernel
def _fine_pass(
    trace: Trace,
    starts: Indices,
    coarse: Singles,
    read: ReadScale,
    expected: Singles,
    states: States,
    sites: Integers,
    wanted: NDArray[np.bool_],
    everywhere: bool,
    needs_starts: bool,
    margins: tuple[int, int],
    reach: int,
    letters: int,
    typical_variance: float,
    segmentation: Segmentation,
    emission: Emission,
    drift: Drift,
) -> tuple[TileFit, Scores]:
    """Run forward-backward around the wanted sites, or `everywhere`, and score their alleles."""
    adjust(expected, coarse, read)
    first, centres, is_tiled = states.first, sites, wanted
    if everywhere:  # One site whose margins span the read stands for all of it.
        centres, is_tiled, reach = np.zeros(1, np.int64), np.full(1, True), len(first)
        margins = reach, reach
    k = len(states.radix) - len(first) + 2
    tiles = list_tiles(centres, is_tiled, coarse[ALIGNED], starts, first, k, margins, reach)
    fine_starts = starts[: len(starts) * (everywhere or needs_starts)].copy()
    fit = TileFit(np.zeros((len(states.values), 4), np.float32), fine_starts)
    fit_tiles(trace, starts, tiles, states, expected, read, segmentation, emission, fit)
    unit = read.variance_scale * typical_variance
    return fit, score_sites(
        states, fit.states, coarse, expected, sites, wanted, letters, unit, drift
    )


@kernel
def _evidence(
    basecall: CalledBases,
    trace: Trace,
    starts: Indices,
    coarse: Singles,
    read: ReadScale,
    expected: Singles,
    lookup: Lookup,
    states: States,
    fits: Singles,
    sites: Integers,
    scores: Scores,
    segmentation: Segmentation,
    emission: Emission,
    drift: Drift,
    variants: Variants,
) -> SiteEvidence:
    """Weigh the alleles' scores against the read's own basecall. The rows are in pore order."""
    alternatives = compare_basecalls(
        basecall, trace, starts, coarse, expected, lookup, states, fits, sites, scores, read,
        segmentation, emission, variants,
    )  # fmt: skip
    return to_evidence(
        basecall, sites, states.radix, lookup.alleles, scores, alternatives, drift, variants
    )


@lean_kernel
def _count_from_end(sites: Integers, basecall: CalledBases) -> None:
    """Renumber the sites and the basecall's positions from the 3' end, in place."""
    for n in range(len(sites)):
        sites[n] = len(basecall.reference) - 1 - sites[n]
    position = basecall.position
    for i in range(len(position)):
        position[i] = len(basecall.bases) - 1 - position[i] if position[i] >= 0 else -1
