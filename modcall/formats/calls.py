"""Per-read calls, from modcall and from other callers, as one kind of frame."""

import json
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import polars as pl
from polars._typing import PolarsDataType

from modcall.chemistry.modifications import Modification
from modcall.columns import column_names, read_columns, require
from modcall.errors import ModcallError
from modcall.files import open_text
from modcall.formats import BAM, CALLS, RUN, UNNAMED, signalalign
from modcall.formats.frames import SITE, SITE_COLUMNS, name, parse_strand
from modcall.formats.labels import USUAL_CODES
from modcall.formats.modbam import header_contigs, is_modbam, read_modbam
from modcall.formats.sorting import SortedRows
from modcall.reads.reference import Reference

Score = Literal["llr", "probability"]
"""What is scored in a file that has both: the evidence alone, or the probability as written."""

CALL_COLUMNS = ("read_id", *SITE_COLUMNS, "mod", "probability")
_TYPES: dict[str, PolarsDataType] = {
    "read_id": pl.Categorical,
    "contig": pl.Categorical,
    "position": pl.UInt32,
    "end": pl.UInt32,
    "aligned_at": pl.Int64,
    "strand": pl.String,
    "sequence": pl.String,
    "base": pl.String,
    "mod": pl.Categorical,
    "probability": pl.Float64,
    "log": pl.Float64,
    "llr": pl.Float64,
}
_USUAL_CODE = pl.col("mod").cast(pl.String).replace(USUAL_CODES).cast(pl.Categorical)
_MAX_LLR = 1e6
_Convert = Callable[[pl.DataFrame, Path], pl.DataFrame]


def _as_written(rows: pl.DataFrame, path: Path) -> pl.DataFrame:
    return rows


def _unnamed(rows: pl.DataFrame, path: Path) -> pl.DataFrame:
    return rows.with_columns(mod=name(UNNAMED))


def _megalodon(rows: pl.DataFrame, path: Path) -> pl.DataFrame:
    return rows.with_columns(mod=_USUAL_CODE, probability=pl.col("log").exp())


def _modkit_extract(rows: pl.DataFrame, path: Path) -> pl.DataFrame:
    aligned = rows.filter(pl.col("aligned_at") >= 0)
    return aligned.with_columns(position=pl.col("aligned_at").cast(pl.UInt32), mod=_USUAL_CODE)


def _modkit_best_calls(rows: pl.DataFrame, path: Path) -> pl.DataFrame:
    """A row gives only the likeliest state (`-` for the plain base); the others share the rest."""
    codes = rows.filter(pl.col("mod") != "-").select("base", code="mod").unique()
    codes = codes.with_columns(others=pl.len().over("base"))
    best = pl.col("probability")
    rest = (1 - best) / pl.col("others").fill_null(1)
    spread = rows.join(codes, on="base", how="left").with_columns(
        probability=pl.when(pl.col("mod") == pl.col("code")).then(best).otherwise(rest),
        mod=pl.col("code").fill_null(name(UNNAMED)),
    )
    return _modkit_extract(spread, path)


class _Alphabet(NamedTuple):
    spellings: list[str]
    offset: int
    mod: str


# What `nanopolish call-methylation -q` offers. Every motif is its own reverse complement.
_ALPHABETS = (
    _Alphabet(["CG"], 0, "5mC"),
    _Alphabet(["GC"], 1, "5mC"),
    _Alphabet(["GATC"], 1, "6mA"),
    _Alphabet(["CCAGG", "CCTGG"], 1, "5mC"),
)


def _nanopolish(groups: pl.DataFrame, path: Path) -> pl.DataFrame:
    """Give each site of a group the group's probability, at the modified base on either strand.

    nanopolish and f5c score groups of sites, and place both strands on the plus strand.
    `position` and `end` are where the first and last motif start, and `sequence` is the reference
    between them with equal flanks.
    """
    span = pl.col("end").cast(pl.Int64) - pl.col("position")
    flank = (pl.col("sequence").str.len_bytes() - span - 1) // 2
    groups = groups.with_columns(
        span=span,
        text=pl.col("sequence").str.slice(flank).str.to_uppercase(),
        probability=1 / (1 + (-pl.col("log")).exp()),
    )
    begins = [
        pl.any_horizontal(pl.col("text").str.starts_with(text) for text in alphabet.spellings)
        for alphabet in _ALPHABETS
    ]
    require(groups, pl.any_horizontal(begins), path, "{sequence} holds no motif at the start given")
    return pl.concat(map(_sites_of_groups, map(groups.filter, begins), _ALPHABETS))


def _sites_of_groups(groups: pl.DataFrame, alphabet: _Alphabet) -> pl.DataFrame:
    mirrored = len(alphabet.spellings[0]) - 1 - alphabet.offset
    offset = pl.when("minus").then(mirrored).otherwise(alphabet.offset)
    return (
        groups.with_columns(step=pl.col("text").str.find_many(alphabet.spellings))
        .drop("text", "sequence")
        .explode("step", empty_as_null=False)
        .filter(pl.col("step") <= pl.col("span"))
        .with_columns(
            position=(pl.col("position") + pl.col("step") + offset).cast(pl.UInt32),
            mod=name(alphabet.mod),
        )
    )


_MODKIT = "read_id chrom:contig ref_position:aligned_at ref_mod_strand:strand"
# A dialect is recognised by its header. Columns are `theirs:ours`, or one name if those agree.
_DIALECTS: dict[str, _Convert] = {
    "read_id contig position strand mod probability llr": _as_written,
    "read_id contig position strand probability llr": _unnamed,
    "read_id contig position strand mod probability": _as_written,
    "read_id contig position strand probability": _unnamed,
    "read_id contig pos:position strand p_mod:probability": _unnamed,
    "read_name:read_id contig position forward_mapped:strand e:probability": _unnamed,
    "read_id chrm:contig pos:position strand mod_base:mod mod_log_prob:log": _megalodon,
    "read_name:read_id chromosome:contig start:position end strand sequence log_lik_ratio:log": (
        _nanopolish
    ),
    f"{_MODKIT} mod_code:mod mod_qual:probability": _modkit_extract,
    f"{_MODKIT} canonical_base:base call_code:mod call_prob:probability": _modkit_best_calls,
}


@dataclass(frozen=True)
class CallFile:
    """A file or folder of per-read calls in a known format."""

    path: Path
    batches: Callable[[], Iterator[pl.DataFrame]]
    """Rows as stored, with `CALL_COLUMNS` and perhaps `llr`; `resolve_calls` finishes them."""
    has_llr: bool = False

    def contigs(self) -> Collection[str]:
        """The contigs of the reference, if the calls come with a BAM header that lists them."""
        bam = self._in_folder(BAM) or self.path
        return header_contigs(bam) if is_modbam(bam) else ()

    def codes(self) -> dict[str, str]:
        """The code of each modification's name, where the folder of `modcall call` has them."""
        if (run := self._in_folder(RUN)) is None:
            return {}
        try:
            with open_text(run) as text:
                entries = json.load(text)["table"]["modifications"]
            keys = ("name", "molecule", "parent", "smiles", "code")
            return {one["name"]: Modification(*(one[k] for k in keys)).bed_code for one in entries}
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise ModcallError(f"{run} is damaged; restore it, or move it away") from error

    def _in_folder(self, name: str) -> Path | None:
        sibling = self.path.with_name(name)
        return sibling if self.path.name == CALLS and sibling.is_file() else None


def find_calls(path: Path, reference: Reference | None = None) -> CallFile | None:
    """Recognise per-read calls; None if they are something else. A CRAM needs `reference`."""
    if (path / CALLS).is_file():
        path = path / CALLS
    if is_modbam(path) and not path.is_dir():
        return CallFile(path, partial(read_modbam, path, reference))
    if files := signalalign.find_output(path):
        return CallFile(path, partial(signalalign.read_output, files))
    if path.is_dir():
        return None
    header = column_names(path)
    for dialect, convert in _DIALECTS.items():
        theirs = {entry.split(":")[-1]: entry.split(":")[0] for entry in dialect.split()}
        if set(theirs.values()) <= set(header):
            indices = {ours: header.index(column) for ours, column in theirs.items()}
            return CallFile(path, partial(_read_table, path, indices, convert), "llr" in indices)
    if "log_lik_ratio" in header and "strand" not in header:
        raise ModcallError(f"{path} has no strand column; run f5c with --meth-out-version 2")
    return None


def open_calls(path: Path, reference: Reference | None = None) -> CallFile:
    if found := find_calls(path, reference):
        return found
    what = f"holds no {CALLS}" if path.is_dir() else "is not a file of per-read calls"
    raise ModcallError(
        f"{path} {what}; give the output of modcall call, signalAlign, nanopolish, f5c, "
        "megalodon or modkit extract, a BAM with MM and ML tags, or a table with the header "
        "read_id contig position strand probability"
    )


def sort_calls(file: CallFile) -> SortedRows:
    """All the rows of a file, in chunks that suit `resolve_calls`."""
    rows = SortedRows(file.batches())
    if not rows.height:
        raise ModcallError(
            f"{file.path} holds no calls; check the summary of the run that wrote it"
        )
    return rows


def read_calls(path: Path, score: Score = "llr") -> pl.DataFrame:
    """Read per-read calls in any known format into memory, with the columns `CALL_COLUMNS`."""
    return resolve_calls(sort_calls(open_calls(path)).collect(), score)


def resolve_calls(rows: pl.DataFrame, score: Score) -> pl.DataFrame:
    """Settle repeated rows, and choose the probability. A site's rows must all be here.

    With `llr`, a read that passes a site twice has two calls there, and only exact copies count
    once. Other callers' repeats count once, with their mean probability.
    """
    is_repeat = _are_repeated(rows)
    if "llr" not in rows.columns:
        if is_repeat is None:
            return rows
        means = rows.filter(is_repeat).group_by(CALL_COLUMNS[:-1], maintain_order=True).mean()
        return pl.concat([rows.filter(~is_repeat), means])
    if score == "llr":
        rows = rows.with_columns(probability=_flat_prior(rows, is_repeat is not None))
    if is_repeat is not None:
        rows = rows.unique(maintain_order=True)
    return rows.drop("llr")


def _flat_prior(rows: pl.DataFrame, has_repeats: bool) -> pl.Series:
    """The softmax over the unmodified base, whose ratio is 0, and the modifications of a site."""
    llr = pl.col("llr").clip(-_MAX_LLR, _MAX_LLR)
    if rows["mod"].n_unique() == 1:
        return rows.select(1 / (1 + (-llr).exp())).to_series()
    # The nth row of each modification belongs to the read's nth pass over the site.
    visit = pl.int_range(pl.len()).over("read_id", "site", "mod") if has_repeats else 0
    competing = ("read_id", "site", "visit")
    top, odds = pl.col("top"), pl.col("odds")
    return (
        rows.select("read_id", "mod", SITE, llr)
        .with_columns(visit=visit)
        .with_columns(top=pl.col("llr").max().over(competing).clip(lower_bound=0))
        .with_columns(odds=(pl.col("llr") - top).exp())
        .select(odds / ((-top).exp() + odds.sum().over(competing)))
        .to_series()
    )


def _are_repeated(rows: pl.DataFrame) -> pl.Series | None:
    """True for rows that may share their read, site and modification; None if there are none."""
    names = pl.col("read_id").to_physical().cast(pl.Int64) * 2**32 + pl.col("mod").to_physical()
    digests = rows.select(SITE.hash(1) ^ names.hash(2)).to_series()
    # Sorting digests is several times faster than grouping every row.
    ordered = np.sort(digests)
    repeated = ordered[1:][ordered[1:] == ordered[:-1]]
    return digests.is_in(pl.Series(repeated).implode()) if len(repeated) else None


def _read_table(path: Path, indices: dict[str, int], convert: _Convert) -> Iterator[pl.DataFrame]:
    columns = {column: (index, _TYPES[column]) for column, index in indices.items()}
    for batch in read_columns(path, columns):
        if "aligned_at" in indices:
            batch = batch.filter(pl.col("strand") != ".")
        rows = convert(parse_strand(batch, path), path)
        in_range = pl.col("probability").is_between(0, 1)
        require(rows, in_range, path, "the probability is {probability}; it must be 0 to 1")
        if "llr" in indices:
            require(rows, pl.col("llr").is_not_nan(), path, "llr is not a number")
        yield rows.select(*CALL_COLUMNS, "llr") if "llr" in indices else rows.select(CALL_COLUMNS)
