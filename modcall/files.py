"""Finding and opening input files, and writing results so that they appear whole or not at all."""

import os
import tempfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import IO, TYPE_CHECKING, BinaryIO, TextIO

from isal import igzip
from xopen import xopen

from modcall.errors import ModcallError, UsageError

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_STDERR = 2
_FIGURE_ENDINGS = (".png", ".svg", ".pdf")


def cause_of(error: Exception) -> str:
    """The operating system's description of a failure, without the error number or file name."""
    return getattr(error, "strerror", None) or str(error)


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    """Open UTF-8 text, compressed or not. A failure to read it becomes an error that names it."""
    try:
        with xopen(path, "rt", encoding="utf-8-sig", threads=0) as text:
            yield text
    except UnicodeError as error:
        raise ModcallError(f"{path} is not UTF-8 text; save it as plain text") from error
    except (OSError, EOFError, zlib.error) as error:
        raise ModcallError(
            f"cannot read {path}: {cause_of(error)}; check the path and that the file is whole"
        ) from error


def compress(data: bytes) -> bytes:
    """Compress to one gzip member. Members written one after another form a valid gzip file."""
    return igzip.compress(data, compresslevel=1, mtime=0)


def kept(path: Path, write: Callable[[Path], object], *, anew: bool = False) -> Path:
    """Return the path of a checkpoint, calling `write` to make it unless an earlier run has.

    The file appears whole or not at all. With `anew` it is written again even if it exists.
    """
    if anew or not path.exists():
        unfinished = path.with_name(f"{path.name}.new")
        write(unfinished)
        unfinished.replace(path)
    return path


@contextmanager
def writing(folder: Path, what: str) -> Iterator[None]:
    """Turn a failure to write `what` inside the block into an error that names the folder."""
    try:
        yield
    except OSError as error:
        is_temporary = folder.is_relative_to(tempfile.gettempdir())
        cure = ", or set TMPDIR to another folder" if is_temporary else ""
        raise ModcallError(
            f"cannot write {what} to {folder}: {cause_of(error)}; make room there{cure}"
        ) from error


@contextmanager
def utf8_name(path: Path) -> Iterator[str]:
    """A name for a file or folder that libraries which insist on UTF-8 can open."""
    name = str(path.absolute())
    if name.encode(errors="replace").decode() == name:
        yield name
        return
    descriptor = os.open(path, os.O_RDONLY)
    try:
        yield f"/dev/fd/{descriptor}"
    finally:
        os.close(descriptor)


def find_files(paths: Iterable[Path], endings: tuple[str, ...]) -> Iterator[Path]:
    """The given files, and those with one of `endings` in the given folders, in a fixed order."""
    for path in paths:
        if not path.exists():
            raise ModcallError(f"{path} does not exist; check the path")
        if not path.is_dir():
            yield path
        elif files := [file for file in walk(path) if file.name.lower().endswith(endings)]:
            yield from files
        else:
            raise ModcallError(
                f"found nothing to read in {path}: its files must end in {' or '.join(endings)}"
            )


def walk(folder: Path, visited: set[Path] | None = None) -> Iterator[Path]:
    """Every file below a folder, in a fixed order.

    Links are followed, but no folder is visited twice. Hidden files, such as the `._x.fast5` that
    macOS makes, are left out.
    """
    visited = set() if visited is None else visited
    if folder.resolve() in visited:
        return
    visited.add(folder.resolve())
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    except OSError as error:
        raise ModcallError(
            f"cannot read {folder}: {error.strerror}; check the path and its permissions"
        ) from error
    for entry in entries:
        if entry.name.startswith("."):
            continue
        if entry.is_dir():
            yield from walk(folder / entry.name, visited)
        else:
            yield folder / entry.name


def write_whole(file: IO[bytes], data: bytes) -> None:
    """Write all the data to an unbuffered file in one system call, or raise `OSError`."""
    if file.write(data) < len(data):
        file.write(b"\0")  # A second write fails with the real cause, such as a full disk.
        raise OSError("a write was cut short")


def memory_file() -> IO[bytes]:
    """An unbuffered scratch file, in memory if the system allows, for libraries that need one."""
    if hasattr(os, "memfd_create"):
        return os.fdopen(os.memfd_create("modcall"), "w+b", 0)
    return tempfile.TemporaryFile(buffering=0)


def free_name(path: Path) -> Path:
    """The first of `name`, `name-2`, `name-3`... that does not exist, for default outputs."""
    numbered = (path.with_stem(f"{path.stem}-{number}") for number in count(2))
    return path if not path.exists() else next(name for name in numbered if not name.exists())


def check_output(path: Path, *, force: bool = False, inputs: Iterable[Path | None] = ()) -> None:
    """Refuse a result that would replace an input, or an earlier result without `force`."""
    if not path.exists():
        return
    for source in inputs:
        if source is not None and source.exists() and path.samefile(source):
            raise UsageError(f"{path} is also an input; choose another output")
    if path.is_dir():
        raise UsageError(f"{path} is a folder; give a file name")
    if not path.is_file():
        raise UsageError(f"{path} is a device or a pipe; give a file name")
    if not force:
        raise UsageError(f"{path} exists; choose another output or add --force")


@contextmanager
def staging_folder(home: Path, description: object) -> Iterator[Path]:
    """Yield a hidden temporary folder in `home`, for results that are not finished yet.

    If writing fails, the error says that `description` cannot be written.
    """
    try:
        home.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(
            prefix=".modcall-partial-", dir=home, ignore_cleanup_errors=True
        ) as stage:
            yield Path(stage)
    except OSError as error:
        raise ModcallError(f"cannot write {description}: {cause_of(error)}") from error


@contextmanager
def atomic_output(path: Path) -> Iterator[Path]:
    """Yield a scratch path in a hidden folder; it becomes `path` only if the block succeeds."""
    path = path.resolve()
    with staging_folder(path.parent, path) as stage:
        yield stage / path.name
        (stage / path.name).replace(path)


@contextmanager
def open_output(path: Path) -> Iterator[BinaryIO]:
    """Open a result that appears whole or not at all, compressed if its name says so."""
    with atomic_output(path) as partial, xopen(partial, "wb", threads=0) as file:
        yield file


@contextmanager
def silent_stderr() -> Iterator[None]:
    """Discard what is written to standard error inside the block, also by compiled libraries."""
    saved = os.dup(_STDERR)
    try:
        with Path(os.devnull).open("w") as nowhere:
            os.dup2(nowhere.fileno(), _STDERR)
        yield
    finally:
        os.dup2(saved, _STDERR)
        os.close(saved)


def check_figure_name(path: Path) -> None:
    if path.suffix.lower() not in _FIGURE_ENDINGS:
        raise UsageError(f"the name {path} must end in one of {', '.join(_FIGURE_ENDINGS)}")


def save_figure(figure: "Figure", path: Path, *, dpi: int) -> None:
    with atomic_output(path) as scratch:
        figure.savefig(scratch, dpi=dpi)
