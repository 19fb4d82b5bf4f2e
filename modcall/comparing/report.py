"""What a comparison says in words, and its `report.html`."""

from collections.abc import Iterator, Mapping
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from modcall.comparing.table import Table
from modcall.comparing.testing import RESULT, Fit
from modcall.model.differences import sample_fractions
from modcall.model.discoveries import FALSE_DISCOVERY_RATE
from modcall.reports import charts, page
from modcall.reports.page import Html, heading, key, note, paragraph

Record = dict[str, Any]

_BEST, _MOST_POINTS, _MOST_PAIRS = 25, 50_000, 3
_LEAST_READS = 10
"""In each of two replicates, for a site to show how well they agree."""


def describe_comparison(run: Record) -> list[str]:
    """The result, and then what it rests on."""
    a, b = run["between"]
    found, unit = run["differences"], "regions" if run["regions"] else "sites"
    sizes = [len(run["samples"][side]) for side in "ab"]
    lines = [
        f"{found['higher'] + found['lower']:,} of {found['tested']:,} {unit} differ at a false "
        f"discovery rate of {FALSE_DISCOVERY_RATE:.0%}: {found['higher']:,} are more modified in "
        f"'{b}' than in '{a}', and {found['lower']:,} are less"
    ]
    if sizes == [1, 1]:
        lines.append(
            "There are no replicates, so biological variation was assumed to be 0: the q-values "
            "say whether these two samples differ, and not whether their conditions do"
        )
    elif 1 in sizes:
        lines.append(
            f"{(a, b)[sizes.index(1)]} has no replicates, so it was assumed to vary as much as "
            f"{(b, a)[sizes.index(1)]} does"
        )
    for mod, own in run["variation"].items():
        runs = f"{own['run_error']:.2f} SD at a position"
        if own["decoy_sites"]:
            runs = f"runs differ by {runs}, measured on {own['decoy_sites']:,} decoy sites"
        elif sizes == [1, 1]:
            runs = f"the folders share no decoy sites, so runs were assumed to differ by {runs}"
        else:
            runs = f"runs differ by {runs}, as far as the replicates show"
        points = 50 * own["dispersion"] ** 0.5
        biology = f"; a fraction of 50% varies between replicates with an SD of {points:.0f} points"
        lines.append(f"{mod}: {runs}{biology * (sizes != [1, 1])}")
    return lines


def write_report(path: Path, run: Record, table: Table, fits: Mapping[int, Fit]) -> None:
    (a, b), (headline, *assumed) = run["between"], describe_comparison(run)
    names = {side: [one["name"] for one in run["samples"][side]] for side in "ab"}
    step = run["differences"]["tested"] // _MOST_POINTS + 1
    best = np.zeros(0, RESULT)
    for rows in table.results:
        best = np.concatenate([best, rows])
        best = best[(-best["score"]).argsort(kind="stable")[:_MOST_POINTS]]
    parts = [
        paragraph(key(f"{headline}.")),
        note(f"A is {a} ({', '.join(names['a'])}). B is {b} ({', '.join(names['b'])})."),
        *(note(line, ".") for line in assumed),
        *_volcano(np.concatenate([best, *(rows[::step] for rows in table.results)]), table),
        *_agreement([*names["a"], *names["b"]], table.mods, fits),
        *_best(best[:_BEST], table),
    ]
    page.write_page(path, "modcall compare", f"{b} against {a}", parts)


def _volcano(rows: NDArray[np.void], table: Table) -> Iterator[Html]:
    is_found, is_higher = table.are_discoveries(rows), rows["difference"] > 0
    styles = {"plain": ~is_found, "sample": is_found & is_higher, "control": is_found & ~is_higher}

    def series(x: str, y: str) -> list[charts.Series]:
        return [charts.Series(rows[x][own], rows[y][own], style) for style, own in styles.items()]

    top, least = 1.05 * max(rows["score"].max(), 4), table.least_score
    limit = (-1, least, 1, least) if is_found.any() else None
    yield heading("Differences")
    yield note(
        *(key("Higher", "sample"), " and ", key("lower", "control")),
        f" in B, at q ≤ {FALSE_DISCOVERY_RATE}.",
    )
    yield page.side_by_side(
        charts.scatter(
            series("difference", "score"), (-1, 1), (0, top), "B less A", "−log10 p", limit
        ),
        charts.scatter(
            series("fraction_a", "fraction_b"),
            *((0, 1), (0, 1), "fraction in A", "fraction in B", (0, 0, 1, 1)),
        ),
    )


def _agreement(
    names: list[str], mods: Mapping[int, str], fits: Mapping[int, Fit]
) -> Iterator[Html]:
    panels = []
    for base, (scorer, variation, means, _) in fits.items():
        fractions = sample_fractions(means, scorer.is_b, variation)
        for side in (~scorer.is_b, scorer.is_b):
            for pair in [*combinations(np.flatnonzero(side).tolist(), 2)][:_MOST_PAIRS]:
                reads = means.reads[:, pair].min(axis=1)
                least = int(np.clip(np.median(reads), 1, _LEAST_READS))
                x, y = fractions[reads >= least][:, pair].T
                if len(x) and x.std() and y.std():
                    one, other = (names[number] for number in pair)
                    points = [charts.Series(x, y, "plain")]
                    chart = charts.scatter(points, (0, 1), (0, 1), one, other, (0, 0, 1, 1))
                    title = f"{mods[base]}: r = {np.corrcoef(x, y)[0, 1]:.2f}"
                    panels.append(page.panel(f"{title}, at {least} or more reads", chart))
    if panels:
        yield heading("Agreement between replicates")
        yield note(
            "Each replicate's own fraction, at a random sample of the sites. Few reads scatter "
            "widely, and r is near 0 if all sites have much the same fraction."
        )
        yield page.side_by_side(*panels)


def _best(rows: NDArray[np.void], table: Table) -> Iterator[Html]:
    shown = []
    for line in table.format(rows).decode().split("\n")[:-1]:
        row = dict(zip(table.columns, line.split("\t"), strict=True))
        place = f"{row['contig']}:{int(row['position']) + 1:,}"
        place += f"-{int(row['end']):,} {row['name']}" if table.regions else f" ({row['strand']})"
        shown.append(
            (
                *(place.removesuffix(" ."), row["mod"], f"{row['reads_a']} and {row['reads_b']}"),
                *(row["fraction_a"], row["fraction_b"], row["difference"]),
                *(f"{row['low']} to {row['high']}", row["q_value"]),
            )
        )
    yield heading("Best regions" if table.regions else "Best sites")
    yield note("Positions on this page count from 1.")
    yield page.table(("Place", "Mod", "Reads", "A", "B", "B less A", "95% interval", "q"), shown)
