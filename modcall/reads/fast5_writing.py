"""Writing fast5 with the fields and string types that older programs expect."""

from collections.abc import Mapping
from pathlib import Path

import h5py
import numpy as np

from modcall.reads.read import Signal

DIGITISATION = 8192


def write_single_fast5(
    path: Path,
    read_id: str,
    signal: Signal,
    number: int,
    context: Mapping[str, str],
    tracking: Mapping[str, str],
) -> None:
    with h5py.File(path, "w") as file:
        file.attrs["file_version"] = 2.0
        raw = file.create_group(f"Raw/Reads/Read_{number}")
        run = file.create_group("UniqueGlobalKey")
        write_read(raw, run, read_id, signal, number, context, tracking)


def write_read(
    raw: h5py.Group,
    run: h5py.Group,
    read_id: str,
    signal: Signal,
    number: int,
    context: Mapping[str, str],
    tracking: Mapping[str, str],
) -> None:
    """Write a read into its `raw` and `run` groups, whose paths depend on the kind of fast5."""
    samples = signal.raw
    raw.create_dataset("Signal", data=samples, chunks=samples.shape, compression=1)
    raw.attrs.update(
        read_id=np.bytes_(read_id),
        read_number=np.int32(number),
        start_time=np.uint64(0),
        duration=np.uint32(len(samples)),
        start_mux=np.uint8(1),
    )
    run.create_group("channel_id").attrs.update(
        channel_number=np.bytes_("1"),
        digitisation=float(DIGITISATION),
        offset=float(signal.offset),
        range=float(signal.scale) * DIGITISATION,
        sampling_rate=float(signal.sample_rate),
    )
    for name, tags in (("context_tags", context), ("tracking_id", tracking)):
        run.create_group(name).attrs.update({key: np.bytes_(text) for key, text in tags.items()})
