"""Joining Parquet files without decoding them, so that workers can do all the encoding.

Their row groups are laid end to end, and the offsets in their footers are moved to match. No
library offers that. A footer is a `FileMetaData` of parquet.thrift, in Thrift's compact protocol.
"""

import io
from collections.abc import Iterable

MAGIC = b"PAR1"

_OFFSETS = {(4, 5), (4, 1, 2), (4, 1, 3, 9), (4, 1, 3, 10), (4, 1, 3, 11)}
"""The offsets of row groups, columns and pages, each as the field numbers that lead to it."""
_TRUE, _FALSE, _BYTE, _I16, _I32, _I64, _DOUBLE, _BINARY, _LIST, _SET, _MAP, _STRUCT = range(1, 13)


def split(file: bytes) -> tuple[bytes, bytes]:
    """The row groups of a Parquet file, and its footer."""
    start = len(file) - 8 - int.from_bytes(file[-8:-4], "little")
    return file[len(MAGIC) : start], file[start:-8]


def join_footers(files: Iterable[tuple[int, bytes]]) -> bytes:
    """The end of the joined file, given the size of each file's row groups and its footer."""
    import pyarrow.parquet as pq

    joined, shift = None, 0
    for size, footer in files:
        moved = bytearray()
        _copy(io.BytesIO(footer), moved, _STRUCT, (), shift)
        found = pq.read_metadata(
            io.BytesIO(MAGIC + moved + len(moved).to_bytes(4, "little") + MAGIC)
        )
        if joined is None:
            joined = found
        else:
            joined.append_row_groups(found)
        shift += size
    assert joined is not None
    joined.write_metadata_file(sink := io.BytesIO())
    return sink.getvalue()[len(MAGIC) :]


def _copy(source: io.BytesIO, to: bytearray, kind: int, path: tuple[int, ...], shift: int) -> None:
    """Copy one value of a Thrift type, adding `shift` to every offset in it."""
    if kind in (_I16, _I32, _I64):
        value = _read_varint(source)  # Its lowest bit is the sign, and 0 stands for no offset.
        _write_varint(to, value + 2 * shift if value and path in _OFFSETS else value)
    elif kind == _BINARY:
        _write_varint(to, size := _read_varint(source))
        to += source.read(size)
    elif kind in (_LIST, _SET):
        to.append(head := source.read(1)[0])
        if (size := head >> 4) == 15:
            _write_varint(to, size := _read_varint(source))
        for _ in range(size):
            _copy(source, to, max(head & 15, _BYTE), path, shift)
    elif kind == _STRUCT:
        field = 0
        while head := source.read(1)[0]:
            to.append(head)
            field += head >> 4
            if not head >> 4:
                _write_varint(to, spelled := _read_varint(source))
                field = spelled >> 1
            _copy(source, to, head & 15, (*path, field), shift)
        to.append(0)
    else:
        to += source.read({_TRUE: 0, _FALSE: 0, _BYTE: 1, _DOUBLE: 8}[kind])


def _read_varint(source: io.BytesIO) -> int:
    value = bits = 0
    while (byte := source.read(1)[0]) >= 128:
        value, bits = value | (byte & 127) << bits, bits + 7
    return value | byte << bits


def _write_varint(to: bytearray, value: int) -> None:
    while value >= 128:
        to.append(value & 127 | 128)
        value >>= 7
    to.append(value)
