"""Today's code and the previous release, as commands that run side by side."""

import subprocess
import sys
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[1]
RELEASED = "990dce1"
TODAY = "today"


def install_versions(folder):
    """The command of each. The release comes from the repository's history, and uses the same
    interpreter and libraries as today's code."""
    target = folder / RELEASED
    if not target.exists():
        (unfinished := target.with_suffix(".new")).mkdir(exist_ok=True)
        archive = subprocess.run(
            ["git", "-C", REPOSITORY, "archive", RELEASED, "modcall"], capture_output=True
        )
        if archive.returncode:
            sys.exit(
                f"error: commit {RELEASED} is not in the history of {REPOSITORY}; "
                "run this in a full clone (git fetch --unshallow)"
            )
        subprocess.run(["tar", "-x", "-C", unfinished], input=archive.stdout, check=True)
        unfinished.rename(target)
    cached = "PYTHONDONTWRITEBYTECODE="  # an installed package has its bytecode
    return {
        name: ("env", cached, f"PYTHONPATH={code}", sys.executable, "-P", "-m", "modcall")
        for name, code in ((RELEASED, target), (TODAY, REPOSITORY))
    }
