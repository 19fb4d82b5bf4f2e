"""`report.html`: one file, with no script and nothing to fetch."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from modcall.chemistry.pores import get_chemistry
from modcall.reports import page
from modcall.reports.page import Html, heading, key, note, paragraph
from modcall.scanning.charts import currents_chart, profile_chart, score_chart
from modcall.scanning.currents import Currents
from modcall.scanning.findings import Record, caveats, headline, next_commands, verdict
from modcall.scanning.positions import FALSE_DISCOVERY_RATE

_PEAK_COLUMNS = {
    "base": "Base",
    "status": "Status",
    "reads": "Reads",
    "control_reads": "Control",
    "score": "Score",
    "q_value": "q",
    "effect": "Effect (SD)",
    "fraction": "Fraction",
}


def write_report(
    path: Path,
    run: Record,
    *,
    bins: Sequence[Sequence[str]],
    least_score: float,
    peaks: Sequence[Record],
    currents: Sequence[Currents],
) -> None:
    inputs, chemistry = run["inputs"], get_chemistry(run["table"]["chemistry"])
    name = ", ".join(Path(file).name for file in inputs["reads"])
    about = f"{run['reads']['called']:,} reads of {name}; {chemistry.description}"
    if inputs["control"]:
        files = ", ".join(Path(file).name for file in inputs["control"]["reads"])
        about += f". Control: {run['control']['reads']['called']:,} reads of {files}"
    parts = [
        paragraph(key(f"{headline(run)}.")),
        *(note(text, ".") for text in (about, *caveats(run))),
    ]
    if bins:
        parts += [heading("Scores along the reference"), score_chart(bins, least_score)]
        parts.append(
            note(
                "Each bar is the best of its stretch; stretches without reads are left out. ",
                key("Red", "sample"),
                f" has q ≤ {FALSE_DISCOVERY_RATE}. Positions on this page count from 1.",
            )
        )
    parts += _motifs(run["motifs"], chemistry.molecule == "rna")
    if chemistry.molecule == "rna":
        peaks = [peak | {"base": peak["base"].replace("T", "U")} for peak in peaks]
    parts += _peaks(peaks, currents, bool(inputs["control"]))
    if commands := [*next_commands(run, None)]:
        parts += [heading("Next"), *map(page.command, commands)]
        if any("--mod NAME" in command for command in commands):
            parts.append(note("For NAME, put the modification that you suspect."))
    page.write_page(path, "modcall scan", name, parts)


def _motifs(motifs: Sequence[Record], is_rna: bool) -> Iterator[Html]:
    yield heading("Motifs")
    if not motifs:
        yield paragraph("No motif stands out.")
        return
    yield note(
        *("Bars are the mean shift of the ", key("level", "sample"), " and the "),
        key("noise", "plain"),
        ". The gain is a table's log likelihood per read-site, against the unmodified base.",
    )
    for motif in motifs:
        yield heading(f"{motif['motif']}: {verdict(motif)}", 3)
        yield paragraph(
            f"Modified at {motif['fraction']:.0%} ({motif['low']:.0%} to {motif['high']:.0%}) "
            f"of {motif['sites']:,} sites; score {motif['score']}."
        )
        rows = [
            (name, f"{gain:.2f}", "yes" if name in motif["modifications"] else "no")
            for name, gain in motif["ranking"].items()
        ]
        table = page.table(("Modification", "Gain", "Plausible"), rows)
        yield page.side_by_side(profile_chart(motif, is_rna), table)


def _peaks(
    peaks: Sequence[Record], currents: Sequence[Currents], is_paired: bool
) -> Iterator[Html]:
    yield heading("Best peaks")
    if not peaks:
        yield paragraph("No position stands out.")
        return
    yield note(
        *("Currents of the ", key("sample", "sample")),
        *(" and the ", key("control", "control")) * is_paired,
        ", 5′ to 3′: boxes hold half of the reads and whiskers 80%. "
        "The dark line is the unmodified table.",
    )
    pairs = zip(peaks, currents, strict=False)
    yield page.side_by_side(*(page.panel(_place(at), currents_chart(own)) for at, own in pairs))
    rows = [(_place(peak), *(peak[name] for name in _PEAK_COLUMNS)) for peak in peaks]
    yield page.table(("Position", *_PEAK_COLUMNS.values()), rows)


def _place(peak: Record) -> str:
    return f"{peak['contig']}:{int(peak['position']) + 1:,} ({peak['strand']})"
