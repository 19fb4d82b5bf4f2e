from collections import Counter, defaultdict
from dataclasses import replace

import numpy as np
import polars as pl
import pysam
import pytest
from ont_fast5_api.fast5_interface import get_fast5_file
from scipy.stats import mannwhitneyu
from test_tables import random_table

import modcall
from modcall.chemistry.bases import encode
from modcall.chemistry.pores import CHEMISTRIES
from modcall.predict.detectability import detectability
from modcall.reads.inputs import Inputs
from modcall.reads.readset import ReadSet
from modcall.simulation.deviations import error_sizes
from modcall.simulation.run import simulate
from modcall.simulation.settings import Settings
from modcall.tables.table import EFFECT_REACH, Effects


def run(folder, spec="r9.4 5mC", **settings):
    table = random_table(*spec.split())
    simulate(
        table, folder, Settings(**{"count": 12, "length": 800, "genome_size": 3000} | settings)
    )
    return table


def truth(folder):
    names, *rows = (line.split("\t") for line in (folder / "truth.tsv").read_text().splitlines())
    assert names == ["read_id", "contig", "position", "strand", "label"]
    return rows


def load(folder, table, signal="fast5"):
    inputs = Inputs(reads=[folder / signal], sites=folder / "sites.bed")
    with ReadSet(inputs, threads=1) as reads:
        assert reads.chemistry == table.chemistry
        return list(reads.iterate(reads.targets(table.modifications)))


def contents(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


@pytest.mark.parametrize("chemistry", CHEMISTRIES)
def test_signal_follows_the_table_and_the_truth(tmp_path, chemistry):
    table = run(tmp_path, f"{chemistry} 5mC", moves=True, error_rate=0, motifs=["CG"])
    labels = {(row[0], int(row[2])): row[4] for row in truth(tmp_path)}
    k, centre = table.k, table.chemistry.centre
    records = {record.query_name: record for record in pysam.AlignmentFile(tmp_path / "reads.bam")}
    residuals, shifts = [], []
    for read, candidates in load(tmp_path, table):
        marked = read.bases.copy()
        for index in candidates.index[candidates.wanted]:
            marked[index] += 3 * (labels.pop((read.id, read.positions[index])) != "C")
        stride, *moves = records[read.id].get_tag("mv")
        starts = records[read.id].get_tag("ts") + stride * np.flatnonzero(moves)
        means = np.add.reduceat(read.signal.raw, starts, dtype=float)
        means *= read.signal.scale / np.diff(starts, append=len(read.signal.raw))
        means = means[::-1] if table.chemistry.molecule == "rna" else means
        seen = means[read.basecall_index[centre : len(marked) - k + 1 + centre]]
        plain, true = (
            table.lookup(np.lib.stride_tricks.sliding_window_view(bases, k)).level
            for bases in (read.bases, marked)
        )
        assert np.corrcoef(seen, true)[0, 1] > 0.75
        residuals.append(seen - np.polyval(np.polyfit(plain, seen, 1), plain))
        shifts.append(true - plain)
    assert not labels
    assert 0.4 < np.polyfit(np.concatenate(shifts), np.concatenate(residuals), 1)[0] < 1.3


def test_alignments_carry_the_error_rate_on_both_strands(tmp_path):
    run(tmp_path, count=40, error_rate=0.1)
    genome = encode(pysam.FastaFile(str(tmp_path / "reference.fa")).fetch("simulated"))
    errors, strands = Counter(), set()
    for record in pysam.AlignmentFile(tmp_path / "reads.bam").fetch():
        query, reference = np.array(record.get_aligned_pairs(matches_only=True)).T
        _, inserted, deleted, *_ = record.get_cigar_stats()[0]
        wrong = (encode(record.query_sequence)[query] != genome[reference]).sum()
        errors.update(all=wrong + inserted + deleted, bases=record.reference_length)
        strands.add(record.is_reverse)
    assert errors["all"] / errors["bases"] == pytest.approx(0.1, abs=0.01)
    assert strands == {False, True}


def test_sites_are_independent_and_shared_between_modifications(tmp_path):
    run(tmp_path, "r9.4 5mC 5hmC 6mA", count=60, share=0.3, motifs=["CG", "GATC:1"])
    labels = [row[4] for row in truth(tmp_path)]
    counts = Counter(labels)
    assert set(counts) == {"C", "5mC", "5hmC", "A", "6mA"}
    assert counts["5mC"] == pytest.approx(counts["5hmC"], rel=0.25)
    modified = np.array([len(label) > 1 for label in labels])
    assert modified.mean() == pytest.approx(0.3, abs=0.03)
    assert abs(np.corrcoef(modified[1:], modified[:-1])[0, 1]) < 0.06


@pytest.mark.parametrize(("pattern", "columns"), [("reads", slice(1)), ("sites", slice(1, 4))])
def test_whole_reads_or_whole_sites(tmp_path, pattern, columns):
    run(tmp_path, pattern=pattern)
    labels = defaultdict(set)
    for row in truth(tmp_path):
        labels[tuple(row[columns])].add(row[4])
    assert set(map(frozenset, labels.values())) == {frozenset(["C"]), frozenset(["5mC"])}
    if pattern == "sites":
        bed = [line.split() for line in (tmp_path / "truth.bed").read_text().splitlines()]
        assert labels.items() <= {(row[0], row[1], row[5]): {row[3]} for row in bed}.items()


def test_tracts_hold_every_modified_site(tmp_path):
    run(tmp_path, "r9.4 BrdU", count=30, pattern="tracts", tract_length=200, share=0.7)
    tracts = defaultdict(list)
    for _, start, end, read, *_ in map(
        str.split, (tmp_path / "tracts.bed").read_text().splitlines()
    ):
        tracts[read].append(range(int(start), int(end)))
    modified = defaultdict(list)
    for read, _, position, strand, label in truth(tmp_path):
        is_inside = any(int(position) in tract for tract in tracts[read])
        modified[is_inside, strand].append(label == "BrdU")
    for strand in "+-":
        assert not any(modified[False, strand])
        assert np.mean(modified[True, strand]) == pytest.approx(0.7, abs=0.05)
        assert len(modified[True, strand]) == pytest.approx(len(modified[False, strand]), rel=0.35)


def test_every_signal_format_holds_the_same_reads(tmp_path):
    signals = []
    for name in ("fast5", "single-fast5", "pod5"):
        table = run(tmp_path / name, signal_format=name)
        reads = load(tmp_path / name, table, name.removeprefix("single-"))
        signals.append({read.id: read.signal.raw.tolist() for read, _ in reads})
    for name in ("fast5", "single-fast5"):
        signals.append({})
        for path in (tmp_path / name / "fast5").iterdir():
            with get_fast5_file(str(path)) as file:
                signals[-1] |= {r.read_id: r.get_raw_data().tolist() for r in file.get_reads()}
    assert len(signals[0]) == 12 and all(found == signals[0] for found in signals)


def test_the_seed_fixes_every_byte(tmp_path):
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        run(tmp_path / name, seed=seed)
    assert contents(tmp_path / "a") == contents(tmp_path / "b") != contents(tmp_path / "c")


def test_own_reference_with_gaps_and_short_contigs(tmp_path):
    fasta = tmp_path / "my ref.fa"
    fasta.write_text(
        ">a\n" + "ACGTTGCA" * 30 + "N" * 20 + "cgat" * 30 + "\n>b\nC\n>c\nACGT" + "A" * 90
    )
    run(tmp_path / "out", reference=fasta, count=200, moves=True, error_rate=0.3)
    assert {row[1] for row in truth(tmp_path / "out")} == {"a", "c"}
    assert pysam.AlignmentFile(tmp_path / "out/reads.bam").count() == 200


def test_command_keeps_earlier_results_and_other_files(cli, tmp_path):
    arguments = ("simulate", "-n", 3, "--length", 200, "-o", "my run")
    assert cli(*arguments).status == 0
    (tmp_path / "my run/notes.txt").write_text("mine")
    before = contents(tmp_path / "my run")
    assert cli(*arguments).status == 2
    assert cli(*arguments, "--force", "--reference", "my run/reference.fa").status == 2
    assert contents(tmp_path / "my run") == before
    assert cli(*arguments, "--force", "--signal-format", "pod5").status == 0
    assert (tmp_path / "my run/notes.txt").exists() and not (tmp_path / "my run/fast5").exists()
    (tmp_path / "my run/simulation.json").unlink()
    assert "not simulated" in cli(*arguments, "--force").err


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["--share", "1.5"], 2, "--share must be from 0 to 1"),
        (["--site-fraction", "0.3"], 2, "--site-fraction needs --pattern sites"),
        (["--pattern", "sites", "--site-fraction", "30%"], 2, "as in 0.25-0.85"),
        (["--bam", "reads.bam"], 2, "--bam needs --onto"),
        (["--onto", "pod5", "--length", "500"], 2, "--length does not apply"),
        (["--mod", "5mC", "--mod", "6mA", "--motif", "CG"], 2, "no --motif is on A"),
        (["--motif", "CGGGGGGGGGGGGGGGGG"], 1, "has no CGGG"),
    ],
)
def test_command_refuses(cli, tmp_path, arguments, status, message):
    outcome = cli("simulate", *arguments)
    assert (outcome.status, message in outcome.err) == (status, True)
    assert not list(tmp_path.iterdir())


def mean_levels(folder):
    """Each position's mean level in pA, on either strand."""
    frames = [
        pl.DataFrame({"reverse": one.read.is_reverse, "position": one.position, "level": one.mean})
        for one in modcall.align(reads=folder / "fast5")
    ]
    means = pl.concat(frames).drop_nans().group_by("reverse", "position").agg(pl.mean("level"))
    return means.filter(pl.col("position").is_between(50, 950)).sort("reverse", "position")["level"]


def test_position_errors_have_their_size_and_recur_in_another_run(tmp_path):
    table, added = modcall.predict_table(), []
    run(tmp_path, count=1, genome_size=1000)
    for seed in (1, 2):
        for size in (0, 1):
            options = {"reference": tmp_path / "reference.fa", "seed": seed, "table_error": size}
            simulate(table, tmp_path / f"{seed}{size}", Settings(length=9000, share=0, **options))
        added.append(mean_levels(tmp_path / f"{seed}1") - mean_levels(tmp_path / f"{seed}0"))
    shared = np.sqrt(np.cov(added)[0, 1]) / table.canonical.spread.mean()
    assert shared == pytest.approx(error_sizes(table.chemistry).position[0], rel=0.25)


def test_each_site_has_its_own_fraction(tmp_path):
    options = {"pattern": "sites", "share": 0.3, "site_fraction": (0.2, 0.8)}
    run(tmp_path, count=150, length=1500, genome_size=1500, **options)
    rows = pl.read_csv(tmp_path / "truth.tsv", separator="\t")
    seen = rows.group_by("position", "strand").agg(seen=(pl.col("label") == "5mC").mean())
    sites = pl.read_csv(tmp_path / "site_fractions.tsv", separator="\t")
    sites = sites.join(seen, ["position", "strand"])
    modified = sites.filter(label="5mC")
    assert len(modified) / len(sites) == pytest.approx(0.3, abs=0.1)
    assert modified["fraction"].is_between(0.2, 0.8).all() and modified["fraction"].std() > 0.12
    assert (modified["fraction"] - modified["seen"]).abs().mean() < 0.08
    assert sites.filter(label="C").select(pl.max("fraction", "seen")).row(0) == (0, 0)
    assert "5mC" not in (tmp_path / "truth.bed").read_text()


def test_only_some_reads_have_tracts(tmp_path):
    run(tmp_path, "r9.4 BrdU", count=200, pattern="tracts", tract_length=100, tract_reads=0.2)
    with_tracts = {row.split()[3] for row in (tmp_path / "tracts.bed").read_text().splitlines()}
    assert len(with_tracts) == pytest.approx(40, abs=15)
    assert {row[0] for row in truth(tmp_path) if row[4] == "BrdU"} <= with_tracts


def test_each_modification_is_scaled_to_the_effect(tmp_path):
    table = modcall.predict_table(mods=["5mC", "BrdU"])
    simulate(table, tmp_path, Settings(count=1, effect=3))
    scaled = modcall.read_table(tmp_path / "true.model")
    for index in range(2):
        assert detectability(scaled, index).separation == pytest.approx(3, abs=0.02)


def signals(**inputs):
    with ReadSet(Inputs(**inputs), threads=1) as reads:
        return {read.id: read.signal.raw for read, _ in reads.iterate(reads.targets(()))}


@pytest.mark.parametrize("chemistry", ["r9.4", "rna002"])
def test_planting_changes_only_what_the_table_says(tmp_path, chemistry):
    """One site, whose modification makes the k-mers 5 to 7 bases 3' of it slower and noisier."""
    table = modcall.predict_table(chemistry=chemistry, mods=["5mC"])
    mean = np.zeros((3, 2 * EFFECT_REACH))
    mean[1:, EFFECT_REACH + 5 : EFFECT_REACH + 8] = 1.5
    table = replace(table, effects=(Effects(mean, np.zeros_like(mean)),))
    plain, planted = tmp_path / "plain", tmp_path / "planted"
    simulate(table, plain, Settings(count=40, length=3000, genome_size=600, share=0, moves=True))
    site = [row for row in (plain / "sites.bed").read_text().splitlines() if row[-1] == "+"][12]
    (tmp_path / "one.bed").write_text(site)
    settings = Settings(onto=plain / "fast5", sites=tmp_path / "one.bed", share=1)
    reference = plain / "reference.fa"
    simulate(table, planted, replace(settings, reference=reference))
    simulate(table, tmp_path / "zero", replace(settings, reference=reference, effect=0))

    before, zero = (
        signals(reads=f / "fast5", reference=reference) for f in (plain, tmp_path / "zero")
    )
    assert before.keys() == zero.keys() and all((before[id] == zero[id]).all() for id in zero)
    assert not any(record.has_tag("mv") for record in pysam.AlignmentFile(planted / "reads.bam"))

    def profile(folder):
        options = {"reference": reference, "sites": tmp_path / "one.bed", "model": table}
        rows = [
            a for a in modcall.align(reads=folder / "fast5", **options) if not a.read.is_reverse
        ]
        wanted = int(site.split()[1]) + np.arange(-10, 11)
        return np.nanmean([a.residuals[:, a.position.searchsorted(wanted)] for a in rows], axis=0)

    _, noise, dwell = profile(planted) - profile(plain)
    for change in (noise, dwell):
        assert change[15:18].mean() > 0.25 > 0.1 > abs(change[:6].mean())


def test_planted_5mc_is_called_about_as_well_as_real_5mc(data, tmp_path):
    home, reference = data / "r9_ecoli_controls", data / "ecoli_k12.fa"

    def ratios(reads, bam):
        inputs = {"reads": reads, "bam": bam, "reference": reference, "motifs": "CG"}
        called = modcall.call(**inputs, threads=1, output=tmp_path / "calls", force=True)
        return pl.read_csv(called.folder / "calls.tsv.gz", separator="\t")["llr"].to_numpy()

    settings = Settings(onto=home / "pcr.pod5", bam=home / "pcr.bam", reference=reference, share=1)
    simulate(modcall.predict_table(chemistry="r9"), tmp_path / "planted", settings)
    plain = ratios(home / "pcr.pod5", home / "pcr.bam")
    real, planted = (
        mannwhitneyu(modified, plain).statistic / len(modified) / len(plain)
        for modified in (
            ratios(home / "sssi.pod5", home / "sssi.bam"),
            ratios(tmp_path / "planted/fast5", tmp_path / "planted/reads.bam"),
        )
    )
    assert planted == pytest.approx(real, abs=0.02)


def test_command_plants_and_never_writes_into_its_input(cli, tmp_path):
    assert cli("simulate", "--chemistry", "rna002", "-n", 6, "--share", 0, "-o", "ivt").status == 0
    before = contents(tmp_path / "ivt")
    onto = ("simulate", "--onto", "ivt/fast5", "--mod", "m6A")
    assert "also an input" in cli(*onto, "-o", "ivt", "--force").err
    assert "only 6 usable reads" in cli(*onto, "-n", 7, "-o", "out").err
    assert contents(tmp_path / "ivt") == before
    options = ("--pattern", "sites", "--site-fraction", "0.2-0.6", "--effect", 3, "-n", 4)
    assert cli(*onto, *options, "-o", "out").status == 0
    planted, originals = ({row[0] for row in truth(tmp_path / f)} for f in ("out", "ivt"))
    assert len(planted) == 4 and planted < originals
