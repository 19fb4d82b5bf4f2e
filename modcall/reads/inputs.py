"""The input files that a user names, and finding those that were left out beside the reads."""

import logging
import re
from collections.abc import Sequence
from copy import copy
from os import PathLike
from pathlib import Path
from typing import Any, Self

from modcall.errors import ModcallError, UsageError
from modcall.files import find_files, open_text
from modcall.reads.basecalls import ALIGNMENT_ENDINGS, FASTQ_ENDINGS, find_basecall_files
from modcall.reads.signals.base import find_signal_files

log = logging.getLogger(__name__)

_FASTA_ENDINGS = tuple(f".{end}{gz}" for end in ("fa", "fasta", "fna") for gz in ("", ".gz"))
_SEPARATOR, _ID_COLUMN = re.compile("[\t,;]"), re.compile("read[ _]?(id|name)")
_PATHS_NAMED = 6
_PADDING = ' \r\n"@>'


PathName = str | PathLike[str]
PathNames = PathName | Sequence[PathName]


def several(values: Any) -> list[Any]:
    """One name or path, or any number of them, as a list."""
    return [values] if isinstance(values, str | PathLike) else list(values or ())


def optional_path(name: PathName | None) -> Path | None:
    return None if name is None else Path(name)


def _paths(names: PathNames | None) -> list[Path]:
    return list(dict.fromkeys(map(Path, several(names))))


class Inputs:
    """One sample's input files and read filters, named after the options of the command line."""

    def __init__(
        self,
        *,
        reads: PathNames,
        reference: PathName | None = None,
        bam: PathNames | None = None,
        fastq: PathNames | None = None,
        sites: PathNames | None = None,
        motifs: str | Sequence[str] | None = None,
        regions: str | Sequence[str] | None = None,
        read_list: PathName | None = None,
        chemistry: str | None = None,
        min_mapq: int | None = None,
        is_control: bool = False,
    ) -> None:
        self.is_control = is_control
        self.reads = _paths(reads)
        self.reference = optional_path(reference)
        self.bam = _paths(bam)
        self.fastq = _paths(fastq)
        self.sites = _paths(sites)
        self.motifs: list[str] = several(motifs)
        self.regions: list[str] = several(regions)
        self.read_list = optional_path(read_list)
        self.chemistry = chemistry
        self.min_mapq = min_mapq
        self._signal_files: list[Path] | None = None
        if not self.reads:
            raise UsageError(f"give the signal files with {self.option('reads')}")
        if self.bam and self.fastq:
            raise UsageError(f"give {self.option('bam')} or {self.option('fastq')}, not both")

    @classmethod
    def pooled(cls, samples: Sequence[Self]) -> Self:
        """The files of all these samples, which must agree in every other option."""
        pooled = copy(samples[0])
        for name in ("reads", "bam", "fastq"):
            setattr(pooled, name, _paths([path for one in samples for path in getattr(one, name)]))
        files = {path.resolve(): path for one in samples for path in one.signal_files}
        pooled._signal_files = list(files.values())
        return pooled

    def option(self, name: str) -> str:
        """An option's name for messages: `--bam` for a sample, `--control-bam` for a control."""
        return f"--control-{name}" if self.is_control else f"--{name}"

    @property
    def name(self) -> str:
        """The signal files, for messages."""
        more = len(self.reads) - _PATHS_NAMED
        return ", ".join(map(str, self.reads[:_PATHS_NAMED])) + f" and {more:,} more" * (more > 0)

    @property
    def searched(self) -> str:
        """A phrase for messages, which says where files that were not named are looked for."""
        return "beside the reads" if self.is_control else "beside the reads or the sites"

    @property
    def named(self) -> list[Path]:
        """The files and folders that the options name."""
        single = filter(None, (self.reference, self.read_list))
        return [*self.reads, *self.bam, *self.fastq, *self.sites, *single]

    @property
    def paths(self) -> list[Path]:
        """Every file that is read. No output may replace one."""
        found = (*self.signal_files, *self.bam_files, *self.basecall_files)
        return [*found, *self.sites, *filter(None, (self.reference, self.read_list))]

    @property
    def signal_files(self) -> list[Path]:
        if self._signal_files is None:
            self._signal_files = find_signal_files(self.reads)
        return self._signal_files

    @property
    def basecall_files(self) -> list[Path]:
        return list(find_basecall_files(self.fastq))

    @property
    def bam_files(self) -> list[Path]:
        return list(dict.fromkeys(find_files(self.bam, ALIGNMENT_ENDINGS)))

    def describe(self) -> dict[str, str | list[str] | None]:
        """The absolute paths, for `run.json`. Apart from `reads`, a single path is not put in a
        list."""
        described: dict[str, str | list[str] | None] = {}
        for name in ("reads", "reference", "bam", "fastq", "sites", "read_list"):
            paths = [str(path.resolve()) for path in several(getattr(self, name))]
            described[name] = paths if name == "reads" or paths[1:] else next(iter(paths), None)
        return described

    def completed(self) -> Self:
        """A copy with the reference and the alignments or basecalls filled in, if they were left
        out.

        A file is used only if it is the one file of its kind beside the reads or the sites.
        """
        for path in self.named:
            if not path.exists():
                raise ModcallError(f"{path} does not exist; check the path")
        reference = self.reference or self._only_one("--reference", _FASTA_ENDINGS)
        if reference is None:
            raise UsageError(f"give --reference: no FASTA file lies {self.searched}")
        bam, fastq = self.bam, self.fastq
        if not (bam or fastq):
            bam = several(self._only_one(self.option("bam"), ALIGNMENT_ENDINGS))
            fastq = [] if bam else several(self._only_one(self.option("fastq"), FASTQ_ENDINGS))
        completed = copy(self)
        completed.reference, completed.bam, completed.fastq = reference, bam, fastq
        return completed

    def _only_one(self, option: str, endings: tuple[str, ...]) -> Path | None:
        folders = [path for path in self.reads if path.is_dir()]
        folders += [path.parent for path in self.reads]
        if not self.is_control:  # Files beside the sites belong to the sample, not the control.
            folders += [path.parent for path in self.sites]
        found = {
            path.resolve(): path
            for folder in dict.fromkeys(folders)
            for path in sorted(folder.glob("[!.]*"))
            if path.name.lower().endswith(endings) and path.is_file()
        }
        if len(found) > 1:
            names = ", ".join(map(str, list(found.values())[:4]))
            raise UsageError(f"give {option}: {len(found)} files could be meant, such as {names}")
        for path in found.values():
            log.info("Using %s %s", option, path)
        return next(iter(found.values()), None)


def read_id_list(path: Path) -> set[str]:
    """The ids of a `--read-list`, in lower case.

    They are in the column headed `read_id`, or else they are the first word of each line.
    """
    ids, column = set(), 0
    with open_text(path) as text:
        for line in map(str.lower, text):
            cells = [cell.strip(_PADDING) for cell in _SEPARATOR.split(line)]
            if named := [number for number, cell in enumerate(cells) if _ID_COLUMN.fullmatch(cell)]:
                column = named[0]
            elif not line.lstrip(_PADDING).startswith("#"):
                ids.update(" ".join(cells[column:]).split()[:1])
    if not ids:
        raise ModcallError(f"{path} lists no read; put one read id on each line")
    return ids
