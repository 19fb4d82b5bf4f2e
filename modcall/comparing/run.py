"""`compare`: from call folders to a folder of differences."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

import modcall
from modcall.calling import folder as call_folder
from modcall.comparing.folders import Called, contig_lengths, open_sides
from modcall.comparing.piles import Store, store_sample
from modcall.comparing.regions import read_regions
from modcall.comparing.report import describe_comparison, write_report
from modcall.comparing.table import Table
from modcall.comparing.testing import Fit, fit_comparison, test_regions, test_sites
from modcall.errors import ModcallError, UsageError
from modcall.files import compress
from modcall.pipeline.frames import read_frame
from modcall.pipeline.stage import fingerprint, staged_folder
from modcall.pipeline.windows import Coordinates
from modcall.progress import progress
from modcall.reads.inputs import PathName, optional_path, several
from modcall.workers import available_cores

if TYPE_CHECKING:
    import pandas as pd

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
DIFFERENCES = "differences.tsv.gz"
NAMES = (DIFFERENCES, call_folder.REPORT, call_folder.RUN)


@dataclass(frozen=True)
class Comparison:
    folder: Path
    run: dict[str, Any]
    """The content of `run.json`."""

    @cached_property
    def differences(self) -> "pd.DataFrame":
        return read_frame(self.folder / DIFFERENCES)

    def __str__(self) -> str:
        return "\n".join(describe_comparison(self.run))


def compare(
    folders: PathName | Sequence[PathName],
    *,
    between: Sequence[str],
    regions: PathName | None = None,
    threads: int | None = None,
    output: PathName | None = None,
    force: bool = False,
) -> Comparison:
    """Do what `modcall compare` does. `between` names A and then B; a difference is B less A."""
    given, bed, output = (
        [*map(Path, several(folders))],
        optional_path(regions),
        optional_path(output),
    )
    a, b = open_sides(given, between)
    samples, is_b = [*a, *b], np.arange(len(a) + len(b)) >= len(a)
    lengths, plan, threads = contig_lengths(samples), a[0].plan, threads or available_cores()
    coordinates, listed = Coordinates(lengths), read_regions(bed, lengths) if bed else None
    if output and any((output / n).exists() for n in (call_folder.CALLS, call_folder.EXPERIMENT)):
        raise UsageError(f"{output} holds the results of a call; choose another output")
    paths = [sample.folder / name for sample in samples for name in call_folder.NAMES]
    paths += filter(None, [bed])
    job = fingerprint(paths, "compare", len(a))
    with staged_folder(output, "compared", NAMES, force=force, inputs=paths, job=job) as stage:
        shards = []
        with progress("Reading calls", len(samples)) as advance:
            for number, sample in enumerate(samples):
                shards += store_sample(sample, number, coordinates, stage.folder("calls"))
                advance(1)
        store = Store(shards, is_b)
        fits = fit_comparison(samples, store, threads)
        tested = (
            test_regions(store, fits, listed, coordinates, stage, threads)
            if listed
            else test_sites(store, fits, stage, threads)
        )
        mods = {
            base: "+".join(plan.modifications[n].name for n in slots[plan.is_reported[base]])
            for base, slots in enumerate(plan.slots)
        }
        table = Table(tested, mods, coordinates, listed)
        run = _describe(between, a, b, bed, table, fits)
        if not run["differences"]["tested"]:
            raise ModcallError(
                f"no site{f' in the regions of {bed}' * bool(bed)} has reads of both {between[0]} "
                f"and {between[1]}; were they called at the same sites and regions?"
            )
        with stage.result(DIFFERENCES).open("wb") as file:
            file.write(compress("\t".join(table.columns).encode() + b"\n"))
            file.writelines(compress(table.format(rows)) for rows in table.results)
        write_report(stage.result(call_folder.REPORT), run, table, fits)
        call_folder.write_json(stage.result(call_folder.RUN), run)
    comparison = Comparison(stage.output.absolute(), run)
    log.info("%s\nResults are in %s", comparison, stage.output)
    return comparison


def _describe(
    between: Sequence[str],
    a: Sequence[Called],
    b: Sequence[Called],
    bed: Path | None,
    table: Table,
    fits: Mapping[int, Fit],
) -> dict[str, Any]:
    counts = {"tested": 0, "higher": 0, "lower": 0}
    for rows in table.results:
        found = rows["difference"][table.are_discoveries(rows)]
        counts["tested"] += len(rows)
        counts["higher"] += int(np.sum(found > 0))
        counts["lower"] += int(np.sum(found < 0))
    return {
        "command": "compare",
        "format_version": FORMAT_VERSION,
        "versions": {"modcall": modcall.__version__},
        "between": [*map(str, between)],
        "samples": {
            name: [{"name": one.name, "folder": str(one.folder.resolve())} for one in side]
            for name, side in (("a", a), ("b", b))
        },
        "regions": bed and str(bed.resolve()),
        "differences": counts,
        "variation": {
            table.mods[base]: {
                "decoy_sites": fit.decoys,
                "run_error": round(fit.variation.run_spread, 3),
                "condition_error": round(fit.variation.batch, 3),
                "offset": round(fit.variation.offset, 3),
                "dispersion": round(fit.variation.dispersion, 4),
            }
            for base, fit in fits.items()
        },
    }
