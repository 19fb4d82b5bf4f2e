"""BAM records as bytes, which can be read, copied and parsed without their file's header.

pysam's `AlignmentFile` must parse a header before any record. This way a record from any of a
thousand files costs what one from a single file does.
"""

import struct
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, suppress
from itertools import chain
from pathlib import Path

import pysam

from modcall.files import memory_file, utf8_name, write_whole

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
        """The next record, with its leading size; nothing at the end of the file."""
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
    """From a file of bare records."""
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
        """Through a small file in memory, since pysam takes no bytes."""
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
