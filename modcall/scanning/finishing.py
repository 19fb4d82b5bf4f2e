"""From the evidence of all reads to the files of results."""

import gzip
import json
from collections.abc import Iterator, Sequence
from functools import partial
from heapq import nsmallest
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from modcall.chemistry.bases import BASES
from modcall.chemistry.motifs import Motif, parse_motif
from modcall.files import compress
from modcall.formats.rows import Numbers, Words, format_rows
from modcall.model.contigs import CURVE
from modcall.model.discoveries import QValues
from modcall.model.peaks import NEAR
from modcall.model.shifts import FEATURES
from modcall.model.templates import own_rates
from modcall.pipeline.runner import map_tasks
from modcall.pipeline.shards import Shard, join
from modcall.pipeline.stage import Stage
from modcall.reads.regions import parse_region
from modcall.scanning.findings import Record, motifs_table
from modcall.scanning.folder import File
from modcall.scanning.identity import Identified, known_modifications
from modcall.scanning.motifs import Found, common_patterns, motifs_of_peaks
from modcall.scanning.pileup import ScanEvidence, ScanWindow
from modcall.scanning.pool import Pool
from modcall.scanning.positions import BEST_PEAKS, COLUMNS, PEAK_COLUMNS, Positions, records
from modcall.scanning.report import write_report
from modcall.scanning.survey import MotifSearch, fit_position_model
from modcall.scanning.tracks import AROUND

MOST_ROWS = 50_000_000
"""If more positions are tested, `positions.tsv.gz` by default has only those that stand out."""

Measured = tuple[Identified, NDArray[np.floating]]
"""A motif, and a row for each contig: its number, the sites used, the fraction, low and high."""


def finish(run: Record, evidence: ScanEvidence, pool: Pool, stage: Stage, threads: int) -> Record:
    """Write every result but the evidence, and return `run` with what was found."""
    settings, genome, windows = run["settings"], evidence.genome, evidence.windows()
    priors = known_modifications(settings["mods"], evidence.chemistry.molecule)
    bins, named = run.get("bins", {}), [*map(parse_motif, settings.get("motifs", ()))]
    regions = genome.spans(parse_region(text, genome.lengths) for text in run["regions"])

    def measure(motifs: Sequence[Identified], folder: str) -> list[Measured]:
        return _measure_contigs(search.evidence, motifs, windows, stage.folder(folder), threads)

    def count(
        earlier: Sequence[Shard | None], folder: str
    ) -> tuple[Positions, list[Shard], QValues]:
        sides = settings.get("between", [])[::-1]
        positions = Positions(evidence, model, _modified(motifs), regions, sides)
        tasks = [*zip(windows, earlier, strict=True)]
        shards = map_tasks(positions.count, tasks, stage.folder(folder), threads, "Testing")
        counts = (np.frombuffer(gzip.decompress(one.read("counts")), np.int64) for one in shards)
        return positions, shards, QValues(counts)

    search = MotifSearch(evidence, pool, bins, priors)
    motifs = measure(search.run(named, stage.folder("search"), threads), "contigs")
    motifs = _without_variations(motifs, search)
    model = fit_position_model(evidence, [*_modified(motifs)], bool(settings.get("between")))
    positions, counted, q_values = count([None] * len(windows), "counts")

    seen = {motif.record["motif"] for motif, _ in motifs}
    shared = (search.identify(0, one) for one in _shared_by_peaks(counted, q_values, evidence))
    if added := [one for one in shared if one and one.record["motif"] not in seen]:
        motifs += measure(added, "contigs again")
        positions, counted, q_values = count(counted, "counts again")

    totals = _totals(counted, "covered", "tested")
    totals["are_all_written"] = is_full = (
        bool(settings.get("all_positions")) or totals["tested"] <= MOST_ROWS
    )
    write = partial(positions.write, q_values=q_values, tested=totals["tested"], is_full=is_full)
    tasks = [*zip(windows, counted, strict=True)]
    written = map_tasks(write, tasks, stage.folder("rows"), threads, "Writing")
    join(written, "rows", stage.result(File.POSITIONS), compress(_line(COLUMNS)))
    join(written, "peaks", stage.result(File.PEAKS), compress(_line(PEAK_COLUMNS)))
    join(written, "bed", stage.result(File.BED), b"")

    motifs = _with_final_fractions(motifs, written)
    by_base = np.sum([[0] * 4, *(shard.summary["peak_bases"] for shard in written)], axis=0)
    errors = model.calibration.systematic.astype(float).round(3).tolist()
    run = run | _totals(written, "peaks", "variants", "control_peaks")
    run |= {
        "peaks_outside_motifs": dict(zip(BASES, by_base.tolist(), strict=True)),
        "positions": totals,
        "motifs": [motif.record for motif, _ in motifs],
        "calibration": dict(zip(FEATURES, errors, strict=True)),
    }
    stage.result(File.MOTIFS).write_text(motifs_table(run), "utf-8")
    with stage.result(File.CONTIG_MOTIFS).open("wb") as file:
        file.writelines(_contig_table(motifs, genome.contigs, bins))
    best = nsmallest(
        BEST_PEAKS,
        (peak for shard in written for peak in records(shard.read("best"))),
        key=lambda peak: (peak["status"] != "peak", -float(peak["score"])),
    )
    write_report(
        stage.result(File.REPORT),
        run,
        evidence,
        bars=[row for shard in written for row in shard.summary["bars"]],
        peaks=best,
        contig_rows=[rows for _, rows in motifs],
    )
    stage.result(File.RECORD).write_text(json.dumps(run, indent=2) + "\n")
    return run


def _modified(motifs: Sequence[Measured]) -> dict[Motif, int]:
    """The motifs that were found, each with its side."""
    templates = (motif.template for motif, _ in motifs if motif.record["is_found"])
    return {one.motif: int(one.is_in_control) for one in templates}


def _measure_contigs(
    evidence: ScanEvidence,
    motifs: Sequence[Identified],
    windows: Sequence[ScanWindow],
    folder: Path,
    threads: int,
) -> list[Measured]:
    """Every motif on every contig."""
    covered = np.flatnonzero(evidence.contig_positions)
    if len(covered) < 2 or not motifs:
        return [
            (one, np.array([[covered[0], one.record["sites"], *one.group.rate]])) for one in motifs
        ]

    def curves(window: ScanWindow) -> tuple[dict[str, Any], dict[str, bytes]]:
        pile = evidence.pile_up(window)
        return {}, {
            str(n): one.contig_curves(evidence, pile).tobytes() for n, one in enumerate(motifs)
        }

    shards, measured = map_tasks(curves, windows, folder, threads, "Measuring contigs"), []
    for number, motif in enumerate(motifs):
        parts = np.frombuffer(b"".join(shard.read(str(number)) for shard in shards), CURVE)
        starts = np.flatnonzero(np.diff(parts["contig"], prepend=-1))
        rows = parts[starts]
        for name in ("sites", "curve") * bool(len(rows)):
            rows[name] = np.add.reduceat(parts[name], starts)
        rates = own_rates(motif.group, rows).T
        measured.append((motif, np.column_stack([rows["contig"], rows["sites"], rates])))
    return measured


def _with_final_fractions(motifs: Sequence[Measured], written: Sequence[Shard]) -> list[Measured]:
    """A sparse motif gets its fraction from its peaks, and each contig the motif's corrections.

    Sites that are no peak count as unmodified. The upper end allows for missing half of the peaks.
    """
    totals = np.sum([shard.summary["motif_sums"] for shard in written], axis=0)
    sums, final = dict(zip(_modified(motifs), totals if written else [], strict=True)), []
    for motif, rows in motifs:
        if motif.is_sparse:
            sites, fractions, low, high, shallow = sums[motif.template.motif]
            rate = [fractions + shallow / 2, low, 2 * (high + shallow)]
            motif = motif.with_rate(np.array(rate) / max(sites, 1))
        rows[:, 2:] = (rows[:, 2:] * motif.corrections).clip(max=1)
        if len(rows) == 1:
            rows[0, 2:] = [motif.record[name] for name in ("fraction", "low", "high")]
        final.append((motif, rows))
    return final


def _without_variations(motifs: Sequence[Measured], search: MotifSearch) -> list[Measured]:
    """Leave out a motif if a better one has most of its sites, and is as modified there.

    A short contig often gives its genome's motif with a letter too many or too few.
    """

    def fraction(rows: np.ndarray, contigs: Sequence[int]) -> float:
        own = rows[np.isin(rows[:, 0], contigs)]
        return float(own[:, 1] @ own[:, 2] / max(own[:, 1].sum(), 1))

    kept = list[Measured]()
    for motif, rows in motifs:
        contigs = search.contigs_of(motif.record["found_in"])
        is_variation = any(
            motif.resembles(better) and fraction(its_rows, contigs) > 0.6 * fraction(rows, contigs)
            for better, its_rows in kept
        )
        if motif.record["origin"] == "named" or not is_variation:
            kept.append((motif, rows))
    return kept


def _shared_by_peaks(
    counted: Sequence[Shard], q_values: QValues, evidence: ScanEvidence
) -> Iterator[Found]:
    """The motifs of the best peaks that no motif has explained yet."""
    scores, fits = np.zeros(0, np.float32), np.zeros((0, len(NEAR)), np.float32)
    contexts, composition = np.zeros((0, len(AROUND)), np.uint8), np.ones(4)
    for shard in counted:
        scores = np.append(scores, shard.array("peak_scores", np.float32))
        fits = np.vstack([fits, shard.array("peak_fits", np.float32).reshape(-1, len(NEAR))])
        contexts = np.vstack([contexts, shard.array("peak_contexts").reshape(-1, len(AROUND))])
        significant = int(q_values.are_significant(scores).sum())
        best = np.argsort(-scores, kind="stable")[: np.clip(significant, 100, 1000)]
        scores, fits, contexts = scores[best], fits[best], contexts[best]
        composition += shard.summary["composition"]
    common, is_paired = common_patterns(evidence.chemistry.molecule), bool(evidence.controls)
    return motifs_of_peaks(
        contexts,
        fits,
        int(q_values.are_significant(scores).sum()),
        composition / composition.sum(),
        is_paired,
        common,
    )


def _contig_table(
    motifs: Sequence[Measured], contigs: Sequence[str], bins: dict[str, str]
) -> Iterator[bytes]:
    yield _line(("contig", "bin", "motif", "sites", "fraction", "low", "high"))
    rows = np.vstack([np.zeros((0, 5)), *(rows for _, rows in motifs)])
    numbers = np.arange(len(motifs)).repeat([len(rows) for _, rows in motifs])
    order = rows[:, 0].argsort(kind="stable")
    for part in np.array_split(order, len(order) // 100_000 + 1):
        used, contig = np.unique(rows[part, 0].astype(int), return_inverse=True)
        names = [contigs[number] for number in used.tolist()]
        columns = [
            Words(names, contig),
            Words([bins.get(name, ".") for name in names], contig),
            Words([motif.record["motif"] for motif, _ in motifs], numbers[part]),
        ]
        figures = (Numbers.rounded(rows[part, n], 2 * (n > 1)) for n in range(1, 5))
        yield format_rows(len(part), [*columns, *figures])


def _line(words: Sequence[str]) -> bytes:
    return "\t".join(words).encode() + b"\n"


def _totals(shards: Sequence[Shard], *names: str) -> dict[str, int]:
    return {name: sum(shard.summary[name] for shard in shards) for name in names}
