"""Arrays that are compressed without loss, in blocks, so that a stretch of rows can be read alone.

Byte n of every row of a block is compressed apart from the other bytes. Most of these planes hardly
change from row to row, and so take almost no room.
"""

from collections.abc import Sequence
from itertools import cycle, pairwise
from typing import Any

import numpy as np
from isal import isal_zlib
from numpy.typing import NDArray

BLOCK_ROWS = 16_384

_RAW_DEFLATE = -15


def compress_rows(rows: NDArray[Any]) -> bytes:
    """The number of rows and the offset of each plane, as 64-bit integers, and then the planes."""
    width = rows.itemsize * int(np.prod(rows.shape[1:]))
    table = np.ascontiguousarray(rows).reshape(-1).view(np.uint8).reshape(len(rows), width)
    planes = [
        _compress_plane(plane)
        for start in range(0, len(rows), BLOCK_ROWS)
        for plane in table[start : start + BLOCK_ROWS].T.copy()
    ]
    return _join_planes(len(rows), planes)


def blank_fields(stored: bytes, dtype: np.dtype, names: Sequence[str]) -> bytes:
    """The same rows with 0 in these fields, which then take no room. Nothing is decompressed."""
    flags = np.zeros(dtype.itemsize, bool)
    for name in names:
        start = dtype.fields[name][1]  # type: ignore[index]
        flags[start : start + dtype[name].itemsize] = True
    count, first = np.frombuffer(stored, np.int64, 2).tolist()
    offsets = np.frombuffer(stored[8:first], np.int64).tolist()
    spans = zip(pairwise(offsets), cycle(flags))
    return _join_planes(count, [b"\0" if is_blank else stored[a:b] for (a, b), is_blank in spans])


def _join_planes(rows: int, planes: Sequence[bytes]) -> bytes:
    offsets = np.cumsum([8 * (len(planes) + 2), *map(len, planes)])
    return b"".join([np.append(rows, offsets).tobytes(), *planes])


def decompress_rows(
    stored: bytes | NDArray[np.uint8], dtype: Any, rows: slice = slice(None)
) -> NDArray[Any]:
    """`dtype` is that of one row."""
    stored, width = np.frombuffer(stored, np.uint8), np.dtype(dtype).itemsize
    start, stop, _ = rows.indices(int(stored[:8].view(np.int64)[0]))
    table = np.zeros((stop - start, width), np.uint8)
    for block in range(start // BLOCK_ROWS, -(-stop // BLOCK_ROWS)):
        offsets = np.frombuffer(stored, np.int64, width + 1, 8 + 8 * block * width).tolist()
        first = block * BLOCK_ROWS
        part = table[max(first - start, 0) : first + BLOCK_ROWS - start]
        skipped = max(start - first, 0)
        for byte in range(width):
            plane = stored[offsets[byte] : offsets[byte + 1]]
            if len(plane) > 1:
                plain = isal_zlib.decompress(plane.data, _RAW_DEFLATE, BLOCK_ROWS)
                part[:, byte] = np.frombuffer(plain, np.uint8, len(part), skipped)
            elif plane[0]:
                part[:, byte] = plane[0]
    return np.frombuffer(table.reshape(-1), dtype)


def _compress_plane(plane: NDArray[np.uint8]) -> bytes:
    """A constant plane is stored as its one byte, which is shorter than any deflate stream."""
    if (plane == plane[0]).all():
        return plane[:1].tobytes()
    return isal_zlib.compress(plane.data, 1, _RAW_DEFLATE)
