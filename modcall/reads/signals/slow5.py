"""slow5 and blow5, through pyslow5, which has no switch for its messages on stderr."""

from collections.abc import Iterable
from contextlib import ExitStack
from hashlib import sha256
from pathlib import Path

import pyslow5

from modcall.chemistry.detection import METADATA_KEYS, RunInfo
from modcall.files import silent_stderr, utf8_name
from modcall.reads.ids import Ids
from modcall.reads.read import Signal
from modcall.reads.signals.base import Chunks, calibrated, check_length, listed_by_id


class Slow5Reader:
    def __init__(self, path: Path, scratch: Path) -> None:
        with path.open("rb") as file:  # The library crashes on anything else.
            start = file.read(24)
        if not start.startswith((b"BLOW5", b"#slow5")):
            raise OSError("it does not begin as slow5 and blow5 files do")
        if start.startswith(b"#") and b"\r" in start:
            raise OSError("its lines end in CR, which slow5 forbids; convert it with dos2unix")
        # The library writes an index beside what it opens, so it is given a link elsewhere.
        link = scratch / f"{sha256(bytes(path)).hexdigest()}{path.suffix.lower()}"
        if not link.is_symlink():
            link.symlink_to(path.resolve())
            index = Path(f"{path}.idx")
            if index.exists() and index.stat().st_mtime >= path.stat().st_mtime:
                Path(f"{link}.idx").symlink_to(index.resolve())
        self._index = Path(f"{link}.idx")
        self._stack = ExitStack()
        folder = self._stack.enter_context(utf8_name(scratch))
        with silent_stderr():
            self._file = pyslow5.Open(f"{folder}/{link.name}", "r")

    def list_reads(self) -> Iterable[tuple[Ids, Chunks]]:
        if not self._index.is_symlink():  # A run that was stopped may have left half of one.
            self._index.unlink(missing_ok=True)
        with silent_stderr():
            ids, _ = self._file.get_read_ids()
        if not ids:
            raise OSError("its records cannot be listed")
        return listed_by_id(ids)

    def runs(self) -> set[RunInfo]:
        keys = set(METADATA_KEYS).intersection(self._file.get_header_names())
        with silent_stderr():
            return {
                RunInfo.from_metadata({key: self._file.get_header_value(key, run) for key in keys})
                for run in range(self._file.get_num_read_groups())
            }

    def signal(self, read_id: str, chunks: Chunks) -> Signal:
        with silent_stderr():
            read = self._file.get_read(read_id)
        if read is None:
            raise OSError("a record cannot be unpacked")
        check_length(read["len_raw_signal"])
        scale = read["range"] / read["digitisation"] if read["digitisation"] else 0
        return calibrated(read["signal"], read["offset"], scale, read["sampling_rate"])

    def close(self) -> None:
        del self._file
        self._stack.close()
