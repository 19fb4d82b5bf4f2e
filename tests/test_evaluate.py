import gzip
import json
import os

import numpy as np
import pytest

from modcall.evaluation.metrics import Classes, calibration_error
from modcall.evaluation.scoring import evaluate

HEADER = "read_id contig position strand mod probability"
CALLS = [
    "r1 chr1 10 + 5mC 0.9",
    "r2 chr1 10 + 5mC 0.7",
    "r3 chr1 11 - 5mC 0.2",
    "r1 chr1 40 + 5mC 0.3",
    "r2 chr1 40 + 5mC 0.5",
    "r3 chr1 41 - 5mC 0.8",
    "r4 chr1 41 - 5mC 0.1",
    "r4 chr1 91 - 5mC 0.1",
]
TRUTH = ["chr1 10 11 m . +", "chr1 11 12 m . -", "chr1 40 41 C . +", "chr1 41 42 C . -"]
COUNTS = {"tp": 2, "fn": 1, "tn": 2, "fp": 1}


def write(path, rows):
    path.write_text("".join(row.replace(" ", "\t") + "\n" for row in rows))
    return path


def counts(summary):
    return {key: summary[key] for key in COUNTS}


@pytest.fixture
def run(cli, tmp_path):
    def run(*options, calls=CALLS, truth=TRUTH, truth_name="truth.bed"):
        write(tmp_path / "calls.tsv", [HEADER, *calls])
        write(tmp_path / truth_name, truth)
        return cli("evaluate", "--calls", "calls.tsv", "--truth", truth_name, *options)

    return run


@pytest.fixture
def score(run):
    def score(*options, **files):
        outcome = run("--json", *options, **files)
        assert outcome.status == 0, outcome.err
        return json.loads(outcome.out, parse_constant=pytest.fail)

    return score


def test_metrics_match_a_count_by_hand(score):
    summary = score()
    assert counts(summary) == COUNTS
    for key in ("tpr", "tnr", "ppv", "npv", "f1", "balanced_accuracy"):
        assert summary[key] == pytest.approx(2 / 3)
    assert summary["fraction_called"] == pytest.approx(6 / 7)
    assert summary["auc"] == pytest.approx(8 / 12)


def test_the_text_shows_the_matrix_and_the_share_called(run):
    out = run("--details").out
    assert out.splitlines()[3].split() == ["modified", "2", "1", "0"]
    assert "fraction called           0.857" in out
    assert "0.99" in out and "0.9 to 1.0" in out


@pytest.mark.parametrize(("threshold", "expected"), [(0.8, [1, 1, 1, 1]), (0.5, [2, 1, 2, 2])])
def test_a_probability_on_the_threshold_counts(score, threshold, expected):
    assert list(counts(score("--threshold", threshold)).values()) == expected


def test_one_class_gives_nulls(score):
    summary = score(truth=TRUTH[:2])
    assert summary["auc"] is summary["tnr"] is summary["calibration_error"] is None
    assert summary["tpr"] == pytest.approx(2 / 3)


def test_pairs_are_pooled_and_each_keeps_its_own_truth(tmp_path):
    folder = tmp_path / "my calls"
    folder.mkdir()
    calls = write(tmp_path / "calls.tsv", [HEADER, *CALLS[:2]])
    (folder / "calls.tsv.gz").write_bytes(gzip.compress(calls.read_bytes()))
    treated = write(tmp_path / "treated.bed", ["chr1 10 11 5mC"])
    control = write(tmp_path / "control.bed", ["chr1 10 11 C"])
    summary = evaluate([(folder, treated), (calls, control)])
    assert counts(summary) == {"tp": 2, "fp": 2, "tn": 0, "fn": 0}


@pytest.mark.parametrize(
    "truth",
    [
        ["chr1 10 12 m", "chr1 40 42 C"],
        ["\ufeff#note\r", "track name=x\r", "\r", *(row + "\r" for row in TRUTH[::-1] * 2)],
        ["chrom start end name score strand", *(row + " 0 0 0 1 1, 0," for row in TRUTH)],
        [row.replace(" ", ",") for row in TRUTH],
        [row.replace(" m ", " 5MC ").replace("C .", "c .") for row in TRUTH[2:]] + TRUTH[:2],
    ],
)
def test_truth_as_people_save_it(score, truth):
    assert counts(score(truth=truth)) == COUNTS


def test_order_and_repeats_of_calls_change_nothing(score):
    assert score(calls=CALLS[::-1] + CALLS[:3]) == score()


BISULFITE = {
    "encode.bed": [
        f"chr1 {at} {at + 1} . 20 {strand} {at} {at + 1} 0,0,0 {coverage} {percent}"
        for at, strand, coverage, percent in [
            (10, "+", 20, 95),
            (11, "-", 20, 100),
            (40, "+", 100, 1),
            (41, "-", 10, 0),
            (91, "-", 0, 0),
        ]
    ],
    "modkit.bed": [
        f"chr1 {at} {at + 1} {code},CG,0 20 . {at} {at + 1} 255,0,0 20 0 "
        f"{n} {plain} {20 - n - plain} 0 0 0 0"
        for at, code, n, plain in [(10, "h", 0, 0), (10, "m", 20, 0), (40, "m", 0, 20)]
    ],
    "bismark.cov": [
        "chr1 11 11 100 10 0",
        "chr1 12 12 100 10 0",
        "chr1 41 41 0 0 10",
        "chr1 42 42 0 0 10",
        "chr1 92 92 0 0 9",
    ],
    "bismark.merged_CpG_evidence.cov": ["chr1 11 12 100 10 0", "chr1 41 42 0 0 10"],
    "report.txt": [
        "chr1 11 + 10 0 CG CGA",
        "chr1 12 - 10 0 CG CGA",
        "chr1 41 + 0 10 CG CGA",
        "chr1 42 - 0 10 CG CGA",
        "chr1 92 - 5 5 CG CGA",
    ],
    "methyldackel.bedGraph": ["track type=bedGraph", "chr1 10 12 100 10 0", "chr1 40 42 0 0 10"],
}


@pytest.mark.parametrize("name", BISULFITE)
def test_bisulfite_formats_agree(score, name):
    assert counts(score(truth=BISULFITE[name], truth_name=name)) == COUNTS


def test_correlation_uses_sites_too_mixed_to_label(score):
    calls = [
        f"r{read} chr1 {20 * site} + 5mC {int(read < site)}"
        for read in range(5)
        for site in range(6)
    ]
    truth = [f"chr1 {20 * site} {20 * site + 2} 0 {2 * site} {10 - 2 * site}" for site in range(6)]
    summary = score(calls=calls, truth=truth)
    assert (summary["sites"], summary["read_sites"]) == (6, 10)
    assert summary["site_correlation"] == pytest.approx(1)
    assert summary["site_rmse"] == pytest.approx(0, abs=1e-6)


def test_per_read_labels(score):
    truth = ["read_id contig position strand label", "r1 chr1 10 + m", "r2 chr1 10 + C"]
    assert counts(score(truth=truth)) == {"tp": 1, "fp": 1, "tn": 0, "fn": 0}


def test_site_and_read_truth_must_agree(score, tmp_path):
    rows = [("r1", 10, 0.9), ("r2", 10, 0.1), ("r1", 40, 0.1), ("r2", 40, 0.5)]
    write(
        tmp_path / "megalodon.txt",
        ["read_id chrm strand pos mod_log_prob can_log_prob mod_base"]
        + [f"{read} chr1 1 {at} {np.log(p)} {np.log(1 - p)} Z" for read, at, p in rows],
    )
    summary = score("--read-truth", "megalodon.txt")
    assert (summary["read_sites"], summary["tp"], summary["tn"]) == (2, 1, 1)


def test_competing_modifications_are_each_scored_against_the_rest(score):
    calls = ["r chr1 10 + 5mC 0.1", "r chr1 10 + 5hmC 0.8", "r chr1 40 + 5mC 0.9"]
    files = {"calls": [*calls, "r chr1 40 + 5hmC 0"], "truth": ["chr1 10 11 h", "chr1 40 41 h"]}
    summary = score(**files)
    assert counts(summary["by_mod"]["5hmC"]) == {"tp": 1, "fn": 1, "fp": 0, "tn": 0}
    assert counts(score("--mod", "m", **files)) == {"tp": 0, "fn": 0, "fp": 1, "tn": 1}


def test_a_users_own_name_takes_the_truths_only_label(score):
    assert counts(score(calls=[row.replace("5mC", "mine") for row in CALLS])) == COUNTS


@pytest.mark.parametrize(
    ("called", "label"), [("pseudouridine", "Y"), ("m6A", "a"), ("4mC", "21839"), ("5mC", "m5C")]
)
def test_a_label_may_be_any_name_or_code(score, called, label):
    assert score(calls=[f"r chr1 10 + {called} 1"], truth=[f"chr1 10 11 {label}"])["tp"] == 1


def test_a_modification_that_was_not_called_is_left_out(run):
    outcome = run("--json", truth=["chr1 10 11 h", *TRUTH[1:]])
    assert json.loads(outcome.out)["read_sites"] == 5
    assert '"h"' in outcome.err and "left out" in outcome.err


def test_shared_with(score, tmp_path):
    write(tmp_path / "peer.tsv", [HEADER, *CALLS[:1], *CALLS[3:5]])
    assert score("--shared-with", "peer.tsv")["read_sites"] == 3


@pytest.mark.parametrize(
    ("options", "read_sites"),
    [
        (["--region", "chr1:11-41"], 5),
        (["--region", "chr1:12-12", "--region", "chr1:42"], 3),
        (["--exclude-region", "learned.bed"], 5),
        (["--region", "chr1", "--exclude-region", "chr1:1-40"], 4),
    ],
)
def test_regions(score, tmp_path, options, read_sites):
    write(tmp_path / "learned.bed", ["chr1 0 11", "chr1 5 8", "chr2 0 100"])
    assert score(*options)["read_sites"] == read_sites


def reference_with_cpgs(tmp_path, *positions):
    bases = list("AT" * 60)
    for at in positions:
        bases[at : at + 2] = "cg"
    return write(tmp_path / "ref.fa", [">chr1", "".join(bases)])


@pytest.mark.parametrize(("neighbour", "read_sites"), [(20, 4), (21, 7), (0, 4), (50, 3), (29, 7)])
def test_isolated_means_no_other_site_within_ten_bases(score, tmp_path, neighbour, read_sites):
    reference = reference_with_cpgs(tmp_path, 10, 40, neighbour)
    assert score("--isolated", "CG", "--reference", reference)["read_sites"] == read_sites


def test_the_wrong_reference_is_refused(run, tmp_path):
    outcome = run("--isolated", "CG", "--reference", reference_with_cpgs(tmp_path, 70))
    assert outcome.status == 1
    assert "another reference" in outcome.err


def test_kmers_are_read_along_the_sites_strand(run, tmp_path):
    options = "--kmers", "kmers.tsv", "--reference", reference_with_cpgs(tmp_path, 10, 40)
    assert run(*options, calls=["r chr1 11 - 5mC 0.9", "r chr1 40 + 5mC 0.9"]).status == 0
    rows = [line.split("\t") for line in (tmp_path / "kmers.tsv").read_text().splitlines()]
    assert rows[0][:8] == ["mod", "kmer", "place", "read_sites", "tp", "fp", "tn", "fn"]
    assert ["5mC", "ATCGAT", "2", "2", "1", "1", "0", "0"] in [row[:8] for row in rows]
    assert len(rows) == 1 + 6
    assert run(*options).status == 2


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"truth": ["chr1 11 12 m . +", "chr1 41 42 C . +"]}, "looks 1-based"),
        ({"truth": ["chr1 11 11 m"]}, "look 1-based"),
        ({"truth": [row[3:] for row in TRUTH]}, 'says "1"; the second says "chr1"'),
        ({"truth": ["chr1 500 501 m"]}, "do not overlap"),
        ({"truth": ["chr1 10 11"]}, "column 4 needs a label"),
        ({"truth": ["chr1 10 11 peak1"]}, '"peak1"'),
        ({"truth": [*TRUTH, "chr1 10 11 C"]}, "labels chr1 10 + both"),
        ({"truth": ["chr1 10 11 50.0"]}, "gives no coverage"),
        ({"truth": ["chr1 11 11 100 3 0"]}, "--min-coverage"),
        ({"truth": ["chr1 0 4000000000 C"]}, "list the sites instead"),
        ({"truth": ["read_id contig position strand label", "x chr1 10 + m"]}, "no read at them"),
        ({"truth": []}, "has no rows"),
        ({"calls": []}, "holds no calls"),
        ({"calls": ["r chr1 ten + 5mC 1"]}, "line 2: column 3 (position) cannot be 'ten'"),
        ({"calls": [*CALLS, "r chr1 10"]}, "line 10: column 4 (strand) is missing"),
        ({"calls": ["r chr1 10 + 5mC 230"]}, "must be 0 to 1"),
        ({"calls": ["r chr1 10 + 5mC nan"]}, "must be 0 to 1"),
        ({"calls": ["r chr1 10 t 5mC 1"]}, "must be + or -"),
    ],
)
def test_bad_input_is_named(run, files, message):
    outcome = run(**files)
    assert (outcome.status, outcome.out) == (1, "")
    assert message in outcome.err


def test_one_based_truth_without_strands_is_caught_though_half_of_it_meets_calls(run):
    sites = [(at + shift, strand) for at in range(0, 400, 20) for shift, strand in enumerate("+-")]
    outcome = run(
        calls=[f"r chr1 {at} {strand} 5mC 1" for at, strand in sites],
        truth=[f"chr1 {at + 1} {at + 2} m" for at, _ in sites],
    )
    assert "looks 1-based" in outcome.err


def test_a_pipe_is_refused(run, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    assert "is a pipe" in run("--read-truth", "pipe").err


def test_a_saved_data_frame_with_its_index(tmp_path):
    calls = write(tmp_path / "calls.tsv", [f" {HEADER}", *(f"7 {row}" for row in CALLS)])
    assert counts(evaluate([(calls, write(tmp_path / "truth.bed", TRUTH))])) == COUNTS


def test_unpaired_options_are_a_usage_error(run):
    assert run("--calls", "calls.tsv").status == 2


@pytest.mark.parametrize("seed", range(3))
def test_auc_equals_a_comparison_of_every_pair(seed):
    random = np.random.default_rng(seed)
    probabilities, modified = random.integers(0, 11, 60) / 10, random.random(60) < 0.3
    gaps = probabilities[modified, None] - probabilities[~modified]
    assert Classes(probabilities, modified).auc() == pytest.approx((np.sign(gaps).mean() + 1) / 2)


def test_calibration_does_not_depend_on_the_class_balance():
    random = np.random.default_rng(0)
    probabilities = random.random(200_000)
    modified = random.random(200_000) < probabilities
    kept = modified | (random.random(200_000) < 0.1)
    honest, bold = (
        calibration_error(Classes(stated[kept], modified[kept]).calibration())
        for stated in (probabilities, probabilities.round())
    )
    assert honest < 0.01
    assert bold == pytest.approx(0.25, abs=0.01)


def test_intervals_resample_reads_not_sites(score):
    def width(read_of):
        calls = [f"r{read_of(at)} chr1 {at} + 5mC {int(at < 200)}" for at in range(400)]
        low, high = score(calls=calls, truth=["chr1 0 400 m . +"])["intervals"]["tpr"]
        return high - low

    assert width(lambda at: at) == pytest.approx(3.92 * 0.5 / 20, rel=0.2)
    assert width(lambda at: at // 25) == pytest.approx(3.92 * 0.5 / 4, rel=0.2)
