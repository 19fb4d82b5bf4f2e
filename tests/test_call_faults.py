"""Damaged files, dying workers, interruptions and earlier results."""

import os
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import h5py
import pytest
from synthetic import HashEngine, Sample

from modcall import workers
from modcall.calling.merge import merge
from modcall.errors import ModcallError, ReadSkipped, UsageError
from modcall.reads.signals.fast5 import Fast5Reader


@pytest.fixture
def sample(tmp_path):
    return Sample(tmp_path).add_many(10)


def others(results, *lost):
    """The evidence of the other reads; their priors depend on every read."""
    kept = (row for row in results.calls if row["read_id"] not in lost)
    return [(row["read_id"], row["position"], row["llr"]) for row in kept]


def spoil_samples(path):
    with h5py.File(path, "r+") as file:
        file["Raw/Reads/Read_1/Signal"].id.write_direct_chunk((0,), b"not gzip")


def test_damaged_files_cost_only_their_own_reads(sample, caplog):
    expected = others(sample.call("intact"), "read1", "read2")
    cut, spoiled = sample.reads / "read1.fast5", sample.reads / "read2.fast5"
    cut.write_bytes(cut.read_bytes()[:3000])
    spoil_samples(spoiled)
    for ending in ("pod5", "blow5", "slow5"):
        (sample.reads / f"junk.{ending}").write_text("junk")
    results = sample.call()
    assert others(results) == expected
    assert sorted(results.skipped.values()) == [1, 1]
    assert len(results.run["damaged_files"]) == 5
    assert str(cut) in caplog.text and str(spoiled) in caplog.text
    with pytest.raises(ModcallError, match="is damaged"):
        sample.call("strict", strict=True)


def test_the_signal_of_a_read_without_a_site_is_not_read(sample):
    sample.add("far", 2800).add("near", 2400)
    spoil_samples(sample.reads / "far.fast5")
    (sample.folder / "sites.bed").write_text("chr1\t2400\t2600\n")
    assert not sample.call(sites=sample.folder / "sites.bed").run["damaged_files"]


def test_a_scale_that_was_not_divided_is_reported(sample):
    sample.add_signal("read3", 5000, scale=1400)
    assert sample.call().skipped == {"implausible calibration of the signal": 1}


def test_a_read_that_kills_its_worker_is_the_only_loss(sample, caplog):
    class Crashing(HashEngine):
        def score(self, read, candidates):
            if read.id == "read4":
                os.kill(os.getpid(), signal.SIGKILL)
            return super().score(read, candidates)

    results = sample.call(engine=Crashing, threads=2)
    assert others(results) == others(sample.call("intact"), "read4")
    assert results.skipped == {"killed or hung its worker": 1}
    assert "read4.fast5" in caplog.text


def test_a_worker_killed_once_costs_nothing(sample):
    class Unlucky(HashEngine):
        def score(self, read, candidates):
            if read.id == "read4" and not (sample.folder / "killed").exists():
                (sample.folder / "killed").touch()
                os.kill(os.getpid(), signal.SIGKILL)
            return super().score(read, candidates)

    assert sample.call(engine=Unlucky).content == sample.call("intact").content


def test_a_reader_that_hangs_does_not_hang_the_run(sample, monkeypatch):
    read = Fast5Reader.signal
    monkeypatch.setattr(workers, "STALL_SECONDS", 1)
    monkeypatch.setattr(
        Fast5Reader,
        "signal",
        lambda *given: time.sleep(99) if given[1] == "read4" else read(*given),
    )
    assert sample.call().skipped == {"killed or hung its worker": 1}


def test_a_bug_in_a_worker_is_raised_with_its_traceback(sample):
    class Buggy(HashEngine):
        def score(self, read, candidates):
            return 1 / 0

    with pytest.raises(ZeroDivisionError, match="in score"):
        sample.call(engine=Buggy)


def test_when_most_reads_fail_the_leading_reason_is_given(sample):
    class Fussy(HashEngine):
        def score(self, read, candidates):
            if read.id > "read2":
                raise ReadSkipped("signal does not fit")
            return super().score(read, candidates)

    with pytest.raises(ModcallError, match="most reads failed: signal does not fit"):
        sample.call(engine=Fussy)
    assert (sample.folder / "out/calls.tsv.gz").exists()
    part = sample.call("part", engine=Fussy, allow_empty=True)
    with pytest.raises(ModcallError, match="most reads failed"):
        merge([part.folder], output=sample.folder / "merged")


def test_signal_of_another_run_is_no_success(sample):
    for path in sample.reads.iterdir():
        path.unlink()
    sample.add_signal("stranger", 1000)
    with pytest.raises(ModcallError, match="from the same run"):
        sample.call()


def test_results_are_replaced_only_with_force_and_other_files_never(sample):
    folder = sample.call().folder
    (folder / "notes.txt").write_text("mine")
    with pytest.raises(UsageError, match="--force"):
        sample.call()
    assert sample.call(threshold=0.9, force=True).run["settings"]["threshold"] == 0.9
    assert (folder / "notes.txt").read_text() == "mine"
    with pytest.raises(UsageError, match="also an input"):
        sample.call(bam=folder / "calls.bam", force=True)


def start_slow_run(sample, **options):
    """Replace the results in `out` from another process, with an engine that never finishes."""
    script = f"""
import os, pathlib, time
from synthetic import HashEngine, Sample
class Slow(HashEngine):
    def score(self, read, candidates):
        print(os.getpid(), flush=True)
        time.sleep(99)
sample = Sample(pathlib.Path({str(sample.folder / "slow")!r})).add_many(3)
sample.call("../out", engine=Slow, force=True)
"""
    environment = os.environ | {
        "TMPDIR": str(sample.folder),
        "PYTHONPATH": str(Path(__file__).parent),
    }
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    return subprocess.Popen([sys.executable, "-c", script], env=environment, **pipes, **options)


def snapshot(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_an_interruption_leaves_earlier_results_and_no_worker(sample, number):
    folder = sample.call().folder
    before = snapshot(folder)

    def allow_interrupt():
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    with start_slow_run(sample, preexec_fn=allow_interrupt) as run:
        assert run.stdout.readline()
        run.send_signal(number)
        run.communicate(timeout=60)  # The pipe closes only when the worker has gone too.
    assert snapshot(folder) == before
    assert not {path.name for path in folder.glob("*/**/*")} & set(before)
    assert number == signal.SIGKILL or len(list(folder.iterdir())) == len(before)


def test_a_full_disk_leaves_earlier_results(sample):
    folder = sample.add_many(60).call().folder
    before, limits = snapshot(folder), resource.getrlimit(resource.RLIMIT_FSIZE)

    class FillsTheDisk(HashEngine):
        def prepare(self):
            resource.setrlimit(resource.RLIMIT_FSIZE, (8000, limits[1]))

    try:
        with pytest.raises(ModcallError, match="cannot .*File too large"):
            sample.call(engine=FillsTheDisk, force=True)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert snapshot(folder) == before


def test_a_read_past_the_limit_is_skipped_with_the_reason(sample):
    sample.add("endless", 100, cigar="200M10000000H")
    assert sample.call().skipped == {"more than 10,000,000 bases": 1}
