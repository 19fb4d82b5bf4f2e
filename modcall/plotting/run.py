"""`modcall plot --site`: a figure of the currents at one site, and of one read's trace."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from modcall.engines.native import NativeEngine
from modcall.errors import ModcallError, ReadSkipped
from modcall.files import check_figure_name, check_output, save_figure
from modcall.plotting import STATE_COLOURS, STYLE
from modcall.plotting.currents import (
    CANONICAL,
    Observation,
    Site,
    SiteCurrents,
    gather,
    observe,
    of_one_read,
    typical_read,
)
from modcall.predict import table_for_calling
from modcall.predict.rivals import with_rivals
from modcall.reads.inputs import PathName, several
from modcall.reads.readset import ReadSet
from modcall.reads.samples import Samples, draw_reads
from modcall.reads.targets import Targets
from modcall.tables.table import KmerTable

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SitePlot:
    figure: Figure
    currents: SiteCurrents
    traced: Observation
    """The read whose trace is drawn."""


def plot(
    *,
    site: str,
    reads: PathName | Sequence[PathName],
    mods: str | Sequence[str] = (),
    model: PathName | KmerTable | None = None,
    de_novo: bool = False,
    read: str | None = None,
    max_reads: int = 500,
    seed: int = 0,
    output: PathName | None = None,
    force: bool = False,
    **inputs: Any,
) -> SitePlot:
    """Do what `modcall plot --site` does; without `output`, write nothing.

    `site` is `CONTIG:POSITION[:STRAND]`, 1-based. The inputs, and those of a control, are named as
    for `call`.
    """
    where = Site.parse(site)
    given = Samples(reads=reads, regions=where.region, **inputs)
    if output is not None:
        check_figure_name(Path(output))
        check_output(Path(output), force=force, inputs=given.paths)

    with given.open() as (sample, control):
        assert sample
        table = table_for_calling(sample.chemistry, several(mods), model, de_novo)
        asked = table.modifications
        where = where.settled(sample, asked, bool(mods or model is not None))
        table, rivals = with_rivals(table)
        engine, targets = NativeEngine(table), where.targets(asked, rivals)
        traced = _observe_named(sample, engine, where, targets, read) if read else None
        samples = {
            name: _observe_sample(read_set, engine, where, targets, max_reads, seed)
            for name, read_set in (("sample", sample), ("control", control))
            if read_set
        }

    currents = gather(where, table, samples)
    traced = traced or samples["sample"][typical_read(currents)]
    figure = draw(currents, traced, table)
    if output is not None:
        save_figure(figure, Path(output), dpi=130)
        log.info("Wrote %s", output)
    return SitePlot(figure, currents, traced)


def _observe_sample(
    reads: ReadSet, engine: NativeEngine, site: Site, targets: Targets, most_reads: int, seed: int
) -> list[Observation]:
    try:
        drawn = draw_reads(reads, targets, most_reads, seed)
    except ModcallError as error:
        raise ModcallError(f"at {site}, {error}") from error
    observations, skipped = [], Counter[str]()
    for read, candidates in drawn:
        try:
            observations.append(observe(engine, read, candidates))
        except ReadSkipped as reason:
            skipped[str(reason)] += 1
    source = reads.inputs.name
    why = "".join(f"; {count} left out: {reason}" for reason, count in skipped.most_common())
    if not observations:
        raise ModcallError(f"no read of {source} can be drawn at {site}{why}; choose another site")
    log.info("%s: %d reads at %s%s", source, len(observations), site, why)
    return observations


def _observe_named(
    reads: ReadSet, engine: NativeEngine, site: Site, targets: Targets, read_id: str
) -> Observation:
    for entry in reads.entries(targets):
        if entry.locus.read_id.lower() == read_id.lower():
            try:
                return observe(engine, *reads.load(entry, targets)[1:])
            except ReadSkipped as reason:
                raise ModcallError(
                    f"read {read_id} cannot be drawn at {site}: {reason}; "
                    "choose another, or leave out --read"
                ) from None
    raise ModcallError(
        f"no read named {read_id} is aligned over {site}; choose a read from the calls at that site"
    )


# Okabe and Ito's palette, which colour-blind readers can tell apart.
_SAMPLE_COLOURS = {"sample": "#E69F00", "control": "#56B4E9"}
_SHADE = "0.94"


def draw(currents: SiteCurrents, traced: Observation, table: KmerTable) -> Figure:
    site = currents.site
    with rc_context(STYLE):
        figure = Figure(figsize=(max(11, 1.5 * table.k), 9.5), layout="constrained")
        figure.suptitle(
            f"{site.contig}:{site.position + 1:,}, {site.strand} strand "
            f"(1-based; {site.position} in calls and BED), {table.chemistry.name}",
            fontsize=12,
        )
        rows = figure.add_gridspec(3, 1)
        panels = list(rows[0].subgridspec(1, table.k).subplots(squeeze=False)[0])
        _draw_distributions(panels, currents)
        _draw_shifts(figure.add_subplot(rows[1]), currents)
        _draw_trace(figure.add_subplot(rows[2]), of_one_read(site, table, traced), traced, table)
        figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=5)
    return figure


def _draw_distributions(panels: Sequence[Axes], currents: SiteCurrents) -> None:
    """Draw a histogram for each k-mer that holds the site. Outliers go into the outermost bins."""
    for axes, kmer in zip(panels, np.flatnonzero(currents.holds_site), strict=True):
        axes.set_title(currents.kmers[kmer], family="monospace")
        axes.set(yticks=[], xlabel="Current (pA)")
        axes.spines["left"].set_visible(False)
        seen = {name: currents.seen(name)[kmer] for name in currents.observed}
        states = {name: (x.level[kmer], x.spread[kmer]) for name, x in currents.expected.items()}
        ends = [
            level + side * 3.5 * spread for level, spread in states.values() for side in (-1, 1)
        ]
        ends += [end for x in seen.values() if len(x) for end in np.quantile(x, [0.03, 0.97])]
        low, high = np.nan_to_num((min(ends), max(ends)))
        bins = np.clip(2 * np.sqrt(max(map(len, seen.values()))), 10, 30).astype(int)
        for name, values in seen.items():
            heights, edges = np.histogram(values.clip(low, high), bins, (low, high))
            axes.stairs(
                heights / max(len(values), 1) / np.diff(edges),
                edges,
                fill=True,
                alpha=0.55,
                color=_SAMPLE_COLOURS[name],
                label=f"{name}, {len(currents.observed[name]):,} reads",
            )
        grid = np.linspace(low, high, 200)
        for (name, (level, spread)), colour in zip(states.items(), STATE_COLOURS, strict=False):
            density = np.exp(-(((grid - level) / spread) ** 2) / 2) / (spread * np.sqrt(2 * np.pi))
            axes.plot(grid, density, color=colour, lw=1.3, label=f"table, {name}")


def _draw_shifts(axes: Axes, currents: SiteCurrents) -> None:
    canonical, x = currents.expected[CANONICAL].level, np.arange(len(currents.kmers))
    over = x[currents.holds_site]
    axes.axvspan(over[0] - 0.5, over[-1] + 0.5, color=_SHADE, lw=0)
    for (name, levels), colour in zip(currents.expected.items(), STATE_COLOURS, strict=False):
        shift = levels.level - canonical
        axes.plot(x, shift, color=colour, lw=1.3)
        if name != CANONICAL:
            sd = levels.uncertainty * currents.holds_site
            axes.fill_between(x, shift - sd, shift + sd, color=colour, alpha=0.13, lw=0)
    for number, name in enumerate(currents.observed):
        low, median, high = (currents.quantile(name, q) - canonical for q in (0.25, 0.5, 0.75))
        beside = x + 0.2 * (number - (len(currents.observed) - 1) / 2)
        axes.vlines(beside, low, high, color=_SAMPLE_COLOURS[name], lw=2.5)
        axes.plot(beside, median, "o", color=_SAMPLE_COLOURS[name], mec="0.2", mew=0.6)
    labels = [
        f"{kmer}\n{position + 1}" if position >= 0 else kmer
        for kmer, position in zip(currents.kmers, currents.positions, strict=True)
    ]
    axes.set_xticks(x, labels, family="monospace", fontsize=6.5 if len(x) > 14 else 8)
    axes.set(xlim=(-0.5, len(x) - 0.5), ylabel="Current less canonical level (pA)")
    axes.set_xlabel("K-mer, 5' to 3', and the 1-based position of the base that matters most")
    axes.set_title("Medians and quartiles; a band is the table's uncertainty (1 SD)", loc="left")


def _draw_trace(axes: Axes, own: SiteCurrents, observation: Observation, table: KmerTable) -> None:
    centre = table.chemistry.centre
    shown = [kmer for kmer, times in enumerate(observation.times) if len(times)]
    shown.sort(key=lambda kmer: observation.times[kmer][0])
    times = np.concatenate([observation.times[kmer] for kmer in shown])
    samples = np.concatenate([observation.samples[kmer] for kmer in shown])
    edges = np.array([*(observation.times[kmer][0] for kmer in shown), times[-1]])
    over = np.flatnonzero(own.holds_site[shown])
    axes.axvspan(edges[over[0]], edges[over[-1] + 1], color=_SHADE, lw=0)
    axes.vlines(edges, 0, 1, transform=axes.get_xaxis_transform(), color="0.8", lw=0.5)
    axes.plot(times, samples, color=_SAMPLE_COLOURS["sample"], lw=0.7)
    for (name, levels), colour in zip(own.expected.items(), STATE_COLOURS, strict=False):
        level = np.where(own.holds_site | (name == CANONICAL), levels.level, np.nan)
        axes.hlines(level[shown], edges[:-1], edges[1:], color=colour, lw=1.8, zorder=3)
    letters = axes.secondary_xaxis("top")
    names = [own.kmers[kmer].replace("[", "").replace("]", "")[centre] for kmer in shown]
    letters.set_xticks((edges[:-1] + edges[1:]) / 2, names, family="monospace")
    letters.tick_params(length=0)
    for kmer, label in zip(shown, letters.get_xticklabels(), strict=True):
        if own.positions[kmer] == own.site.position:
            label.set(color=STATE_COLOURS[1], weight="bold", size=12)
    direction = "3' to 5'" if table.chemistry.molecule == "rna" else "5' to 3'"
    axes.set(xlabel=f"Time (ms); the strand passes {direction}", ylabel="Current (pA)")
    axes.margins(x=0)
    axes.set_title(f"Read {observation.read_id}: {_verdict(own, observation, table)}", loc="left")


def _verdict(own: SiteCurrents, observation: Observation, table: KmerTable) -> str:
    said = [
        f"P({modification.name}) = {probability:.2f}"
        for modification, probability in zip(
            table.modifications, observation.posterior, strict=True
        )
        if modification.name in own.expected and not np.isnan(probability)
    ]
    return f"{', '.join(said)} under a flat prior" if said else "no call"
