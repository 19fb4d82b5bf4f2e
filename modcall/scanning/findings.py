"""What a scan found, in words, and the command that comes next."""

import re
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from modcall.reads.inputs import several
from modcall.scanning.folder import PEAKS
from modcall.scanning.ranking import UNKNOWN

Record = dict[str, Any]

MOTIF_COLUMNS = (
    *("motif", "sites", "fraction", "low", "high", "score"),
    *("modification", "ranking", "other_bases"),
)


def motifs_table(run: Record) -> str:
    rows: list[tuple[str, ...]] = [MOTIF_COLUMNS]
    for motif in run["motifs"]:
        ranking = ",".join(f"{name}:{gain}" for name, gain in motif["ranking"].items())
        rows.append(
            (
                *(str(motif[name]) for name in MOTIF_COLUMNS[:6]),
                *(",".join(motif["modifications"]), ranking),
                ",".join(motif["other_bases"]) or ".",
            )
        )
    return "".join("\t".join(row) + "\n" for row in rows)


def verdict(motif: Record) -> str:
    names = motif["modifications"]
    if names == [UNKNOWN]:
        text = "no known modification fits"
    elif names[1:]:
        text = f"{', '.join(names[:-1])} or {names[-1]}; the data cannot separate them"
        text = text.replace(f" or {UNKNOWN};", " or a modification without a table;")
    else:
        text = f"{names[0]} fits best"
    if motif["other_bases"]:
        text += f"; the modified base may also be that of {' or '.join(motif['other_bases'])}"
    return text


def next_commands(run: Record, folder: Path | None) -> Iterator[str]:
    """For the motifs, or else for the peaks. NAME is for the user to fill in."""
    options = _input_options(run)
    specs = {re.split("[:=]", spec)[0].strip(): spec for spec in run["settings"]["mods"]}
    known = [motif for motif in run["motifs"] if motif["modifications"] != [UNKNOWN]]
    unknown = [motif for motif in run["motifs"] if motif not in known]
    if known:
        names = dict.fromkeys(motif["modifications"][0] for motif in known)
        chosen = [word for name in names for word in ("--mod", specs.get(name, name))]
        chosen += [word for motif in known for word in ("--motif", motif["motif"])]
        yield shlex.join(["modcall", "call", *options, *chosen])
    for motif in unknown:
        yield shlex.join(["modcall", "call", *options, "--mod", "NAME", "--motif", motif["motif"]])
    if run["peaks"] and not run["motifs"]:
        sites = str(folder / PEAKS if folder else PEAKS)
        yield shlex.join(["modcall", "call", *options, "--mod", "NAME", "--sites", sites])


def headline(run: Record) -> str:
    against = "the control" if run["inputs"]["control"] else "the table"
    variants = f", and {_some(run['variants'], 'likely variant')}" if run["variants"] else ""
    return (
        f"Tested {run['positions']['tested']:,} positions against {against}: "
        f"{_some(run['peaks'], 'peak')}{variants}; {_some(len(run['motifs']), 'motif')}"
    )


def caveats(run: Record) -> Iterator[str]:
    covered, tested = run["positions"]["covered"], run["positions"]["tested"]
    if run["inputs"]["control"] and tested < 0.9 * covered:
        yield f"{covered - tested:,} more positions were not tested: the control has no read there"
    if run["peaks"] and not run["inputs"]["control"]:
        yield "Without a control, a peak may be an error of the table"


def describe_results(run: Record, folder: Path) -> list[str]:
    lines = [headline(run), *(f"  {caveat}" for caveat in caveats(run))]
    for motif in run["motifs"]:
        share = f"{motif['fraction']:.0%} of {motif['sites']:,} sites"
        lines.append(f"  {motif['motif']} is modified at {share}: {verdict(motif)}")
    if commands := [*next_commands(run, folder)]:
        has_blank = any("--mod NAME" in command for command in commands)
        lines.append("Next, with your own guess for NAME:" if has_blank else "Next:")
        lines += [f"  {command}" for command in commands]
    return lines


def _some(count: int, noun: str) -> str:
    return f"{count or 'no'} {noun}" if count < 2 else f"{count:,} {noun}s"


def _input_options(run: Record) -> list[str]:
    words, given = [], run["settings"]
    for prefix, inputs in (("--", run["inputs"]), ("--control-", run["inputs"]["control"] or {})):
        for name in ("reads", "bam", "fastq", "read_list", *(["reference"] * (prefix == "--"))):
            for path in several(inputs.get(name)):
                words += [prefix + name.replace("_", "-"), path]
    for region in run["regions"]:
        words += ["--region", region]
    return words + given["options"]
