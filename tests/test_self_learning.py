"""`call` learns from its own run, and `learn` names what explains a signal better."""

import json
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from test_learn import predicted, reads_of, with_surprises
from threadpoolctl import threadpool_limits

import modcall
from modcall.learning.folds import read_folds
from modcall.learning.run import NoModificationFound
from modcall.tables.table import Effects


def llr(run):
    return pl.read_csv(run.folder / "calls.tsv.gz", separator="\t")["llr"].to_numpy()


@pytest.fixture(scope="module")
def unknown(tmp_path_factory):
    """Reads with a modification whose shifts no prediction knows, and their default calls."""
    folder = tmp_path_factory.mktemp("unknown")
    table = with_surprises(predicted("8-oxoG"), 3)
    reads = reads_of(table, folder, motifs=["AG:1"], share=0.4, count=30)
    inputs = {"reads": reads, "motifs": "AG:1", "mods": "8-oxoG", "threads": 1}
    return folder, inputs, modcall.call(**inputs, output=folder / "default")


def test_call_learns_what_it_was_not_told(unknown):
    folder, inputs, default = unknown
    blind = modcall.call(**inputs, learn=False, output=folder / "blind")
    learned, plain = (
        modcall.evaluate([(run.folder, folder / "truth.tsv")])["auc"] for run in (default, blind)
    )
    assert 1 - learned < (1 - plain) / 2
    assert default.run["sample"]["8-oxoG"]["fraction"] == pytest.approx(0.4, abs=0.06)
    assert not (blind.folder / "learned.model").exists()


def test_no_read_is_scored_by_a_table_that_saw_it(unknown):
    folder, inputs, default = unknown
    model = default.folder / "learned.model"
    table = modcall.read_table(model)
    folds = read_folds(default.folder / "learned.model.folds", model, table)
    assert len(folds.of_read) == 30
    again = modcall.call(**inputs, model=model, output=folder / "again")
    assert np.array_equal(llr(again), llr(default))
    name, fold = next(iter(folds.of_read.items()))
    (folder / "one").write_text(name)
    held_out, whole = (
        llr(modcall.call(**inputs, model=own, read_list=folder / "one", output=folder / f"c{n}"))
        for n, own in enumerate((folds.tables[fold], table))
    )
    rows = pl.read_csv(default.folder / "calls.tsv.gz", separator="\t").filter(read_id=name)
    assert np.array_equal(rows["llr"], held_out) and not np.array_equal(held_out, whole)


def test_the_threads_of_linear_algebra_change_no_table(unknown):
    folder, inputs, default = unknown
    with threadpool_limits(2):
        run = modcall.call(**inputs, output=folder / "threads")
    assert run.run["checksums"] == default.run["checksums"]


def test_nothing_is_invented_and_a_measured_table_needs_no_learning(tmp_path):
    reads = reads_of(predicted(), tmp_path, share=0)
    absent = modcall.call(reads=reads, motifs="AG:1", mods="8-oxoG", output=tmp_path / "a")
    assert absent.run["learning"]["found"] is False
    assert not (absent.folder / "learned.model").exists()
    assert modcall.call(reads=reads, motifs="CG", output=tmp_path / "b").run["learning"] is None


@pytest.mark.parametrize("chemistry, mod", [("r9.4", "5mC"), ("rna004", "m6A")])
def test_noise_and_dwell_are_stored_in_format_2_and_left_out_of_exports(chemistry, mod, tmp_path):
    random, plain = np.random.default_rng(0), predicted(mod, chemistry=chemistry)
    dwell = np.where(np.arange(4**plain.k) < 50, 0.25, 0)
    table = replace(plain, effects=(Effects(*random.random((2, 3, 32)).round(3)),), log_dwell=dwell)
    for name, own in (("1", plain), ("2", table)):
        modcall.write_table(own, tmp_path / name)
        assert f"#modcall_table\t{name}\n" in (tmp_path / name).read_text()
    stored = modcall.read_table(tmp_path / "2")
    assert stored.effects[0].mean == pytest.approx(table.effects[0].mean)
    assert stored.log_dwell == pytest.approx(dwell)
    if chemistry == "r9.4":
        modcall.write_table(table, tmp_path / "export", format="nanopolish")
        assert "#effects" not in (tmp_path / "export").read_text()


def test_the_default_m6a_table_says_what_it_was_learned_from():
    default, de_novo = (predicted("m6A", chemistry="rna002", de_novo=x) for x in (False, True))
    assert "curlcakes" in default.provenance["shifts_learned_from"]
    assert "curlcakes" not in json.dumps(dict(de_novo.provenance))
    assert abs(default.shifts[0].level - de_novo.shifts[0].level).max() > 3


def real(data, stem, prefix="", **options):
    return {f"{prefix}reads": data / f"{stem}.pod5", f"{prefix}bam": data / f"{stem}.bam"} | options


@pytest.mark.parametrize(
    ("stem", "mod", "motif", "reference"),
    [
        ("r94_na12878/na12878", "8-oxoG", "CG:1", "r94_na12878/ref.fa"),
        ("r94_na12878/na12878", "5hmC", "CG:0", "r94_na12878/ref.fa"),
        ("r94_ecoli/native", "6mA", "CCAGG:2", "ecoli_k12.fa"),
    ],
)
def test_a_measured_modification_nearby_is_named(stem, mod, motif, reference, data):
    with pytest.raises(NoModificationFound, match="5mC at C"):
        modcall.learn(**real(data, stem), mods=mod, motifs=motif, reference=data / reference)


def test_the_neighbouring_base_is_named(data, tmp_path):
    """This G follows a pseudouridine."""
    (tmp_path / "site.bed").write_text("NR_103073.1\t2457\t2458\n")
    control = real(data, "rna002_ecoli_23s/ivt", "control_", sites=tmp_path / "site.bed")
    with pytest.raises(NoModificationFound, match="1 to the 5' side"):
        modcall.learn(**real(data, "rna002_ecoli_23s/native"), **control, mods="m7G")


def test_variants_are_named(data):
    folder = data / "faults/variant_beside"
    files = {"bam": folder / "reads.bam", "reference": folder / "ref.fa"}
    with pytest.raises(NoModificationFound, match="sequence variants"):
        modcall.learn(**real(data, "r94_ecoli/amplified", **files), sites=folder / "sites.bed")


def test_the_tables_own_error_at_every_g_is_no_modification(data):
    with pytest.raises(NoModificationFound):
        modcall.learn(**real(data, "rna002_ecoli_23s/ivt"), mods="m2G", motifs="G")


def test_what_is_peculiar_to_each_deep_position_is_no_modification(data):
    """These tRNAs have other modifications throughout, and few Us are pseudouridine."""
    with pytest.raises(NoModificationFound):
        modcall.learn(**real(data, "rna004_ecoli_trna/trub"), mods="pseudouridine", motifs="T")


def test_fully_modified_rna_is_found_with_its_control(data):
    control = real(data, "rna001_curlcake_m6a/unmod", "control_", max_reads=30, de_novo=True)
    found = modcall.learn(
        **real(data, "rna001_curlcake_m6a/m6a"), **control, mods="m6A", motifs="A"
    )
    assert found.findings["m6A"].share > 0.85


def test_heavily_modified_reads_are_called(data, tmp_path):
    inputs = real(data, "rna002_eligos_m7g/m7g", mods="m7G", motifs="G", learn=False, threads=1)
    run = modcall.call(**inputs, output=tmp_path / "m7g")
    assert run.reads_called >= 0.9 * run.run["reads"]["total"]
    folder = data / "r10_5khz_hg002"
    inputs = {"reads": folder / "chr1_mat.pod5", "bam": folder / "chr1_mat.trimmed.bam"}
    assert modcall.call(**inputs, motifs="CG", output=tmp_path / "satellite").reads_called == 1


@pytest.mark.parametrize("mod", ["5hmC", "4mC"])
def test_cpg_methylation_on_r10_is_not_credited_to_another_modification(mod, data, tmp_path):
    inputs = real(data, "r10_human_controls/mod", reference=data / "r10_human_controls/ref.fa.gz")
    run = modcall.call(**inputs, mods=mod, motifs="CG", threads=1, output=tmp_path / "calls").run
    assert "5mC at CG" in run["learning"]["findings"][mod]["summary"]
    assert not run["learning"]["found"]
    assert run["sample"][mod]["fraction"] < 0.1
