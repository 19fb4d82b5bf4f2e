"""Mapping basecalls with minimap2."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import islice
from pathlib import Path

import mappy
import numpy as np
import pysam

from modcall.chemistry.pores import Molecule
from modcall.errors import ModcallError
from modcall.files import kept, utf8_name
from modcall.progress import progress
from modcall.reads.bam_files import join_header_lines
from modcall.reads.basecalls import UnalignedRead, find_basecall_files, header_lines, read_basecalls
from modcall.reads.reference import Reference
from modcall.reads.signals.base import DAMAGE
from modcall.workers import Fatal, Workers, may_hang

log = logging.getLogger(__name__)

_LENIENT = {"min_cnt": 2, "min_chain_score": 20}
_PRESETS: dict[Molecule, dict[str, object]] = {
    "dna": {"preset": "map-ont"},
    "rna": {"preset": "splice", "k": 14, "min_dp_score": 30, **_LENIENT},
}
_SMALL_REFERENCE = 20_000_000
_SHORT_READ = 300
_LEAST_SUPPLEMENTARY_BASES = 80
_BATCH_BASES = 200_000


def map_basecalls(
    source: Path | Sequence[Path], reference: Reference, molecule: Molecule, sam: Path, threads: int
) -> None:
    """Write the alignments of the reads in FASTQ, unaligned BAM or fast5 files, as SAM.

    The tags and header lines of the input are kept. A run that was stopped goes on from the last
    batch that it wrote.
    """
    paths = find_basecall_files([source]) if isinstance(source, Path) else source
    batches: Iterator[Sequence[UnalignedRead | Path]]
    headings = [f"@SQ\tSN:{contig}\tLN:{length}" for contig, length in reference.lengths.items()]
    if paths[0].suffix.lower() == ".fast5":
        name, batches = "the fast5 files", ([path] for path in paths)
    else:
        name = ", ".join(map(str, paths[:3])) + ", ..." * (len(paths) > 3)
        batches = _batches(read_basecalls(paths))
        headings += header_lines(paths)
    header = join_header_lines(headings)
    work = partial(_map_batch, _aligners(reference, molecule, threads))
    mark = sam.with_suffix(".written")
    done, size = np.fromfile(mark, np.int64) if mark.exists() else (0, 0)
    with sam.open("ab") as file, Workers(work, threads) as workers, progress("Mapping", None):
        file.truncate(size)
        file.seek(size)
        file.write(b"" if size else header.encode())
        for lines, is_last in workers.map_batches(islice(batches, done, None)):
            if isinstance(lines, Fatal):
                item = lines.item
                log.warning("warning: cannot map %s", item if isinstance(item, Path) else item[0])
            else:
                file.write(lines)
            if is_last:
                file.flush()
                done += 1
                kept(mark, np.array([done, file.tell()], np.int64).tofile, anew=True)
    mark.unlink(missing_ok=True)
    if sam.stat().st_size == len(header.encode()):
        raise ModcallError(
            f"no basecall in {name} maps to {reference.path}; are they of one organism?"
        )


def holds_basecalls(files: Sequence[Path]) -> bool:
    """Whether fast5 files hold basecalls, judging by about twenty of them."""
    return any(any(_stored_basecalls(path)) for path in files[:: len(files) // 20 + 1])


def _stored_basecalls(path: Path) -> Iterator[UnalignedRead]:
    from modcall.reads.signals.fast5 import Fast5Reader

    try:
        with closing(Fast5Reader(path, path.parent)) as file:
            yield from file.basecalls()
    except DAMAGE as error:
        log.warning("warning: cannot read the basecalls in %s: %s", path, error)


def _aligners(reference: Reference, molecule: Molecule, threads: int) -> list[mappy.Aligner]:
    """One aligner or, for RNA on a small reference, a second one with shorter seeds.

    Short or heavily modified RNA needs such seeds, which are too slow on a large reference. A read
    that one aligner leaves unmapped goes to the other, and short reads try the second one first.
    """
    presets, size = [_PRESETS[molecule]], sum(reference.lengths.values())
    if molecule == "rna" and size <= _SMALL_REFERENCE:
        k = max(8, size.bit_length() // 2 + 1)
        presets.append({"preset": "map-ont", "k": k, "w": 2, "min_dp_score": 50, **_LENIENT})
    with utf8_name(reference.indexed_path) as fasta:
        aligners = [mappy.Aligner(fasta, n_threads=threads, **preset) for preset in presets]
    if not all(aligners):
        raise ModcallError(
            f"minimap2 cannot index {reference.path}; map the reads yourself, and give --bam"
        )
    return aligners


def _batches(basecalls: Iterable[UnalignedRead]) -> Iterator[Sequence[UnalignedRead]]:
    batch, bases = [], 0
    for basecall in basecalls:
        batch.append(basecall)
        if (bases := bases + len(basecall.sequence)) >= _BATCH_BASES:
            yield batch
            batch, bases = [], 0
    if batch:
        yield batch


def _map_batch(aligners: Sequence[mappy.Aligner], items: Sequence[UnalignedRead | Path]) -> bytes:
    with may_hang():
        basecalls = [
            basecall
            for item in items
            for basecall in (_stored_basecalls(item) if isinstance(item, Path) else [item])
        ]
    return "".join(line for read in basecalls for line in _sam_lines(aligners, read)).encode()


def _sam_lines(aligners: Sequence[mappy.Aligner], basecall: UnalignedRead) -> Iterator[str]:
    """The primary alignment and the supplementary ones, soft-clipped as by `minimap2 -Y`."""
    sequence = basecall.sequence.upper().replace("U", "T")
    aligners = aligners[::-1] if len(sequence) < _SHORT_READ else aligners
    found = ([hit for hit in aligner.map(sequence) if hit.is_primary] for aligner in aligners)
    hits = next(filter(None, found), [])
    hits[1:] = [hit for hit in hits[1:] if hit.q_en - hit.q_st >= _LEAST_SUPPLEMENTARY_BASES]
    links = [
        f"{hit.ctg},{hit.r_st + 1},{'+-'[hit.strand < 0]},{_clipped(hit, sequence, _gaps(hit))},"
        f"{hit.mapq},{hit.NM};"
        for hit in hits
    ]
    for number, hit in enumerate(hits):
        is_reverse, others = hit.strand < 0, "".join(links[:number] + links[number + 1 :])
        fields = (
            basecall.read_id,
            pysam.FREVERSE * is_reverse + pysam.FSUPPLEMENTARY * (number > 0),
            *(hit.ctg, hit.r_st + 1, hit.mapq, _clipped(hit, sequence, hit.cigar_str), "*\t0\t0"),
            mappy.revcomp(sequence) if is_reverse else sequence,
            basecall.qualities[::-1] if is_reverse else basecall.qualities,
            f"NM:i:{hit.NM}{basecall.tags}" + (f"\tSA:Z:{others}" if others else ""),
        )
        yield "\t".join(map(str, fields)) + "\n"


def _clipped(hit: mappy.Alignment, sequence: str, cigar: str) -> str:
    clips = [f"{length}S" if length else "" for length in (hit.q_st, len(sequence) - hit.q_en)]
    return cigar.join(clips[:: hit.strand])


def _gaps(hit: mappy.Alignment) -> str:
    """The short CIGAR of an SA tag, which has only the net gap."""
    read, span = hit.q_en - hit.q_st, hit.r_en - hit.r_st
    return f"{min(read, span)}M" + (f"{abs(read - span)}{'DI'[read > span]}" * (read != span))
