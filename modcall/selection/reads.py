"""`modcall select-reads`: choosing few reads that together cover the k-mers of labelled sites.

The choice is a greedy set cover, which takes the rarest k-mer first.
"""

import tempfile
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from modcall.chemistry.modifications import Modification
from modcall.chemistry.motifs import Motif
from modcall.errors import ModcallError
from modcall.formats.context import check_fraction_on_base, contexts, on_motif
from modcall.formats.frames import SITE, count_contigs, distinct, site_keys, warn_of_contigs
from modcall.formats.labels import PLAIN, interpret
from modcall.formats.truth import read_site_labels
from modcall.progress import progress
from modcall.reads.alignments import Alignments
from modcall.reads.reference import Reference
from modcall.reads.supplementary import MinMapq

Integers = NDArray[np.int64]
_SLICE_SITES = 1 << 19
_SHORTLIST = 24
_MINUS_STRAND = 1 << 62
"""Added to the keys of minus-strand sites, so that the sites of one read have consecutive keys."""


@dataclass(frozen=True)
class Coverage:
    """How well the chosen reads cover the unmodified, or the modified, k-mers.

    In a modified k-mer, the site is modified and no other base is.
    """

    possible: int
    at_sites: int
    covered: int
    mean_depth: float
    """The mean number of read-sites for each covered k-mer."""


@dataclass(frozen=True)
class Selection:
    read_ids: list[str]
    candidates: int
    """How many reads span at least one site."""
    canonical: Coverage
    modified: Coverage


def select_reads(
    bam: Sequence[Path],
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
    reads = _read_spans(bam, reference, min_mapq)
    reads = reads.select(
        "read_id",
        first=np.searchsorted(keys, _strand_keys(reads.rename({"start": "position"}))),
        stop=np.searchsorted(keys, _strand_keys(reads.rename({"end": "position"}))),
    )
    reads = reads.filter(pl.col("stop") > pl.col("first")).sort("first", "read_id")
    if reads.is_empty():
        raise ModcallError(
            f"no read in {', '.join(map(str, bam[:3]))} with mapping quality {min_mapq} "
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
) -> tuple[Integers, "SiteKmers"]:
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


@dataclass(frozen=True)
class SiteKmers:
    """The k k-mers over each site, worked out on demand from the 2k - 1 bases around it.

    Canonical k-mers are numbered from 0 to 4^k. Modified ones follow, 4^k for each position that
    the modified base can take.
    """

    k: int
    contexts: Integers
    modified: NDArray[np.bool_]

    @property
    def size(self) -> int:
        return (self.k + 1) * 4**self.k

    def at(self, sites: slice) -> Integers:
        steps = np.arange(self.k)
        kmers = (self.contexts[sites, None] >> 2 * steps) & (4**self.k - 1)
        return kmers + self.modified[sites, None] * ((steps + 1) * 4**self.k)

    def slices(self) -> list[slice]:
        return [slice(at, at + _SLICE_SITES) for at in range(0, len(self.contexts), _SLICE_SITES)]

    def count(self, weights: Integers | NDArray[np.bool_]) -> Integers:
        """For each k-mer, the summed weight of its sites."""
        counts = np.zeros(self.size, np.int64)
        for part in self.slices():
            np.add.at(
                counts, self.at(part).ravel(), np.repeat(weights[part].astype(np.int64), self.k)
            )
        return counts


def cover(
    kmers: SiteKmers, first: Integers, stop: Integers, depth: int, seed: int
) -> tuple[list[int], Integers]:
    """Choose reads until every k-mer is seen `depth` times, or as often as the reads allow.

    Read i spans the sites from `first[i]` up to `stop[i]`, and the reads are sorted by `first`.
    Each step considers only reads that have the rarest k-mer still below its depth. Returns the
    reads in the order chosen, and the depth of each k-mer in them.
    """
    steps = np.zeros(len(kmers.contexts) + 1, np.int64)
    np.add.at(steps, first, 1)
    np.add.at(steps, stop, -1)
    site_depth = np.cumsum(steps[:-1])
    available = kmers.count(site_depth)
    target = np.minimum(available, depth)
    rarity_sum = _summed_rarity(kmers, first, stop, 1 / np.maximum(available, 1))
    sites_of = _sample_sites(kmers, site_depth > 0, depth, np.random.default_rng(seed))
    farthest = np.maximum.accumulate(stop)
    taken = np.zeros(len(first), bool)
    reached = np.zeros(kmers.size, np.int64)
    chosen = []

    def gain(read: int) -> int:
        own = kmers.at(slice(first[read], stop[read]))
        return int(np.count_nonzero(reached[own] < target[own]))

    rarest_first = [
        kmer for kmer in np.argsort(available, kind="stable").tolist() if available[kmer]
    ]
    with progress("Choosing reads", len(rarest_first)) as advance:
        for kmer in rarest_first:
            advance(1)
            if reached[kmer] >= target[kmer]:
                continue
            candidates = _reads_over(sites_of[kmer], first, stop, farthest)
            candidates = candidates[~taken[candidates]]
            queue = candidates[np.argsort(-rarity_sum[candidates], kind="stable")][
                : depth + _SHORTLIST
            ].tolist()
            while queue and reached[kmer] < target[kmer]:
                best = max(queue[:_SHORTLIST], key=gain)
                queue.remove(best)
                taken[best] = True
                chosen.append(best)
                np.add.at(reached, kmers.at(slice(first[best], stop[best])).ravel(), 1)
    return chosen, reached


def _summed_rarity(
    kmers: SiteKmers, first: Integers, stop: Integers, rarity: NDArray[np.float64]
) -> NDArray[np.float64]:
    """The summed rarity of each read's k-mers. The reads with the most are tried first."""
    running = np.zeros(len(kmers.contexts) + 1)
    for part in kmers.slices():
        running[1:][part] = rarity[kmers.at(part)].sum(axis=1)
    np.cumsum(running, out=running)
    return running[stop] - running[first]


def _sample_sites(
    kmers: SiteKmers, covered: NDArray[np.bool_], depth: int, random: np.random.Generator
) -> list[Integers]:
    """For each k-mer, sites that reads cover: all if it is rare, otherwise a random sample."""
    keep_probability = (4 * depth + 100) / np.maximum(kmers.count(covered), 1)
    kept_kmers, kept_sites = [], []
    for part in kmers.slices():
        own = kmers.at(part)
        kept = (random.random(own.shape) < keep_probability[own]) & covered[part, None]
        kept_kmers.append(own[kept])
        kept_sites.append(part.start + np.nonzero(kept)[0])
    owners = np.concatenate(kept_kmers)
    sites = np.concatenate(kept_sites)[np.argsort(owners, kind="stable")]
    return np.split(sites, np.cumsum(np.bincount(owners, minlength=kmers.size)))


def _reads_over(sites: Integers, first: Integers, stop: Integers, farthest: Integers) -> Integers:
    """The reads that span any of the sites. `farthest` is the running maximum of `stop`."""
    lows, highs = np.searchsorted(farthest, sites, "right"), np.searchsorted(first, sites, "right")
    windows = zip(sites.tolist(), lows.tolist(), highs.tolist(), strict=True)
    return np.unique(
        np.concatenate([low + np.flatnonzero(stop[low:high] > site) for site, low, high in windows])
    )
