"""A stopped run goes on where it stopped; and the machine's limits."""

import errno
import fcntl
import os
import re
import resource
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import cycle
from pathlib import Path

import pytest
from synthetic import Results, Sample

from modcall import cli as command_line
from modcall import workers
from modcall.calling import finishing
from modcall.chemistry.pores import get_chemistry
from modcall.errors import ModcallError, UsageError
from modcall.learning import automatic
from modcall.pipeline import runner, stage
from modcall.pipeline.shards import Shard
from modcall.pipeline.stage import fingerprint, staged_folder
from modcall.reads import mapping
from modcall.reads.inputs import Inputs
from modcall.reads.listing import Lister
from modcall.reads.readset import ReadSet
from modcall.reads.signals.index import SignalIndex
from modcall.tables.bundled import canonical_table

STEPS = {
    "signal": (SignalIndex, "_list_file"),
    "mapping": (mapping, "_sam_lines"),
    "listing": (Lister, "_rows"),
    "reads": (runner, "outcome_of"),
}


@pytest.fixture
def run(cli, example, monkeypatch):
    """Run a command in a forked process, perhaps stopped at a step. Return its work by step."""
    shutil.copytree(example, "in")
    Path("scratch").mkdir()
    monkeypatch.setattr(mapping, "_BATCH_BASES", 5000)
    assert cli("call", "--reads", "in/fast5", "--motif", "CG", "-o", "warm").status == 0

    def run(*words, stop=None):
        Path("steps").write_text("")
        status = forked([*words, "--reads", "in/fast5", "-t", "1"], partial(watch, stop))
        assert status in ((-stop[2], 128 + stop[2]) if stop else (0,))
        return {step: Path("steps").read_text().count(step) for step in STEPS}

    return run


def forked(words, prepare):
    """The exit status of a command. `prepare` is called first, with the id of its process."""
    if not (child := os.fork()):
        try:
            prepare(os.getpid())
            sys.argv = ["modcall", *words]
            command_line.run()
        except SystemExit as end:
            os._exit(end.code)
        finally:
            os._exit(99)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def watch(stop, parent):
    tempfile.tempdir = str(Path("scratch").absolute())
    for step, (owner, name) in STEPS.items():

        def counted(*given, step=step, work=getattr(owner, name)):  # noqa: B008
            with Path("steps").open("a") as steps:
                print(step, file=steps)
            if stop and (step, Path("steps").read_text().count(step)) == stop[:2]:
                time.sleep(0.2)
                os.kill(parent, stop[2])
                time.sleep(30)
            return work(*given)

        setattr(owner, name, counted)


def contents(path):
    files = sorted(Path(path).iterdir()) if Path(path).is_dir() else [Path(path)]
    return [file.read_bytes() for file in files]


@pytest.mark.parametrize(
    ("command", "stop"),
    [
        ("call --motif CG", ("reads", 30, signal.SIGTERM)),
        ("call --motif CG", ("reads", 30, signal.SIGHUP)),
        ("call --motif CG", ("reads", 30, signal.SIGKILL)),
        ("call --motif CG", ("signal", 30, signal.SIGKILL)),
        ("call --motif CG --fastq in/reads.fastq.gz", ("mapping", 30, signal.SIGKILL)),
        ("align", ("reads", 30, signal.SIGTERM)),
    ],
)
def test_a_stopped_run_repeats_little_and_gives_the_same_bytes(run, command, stop):
    whole = run(*command.split(), "-o", "whole")
    first = run(*command.split(), "-o", "out", stop=stop)
    assert not Path("out").exists() and not list(Path("scratch").iterdir())
    rest = run(*command.split(), "-o", "out")
    assert contents("out") == contents("whole") and not list(Path().glob(".modcall*"))
    for step in STEPS:
        assert first[step] + rest[step] <= whole[step] + 15 * (step == stop[0])


def test_a_run_that_learns_and_has_a_control_goes_on_in_every_pass(cli):
    """It is stopped as it writes its first shard of each pass, by each signal in turn."""
    asked = "--mod", "6mA", "--motif", "AT:0"
    simulate = "simulate", *asked, "-n", 30, "--length", 1500
    assert cli(*simulate, "--genome-size", 4000, "--share", 0.8, "-o", "sample").status == 0
    reference = "--reference", "sample/reference.fa"
    assert cli(*simulate, *reference, "--share", 0, "--seed", 1, "-o", "control").status == 0
    command = (
        "call",
        *asked,
        "--reads",
        "sample/fast5",
        "--control-reads",
        "control/fast5",
        "-t",
        "1",
    )
    assert cli(*command, "-o", "whole").status == 0 and Path("whole/learned.model").exists()

    def prepare(stop, parent):
        write, study = Shard.write, automatic.study

        def write_or_stop(path, *contents):
            if not (seen := Path(f"{path.parent.name}.pass")).exists():
                seen.touch()
                os.kill(parent, stop)
                time.sleep(30)
            (Path("done") / f"{path.parent.name} {path.name}").touch(exist_ok=False)
            return write(path, *contents)

        def study_once(*given, **options):
            Path("done/learning").touch(exist_ok=False)
            return study(*given, **options)

        Shard.write, automatic.study = write_or_stop, study_once

    Path("done").mkdir()
    for stop in cycle([signal.SIGKILL, signal.SIGTERM, signal.SIGHUP]):
        if not (status := forked([*command, "-o", "out"], partial(prepare, stop))):
            break
        assert status in (-stop, 128 + stop) and not Path("out").exists()
    assert len(list(Path().glob("*.pass"))) >= 4 and Path("done/learning").exists()
    assert contents("out") == contents("whole") and not list(Path().glob(".modcall*"))


def test_a_run_that_lost_a_worker_and_was_then_stopped(run, cli):
    """The dead worker's reads were done one by one, and later passes count on that."""
    command = ["call", "--motif", "CG", "--reads", "in/fast5", "-t", "1", "-o", "out"]

    def prepare(parent):
        write = Shard.write

        def write_or_die(path, *contents):
            if not Path("died").exists():
                Path("died").touch()
                os.kill(os.getpid(), signal.SIGKILL)
            if (path.parent.name, path.name) == ("weighing reads", "2"):
                os.kill(parent, signal.SIGKILL)
                time.sleep(30)
            return write(path, *contents)

        Shard.write = write_or_die

    assert forked(command, prepare) == -signal.SIGKILL and cli(*command).status == 0
    assert Results(Path("out")).content == Results(Path("warm")).content


def test_changed_inputs_start_afresh_and_a_default_folder_is_found_again(run):
    stop = "reads", 30, signal.SIGKILL
    whole = run("call", "--motif", "CG", "-o", "whole")
    run("call", "--motif", "CG", stop=stop)
    Path("in/fast5/read_3.fast5").touch()
    assert run("call", "--motif", "CG", stop=stop)["signal"] == whole["signal"]
    assert run("call", "--motif", "CG")["signal"] == 0
    assert contents("calls") == contents("whole")


@pytest.mark.parametrize("command", ["call --motif CG", "scan", "align --summary summary.tsv"])
@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "No space left"), ZeroDivisionError()])
def test_an_error_in_the_last_step_costs_no_work(run, cli, monkeypatch, command, error):
    whole = run(*command.split(), "-o", "whole")
    Path("summary.tsv").unlink(missing_ok=True)

    def fail(*_, **__):
        raise error

    with monkeypatch.context() as patch, suppress(ZeroDivisionError):
        patch.setattr(Path, "rename", fail)  # as a finished folder gets its name
        patch.setattr(shutil, "move", fail)
        outcome = cli(*command.split(), "--reads", "in/fast5", "-t", 1, "-o", "out")
        assert outcome.status == 1 and "No space left" in outcome.err
        assert "kept in" in outcome.err and ".modcall-partial-out" in outcome.err
    assert whole["reads"] and not Path("out").exists() and not Path("summary.tsv").exists()
    assert not any(run(*command.split(), "-o", "out").values())
    assert contents("out") == contents("whole") and not list(Path().glob(".modcall*"))


@pytest.mark.parametrize("command", ["call --motif CG", "align"])
def test_a_disk_that_fills_at_any_size_gives_the_same_bytes_in_the_end(run, command):
    """A limit on the size of files stands in for the disk, and is raised after each failure."""
    run(*command.split(), "-o", "whole")
    words = [*command.split(), "--reads", "in/fast5", "-t", "1", "-o", "out"]

    def limit(size, _):
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    statuses = [forked(words, partial(limit, size)) for size in (3000, 20_000, 60_000, 100_000)]
    assert statuses == [1] * 4 and not Path("out").exists()
    run(*command.split(), "-o", "out")
    assert contents("out") == contents("whole") and not list(Path().glob(".modcall*"))


def test_a_run_that_plainly_lacks_the_disk_is_refused_at_the_start(cli, example, monkeypatch):
    command = "call", "--reads", example / "fast5", "--motif", "CG", "-o", "out"
    usage = shutil.disk_usage(".")
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=0))
        patch.setattr(runner, "outcome_of", None)  # No read may be called.
        refused = cli(*command)
    assert refused.status == 1 and not list(Path().iterdir())
    estimate = float(re.search(r"needs about ([\d.]+) MB of disk beside out", refused.err)[1])
    assert cli(*command).status == 0
    assert 0.5 < 1e6 * estimate / sum(map(len, contents("out"))) < 2


def test_a_run_goes_on_after_its_evidence_was_discarded(run):
    """It is killed once `calls.bam` is whole, and the other results are still in pieces."""

    def prepare(parent):
        finishing.index_bam = lambda *_: (os.kill(parent, signal.SIGKILL), time.sleep(30))

    command = ["call", "--motif", "CG", "-o", "out"]
    assert forked([*command, "--reads", "in/fast5", "-t", "1"], prepare) == -signal.SIGKILL
    left = [path.name for path in Path(".modcall-partial-out").rglob("* *") if path.is_file()]
    assert left and not [name for name in left if re.search("verdicts|records|weighed", name)]
    assert not any(run(*command).values())
    assert Results(Path("out")).content == Results(Path("warm")).content


def test_a_table_that_lost_its_folds_starts_afresh(run, cli):
    learn = "learn", "--reads", "in/fast5", "--motif", "CG", "--truth", "in/truth.tsv", "-t", 1
    assert cli(*learn, "-o", "5mC.model").status == 0
    command = "call", "--motif", "CG", "--model", "5mC.model"
    run(*command, "-o", "out", stop=("reads", 30, signal.SIGKILL))
    Path("5mC.model.folds").unlink()
    assert run(*command, "-o", "out") == run(*command, "-o", "whole")
    assert contents("out") == contents("whole")


@pytest.mark.parametrize(
    ("given", "companion"),
    [
        ("a.model.gz", "a.model.gz.folds"),
        ("a.fa", "a.fa.fai"),
        ("a.fa.gz", "a.fa.gz.gzi"),
        ("a.bam", "a.bam.bai"),
        ("a.bam", "a.bai"),
        ("a.BAM", "a.BAM.csi"),
        ("a.cram", "a.cram.crai"),
        ("a.blow5", "a.blow5.idx"),
    ],
)
def test_a_fingerprint_covers_the_files_read_beside_an_input(tmp_path, given, companion):
    (tmp_path / given).touch()
    seen = {fingerprint([tmp_path / given])}
    for content in ("made", "changed"):
        (tmp_path / companion).write_text(content)
        seen.add(fingerprint([tmp_path / given]))
    assert len(seen) == 3


def test_a_fingerprint_sees_into_tables_and_nested_folders(tmp_path):
    (tmp_path / "a/b").mkdir(parents=True)
    table = canonical_table(get_chemistry("r9.4"))
    noise = table.noise_sd.copy()
    before = fingerprint([tmp_path], table)
    assert fingerprint([tmp_path], replace(table, noise_sd=noise)) == before
    noise[2000] += 1
    assert fingerprint([tmp_path], replace(table, noise_sd=noise)) != before
    (tmp_path / "a/b/new").touch()
    assert fingerprint([tmp_path], table) != before
    assert fingerprint([], opaque := object()) != fingerprint([], opaque)


def staged(folder, job="job"):
    return staged_folder(folder, "calls", ["result"], force=False, inputs=(), job=job)


def test_runs_at_once_take_folders_of_their_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(stage, "_DYING_SECONDS", 0.05)
    with staged(None) as first, staged(None) as second:
        assert (first.output.name, second.output.name) == ("calls", "calls-2")
        with pytest.raises(UsageError, match="another run is writing"), staged(Path("calls")):
            pass
    assert sorted(path.name for path in Path().iterdir()) == ["calls", "calls-2"]


def test_the_dying_workers_of_a_killed_run_are_waited_for(tmp_path):
    (folder := tmp_path / ".modcall-partial-out").mkdir()
    with (folder / "job").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        worker = subprocess.Popen(["sleep", "0.3"], pass_fds=[lock.fileno()])
    with worker, staged(tmp_path / "out"):
        assert worker.wait(0.1) == 0


@pytest.mark.parametrize("kind", ["link", "owner"])
def test_a_stage_that_someone_else_made_is_left_alone(tmp_path, kind):
    (theirs := tmp_path / "theirs").mkdir()
    (theirs / "kept").touch()
    if kind == "link":
        (tmp_path / ".modcall-partial-out").symlink_to(theirs)
    elif os.geteuid():
        pytest.skip("only root can give a folder away")
    else:
        os.chown(theirs := theirs.rename(tmp_path / ".modcall-partial-out"), 4321, 4321)
    with pytest.raises(UsageError, match="not made by a run of yours"), staged(tmp_path / "out"):
        pass
    assert (theirs / "kept").exists()


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({"cpu.max": "150000 100000"}, 2),
        ({"cpu.max": "max 100000", "jobs/cpu.max": "300000 100000"}, 3),
        ({"cpu/cpu.cfs_quota_us": "50000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 1),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 64),
    ],
)
def test_a_cpu_quota_is_followed(tmp_path, monkeypatch, files, cores):
    for name, text in (files | {"own": "0::/jobs/7\n"}).items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(workers, "GROUPS", tmp_path)
    monkeypatch.setattr(workers, "OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    assert workers.available_cores() == cores


@pytest.mark.parametrize(("kilobytes", "status"), [(400_000, 1), (1_200_000, 0)])
def test_a_limit_on_address_space_gives_a_run_or_one_error(example, tmp_path, kilobytes, status):
    def limit():
        resource.setrlimit(resource.RLIMIT_AS, (1024 * kilobytes,) * 2)

    options = "--reads", example / "fast5", "--sites", example / "sites.bed", "-o", tmp_path / "out"
    result = subprocess.run(
        [sys.executable, "-m", "modcall", "call", "-q", "-t", "2", *options],
        preexec_fn=limit,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert (result.returncode, result.stderr.count("\n")) == (status, status)
    assert not status or "ulimit -v" in result.stderr


@pytest.mark.parametrize("needs", ["reference", "list", "sites"])
def test_a_full_temporary_folder_is_named(tmp_path, monkeypatch, example, needs):
    sample, limits = Sample(tmp_path).add("a", 0), resource.getrlimit(resource.RLIMIT_FSIZE)
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(scratch))
    inputs = Inputs(reads=example / "fast5", sites=example / "sites.bed")
    inputs = Inputs(reads=sample.reads) if needs == "reference" else inputs
    try:
        with pytest.raises(ModcallError, match=f"to {scratch}.*set TMPDIR"):
            if needs != "sites":
                resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
            with ReadSet(inputs, threads=1) as reads:
                resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
                reads.targets(sample.modifications(None))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
