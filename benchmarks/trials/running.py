"""Running trials: make the inputs, run the checkout on them, and score what it wrote."""

import hashlib
import json
import logging
import multiprocessing
import shlex
import shutil
import sys
import tempfile
import time
import traceback
from collections.abc import Mapping
from concurrent.futures import ProcessPoolExecutor, as_completed
from contextlib import closing
from dataclasses import asdict, dataclass, field
from pathlib import Path

from .checkout import ROOT, Checkout, StartError
from .designs import Real
from .inputs import make_inputs
from .kinds import choose_trials
from .scores import auc, labelled_calls, score

_SINGULAR = {"mods": "mod", "motifs": "motif"}
_MAKE_INPUTS = (
    "modcall/simulation/*.py",
    "modcall/simulation/data/*",
    "benchmarks/trials/inputs.py",
)
_MAKE_INPUTS += ("benchmarks/trials/planted_tables.py", "benchmarks/trials/backgrounds.py")


@dataclass(frozen=True)
class Setup:
    checkout: Path = ROOT
    """The code under test. The inputs are always made by the code that the trials are part of."""
    home: Path = ROOT / "build/trials"
    replacements: Mapping[str, str] = field(default_factory=dict)
    options: Mapping[str, object] = field(default_factory=dict)
    """For `call`, in place of its defaults."""
    cache: bool = False
    keep: bool = False
    timeout: float = 900


class Runner:
    def __init__(self, setup):
        self.setup = setup
        self._checkout = Checkout(
            setup.checkout, setup.replacements, setup.home / "ablations", setup.timeout
        )
        setup.home.mkdir(parents=True, exist_ok=True)

    def close(self):
        self._checkout.close()

    def run(self, trial):
        """The trial's row: its design, its outcome and its scores."""
        row = {"name": trial.name, "kind": trial.kind, "seed": trial.seed}
        row |= {"background": trial.design.background, "design": trial.describe()}
        row |= asdict(trial.design) | {"is_real": isinstance(trial.design, Real)}
        row["truth_source"] = row.pop("truth", None)
        started = time.process_time()
        with tempfile.TemporaryDirectory(dir=self.setup.home) as scratch:
            folder = self.setup.home / "kept" / trial.name if self.setup.keep else Path(scratch)
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(parents=True)
            try:
                row |= self._run_steps(trial, self._inputs(trial, folder), folder)
            except StartError:
                raise
            except Exception:
                row |= {"outcome": "not scored", "message": traceback.format_exc()}
        return row | {"overhead": round(time.process_time() - started, 2)}

    def _inputs(self, trial, folder):
        inputs = folder / "inputs"
        if self.setup.cache and not self.setup.keep:
            inputs = self.setup.home / "inputs" / f"{trial.name}-{_fingerprint(trial)}"
        if not (inputs / "steps.json").exists():  # which is written last
            shutil.rmtree(inputs, ignore_errors=True)
            inputs.mkdir(parents=True)
            logger = logging.getLogger("modcall")
            level = logger.level
            logger.setLevel(logging.ERROR)
            try:
                make_inputs(trial, inputs, self.setup.home / "backgrounds")
            finally:
                logger.setLevel(level)
        return inputs

    def _run_steps(self, trial, inputs, folder):
        steps, row = json.loads((inputs / "steps.json").read_text()), {"cpu": 0, "warnings": []}
        if "learn" in steps:
            steps["call"]["model"] = folder / "learn"
        for name, options in steps.items():
            command = "learn" if name == "learn" else "call"
            options |= {"threads": 1, "output": folder / name}
            options |= self.setup.options if name == "call" else {}
            if self.setup.keep:
                with (folder / "repeat.sh").open("a") as script:
                    print(_command_line(self.setup.checkout, command, options), file=script)
            reply = self._checkout.run(command, options)
            row |= reply | {total: row[total] + reply[total] for total in ("cpu", "warnings")}
            if row["outcome"] != "done":
                return row
        mod = trial.design.mod
        if "true" in steps:
            row["true_auc"] = auc(labelled_calls(inputs, folder / "true", mod))
        return row | score(inputs, folder / "call", mod, isinstance(trial.design, Real))


def _fingerprint(trial):
    digest = hashlib.sha256(repr(trial).encode())
    for path in sorted(path for pattern in _MAKE_INPUTS for path in ROOT.glob(pattern)):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:12]


def _command_line(checkout, command, options):
    words = [
        "env",
        f"PYTHONPATH={checkout}",
        sys.executable,
        "-P",
        "-m",
        "modcall",
        command,
        "--force",
    ]
    for name, values in options.items():
        option = _SINGULAR.get(name, name).replace("_", "-")
        for value in values if isinstance(values, list) else [values]:
            is_flag = isinstance(value, bool)
            words += [f"--{'' if value else 'no-'}{option}"] if is_flag else [f"--{option}", value]
    return shlex.join(map(str, words))


_runner = None
"""Each worker process has one."""


def _run_in_worker(setup, trial):
    global _runner
    _runner = _runner or Runner(setup)
    return _runner.run(trial)


def run_trials(trials, setup, processes=1):
    """Yield each trial's row as it finishes."""
    if processes == 1:
        with closing(Runner(setup)) as runner:
            yield from map(runner.run, trials)
        return
    pool = ProcessPoolExecutor(processes, multiprocessing.get_context("spawn"))
    try:
        futures = [pool.submit(_run_in_worker, setup, trial) for trial in trials]
        yield from (future.result() for future in as_completed(futures))
    finally:
        pool.shutdown(cancel_futures=True)


def run_slice(home, *kinds, count=None, backgrounds=(), first_seed=0):
    """The rows of a few trials of today's code, for a test; `home` is a scratch folder.

    `report.complaints(row)` says what is wrong with one, and `targets.judge(rows)` how all stand.
    """
    trials = choose_trials(kinds, backgrounds=backgrounds, count=count, first_seed=first_seed)
    return list(run_trials(trials, Setup(home=Path(home))))
