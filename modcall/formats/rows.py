"""Formatting columns of numbers and words as tab-separated text.

This is several times faster than polars (`python benchmarks/libraries.py`).
"""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from modcall.kernels import inlined, lean_kernel
from modcall.simd import load_bytes, lowest_bit, store_bytes

_WORD = -1
_NAN = -(2**62)
_NUMBER_BYTES = 21
_TAB, _NEWLINE, _POINT, _MINUS = b"\t\n.-"
_SPARE = 8
"""Text is copied eight bytes at a time, so each buffer ends in this many spare bytes."""
_NAN_TEXT, _ZEROS, _UNKNOWN_BASES = (
    int.from_bytes(text, "little") for text in (b"nan", b"0" * 8, b"N" * 4)
)
_FOUR_BASES = np.array(
    [int.from_bytes(bytes(letters), "little") for letters in product(b"ACGT", repeat=4)]
)


class Numbers(NamedTuple):
    """A column of integers, printed as multiples of 10 ** -decimals, with up to 7 decimals."""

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
    bounds = np.cumsum([0, *map(len, words)])
    letters = np.frombuffer(b"".join([*words, bytes(_SPARE)]), np.uint8)
    text = np.empty(count * width + _SPARE, np.uint8)
    return text[: _write_rows(cells, decimals, letters, bounds, text)].tobytes()


@inlined
def _eight_digits(value: int) -> int:
    """The decimal digits of a number below 10**8, one in each byte, the first in the lowest.

    Each step splits every group of digits in two, and divides by multiplying and shifting.
    """
    high = value * 109_951_163 >> 40
    fours = high | (value - 10_000 * high) << 32
    high = fours * 5243 >> 19 & 0x0000007F_0000007F
    twos = high | (fours - 100 * high) << 16
    high = twos * 103 >> 10 & 0x000F_000F_000F_000F
    return high | (twos - 10 * high) << 8


@inlined
def _write_digits(text: NDArray[np.uint8], end: int, value: int, least: int, places: int) -> int:
    """Write a number below 10**8 with at least so many digits, and return the text's new end."""
    digits = _eight_digits(value)
    zeros = min(lowest_bit(digits) >> 3, 8 - least)
    store_bytes(text, end, (digits | _ZEROS) >> 8 * zeros)
    end += 8 - zeros
    if places:
        store_bytes(text, end - places, (digits | _ZEROS) >> 8 * (8 - places) << 8 | _POINT)
    return end + (places > 0)


@inlined
def _write_number(text: NDArray[np.uint8], end: int, value: int, places: int) -> int:
    if value == _NAN:
        store_bytes(text, end, _NAN_TEXT)
        return end + 3
    text[np.uint64(end)] = _MINUS
    end, value, least = end + (value < 0), abs(value), 1
    if value >= 10**8:
        for unit in (10**16, 10**8):
            if value >= unit or least == 8:
                end = _write_digits(text, end, value // unit, least, min(places, 0))
                value, least = value % unit, 8
    return _write_digits(text, end, value, max(least, places + 1), places)


@lean_kernel
def _write_rows(
    cells: NDArray[np.int64],
    decimals: NDArray[np.int64],
    letters: NDArray[np.uint8],
    bounds: NDArray[np.int64],
    text: NDArray[np.uint8],
) -> int:
    """A column's `decimals` is `_WORD` for words, and `_WORD - k` for k-mers."""
    end = min(len(text), 0)  # a literal would have its callee compiled twice
    for row in range(cells.shape[1]):
        for column in range(cells.shape[0]):
            value, places = cells[column, row], decimals[column]
            if places == _WORD:
                first, last = bounds[np.uint64(value)], bounds[np.uint64(value + 1)]
                while first < last:
                    store_bytes(text, end, load_bytes(letters, first))
                    end, first = end + min(last - first, 8), first + 8
            elif places < _WORD:
                left = _WORD - places
                while left > 0:
                    four = _FOUR_BASES[np.uint64(value << 8 >> 2 * left & 255)]
                    store_bytes(text, end, four if value >= 0 else _UNKNOWN_BASES)
                    end, left = end + min(left, 4), left - 4
            else:
                end = _write_number(text, end, value, places)
            text[np.uint64(end)] = _TAB
            end += 1
        text[np.uint64(end - 1)] = _NEWLINE
    return end
