"""What the output files say, given an engine's posteriors."""

import re
from collections import Counter, defaultdict

import numpy as np
import pysam
import pytest
from synthetic import HashEngine, Results, Sample, random_sequence

from modcall import call
from modcall.chemistry.bases import decode
from modcall.engines.base import from_posteriors
from modcall.formats.rows import Numbers, Words, format_rows
from modcall.reads.reference import Reference

MARKS = {"mods": ["5mC", "5hmC", "6mA"], "motifs": ["CG", "GATC:1"]}
CODES = {"5mC": "m", "5hmC": "h", "6mA": "a"}


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    contigs = {"chr2": random_sequence(2000, 1), "chr1": random_sequence(3000)}
    return Sample(tmp_path_factory.mktemp("outputs"), contigs).add_many(80)


@pytest.fixture(scope="module")
def results(sample):
    return sample.call(**MARKS)


def by_site(results):
    sites = defaultdict(dict)
    for row in results.calls:
        sites[row["contig"], int(row["position"]), row["strand"], row["read_id"]][row["mod"]] = row
    return sites


def test_positions_are_zero_based_and_at_the_base_itself_on_either_strand(sample, results):
    seen = set()
    for row in results.calls:
        at, genome = int(row["position"]), sample.contigs[row["contig"]]
        motif, offset = ("GATC", 1) if row["mod"] == "6mA" else ("CG", 0)
        start = at - offset if row["strand"] == "+" else at + offset + 1 - len(motif)
        assert genome[start : start + len(motif)] == motif
        seen.add((row["mod"], row["strand"]))
    assert len(seen) == 6


def test_modifications_of_one_base_compete(results):
    for rows in by_site(results).values():
        assert set(rows) in ({"5mC", "5hmC"}, {"6mA"})
        units = {mod: round(float(row["probability"]) * 10_000) for mod, row in rows.items()}
        assert sum(units.values()) <= 10_000
        for mod, row in rows.items():
            unsure = "canonical" if sum(units.values()) <= 3000 else "uncertain"
            assert row["call"] == ("modified" if units[mod] >= 7000 else unsure)


def test_site_counts_are_those_of_the_calls_with_unsure_ones_shown(sample, results):
    expected = defaultdict(Counter)
    for (*site, _), rows in by_site(results).items():
        has_winner = any(row["call"] == "modified" for row in rows.values())
        for mod, row in rows.items():
            lost = has_winner and row["call"] != "modified"
            expected[*site, CODES[mod]]["other" if lost else row["call"]] += 1
    found = {}
    for row in results.sites:
        valid, modified, canonical, other, unsure = (int(row[n]) for n in (9, 11, 12, 13, 15))
        assert len(row) == 18 and valid == int(row[4]) == modified + canonical + other
        assert float(row[10]) == pytest.approx(100 * modified / valid, abs=0.0051)
        counts = Counter(modified=modified, canonical=canonical, other=other, uncertain=unsure)
        found[row[0], int(row[1]), row[5], row[3]] = counts
    status = {
        (row["contig"], int(row["position"]), row["strand"], CODES[row["mod"]]): row["status"]
        for row in results.table("sites.tsv.gz")
    }
    assert set(status) == set(expected)
    assert set(status.values()) == {"modified", "unmodified", "undetermined"}
    decided = {
        row
        for row, counts in expected.items()
        if set(counts) != {"uncertain"} and status[row] != "undetermined"
    }
    shown = {row[:3] for row in decided}
    assert found == {
        row: counts
        for row, counts in expected.items()
        if row in decided or (row[:3] in shown and counts["modified"])
    }
    assert len(found) > len(decided)
    order = [(list(sample.contigs).index(row[0]), int(row[1])) for row in results.sites]
    assert order == sorted(order) and len(found) == len(order)
    assert any(row[17] != "0" for row in results.sites)


def test_a_competing_modification_has_a_row_where_reads_were_called_as_it(example, tmp_path):
    options = {"mods": "5hmC", "motifs": "CG", "learn": False, "threads": 1}
    results = Results(call(reads=example / "fast5", output=tmp_path / "out", **options).folder)
    sites = defaultdict(list)
    for row in results.sites:
        sites[row[1], row[5]].append(row)
    for rows in sites.values():
        assert "h" in [row[3] for row in rows]
        assert int(rows[0][12]) + sum(int(row[11]) for row in rows) == int(rows[0][9])
    assert {row[3] for row in results.sites} == {"h", "m"}


def test_segments_are_sorted_for_tabix(cli, tmp_path):
    made = "--pattern", "tracts", "--share", 1, "--tract-length", 300, "--genome-size", 5000
    assert cli("simulate", *made, "-n", 40, "-o", "run").status == 0
    assert cli("call", "--reads", "run/fast5", "--motif", "CG", "-t", 1, "-o", "out").status == 0
    results = Results(tmp_path / "out")
    starts = [int(line.split("\t")[1]) for line in results.text("segments.bed").splitlines()]
    assert starts == sorted(starts) and len(starts) == results.run["segments"] > 40
    pysam.tabix_index("out/segments.bed", preset="bed")


def test_pysam_reads_the_same_probabilities_back_on_both_strands(results):
    found = {}
    for record in results.records:
        assert re.fullmatch(r"C\+m\?[,\d]*;C\+h\?[,\d]*;A\+a\?[,\d]*;", record.get_tag("MM"))
        assert record.get_tag("MN") == record.query_length
        positions = record.get_reference_positions(full_length=True)
        for (_, _, code), calls in record.modified_bases.items():
            found |= {(record.query_name, positions[at], code): value for at, value in calls}
    assert found == {
        (row["read_id"], int(row["position"]), CODES[row["mod"]]): min(
            int(256 * float(row["probability"])), 255
        )
        for row in results.calls
    }


def test_the_bam_is_whole_sorted_and_indexed(results):
    pysam.quickcheck(str(results.folder / "calls.bam"))
    with pysam.AlignmentFile(str(results.folder / "calls.bam")) as bam:
        assert bam.header["HD"]["SO"] == "coordinate"
        fetched = [record.query_name for name in bam.references for record in bam.fetch(name)]
    assert fetched == [record.query_name for record in results.records]
    assert len(fetched) == results.run["reads"]["called"] == 80


def test_many_workers_read_a_bam_in_place_as_one_does(sample, results, tmp_path):
    pysam.sort("-o", str(tmp_path / "in.bam"), str(sample.sam))
    assert (
        sample.call("many", bam=tmp_path / "in.bam", threads=32, **MARKS).content == results.content
    )


def test_any_number_of_workers_gives_the_same_bytes(sample, results):
    other = sample.call("three", threads=3, **MARKS)
    for path in results.folder.iterdir():
        assert path.read_bytes() == (other.folder / path.name).read_bytes(), path.name


def test_a_site_with_another_basecall_is_called_but_left_out_of_mm(tmp_path):
    flank = "AT" * 20
    sample = Sample(tmp_path, {"chr1": f"{flank}CGACGACG{flank}"})
    sample.add("a", 0, sequence=f"{flank}TGAGACG{flank}", cigar="43M1D44M")
    results = sample.call()
    assert results.positions == {(40, "+"), (43, "+"), (46, "+")}
    assert [at for at, _ in results.records[0].modified_bases["C", 0, "m"]] == [45]


def test_tags_that_do_not_fit_the_read_are_replaced(tmp_path):
    sample = Sample(tmp_path).add("a", 0, tags=["Mm:Z:C+Z,0;", "Ml:B:C,9", "MM:Z:A+a,0;", "RG:Z:x"])
    (record,) = sample.call().records
    assert sorted(name for name, _ in record.get_tags()) == ["ML", "MM", "MN", "RG"]
    assert set(record.modified_bases) == {("C", 0, "m")}


def test_tags_of_other_modifications_are_kept(sample, tmp_path):
    first = sample.call(tmp_path / "5mC")
    again = {"bam": first.folder / "calls.bam", "mods": ["6mA"], "motifs": "A"}
    both = sample.call(tmp_path / "both", **again)
    alone = sample.call(tmp_path / "6mA", **again | {"bam": sample.sam})
    for kept, old, new in zip(both.records, first.records, alone.records, strict=True):
        assert kept.modified_bases == old.modified_bases | new.modified_bases
        assert len(kept.modified_bases) == 2


def test_codes_are_chebi_numbers_or_the_letter_for_any_modification(tmp_path):
    results = Sample(tmp_path).add("a", 0).call(mods=["BrdU", "EdU"], motifs="T")
    assert set(results.records[0].modified_bases) == {("T", 0, 472552), ("T", 0, "T")}
    assert {row[3] for row in results.sites} == {"472552", "1079429460"}


def test_modifications_of_one_base_without_a_code_stay_apart(tmp_path):
    mods = ["EdU", "IdU=OP(=O)(O)OCC1OC(N2C(=O)NC(=O)C(I)=C2)CC1O"]
    results = Sample(tmp_path).add("a", 0).call(mods=mods, motifs="T")
    tagged = {str(code): calls for (_, _, code), calls in results.records[0].modified_bases.items()}
    assert set(tagged) == {row[3] for row in results.sites} and len(tagged) == 2
    assert tagged["1079429460"] == [
        (int(row["position"]), min(int(256 * float(row["probability"])), 255))
        for row in results.calls
        if row["mod"] == "EdU"
    ]


def test_every_read_is_accounted_for(tmp_path):
    sample = Sample(tmp_path, {"chr1": random_sequence(3000), "plain": "AT" * 200 + "CG"})
    sample.add("called", 0).add("poor", 0, quality=3).add("absent", 0, signal=False)
    sample.add("a;b", 0, signal=False).add("unmapped", 0, flag=4)
    sample.add("bare", 0, contig="plain").add("edge", 202, contig="plain")
    sample.add_signal("never basecalled", 100)
    results = sample.call()
    assert results.run["reads"]["total"] == 8
    assert results.skipped == {
        "no primary alignment": 2,
        "duplex read": 1,
        "every site is at an end of the read or beside an N": 1,
        "low mapping quality": 1,
        "no site on the read": 1,
        "not in the signal files": 1,
    }
    assert results.run["read_sites"]["no_call"] >= 1
    assert len(results.table("reads.tsv.gz")) == 6


def test_rows_are_formatted_as_python_would():
    values = np.random.default_rng(0).integers(0, 10 ** np.arange(1, 12))
    columns = [Words(["é%", ""], values % 2), Numbers(values), Numbers(values, 4)]
    expected = "".join(f"{['é%', ''][n % 2]}\t{n}\t{n / 10_000:.4f}\n" for n in values)
    assert format_rows(len(values), columns).decode() == expected


def test_site_counts_agree_with_the_pileup_of_modkit(data, tmp_path):
    """The stand-in engine repeats the probabilities in modkit's own test file."""
    folder = data / "formats/modkit"
    bam, given = folder / "bc_anchored_10_reads.sorted.bam", {}
    sample = Sample(tmp_path)
    for record in pysam.AlignmentFile(str(bam)):
        sample.add_signal(record.query_name, record.get_tag("ns"))
        positions = record.get_reference_positions(full_length=True)
        for (_, _, code), calls in record.modified_bases.items():
            given |= {(record.query_name, positions[at], code): (n + 0.5) / 256 for at, n in calls}

    class Replay(HashEngine):
        def score(self, read, candidates):
            positions = read.positions[candidates.index]
            rows = [[given.get((read.id, at, code), np.nan) for code in "hm"] for at in positions]
            # The pileup was made without a threshold: the likeliest state wins.
            states = np.column_stack([rows, 1 - np.sum(rows, axis=1)])
            rows = np.where(np.isnan(rows), np.nan, np.eye(3)[states.argmax(axis=1), :2])
            return from_posteriors(rows, np.ones(rows.shape, bool))

    reference = folder / "CGI_ladder_3.6kb_ref.fa"
    options = {"bam": bam, "reference": reference, "motifs": "C", "min_mapq": 0}
    ours = sample.call(mods=["5hmC", "5mC"], engine=Replay, **options).sites
    with Reference(reference) as genome:
        bases = decode(genome.fetch("oligo_1512_adapters"))
    lines = (folder / "modbam.modpileup_nofilt.methyl.bed").read_text().splitlines()
    theirs = [row for row in map(str.split, lines) if bases[int(row[1])] == "CG"[row[5] == "-"]]
    assert len(theirs) > 40
    assert sorted(row[:14] for row in ours) == sorted(row[:14] for row in theirs)
