"""Choosing which read-sites are scored."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from os import PathLike
from pathlib import Path

import numpy as np
import polars as pl

from modcall.chemistry.bases import BASES, encode
from modcall.chemistry.motifs import parse_motif
from modcall.columns import read_columns
from modcall.errors import ModcallError, UsageError
from modcall.formats import UNNAMED, context
from modcall.formats.calls import open_calls, sort_calls
from modcall.formats.frames import (
    INTERVAL,
    SITE_COLUMNS,
    among,
    count_contigs,
    key_range,
    name,
    read_site_numbers,
    require_interval,
    require_shared_contig,
    site_keys,
    sorted_unique,
    warn_of_contigs,
)
from modcall.formats.labels import identity, parents_of
from modcall.formats.sorting import SortedRows
from modcall.reads.inputs import several
from modcall.reads.reference import MAX_CONTIG_LENGTH, Reference
from modcall.reads.regions import parse_region


@dataclass(frozen=True, kw_only=True)
class Filters:
    """Which read-sites to score; by default, all that have truth.

    A list may be given as its one item, and the reference as the path of a FASTA file.
    """

    mods: Sequence[str] = ()
    """Score only these modifications. If just one is given, it also names calls that have no name.
    """
    shared_with: Sequence[str | Path] = ()
    """Score only read-sites that these other call sets have too. Each applies to the samples with
    which it has reads in common."""
    isolated: str | None = None
    """Score only sites with no other site of this motif within 10 bases. It needs `reference`."""
    reference: Reference | None = None
    """The reference. It is also used to decode a CRAM file, and to find the motif of truth that
    combines the two strands."""
    regions: Sequence[str | Path] = ()
    """Score only these regions, each given as `CONTIG[:START-END]` (1-based) or as a BED file."""
    excluded_regions: Sequence[str | Path] = ()

    def __post_init__(self) -> None:
        for field in ("mods", "shared_with", "regions", "excluded_regions"):
            object.__setattr__(self, field, several(getattr(self, field)))
        if isinstance(self.reference, str | PathLike):
            object.__setattr__(self, "reference", Reference(Path(self.reference)))
        if self.isolated and not self.reference:
            raise UsageError("--isolated needs --reference")

    def name_calls(self, calls: SortedRows) -> SortedRows:
        if len(self.mods) == 1 and list(calls.unique("mod")) == [UNNAMED]:
            return calls.map(lambda rows: rows.with_columns(mod=name(self.mods[0])))
        return calls

    def apply(self, samples: list[SortedRows], sources: list[Path]) -> list[SortedRows]:
        if self.shared_with:
            samples = _shared(samples, sources, map(Path, self.shared_with), self.reference)
        if self.mods:
            samples = _of_mods(samples, self.mods)
        if self.reference or self.regions or self.excluded_regions:
            lengths = dict.fromkeys(_names(samples, "contig"), MAX_CONTIG_LENGTH)
            if self.reference and lengths:
                self.reference.check_names(lengths, sources[0])
                lengths |= self.reference.lengths
            for specs, wanted in ((self.regions, True), (self.excluded_regions, False)):
                if specs and lengths:
                    regions = pl.concat(_read_regions(spec, lengths) for spec in specs)
                    samples = _in_regions(samples, regions, wanted)
        if self.isolated and self.reference:
            alone = partial(_isolated, self.reference, self.isolated)
            samples = list(map(alone, samples, sources))
        return samples


def _names(samples: Iterable[SortedRows], column: str) -> list[str]:
    return sorted({text for sample in samples for text in sample.unique(column)})


def _isolated(reference: Reference, spelling: str, sample: SortedRows, source: Path) -> SortedRows:
    parents = parents_of(_names([sample], "mod"))
    motif = parse_motif(spelling, BASES if ":" in spelling else parents or "C")
    bases = sorted({motif.base, *parents})
    counts = sample.counts("contig")
    unknown = {contig: counts[contig] for contig in counts.keys() - reference.lengths.keys()}
    warn_of_contigs(source, unknown, "calls", reference.path)
    fitting = 0

    def keep(rows: pl.DataFrame) -> pl.DataFrame:
        nonlocal fitting
        rows = rows.filter(~pl.col("contig").is_in(list(unknown)))
        fitting += int(np.isin(context.flanks(rows, reference, 0), encode("".join(bases))).sum())
        return rows.filter(context.isolated(rows, reference, motif))

    kept = sample.map(keep)
    context.check_fraction_on_base(fitting, sample.height, " or ".join(bases), source, reference)
    return kept


def _read_regions(spec: str | Path, lengths: Mapping[str, int]) -> pl.DataFrame:
    if str(spec) in lengths or not Path(spec).is_file():
        schema = {name: kind for name, (_, kind) in INTERVAL.items()}
        return pl.DataFrame([parse_region(str(spec), lengths)], schema, orient="row")
    path, batches = Path(spec), []
    counts: Counter[str] = Counter()
    for rows in read_columns(path, INTERVAL):
        require_interval(rows, path)
        counts.update(count_contigs(rows))
        batches.append(rows.drop("line"))
    require_shared_contig(path, counts, "the calls", lengths)
    unknown = {contig: counts[contig] for contig in counts.keys() - lengths.keys()}
    warn_of_contigs(path, unknown, "regions", "the calls")
    return pl.concat(batches)


def _in_regions(samples: list[SortedRows], regions: pl.DataFrame, wanted: bool) -> list[SortedRows]:
    """Keep the sites inside the regions, or outside them if not `wanted`.

    A site is inside if more regions have started than have ended at its position.
    """
    starts, ends = (
        np.sort(site_keys(regions.with_columns(position=bound, minus=False)))
        for bound in ("start", "end")
    )

    def keep(rows: pl.DataFrame) -> pl.DataFrame:
        keys = site_keys(rows)
        inside = starts.searchsorted(keys, "right") > ends.searchsorted(keys, "right")
        return rows.filter(inside == wanted)

    return [sample.map(keep) for sample in samples]


def _of_mods(samples: list[SortedRows], mods: Sequence[str]) -> list[SortedRows]:
    called = _names(samples, "mod")
    for mod in mods:
        if identity(mod) not in map(identity, called):
            raise ModcallError(
                f"no call with truth is of {mod}; they are of {', '.join(called)}; change --mod"
            )
    wanted = [mod for mod in called if identity(mod) in map(identity, mods)]
    return [sample.map(lambda rows: rows.filter(pl.col("mod").is_in(wanted))) for sample in samples]


def _shared(
    samples: list[SortedRows],
    sources: list[Path],
    others: Iterable[Path],
    reference: Reference | None,
) -> list[SortedRows]:
    reads = [sample.unique("read_id") for sample in samples]
    samples, compared = list(samples), set()
    for path in others:
        other = sort_calls(open_calls(path, reference))
        its_reads = other.unique("read_id").implode()
        meeting = [index for index, ids in enumerate(reads) if ids.is_in(its_reads).any()]
        if not meeting:
            raise ModcallError(
                f"{path} shares no read with the calls; give calls on the same reads"
            )
        compared.update(meeting)
        for index in meeting:
            samples[index] = samples[index].map(partial(_also_in, other))
    for index, source in enumerate(sources):
        if index not in compared:
            raise ModcallError(f"no --shared-with file has a read of {source}; give one for it too")
    return samples


def _also_in(other: SortedRows, rows: pl.DataFrame) -> pl.DataFrame:
    """The rows whose read-site the other calls have too.

    The other calls may be far denser, so they are filtered as they are read from disk.
    """
    sites = sorted_unique([site_keys(rows)])
    parts = other.parts(*key_range(rows), ["read_id", *SITE_COLUMNS])
    at_sites = (part.filter(among(site_keys(part), sites)) for part in parts)
    theirs = sorted_unique(read_site_numbers(part, sites) for part in at_sites)
    return rows.filter(among(read_site_numbers(rows, sites), theirs))
