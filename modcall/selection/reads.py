"""Few reads that cover the k-mers of labelled sites."""

import tempfile
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from modcall.chemistry.modifications import Modification
from modcall.chemistry.motifs import Motif
from modcall.errors import ModcallError
from modcall.formats.context import check_fraction_on_base, contexts, on_motif
from modcall.formats.frames import SITE, count_contigs, distinct, site_keys, warn_of_contigs
from modcall.formats.labels import PLAIN, interpret
from modcall.formats.truth import read_site_labels
from modcall.progress import progress
from modcall.reads.alignments import Alignments
from modcall.reads.inputs import several
from modcall.reads.parts import MinMapq
from modcall.reads.reference import Reference
from modcall.selection.coverage import Integers, SiteKmers, cover

# Above every site key, so that each strand's sites lie together and a read spans a run of them.
_MINUS_STRAND = 1 << 62


@dataclass(frozen=True)
class Coverage:
    """Counts of one class's k-mers. A modified k-mer has the site, and no other base, modified."""

    possible: int
    at_sites: int
    covered: int
    mean_depth: float
    """Read-sites for each covered k-mer."""


@dataclass(frozen=True)
class Selection:
    read_ids: list[str]
    candidates: int
    """Reads that span a site."""
    canonical: Coverage
    modified: Coverage


def select_reads(
    bam: Path | Sequence[Path],
    sites: Path,
    reference: Reference,
    *,
    modification: Modification,
    k: int,
    depth: int = 5,
    min_mapq: int | None = None,
    seed: int = 0,
) -> Selection:
    """Choose reads until each k-mer over the sites of a truth BED is seen `depth` times."""
    keys, kmers = _read_sites(sites, reference, modification, k)
    min_mapq = MinMapq.of(min_mapq, modification.molecule).primary
    reads = _read_spans(several(bam), reference, min_mapq)
    reads = reads.select(
        "read_id",
        first=np.searchsorted(keys, _strand_keys(reads.rename({"start": "position"}))),
        stop=np.searchsorted(keys, _strand_keys(reads.rename({"end": "position"}))),
    )
    reads = reads.filter(pl.col("stop") > pl.col("first")).sort("first", "read_id")
    if reads.is_empty():
        raise ModcallError(
            f"no read in {', '.join(map(str, several(bam)[:3]))} with mapping quality {min_mapq} "
            f"or more spans a site of {sites}; lower --min-mapq, or give other sites"
        )
    chosen, reached = cover(kmers, reads["first"].to_numpy(), reads["stop"].to_numpy(), depth, seed)
    at_sites = kmers.count(np.ones(len(keys), bool))
    return Selection(
        reads["read_id"].gather(chosen).to_list(),
        reads.height,
        canonical=_coverage(4**k - 3**k, at_sites[: 4**k], reached[: 4**k]),
        modified=_coverage(k * 4 ** (k - 1), at_sites[4**k :], reached[4**k :]),
    )


def _coverage(possible: int, at_sites: Integers, reached: Integers) -> Coverage:
    covered = int(np.count_nonzero(reached))
    return Coverage(
        possible, int(np.count_nonzero(at_sites)), covered, float(reached.sum() / max(covered, 1))
    )


def _strand_keys(rows: pl.DataFrame) -> Integers:
    return site_keys(rows) + _MINUS_STRAND * rows["minus"].to_numpy()


def _read_sites(
    path: Path, reference: Reference, modification: Modification, k: int
) -> tuple[Integers, SiteKmers]:
    """The sites' sorted keys, and their k-mers in the same order."""
    keys, packed, codes = [], [], {modification.name: modification.bed_code}
    contigs: Counter[str] = Counter()
    positions = fitting = 0
    for rows in read_site_labels(path):
        meanings = interpret(distinct(rows, "label"), [modification.name], codes)
        contigs.update(count_contigs(rows))
        known = [label for label, meaning in meanings.items() if meaning]
        plain = [label for label, meaning in meanings.items() if meaning == PLAIN]
        listed = rows.filter(pl.col("label").is_in(known))
        positions += listed.select((SITE // 2).n_unique()).item()
        sites = listed.filter(on_motif(listed, reference, Motif(modification.parent, 0)))
        fitting += sites.height
        context = contexts(sites, reference, k)
        keys.append(_strand_keys(sites)[context >= 0])
        packed.append((2 * context + ~sites["label"].is_in(plain).to_numpy())[context >= 0])
    reference.check_names(sorted(contigs), path)
    unknown = {contig: contigs[contig] for contig in contigs.keys() - reference.lengths.keys()}
    warn_of_contigs(path, unknown, "sites", reference.path)
    if not positions:
        raise ModcallError(f"{path} labels no site as {modification.name} or as a plain base")
    check_fraction_on_base(fitting, positions, modification.parent, path, reference)
    unique, order = np.unique(np.concatenate(keys), return_index=True)
    joined = np.concatenate(packed)[order]
    return unique, SiteKmers(k, joined >> 1, (joined & 1).astype(bool))


def _read_spans(bam: Sequence[Path], reference: Reference, min_mapq: int) -> pl.DataFrame:
    schema = {
        "read_id": pl.String,
        "contig": pl.Categorical,
        "start": pl.UInt32,
        "end": pl.UInt32,
        "minus": pl.Boolean,
    }
    with tempfile.TemporaryDirectory() as scratch, progress("Reading alignments", None):
        alignments = Alignments(bam, reference, (), Path(scratch), threads=1)
        spans = [
            (
                read.read_id,
                alignments.contigs[read.contig_number],
                read.start,
                read.end,
                read.is_reverse,
            )
            for read in alignments
            if read.quality >= min_mapq
        ]
    return pl.DataFrame(spans, schema, orient="row").unique("read_id", keep="first")
