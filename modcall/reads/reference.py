"""Reading the reference FASTA. It needs no index, and any index is checked before use."""

import gzip
import logging
import os
import re
import shutil
import tempfile
import threading
import zlib
from bisect import bisect
from collections.abc import Callable, Collection, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import pysam
from numpy.typing import NDArray

from modcall.chemistry.bases import Codes, encode
from modcall.errors import ModcallError
from modcall.files import kept, open_text, writing

log = logging.getLogger(__name__)

MAX_CONTIG_LENGTH = 2**31 - 1
"""The longest contig that a BAM file can describe."""

_AHEAD, _MOST_HELD = 1 << 16, 1 << 22
_COPY = "reference.fa"
_BLOCK_CHARACTERS = 1 << 22
_SLOW_TO_COPY = 200_000_000
_CONTIGS_CHECKED = 200
_LETTERS = b"ACGTUNRYSWKMBDHVXacgtunryswkmbdhvx-*."
_LETTER_OR_NULL = bytes(byte if byte in _LETTERS else 0 for byte in range(256))
_TITLE = re.compile(r"\n([>;#].*)")
"""Matches the title line of a sequence, or a comment line."""
_SPACE = b" \t\r\n"


class _IndexRow(NamedTuple):
    """A row of a `.fai` file, without the contig's name."""

    length: int
    offset: int
    line_bases: int
    line_bytes: int


class Reference:
    """A FASTA file, compressed or not. Without a sound index, a clean copy is made and indexed.

    The copy lies in `scratch`, where a later run finds it, or else in a temporary folder.
    """

    def __init__(self, path: Path, scratch: Path | None = None) -> None:
        pysam.set_verbosity(0)
        self.path = self.indexed_path = path
        """`indexed_path` has the same sequences and a `.fai` beside it, for other libraries."""
        self._files: dict[tuple[int, int], pysam.FastaFile] = {}
        self._window = "", 0, encode("")
        self._temporary = None
        if not _has_sound_index(path):
            if scratch is None:
                self._temporary = tempfile.TemporaryDirectory(prefix="modcall-")
                scratch = Path(self._temporary.name)
            self.indexed_path = kept(scratch / "reference", self._make_copy) / _COPY
        self.lengths = dict(zip(self._file.references, self._file.lengths, strict=True))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        while self._files:
            self._files.popitem()[1].close()
        if self._temporary:
            self._temporary.cleanup()

    def fetch(self, contig: str, start: int = 0, end: int | None = None) -> Codes:
        """The plus strand from `start` up to `end`, as far as the contig reaches."""
        length = self.lengths[contig]
        start, end = max(start, 0), length if end is None else min(end, length)
        if start >= end:
            return encode("")
        held, first, codes = self._window
        is_next = held == contig and first <= start <= first + len(codes)
        if not (is_next and end <= first + len(codes)):
            # Reads come in order, so the next ones are likely to need what follows.
            first, codes = start, self._read(contig, start, min(end + _AHEAD * is_next, length))
            if len(codes) > _MOST_HELD:
                return codes[: end - start]
            self._window = contig, first, codes
        return codes[start - first : end - first].copy()

    def check_names(self, names: Collection[str], source: Path | str) -> None:
        """Refuse a file none of whose contigs is in the reference."""
        if not any(name in self.lengths for name in names):
            raise ModcallError(
                f"none of the contigs of {source} is in {self.path}\n"
                f"  {source} says {examples(names)}; the reference says {examples(self.lengths)}\n"
                "  give the reference that it was made with"
            )

    def _read(self, contig: str, start: int, end: int) -> Codes:
        try:
            text = self._file.fetch(contig, start, end)
        except (OSError, ValueError):
            text = ""
        if len(text) < end - start or "\n" in text or ">" in text:
            raise ModcallError(f"{self.path}.fai does not describe {self.path}; delete the index")
        return encode(text)

    @property
    def _file(self) -> pysam.FastaFile:
        """The open FASTA file. Each process and thread has its own, because reading moves its
        position."""
        user = os.getpid(), threading.get_ident()
        if user not in self._files:
            try:
                self._files[user] = pysam.FastaFile(str(self.indexed_path.absolute()))
            except (OSError, ValueError) as error:
                raise ModcallError(
                    f"cannot read {self.path} through its index; delete the index"
                ) from error
        return self._files[user]

    def _make_copy(self, folder: Path) -> None:
        if self.path.is_file() and self.path.stat().st_size > _SLOW_TO_COPY:
            log.info(
                "Reading all of %s; with an index (samtools faidx) runs start sooner", self.path
            )
        shutil.rmtree(folder, ignore_errors=True)
        with writing(folder.parent, f"a copy of {self.path}"):
            folder.mkdir()
            _write_clean(self.path, folder / _COPY)
            pysam.FastaFile(str((folder / _COPY).absolute())).close()


def _has_sound_index(path: Path) -> bool:
    """Whether a sample of the contigs have their names, first lines and ends where the index says.

    htslib checks none of this, and would silently return the wrong bases.
    """
    fai, gzi = Path(f"{path}.fai"), Path(f"{path}.gzi")
    try:
        with fai.open(encoding="utf-8") as lines:
            fields = (line.split("\t") for line in lines)
            rows = {name: _IndexRow(*map(int, numbers)) for name, *numbers in fields}
        blocks = np.append([0, 0], np.fromfile(gzi, "<i8")[1:]) if gzi.exists() else None
        read, names = partial(_read_bytes, path, blocks), list(rows)
        sample = names[::-1][:: len(names) // _CONTIGS_CHECKED + 1]
        if names and all(_lies_at(name, rows[name], read, name == names[-1]) for name in sample):
            return True
    except (OSError, ValueError, TypeError, ArithmeticError, EOFError, zlib.error):
        pass
    if fai.exists():
        log.warning("warning: ignoring %s, which does not describe %s", fai, path)
    return False


def _lies_at(name: str, row: _IndexRow, read: Callable[[int, int], bytes], is_last: bool) -> bool:
    title = (b"\n" + read(max(row.offset - 4096, 0), row.offset)).rpartition(b"\n>")[2]
    first = read(row.offset, row.offset + min(row.line_bytes, 4096))
    line, column = divmod(row.length - 1, row.line_bases)
    last = row.offset + line * row.line_bytes + column
    tail = read(last, last + 16)
    return bool(
        title.split()[:1] == [name.encode()]
        and title.find(b"\n") == len(title) - 1
        and len(first.split(b"\n")[0].strip()) == min(row.line_bases, 4096)
        and tail[:1].strip()
        and tail[1:].strip()[:1] == (b"" if is_last else b">")
    )


def _read_bytes(path: Path, blocks: NDArray[np.int64] | None, start: int, end: int) -> bytes:
    """Read from `start` to `end` of a file's uncompressed content.

    For a bgzip file, `blocks` has the compressed and the uncompressed offset of each block in turn.
    """
    if blocks is None:
        with path.open("rb", buffering=0) as file:
            file.seek(start)
            return file.read(end - start)
    packed, unpacked = blocks.reshape(-1, 2)[bisect(blocks[1::2], start) - 1].tolist()
    with path.open("rb") as file:
        file.seek(packed)
        with gzip.open(file) as text:
            return text.read(end - unpacked)[start - unpacked :]


def _write_clean(source: Path, target: Path) -> None:
    """Copy a FASTA file with each sequence on one line, because htslib misreads irregular ones."""
    lengths: dict[str, int] = {}
    contig = None
    with target.open("wb") as copy:
        for piece in _pieces(source):
            if isinstance(piece, str):
                if piece in lengths:
                    raise ModcallError(f"{source} has two sequences named {piece}; rename one")
                contig, lengths[piece] = piece, 0
            elif contig is None:
                raise ModcallError(
                    f"{source} is not a FASTA file: it does not begin with a > line; "
                    "give the FASTA that the reads were mapped to"
                )
            elif b"\0" in piece:
                place = lengths[contig] + piece.index(b"\0") + 1
                raise ModcallError(
                    f"{source}: letter {place:,} of {contig} is not a nucleotide; replace it with N"
                )
            else:
                if not lengths[contig]:
                    copy.write(b"\n" * bool(copy.tell()) + f">{contig}\n".encode())
                lengths[contig] += copy.write(piece)
                if lengths[contig] > MAX_CONTIG_LENGTH:
                    raise ModcallError(
                        f"{contig} of {source} has more than {MAX_CONTIG_LENGTH:,} bases; split it"
                    )
        copy.write(b"\n")
    if not any(lengths.values()):
        raise ModcallError(f"{source} holds no sequence; give a FASTA file")


def _pieces(path: Path) -> Iterator[str | bytes]:
    """Yield each contig's name as text, followed by pieces of its sequence as bytes.

    A letter that is not a nucleotide becomes a zero byte.
    """
    with open_text(path) as text:
        while block := text.read(_BLOCK_CHARACTERS) + text.readline():
            has_titles = any(mark in block for mark in ">;#")
            for number, part in enumerate(_TITLE.split(f"\n{block}") if has_titles else [block]):
                if number % 2 == 0:
                    if sequence := part.encode().translate(_LETTER_OR_NULL, _SPACE):
                        yield sequence
                elif part.strip() == ">":
                    raise ModcallError(f"{path} has a sequence without a name; put one after its >")
                elif part.startswith(">"):
                    yield part[1:].split()[0]


def examples(names: Collection[str]) -> str:
    return ", ".join(f'"{name}"' for name in islice(names, 3))
