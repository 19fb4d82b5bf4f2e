"""`modcall select-sites`: choosing the sites on whose state all bisulfite replicates agree."""

import logging
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from modcall.chemistry.modifications import Modification
from modcall.chemistry.motifs import Motif
from modcall.errors import ModcallError, UsageError
from modcall.files import open_output
from modcall.formats import levels
from modcall.formats.context import check_fraction_on_base, on_motif
from modcall.formats.frames import (
    SITE_COLUMNS,
    count_contigs,
    distinct,
    require_shared_contig,
    site_keys,
    sorted_unique,
    warn_of_contigs,
    write_bed,
)
from modcall.formats.labels import interpret
from modcall.formats.levels import Confidence
from modcall.formats.sorting import SortedRows
from modcall.progress import progress
from modcall.reads.reference import Reference

log = logging.getLogger(__name__)

WINDOW = 1 << 21
"""The sites of this many bases are held in memory at once."""

Keys = NDArray[np.int64]
"""Sites, each as twice its position on a `_Genome`, plus 1 if it is on the minus strand."""


def select_sites(
    replicates: Sequence[Sequence[Path]],
    output: Path,
    *,
    modification: Modification,
    reference: Reference | None = None,
    confidence: Confidence | None = None,
    mean_gap: float = 50,
    min_gap: int = 12,
    seed: int = 0,
) -> Counter[str]:
    """Write a truth BED from bisulfite replicates, each of which is one or more files.

    The BED holds every site that is confidently modified in all replicates. It also holds a Poisson
    sample of the sites that are confidently unmodified in all, each at least `min_gap` bases from
    any other site written. Returns how many `modified` and `canonical` sites were written, and how
    many `confident` unmodified ones there were to sample from.
    """
    if mean_gap < min_gap:
        raise UsageError(
            "the mean gap between canonical sites cannot be below the least gap; "
            "raise --mean-gap or lower --min-gap"
        )
    counts: Counter[str] = Counter()
    with open_output(output) as bed:
        scratch = output.resolve().parent
        stored = Replicates(
            replicates, modification, confidence or Confidence(), reference, scratch
        )
        genome = _Genome(stored.ends, min_gap)
        agreed = SortedRows(map(genome.keyed, stored.agreed_sites()), pl.col("key"), scratch)
        if not agreed.height:
            raise ModcallError("no site is confident in every replicate; see --min-coverage")
        labels = pl.Series([modification.parent, modification.bed_code], dtype=pl.Categorical)
        for modified, canonical in _choose(agreed, mean_gap, min_gap, seed):
            keys = np.concatenate([modified, canonical])
            order = keys.argsort()
            label = labels.gather((order < len(modified)).astype(np.uint8))
            write_bed(genome.sites(keys[order]).with_columns(label=label), bed)
            counts.update(modified=len(modified), canonical=len(canonical))
    counts["confident"] = agreed.height - counts["modified"]
    return counts


class _Genome:
    """Contigs laid end to end, `gap` bases apart, so that many contigs are processed as one."""

    def __init__(self, lengths: Mapping[str, int], gap: int) -> None:
        self._contigs = pl.Series(list(lengths), dtype=pl.Categorical)
        self._origins = np.cumsum([0, *(length + gap for length in lengths.values())])
        codes = self._contigs.to_physical().to_numpy()
        self._origin_of_code = np.zeros(codes.max() + 1, np.int64)
        self._origin_of_code[codes] = self._origins[:-1]

    def keyed(self, rows: pl.DataFrame) -> pl.DataFrame:
        origins = self._origin_of_code[rows["contig"].to_physical().to_numpy()]
        keys = 2 * (origins + rows["position"].to_numpy()) + rows["minus"].to_numpy()
        return rows.select("modified", key=keys)

    def sites(self, keys: Keys) -> pl.DataFrame:
        numbers = self._origins.searchsorted(keys >> 1, "right") - 1
        return pl.DataFrame(
            {
                "contig": self._contigs.gather(numbers),
                "position": (keys >> 1) - self._origins[numbers],
                "minus": (keys & 1).astype(bool),
            }
        )


def _choose(
    agreed: SortedRows, mean_gap: float, min_gap: int, seed: int
) -> Iterator[tuple[Keys, Keys]]:
    """Window by window, the modified sites and the canonical ones drawn."""
    windows = sorted_unique(np.unique(rows["key"].to_numpy() // (2 * WINDOW)) for rows in agreed)
    last = -min_gap
    for window in windows.tolist():
        start, end = 2 * WINDOW * window, 2 * WINDOW * (window + 1)
        rows = agreed.between(start - 2 * min_gap, end + 2 * min_gap)
        keys, is_modified = rows["key"].to_numpy(), rows["modified"].to_numpy()
        inside = (start <= keys) & (keys < end)
        free = _away_from(keys[inside & ~is_modified], keys[is_modified], min_gap)
        drawn = np.unique(_draw(free, mean_gap, min_gap, np.random.default_rng([seed, window])))
        canonical = drawn[np.diff(drawn >> 1, prepend=last) >= min_gap]
        last = canonical[-1] >> 1 if len(canonical) else last
        yield keys[inside & is_modified], canonical


def _away_from(keys: Keys, others: Keys, gap: int) -> Keys:
    positions = others >> 1
    first_near = np.searchsorted(positions, (keys >> 1) - gap, "right")
    return keys[np.append(positions, np.iinfo(np.int64).max)[first_near] >= (keys >> 1) + gap]


def _draw(keys: Keys, mean_gap: float, min_gap: int, random: np.random.Generator) -> Keys:
    """Draw sites by a Poisson process along the genome, which pauses `min_gap` bases after each
    event. Each event selects the next site."""
    if not len(keys):
        return keys
    start, end = keys[0] >> 1, keys[-1] >> 1
    # Twice the expected number of events is sure to pass the end.
    gaps = min_gap + random.exponential(mean_gap - min_gap, int(2 * (end - start) / mean_gap) + 50)
    events = start + np.cumsum(gaps) - gaps[0]
    return keys[np.searchsorted(keys, 2 * events[events <= end].astype(int))]


_NO_STRANDS = "the bisulfite files give no strands; add --reference"


class Replicates:
    """Reads replicates, each one or more files in any order, and keeps their confident sites."""

    def __init__(
        self,
        replicates: Sequence[Sequence[Path]],
        modification: Modification,
        confidence: Confidence,
        reference: Reference | None,
        scratch: Path,
    ) -> None:
        self._replicates, self._modification, self._reference = replicates, modification, reference
        self._sites_by_contig: list[Counter[str]] = [Counter() for _ in replicates]
        self._ends: dict[str, int] = {}
        self._rows = SortedRows(self._confident_sites(confidence), scratch=scratch)
        self.ends = {contig: self._ends.get(contig, 0) for contig in self._shared_contigs()}
        """The shared contigs, in order, each with the end of its last confident site."""

    def agreed_sites(self) -> Iterator[pl.DataFrame]:
        """The sites that all replicates find modified, or all find unmodified.

        For a file without strands, the reference says which strand holds the base.
        """
        base, positions, kept = self._modification.parent, 0, 0
        contigs = pl.Series(list(self.ends), dtype=pl.Categorical).implode()
        for chunk in self._rows:
            rows = _unanimous(chunk, len(self._replicates)).filter(pl.col("contig").is_in(contigs))
            keys = site_keys(rows)
            distinct_positions = len(sorted_unique([keys >> 1]))
            if self._reference:
                rows = rows.filter(on_motif(rows, self._reference, Motif(base, 0)))
            elif distinct_positions < len(keys):
                raise UsageError(_NO_STRANDS)
            positions, kept = positions + distinct_positions, kept + rows.height
            yield rows
        if self._reference:
            check_fraction_on_base(kept, positions, base, self._replicates[0][0], self._reference)

    def _confident_sites(self, confidence: Confidence) -> Iterator[pl.DataFrame]:
        modified = pl.col("level") >= confidence.modified_percent / 100
        canonical = pl.col("any_level") <= confidence.canonical_percent / 100
        covered = pl.col("coverage") >= confidence.min_coverage
        for number, paths in enumerate(self._replicates):
            for rows in (rows for path in paths for rows in self._levels(path)):
                self._sites_by_contig[number].update(count_contigs(rows))
                confident = rows.filter(covered, modified | canonical).select(
                    *SITE_COLUMNS, modified=modified, replicate=pl.lit(number, pl.UInt16)
                )
                for contig, last in confident.group_by("contig").agg(pl.max("position")).rows():
                    self._ends[contig] = max(self._ends.get(contig, 0), last + 1)
                yield confident

    def _levels(self, path: Path) -> Iterator[pl.DataFrame]:
        reader = levels.find_reader(path, self._reference)
        if reader is None:
            raise ModcallError(
                f"{path} is not a bedMethyl, Bismark .cov, Bismark CpG report or MethylDackel "
                "file; give one of those, or a folder of modcall call"
            )
        mod, total = self._modification.name, 0
        with progress(f"Reading {path.name}", None):
            for rows in reader():
                meanings = interpret(
                    distinct(rows, "label"), [mod], {mod: self._modification.bed_code}
                )
                wanted = [label for label, meaning in meanings.items() if meaning == mod]
                own = rows.filter(pl.col("label").is_in(wanted))
                if own["minus"].has_nulls() and not self._reference:
                    raise UsageError(_NO_STRANDS)
                total += own.height
                # With a reference, a strand is unknown only on contigs that it lacks.
                yield own.with_columns(pl.col("minus").fill_null(False))
        if not total:
            raise ModcallError(f"{path} has no covered site of {mod}; check --mod")
        log.info("Read %s", path)

    def _shared_contigs(self) -> list[str]:
        names = [paths[0] for paths in self._replicates]
        shared = set(self._sites_by_contig[0])
        for path, counts in zip(names, self._sites_by_contig, strict=True):
            require_shared_contig(path, counts, names[0], shared)
            shared &= counts.keys()
        ordered, everywhere = sorted(shared), "every replicate"
        if self._reference:
            self._reference.check_names(ordered, names[0])
            ordered = [contig for contig in self._reference.lengths if contig in shared]
            everywhere += f" and {self._reference.path}"
        for path, counts in zip(names, self._sites_by_contig, strict=True):
            lost = {contig: counts[contig] for contig in counts.keys() - set(ordered)}
            warn_of_contigs(path, lost, "sites", everywhere)
        return ordered


def _unanimous(rows: pl.DataFrame, replicates: int) -> pl.DataFrame:
    """One row for each site on which all replicates agree. The rows are sorted by site."""
    keys, replicate, modified = site_keys(rows), rows["replicate"].to_numpy(), rows["modified"]
    is_first = np.diff(keys, prepend=-1) != 0
    site = np.cumsum(is_first) - 1
    replicates_seen = np.bincount(site, is_first | (np.diff(replicate, prepend=0) != 0))
    fraction_modified = np.bincount(site, modified) / np.bincount(site)
    agreed = (replicates_seen == replicates) & (fraction_modified % 1 == 0)
    return rows.drop("replicate")[np.flatnonzero(is_first)[agreed]]
