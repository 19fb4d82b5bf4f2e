"""The hidden folder in which results are built, and from which a stopped run goes on."""

import fcntl
import json
import logging
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, fields, is_dataclass, replace
from hashlib import sha256
from itertools import chain, count
from pathlib import Path
from stat import S_ISREG
from typing import Any

import numpy as np

import modcall
from modcall.errors import ModcallError, UsageError
from modcall.files import atomic_output, cause_of, check_output, walk
from modcall.pipeline.runner import OUTCOMES
from modcall.pipeline.shards import Shard
from modcall.reads.inputs import ALIGNMENT_ENDINGS, Inputs

log = logging.getLogger(__name__)

_PREFIX = ".modcall-partial-"
_JOB, _RUNNING = "job", "running"
_DYING_SECONDS = 10
_FEW_BYTES = 100_000
"""A stage with less than this, and no result for any read, holds only a list of a few reads."""

_ALIGNMENT_INDEXES = (".bai", ".csi", ".crai")
_COMPANIONS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys((".fast5", ".pod5"), ()),
    **dict.fromkeys((".slow5", ".blow5"), (".idx",)),
    **dict.fromkeys(ALIGNMENT_ENDINGS, _ALIGNMENT_INDEXES),
}
_OTHER_COMPANIONS = (".fai", ".gzi", ".folds", *_ALIGNMENT_INDEXES)
"""References, tables and alignments are recognised by their content, so may have any name."""


class _Busy(UsageError):
    pass


@dataclass(frozen=True)
class Stage:
    output: Path
    """The folder or file that the results will become."""
    path: Path
    check: Callable[[str], None] = lambda name: None
    """Refuses a subfolder in which results would replace an input or an earlier result."""
    inner: dict[str, "Stage"] = field(default_factory=dict)

    def subfolder(self, name: str) -> "Stage":
        """The stage of a folder of results inside this one. They appear together."""
        self.check(name)
        self.inner[name] = Stage(self.output / name, self.folder(f"sample {len(self.inner)}"))
        return self.inner[name]

    def result(self, name: str) -> Path:
        """Where a result is written. Even what a kill leaves behind bears no result's name."""
        return self.path / f"{name}.tmp"

    def folder(self, name: str) -> Path:
        (self.path / name).mkdir(exist_ok=True)
        return self.path / name


def fingerprint(paths: Iterable[Path], *settings: object) -> str:
    """A digest that changes with a setting, with modcall itself, or with any file that is read.

    Those are the files at `paths`, the files in any folders there, and their companions.
    """
    digest = sha256(json.dumps(settings, default=_plain).encode())
    code = (path for path in walk(Path(modcall.__file__).parent) if path.suffix != ".pyc")
    for path in chain(_with_companions(paths), code):
        for file in walk(path) if path.is_dir() else [path]:
            digest.update(ascii(_identity(file)).encode())
    return digest.hexdigest()


def _with_companions(paths: Iterable[Path]) -> Iterator[Path]:
    """Each input, and the places beside it where a reader looks for its index or its folds."""
    for path in paths:
        yield path
        for ending in _COMPANIONS.get(path.suffix.lower(), _OTHER_COMPANIONS):
            yield Path(f"{path}{ending}")
            if ending in _ALIGNMENT_INDEXES:
                yield path.with_suffix(ending)


def _identity(file: Path) -> object:
    try:
        status = file.stat()
    except OSError:
        return None
    if not S_ISREG(status.st_mode):  # What came through a pipe cannot be compared.
        return os.urandom(16)
    return str(file.absolute()), status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _plain(value: Any) -> object:
    """For JSON. An object that cannot be seen into never equals an earlier one."""
    if isinstance(value, np.ndarray | np.generic):
        return str(value.dtype), value.shape, sha256(value.tobytes()).hexdigest()
    if is_dataclass(value):
        return [getattr(value, one.name) for one in fields(value)]
    if isinstance(value, Inputs):
        return {name: given for name, given in vars(value).items() if not name.startswith("_")}
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, os.PathLike):
        return str(Path(value).absolute())
    return os.urandom(16).hex()


@contextmanager
def staged_folder(
    folder: Path | None,
    default: str,
    names: Sequence[str],
    *,
    force: bool,
    inputs: Sequence[Path],
    job: str,
) -> Iterator[Stage]:
    """Build a folder of results, which appear only if the block succeeds; the last name comes last.

    Other files in the folder are never touched. Without a folder, the first of `default`,
    `default-2`... that is neither there nor being written is taken. `job` is a `fingerprint`.
    """

    def check(folder: Path) -> None:
        if folder.exists() and not folder.is_dir():
            raise UsageError(f"{folder} is a file, where a folder of results is to go; change -o")
        _check_free([folder / name for name in names], force, inputs)

    def check_inner(name: str) -> None:
        if name.casefold() in names:
            raise UsageError(
                f"a sample cannot be named {name}, as one of the results is; rename it"
            )
        check(stage.output / name)

    with ExitStack() as stack:
        if folder is None:
            stage = _claim_default(stack, default, job)
        else:
            check(folder)
            stage = stack.enter_context(_claim(folder, job))
        yield (stage := replace(stage, check=check_inner))
        for one in (stage, *stage.inner.values()):
            _check_free([one.output / name for name in names], force, ())
        _publish(stage, names)


@contextmanager
def staged_files(
    files: Sequence[Path], *, force: bool, inputs: Sequence[Path], job: str
) -> Iterator[Stage]:
    """The same for single files. File n is written to `stage.result(str(n))`."""
    _check_free(files, force, inputs)
    with _claim(files[0], job) as stage:
        yield stage
        for number, file in reversed(list(enumerate(files))):
            with atomic_output(file) as partial:  # A move to another disk may stop half way.
                shutil.move(stage.result(str(number)), partial)


def _check_free(files: Iterable[Path], force: bool, inputs: Sequence[Path]) -> None:
    for file in files:
        check_output(file, force=force, inputs=_with_companions(inputs))


def _claim_default(stack: ExitStack, default: str, job: str) -> Stage:
    """The folder of a stopped run of the same job, or else the first that is free."""
    stopped = (path for path in sorted(Path().glob(f"{_PREFIX}{default}*")) if _job_in(path) == job)
    numbered = (f"{default}-{number}" for number in count(2))
    for name in chain((path.name.removeprefix(_PREFIX) for path in stopped), [default], numbered):
        if not os.path.lexists(name):
            with ExitStack() as attempt, suppress(_Busy):
                stage = attempt.enter_context(_claim(Path(name), job))
                if not os.path.lexists(name):  # Another run may just have finished it.
                    stack.enter_context(attempt.pop_all())
                    return stage
    raise AssertionError


def _job_in(stage: Path) -> str | None:
    try:
        return (stage / _JOB).read_text(errors="replace")
    except OSError:
        return None


@contextmanager
def _claim(output: Path, job: str) -> Iterator[Stage]:
    """Lock the stage of an output. Only success or Ctrl-C discards the work that it holds."""
    target = output.resolve()
    home = target if target.is_dir() else target.parent
    path = home / f"{_PREFIX}{os.fsdecode(os.fsencode(target.name)[:200])}"
    try:
        _make_own(path, output)
        with (path / _RUNNING).open("a") as running, (path / _JOB).open("a+") as lock:
            # Workers inherit only the second lock. Those of a killed run drop it within moments.
            _lock(fcntl.lockf, running, output, 0)
            _lock(fcntl.flock, lock, output, _DYING_SECONDS)
            is_kept = True
            try:
                _resume_or_clear(path, lock, job)
                yield Stage(output, path)
                is_kept = False
            except KeyboardInterrupt:
                is_kept = False
                raise
            except Exception:
                if is_kept := _holds_work(path):
                    log.info(
                        "The work so far is kept in %s. The same command goes on from there; "
                        "delete that folder to start afresh",
                        path,
                    )
                raise
            finally:
                if not is_kept:
                    (path / _JOB).unlink(missing_ok=True)  # Half a stage must never be resumed.
                    shutil.rmtree(path, ignore_errors=True)
        with suppress(OSError):  # On NFS, open files keep their folder alive.
            path.rmdir()
    except OSError as error:
        place = Path(os.fsdecode(error.filename)) if isinstance(error.filename, str) else path
        what = f"write the results to {output}" if place.is_relative_to(path) else f"use {place}"
        raise ModcallError(
            f"cannot {what}: {cause_of(error)}; "
            "check the space and permissions there, and run again"
        ) from error


def _holds_work(stage: Path) -> bool:
    """Whether there is more in a stage than what a new run would make again in moments."""
    files = [path for path in stage.rglob("*") if path.is_file() and not path.is_symlink()]
    if sum(map(os.path.getsize, files)) > _FEW_BYTES:
        return True
    return any(shard.spans.keys() - {OUTCOMES} for shard in filter(None, map(Shard.find, files)))


def _make_own(path: Path, output: Path) -> None:
    """Nothing that someone else could have put into a stage is trusted, or deleted."""
    try:
        path.mkdir(0o700, parents=True)
    except FileExistsError:
        # Network file systems may give a user's files another owner's number.
        with tempfile.TemporaryFile(dir=path.parent) as mine:
            is_mine = path.lstat().st_uid == os.fstat(mine.fileno()).st_uid
        if path.is_symlink() or not (is_mine and path.is_dir()):
            raise _Busy(
                f"{path} was not made by a run of yours; delete it, or choose another output "
                f"than {output}"
            ) from None


def _lock(take: Callable[[Any, int], object], file: Any, output: Path, seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while True:
        try:
            take(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            if time.monotonic() < deadline:
                time.sleep(0.02)
                continue
            raise _Busy(
                f"another run is writing {output}; wait, or choose another output"
            ) from None
        except OSError as error:  # some cluster file systems have no locks
            log.debug("cannot lock %s: %s", file.name, error)
        return


def _resume_or_clear(path: Path, lock: Any, job: str) -> None:
    lock.seek(0)
    if lock.read() == job:
        log.info("Going on from where an earlier run stopped")
        return
    lock.truncate(0)
    for entry in path.iterdir():
        if entry.is_dir() and not entry.is_symlink():
            shutil.rmtree(entry)
        elif entry.name not in (_JOB, _RUNNING):
            entry.unlink()
    lock.write(job)
    lock.flush()


def _publish(stage: Stage, names: Sequence[str]) -> None:
    """A new folder appears in one step. In one that exists, the last result is away meanwhile."""
    folder = stage.output.resolve()
    target = folder if folder.is_dir() else stage.folder("finished")
    last = next((name for name in reversed(names) if stage.result(name).exists()), names[-1])
    (target / last).unlink(missing_ok=True)
    with ExitStack() as undo:  # If this fails, the next attempt needs every result again.
        for home, one in (*stage.inner.items(), ("", stage)):
            (target / home).mkdir(exist_ok=True)
            (target / home / names[-1]).unlink(missing_ok=True)
            for name in names:
                if one.result(name).exists():
                    one.result(name).replace(target / home / name)
                    undo.callback((target / home / name).replace, one.result(name))
                else:
                    (target / home / name).unlink(missing_ok=True)
        if target != folder:
            target.rename(folder)
        undo.pop_all()
