"""Accuracy with default settings: real reads beside nanopolish's calls, and the example data."""

import pytest

import modcall
from modcall.evaluation.filters import Filters
from modcall.reads.reference import Reference


def scores(data, tmp_path, stems, fasta, truths=None, least_called=0.9, **options):
    """Ours and nanopolish's, on the isolated CpGs that both scored."""
    paths = [data / stem for stem in stems]
    ours = [
        modcall.call(
            reads=f"{path}.pod5",
            bam=f"{path}.bam",
            reference=data / fasta,
            motifs="CG",
            output=tmp_path / path.name,
            **options,
        )
        for path in paths
    ]
    assert all(run.reads_called >= least_called * run.run["reads"]["total"] for run in ours)
    ours = [run.folder for run in ours]
    theirs = [path.parent / "peers" / f"{path.name}.nanopolish.tsv.gz" for path in paths]
    truths = truths or [f"{path}.truth.bed" for path in paths]
    with Reference(data / fasta) as reference:
        filters = Filters(shared_with=ours + theirs, isolated="CG", reference=reference)
        return [
            modcall.evaluate(zip(calls, truths, strict=True), filters=filters)
            for calls in (ours, theirs)
        ]


R9 = ("r9_ecoli_controls/sssi", "r9_ecoli_controls/pcr")


def test_r9_controls_are_called_better_than_by_nanopolish(data, tmp_path):
    ours, theirs = scores(data, tmp_path, R9, "ecoli_k12.fa")
    assert ours["auc"] >= 0.95 > theirs["auc"]
    assert ours["balanced_accuracy"] >= 0.92
    assert ours["fraction_called"] >= 0.86
    assert ours["calibration_error"] <= 0.05


def test_a_de_novo_table_is_cautious_but_right(data, tmp_path):
    ours, _ = scores(data, tmp_path, R9, "ecoli_k12.fa", de_novo=True)
    assert ours["balanced_accuracy"] >= 0.88
    assert 0.4 <= ours["fraction_called"] <= 0.8


@pytest.mark.parametrize("de_novo", [False, True])
def test_unmodified_r94_reads_are_seldom_called_modified(data, tmp_path, de_novo):
    ours, _ = scores(data, tmp_path, ["r94_ecoli/amplified"], "ecoli_k12.fa", de_novo=de_novo)
    assert ours["tnr"] >= (0.88 if de_novo else 0.92)


def test_a_new_r94_run_has_under_half_of_nanopolishs_false_calls(data, tmp_path):
    """No signal model was fitted on these four reads, of which three are called."""
    ours, theirs = scores(data, tmp_path, ["r94_ecoli/native"], "ecoli_k12.fa", least_called=0.75)
    assert 1 - ours["tnr"] < (1 - theirs["tnr"]) / 2


def test_native_human_calls_agree_with_nanopolish(data, tmp_path):
    """This catches gross errors only, since nanopolish's calls are not the truth.

    A tenth of them are false on unmodified R9.4 reads, so avoiding its errors lowers the agreement.
    """
    peer = data / "r94_na12878/peers/na12878.nanopolish.tsv.gz"
    ours, _ = scores(data, tmp_path, ["r94_na12878/na12878"], "r94_na12878/ref.fa", [peer])
    assert ours["accuracy"] >= 0.955


def test_simulated_independent_sites_are_calibrated(example, tmp_path):
    run = modcall.call(reads=example / "fast5", sites=example / "sites.bed", output=tmp_path / "c")
    result = modcall.evaluate([(run.folder, example / "truth.tsv")])
    assert result["auc"] >= 0.93
    assert result["calibration_error"] <= 0.03
