"""Drawing what was learned."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.special import expit, logit

from modcall.chemistry.modifications import Modification
from modcall.files import save_figure
from modcall.learning.study import LearningResult
from modcall.learning.updating import Observations
from modcall.learning.verdict import Finding
from modcall.predict import KmerEvidence
from modcall.predict.shifts import shifts_at
from modcall.tables.combining import only
from modcall.tables.table import KmerTable


def draw(start: KmerTable, result: LearningResult, path: Path) -> None:
    """A row for each modification: its two populations, and its shifts before and after."""
    rows = max(len(result.learned), 1)
    figure = Figure(figsize=(13 if result.learned else 5, 4.2 * rows), layout="constrained")
    if not result.learned and result.control:
        _draw_control(figure.subplots(), start, result.control.observed)
    else:
        grid = figure.subplots(rows, 3, squeeze=False, width_ratios=[3, 2, 2])
        for number, (mod, (left, middle, right)) in enumerate(
            zip(start.modifications, grid, strict=True)
        ):
            learned = result.learned[mod.name]
            _draw_populations(left, mod, result.findings[mod.name])
            _draw_shifts(middle, only(start, [number]), learned.seen, "Before learning")
            _draw_shifts(right, learned.table, learned.seen, "After, on the same reads")
    save_figure(figure, path, dpi=110)


def _draw_populations(axes: Axes, mod: Modification, finding: Finding) -> None:
    llr = finding.llr
    assert llr is not None
    chance = expit(llr + logit(np.clip(finding.share, 1e-3, 1 - 1e-3)))
    axes.hist(
        [llr, llr],
        bins=int(np.clip(len(llr) ** 0.5, 12, 60)),
        weights=[chance, 1 - chance],
        stacked=True,
        color=["tab:orange", "tab:blue"],
        label=[f"{mod.name}: {finding.share:.0%}", f"unmodified: {1 - finding.share:.0%}"],
    )
    low, high = finding.interval
    title = f"{mod.name} at {finding.share:.1%} of {len(llr):,} read-sites"
    axes.set_title(f"{title}\n(95% interval {low:.1%} to {high:.1%})", parse_math=False)
    axes.axvline(0, color="0.2", lw=0.6)
    axes.set_xlabel(
        "Evidence for the modification (log-likelihood ratio)\nby a table from other reads"
    )
    axes.set_ylabel("Read-sites")
    axes.legend(title="Estimated to be", loc="upper center", framealpha=1)


def _draw_shifts(axes: Axes, table: KmerTable, seen: Observations, title: str) -> None:
    best = np.argsort(-seen.count)[: max((seen.count >= 1).sum(), table.k)]
    expected, observed = shifts_at(table, seen.kmers[best]), seen.shift[best]
    sizes = np.clip(np.sqrt(seen.count[best]), 1, 8) * (2 if len(best) > 100 else 8)
    axes.scatter(expected, observed, sizes, "tab:orange", lw=0, alpha=0.6)
    axes.axline((0, 0), slope=1, color="0.2", lw=0.6)
    both = np.array([observed, expected])
    limits = 1.1 * both.min(initial=-1), 1.1 * both.max(initial=1)
    axes.set(xlim=limits, ylim=limits, title=title)
    axes.set(xlabel="Shift of a k-mer in the table (pA)", ylabel="Shift observed (pA)")


def _draw_control(axes: Axes, start: KmerTable, seen: KmerEvidence) -> None:
    level = start.lookup(seen.kmers).level
    axes.scatter(level, level + seen.deviation, 4, "tab:blue", lw=0)
    axes.axline((level.mean(), level.mean()), slope=1, color="0.2", lw=0.6)
    axes.set(title="Unmodified k-mers", xlabel="Starting table (pA)", ylabel="Control (pA)")
