"""Read ids in bulk: packing them into arrays, hashing them, and removing basecallers' suffixes."""

import re
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

Hashes = NDArray[np.uint64]
Ids = NDArray[np.bytes_]

_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def pack_ids(ids: Iterable[str]) -> Ids:
    return np.array([name.encode() for name in ids], np.bytes_)


def hash_ids(ids: Ids, seed: int = 0) -> Hashes:
    """A 64-bit hash of each id, which is the same on every machine and for any width of array."""
    words = -(-ids.itemsize // 8)
    hashes = np.full(len(ids), seed % 2**64, np.uint64)
    for word in ids.astype(f"S{8 * words}").view("<u8").reshape(-1, words).T:
        hashes = np.where(word == 0, hashes, _mix(_mix(hashes + np.uint64(1)) ^ word))
    return hashes


def uuid_in(name: str) -> str | None:
    """The UUID in a name such as `ID_Basecall_1D_template`, or None unless it has exactly one.

    The name of a duplex read has two.
    """
    found = _UUID.findall(name.lower())
    return found[0] if len(found) == 1 else None


def _mix(values: Hashes) -> Hashes:
    """The finaliser of SplitMix64."""
    values = (values ^ values >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ values >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return values ^ values >> np.uint64(31)
