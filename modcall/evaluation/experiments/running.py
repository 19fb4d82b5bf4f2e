"""Running an experiment's trials, except those that its folder already holds."""

import logging
from collections.abc import Collection, Iterator
from pathlib import Path

import pandas as pd

from modcall.errors import UsageError
from modcall.evaluation.experiments.designs import DESIGNS
from modcall.evaluation.experiments.figure import draw_scores
from modcall.evaluation.experiments.fitting import fit_trial
from modcall.evaluation.experiments.folder import Folder
from modcall.evaluation.experiments.scores import score_trial
from modcall.evaluation.experiments.study import NETWORK, Study, Trial
from modcall.files import free_name
from modcall.predict.gcn.architecture import MAX_EPOCHS
from modcall.predict.gcn.table import check_chemistry
from modcall.predict.model import METHODS
from modcall.tables.writing import write_table

log = logging.getLogger(__name__)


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
    folder = Folder(output, name, study) if output else _default_folder(name, study)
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


def _default_folder(name: str, study: Study) -> Folder:
    """The one that an earlier run with these settings began, or else a new one."""
    usual = Path(f"experiment-{name}")
    earlier = (Folder(path, name, study) for path in sorted(Path().glob(f"{usual}*")))
    return next((f for f in earlier if not f.conflict()), Folder(free_name(usual), name, study))


def _trial_names(name: str, study: Study, only: Collection[str]) -> set[str]:
    """The trials to run. Whatever is wrong with the request shows here, before any is fitted."""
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


def _trials(name: str, study: Study, names: set[str], repeats: int) -> Iterator[tuple[Trial, int]]:
    for repeat in range(1, repeats + 1):
        yield from (
            (trial, repeat) for trial in DESIGNS[name](study, repeat) if trial.name in names
        )
