"""The command line as a whole."""

import gzip
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pysam
import pytest
import typer
from synthetic import Results

import modcall
from modcall.cli import COMMANDS, app

MODCALL = [sys.executable, "-m", "modcall"]

SAVED_AS = {
    "windows": lambda text: ("\ufeff" + text.replace("\n", "\r\n")).encode(),
    "gzip without its ending": lambda text: gzip.compress(text.encode()),
    "comments and gaps": lambda text: ("# mine\n\n" + text.replace("\n", "\n\n").rstrip()).encode(),
    "spaces": lambda text: text.replace("\t", "  ").encode(),
}


def test_version(cli):
    outcome = cli("--version")
    assert (outcome.status, outcome.out) == (0, f"modcall {modcall.__version__}\n")


def test_help_sums_up_every_command_in_full(cli):
    summaries = cli("--help").out.partition("Show this message and exit.")[2]
    assert re.findall(r"^  (\S+)", summaries, re.MULTILINE) == list(COMMANDS)
    assert "..." not in summaries


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_examples_whose_options_exist(cli, command):
    outcome = cli(command, "-h")
    examples, options = outcome.out.partition("Examples:")[2].split("\n\n", 1)
    assert outcome.status == 0 and f"modcall {command}" in examples and "--quiet" in options
    known = set(re.findall(r"--[a-z-]+", options))
    assert set(re.findall(r"--[a-z-]+", examples)) <= known


def test_help_needs_no_numerical_library():
    script = "import sys, modcall.cli; modcall.cli.main(['--help']); print(*sys.modules)"
    assert "numpy" not in subprocess.check_output([sys.executable, "-c", script], text=True).split()


@pytest.mark.parametrize(
    ("typed", "offers"),
    [
        ("sel", ["select-sites", "select-reads"]),
        ("call --thr", ["--threshold", "--threads"]),
        ("call --engine s", ["signalalign"]),
    ],
)
def test_completion(typed, offers):
    request = {
        "_MODCALL_COMPLETE": "complete_bash",
        "COMP_WORDS": f"modcall {typed}",
        "COMP_CWORD": str(len(typed.split())),
    }
    assert subprocess.check_output(MODCALL, env=os.environ | request, text=True).split() == offers


@pytest.mark.parametrize(
    ("line", "status"),
    [
        ("", 2),
        ("calls", 2),
        ("call", 2),
        ("list --unknown", 2),
        ("predict-model --chemistry r7", 2),
        ("predict-model --train absent", 1),
        (f"predict-model -o {'x' * 300}", 1),
        ("call --reads absent --motif CG", 1),
        ("learn --reads absent --motif CG -o table", 1),
        ("plot --reads absent --site chr1:5", 1),
        ("evaluate --calls absent --truth absent", 1),
        ("simulate --reference absent", 1),
        ("select-sites --bisulfite absent", 1),
        ("select-reads --bam absent --sites absent --reference absent", 1),
        ("merge absent", 1),
        ("experiment unknown", 2),
        ("explain CGACGT --weights absent", 1),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_refusal_has_its_status_and_leaves_nothing(cli, tmp_path, line, status):
    outcome = cli(*line.split())
    assert outcome.status == status and outcome.err
    assert not any(tmp_path.iterdir())


def test_quiet_keeps_only_errors_and_lasts_for_one_command(cli):
    assert cli("predict-model", "--quiet", "-o", "table").err == ""
    assert "exists" in cli("predict-model", "--quiet", "-o", "table").err
    assert "table" in cli("predict-model", "-o", "table", "--force").err


def test_force_replaces_neither_an_input_nor_a_pipe(cli, example, tmp_path):
    shutil.copytree(example, tmp_path / "in")
    os.mkfifo(tmp_path / "pipe")
    reads = "--reads in/fast5 --motif CG"
    assert cli(*f"call {reads}".split()).status == 0
    scoring = "evaluate --calls calls --truth in/truth.tsv --reference in/reference.fa --kmers"
    for line, cause in [
        (f"learn {reads} -o in/fast5/read_0.fast5", "also an input"),
        (f"learn {reads} -o in/reads.bam", "also an input"),
        (f"{scoring} calls/calls.tsv.gz", "also an input"),
        (f"{scoring} in/truth.tsv", "also an input"),
        ("predict-model -o pipe", "device or a pipe"),
    ]:
        outcome = cli(*line.split(), "--force")
        assert outcome.status == 2 and cause in outcome.err


def test_an_output_named_gz_is_compressed(cli, example, tmp_path):
    reference = ["--reference", example / "reference.fa"]
    assert cli("call", "--reads", example / "fast5", "--motif", "CG").status == 0
    levels = ["--min-coverage", 2, "--bisulfite", "calls/sites.bed"]
    for name, line in {
        "kmers.tsv": ["evaluate", "--calls", "calls", "--truth", example / "truth.tsv", "--kmers"],
        "sites.bed": ["select-sites", *levels, "-o"],
        "reads.txt": ["select-reads", "--bam", "calls/calls.bam", "--sites", "sites.bed.gz", "-o"],
    }.items():
        assert [cli(*line, name + end, *reference).status for end in ("", ".gz")] == [0, 0]
        plain = (tmp_path / name).read_bytes()
        assert plain and gzip.decompress((tmp_path / f"{name}.gz").read_bytes()) == plain


@pytest.mark.parametrize("form", SAVED_AS)
def test_every_text_input_as_people_save_it(cli, example, tmp_path, form):
    assert cli("predict-model", "-o", "table").status == 0
    ids = {row.split()[0] for row in (example / "truth.tsv").read_text().splitlines()[1:600]}
    texts = {
        "--reference": (example / "reference.fa").read_text(),
        "--sites": (example / "sites.bed").read_text(),
        "--model": (tmp_path / "table").read_text(),
        "--read-list": "".join(f"{read_id}\n" for read_id in ids),
        "--truth": (example / "truth.tsv").read_text(),
    }

    def results(name, save):
        folder = tmp_path / name
        folder.mkdir()
        options = []
        for option, text in texts.items():
            options += [option, folder / f"my {option[2:]}"]
            options[-1].write_bytes(save(text))
        called = cli("call", "--reads", example / "fast5", *options[:-2], "-o", folder / "my calls")
        scored = cli("evaluate", "--calls", folder / "my calls", *options[-2:], "--json")
        assert (called.status, scored.status) == (0, 0), called.err + scored.err
        return Results(folder / "my calls").content, scored.out

    assert results(form, SAVED_AS[form]) == results("clean", str.encode)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_stopped_command_leaves_at_most_its_checkpoint(example, tmp_path, number):
    """The stand-in for signalAlign says that it has started, and never finishes."""
    programs, work, started = tmp_path / "bin", tmp_path / "work", tmp_path / "started"
    programs.mkdir()
    work.mkdir()
    for name in ("kmerEventAlign", "signalMachine"):
        (programs / name).write_text('#!/bin/sh\ntouch "$STARTED"\nexec sleep 99\n')
        (programs / name).chmod(0o755)
    options = ["--motif", "CG", "--engine", "signalalign", "--signalalign-dir", programs]
    with subprocess.Popen(
        [*MODCALL, "call", "--reads", example / "fast5", *options],
        cwd=work,
        env=os.environ | {"TMPDIR": str(work), "STARTED": str(started)},
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as run:
        while not started.exists() and run.poll() is None:
            time.sleep(0.02)
        run.send_signal(number)
        messages = run.communicate(timeout=60)[1].decode()
    assert run.returncode == 128 + number and "Traceback" not in messages
    kept = [".modcall-partial-calls"] if number == signal.SIGTERM else []
    assert [path.name for path in work.iterdir()] == kept


@pytest.mark.parametrize("name", COMMANDS)
def test_every_option_repeats_or_is_refused(cli, name):
    command = typer.main.get_command(app).get_command(None, name)
    for option in command.params:
        if option.param_type_name == "option" and not (option.multiple or option.is_flag):
            more = ["3"] * (option.nargs - 1)
            outcome = cli(name, option.opts[0], "1", *more, f"{option.opts[0]}=2", *more)
            assert outcome.status == 2 and f"{option.opts[0]}" in outcome.err
            assert "2 times" in outcome.err


def test_every_file_of_a_control_is_used(cli, example):
    for number, path in enumerate(sorted((example / "fast5").iterdir())):
        Path(f"signal{number % 2}").mkdir(exist_ok=True)
        shutil.copy(path, f"signal{number % 2}")
    with pysam.AlignmentFile(str(example / "reads.bam")) as bam:
        records = list(bam)
        for name, some in (("a", records[:9]), ("b", records[9:])):
            with pysam.AlignmentFile(f"{name}.bam", "wb", template=bam) as part:
                for record in some:
                    part.write(record)
            called = ((record.query_name, record.get_forward_sequence()) for record in some)
            Path(f"{name}.fastq").write_text("".join(f"@{n}\n{s}\n+\n{s}\n" for n, s in called))
    sample = "call", "--reads", example / "fast5", "--motif", "CG", "-t", 1
    reads = "--control-reads", "signal0", "--control-reads", "signal1"
    for kind in ("bam", "fastq"):
        given = f"--control-{kind}", f"a.{kind}", f"--control-{kind}", f"b.{kind}"
        assert f"Control: scored {len(records)} reads" in cli(*sample, *reads, *given).err
