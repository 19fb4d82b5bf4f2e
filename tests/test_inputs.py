"""References, site lists, motifs, regions and read lists, as people really write them."""

import gzip
import re
import textwrap
from types import SimpleNamespace

import numpy as np
import pysam
import pytest
from synthetic import Sample, random_sequence

from modcall.chemistry.bases import decode, encode
from modcall.chemistry.motifs import IUPAC, parse_motif
from modcall.errors import ModcallError, UsageError
from modcall.reads.basecalls import read_basecalls
from modcall.reads.inputs import read_id_list
from modcall.reads.reference import Reference
from modcall.reads.regions import Intervals, parse_region
from modcall.reads.sites import read_sites
from modcall.reads.targets import Targets

CONTIGS = {"chr1": random_sequence(3000), "chr2": random_sequence(70_000, 1)}
CPGS = [match.start() for match in re.finditer("CG", CONTIGS["chr1"])]


def fasta(width=60, note=""):
    return "".join(f">{n}{note}\n{textwrap.fill(text, width)}\n" for n, text in CONTIGS.items())


def assert_contigs(path):
    with Reference(path) as reference:
        assert {name: decode(reference.fetch(name)) for name in reference.lengths} == CONTIGS
        assert decode(reference.fetch("chr2", 66_000, 66_100)) == CONTIGS["chr2"][66_000:66_100]
        return reference.indexed_path


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.encode("utf-8-sig"),
        lambda text: gzip.compress(text.encode()),
        lambda text: text.replace("T", "U").lower().encode(),
        lambda text: ("; note\n\n" + text.replace("A\n", "A \n\n").rstrip()).encode(),
    ],
)
def test_fasta_as_people_save_it(tmp_path, change):
    (tmp_path / "ref.fa").write_bytes(change(fasta(note=" a note")))
    assert_contigs(tmp_path / "ref.fa")
    assert len(list(tmp_path.iterdir())) == 1


def test_a_sound_index_is_used_also_with_bgzip(tmp_path):
    plain, packed = tmp_path / "ref.fa", tmp_path / "ref.fa.gz"
    plain.write_text(fasta())
    pysam.tabix_compress(str(plain), str(packed))
    for path in (plain, packed):
        pysam.faidx(str(path))
        assert assert_contigs(path) == path


@pytest.mark.parametrize(
    "old",
    [fasta(note=" "), fasta(61), fasta().partition(">chr2")[0], fasta().replace("chr", "abc")],
    ids=["title", "width", "fewer contigs", "names"],
)
def test_a_stale_index_is_ignored(tmp_path, old):
    path = tmp_path / "ref.fa"
    path.write_text(old)
    pysam.faidx(str(path))
    path.write_text(fasta())
    assert assert_contigs(path) != path


@pytest.mark.parametrize("text", ["", "ACGT\n", ">a\nMKLE\n", ">a\nAC\n>a\nGT\n", ">\nAC\n"])
def test_what_is_not_a_reference_is_refused(tmp_path, text):
    (tmp_path / "ref.fa").write_text(text)
    with pytest.raises(ModcallError, match="ref.fa"):
        Reference(tmp_path / "ref.fa")


@pytest.fixture
def sample(tmp_path):
    return Sample(tmp_path, CONTIGS).add("plus", 0, 3000).add("minus", 0, 3000, flag=16)


def wanted(sample, text, **options):
    (sample.folder / "sites.bed").write_bytes(text if isinstance(text, bytes) else text.encode())
    reads = sample.load(sites=sample.folder / "sites.bed", **{"motifs": []} | options)
    return {name: sorted(read.positions[c.index[c.wanted]]) for name, (read, c) in reads.items()}


@pytest.mark.parametrize(
    "row",
    [
        "chr1\t{0}\t{2}\n",
        "chr1\t{0}\t{2}\tCpG\n",
        "chr1\t{0}\t{1}\nchr1\t{1}\t{2}\nchr1\t{0}\t{1}\n",
        "chr1 {0} {1} . 0 +\r\nchr1  {1} {2} . 0 -\r\n\r\n",
        "chr1\t{0}\t{1}\t+\n# note\nchr1\t{1}\t{2}\t-\n",
        "chr1\t{0}\t{2}\tx\t0\t.\t{0}\t{2}\t0\t1\t2\t0\n",
    ],
)
def test_site_lists_in_many_shapes(sample, row):
    text = "track name=x\n" + "".join(row.format(at, at + 1, at + 2) for at in CPGS[::-1])
    found = wanted(sample, gzip.compress(text.encode("utf-8-sig")))
    assert found == {"plus": CPGS, "minus": [at + 1 for at in CPGS]}


def test_several_site_lists_are_joined_and_each_is_checked(sample):
    paths = [sample.folder / name for name in ("a.bed", "b.bed", "late.bed")]
    for path, sites in zip(paths, (CPGS[::2], CPGS[1::2], np.add(CPGS, 1)), strict=True):
        path.write_text("".join(f"chr1\t{at}\t{at + 1}\t+\n" for at in sites))
    read, candidates = sample.load(sites=paths[:2], motifs=[])["plus"]
    assert read.positions[candidates.index[candidates.wanted]].tolist() == CPGS
    with pytest.raises(ModcallError, match="late.bed look 1-based"):
        sample.load(sites=paths)


def test_a_wide_interval_names_every_parent_base_on_its_strand(sample):
    expected = [at for at in range(100, 200) if CONTIGS["chr1"][at] == "G"]
    assert wanted(sample, "chr1\t100\t200\t.\t0\t-\n") == {"minus": expected}


def test_unlisted_motif_sites_are_unknown_neighbours(sample):
    (sample.folder / "one.bed").write_text(f"chr1\t{CPGS[5]}\t{CPGS[5] + 1}\n")
    read, candidates = sample.load(sites=sample.folder / "one.bed", motifs=[])["plus"]
    assert read.positions[candidates.index].tolist() == CPGS
    assert np.flatnonzero(candidates.wanted).tolist() == [5]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("chr1\t{1}\t{2}\t.\t0\t+\n", "look 1-based"),
        ("chr1\t{1}\t{2}\n", "look 1-based"),
        ("chr1\t{1}\t{1}\n", "line 1: start equals end, as in a 1-based list"),
        ("1\t{0}\t{1}\n", 'says "1"; the reference says "chr1"'),
        ("chr2\t{0}\t{1}\t.\t0\t+\n", "another reference"),
        ("chr1\t{0}\t9999\n", "past the end of chr1"),
        ("chr1\t{0}\t{1}\t.\t0\tplus\n", "not a strand"),
        ("chr1\t{0}\n", "column 3"),
        ("# nothing\n", "no rows"),
    ],
)
def test_wrong_site_lists_are_named_as_such(sample, row, message):
    with pytest.raises(ModcallError, match=message):
        wanted(sample, "".join(row.format(at, at + 1, at + 2) for at in CPGS))


def test_sites_of_another_modification_are_passed_over(sample, caplog):
    adenines = [match.start() + 1 for match in re.finditer("GA", CONTIGS["chr1"])]
    rows = "".join(f"chr1\t{at}\t{at + 1}\t.\t0\t+\n" for at in adenines + CPGS[::3])
    assert wanted(sample, rows) == {"plus": CPGS[::3]}
    assert "which are not on C" in caplog.text


def test_the_peaks_of_a_scan_may_lie_on_any_base(sample, caplog):
    peaks = range(100, 2900, 7)
    rows = "".join(f"chr1\t{at}\t{at + 1}\tpeak\t500\t+\n" for at in peaks)
    assert wanted(sample, rows) == {"plus": [at for at in peaks if CONTIGS["chr1"][at] == "C"]}
    assert "which are not on C" in caplog.text
    with pytest.raises(ModcallError, match="another reference"):
        wanted(sample, rows.replace("peak", "site"))


@pytest.mark.parametrize("name", ["#1", '"1', '"1"', 'a"b', "track"])
def test_sites_that_modcall_wrote_are_read_whatever_their_contig_is_named(tmp_path, name):
    sample = Sample(tmp_path, dict.fromkeys([name, "chr1"], CONTIGS["chr1"]))
    first = sample.add("odd", 0, 900, contig=name).add("plain", 0, 900).call("first")
    assert {row[0] for row in first.sites} == {name, "chr1"}
    assert sample.call(sites=first.folder / "sites.bed").sites == first.sites


def test_a_site_that_is_commented_out_is_passed_over(sample, caplog):
    rows = [f"chr1\t{at}\t{at + 1}\t+\n" for at in CPGS]
    assert wanted(sample, "#chr1\t5\t5\t+\n#" + "".join(rows)) == {"plus": CPGS[1:]}
    assert not caplog.text


def test_motifs_agree_with_regular_expressions():
    random = np.random.default_rng(0)
    sequence = "".join(random.choice(list("ACGTN"), 2000))
    for _ in range(50):
        before, after = ("".join(random.choice(list(IUPAC), random.integers(3))) for _ in range(2))
        motif = parse_motif(f"{before}c{after}:{len(before)}", "C")
        pattern = "".join(f"[{IUPAC[letter]}]" for letter in motif.pattern)
        expected = [
            match.start() + len(before) for match in re.finditer(f"(?={pattern})", sequence)
        ]
        assert np.flatnonzero(motif.find(encode(sequence))).tolist() == expected
        targets = Targets("C", (motif,), None, None, neighbours=(parse_motif("CN:0", "C"),))
        found = targets.candidates(SimpleNamespace(bases=encode(sequence)))
        assert found.index[found.wanted].tolist() == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [("CCWGG", "CCWGG:0 or CCWGG:1"), ("CG:1", "counts from 0"), ("GAT", "no C"), ("C-G", "IUPAC")],
)
def test_unclear_motifs_are_refused(text, message):
    with pytest.raises(UsageError, match=message):
        parse_motif(text, "C")


def test_regions_are_read_as_by_samtools():
    lengths = {"chr1": 5000, "HLA:01": 90}
    assert parse_region("chr1:1,001-2000", lengths) == ("chr1", 1000, 2000)
    assert parse_region("chr1:4001", lengths) == ("chr1", 4000, 5000)
    assert parse_region("HLA:01", lengths) == ("HLA:01", 0, 90)
    for text in ("1:1-5", "chr1:9-5", "chr1:6000-7000", "chr1:x"):
        with pytest.raises(UsageError):
            parse_region(text, lengths)


def test_intervals_agree_with_brute_force():
    random = np.random.default_rng(0)
    for _ in range(50):
        starts = random.integers(0, 100, random.integers(1, 12)).astype(np.uint32)
        ends = starts + random.integers(1, 15, len(starts)).astype(np.uint32)
        positions = np.arange(*sorted(random.choice(120, 2, replace=False)))[::-1]
        expected = ((starts <= positions[:, None]) & (positions[:, None] < ends)).any(axis=1)
        intervals = Intervals.union(starts, ends)
        assert np.array_equal(intervals.contains(positions), expected)
        assert intervals.overlaps(positions[-1], positions[0] + 1) == expected.any()


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffread_id\r\n# plus\r\n\r\nMINUS\t12\r\n",
        "@minus runid=1\n",
        "filename\tparent_read_id\tread_id\nmy run.pod5\tplus\tminus\n",
        '"","Read ID"\n"1","minus"\n',
    ],
)
def test_a_read_list(sample, text):
    (sample.folder / "ids.txt").write_text(text)
    results = sample.call(read_list=sample.folder / "ids.txt")
    assert {row["read_id"] for row in results.calls} == {"minus"}
    assert results.skipped == {"not in the read list": 1}


@pytest.mark.parametrize("kind", ["fasta", "index", "sites", "fastq", "ids"])
def test_fuzzed_text_is_read_or_refused(tmp_path, kind):
    genome, path = tmp_path / "ref.fa", tmp_path / "fuzzed"
    genome.write_text(">a x\nACGTACGT\nACG\n>b\nCGCG\n")

    def fetch_all(path):
        with Reference(path) as reference:
            return [decode(reference.fetch(name)) for name in reference.lengths]

    def read_index(_):
        assert fetch_all(genome) == ["ACGTACGTACG", "CGCG"]

    def read_bed(path):
        with Reference(genome) as reference:
            read_sites([path], reference, "C")

    text, read = {
        "fasta": (genome.read_text(), fetch_all),
        "index": ("a\t11\t5\t8\t9\nb\t4\t21\t4\t5\n", read_index),
        "sites": ("a\t1\t2\tm\t0\t+\nb\t0\t4\tm\t0\t-\n", read_bed),
        "fastq": ("@a ts:i:3\nACGT\n+\nIIII\n" * 2, lambda path: list(read_basecalls([path]))),
        "ids": ("read_id,length\n@a,12\n# note\nb\n", read_id_list),
    }[kind]
    path = tmp_path / "ref.fa.fai" if kind == "index" else path
    random, refused = np.random.default_rng(0), 0
    for _ in range(150):
        content = bytearray(text.encode())
        for place in random.integers(len(content) - 3, size=random.integers(1, 3)):
            noise = random.choice(list(b"\t\n >@+-0129AN\0\xff{"), random.integers(3))
            content[place : place + 1] = bytes(noise.tolist())
        path.write_bytes(content)
        try:
            read(path)
        except ModcallError as error:
            assert str(tmp_path) in str(error)
            refused += 1
    assert refused < 150
