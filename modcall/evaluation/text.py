"""The summary of an evaluation as text."""

from typing import Any

METRIC_NAMES = {
    "balanced_accuracy": "balanced accuracy",
    "fraction_called": "fraction called",
    "auc": "AUC",
    "tpr": "true positive rate",
    "tnr": "true negative rate",
    "ppv": "positive predictive value",
    "npv": "negative predictive value",
    "f1": "F1",
    "accuracy": "accuracy",
    "calibration_error": "calibration error",
}
_SCORES = {
    "llr": "llr, under a flat prior",
    "probability": "the probabilities as written",
    "mixed": "llr where a file has it, else on its probabilities",
}


def figure(value: float | None) -> str:
    return "n/a" if value is None else f"{value:.3f}"


def format_summary(summary: dict[str, Any], *, details: bool = False) -> str:
    parts = [_confusion(summary), _metrics(summary)]
    if summary["by_mod"]:
        parts.append(_by_mod(summary["by_mod"]))
    if details:
        parts += [_sweep(summary["sweep"]), _calibration(summary["calibration"])]
    return "\n\n".join("\n".join(lines) for lines in parts)


def _confusion(summary: dict[str, Any]) -> list[str]:
    modified = summary["modified_read_sites"]
    rows = {
        "modified": (summary["tp"], summary["fn"], modified),
        "canonical": (summary["fp"], summary["tn"], summary["read_sites"] - modified),
    }
    return [
        f"{summary['read_sites']:,} read-sites on {summary['reads']:,} reads, "
        f"threshold {summary['threshold']:g}; scored on {_SCORES[summary['score']]}",
        "",
        f"{'truth':<10}{'called modified':>17}{'called canonical':>18}{'uncertain':>12}",
        *(
            f"{truth:<10}{yes:>17,}{no:>18,}{total - yes - no:>12,}"
            for truth, (yes, no, total) in rows.items()
        ),
    ]


def _metrics(summary: dict[str, Any]) -> list[str]:
    lines = [f"{'':<34}95% interval"]
    for key, name in METRIC_NAMES.items():
        low, high = summary["intervals"].get(key, (None, None))
        interval = "" if low is None else f"   {figure(low)} to {figure(high)}"
        lines.append(f"{name:<26}{figure(summary[key]):>5}{interval}")
    if summary["site_correlation"] is not None:
        lines.append(
            f"{'per-site correlation':<26}{figure(summary['site_correlation'])}   "
            f"on {summary['sites']:,} sites, RMSE {figure(summary['site_rmse'])}"
        )
    if summary["auc"] is None:
        lines.append("n/a: the truth has one class only; add a pair with the other")
    return lines


def _by_mod(by_mod: dict[str, Any]) -> list[str]:
    keys = ("balanced_accuracy", "fraction_called", "auc")
    return _table(
        ["modification", "read-sites", *(METRIC_NAMES[key] for key in keys)],
        [
            [mod, f"{row['read_sites']:,}", *(figure(row[key]) for key in keys)]
            for mod, row in by_mod.items()
        ],
    )


def _sweep(sweep: list[dict[str, Any]]) -> list[str]:
    keys = ("balanced_accuracy", "fraction_called", "tpr", "tnr")
    return _table(
        ["threshold", *(METRIC_NAMES[key] for key in keys)],
        [[f"{row['threshold']:.2f}", *(figure(row[key]) for key in keys)] for row in sweep],
    )


def _calibration(bins: list[dict[str, Any]]) -> list[str]:
    return _table(
        ["probability", "read-sites", "stated", "observed (balanced)"],
        [
            [
                f"{row['from']:.1f} to {row['to']:.1f}",
                f"{row['read_sites']:,}",
                figure(row["stated"]),
                figure(row["observed"]),
            ]
            for row in bins
        ],
    )


def _table(header: list[str], rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    return ["  ".join(map(str.rjust, row, widths)) for row in (header, *rows)]
