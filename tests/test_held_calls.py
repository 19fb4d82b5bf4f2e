"""`calls.bam` keeps the calls that the input held, in a form that other tools accept.

Every folder made here is also held to modkit's rules, by `conftest.py`.
"""

import re
from collections import Counter

import numpy as np
import pysam
import pytest
from modkit_rules import modbam_problems
from synthetic import Results, Sample, random_sequence, reverse_complement
from test_released import SECOND

import modcall
from modcall.calling.merge import merge


def meaning(record):
    """By base, strand and code: each base's value as htslib decodes it, with those implied as 0."""
    sequence, calls = record.get_forward_sequence(), {}
    for base, strand, letters, mode in re.findall(r"(\w)([+-])(\w+)([.?]?)", record.get_tag("MM")):
        implied = [at for at, found in enumerate(sequence) if mode != "?" and base in (found, "N")]
        for code in [int(letters)] if letters.isdigit() else letters:
            calls[base, "+-".index(strand), code] = dict.fromkeys(implied, 0)
    for (base, strand, code), listed in record.modified_bases.items():
        last = len(sequence) - 1
        listed = {last - at if record.is_reverse else at: value for at, value in listed}
        calls[base, strand ^ record.is_reverse, code] |= listed
    return calls


def assert_others_are_kept(given, written, *asked):
    before, after = meaning(given), meaning(written)
    assert set(after) == {*before, *asked}
    assert all(after[key] == calls for key, calls in before.items() if key not in asked)


def random_tags(sequence, titles, random):
    entries, values = [], []
    for title in titles:
        count = len(sequence) if title[0] == "N" else sequence.count(title[0])
        listed = np.flatnonzero(random.random(count) < 0.5)
        entries.append(title + "".join(f",{n}" for n in np.diff(listed, prepend=-1) - 1) + ";")
        codes = len(re.findall("[a-z]|[0-9]+", title))
        values += random.integers(85, size=codes * len(listed)).tolist()
    return [f"MM:Z:{''.join(entries)}", "ML:B:C" + "".join(f",{value}" for value in values)]


@pytest.mark.parametrize(
    "titles",
    [
        ["C+h?"],
        ["C+h.", "A+a."],
        ["C+hfc", "G-m?"],
        ["C+m.", "C+21839."],
        ["N+n?", "C+h.", "C-h."],
        ["A+a.", "A+17596?"],
    ],
)
def test_held_calls_stay_and_new_ones_take_only_the_room_left(tmp_path, titles):
    plain, tagged = Sample(tmp_path / "plain"), Sample(tmp_path / "tagged")
    random = np.random.default_rng(0)
    for number, flag in enumerate([0, 16]):
        sequence = plain.contigs["chr1"][300 * number :][:300]
        tags = random_tags(reverse_complement(sequence) if flag else sequence, titles, random)
        plain.add(f"r{number}", 300 * number, 300, flag=flag)
        tagged.add(f"r{number}", 300 * number, 300, flag=flag, tags=tags)
    alone, beside = (sample.call(prior="flat") for sample in (plain, tagged))
    assert beside.calls == alone.calls
    with pysam.AlignmentFile(str(tagged.sam)) as given:
        for before, after, unhindered in zip(given, beside.records, alone.records, strict=True):
            assert_others_are_kept(before, after, own := ("C", 0, "m"))
            taken = Counter()
            for key, calls in meaning(before).items():
                taken.update(calls if key[1] == 0 and key != own else {})
            wanted = meaning(unhindered)[own]
            assert meaning(after)[own] == {at: min(n, 255 - taken[at]) for at, n in wanted.items()}


@pytest.mark.parametrize("tags", [["MM:Z:C+27551?,0;", "ML:B:C,9"], ["Mm:Z:C+Z,0;", "Ml:B:C,9"]])
def test_the_named_modification_is_replaced_under_any_of_its_codes(tmp_path, tags):
    (record,) = Sample(tmp_path).add("a", 0, tags=tags).call().records
    assert set(record.modified_bases) == {("C", 0, "m")}


def test_old_tags_do_not_come_to_call_the_bases_that_they_left_out(tmp_path):
    (record,) = Sample(tmp_path).add("a", 0, tags=["Mm:Z:A+a,3;", "Ml:B:C,9"]).call().records
    assert record.get_tag("MM").startswith("A+a?,3;")


def test_tags_that_point_beyond_the_read_are_dropped(tmp_path):
    (record,) = Sample(tmp_path).add("a", 0, tags=["MM:Z:A+a?,999;", "ML:B:C,9"]).call().records
    assert set(record.modified_bases) == {("C", 0, "m")}


def test_a_modification_without_a_code_does_not_replace_another(tmp_path):
    sample, other = Sample(tmp_path).add("a", 0), "X=OP(=O)(O)OCC1OC(N2C(=O)NC(=O)C(CCC)=C2)CC1O"
    first = sample.call("first", mods=["EdU"], motifs="T")
    second = sample.call("second", mods=[other], motifs="T", bam=first.folder / "calls.bam")
    assert_others_are_kept(*first.records, *second.records, ("T", 0, int(second.sites[0][3])))
    third = sample.call("third", mods=["EdU"], motifs="T", bam=second.folder / "calls.bam")
    assert set(meaning(third.records[0])) == set(meaning(second.records[0]))


def test_an_alignment_of_over_65535_operations_stays_whole(tmp_path):
    """BAM keeps such a CIGAR in a tag, which htslib puts last."""
    genome = random_sequence(100_000)
    sequence = "".join(genome[at : at + 2] for at in range(0, 99_000, 3)) + genome[99_000:99_010]
    sample, cigar = Sample(tmp_path, {"chr1": genome}), "2M1D" * 33_000 + "10M"
    sample.add("long", 0, sequence=sequence, cigar=cigar, tags=["MM:Z:A+a?,7;", "ML:B:C,99"])
    whole = sample.add("short", 5).call()
    long, _ = whole.records
    assert (long.cigarstring, long.query_sequence) == (cigar, sequence)
    assert len(long.modified_bases["C", 0, "m"]) > 1000
    assert [value for _, value in long.modified_bases["A", 0, "a"]] == [99]
    parts = [sample.call(at, regions=f"chr1:{at}").folder for at in ("1-50000", "50001")]
    assert Results(merge(parts, output=tmp_path / "merged").folder).content == whole.content


def test_merging_released_parts_restores_the_calls_that_they_lowered(tmp_path):
    parts = [SECOND / "call/part1", SECOND / "call/part2"]
    merged = Results(merge(parts, output=tmp_path / "merged", threads=1).folder)
    original = {r.query_name: r.get_tag("kl") for part in parts for r in Results(part).records}
    for record in merged.records:
        held = meaning(record)["C", 0, 21839]
        assert [held[at] for at in sorted(held)] == list(original[record.query_name])


@pytest.mark.parametrize(
    ("mod", "motif", "own"),
    [
        ("pseudouridine", "T", ("T", 0, 17802)),
        ("m6A", "A", ("A", 0, "a")),
    ],
)
def test_all_of_dorados_other_calls_are_kept(data, tmp_path, mod, motif, own):
    bam, reads = (data / "rna004_ecoli_trna" / name for name in ("wt.bam", "wt.pod5"))
    folder = tmp_path / "out"
    modcall.call(reads=reads, bam=bam, mods=mod, motifs=motif, threads=1, output=folder)
    assert not modbam_problems(folder / "calls.bam")
    written = {record.query_name: record for record in Results(folder).records}
    with pysam.AlignmentFile(str(bam)) as given:
        originals = {record.query_name: record for record in given}
    assert set(written) == set(originals) and len(written) == 180
    for name, record in written.items():
        assert_others_are_kept(originals[name], record, own)
        totals = Counter()
        for calls in meaning(record).values():
            totals.update(calls)
        assert all(totals[at] <= 255 for at in meaning(record)[own])
