"""An experiment as `--config` describes it, checked before any job is submitted."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import pysam

from modcall.errors import ModcallError
from modcall.reads.sheet import choose_sides, read_sheet

_KEYS = (
    *("sample_sheet", "reference", "options", "between", "regions"),
    *("parts", "results", "modcall"),
)


class Request(NamedTuple):
    files: list[str]
    """If one of them changes, the samples are called again."""
    reference: str
    bams: list[str]
    signal_gigabytes: float
    parts: int
    between: list[str]
    regions: list[str]
    """The BED file of the regions to compare, or nothing."""
    call_options: list[str]
    compare_options: list[str]


def read_experiment(config: Mapping[str, Any]) -> Request:
    for key in config.keys() - _KEYS:
        raise ModcallError(f"--config has the unknown key {key}; choose from {', '.join(_KEYS)}")
    if not config.get("reference"):
        raise ModcallError("give the reference too: --config sample_sheet=SHEET reference=FASTA")
    sheet, reference, parts = (
        str(config["sample_sheet"]),
        str(config["reference"]),
        config.get("parts", 1),
    )
    if not isinstance(parts, int) or parts < 1:
        raise ModcallError(f"parts must be a count, such as 20, and not {parts}")
    samples = read_sheet(Path(sheet), reference=reference)
    if between := _words(config.get("between", "")):
        choose_sides(samples, between)
    options = _words(config.get("options", ""))
    for name, _, inputs in samples if parts > 1 else ():
        if not inputs.bam_files or not all(map(_is_aligned, inputs.bam_files)):
            raise ModcallError(
                f"{name} has no aligned BAM, so every part would map all of its reads; map them "
                "first, or leave out parts"
            )
    if parts > 1 and any(word.partition("=")[0] == "--region" for word in options):
        raise ModcallError("the parts are regions themselves; leave out --region or parts")
    signal = {path for sample in samples for path in sample.inputs.signal_files}
    named = dict.fromkeys(str(path) for sample in samples for path in sample.inputs.named)
    regions = [str(config["regions"])] if config.get("regions") else []
    return Request(
        files=[sheet, *named],
        reference=reference,
        bams=[str(path) for sample in samples for path in sample.inputs.bam_files],
        signal_gigabytes=sum(path.stat().st_size for path in signal) / 1e9,
        parts=parts,
        between=between,
        regions=regions,
        call_options=["--sample-sheet", sheet, "--reference", reference, *options],
        compare_options=["--between", *between, *(f"--regions={bed}" for bed in regions)],
    )


def _words(value: object) -> list[str]:
    """Snakemake reads `[one word, another]` as a list, which allows spaces within a word."""
    return [*map(str, value)] if isinstance(value, list) else str(value).split()


def _is_aligned(bam: Path) -> bool:
    try:
        with pysam.AlignmentFile(str(bam), check_sq=False) as file:
            return file.nreferences > 0
    except (OSError, ValueError) as error:
        raise ModcallError(f"cannot read {bam}: {error}") from error
