"""Charts as inline SVG that takes its colours from the page.

A `style` is a class of the style sheet: `sample` (red), `control` (blue) or `plain` (grey).
"""

import math
from collections.abc import Callable, Sequence
from html import escape
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from modcall.reports.page import Html

LEFT, TOP, BOTTOM = 46, 10, 26
"""The margins around the plotted area."""
_WIDTH, _HEIGHT, _RIGHT, _AXIS_TITLE = 480, 250, 14, 16
_LONGEST_LABEL = 26

Scale = Callable[[float], float]
"""From a value to a coordinate of the picture."""


class Series(NamedTuple):
    x: ArrayLike
    y: ArrayLike
    style: str


def histogram(edges: ArrayLike, heights: dict[str, ArrayLike], x_name: str, y_name: str) -> Html:
    """Outlines over the same bins, one for each style in `heights`."""
    edges = np.asarray(edges, float)
    top = max(float(np.max(one, initial=0)) for one in heights.values()) or 1
    x, y, shapes = _frame((edges[0], edges[-1]), (0, 1.05 * top), x_name, y_name)
    for style, own in heights.items():
        corners = zip(edges.repeat(2), [0, *np.repeat(own, 2), 0], strict=True)
        path = "L".join(f"{x(a):.1f} {y(b):.1f}" for a, b in corners)
        shapes += (f'<path class="{style} {kind}" d="M{path}"/>' for kind in ("area", "trace"))
    return svg(_WIDTH, _HEIGHT, f"{y_name} by {x_name}", shapes)


def scatter(
    series: Sequence[Series],
    x_range: tuple[float, float],
    y_range: tuple[float, float],
    x_name: str,
    y_name: str,
    guide: tuple[float, float, float, float] | None = None,
) -> Html:
    """Points that would hide one another are drawn once, which bounds the size of the page.

    `guide` is a dashed line from one x and y to another.
    """
    x, y, shapes = _frame(x_range, y_range, x_name, y_name)
    if guide:
        shapes.append(line(x(guide[0]), y(guide[1]), x(guide[2]), y(guide[3]), "limit"))
    for xs, ys, style in series:
        points = np.column_stack([x(np.clip(xs, *x_range)), y(np.clip(ys, *y_range))])
        points = 2 * np.unique((points[np.isfinite(points).all(axis=1)] / 2).round(), axis=0)
        dots = "".join(f'<circle cx="{a:.0f}" cy="{b:.0f}" r="2.4"/>' for a, b in points.tolist())
        shapes.append(f'<g class="{style} dot">{dots}</g>')
    return svg(_WIDTH, _HEIGHT, f"{y_name} against {x_name}", shapes)


def intervals(rows: Sequence[tuple[str, float, float, float, str]], name: str) -> Html:
    """For each row of label, percentage, low, high and style: a point with its interval."""
    left = 12 + 7 * min(max(len(row[0]) for row in rows), _LONGEST_LABEL)
    height = TOP + 20 * len(rows) + BOTTOM + _AXIS_TITLE
    x, shapes = x_axis(0, 100, left, _WIDTH, height, name)
    for number, (label, value, low, high, style) in enumerate(rows):
        y = TOP + 20 * number + 10
        cut = label if len(label) <= _LONGEST_LABEL else f"{label[: _LONGEST_LABEL - 1]}…"
        shapes += [
            text(left - 8, y + 4, cut, "end"),
            line(x(low), y, x(high), y, f"{style} whisker"),
        ]
        if not math.isnan(value):
            shapes.append(f'<circle class="{style}" cx="{x(value):.1f}" cy="{y}" r="4"/>')
    return svg(_WIDTH, height, name, shapes)


def _frame(
    x_range: tuple[float, float], y_range: tuple[float, float], x_name: str, y_name: str
) -> tuple[Callable, Callable, list[str]]:
    y, across = y_axis(*y_range, _WIDTH - _RIGHT, _HEIGHT - _AXIS_TITLE, y_name)
    x, upright = x_axis(*x_range, LEFT, _WIDTH, _HEIGHT, x_name)
    return x, y, across + upright


def y_axis(low: float, high: float, width: int, height: int, name: str) -> tuple[Scale, list[str]]:
    """The scale, and the shapes of the axis's name, its ticks and their grid lines."""

    def y(value: float) -> float:
        return TOP + (height - TOP - BOTTOM) * (high - value) / (high - low)

    turned = f'transform="translate(11 {y((low + high) / 2):.0f}) rotate(-90)"'
    shapes = [f'<text {turned} text-anchor="middle">{escape(name)}</text>']
    for tick in _ticks(low, high):
        shapes.append(line(LEFT, y(tick), width, y(tick), "grid"))
        shapes.append(text(LEFT - 5, y(tick) + 4, f"{tick:g}", "end"))
    return y, shapes


def x_axis(
    low: float, high: float, left: int, width: int, height: int, name: str
) -> tuple[Scale, list[str]]:
    def x(value: float) -> float:
        return left + (width - left - _RIGHT) * (value - low) / (high - low)

    foot = height - BOTTOM - _AXIS_TITLE
    shapes = [text(x((low + high) / 2), height - 6, name)]
    for tick in _ticks(low, high):
        shapes += [line(x(tick), TOP, x(tick), foot, "grid"), text(x(tick), foot + 16, f"{tick:g}")]
    return x, shapes


def _ticks(low: float, high: float) -> list[float]:
    unit = 10.0 ** math.floor(math.log10((high - low) / 6))
    step = next(unit * size for size in (1, 2, 5, 10) if (high - low) / (unit * size) <= 6)
    return [n * step for n in range(math.ceil(low / step), math.floor(high / step) + 1)]


def box(x: float, width: float, one: float, other: float, style: str, title: str = "") -> str:
    """A rectangle between two heights. A browser shows `title` under the pointer."""
    return (
        f'<rect class="{style}" x="{x:.1f}" y="{min(one, other):.1f}" width="{width:.1f}" '
        f'height="{max(abs(one - other), 1):.1f}"'
    ) + (f"><title>{escape(title)}</title></rect>" if title else "/>")


def line(x1: float, y1: float, x2: float, y2: float, style: str) -> str:
    return f'<path class="{style}" d="M{x1:.1f} {y1:.1f}L{x2:.1f} {y2:.1f}"/>'


def text(x: float, y: float, words: str, anchor: str = "middle", is_bold: bool = False) -> str:
    style = ' class="base"' * is_bold
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}"{style}>{escape(words)}</text>'


def letters(bases: str, step: float, height: int) -> list[str]:
    """Bases along the foot of a chart, `step` apart. The middle one is bold."""
    return [
        text(LEFT + (n + 0.5) * step, height - 6, base, is_bold=n == len(bases) // 2)
        for n, base in enumerate(bases)
    ]


def svg(width: int, height: int, label: str, shapes: Sequence[str]) -> Html:
    head = f'<svg viewBox="0 0 {width} {height}" role="img" aria-label="{escape(label)}">'
    return Html("".join([head, *shapes, "</svg>"]))
