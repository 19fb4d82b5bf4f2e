"""The files of a scan's results, and the archive of evidence that the scan of a region keeps."""

import io
import json
import shutil
import tarfile
from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import IO, cast

from modcall.errors import ModcallError
from modcall.files import cause_of
from modcall.formats import RUN
from modcall.pipeline.shards import Shard
from modcall.scanning.evidence import Genome
from modcall.scanning.pileup import ScanEvidence

FORMAT_VERSION = 2


class File(StrEnum):
    """The record of the run is written last, so a folder that has it is complete."""

    POSITIONS = "positions.tsv.gz"
    BED = "peaks.bed"
    PEAKS = "peaks.tsv.gz"
    MOTIFS = "motifs.tsv"
    CONTIG_MOTIFS = "contig_motifs.tsv"
    REPORT = "report.html"
    EVIDENCE = "evidence.tar"
    RECORD = RUN


def write_evidence(path: Path, evidence: ScanEvidence, pool: Shard) -> None:
    """A tar file of the contigs' lengths, the shards of every replicate, and the pool."""
    sides = {"sample": evidence.samples, "control": evidence.controls, "pool": [[pool]]}
    with tarfile.open(path, "w") as archive:
        _add(archive, "contigs.json", json.dumps(dict(evidence.genome.lengths)).encode())
        for side, replicates in sides.items():
            for replicate, shards in enumerate(replicates):
                for number, shard in enumerate(shards):
                    _add(archive, f"{label(side, replicate)}/{number}", shard.path.read_bytes())
        _add(archive, "end", b"")


def label(side: str, replicate: int) -> str:
    """The folder of one replicate in the archive."""
    return f"{side}{replicate or ''}"


def read_genome(path: Path) -> Genome:
    with _open(path) as archive:
        return Genome(json.load(_content(archive, next(iter(archive)))))


def read_shards(path: Path, name: str, scratch: Path) -> Iterator[Shard]:
    """The shards of one sample. Each is copied to `scratch`, and is valid until the next."""
    with _open(path) as archive:
        archive.getmember("end")  # A tar file that was cut short may look whole.
        for member in archive:
            if member.name.startswith(f"{name}/"):
                scratch.unlink(missing_ok=True)
                with scratch.open("wb") as file:
                    shutil.copyfileobj(_content(archive, member), file)
                if not (shard := Shard.find(scratch)):
                    raise ValueError(f"{member.name} is damaged")
                yield shard


def _add(archive: tarfile.TarFile, name: str, content: bytes) -> None:
    member = tarfile.TarInfo(name)
    member.size = len(content)
    archive.addfile(member, io.BytesIO(content))


def _content(archive: tarfile.TarFile, member: tarfile.TarInfo) -> IO[bytes]:
    return cast(IO[bytes], archive.extractfile(member))


@contextmanager
def _open(path: Path) -> Iterator[tarfile.TarFile]:
    try:
        with tarfile.open(path, "r:") as archive:
            yield archive
    except (FileNotFoundError, tarfile.TarError, ValueError, KeyError, StopIteration) as error:
        raise ModcallError(
            f"cannot read {path}: {cause_of(error)}; scan that part again"
        ) from error
