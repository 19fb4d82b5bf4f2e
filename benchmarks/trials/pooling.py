"""Figures over many trials' rows. Each is None if no row has what it needs."""

import numpy as np

from .scores import FOUND

_CALIBRATED_FROM = 1000
"""With fewer read-sites, chance alone gives a trial a calibration error near the target."""


def scored(rows):
    return [row for row in rows if row["outcome"] == "done"]


def is_absent(row):
    """Whether the sample has none of the modification, by design or by the luck of the draw."""
    return row.get("truth") == 0 and not row["modified_sites"]


def is_false_finding(row):
    return is_absent(row) and (row["status"] in FOUND or row["has_table"])


def has_site_truth(row):
    """Where whole reads or tracts are modified, so is every site, and none is a false finding."""
    is_mixture = row["is_real"] and row["plain"] and row["modified"]
    return is_absent(row) or not (is_mixture or row.get("pattern", "sites") != "sites")


def mean(values):
    values = [value for value in values if value is not None]
    return float(np.mean(values)) if values else None


def total(rows, name):
    return sum(row.get(name) or 0 for row in rows)


def ratio(rows, part, whole):
    return total(rows, part) / total(rows, whole) if total(rows, whole) else None


def mean_ratio(rows, part, whole):
    """Each trial counts once, so that a few with many sites do not decide the figure."""
    return mean(row[part] / row[whole] for row in rows if row.get(whole))


def false_findings(rows):
    return mean(is_false_finding(row) for row in rows if is_absent(row))


def false_discovery_rate(rows):
    """The mean over trials of the share of `modified` sites that are not; 0 where none is found."""
    return mean(
        row["false_found"] / max(row["false_found"] + row["true_found"], 1)
        for row in rows
        if has_site_truth(row)
    )


def power(rows, found="true_found"):
    return mean_ratio(list(filter(has_site_truth, rows)), found, "modified_sites")


def share_of_oracle(rows):
    return power(rows) / best if (best := power(rows, "oracle_found")) else None


def sample_bias(rows):
    known = [row for row in rows if None not in (row.get("truth"), row["fraction"])]
    return mean(row["fraction"] - row["truth"] for row in known)


def sample_coverage(rows):
    return mean(row.get("is_covered") for row in rows)


def site_coverage(rows):
    return mean_ratio(rows, "modified_covered", "modified_intervals")


def calibration_error(rows):
    """The mean of each trial's own, so that errors of opposite sign in two trials do not cancel."""
    return mean(
        np.abs(row["excess_by_bin"]).sum() / row["read_sites"]
        for row in rows
        if row.get("read_sites", 0) >= _CALIBRATED_FROM
    )


def false_call_rate(rows):
    return mean(
        row["false_calls"] / plain
        for row in rows
        if (plain := row.get("read_sites", 0) - row.get("modified_read_sites", 0))
    )
