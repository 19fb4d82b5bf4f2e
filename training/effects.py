"""Predict each measured modification from the others, and fit the bundled effects.

    python training/effects.py DATA YEAST [--write]

DATA is the folder of real data, and YEAST a checkout of
adbailey4/yeast_rrna_modification_detection.
`--write` replaces `modcall/tables/data/effects.json`.
"""

import argparse
import json
import logging
from collections import defaultdict
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from modified_tables import DNA, RNA, all_measured
from scipy.optimize import least_squares

from modcall.chemistry.pores import get_chemistry
from modcall.predict.de_novo import RegressionSettings, predict_effect
from modcall.predict.detectability import DETECTABLE, separations
from modcall.predict.effects import (
    EFFECTS_FILE,
    Effect,
    MeasuredEffect,
    effect_shifts,
    is_same_pore,
)
from modcall.predict.prior import effect_table
from modcall.predict.shifts import shifts_at
from modcall.tables.bundled import canonical_table

CANDIDATES = [
    RegressionSettings(*pair)
    for pair in product((0, 0.5, 1), ((), ("log_p",), ("size",), ("log_p", "size")))
]
PORES = (DNA, get_chemistry("r10.4.1"), RNA)
"""The chemistry whose tables give the effects for each pore."""
MOST_ROWS = 300
"""A source's errors are partly systematic, so it counts for no more rows than this."""
FEW_ROWS = 20
"""A table of a site or two is scored, but chooses no setting."""
BLEND_SD, OFFSET_SD = 0.55, 3.0


def rms(values):
    return float(np.sqrt(np.mean(np.square(values))))


def predicted(rows, effect):
    table = replace(canonical_table(rows.chemistry), modifications=(rows.modification,))
    shifts = effect_shifts(table, rows.modification, effect)
    return shifts_at(replace(table, shifts=shifts), rows.kmers)


def fit_reference(sources):
    """The blend comes first, so that it explains as much as it can."""
    chemistry, k = sources[0].chemistry, sources[0].chemistry.k
    truth = np.hstack([rows.shifts for rows in sources])
    counts = [len(rows.shifts) for rows in sources]
    weights = np.repeat(np.minimum(1, MOST_ROWS / np.array(counts)), counts)

    def errors(blend, offsets):
        effect = Effect(blend - blend.mean(), offsets, chemistry)
        return np.hstack([predicted(rows, effect) for rows in sources]) - truth

    def ridge(function, count, sd):
        scale = np.sqrt(2 * weights / truth.var())
        return least_squares(lambda x: np.append(scale * function(x), x / sd), np.zeros(count)).x

    blend = ridge(lambda x: errors(x, np.zeros(k)), 4, BLEND_SD)
    offsets = ridge(lambda x: errors(blend, x), k, OFFSET_SD)
    bases = np.hstack([(rows.kmers == 4).sum(axis=1) for rows in sources])
    residual = np.sqrt(np.average(errors(blend, offsets) ** 2 / bases, weights=weights))
    effect = Effect(blend - blend.mean(), offsets, chemistry)
    names = tuple(rows.source for rows in sources)
    return MeasuredEffect(sources[0].modification, effect, float(residual), names)


def write(known):
    stored = {
        chemistry.name: [
            {
                "name": one.modification.name,
                "parent": one.modification.parent,
                "smiles": one.modification.smiles,
                "fitted_to": one.sources,
                "blend": one.effect.blend.round(3).tolist(),
                "offsets": one.effect.offsets.round(2).tolist(),
                "residual": round(one.residual, 2),
            }
            for one, _ in pairs
        ]
        for chemistry, pairs in known.items()
    }
    pores = (
        f'"{name}": [\n' + ",\n".join(f"  {json.dumps(entry)}" for entry in entries) + "\n]"
        for name, entries in stored.items()
    )
    EFFECTS_FILE.write_text("{" + ",\n".join(pores) + "}\n")


def left_out(rows, known, settings=None):
    others = [one for one, _ in known if one.modification.smiles != rows.modification.smiles]
    return predict_effect(rows.modification, rows.chemistry, others, settings)


def choose_settings(known):
    """The candidate that best predicts each of these from the rest, relative to no shift."""

    def loss(settings, sources):
        effect = left_out(sources[0], known, settings)
        ratios = [rms(predicted(rows, effect) - rows.shifts) / rms(rows.shifts) for rows in sources]
        return np.mean(np.square(ratios))

    large = [sources for _, sources in known if len(sources[0].shifts) > FEW_ROWS]
    return min(CANDIDATES, key=lambda settings: sum(loss(settings, one) for one in large))


def score(rows, effect):
    table = effect_table(canonical_table(rows.chemistry), rows.modification, effect)
    guess, uncertainty = shifts_at(table, rows.kmers), table.lookup(rows.kmers).uncertainty
    draws = separations(table, 0)
    return {
        "rmse": rms(guess - rows.shifts),
        "r": np.corrcoef(guess, rows.shifts)[0, 1],
        "cover": np.mean(np.abs(guess - rows.shifts) <= 1.645 * uncertainty),
        "error/sd": rms(guess - rows.shifts) / rms(uncertainty),
        "chance": np.mean(draws >= DETECTABLE),
        "low": np.quantile(draws, 0.1),
        "high": np.quantile(draws, 0.9),
        "separation": measured_separation(rows, table),
    }


def measured_separation(rows, table):
    """Of a lone site, from the k-mers that hold one modified base."""
    ratios = (rows.shifts / table.canonical.spread[table.parent_index(rows.kmers)]) ** 2
    is_alone = (rows.kmers == 4).sum(axis=1) == 1
    positions = (rows.kmers == 4).argmax(axis=1)
    return np.sqrt(pd.Series(ratios[is_alone]).groupby(positions[is_alone]).mean().sum())


def report(measured, known):
    lines = []
    for rows in measured:
        ours = next(known[pore] for pore in PORES if is_same_pore(pore, rows.chemistry))
        others = [pair for pair in ours if pair[0].modification.smiles != rows.modification.smiles]
        nested = score(rows, left_out(rows, ours, choose_settings(others)))
        lines.append(
            {"left out": rows.modification.name, "source": rows.source, "k-mers": len(rows.shifts)}
            | {"no shift": rms(rows.shifts)}
            | score(rows, left_out(rows, ours))
            | {f"nested {name}": nested[name] for name in ("rmse", "r")}
        )
    scores = pd.DataFrame(lines)
    print(scores.to_string(index=False, float_format="{:.2f}".format))
    for chemistry in (DNA, RNA):
        print(f"Chosen with every {chemistry.name} table:", choose_settings(known[chemistry]))
    natural = scores[scores["source"] != "xenomorph"]
    for name, rows in (("all", natural), ("large", natural[natural["k-mers"] > FEW_ROWS])):
        means = rows.groupby("left out")[["r", "nested r"]].mean().mean().round(2).to_dict()
        print(f"Mean over the natural modifications and BrdU, {name} tables:", means)
    report_forecast(scores)


def report_forecast(scores):
    is_detectable = scores["separation"] >= DETECTABLE
    within = scores["separation"].between(scores["low"], scores["high"])
    logs = np.log(scores["error/sd"])
    brier, base_rate = rms(scores["chance"] - is_detectable) ** 2, is_detectable.var(ddof=0)
    print(f"Error over stated SD: median {np.exp(logs.median()):.2f}, SD of log {logs.std():.2f}")
    print(f"80% intervals hold {within.sum()} of {len(scores)} separations")
    print(f"{is_detectable.sum()} are detectable; the chances sum to {scores['chance'].sum():.1f}")
    print(f"Brier score {brier:.3f}, against {base_rate:.3f} for the base rate")


def report_carried(measured, known):
    """A modification's own effect, on its tables from another chemistry."""
    for rows in (rows for rows in measured if rows.chemistry not in known):
        for one, _ in (pair for pairs in known.values() for pair in pairs):
            if one.modification.smiles == rows.modification.smiles:
                scores = score(rows, one.effect)
                print(
                    f"{one.modification.name} from {one.effect.chemistry.name} to "
                    f"{rows.chemistry.name}: RMSE {scores['rmse']:.2f} pA against "
                    f"{rms(rows.shifts):.2f} for no shift, r = {scores['r']:.2f}"
                )


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("yeast", type=Path)
    parser.add_argument("--write", action="store_true")
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    measured = all_measured(options.data, options.yeast)
    groups = defaultdict(list)
    for rows in measured:
        groups[rows.chemistry, rows.modification.smiles].append(rows)
    known = {
        chemistry: [(fit_reference(s), s) for s in groups.values() if s[0].chemistry == chemistry]
        for chemistry in PORES
    }
    if options.write:
        write(known)
    report(measured, known)
    report_carried(measured, known)


if __name__ == "__main__":
    main()
