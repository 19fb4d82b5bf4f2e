"""Formatting columns of numbers and words as tab-separated text.

This is several times faster than polars (`python benchmarks/libraries.py`).
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from modcall.kernels import lean_kernel

_WORD = -1
_NAN = -(2**62)
_NUMBER_BYTES = 21
_TAB, _NEWLINE, _POINT, _ZERO, _MINUS = b"\t\n.0-"
_N, _A, _ANY_BASE = b"naN"
_ACGT = int.from_bytes(b"ACGT", "little")


class Numbers(NamedTuple):
    """A column of integers, printed as multiples of 10 ** -decimals."""

    values: NDArray[np.integer]
    decimals: int = 0

    @classmethod
    def rounded(cls, values: NDArray[np.floating], decimals: int) -> "Numbers":
        """Round floats to this many decimals. NaN is printed as `nan`."""
        return cls(np.fmax(np.rint(values * 10.0**decimals), _NAN).astype(np.int64), decimals)


class Kmers(NamedTuple):
    """A column of rows of `all_kmers(4, k)`, printed as letters. Row -1 is all N."""

    rows: NDArray[np.integer]
    k: int


class Words(NamedTuple):
    """A column of `words[choices]`."""

    words: Sequence[str]
    choices: NDArray[np.integer] | int = 0


def format_rows(count: int, columns: Sequence[Numbers | Kmers | Words]) -> bytes:
    cells = np.empty((len(columns), count), np.int64)
    decimals = np.full(len(columns), _WORD)
    words: list[bytes] = []
    width = 0
    for number, column in enumerate(columns):
        if isinstance(column, Numbers):
            cells[number], decimals[number] = column
            width += _NUMBER_BYTES + 1
        elif isinstance(column, Kmers):
            cells[number], decimals[number] = column.rows, _WORD - column.k
            width += column.k + 1
        else:
            cells[number] = column.choices + np.int64(len(words))
            encoded = [word.encode() for word in column.words]
            words += encoded
            width += max(map(len, encoded), default=0) + 1
    bounds = np.cumsum([0, *map(len, words)]).astype(np.uint64)
    text = np.empty(count * width, np.uint8)
    size = _write_rows(cells, decimals, np.frombuffer(b"".join(words), np.uint8), bounds, text)
    return text[:size].tobytes()


@lean_kernel
def _write_rows(
    cells: NDArray[np.int64],
    decimals: NDArray[np.int64],
    letters: NDArray[np.uint8],
    bounds: NDArray[np.uint64],
    text: NDArray[np.uint8],
) -> int:
    one, ten = np.uint64(1), np.uint64(10)
    end = np.uint64(0)
    for row in range(cells.shape[1]):
        for column in range(cells.shape[0]):
            value, places = np.uint64(cells[column, row]), decimals[column]
            if places == _WORD:
                first, length = bounds[value], bounds[value + one] - bounds[value]
                for step in range(length):
                    text[end + np.uint64(step)] = letters[first + np.uint64(step)]
                end += length
            elif places < _WORD:
                for shift in range(2 * (_WORD - places - 1), -1, -2):
                    letter = _ACGT >> 8 * (cells[column, row] >> shift & 3) & 255
                    text[end] = letter if cells[column, row] >= 0 else _ANY_BASE
                    end += one
            elif cells[column, row] == _NAN:
                text[end], text[end + one], text[end + one + one] = _N, _A, _N
                end += np.uint64(3)
            else:
                text[end] = _MINUS
                end += np.uint64(cells[column, row] < 0)
                value = np.uint64(abs(cells[column, row]))
                digits, rest = 1, value // ten
                while rest:
                    digits, rest = digits + 1, rest // ten
                digits = max(digits, places + 1)
                end += np.uint64(digits + (places > 0))
                at = end
                for digit in range(digits):
                    at -= one
                    text[at] = np.uint64(_ZERO) + value % ten
                    value //= ten
                    if digit + 1 == places:
                        at -= one
                        text[at] = _POINT
            text[end] = _TAB
            end += one
        text[end - one] = _NEWLINE
    return int(end)
