"""The checker of modkit's rules passes modkit's own files, and catches each way to break them."""

import pysam
import pytest
from modkit_rules import bedmethyl_problems, folder_problems, record_problem
from test_released import SECOND

HEADER = pysam.AlignmentHeader.from_references(["chr1"], [100])


@pytest.mark.parametrize(
    ("flag", "tags", "problem"),
    [
        (0, "MM:Z:C+hm?,0,1;A+a.,0; ML:B:C,100,155,0,255,9", None),
        (16, "MM:Z:C+h.,1;C+m.,1; ML:B:C,1,2", None),
        (0, "MM:Z:C+h.,0;C+m?,0; ML:B:C,1,2", None),
        (0, "MM:Z:C+m?,0;C-m?,0; ML:B:C,255,255", None),
        (0, "MM:Z:C+m?,0;", "missing"),
        (0, "MM:Z:C+m?,0; ML:B:S,1", "unsigned bytes"),
        (0, "MM:Z:C+m?,0; ML:B:C,1 MN:i:9", "MN is not"),
        (2048, "MM:Z:C+m?,0; ML:B:C,1", "not primary"),
        (0, "MM:Z:C+m1?,0; ML:B:C,1", "malformed"),
        (0, "MM:Z:C+4294967296?,0; ML:B:C,1", "32 bits"),
        (0, "MM:Z:C+m,0; ML:B:C,1", "no mode"),
        (16, "MM:Z:C+m?,2; ML:B:C,1", "beyond the end"),
        (0, "MM:Z:C+hm?,0; ML:B:C,1", "shorter"),
        (0, "MM:Z:C+m?,0; ML:B:C,1,1", "longer"),
        (0, "MM:Z:C+h.,0;C+m?,1; ML:B:C,1,2", "implies"),
        (0, "MM:Z:U+b?,0;T+e.; ML:B:C,1", "implies"),
        (0, "MM:Z:C+h?,0;N+n?,1; ML:B:C,130,130", "more than 1"),
    ],
)
def test_records(flag, tags, problem):
    fields = [
        "r",
        str(flag),
        "chr1",
        "1",
        "60",
        "8M",
        "*",
        "0",
        "0",
        "ACGTCCGA",
        "*",
        *tags.split(),
    ]
    found = record_problem(pysam.AlignedSegment.fromstring("\t".join(fields), HEADER))
    assert problem in found if problem else found is None


def row(start=5, code="m", modified=2, canonical=1, other=1, contig="chr1"):
    valid = modified + canonical + other
    fields = [contig, start, start + 1, code, valid, "+", start, start + 1, "255,0,0", valid]
    fields += [f"{100 * modified / valid:.2f}", modified, canonical, other, 0, 0, 0, 0]
    return "\t".join(map(str, fields)) + "\n"


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        (row() + row(code="h", modified=1, other=2), None),
        (row(), "every row's modified reads"),
        (row() + row(code="h", modified=1), "differ"),
        (row(other=0) * 2, "same code"),
        (row(code="5mC", other=0), "code or strand"),
        (row(other=0).replace("66.67", "nan"), "percentage"),
        (row(other=0) + row(4, other=0), "not sorted"),
        (row(other=0) + row(contig="chr2", other=0) + row(6, other=0), "not sorted"),
    ],
)
def test_rows(tmp_path, text, problem):
    (tmp_path / "sites.bed").write_text(text)
    found = bedmethyl_problems(tmp_path / "sites.bed")
    assert problem in found[0] if problem else not found


def test_the_files_of_modkit_and_dorado_pass(data):
    folder = data / "formats/modkit"
    assert not bedmethyl_problems(folder / "modbam.modpileup_nofilt.methyl.bed")
    for path in (folder / "bc_anchored_10_reads.sorted.bam", data / "rna004_ecoli_trna/wt.bam"):
        with pysam.AlignmentFile(str(path)) as bam:
            assert {record_problem(record) for record in bam} == {None}


def test_the_counts_that_an_earlier_release_wrote_are_caught():
    assert "valid coverage" in folder_problems(SECOND / "call/whole")[0]
