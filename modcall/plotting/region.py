"""`modcall plot --region`: a figure of each read's calls and segments along the reference."""

import heapq
import logging
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np
import pysam
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from numpy.typing import NDArray

from modcall.calling import folder as results
from modcall.calling.parts import open_bam, upgrade_run
from modcall.chemistry.modifications import Modification
from modcall.errors import ModcallError
from modcall.files import check_figure_name, check_output, open_text, save_figure
from modcall.formats.modbam_writing import tag_codes
from modcall.kernels import Integers
from modcall.model.thresholds import Verdict, apply_threshold
from modcall.plotting import STATE_COLOURS, STYLE
from modcall.reads.cigar import reference_positions
from modcall.reads.inputs import PathName
from modcall.reads.regions import Region, parse_region

log = logging.getLogger(__name__)

_CANONICAL, _UNCERTAIN = "#9CCDEB", "0.75"
_BINS, _WIDTH = 200, 11
_ROW_INCHES, _MOST_INCHES = 0.16, 12


@dataclass(frozen=True)
class Track:
    """One read within a region. Positions are 0-based."""

    read_id: str
    strand: str
    start: int
    end: int
    positions: Integers
    modification: Integers
    """For each position, the number of the modification that was called, or -1."""
    is_uncertain: NDArray[np.bool_]
    segments: Sequence[tuple[int, int, str]]
    """The start, the end and the modification of each of the read's segments."""


def draw_tracks(tracks: Sequence[Track], region: Region, names: Sequence[str]) -> Figure:
    """Draw tracks that are sorted by their start. `names` are the names of the modifications."""
    rows = _rows(tracks, (region.end - region.start) // 100)
    height = min(max(_ROW_INCHES * (rows.max() + 2), 1.2), _MOST_INCHES)
    colours = dict(zip(names, STATE_COLOURS[1:], strict=False))
    with rc_context(STYLE):
        figure = Figure(figsize=(_WIDTH, height + 2.4), layout="constrained")
        figure.suptitle(f"{region}, {len(tracks):,} reads", fontsize=12)
        above, below = figure.subplots(2, sharex=True, height_ratios=[1.1, height])
        _draw_fractions(above, tracks, region, colours)
        _draw_reads(below, tracks, rows, colours, 72 * height / (rows.max() + 2))
        below.set(xlim=(region.start + 0.5, region.end + 0.5), xlabel="Position (1-based)")
        below.xaxis.set_major_formatter("{x:,.0f}")
        below.locator_params("x", integer=True)
        marks = colours | {"unmodified": _CANONICAL, "uncertain": _UNCERTAIN}
        keys: list[Line2D | Patch] = [
            Line2D([], [], color=colour, marker="|", mew=2, ls="", label=name)
            for name, colour in marks.items()
        ]
        if any(track.segments for track in tracks):
            keys.append(Patch(color=STATE_COLOURS[1], alpha=0.3, lw=0, label="segment"))
        figure.legend(handles=keys, loc="outside lower center", ncols=len(keys))
    return figure


def _rows(tracks: Sequence[Track], gap: int) -> Integers:
    """The row of each read: the first one with room. Minus-strand reads lie below the others."""
    rows, first = np.zeros(len(tracks), np.int64), 0
    for strand in "+-":
        ends: list[int] = []
        for number, track in enumerate(tracks):
            if track.strand == strand:
                row = next((n for n, end in enumerate(ends) if end + gap < track.start), len(ends))
                ends[row : row + 1], rows[number] = [track.end], first + row
        first = len(ends) + bool(ends)
    return rows


def _joined(tracks: Sequence[Track]) -> list[NDArray]:
    names = "positions", "modification", "is_uncertain"
    return [np.concatenate([getattr(track, name) for track in tracks]) for name in names]


def _draw_fractions(
    axes: Axes, tracks: Sequence[Track], region: Region, colours: dict[str, str]
) -> None:
    positions, modification, is_uncertain = _joined(tracks)
    width = -(-(region.end - region.start) // _BINS)
    bins = (positions - region.start) // width
    calls = np.bincount(bins, ~is_uncertain)
    seen = np.flatnonzero(calls)
    for number, colour in enumerate(colours.values()):
        percent = 100 * np.bincount(bins, modification == number)[seen] / calls[seen]
        axes.plot(region.start + 0.5 + width * (seen + 0.5), percent, ".", color=colour, ms=4)
    axes.set(ylim=(-6, 106), ylabel="Modified (%)")
    each = f"each {width:,} bases" if width > 1 else "each position"
    axes.set_title(f"Confident calls that are modified, for {each}", loc="left", fontsize=9)


def _draw_reads(
    axes: Axes, tracks: Sequence[Track], rows: Integers, colours: dict[str, str], points: float
) -> None:
    """Draw the reads in rows `points` high. Modified calls come last, so nothing hides them."""
    starts, ends = np.array([(track.start, track.end) for track in tracks]).T + 0.5
    axes.hlines(rows, starts, ends, color="0.55", lw=min(0.6, points / 6))
    for name, colour in colours.items():
        spans = [
            (row, start + 0.5, end + 0.5)
            for row, track in zip(rows, tracks, strict=True)
            for start, end, own in track.segments
            if own == name
        ]
        axes.hlines(*np.reshape(spans, (-1, 3)).T, color=colour, alpha=0.3, lw=0.9 * points)
    positions, modification, is_uncertain = _joined(tracks)
    y = rows.repeat([len(track.positions) for track in tracks])
    most = max(len(t.positions) / (t.end - t.start) for t in tracks) * (ends.max() - starts.min())
    thickness = np.clip(0.4 * 72 * _WIDTH / most, 0.4, 2.5)
    for chosen, colour, size in (
        (is_uncertain, _UNCERTAIN, 0.4),
        (~is_uncertain & (modification < 0), _CANONICAL, 0.4),
        *((modification == n, colour, 0.7) for n, colour in enumerate(colours.values())),
    ):
        x, height = positions[chosen] + 1, size * points
        axes.plot(x, y[chosen], "|", color=colour, ms=height, mew=thickness, rasterized=True)
    strands = np.array([track.strand for track in tracks])
    shown = [strand for strand in "+-" if strand in strands]
    middles = [(rows[strands == s].min() + rows[strands == s].max()) / 2 for s in shown]
    axes.set_yticks(middles, [f"{strand} strand" for strand in shown], rotation=90, va="center")
    axes.tick_params("y", length=0)
    axes.spines["left"].set_visible(False)
    axes.set_ylim(rows.max() + 1, -1)


@dataclass(frozen=True)
class RegionPlot:
    figure: Figure
    tracks: list[Track]
    """The reads that were drawn, sorted by their start."""


def plot_region(
    *,
    region: str,
    calls: PathName | None = None,
    max_reads: int = 500,
    seed: int = 0,
    output: PathName | None = None,
    force: bool = False,
    **inputs: Any,
) -> RegionPlot:
    """Do what `modcall plot --region` does; without `output`, write nothing.

    `calls` is a folder of results. Without one, the region is called with `inputs`, which are
    arguments of `call`.
    """
    if output is not None:
        check_figure_name(Path(output))
        check_output(Path(output), force=force)
    with tempfile.TemporaryDirectory(prefix="modcall-") as scratch:
        calls = calls or _call_region(region, seed, Path(scratch), inputs)
        drawn = _draw(Path(calls), region, max_reads, seed)
    if output is not None:
        save_figure(drawn.figure, Path(output), dpi=130)
        log.info("Wrote %s, with %d reads", output, len(drawn.tracks))
    return drawn


def _call_region(region: str, seed: int, folder: Path, inputs: dict[str, Any]) -> Path:
    from modcall.calling.run import call

    log.info("Calling %s in a temporary folder; `modcall call` keeps such results", region)
    return call(regions=region, seed=seed, output=folder, **inputs).folder


def _draw(folder: Path, region: str, max_reads: int, seed: int) -> RegionPlot:
    run = upgrade_run(results.read_run(folder))
    mods = [Modification(**fields) for fields in run["table"]["modifications"]]
    with open_bam(folder) as bam:
        codes = [*zip([mod.parent for mod in mods], tag_codes(mods, bam.header), strict=True)]
        where = parse_region(region, dict(zip(bam.references, bam.lengths, strict=True)))
        try:
            records = heapq.nsmallest(
                max_reads,
                bam.fetch(*where),
                key=lambda record: sha256(f"{seed} {record.query_name}".encode()).digest(),
            )
        except (OSError, ValueError) as error:
            raise ModcallError(
                f"cannot read {folder / results.BAM} by region ({error}); index it again"
            ) from error
    segments = _read_segments(folder, where) if run["format_version"] > 1 else {}
    records.sort(key=lambda record: (record.reference_start, record.query_name))
    tracks = [_track(r, where, codes, run["settings"]["threshold"], segments) for r in records]
    if not any(len(track.positions) for track in tracks):
        raise ModcallError(f"{folder} has no call in {where}; choose another region")
    return RegionPlot(draw_tracks(tracks, where, [mod.name for mod in mods]), tracks)


_Segments = Mapping[tuple[str, str], list[tuple[int, int, str]]]
"""The segments of each read id and strand."""


def _read_segments(folder: Path, region: Region) -> _Segments:
    found: dict[tuple[str, str], list[tuple[int, int, str]]] = {}
    with open_text(folder / results.SEGMENTS) as lines:
        try:
            for line in lines:
                if line.startswith(f"{region.contig}\t"):
                    _, start, end, read, _, strand, mod, _ = line.split("\t", 7)
                    if int(start) < region.end and region.start < int(end):
                        found.setdefault((read, strand), []).append((int(start), int(end), mod))
        except ValueError as error:
            raise ModcallError(f"{folder / results.SEGMENTS} was changed; call again") from error
    return found


def _track(
    record: pysam.AlignedSegment,
    region: Region,
    codes: Sequence[tuple[str, str]],
    threshold: float,
    segments: _Segments,
) -> Track:
    name, strand = str(record.query_name), "+-"[record.is_reverse]
    start, end = record.reference_start, record.reference_end or 0
    positions, probabilities = _probabilities(record, codes)
    inside = (region.start <= positions) & (positions < region.end)
    verdicts = apply_threshold(probabilities[inside], threshold)
    is_modified = verdicts == Verdict.MODIFIED
    return Track(
        read_id=name,
        strand=strand,
        start=max(start, region.start),
        end=min(end, region.end),
        positions=positions[inside],
        modification=np.where(is_modified.any(axis=1), is_modified.argmax(axis=1), -1),
        is_uncertain=verdicts[:, 0] == Verdict.UNCERTAIN,
        segments=[one for one in segments.get((name, strand), []) if start <= one[0] < end],
    )


def _probabilities(
    record: pysam.AlignedSegment, codes: Sequence[tuple[str, str]]
) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """The positions that a record's MM tag lists, and their probabilities for each of `codes`."""
    aligned = reference_positions(record)[:: -1 if record.is_reverse else 1]
    tagged = {
        (b, str(code)): calls for (b, _, code), calls in (record.modified_bases or {}).items()
    }
    probabilities = np.zeros((len(aligned), len(codes)))
    for number, code in enumerate(codes):
        index, values = np.array(tagged.get(code, []), np.int64).reshape(-1, 2).T
        probabilities[index, number] = (values + 0.5) / 256
    listed = probabilities.any(axis=1)
    return aligned[listed], probabilities[listed]
