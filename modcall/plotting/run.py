"""`plot --site`: from input files to a figure."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from modcall.engines.native import NativeEngine
from modcall.errors import ModcallError, ReadSkipped
from modcall.figures import check_figure_name, save_figure
from modcall.files import check_output
from modcall.plotting.currents import Currents, gather, typical_read
from modcall.plotting.figure import draw
from modcall.plotting.observations import Observation, observe
from modcall.plotting.site import Site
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
    currents: Currents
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
