"""Basecalls that are not aligned yet, from FASTQ or from a basecaller's BAM file."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pysam
from numpy.typing import NDArray

from modcall.errors import ModcallError
from modcall.files import find_files, open_text

FASTQ_ENDINGS = (".fastq", ".fq", ".fastq.gz", ".fq.gz")

_KEPT_TAG = re.compile(
    r"(mv:B:[cC]|ML:B:C)(,[0-9]{1,3})++|(ts|ns|sp|dx|MN):i:-?[0-9]{1,9}|(pi|MM):Z:[!-~]+"
)
_PARENT = "parent_read_id="
"""How Guppy and MinKNOW name the signal of a split read."""
_ID = re.compile(r"[!-?A-~][!-~]{0,253}")
_SEQUENCE, _QUALITIES = re.compile(r"[A-Za-z]*"), re.compile(r"[!-~]*")


class Basecall(NamedTuple):
    read_id: str
    sequence: str
    qualities: str
    tags: str
    """The SAM tags that tie it to the signal or hold earlier calls, each led by a tab."""


def read_basecalls(paths: Sequence[Path]) -> Iterator[Basecall]:
    """Read FASTQ and unaligned BAM files. Of a folder, the FASTQ files, or else the BAM files."""
    for path in find_basecall_files(paths):
        yield from _read_bam(path) if _is_bam(path) else _read_fastq(path)


def find_basecall_files(paths: Sequence[Path]) -> list[Path]:
    found = []
    for path in paths:
        files = list(find_files([path], (*FASTQ_ENDINGS, ".bam")))
        found += [file for file in files if not _is_bam(file)] or files
    return list(dict.fromkeys(found))


def move_tags(moves: NDArray[np.integer], stride: int, start: int) -> str:
    return f"\tmv:B:c,{stride},{','.join(map(str, moves.tolist()))}\tts:i:{start}"


def _is_bam(path: Path) -> bool:
    return path.suffix.lower() == ".bam"


def _kept_tags(read_id: str, fields: list[str]) -> str:
    tags = (field.replace(_PARENT, "pi:Z:", 1) for field in fields)
    first = {tag[:2]: tag for tag in reversed([*filter(_KEPT_TAG.fullmatch, tags)])}
    return "".join(f"\t{tag}" for tag in reversed(first.values()) if tag != f"pi:Z:{read_id}")


def _read_fastq(path: Path) -> Iterator[Basecall]:
    with open_text(path) as text:
        lines = enumerate(map(str.strip, text), 1)
        for number, title in lines:
            if not title:
                continue
            sequence, plus, qualities = (next(lines, (0, ""))[1] for _ in range(3))
            fields = title[1:].split()
            is_whole = plus.startswith("+") and len(sequence) == len(qualities)
            if not (title.startswith("@") and fields and is_whole):
                raise ModcallError(
                    f"{path}, line {number}: not a whole four-line FASTQ record; "
                    "check whether the file was cut short"
                )
            for what, pattern, value in (
                ("id", _ID, fields[0]),
                ("sequence", _SEQUENCE, sequence),
                ("quality line", _QUALITIES, qualities),
            ):
                if not pattern.fullmatch(value):
                    raise ModcallError(
                        f"{path}, line {number}: the {what} of this record is not valid FASTQ; "
                        "use the file as the basecaller wrote it"
                    )
            yield Basecall(fields[0], sequence, qualities, _kept_tags(fields[0], fields[1:]))


def _read_bam(path: Path) -> Iterator[Basecall]:
    try:
        with pysam.AlignmentFile(str(path.absolute()), check_sq=False) as file:
            for record in file:
                if record.is_mapped:
                    raise ModcallError(f"{path} is aligned already; give it as --bam")
                fields = record.to_string().split("\t")
                yield Basecall(fields[0], fields[9], fields[10], _kept_tags(fields[0], fields[11:]))
    except (OSError, ValueError) as error:
        raise ModcallError(f"cannot read {path}: {error}; check that the file is whole") from error
