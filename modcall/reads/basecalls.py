"""Basecalls that are not aligned yet, from FASTQ or from a basecaller's BAM, SAM or CRAM file."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pysam
from numpy.typing import NDArray

from modcall.errors import ModcallError
from modcall.files import find_files, open_text

FASTQ_ENDINGS = (".fastq", ".fq", ".fastq.gz", ".fq.gz")
ALIGNMENT_ENDINGS = (".bam", ".sam", ".cram", ".ubam", ".sam.gz")

_TAG = re.compile(
    r"[A-Za-z][A-Za-z0-9]:(A:[!-~]|i:-?\d{1,9}|f:-?\d+(\.\d*)?([eE][-+]?\d+)?|Z:[ -~]*"
    r"|H:([0-9A-F]{2})*|B:[cCsSiI](,-?\d{1,9})*+|B:f(,-?\d+(\.\d*)?([eE][-+]?\d+)?)*+)",
    re.ASCII,
)
_ALIGNMENT_TAG = re.compile(r"(NM|MD|SA|AS|CG|cg|cm|cs|de|dv|ms|nn|rl|s1|s2|tp|zd):|ts:A:")
"""Tags that describe an earlier alignment, and would be wrong for a new one."""
_PARENT = "parent_read_id="
"""The field of a FASTQ title in which Guppy and MinKNOW name the signal of a split read."""
_ID = re.compile(r"[!-?A-~][!-~]{0,253}")
_SEQUENCE, _QUALITIES = re.compile(r"[A-Za-z]*"), re.compile(r"[!-~]*")


class UnalignedRead(NamedTuple):
    read_id: str
    sequence: str
    qualities: str
    tags: str
    """The read's SAM tags as text, each preceded by a tab."""


def read_basecalls(paths: Sequence[Path]) -> Iterator[UnalignedRead]:
    """Read FASTQ files, and unaligned BAM, SAM or CRAM files."""
    for path in paths:
        yield from _read_fastq(path) if is_fastq(path) else _read_records(path)


def header_lines(paths: Sequence[Path]) -> Iterator[str]:
    """The read groups, programs and comments in the headers of those files that have one."""
    for path in paths:
        if not is_fastq(path):
            with _open_unaligned(path) as file:
                lines = str(file.header).splitlines()
            yield from (line for line in lines if not line.startswith("@SQ"))


def find_basecall_files(paths: Sequence[Path]) -> list[Path]:
    """The given files, and each folder's FASTQ files or else its BAM, SAM and CRAM files."""
    found = []
    for path in paths:
        files = list(find_files([path], FASTQ_ENDINGS + ALIGNMENT_ENDINGS))
        found += [file for file in files if is_fastq(file)] or files
    return list(dict.fromkeys(found))


def move_tags(moves: NDArray[np.integer], stride: int, start: int) -> str:
    return f"\tmv:B:c,{stride},{','.join(map(str, moves.tolist()))}\tts:i:{start}"


def is_fastq(path: Path) -> bool:
    return not path.name.lower().endswith(ALIGNMENT_ENDINGS)


def _kept_tags(read_id: str, tags: Iterable[str]) -> str:
    """The tags to carry over to a new alignment, as text.

    Only the first tag of each name is kept. Tags of an earlier alignment are dropped, and so is a
    `pi` tag that names the read itself as its parent.
    """
    first: dict[str, str] = {}
    for tag in tags:
        if not _ALIGNMENT_TAG.match(tag) and tag != f"pi:Z:{read_id}":
            first.setdefault(tag[:2], tag)
    return "".join(f"\t{tag}" for tag in first.values())


def _title_tags(title: str) -> Iterator[str]:
    """The SAM tags of a FASTQ title. Where tabs separate them, their values may hold spaces."""
    for field in title.split("\t"):
        is_one_tag = "\t" in title and _TAG.fullmatch(field)
        words = [field] if is_one_tag else field.replace(_PARENT, "pi:Z:").split()
        yield from filter(_TAG.fullmatch, words)


def _read_fastq(path: Path) -> Iterator[UnalignedRead]:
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
            yield UnalignedRead(
                fields[0], sequence, qualities, _kept_tags(fields[0], _title_tags(title))
            )


@contextmanager
def _open_unaligned(path: Path) -> Iterator[pysam.AlignmentFile]:
    try:
        with pysam.AlignmentFile(str(path.absolute()), check_sq=False) as file:
            # To decode an aligned CRAM file, htslib might look for its reference on the network.
            if file.is_cram and file.nreferences:
                raise _aligned_already(path)
            yield file
    except (OSError, ValueError) as error:
        raise ModcallError(
            f"cannot read {path} as unaligned reads: {error}; check that the file is whole and, if "
            "its reads are mapped, that its header has their @SQ lines"
        ) from error


def _read_records(path: Path) -> Iterator[UnalignedRead]:
    with _open_unaligned(path) as file:
        for record in file.fetch(until_eof=True):
            if record.is_mapped:
                raise _aligned_already(path)
            fields = record.to_string().split("\t")
            # htslib prints six digits of a float, which would change its value.
            tags = (
                f"{tag[:5]}{record.get_tag(tag[:2]):.9g}" if tag[3] == "f" else tag
                for tag in fields[11:]
            )
            yield UnalignedRead(fields[0], fields[9], fields[10], _kept_tags(fields[0], tags))


def _aligned_already(path: Path) -> ModcallError:
    return ModcallError(f"{path} is aligned already; give it as --bam, with no unaligned file")
