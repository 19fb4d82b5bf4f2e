"""A pool of forked workers that gives results in order and survives the death of any of them."""

import ctypes
import gc
import multiprocessing
import os
import signal
import tempfile
import threading
import traceback
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from logging import getLogger
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any, Generic, Self, TypeVar, cast

from modcall.errors import ModcallError
from modcall.progress import progress

log = getLogger(__name__)

Item = TypeVar("Item")
Result = TypeVar("Result")

STALL_SECONDS = 60
GROUPS, OWN_GROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
_BATCHES_AHEAD = 8
"""For each worker: how many finished batches may wait behind a slow one."""

_OUT_OF_MEMORY = 12

# Once glibc has freed so large a block, it keeps freed arrays for reuse. Otherwise every batch
# would wait for the system to clear new pages.
bytes(24 << 20)

_in_worker = False


def available_cores() -> int:
    """Those that this process may run on, as far as a container's CPU quota pays for them."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min([cores or 1, *_quotas()])


def _quotas() -> Iterator[int]:
    """In whole cores, of this process's control groups and of those above them."""
    groups = {Path()}
    with suppress(OSError):
        for line in OWN_GROUPS.read_text().splitlines():
            own = Path(line.split(":", 2)[-1].lstrip("/"))
            groups |= {own, *own.parents}
    for group in groups:
        version_1 = [GROUPS / "cpu" / group / f"cpu.cfs_{name}_us" for name in ("quota", "period")]
        for files in ([GROUPS / group / "cpu.max"], version_1):
            with suppress(OSError, ValueError):  # no such file, or "max"
                quota, period = map(int, " ".join(file.read_text() for file in files).split())
                if quota > 0:
                    yield -(-quota // period)


def return_freed_memory() -> None:
    """glibc keeps what a large step has freed, and workers would inherit it."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


class may_hang(AbstractContextManager):
    """In a worker, turn a library call that never returns into the worker's death."""

    def __init__(self, extra_seconds: int = 0) -> None:
        if _in_worker:
            signal.alarm(STALL_SECONDS + extra_seconds)

    def __exit__(self, *exception: object) -> None:
        if _in_worker:
            signal.alarm(0)


@dataclass(frozen=True)
class Fatal(Generic[Item]):
    """Stands in for the result of an item that killed its worker even when tried alone."""

    item: Item
    hung: bool


@dataclass(eq=False)
class _Job:
    items: Sequence[Any]
    is_retry: bool = False
    is_last: bool = True
    done: bool = False
    result: Any = None


class Workers(Generic[Item, Result]):
    """Run `work` on batches of items. Workers inherit it, so only batches and results are pickled.

    The items of a batch whose worker died are tried again one by one, a result for each. Given
    `scratch`, the workers' temporary files go into a folder there, which is deleted after them.
    """

    def __init__(
        self, work: Callable[[Sequence[Item]], Result], processes: int, scratch: Path | None = None
    ) -> None:
        self._work = work
        self._limit = processes
        self._processes: dict[Connection, BaseProcess] = {}
        self._running: dict[Connection, _Job] = {}
        self._unfinished: deque[_Job] = deque()
        self._waiting: deque[_Job] = deque()
        self._scratch = (
            tempfile.TemporaryDirectory(
                prefix="modcall-", dir=scratch.absolute(), ignore_cleanup_errors=True
            )
            if scratch
            else None
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        for pipe in list(self._processes):
            self._stop(pipe)
        if self._scratch:
            self._scratch.cleanup()

    def start(self, batch: Sequence[Item]) -> None:
        """Begin a batch now. Its result comes first in the next `map`."""
        self._unfinished.append(job := _Job(batch))
        self._waiting.append(job)
        self._dispatch()

    def map(self, batches: Iterable[Sequence[Item]]) -> Iterator[Result | Fatal[Item]]:
        return (result for result, _ in self.map_batches(batches))

    def map_batches(
        self, batches: Iterable[Sequence[Item]]
    ) -> Iterator[tuple[Result | Fatal[Item], bool]]:
        """Each result, and whether it is the last of its batch."""
        jobs = map(_Job, batches)
        while True:
            self._dispatch()
            has_room = len(self._unfinished) < _BATCHES_AHEAD * self._limit
            if has_room and not self._waiting and (job := next(jobs, None)):
                self._unfinished.append(job)
                self._waiting.append(job)
            elif not self._unfinished:
                return
            elif self._unfinished[0].done:
                first = self._unfinished.popleft()
                yield first.result, first.is_last
            else:
                self._collect()

    def _dispatch(self) -> None:
        while self._waiting and len(self._running) < self._limit:
            idle = (pipe for pipe in self._processes if pipe not in self._running)
            pipe = next(idle, None) or self._start()
            self._running[pipe] = job = self._waiting.popleft()
            with suppress(OSError):  # A dead worker is noticed when its result is due.
                pipe.send(job.items)

    def _collect(self) -> None:
        ready = wait(list(self._running))
        for pipe in [pipe for pipe in self._running if pipe in ready]:
            job = self._running.pop(pipe)
            try:
                job.result, error = pipe.recv()
            except (EOFError, OSError):
                self._recover(job, self._stop(pipe))
                continue
            if error is not None:
                raise error
            job.done = True

    def _recover(self, job: _Job, exit_code: int) -> None:
        if job.is_retry:
            job.result, job.done = Fatal(job.items[0], exit_code == -signal.SIGALRM), True
            return
        cause = signal.strsignal(-exit_code) if exit_code < 0 else f"exit status {exit_code}"
        cause = {-signal.SIGALRM: "it hung", _OUT_OF_MEMORY: "out of memory"}.get(exit_code, cause)
        log.warning("warning: a worker died (%s); its work is being tried again", cause)
        retries = [_Job([item], is_retry=True, is_last=False) for item in job.items]
        retries[-1].is_last = True
        place = self._unfinished.index(job)
        jobs = list(self._unfinished)
        self._unfinished = deque(jobs[:place] + retries + jobs[place + 1 :])
        self._waiting.extendleft(reversed(retries))

    def _start(self) -> Connection:
        context = multiprocessing.get_context("fork")
        ours, theirs = context.Pipe()
        process = context.Process(
            target=_serve,
            args=(self._work, theirs, self._scratch and self._scratch.name),
            daemon=True,
        )
        process.start()
        self._processes[ours] = process
        theirs.close()
        return ours

    def _stop(self, pipe: Connection) -> int:
        process = self._processes.pop(pipe)
        with suppress(OSError):
            os.killpg(cast(int, process.pid), signal.SIGKILL)
        process.kill()
        process.join()
        pipe.close()
        return process.exitcode or 0


def map_each(
    work: Callable[[Item], Result],
    items: Sequence[Item],
    processes: int,
    title: str,
    scratch: Path | None = None,
) -> list[Result]:
    """The result for each item, from workers. An item that kills two of them is an error.

    A worker does all the items itself, since the other cores are busy too.
    """
    if _in_worker:
        return [*map(work, items)]
    results = []
    with (
        Workers[int, Result](
            lambda numbers: work(items[numbers[0]]), processes, scratch
        ) as workers,
        progress(title, len(items)) as advance,
    ):
        for result in workers.map([number] for number in range(len(items))):
            results.append(_survived(result))
            advance(1)
    return results


def map_all(
    work: Callable[[Item], Result], items: Sequence[Item], processes: int, title: str
) -> list[Result]:
    """As `map_each`, but no worker is started for a single item."""
    return map_each(work, items, processes, title) if len(items) > 1 else [*map(work, items)]


@contextmanager
def map_meanwhile(
    work: Callable[[int], Result], count: int, processes: int, title: str
) -> Iterator[Callable[[], list[Result]]]:
    """Gives a function that returns `work` of each number below `count`.

    A single item would leave all cores but one idle, so it is done while the block runs.
    """
    if count > 1 or processes == 1:
        results = map_all(work, range(count), processes, title)
        yield lambda: results
        return
    with Workers[int, Result](lambda numbers: work(numbers[0]), 1) as workers:
        workers.start([0])
        yield lambda: [_survived(result) for result in workers.map(())]


def _survived(result: Result | Fatal[Any]) -> Result:
    if isinstance(result, Fatal):
        raise ModcallError("a worker died twice, most likely for want of memory; lower --threads")
    return result


def _serve(work: Callable[[Any], Any], pipe: Connection, scratch: str | None) -> None:
    global _in_worker
    _in_worker = True
    gc.freeze()  # or a collection would copy every page of the parent's objects
    # A group of its own keeps Ctrl-C away, and lets whatever it starts be ended with it.
    os.setpgrp()
    for number in (signal.SIGALRM, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)
    tempfile.tempdir = scratch or tempfile.tempdir
    threading.Thread(target=_follow_parent, daemon=True).start()
    try:
        while True:
            pipe.send(_attempt(work, pipe.recv()))
    except (EOFError, ConnectionError):
        pass
    except MemoryError:
        os._exit(_OUT_OF_MEMORY)


def _attempt(work: Callable[[Any], Any], items: Any) -> tuple[Any, Exception | None]:
    try:
        return work(items), None
    except MemoryError:
        raise
    except Exception as error:
        error.add_note(f"In a worker:\n{traceback.format_exc()}")
        return None, error


def _follow_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os.killpg(0, signal.SIGKILL)
