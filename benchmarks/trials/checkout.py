"""The checkout under test, running in a long-lived process of its own."""

import hashlib
import json
import os
import select
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


class StartError(Exception):
    """The checkout cannot be imported, or lacks a name that was to be replaced."""


class Checkout:
    """A crash or a hang costs one command, and the next one starts a new process."""

    def __init__(self, folder, replacements, caches, timeout):
        if not (folder / "modcall/__init__.py").is_file():
            raise StartError(f"{folder} is not a checkout of modcall")
        self._timeout, self._process = timeout, None
        request = json.dumps(replacements, sort_keys=True)
        self._command = [sys.executable, "-P", str(Path(__file__).with_name("serve.py")), request]
        self._environment = os.environ | {"PYTHONPATH": str(folder)}
        if replacements:
            # Compiled kernels and predicted tables hold constants, and must not outlive the change.
            own = str(caches / hashlib.sha256(request.encode()).hexdigest()[:12])
            self._environment |= {"XDG_CACHE_HOME": own, "NUMBA_CACHE_DIR": own}

    def start(self):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._process = subprocess.Popen(self._command, env=self._environment, text=True, **pipes)
        if not self._process.stdout.readline():
            self.close()
            raise StartError("the checkout did not start; its message is above")

    def run(self, command, options):
        """The `outcome` (done, refused or crashed), any `message`, the `warnings` and the `cpu`."""
        if not self._process:
            self.start()
        request = json.dumps({"command": command, "options": options}, default=str)
        print(request, file=self._process.stdin, flush=True)
        is_in_time, _, _ = select.select([self._process.stdout], [], [], self._timeout)
        if is_in_time and (line := self._process.stdout.readline()):
            return json.loads(line)
        self.close()
        cause = "the process died" if is_in_time else f"no answer in {self._timeout} s"
        return {"outcome": "crashed", "message": cause, "warnings": [], "cpu": 0}

    def close(self):
        if self._process:
            with self._process:
                self._process.kill()
            self._process = None
