"""signalAlign's output, a file or a folder with a file for each read, as calls.

A file has many rows for each site, which are summed to one posterior for each read and site.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import NamedTuple, TypeVar

import polars as pl

from modcall.chemistry.bases import BASES
from modcall.columns import first_row, read_lines
from modcall.errors import ModcallError
from modcall.formats import UNNAMED
from modcall.formats.frames import SITE_COLUMNS, name
from modcall.formats.labels import parents_of
from modcall.formats.sorting import SortedRows
from modcall.reads.reference import MAX_CONTIG_LENGTH
from modcall.tables.letters import USUAL_LETTERS

_MOD_OF_LETTER = {letter: mod for mod, letter in USUAL_LETTERS.items()}
_SCHEMA = {
    "read_id": pl.Categorical,
    "contig": pl.Categorical,
    "position": pl.UInt32,
    "minus": pl.Boolean,
    "letter": pl.Categorical,
    "probability": pl.Float64,
}

_VARIANT_ROW = re.compile(r"\d+\s+\d+\s+[A-Za-z]\s+\S+\s+[tc]\s+(forward|backward)(\s+\S+){3}")
_FULL_ROW = re.compile(r"\S+\s+\d+\s+[A-Za-z]+\s+\S+\s+[tc](\s+\S+){11}")
_STRANDS = {"forward": "+", "backward": "-"}

_Site = tuple[str, str, int, str]
_Posterior = tuple[_Site, str, float]
_Row = TypeVar("_Row")


def find_output(path: Path) -> list[Path]:
    """signalAlign's files at a path. In a folder, `variantCaller` files go before `full` ones."""
    if path.is_dir():
        return sorted(path.rglob("*.sm.vc.tsv")) or sorted(path.rglob("*.sm.*ward.tsv"))
    return [path] if is_signalalign_output(" ".join(first_row(path))) else []


def read_output(files: list[Path]) -> Iterator[pl.DataFrame]:
    """A lone modified letter may stand for anything; several are named by convention."""
    table = SortedRows(map(_by_letter, files))
    mod_letters = sorted(letter for letter in table.unique("letter") if letter not in BASES)
    mods = {letter: _MOD_OF_LETTER.get(letter, letter) for letter in mod_letters}
    for rows in table:
        if len(mod_letters) < 2:
            yield _calls(rows, mod_letters, UNNAMED)
            continue
        for letter, mod in mods.items():
            bases = parents_of([mod]) or set(BASES)
            competing = [other for other in mod_letters if parents_of([mods[other]]) <= bases]
            yield _calls(rows.filter(pl.col("letter").is_in([*bases, *competing])), [letter], mod)


def _by_letter(path: Path) -> pl.DataFrame:
    rows = [
        (site.read_id, site.contig, site.position, site.strand == "-", letter, probability)
        for site in read_posteriors(path)
        for letter, probability in site.probabilities.items()
    ]
    return pl.DataFrame(rows, _SCHEMA, orient="row")


def _calls(rows: pl.DataFrame, letters: list[str], mod: str) -> pl.DataFrame:
    own = pl.col("probability").filter(pl.col("letter").is_in(letters)).max().fill_null(0)
    sites = rows.group_by("read_id", *SITE_COLUMNS, maintain_order=True).agg(own)
    return sites.select("read_id", *SITE_COLUMNS, name(mod).alias("mod"), "probability")


@dataclass(frozen=True)
class SitePosterior:
    read_id: str
    contig: str
    position: int
    """0-based, at the base itself on either strand."""
    strand: str
    probabilities: dict[str, float]
    """The probability of each of signalAlign's letters. They sum to 1; an absent letter has 0."""


class _FullRow(NamedTuple):
    read_id: str
    contig: str
    leftmost: int
    is_plus: bool
    kmer: str
    """The k-mer as the pore saw it, with an ambiguity letter at each site."""
    resolved: str
    posterior: float


def is_signalalign_output(first_line: str) -> bool:
    return any(row.fullmatch(first_line.strip()) for row in (_VARIANT_ROW, _FULL_ROW))


def read_posteriors(path: Path, *, every_kmer: bool = False) -> list[SitePosterior]:
    """The template-strand sites of a `variantCaller` or `full` file, summed as signalAlign does.

    For `full` that is over the one k-mer that ends in the site; `every_kmer` sums over all that
    hold it, which gives what `variantCaller` would have.
    """
    sums: dict[_Site, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    for site, letter, posterior in _posteriors(path, every_kmer):
        if posterior > 0:
            sums[site][letter] += posterior
    return [SitePosterior(*site, _normalised(letters)) for site, letters in sums.items()]


def _normalised(sums: dict[str, float]) -> dict[str, float]:
    total = sum(sums.values())
    return {letter: value / total for letter, value in sums.items()}


def _posteriors(path: Path, every_kmer: bool) -> Iterator[_Posterior]:
    first = next(filter(_is_row, read_lines(path)), "")
    if _FULL_ROW.fullmatch(first.strip()):
        for _, rows in groupby(_parse(path, _full_row), lambda row: (row.read_id, row.contig)):
            yield from _full_posteriors(list(rows), every_kmer)
    else:
        yield from _parse(path, _variant_posterior)


def _is_row(line: str) -> bool:
    return line.strip()[:1] not in ("", "#")


def _parse(path: Path, convert: Callable[[list[str]], _Row]) -> Iterator[_Row]:
    for number, line in enumerate(read_lines(path), 1):
        try:
            if _is_row(line) and (fields := line.split())[4] != "c":
                yield convert(fields)
        except (ValueError, LookupError) as error:
            raise ModcallError(
                f"{path}, line {number}: not a row of signalAlign's variantCaller or full "
                f"output: {line.strip()[:80]!r}; correct or delete that line"
            ) from error


def _variant_posterior(fields: list[str]) -> _Posterior:
    _, position, letter, posterior, _, direction, read_id, _, contig = fields
    return (
        (read_id, contig, _position(position), _STRANDS[direction]),
        letter,
        _probability(posterior),
    )


def _full_row(fields: list[str]) -> _FullRow:
    contig, leftmost, plus_kmer, read_id, _, _, _, _, _, kmer, _, _, posterior, _, _, resolved = (
        fields
    )
    if len(kmer) != len(resolved):
        raise ValueError(resolved)
    return _FullRow(
        read_id,
        contig,
        _position(leftmost),
        plus_kmer == kmer,
        kmer,
        resolved,
        _probability(posterior),
    )


def _position(text: str) -> int:
    if not 0 <= (value := int(text)) <= MAX_CONTIG_LENGTH:
        raise ValueError(text)
    return value


def _probability(text: str) -> float:
    # signalAlign's approximate sums of logarithms can exceed 1 by a little.
    if not 0 <= (value := float(text)) < 1.1:
        raise ValueError(text)
    return value


def _full_posteriors(rows: list[_FullRow], every_kmer: bool) -> Iterator[_Posterior]:
    """Rows name neither the strand nor the direction of travel, but a whole read shows both."""
    strand = "+" if all(row.is_plus for row in rows) else "-"
    is_falling = rows[-1].leftmost < rows[0].leftmost
    for row in rows:
        last = len(row.kmer) - 1
        for offset in range(0 if every_kmer else last, last + 1):
            if row.kmer[offset] != row.resolved[offset]:
                position = row.leftmost + (last - offset if is_falling else offset)
                yield (
                    (row.read_id, row.contig, position, strand),
                    row.resolved[offset],
                    row.posterior,
                )
