"""A self-contained HTML page, with no script and nothing to fetch.

Every function here escapes the text that it is given. Only `Html` passes through as it is.
"""

from collections.abc import Iterable, Sequence
from html import escape
from pathlib import Path
from urllib.parse import quote

STYLE = Path(__file__).with_name("data") / "report.css"
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


class Html(str):
    """Markup. Joining or formatting it gives a plain string, which would be escaped again."""


def markup(*parts: object) -> Html:
    return Html("".join(part if isinstance(part, Html) else escape(str(part)) for part in parts))


def element(tag: str, *parts: object, style: str = "") -> Html:
    """`style` is a class of the style sheet."""
    attributes = f' class="{escape(style)}"' if style else ""
    return Html(f"<{tag}{attributes}>{markup(*parts)}</{tag}>")


def heading(text: str, level: int = 2) -> Html:
    return element(f"h{level}", text)


def paragraph(*parts: object) -> Html:
    return element("p", *parts)


def note(*parts: object) -> Html:
    return element("p", *parts, style="note")


def warning(*parts: object) -> Html:
    return element("p", *parts, style="warning")


def key(text: str, style: str = "") -> Html:
    """Bold text in the colour that a chart gives to `style`: sample, control or plain."""
    return element("b", text, style=style)


def link(text: str, *path: str) -> Html:
    """To a file near the page, by the names that lead to it."""
    address = "/".join(quote(name, safe="", errors="replace") for name in path)
    return Html(f'<a href="./{address}">{escape(text)}</a>')


def command(text: str) -> Html:
    return element("pre", text)


def side_by_side(*parts: object) -> Html:
    """Two to a row, or one on a narrow screen."""
    return element("div", *parts, style="pairs")


def panel(title: str, *parts: object) -> Html:
    return element("div", heading(title, 3), *parts)


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> Html:
    """A missing value, `None` or `nan`, is shown as a dash in every column but the first."""

    def line(cells: Sequence[object], tag: str) -> Html:
        shown = ("–" if n and str(c) in ("nan", "None") else c for n, c in enumerate(cells))
        return element("tr", *(element(tag, cell) for cell in shown))

    lines = (line(header, "th"), *(line(row, "td") for row in rows))
    return element("div", element("table", *lines), style="scroll")


def write_page(path: Path, title: str, subject: str, parts: Iterable[object]) -> None:
    """`title` heads the page, and `subject` follows it in the browser's tab."""
    lines = (
        '<!doctype html><html lang="en"><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
        f"{element('title', title, ': ', subject)}<style>{STYLE.read_text()}</style>",
        heading(title, 1),
        *map(markup, parts),
        "</html>\n",
    )
    path.write_text("\n".join(lines), "utf-8", "replace")
