"""One self-contained HTML page from scored panels."""

import json
from itertools import groupby
from pathlib import Path

from charts import Panel, Row, curves, headline, points
from jinja2 import Environment, FileSystemLoader, StrictUndefined
from script import run

import modcall
from modcall.evaluation.text import METRIC_NAMES, figure
from modcall.reports.page import STYLE


def best(panel: Panel, kind: str) -> Row | None:
    """The row of this kind that has the highest AUC."""
    rows = [row for row in panel["rows"] if row["kind"] == kind]
    return max(rows, key=lambda row: row["auc"], default=None)


def render(panels: list[Panel]) -> str:
    templates = Environment(
        loader=FileSystemLoader(Path(__file__).parent), autoescape=True, undefined=StrictUndefined
    )
    templates.filters.update(
        figure=figure, points=points, curves=curves, headline=headline, best=best
    )
    panels = sorted(panels, key=lambda panel: panel["dataset"]["simulated"])
    return templates.get_template("report.html").render(
        datasets=[list(group) for _, group in groupby(panels, lambda one: one["dataset"]["name"])],
        summary=[one for one in panels if one["rows"][0]["roc"] and not one["against"]],
        is_all_simulated=any(one["dataset"]["simulated"] for one in panels[:1]),
        style=STYLE.read_text(),
        names=METRIC_NAMES,
        version=modcall.__version__,
    )


def report(output: Path, panels: list[Path]) -> None:
    output.write_text(render([json.loads(path.read_text()) for path in panels]), encoding="utf-8")


if __name__ == "__main__":
    run(report)
