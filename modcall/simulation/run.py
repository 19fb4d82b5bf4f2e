"""`modcall simulate`: a whole run whose modifications are known, synthetic or planted in real
reads."""

import json
import logging
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import asdict, replace
from pathlib import Path

import pysam

import modcall
from modcall.chemistry.pores import Chemistry, get_chemistry
from modcall.errors import ModcallError, UsageError
from modcall.files import staging_folder
from modcall.progress import progress
from modcall.reads.inputs import Inputs, PathName, several
from modcall.reads.readset import ReadSet
from modcall.reads.reference import Reference
from modcall.reads.sites import read_sites
from modcall.simulation.deviations import with_effect
from modcall.simulation.placement import Placement
from modcall.simulation.planting import PlantedReads
from modcall.simulation.results import SimulatedRead, write_reads, write_reference, write_sites
from modcall.simulation.settings import Settings
from modcall.simulation.synthesis import SyntheticReads
from modcall.tables.table import KmerTable
from modcall.tables.writing import write_table

log = logging.getLogger(__name__)

_RECORD = "simulation.json"
_RESULTS = (
    *(_RECORD, "fast5", "pod5", "reads.bam", "reads.bam.bai", "reads.fastq.gz"),
    *("reference.fa", "reference.fa.fai", "sites.bed", "site_fractions.tsv", "tracts.bed"),
    *("true.model", "truth.bed", "truth.tsv"),
)


def simulate(
    table: KmerTable | Callable[[Chemistry], KmerTable],
    output: PathName,
    settings: Settings | None = None,
    *,
    chemistry: str | None = None,
    force: bool = False,
) -> None:
    """Write signal, alignments, basecalls, sites and truth into the folder `output`.

    `table` may be a function that gives the table for a chemistry. That is `chemistry` if given,
    or else the chemistry of the reads in `settings.onto`. The same table and settings give the
    same reads.
    """
    output, settings = Path(output), settings or Settings()
    inputs = _real_inputs(settings, chemistry)
    named = [*several(settings.reference), *several(settings.sites)]
    _check_folder(output, [*map(Path, named), *(inputs.paths if inputs else ())], force)
    with ExitStack() as stack:
        real = stack.enter_context(ReadSet(inputs, threads=1)) if inputs else None
        reference = real.reference if real else None
        if settings.reference and not real:
            reference = stack.enter_context(Reference(Path(settings.reference)))
        if callable(table):
            table = table(real.chemistry if real else get_chemistry(chemistry))
        table = _true_table(table, settings, real)
        placement = _placement(table, settings, reference)
        source: PlantedReads | SyntheticReads = (
            PlantedReads(table, settings, placement, real)
            if real
            else SyntheticReads(table, settings, placement, reference)
        )
        try:
            with staging_folder(output, output) as scratch:
                count = _write_results(scratch, source, placement, table, settings)
                _replace_results(scratch, output)
        except pysam.SamtoolsError as error:
            raise ModcallError(f"cannot write {output}: {error}") from error
    kind = "planted" if real else "simulated"
    log.info("Wrote %d %s %s reads to %s", count, kind, table.chemistry.name, output)


def _real_inputs(settings: Settings, chemistry: str | None) -> Inputs | None:
    if not settings.onto:
        return None
    return Inputs(
        reads=settings.onto,
        reference=settings.reference,
        bam=settings.bam,
        fastq=settings.fastq,
        sites=settings.sites,
        regions=settings.regions,
        read_list=settings.read_list,
        chemistry=chemistry,
        min_mapq=settings.min_mapq,
    ).completed()


def _check_folder(output: Path, inputs: list[Path], force: bool) -> None:
    """Refuse to replace anything but an earlier simulation, and that only with `force`."""
    taken = [output / name for name in _RESULTS if (output / name).exists()]
    if not taken:
        return
    if output / _RECORD not in taken:
        raise UsageError(f"{taken[0]} exists and is not simulated; choose another output")
    results = [path.resolve() for path in taken]
    for path in inputs:
        if any(map(path.resolve().is_relative_to, results)):
            raise UsageError(f"{path} is also an input; choose another output")
    if not force:
        raise UsageError(f"{output} holds a simulation; choose another output or add --force")


def _true_table(table: KmerTable, settings: Settings, real: ReadSet | None) -> KmerTable:
    if not table.modifications:
        raise UsageError("the table has no modification; for plain reads give --share 0")
    if real and real.chemistry != table.chemistry:
        raise ModcallError(
            f"the table is for {table.chemistry.name}, but {real.inputs.name} holds "
            f"{real.chemistry.name} reads; predict one for that chemistry"
        )
    return table if settings.effect is None else with_effect(table, settings.effect)


def _placement(table: KmerTable, settings: Settings, reference: Reference | None) -> Placement:
    listed = None
    if settings.sites and reference:
        parents = "".join(sorted({modification.parent for modification in table.modifications}))
        listed = read_sites([Path(path) for path in several(settings.sites)], reference, parents)
    return Placement(table.modifications, settings, listed)


def _write_results(
    folder: Path,
    source: PlantedReads | SyntheticReads,
    placement: Placement,
    table: KmerTable,
    settings: Settings,
) -> int:
    if isinstance(source, SyntheticReads):
        write_reference(folder / "reference.fa", source.contigs)
    count = write_reads(folder, _with_progress(source), source.header, table, settings)
    write_sites(folder, source.sites(), placement, table, settings)
    if settings.effect is not None:
        write_table(table, folder / "true.model")
    record = {
        "simulated": True,
        "modcall": modcall.__version__,
        "chemistry": table.chemistry.name,
        "modifications": {mod.name: mod.smiles for mod in table.modifications},
        "table": dict(table.provenance),
        "settings": asdict(replace(settings, count=count)) | {"motifs": placement.motifs},
    }
    (folder / _RECORD).write_text(json.dumps(record, indent=2, default=str) + "\n")
    return count


def _with_progress(source: PlantedReads | SyntheticReads) -> Iterator[SimulatedRead]:
    with progress("Simulating", source.count) as advance:
        for read in source.reads():
            yield read
            advance(1)


def _replace_results(scratch: Path, output: Path) -> None:
    """Move the results into the output folder, leaving any other files there.

    `simulation.json` is removed last and written first, so that a folder which is left half done is
    still recognised as a simulation.
    """
    for name in reversed(_RESULTS):
        if (output / name).is_dir():
            shutil.rmtree(output / name)
        (output / name).unlink(missing_ok=True)
    for name in _RESULTS:
        if (scratch / name).exists():
            (scratch / name).replace(output / name)
