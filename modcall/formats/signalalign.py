"""signalAlign's output, a file or a folder with a file for each read, as calls."""

from collections.abc import Iterator
from pathlib import Path

import polars as pl

from modcall.chemistry.bases import BASES
from modcall.columns import first_row
from modcall.formats import UNNAMED
from modcall.formats.frames import SITE_COLUMNS, name
from modcall.formats.labels import parents_of
from modcall.formats.signalalign_rows import is_signalalign_output, read_posteriors
from modcall.formats.sorting import SortedRows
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
