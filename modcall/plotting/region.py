"""`plot --region`: the calls of single reads, by position."""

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
from matplotlib.figure import Figure
from numpy.typing import NDArray

from modcall.calling import folder as results
from modcall.calling.parts import open_bam, upgrade_run
from modcall.chemistry.modifications import Modification
from modcall.errors import ModcallError
from modcall.figures import check_figure_name, save_figure
from modcall.files import check_output, open_text
from modcall.formats.modbam_writing import tag_codes
from modcall.plotting.tracks import Track, draw_tracks
from modcall.reads.cigar import reference_positions
from modcall.reads.inputs import PathName
from modcall.reads.regions import Region, parse_region
from modcall.stats.thresholds import Verdict, apply_threshold

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RegionPlot:
    figure: Figure
    tracks: list[Track]
    """By their start."""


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
"""By read and strand."""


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
    """The positions that the record's tags list, and a column for each base and code."""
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
