"""The Python API takes strings for paths, and gives its tables as data frames."""

import pytest
from synthetic import Sample, random_sequence

import modcall
from modcall.chemistry.pores import get_chemistry
from modcall.evaluation.filters import Filters
from modcall.pipeline.summary import Summary
from modcall.tables.reading import read_measurements


def test_every_public_path_takes_a_string(example, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = modcall.predict_table(mods="5mC")
    modcall.write_table(table, "x.model")
    stored = modcall.read_table("x.model")
    assert stored.modifications == read_measurements("x.model").modifications == table.modifications
    assert "x.model" in modcall.predict_table(train="x.model").provenance["sources"]

    files = {"reads": "fast5", "bam": "reads.bam", "reference": "reference.fa"}
    inputs = {option: str(example / name) for option, name in files.items()}
    run = modcall.call(**inputs, model="x.model", motifs="CG", threads=1, output="calls")
    (tmp_path / "half.bed").write_text("simulated\t0\t2000\n")
    filters = Filters(
        mods="5mC", shared_with="calls", reference=inputs["reference"], regions="half.bed"
    )
    scores = modcall.evaluate([("calls", str(example / "truth.tsv"))], filters=filters)
    assert scores["auc"] > 0.9

    monkeypatch.chdir(example)
    assert len(run.calls) == run.run["read_sites"]["called"]
    assert run.calls["probability"].between(0, 1).all()
    assert set(run.sites["position"]) == set(run.calls["position"])
    assert run.reads["rows"].sum() == len(run.calls)
    assert (run.segments["modified"] <= run.segments["sites"]).all()
    with pytest.raises(modcall.ModcallError, match="has no peaks.bed"):
        _ = run.peaks


@pytest.mark.parametrize("contig", ["01", "nan", "NA", '"1'])
def test_names_stay_text_in_data_frames(tmp_path, contig):
    results = Sample(tmp_path, {contig: random_sequence(900)}).add("7", 0, contig=contig).call()
    run = Summary(results.folder, results.run)
    assert set(run.calls["contig"]) == set(run.sites["contig"]) == {contig}
    assert set(run.calls["read_id"]) == {"7"} and run.sites["fraction"].dtype == float


def test_a_scan_gives_its_tables(example, tmp_path):
    scan = modcall.scan(reads=str(example / "fast5"), threads=1, output=str(tmp_path / "scan"))
    assert list(scan.motifs["motif"]) == [motif["motif"] for motif in scan.run["motifs"]]
    flagged = scan.positions[scan.positions["status"] != "."]
    assert list(flagged["position"]) == list(scan.peaks["start"])


def test_tables_and_alignments_turn_into_data_frames(example):
    frame = modcall.predict_table(mods="5mC").to_frame().set_index("kmer")
    assert len(frame) == 5 ** get_chemistry("r9.4").k and frame.attrs["letters"] == {"5mC": "M"}
    assert frame.loc["AAAAAA", "level"] == pytest.approx(86.96, abs=0.5)
    aligned = next(modcall.align(reads=str(example / "fast5"), regions="simulated:1-500"))
    rows = aligned.to_frame()
    assert list(rows["position"]) == list(aligned.position)
    expected = frame.loc[rows["kmer"], "level"].to_numpy()
    assert abs(rows["mean"] - expected).median() < 3
