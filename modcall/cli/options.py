"""The options that several commands share."""

import logging
from pathlib import Path
from typing import Annotated, Any

import typer


def output(metavar: str, help: str) -> Any:
    """The option `--output`, or `-o`."""
    return typer.Option("--output", "-o", metavar=metavar, help=help)


def _silence(quiet: bool) -> None:
    if quiet:
        logging.getLogger("modcall").setLevel(logging.WARNING)


Quiet = Annotated[
    bool, typer.Option("--quiet", "-q", callback=_silence, help="Print only warnings and errors.")
]
Force = Annotated[bool, typer.Option("--force", help="Replace an earlier result.")]
Seed = Annotated[int, typer.Option(min=0, help="The seed of every random choice.")]
ChemistryName = Annotated[
    str | None,
    typer.Option("--chemistry", metavar="NAME", help="Pore chemistry; see `modcall list`."),
]
Mods = Annotated[
    list[str] | None,
    typer.Option(
        "--mod",
        metavar="NAME[=SMILES]",
        help="A built-in modification, or a name and a nucleotide's structure. "
        "NAME:BASE=SMILES also says which base it stands for. Repeatable. [default: 5mC]",
    ),
]
DeNovo = Annotated[
    bool, typer.Option("--de-novo", help="Use no measurement of the requested modifications.")
]
Threshold = Annotated[
    float,
    typer.Option(
        min=0.5,
        max=1,
        help="The probability, of modified or of unmodified, that makes a call confident.",
    ),
]


MinCoverage = Annotated[
    int, typer.Option(min=1, metavar="N", help="The least number of bisulfite reads at a site.")
]
ModifiedPercent = Annotated[
    float,
    typer.Option(
        min=0,
        max=100,
        metavar="PERCENT",
        help="A site counts as modified if its bisulfite level is at least this.",
    ),
]
CanonicalPercent = Annotated[
    float,
    typer.Option(
        min=0,
        max=100,
        metavar="PERCENT",
        help="A site counts as unmodified if its bisulfite level is at most this.",
    ),
]


_READS = typer.Option(
    "--reads",
    metavar="PATH",
    help="A fast5, pod5, slow5 or blow5 file, or a folder of them at any depth. Repeatable.",
)
Reads = Annotated[list[Path], _READS]
OptionalReads = Annotated[list[Path] | None, _READS]
SampleSheet = Annotated[
    Path | None,
    typer.Option(
        "--sample-sheet",
        metavar="SHEET",
        help="In place of --reads and --bam: a table with the columns sample, condition, reads, "
        "and bam or fastq.",
    ),
]
GroupBy = Annotated[
    str | None,
    typer.Option(
        "--group-by",
        metavar="TAG",
        help="Treat each value of a BAM tag, such as HP, RG or BC, as a sample.",
    ),
]
SitesFile = Annotated[
    list[Path] | None,
    typer.Option(
        "--sites",
        metavar="BED",
        help="The sites to look at. A row without a strand stands for both. Repeatable.",
    ),
]
Motifs = Annotated[
    list[str] | None,
    typer.Option(
        "--motif",
        metavar="MOTIF[:OFFSET]",
        help="Look at every match of this motif, such as CG or CCWGG:1. The offset of the modified "
        "base counts from 0. With --sites, matches are only possible neighbours. Repeatable.",
    ),
]
ReferenceFile = Annotated[
    Path | None,
    typer.Option(
        "--reference", metavar="FASTA", help="The reference. [default: the one beside the reads]"
    ),
]
Bam = Annotated[
    list[Path] | None,
    typer.Option(
        "--bam",
        metavar="PATH",
        help="Alignments as BAM, SAM or CRAM in any order, or a folder of them. "
        "Unaligned files are mapped. Repeatable. [default: the one beside the reads]",
    ),
]
Fastq = Annotated[
    list[Path] | None,
    typer.Option(
        "--fastq",
        metavar="PATH",
        help="Basecalls to map in place of --bam: FASTQ, unaligned BAM, SAM or CRAM, or a folder. "
        "Repeatable.",
    ),
]
Regions = Annotated[
    list[str] | None,
    typer.Option(
        "--region",
        metavar="CONTIG[:START-END]",
        help="Use only this region, counted from 1 as in samtools. Repeatable.",
    ),
]
ReadList = Annotated[
    Path | None,
    typer.Option(
        "--read-list", metavar="FILE", help="Use only the reads whose ids this file lists."
    ),
]
MinMapq = Annotated[
    int | None,
    typer.Option(
        "--min-mapq",
        metavar="N",
        min=0,
        help="Skip alignments of lower mapping quality. [default: 10, but 0 for the primary "
        "alignments of RNA]",
    ),
]
Model = Annotated[
    Path | None,
    typer.Option(
        "--model", metavar="FILE", help="A k-mer table. [default: a bundled or predicted one]"
    ),
]
Threads = Annotated[
    int | None,
    typer.Option(
        "--threads", "-t", metavar="N", min=1, help="Worker processes. [default: all cores]"
    ),
]
Strict = Annotated[bool, typer.Option("--strict", help="Stop at the first damaged signal file.")]
AllowEmpty = Annotated[
    bool,
    typer.Option(
        "--allow-empty",
        help="Succeed even if few or no reads can be used, as in one region of a run to be merged.",
    ),
]
ResultFolder = Annotated[
    Path | None, output("DIR", "[default: calls, or calls-2 if that exists, and so on]")
]


ControlReads = Annotated[
    list[Path] | None,
    typer.Option(
        "--control-reads", metavar="PATH", help="Signal of an unmodified sample. Repeatable."
    ),
]
ControlBam = Annotated[
    list[Path] | None,
    typer.Option("--control-bam", metavar="PATH", help="The control's alignments. Repeatable."),
]
ControlFastq = Annotated[
    list[Path] | None,
    typer.Option(
        "--control-fastq", metavar="PATH", help="The control's basecalls, to be mapped. Repeatable."
    ),
]
ControlReadList = Annotated[
    Path | None,
    typer.Option("--control-read-list", metavar="FILE", help="As --read-list, for the control."),
]
