"""Writing a BAM file in pieces, which workers compress apart and which join end to end.

htslib encodes every record and cuts the stream into BGZF blocks. Only the compression is done
here, because ISA-L is faster by enough to matter (`python benchmarks/libraries.py`).
"""

import struct
import tempfile
from collections.abc import Iterable, Iterator

import pysam
from isal import isal_zlib

from modcall.files import memory_file, write_whole

END_OF_FILE = bytes.fromhex("1f8b08040000000000ff0600424302001b0003000000000000000000")

_BLOCK_HEAD = struct.Struct("<16sH")
"""A block's gzip header, which ends with the block's size less 1."""
_CHECK_BYTES = 8
"""A block ends with the checksum and the size of its content."""


def stand_in_header(contigs: int) -> pysam.AlignmentHeader:
    """A short header with this many contigs, whose number is all that writing a record needs.

    A transcriptome's real header would be slow to write with every piece.
    """
    return pysam.AlignmentHeader.from_references(["x"] * contigs, [1] * contigs, add_sq_text=False)


def store_records(header: pysam.AlignmentHeader, records: Iterable[pysam.AlignedSegment]) -> bytes:
    """Pack records for `load_records`."""
    return isal_zlib.compress(_uncompressed_bam(header, records)[0], 1)


def load_records(stored: bytes) -> Iterator[pysam.AlignedSegment]:
    with memory_file() as file:
        write_whole(file, isal_zlib.decompress(stored))
        file.seek(0)
        with pysam.AlignmentFile(file, "rb") as bam:
            yield from bam


def header_piece(header: pysam.AlignmentHeader) -> bytes:
    """The start of a BAM file."""
    bam, header_size = _uncompressed_bam(header, ())
    return _compress_blocks(memoryview(bam)[:header_size])


def records_piece(header: pysam.AlignmentHeader, records: Iterable[pysam.AlignedSegment]) -> bytes:
    """A stretch of a BAM file that has these records and nothing else."""
    bam, header_size = _uncompressed_bam(header, records)
    return _compress_blocks(memoryview(bam)[header_size : -len(END_OF_FILE)])


def _uncompressed_bam(
    header: pysam.AlignmentHeader, records: Iterable[pysam.AlignedSegment]
) -> tuple[bytes, int]:
    """A whole BAM file of uncompressed blocks, and the size of those that hold its header."""
    with tempfile.NamedTemporaryFile() as file:
        with pysam.AlignmentFile(file.name, "wb0", header=header) as bam:
            header_size = bam.tell() >> 16
            for record in records:
                bam.write(record)
        return file.read(), header_size


def _compress_blocks(blocks: memoryview) -> bytes:
    pieces: list[bytes | memoryview] = []
    while blocks:
        head, last_byte = _BLOCK_HEAD.unpack_from(blocks)
        block, blocks = blocks[: last_byte + 1], blocks[last_byte + 1 :]
        stored = block[_BLOCK_HEAD.size : -_CHECK_BYTES]
        packed = isal_zlib.compress(isal_zlib.decompress(stored, -15), 1, -15)
        if (saved := len(stored) - len(packed)) > 0:
            pieces += [_BLOCK_HEAD.pack(head, last_byte - saved), packed, block[-_CHECK_BYTES:]]
        else:  # Compressing made the block larger, and it might no longer fit.
            pieces.append(block)
    return b"".join(pieces)
