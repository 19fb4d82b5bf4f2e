"""Writing k-mer tables for modcall, nanopolish, f5c and signalAlign."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Literal

import numpy as np

from modcall.chemistry.bases import BASES, Codes
from modcall.chemistry.modifications import Modification
from modcall.chemistry.pores import CHEMISTRIES, Chemistry
from modcall.errors import UsageError
from modcall.files import open_output
from modcall.tables.bundled import canonical_table
from modcall.tables.letters import (
    distinct_letters,
    kmers_alphabetically,
    spell,
    table_letters,
)
from modcall.tables.storage import Header, checksum, defining_kmers, format_header, nanopolish_kit
from modcall.tables.table import KmerTable, Levels

log = logging.getLogger(__name__)

Format = Literal["nanopolish", "signalalign"]

_NANOPOLISH_ALPHABETS = {"C": "cpg", "A": "dam"}
_THEIR_SCALES = {6: (90.208, 12.869), 9: (96.631, 23.027)}
"""By k, the mean and SD in pA of the DNA levels built into nanopolish and f5c: ONT's R9.4 table,
and ONT's normalised R10.4.1 table as f5c's authors scaled it."""
_SAME_SCALE_PA = 0.5
_SIGNALALIGN_MAX_K = 6
_TRANSITIONS = (
    (0.790158882824, 0.196524254983, 0.0133168621928),
    (0.803475745017, 0.196524254983, 0.0),
    (0.986683137807, 1e-09, 0.0133168621929),
)
"""The transition probabilities between match, skip and stay in all of signalAlign's R9 models."""
_SMALLEST_PA = 1e-4
"""The least spread or noise that is written. modcall reads a zero as "not given", and in
signalAlign it makes reads fail."""


def check_format(
    chemistry: Chemistry, modifications: Sequence[Modification], format: Format | None
) -> None:
    """Refuse a table that could not be written, or that its program could not load."""
    if format not in (None, "nanopolish", "signalalign"):
        raise UsageError(f"unknown table format {format!r}; choose nanopolish or signalalign")
    count = len(modifications)
    if format == "nanopolish" and count > 1:
        raise UsageError(
            f"nanopolish and f5c cannot load a table with {count} modifications: they know only "
            "the letter M. Export one at a time, or leave --format out for modcall's own use"
        )
    if format == "signalalign" and chemistry.k > _SIGNALALIGN_MAX_K:
        raise UsageError(
            f"signalAlign cannot use {chemistry.name}: it has room for k-mers of up to "
            f"{_SIGNALALIGN_MAX_K} bases, not {chemistry.k}"
        )


def write_table(table: KmerTable, path: str | PathLike[str], format: Format | None = None) -> None:
    """Write a table whole or not at all, compressed if its name ends in `.gz`.

    Without a format it has nanopolish's layout, but a table of several windows keeps only the
    rows that modcall needs to rebuild it. "nanopolish" writes every row, on that program's scale.
    """
    check_format(table.chemistry, table.modifications, format)
    if format == "nanopolish":
        _tell_nanopolish_limits(table)
        table = replace(_on_their_scale(table), effects=(), log_dwell=None)
    if format == "signalalign":
        text = _signalalign_text(table)
    else:
        text = _nanopolish_text(table, format is None and len(table.chemistry.windows) > 1)
    with open_output(Path(path)) as file:
        for part in text:
            file.write(part.encode())


def _nanopolish_alphabet(table: KmerTable) -> str | None:
    """nanopolish's name for the table's alphabet, or None if it has no such alphabet."""
    is_rna = table.chemistry.molecule == "rna"
    if not table.modifications:
        return "u_to_t_rna" if is_rna else "nucleotide"
    parents = "".join(modification.parent for modification in table.modifications)
    return None if is_rna else _NANOPOLISH_ALPHABETS.get(parents)


def _tell_nanopolish_limits(table: KmerTable) -> None:
    if nanopolish_kit(table.chemistry) is None:
        log.warning("warning: nanopolish cannot read %s; this is for f5c", table.chemistry.name)
    if table.modifications and _is_of_an_older_pore(table.chemistry):
        log.warning(
            "warning: nanopolish and f5c have the unmodified levels of another pore built in, so "
            "give them this table's unmodified rows too; see external/README.md"
        )
    if table.modifications and _nanopolish_alphabet(table) is None:
        log.warning(
            "warning: nanopolish and f5c will load this table but take M for a modified C in DNA; "
            "they cannot call %s",
            table.modifications[0].name,
        )


def _is_of_an_older_pore(chemistry: Chemistry) -> bool:
    """Whether a newer pore has the same k, so that nanopolish and f5c have its table built in."""
    kind = (chemistry.molecule, chemistry.k)
    *_, theirs = (other for other in CHEMISTRIES.values() if (other.molecule, other.k) == kind)
    return chemistry != theirs


def _on_their_scale(table: KmerTable) -> KmerTable:
    """Rescale a DNA table to the mean and SD of the one built into nanopolish and f5c.

    They scale each read to their built-in unmodified table before they score it with this one.
    """
    if table.chemistry.molecule != "dna":
        return table
    (mean, sd), rows = _THEIR_SCALES[table.k], table.canonical
    if max(abs(rows.level.mean() - mean), abs(rows.level.std() - sd)) <= _SAME_SCALE_PA:
        return table
    scale = float(sd / rows.level.std())
    offset = float(mean - scale * rows.level.mean())
    return replace(
        table,
        canonical=Levels(
            scale * rows.level + offset, scale * rows.spread, scale * rows.uncertainty
        ),
        noise_mean=scale * table.noise_mean,
        noise_sd=scale * table.noise_sd,
        shifts=tuple(
            replace(
                w, level=scale * w.level, spread=scale * w.spread, uncertainty=scale * w.uncertainty
            )
            for w in table.shifts
        ),
        provenance={**table.provenance, "rescaled_for_export": f"{scale:.5f} x pA {offset:+.3f}"},
    )


def _nanopolish_text(table: KmerTable, is_compact: bool) -> Iterator[str]:
    chemistry, modifications = table.chemistry, table.modifications
    letters = table_letters(modifications)
    header = Header(
        chemistry,
        dict(zip(letters, modifications, strict=True)),
        tuple((window.start, window.width) for window in table.shifts),
        checksum(canonical_table(chemistry)) if is_compact else None,
        dict(table.provenance),
        table.effects,
        table.log_dwell,
    )
    # nanopolish stops at a kit that it does not know, rather than misread the table.
    kit = nanopolish_kit(chemistry) if len(modifications) < 2 else None
    for_peers = {
        "model_name": f"modcall.{chemistry.name}",
        "kit": kit or "none",
        "strand": "template",
        "alphabet": _nanopolish_alphabet(table),
        "k": table.k,
    }
    lines = [*for_peers.items(), *format_header(header)]
    yield "".join(f"#{key}\t{value}\n" for key, value in lines if value)
    yield "kmer\tlevel_mean\tlevel_stdv\tsd_mean\tsd_stdv\tweight\n"
    batches: Iterable[Codes] = (
        [defining_kmers(table)] if is_compact else kmers_alphabetically(letters, table.k)
    )
    for kmers in batches:
        level, spread, uncertainty, noise_mean, noise_sd = _columns(table, kmers)
        numbers = np.stack([level, spread, noise_mean, noise_sd, (spread / uncertainty) ** 2])
        rows = zip(spell(kmers, letters), *numbers.tolist(), strict=True)
        yield "".join(map("%s\t%.5f\t%.5f\t%.5f\t%.5f\t%.7g\n".__mod__, rows))


def _signalalign_text(table: KmerTable) -> Iterator[str]:
    if np.ptp(table.noise_mean) < _SMALLEST_PA:
        # signalAlign regresses on the noise, and stops if it is the same for all k-mers.
        table = replace(table, noise_mean=canonical_table(table.chemistry).noise_mean)
    letters = distinct_letters(table.modifications)
    yield f"3\t{table.letters}\t{''.join(sorted(BASES + letters))}\t{table.k}\n"
    yield "".join(f"{value}\t" for state in _TRANSITIONS for value in state) + "0\n"
    for kmers in kmers_alphabetically(letters, table.k):
        five_to_three = kmers[:, ::-1] if table.chemistry.molecule == "rna" else kmers
        level, spread, _, noise_mean, noise_sd = _columns(table, five_to_three)
        numbers = np.column_stack(
            [level, spread, noise_mean, noise_sd, noise_mean**3 / noise_sd**2]
        )
        yield "%.7g\t" * numbers.size % tuple(numbers.ravel().tolist())
    yield "\n"


def _columns(table: KmerTable, kmers: Codes) -> np.ndarray:
    """A row each for these k-mers' levels, spreads, uncertainties, and their parents' noise."""
    rows, parent = table.lookup(kmers), table.parent_index(kmers)
    widths = [rows.spread, rows.uncertainty, table.noise_mean[parent], table.noise_sd[parent]]
    return np.stack([rows.level, *np.maximum(widths, _SMALLEST_PA)])
