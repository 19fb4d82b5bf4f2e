"""What `call` and `compare` need as a run grows: disk, memory, cores and time.

    python -m benchmarks.scaling [disk] [memory] [cores] [sizes] [--megabases 100] [--keep DIR]

disk    The most that a run has on disk at any moment, against its results, at a tenth of the size
memory  Of the largest process, at a tenth of the size and at all of it
cores   Two against one, in wall time, with a bundled table and with learning
sizes   A bacterium, a transcriptome and a human genome, scaled from a tenth and a half of the size

The reads are simulated at a depth of 30, and copied onto copies of their contig to make a run of
any size. Run `cores` and `sizes` on an idle machine.
"""

import argparse
import os
import shutil
import tempfile
import uuid
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pod5
import pysam
from pod5.signal_tools import vbz_compress_signal_chunked

import modcall
from benchmarks.processes import MODCALL, measure
from modcall.calling.run import disk_needed
from modcall.reads.inputs import Inputs
from modcall.reads.readset import ReadSet
from modcall.simulation.run import simulate
from modcall.simulation.settings import Settings

CONTIG, DEPTH = 33_000, 30


class Job(NamedTuple):
    title: str
    chemistry: str
    mods: tuple[str, ...]
    motifs: tuple[str, ...]
    length: int = 4000
    cpg: float = 1
    """The part of a random sequence's CpGs that the reference keeps."""


CPG = Job("R9.4, every CpG", "r9.4", ("5mC",), ("CG:0",))
EVERY_C = Job("R10.4.1, 5mC and 5hmC at every C", "r10.4.1", ("5mC", "5hmC"), ("C:0",))
EVERY_A = Job("RNA004, every A", "rna004", ("m6A",), ("A:0",), 1000)
LEARNED = Job("R10.4.1, 6mA at AT, which learning seeks", "r10.4.1", ("6mA",), ("AT:0",))
HUMAN = Job("Human genome at 30x: R10.4.1, CpG", "r10.4.1", ("5mC",), ("CG:0",), cpg=0.15)
MEGABASES = {
    Job(
        "Bacterium of 5 Mb at 100x: R10.4.1, dam and dcm",
        *("r10.4.1", ("6mA", "5mC"), ("GATC:1", "CCWGG:1")),
    ): 500,
    Job(
        "5 million transcripts of 1 kb: RNA004, DRACH", "rna004", ("m6A",), ("DRACH:2",), 1000
    ): 5000,
    HUMAN: 93_000,
}


class Used(NamedTuple):
    cpu: float
    wall: float
    megabytes: float
    parent: float
    """The CPU seconds of the first process, which does all that is not parallel."""
    peak: float
    """The most bytes on disk, results included."""
    results: float


@dataclass
class Bench:
    inputs: Path
    folder: Path
    """For results."""
    megabases: float
    watches_disk: bool = True

    def reads(self, job, megabases, seed=0, share=0.5, qualities=False, layers=1):
        """The folder of a sample. Any two seeds give samples on the same reference.

        With `layers`, every read is there so many times in a row.
        """
        name = f"{job.chemistry}-{'-'.join(job.motifs)}-{job.cpg}-{seed}-{share}".replace(":", "")
        unit, folder = (
            self.inputs / name,
            self.inputs / f"{name}-{megabases:g}-{qualities}-{layers}",
        )
        if not unit.exists():
            (fasta := self.folder / "contig.fa").write_text(f">contig\n{contig(job)}\n")
            sites = {"motifs": job.motifs, "pattern": "sites", "share": share, "site_seed": 0}
            sizes = {"count": DEPTH * CONTIG // job.length, "length": job.length}
            settings = Settings(reference=fasta, seed=seed, signal_format="pod5", **sites, **sizes)
            simulate(modcall.predict_table(chemistry=job.chemistry, mods=job.mods), unit, settings)
        if not (folder / "reads.bam.bai").exists():
            copy_reads(unit, contig(job), max(round(megabases), 1), qualities, layers, folder)
        return folder

    def run(self, *words, output="calls", threads=2):
        home = self.folder / output
        shutil.rmtree(home, ignore_errors=True)
        (scratch := home / "tmp").mkdir(parents=True)
        command = "env", f"TMPDIR={scratch}", *MODCALL, *words, "-t", threads, "-o", home / "out"
        with ThreadPoolExecutor(1) as pool:
            running, peak = pool.submit(measure, *command), 0
            while wait([running], 0.1 if self.watches_disk else None).not_done:
                peak = max(peak, size_of(home))
        cost = running.result()
        return Used(*cost, max(peak, size_of(home)), size_of(home))

    def call(self, job, folder, *more, **options):
        inputs = "--reads", folder / "reads.pod5", "--bam", folder / "reads.bam"
        return self.run("call", *inputs, *job_options(job, folder), *more, **options)


def job_options(job, folder):
    asked = (*(f"--mod={mod}" for mod in job.mods), *(f"--motif={one}" for one in job.motifs))
    return "--reference", folder / "reference.fa", *asked


def contig(job):
    random = np.random.default_rng(0)
    bases = random.choice(list("ACGT"), CONTIG)
    is_cpg = (bases[:-1] == "C") & (bases[1:] == "G")
    bases[:-1][is_cpg & (random.random(CONTIG - 1) > job.cpg)] = "T"
    return "".join(bases)


def copy_reads(unit, sequence, copies, qualities, layers, folder):
    """Real base qualities are over half of a BAM file. With `qualities`, random ones stand in."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    names, random = [f"contig{n}" for n in range(copies)], np.random.default_rng(0)
    (folder / "reference.fa").write_text("".join(f">{name}\n{sequence}\n" for name in names))
    pysam.faidx(str(folder / "reference.fa"))
    with pysam.AlignmentFile(unit / "reads.bam") as bam, pod5.DatasetReader(unit / "pod5") as pods:
        records = [record.to_dict() for record in bam]
        reads = [compressed(read.to_read()) for read in pods.reads()]
    header = pysam.AlignmentHeader.from_references(names, [CONTIG] * copies)
    with (
        pysam.AlignmentFile(folder / "reads.bam", "wb", header=header) as bam,
        pod5.Writer(folder / "reads.pod5") as signal,
    ):
        for name in names:
            labels = [f"{name} {layer}" for layer in range(layers)]
            for label in labels:
                signal.add_reads([replace(r, read_id=uuid.uuid5(r.read_id, label)) for r in reads])
            for fields, label in product(records, labels):
                read_id = uuid.uuid5(uuid.UUID(fields["name"]), label)
                moved = {"name": str(read_id), "ref_name": name}
                if qualities:
                    scores = random.normal(25, 9, len(fields["seq"])).clip(2, 50) + 33
                    moved["qual"] = scores.astype(np.uint8).tobytes().decode()
                bam.write(pysam.AlignedSegment.from_dict(fields | moved, header))
    pysam.index(str(folder / "reads.bam"))


def compressed(read):
    fields = {name: value for name, value in vars(read).items() if name != "signal"}
    chunks, lengths = vbz_compress_signal_chunked(read.signal, 102_400)
    return pod5.CompressedRead(**fields, signal_chunks=chunks, signal_chunk_lengths=lengths)


def size_of(folder):
    """In bytes. Files come and go meanwhile."""
    size = 0
    for home, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):
                size += Path(home, name).lstat().st_size
    return size


def estimate(job, folder):
    inputs = Inputs(reads=folder / "reads.pod5", motifs=job.motifs)
    mods = modcall.predict_table(chemistry=job.chemistry, mods=job.mods).modifications
    with ReadSet(inputs, threads=1) as reads:
        return disk_needed(reads, mods)


def disk(bench):
    print("Peak disk, results included, as a multiple of the results:")
    for job in (CPG, EVERY_A, EVERY_C):
        sample, control = (bench.reads(job, bench.megabases / 10, *own) for own in ((0,), (1, 0)))
        alone = bench.call(job, sample)
        controlled = bench.call(job, sample, "--control-reads", control / "reads.pod5")
        print(
            f"  {job.title}: {alone.peak / alone.results:.2f}; with a control as deep, "
            f"{controlled.peak / controlled.results:.2f}. {alone.peak / 1e6:.0f} MB were used, and "
            f"{estimate(job, sample) / 1e6:.0f} MB estimated",
            flush=True,
        )


def memory(bench):
    print(f"{CPG.title}, in two samples of this total size:")
    bench.call(CPG, bench.reads(CPG, 1))  # fills the caches
    for megabases in (bench.megabases / 10, bench.megabases):
        folders = [bench.reads(CPG, megabases / 2, *own) for own in ((0,), (1, 0))]
        rows = (f"s{n},c{n},{at}/reads.pod5,{at}/reads.bam\n" for n, at in enumerate(folders))
        (sheet := bench.folder / "sheet.csv").write_text(
            f"sample,condition,reads,bam\n{''.join(rows)}"
        )
        used = {"call": bench.run("call", "--sample-sheet", sheet, *job_options(CPG, folders[0]))}
        compare = "compare", bench.folder / "calls/out", "--between", "c0", "c1"
        used["compare"] = bench.run(*compare, output="compared")
        for name, one in used.items():
            print(
                f"  {name}, {megabases:g} Mb: {one.megabytes:.0f} MB of memory, "
                f"{one.cpu:.1f} CPU s, {one.peak / 1e6:.0f} MB of disk for "
                f"{one.results / 1e6:.0f} MB of results",
                flush=True,
            )


def cores(bench):
    bench = replace(bench, watches_disk=False)  # Watching would take some of the second core.
    print(f"Two cores against one, at {bench.megabases:g} Mb:")
    for job in (CPG, LEARNED):
        bench.call(job, bench.reads(job, 1))  # fills the caches
        folder = bench.reads(job, bench.megabases)
        one, two = (bench.call(job, folder, threads=threads) for threads in (1, 2))
        print(
            f"  {job.title}: {one.wall:.1f} s and {two.wall:.1f} s, "
            f"{one.wall / two.wall:.2f} times ({one.cpu:.1f} and {two.cpu:.1f} CPU s, "
            f"{two.parent:.1f} of them in the first process)",
            flush=True,
        )


def sizes(bench):
    print("| Run | Gb | CPU hours | MB a worker | Peak disk, GB | Results, GB |")
    print("|---" * 6 + "|")
    for job, megabases in MEGABASES.items():
        measured = [round(bench.megabases * part) for part in (0.1, 0.5)]
        bench.call(job, bench.reads(job, 1))  # fills the caches
        small, large = (
            np.array(bench.call(job, bench.reads(job, size, qualities=True))) for size in measured
        )
        slope = (large - small) / (measured[1] - measured[0])
        whole = Used(*(large + slope * (megabases - measured[1])))
        print(
            f"| {job.title} | {megabases / 1000:g} | {whole.cpu / 3600:.2g} | "
            f"{Used(*large).megabytes:.0f} | {whole.peak / 1e9:.3g} | {whole.results / 1e9:.3g} |",
            flush=True,
        )


PARTS = {part.__name__: part for part in (disk, memory, cores, sizes)}


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("parts", nargs="*", help=", ".join(PARTS))
    parser.add_argument("--megabases", type=float, default=100)
    parser.add_argument("--keep", type=Path, help="a folder that keeps the inputs for another time")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        (inputs := (options.keep or Path(scratch)).absolute()).mkdir(exist_ok=True)
        for name in options.parts or PARTS:
            PARTS[name](Bench(inputs, Path(scratch), options.megabases))


if __name__ == "__main__":
    main()
