"""What a run finds in whole motifs, contigs and the sample: as a table, as JSON and in words."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from modcall.calling.modelling import Models
from modcall.calling.plan import Plan
from modcall.calling.sites import TOTALS
from modcall.chemistry.bases import BASES
from modcall.formats.rows import Numbers, Words, format_rows
from modcall.model.likelihood import FRACTIONS
from modcall.model.posterior import STATUSES
from modcall.model.totals import CELL, TOTAL, VERDICTS, Fractions, combine, make_cells
from modcall.pipeline.shards import Shard

FOUND, NO_EVIDENCE, CANNOT_TELL = VERDICTS
COLUMNS = ("mod", "motif", "contig", "sites", "read_sites", "fraction", "low", "high", "status")
ALL, LISTED = ".", "listed"
"""In place of a motif or contig: all of them, and the listed sites that match no motif."""


def gather_cells(plan: Plan, models: Models, shards: Sequence[Shard]) -> NDArray[np.void]:
    """Of all bases, with the modifications numbered as in the plan. A competing one that was not
    asked for is kept only if it was found."""
    parts = [np.zeros(0, CELL)]
    for base, model in models.items():
        cells = make_cells(
            model, np.concatenate([shard.array(f"{TOTALS}{base}", TOTAL) for shard in shards])
        )
        cells["mod"] = plan.slots[base, cells["mod"]]
        parts.append(cells)
    cells = np.concatenate(parts)
    return cells[
        (cells["mod"] < len(plan.modifications))
        | np.isin(cells["mod"], cells["mod"][cells["is_found"]])
    ]


def _by(cells: NDArray[np.void], *fields: str) -> tuple[NDArray[np.void], Fractions]:
    """A cell for each distinct value of these fields, and the fraction of all that have it."""
    keys = sum((cells[name] << 20 * n for n, name in enumerate(fields)), start=0 * cells["mod"])
    _, first, sets = np.unique(keys, return_index=True, return_inverse=True)
    return cells[first], combine(cells, sets)


def format_fractions(plan: Plan, cells: NDArray[np.void]) -> bytes:
    """`fractions.tsv`: each modification in all, by motif, by contig, and by both."""
    text, mods = "\t".join(COLUMNS).encode() + b"\n", [*plan.modifications, *plan.rivals]
    for fields in (("mod",), ("motif", "mod"), ("mod", "contig"), ("motif", "mod", "contig")):
        rows, found = _by(cells, *fields)
        text += format_rows(
            len(rows),
            [
                Words([mod.name for mod in mods], rows["mod"]),
                Words([LISTED, *plan.motifs], rows["motif"]) if "motif" in fields else Words([ALL]),
                Words(plan.coordinates.contigs, rows["contig"])
                if "contig" in fields
                else Words([ALL]),
                *(Numbers(found.sites), Numbers(found.reads)),
                *(Numbers.rounded(column, 4) for column in (found.fraction, found.low, found.high)),
                Words(VERDICTS, found.verdict),
            ],
        )
    return text


def _entries(cells: NDArray[np.void], field: str) -> Iterator[tuple[int, dict[str, Any]]]:
    rows, found = _by(cells, field)
    for value, *numbers, verdict in zip(rows[field].tolist(), *found[2:], strict=True):
        fraction, low, high = (None if math.isnan(x) else round(float(x), 4) for x in numbers)
        yield value, {"status": VERDICTS[verdict], "fraction": fraction, "low": low, "high": high}


def judge_sample(
    plan: Plan, models: Models, cells: NDArray[np.void], statuses: Sequence[Sequence[int]]
) -> dict[str, dict[str, Any]]:
    """For each modification, and each competing one that was found."""
    unknown = {"status": CANNOT_TELL, "fraction": None, "low": 0.0, "high": 1.0}
    sample, entries = {}, dict(_entries(cells, "mod"))
    for number, mod in enumerate([*plan.modifications, *plan.rivals]):
        is_rival, own = number >= len(plan.modifications), cells[cells["mod"] == number]
        if is_rival and number not in entries:
            continue
        sample[mod.name] = entry = dict(entries.get(number, unknown))
        entry |= (
            {"is_rival": True}
            if is_rival
            else {"sites": dict(zip(STATUSES, statuses[number], strict=True))}
        )
        entry["motifs"] = {[LISTED, *plan.motifs][n]: found for n, found in _entries(own, "motif")}
        groups = (
            (models[BASES.index(mod.parent)].groups[n].pattern, found)
            for n, found in _entries(own, "group")
        )
        entry["contexts"] = {
            pattern.spelled(mod.parent): found
            for pattern, found in groups
            if pattern and found["status"] == FOUND
        }
    return sample


def describe_nulls(models: Models) -> dict[str, dict[str, Any]]:
    """For `run.json`: by base, what the decoy sites showed."""
    return {
        BASES[base]: {
            "position_error": round(float(model.null.spread), 3),
            "degrees_of_freedom": model.null.freedom,
            "artefacts": round(float(model.null.artefacts @ FRACTIONS), 4),
            "expected_effects": model.null.effects.round(2).tolist(),
        }
        for base, model in models.items()
    }


def describe_results(run: dict[str, Any]) -> list[str]:
    counts, calls = (
        run["read_sites"],
        ", ".join(f"{n:,} {name}" for name, n in run["calls"].items()),
    )
    lines = [f"Called {counts['called']:,} of {counts['total']:,} read-sites: {calls}"]
    control = run.get("control")
    if control and control["looks_modified"]:
        lines.append(
            "The control looks modified, so it was not used. Is it really unmodified, or were the "
            "sample and the control swapped?"
        )
    elif control:
        lines.append(f"The control has reads at {control['sites']:,} of the sample's sites")
    has_control = bool(control and control["sites"] and not control["looks_modified"])
    for name, found in run["sample"].items():
        lines.append(f"{name}: {_describe(found)}{_remark(found, has_control)}")
        motifs = found.get("motifs", {})
        lines += [
            f"  at {motif}: {_describe(own)}" for motif, own in motifs.items() if len(motifs) > 1
        ]
        lines += [
            f"  in the context {context}: {_describe(own)}"
            for context, own in found.get("contexts", {}).items()
        ]
        if sites := [f"{n:,} {status}" for status, n in found.get("sites", {}).items() if n]:
            lines.append(f"  sites: {', '.join(sites)}")
    return lines


def _describe(found: dict[str, Any]) -> str:
    if found["fraction"]:
        return (
            f"{found['fraction']:.1%} of read-sites are modified "
            f"(95% interval {found['low']:.1%} to {found['high']:.1%})"
        )
    if found["status"] == NO_EVIDENCE:
        return f"no evidence of it; at most {found['high']:.1%} of read-sites are modified"
    if found["status"] == CANNOT_TELL:
        return "no evidence of it, but this table cannot tell it from the table's own errors"
    return str(found["status"])


def _remark(found: dict[str, Any], has_control: bool) -> str:
    if "is_rival" in found:
        return "; it was not asked for, but competes at these sites"
    if found["status"] != CANNOT_TELL:
        return ""
    if has_control:
        return ". A table from `modcall learn` on a sample that is known to hold it would help"
    return ". An unmodified control (--control-reads), or a table from `modcall learn`, would help"
