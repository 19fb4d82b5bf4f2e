"""Every aligned part of a read is called, and each base of the read once."""

from contextlib import suppress

import numpy as np
import pysam
import pytest
from synthetic import Results, Sample, random_sequence, reverse_complement

import modcall
from modcall.calling.merge import merge
from modcall.errors import ReadSkipped
from modcall.formats.calls import read_calls
from modcall.pipeline.outcomes import Outcome
from modcall.reads import reasons
from modcall.reads.inputs import Inputs
from modcall.reads.readset import ReadSet
from modcall.reads.supplementary import MinMapq, Part, linked_parts, own_bases


def add_parts(sample, name, length, parts, *, clip="S", has_links=True):
    """`parts` has (first base, bases, start, is_reverse, quality); the primary is first."""
    genome = sample.contigs["chr1"]
    spans = [(length - at - n if back else at, n) for at, n, _, back, _ in parts]
    links = [
        f"chr1,{start + 1},{'+-'[back]},{before}S{n}M{length - before - n}S,{quality},0;"
        for (before, n), (_, _, start, back, quality) in zip(spans, parts, strict=True)
    ]
    sample.add_signal(name, 10 * length)
    for number, ((before, n), (*_, start, back, quality)) in enumerate(
        zip(spans, parts, strict=True)
    ):
        letter, after = clip if number else "S", length - before - n
        pad = "A" * (letter == "S")
        sample.add(
            name,
            start,
            flag=16 * back + 2048 * (number > 0),
            quality=quality,
            cigar=f"{before}{letter}" * (before > 0) + f"{n}M" + f"{after}{letter}" * (after > 0),
            sequence=pad * before + genome[start : start + n] + pad * after,
            tags=["SA:Z:" + "".join(links[:number] + links[number + 1 :])] * has_links,
            signal=False,
        )


def chimeras(tmp_path, **options):
    sample, random = Sample(tmp_path), np.random.default_rng(0)
    for number in range(25):
        parts = []
        for at in random.permutation(4)[: random.integers(2, 5)].tolist():
            start, is_reverse = 300 * int(random.integers(9)), int(random.integers(2))
            parts.append((100 * at, int(random.integers(80, 160)), start, is_reverse, 60))
        add_parts(sample, f"read{number}", 460, parts, **options)
    return sample


def bases_by_read(**inputs):
    found = {}
    with ReadSet(Inputs(**inputs), threads=1) as reads:
        for read, _ in reads.iterate(reads.targets(())):
            found.setdefault(read.id, []).extend(read.basecall_index[read.basecall_index >= 0])
    return found


@pytest.mark.parametrize("clip", "SH")
@pytest.mark.parametrize("has_links", [True, False])
def test_each_aligned_base_is_used_once(tmp_path, clip, has_links):
    sample, expected = chimeras(tmp_path, clip="S"), {}
    for record in pysam.AlignmentFile(str(sample.sam)):
        aligned = np.arange(record.query_alignment_start, record.query_alignment_end)
        expected.setdefault(record.query_name, set()).update(
            459 - aligned if record.is_reverse else aligned
        )
    sample = chimeras(tmp_path / "again", clip=clip, has_links=has_links)
    found = bases_by_read(reads=sample.reads, bam=sample.sam, reference=sample.reference)
    assert {name: sorted(bases) for name, bases in found.items()} == {
        name: sorted(bases) for name, bases in expected.items()
    }


@pytest.mark.parametrize("has_links", [True, False])
def test_region_parts_trim_and_count_as_one_run_does(tmp_path, has_links):
    sample, bam = chimeras(tmp_path, clip="H", has_links=has_links), tmp_path / "sorted.bam"
    pysam.sort("-o", str(bam), str(sample.sam))
    pysam.index(str(bam))
    whole = sample.call(bam=bam)
    assert whole.run["reads"] == {"total": 25, "called": 25, "skipped": {}}
    rows = whole.table("reads.tsv.gz")
    assert len(rows) == len(sample.records) == whole.run["alignments"]["total"]
    called = [row["alignment"] == "supplementary" for row in rows if row["outcome"] == "called"]
    assert [record.is_supplementary for record in whole.records] == called
    regions = ("chr1:1-950", "chr1:951-1900", "chr1:1901")
    parts = [sample.call(region, bam=bam, regions=region).folder for region in regions]
    merged = Results(merge(parts, output=tmp_path / "merged").folder)
    assert merged.calls == whole.calls
    assert not has_links or (merged.content, merged.run) == (whole.content, whole.run)


def test_what_is_left_out_is_counted_and_a_skipped_part_takes_no_base(tmp_path):
    sample = Sample(tmp_path)
    add_parts(sample, "inside", 300, [(0, 300, 0, 0, 60), (50, 100, 900, 0, 60)])
    add_parts(sample, "rescued", 300, [(0, 300, 0, 0, 0), (50, 200, 900, 0, 60)])
    sample.add("garbled", 0).add("garbled", 900, flag=2048, tags=["SA:Z:x"], signal=False)
    run = sample.call().run
    assert run["alignments"]["skipped"] == {
        reasons.COVERED: 1,
        reasons.LOW_QUALITY: 1,
        "malformed SA tag": 1,
    }
    assert run["reads"]["called"] == 3


def test_mapping_keeps_both_sides_of_a_rearrangement(tmp_path):
    genome = random_sequence(9000)
    sample = Sample(tmp_path, {"chr1": genome})
    sample.add_signal("a", 25_000)
    read = genome[7500:] + reverse_complement(genome[2000:3000])
    (tmp_path / "a.fastq").write_text(f"@a\n{read}\n+\n{'I' * len(read)}\n")
    (bases,) = bases_by_read(reads=sample.reads, fastq=tmp_path / "a.fastq").values()
    assert len(bases) == len(set(bases)) > 2490


def test_a_fuzzed_sa_tag_is_read_or_refused():
    random, record, read = np.random.default_rng(0), pysam.AlignedSegment(), 0
    record.cigarstring = "50S50M"
    for _ in range(2000):
        text = list("chr1,9,-,5S40M2I53S,60,3;chr2,100,+,10H90M,0,0;")
        text[random.integers(len(text))] = random.choice([*",;+-SM09 é", "", "9" * 30])
        record.set_tag("SA", "".join(text))
        with suppress(ReadSkipped):
            part = Part(True, -50, 50, "chr1", 0, 60)
            start, end = own_bases(part, linked_parts(record), MinMapq(10, 10))
            assert 50 <= start < end <= 100
            read += 1
    assert 0 < read < 2000


def test_rows_of_the_first_format_parse():
    assert Outcome.parse("a\ta\tchr1\t5\t3\t2\t2\tcalled\n").alignment == "only"


def test_reads_across_the_origin_of_a_circle(data, tmp_path):
    folder = data / "faults/origin"
    run = modcall.call(
        reads=data / "r94_ecoli/amplified.pod5",
        bam=folder / "reads.bam",
        reference=folder / "ref.fa",
        motifs="CG",
        output=tmp_path / "calls",
    ).run
    assert (run["reads"]["total"], run["reads"]["called"]) == (112, 105)
    assert run["alignments"]["supplementary"] > 20 and not run["alignments"]["skipped"]


@pytest.mark.parametrize(
    ("stem", "reference"),
    [("r9_ecoli_controls/pcr", "ecoli_k12.fa"), ("r94_na12878/na12878", "r94_na12878/ref.fa")],
)
def test_each_read_site_of_nanopolish_is_called_or_counted(data, tmp_path, stem, reference):
    """Unlike nanopolish, modcall gives no call where a read shows another base or none."""
    path = data / stem
    peer = read_calls(path.parent / "peers" / f"{path.name}.nanopolish.tsv.gz")
    files = {"reads": f"{path}.pod5", "bam": f"{path}.bam", "reference": data / reference}
    summary = modcall.call(**files, motifs="CG", threads=1, output=tmp_path / "calls")
    calls, counts = read_calls(summary.folder), summary.run["read_sites"]
    assert set(calls["read_id"]) >= set(peer["read_id"])
    assert counts["total"] >= len(peer) and counts["called"] == len(calls) > 0.93 * len(peer)
