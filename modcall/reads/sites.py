"""Reading candidate sites from BED files, and checking that they lie on the right bases."""

import logging
import os
import tempfile
from array import array
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass
from functools import partial
from pathlib import Path
from typing import IO, TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from modcall.chemistry.bases import UNKNOWN, Codes, reverse_complement
from modcall.chemistry.motifs import is_any_of
from modcall.errors import ModcallError
from modcall.files import writing
from modcall.reads.reference import Reference, examples
from modcall.reads.regions import Intervals

if TYPE_CHECKING:
    import polars as pl

log = logging.getLogger(__name__)

BOTH = "."
"""The strand of a row that names none, and so stands for both."""
_ONE_BASED_CURE = "BED is 0-based, so subtract 1 from each start"
_ROW_BYTES = 8
_SITES_CHECKED = 400

_Key = tuple[str, str]
"""A contig and a strand."""
_Pieces = dict[_Key, array]
"""For each contig and strand, the offsets and sizes, in turn, of its rows in a scratch file."""


@dataclass(frozen=True)
class ListedSites:
    """Intervals by contig and strand. Every base in them that can be modified is a site."""

    numbers: Mapping[_Key, int]
    offsets: NDArray[np.int64]
    bounds: NDArray[np.uint32]
    """Each key's starts and then its ends. Those of key number n begin at `offsets[n]`."""

    def on(self, contig: str, is_reverse: bool) -> list[Intervals]:
        keys = ((contig, "-" if is_reverse else "+"), (contig, BOTH))
        return [self._intervals(key) for key in keys if key in self.numbers]

    def clusters(self, contig: str, gap: int) -> list[tuple[int, int]]:
        """Stretches that hold the sites of both strands, joined where they are within `gap`."""
        keys = [(contig, strand) for strand in ("+", "-", BOTH) if (contig, strand) in self.numbers]
        if not keys:
            return []
        starts, ends = np.hstack([astuple(self._intervals(key)) for key in keys])
        joined = Intervals.union(starts, ends + np.uint32(gap))
        return list(zip(joined.starts.tolist(), (joined.ends - gap).tolist(), strict=True))

    def sample(self, size: int) -> list[tuple[str, str, int, int]]:
        """The contig, strand, start and end of evenly spread intervals."""
        keys, firsts = list(self.numbers), self.offsets // 2
        chosen = np.arange(0, firsts[-1], firsts[-1] // size + 1)
        sample = []
        for number, rank in zip(firsts.searchsorted(chosen, "right") - 1, chosen, strict=True):
            (contig, strand), place = keys[number], rank - firsts[number]
            intervals = self._intervals(keys[number])
            sample.append(
                (contig, strand, int(intervals.starts[place]), int(intervals.ends[place]))
            )
        return sample

    def _intervals(self, key: _Key) -> Intervals:
        start, end = self.offsets[self.numbers[key] :][:2]
        return Intervals(*self.bounds[start:end].reshape(2, -1))


def read_sites(paths: Sequence[Path], reference: Reference, parents: str) -> ListedSites:
    """Read BED3 or more; a row without a strand stands for both.

    A list that is not on the bases `parents` is refused, with the likely cause.
    """
    every: _Pieces = defaultdict(lambda: array("q"))
    with (
        writing(Path(tempfile.gettempdir()), "a copy of the sites"),
        tempfile.TemporaryFile() as spool,
    ):
        for path in paths:
            pieces = _spool_rows(_read_rows(path, reference), spool)
            _check_contigs(dict.fromkeys(contig for contig, _ in pieces), reference, path)
            pieces = {key: places for key, places in pieces.items() if key[0] in reference.lengths}
            sites = _join_pieces(pieces, spool)
            sample = sites.sample(_SITES_CHECKED)
            check_bases(sample, reference, parents, path, are_peaks=_lists_peaks(path))
            if len(paths) == 1:
                return sites
            for key, places in pieces.items():
                every[key] += places
        return _join_pieces(every, spool)


def _spool_rows(batches: Iterator["pl.DataFrame"], spool: IO[bytes]) -> _Pieces:
    """Write the intervals to a scratch file, so that memory does not grow with their number."""
    pieces: _Pieces = defaultdict(lambda: array("q"))
    for rows in batches:
        rows = rows.sort("contig", "strand")
        start = spool.tell()
        spool.write(rows.select("start", "end").to_numpy(order="c").data)
        counts = rows.group_by("contig", "strand", maintain_order=True).len()
        for contig, strand, count in counts.iter_rows():
            pieces[contig, strand].extend((start, _ROW_BYTES * count))
            start += _ROW_BYTES * count
    spool.flush()
    return pieces


def _join_pieces(pieces: _Pieces, spool: IO[bytes]) -> ListedSites:
    """Merge each key's intervals into a memory-mapped file, which all workers can then share."""
    keys = sorted(pieces)
    offsets = np.zeros(len(keys) + 1, np.int64)
    with tempfile.TemporaryFile() as joined:
        for number, key in enumerate(keys):
            places = pieces[key]
            rows = b"".join(map(partial(os.pread, spool.fileno()), places[1::2], places[::2]))
            intervals = Intervals.union(*np.frombuffer(rows, np.uint32).reshape(-1, 2).T)
            joined.writelines([intervals.starts.data, intervals.ends.data])
            offsets[number + 1] = offsets[number] + 2 * len(intervals.starts)
        joined.flush()
        bounds = np.asarray(np.memmap(joined, np.uint32, "r"))
    return ListedSites({key: number for number, key in enumerate(keys)}, offsets, bounds)


def _check_contigs(contigs: Collection[str], reference: Reference, path: Path) -> None:
    if not contigs:
        raise ModcallError(f"{path} lists no site; add some, or give --motif instead")
    reference.check_names(contigs, path)
    if unknown := [contig for contig in contigs if contig not in reference.lengths]:
        log.warning(
            "warning: ignoring the sites of %s on contigs that the reference lacks, such as %s",
            *(path, examples(unknown)),
        )


def _lists_peaks(path: Path) -> bool:
    """Whether this is the `peaks.bed` of a scan, going by the name of its first row."""
    from modcall.columns import first_data_row

    return first_data_row(path)[3:4] in (["peak"], ["variant"])


def _quoted_contigs(reference: Reference, path: Path) -> dict[str, str]:
    """The contig names that hold a quotation mark, keyed by the name without it.

    Reading a table drops the quotation marks, so this restores them.
    """
    names: dict[str, str] = {}
    for name in (name for name in reference.lengths if '"' in name):
        plain = name.replace('"', "")
        if plain in reference.lengths or plain in names:
            raise ModcallError(
                f"{path} cannot tell the contigs {name} and {names.get(plain, plain)} of "
                f"{reference.path} apart, since a table may quote any name; rename one"
            )
        names[plain] = name
    return names


def _read_rows(path: Path, reference: Reference) -> Iterator["pl.DataFrame"]:
    import polars as pl

    from modcall.columns import first_data_row, read_columns, require

    # BED has the strand in column 6; lists made by hand often have it in column 4.
    first = first_data_row(path)
    strand = next((n for n, field in enumerate(first[:5]) if n > 2 and field in ("+", "-")), 5)
    columns = {
        "contig": (0, pl.String),
        "start": (1, pl.UInt32),
        "end": (2, pl.UInt32),
        "strand": (strand, pl.String),
    }
    length = pl.col("contig").replace_strict(reference.lengths, default=None)
    contig = pl.col("contig").replace(_quoted_contigs(reference, path))
    is_commented_out = pl.col("contig").str.starts_with("#") & length.is_null()
    for rows in read_columns(path, columns, optional=["strand"]):
        rows = rows.with_columns(contig, pl.col("strand").fill_null(BOTH)).filter(~is_commented_out)
        for condition, problem in (
            (
                pl.col("start") != pl.col("end"),
                "start equals end, as in a 1-based list; " + _ONE_BASED_CURE,
            ),
            (pl.col("start") < pl.col("end"), "the end lies before the start"),
            (pl.col("strand").is_in(["+", "-", BOTH]), "{strand!r} is not a strand (+, - or .)"),
            (
                pl.col("end") <= length,
                "{end} is past the end of {contig}; are the sites for another reference?",
            ),
        ):
            require(rows, condition, path, problem)
        yield rows


_FLANK = 12
_ENOUGH_FOR_A_SHIFT = 10
_ENOUGH_FOR_CHANCE = 100
_CHANCE_DISTANCE = 0.15
"""If the sites' base composition is this close to that of their flanks, they lie at random."""


def check_bases(
    intervals: Sequence[tuple[str, str, int, int]],
    reference: Reference,
    parents: str,
    path: Path,
    *,
    are_peaks: bool,
) -> None:
    """Refuse sites that are not on the bases `parents`, and say what the likely cause is.

    `intervals` is a sample of (contig, strand, start, end). Nothing is checked if most are wider
    than one base. The peaks of a scan are known to be 0-based, and may lie on any base.
    """
    sample = [
        (contig, strand, start) for contig, strand, start, end in intervals if end - start == 1
    ]
    if 2 * len(sample) < len(intervals):
        return
    windows = np.array([_window(reference, contig, position) for contig, _, position in sample])
    opposite = reverse_complement(windows.T)[::-1].T
    strands = np.array([[strand] for _, strand, _ in sample])
    on_plus = is_any_of(windows, parents) & (strands != "-")
    on_minus = is_any_of(opposite, parents) & (strands != "+")
    lowered, given = (on_plus | on_minus)[:, _FLANK - 1 : _FLANK + 1].mean(axis=0)
    base, is_enough = " or ".join(parents), len(sample) >= _ENOUGH_FOR_A_SHIFT

    if are_peaks:
        if given == 0:
            raise ModcallError(
                f"none of the peaks in {path} is on {base}; choose a --mod of the bases that the "
                "scan's report names"
            )
        _warn_of_other_bases(given, base, path)
        return
    if lowered >= 0.95 and (given == 0 or (is_enough and given < 0.9)):
        raise ModcallError(
            f"the sites in {path} look 1-based: {given:.0%} are on {base}, but {lowered:.0%} would "
            f"be one base earlier; {_ONE_BASED_CURE} and end"
        )
    # Without a strand, the 1-based C of a CpG passes for the C of the minus strand.
    is_one_late = on_plus[:, _FLANK - 1].all() and not on_plus[:, _FLANK].any()
    if is_enough and is_one_late and (strands == BOTH).all():
        raise ModcallError(
            f"the sites in {path} look 1-based: each lies one base after a {base}; "
            f"{_ONE_BASED_CURE} and end, or give the strand in column 6 if minus is meant"
        )
    if given == 0 or (given < 0.9 and _is_chance(np.where(strands == "-", opposite, windows))):
        raise ModcallError(
            f"only {given:.0%} of the sites in {path} are on {base} in {reference.path}; "
            "are they for another reference, or for another --mod?"
        )
    _warn_of_other_bases(given, base, path)


def _warn_of_other_bases(given: float, base: str, path: Path) -> None:
    if given < 1:
        log.warning(
            "warning: ignoring about %.0f%% of the sites in %s, which are not on %s",
            *(100 * (1 - given), path, base),
        )


def _window(reference: Reference, contig: str, position: int) -> Codes:
    window = np.full(2 * _FLANK + 1, UNKNOWN, np.uint8)
    bases = reference.fetch(contig, position - _FLANK, position + _FLANK + 1)
    window[max(_FLANK - position, 0) :][: len(bases)] = bases
    return window


def _is_chance(windows: NDArray[np.uint8]) -> bool:
    fractions = np.array([(windows == code).mean(axis=0) for code in range(4)])
    distance = np.abs(fractions[:, _FLANK] - fractions.mean(axis=1)).sum() / 2
    return len(windows) >= _ENOUGH_FOR_CHANCE and distance < _CHANCE_DISTANCE
