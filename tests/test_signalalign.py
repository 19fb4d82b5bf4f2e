"""signalAlign's output, and the engine that drives its programs."""

import csv
import gzip
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from test_simulate import load, run, truth
from test_tables import random_table, table_of_rows

from modcall.chemistry.bases import UNKNOWN
from modcall.engines.signalalign import SignalAlignEngine
from modcall.engines.signalalign.inputs import anchor_trim, cigar_text
from modcall.errors import ModcallError, ReadSkipped, UsageError
from modcall.evaluation.metrics import Classes
from modcall.formats.signalalign import is_signalalign_output, read_posteriors
from modcall.model.competing import flat_posteriors
from modcall.reads.inputs import Inputs
from modcall.reads.readset import ReadSet

needs_signalalign = pytest.mark.skipif(
    not shutil.which("signalMachine"), reason="signalAlign is not on the PATH"
)


@pytest.fixture
def folder(data):
    return data / "signalalign_example"


@pytest.fixture
def outputs(folder):
    return folder / "out/tempFiles_alignment/sample"


def expected(path, forward_offset=0):
    with path.open() as file:
        return {
            (
                row["read_name"],
                int(row["position"]) + forward_offset * (row["forward_mapped"] == "+"),
                row["forward_mapped"],
            ): float(row["E"])
            for row in csv.DictReader(file, delimiter="\t")
        }


def found(paths, **options):
    return {
        (site.read_id, site.position, site.strand): site.probabilities.get("E", 0)
        for path in paths
        for site in read_posteriors(path, **options)
    }


def example_reads(folder, table):
    inputs = Inputs(reads=[folder / "fast5"], motifs=["CG"], chemistry="r9.4")
    with ReadSet(inputs, threads=1) as reads:
        return list(reads.iterate(reads.targets(table.modifications)))


def test_variant_rows_give_its_own_posteriors(folder, outputs):
    theirs = expected(folder / "expected_from_variantCaller.tsv")
    assert found(outputs.glob("*.vc.tsv")) == pytest.approx(theirs, abs=1e-12)
    assert found(outputs.glob("*ward.tsv"), every_kmer=True) == pytest.approx(theirs, abs=1e-12)


def test_full_rows_give_its_own_posteriors_at_the_right_positions(folder, outputs, tmp_path):
    theirs = expected(folder / "expected_from_full.tsv", forward_offset=5)
    joined = tmp_path / "all reads.tsv.gz"
    text = "\n".join(path.read_text() for path in outputs.glob("*ward.tsv"))
    joined.write_bytes(gzip.compress(text.replace("\n", "\r\n").encode()))
    assert is_signalalign_output(text.split("\n")[0])
    assert found([joined]) == pytest.approx(theirs, abs=1e-12)


@pytest.mark.parametrize(
    "fault",
    [
        "7\t12\tE\tnan\tt\tforward\tr\t30\tc",
        "7\t12\tE\t0.5\tt",
        "7",
        "7\t-1\tE\t0.5\tt\tforward\tr\t30\tc",
    ],
)
def test_a_bad_row_is_named(tmp_path, fault):
    (tmp_path / "r.tsv").write_text(f"6\t12\tC\t0.5\tt\tforward\tr\t30\tc\n{fault}\n")
    with pytest.raises(ModcallError, match=r"r\.tsv, line 2"):
        read_posteriors(tmp_path / "r.tsv")


def test_cigars_equal_those_of_its_driver(folder, outputs):
    for read, _ in example_reads(folder, random_table("r9.4", "5mC")):
        theirs = next(outputs.glob(f"*/temp_cigar_{read.id}.txt")).read_text().split()
        ours = cigar_text(read).split()
        assert (ours[2:4], ours[10:]) == (theirs[2:4], theirs[10:])
        assert anchor_trim(read) == 14
        gapped = np.where(np.arange(len(read.bases)) % 18 == 9, -1, read.basecall_index)
        assert anchor_trim(replace(read, basecall_index=gapped)) == 7


def test_missing_programs_and_long_kmers_are_refused(tmp_path):
    with pytest.raises(UsageError, match="cannot find signalAlign's kmerEventAlign"):
        SignalAlignEngine(random_table("r9.4", "5mC"), tmp_path)
    with pytest.raises(UsageError, match="up to 6 bases"):
        SignalAlignEngine(random_table("r10.4.1", "5mC"), tmp_path)


@pytest.mark.parametrize("status", [0, 1])
def test_reads_that_the_programs_lose_are_counted(cli, tmp_path, status):
    run(tmp_path / "run", count=3)
    for program in ("kmerEventAlign", "signalMachine"):
        (tmp_path / program).write_text(f"#!/bin/sh\nexit {status}\n")
        (tmp_path / program).chmod(0o755)
    outcome = cli(
        *("call", "--reads", "run/fast5", "--motif", "CG", "--threads", 1),
        *("--engine", "signalalign", "--signalalign-dir", "."),
    )
    assert outcome.status == 1
    assert "kmerEventAlign failed" in outcome.err


@pytest.mark.parametrize(
    ("ending", "shown"),
    [("exit 127", "LD_LIBRARY_PATH"), ("exit 3", "exit status 3"), ("kill -9 $$", "Killed")],
)
def test_a_programs_own_error_is_shown_once(example, tmp_path, ending, shown):
    error = "error while loading shared libraries: libhts.so.2"
    for program in ("kmerEventAlign", "signalMachine"):
        (tmp_path / program).write_text(f"#!/bin/sh\necho '{error}' >&2\n{ending}\n")
        (tmp_path / program).chmod(0o755)
    engine = ["--engine", "signalalign", "--signalalign-dir", tmp_path]
    command = ["call", "--reads", example / "fast5", "--motif", "CG", "--quiet", "-t", "2", *engine]
    done = subprocess.run(
        [sys.executable, "-m", "modcall", *command], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 1
    assert done.stderr.count(error) == 1 and shown in done.stderr


def test_the_engine_states_its_departures(tmp_path):
    for program in ("kmerEventAlign", "signalMachine"):
        (tmp_path / program).touch(0o755)
    departures = SignalAlignEngine(random_table("r9.4", "5mC"), tmp_path).departures
    assert "from 14 to as little as 3" in departures["constraint_trim"]
    assert "replaced" in departures["table"]


@needs_signalalign
def test_engine_gives_what_its_own_driver_gave(folder):
    table = table_of_rows(folder / "r9.4_cpg.model")
    engine, ours = SignalAlignEngine(table), {}
    for read, candidates in example_reads(folder, table):
        scores = flat_posteriors(engine.score(read, candidates).llr)[:, 0]
        for position, score in zip(read.positions[candidates.index], scores, strict=True):
            ours[read.id, position, "-" if read.is_reverse else "+"] = score
    assert ours == pytest.approx(expected(folder / "expected_from_variantCaller.tsv"), abs=1e-4)


@needs_signalalign
@pytest.mark.parametrize(
    ("spec", "motifs"), [("rna002 m6A", ["AC:0"]), ("r9.4 6mA 5mC 5hmC", ["CG", "AT"])]
)
def test_engine_finds_simulated_modifications(tmp_path, spec, motifs):
    table = run(tmp_path, spec, count=3, length=500, motifs=motifs, error_rate=0.02)
    labels = {(row[0], int(row[2])): row[4] for row in truth(tmp_path)}
    engine, scores, names = SignalAlignEngine(table), [], []
    for read, candidates in load(tmp_path, table):
        scores += list(flat_posteriors(engine.score(read, candidates).llr)[candidates.wanted])
        names += [labels[read.id, at] for at in read.positions[candidates.index[candidates.wanted]]]
    scores, names = np.array(scores), np.array(names)
    called = ~np.isnan(scores[:, 0])
    assert called.mean() > 0.9 and scores[called].sum(axis=1).max() < 1.0001
    for column, modification in zip(scores[called].T, table.modifications, strict=True):
        assert Classes(column, names[called] == modification.name).auc() > 0.85


@needs_signalalign
def test_an_n_costs_only_its_neighbours_and_junk_gets_no_call(tmp_path):
    table = run(tmp_path, count=1, length=400, error_rate=0)
    ((read, candidates),) = load(tmp_path, table)
    engine, bases = SignalAlignEngine(table), read.bases.copy()
    bases[candidates.index[5] - 1] = UNKNOWN
    scores = engine.score(replace(read, bases=bases), candidates)[:, 0]
    assert np.isnan(scores[5]) and np.isnan(scores).sum() < 5
    with pytest.raises(ReadSkipped, match="does not fit"):
        engine.score(
            replace(read, signal=replace(read.signal, raw=read.signal.raw[::-1])), candidates
        )


@needs_signalalign
def test_call_writes_every_output_from_paths_with_spaces(cli, tmp_path, monkeypatch):
    run(tmp_path / "my run", count=3, length=300, signal_format="pod5")
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "my run"))
    outcome = cli("call", "--reads", "my run/pod5", "--motif", "CG", "--engine", "signalalign")
    assert outcome.status == 0 and "Called 3 of 3 reads" in outcome.err
    names = {path.name for path in (tmp_path / "calls").iterdir()}
    assert {"calls.tsv.gz", "sites.bed", "calls.bam", "run.json"} <= names


@pytest.mark.parametrize(("options", "workers"), [((), 1), (("--threads", 2), 2)])
def test_more_than_one_at_a_time_must_be_asked_for(cli, example, tmp_path, options, workers):
    """The stand-in for signalAlign notes which process started it, and fails."""
    for name in ("kmerEventAlign", "signalMachine"):
        (tmp_path / name).write_text(f"#!/bin/sh\necho $PPID >> '{tmp_path}/parents'\nexit 1\n")
        (tmp_path / name).chmod(0o755)
    engine = ["--engine", "signalalign", "--signalalign-dir", tmp_path]
    outcome = cli("call", "--reads", example / "fast5", "--motif", "CG", *engine, *options)
    assert outcome.status == 1 and "kmerEventAlign failed" in outcome.err
    assert len(set((tmp_path / "parents").read_text().split())) == workers
