"""The primary and supplementary alignments of a run, in a fixed order.

They may come from any number of BAM, SAM or CRAM files, sorted and indexed or not. The files
themselves are never sorted: the workers make a list of the records, and that list is sorted.
"""

import heapq
import logging
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from functools import cached_property, partial
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import pysam
from numpy.typing import NDArray

from modcall.errors import ModcallError
from modcall.files import kept
from modcall.reads import bam_files, loci
from modcall.reads.ids import hash_ids, pack_ids
from modcall.reads.listing import COPIES, Lister
from modcall.reads.loci import Locus
from modcall.reads.raw_bam import (
    RecordParser,
    Span,
    read_copies,
    read_records,
    region_spans,
    whole_spans,
)
from modcall.reads.reference import Reference
from modcall.reads.regions import Region, join_regions
from modcall.reads.rows import BLOCK_ROWS, RowFile, Rows, join_rows
from modcall.workers import map_all

log = logging.getLogger(__name__)

_MOST_OPEN_FILES = 64
_MOST_OPEN_CONTIGS = 1_000_000
"""The files' indexes are used only if they can all be open at once, within these two limits."""
_FETCHED_BASES = 50_000


class Alignments:
    """The sorted list of a run's alignments, and access to their records.

    A later run that is given the same `scratch` folder reuses what was written there. `owners` and
    `tag` say which sample each record belongs to, as in `Labels`.
    """

    def __init__(
        self,
        paths: Path | Sequence[Path],
        reference: Reference,
        regions: Sequence[Region],
        scratch: Path,
        threads: int,
        owners: Sequence[int] = (),
        tag: str | None = None,
    ) -> None:
        self._paths = [paths] if isinstance(paths, Path) else list(paths)
        self._reference, self._scratch, self._threads = reference, scratch, threads
        self._preloaded: dict[Locus, pysam.AlignedSegment] = {}
        with bam_files.open_alignments(self._paths[0], reference) as file:
            first = file.header
        survey = partial(bam_files.survey, reference=reference, usual=first)
        self._surveys = map_all(survey, self._paths, threads, "Opening alignments")
        self.header = bam_files.join_headers(first, self._surveys[1:])
        self.lengths = bam_files.lengths_of(self.header)
        self.contigs = list(self.lengths)
        self._parser = RecordParser(self.lengths)
        self._labels = loci.Labels(
            owners or [0] * len(self._paths), tag, bam_files.read_group_samples(self.header)
        )
        self._only: tuple[str, int | bytes] | None = None
        self._own_files: Sequence[int] = range(len(self._paths))
        known = (region for region in regions if region.contig in self.lengths)
        self.regions = join_regions(known, self.contigs)
        if regions and not self.regions:
            raise ModcallError(
                f"{self._paths[0]} has no contig named {regions[0].contig}; "
                "check --region against its header"
            )
        most_files = min(_MOST_OPEN_FILES, _MOST_OPEN_CONTIGS // len(self.contigs) + 1)
        are_few = len(self._paths) <= most_files
        are_indexed = all(file.has_index and not file.has_other_contigs for file in self._surveys)
        # Every part of a run must know every value of the tag, so all records are listed then.
        self._by_index = bool(regions) and are_few and are_indexed and not tag
        self._list()
        unlinked = self._unlinked()
        if self._by_index and len(unlinked):
            self._by_index = False
            self._list()
        self.linked: dict[str, list[Locus]] = defaultdict(list)
        """All alignments of the reads that have a supplementary one without an SA tag."""
        self.rows = self._choose(unlinked)
        """The alignments that overlap the regions, each listed once."""

    def __iter__(self) -> Iterator[Locus]:
        """The primary alignments."""
        for rows in self.rows.blocks():
            yield from loci.to_loci(rows[loci.is_primary(rows)])

    def overlapping(self, region: Region) -> Iterator[Rows]:
        """The alignments that overlap a region, even outside the run's own regions.

        They are sorted by their start, and then in the order of the files.
        """
        if self._by_index:
            return self._fetch(region)
        if not self._only:
            return self._search(region)
        column, value = self._only
        return filter(len, (rows[rows[column] == value] for rows in self._search(region)))

    def labels(self, *, anywhere: bool = False) -> list[bytes]:
        """The distinct labels of the alignments in the run's regions, or `anywhere`, sorted.

        A record without a label has the empty one.
        """
        found = set[bytes]()
        for rows in (self._listed if anywhere else self.rows).blocks():
            found.update(rows["label"].tolist())
        return sorted(found)

    def split(self, column: Literal["sample", "label"], values: Sequence[Any]) -> list[Self]:
        """Divide the alignments by their value in a column. The parts share this object's files."""
        parts, empty = [copy(self) for _ in values], self.rows.read(0, 0)
        contigs = [line for line in str(self.header).splitlines() if line.startswith("@SQ")]
        shared = "_indexed" if self._by_index else "_extents"
        for number, (part, value) in enumerate(zip(parts, values, strict=True)):
            setattr(part, shared, getattr(self, shared))
            part._only, part._preloaded = (column, value), {}
            part.rows = RowFile.create(self._scratch / f"alignments.{number}.npy", empty)
            if column == "sample":
                part._own_files = [n for n, at in enumerate(self._labels.owners) if at == value]
                lines = [line for n in part._own_files for line in self._surveys[n].lines]
                text = bam_files.join_header_lines([*contigs, *lines])
                part.header = pysam.AlignmentHeader.from_text(text)
        of_value = dict(zip(values, parts, strict=True))
        for rows in self.rows.blocks():
            rows = rows[rows[column].argsort(kind="stable")]
            for own in np.split(rows, np.flatnonzero(rows[column][1:] != rows[column][:-1]) + 1):
                target = of_value[own[column][0].item()].rows
                target.write(len(target), own)
        return parts

    def shared_reads(self, most: int) -> list[Rows]:
        """The primary alignments of up to `most` reads that occur in more than one sample."""
        ids = (hash_ids(rows["read_id"][loci.is_primary(rows)]) for rows in self.rows.blocks())
        hashes = np.concatenate([np.zeros(0, np.uint64), *ids])
        hashes.sort()
        if not len(repeated := np.unique(hashes[1:][hashes[1:] == hashes[:-1]])[:most]):
            return []
        rows = join_rows(
            [
                rows[np.isin(hash_ids(rows["read_id"]), repeated) & loci.is_primary(rows)]
                for rows in self.rows.blocks()
            ]
        )
        return [rows[rows["read_id"] == name] for name in np.unique(rows["read_id"])]

    def may_be_covered(self) -> set[str]:
        """Every contig that has alignments. With a CRAM index, contigs without any are included
        too."""
        if not self._by_index:
            return {self.contigs[number] for number in self._extents}
        if not all(file.is_bam for file in self._indexed):
            return set(self.contigs)
        counts = (count for file in self._indexed for count in file.get_index_statistics())
        return {count.contig for count in counts if count.mapped}

    def preload(self, wanted: Iterable[Locus]) -> None:
        """Read these records in one pass, for `record` to return. Earlier preloaded ones are
        dropped."""
        wanted = sorted(wanted, key=attrgetter("file", "offset", "contig_number"))
        if not (wanted and all(locus in self._preloaded for locus in wanted)):
            self._preloaded = {}
            self._preloaded = dict(self._read(wanted))

    def record(self, locus: Locus) -> pysam.AlignedSegment:
        """The BAM record of an alignment. This is far quicker if `preload` has read it."""
        return self._preloaded.pop(locus, None) or next(self._read([locus]))[1]

    def close(self) -> None:
        for file in vars(self).pop("_indexed", ()):
            file.close()

    def _list(self) -> None:
        name = "regions" if self._by_index else "all"
        folder = self._scratch / f"alignments-{name}"
        folder.mkdir(exist_ok=True)
        self._files = list(self._paths)
        others = [n for n, s in enumerate(self._surveys) if s.first is None or s.has_other_contigs]

        def convert(number: int) -> Path:
            write = partial(
                bam_files.convert,
                self._paths[number],
                header=self.header,
                reference=self._reference,
                regions=self.regions if self._by_index else (),
                threads=max(self._threads // len(others), 1),
            )
            return kept(folder / f"{number}.bam", write)

        converted = map_all(convert, others, self._threads, "Converting to BAM")
        for number, path in zip(others, converted, strict=True):
            self._files[number] = path
        self._copies, target = folder / "copies", folder / "rows.npy"
        if not target.exists():
            spans = [self._spans(number) for number in range(len(self._files))]
            lister = Lister(self._files, self._parser, self._copies, self._labels)
            lister.list_spans(spans, target, self._threads)
        self._listed = RowFile(target)

    def _spans(self, number: int) -> list[Span]:
        path, first = self._files[number], self._surveys[number].first
        with bam_files.reading(path):
            if path != self._paths[number] or first is None:
                with bam_files.open_alignments(path, self._reference) as file:
                    first = file.tell()
            elif self._by_index:
                with bam_files.open_alignments(path, self._reference) as file:
                    return region_spans(file, path, self.regions)
            return whole_spans(path, first, len(self.contigs))

    def _unlinked(self) -> NDArray[np.bytes_]:
        ids = (rows["read_id"][rows["kind"] == loci.UNLINKED] for rows in self._listed.blocks())
        return np.unique(np.concatenate([pack_ids([]), *ids]))

    def _choose(self, unlinked: NDArray[np.bytes_]) -> RowFile:
        hashes, count = np.empty(len(self._listed), np.uint64), 0
        for rows in self._listed.blocks():
            some = loci.alignment_hashes(rows[self._in_regions(rows)])
            hashes[count : count + len(some)], count = some, count + len(some)
        hashes = hashes[:count]
        hashes.sort()
        repeated = np.unique(hashes[1:][hashes[1:] == hashes[:-1]])
        is_seen = np.zeros(len(repeated), np.bool_)
        chosen = RowFile.create(self._scratch / "alignments.npy", self._listed.read(0, 0))
        for rows in self._listed.blocks():
            if len(unlinked):
                rows = self._link(rows, unlinked)
            rows = rows[self._in_regions(rows)]
            if len(repeated):
                rows = rows[_are_first(loci.alignment_hashes(rows), repeated, is_seen)]
            chosen.write(len(chosen), rows)
        if repeats := count - len(chosen):
            log.warning("warning: ignored %d further alignments of the same reads", repeats)
        return chosen

    def _link(self, rows: Rows, unlinked: NDArray[np.bytes_]) -> Rows:
        rows, found = rows.copy(), _find_sorted(unlinked, rows["read_id"]) >= 0
        rows["kind"][found & loci.is_primary(rows)] = loci.KINDS.index(loci.PRIMARY)
        for locus in loci.to_loci(rows[found]):
            self.linked[locus.read_id].append(locus)
        return rows

    def _in_regions(self, rows: Rows) -> NDArray[np.bool_] | slice:
        if not self.regions:
            return slice(None)
        contigs = rows["contig_number"].astype(np.int64) << 32
        starts, ends = self._bounds
        begun = starts.searchsorted(contigs + np.minimum(rows["end"], 2**32 - 1))
        return begun > ends.searchsorted(contigs + rows["start"], "right")

    @cached_property
    def _bounds(self) -> NDArray[np.int64]:
        """The starts and the ends of the regions, each with its contig's number in the top half."""
        numbers = np.array([[self.header.get_tid(region.contig)] for region in self.regions])
        return np.ascontiguousarray(((numbers << 32) + [at[1:] for at in self.regions]).T)

    @cached_property
    def _extents(self) -> dict[int, list[int]]:
        """For each contig that has alignments: their first start, last end and longest span."""
        most = np.full((3, len(self.contigs)), -(2**62))
        for rows in self._listed.blocks():
            start, end = rows["start"], rows["end"]
            for column, values in zip(most, (-start, end, end - start), strict=True):
                np.maximum.at(column, rows["contig_number"], values)
        most[0] *= -1
        covered = np.flatnonzero(most[2] > 0)
        return dict(zip(covered.tolist(), most.T[covered].tolist(), strict=True))

    def _search(self, region: Region) -> Iterator[Rows]:
        number = self.header.get_tid(region.contig)
        first, last, longest = self._extents.get(number, (0, 0, 0))
        if region.end <= first or region.start >= last:
            return
        rows = self._listed.mapped()
        find = partial(bisect_left, rows[["contig_number", "start"]], key=np.void.item)
        at = find((number, region.start - longest))
        end, size = find((number, region.end)), 256
        while at < end:
            stop = find((number, int(rows["start"][min(at + size, end) - 1]) + 1))
            some = rows[at:stop]
            order = np.lexsort([some["order"], some["start"]])
            order = order[some["end"][order] > region.start]
            yield from (some[order[n : n + BLOCK_ROWS]] for n in range(0, len(order), BLOCK_ROWS))
            at, size = stop, min(2 * size, BLOCK_ROWS)

    @cached_property
    def _indexed(self) -> list[pysam.AlignmentFile]:
        return [bam_files.open_alignments(path, self._reference) for path in self._paths]

    def _indexed_records(self, file: int, region: Region) -> Iterator[pysam.AlignedSegment]:
        with bam_files.reading(self._paths[file]):
            yield from self._indexed[file].fetch(*region)

    def _fetch(self, region: Region) -> Iterator[Rows]:
        """List a region's alignments through the files' indexes.

        An index gives no offsets. Each row holds `~region.start` as its offset instead, from which
        `_fetch_again` can find the record.
        """

        def described(file: int) -> Iterator[tuple]:
            records = self._indexed_records(file, region)
            rows = (loci.describe(r, file, ~region.start, 0, self._labels) for r in records)
            return filter(None, rows)

        block, bases = [], 0
        for row in heapq.merge(*map(described, self._own_files), key=lambda row: row[1]):
            block.append(row)
            bases += row[5] - row[1]
            if bases >= _FETCHED_BASES:
                yield loci.to_rows(block)
                block, bases = [], 0
        if block:
            yield loci.to_rows(block)

    def _fetch_again(self, wanted: Sequence[Locus]) -> Iterator[tuple[Locus, pysam.AlignedSegment]]:
        file, offset, contig = wanted[0].file, wanted[0].offset, wanted[0].contig_number
        last = max(~offset, *(at.start for at in wanted))
        missing, names = set(wanted), {at.read_id for at in wanted}
        for record in self._indexed_records(file, Region(self.contigs[contig], ~offset, last + 1)):
            if record.query_name in names and (
                row := loci.describe(record, file, offset, 0, self._labels)
            ):
                (locus,) = loci.to_loci(loci.to_rows([row]))
                if locus in missing:
                    missing.remove(locus)
                    yield locus, record
            if not missing:
                return

    def _read(self, wanted: Sequence[Locus]) -> Iterator[tuple[Locus, pysam.AlignedSegment]]:
        """Read the records of loci that are sorted by file and offset."""
        listed = [at for at in wanted if at.offset >= 0]

        def records() -> Iterator[bytes]:
            for file, together in groupby(listed, key=attrgetter("file")):
                offsets = (at.offset for at in together)
                if file == COPIES:
                    yield from read_copies(self._copies, offsets)
                else:
                    yield from read_records(self._files[file], offsets)

        yield from zip(listed, self._parser.parse(records()), strict=True)
        fetched = (at for at in wanted if at.offset < 0)
        for _, together in groupby(fetched, key=attrgetter("file", "offset", "contig_number")):
            yield from self._fetch_again(list(together))


def _find_sorted(known: NDArray, values: NDArray) -> NDArray[np.intp]:
    """The place of each value in a sorted array that is not empty, or -1."""
    places = np.minimum(known.searchsorted(values), len(known) - 1)
    return np.where(known[places] == values, places, -1)


def _are_first(hashes: NDArray, repeated: NDArray, is_seen: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Whether each hash has not come before. `is_seen` remembers that for those in `repeated`."""
    places = _find_sorted(repeated, hashes)
    are_first = places < 0
    distinct, firsts = np.unique(places, return_index=True)
    are_first[firsts[~is_seen[distinct]]] = True
    is_seen[distinct[distinct >= 0]] = True
    return are_first
