"""Learning from the samples that people have: rare, mixed, or a few oligos."""

import logging

import numpy as np
import polars as pl
import pysam
import pytest
from test_learn import predicted, reads_of, with_surprises

import modcall
from modcall.chemistry.bases import encode
from modcall.learning import automatic, seeking
from modcall.learning.run import NoModificationFound
from modcall.predict.shifts import shifts_at
from modcall.simulation.deviations import with_effect
from modcall.simulation.pore import random_bases
from modcall.simulation.results import write_reference


def unknown(mod, effect, chemistry="r9.4"):
    """A table with this separation, whose shifts no prediction knows."""
    return with_effect(with_surprises(predicted(mod, chemistry=chemistry), 6), effect)


def auc(run, folder):
    return modcall.evaluate([(run.folder, folder / "truth.tsv")])["auc"]


def oligos(folder, middles):
    """A reference with a contig for each sequence, and its sites at their middle bases."""
    random, flank = np.random.default_rng(0), 60
    contigs = {
        f"oligo{n}": np.concatenate(
            [random_bases(flank, random), encode(middle), random_bases(flank, random)]
        )
        for n, middle in enumerate(middles)
    }
    write_reference(folder / "oligos.fa", contigs)
    site = flank + len(middles[0]) // 2
    rows = (f"{name}\t{site}\t{site + 1}\t.\t0\t+\n" for name in contigs)
    (folder / "oligos.bed").write_text("".join(rows))
    return {"reference": folder / "oligos.fa", "sites": folder / "oligos.bed"}


def test_sites_that_split_in_two_teach_an_rna_table_without_a_control(tmp_path):
    design = {"pattern": "sites", "share": 0.2, "site_fraction": (0.25, 0.85), "motifs": ["AC:0"]}
    true = unknown("m6A", 4, "rna002")
    reads = reads_of(true, tmp_path, **design, count=160, genome_size=3200)
    run = modcall.call(reads=reads, mods="m6A", motifs="AC:0", threads=1, output=tmp_path / "c")
    truth = (pl.read_csv(tmp_path / "truth.tsv", separator="\t")["label"] == "m6A").mean()
    assert run.run["learning"]["found"]
    assert auc(run, tmp_path) > 0.92
    assert run.run["sample"]["m6A"]["fraction"] == pytest.approx(truth, abs=0.06)


@pytest.mark.parametrize("share", [0.02, 0])
def test_rare_sites_are_sought_beyond_the_draw(share, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(automatic, "_MOST_READS", 8)
    monkeypatch.setattr(seeking, "_PART", 1)
    design = {"pattern": "sites", "share": share, "motifs": ["TC:0"]}
    reads = reads_of(unknown("BrdU", 5), tmp_path, **design, count=400, genome_size=20_000)
    with caplog.at_level(logging.INFO, "modcall"):
        run = modcall.call(reads=reads, mods="BrdU", motifs="TC:0", output=tmp_path / "c")
    assert "Seeking BrdU" in caplog.text
    assert run.run["learning"]["found"] == (run.run["sample"]["BrdU"]["status"] == "found")
    assert run.run["learning"]["found"] == (share > 0)
    assert not share or auc(run, tmp_path) > 0.95


def test_a_randomer_library_teaches_every_context(tmp_path):
    true, library = unknown("BrdU", 3), oligos(tmp_path, ["NNNTNNN"])
    reads = reads_of(true, tmp_path / "library", **library, share=1, count=2400)
    table = modcall.learn(reads=reads, **library, mods="BrdU").table
    genomic = reads_of(true, tmp_path / "genome", motifs=["T"], share=0.2, count=8)
    inputs = {"reads": genomic, "motifs": "T", "threads": 1}
    learned, best, start = (
        auc(modcall.call(**inputs, model=own, output=tmp_path / f"c{n}"), genomic.parent)
        for n, own in enumerate((table, true, predicted("BrdU")))
    )
    assert start < best - 0.1 < best - 0.04 < learned
    assert "of the k-mers with one BrdU" in table.provenance["covers"]
    plain = reads_of(true, tmp_path / "plain", **library, share=0, count=1200)
    with pytest.raises(NoModificationFound):
        modcall.learn(reads=plain, **library, mods="BrdU")


@pytest.mark.parametrize("has_twin", [True, False])
def test_a_few_oligos_teach_their_own_contexts(has_twin, tmp_path):
    middles = ["ACGCATGCAGC", "GGACCTAGGCA", "CAGGATCACGG"]
    true, standards = unknown("BrdU", 5), oligos(tmp_path, middles)
    modified, plain = (
        reads_of(true, tmp_path / f"{share}", **standards, share=share, count=200, seed=share)
        for share in (1, 0)
    )
    given = standards | {"mods": "BrdU", "modified": True}
    table = modcall.learn(reads=modified, **given, control_reads=plain if has_twin else ()).table
    marked = np.array([encode(middle) for middle in middles])
    marked[:, 5] = 4
    kmers = np.concatenate([marked[:, n : n + 6] for n in range(6)])
    assert np.corrcoef(shifts_at(table, kmers), shifts_at(true, kmers))[0, 1] > 0.9
    elsewhere = np.array([[0, 0, 4, 0, 0, 0]], np.uint8)
    assert (
        table.lookup(elsewhere).uncertainty > 0.7 * predicted("BrdU").lookup(elsewhere).uncertainty
    )
    with pytest.raises(NoModificationFound):
        modcall.learn(reads=plain, **given)


@pytest.fixture(scope="module")
def curlcakes(data):
    folder = data / "rna001_curlcake_m6a"
    ids = {}
    for name in ("m6a", "unmod"):
        with pysam.AlignmentFile(folder / f"{name}.bam") as bam:
            ids[name] = sorted({record.query_name for record in bam})
    return folder, ids


def test_half_modified_curlcakes_give_a_table_and_their_fraction(curlcakes, tmp_path):
    folder, ids = curlcakes
    (tmp_path / "sample").write_text("\n".join(ids["m6a"][:30] + ids["unmod"][:30]))
    (tmp_path / "control").write_text("\n".join(ids["unmod"][30:70]))
    run = modcall.call(
        reads=[folder / f"{name}.pod5" for name in ids],
        bam=[folder / f"{name}.bam" for name in ids],
        read_list=tmp_path / "sample",
        control_reads=folder / "unmod.pod5",
        control_bam=folder / "unmod.bam",
        control_read_list=tmp_path / "control",
        mods="m6A",
        motifs="A",
        output=tmp_path / "calls",
    )
    rows = pl.read_csv(run.folder / "calls.tsv.gz", separator="\t")
    truth, found = rows["read_id"].is_in(ids["m6a"]).mean(), run.run["sample"]["m6A"]
    assert run.run["learning"]["found"]
    assert found["fraction"] == pytest.approx(truth, abs=0.1)
    assert found["low"] <= truth <= found["high"]


def test_a_weak_modification_on_most_reads_gets_an_interval_that_holds_it(tmp_path):
    true, design = unknown("6mA", 1.2), {"motifs": ["GA:1"], "count": 60, "genome_size": 3000}
    sample = reads_of(true, tmp_path / "sample", **design, pattern="reads", share=0.63)
    design |= {"reference": tmp_path / "sample/reference.fa", "seed": 1, "run_seed": 0}
    control = reads_of(true, tmp_path / "control", **design, share=0)
    run = modcall.call(
        reads=sample, control_reads=control, mods="6mA", motifs="GA:1", output=tmp_path / "calls"
    )
    truth = (pl.read_csv(sample.parent / "truth.tsv", separator="\t")["label"] == "6mA").mean()
    assert run.run["sample"]["6mA"]["low"] <= truth <= run.run["sample"]["6mA"]["high"]


@pytest.mark.parametrize(("share", "words"), [(1, "control looks modified"), (0.4, "no table")])
def test_a_modified_control_teaches_nothing(share, words, tmp_path):
    true, design = unknown("6mA", 4), {"motifs": ["GA:1"], "genome_size": 2000}
    sample = reads_of(true, tmp_path / "sample", **design, share=0)
    design |= {"reference": tmp_path / "sample/reference.fa", "seed": 1, "pattern": "reads"}
    control = reads_of(true, tmp_path / "control", **design, share=share)
    with pytest.raises(NoModificationFound, match=words):
        modcall.learn(reads=sample, control_reads=control, mods="6mA", motifs="GA:1")


def test_swapped_curlcakes_teach_nothing(curlcakes):
    folder, _ = curlcakes
    with pytest.raises(NoModificationFound):
        modcall.learn(
            reads=folder / "unmod.pod5",
            bam=folder / "unmod.bam",
            control_reads=folder / "m6a.pod5",
            control_bam=folder / "m6a.bam",
            mods="m6A",
            motifs="A",
            max_reads=40,
        )


def test_the_neighbours_of_methylated_cpgs_teach_nothing(tmp_path):
    motifs = ["CG:0", "CHG:0", "CHH:0"]
    true = modcall.predict_table(chemistry="r10.4.1", mods=["5mC"])
    reads = reads_of(true, tmp_path, motifs=["CG:0"], share=1, count=30, genome_size=20_000)
    finding = modcall.learn(reads=reads, mods="5mC", motifs=motifs).findings["5mC"]
    assert finding.share == pytest.approx(0.25, abs=0.025)  # a quarter of Cs are in CG


def test_fully_modified_curlcakes_with_labels_and_a_control_give_a_table(curlcakes):
    folder, _ = curlcakes
    result = modcall.learn(
        reads=folder / "m6a.pod5",
        bam=folder / "m6a.bam",
        control_reads=folder / "unmod.pod5",
        control_bam=folder / "unmod.bam",
        mods="m6A",
        motifs="A",
        de_novo=True,
        modified=True,
    )
    assert result.findings["m6A"].share > 0.9


def test_call_does_not_learn_the_errors_of_a_few_positions_from_a_knockout(data, tmp_path):
    folder = data / "rna004_ecoli_trna"
    rows = [f"{name},{name},{folder / name}.pod5,{folder / name}.bam" for name in ("wt", "trub")]
    (tmp_path / "sheet.csv").write_text("\n".join(["sample,condition,reads,bam", *rows]))
    called = modcall.call(
        sample_sheet=tmp_path / "sheet.csv",
        reference=folder / "reference.fa",
        sites=folder / "wt.truth.bed",
        mods="pseudouridine",
        output=tmp_path / "calls",
    )
    assert called.samples["trub"].run["sample"]["pseudouridine"]["status"] != "found"
    found = modcall.compare(called.folder, between=("trub", "wt"), output=tmp_path / "out")
    assert len(found.differences) == 3
    assert (found.differences.difference > 0.7).all()
