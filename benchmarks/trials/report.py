"""Printing the rows of a whole or partial run: by group, against the targets, and the worst."""

from math import inf

from . import pooling as pooled
from .scores import ALLOWED_FDR, FOUND
from .targets import judge, prevalence

_COLUMNS = {
    "false": pooled.false_findings,
    "found": lambda rows: pooled.mean(
        row["status"] in FOUND for row in rows if not pooled.is_absent(row)
    ),
    "bias": pooled.sample_bias,
    "cover": pooled.sample_coverage,
    "width": lambda rows: pooled.mean(row["high"] - row["low"] for row in rows),
    "| FDR": pooled.false_discovery_rate,
    "power": pooled.power,
    "oracle": lambda rows: pooled.power(rows, "oracle_found"),
    "bias ": lambda rows: pooled.mean_ratio(rows, "estimate_error", "estimates"),
    "cover ": pooled.site_coverage,
    "of all": lambda rows: pooled.mean_ratio(rows, "covered", "intervals"),
    "width ": lambda rows: pooled.mean_ratio(rows, "modified_width", "modified_intervals"),
    "bed": lambda rows: pooled.mean_ratio(rows, "bed_error", "bed_rows"),
    "| AUC": lambda rows: pooled.mean(row.get("auc") for row in rows),
    "calib": pooled.calibration_error,
    "false ": pooled.false_call_rate,
    "| found": lambda rows: pooled.ratio(rows, "tracts_found", "tracts"),
    "false  ": lambda rows: pooled.ratio(rows, "false_segments", "plain_reads"),
}
_HEADINGS = {"false": "samples", "| FDR": "sites", "| AUC": "reads", "| found": "tracts"}
_WIDTH = 7


def table(rows, by="kind"):
    """A line for each value of a field of the rows, or of `prevalence`, and one for all."""
    groups = {}
    for row in rows:
        groups.setdefault(prevalence(row) if by == "prevalence" else str(row.get(by)), []).append(
            row
        )
    groups = dict(sorted(groups.items())) | {"all": rows}
    first = max(map(len, [by, *groups]))
    above = "".join(f"{_HEADINGS.get(name, ''):>{_WIDTH}}" for name in _COLUMNS)
    names = "".join(f"{name.strip('| '):>{_WIDTH}}" for name in _COLUMNS)
    lines = [f"{'':{first + 20}}{above}".rstrip(), f"{by:{first}} trials failed CPU s{names}"]
    for name, own in groups.items():
        done = pooled.scored(own)
        cpu = pooled.mean(row.get("cpu", 0) + row["overhead"] for row in own)
        cells = "".join(f"{_number(figure(done)):>{_WIDTH}}" for figure in _COLUMNS.values())
        lines.append(f"{name:{first}}{len(own):7}{len(own) - len(done):7}{cpu:6.1f}{cells}")
    return "\n".join(lines)


def _number(value):
    return "." if value is None else f"{value:.3f}"


def target_table(rows):
    lines = [f"{'Target':54}{'trials':>7}{'value':>8}  wanted"]
    for line in judge(rows):
        limits = [f">= {line.low:g}"] * (line.low > -inf) + [f"<= {line.high:g}"] * (
            line.high < inf
        )
        verdict = "not run" if line.value is None else "met" if line.is_met else "MISSED"
        figures = f"{line.trials:7}{_number(line.value):>8}  {', '.join(limits):17}"
        lines.append(f"{line.title:54}{figures}{verdict if limits else ''}".rstrip())
    return "\n".join(lines)


def complaints(row):
    """What is plainly wrong in one trial, as pairs of a severity near 0 to 1 and a sentence."""
    if row["outcome"] != "done":
        lines = row["message"].strip().splitlines()
        return [(1.0, f"{row['outcome']}: {lines[0 if row['outcome'] == 'refused' else -1]}")]
    return sorted([*_of_sample(row), *_of_sites(row), *_of_reads(row)], reverse=True)


def _of_sample(row):
    said = f"{row['status']}, {row['low']:.1%} to {row['high']:.1%}"
    if pooled.is_false_finding(row):
        yield 0.6 + row["low"], f"absent, but {said}" + ", with a learned table" * row["has_table"]
    elif row.get("is_covered") is False:
        miss = max(row["low"] - row["truth"], row["truth"] - row["high"])
        if miss > 0.02:
            yield min(0.1 + 2 * miss, 1), f"the sample has {row['truth']:.1%}, but {said}"
    if false := row.get("false_groups"):
        share = false / row["plain_groups"]
        yield 0.5 * share, f"{false} of {row['plain_groups']} unmodified groups are found"


def _of_sites(row):
    true, false, best = row["true_found"], row["false_found"], row["oracle_found"]
    if pooled.has_site_truth(row):
        if false > 2 + 2 * ALLOWED_FDR * (true + false):
            yield false / (true + false), f"{false} of {true + false} modified sites are false"
        if best >= 5 and true < 0.7 * best:
            yield 0.5 * (1 - true / best), f"{true} sites found, where the oracle finds {best}"
    count = row.get("modified_intervals", 0)
    if count >= 10 and (covered := row["modified_covered"] / count) < 0.75:
        yield 1 - covered, f"intervals cover {covered:.0%} of {count} modified sites"
    if row.get("bed_rows", 0) >= 5 and (error := row["bed_error"] / row["bed_rows"]) > 0.15:
        yield error, f"sites.bed is off by {100 * error:.0f} points"


def _of_reads(row):
    if (error := pooled.calibration_error([row]) or 0) > 0.06:
        yield error, f"the calibration error is {error:.2f}"
    if row.get("tracts", 0) > 1 and row["tracts_found"] < 0.7 * row["tracts"]:
        missed = 1 - row["tracts_found"] / row["tracts"]
        yield 0.5 * missed, f"{row['tracts_found']} of {row['tracts']} tracts found"
    if (false := row.get("false_segments", 0)) > 1 + 0.01 * row.get("plain_reads", 0):
        yield (
            false / row["plain_reads"],
            f"{false} of {row['plain_reads']} plain reads have segments",
        )
    if row.get("true_auc") and row["true_auc"] - row["auc"] > 0.03:
        yield 0.5, f"the AUC is {row['auc']:.3f}, and the true table's {row['true_auc']:.3f}"


def worst(rows, count):
    ranked = sorted(
        ((complaints(row), row) for row in rows), key=lambda pair: pair[0], reverse=True
    )
    return "\n".join(
        f"{row['name']}: {row['design']}" + "".join(f"\n    {text}" for _, text in found)
        for found, row in ranked[:count]
        if found
    )
