"""Files of alignments: opening them, joining their headers, and turning any of them into BAM."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import pysam

from modcall.errors import ModcallError
from modcall.reads.reference import Reference
from modcall.reads.regions import Region


class FileHeader(NamedTuple):
    """What the header and the index of one file of alignments say."""

    lines: list[str]
    """The header's lines. The @SQ lines are left out if they are the same as the first file's."""
    has_other_contigs: bool
    first: int | None
    """The virtual offset of the first record, or None unless the file is compressed BAM."""
    has_index: bool


@contextmanager
def reading(name: Path) -> Iterator[None]:
    """Turn whatever pysam raises into an error that names the file."""
    try:
        yield
    except (OSError, ValueError, NotImplementedError) as error:
        raise ModcallError(f"cannot read {name} as BAM, SAM or CRAM: {error}") from error


def open_alignments(path: Path, reference: Reference, threads: int = 1) -> pysam.AlignmentFile:
    """Open a BAM, SAM or CRAM file, with its index if it has one."""
    pysam.set_verbosity(0)
    if not path.is_file():
        raise ModcallError(f"{path} must be a file: it is read more than once")
    with reading(path):
        return pysam.AlignmentFile(
            str(path.absolute()),
            check_sq=False,
            reference_filename=str(reference.indexed_path),
            threads=threads,
        )


def lengths_of(header: pysam.AlignmentHeader) -> dict[str, int]:
    return dict(zip(header.references, header.lengths, strict=True))


def is_unaligned(path: Path, reference: Reference) -> bool:
    """Whether the header names no contig, as in a file straight from the basecaller."""
    with open_alignments(path, reference) as file:
        return not file.nreferences


def survey(path: Path, reference: Reference, usual: pysam.AlignmentHeader) -> FileHeader:
    """Read a file's header and check it against the reference. `usual` is the first file's."""
    with open_alignments(path, reference) as file, reading(path):
        lengths = lengths_of(file.header)
        _check_contigs(lengths, reference, path)
        is_other = (file.references, file.lengths) != (usual.references, usual.lengths)
        lines = str(file.header).splitlines()
        return FileHeader(
            [line for line in lines if is_other or not line.startswith("@SQ")],
            is_other,
            file.tell() if file.is_bam and file.compression == "BGZF" else None,
            file.has_index() and not _has_newer_data_than_index(path),
        )


def join_headers(
    first: pysam.AlignmentHeader, others: Sequence[FileHeader]
) -> pysam.AlignmentHeader:
    """Merge headers. Where contigs, read groups or programs have one name, the first is kept."""
    if not others:
        return first
    lines = *str(first).splitlines(), *(line for file in others for line in file.lines)
    return pysam.AlignmentHeader.from_text(join_header_lines(lines))


def read_group_samples(header: pysam.AlignmentHeader) -> dict[str, str]:
    """The sample name of each read group. It is empty unless they name more than one sample."""
    lines = re.findall(r"^@RG\t(.*)", str(header), re.MULTILINE)
    groups = [{field[:2]: field[3:] for field in line.split("\t")} for line in lines]
    names = {group["ID"]: group["SM"] for group in groups if {"ID", "SM"} <= group.keys()}
    return names if len(set(names.values())) > 1 else {}


def join_header_lines(given: Iterable[str]) -> str:
    """The text of a header that has each of these lines once, but no @HD line."""
    lines: dict[tuple[str, str], str] = {}
    for line in given:
        names = (field for field in line.split("\t") if field.startswith(("SN:", "ID:")))
        if line and not line.startswith("@HD"):
            lines.setdefault((line[:3], next(names, line)), line)
    return "".join(f"{line}\n" for line in lines.values())


def convert(
    path: Path,
    target: Path,
    header: pysam.AlignmentHeader,
    reference: Reference,
    regions: Sequence[Region],
    threads: int,
) -> None:
    """Copy a file, or its sorted regions through its index, to a BAM file with another header."""
    with (
        open_alignments(path, reference, threads) as file,
        pysam.AlignmentFile(
            str(target.absolute()), "wb", header=header, threads=threads, format_options=["level=1"]
        ) as copy,
    ):
        has_same_numbers = header.references[: file.nreferences] == file.references
        for record in _records(file, path, regions):
            if not has_same_numbers:
                record = pysam.AlignedSegment.fromstring(record.to_string(), header)
            copy.write(record)


def _records(
    file: pysam.AlignmentFile, path: Path, regions: Sequence[Region]
) -> Iterator[pysam.AlignedSegment]:
    with reading(path):
        if not regions:
            yield from _numbered(file)
        for _, on_contig in groupby(regions, key=lambda region: region.contig):
            copied_up_to = 0
            for region in on_contig:
                yield from (r for r in file.fetch(*region) if r.reference_start >= copied_up_to)
                copied_up_to = region.end


def _numbered(file: pysam.AlignmentFile) -> Iterator[pysam.AlignedSegment]:
    count = 0
    try:
        for count, record in enumerate(file, 1):  # noqa: B007
            yield record
    except OSError as error:  # pysam calls every flaw a truncated file.
        cure = "; is --reference the one that it was written with?" * file.is_cram
        raise OSError(f"record {count + 1:,} is malformed, blank or cut short{cure}") from error


def _check_contigs(lengths: dict[str, int], reference: Reference, path: Path) -> None:
    if not lengths:
        raise ModcallError(
            f"no read in {path} is mapped: its header names no contig. Align it first; "
            "commands that read signal map such files if all that are given are unaligned"
        )
    reference.check_names(lengths, path)
    for contig, length in lengths.items():
        if reference.lengths.get(contig, length) != length:
            raise ModcallError(
                f"{path} was mapped to another reference: {contig} has {length:,} bases "
                f"there, but {reference.lengths[contig]:,} in {reference.path}; "
                "give the reference that it was mapped to"
            )


def _has_newer_data_than_index(path: Path) -> bool:
    """Whether the index is older than the file.

    Such an index is not used: it could silently lose reads, and doing without it only costs time.
    """
    endings = (".bai", ".csi", ".crai")
    indexes = [Path(f"{stem}{end}") for stem in (path, path.with_suffix("")) for end in endings]
    made = path.stat().st_mtime
    return any(index.exists() and index.stat().st_mtime < made for index in indexes)
