"""Running under a limit on address space, such as `ulimit -v` and some schedulers set.

Libraries reserve far more address space than they use, mostly for their threads. When they cannot,
they hang, flood the terminal, or fail with a message that does not name the cause.
"""

import ctypes
import os
import re
import resource
from pathlib import Path

from modcall.errors import ModcallError

LEAST_MEGABYTES = 950
"""The address space that a first run needs, most of it for the libraries' own code."""

_FRUGAL = {
    "OPENBLAS_NUM_THREADS": "1",
    "POLARS_MAX_THREADS": "1",
    "_RJEM_MALLOC_CONF": "background_thread:false,narenas:1,retain:false",
    "JE_ARROW_MALLOC_CONF": "background_thread:false",
    "ARROW_DEFAULT_MEMORY_POOL": "system",
}
_M_ARENA_MAX = -8
_NEARLY_FULL_MEGABYTES = 200


def fit_to_limit() -> None:
    """Under a limit, make libraries reserve less. This must be called before they are imported."""
    if _limit() is None:
        return
    for name, value in _FRUGAL.items():
        os.environ.setdefault(name, value)
    if tune := getattr(ctypes.CDLL(None), "mallopt", None):
        tune(_M_ARENA_MAX, 1)


def check_limit() -> None:
    if (_limit() or LEAST_MEGABYTES) < LEAST_MEGABYTES:
        raise out_of_memory()


def is_nearly_full() -> bool:
    """Whether the process is close to its limit, which is then the likely cause of any error."""
    status = Path("/proc/self/status")
    if (limit := _limit()) is None or not status.exists():
        return False
    peak = re.search(r"VmPeak:\s*(\d+)", status.read_text())
    return bool(peak and int(peak[1]) / 1024 > limit - _NEARLY_FULL_MEGABYTES)


def out_of_memory() -> ModcallError:
    if (limit := _limit()) is None:
        return ModcallError("out of memory; give the run more, or lower --threads")
    return ModcallError(
        f"out of memory: the address space of a process is limited to {limit:,} MB; "
        f"raise the limit (ulimit -v) to {max(2 * limit, 2000):,} MB or more"
    )


def _limit() -> int | None:
    """The limit on address space in megabytes, or None if there is none."""
    limit, _ = resource.getrlimit(resource.RLIMIT_AS)
    return None if limit == resource.RLIM_INFINITY else limit >> 20
