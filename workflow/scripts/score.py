"""Score every call set of one panel on the read-sites that all of them have."""

import json
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from folds import fold_of
from script import run

from modcall.evaluation.filters import Filters
from modcall.evaluation.metrics import Classes
from modcall.evaluation.scoring import Pair, label_calls, summarise
from modcall.formats.frames import among, read_site_numbers, site_keys, sorted_unique
from modcall.reads.reference import Reference

ROC_POINTS = 200


def score(plan: str, output: Path) -> None:
    """`plan` is the JSON that rules/scores.smk builds for the panel."""
    panel = json.loads(plan)
    with Reference(Path(panel["reference"])) as reference:
        rows = _rows(
            panel, Filters(mods=[panel["mod"]], isolated=panel["isolated"], reference=reference)
        )
    output.write_text(json.dumps({**panel["about"], "rows": rows}, indent=1))


def _rows(plan: dict[str, Any], filters: Filters) -> list[dict[str, Any]]:
    labelled = [
        [
            _labelled(calls, truth, filters, plan["hold_out"])
            for calls, truth in zip(call_set["calls"], plan["truth"], strict=True)
        ]
        for call_set in plan["call_sets"]
    ]
    shared = [reduce(_also_in, same_sample) for same_sample in zip(*labelled, strict=True)]
    rows = []
    for call_set, samples in zip(plan["call_sets"], labelled, strict=True):
        kept = list(map(_also_in, samples, shared))
        names = {"label": call_set["label"], "kind": call_set["kind"]}
        rows.append({**names, **summarise(kept, threshold=plan["threshold"]), "roc": _roc(kept)})
    return rows


def _also_in(sample: pl.DataFrame, other: pl.DataFrame) -> pl.DataFrame:
    """The rows of a sample whose read-site the other has too."""
    sites = sorted_unique([site_keys(sample), site_keys(other)])
    theirs = np.sort(read_site_numbers(other, sites))
    return sample.filter(among(read_site_numbers(sample, sites), theirs))


def _labelled(calls: list[str], truth: list[str], filters: Filters, hold_out: str) -> pl.DataFrame:
    """`calls` is one path, or a path for each fold that a table was learned from."""
    pairs = [Pair(path, *truth) for path in calls]
    parts = [part.collect() for part in label_calls(pairs, filters)]
    if len(parts) == 1:
        return parts[0]
    return pl.concat(
        part.filter(fold_of(part, hold_out, filters.reference) != learned_on)
        for learned_on, part in enumerate(parts)
    )


def _roc(samples: list[pl.DataFrame]) -> list[list[float]] | None:
    """False and true positive rates, at even steps along the curve. None with one class only."""
    classes = Classes()
    for sample in samples:
        rows = sample.drop_nulls("modified")
        classes.add(rows["probability"].to_numpy(), rows["modified"].to_numpy())
    passed = np.pad(classes.counts[:, ::-1].cumsum(axis=1), ((0, 0), (1, 0)))
    if not passed[:, -1].all():
        return None
    rates = passed / passed[:, -1:]
    steps = rates.sum(axis=0).searchsorted(np.linspace(0, 2, ROC_POINTS))
    return rates[:, np.unique(steps)].round(4).tolist()


if __name__ == "__main__":
    run(score)
