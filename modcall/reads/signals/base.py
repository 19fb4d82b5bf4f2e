"""What the signal formats have in common, and finding their files."""

from collections.abc import Iterable
from importlib import import_module
from pathlib import Path
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from modcall.chemistry.detection import RunInfo
from modcall.errors import ModcallError, ReadSkipped
from modcall.files import find_files
from modcall.reads.ids import Ids, pack_ids
from modcall.reads.read import Signal

MAX_SAMPLES = 200_000_000
"""The most samples in one read: eleven hours at 5 kHz."""

DAMAGE = (
    OSError,
    LookupError,
    ValueError,
    RuntimeError,
    TypeError,
    AttributeError,
    MemoryError,
    OverflowError,
)
"""What the readers' libraries raise on a damaged file."""

_READERS = {".fast5": "fast5", ".pod5": "pod5", ".slow5": "slow5", ".blow5": "slow5"}

CHUNK = np.dtype(
    [
        *(("read", "u4"), ("start", "i8"), ("size", "i4"), ("samples", "u4")),
        *(("offset", "f4"), ("scale", "f4"), ("sample_rate", "f4")),
    ]
)
"""Where a piece of a read lies in its file. `read` is the read's number in the file. A reader
that finds reads by their ids fills in nothing else."""
Chunks = NDArray[np.void]


class SignalFile(Protocol):
    def __init__(self, path: Path, scratch: Path) -> None:
        """Open a file. Whatever a library must write goes into the folder `scratch`."""

    def runs(self) -> set[RunInfo]: ...

    def list_reads(self) -> Iterable[tuple[Ids, Chunks]]:
        """In batches: the ids of some reads, and their chunks in order."""

    def signal(self, read_id: str, chunks: Chunks) -> Signal: ...

    def close(self) -> None: ...


def reader_for(path: Path) -> type[SignalFile]:
    """The class that reads this file. Its library is imported only now."""
    kind = _READERS[path.suffix.lower()]
    return getattr(import_module(f"modcall.reads.signals.{kind}"), f"{kind.capitalize()}Reader")


def find_signal_files(paths: Iterable[Path]) -> list[Path]:
    """The given files, and those in the given folders at any depth, in a fixed order."""
    files = list(dict.fromkeys(find_files(paths, tuple(_READERS))))
    for file in files:
        if file.suffix.lower() not in _READERS:
            kinds = ", ".join(_READERS)
            raise ModcallError(f"found no signal in {file}: its name must end in one of {kinds}")
    return files


def listed_by_id(ids: Iterable[str]) -> Iterable[tuple[Ids, Chunks]]:
    names = list(ids)
    for name in names:
        if not name.isprintable():
            raise ValueError(f"{name[:40]!r} is not a read id")
    chunks = np.zeros(len(names), CHUNK)
    chunks["read"] = np.arange(len(names))
    return [(pack_ids(names), chunks)]


def calibrated(raw: NDArray[np.int16], offset: float, scale: float, sample_rate: float) -> Signal:
    """Round the calibration as pod5 stores it, so that every format gives the same currents."""
    return Signal(raw, float(np.float32(offset)), float(np.float32(scale)), float(sample_rate))


def check_length(samples: int) -> None:
    if samples > MAX_SAMPLES:
        raise ReadSkipped(f"more than {MAX_SAMPLES:,} samples")
