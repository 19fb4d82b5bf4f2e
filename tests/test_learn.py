"""`modcall learn`, on simulated reads whose true table is known and on real ones."""

import re
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from modcall.calling.run import call
from modcall.chemistry.pores import get_chemistry
from modcall.evaluation.scoring import evaluate
from modcall.learning import run as learning
from modcall.learning.run import NoModificationFound, learn
from modcall.predict.choice import starting_table
from modcall.simulation.run import simulate
from modcall.simulation.settings import Settings
from modcall.tables.reading import read_table
from modcall.tables.table import all_kmers

KMERS = all_kmers(5, 6)
IN_CPG = ((KMERS[:, :-1] != 4) | (KMERS[:, 1:] == 2)).all(axis=1) & (KMERS == 4).any(axis=1)


def predicted(*mods, chemistry="r9.4", de_novo=False):
    return starting_table(get_chemistry(chemistry), mods, None, de_novo)


def with_surprises(table, size):
    """Each modification adds a random current at each place, which no prediction knows."""
    rng, shifts = np.random.default_rng(1), []
    for window in table.shifts:
        added = rng.choice([-size, size], (window.width, table.letters))
        added[:, :4] = 0
        rows = all_kmers(table.letters, window.width)
        level = window.level + added[np.arange(window.width), rows].sum(axis=1)
        shifts.append(replace(window, level=level))
    return replace(table, shifts=tuple(shifts))


def reads_of(table, folder, **settings):
    folder.mkdir(exist_ok=True)
    usual = {"count": 24, "length": 1500, "genome_size": 10_000, "signal_format": "pod5"}
    simulate(table, folder, Settings(**usual | settings))
    return folder / "pod5"


def rms(values):
    return np.sqrt(np.mean(values**2))


def cpg_error(table):
    return rms((table.shifts[0].level - predicted().shifts[0].level)[IN_CPG])


def recovered(learned, true):
    """How much of the true table's departure from the bundled levels was learned."""
    found, planted = (one.canonical.level - predicted().canonical.level for one in (learned, true))
    return found @ planted / (planted @ planted)


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    return reads_of(predicted(), tmp_path_factory.mktemp("mixed"), share=0.6, pattern="sites")


@pytest.fixture(scope="module")
def lesson(mixed):
    output = mixed.parent / "learned.model"
    return learn(reads=mixed, motifs="CG", de_novo=True, threads=1, output=output)


@pytest.fixture(scope="module")
def other_run(tmp_path_factory):
    """A table whose unmodified levels are off, with a modified sample and a control."""
    table, folder = predicted(), tmp_path_factory.mktemp("other run")
    level = table.canonical.level + np.random.default_rng(0).normal(0, 1, 4096)
    table = replace(table, canonical=replace(table.canonical, level=level))
    treated = reads_of(table, folder / "treated", share=1, genome_size=3000)
    reference = treated.parent / "reference.fa"
    return table, treated, reads_of(table, folder / "control", share=0, seed=1, reference=reference)


def test_unlabelled_reads_give_the_shifts_and_the_share(lesson, mixed):
    labels = pl.read_csv(mixed.parent / "truth.tsv", separator="\t")[:, -1]
    found = lesson.findings["5mC"]
    assert cpg_error(lesson.table) < 1.05 < 1.6 < cpg_error(predicted(de_novo=True))
    assert found.share == pytest.approx((labels == "5mC").mean(), abs=0.1)
    assert found.interval[1] - found.interval[0] < 0.2


def test_the_file_says_how_it_was_made(lesson, mixed):
    stored = read_table(mixed.parent / "learned.model")
    assert stored.shifts[0].level == pytest.approx(lesson.table.shifts[0].level, abs=1e-3)
    assert stored.provenance["method"] == "learned from reads"
    assert stored.provenance["learned_at"] == "CG"
    assert stored.provenance["sample"].startswith("24 reads")
    assert "5mC 0" in stored.provenance["started_from"]
    assert re.match(r"of the k-mers with one 5mC, 2\d\.\d% were seen", stored.provenance["covers"])
    assert "measured_kmers" not in stored.provenance
    assert (mixed.parent / "learned.model.png").read_bytes().startswith(b"\x89PNG")


def test_other_contexts_stay_uncertain(lesson):
    kept = lesson.table.shifts[0].uncertainty / (
        predicted(de_novo=True).shifts[0].uncertainty + 1e-9
    )
    assert kept[~IN_CPG & (KMERS == 4).any(axis=1)].min() > 0.7
    assert np.median(kept[IN_CPG]) < 0.5


def test_threads_change_nothing(lesson, mixed):
    again = learn(reads=mixed, motifs="CG", de_novo=True, threads=2)
    assert again.findings == lesson.findings
    assert np.array_equal(again.table.shifts[0].level, lesson.table.shifts[0].level)


def test_a_learned_table_is_a_start_for_more_reads(lesson, mixed, cli):
    more = reads_of(predicted(), mixed.parent / "more", seed=5, count=60, genome_size=50_000)
    model = mixed.parent / "learned.model"
    assert cli("learn", "--reads", more, "--motif", "CG", "--model", model, "-o", "t").status == 0
    table = read_table(mixed.cwd() / "t")
    assert cpg_error(table) < cpg_error(lesson.table)
    assert "learned from reads" in table.provenance["started_from"]


def bisulfite(folder):
    rows = pl.read_csv(folder / "truth.bed", separator="\t", has_header=False, comment_prefix="#")
    counts = {True: "20\t0", False: "0\t20"}
    path = folder / "cytosines.txt"
    path.write_text(
        "".join(
            f"{contig}\t{end}\t{strand}\t{counts[label != 'C']}\tCG\tCGA\n"
            for contig, _, end, label, _, strand in rows.rows()
        )
    )
    return path


@pytest.mark.parametrize("kind", ["truth.tsv", "truth.bed", "bisulfite"])
def test_labels_come_from_any_truth_file(kind, mixed, lesson):
    truth = bisulfite(mixed.parent) if kind == "bisulfite" else mixed.parent / kind
    labelled = learn(reads=mixed, motifs="CG", de_novo=True, truth=truth)
    assert cpg_error(labelled.table) < cpg_error(lesson.table)
    assert labelled.findings["5mC"].share == pytest.approx(lesson.findings["5mC"].share, abs=0.05)


@pytest.mark.parametrize("options", [(), ("--modified",)])
def test_errors_of_the_table_are_no_modification(options, other_run, cli, tmp_path):
    outcome = cli("learn", "--reads", other_run[2], "--motif", "CG", "-o", "t", *options)
    assert outcome.status == 1
    assert "no modification found" in outcome.err
    assert not list(tmp_path.iterdir())


def test_a_control_keeps_those_errors_out_of_the_shifts(other_run):
    table, treated, control = other_run
    shared = {"reads": treated, "motifs": "CG", "de_novo": True, "modified": True}
    alone, helped = learn(**shared), learn(**shared, control_reads=control)
    assert cpg_error(helped.table) < cpg_error(alone.table)
    assert recovered(helped.table, table) > recovered(alone.table, table)


def test_a_control_alone_gives_a_canonical_table(other_run, cli, tmp_path):
    table, _, control = other_run
    assert cli("learn", "--control-reads", control, "-o", "t").status == 0
    learned = read_table(tmp_path / "t")
    assert not learned.modifications
    assert "sample" not in learned.provenance
    assert recovered(learned, table) > 0.35


def test_neighbours_of_listed_sites_are_not_taken_for_unmodified(other_run, tmp_path):
    treated = other_run[1]
    rows = (treated.parent / "sites.bed").read_text().splitlines(keepends=True)
    (tmp_path / "some.bed").write_text("".join(rows[::3]))
    some = learn(reads=treated, sites=tmp_path / "some.bed", de_novo=True, modified=True)
    every = learn(reads=treated, motifs="CG", de_novo=True, modified=True)
    assert some.findings["5mC"].sites < 0.45 * every.findings["5mC"].sites
    errors = [
        rms(one.table.canonical.level - other_run[0].canonical.level) for one in (some, every)
    ]
    assert errors[0] < errors[1] + 0.02


def test_modifications_of_different_bases_are_learned_together(tmp_path):
    motifs = ["CG:0", "GAT:1"]
    reads = reads_of(with_surprises(predicted("5mC", "6mA"), 3), tmp_path, motifs=motifs)
    findings = learn(reads=reads, motifs=motifs, mods=["5mC", "6mA"], de_novo=True).findings
    assert [found.share for found in findings.values()] == pytest.approx([0.5, 0.5], abs=0.1)


def test_labels_tell_two_modifications_of_one_base_apart(tmp_path):
    reads = reads_of(with_surprises(predicted("5mC", "5hmC"), 2.5), tmp_path, share=0.6)
    findings = learn(
        reads=reads, motifs="CG", mods=["5mC", "5hmC"], de_novo=True, truth=tmp_path / "truth.tsv"
    ).findings
    assert [found.share for found in findings.values()] == pytest.approx([0.3, 0.3], abs=0.07)


def test_one_population_is_not_split_into_two_modifications(mixed):
    with pytest.raises(NoModificationFound) as raised:
        learn(reads=mixed, motifs="CG", mods=["5mC", "5hmC"], de_novo=True)
    assert not all(found.is_found for found in raised.value.findings.values())


@pytest.mark.parametrize(
    ("chemistry", "mod", "motif"),
    [("rna002", "m6A", "GAC:1"), ("rna004", "m6A", "GAC:1"), ("r10.4.1", "5mC", "CG")],
)
def test_each_chemistry_learns_a_table_that_calls_other_reads(chemistry, mod, motif, tmp_path):
    true = with_surprises(predicted(mod, chemistry=chemistry), 5)
    settings = {"motifs": [motif], "count": 30, "moves": True}
    reads = reads_of(true, tmp_path / "a", **settings)
    others = reads_of(true, tmp_path / "b", **settings | {"seed": 1, "count": 10})
    learn(reads=reads, motifs=motif, mods=mod, de_novo=True, output=tmp_path / "t")
    call(reads=others, motifs=motif, model=tmp_path / "t", output=tmp_path / "calls", threads=1)
    assert evaluate([(tmp_path / "calls", tmp_path / "b/truth.tsv")])["auc"] > 0.93
    assert (tmp_path / "t").stat().st_size < 4e6


def test_a_large_run_is_sampled_and_more_reads_may_be_asked_for(mixed, monkeypatch):
    monkeypatch.setattr(learning, "MOST_SITES", 1000)
    usual, more = (
        learn(reads=mixed, motifs="CG", de_novo=True, **limit).findings["5mC"].sites
        for limit in ({}, {"max_reads": 10_000})
    )
    assert 900 < usual < 1300
    assert 1900 < more < 2300


def test_it_does_not_advise_itself(mixed, cli):
    outcome = cli("learn", "--reads", mixed, "--motif", "CG", "--de-novo", "-o", "t")
    assert "95% interval" in outcome.err
    assert "warning" not in outcome.err


def test_one_read_is_too_few(mixed, cli, tmp_path):
    first = pl.read_csv(mixed.parent / "truth.tsv", separator="\t")["read_id"][0]
    (tmp_path / "ids").write_text(first)
    outcome = cli("learn", "--reads", mixed, "--motif", "CG", "--read-list", "ids", "-o", "t")
    assert outcome.status == 1
    assert f"{mixed} has only one read" in outcome.err


@pytest.mark.parametrize(("bams", "words"), [(0, "--control-fastq"), (2, "2 files")])
def test_errors_about_the_control_name_its_options(bams, words, mixed, cli, tmp_path):
    (tmp_path / "control.pod5").symlink_to(next(mixed.glob("*.pod5")))
    for number in range(bams):
        (tmp_path / f"{number}.bam").touch()
    sites = mixed.parent / "sites.bed"
    outcome = cli(
        "learn", "--reads", mixed, "--sites", sites, "--control-reads", "control.pod5", "-o", "t"
    )
    assert outcome.status == 2
    assert "give --control-bam" in outcome.err
    assert words in outcome.err


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("", "give --reads, --control-reads or both"),
        ("--reads R --control-bam x", "--control-bam needs --control-reads"),
        ("--control-reads R --bam x", "--bam needs --reads"),
        ("--control-reads R --modified", "--modified needs --reads"),
        ("--reads R --modified --truth x", "not both"),
        ("--reads R --modified --mod 5mC --mod 5hmC", "cannot say which"),
    ],
)
def test_misuse_is_refused(options, words, mixed, cli):
    options = [mixed if word == "R" else word for word in options.split()]
    outcome = cli("learn", "--motif", "CG", "-o", "t", *options)
    assert outcome.status == 2
    assert words in outcome.err


def test_a_table_is_not_overwritten(mixed, cli, tmp_path):
    (tmp_path / "t").write_text("mine")
    assert cli("learn", "--reads", mixed, "--motif", "CG", "-o", "t").status != 0
    assert (tmp_path / "t").read_text() == "mine"


def test_native_human_reads_give_the_measured_shifts(data):
    learned = learn(reads=data / "r94_na12878/na12878.pod5", motifs="CG", de_novo=True)
    assert cpg_error(learned.table) < 0.7


@pytest.mark.parametrize(
    ("name", "motif", "mod"),
    [("r9_ecoli_controls/pcr", "GATC", "6mA"), ("r94_ecoli/amplified", "CG", "5mC")],
)
def test_amplified_reads_hold_no_modification(name, motif, mod, data):
    pcr = data / f"{name}.pod5"
    with pytest.raises(NoModificationFound):
        learn(
            reads=pcr,
            bam=pcr.with_suffix(".bam"),
            reference=data / "ecoli_k12.fa",
            motifs=motif,
            mods=mod,
            de_novo=True,
            max_reads=30,
        )


@pytest.mark.parametrize(
    ("position", "mod", "has_control", "is_found"),
    [
        (2029, "m6A", True, True),
        (1834, "m2G", True, True),
        (2140, "m2G", True, False),
        (2315, "m2G", False, False),
    ],
)
def test_a_single_rna_site_must_stand_out(position, mod, has_control, is_found, data, tmp_path):
    folder = data / "rna002_ecoli_23s"
    (tmp_path / "site.bed").write_text(f"NR_103073.1\t{position}\t{position + 1}\n")
    control = {"control_reads": folder / "ivt.pod5", "control_bam": folder / "ivt.bam"}
    try:
        findings = learn(
            reads=folder / "native.pod5",
            bam=folder / "native.bam",
            sites=tmp_path / "site.bed",
            mods=mod,
            de_novo=True,
            **control if has_control else {},
        ).findings
    except NoModificationFound as absent:
        findings = absent.findings
    assert findings[mod].is_found == is_found
