"""`report.html` of a scan."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from modcall.chemistry.bases import decode
from modcall.model.discoveries import FALSE_DISCOVERY_RATE
from modcall.model.shifts import LEVEL
from modcall.reports import page
from modcall.reports.page import Html, heading, key, note, paragraph
from modcall.scanning.charts import Currents, currents_chart, heat_map, profile_chart, score_chart
from modcall.scanning.evidence import UNSEEN, Z_UNIT
from modcall.scanning.findings import (
    Record,
    caveats,
    describe_motif,
    guesses,
    headline,
    next_commands,
    side_name,
)
from modcall.scanning.folder import File
from modcall.scanning.pileup import ScanEvidence, ScanWindow


def write_report(
    path: Path,
    run: Record,
    evidence: ScanEvidence,
    *,
    bars: Sequence[Sequence[str]],
    peaks: Sequence[Record],
    contig_rows: Sequence[np.ndarray],
) -> None:
    def source(side: str, inputs: Record | None) -> str:
        if run["settings"].get("between") or not inputs:
            return side_name(run, side)
        paths = [*map(Path, inputs["reads"])]
        parts = 1 + (len({path.name for path in paths}) < len(paths))
        names = ["/".join(path.parts[-parts:]) for path in paths]
        return ", ".join(names[:3]) + ", ..." * (len(names) > 3)

    name = source("sample", run["inputs"])
    about = f"{run['reads']['called']:,} reads of {name}"
    if "control" in run:
        other = source("control", run["inputs"]["control"])
        about += f", and {run['control']['reads']['called']:,} of {other}"
    parts = [
        paragraph(key(f"{headline(run)}.")),
        note(f"{about}; {evidence.chemistry.description}."),
        *(page.warning(text, ".") for text in caveats(run)),
    ]
    if bars:
        parts += [heading("Scores along the reference"), score_chart(bars)]
        parts.append(
            note(
                "Each bar is the best peak or position of its stretch; "
                "stretches without reads are left out. ",
                key("Red", "sample"),
                f" has q ≤ {FALSE_DISCOVERY_RATE}. Positions on this page count from 1.",
            )
        )
    parts += _contigs(run, evidence, contig_rows)
    parts += _motifs(run, evidence.chemistry.molecule == "rna")
    parts += _peaks(run, evidence, peaks)
    if commands := [*next_commands(run, None)]:
        parts += [heading("Next"), *map(page.command, commands)]
        parts += [note(text, ".") for text in [guesses(run)] if text]
    page.write_page(path, "modcall scan", name, parts)


def _contigs(
    run: Record, evidence: ScanEvidence, contig_rows: Sequence[np.ndarray]
) -> Iterator[Html]:
    """The best covered contigs, with those that have the same motifs together."""
    covered = np.flatnonzero(evidence.contig_positions)
    if len(covered) < 2 or not contig_rows:
        return
    shown = np.sort(covered[np.argsort(-evidence.contig_positions[covered], kind="stable")[:100]])
    figures = np.full((len(shown), len(contig_rows), 4), np.nan)
    for number, rows in enumerate(contig_rows):
        rows = rows[np.isin(rows[:, 0], shown)]
        figures[shown.searchsorted(rows[:, 0]), number] = rows[:, 1:]
    lows = np.nan_to_num(figures[..., 2])
    is_modified = lows > lows.max(axis=0) / 2
    columns = np.lexsort(~is_modified[::-1])
    order = np.lexsort(~is_modified[:, columns].T[::-1])
    names = [evidence.genome.contigs[number] for number in shown[order]]
    yield heading("Motifs by contig")
    yield note(
        *("The deeper the ", key("red", "sample"), ", the larger the modified fraction. "),
        "A narrow cell is uncertain, and a blank one has no site. "
        "Contigs of one cell, such as a plasmid and its host, have the same motifs.",
        f" These are the {len(shown)} best covered; {File.CONTIG_MOTIFS} has all."
        * (len(shown) < len(covered)),
    )
    yield heat_map(names, [run["motifs"][n]["motif"] for n in columns], figures[order][:, columns])


def _motifs(run: Record, is_rna: bool) -> Iterator[Html]:
    yield heading("Motifs")
    if not run["motifs"]:
        yield paragraph("No motif stands out.")
        return
    yield note(
        *("Bars are the mean shift of the ", key("level", "sample"), " and the "),
        key("noise", "plain"),
        ". A table's gain is its log-likelihood per site against the unmodified base. "
        "Its probability is among these tables alone, and includes its prior weight.",
    )
    for motif in run["motifs"]:
        yield heading(describe_motif(run, motif), 3)
        if motif["is_found"]:
            yield paragraph(
                f"95% interval {motif['low']:.0%} to {motif['high']:.0%}; score {motif['score']}."
            )
            columns = (
                motif["ranking"].items(),
                motif["explained"],
                motif["priors"],
                motif["probabilities"],
            )
            rows = [
                (name, f"{gain:.2f}", f"{explained:.0%}", f"{prior:g}", f"{probability:.0%}")
                for (name, gain), explained, prior, probability in zip(*columns, strict=True)
            ]
            table = page.table(("Table", "Gain", "Shifts explained", "Prior", "Probability"), rows)
            yield page.side_by_side(profile_chart(motif, is_rna), table)


def _peaks(run: Record, evidence: ScanEvidence, peaks: Sequence[Record]) -> Iterator[Html]:
    yield heading("Best peaks")
    if not peaks:
        yield paragraph("No position stands out.")
        return
    yield note(
        *("Currents of ", key(side_name(run, "sample"), "sample")),
        *(" and ", key(side_name(run, "control"), "control")) * bool(evidence.controls),
        ", 5′ to 3′: boxes hold half of the reads and whiskers 80%. "
        "The dark line is the unmodified table.",
    )
    yield page.side_by_side(
        *(page.panel(_place(at), currents_chart(_currents(evidence, at))) for at in peaks[:6])
    )
    titles = {
        "status": "Status",
        "side": "Modified in",
        "reads": "Reads",
        "control_reads": "Control",
    }
    titles |= {"score": "Score", "q_value": "q", "effect": "Effect (SD)", "fraction": "Fraction"}
    if not evidence.controls:
        del titles["side"], titles["control_reads"]
    rows = [
        (
            _place(peak),
            _spelled(peak["base"], evidence),
            _range(peak),
            *(peak[name] for name in titles),
        )
        for peak in peaks
    ]
    yield page.table(("Position", "Base", "Range", *titles.values()), rows)


def _currents(evidence: ScanEvidence, peak: Record) -> Currents:
    offsets, levels = np.arange(-7, 8), (0.1, 0.25, 0.5, 0.75, 0.9)
    pile = evidence.pile_up(
        ScanWindow.at(evidence.genome.point(peak["contig"], int(peak["position"])))
    )
    entry = np.flatnonzero(pile.is_inside & (pile.is_reverse == (peak["strand"] == "-")))
    expected, quantiles = pile.table_levels[entry + offsets], []
    sds = pile.level_sds(entry + offsets)
    for stacks in pile.sides:
        rows = np.full((len(offsets), len(levels)), np.nan)
        reads = np.concatenate([stack.around(entry, offsets) for stack in stacks])
        for n, stored in enumerate(reads.swapaxes(0, 1)):
            if len(seen := stored[stored[:, LEVEL] != UNSEEN]) and sds[n]:
                shifts = (seen[:, LEVEL] / Z_UNIT) * sds[n]
                rows[n] = expected[n] + np.quantile(shifts, levels)
        quantiles.append(rows)
    return Currents(_spelled(decode(pile.bases[entry + offsets]), evidence), expected, quantiles)


def _spelled(bases: str, evidence: ScanEvidence) -> str:
    return bases.replace("T", "U") if evidence.chemistry.molecule == "rna" else bases


def _place(peak: Record) -> str:
    return f"{peak['contig']}:{int(peak['position']) + 1:,} ({peak['strand']})"


def _range(peak: Record) -> str | None:
    first, last = int(peak["start"]) + 1, int(peak["end"])
    return f"{first:,}–{last:,}" if last > first else None
