"""The threads, memory and run time that the workflow's jobs get."""

import re

import pytest
from test_workflow import WORKFLOW, snakemake

from modcall.workers import available_cores

TARGET = "results/example/simulated/calls/measured"


def script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


@pytest.fixture
def modcall(tmp_path):
    """Stands in for modcall: notes its arguments, and makes the output, which is the last."""
    make = 'case $1 in call) mkdir -p "$last";; *) touch "$last";; esac'
    return script(tmp_path / "modcall", f'echo "$@" >> commands; for last; do :; done; {make}')


def test_a_local_run_uses_all_cores(tmp_path, modcall):
    done = snakemake(tmp_path, TARGET, dataset="example", modcall=modcall)
    assert done.returncode == 0, done.stdout
    assert f"--threads {min(available_cores(), 8)} " in (tmp_path / "commands").read_text()


def test_a_cluster_job_gets_more_threads_than_the_submit_host_has(tmp_path, modcall):
    pytest.importorskip("snakemake_executor_plugin_cluster_generic")
    submit = script(tmp_path / "submit", 'cat "$1" >> submitted; sh "$1" >&2; echo 1')
    done = snakemake(
        *(tmp_path, TARGET, "--set-threads", "call=999", "--jobs", "9"),
        *("--executor", "cluster-generic", "--cluster-generic-submit-cmd", submit),
        *("--seconds-between-status-checks", "1"),
        dataset="example",
        modcall=modcall,
    )
    assert done.returncode == 0, done.stdout
    assert "999" in re.findall(r'"threads": (\d+)', (tmp_path / "submitted").read_text())


def test_every_rule_has_threads_memory_and_a_run_time():
    text = "".join(path.read_text() for path in [WORKFLOW / "Snakefile", *WORKFLOW.glob("rules/*")])
    rules = re.split(r"^ *(?:rule|checkpoint) \w+:$", text, flags=re.MULTILINE)[1:]
    assert len(rules) > 20 and all("threads:" in rule and "**needs(" in rule for rule in rules)


def test_a_retry_asks_for_twice_the_memory_and_time(tmp_path, example):
    (tmp_path / "sheet.csv").write_text(f"sample,condition,reads\na,a,{example}/fast5\n")
    config = {"sample_sheet": "sheet.csv", "reference": example / "reference.fa"}
    done = snakemake(tmp_path, "--retries", "1", "--cores", "1", modcall="false", **config)
    assert done.returncode == 1
    assert re.findall(r"mem_mb=(\d+)", done.stdout) == ["1500", "3000"]
    assert re.findall(r"runtime=(\d+)", done.stdout) == ["20", "40"]
