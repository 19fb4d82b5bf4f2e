"""`modcall evaluate`."""

import json
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Literal

import typer

from modcall.cli import options
from modcall.errors import UsageError


def command(
    calls: Annotated[
        list[Path],
        typer.Option(
            metavar="DIR|FILE",
            help="Output of modcall call, signalAlign, nanopolish, f5c, megalodon or modkit "
            "extract, or a modBAM. Repeat with --truth to pool samples.",
        ),
    ],
    truth: Annotated[
        list[Path],
        typer.Option(
            metavar="FILE",
            help="A BED with labels in column 4, bisulfite levels, per-read labels, or another "
            "caller's per-read calls.",
        ),
    ],
    read_truth: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="Per-read truth that must agree with --truth."),
    ] = None,
    threshold: options.Threshold = 0.7,
    score: Annotated[
        Literal["llr", "probability"],
        typer.Option(
            help="Where calls have both: the evidence alone, under a flat prior, or the "
            "probability as written, with its prior."
        ),
    ] = "llr",
    mod: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Score only this modification. Repeatable."),
    ] = None,
    shared_with: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="DIR|FILE", help="Score only read-sites that these calls have too. Repeatable."
        ),
    ] = None,
    isolated: Annotated[
        str | None,
        typer.Option(
            metavar="MOTIF",
            help="Score only sites with no other site of this motif within 10 bases.",
        ),
    ] = None,
    reference: Annotated[
        Path | None,
        typer.Option(
            metavar="FASTA",
            help="For --isolated, --kmers, a CRAM, and truth that combines strands.",
        ),
    ] = None,
    region: Annotated[
        list[str] | None,
        typer.Option(metavar="REGION|BED", help="Score only here: CONTIG[:START-END]. Repeatable."),
    ] = None,
    exclude_region: Annotated[
        list[str] | None, typer.Option(metavar="REGION|BED", help="Do not score here. Repeatable.")
    ] = None,
    min_coverage: options.MinCoverage = 10,
    modified_percent: options.ModifiedPercent = 95,
    canonical_percent: options.CanonicalPercent = 1,
    truth_threshold: Annotated[
        float, typer.Option(min=0.5, max=1, help="The threshold of calls that are given as truth.")
    ] = 0.8,
    min_reads: Annotated[
        int, typer.Option(min=1, help="Confident calls that a site needs for the correlation.")
    ] = 5,
    details: Annotated[
        bool, typer.Option("--details", help="Also print the threshold sweep and calibration.")
    ] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print everything as JSON.")] = False,
    kmers: Annotated[
        Path | None,
        typer.Option(metavar="TSV", help="Write results for each k-mer; --chemistry sets k."),
    ] = None,
    chemistry: options.ChemistryName = None,
    seed: options.Seed = 0,
    force: options.Force = False,
    quiet: options.Quiet = False,
) -> None:
    """Score per-read calls against truth.

    \b
    Examples:
      modcall evaluate --calls calls --truth example_data/truth.tsv
      modcall evaluate --calls treated --truth treated.bed --calls control --truth control.bed
      modcall evaluate --calls calls --truth bisulfite.bed.gz --read-truth megalodon.txt --json
      modcall evaluate --calls calls --truth truth.bed --shared-with nanopolish.tsv \\
          --isolated CG --reference ref.fa
    """
    from modcall.calling.folder import NAMES
    from modcall.chemistry.pores import get_chemistry
    from modcall.evaluation.filters import Filters
    from modcall.evaluation.scoring import Pair, label_calls, summarise, write_kmer_results
    from modcall.evaluation.text import format_summary
    from modcall.files import check_output
    from modcall.formats.levels import Confidence
    from modcall.reads.reference import Reference

    given = {"--truth": truth, **({"--read-truth": read_truth} if read_truth else {})}
    for option, files in given.items():
        if len(files) != len(calls):
            raise UsageError(f"give one {option} for each --calls: {len(files)} for {len(calls)}")
    k = get_chemistry(chemistry).k
    if kmers:
        if not reference:
            raise UsageError("--kmers needs --reference")
        inputs = [*calls, *truth, *(read_truth or []), *(shared_with or []), reference]
        inputs += [folder / name for folder in inputs for name in NAMES]
        check_output(kmers, force=force, inputs=inputs)
    with Reference(reference) if reference else nullcontext() as genome:
        filters = Filters(
            mods=[spec.partition("=")[0] for spec in mod or []],
            shared_with=shared_with or (),
            isolated=isolated,
            reference=genome,
            regions=region or (),
            excluded_regions=exclude_region or (),
        )
        samples = label_calls(
            [Pair(*paths) for paths in zip(calls, *given.values(), strict=True)],
            filters,
            Confidence(min_coverage, modified_percent, canonical_percent),
            truth_threshold,
            score,
        )
        summary = summarise(samples, threshold=threshold, min_reads=min_reads, seed=seed)
        if kmers and genome:
            write_kmer_results(samples, genome, k, threshold, kmers)
    print(json.dumps(summary, indent=2) if as_json else format_summary(summary, details=details))
