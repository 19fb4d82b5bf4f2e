"""What users stored with any release opens whole."""

import gzip
import json
from pathlib import Path

import modkit_rules
import numpy as np
import pysam
import pytest
from synthetic import Results

import modcall
from modcall.chemistry.bases import BASES
from modcall.learning.folds import folds_beside, read_folds

RELEASED = Path(__file__).parent / "released"
SECOND = RELEASED / "0.2.0"


def lines(path):
    data = path.read_bytes()
    return (gzip.decompress(data) if path.suffix == ".gz" else data).decode().splitlines()


def codes(kmers):
    return np.array([[f"{BASES}M".index(letter) for letter in kmer] for kmer in kmers], np.uint8)


@pytest.mark.parametrize(
    ("name", "chemistry", "mod", "code"),
    [
        ("r9.4_5mC", "r9.4", "5mC", "m"),
        ("r10.4.1_5mC", "r10.4.1", "5mC", "m"),
        ("rna002_m7G_learned", "rna002", "m7G", "20794"),
        ("0.2.0/rna002_m6A", "rna002", "m6A", "a"),
        ("0.2.0/r10.4.1_5mC", "r10.4.1", "5mC", "m"),
    ],
)
def test_a_table_gives_every_stored_number(name, chemistry, mod, code):
    path = RELEASED / f"{name}.model.gz"
    table = modcall.read_table(path)
    assert table.chemistry.name == chemistry
    assert [(m.name, m.code) for m in table.modifications] == [(mod, code)]
    rows = [line.split("\t") for line in lines(path)]
    for provenance in (json.loads(row[1]) for row in rows if row[0] == "#provenance"):
        assert provenance.items() <= table.provenance.items()
    _, *rows = (row for row in rows if not row[0].startswith("#"))
    kmers = codes(row[0] for row in rows)
    level, spread, noise, noise_sd, weight = np.array([row[1:] for row in rows], float).T
    found, parent = table.lookup(kmers), table.parent_index(kmers)
    np.testing.assert_allclose(
        [found.level, found.spread, table.noise_mean[parent], table.noise_sd[parent]],
        [level, spread, noise, noise_sd],
        atol=1e-4,
    )
    np.testing.assert_allclose(found.uncertainty, spread / np.sqrt(weight), rtol=1e-4)


def test_a_compact_table_gives_the_rows_that_it_leaves_out():
    found = modcall.read_table(RELEASED / "r10.4.1_5mC.model.gz").lookup(
        codes(["TGCATGCAT", "GMGTTAMGT"])
    )
    np.testing.assert_allclose(
        [found.level, found.spread, found.uncertainty],
        [[100.87, 105.514], [3.844, 4.762], [0.121, 5.305]],
        atol=1e-3,
    )


def test_a_table_calls_reads(example, tmp_path):
    model = RELEASED / "r9.4_5mC.model.gz"
    run = modcall.call(reads=example / "fast5", motifs="CG", model=model, output=tmp_path / "calls")
    assert modcall.evaluate([(run.folder, example / "truth.tsv")])["auc"] > 0.85


def test_weights_give_the_levels_that_they_gave(cli):
    pytest.importorskip("tensorflow")
    outcome = cli(
        *("predict-model", "--chemistry", "rna002", "--mod", "m6A", "--method", "gcn"),
        *("--load-weights", RELEASED / "rna002_weights.npz", "-o", "table.model"),
    )
    assert outcome.status == 0, outcome.err
    found = modcall.read_table(Path("table.model")).lookup(codes(["AAAAA", "GGMCT", "TMTMT"]))
    assert found.level == pytest.approx([110.229, 111.553, 100.395], abs=0.01)


@pytest.mark.parametrize("folders", [["whole"], ["part1", "part2"]])
def test_call_folders_score_as_they_did(folders):
    summary = modcall.evaluate([(RELEASED / name, RELEASED / "truth.tsv") for name in folders])
    assert [summary[key] for key in ("read_sites", "tp", "fp", "tn", "fn")] == [146, 11, 5, 86, 4]
    assert summary["auc"] == pytest.approx(0.86108, abs=1e-5)
    assert summary["mods"] == ["5hmC", "5mC"]


def content(folder):
    with pysam.AlignmentFile(str(folder / "calls.bam")) as bam:
        tags = [(record.query_name, *map(record.get_tag, ("MM", "ML", "MN"))) for record in bam]
    calls = [line.split("\t")[:7] for line in lines(folder / "calls.tsv.gz")]
    return calls, lines(folder / "sites.bed"), tags


def test_parts_merge_into_the_whole_run(cli, tmp_path):
    outcome = cli("merge", RELEASED / "part1", RELEASED / "part2", "-o", "merged")
    assert outcome.status == 0, outcome.err
    assert content(tmp_path / "merged") == content(RELEASED / "whole")
    merged, whole = (
        modcall.evaluate([(folder, RELEASED / "truth.tsv")])
        for folder in (tmp_path / "merged", RELEASED / "whole")
    )
    for key in ("read_sites", "tp", "fp", "tn", "fn", "auc", "calibration_error"):
        assert merged[key] == pytest.approx(whole[key], abs=1e-4)


def header_values(path, key):
    return [json.loads(line.split("\t")[1]) for line in lines(path) if line.startswith(f"#{key}\t")]


def test_a_learned_table_gives_its_dwell_and_effects():
    path = SECOND / "rna002_m6A.model.gz"
    table = modcall.read_table(path)
    dwell = {k: v for line in header_values(path, "log_dwell") for k, v in line.items()}
    assert len(dwell) > 500
    assert table.log_dwell[table.parent_index(codes(dwell))] == pytest.approx([*dwell.values()])
    path = SECOND / "r10.4.1_5mC.model.gz"
    (stored,), (effects,) = header_values(path, "effects"), modcall.read_table(path).effects
    for name in ("mean", "uncertainty"):
        np.testing.assert_allclose(getattr(effects, name), [*stored[name].values()], atol=1e-6)


@pytest.mark.parametrize(
    ("name", "reads", "kmer", "levels"),
    [
        ("rna002_m6A", 60, "GGMCT", [118.238, 119.074, 118.748, 118.338]),
        ("r10.4.1_5mC", 40, "GMGTTAMGT", [98.655, 98.542, 98.649, 98.744]),
    ],
)
def test_folds_give_their_reads_and_levels(name, reads, kmer, levels):
    path = SECOND / f"{name}.model.gz"
    folds = read_folds(folds_beside(path), path, modcall.read_table(path))
    assert len(folds.of_read) == reads and set(folds.of_read.values()) == {0, 1, 2, 3}
    found = [table.lookup(codes([kmer])).level[0] for table in folds.tables]
    assert found == pytest.approx(levels, abs=1e-3)


@pytest.mark.parametrize(
    ("name", "counts", "auc"),
    [("call", [184, 27, 9, 100, 5], 0.90247), ("controlled", [58, 13, 3, 14, 5], 0.74671)],
)
def test_folders_of_format_2_score_as_they_did(name, counts, auc):
    summary = modcall.evaluate([(SECOND / name / "whole", SECOND / name / "truth.tsv")])
    assert [summary[key] for key in ("read_sites", "tp", "fp", "tn", "fn")] == counts
    assert summary["auc"] == pytest.approx(auc, abs=1e-5)


def evidence(results):
    """All that does not depend on how the statistics turn `llr` into probabilities."""
    columns = "read_id", "contig", "position", "strand", "mod", "llr", "motif"
    records = [
        (
            record.to_string().split("\t")[:11],
            {code: [at for at, _ in calls] for code, calls in record.modified_bases.items()},
            {tag: value for tag, value in record.get_tags() if tag not in ("MM", "ML")},
        )
        for record in results.records
    ]
    calls = [[row[column] for column in columns] for row in results.calls]
    sites = {
        (r["position"], r["strand"], r["mod"], r["reads"]) for r in results.table("sites.tsv.gz")
    }
    return calls, sites, records, results.table("reads.tsv.gz"), results.run["read_sites"]


@pytest.mark.parametrize("name", ["call", "controlled"])
@pytest.mark.parametrize("folders", [["whole"], ["part1", "part2"]])
def test_folders_of_format_2_merge_with_all_their_evidence(
    cli, tmp_path, monkeypatch, name, folders
):
    if folders == ["whole"]:  # It is copied as it is, with the counts that 0.2.0 got wrong.
        monkeypatch.delitem(modkit_rules.CHECKS, "sites.bed")
    outcome = cli("merge", *(SECOND / name / folder for folder in folders), "-o", "merged")
    assert outcome.status == 0, outcome.err
    merged, whole = Results(tmp_path / "merged"), Results(SECOND / name / "whole")
    assert evidence(merged) == evidence(whole)
    with pysam.AlignmentFile(str(merged.folder / "calls.bam")) as bam:
        assert len(list(bam.fetch("simulated"))) == len(whole.records)
    summary = modcall.evaluate([(merged.folder, SECOND / name / "truth.tsv")])
    assert summary["read_sites"] == len(whole.calls)


@pytest.mark.parametrize(
    "folder", ["whole", "0.2.0/call/whole", "0.2.0/call/part2", "0.2.0/controlled/whole"]
)
def test_a_call_folder_is_plotted(cli, folder):
    records = Results(RELEASED / folder).records
    region = records[0].reference_name
    outcome = cli("plot", "--calls", RELEASED / folder, "--region", region, "-o", "calls.svg")
    assert outcome.status == 0 and f"with {len(records)} reads" in outcome.err, outcome.err
    assert Path("calls.svg").stat().st_size


def test_scan_parts_merge_with_every_position_and_the_motif(cli, tmp_path):
    outcome = cli("merge", SECOND / "scan/part1", SECOND / "scan/part2", "-o", "merged")
    assert outcome.status == 0, outcome.err
    merged, whole = Results(tmp_path / "merged"), Results(SECOND / "scan/whole")
    columns = "contig", "position", "strand", "base", "reads", "control_reads"
    found, expected = (
        [[row[column] for column in columns] for row in results.table("positions.tsv.gz")]
        for results in (merged, whole)
    )
    assert found == expected and len(found) == 600
    assert merged.run["reads"] == whole.run["reads"]
    assert [row["motif"] for row in merged.table("motifs.tsv")] == ["CG:0"]
    assert "CG:0" in merged.text("report.html")
