"""`modcall align` and `modcall.align`."""

import gzip
import re
import shutil
import subprocess
from decimal import Decimal
from itertools import product
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow.parquet as pq
import pytest
from synthetic import reverse_complement

import modcall
from modcall.alignment import rows as export
from modcall.alignment.detection import DETECTORS, detect_events
from modcall.chemistry.bases import decode
from modcall.chemistry.pores import CHEMISTRIES
from modcall.engines.native import NativeEngine
from modcall.formats.rows import Kmers, Numbers, format_rows
from modcall.pipeline.shards import Shard, join
from modcall.reads.read import Read
from modcall.simulation.pore import sequence_molecule
from modcall.tables.bundled import canonical_table
from modcall.tables.table import all_kmers

COLUMNS = (
    "contig position reference_kmer read_index strand event_index event_level_mean event_stdv "
    "event_length model_kmer model_mean model_stdv standardized_level start_idx end_idx"
)


@pytest.mark.parametrize("name", CHEMISTRIES)
def test_boundaries_are_the_true_ones_and_moments_those_of_the_samples(name):
    table, random = canonical_table(CHEMISTRIES[name]), np.random.default_rng(0)
    bases, index = random.integers(0, 4, 1500).astype(np.uint8), np.arange(1500)
    trace = sequence_molecule(bases, table, random)
    read = Read("r", trace.signal, bases, "c", False, bases, index, index.astype(np.int32))
    found = NativeEngine.for_events(table).align(read)
    seen = np.flatnonzero(found.dwell > 0)
    assert len(seen) > 0.9 * len(found.mean) and np.isnan(found.mean[found.dwell == 0]).all()
    true = (trace.starts[::-1] if "rna" in name else trace.starts)[found.position]
    assert np.mean(abs(found.start - true)[seen] <= 2) > 0.6
    in_time = seen[::-1] if "rna" in name else seen
    assert (found.start[in_time][1:] >= found.end[in_time][:-1]).all()
    samples = [found.samples(kmer) for kmer in seen]
    assert found.mean[seen] == pytest.approx([x.mean() for x in samples], abs=1e-3)
    assert found.sd[seen] == pytest.approx([x.std() for x in samples], abs=0.03)


def test_eventalign_and_parquet_hold_the_same_rows_as_the_api(cli, example):
    inputs = "align", "--reads", example / "fast5", "--rows", "kmers"
    assert cli(*inputs, "-o", "a.tsv", "--summary", "reads.tsv", "-t", 1).status == 0
    assert cli(*inputs, "-o", "a.tsv.gz", "-t", 2).status == 0
    assert cli(*inputs[:3], "-o", "a.parquet").status == 0
    assert gzip.decompress(Path("a.tsv.gz").read_bytes()) == Path("a.tsv").read_bytes()
    text, packed = pl.read_csv("a.tsv", separator="\t"), pl.read_parquet("a.parquet")
    assert pq.read_metadata("a.parquet").num_row_groups > 1
    assert pl.from_arrow(pq.read_table("a.parquet")).equals(packed)
    assert text.columns == COLUMNS.split()
    for name in set(text.columns) - {"strand"}:
        if text[name].dtype.is_float():
            assert (text[name] - packed[name]).abs().max() < 0.0051
        else:
            assert text[name].to_list() == packed[name].to_list()
    listed = pl.read_csv("reads.tsv", separator="\t")
    assert listed["read_name"].equals(packed["read_name"].unique(maintain_order=True))

    genome = "".join((example / "reference.fa").read_text().splitlines()[1:])
    assert all(genome[at : at + 6] == kmer for at, kmer in text[:, 1:3].rows())
    for found in modcall.align(reads=example / "fast5"):
        rows = packed.filter(read_name=found.read.id)
        assert rows["position"].is_sorted()
        spell = reverse_complement if found.read.is_reverse else str
        assert rows["model_kmer"][0] == spell(rows["reference_kmer"][0])
        assert rows.sort("event_index")["event_level_mean"].to_list() == [
            *found.mean[found.dwell > 0]
        ]


@pytest.mark.parametrize("kind", ["events", "kmers"])
def test_samples_and_indices_lie_in_nanopolishs_columns(cli, example, kind):
    def align(*options):
        inputs = "--reads", example / "fast5", "--region", "simulated:1-300", "--rows", kind
        assert cli("align", *inputs, *options, "-o", "a", "--force").status == 0
        return pl.read_csv("a", separator="\t", schema_overrides={"samples": pl.String})

    rows = align("--print-read-names", "--samples", "--signal-index")
    assert rows.columns == [*COLUMNS.replace("read_index", "read_name").split(), "samples"]
    samples = rows["samples"].str.split(",").cast(pl.List(pl.Float64))
    assert (samples.list.len() == rows["end_idx"] - rows["start_idx"]).all()
    assert (samples.list.mean() - rows["event_level_mean"]).abs().max() < 0.006
    assert align("--print-read-names", "--samples").equals(rows.drop("start_idx", "end_idx"))


@pytest.mark.parametrize("output", ["a.tsv", "a.tsv.gz", "a.parquet"])
def test_a_run_that_cannot_fit_on_the_disk_is_refused(cli, example, monkeypatch, output):
    command, usage = ("align", "--reads", example / "fast5", "-o", output), shutil.disk_usage(".")
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=0))
        refused = cli(*command)
    assert refused.status == 1 and not Path(output).exists()
    estimate = float(re.search(r"needs about ([\d.]+) MB of disk", refused.err)[1])
    assert cli(*command).status == 0
    assert 0.5 < 1e6 * estimate / Path(output).stat().st_size < 2


def test_a_rejected_event_has_no_model_in_either_format(cli, example):
    inputs = "align", "--reads", example / "fast5", "--region", "simulated:1-300"
    assert cli(*inputs, "-o", "a").status == cli(*inputs, "--rows=events", "-o", "a.pq").status == 0
    text, packed = pl.read_csv("a", separator="\t", null_values="nan"), pl.read_parquet("a.pq")
    assert text["model_kmer"].equals(packed["model_kmer"])
    rejected = text.filter(model_kmer="NNNNNN")
    assert 0 < len(rejected) < 0.1 * len(text) and (rejected["model_mean"] == 0).all()


@pytest.mark.parametrize("molecule", DETECTORS)
def test_events_end_at_the_steps_of_a_signal(molecule):
    random = np.random.default_rng(0)
    sizes, levels = random.integers(20, 60, 200), 500 + 60 * (-1) ** np.arange(200)
    raw = (levels.repeat(sizes) + random.normal(0, 5, sizes.sum())).astype(np.int16)
    events = detect_events(raw, DETECTORS[molecule])
    assert np.isin(sizes.cumsum(), events.end).mean() > 0.95
    pieces = np.split(raw, events.start[1:])
    assert events.mean == pytest.approx([piece.mean() for piece in pieces])
    assert events.sd == pytest.approx([piece.std() for piece in pieces], abs=1e-3)


@pytest.mark.parametrize("seed", range(6))
def test_events_take_the_most_probable_of_all_paths(seed):
    random, guide = np.random.default_rng(seed), np.array([0, 1, 1, 2, 2])
    level, sd = random.normal(0, 6, 4), random.uniform(1, 2, 4)
    mean = level[np.sort(random.integers(0, 4, 5))] + random.standard_t(1.5, 5)
    stay = 1 - 3 / 5

    def probability(path):
        total = 1.0
        for value, (before, was_rejected), (kmer, is_rejected) in zip(
            mean, [(0, False), *path], path, strict=False
        ):
            step = kmer - before
            if step < 0 or is_rejected:
                total *= export.REJECT * (step == 0)
                continue
            chances = stay, 1 - stay - export.SKIP - export.REJECT, export.SKIP
            total *= (1 - export.REJECT) / 3 if was_rejected else chances[min(step, 2)]
            total *= export.SKIP_AGAIN ** (step - 2) * (1 - export.SKIP_AGAIN) if step > 1 else 1
            total *= np.exp(-(((value - level[kmer]) / sd[kmer]) ** 2) / 2) / sd[kmer] / 2.506628
        return total

    rising = (kmers for kmers in product(range(4), repeat=5) if list(kmers) == sorted(kmers))
    paths = product(rising, product((False, True), repeat=5))
    best = max(([*zip(*path, strict=True)] for path in paths), key=probability)
    assert [*zip(*export.assign_events(mean, guide, level, sd), strict=True)] == best


@pytest.mark.parametrize("jump", [2, 9, 17, 18, 19, 60])
def test_events_follow_their_kmers_across_a_gap_of_any_length(jump):
    level, sd = 20.0 * np.random.default_rng(0).permutation(100), np.full(100, 0.01)
    kmers = np.r_[0:20, 19 + jump : 100].repeat(2)
    # Rejecting an event costs less than a long skip, so the first few after the gap may be lost.
    found, is_rejected = export.assign_events(level[kmers], kmers, level, sd)
    assert (found == kmers)[~is_rejected].all() and is_rejected.mean() < 0.1


@pytest.mark.parametrize("decimals", range(8))
def test_numbers_of_any_size_and_kmers_are_spelled_exactly(decimals):
    random, powers = np.random.default_rng(decimals), 10 ** np.arange(19)
    values = np.r_[powers, powers - 1, -powers, random.integers(-powers, powers, (9, 19)).ravel()]
    k = decimals + 2
    kmers = np.append(-1, random.integers(0, 4**k, len(values) - 1))
    rows = format_rows(len(values), [Numbers(values, decimals), Kmers(kmers, k)]).decode()
    spelled = [decode(kmer) for kmer in all_kmers(4, k)[kmers]]
    assert rows.splitlines() == [
        f"{Decimal(value).scaleb(-decimals):f}\t{kmer}"
        for value, kmer in zip(values.tolist(), ["N" * k, *spelled[1:]], strict=True)
    ]


@pytest.mark.parametrize(
    ("options", "status", "words"),
    [
        ("-o a.parquet --samples", 2, "--samples is for"),
        ("-o a --summary a", 2, "the same file"),
        ("-o a --5-mers", 2, "is for direct RNA"),
        ("-o a --mod 6mA", 2, "--mod needs"),
        ("-o a --min-mapq 99", 1, "no read was aligned"),
    ],
)
def test_what_cannot_be_aligned_is_explained(cli, example, options, status, words):
    outcome = cli("align", "--reads", example / "fast5", *options.split())
    assert outcome.status == status and words in outcome.err
    assert not list(Path().iterdir())


def test_real_rrna_lies_near_the_table_and_indices_point_into_the_stored_signal(cli, data):
    import pod5

    folder = data / "rna002_ecoli_23s"
    files = "--reads", folder / "ivt.pod5", "--bam", folder / "ivt.bam"
    assert cli("align", *files, "-o", "a.parquet").status == 0
    rows = pl.read_parquet("a.parquet")
    assert rows["read_name"].n_unique() >= 200
    assert (rows["event_level_mean"] - rows["model_mean"]).abs().mean() < 3.7
    with pod5.Reader(folder / "ivt.pod5") as reader:
        stored = {str(read.read_id): read.signal for read in reader.reads()}
    name = next(name for name in rows["read_name"] if name in stored)
    own = rows.filter(read_name=name)
    means = [stored[name][a:b].mean() for a, b in own.select("start_idx", "end_idx").rows()]
    assert np.corrcoef(means, own["event_level_mean"])[0, 1] > 0.99


def test_five_mers_of_rna004_have_the_main_base_in_the_middle(cli, data):
    folder = data / "rna004_betagal"
    inputs = "align", "--reads", folder / "ivt.pod5", "--bam", folder / "ivt.bam"
    assert cli(*inputs, "-o", "9.pq").status == cli(*inputs, "--5-mers", "-o", "5.pq").status == 0
    nine, five = pl.read_parquet("9.pq"), pl.read_parquet("5.pq")
    kmers = pl.col("reference_kmer", "model_kmer").str.slice(1, 5)
    assert five.equals(nine.with_columns(kmers, pl.col("position") + 1))
    spreads = [
        five.group_by(pl.col("model_kmer").str.slice(at, 1)).mean()["event_level_mean"].std()
        for at in range(5)
    ]
    assert np.argmax(spreads) == 2


def test_a_join_that_was_stopped_goes_on(tmp_path):
    shards = [Shard.write(tmp_path / str(n), {}, {"a": b"%d" % n * 5}) for n in range(4)]
    shards[2].path.rename(tmp_path / "away")
    with pytest.raises(FileNotFoundError):
        join(shards, "a", tmp_path / "out", b"head", b"tail")
    with next(tmp_path.glob("out.*")).open("ab") as file:
        file.write(b"22")
    (tmp_path / "away").rename(shards[2].path)
    shards[0].path.unlink()
    join(shards, "a", tmp_path / "out", b"head", b"tail")
    assert (tmp_path / "out").read_bytes() == b"head00000111112222233333tail"


@pytest.mark.skipif(not shutil.which("nanopolish"), reason="nanopolish is not on the PATH")
def test_events_are_those_of_nanopolish_on_both_strands(cli, example):
    reads = shutil.copy(example / "reads.fastq.gz", ".")
    subprocess.run(["nanopolish", "index", "-d", example / "fast5", reads], check=True)
    files = "-r", reads, "-b", example / "reads.bam", "-g", example / "reference.fa"
    command = "nanopolish", "eventalign", "--scale-events", "--signal-index", "-n", *files
    theirs = pl.read_csv(subprocess.check_output(command), separator="\t")
    assert cli("align", "--reads", example / "fast5", "--read-names", "-o", "a").status == 0
    ours = pl.read_csv("a", separator="\t")
    assert ours.columns == theirs.columns
    both = ours.join(theirs, ["read_name", "start_idx", "end_idx"])
    assert len(both) > 0.95 * len(theirs)
    for name, most in {"event_stdv": 0.02, "event_length": 1e-5, "event_level_mean": 0.5}.items():
        assert (both[name] - both[f"{name}_right"]).abs().quantile(0.9) <= most
    same = both.filter(pl.col("position") == pl.col("position_right"))
    assert len(same) > 0.9 * len(both)
    same = same.filter(pl.col("model_mean") > 0, pl.col("model_mean_right") > 0)
    assert (same["model_kmer"] == same["reference_kmer"]).n_unique() == 2
    for name in ("contig", "reference_kmer", "model_kmer", "strand", "model_mean", "model_stdv"):
        assert same[name].to_list() == same[f"{name}_right"].to_list()


def test_m6anet_reads_the_dwell_and_noise_that_nanopolish_gives_it(cli, data):
    """The expected medians are those of nanopolish 0.14.0 on these reads."""
    folder = data / "rna001_curlcake_m6a"
    files = "--reads", folder / "unmod.pod5", "--bam", folder / "unmod.bam"
    assert cli("align", *files, "--threads", 1, "-o", "a").status == 0
    rows = pl.read_csv("a", separator="\t", null_values="nan")
    rows, weight = rows.filter(pl.col("model_mean") > 0), pl.col("event_length")
    features = (pl.col("event_length", "event_stdv") * weight).sum() / weight.sum()
    medians = rows.group_by("read_index", "position").agg(features).median()
    assert medians.row(0)[2:] == pytest.approx((0.00619, 2.98), rel=0.04)
