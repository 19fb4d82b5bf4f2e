"""Joining calls to truth, and explaining why if they have no sites or reads in common."""

import logging
import mmap
import tempfile
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from itertools import chain
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from modcall.errors import ModcallError
from modcall.files import writing
from modcall.formats.frames import (
    SITE_COLUMNS,
    STRAND,
    among,
    count_contigs,
    key_range,
    read_site_numbers,
    require_shared_contig,
    site_keys,
    sorted_unique,
    warn_of_contigs,
)
from modcall.formats.labels import interpret
from modcall.formats.sorting import SortedRows
from modcall.formats.strands import REACH, on_both_strands, partner_from_calls
from modcall.formats.truth import Truth
from modcall.reads.reference import examples

log = logging.getLogger(__name__)

# Truth is 1-based if moving it back a base makes it meet this many times more called sites.
_ONE_BASED_GAIN = 1.5
_ONE_BASED_MIN_SITES = 10
_ROWS_TO_SHOW_PARTNER = 100_000

_Keys = NDArray[np.int64]


def match(calls: pl.DataFrame, source: Path, truth: Truth) -> pl.DataFrame:
    """`Matcher.label` for calls that are all in memory."""
    matcher = Matcher(SortedRows([calls]), source, truth)
    labels = matcher.label(calls)
    matcher.finish(lambda: matcher.contigs)
    return labels


class Matcher:
    """Reads the truth once, and keeps what lies at the called sites."""

    def __init__(
        self, calls: SortedRows, source: Path, truth: Truth, codes: Mapping[str, str] | None = None
    ) -> None:
        self._calls, self._source, self._truth = calls, source, truth
        self.contigs = calls.counts("contig")
        self._truth_contigs: Counter[str] = Counter()
        self._met_if_moved = self._labelled = 0
        self._rows = SortedRows(self._at_called_sites(_CalledSites(calls)))
        self._check_overlap()
        self._mods = sorted(calls.unique("mod"))
        self._meanings = interpret(sorted(self._rows.unique("label")), self._mods, codes)
        self._check_labels()

    def label(self, calls: pl.DataFrame) -> pl.DataFrame:
        """Return `level` and `modified` for each row of a chunk of the calls, in its order.

        Both are null where there is no truth, and `modified` also where the level is in between.
        """
        meaning = pl.col("label").replace_strict(self._meanings, return_dtype=pl.Categorical)
        known = self._rows.between(*key_range(calls)).with_columns(meaning=meaning)
        known = known.drop_nulls("meaning")
        keys, known_keys = site_keys(calls), site_keys(known)
        if self._truth.per_read:
            sites = sorted_unique([keys, known_keys])
            keys, known_keys = read_site_numbers(calls, sites), read_site_numbers(known, sites)
        known = known.with_columns(key=known_keys).sort("key", maintain_order=True)
        if self._truth.bounds is None:
            _check_consistent(known, self._truth.path)
        found = np.full(len(keys), np.nan)
        for mod in self._mods:
            known_keys, levels = self._levels_of(mod, known)
            if len(levels):
                nearest = known_keys.searchsorted(keys).clip(max=len(levels) - 1)
                hit = (calls["mod"] == mod).to_numpy() & (known_keys[nearest] == keys)
                found[hit] = levels[nearest[hit]]
        self._labelled += int(np.isfinite(found).sum())
        low, high = self._truth.bounds or (0, 1)
        level = pl.col("level")
        return pl.DataFrame({"level": found}, nan_to_null=True).select(
            level.cast(pl.Float32),
            modified=pl.when(level >= high).then(True).when(level <= low).then(False),
        )

    def finish(self, genome: Callable[[], Collection[str]]) -> None:
        """Report calls and truth that were not matched. `genome` gives the known contigs' names."""
        truth = self._truth.path
        if self._truth.per_read and not self._labelled:
            ours, theirs = (rows.unique("read_id").sort() for rows in (self._calls, self._rows))
            raise ModcallError(
                f"{self._source} and {truth} share sites, but no read at them\n"
                f"  the calls say {examples(ours)}; the truth says {examples(theirs)}\n"
                "  check that both are of the same run"
            )
        if unshared := self.contigs.keys() ^ self._truth_contigs.keys():
            unshared -= set(genome())
        for path, counts, unit, other in (
            (truth, self._truth_contigs, "sites", self._source),
            (self._source, self.contigs, "calls", truth),
        ):
            warn_of_contigs(path, {c: counts[c] for c in unshared & counts.keys()}, unit, other)

    def _at_called_sites(self, sites: "_CalledSites") -> Iterator[pl.DataFrame]:
        for rows in self._with_strands(sites):
            keys = site_keys(rows)
            self._met_if_moved += int(sites.holds(keys - 2).sum())
            yield rows.filter(sites.holds(keys))

    def _with_strands(self, sites: "_CalledSites") -> Iterator[pl.DataFrame]:
        """The truth's batches, with a strand for each row.

        Rows of both strands are held back until there are enough to infer the offset between them.
        """
        waiting: list[pl.DataFrame] = []
        offset = None
        for rows in chain(self._truth.batches, [None]):
            if rows is not None:
                self._truth_contigs.update(count_contigs(rows))
                if rows["minus"].has_nulls():
                    combined = rows.filter(pl.col("minus").is_null())
                    keys = site_keys(combined.with_columns(minus=False))
                    waiting.append(combined.filter(sites.is_near(keys, REACH)))
                yield rows.drop_nulls("minus")
            if waiting and (rows is None or sum(map(len, waiting)) >= _ROWS_TO_SHOW_PARTNER):
                combined, waiting = pl.concat(waiting), []
                if offset is None:
                    offset = partner_from_calls(combined, sites.holds, self._truth.path)
                yield on_both_strands(combined, pl.lit(offset, pl.Int64))

    def _levels_of(self, mod: str, known: pl.DataFrame) -> tuple[_Keys, NDArray[np.float64]]:
        """The keys and true levels of one modification.

        A site that is labelled as anything else has level 0. A measured level of another
        modification says nothing of this one.
        """
        is_mod = pl.col("meaning") == mod
        if self._truth.bounds is None:
            rows = known.select("key", level=is_mod.cast(pl.Float64))
        else:
            rows = known.select("key", "level", "meaning").filter(is_mod)
            rows = rows.group_by("key", maintain_order=True).agg(pl.col("level").mean())
        return rows["key"].to_numpy(), rows["level"].to_numpy()

    def _check_overlap(self) -> None:
        truth, source, met, moved = self._truth, self._source, self._rows.height, self._met_if_moved
        if moved > _ONE_BASED_GAIN * met and (not met or moved >= _ONE_BASED_MIN_SITES):
            raise ModcallError(
                f"{truth.path} looks 1-based: {met:,} of its rows meet a site of {source}, and "
                f"{moved:,} would one base to the left; subtract 1 from its positions"
            )
        if met:
            return
        if not self._truth_contigs:
            is_levels = truth.bounds and not truth.per_read
            cause = "no site with enough coverage" if is_levels else "no rows"
            cure = "lower --min-coverage" if is_levels else "give another file"
            raise ModcallError(f"{truth.path} has {cause}; {cure}")
        require_shared_contig(truth.path, self._truth_contigs, source, self.contigs)
        raise ModcallError(
            f"{source} and {truth.path} do not overlap: they share a contig, but no site and "
            "strand; are they of the same sample, reference and motif?"
        )

    def _check_labels(self) -> None:
        foreign = [label for label, meaning in self._meanings.items() if meaning is None]
        difference = (
            f"{self._truth.path} has {examples(foreign)} "
            f"where {self._source} calls {examples(self._mods)}"
        )
        if len(foreign) == len(self._meanings):
            raise ModcallError(f"{difference}; a label is a plain base or a called modification")
        if foreign and self._truth.bounds is None:
            log.warning("warning: %s; those sites are left out", difference)


class _CalledSites:
    """The sorted keys of the called sites, mapped from a scratch file: there may be billions."""

    def __init__(self, calls: SortedRows) -> None:
        with writing(Path(tempfile.gettempdir()), "scratch data"), tempfile.TemporaryFile() as file:
            for rows in calls.chunks(SITE_COLUMNS):
                file.write(sorted_unique([site_keys(rows)]).data)
            file.flush()
            self._map = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        self._keys = np.frombuffer(self._map, np.int64)

    def holds(self, keys: _Keys) -> NDArray[np.bool_]:
        return among(keys, self._span(keys, 0))

    def is_near(self, keys: _Keys, bases: int) -> NDArray[np.bool_]:
        """Whether a site of either strand lies within so many bases."""
        reach = 2 * bases + 1
        span = self._span(keys, reach)
        return span.searchsorted(keys + reach, "right") > span.searchsorted(keys - reach)

    def _span(self, keys: _Keys, margin: int) -> _Keys:
        """The called sites in the range of these keys. Pages read earlier are released."""
        self._map.madvise(mmap.MADV_DONTNEED)
        low, high = (keys.min(), keys.max()) if len(keys) else (0, 0)
        return self._keys[slice(*self._keys.searchsorted([low - margin, high + margin + 1]))]


def _check_consistent(known: pl.DataFrame, path: Path) -> None:
    key, meaning = pl.col("key"), pl.col("meaning")
    conflicts = known.with_columns(other=pl.col("label").shift()).filter(
        key == key.shift(), meaning != meaning.shift()
    )
    if conflicts.height:
        row = conflicts.with_columns(STRAND).row(0, named=True)
        raise ModcallError(
            f"{path} labels {row['contig']} {row['position']} {row['strand']} "
            f"both {row['other']!r} and {row['label']!r}; keep one label for each site"
        )
