"""The charts that only the report of a scan has."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from modcall.model.discoveries import FALSE_DISCOVERY_RATE
from modcall.reports.charts import LEFT, box, letters, line, svg, text, y_axis
from modcall.reports.page import Html


class Currents(NamedTuple):
    """In pA, for the k-mer centred on each base, 5' to 3'. The peak is in the middle."""

    bases: str
    expected: np.ndarray
    quantiles: list[np.ndarray]
    """For the sample and any control, a row of five for each base; NaN without a read."""


def score_chart(bars: Sequence[Sequence[str]]) -> Html:
    """A bar for the best position of each stretch. Stretches without reads are left out."""
    width, height, size = 1000, 230, len(bars) // 2000 + 1
    bars = [
        max(bars[n : n + size], key=lambda row: float(row[3])) for n in range(0, len(bars), size)
    ]
    scores = [float(row[3]) for row in bars]
    step = (width - LEFT) / len(bars)
    y, shapes = y_axis(0, max(*scores, 5), width, height, "score")
    for n, ((contig, position, strand, _, q), score) in enumerate(zip(bars, scores, strict=True)):
        title = f"{contig}:{int(position) + 1:,} ({strand}), score {score:.1f}"
        style = "sample" if float(q) <= FALSE_DISCOVERY_RATE else "plain"
        shapes.append(box(LEFT + n * step, max(step, 1), y(score), y(0), style, title))
    free = start = 0
    for contig, group in groupby(bars, lambda row: row[0]):
        for n, row in enumerate(own := list(group)):
            x, label = LEFT + (start + n) * step, f"{int(row[1]) + 1:,}"
            label = label if n else f"{contig}:{label}"
            room = 7 * len(label) + 40
            if free <= x <= width - room + 40 and (not n or (len(own) - n) * step > room):
                shapes.append(line(x, y(0), x, y(0) + 16, "tick"))
                shapes.append(text(x + 3, height - 10, label, "start"))
                free = int(x + room)
        start += len(own)
    return svg(width, height, "Scores along the reference", shapes)


def profile_chart(motif: dict[str, Any], is_rna: bool) -> Html:
    """The mean shift of the level and the noise around a motif's sites."""
    width, height, rows = 480, 170, motif["profile"][:2]
    pattern, offset = motif["motif"].split(":")
    step, middle = (width - LEFT) / len(rows[0]), len(rows[0]) // 2
    y, shapes = y_axis(min(np.min(rows), -0.5), max(np.max(rows), 0.5), width, height, "shift (SD)")
    bases = ("·" * middle + pattern + "·" * middle)[int(offset) :][: 2 * middle + 1]
    for number, (row, style) in enumerate(zip(rows, ("sample", "plain"), strict=True)):
        for n, shift in enumerate(row):
            x = LEFT + (n + 0.12 + 0.38 * number) * step
            shapes.append(box(x, 0.36 * step, y(0), y(shift), style))
    shapes += letters(bases.replace("T", "U") if is_rna else bases, step, height)
    return svg(width, height, f"Mean shifts around {motif['motif']}", shapes)


def currents_chart(currents: Currents) -> Html:
    width, height = 480, 210
    step = (width - LEFT) / len(currents.bases)
    is_known = np.isfinite(currents.quantiles[0][:, 0])
    shown = np.concatenate([currents.expected[is_known], np.ravel(currents.quantiles), [np.nan]])
    low, high = (np.nanmin(shown), np.nanmax(shown)) if is_known.any() else (0, 1)
    y, shapes = y_axis(low - 2, high + 2, width, height, "pA")
    for n in np.flatnonzero(is_known).tolist():
        left, level = LEFT + n * step, y(currents.expected[n])
        shapes.append(line(left + 1, level, left + step - 1, level, "table"))
        size = 0.7 * step / len(currents.quantiles)
        for number, (rows, style) in enumerate(
            zip(currents.quantiles, ("sample", "control"), strict=False)
        ):
            if np.isfinite(rows[n, 0]):
                x, at = left + 0.15 * step + number * size, [y(value) for value in rows[n]]
                shapes.append(box(x + size / 2 - 1, 1, at[0], at[4], style))
                shapes.append(box(x, size - 1, at[1], at[3], style))
                shapes.append(line(x, at[2], x + size - 1, at[2], "median"))
    shapes += letters(currents.bases, step, height)
    return svg(width, height, "Currents around the peak", shapes)


def heat_map(contigs: Sequence[str], motifs: Sequence[str], figures: np.ndarray) -> Html:
    """`figures` has the sites, the fraction, low and high, by contig and motif; or NaN."""
    width, left, top, row_height = 1000, 190, 24 + 7 * max(map(len, motifs)), 15
    step = min((width - left - 90) / len(motifs), 40)
    shapes = [
        f'<g transform="translate({left + (n + 0.6) * step:.1f} {top - 5}) rotate(-55)">'
        f"{text(0, 0, motif, 'start')}</g>"
        for n, motif in enumerate(motifs)
    ]
    for number, (contig, row) in enumerate(zip(contigs, figures, strict=True)):
        y = top + number * row_height
        shapes.append(
            text(left - 6, y + 11, contig if len(contig) < 26 else f"{contig[:24]}…", "end")
        )
        for n, (sites, fraction, low, high) in enumerate(row.tolist()):
            if sites > 0:
                title = f"{motifs[n]} on {contig}: {fraction:.0%} "
                title += f"({low:.0%} to {high:.0%}), {sites:.0f} sites"
                # A cell narrows as its interval widens, so that a guess does not catch the eye.
                size = (step - 1) * max(1 - (high - low), 0.25)
                style, opacity = ("sample", fraction) if fraction > 0.1 else ("plain", 0.2)
                cell = box(
                    left + n * step + (step - size) / 2, size, y, y + row_height - 1, style, title
                )
                shapes.append(f'<g opacity="{opacity:.2f}">{cell}</g>')
    return svg(width, top + row_height * len(contigs) + 4, "Motifs by contig", shapes)
