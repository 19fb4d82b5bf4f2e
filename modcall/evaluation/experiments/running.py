"""Running an experiment in its folder. Scores are stored after each fit, so that it can resume."""

import json
import logging
import shutil
import zlib
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import pandas as pd

import modcall
from modcall.errors import ModcallError, UsageError
from modcall.evaluation.experiments.designs import DESIGNS, NETWORK, Split, Study, fit_trial
from modcall.evaluation.experiments.scores import COLUMN_TYPES, draw_scores, score_trial
from modcall.files import atomic_output, free_name, open_text
from modcall.predict.gcn.table import check_chemistry
from modcall.predict.gcn.weights import MAX_EPOCHS
from modcall.predict.model import METHODS
from modcall.tables.writing import write_table

log = logging.getLogger(__name__)

FORMAT_VERSION = 1


class ExperimentFolder:
    def __init__(self, path: Path, name: str, study: Study) -> None:
        self.path = path
        self.figure = path / "scores.png"
        self._scores = path / "scores.tsv"
        self._record = path / "experiment.json"
        self._fits = path / "tables"
        self._settings = _settings(name, study)

    def conflict(self) -> str | None:
        """Why this run cannot continue in the folder, or None if it can."""
        if not self._record.exists():
            is_empty = not self.path.exists() or (
                self.path.is_dir() and not any(self.path.iterdir())
            )
            return None if is_empty else "is not empty, and holds no experiment"
        with open_text(self._record) as text:
            try:
                stored = dict(json.load(text))
            except (TypeError, ValueError):
                return f"has a damaged {self._record.name}"
        changed = [key for key, value in self._settings.items() if stored.get(key) != value]
        return f"holds a run that differs in {', '.join(changed)}" if changed else None

    def open(self, *, force: bool) -> pd.DataFrame:
        """The scores so far. `force` first removes an earlier experiment's results."""
        if force and self._record.exists():
            self._scores.unlink(missing_ok=True)
            self.figure.unlink(missing_ok=True)
            shutil.rmtree(self._fits, ignore_errors=True)
        elif conflict := self.conflict():
            cure = " or add --force" if self._record.exists() else ""
            raise UsageError(f"{self.path} {conflict}; choose another output{cure}")
        with atomic_output(self._record) as scratch:
            scratch.write_text(json.dumps(self._settings, indent=2) + "\n", encoding="utf-8")
        return self._read_scores()

    def write_scores(self, scores: pd.DataFrame) -> None:
        with atomic_output(self._scores) as scratch:
            scores.to_csv(scratch, sep="\t", index=False, float_format="%.4f")

    def fit_path(self, trial: str, repeat: int, suffix: str) -> Path:
        return self._fits / f"{trial}_{repeat}{suffix}"

    def _read_scores(self) -> pd.DataFrame:
        if not self._scores.exists():
            return pd.DataFrame(columns=list(COLUMN_TYPES)).astype(COLUMN_TYPES)
        with open_text(self._scores) as text:
            try:
                return pd.read_csv(text, sep="\t", usecols=list(COLUMN_TYPES), dtype=COLUMN_TYPES)
            except ValueError as error:
                raise ModcallError(
                    f"{self._scores} is damaged ({error}); add --force to start again"
                ) from error


def _settings(name: str, study: Study) -> dict[str, Any]:
    """Everything that a trial's scores depend on, besides its name and its repeat."""
    return {
        "format_version": FORMAT_VERSION,
        "modcall_version": modcall.__version__,
        "experiment": name,
        "chemistry": study.chemistry.name,
        "method": study.method,
        "seed": study.seed,
        "epochs": study.epochs,
        "folds": study.folds,
        "tables": [
            {
                "modification": table.modifications[0].name,
                "smiles": table.modifications[0].smiles,
                "checksum": zlib.crc32(table.kmers.tobytes() + table.level.round(4).tobytes()),
            }
            for table in study.tables
        ],
    }


def run_experiment(
    name: str,
    study: Study,
    output: Path | None = None,
    *,
    repeats: int = 1,
    only: Collection[str] = (),
    save_tables: bool = False,
    force: bool = False,
) -> pd.DataFrame:
    """Run one of `DESIGNS`, or `only` some of its trials. Returns every score in the folder."""
    names = _trial_names(name, study, only)
    folder = ExperimentFolder(output, name, study) if output else _default_folder(name, study)
    scores = folder.open(force=force)
    total = len(names) * repeats
    log.info("%s: %d fits into %s", name, total, folder.path)

    for number, (trial, repeat) in enumerate(_trials(name, study, names, repeats), start=1):
        earlier = (scores["trial"] == trial.name) & (scores["repeat"] == repeat)
        table_path = folder.fit_path(trial.name, repeat, ".model")
        if earlier.any() and (table_path.exists() or not save_tables):
            continue
        log.info("fit %d of %d: %s, repeat %d", number, total, trial.name, repeat)
        weights = folder.fit_path(trial.name, repeat, ".npz") if save_tables else None
        table = fit_trial(study, trial, repeat, weights)
        if save_tables:
            write_table(table, table_path)
        scores = pd.concat([scores[~earlier], score_trial(trial, repeat, table)], ignore_index=True)
        folder.write_scores(scores)

    draw_scores(scores, f"{name}: {study.chemistry.name}, {study.method}", folder.figure)
    return scores


def _default_folder(name: str, study: Study) -> ExperimentFolder:
    """The folder that an earlier run with these settings began, or else a new one."""
    usual = Path(f"experiment-{name}")
    earlier = (ExperimentFolder(path, name, study) for path in sorted(Path().glob(f"{usual}*")))
    return next(
        (f for f in earlier if not f.conflict()), ExperimentFolder(free_name(usual), name, study)
    )


def _trial_names(name: str, study: Study, only: Collection[str]) -> set[str]:
    """The names of the trials to run. A bad request is refused here, before anything is fitted."""
    if name not in DESIGNS:
        raise UsageError(f"unknown experiment {name!r}; choose from {', '.join(DESIGNS)}")
    if study.method not in METHODS:
        raise UsageError(f"unknown method {study.method!r}; choose from {', '.join(METHODS)}")
    _check_settings_apply(name, study)
    if study.method == NETWORK:
        check_chemistry(study.chemistry)
    names = [trial.name for trial in DESIGNS[name](study, 1)]
    if unknown := sorted(set(only) - set(names)):
        raise UsageError(f"{name} has no trial {unknown[0]!r}; it has {', '.join(names[:24])}")
    return set(only or names)


def _check_settings_apply(name: str, study: Study) -> None:
    if study.fractions and name not in ("downsample", "imputation"):
        raise UsageError("--fraction is for downsample and imputation; leave it out")
    if study.tables and name not in ("imputation", "de-novo", "leave-one-out"):
        raise UsageError("--table and --xna are for imputation, de-novo and leave-one-out")
    if study.epochs != MAX_EPOCHS and study.method != NETWORK:
        raise UsageError(f"--epochs is for --method {NETWORK}; add that, or leave it out")
    if study.grid and (name, study.method) != ("grid", NETWORK):
        raise UsageError(
            f"the sizes of layers are for grid with --method {NETWORK}; leave them out"
        )


def _trials(name: str, study: Study, names: set[str], repeats: int) -> Iterator[tuple[Split, int]]:
    for repeat in range(1, repeats + 1):
        yield from (
            (trial, repeat) for trial in DESIGNS[name](study, repeat) if trial.name in names
        )
