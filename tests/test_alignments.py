"""From alignments to the reads that an engine sees."""

import os

import numpy as np
import pysam
import pytest
from synthetic import Sample, random_sequence, reverse_complement

from modcall.chemistry.bases import decode
from modcall.chemistry.modifications import get_modifications
from modcall.errors import ModcallError
from modcall.reads.basecalls import read_basecalls
from modcall.reads.cigar import reference_positions
from modcall.reads.inputs import Inputs
from modcall.reads.readset import ReadSet
from modcall.reads.signals.fast5 import Fast5Reader


def test_random_cigars_agree_with_pysam_on_both_strands(tmp_path):
    sample, random = Sample(tmp_path), np.random.default_rng(0)
    genome = sample.contigs["chr1"]
    for number in range(30):
        start = at = int(random.integers(500))
        cigar, sequence = "3H" * (number % 3 == 0) + "4S", "TTTT"
        for gap in [*random.choice(list("IDN"), 12), "S"]:
            run, size = int(random.integers(10, 40)), int(random.integers(1, 30))
            cigar += f"{run}{random.choice(['M', '='])}{size}{gap}"
            sequence += genome[at : at + run] + "A" * size * (gap in "IS")
            at += run + size * (gap in "DN")
        sample.add(f"r{number}", start, cigar=cigar, sequence=sequence, flag=16 * (number % 2))
    reads = sample.load(motifs=["C"])
    for record in pysam.AlignmentFile(str(sample.sam)):
        read, _ = reads[record.query_name]
        hard = 3 * record.cigarstring.startswith("3H")
        called = "N" * hard + record.query_sequence
        pairs = [
            (at, -1 if query is None else query + hard)
            for query, at, operation in record.get_aligned_pairs(with_cigar=True)
            if at is not None and operation != pysam.CREF_SKIP
        ]
        bases = "".join(genome[at] for at, _ in pairs)
        places = [-1 if at is None else at for at in record.get_reference_positions(True)]
        assert reference_positions(record).tolist() == places[:: -1 if record.is_reverse else 1]
        if record.is_reverse:
            pairs = [
                (at, -1 if query < 0 else len(called) - 1 - query) for at, query in pairs[::-1]
            ]
            bases, called = reverse_complement(bases), reverse_complement(called)
        assert list(zip(read.positions, read.basecall_index, strict=True)) == pairs
        assert (decode(read.bases), decode(read.basecall)) == (bases, called)


def test_a_motif_is_found_across_an_intron_in_a_reference_spelled_with_u(tmp_path):
    exons = "T" * 20 + "GGA", "CT" + "T" * 20
    sample = Sample(tmp_path, {"chr1": ("G" * 100).join(exons).replace("T", "u")}, "rna002")
    sample.add("spliced", 0, cigar="23M100N22M", sequence="".join(exons), tags=["ts:A:+"])
    assert sample.call(mods=["m6A"], motifs="DRACU").positions == {(22, "+")}


def test_split_reads_are_cut_from_their_parent_and_keep_their_own_ids(tmp_path):
    sample = Sample(tmp_path)
    sample.add_signal("parent", 5000)
    for name, origin in (("first", 0), ("second", 2100)):
        tags = ["pi:Z:parent", f"sp:i:{origin}", "ts:i:10", "ns:i:2000"]
        sample.add(name, origin // 2, tags=tags, signal=False)
    read, _ = sample.load()["second"]
    assert (read.signal.raw[0], len(read.signal.raw)) == (500, 2000)
    results = sample.call()
    assert {row["read_id"] for row in results.calls} == {"first", "second"}
    assert results.run["reads"] == {"total": 2, "called": 2, "skipped": {}}


def test_each_read_counts_once_whatever_its_other_records(tmp_path):
    sample = Sample(tmp_path).add("a", 0)
    expected = sample.call("alone").content
    sample.add("a", 900, flag=256, signal=False).add("a", 0).add("a", 3)
    assert sample.call().content == expected


def test_bam_sam_and_cram_in_any_order_give_the_same_calls(tmp_path):
    sample = Sample(tmp_path / "a folder").add_many(30)
    expected = sample.call().content[:3]
    copy = tmp_path / "ref.fa"
    copy.write_bytes(sample.reference.read_bytes())
    for name, options in {"by_name.bam": ["-n"], "sorted.bam": [], "sorted.cram": []}.items():
        pysam.sort(*options, "--reference", str(copy), "-o", str(tmp_path / name), str(sample.sam))
    copy.unlink()
    for name in ("by_name.bam", "sorted.bam", "sorted.cram"):
        assert sample.call(name, bam=tmp_path / name).content[:3] == expected
    assert not list(sample.folder.glob("*.fai"))


def test_regions_agree_with_no_index_an_index_and_a_stale_one(tmp_path):
    sample = Sample(tmp_path).add_many(20)
    bam, regions = tmp_path / "sorted.bam", ["chr1:1,501-1,600", "chr1:701-1400"]
    pysam.sort("-o", str(bam), str(sample.sam))
    pysam.index(str(bam))
    results = sample.call("indexed", bam=bam, regions=regions)
    assert results.content == sample.call("plain", regions=regions).content
    assert sample.call("part", bam=bam, regions=regions, prior="flat").calls == [
        row
        for row in sample.call("whole", prior="flat").calls
        if 700 <= int(row["position"]) < 1400 or 1500 <= int(row["position"]) < 1600
    ]
    pysam.sort("-o", str(bam), str(sample.add("new", 800).sam))
    os.utime(f"{bam}.bai", (0, 0))
    expected = sample.call("plain again", regions=regions).content
    assert sample.call("stale", bam=bam, regions=regions).content == expected


def test_random_regions_of_indexed_files_find_every_read(tmp_path):
    contigs = {name: random_sequence(4000, seed) for seed, name in enumerate("cab")}
    sample, random = Sample(tmp_path, contigs).add_many(60), np.random.default_rng(0)
    pysam.faidx(str(sample.reference))
    for name in ("sorted.bam", "sorted.cram"):
        path = tmp_path / name
        pysam.sort("--reference", str(sample.reference), "-o", str(path), str(sample.sam))
        pysam.index(str(path))
        for threads in (1, 16):
            starts = random.integers(1, 3900, 9)
            regions = [f"{'abc'[start % 3]}:{start}-{start + 60}" for start in starts]
            options = {"regions": regions, "force": True}
            found = sample.call("indexed", bam=path, threads=threads, **options)
            assert found.content[:3] == sample.call(**options).content[:3]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("chr1", "1", 'says "1"; the reference says "chr1"'),
        ("LN:3000", "LN:3001", "mapped to another reference"),
        ("@SQ\tSN:chr1\tLN:3000\n", "@HD\tVN:1.6\n", "that its header has their @SQ lines"),
        ("\t0\tchr1", "\t4\tchr1", "is any read mapped"),
        ("200M", "201M", "cannot read .*reads.sam.*record 1 is malformed"),
    ],
)
def test_unusable_alignments_are_explained(tmp_path, old, new, message):
    sample = Sample(tmp_path).add("a", 0)
    sample.sam.write_text(sample.sam.read_text().replace(old, new))
    with pytest.raises(ModcallError, match=message):
        sample.call()
    assert not (tmp_path / "out").exists()


def test_a_tag_that_is_not_text_costs_no_read(tmp_path):
    sample = Sample(tmp_path).add("a", 0).add("b", 0, tags=["fn:Z:é"])
    sample.sam.write_text(sample.sam.read_text(), encoding="latin-1")
    assert sample.call().skipped == {}


def test_unused_contigs_in_the_header_are_harmless(tmp_path):
    sample = Sample(tmp_path).add("a", 0)
    expected = sample.call("plain").content
    sample.sam.write_text("@SQ\tSN:decoy\tLN:900000000\n" + sample.sam.read_text())
    assert sample.call().content == expected


def test_a_header_that_lies_about_the_order(tmp_path):
    sample, bam = Sample(tmp_path).add("b", 500).add("a", 0), tmp_path / "lying.bam"
    sample.sam.write_text("@HD\tVN:1.6\tSO:coordinate\n" + sample.sam.read_text())
    pysam.view("-b", "-o", str(bam), str(sample.sam), catch_stdout=False)
    assert sample.call("lied to", bam=bam).content == sample.call().content


def test_another_sequence_of_the_same_length_is_noticed(tmp_path):
    sample = Sample(tmp_path).add("a", 0)
    sample.reference.write_text(f">chr1\n{random_sequence(3000, seed=1)}\n")
    with pytest.raises(ModcallError, match="does not match the reference"):
        sample.call()


def test_fastq_is_mapped_on_both_strands_with_its_tags(tmp_path):
    sample = Sample(tmp_path).add("plus", 100, 800).add("minus", 1200, 800, flag=16)
    plus, minus = sample.contigs["chr1"][100:900], sample.contigs["chr1"][1200:2000]
    fastq = tmp_path / "reads.fastq"
    fastq.write_text(
        f"@plus runid=1\r\n{plus.lower().replace('t', 'u')}\r\n+\r\n{'I' * 800}\r\n\r\n"
        f"@minus\tts:i:30\n{reverse_complement(minus)}\n+\n{'I' * 800}\n"
    )
    mapped = sample.call("mapped", bam=None, fastq=fastq)
    assert mapped.calls == sample.call().calls and mapped.records[1].get_tag("ts") == 30
    fastq.write_text(fastq.read_text()[:-100])
    with pytest.raises(ModcallError, match="line 6: not a whole"):
        sample.call("cut", bam=None, fastq=fastq)


def real_reads(mod, motif, **inputs):
    with ReadSet(Inputs(motifs=[motif], **inputs), threads=1) as reads:
        targets = reads.targets(get_modifications([mod], reads.chemistry.molecule))
        return [read for read, _ in reads.iterate(targets)]


def test_basecalls_inside_fast5_are_mapped_with_the_newest_moves(data, tmp_path):
    path = data / "containers/slow5tools/single_fast5_v2.0.fast5"
    (basecall,) = Fast5Reader(path, tmp_path).basecalls()
    (tmp_path / "ref.fa").write_text(f">transcript\n{basecall.sequence}\n")
    (read,) = real_reads("m6A", "A", reads=[path], reference=tmp_path / "ref.fa")
    moves = basecall.tags.split("\t")[1].split(",")[2:]
    assert moves.count("1") == len(read.basecall) == len(basecall.sequence)


def test_real_split_reads_of_an_unaligned_bam(data):
    folder = data / "rna002_ecoli_23s"
    unaligned = folder / "native.dorado_unaligned.bam"
    with pysam.AlignmentFile(str(unaligned), check_sq=False) as bam:
        children = {record.query_name for record in bam if record.has_tag("pi")}
    reads = real_reads("m6A", "A", reads=[folder / "native.pod5"], fastq=unaligned)
    assert sum(read.id in children for read in reads) >= 15


def write_unaligned(sample, path, mode):
    """The sample's reads as a basecaller writes them. Returns the header's lines and the tags."""
    lines = ["@RG\tID:run\tDS:basecall_model=x runid=y", "@PG\tID:basecaller", "@CO\tmy note"]
    qs = 12.5 if mode == "w" else float(np.float32(12.345678))  # SAM text has only six digits.
    tags = {"RG": "run", "BC": "barcode 01", "qs": qs, "pt": 93}
    header = pysam.AlignmentHeader.from_text("".join(f"{line}\n" for line in lines))
    with pysam.AlignmentFile(str(path), mode, header=header) as file:
        for fields in sample.records:
            record = pysam.AlignedSegment(header)
            record.query_name, record.flag, record.query_sequence = fields[0], 4, fields[9]
            record.set_tags(list(tags.items()))
            file.write(record)
    return lines, tags


@pytest.mark.parametrize("option", ["bam", "fastq"])
@pytest.mark.parametrize(("name", "mode"), [("u.bam", "wb"), ("u.sam", "w"), ("u.cram", "wc")])
def test_unaligned_records_are_mapped_with_every_tag_and_header_line(tmp_path, option, name, mode):
    sample = Sample(tmp_path).add("a", 0, 900).add("b", 500, 900)
    lines, tags = write_unaligned(sample, tmp_path / name, mode)
    results = sample.call(**{"bam": None, option: tmp_path / name})
    assert results.positions == sample.call("aligned").positions
    for record in results.records:
        assert {tag: record.get_tag(tag) for tag in tags} == tags
        assert set(lines) <= set(str(record.header).splitlines())


def test_aligned_and_unaligned_files_together_are_refused(tmp_path):
    sample = Sample(tmp_path).add("a", 0, 900)
    write_unaligned(sample, unaligned := tmp_path / "u.bam", "wb")
    with pytest.raises(ModcallError, match="reads.sam is aligned already"):
        sample.call(bam=[unaligned, sample.sam])
    with pytest.raises(ModcallError, match="no read in .*u.bam is mapped"):
        sample.call(bam=[sample.sam, unaligned])


@pytest.mark.parametrize(("title", "hints"), [("child", 1), ("child\tpi:Z:a", 0), ("a", 0)])
def test_split_reads_in_a_fastq_file_get_a_hint_to_give_the_bam(tmp_path, caplog, title, hints):
    sample = Sample(tmp_path).add("a", 0, 900).add("b", 500, 900)
    titles = zip((title, "b"), sample.records, strict=True)
    (tmp_path / "a.fq").write_text("".join(f"@{t}\n{r[9]}\n+\n{'I' * 900}\n" for t, r in titles))
    assert len(sample.load(bam=None, fastq=tmp_path / "a.fq")) == 2 - hints
    assert caplog.text.count("give its BAM as --bam") == hints


@pytest.mark.parametrize(
    ("chemistry", "min_mapq", "kept"), [("rna002", None, 12), ("rna002", 10, 4), ("r9.4", None, 4)]
)
def test_rna_keeps_the_reads_that_two_isoforms_share(tmp_path, chemistry, min_mapq, kept):
    shared, own = random_sequence(900, seed=1), random_sequence(1200, seed=2)
    sample = Sample(tmp_path, {"chr1": own[:600] + shared, "chr2": own[600:] + shared}, chemistry)
    for number in range(12):
        sample.add(f"r{number}", 50 * number * (number < 4) + 700 * (number >= 4), 700)
    records = (f"@{r[0]}\n{r[9]}\n+\n{'I' * 700}\n" for r in sample.records)
    (tmp_path / "a.fq").write_text("".join(records))
    assert len(sample.load(bam=None, fastq=tmp_path / "a.fq", min_mapq=min_mapq)) == kept


def test_leaving_reads_out_on_purpose_gives_no_warning(tmp_path, caplog):
    caplog.set_level("WARNING")
    sample = Sample(tmp_path).add("a", 0).add("b", 0).add("c", 0)
    (tmp_path / "ids").write_text("a\n")
    assert sample.call("listed", read_list=tmp_path / "ids").skipped == {"not in the read list": 2}
    for number in range(9):
        sample.add_signal(f"of_another_barcode_{number}", 1000)
    assert sample.call("barcode").skipped == {"no primary alignment": 9}
    assert not caplog.text
    for number in range(9):
        sample.add(f"of_another_run_{number}", 0, signal=False)
    sample.call("mixed")
    assert "from the same run" in caplog.text


def test_a_sample_depends_on_the_seed_alone(tmp_path):
    sample = Sample(tmp_path).add_many(30)
    with ReadSet(Inputs(reads=[sample.reads], motifs=["C"]), threads=1) as reads:
        targets = reads.targets(sample.modifications(None))
        first, again, other = (
            [read.id for read, _ in reads.iterate(targets, reads.sample(targets, 8, seed))]
            for seed in (1, 1, 2)
        )
    assert first == again != other and len(first) == 8


def test_bases_written_as_equals_signs_are_the_reference(tmp_path):
    sample = Sample(tmp_path).add("a", 0, flag=16, cigar="7H200M3H").add("b", 300)
    sample.sam.write_text(sample.sam.read_text().replace("\t*\n", f"\t{'I5' * 100}\n"))
    expected = sample.call("spelled").content
    for record in sample.records:
        sample.sam.write_text(sample.sam.read_text().replace(record[9][5:], "=" * 195))
    assert sample.call().content == expected


def test_a_filter_that_takes_most_reads_is_named_even_when_quiet(tmp_path, caplog):
    sample = Sample(tmp_path).add("a", 0).add("b", 0, quality=0).add("c", 0, quality=0)
    caplog.set_level("WARNING")
    sample.call()
    assert "--min-mapq" in caplog.text


@pytest.mark.parametrize(
    ("title", "tags"),
    [
        ("a\tts:A:+\tts:i:30\tts:i:9", "\tts:i:30"),
        ("a mv:B:c,5,1,0 qs:f:9.5", "\tmv:B:c,5,1,0\tqs:f:9.5"),
        ("a\tDS:Z:gpu:Tesla T4\tNM:i:3\tSA:Z:x", "\tDS:Z:gpu:Tesla T4"),
        ("a mv:B:c,5,,1 ns:i:99999999999", ""),
        ("a runid=1 parent_read_id=b", "\tpi:Z:b"),
        ("a parent_read_id=a MM:Z:C+m?,0; ML:B:C,200", "\tMM:Z:C+m?,0;\tML:B:C,200"),
    ],
)
def test_tags_in_fastq_titles(tmp_path, title, tags):
    (tmp_path / "a.fq").write_text(f"@{title}\nACGT\n+\nIIII\n")
    assert [read.tags for read in read_basecalls([tmp_path / "a.fq"])] == [tags]


@pytest.mark.parametrize(
    ("folder", "name", "least"),
    [("rna004_ecoli_trna", "wt", 175), ("rna004_yeast_trna", "native", 130)],
)
def test_trna_maps(data, tmp_path, folder, name, least):
    with pysam.AlignmentFile(str(data / folder / f"{name}.bam")) as bam:
        records = {record.query_name: record for record in bam}
    sequences = {read_id: record.get_forward_sequence() for read_id, record in records.items()}
    fastq = tmp_path / "reads.fastq"
    fastq.write_text("".join(f"@{n}\n{s}\n+\n{'I' * len(s)}\n" for n, s in sequences.items()))
    reads = real_reads("m6A", "A", reads=data / folder / f"{name}.pod5", fastq=fastq)
    assert sum(read.contig == records[read.id].reference_name for read in reads) >= least
