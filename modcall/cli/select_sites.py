"""`modcall select-sites`."""

import logging
from collections import defaultdict
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

import typer

from modcall.cli import options

log = logging.getLogger(__name__)


def command(
    bisulfite: Annotated[
        list[str],
        typer.Option(
            metavar="[NAME=]FILE",
            help="A replicate: ENCODE or modkit bedMethyl, Bismark, MethylDackel, or a folder of "
            "modcall call. Repeatable. Files with the same NAME make one replicate.",
        ),
    ],
    reference: Annotated[
        Path | None,
        typer.Option(metavar="FASTA", help="Checks the sites; needed for files without strands."),
    ] = None,
    mod: Annotated[str, typer.Option(metavar="NAME", help="What the files measure.")] = "5mC",
    min_coverage: options.MinCoverage = 10,
    modified_percent: options.ModifiedPercent = 95,
    canonical_percent: options.CanonicalPercent = 1,
    mean_gap: Annotated[
        float,
        typer.Option(
            min=1,
            max=1e9,
            help="The mean distance in bases between the unmodified sites that are drawn.",
        ),
    ] = 50,
    min_gap: Annotated[
        int,
        typer.Option(
            min=1, help="The least distance in bases from an unmodified site to any other."
        ),
    ] = 12,
    seed: options.Seed = 0,
    output: Annotated[Path | None, options.output("BED", "[default: selected-sites.bed]")] = None,
    force: options.Force = False,
    quiet: options.Quiet = False,
) -> None:
    """Choose confident sites from bisulfite replicates, as a truth BED.

    \b
    Examples:
      modcall select-sites --bisulfite one.bed.gz --bisulfite two.bed.gz -o sites.bed
      modcall select-sites --reference ref.fa --bisulfite 1=CpG_1.cov --bisulfite 1=CHH_1.cov \\
          --bisulfite 2=CpG_2.cov --bisulfite 2=CHH_2.cov
    """
    from modcall.chemistry.modifications import get_modification
    from modcall.files import check_output, free_name
    from modcall.formats.levels import Confidence, file_of_levels
    from modcall.reads.reference import Reference
    from modcall.selection.sites import select_sites

    replicates = [[*map(file_of_levels, paths)] for paths in _replicates(bisulfite)]
    output = output or free_name(Path("selected-sites.bed"))
    inputs = [path for paths in replicates for path in paths]
    check_output(output, force=force, inputs=[*inputs, reference])
    with Reference(reference) if reference else nullcontext() as genome:
        counts = select_sites(
            replicates,
            output,
            modification=get_modification(mod, "dna"),
            reference=genome,
            confidence=Confidence(min_coverage, modified_percent, canonical_percent),
            mean_gap=mean_gap,
            min_gap=min_gap,
            seed=seed,
        )
    log.info(
        f"Wrote %s: {counts['modified']:,} modified sites, and {counts['canonical']:,} canonical "
        f"sites drawn from {counts['confident']:,}",
        output,
    )
    if not (counts["modified"] and counts["canonical"]):
        log.warning("warning: %s has sites of one class only", output)


def _replicates(specs: list[str]) -> list[list[Path]]:
    groups: dict[str | int, list[Path]] = defaultdict(list)
    for number, spec in enumerate(specs):
        name, _, file = spec.partition("=")
        if file and not Path(spec).exists():
            groups[name].append(Path(file))
        else:
            groups[number].append(Path(spec))
    return list(groups.values())
