"""Regrouping a run's evidence by site, a window of the reference at a time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from modcall.calling.control import CONTROL
from modcall.calling.decoys import ByBase
from modcall.calling.evidence import EVIDENCE
from modcall.calling.plan import SCORED, Plan, bases_of
from modcall.engines.results import DELETION, OTHER_BASE
from modcall.kernels import Integers, Singles
from modcall.model.contexts import CONTEXTS
from modcall.model.sites import ABOUT, Reads, Sites
from modcall.model.variants import is_variant
from modcall.pipeline.shards import Shard
from modcall.pipeline.windows import Gathered, Window, gather, group_bounds, plan_windows

_WINDOW_ROWS, _MOST_WINDOW_ROWS = 100_000, 1_000_000
_ROWS_PER_SHARD = 2000  # for which it is worth opening one

KeyFilter = Callable[[Integers], NDArray[np.bool_]]


@dataclass(frozen=True)
class Evidence:
    """All that the model is fitted to."""

    plan: Plan
    sample: Sequence[Shard]
    control: Sequence[Shard]
    decoys: ByBase
    others: Callable[[Integers], tuple[Integers, Singles]] | None = None
    """In place of a control: the keys and ratios of other samples' read-sites at some sites."""

    @cached_property
    def windows(self) -> list[Window]:
        """Small windows are quickest, unless coverage is so deep that each opens many shards."""
        shards = [*self.sample, *self.control]
        windows = plan_windows(shards, _MOST_WINDOW_ROWS)
        rows = _ROWS_PER_SHARD * sum(len(one.shards) for one in windows) // max(len(windows), 1)
        if rows < _MOST_WINDOW_ROWS:
            windows = plan_windows(shards, max(rows, _WINDOW_ROWS))
        return [one for one in windows if one.shards and one.shards[0] < len(self.sample)]


class Pileup:
    """The sample's read-sites in one window, site after site."""

    def __init__(
        self, evidence: Evidence, window: Window, is_kept: KeyFilter | None = None
    ) -> None:
        self._evidence, self._window, self._is_kept = evidence, window, is_kept
        plan, first_control = evidence.plan, len(evidence.sample)
        self.gathered = gather(
            window._replace(shards=[n for n in window.shards if n < first_control]),
            evidence.sample,
            is_kept,
        )
        self.rows = _take(self.gathered, evidence.sample, EVIDENCE, plan.dtype)
        bounds = group_bounds(self.gathered.keys) if len(self.rows) else np.zeros(1, np.int32)
        self.keys, self.firsts = self.gathered.keys[bounds[:-1]], self.rows.take(bounds[:-1])
        self.site = np.arange(len(self.keys)).repeat(np.diff(bounds))
        self.bases = bases_of(self.firsts)
        self.by_status = np.bincount(
            4 * self.site + self.rows["status"], minlength=4 * len(self.keys)
        ).reshape(-1, 4)
        """For each site, its number of reads with each status."""
        self.is_scored = self.rows["status"] == SCORED

    @cached_property
    def is_variant(self) -> NDArray[np.bool_]:
        lost = self.by_status[:, OTHER_BASE] + self.by_status[:, DELETION]
        miscalled = np.bincount(
            self.site, (self.rows["ordinal"] < 0) & self.is_scored, len(self.keys)
        )
        return is_variant(lost, miscalled, lost + self.by_status[:, SCORED])

    def by_base(self) -> Iterator[tuple[int, Integers, Integers, Sites]]:
        """Each base, and its sites that the model is to weigh: their numbers, their rows, and all
        that the model needs."""
        plan, depth = self._evidence.plan, self.by_status[:, SCORED]
        control_keys, control = self._control()
        for base, count in plan.bases.items():
            is_own = (self.bases == base) & (depth > 0) & ~self.is_variant
            numbers, rows = (
                np.flatnonzero(is_own),
                np.flatnonzero(is_own[self.site] & self.is_scored),
            )
            if not len(numbers):
                continue
            about = np.empty(len(numbers), ABOUT)
            about["key"] = keys = self.keys[numbers]
            about["contig"], about["motif"] = (
                plan.coordinates.locate(keys)[0],
                self.firsts["motif"][numbers],
            )
            about["context"] = context = self.firsts["context"][numbers] % np.uint16(CONTEXTS)
            about["separation"] = self._evidence.decoys[base].separations[context]
            sample = Reads(self.rows["llr"][rows, :count], depth[numbers])
            yield (
                base,
                numbers,
                rows,
                Sites(about, sample, Reads.at(keys, control_keys, control[:, :count])),
            )

    def _control(self) -> tuple[Integers, NDArray[np.float32]]:
        if self._evidence.others:
            return self._evidence.others(self.keys)
        plan, first = self._evidence.plan, len(self._evidence.sample)
        shards = [n - first for n in self._window.shards if n >= first]
        if not shards:
            return np.zeros(0, np.int64), np.zeros(0, plan.control_dtype)["llr"]
        gathered = gather(
            self._window._replace(shards=shards), self._evidence.control, self._is_kept
        )
        return gathered.keys, _take(gathered, self._evidence.control, CONTROL, plan.control_dtype)[
            "llr"
        ]


def _take(gathered: Gathered, shards: Sequence[Shard], name: str, dtype: np.dtype) -> NDArray[Any]:
    """Rows are copied much faster as plain bytes than field by field."""
    return gathered.take(shards, name, f"V{dtype.itemsize}").view(dtype)
