"""`modcall call` from the command line, with the native engine."""

import shutil
import subprocess
import sys

import pytest
from synthetic import Results, random_sequence


@pytest.fixture
def copy(example, tmp_path):
    return shutil.copytree(example, tmp_path / "my data")


def test_the_example_finds_its_own_reference_and_alignments(cli, copy, tmp_path):
    before = {path: path.stat().st_mtime_ns for path in copy.rglob("*")}
    for folder in ("calls", "calls-2"):
        outcome = cli("call", "--reads", copy / "fast5", "--sites", copy / "sites.bed")
        assert outcome.status == 0
        assert "Using --reference" in outcome.err and "Using --bam" in outcome.err
        assert f"Results are in {folder}\n" in outcome.err
    assert not Results(tmp_path / "calls").skipped
    assert {path: path.stat().st_mtime_ns for path in copy.rglob("*")} == before


def test_what_is_missing_or_unclear_is_named(cli, copy):
    def refusal(*options):
        outcome = cli("call", "--reads", copy / "fast5", *options)
        assert outcome.status == 2
        return outcome.err

    assert "--sites" in refusal()
    shutil.copy(copy / "reads.bam", copy / "other.bam")
    assert "give --bam: 2 files" in refusal("--motif", "CG")
    for name in ("reads.bam", "other.bam", "reads.fastq.gz"):
        (copy / name).unlink()
    assert "give --bam or --fastq" in refusal("--motif", "CG")
    (copy / "reference.fa").unlink()
    assert "give --reference" in refusal("--motif", "CG")


def test_a_table_of_another_chemistry_is_refused(cli, example):
    assert cli("predict-model", "--chemistry", "r9", "-o", "r9.model").status == 0
    outcome = cli("call", "--reads", example / "fast5", "--motif", "CG", "--model", "r9.model")
    assert outcome.status == 1 and "the reads are r9.4" in outcome.err


def test_case_is_ignored_and_ambiguous_letters_give_no_call(cli, copy, tmp_path):
    def positions(output):
        assert cli("call", "--reads", copy / "fast5", "--motif", "CG", "-qo", output).status == 0
        return Results(tmp_path / output).positions

    plain = positions("plain")
    site = sorted(at for at, strand in plain if strand == "+")[len(plain) // 4]
    title, *lines = (copy / "reference.fa").read_text().splitlines()
    sequence = "".join(lines).lower()
    (copy / "reference.fa").write_text(f"{title}\n{sequence[: site - 1]}M{sequence[site:]}\n")
    lost = plain - positions("masked")
    assert (site, "+") in lost and all(abs(at - site) < 15 for at, _ in lost)


def test_a_dense_repeat_gets_a_call_for_each_site(cli, tmp_path):
    flanks = random_sequence(600), random_sequence(600, 1)
    (tmp_path / "repeat.fa").write_text(f">fmr1\n{('CGG' * 40).join(flanks)}\n")
    options = ["--reference", "repeat.fa", "-n", 6, "--length", 5000, "-o", "reads"]
    assert cli("simulate", *options).status == 0
    assert cli("call", "--reads", "reads/fast5", "--motif", "CG").status == 0
    rows = [row for row in Results(tmp_path / "calls").calls if 600 <= int(row["position"]) < 720]
    assert len({row["position"] for row in rows if row["strand"] == rows[0]["strand"]}) == 40
    assert len({row["probability"] for row in rows if row["read_id"] == rows[0]["read_id"]}) > 10


def test_fast5_pod5_and_blow5_give_the_same_results(cli, data, tmp_path):
    folder = data / "r94_ecoli"
    options = ["--bam", folder / "amplified.bam", "--reference", data / "ecoli_k12.fa"]
    contents = []
    for name in ("amplified_fast5", "amplified.pod5", "amplified.blow5"):
        outcome = cli("call", "--reads", folder / name, *options, "--motif", "CG", "-qo", name)
        assert (outcome.status, outcome.err) == (0, "")
        contents.append(Results(tmp_path / name).content)
    assert contents[0] == contents[1] == contents[2]


def test_a_ready_table_needs_no_heavy_library(cli, example, tmp_path):
    assert cli("predict-model", "-o", "5mC.model").status == 0
    options = ["call", "--reads", str(example / "fast5"), "--motif", "CG", "--model", "5mC.model"]
    assert cli(*options, "-o", "first").status == 0  # caches the competing modifications' tables
    script = f"import sys, modcall.cli; modcall.cli.main({options}); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert (tmp_path / "calls/run.json").exists()
    assert not {"pandas", "polars", "pyarrow", "rdkit", "matplotlib", "mappy"} & set(modules)


def test_an_ultra_long_read_is_called_from_end_to_end(cli, tmp_path):
    size = 500_000
    assert cli("simulate", "-n", 1, "--length", 2 * size, "--genome-size", size).status == 0
    assert cli("call", "--reads", "simulated/fast5", "--motif", "CG").status == 0
    sites = Results(tmp_path / "calls").run["read_sites"]
    assert sites["called"] > 0.98 * sites["total"] > size / 40


def test_basecalls_may_be_a_folder(cli, copy):
    options = ["call", "--reads", copy / "fast5", "--motif", "CG", "--fastq"]
    assert "Called 40 of 40 reads" in cli(*options, copy).err
    assert "must end in .fastq" in cli(*options, copy / "fast5").err
