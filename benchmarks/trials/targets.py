"""What the statistics and the learning should achieve, line by line."""

from math import inf
from typing import NamedTuple

from . import cases
from . import pooling as pooled
from .designs import Trial

PREVALENCES = {
    "under 1%": 0.01,
    "1 to 5%": 0.05,
    "5 to 25%": 0.25,
    "25 to 75%": 0.75,
    "over 75%": inf,
}


class Line(NamedTuple):
    title: str
    trials: int
    value: float | None
    """None if no trial bears on it."""
    low: float = -inf
    high: float = inf

    @property
    def is_met(self):
        return self.value is not None and self.low <= self.value <= self.high


def prevalence(row):
    """The name of the range that holds the trial's share of modified sites."""
    if not row.get("modified_sites"):
        return "none"
    return next(n for n, end in PREVALENCES.items() if row["modified_sites"] < end * row["sites"])


def judge(rows):
    """A `Line` for each target."""
    failed = [row["outcome"] != "done" and not _may_refuse(row) for row in rows]
    lines = [Line("Trials that crashed or were refused", len(rows), pooled.mean(failed), high=0)]
    rows = pooled.scored(rows)
    for part in (_findings, _intervals, _reads, _real_sets, _learning):
        lines += part(rows)
    return lines


def _may_refuse(row):
    """Refusing is a right answer if it is the control that is modified."""
    has_wrong_control = row["control"] == "swapped" or (
        row["kind"] == "real-absent" and row["control"]
    )
    return row["outcome"] == "refused" and bool(has_wrong_control)


def _line(title, rows, figure, *arguments, **limits):
    return Line(title, len(rows), figure(rows, *arguments), **limits)


def _of_kind(rows, kind):
    return [row for row in rows if row["kind"] == kind]


def _of_case(rows, *designs):
    texts = [Trial("", 0, design).describe() for design in designs]
    return [row for row in rows if row["design"] in texts]


def _mean_of(rows, name):
    return pooled.mean(row[name] for row in rows)


def _findings(rows):
    absent = list(filter(pooled.is_absent, rows))
    yield _line("Absent, but found or given a table", absent, pooled.false_findings, high=0.01)
    by_site = list(filter(pooled.has_site_truth, rows))
    for name in ("none", *PREVALENCES):
        own = [row for row in by_site if prevalence(row) == name]
        title = f"False discovery rate of sites, prevalence {name}"
        yield _line(title, own, pooled.false_discovery_rate, high=0.05)
    for name in PREVALENCES:
        own = [row for row in by_site if prevalence(row) == name]
        title = f"Sites found against the oracle, prevalence {name}"
        yield _line(title, own, pooled.share_of_oracle, low=0.85)


def _intervals(rows):
    """Intervals that start at 0 always hold a truth of 0, so only modified trials count."""
    present = [row for row in rows if row.get("truth")]
    for kind in dict.fromkeys(row["kind"] for row in present):
        own, limits = _of_kind(present, kind), {"low": 0.9, "high": 0.98}
        yield _line(f"Coverage of modified sites, {kind}", own, pooled.site_coverage, **limits)
        # With under 50 trials, even one miss is more than 2% of them.
        limits["high"] = 0.98 if len(own) >= 50 else 1
        yield _line(f"Coverage of samples, {kind}", own, pooled.sample_coverage, **limits)
    deep = [row for row in rows if row.get("deep_intervals") and row.get("effect") == 3]
    title = "Width of intervals, from 100 reads at 3 SD"
    yield _line(title, deep, pooled.mean_ratio, "deep_width", "deep_intervals", high=0.3)
    own = [row for row in rows if row.get("bed_sites")]
    title = "Error of sites.bed at modified sites, from 30 reads"
    yield _line(title, own, pooled.mean_ratio, "bed_error", "bed_rows", high=0.1)
    yield _line(
        "  the share of those sites that has a row", own, pooled.mean_ratio, "bed_rows", "bed_sites"
    )


def _reads(rows):
    known = [row for row in rows if "read_sites" in row]
    yield _line("Calibration error of probability", known, pooled.calibration_error, high=0.03)
    absent = list(filter(pooled.is_absent, rows))
    title = "Mean probability in unmodified samples"
    yield _line(title, absent, pooled.mean_ratio, "plain_probability", "read_sites", high=0.02)
    own = [row for row in rows if row.get("tract_reads") == 0.03]
    yield _line(
        "Tracts found, on 3% of reads", own, pooled.ratio, "tracts_found", "tracts", low=0.9
    )
    title = "Other reads with a false segment"
    yield _line(title, own, pooled.ratio, "false_segments", "plain_reads", high=0.005)
    own = [row for row in rows if row.get("plain_groups")]
    title = "Unmodified motifs and contigs that are found"
    yield _line(title, own, pooled.mean_ratio, "false_groups", "plain_groups", high=0.05)


def _real_sets(rows):
    own = _of_case(rows, cases.ACTB)
    yield _line("ACTB: of 5 known m6A sites, found", own, _mean_of, "true_found", low=4)
    yield _line("ACTB: other sites found", own, _mean_of, "false_found", high=2)
    own = _of_case(rows, *cases.SSSI)
    least = min((row["fraction"] or 0 for row in own), default=None)
    yield Line("M.SssI: the lowest fraction", len(own), least, low=0.98)
    own = _of_case(rows, cases.DCM)
    title = "dcm among all Cs: its read-sites called modified"
    yield _line(title, own, pooled.ratio, "true_calls", "modified_read_sites", low=0.9)
    yield _line("dcm among all Cs: others called modified", own, pooled.false_call_rate, high=0.005)
    own = _of_case(rows, cases.PSEUDOURIDINES)
    title = "23S with its control: of 7 pseudouridines, found"
    yield _line(title, own, _mean_of, "found_of_10_reads", low=6)


def _learning(rows):
    own = _of_kind(rows, "rna-sites")
    yield _line("RNA without a control: sites found", own, pooled.power, low=0.8)
    for kind, most in (("rare-sites", 0.02), ("rare-tracts", 0.02), ("randomer", 0.03)):
        own = _of_kind(rows, kind)
        lost = pooled.mean(row["true_auc"] - row["auc"] for row in own)
        yield Line(f"AUC lost against the true table, {kind}", len(own), lost, high=most)
    curlcakes = [row for row in _of_kind(rows, "real-mixture") if row["mod"] == "m6A"]
    own = [row for row in curlcakes if row["control"]]
    worst = max((abs((row["fraction"] or 0) - row["truth"]) for row in own), default=None)
    yield Line("Curlcake mixtures with a control: largest error", len(own), worst, high=0.1)
    own = [row for row in curlcakes if not row["control"]]
    yield _line("Curlcake mixtures without one: covered", own, pooled.sample_coverage, low=1)
    absent = list(filter(pooled.is_absent, rows))
    yield _line("Absent, but given a table", absent, _mean_of, "has_table", high=0.01)
