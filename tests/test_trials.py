"""The trials themselves: that they draw, plant and score as they say."""

import json
import subprocess
from collections import Counter
from contextlib import closing
from dataclasses import replace

import polars as pl
import pytest

from benchmarks.trials import report, targets
from benchmarks.trials.__main__ import main
from benchmarks.trials.ablations import ABLATIONS
from benchmarks.trials.backgrounds import BACKGROUNDS
from benchmarks.trials.checkout import ROOT, Checkout, StartError
from benchmarks.trials.designs import SEALED_SEEDS, Planted, Trial
from benchmarks.trials.kinds import KINDS, choose_trials, draw_trial
from benchmarks.trials.running import Setup, run_slice, run_trials
from benchmarks.trials.scores import score

SMALL = Planted("simulated-r9.4", "5mC", ("CG",), "bundled", None, "sites", 0.5)
SMALL = replace(SMALL, depth=10, genome_size=1500)


def test_a_name_decides_a_trial_and_a_prefix_holds_every_kind():
    whole = choose_trials()
    assert all(draw_trial(trial.kind, trial.seed) == trial for trial in whole)
    assert choose_trials(count=60) == whole[:60]
    sizes = {name: kind.trials for name, kind in KINDS.items() if kind.trials}
    assert Counter(trial.kind for trial in whole) == sizes
    assert {trial.kind for trial in whole[:60]} == set(sizes)


def test_only_sealed_seeds_reach_sealed_reads():
    def runs(trials):
        designs = [trial.design for trial in trials]
        controls = [run for one in designs if isinstance(one.control, tuple) for run in one.control]
        return {*controls, *(design.background for design in designs)}

    sealed = {name for name, one in BACKGROUNDS.items() if one.is_sealed} | {"hg002", "actb"}
    used = runs(choose_trials(count=5000))
    assert not used & sealed and used | sealed >= set(BACKGROUNDS)
    assert sealed <= runs(choose_trials(first_seed=SEALED_SEEDS))


def write(path, header, *rows):
    path.write_text(
        "".join("\t".join(map(str, row)) + "\n" for row in (header.split(), *rows) if row)
    )


def test_scores_of_results_that_were_worked_out_on_paper(tmp_path):
    """Site 10 is modified on read a, and site 20 on neither read. `call` has it the other way."""
    where = {"contig": "1", "position": [10], "strand": "+"}
    pl.DataFrame({"read_id": "a"} | where).write_parquet(tmp_path / "modified.parquet")
    pl.DataFrame(where | {"truth": 0.5}).write_parquet(tmp_path / "sites.parquet")
    write(
        *(
            tmp_path / "calls.tsv.gz",
            "read_id contig position strand mod probability call llr motif",
        ),
        ("a", 1, 10, "+", "X", 0.25, "canonical", 3, "CG:0"),
        ("b", 1, 10, "+", "X", 0.05, "canonical", -1, "CG:0"),
        ("a", 1, 20, "+", "X", 0.95, "modified", 4, "CA:0"),
        ("b", 1, 20, "+", "X", 0.25, "canonical", -9, "CA:0"),
        ("b", 1, 20, "+", "other", 0.5, "uncertain", 9, "CA:0"),
    )
    write(
        *(tmp_path / "sites.tsv.gz", "contig position strand mod reads fraction low high status"),
        (1, 10, "+", "X", 40, 0.1, 0, 0.4, "unmodified"),
        (1, 20, "+", "X", 40, 0.5, 0.1, 0.9, "modified"),
    )
    write(
        *(tmp_path / "fractions.tsv", "mod motif contig sites read_sites fraction low high status"),
        ("X", ".", ".", 2, 4, 0.3, 0.2, 0.4, "found"),
        ("X", "CG:0", ".", 1, 2, 0.5, 0.2, 0.8, "found"),
        ("X", "CA:0", ".", 1, 2, 0.5, 0.2, 0.8, "found"),
    )
    write(tmp_path / "sites.bed", "", (1, 10, 11, "m", 40, "+", 10, 11, "0", 40, 20.0))
    write(
        tmp_path / "tracts.bed", "", (1, 0, 2000, "a"), (1, 3000, 5000, "a"), (1, 6000, 6100, "a")
    )
    spans = ((0, 600, "a"), (1400, 3100, "a"), (0, 50, "b"))
    write(tmp_path / "segments.bed", "", *((1, *span, 500, "+", "X") for span in spans))
    verdict = {"status": "found", "fraction": 0.3, "low": 0.28, "high": 0.4}
    (tmp_path / "run.json").write_text(json.dumps({"sample": {"X": verdict}}))

    row = score(tmp_path, tmp_path, "X", is_real=False)
    expected = {"truth": 0.25, "is_covered": False, "has_table": False, "auc": 2 / 3}
    expected |= {"true_found": 0, "false_found": 1, "oracle_found": 1, "covered": 0}
    expected |= {"estimate_error": -0.4, "bed_error": 0.3, "true_calls": 0, "false_calls": 1}
    expected |= {"tracts": 2, "tracts_found": 1, "plain_reads": 1, "false_segments": 1}
    expected |= {"groups": 2, "groups_covered": 1, "plain_groups": 1, "false_groups": 1}
    assert {name: row[name] for name in expected} == pytest.approx(expected)
    assert row["excess_by_bin"] == [0.05, 0, -0.5, 0, 0, 0, 0, 0, 0, 0.95]


def test_truth_follows_the_design_and_a_kept_trial_can_be_repeated(tmp_path):
    designs = (
        replace(SMALL, control="partly-modified", diverged=True, site_fraction=(0.6, 0.6)),
        replace(SMALL, share=1, on_one_contig=True, contigs=3),
        replace(SMALL, share=1, planted_motif="ACG:1"),
        replace(SMALL, motifs=("GCH:1",), beside_cpg=True),
        replace(SMALL, motifs=("CGGGGGGGGGGGGGG:0",), planted_motif="CG:0"),
    )
    trials = [Trial("sites", seed, design) for seed, design in enumerate(designs)]
    *rows, refused = run_trials(trials, Setup(home=tmp_path, keep=True))
    assert [row["truth"] for row in rows] == pytest.approx([0.3, 1 / 3, 1 / 4, 0], abs=0.07)
    assert all(row["auc"] > 0.9 for row in rows[:3])
    assert refused["outcome"] == "refused" and "refused" in report.worst([*rows, refused], 5)

    kept = tmp_path / "kept/sites-0"
    before = (kept / "call/sites.bed").read_text()
    (kept / "call/sites.bed").write_text("")
    subprocess.run(["sh", kept / "repeat.sh"], check=True)
    assert (kept / "call/sites.bed").read_text() == before


def fake_checkout(folder):
    (folder / "modcall").mkdir()
    (folder / "modcall/rule.py").write_text("LIMIT = 1\nTWICE = 2 * LIMIT\n")
    (folder / "modcall/__init__.py").write_text(
        "import os, time\nfrom modcall.rule import TWICE\nModcallError = KeyError\n"
        "def call(fate):\n    {'die': lambda: os._exit(1), 'hang': lambda: time.sleep(60),\n"
        "        'raise': lambda: 1 / 0, 'pass': int}[fate]()\n"
        "def learn():\n    raise ModcallError(TWICE)\n"
    )
    return folder


def test_a_crash_or_a_hang_costs_one_trial(tmp_path):
    with closing(Checkout(fake_checkout(tmp_path), {}, tmp_path, timeout=2)) as checkout:
        fates = ("die", "pass", "hang", "raise", "unknown", "pass")
        outcomes = [checkout.run("call", {"fate": fate})["outcome"] for fate in fates]
    assert outcomes == ["crashed", "done", "crashed", "crashed", "refused", "done"]


def test_a_replaced_constant_reaches_what_is_derived_from_it(tmp_path):
    folder = fake_checkout(tmp_path)
    with closing(Checkout(folder, {"modcall.rule.LIMIT": "LIMIT + 4"}, tmp_path, 60)) as checkout:
        assert checkout.run("learn", {})["message"] == "10"
    with pytest.raises(StartError):
        Checkout(folder, {"modcall.rule.MISSPELT": "0"}, tmp_path, 60).start()


def test_every_named_ablation_names_something(tmp_path):
    every = {name: text for one in ABLATIONS.values() for name, text in one.items()}
    with closing(Checkout(ROOT, every, tmp_path, 60)) as checkout:
        assert checkout.run("call", {"reads": []})["outcome"] == "refused"


REPRODUCED = {
    "real-absent": range(15),
    "real-modified": (0, 1, 2, 4, 5, 9),
    "hard": (0, 1, 5),
    "absent": (35,),
    "swapped": (10, 12),
    "reads": (0,),
    "tracts": (2,),
}
"""Among them are the samples that version 0.2.0 got wrong, and reads from unusual pores."""


def test_nothing_is_plainly_wrong_in_the_hardest_trials(data, tmp_path):
    trials = [draw_trial(kind, seed) for kind, seeds in REPRODUCED.items() for seed in seeds]
    rows = list(run_trials(trials, Setup(home=tmp_path)))
    assert not any(map(report.complaints, rows)), report.worst(rows, len(rows))


def test_a_slice_of_real_trials_meets_its_targets_and_is_reported(data, tmp_path, capsys):
    rows = run_slice(tmp_path, "real-modified", count=1)
    rows += run_slice(tmp_path, "absent", backgrounds=["pcr"], count=1)
    lines = {line.title: line for line in targets.judge(rows)}
    assert lines["M.SssI: the lowest fraction"].is_met
    assert lines["Absent, but found or given a table"].is_met
    (tmp_path / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    main(["--report", str(tmp_path / "rows.jsonl"), "--by", "background"])
    assert {"pcr", "sssi", "all"} <= {*capsys.readouterr().out.split()}
