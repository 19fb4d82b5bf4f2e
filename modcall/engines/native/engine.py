"""The native engine's public interface. It picks a signal model for each read, and runs the HMM."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Self

import numpy as np

from modcall.chemistry.pores import Chemistry
from modcall.engines.native.hmm import CoarseAlignment, Hmm
from modcall.engines.native.model import SignalModel, for_events, signal_models
from modcall.engines.results import KmerStatistics, SignalAlignment, SiteEvidence
from modcall.errors import ReadSkipped
from modcall.kernels import Singles
from modcall.reads.read import Candidates, Read, Signal
from modcall.tables.table import KmerTable, parent_codes, rolling_kmers

_NO_SITES = Candidates(np.zeros(0, np.int64), np.zeros(0, bool))
_Models = Mapping[tuple[Chemistry, int], SignalModel]
_replacements: ContextVar[_Models] = ContextVar("signal models")


@contextmanager
def using_models(models: _Models) -> Iterator[None]:
    """Engines built in this block use these models in place of the bundled ones."""
    token = _replacements.set(models)
    try:
        yield
    finally:
        _replacements.reset(token)


def nearest_rate(rates: Iterable[int], read: Read) -> int:
    return min(rates, key=lambda rate: abs(rate - read.signal.sample_rate))


def warm_up(table: KmerTable, model: SignalModel) -> None:
    """Compile or load the kernels, by running them on a made-up read."""
    bases = np.random.default_rng(0).integers(0, 4, 120).astype(np.uint8)
    bases[60] = parent_codes(table.modifications)[-1]
    basecall, index = bases.copy(), np.arange(len(bases))
    basecall[60] ^= 1
    levels = table.canonical.level[rolling_kmers(bases, table.k)]
    levels = levels[::-1] if table.chemistry.molecule == "rna" else levels
    dwell = round(table.chemistry.sample_rate / table.chemistry.bases_per_second)
    raw = 5 * levels.repeat(dwell) + np.random.default_rng(0).normal(0, 8, len(levels) * dwell)
    signal = Signal(raw.astype(np.int16), 0.0, 0.2, table.chemistry.sample_rate)
    read = Read("", signal, basecall, "", False, bases, index, index.astype(np.int32))
    hmm = Hmm(table, model)
    with suppress(ReadSkipped):
        if table.modifications:
            hmm.score(read, Candidates(index[60:61], np.ones(1, bool)))
        else:
            hmm.align(read, _NO_SITES)


class NativeEngine:
    """Scores and aligns reads under one table.

    A read gets the signal model that was fitted nearest its sample rate, unless `model` is given.

    Where a method takes `odds`, they are each letter's prior odds at each candidate site. The
    site's own base must have odds of 1. Without them the prior is flat.
    """

    def __init__(self, table: KmerTable, model: SignalModel | None = None) -> None:
        self.table = table
        self._models = (
            {0: model}
            if model
            else {
                rate: _replacements.get({}).get((table.chemistry, rate), bundled)
                for rate, bundled in signal_models(table.chemistry).items()
            }
        )
        self._hmms: dict[int, Hmm] = {}

    @classmethod
    def for_events(cls, table: KmerTable) -> Self:
        """An engine whose alignments are meant for other programs, and not for scoring."""
        engine = cls(table)
        engine._models = {rate: for_events(model) for rate, model in engine._models.items()}
        return engine

    def prepare(self) -> None:
        """Flatten the table, and compile or load the kernels, once for all workers."""
        for rate, model in self._models.items():
            self._hmms[rate] = Hmm(self.table, model)
        warm_up(self.table, model)

    def score(self, read: Read, candidates: Candidates) -> SiteEvidence:
        """The log-likelihood ratios at the read's wanted sites. Raises `ReadSkipped`."""
        return self._hmm(read).score(read, candidates)

    def align(self, read: Read, candidates: Candidates = _NO_SITES) -> SignalAlignment:
        """Cut the signal into k-mers; the candidates may be modified. Raises `ReadSkipped`."""
        return self._hmm(read).align(read, candidates)

    def align_coarsely(
        self,
        read: Read,
        candidates: Candidates,
        odds: Singles | None = None,
        level_offsets: Singles | None = None,
    ) -> CoarseAlignment:
        """Run the coarse pass once, for any number of the methods below. Raises `ReadSkipped`.

        `level_offsets` are added to the expected level of each k-mer, 5' to 3', in pA. They make
        unmodified signal look modified, which is how the engine's constants are fitted.
        """
        return self._hmm(read).align_coarsely(read, candidates, odds, level_offsets)

    def realign(
        self, aligned: CoarseAlignment, candidates: Candidates, odds: Singles
    ) -> CoarseAlignment:
        """Repeat the coarse pass under this table, keeping close to the read's earlier scale."""
        return self._hmm(aligned.read).realign(aligned, candidates, odds)

    def rescore(self, aligned: CoarseAlignment, odds: Singles | None = None) -> SiteEvidence:
        """Score the sites of a read whose coarse pass is done, perhaps under another table."""
        return self._hmm(aligned.read).rescore(aligned, odds)

    def observe(
        self, aligned: CoarseAlignment, odds: Singles, everywhere: bool = False
    ) -> tuple[SiteEvidence, KmerStatistics, SignalAlignment | None]:
        """Score the wanted sites, and measure the levels of their k-mers for learning.

        If `everywhere`, the fine pass covers the whole read, and its alignment is returned too.
        """
        return self._hmm(aligned.read).observe(aligned, odds, everywhere)

    def signal_model(self, read: Read) -> SignalModel:
        return self._hmm(read).model

    def _hmm(self, read: Read) -> Hmm:
        rate = nearest_rate(self._models, read)
        if rate not in self._hmms:
            self._hmms[rate] = Hmm(self.table, self._models[rate])
        return self._hmms[rate]
