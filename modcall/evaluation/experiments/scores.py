"""Scoring a fitted table on measured k-mers, and drawing the scores as in the paper's Figure 1."""

from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import NormalDist
from typing import Any, get_type_hints

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from modcall.evaluation.experiments.designs import Probe, Split
from modcall.files import save_figure
from modcall.predict.regression import root_mean_square
from modcall.tables.bundled import canonical_table
from modcall.tables.measurements import measured_shifts
from modcall.tables.table import Floats, KmerTable

_Z_90 = NormalDist().inv_cdf(0.95)


@dataclass(frozen=True)
class ProbeScore:
    condition: str
    subset: str
    quantity: str
    """`level` for canonical k-mers; `shift` for modified ones."""
    kmers: int
    rmse: float
    baseline_rmse: float
    """The RMSE of predicting the mean training level or, for modified k-mers, no shift."""
    r: float
    coverage_90: float
    level_rmse: float
    """The paper's measure, which for modified k-mers includes errors of the canonical level."""


COLUMN_TYPES = {"trial": str, "repeat": int, **get_type_hints(ProbeScore)}


def score_trial(trial: Split, repeat: int, table: KmerTable) -> pd.DataFrame:
    mean_level = float(trial.train[0].level.mean())
    return pd.DataFrame(
        {"trial": trial.name, "repeat": repeat, **asdict(_score(probe, table, mean_level))}
        for probe in trial.probes
    )


def summarise(scores: pd.DataFrame) -> pd.DataFrame:
    """For each condition, the mean of its held-out scores over all fits."""
    tests = scores[scores["subset"] == "test"].groupby(["condition", "quantity"], sort=False)
    summary = tests[["kmers", "rmse", "baseline_rmse", "r", "coverage_90", "level_rmse"]].mean()
    summary["kmers"] = summary["kmers"].round().astype(int)
    summary.insert(0, "fits", tests.size())
    summary.insert(3, "rmse_sd", tests["rmse"].std())
    return summary.reset_index()


def _score(probe: Probe, table: KmerTable, mean_level: float) -> ProbeScore:
    rows = probe.rows
    level: Floats
    if rows.modifications:
        measured = canonical_table(table.chemistry)
        rows = measured_shifts(measured, table.modifications, [rows])
        parents = table.parent_index(rows.kmers)
        truth, level = rows.level, rows.level + measured.canonical.level[parents]
        origin = table.canonical.level[parents]
    else:
        truth, level, origin = rows.level - mean_level, rows.level, np.full(len(rows), mean_level)
    predicted = table.lookup(rows.kmers)
    guess = predicted.level - origin
    return ProbeScore(
        condition=probe.condition,
        subset=probe.subset,
        quantity="shift" if rows.modifications else "level",
        kmers=len(truth),
        rmse=root_mean_square(guess - truth),
        baseline_rmse=root_mean_square(truth),
        r=np.corrcoef(guess, truth)[0, 1] if np.ptp(guess) and np.ptp(truth) else np.nan,
        coverage_90=float(np.mean(np.abs(guess - truth) <= _Z_90 * predicted.uncertainty)),
        level_rmse=root_mean_square(predicted.level - level),
    )


MAX_CONDITIONS = 30
_PANELS = {"rmse": "RMSE (pA)", "r": "Pearson's r", "coverage_90": "90% interval covers"}
_SUBSETS = {"train": ("tab:red", -0.18), "test": ("tab:blue", 0.18)}
"""The colour of each subset's boxes, and how far they stand from their tick."""
_REFERENCE: dict[str, Any] = {"color": "grey", "linestyle": "dashed", "linewidth": 1}


def draw_scores(scores: pd.DataFrame, title: str, path: Path) -> None:
    conditions = list(scores["condition"].unique())
    tests = scores[scores["subset"] == "test"].groupby("condition")
    if len(conditions) > MAX_CONDITIONS:
        conditions = list(tests["rmse"].mean().nsmallest(MAX_CONDITIONS).index)
        title += f" (the best {MAX_CONDITIONS})"
    elif pd.to_numeric(pd.Series(conditions), errors="coerce").notna().all():
        conditions.sort(key=float)

    figure = Figure(figsize=(max(5, 1.5 + 0.38 * len(conditions)), 7), layout="constrained")
    panels = dict(zip(_PANELS, figure.subplots(len(_PANELS), sharex=True), strict=True))
    for column, axes in panels.items():
        _draw_boxes(axes, scores, column, conditions)
        axes.set_ylabel(_PANELS[column])
        axes.grid(axis="y", alpha=0.3)
    for tick, baseline in enumerate(tests["baseline_rmse"].mean().reindex(conditions)):
        panels["rmse"].plot([tick - 0.45, tick + 0.45], [baseline] * 2, **_REFERENCE)
    panels["rmse"].set_yscale("symlog", base=2, linthresh=0.25, linscale=0.5)
    panels["rmse"].yaxis.set_major_formatter("{x:g}")
    panels["rmse"].set_ylim(-0.02, 1.2 * scores[["rmse", "baseline_rmse"]].to_numpy().max())
    panels["coverage_90"].axhline(0.9, **_REFERENCE)
    panels["coverage_90"].set_xlim(-0.6, len(conditions) - 0.4)
    panels["coverage_90"].set_xticks(
        range(len(conditions)), conditions, rotation=60, ha="right", parse_math=False
    )
    key = [Line2D([], [], color=colour, label=name) for name, (colour, _) in _SUBSETS.items()]
    key.append(Line2D([], [], label="baseline, or nominal", **_REFERENCE))
    figure.legend(handles=key, loc="outside lower center", ncols=len(key), frameon=False)
    figure.suptitle(title)
    save_figure(figure, path, dpi=110)


def _draw_boxes(axes: Axes, scores: pd.DataFrame, column: str, conditions: list[str]) -> None:
    for subset, (colour, offset) in _SUBSETS.items():
        rows = scores[scores["subset"] == subset]
        line = {"color": colour}
        axes.boxplot(
            [rows.loc[rows["condition"] == name, column].dropna() for name in conditions],
            positions=[tick + offset for tick in range(len(conditions))],
            widths=0.3,
            manage_ticks=False,
            boxprops=line,
            whiskerprops=line,
            capprops=line,
            medianprops={**line, "linewidth": 2},
            flierprops={"marker": ".", "markeredgecolor": colour},
        )
