"""Writing signal as the sequencer does."""

import uuid
from collections.abc import Mapping
from dataclasses import fields
from datetime import UTC, datetime
from pathlib import Path

import h5py
import numpy as np

from modcall.chemistry.pores import Chemistry
from modcall.errors import UsageError
from modcall.reads.fast5_writing import DIGITISATION, write_read, write_single_fast5
from modcall.reads.read import Signal
from modcall.simulation.settings import SignalFormat

_START = datetime(2020, 1, 1, tzinfo=UTC)


def write_signals(
    folder: Path,
    signals: Mapping[str, Signal],
    first_number: int,
    chemistry: Chemistry,
    format: SignalFormat,
) -> None:
    """Write signals by read id, numbered from `first_number`, into a subfolder for the format."""
    suffix = "pod5" if format == "pod5" else "fast5"
    path = folder / suffix / f"reads_{first_number}.{suffix}"
    path.parent.mkdir(exist_ok=True)
    numbered = dict(enumerate(signals.items(), first_number))
    context, tracking = _run_metadata(chemistry)
    if format == "pod5":
        _write_pod5(path, numbered, context, tracking)
    elif format == "single-fast5":
        for number, (read_id, signal) in numbered.items():
            single = path.with_stem(f"read_{number}")
            write_single_fast5(single, read_id, signal, number, context, tracking)
    else:
        with h5py.File(path, "w") as file:
            file.attrs.update(file_version=np.bytes_("2.0"), file_type=np.bytes_("multi-read"))
            for number, (read_id, signal) in numbered.items():
                group = file.create_group(f"read_{read_id}")
                group.attrs["run_id"] = np.bytes_(tracking["run_id"])
                raw = group.create_group("Raw")
                write_read(raw, group, read_id, signal, number, context, tracking)


def _run_metadata(chemistry: Chemistry) -> tuple[dict[str, str], dict[str, str]]:
    context = {
        "experiment_type": "rna" if chemistry.molecule == "rna" else "genomic_dna",
        "sequencing_kit": chemistry.kits[0].lower(),
    }
    tracking = {"run_id": "simulated", "flow_cell_product_code": chemistry.flow_cells[0]}
    return context, tracking


def _write_pod5(
    path: Path,
    reads: Mapping[int, tuple[str, Signal]],
    context: dict[str, str],
    tracking: dict[str, str],
) -> None:
    import pod5

    unknown = dict.fromkeys((field.name for field in fields(pod5.RunInfo)), "")
    known = {
        "acquisition_start_time": _START,
        "protocol_start_time": _START,
        "adc_min": -DIGITISATION // 2,
        "adc_max": DIGITISATION // 2 - 1,
        "context_tags": context,
        "tracking_id": tracking,
        "flow_cell_product_code": tracking["flow_cell_product_code"],
        "sequencing_kit": context["sequencing_kit"],
        "software": "modcall simulate",
    }
    runs = {
        rate: pod5.RunInfo(
            **unknown
            | known
            | {"acquisition_id": f"simulated_{rate:g}", "sample_rate": round(rate)}
        )
        for rate in {signal.sample_rate for _, signal in reads.values()}
    }
    with pod5.Writer(path) as writer:
        writer.add_reads(
            [
                pod5.Read(
                    read_id=_as_uuid(read_id),
                    pore=pod5.Pore(channel=1, well=1, pore_type="simulated"),
                    calibration=pod5.Calibration(signal.offset, signal.scale),
                    read_number=number,
                    start_sample=0,
                    median_before=float("nan"),
                    end_reason=pod5.EndReason(pod5.EndReasonEnum.SIGNAL_POSITIVE, forced=False),
                    run_info=runs[signal.sample_rate],
                    signal=signal.raw,
                )
                for number, (read_id, signal) in reads.items()
            ]
        )


def _as_uuid(read_id: str) -> uuid.UUID:
    try:
        return uuid.UUID(read_id)
    except ValueError:
        raise UsageError(
            f"pod5 cannot hold the read id {read_id!r}, which is no UUID; "
            "give --signal-format fast5"
        ) from None
