"""Damaged files are read or refused with a message, and never crash."""

import csv
import logging
import re
from contextlib import suppress
from dataclasses import replace

import modkit_rules
import numpy as np
import pytest
from synthetic import Sample
from test_evaluate import BISULFITE, CALLS, HEADER, TRUTH, write

from modcall import ModcallError, columns, evaluate
from modcall.chemistry.pores import get_chemistry
from modcall.formats.calls import read_calls
from modcall.predict.model import predict_table
from modcall.tables.reading import read_table
from modcall.tables.storage import digest
from modcall.tables.table import Effects
from modcall.tables.writing import write_table

SAM_TAGS = "MM:Z:C+mh?,0,1;A+17596.,0; ML:B:C,230,1,12,3,9 MN:i:8"
CALL_FILES = {
    "calls.tsv": [f"{HEADER} llr", *(f"{row} 1.5" for row in CALLS)],
    "nanopolish.tsv": [
        "chromosome strand start end read_name log_lik_ratio sequence",
        "chr1 + 10 16 r1 0.8 ATCAGCGCGCACGTCGA",
        "chr1 - 40 40 r2 -3 AAAAACGAAAA",
    ],
    "megalodon.txt": [
        "read_id chrm strand pos mod_log_prob can_log_prob mod_base",
        "r1 chr1 1 10 -0.1 -2.3 Z",
    ],
    "modkit.tsv": [
        "read_id chrom ref_position ref_mod_strand canonical_base call_code call_prob",
        "r1 chr1 10 + C m 0.9",
        "r1 chr1 40 + C - 0.8",
        "r1 . -1 . C - 0.8",
    ],
    "read.sm.vc.tsv": [f"0 10 {letter} 0.3 t forward r1 40 chr1" for letter in "CEO"],
    "read.sm.forward.tsv": [
        f"chr1 5 AAAAAX r1 t 1 80 1 0.1 AAAAAX 80 1 0.4 80 80 AAAAA{letter}" for letter in "CE"
    ],
    "calls.sam": ["@SQ SN:chr1 LN:1000", f"r1 0 chr1 10 60 2M1D6M * 0 0 ACGTCCGA * {SAM_TAGS}"],
}
TRUTH_FILES = {
    **BISULFITE,
    "labels.bed": TRUTH,
    "reads.tsv": ["read_id contig position strand label", "r1 chr1 10 + m", "r2 chr1 10 + C"],
    "sites.tsv": [
        "contig position strand mod reads fraction low high status",
        *(f"chr1 {at} + 5mC 20 {share} 0 1 x" for at, share in ((10, 1), (20, 0), (30, "nan"))),
    ],
    "combined.bed": [row.replace(",CG,0", "") for row in BISULFITE["modkit.bed"]],
}
JUNK = [
    *(b"", b"0", b"-1", b"1e99", b"nan", b"inf", b"4294967295", b"9" * 30, b"{0}", b"\xff", b"\0"),
    *("é²٣".encode(), "²".encode(), *(bytes([byte]) for byte in b'"#.+-,; \t\n\r*')),
]


def damaged(data, random):
    for _ in range(random.integers(1, 4)):
        start = random.integers(len(data) + 1)
        end = start + random.choice([0, 1, 1, 2, 8])
        if random.random() < 0.5:  # A whole field.
            start, end = data.rfind(b"\t", 0, start) + 1, (data + b"\t").find(b"\t", start)
        new = JUNK[random.integers(len(JUNK))] if random.random() < 0.9 else data[start:]
        data = data[:start] + new + data[end:]
    return data


def fuzz(folder, name, rounds, seed=0):
    random = np.random.default_rng(seed)
    path = write(folder / name, (CALL_FILES | TRUTH_FILES)[name])
    clean = path.read_bytes()
    if name in CALL_FILES:
        pair = path, write(folder / "truth.bed", ["chr1 0 100 m"])
    else:
        pair = write(folder / "clean.tsv", [HEADER, *CALLS]), path
    assert evaluate([pair])["read_sites"]
    refused = 0
    for _ in range(rounds):
        path.write_bytes(damaged(clean, random))
        try:
            evaluate([pair])
        except ModcallError:
            refused += 1
    return refused


@pytest.mark.parametrize("name", CALL_FILES | TRUTH_FILES)
def test_damage_never_crashes(tmp_path, caplog, name):
    caplog.set_level(logging.ERROR)
    assert fuzz(tmp_path, name, 20)


def test_the_quick_parser_agrees_with_the_careful_one(tmp_path, monkeypatch):
    random = np.random.default_rng(0)
    path = write(tmp_path / "calls.tsv", [HEADER, *CALLS * 3])
    clean = path.read_bytes()
    monkeypatch.setattr(columns, "BATCH_CHARACTERS", 150)

    def outcome():
        with suppress(ModcallError):
            return sorted(read_calls(path).rows())

    for _ in range(60):
        path.write_bytes(damaged(clean, random))
        quick = outcome()
        with monkeypatch.context() as patch:
            patch.setattr(columns, "_parse_clean", lambda *arguments: None)
            assert quick == outcome()


def test_an_endless_line_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(columns, "MAX_LINE_CHARACTERS", 1000)
    with pytest.raises(ModcallError, match="a line of over 1,000"):
        read_calls(write(tmp_path / "calls.tsv", [HEADER, "r" * 5000]))


@pytest.fixture(scope="module")
def learned(tmp_path_factory):
    """A table of format 2."""
    table = predict_table(chemistry=get_chemistry("rna002"), mods=["m6A"])
    effects = Effects(*(values + 0.25 for values in vars(Effects.none()).values()))
    table = replace(table, effects=(effects,), log_dwell=0.5 * (np.arange(1024) < 9))
    write_table(table, path := tmp_path_factory.mktemp("table") / "learned.model")
    return path


def test_damaged_effects_and_dwells_are_read_or_refused(learned, tmp_path):
    random, path, refused = np.random.default_rng(0), tmp_path / "damaged.model", 0
    clean = learned.read_bytes()
    junk = [*JUNK, b"9" * 400, b"null", b"[]", b"{}", b"[1]", b'"x"', b"NaN", b"true"]
    for _ in range(100):
        line = re.search(random.choice([rb"#effects.*", rb"#log_dwell.*"]).item(), clean)
        values = list(re.finditer(rb'\[.*?]|"\w+"|[\d.]+', line[0]))
        values += re.finditer(rb"[\d.]+|{.*}", line[0][: random.integers(len(line[0]))])
        start, end = np.add(values[random.integers(len(values))].span(), line.start())
        path.write_bytes(clean[:start] + junk[random.integers(len(junk))] + clean[end:])
        try:
            table = read_table(path)
            assert np.isfinite(table.effects[0].mean).all() and np.isfinite(table.log_dwell).all()
        except ModcallError as error:
            assert str(path) in str(error)
            refused += 1
    assert 50 < refused < 100


def test_a_table_that_went_through_a_spreadsheet(learned, tmp_path):
    with (path := tmp_path / "saved.model").open("w", newline="") as file:
        rows = (line.split("\t") for line in learned.read_text().splitlines())
        csv.writer(file, "excel-tab").writerows((row + [""] * 6)[:6] for row in rows)
    assert digest(read_table(path)) == digest(read_table(learned))


def test_damaged_tags_of_earlier_calls_cost_no_read(tmp_path, monkeypatch):
    # Held calls are kept as they came, even if modkit would refuse their sums or codes.
    monkeypatch.delitem(modkit_rules.CHECKS, "calls.bam")
    sample, random = Sample(tmp_path), np.random.default_rng(0)
    scraps = [*",;+-?.CAhm09", "", "9" * 30, ",999999999"]
    for number in range(150):
        marks = list("C+h?,0,1,3;A+17596.,0;C+fc,2;")
        for place in random.integers(len(marks), size=2):
            marks[place] = random.choice(scraps)
        likelihoods = ",200" * random.choice([0, 6, 9])
        sample.add(f"r{number}", 0, tags=[f"MM:Z:{''.join(marks)}", f"ML:B:C{likelihoods}"])
    assert len(sample.call().records) == 150
