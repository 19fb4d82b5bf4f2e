"""Running the HMM on a read: into pore order, through the kernels, and back to 5' to 3'."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from modcall.chemistry.bases import Codes
from modcall.engines.native import features
from modcall.engines.native import states as rows
from modcall.engines.native.coarse import Coarse, Guide, align_coarsely
from modcall.engines.native.context import Context
from modcall.engines.native.effects import add_effects, flatten_effects, span_of_effects
from modcall.engines.native.events import Trace, running_sums, sample_noise
from modcall.engines.native.forward_backward import Fit, fit_tiles
from modcall.engines.native.model import SignalModel
from modcall.engines.native.ratios import to_evidence
from modcall.engines.native.scaling import ALIGNED, DRIFT, adjust
from modcall.engines.native.sites import REACH, score_sites
from modcall.engines.native.states import (
    States,
    decode_keys,
    expect_unmodified,
    flatten,
    list_states,
)
from modcall.engines.native.statistics import state_statistics
from modcall.engines.native.tiles import list_tiles
from modcall.engines.native.variants import Basecall, compare_basecalls
from modcall.engines.results import KmerStatistics, SignalAlignment, SiteEvidence
from modcall.errors import ReadSkipped
from modcall.kernels import Integers, Singles, hot_kernel
from modcall.reads.read import Candidates, Read
from modcall.tables.table import EFFECT_REACH, KmerTable

SHORTEST_ALIGNMENT = 40

Control = Callable[[Read], Singles]
"""What unmodified reads showed at each k-mer of a read, 5' to 3': rows of the table's error in
level, log noise and log dwell, and a row of the share of that error which is thereby known."""


@dataclass(frozen=True)
class CoarseAlignment:
    """A read after the banded pass, to be given back to an engine. Its fields are private."""

    read: Read
    basecall: Basecall
    sites: Integers
    wanted: NDArray[np.bool_]
    control: Singles | None
    coarse: Coarse


class _Problem(NamedTuple):
    """All that the fine pass needs; `expected` is adjusted to the read."""

    aligned: CoarseAlignment
    trace: Trace
    expected: Singles
    states: States
    odds: Singles


class Hmm:
    """A table with one signal model. `NativeEngine` describes the methods."""

    def __init__(self, table: KmerTable, model: SignalModel, control: Control | None) -> None:
        self.table = table
        self.model = model
        self._control, self._letters = control, table.letters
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
        return self._score(problem, self._fit(problem))

    def align(self, read: Read, candidates: Candidates) -> SignalAlignment:
        problem = self._begin(read, candidates, None)
        return self._export(problem, self._fit(problem, everywhere=True))

    def align_coarsely(
        self, read: Read, candidates: Candidates, odds: Singles | None = None
    ) -> CoarseAlignment:
        return self._begin(read, candidates, odds).aligned

    def realign(
        self, aligned: CoarseAlignment, candidates: Candidates, odds: Singles
    ) -> CoarseAlignment:
        return self._begin(aligned.read, candidates, odds, aligned.coarse.calibration.scale).aligned

    def rescore(self, aligned: CoarseAlignment, odds: Singles | None = None) -> SiteEvidence:
        problem = self._resume(aligned, odds)
        return self._score(problem, self._fit(problem))

    def observe(
        self, aligned: CoarseAlignment, odds: Singles, everywhere: bool = False
    ) -> tuple[SiteEvidence, KmerStatistics, SignalAlignment | None]:
        problem = self._resume(aligned, odds)
        fit = self._fit(problem, everywhere)
        evidence = self._score(problem, fit)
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
        self, read: Read, candidates: Candidates, odds: Singles | None, scale: float = 0.0
    ) -> _Problem:
        if len(read.bases) < SHORTEST_ALIGNMENT:
            raise ReadSkipped("alignment too short")
        if len(read.signal.raw) < 2 * len(read.bases):
            raise ReadSkipped("signal too short for its basecall")
        order = self._order
        basecall = Basecall(
            _plain(read.bases[order], np.uint8),
            _plain(read.basecall[order], np.uint8),
            np.array(read.basecall_index[order], np.int32),
        )
        sites = np.array(candidates.index[order], np.int64)
        wanted = _plain(candidates.wanted[order], bool)
        if self._is_rna:
            _count_from_end(sites, basecall)
        control = self._control(read)[:, order] if self._control else None
        raw = _plain(read.signal.raw, np.int16)
        trace, model = running_sums(raw), self.model.tracking
        expected, states, odds = self._expect(read, basecall.reference, sites, odds, control)
        kmers, guide = len(states.first) - 1, self._guide(read, raw, basecall, scale)
        coarse = align_coarsely(trace, expected, kmers, self._typical_variance, guide, model)
        aligned = CoarseAlignment(read, basecall, sites, wanted, control, coarse)
        adjust(expected, coarse.kmers, coarse.calibration)
        return _Problem(aligned, trace, expected, states, odds)

    def _resume(self, aligned: CoarseAlignment, odds: Singles | None) -> _Problem:
        bases, sites = aligned.basecall.reference, aligned.sites
        expected, states, odds = self._expect(aligned.read, bases, sites, odds, aligned.control)
        trace = running_sums(_plain(aligned.read.signal.raw, np.int16))
        adjust(expected, aligned.coarse.kmers, aligned.coarse.calibration)
        return _Problem(aligned, trace, expected, states, odds)

    def _guide(self, read: Read, raw: NDArray[np.int16], basecall: Basecall, scale: float) -> Guide:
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
        control: Singles | None,
    ) -> tuple[Singles, States, Singles]:
        context = self._context.predict(read.bases, read.positions, read.is_reverse)
        expected = expect_unmodified(bases, self._lookup, _plain(context[self._order], np.float32))
        if control is not None:
            known = expected[:, : control.shape[1]]
            known[[rows.LEVEL, rows.NOISE, rows.DWELL]] += control[:3]
            known[rows.VARIANCE] *= 1 - self.model.residuals.shared_level * control[3]
        if odds is None:
            odds = np.empty((len(sites), self._letters), np.float32)
            odds.fill(1)
        else:
            odds = _plain(odds[self._order], np.float32)
        return expected, list_states(bases, sites, odds, self._lookup, expected), odds

    def _fit(self, problem: _Problem, everywhere: bool = False) -> Fit:
        aligned, trace, expected, states, _ = problem
        coarse, sites, wanted, model = aligned.coarse, aligned.sites, aligned.wanted, self.model
        margins, reach = self._margins, self._reach
        if everywhere:
            sites, wanted, reach = np.zeros(1, np.int64), np.ones(1, bool), len(states.first)
            margins = reach, reach
        starts = coarse.starts[: None if everywhere or self._effects else 0].copy()
        fit = Fit(np.zeros((len(states.values), 4), np.float32), starts)
        tiles = list_tiles(
            sites, wanted, coarse.kmers[ALIGNED], coarse.starts, states.first, self.table.k,
            margins, reach,
        )  # fmt: skip
        fit_tiles(
            trace, coarse.starts, tiles, states, expected, coarse.calibration,
            model.segmentation, model.emission, fit,
        )  # fmt: skip
        return fit

    def _score(self, problem: _Problem, fit: Fit) -> SiteEvidence:
        aligned, trace, expected, states, _ = problem
        coarse, sites, basecall = aligned.coarse, aligned.sites, aligned.basecall
        model, lookup, k = self.model, self._lookup, self.table.k
        unit = coarse.calibration.variance_scale * self._typical_variance
        scores = score_sites(
            states, fit.states, coarse.kmers, expected, sites, aligned.wanted, self._letters, unit,
            model.drift,
        )  # fmt: skip
        if self._effects:
            z = self._measure(problem, fit)[:3] / self._residual_sds(problem)
            known = basecall.reference, sites, states, lookup.alleles, self._effects
            add_effects(z, self._offset, *known, scores)
        alternatives = compare_basecalls(
            basecall, trace, coarse.starts, coarse.kmers, expected, lookup, states,
            fit.states, sites, scores, coarse.calibration, model,
        )  # fmt: skip
        evidence = to_evidence(
            basecall, sites, states.radix, lookup.alleles, scores, alternatives, model.drift,
            model.variants,
        )  # fmt: skip
        error = evidence.table_error
        error.fill(model.residuals.shared_level)
        if aligned.control is not None:
            known = aligned.control[3].take(sites - k // 2, mode="clip")
            error[:] = error * (1 - known) / (1 - error * known)
        columns: tuple[Any, ...] = evidence
        return SiteEvidence(*[column[::-1] for column in columns]) if self._is_rna else evidence

    def _measure(self, problem: _Problem, fit: Fit) -> Singles:
        """The read's usual noise and dwell come from the coarse pass, which covers all of it."""
        coarse, model = problem.aligned.coarse, self.model
        read, is_aligned = coarse.calibration, coarse.kmers[ALIGNED]
        shared = is_aligned, problem.expected, read, model.segmentation
        usual = math.log(read.noise), math.log(read.dwell)
        for _ in range(2):
            usual = features.measure(problem.trace, coarse.starts, *shared, usual)[1]
        usual = (
            usual[0] + model.residuals.noise_offset,
            usual[1] + model.residuals.dwell_offset,
        )
        measured = features.measure(problem.trace, fit.starts, *shared, usual)[0]
        chemistry = self.table.chemistry
        features.remove_trend(measured, problem.expected, chemistry.level_mean, chemistry.level_sd)
        return measured

    def _residual_sds(self, problem: _Problem) -> Singles:
        sds = np.empty((3, problem.expected.shape[1]), np.float32)
        sds[0] = 1.5 * np.sqrt(problem.expected[rows.VARIANCE])
        sds[1], sds[2] = self.model.residuals.noise_sd, self.model.residuals.dwell_sd
        return sds

    def _export(self, problem: _Problem, fit: Fit) -> SignalAlignment:
        read, coarse = problem.aligned.read, problem.aligned.coarse
        np.maximum.accumulate(fit.starts, out=fit.starts)
        kmers, order, calibration = len(problem.states.first) - 1, self._order, coarse.calibration
        measured, expected = self._measure(problem, fit)[:, :kmers], problem.expected[:, :kmers]
        scale, drift = np.float32(calibration.scale), coarse.kmers[DRIFT, :kmers]
        is_unknown = expected[rows.VARIANCE] > rows.UNKNOWN_VARIANCE / 16
        unseen = np.where(measured[features.SIZE] > 0, np.float32(0), np.float32(np.nan))
        unknown = np.where(is_unknown, np.float32(np.nan), np.float32(0))
        baseline = drift * scale + np.float32(calibration.shift)
        start = fit.starts[:kmers] + np.int64(read.signal.start)
        return SignalAlignment(
            read,
            self.table.chemistry,
            start=start[order],
            end=(start + measured[features.SIZE].astype(np.int64))[order],
            mean=((measured[features.MEAN] - baseline) / scale + unseen)[order],
            sd=(measured[features.SD] / scale + unseen)[order],
            model_mean=(expected[rows.LEVEL] - drift + unknown)[order],
            model_sd=np.sqrt(expected[rows.VARIANCE] + unknown)[order],
            residuals=(measured[:3] + (unseen + unknown))[:, order],
            residual_sds=self._residual_sds(problem)[:, :kmers][:, order],
            baseline=(baseline + np.float32(problem.trace.centre))[order],
            scale=float(scale),
            score=coarse.score,
        )


@hot_kernel
def _count_from_end(sites: Integers, basecall: Basecall) -> None:
    for n in range(len(sites)):
        sites[n] = len(basecall.reference) - 1 - sites[n]
    position = basecall.position
    for i in range(len(position)):
        position[i] = len(basecall.bases) - 1 - position[i] if position[i] >= 0 else -1


def _plain(array: NDArray, dtype: type) -> NDArray:
    """Kernels are compiled anew for each kind of array, so they are given only one kind."""
    array = np.ascontiguousarray(array, dtype)
    return array if array.flags.writeable else array.copy()
