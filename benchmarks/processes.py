"""Running a command and measuring it."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

MODCALL = (sys.executable, "-m", "modcall")


class Cost(NamedTuple):
    cpu: float
    """Seconds, of the process and its children."""
    wall: float
    megabytes: float
    """The peak of the largest process."""
    parent: float
    """The CPU seconds of the first process alone; NaN where the system does not tell."""


def measure(*command, stdout=os.devnull):
    # A forked child starts with this process's memory on its account, so a small one launches it.
    with open(stdout, "wb") as output, tempfile.NamedTemporaryFile("r") as report:  # noqa: PTH123
        words = [sys.executable, __file__, report.name, *map(str, command)]
        result = subprocess.run(words, stdout=output, stderr=subprocess.PIPE, text=True)
        if result.returncode:
            sys.exit(f"{' '.join(words[3:])} failed:\n{result.stderr[-2000:]}")
        return Cost(*map(float, report.read().split()))


def _launch(report, *command):
    start = time.perf_counter()
    process = os.posix_spawnp(command[0], command, os.environ)
    parent = _own_seconds(process) if sys.platform == "linux" else float("nan")
    _, status, usage = os.wait4(process, 0)
    cpu, wall = usage.ru_utime + usage.ru_stime, time.perf_counter() - start
    Path(report).write_text(f"{cpu} {wall} {usage.ru_maxrss / 1024} {parent}")
    sys.exit(bool(status))


def _own_seconds(process):
    """Its own time is kept apart from its children's until it is reaped."""
    os.waitid(os.P_PID, process, os.WEXITED | os.WNOWAIT)
    fields = Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


if __name__ == "__main__":
    _launch(*sys.argv[1:])
