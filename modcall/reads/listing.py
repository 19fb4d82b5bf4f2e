"""Listing the alignments of BAM files in parallel, in tasks of a few megabytes each."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from modcall.errors import ModcallError
from modcall.files import kept, write_whole
from modcall.reads import raw_bam
from modcall.reads.bam_files import reading
from modcall.reads.loci import SORT_KEYS, Labels, describe, to_rows
from modcall.reads.raw_bam import RecordParser, RecordReader, Span
from modcall.reads.rows import RowFile, Rows, join_rows, merge_sorted, sort_order
from modcall.workers import map_all

COPIES = -1
"""The file number of a record that was copied to `Lister.copies`. Its offset is then in bytes."""

_GROUP_BYTES = 16 << 20
_SMALL_RECORD_BYTES = 8000
_FAR_ROWS = 250

_Task = list[tuple[int, Span]]


class _RecordGroup(NamedTuple):
    """Consecutive records of one file."""

    file: int
    offsets: list[int]
    records: list[bytes]


@dataclass(frozen=True)
class Lister:
    """Makes the sorted list of the alignments in some BAM files.

    The records are read again later in the order of the reference, mostly from the original files.
    Small records that are far out of that order, as where many start at one position, are copied in
    order to the file `copies`. Otherwise reading each one would decompress a whole block.
    """

    files: Sequence[Path]
    parser: RecordParser
    copies: Path
    labels: Labels

    def list_spans(self, spans: Sequence[Sequence[Span]], target: Path, processes: int) -> RowFile:
        """The sorted rows of the records in each file's spans."""
        tasks = list(_tasks(spans))

        def run(number: int) -> Path:
            piece = target.with_suffix(f".{number}")
            return kept(piece, lambda path: RowFile.create(path, self._rows(number, tasks[number])))

        pieces = map_all(run, range(len(tasks)), processes, "Listing alignments")
        return merge_sorted(pieces, SORT_KEYS, target, processes)

    def _rows(self, number: int, task: _Task) -> Rows:
        parts, first = [to_rows([])], number << 32
        for file, span in task:
            for group in self._groups(file, span):
                parts.append(self._describe(group, first))
                first += len(group.records)
        rows = join_rows(parts)
        return rows[sort_order(rows, SORT_KEYS)]

    def _groups(self, file: int, span: Span) -> Iterator[_RecordGroup]:
        group, size = _RecordGroup(file, [], []), 0
        with reading(self.files[file]), closing(RecordReader(self.files[file])) as reader:
            reader.seek(span[0])
            while (offset := reader.tell()) < span[1] and (record := reader.read()):
                group.offsets.append(offset)
                group.records.append(record)
                if (size := size + len(record)) >= _GROUP_BYTES:
                    yield group
                    group, size = _RecordGroup(file, [], []), 0
        if offset > span[1]:
            raise ModcallError(
                f"the records of {self.files[file]} cannot be told apart; "
                "write it anew with samtools view -b"
            )
        yield group

    def _describe(self, group: _RecordGroup, first: int) -> Rows:
        with reading(self.files[group.file]):
            pairs = enumerate(zip(self.parser.parse(group.records), group.offsets, strict=True))
            described = (
                describe(record, group.file, at, first + n, self.labels)
                for n, (record, at) in pairs
            )
            rows = to_rows(list(filter(None, described)))
        order = sort_order(rows, SORT_KEYS)
        is_small = sum(map(len, group.records)) < _SMALL_RECORD_BYTES * len(rows)
        if is_small and np.abs(order - np.arange(len(order))).mean() > _FAR_ROWS:
            rows = rows[order]
            records = [group.records[n] for n in (rows["order"] - first).tolist()]
            rows["file"], rows["offset"] = COPIES, self._copy(records)
        return rows

    def _copy(self, records: Sequence[bytes]) -> NDArray[np.int64]:
        """Append records to `copies` and return their offsets.

        They go in a single write, which cannot be interleaved with another worker's.
        """
        sizes = np.array([len(record) for record in records])
        with self.copies.open("ab", buffering=0) as file:
            write_whole(file, b"".join(records))
            return file.tell() - sizes[::-1].cumsum()[::-1]


def _tasks(spans: Sequence[Sequence[Span]]) -> Iterator[_Task]:
    """Group spans into tasks. The first are small, so that even a small input uses every worker."""
    task: _Task = []
    size, enough = 0, raw_bam.SPAN_BYTES // 16
    for file, of_file in enumerate(spans):
        for start, end in of_file:
            if size >= enough:
                yield task
                task, size, enough = [], 0, min(2 * enough, raw_bam.SPAN_BYTES // 2)
            task.append((file, (start, end)))
            size += end - start >> 16
    yield task
