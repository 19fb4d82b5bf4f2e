"""Scoring one call folder against the truth. Most scores are counts or sums, so that they pool."""

import json

import numpy as np
import polars as pl
from scipy.special import logsumexp

from .inputs import READ_SITE, SITE, TYPES

FOUND = ("found", "found at some sites")
ALLOWED_FDR = 0.05
BINS = 10
"""Of probability, for calibration."""
LONG_TRACT = 1000
"""Shorter tracts, such as those that a read's end cuts off, need not be found."""

_PLANTED_SLACK, _REAL_SLACK = 0.005, 0.02
"""How far outside an interval a truth may lie. No real sample is modified at quite every site."""
_FRACTIONS = np.linspace(0.1, 1, 10)
_BED_DEPTH, _DEEP = 30, 100


def score(inputs, results, mod, is_real):
    """The scores of the modification `mod`, given a trial's inputs and its call folder."""
    slack = _REAL_SLACK if is_real else _PLANTED_SLACK
    calls = labelled_calls(inputs, results, mod)
    sites = _labelled_sites(inputs, results, mod, calls)
    verdict = json.loads((results / "run.json").read_text())["sample"][mod]
    row = {name: verdict[name] for name in ("status", "fraction", "low", "high")}
    row["has_table"] = (results / "learned.model").exists()
    row["median_depth"] = sites["reads"].median()
    row |= _score_discoveries(sites, calls)
    if not (inputs / "modified.parquet").exists():
        return row
    row["truth"] = truth = calls["is_modified"].mean() or 0.0
    row["is_covered"] = verdict["low"] - slack <= truth <= verdict["high"] + slack
    row |= _score_intervals(sites, slack) | _score_bed(results, sites) | _score_reads(calls)
    return (
        row
        | _score_segments(inputs, results, mod, calls)
        | _score_groups(results, mod, calls, slack)
    )


def _read(path, columns, mod):
    types = {name: TYPES.get(name, kind) for name, kind in columns.items()}
    rows = pl.read_csv(path, separator="\t", infer_schema=False, columns=["mod", *types])
    return rows.filter(mod=mod).select(pl.col(name).cast(kind) for name, kind in types.items())


def labelled_calls(inputs, results, mod):
    """The read-sites that have an `llr`. `is_modified` is null if only the sites are known."""
    columns = dict.fromkeys([*READ_SITE, "call", "motif"], pl.String)
    columns |= dict.fromkeys(["probability", "llr"], pl.Float64)
    calls = _read(results / "calls.tsv.gz", columns, mod).filter(pl.col("llr").is_not_nan())
    if not (inputs / "modified.parquet").exists():
        return calls.with_columns(is_modified=pl.lit(None, pl.Boolean))
    modified = pl.read_parquet(inputs / "modified.parquet").with_columns(is_modified=True)
    return calls.join(modified, READ_SITE, "left").with_columns(
        pl.col("is_modified").fill_null(False)
    )


def _labelled_sites(inputs, results, mod, calls):
    """`truth` is the fraction that a site was given, or else that of its modified reads."""
    columns = dict.fromkeys([*SITE, "status"], pl.String)
    columns |= dict.fromkeys(["reads", "fraction", "low", "high"], pl.Float64)
    sites = _read(results / "sites.tsv.gz", columns, mod).filter(pl.col("reads") > 0)
    if (inputs / "sites.parquet").exists():
        listed = pl.read_parquet(inputs / "sites.parquet")
        unlisted = sites.join(listed, SITE, "anti").with_columns(truth=0.0)
        sites = pl.concat([sites.join(listed, SITE), unlisted])
    else:
        sites = sites.join(calls.group_by(SITE).agg(truth=pl.mean("is_modified")), SITE)
    # An unknown fraction is NaN, which polars orders above every number.
    return sites.drop_nulls("truth").with_columns(is_modified=pl.col("truth") > 0).sort(SITE)


def _score_discoveries(sites, calls):
    found = sites.filter(status="modified")
    true_found, false_found = found["is_modified"].sum(), (~found["is_modified"]).sum()
    deep = sites.filter("is_modified", pl.col("reads") >= 10)
    return {
        "sites": len(sites),
        "modified_sites": sites["is_modified"].sum(),
        "true_found": true_found,
        "false_found": false_found,
        "oracle_found": _oracle(sites, calls, max(ALLOWED_FDR, false_found / max(len(found), 1))),
        "modified_sites_of_10_reads": len(deep),
        "found_of_10_reads": len(deep.filter(status="modified")),
    }


def _oracle(sites, calls, rate):
    """The most true sites that a threshold finds, at a false discovery rate of at most `rate`.

    It may rank sites by their mean `llr`, by the sum, or by the likelihood of a mixture.
    """
    if not sites["is_modified"].any():
        return 0
    rows = calls.join(sites.select(SITE).with_row_index("site"), SITE)
    site, llr, count = rows["site"].to_numpy(), rows["llr"].to_numpy(), len(sites)
    total, ratio = np.bincount(site, llr, count), np.exp(llr.clip(-30, 30))
    mixtures = [np.bincount(site, np.log(1 - f + f * ratio), count) for f in _FRACTIONS]
    best = 0
    for scores in (total, total / np.bincount(site, None, count).clip(1), logsumexp(mixtures, 0)):
        true = sites["is_modified"].to_numpy()[np.argsort(-scores)].cumsum()
        is_allowed = true >= (1 - rate) * np.arange(1, count + 1) - 1e-9
        best = max(best, int(true[is_allowed].max(initial=0)))
    return best


def _score_intervals(sites, slack):
    """An interval from 0 holds an unmodified site's truth for free, so the others count apart."""
    sites = sites.filter(pl.col("status") != "variant").with_columns(
        is_covered=pl.col("truth").is_between(pl.col("low") - slack, pl.col("high") + slack),
        width=pl.col("high") - pl.col("low"),
        error=pl.col("fraction") - pl.col("truth"),
    )
    modified = sites.filter("is_modified")
    deep, errors = modified.filter(pl.col("reads") >= _DEEP), modified["error"].drop_nans()
    return {
        "intervals": len(sites),
        "covered": sites["is_covered"].sum(),
        "modified_intervals": len(modified),
        "modified_covered": modified["is_covered"].sum(),
        "modified_width": modified["width"].sum(),
        "deep_intervals": len(deep),
        "deep_width": deep["width"].sum(),
        "estimates": len(errors),
        "estimate_error": errors.sum(),
    }


def _bed_rows(path, columns):
    """Some columns of a BED file, which may be empty; `columns` has each one's place and type."""
    rows = [line.split() for line in path.read_text().splitlines() if not line.startswith("#")]
    texts = {name: [row[place] for row in rows] for name, (place, _) in columns.items()}
    frame = pl.DataFrame(texts, dict.fromkeys(columns, pl.String))
    return frame.cast({name: kind for name, (_, kind) in columns.items()})


def _score_bed(results, sites):
    deep = sites.filter("is_modified", pl.col("reads") >= _BED_DEPTH)
    if deep.is_empty():
        return {}
    columns = {"contig": (0, pl.String), "position": (1, pl.Int64), "strand": (5, pl.String)}
    bed = _bed_rows(results / "sites.bed", columns | {"percent": (10, pl.Float64)})
    rows = deep.join(bed.unique(SITE, keep="first"), SITE)
    error = (rows["percent"] / 100 - rows["truth"]).abs().sum()
    return {"bed_sites": len(deep), "bed_rows": len(rows), "bed_error": error}


def _score_reads(calls):
    truth, probability = calls["is_modified"].to_numpy(), calls["probability"].to_numpy()
    is_called = (calls["call"] == "modified").to_numpy()
    bins = (probability * BINS).astype(int).clip(0, BINS - 1)
    return {
        "read_sites": len(calls),
        "modified_read_sites": int(truth.sum()),
        "true_calls": int(np.sum(is_called & truth)),
        "false_calls": int(np.sum(is_called & ~truth)),
        "plain_probability": float(probability[~truth].sum()),
        "excess_by_bin": np.bincount(bins, probability - truth, BINS).round(2).tolist(),
        "auc": auc(calls),
    }


def auc(calls):
    """Of `llr`, by the rank sum; None unless there are read-sites of both kinds."""
    modified = calls["is_modified"].sum()
    if not 0 < modified < len(calls):
        return None
    ranks = calls["llr"].rank().filter(calls["is_modified"]).sum()
    return (ranks - modified * (modified + 1) / 2) / modified / (len(calls) - modified)


def _score_segments(inputs, results, mod, calls):
    """A tract is found if segments cover half of it. One on an unmodified read is false."""
    span = {"start": (1, pl.Int64), "end": (2, pl.Int64), "read_id": (3, pl.String)}
    segments = _bed_rows(results / "segments.bed", span | {"mod": (6, pl.String)}).filter(mod=mod)
    reads = calls.group_by("read_id").agg(pl.any("is_modified"))
    plain = reads.filter(~pl.col("is_modified"))
    row = {
        "plain_reads": len(plain),
        "false_segments": len(plain.join(segments, "read_id", "semi")),
    }
    if (inputs / "tracts.bed").exists():
        start, end = pl.col("start"), pl.col("end")
        tracts = _bed_rows(inputs / "tracts.bed", span).filter(end - start >= LONG_TRACT)
        overlap = pl.min_horizontal(end, "end_right") - pl.max_horizontal(start, "start_right")
        covered = tracts.join(segments, "read_id").group_by(*span).agg(bases=overlap.clip(0).sum())
        found = covered.filter(2 * pl.col("bases") >= end - start)
        row |= {"tracts": len(tracts), "tracts_found": len(found)}
    return row


def _score_groups(results, mod, calls, slack):
    """Each motif's and each contig's row of `fractions.tsv`, in releases that write it."""
    if not (results / "fractions.tsv").exists():
        return {}
    columns = dict.fromkeys(["motif", "contig", "status"], pl.String)
    columns |= dict.fromkeys(["low", "high"], pl.Float64)
    everything = [pl.lit(".").alias(name) for name in ("motif", "contig")]
    truths = pl.concat(
        calls.with_columns(pooled).group_by("motif", "contig").agg(truth=pl.mean("is_modified"))
        for pooled in ([], everything[:1], everything[1:])
    ).unique(["motif", "contig"], keep="last")
    groups = _read(results / "fractions.tsv", columns, mod).join(truths, ["motif", "contig"])
    is_covered = pl.col("truth").is_between(pl.col("low") - slack, pl.col("high") + slack)
    plain = groups.filter(truth=0)
    return {
        "groups": len(groups),
        "groups_covered": len(groups.filter(is_covered)),
        "plain_groups": len(plain),
        "false_groups": len(plain.filter(pl.col("status").is_in(FOUND))),
    }
