"""What a scan found, in words, and the commands that come next."""

import re
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from modcall.chemistry.motifs import parse_motif
from modcall.chemistry.pores import get_chemistry
from modcall.reads.inputs import several
from modcall.scanning.folder import File
from modcall.scanning.identity import UNKNOWN, known_modifications

Record = dict[str, Any]


def motifs_table(run: Record) -> str:
    figures = ("motif", "sites", "fraction", "low", "high", "score")
    others = (
        "modification",
        "ranking",
        "other_bases",
        "priors",
        "status",
        "side",
        "origin",
        "found_in",
    )
    rows: list[tuple[str, ...]] = [(*figures, *others)]
    for motif in run["motifs"]:
        rows.append(
            (
                *(str(motif[name]) for name in figures),
                ",".join(motif["modifications"]),
                ",".join(f"{name}:{gain}" for name, gain in motif["ranking"].items()),
                ",".join(motif["other_bases"]) or ".",
                ",".join(f"{prior:g}" for prior in motif["priors"]),
                "found" if motif["is_found"] else "no evidence",
                side_name(run, motif["side"]),
                motif["origin"],
                motif["found_in"] or ".",
            )
        )
    return "".join("\t".join(row) + "\n" for row in rows)


def side_name(run: Record, side: str) -> str:
    """With `--between A B`, B is taken as the sample and A as its control."""
    names = run["settings"].get("between") or ("control", "sample")
    return str(names[side == "sample"])


def describe_motif(run: Record, motif: Record) -> str:
    if not motif["is_found"]:
        return f"{motif['motif']}: no evidence of a modification at its {motif['sites']:,} sites"
    where = f" of {motif['found_in']}" * bool(motif["found_in"])
    if run["settings"].get("between"):
        where += f", in {side_name(run, motif['side'])}"
    elif motif["side"] == "control":
        where += ", in the control and not in the sample"
    names = motif["modifications"]
    if names == [UNKNOWN]:
        identity = "unknown, as no table fits well"
    elif names[1:]:
        identity = f"{', '.join(names[:-1])} or {names[-1]}, which the data cannot separate"
    else:
        identity = f"{names[0]} fits best"
    if motif["other_bases"]:
        identity += f"; the modified base may also be that of {' or '.join(motif['other_bases'])}"
    extent = f"{motif['fraction']:.0%} modified at {motif['sites']:,} sites{where}"
    return f"{motif['motif']} is {extent}: {identity}"


def headline(run: Record) -> str:
    if between := run["settings"].get("between"):
        tested = f"between {between[0]} and {between[1]}"
    else:
        tested = "against the control" if "control" in run else "against the table"
    variants = f", and {_some(run['variants'], 'variant')}" if run["variants"] else ""
    return (
        f"Tested {run['positions']['tested']:,} positions {tested}: "
        f"{_some(run['peaks'], 'peak')}{variants}; {_some(len(_wanted_motifs(run)), 'motif')}"
    )


def caveats(run: Record) -> Iterator[str]:
    covered, tested = run["positions"]["covered"], run["positions"]["tested"]
    control = side_name(run, "control") if run["settings"].get("between") else "the control"
    if "control" in run and tested < 0.9 * covered:
        yield f"{covered - tested:,} more positions were not tested: {control} has no read there"
    if run["peaks"] and "control" not in run:
        yield "Without a control, a peak may be an error of the table"
    if run["settings"].get("between"):
        if count := run["control_peaks"]:
            yield f"At {_some(count, 'peak')}, the modified side is {control}; see {File.PEAKS}"
        elif run["peaks"]:
            yield f"Wherever the modified side is clear, it is {side_name(run, 'sample')}"
    elif run["control_peaks"] or any(
        motif["side"] == "control" and motif["is_found"] for motif in run["motifs"]
    ):
        peaks = f", at {_some(run['control_peaks'], 'peak')} in {File.PEAKS}"
        where = peaks * bool(run["control_peaks"])
        yield f"The control looks modified where the sample is not{where}; were the two exchanged?"
    if run["variants"] >= max(10, tested / 20_000) and "control" not in run:
        yield (
            "So many variants mean that the reference differs from the sample, and they can hide "
            "modifications; polish it with these reads, and scan again"
        )
    if not run["positions"]["are_all_written"]:
        yield f"{File.POSITIONS} has only the positions that stand out; --all-positions gives all"


def next_commands(run: Record, folder: Path | None) -> Iterator[str]:
    """Commands for `call` that together cover every motif, and the peaks outside the motifs."""
    start = ["modcall", "call", *_input_options(run)]
    specs = {re.split("[:=]", spec)[0].strip(): spec for spec in run["settings"]["mods"]}
    # `call` lets all the modifications of a base compete, so a command has one for each base.
    commands = list[dict[str, tuple[str, list[str]]]]()
    for motif in _wanted_motifs(run):
        base, name = parse_motif(motif["motif"]).base, next(iter(motif["ranking"]))
        own = next((one for one in commands if one.get(base, (name,))[0] == name), None)
        if own is None:
            commands.append(own := {})
        own.setdefault(base, (name, []))[1].append(motif["motif"])
    for command in commands:
        mods = [word for name, _ in command.values() for word in ("--mod", specs.get(name, name))]
        motifs = [word for _, own in command.values() for text in own for word in ("--motif", text)]
        yield shlex.join([*start, *mods, *motifs])

    priors = known_modifications(
        run["settings"]["mods"], get_chemistry(run["table"]["chemistry"]).molecule
    )
    likeliest = sorted(priors, key=lambda mod: (mod.name in specs, priors[mod]), reverse=True)
    bases = [base for base, count in run["peaks_outside_motifs"].items() if count]
    names = [next(mod.name for mod in likeliest if mod.parent == base) for base in bases]
    if names:
        mods = [word for name in names for word in ("--mod", specs.get(name, name))]
        yield shlex.join([*start, *mods, "--sites", str((folder or Path()) / File.BED)])


def guesses(run: Record) -> str:
    """A sentence on any modification in the commands that the data did not choose."""
    is_unknown = any(motif["modifications"] == [UNKNOWN] for motif in _wanted_motifs(run))
    subjects = ["an unknown motif"] * is_unknown + ["--sites"] * any(
        run["peaks_outside_motifs"].values()
    )
    return f"For {' and '.join(subjects)}, --mod is only a guess; put your own" if subjects else ""


def describe_results(run: Record, folder: Path) -> list[str]:
    lines = [headline(run), *(f"  {caveat}" for caveat in caveats(run))]
    lines += [f"  {describe_motif(run, motif)}" for motif in run["motifs"]]
    if commands := [*next_commands(run, folder)]:
        lines += ["Next:", *(f"  {command}" for command in commands), *filter(None, [guesses(run)])]
    return lines


def _wanted_motifs(run: Record) -> list[Record]:
    """Those that were found, but not in a plain control."""
    sides = ("sample", "control") if run["settings"].get("between") else ("sample",)
    return [motif for motif in run["motifs"] if motif["is_found"] and motif["side"] in sides]


def _some(count: int, noun: str) -> str:
    return f"{count or 'no'} {noun}" if count < 2 else f"{count:,} {noun}s"


def _input_options(run: Record) -> list[str]:
    inputs, words = run["inputs"], list[str]()
    if sheet := run.get("sample_sheet"):
        words, inputs = ["--sample-sheet", sheet], {**inputs, "reads": (), "bam": (), "fastq": ()}
    for prefix, own in (("--", inputs), ("--control-", inputs["control"] or {})):
        for name in ("reads", "bam", "fastq", "read_list", *(["reference"] * (prefix == "--"))):
            for path in several(own.get(name)):
                words += [prefix + name.replace("_", "-"), path]
    for region in run["regions"]:
        words += ["--region", region]
    return words + run["settings"]["options"]
