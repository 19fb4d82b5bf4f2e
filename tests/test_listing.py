"""Many files of alignments, listed in pieces, and reads drawn from anywhere in them."""

import gzip
import zlib

import numpy as np
import pysam
import pytest
from synthetic import Sample, random_sequence

from modcall.errors import ModcallError
from modcall.reads import alignments, listing, pool, raw_bam, rows
from modcall.reads.alignments import Alignments
from modcall.reads.ids import hash_ids, pack_ids
from modcall.reads.inputs import Inputs
from modcall.reads.readset import ReadSet
from modcall.reads.reference import Reference
from modcall.reads.regions import Region
from modcall.reads.samples import draw_reads

CONTIGS = {"b": random_sequence(90_000), "a": random_sequence(60_000, 1), "empty": "ACGT" * 50}


@pytest.fixture
def small_pieces(monkeypatch):
    monkeypatch.setattr(raw_bam, "SPAN_BYTES", 30_000)
    monkeypatch.setattr(rows, "_ROWS_PER_SAMPLE", 4)
    monkeypatch.setattr(rows, "_SAMPLES_PER_TASK", 200)
    monkeypatch.setattr(listing, "_FAR_ROWS", 20)


def sorted_bam(sam, path, *options):
    pysam.sort(*options, "-o", str(path), str(sam))
    pysam.index(str(path))
    return path


def cut_anywhere(path, target, change=bytes):
    """Write blocks that begin inside records, as htsjdk does."""
    data = change(gzip.decompress(path.read_bytes()))
    empty = path.read_bytes()[-28:]
    with target.open("wb") as file:
        for start in range(0, len(data), 9001):
            plain = data[start : start + 9001]
            packed = zlib.compress(plain, 1, -15)
            file.write(empty[:16] + (len(packed) + 25).to_bytes(2, "little") + packed)
            file.write(zlib.crc32(plain).to_bytes(4, "little") + len(plain).to_bytes(4, "little"))
        file.write(empty)
    return target


@pytest.mark.parametrize("form", ["sam", "sorted", "cut anywhere"])
def test_pieces_list_every_record_once_and_find_it_again(tmp_path, small_pieces, form):
    random, sam = np.random.default_rng(0), tmp_path / "reads.sam"
    expected = []
    for number in random.permutation(3000):
        contig, length = int(random.integers(2)), 50_000 if number % 500 == 0 else 150
        start = 7000 if number % 3 == 0 else int(random.integers(60_000 - length))
        expected.append((contig, start, f"r{number}", start + length))
    names = list(CONTIGS)
    sam.write_text(
        "".join(f"@SQ\tSN:{name}\tLN:{len(text)}\n" for name, text in CONTIGS.items())
        + "".join(
            f"{name}\t0\t{names[n]}\t{start + 1}\t60\t{end - start}M\t*\t0\t0\t"
            f"{CONTIGS[names[n]][start:end]}\t*\n"
            for n, start, name, end in expected
        )
        + "unmapped\t4\t*\t0\t0\t*\t*\t0\t0\tACGT\t*\n"
    )
    path = sam if form == "sam" else sorted_bam(sam, tmp_path / "sorted.bam")
    if form == "cut anywhere":
        pysam.index(str(path := cut_anywhere(path, tmp_path / "cut.bam")))
    with Reference(Sample(tmp_path, CONTIGS).reference) as reference:
        for count in (0, 1, 3, 12):
            starts = random.integers(0, 59_000, count).tolist()
            regions = [Region(names[at % 2], at, at + 900) for at in starts]
            (scratch := tmp_path / str(count)).mkdir()
            listed = Alignments(path, reference, regions, scratch, 2)
            found = list(listed)
            assert [(*at[:3], at.end) for at in found] == [
                row
                for row in sorted(expected)
                if not regions
                or any(names[row[0]] == c and row[1] < b and a < row[3] for c, a, b in regions)
            ]
            listed.preload(found)
            assert all(listed.record(at).query_name == at.read_id for at in found)


@pytest.mark.parametrize("most_open", [64, 2])
def test_several_files_and_a_folder_equal_one_file(tmp_path, monkeypatch, most_open):
    monkeypatch.setattr(alignments, "_MOST_OPEN_FILES", most_open)
    sample = Sample(tmp_path, {name: random_sequence(3000, ord(name)) for name in "ab"})
    expected = sample.add_many(30).call().content
    lines, folder = sample.sam.read_text().splitlines(keepends=True), tmp_path / "bam/pass"
    folder.mkdir(parents=True)
    for number in range(4):
        header = [*lines[:2][:: -1 if number == 2 else 1], f"@RG\tID:run{number}\n"]
        # The last file repeats reads of the first.
        (sam := folder / f"{number}.sam").write_text("".join(header + lines[2 + number % 3 :: 3]))
        if number != 1:
            sorted_bam(sam, sam.with_suffix(".bam"))
            sam.unlink()
    results = sample.call("folder", bam=folder.parent)
    assert results.content == expected
    assert results.run["inputs"]["bam"] == str(folder.parent)
    with pysam.AlignmentFile(str(results.folder / "calls.bam")) as bam:
        assert len(bam.header.to_dict()["RG"]) == 4
    files = sorted(folder.glob("*am"))
    results = sample.call("files", bam=files)
    assert (results.content, results.run["inputs"]["bam"]) == (expected, [*map(str, files)])
    part = sample.call("part", bam=[files[0], files[3]], regions="a:500-1500")
    assert part.content == sample.call("one", bam=files[0], regions="a:500-1500").content


@pytest.mark.parametrize("layer", ["blocks", "records"])
def test_a_fuzzed_bam_is_read_or_refused(tmp_path, layer):
    sample, random = Sample(tmp_path), np.random.default_rng(0)
    for number in range(6):
        tags = ["SA:Z:chr1,1,+,20S20M,60,0;", "mv:B:c,5,1,0,1", "pi:Z:r0", "ts:i:3"]
        options = {"cigar": "2H3S15M1D2I20M", "flag": 2064 * (number % 2), "tags": tags}
        sample.add(f"r{number // 2}", 100 * number, 40, **options)
    sound, path = sorted_bam(sample.sam, tmp_path / "sound.bam", "--no-PG"), tmp_path / "fuzzed.bam"

    def fuzz(data):
        data = bytearray(data)
        for place in random.integers(len(data), size=2):
            data[place] = random.choice([0, 1, 127, 255, random.integers(256)])
        return data

    refused = 0
    for _ in range(40):
        if layer == "records":
            cut_anywhere(sound, path, fuzz)
        else:
            path.write_bytes(fuzz(sound.read_bytes()))
        try:
            sample.load(bam=path)
        except ModcallError as error:
            assert str(path) in str(error)
            refused += 1
    assert refused


def test_hashes_ignore_the_width_and_tell_ids_apart():
    ids = pack_ids(f"{n}{'x' * (n % 40)}" for n in range(50_000))
    assert len(np.unique(hash_ids(ids))) == len(ids)
    assert hash_ids(ids)[1] == hash_ids(pack_ids(["1x"]))[0] != hash_ids(ids, 1)[1]


def drawn_ids(sample, seed=0, most_reads=30, limits=None, **inputs):
    inputs = {"bam": sample.sam, "reference": sample.reference, "motifs": "CG"} | inputs
    with ReadSet(Inputs(reads=sample.reads, **inputs), threads=1) as reads:
        targets = reads.targets(sample.modifications(None))
        drawn = draw_reads(reads, targets, most_reads, seed, anywhere=True, **limits or {})
    return [(read.id, int(candidates.wanted.sum())) for read, candidates in drawn]


@pytest.fixture(scope="module")
def spread(tmp_path_factory):
    """Sparse reads, and a deep amplicon."""
    sample = Sample(tmp_path_factory.mktemp("spread"), CONTIGS)
    random = np.random.default_rng(0)
    for number in range(150):
        contig, start = "ab"[number % 2], int(random.integers(59_000))
        start = 40_000 if number % 4 == 0 else start
        sample.add(f"r{number}", start, 600, contig=contig, flag=16 * int(random.integers(2)))
    pysam.faidx(str(sample.reference))
    return sample


@pytest.mark.parametrize("sites", [None, "a\t40100\t40200\nb\t1000\t9000\n"])
def test_every_form_and_region_draws_the_same_reads(spread, tmp_path, monkeypatch, sites):
    for name, value in {"BUDGET": 70_000, "_FIRST_TURN": 2000, "_LEAST_TURN": 500}.items():
        monkeypatch.setattr(pool, name, value)
    options = {}
    if sites:
        options["sites"] = tmp_path / "sites.bed"
        options["sites"].write_text(sites)
    expected = drawn_ids(spread, **options)
    assert len(expected) == 30 and expected != drawn_ids(spread, 1, **options)
    assert drawn_ids(spread, regions="b:1-500", **options) == expected
    for name in ("sorted.bam", "sorted.cram"):
        path = sorted_bam(spread.sam, tmp_path / name, "--reference", str(spread.reference))
        for regions in ((), "b:1-500", "empty"):
            assert drawn_ids(spread, bam=path, regions=regions, **options) == expected


def test_a_draw_keeps_to_its_limits_and_may_be_empty(spread):
    assert len(drawn_ids(spread, most_reads=999)) == 150
    assert len(drawn_ids(spread, limits={"most_samples": 60_000})) == 10
    sites = [count for _, count in drawn_ids(spread, limits={"most_sites": 500})]
    assert sum(sites[:-1]) < 500 <= sum(sites)
    assert drawn_ids(spread, min_mapq=99) == []


def test_a_pile_of_any_depth_is_read_only_in_part(spread, tmp_path, monkeypatch):
    for name, value in {"BUDGET": 9000, "_FIRST_TURN": 2000, "MOST_AT_ONE_START": 9000}.items():
        monkeypatch.setattr(pool, name, value)
    (sites := tmp_path / "sites.bed").write_text("a\t40100\t40200\n")
    options = {"bam": sorted_bam(spread.sam, tmp_path / "sorted.bam"), "sites": sites}
    expected = drawn_ids(spread, **options)
    assert 5 < len(expected) < 12 and drawn_ids(spread, regions="empty", **options) == expected
