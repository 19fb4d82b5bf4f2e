"""Bases as small integers: A, C, G, T (or U) are 0 to 3."""

import numpy as np
from numpy.typing import NDArray

Codes = NDArray[np.uint8]

BASES = "ACGT"
UNKNOWN = 255
"""The code of N and of every other ambiguous letter."""

_CODE_OF_BYTE = np.full(256, UNKNOWN, np.uint8)
_CODE_OF_BYTE[list(b"ACGTUacgtu")] = [0, 1, 2, 3, 3] * 2
_BYTE_OF_CODE = np.full(256, ord("N"), np.uint8)
_BYTE_OF_CODE[:4] = list(BASES.encode())
_COMPLEMENT = np.full(256, UNKNOWN, np.uint8)
_COMPLEMENT[:4] = [3, 2, 1, 0]


def encode(sequence: str) -> Codes:
    """The codes of a sequence in upper or lower case. U is read as T."""
    return _CODE_OF_BYTE.take(np.frombuffer(sequence.encode("ascii", "replace"), np.uint8))


def decode(codes: Codes) -> str:
    return _BYTE_OF_CODE.take(codes).tobytes().decode()


def reverse_complement(codes: Codes) -> Codes:
    return _COMPLEMENT.take(codes[::-1])
