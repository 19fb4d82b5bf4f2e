"""`call` on inputs the size of a human run's, and at its stated limits, under caps.

    python benchmarks/limits.py [CHECK...]

The inputs are simulated: the example's reference and one of its reads, repeated. They take 10 GB
of $TMPDIR. Each run gets 4 GB of address space and ten minutes.
"""

import argparse
import gzip
import json
import sys
import tempfile
import uuid
from functools import cached_property
from pathlib import Path

import numpy as np
import polars as pl
import pysam
from processes import MODCALL, measure

from modcall.chemistry.bases import encode
from modcall.chemistry.pores import get_chemistry
from modcall.reads.fast5_writing import write_single_fast5
from modcall.reads.read import Signal
from modcall.reads.records import MAX_READ_BASES
from modcall.reads.reference import MAX_CONTIG_LENGTH
from modcall.reads.signals.base import MAX_SAMPLES
from modcall.reads.signals.fast5 import Fast5Reader
from modcall.simulation.pore import sequence_molecule
from modcall.tables.bundled import canonical_table

EXAMPLE = Path(__file__).resolve().parents[1] / "example_data"
UNIT = "".join((EXAMPLE / "reference.fa").read_text().splitlines()[1:])
CAPPED = 'ulimit -v 4000000; timeout 600 "$@" 2> "$0.log"; echo $? > "$0.status"'
CONTIGS, UNITS = 24, 12_500


class Inputs:
    def __init__(self, folder):
        self.folder = folder
        self.template = min((EXAMPLE / "fast5").iterdir(), key=lambda path: path.stat().st_size)
        self.read_id = Fast5Reader(self.template, folder).list_reads()[0][0][0].decode()
        with pysam.AlignmentFile(EXAMPLE / "reads.bam") as bam:
            self.record = next(read for read in bam if read.query_name == self.read_id).to_dict()

    def reference(self, name, contigs, units, indexed=True):
        path, lines = self.folder / name, "\n".join(UNIT[n : n + 80] for n in range(0, 10_000, 80))
        with path.open("w") as file:
            for contig in range(contigs):
                file.writelines([f">c{contig}\n", *[f"{lines}\n"] * units])
        if indexed:
            pysam.faidx(str(path))
        return path

    @cached_property
    def genome(self):
        return self.reference("genome.fa", CONTIGS, UNITS)

    def reads(self, name, count, contigs=CONTIGS, units=UNITS, first_unit=0, **changes):
        """Copies of one read all over a reference, each in a fast5 file of its own."""
        folder, random = self.folder / name, np.random.default_rng(0)
        places = np.sort(random.integers(first_unit, contigs * units, count)).tolist()
        header = pysam.AlignmentHeader.from_references(
            [f"c{contig}" for contig in range(contigs)], [units * len(UNIT)] * contigs
        )
        content, bam = self.template.read_bytes(), folder.with_suffix(".bam")
        with pysam.AlignmentFile(bam, "wb", header=header) as file:
            for number, (contig, unit) in enumerate(divmod(place, units) for place in places):
                read_id = str(uuid.uuid5(uuid.NAMESPACE_OID, str(number)))
                path = folder / str(number // 4000) / f"{number}.fast5"
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content.replace(self.read_id.encode(), read_id.encode()))
                start = str(int(self.record["ref_pos"]) + unit * len(UNIT))
                fields = {"name": read_id, "ref_name": f"c{contig}", "ref_pos": start} | changes
                file.write(pysam.AlignedSegment.from_dict(self.record | fields, header))
        pysam.index("-c", str(bam))
        return "--reads", folder, "--bam", bam

    def call(self, title, *options, expect=""):
        """`expect` is a part of the refusal, for a run that must be refused."""
        where = () if "--sites" in options else ("--motif", "CG")
        output, threads = self.folder / "calls", ("--threads", 2)
        command = *MODCALL, "call", *options, *where, *threads, "-o", output, "--force"
        cost = measure("bash", "-c", CAPPED, output, *command)
        status, log = (output.with_suffix(end).read_text() for end in (".status", ".log"))
        if int(status) != bool(expect) or expect not in log:
            sys.exit(f"{title}: exit status {status}{log[-2000:]}")
        reads = None if expect else json.loads((output / "run.json").read_text())["reads"]
        outcome = f"{reads['called']:,} of {reads['total']:,} reads" if reads else "refused"
        print(
            f"{title:46}{cost.cpu:8.1f}{cost.wall:8.1f}{cost.megabytes:6.0f}  {outcome}", flush=True
        )


def reference(inputs):
    reads = inputs.reads("spread", 1000)
    inputs.call("3 Gb reference with an index", *reads, "--reference", inputs.genome)
    (plain := inputs.folder / "plain.fa").symlink_to(inputs.genome)
    inputs.call("3 Gb reference without one", *reads, "--reference", plain)


def sites(inputs):
    places = np.flatnonzero(np.isin(list(UNIT), ["C", "G"]))
    places = places[:: len(places) // 100][:100] + len(UNIT) * np.arange(UNITS)[:, None]
    with (bed := inputs.folder / "sites.bed").open("wb") as file:
        for contig in range(CONTIGS):
            rows = {"contig": f"c{contig}", "start": places.ravel(), "end": places.ravel() + 1}
            pl.DataFrame(rows).write_csv(file, separator="\t", include_header=False)
    reads = inputs.reads("listed", 1000)
    inputs.call("30 million sites", *reads, "--reference", inputs.genome, "--sites", bed)


def files(inputs):
    for count in (10_000, 100_000):
        options = *inputs.reads(str(count), count), "--reference", inputs.genome
        inputs.call(f"{count:,} fast5 files", *options)
    inputs.call("  one contig of them", *options, "--region", "c0")


def contigs(inputs):
    fasta = inputs.reference("transcripts.fa", 250_000, 1)
    inputs.call("250,000 contigs", *inputs.reads("each", 5000, 250_000, 1), "--reference", fasta)
    fasta.unlink()
    units = MAX_CONTIG_LENGTH // len(UNIT)
    fasta, reads = (
        inputs.reference("long.fa", 1, units),
        inputs.reads("end", 9, 1, units, units - 9),
    )
    inputs.call("The longest contig", *reads, "--reference", fasta)
    fasta.unlink()
    (packed := inputs.folder / "longer.fa.gz").write_bytes(
        gzip.compress(b">c0\n") + gzip.compress(b"ACGTACGTA\n" * 1_000_000) * 239
    )
    inputs.call("A longer one", *reads, "--reference", packed, expect="has more than")


def read_lengths(inputs):
    fasta = "--reference", inputs.reference("short.fa", 1, 1)
    cigar = f"{inputs.record['cigar']}{MAX_READ_BASES}H"
    reads = inputs.reads("bases", 1, 1, 1, cigar=cigar)
    inputs.call("A read of too many bases", *reads, *fasta, expect=f"{MAX_READ_BASES:,} bases")
    reads = inputs.reads("samples", 1, 1, 1)
    signal = Signal(np.full(MAX_SAMPLES + 1, 500, np.int16), 0, 0.17, 4000)
    read_id = str(uuid.uuid5(uuid.NAMESPACE_OID, "0"))
    pore = {"flow_cell_product_code": "FLO-MIN106"}
    write_single_fast5(reads[1] / "0/0.fast5", read_id, signal, 1, {}, pore)
    inputs.call("A read of too many samples", *reads, *fasta, expect=f"{MAX_SAMPLES:,} samples")
    units, table = MAX_READ_BASES // len(UNIT), canonical_table(get_chemistry("r9.4"))
    whole = {"flag": "0", "ref_pos": "1", "cigar": f"{MAX_READ_BASES}M", "seq": UNIT * units}
    reads = inputs.reads("longest", 1, 1, units, **whole, qual="*", tags=[])
    signal = sequence_molecule(encode(UNIT * units), table, np.random.default_rng(0)).signal
    write_single_fast5(reads[1] / "0/0.fast5", read_id, signal, 1, {}, pore)
    inputs.call("The longest read", *reads, "--reference", inputs.reference("read.fa", 1, units))


def main():
    checks = {check.__name__: check for check in (reference, sites, files, contigs, read_lengths)}
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("checks", nargs="*", metavar="CHECK", help=", ".join(checks))
    chosen = [checks[name] for name in parser.parse_args().checks or checks]
    with tempfile.TemporaryDirectory() as scratch:
        example = "--reads", EXAMPLE / "fast5", "--motif", "CG"
        measure(*MODCALL, "call", *example, "-o", Path(scratch, "calls"))  # fills the caches
        print(f"{'':46}{'CPU s':>8}{'wall s':>8}{'MB':>6}")
        inputs = Inputs(Path(scratch))
        for check in chosen:
            check(inputs)


if __name__ == "__main__":
    main()
