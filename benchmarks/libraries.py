"""Each hand-written piece of plumbing against the library that could replace it.

    MODCALL_DATA=... python benchmarks/libraries.py [r9.4] [r10] [trna] [kernels] [--megabases 40]

A piece is worth keeping if the library would make a run at least 5% slower. `kernels` times the
compiling of the engine with and without the changes that modcall makes to Numba.
"""

import argparse
import io
import random
import sys
import tempfile
import time
import timeit
from collections import deque
from contextlib import closing
from pathlib import Path
from unittest import mock

import numpy as np
import pod5
import polars as pl
import pyarrow.parquet as pq
import pysam
from calling import ROWS
from processes import MODCALL, measure
from real_data import real_data
from runs import repeat

from modcall import columns
from modcall.formats import parquet
from modcall.formats.bam_pieces import records_piece
from modcall.formats.calls import read_calls
from modcall.formats.rows import Numbers, Words, format_rows
from modcall.reads.signals.index import SignalIndex

ROWS_AT_ONCE = 16_384
READS_AT_ONCE = 300

COMPILE = """
import sys
from numba.core import compiler
import modcall
from modcall import kernels
if sys.argv[1] == "plain":
    kernels._Compiler = compiler.Compiler
from modcall.engines.native import NativeEngine
NativeEngine(modcall.predict_table(chemistry="r9.4")).prepare()
"""


def seconds(work):
    return min(timeit.repeat(work, timer=time.process_time, repeat=2, number=1))


def bam_compression(path):
    """Copies of a read lie side by side in the run, so they are shuffled to compress as others."""
    with pysam.AlignmentFile(path) as bam:
        header, records = bam.header, list(bam)
    random.Random(0).shuffle(records)

    def ours():
        for start in range(0, len(records), READS_AT_ONCE):
            records_piece(header, records[start : start + READS_AT_ONCE])

    def theirs():
        options = {"header": header, "format_options": ["level=1"]}
        with pysam.AlignmentFile(path.with_name("pysam.bam"), "wb", **options) as bam:
            for record in records:
                bam.write(record)

    return seconds(ours), seconds(theirs)


def pod5_reading(path, bam, from_one_file):
    """List the file, and read each signal in the order of the alignments.

    The pod5 package is asked for `from_one_file` reads at once. A real run has hundreds of files in
    no order of the reference, so a batch holds only one or two reads of each.
    """
    with pysam.AlignmentFile(bam) as records:
        ids = [record.query_name for record in records]
    batches = [ids[start : start + READS_AT_ONCE] for start in range(0, len(ids), READS_AT_ONCE)]

    def ours():
        with (
            tempfile.TemporaryDirectory() as folder,
            closing(SignalIndex([path], Path(folder), 1)) as index,
        ):
            for batch in batches:
                deque(map(index.signal, batch, index.locate(batch)), 0)

    def theirs():
        with pod5.Reader(path) as file:
            for start in range(0, len(ids), from_one_file):
                reads = file.reads(ids[start : start + from_one_file])
                deque(((read.signal, read.calibration) for read in reads), 0)

    return seconds(ours), seconds(theirs)


def number_formatting(frame, decimals):
    """polars is given its columns ready made, and one number of decimals for all of them."""

    def column(values):
        if values.dtype.is_float():
            return Numbers.rounded(values.to_numpy(), decimals)
        if values.dtype.is_integer():
            return Numbers(values.to_numpy())
        words, choices = np.unique(values.cast(str).to_list(), return_inverse=True)
        return Words(words.tolist(), choices)

    sample = frame.head(10 * ROWS_AT_ONCE)
    parts = list(sample.iter_slices(ROWS_AT_ONCE))
    prepared = [(len(part), [*map(column, part)]) for part in parts]
    options = {"separator": "\t", "float_precision": decimals, "quote_style": "never"}
    ours = seconds(lambda: [format_rows(*part) for part in prepared])
    theirs = seconds(lambda: [part.write_csv(io.BytesIO(), **options) for part in parts])
    return ours * len(frame) / len(sample), theirs * len(frame) / len(sample)


def parquet_joining(path):
    """pyarrow can join files only by decoding their rows and encoding them again."""
    file = pq.ParquetFile(path)
    options = {"compression": "zstd", "use_dictionary": ["contig", "read_name"]}
    pq.write_table(file.read_row_group(0), piece := io.BytesIO(), **options)
    rows, footer = parquet.split(piece.getvalue())

    def theirs():
        with pq.ParquetWriter(path.with_name("again"), file.schema_arrow, **options) as writer:
            for number in range(file.num_row_groups):
                writer.write_table(file.read_row_group(number, use_threads=False))

    footers = [(len(rows), footer)] * file.num_row_groups
    return seconds(lambda: parquet.join_footers(footers)), seconds(theirs)


def clean_text_parsing(calls):
    """Without its shortcut, `read_columns` reads every field as text and then converts it."""
    ours = seconds(lambda: read_calls(calls))
    with mock.patch.object(columns, "_parse_clean", return_value=None):
        return ours, seconds(lambda: read_calls(calls))


def compare(name, run, options):
    def show(piece, library, times, command, whole):
        ours, theirs = times
        print(
            f"  {piece:20}{ours:6.2f}  {library:14}{theirs:6.2f}"
            f"{(theirs - ours) / whole:7.0%} of {command}, which takes {whole:.1f}",
            flush=True,
        )

    print(f"{name}, {run.bases / 1e6:.0f} Mb: CPU s of each piece and its library, and the saving")
    signal, bam, calls = (run.folder / name for name in ("reads.pod5", "reads.bam", "calls"))
    call = "call", min(run.call(*options).cpu for _ in range(2))  # the first fills the caches
    show("BAM compression", "pysam", bam_compression(calls / "calls.bam"), *call)
    show("Reading one pod5", "pod5", pod5_reading(signal, bam, READS_AT_ONCE), *call)
    show("Reading many pod5", "pod5", pod5_reading(signal, bam, 1), *call)
    rows = pl.read_csv(calls / "calls.tsv.gz", separator="\t")
    show("Formatting calls", "polars", number_formatting(rows, 3), *call)

    align = *MODCALL, "align", "--reads", signal, "--bam", bam, "--reference", run.reference
    events = run.folder / "events.parquet"
    whole = measure(*align, "--threads", 1, "-o", events).cpu
    show("Joining Parquet", "pyarrow", parquet_joining(events), "align", whole)
    text = run.folder / "events.tsv"
    whole = measure(*align, "--rows", "kmers", "--threads", 1, "-o", text).cpu
    show(
        "Formatting events", "polars", number_formatting(pl.read_parquet(events), 3), "align", whole
    )

    truth = run.folder / "truth.bed"
    sites = rows.select("contig", "position", "strand").unique()
    sites.select(
        *("contig", "position", (pl.col("position") + 1).alias("end")),
        *(pl.lit(rows["mod"][0]).alias("label"), pl.lit("."), "strand"),
    ).write_csv(truth, separator="\t", include_header=False)
    whole = measure(*MODCALL, "evaluate", "--calls", calls, "--truth", truth).cpu
    show("Parsing clean text", "polars casts", clean_text_parsing(calls), "evaluate", whole)


def compare_compilers():
    for name in ("modcall's", "plain"):
        with tempfile.TemporaryDirectory() as empty:
            cost = measure("env", f"NUMBA_CACHE_DIR={empty}", sys.executable, "-c", COMPILE, name)
        print(f"Compiling the engine with {name} Numba takes {cost.cpu:.1f} CPU s", flush=True)


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("rows", nargs="*", default=["r10", "kernels"])
    parser.add_argument("--megabases", type=float, default=40)
    options = parser.parse_args()
    for name in options.rows:
        if name == "kernels":
            compare_compilers()
            continue
        row = ROWS[name]
        data = real_data(f"{row.stem}.pod5", row.reference)
        files = data / f"{row.stem}.pod5", data / f"{row.stem}.bam", data / row.reference
        with tempfile.TemporaryDirectory() as scratch:
            bases = int(1e6 * row.size * options.megabases)
            compare(row.title, repeat(*files, Path(scratch, "run"), bases, False), row.options)


if __name__ == "__main__":
    main()
