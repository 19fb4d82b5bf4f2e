"""`modcall select-reads`."""

import logging
from pathlib import Path
from typing import Annotated

import typer

from modcall.cli import options

log = logging.getLogger(__name__)


def command(
    bam: Annotated[
        list[Path],
        typer.Option(metavar="PATH", help="BAM, SAM or CRAM, or a folder of them. Repeatable."),
    ],
    sites: Annotated[Path, typer.Option(metavar="BED", help="A truth BED, as from select-sites.")],
    reference: Annotated[
        Path, typer.Option(metavar="FASTA", help="The reference of the reads and sites.")
    ],
    depth: Annotated[
        int, typer.Option(min=1, max=10**6, help="How often each k-mer should be seen.")
    ] = 5,
    chemistry: options.ChemistryName = None,
    mod: Annotated[str, typer.Option(metavar="NAME", help="The sites' modification.")] = "5mC",
    min_mapq: options.MinMapq = None,
    seed: options.Seed = 0,
    output: Annotated[Path | None, options.output("FILE", "[default: selected-reads.txt]")] = None,
    force: options.Force = False,
    quiet: options.Quiet = False,
) -> None:
    """Choose few reads that cover the k-mers of labelled sites, for `call --read-list`.

    \b
    Examples:
      modcall select-reads --bam reads.bam --sites sites.bed --reference ref.fa -o reads.txt
      modcall select-reads --bam reads.bam --sites sites.bed --reference ref.fa --depth 20
    """
    from modcall.chemistry.modifications import get_modification
    from modcall.chemistry.pores import get_chemistry
    from modcall.files import check_output, find_files, free_name, open_output
    from modcall.reads.basecalls import ALIGNMENT_ENDINGS
    from modcall.reads.reference import Reference
    from modcall.selection.reads import select_reads

    pore = get_chemistry(chemistry)
    modification = get_modification(mod, pore.molecule)
    output = output or free_name(Path("selected-reads.txt"))
    bam = list(dict.fromkeys(find_files(bam, ALIGNMENT_ENDINGS)))
    check_output(output, force=force, inputs=[*bam, sites, reference])
    with Reference(reference) as genome:
        selection = select_reads(
            bam,
            sites,
            genome,
            modification=modification,
            k=pore.k,
            depth=depth,
            min_mapq=min_mapq,
            seed=seed,
        )
    with open_output(output) as file:
        file.writelines(f"{read_id}\n".encode() for read_id in selection.read_ids)
    log.info("Wrote %s", output)
    print(f"{len(selection.read_ids):,} of the {selection.candidates:,} reads that span a site")
    classes = {modification.parent: selection.canonical, modification.name: selection.modified}
    for label, coverage in classes.items():
        print(
            f"{label} {pore.k}-mers: {coverage.covered:,} covered of {coverage.at_sites:,} at the "
            f"sites ({coverage.possible:,} possible), mean depth {coverage.mean_depth:.2f}"
        )
