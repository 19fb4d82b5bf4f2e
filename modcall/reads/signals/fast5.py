"""Single- and multi-read fast5, through the low-level interface of h5py, which is the fast one."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import vbz_h5py_plugin  # noqa: F401 (importing it registers the VBZ filter)
from isal import isal_zlib
from numpy.typing import NDArray

from modcall.chemistry.detection import METADATA_KEYS, RunInfo
from modcall.reads.basecalls import UnalignedRead, move_tags
from modcall.reads.ids import Ids
from modcall.reads.read import Signal
from modcall.reads.signals.base import Chunks, calibrated, check_length, listed_by_id

_CALIBRATION = (b"offset", b"range", b"digitisation", b"sampling_rate")
_ACCESS = h5py.h5p.create(h5py.h5p.FILE_ACCESS)
_ACCESS.set_file_locking(False, ignore_when_disabled=True)


class Fast5Reader:
    def __init__(self, path: Path, scratch: Path) -> None:
        self._file = h5py.h5f.open(bytes(path), h5py.h5f.ACC_RDONLY, _ACCESS)
        self._is_single = self._file.links.exists(b"UniqueGlobalKey")

    def list_reads(self) -> Iterable[tuple[Ids, Chunks]]:
        return listed_by_id(self._ids)

    @cached_property
    def _ids(self) -> list[str]:
        if self._is_single:
            return [_text(h5py.h5a.open(self._file, b"read_id", obj_name=self._raw_group("")))]
        return [name[5:].decode() for name in _members(self._file) if name.startswith(b"read_")]

    def runs(self) -> set[RunInfo]:
        """The run of the first read; the sequencer writes one run into a file."""
        first = "" if self._is_single else self._ids[0]
        metadata: dict[str, str] = {}
        for name in (b"/context_tags", b"/tracking_id"):
            if self._file.links.exists(path := self._run_group(first) + name):
                group = h5py.h5g.open(self._file, path)
                keys = (key for key in METADATA_KEYS if h5py.h5a.exists(group, key.encode()))
                metadata |= {key: _text(h5py.h5a.open(group, key.encode())) for key in keys}
        return {RunInfo.from_metadata(metadata)}

    def signal(self, read_id: str, chunks: Chunks) -> Signal:
        channel = h5py.h5g.open(self._file, self._run_group(read_id) + b"/channel_id")
        offset, span, digitisation, rate = (_number(channel, name) for name in _CALIBRATION)
        raw = _samples(h5py.h5d.open(self._file, self._raw_group(read_id) + b"/Signal"))
        return calibrated(raw, offset, span / digitisation if digitisation else 0, rate)

    def basecalls(self) -> Iterator[UnalignedRead]:
        """The newest basecall of each read that has one."""
        root = h5py.Group(h5py.h5g.open(self._file, b"/"))
        for read_id in self._ids:
            analyses = root.get("Analyses" if self._is_single else f"read_{read_id}/Analyses", {})
            for name in sorted(analyses, reverse=True):
                if fastq := analyses[name].get("BaseCalled_template/Fastq"):
                    _, sequence, _, qualities = fastq[()].decode().split("\n")[:4]
                    yield UnalignedRead(read_id, sequence, qualities, _moves(analyses, name))
                    break

    def close(self) -> None:
        self._file.close()

    def _run_group(self, read_id: str) -> bytes:
        return b"UniqueGlobalKey" if self._is_single else f"read_{read_id}".encode()

    def _raw_group(self, read_id: str) -> bytes:
        if self._is_single:
            return b"Raw/Reads/" + _members(h5py.h5g.open(self._file, b"Raw/Reads"))[0]
        return f"read_{read_id}/Raw".encode()


def _members(group: Any) -> list[bytes]:
    names: list[bytes] = []
    group.links.iterate(names.append)
    return names


def _text(attribute: Any) -> str:
    stored = attribute.get_type()
    if isinstance(stored, h5py.h5t.TypeStringID) and not stored.is_variable_str():
        value = np.empty((), f"S{attribute.get_storage_size()}")
        attribute.read(value, stored)
    else:
        value = np.empty(attribute.shape, attribute.dtype)
        attribute.read(value)
    text = value.item()
    return (
        text.partition(b"\0")[0].decode(errors="replace") if isinstance(text, bytes) else str(text)
    )


def _number(group: Any, name: bytes) -> float:
    attribute, value = h5py.h5a.open(group, name), np.empty(())
    try:
        attribute.read(value, h5py.h5t.NATIVE_DOUBLE)
    except OSError:  # Some converters store numbers as text.
        return float(_text(attribute))
    return float(value)


def _samples(dataset: Any) -> NDArray[np.int16]:
    (length,) = dataset.shape
    check_length(length)
    layout = dataset.get_create_plist()
    filters = [layout.get_filter(n)[0] for n in range(layout.get_nfilters())]
    if filters == [h5py.h5z.FILTER_DEFLATE] and dataset.get_type() == h5py.h5t.NATIVE_INT16:
        return _inflate(dataset, length, layout.get_chunk()[0])
    raw = np.empty(length, np.int16)
    dataset.read(h5py.h5s.ALL, h5py.h5s.ALL, raw, h5py.h5t.NATIVE_INT16)
    return raw


def _inflate(dataset: Any, length: int, chunk: int) -> NDArray[np.int16]:
    """Unpack gzip chunks with ISA-L, in under half the time of HDF5's zlib."""
    raw = np.empty(length, np.int16)
    for start in range(0, length, chunk):
        is_plain, data = dataset.read_direct_chunk((start,))
        try:
            samples = data if is_plain else isal_zlib.decompress(data, bufsize=2 * len(data))
        except isal_zlib.error as error:  # type: ignore[misc]
            raise OSError(f"cannot unpack the signal: {error}") from error
        raw[start : start + chunk] = np.frombuffer(samples, np.int16)[: length - start]
    return raw


def _moves(analyses: h5py.Group, name: str) -> str:
    """Guppy's move table as SAM tags, if the basecall has one."""
    basecall = analyses[name]
    try:
        segmentation = basecall.attrs["segmentation"]
        group = np.asarray(segmentation).astype(str).item().rpartition("/")[2]
        return move_tags(
            basecall["BaseCalled_template/Move"][()],
            stride=basecall["Summary/basecall_1d_template"].attrs["block_stride"],
            start=analyses[group]["Summary/segmentation"].attrs["first_sample_template"],
        )
    except KeyError:
        return ""
