"""`report.html` of a call: the verdict, and the evidence by which to judge it."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from modcall.calling.decoys import ByBase
from modcall.calling.evidence import LLR_EDGES, count_ratios
from modcall.calling.findings import ALL, FOUND, describe_results
from modcall.calling.plan import Plan
from modcall.reports import charts, page
from modcall.reports.page import Html, heading, key, note, paragraph

Record = dict[str, Any]

_MOST_ROWS = 24
_DEPTH_BINS = 40


class Counts(NamedTuple):
    """What the charts need that `run.json` does not hold."""

    ratios: NDArray[np.int64]
    """For each modification, its read-sites in each bin of `LLR_EDGES`."""
    depths: NDArray[np.int64]
    """The number of sites with each number of reads."""
    fractions: bytes
    """The text of `fractions.tsv`."""


def write_report(path: Path, run: Record, plan: Plan, decoys: ByBase, counts: Counts) -> None:
    files = ", ".join(Path(file).name for file in run["inputs"]["reads"][:6])
    name = run["experiment"]["sample"] if run.get("experiment") else files
    parts = [
        *_verdict(run, name),
        *_ratios(plan, decoys, counts.ratios),
        *_fractions(counts.fractions),
        *_coverage(counts.depths),
        *_table(run),
        *_reads(run),
    ]
    page.write_page(path, "modcall call", name, parts)


def write_experiment_report(path: Path, runs: Sequence[Record]) -> None:
    """The page beside the samples' folders, each of which has a report of its own."""
    names = [run["experiment"]["sample"] for run in runs]
    panels = []
    for mod in (mod["name"] for mod in runs[0]["table"]["modifications"]):
        rows = [_interval(name, run["sample"][mod]) for name, run in zip(names, runs, strict=True)]
        panels.append(page.panel(mod, charts.intervals(rows, "read-sites modified (%)")))
    samples = [
        (
            page.link(name, name, "report.html"),
            run["experiment"]["condition"],
            f"{run['reads']['called']:,}",
            f"{run['read_sites']['called']:,}",
            ", ".join(f"{mod}: {found['status']}" for mod, found in run["sample"].items()),
        )
        for name, run in zip(names, runs, strict=True)
    ]
    parts = [
        paragraph(key(f"{len(runs):,} samples, called with one table.")),
        note("To test two conditions against each other, give this folder to modcall compare."),
        page.side_by_side(*panels),
        page.table(("Sample", "Condition", "Reads called", "Read-sites", "Verdict"), samples),
        *_table(runs[0]),
    ]
    page.write_page(path, "modcall call", f"{len(runs):,} samples", parts)


def describe_sample(run: Record) -> str:
    """One line for a sample of an experiment."""
    verdicts = (
        f"{mod} at {found['fraction']:.1%} ({found['low']:.1%} to {found['high']:.1%})"
        if found["status"] == FOUND
        else f"{mod}: {found['status']}"
        for mod, found in run["sample"].items()
    )
    return "; ".join([f"{run['reads']['called']:,} reads", *verdicts])


def _verdict(run: Record, name: str) -> Iterator[Html]:
    counted, *lines = describe_results(run)
    for line in lines:
        yield note(line.strip()) if line.startswith(" ") else paragraph(key(f"{line.rstrip('.')}."))
    yield note(f"{name}; {run['table']['chemistry']}. {counted}.")
    if mixed := run.get("mixed_samples"):
        yield page.warning(
            f"These results pool {len(mixed):,} barcodes or samples ({', '.join(mixed[:6])}). "
            "To keep them apart, call with --group-by BC or --group-by RG."
        )


def _ratios(plan: Plan, decoys: ByBase, ratios: NDArray[np.int64]) -> Iterator[Html]:
    panels = []
    for number, mod in enumerate(plan.modifications):
        base, slot = np.argwhere(plan.slots == number)[0]
        null = count_ratios(decoys[base].sites.sample.llr[:, slot])
        heights = {
            style: 100 * own / own.sum()
            for style, own in (("control", null), ("sample", ratios[number]))
            if own.any()
        }
        if heights:
            chart = charts.histogram(LLR_EDGES, heights, "llr", "read-sites (%)")
            panels.append(page.panel(mod.name, chart))
    if panels:
        yield heading("Evidence against the null")
        yield note(
            *("Log-likelihood ratios at the ", key("sites", "sample"), " and at "),
            key("decoy sites", "control"),
            " of the same reads, where nothing is modified. In an unmodified sample the two agree. "
            "The outer bins hold all ratios beyond them.",
        )
        yield page.side_by_side(*panels)


def _fractions(text: bytes) -> Iterator[Html]:
    """The motifs and contigs with the most read-sites."""
    header, *lines = (line.split("\t") for line in text.decode().splitlines())
    rows = [dict(zip(header, line, strict=True)) for line in lines]
    rows.sort(key=lambda row: -int(row["read_sites"]))
    panels = []
    for mod in dict.fromkeys(row["mod"] for row in rows):
        for by, other in (("motif", "contig"), ("contig", "motif")):
            own = [r for r in rows if (r["mod"], r[other]) == (mod, ALL) and r[by] != ALL]
            drawn = [_interval(row[by], row) for row in own[:_MOST_ROWS]]
            more = f" ({_MOST_ROWS} of {len(own):,})" * (len(own) > _MOST_ROWS)
            if drawn:
                chart = charts.intervals(drawn, "read-sites modified (%)")
                panels.append(page.panel(f"{mod} by {by}{more}", chart))
    if panels:
        yield heading("Fractions")
        yield note(
            *("With 95% intervals. ", key("Red", "sample"), " was found, and "),
            *(key("grey", "plain"), " was not. fractions.tsv has every row."),
        )
        yield page.side_by_side(*panels)


def _interval(label: str, found: Record) -> tuple[str, float, float, float, str]:
    value, low, high = (
        math.nan if found[name] is None else 100 * float(found[name])
        for name in ("fraction", "low", "high")
    )
    return label, value, low, high, "sample" if found["status"] == FOUND else "plain"


def _coverage(depths: NDArray[np.int64]) -> Iterator[Html]:
    if not (sites := int(depths.sum())):
        return
    median, highest = depths.cumsum().searchsorted([sites / 2, 0.995 * sites])
    step = int(highest) // _DEPTH_BINS + 1
    heights = np.bincount(np.arange(len(depths)).clip(max=highest) // step, depths)
    edges = step * np.arange(len(heights) + 1) - 0.5
    yield heading("Coverage")
    yield note(f"{sites:,} sites have reads, with a median of {median:,} on their strand.")
    yield page.side_by_side(
        charts.histogram(edges, {"plain": 100 * heights / sites}, "reads at a site", "sites (%)")
    )


def _table(run: Record) -> Iterator[Html]:
    table, learning = run["table"], run["learning"]
    yield heading("The table")
    if learning and learning["found"]:
        yield paragraph("The table was learned from these reads, and is saved as learned.model.")
    else:
        yield paragraph(f"The reads were called with {table['file'] or 'the default table'}.")
    for finding in learning.get("findings", {}).values() if learning else ():
        yield note(finding["summary"])
    if shifts := table.get("shifts"):
        yield note(
            "How far the modification moves the current at each place in the k-mer, 5′ to 3′: the "
            "mean over random contexts, and one SD between them."
        )
        yield page.side_by_side(*(page.panel(mod, _shifts(own)) for mod, own in shifts.items()))


def _shifts(shifts: Record) -> Html:
    width, height = 480, 190
    mean, spread = np.array(shifts["mean"]), np.array(shifts["sd"])
    low, high = min((mean - spread).min(), -0.5), max((mean + spread).max(), 0.5)
    y, shapes = charts.y_axis(low, high, width, height, "shift (SD of the noise)")
    step = (width - charts.LEFT) / len(mean)
    for place, (shift, sd) in enumerate(zip(mean, spread, strict=True)):
        x = charts.LEFT + (place + 0.5) * step
        shapes.append(charts.box(x - 0.3 * step, 0.6 * step, y(0), y(shift), "sample"))
        shapes.append(charts.line(x, y(shift - sd), x, y(shift + sd), "table"))
        shapes.append(charts.text(x, height - 6, str(place + 1)))
    return charts.svg(width, height, "Shifts by place in the k-mer", shapes)


def _reads(run: Record) -> Iterator[Html]:
    reads = run["reads"]
    outcomes = {"called": reads["called"], **reads["skipped"]}
    rows = [(why, f"{n:,}", f"{n / max(reads['total'], 1):.1%}") for why, n in outcomes.items()]
    yield heading("What became of the reads")
    yield page.table(("Outcome", "Reads", "Of all"), rows)
    for path, cause in list(run["damaged_files"].items())[:_MOST_ROWS]:
        yield page.warning(f"{path} is damaged: {cause}")
