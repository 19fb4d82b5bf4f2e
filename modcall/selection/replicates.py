"""The sites on which bisulfite replicates agree."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import polars as pl

from modcall.chemistry.modifications import Modification
from modcall.chemistry.motifs import Motif
from modcall.errors import ModcallError, UsageError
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
)
from modcall.formats.labels import interpret
from modcall.formats.levels import Confidence
from modcall.formats.sorting import SortedRows
from modcall.progress import progress
from modcall.reads.reference import Reference

log = logging.getLogger(__name__)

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
        """The sites that every replicate calls `modified`, or every one canonical.

        Files without strands stand for both; the reference says which of them holds the base.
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
    """Rows are sorted by site, and within a site by replicate."""
    keys, replicate, modified = site_keys(rows), rows["replicate"].to_numpy(), rows["modified"]
    is_first = np.diff(keys, prepend=-1) != 0
    site = np.cumsum(is_first) - 1
    replicates_seen = np.bincount(site, is_first | (np.diff(replicate, prepend=0) != 0))
    fraction_modified = np.bincount(site, modified) / np.bincount(site)
    agreed = (replicates_seen == replicates) & (fraction_modified % 1 == 0)
    return rows.drop("replicate")[np.flatnonzero(is_first)[agreed]]
