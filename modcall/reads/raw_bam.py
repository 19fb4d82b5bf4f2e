"""BAM files at the level of bytes: dividing a file between records, and reading raw records.

A file is divided without reading it through, so that all workers can list it at once. Raw records
can be read, copied and parsed without their file's header, which pysam would parse first. A record
from any of a thousand files then costs no more than one from a single file.
"""

import re
import struct
import sys
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from itertools import chain, count
from pathlib import Path
from typing import BinaryIO, NamedTuple

import pysam

from modcall.files import memory_file, utf8_name, write_whole
from modcall.reads.regions import Region

_PARSED_BYTES = 1 << 19
_MAX_RECORD_BYTES = 1 << 29


class RecordReader:
    """Reads the records of a BAM file onwards from any virtual offset."""

    def __init__(self, path: Path) -> None:
        path.open("rb").close()  # pysam would not say why a file cannot be opened.
        with utf8_name(path) as name:
            self._file = pysam.BGZFile(name, "rb", None)

    def close(self) -> None:
        with suppress(OSError):  # Closing repeats any error that reading has raised.
            self._file.close()

    def seek(self, offset: int) -> None:
        ahead = offset - self.tell()
        if ahead >= 0 and offset >> 16 == self.tell() >> 16:
            self._file.read(ahead)  # Seeking would inflate the block again.
        else:
            self._file.seek(offset)

    def tell(self) -> int:
        return self._file.tell()

    def read(self) -> bytes:
        """The next record with its leading size field, or no bytes at the end of the file."""
        size = self._file.read(4)
        length = int.from_bytes(size, "little")
        if length > _MAX_RECORD_BYTES or len(record := self._file.read(length)) < length:
            raise OSError("a record is damaged or cut short")
        return size + record


def read_records(path: Path, offsets: Iterable[int]) -> Iterator[bytes]:
    with closing(RecordReader(path)) as reader:
        for offset in offsets:
            reader.seek(offset)
            yield reader.read()


def read_copies(path: Path, offsets: Iterable[int]) -> Iterator[bytes]:
    """Read records from an uncompressed file that holds nothing but records."""
    with path.open("rb") as file:
        for offset in offsets:
            file.seek(offset)
            yield (size := file.read(4)) + file.read(int.from_bytes(size, "little"))


class RecordParser:
    def __init__(self, lengths: Mapping[str, int]) -> None:
        names = ((name.encode() + b"\0", length) for name, length in lengths.items())
        self._header = struct.pack("<4sII", b"BAM\1", 0, len(lengths)) + b"".join(
            struct.pack(f"<I{len(name)}sI", len(name), name, length) for name, length in names
        )

    def parse(self, records: Iterable[bytes]) -> Iterator[pysam.AlignedSegment]:
        """Parse raw records. They go through a file in memory, because pysam takes no bytes."""
        with memory_file() as file:
            some, size = [self._header], 0
            for record in chain(records, [b""]):
                some.append(record)
                size += len(record)
                if size > _PARSED_BYTES + 8 * len(self._header) or (size and not record):
                    file.seek(0)
                    write_whole(file, b"".join(some))
                    file.truncate()
                    file.seek(0)
                    with pysam.AlignmentFile(file, "rb") as bam:
                        yield from bam
                    some, size = [self._header], 0


MAX_BLOCK_BYTES = 1 << 16
SPAN_BYTES = 4 << 20

Span = tuple[int, int]
"""A part of a BAM file, as the virtual offsets of its first record and of its end."""

_BLOCK = re.compile(rb"\x1f\x8b\x08\x04.{6}\x06\0BC\x02\0(..)", re.DOTALL)
_RECORD = struct.Struct("<iiiBBHHHiiii")
_NAME = re.compile(rb"[!-~]+\0")
_NO_MATE = re.compile(rb"\xff{8}\0{4}")
"""The last 12 bytes of the fixed fields in the record of an unpaired read."""
_NOWHERE = (sys.maxsize, 0)


class _Cut(NamedTuple):
    offset: int
    place: tuple[int, int]
    """The contig's number and the start of the record that begins here."""


def whole_spans(path: Path, first: int, contigs: int) -> list[Span]:
    """Divide a whole file into spans, given the offset of its first record."""
    with path.open("rb") as file:
        return list(
            _spans(
                file, _Cut(first, (-1, 0)), _NOWHERE, contigs, min(8 * MAX_BLOCK_BYTES, SPAN_BYTES)
            )
        )


def region_spans(bam: pysam.AlignmentFile, path: Path, regions: Sequence[Region]) -> list[Span]:
    """Disjoint spans that hold every record of these sorted regions.

    `bam` must have an index, and nothing may have been read from it yet.
    """
    spans: list[Span] = []
    first, contigs = bam.tell(), bam.nreferences
    with path.open("rb") as file:
        for region in regions:
            if next(bam.fetch(*region), None) is None:
                continue
            # The index finds the region's first record, but tells only where it ends.
            start = _cut_before(file, bam.tell(), first, contigs)
            if spans and spans[-1][1] >= start.offset:
                start = _cut_after(file, spans[-1][1], contigs)._replace(offset=spans[-1][1])
            end = (bam.get_tid(region.contig), region.end)
            spans += _spans(file, start, end, contigs, MAX_BLOCK_BYTES)
    return spans


def _spans(
    file: BinaryIO, start: _Cut, end: tuple[int, int], contigs: int, size: int
) -> Iterator[Span]:
    while start.place < end:
        cut = _cut_after(file, start.offset + (size << 16), contigs)
        yield start.offset, cut.offset
        start, size = cut, min(2 * size, SPAN_BYTES)


def _cut_before(file: BinaryIO, offset: int, first: int, contigs: int) -> _Cut:
    for step in count():
        earlier = offset - (MAX_BLOCK_BYTES << step << 16)
        if earlier <= first:
            break
        if (cut := _cut_after(file, earlier, contigs)).offset < offset:
            return cut
    return _Cut(first, (-1, 0))


def _cut_after(file: BinaryIO, offset: int, contigs: int) -> _Cut:
    """The first record that can be recognised in or after the block of a virtual offset.

    Recognition is a heuristic, so whoever reads up to a cut must check that a record ends there.
    """
    for address, data in _blocks(file, offset >> 16):
        unpaired = (match.end() - _RECORD.size for match in _NO_MATE.finditer(data))
        for at in (0, *unpaired):
            if 0 <= at <= len(data) - _RECORD.size and (place := _place(data, at, contigs)):
                return _Cut(address << 16 | at, place)
    return _Cut(file.seek(0, 2) << 16, _NOWHERE)


def _blocks(file: BinaryIO, address: int) -> Iterator[tuple[int, bytes]]:
    while True:
        file.seek(address)
        packed = file.read(2 * MAX_BLOCK_BYTES)
        if not (block := _BLOCK.search(packed)):
            return
        end = block.start() + int.from_bytes(block[1], "little") + 1
        try:
            yield address + block.start(), zlib.decompress(packed[block.start() : end], 31)
            address += end
        except zlib.error:
            address += block.start() + 1


def _place(data: bytes, at: int, contigs: int) -> tuple[int, int] | None:
    size, contig, start, letters, _, _, operations, _, bases, mate, _, _ = _RECORD.unpack_from(
        data, at
    )
    is_record = (
        min(contig, mate, start) >= -1
        and max(contig, mate) < contigs
        and 0 <= 3 * bases // 2 <= size - 32 - letters - 4 * operations
        and _NAME.fullmatch(data, at + _RECORD.size, at + _RECORD.size + letters)
    )
    return ((contig, start) if contig >= 0 else _NOWHERE) if is_record else None
