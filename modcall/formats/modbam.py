"""Per-read calls from the MM and ML tags of aligned reads."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import polars as pl
from numpy.typing import NDArray

from modcall.chemistry.bases import encode, reverse_complement
from modcall.errors import ModcallError, ReadSkipped
from modcall.formats.modbam_tags import is_from_megalodon, read_groups
from modcall.reads.reference import Reference

if TYPE_CHECKING:
    import pysam

log = logging.getLogger(__name__)

_ROWS_PER_BATCH = 1 << 18

_Calls = tuple[str, bool, NDArray[np.int64], NDArray[np.float64]]
"""A code, whether it is on the read's partner strand, indices into the read, probabilities."""
_AlignedCalls = tuple[tuple[object, ...], NDArray[np.int64], NDArray[np.float64]]
"""Read, contig, strand and code; positions on the reference; probabilities."""


def is_modbam(path: Path) -> bool:
    return path.name.lower().endswith((".bam", ".sam", ".sam.gz", ".cram"))


def header_contigs(path: Path) -> Sequence[str]:
    with _open(path, None) as alignments:
        return alignments.references


def read_modbam(path: Path, reference: Reference | None = None) -> Iterator[pl.DataFrame]:
    """Yield batches of calls at the aligned bases of primary and supplementary alignments."""
    from modcall.reads.cigar import reference_positions  # Numba is slow to import.

    skipped: Counter[str] = Counter()
    pending: list[_AlignedCalls] = []
    rows = 0
    with _open(path, reference) as alignments:
        from_megalodon = is_from_megalodon(alignments.header)
        for record in alignments.fetch(until_eof=True):
            if record.is_secondary:
                continue
            try:
                groups = _tagged_calls(record, from_megalodon)
            except ReadSkipped as reason:
                skipped[str(reason)] += 1
                continue
            aligned_at = reference_positions(record)
            for code, on_partner, indices, probabilities in groups:
                positions = aligned_at[indices]
                minus = record.is_reverse != on_partner
                names = (record.query_name, record.reference_name, minus, code)
                pending.append((names, positions[positions >= 0], probabilities[positions >= 0]))
                rows += len(indices) + 1
            if rows >= _ROWS_PER_BATCH:
                yield _frame(pending)
                pending, rows = [], 0
    for problem, count in skipped.items():
        log.warning("warning: %s: left out %d alignments: %s", path, count, problem)
    if pending:
        yield _frame(pending)


@contextmanager
def _open(path: Path, reference: Reference | None) -> Iterator["pysam.AlignmentFile"]:
    import pysam

    fasta, is_cram = str(reference.indexed_path) if reference else None, False
    try:
        with pysam.AlignmentFile(
            str(path.absolute()), check_sq=False, reference_filename=fasta
        ) as alignments:
            is_cram = alignments.is_cram
            yield alignments
    except (OSError, ValueError, NotImplementedError) as error:
        # htslib reports a missing or wrong reference as a truncated file.
        if is_cram:
            tried = f"with {reference.path}" if reference else "without its reference"
            raise ModcallError(
                f"cannot decode {path} {tried}; unless it is damaged, give the FASTA file that it "
                "was written with as --reference"
            ) from error
        raise ModcallError(
            f"cannot read {path} as BAM or SAM ({error}); `samtools view` shows the faulty record"
        ) from error


def _tagged_calls(record: "pysam.AlignedSegment", from_megalodon: bool) -> list[_Calls]:
    """Decode the tags. Indices count along the read as it was sequenced."""
    if record.is_unmapped or not record.reference_length:
        raise ReadSkipped("not mapped")
    groups, bases = read_groups(record, from_megalodon), encode(record.query_sequence or "")
    if record.is_reverse:
        bases = reverse_complement(bases)
    calls = []
    for group in groups:
        indices = np.flatnonzero((bases == encode(group.base)[0]) | (group.base == "N"))
        probabilities = np.zeros(len(indices))
        probabilities[group.ordinals] = (group.values + 0.5) / 256
        known = group.ordinals if group.mode == "?" else slice(None)
        calls.append((group.usual_code, group.strand == "-", indices[known], probabilities[known]))
    return calls


def _frame(groups: list[_AlignedCalls]) -> pl.DataFrame:
    names, positions, probabilities = zip(*groups, strict=True)
    schema = {
        "read_id": pl.Categorical,
        "contig": pl.Categorical,
        "minus": pl.Boolean,
        "mod": pl.Categorical,
    }
    owners = np.repeat(np.arange(len(names)), [len(part) for part in positions])
    return pl.DataFrame(list(names), schema, orient="row")[owners].select(
        "read_id",
        "contig",
        pl.Series("position", np.concatenate(positions), pl.UInt32),
        "minus",
        "mod",
        pl.Series("probability", np.concatenate(probabilities)),
    )
