"""Parsing a table file of any dialect into rows, without interpreting their units or letters."""

import re
from contextlib import suppress
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from modcall.chemistry.bases import BASES, Codes
from modcall.errors import ModcallError
from modcall.files import open_text
from modcall.tables.letters import kmers_alphabetically
from modcall.tables.table import Floats, kmer_index

MAX_K = 9
MAX_ROWS = 5**9
MAX_CHARACTERS = 200_000_000

_COLUMN_NAMES = {
    "kmer": ("kmer", "k-mer", "kmers", "kxmer", "model_kmer"),
    "level": ("level_mean", "level", "current.mean", "mean", "median_level"),
    "spread": ("level_stdv", "level_sd", "spread", "current.stdv", "sd", "stdv", "kde_std_level"),
    "noise_mean": ("sd_mean", "current_sd.mean"),
    "noise_sd": ("sd_stdv", "current_sd.stdv"),
    "weight": ("weight", "count", "coverage"),
}
_VALUES = tuple(_COLUMN_NAMES)[1:]
_MAX_TITLE_LINES = 20
_PLAIN_KMER = re.compile(r'[\s"]*[ACGTUM]{3,}\b', re.IGNORECASE)
_WORD_AND_NUMBER = re.compile(r'[\s"]*[A-Za-z]{3,}[\s",;]+[-+]?\d|.*[\t,;][-+]?\d+\.\d')
_DELIMITER = re.compile(r'[\s"]*\w+[\s"]*([,;])')
_SIGNALALIGN_START = re.compile(r"3\s+\d+\s+([A-Za-z]+)\s+(\d{1,3})")
_PADDING = ' \t\r,;"'


@dataclass(frozen=True)
class TableRows:
    """A file's distinct rows, in its own units and direction. A value that it lacks is NaN."""

    path: Path
    comments: list[tuple[str, str]]
    """The first word and the rest of each `#` line."""
    letters: str
    """The letters that occur besides A, C, G and T (or U). Their codes start at 4."""
    kmers: Codes
    lines: NDArray[np.int64]
    """The line number of each row."""
    level: Floats
    spread: Floats
    noise_mean: Floats
    noise_sd: Floats
    weight: Floats
    in_pore_order: bool = False
    """True for a dialect that is known to write RNA 3' to 5'."""

    @property
    def k(self) -> int:
        return self.kmers.shape[1]

    def comment(self, key: str) -> str | None:
        return dict(self.comments).get(key)


def read_rows(path: Path) -> TableRows:
    """Read a nanopolish, ONT, signalAlign or plain delimited table."""
    with open_text(path) as file:
        text = file.read(MAX_CHARACTERS + 1)
    if len(text) > MAX_CHARACTERS:
        raise ModcallError(
            f"{path} is over {MAX_CHARACTERS // 10**6} MB, too large for a table; check the path"
        )
    comments, numbers, lines = [], [], []
    for number, line in enumerate(text.split("\n"), 1):
        content = line.strip(_PADDING)
        if content.startswith("#"):
            key, *rest = content[1:].split(maxsplit=1) or [""]
            value = "".join(rest)
            is_quoted = value.startswith('"')  # as a spreadsheet saves JSON
            comments.append((key, value[1:].replace('""', '"') if is_quoted else value))
        elif content:
            numbers.append(number)
            lines.append(line)
    if lines and (start := _SIGNALALIGN_START.fullmatch(lines[0].strip(_PADDING))):
        return _signalalign_rows(path, start[1], int(start[2]), lines[1:], numbers[-1])
    spellings, values, row_numbers = _parse_delimited(path, lines, numbers)
    letters, kmers = _encode(path, spellings, row_numbers)
    _check_values(path, values, row_numbers)
    keep = _distinct(path, kmer_index(kmers, 4 + len(letters)), values, row_numbers)
    return TableRows(path, comments, letters, kmers[keep], row_numbers[keep], *values[keep].T)


def _parse_delimited(
    path: Path, lines: list[str], numbers: list[int]
) -> tuple[NDArray[np.str_], Floats, NDArray[np.int64]]:
    """The k-mer, the `_VALUES` and the line number of each row."""
    first, delimiter = _find_first_row(path, lines)
    header = lines[first - 1] if first else ""
    columns = _named_columns(header, delimiter) or _unnamed_columns(lines[first], delimiter)
    kept = [row for row in range(first, len(lines)) if lines[row] != header]
    if len(kept) > MAX_ROWS:
        raise ModcallError(
            f"{path} has {len(kept):,} rows; the limit is {MAX_ROWS:,}; "
            "give fewer modifications or k-mers"
        )
    row_numbers = np.array(numbers)[kept]
    fields = _load([lines[row] for row in kept], row_numbers, columns, delimiter, path)
    values = np.full((len(kept), len(_VALUES)), np.nan)
    for place, name in enumerate(_VALUES):
        if name in columns:
            values[:, place] = fields[name]
    return fields["kmer"], values, row_numbers


def _find_first_row(path: Path, lines: list[str]) -> tuple[int, str | None]:
    """Skip any titles and column names. Returns the index of the first row, and the delimiter."""
    top = lines[:_MAX_TITLE_LINES]
    for place, (line, below) in enumerate(zip_longest(top, top[1:], fillvalue="")):
        for delimiter in ("\t", ";", ",", None):
            if below and (delimiter or "") in below and _named_columns(line, delimiter):
                return place + 1, delimiter
        # Without a plain k-mer, a line with a number could be a title, such as "Table 1".
        is_title = "kmer" in "".join(top[place:]).lower() or not _WORD_AND_NUMBER.match(line)
        if _PLAIN_KMER.match(line) or not is_title:
            after_kmer = _DELIMITER.match(line)
            return place, after_kmer[1] if after_kmer else None
    raise ModcallError(
        f"{path} is not a k-mer table: no line at its top has a k-mer and a level; check the path"
    )


def _split(line: str, delimiter: str | None) -> list[str]:
    return line.replace('"', "").rstrip(_PADDING).split(delimiter)


def _named_columns(header: str, delimiter: str | None) -> dict[str, int]:
    """The place of each column; none unless the line names both the k-mer and the level."""
    names = [name.strip().lower().replace(" ", "_") for name in _split(header, delimiter)]
    columns = {
        column: names.index(name)
        for column, spellings in _COLUMN_NAMES.items()
        for name in reversed(spellings)
        if name in names
    }
    return columns if {"kmer", "level"} <= set(columns) else {}


def _unnamed_columns(row: str, delimiter: str | None) -> dict[str, int]:
    """The place of each column in a table without column names, which is in nanopolish's order."""
    width = len(_split(row, delimiter))
    columns = {column: place for place, column in enumerate(_COLUMN_NAMES) if place < max(width, 2)}
    # ONT's seven-column tables have ig_lambda before the weight.
    return columns | {"weight": 6} if width == 7 else columns


def _load(
    lines: list[str],
    numbers: NDArray[np.int64],
    columns: dict[str, int],
    delimiter: str | None,
    path: Path,
) -> NDArray[np.void]:
    """Parse all lines at once; on failure, halve them until the first bad one is found."""
    dtype = [(name, f"U{2 * MAX_K}" if name == "kmer" else "f8") for name in columns]
    places = list(columns.values())
    with suppress(ValueError):
        fields = np.loadtxt(
            lines, dtype, comments="#", delimiter=delimiter, usecols=places, quotechar='"', ndmin=1
        )
        if len(fields) == len(lines):  # a stray quote joins lines
            return fields
    if len(lines) == 1:
        raise ModcallError(
            f"{path}, line {numbers[0]}: expected a k-mer and {len(columns) - 1} number(s) "
            f"written like 86.5, but found {lines[0].strip()[:80]!r}"
        )
    half = len(lines) // 2
    parts = (slice(half), slice(half, None))
    return np.concatenate([_load(lines[p], numbers[p], columns, delimiter, path) for p in parts])


def _encode(path: Path, spellings: NDArray[np.str_], lines: NDArray[np.int64]) -> tuple[str, Codes]:
    spellings = np.strings.strip(spellings)
    lengths = np.strings.str_len(spellings)
    k = int(np.bincount(lengths).argmax())
    if not 0 < k <= MAX_K:
        raise ModcallError(f"{path}: k-mers must have 1 to {MAX_K} letters")
    _require(path, lengths == k, lines, f"the k-mer does not have {k} letters like the others")
    points = spellings.astype(f"U{k}").view(np.uint32).reshape(-1, k)
    capitals = points & ~np.uint32(ord("a") - ord("A"))
    is_letter = (capitals >= ord("A")) & (capitals <= ord("Z")) & (capitals != ord("N"))
    _require(path, is_letter.all(axis=1), lines, "a k-mer can have only letters, and no N")
    present = map(chr, np.flatnonzero(np.bincount(capitals.ravel())))
    letters = "".join(letter for letter in present if letter not in BASES + "U")
    code = np.full(128, BASES.index("T"), np.uint8)
    code[list((BASES + letters).encode())] = np.arange(4 + len(letters))
    return letters, code[capitals]


def _check_values(path: Path, values: Floats, lines: NDArray[np.int64]) -> None:
    _require(path, abs(values[:, 0]) < 1000, lines, "the level is not a current in pA")
    others = values[:, 1:]
    sound = ~((others < 0) | (others > 1e12)).any(axis=1)
    _require(path, sound, lines, "a spread, noise or weight is negative or far too large")


def _require(
    path: Path, holds: np.ndarray | np.bool_, lines: NDArray[np.int64], fault: str
) -> None:
    if not holds.all():
        raise ModcallError(
            f"{path}, line {lines[holds.argmin()]}: {fault}; correct or delete that line"
        )


def _distinct(
    path: Path, index: NDArray[np.int64], values: Floats, lines: NDArray[np.int64]
) -> NDArray[np.intp]:
    """One row for each k-mer, in the order of `all_kmers`. Repeats must agree."""
    _, first, group = np.unique(index, return_index=True, return_inverse=True)
    if len(first) < len(index):
        agrees = np.isclose(values, values[first[group]], equal_nan=True).all(axis=1)
        earlier = lines[first[group[agrees.argmin()]]]
        _require(path, agrees, lines, f"the k-mer of line {earlier} comes again with other values")
    return first


def _signalalign_rows(
    path: Path, alphabet: str, k: int, lines: list[str], last_line: int
) -> TableRows:
    """Parse a signalAlign model: ten numbers about transitions, then five for each k-mer in
    alphabetical order."""
    letters = "".join(sorted(set(alphabet) - set(BASES)))
    count = len(alphabet) ** k
    if not 0 < k <= MAX_K or count > MAX_ROWS:
        raise ModcallError(
            f"{path} is past the limit of {MAX_K}-mers and {MAX_ROWS:,} rows; give a smaller table"
        )
    if len(alphabet) != 4 + len(letters) or not alphabet.isupper():
        raise ModcallError(f"{path}: the alphabet {alphabet} must be A, C, G, T and other capitals")
    try:
        numbers = np.array(" ".join(lines[1:]).split(), float)
    except ValueError as error:
        raise ModcallError(f"{path}, line {last_line}: {error}; correct that line") from error
    if len(numbers) != 5 * count:
        raise ModcallError(
            f"{path}, line {last_line}: a signalAlign model of {k}-mers over {alphabet} has "
            f"{5 * count:,} numbers, not {len(numbers):,}; check that the file is whole"
        )
    values = numbers.reshape(count, 5)
    values[:, 4] = np.nan  # signalAlign keeps its noise lambda where the others have a weight
    line_numbers = np.full(count, last_line)
    _check_values(path, values, line_numbers)
    level, spread, noise_mean, noise_sd, weight = values.T
    kmers = np.concatenate(list(kmers_alphabetically(letters, k)))
    return TableRows(
        path, [], letters, kmers, line_numbers, level, spread, noise_mean, noise_sd, weight, True
    )
