"""Every command for every chemistry, and what is particular to direct RNA."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pod5
import polars as pl
import pysam
import pytest
from synthetic import random_sequence, reverse_complement

from modcall.calling.run import call
from modcall.plotting.run import plot
from modcall.predict import predict_table
from modcall.simulation.run import simulate
from modcall.simulation.settings import Settings
from modcall.tables.reading import read_table
from modcall.tables.writing import write_table

# Chemistry, sample rate, modifications, motifs, and the least AUC of each modification.
RUNS = {
    "r10.4.1 at 4 kHz": ("r10.4.1", 4000, ["5mC"], ["CG"], 0.85),
    "r10.4.1 at 5 kHz": ("r10.4.1", 5000, ["5mC"], ["CG"], 0.85),
    "rna002": ("rna002", 3012, ["m7G"], ["UG:1"], 0.85),
    "rna004": ("rna004", 4000, ["m7G"], ["UG:1"], 0.85),
    "two bases": ("r9.4", 4000, ["5mC", "6mA"], ["CG", "GAT:1"], 0.75),
    "rivals": ("r9.4", 4000, ["5mC", "5hmC"], ["CG"], 0.75),
}


def repeated(option, values):
    return [word for value in values for word in (option, value)]


def with_larger_shifts(table):
    """The truth of a simulation: well known, and at the far end of what was predicted."""
    shifts = (
        replace(
            w, level=w.level + 2 * np.sign(w.level) * w.uncertainty, uncertainty=w.uncertainty / 5
        )
        for w in table.shifts
    )
    return replace(table, shifts=tuple(shifts))


def read_calls(folder):
    return pl.read_csv(Path(folder, "calls.tsv.gz"), separator="\t")


@pytest.mark.parametrize("name", RUNS)
def test_every_command(cli, name):
    chemistry, rate, mods, motifs, least_auc = RUNS[name]
    mod_options, motif_options = repeated("--mod", mods), repeated("--motif", motifs)

    def run(*arguments):
        outcome = cli(*arguments)
        assert outcome.status == 0, outcome.err
        return outcome.out

    def auc_with(model):
        run("call", *inputs, "--model", model, "--prior=flat", "-o", "calls", "--force")
        scores = json.loads(run("evaluate", "--calls=calls", "--truth=sim/truth.tsv", "--json"))
        assert sorted(scores["mods"]) == sorted(mods) and scores["reads"] == 24
        return min(part["auc"] for part in (scores.get("by_mod") or {"": scores}).values())

    run("predict-model", "--chemistry", chemistry, *mod_options, "-o", "predicted.model")
    assert Path("predicted.model").stat().st_size < 5e6
    write_table(with_larger_shifts(read_table(Path("predicted.model"))), Path("true.model"))
    run(
        *("simulate", "--model", "true.model", *motif_options, "--sample-rate", rate),
        *("--count", 24, "--length", 800, "--genome-size", 1200, "--signal-format", "pod5"),
        *("-o", "sim"),
    )
    inputs = ["--reads", "sim/pod5", *motif_options, "--threads", 1]
    assert auc_with("true.model") > least_auc
    shares = read_calls("calls").group_by("read_id", "position").agg(pl.sum("probability"))
    assert shares["probability"].max() <= 1.0002

    run("learn", *inputs, "--model=predicted.model", "--truth=sim/truth.tsv", "-o", "learned.model")
    assert auc_with("learned.model") > least_auc

    Path("learned.model.folds").unlink()  # so that `call` and `plot` use one table
    auc_with("learned.model")
    site = read_calls("calls").filter(pl.col("position") > 600).sort("position").row(0, named=True)
    where = f"simulated:{site['position'] + 1}:{site['strand']}"
    drawn = plot(site=where, reads="sim/pod5", model="learned.model", read=site["read_id"])
    gaps = drawn.currents.quantile("sample", 0.5) - drawn.currents.expected["canonical"].level
    assert np.nanmedian(abs(gaps[~drawn.currents.holds_site])) < 3
    assert drawn.traced.posterior[mods.index(site["mod"])] == pytest.approx(
        site["probability"], abs=0.1
    )
    times = np.concatenate(drawn.traced.times)
    assert np.median(abs(np.diff(times))) == pytest.approx(1000 / rate)


@pytest.mark.parametrize("strand", "+-")
def test_a_spliced_genome_gives_the_calls_of_its_transcript(tmp_path, strand):
    exons = random_sequence(300, 1) + "CAU", "G" + random_sequence(300, 2)
    intron = "GTAAGT" + random_sequence(400, 3) + "TTTTCAG"
    gene = intron.join(exons).replace("U", "T")
    (tmp_path / "transcript.fa").write_text(f">transcript\n{''.join(exons)}\n")
    genome = tmp_path / "genome.fa"
    genome.write_text(f">chr\n{gene if strand == '+' else reverse_complement(gene)}\n")
    table, run = predict_table(chemistry="rna002", mods=["m7G"]), tmp_path / "run"
    settings = Settings(count=6, length=9000, reference=tmp_path / "transcript.fa", motifs=["UG:1"])
    simulate(table, run, settings)

    def on_genome(position):
        along = position + len(intron) * (position >= len(exons[0]))
        return along if strand == "+" else len(gene) - 1 - along

    shared = {"reads": run / "fast5", "model": table}
    spliced = {"reference": genome, "fastq": run / "reads.fastq.gz"}
    for name, inputs in (("transcript", {}), ("genome", spliced)):
        call(**shared, **inputs, motifs="UG:1", threads=1, output=tmp_path / name)
    plain = read_calls(tmp_path / "transcript")
    plain = plain.with_columns(position=on_genome(plain["position"].to_numpy()))
    both = plain.join(read_calls(tmp_path / "genome"), on=["read_id", "position"])
    junction = on_genome(len(exons[0]))
    assert len(both) > 0.95 * len(plain) and set(both["strand_right"]) == {strand}
    assert (both["position"] == junction).sum() == 6
    # The prior depends on the decoys, which are drawn by position, so only the evidence agrees.
    assert (both["llr"] - both["llr_right"]).abs().mean() < 0.02 * both["llr"].abs().mean()

    flat = plot(**shared, site=f"transcript:{len(exons[0]) + 1}").currents
    bent = plot(**shared, **spliced, site=f"chr:{junction + 1}").currents
    assert bent.kmers == flat.kmers
    assert bent.positions.tolist() == on_genome(flat.positions).tolist()
    np.testing.assert_allclose(bent.quantile("sample", 0.5), flat.quantile("sample", 0.5), atol=1)


def test_real_split_reads_fit_their_part_of_the_parents_signal(data, tmp_path):
    folder = data / "rna002_ecoli_23s"
    unaligned = folder / "native.dorado_unaligned.bam"
    with pysam.AlignmentFile(str(unaligned), check_sq=False) as bam:
        children = [record for record in bam if record.has_tag("pi")]
    later = {record.query_name for record in children if record.get_tag("sp")}
    (tmp_path / "ids").write_text("\n".join(record.query_name for record in children))
    summary = call(
        reads=folder / "native.pod5",
        fastq=unaligned,
        read_list=tmp_path / "ids",
        mods="m6A",
        motifs="A",
        threads=1,
        output=tmp_path / "calls",
    )
    assert summary.reads_called >= 15
    assert len(later & set(read_calls(summary.folder)["read_id"])) >= 5


@pytest.mark.parametrize(
    ("pattern", "reason"),
    [
        ("rna004*", "signal does not fit the reference"),
        ("single_split*", "signal does not fit the reference"),
        ("dna_r10*", "implausible calibration"),
    ],
)
def test_dorados_files_are_not_called_on_a_sequence_that_they_never_had(cli, data, pattern, reason):
    """They come with no basecall and no reference, so they can go no further."""
    (path,) = (data / "containers/dorado").glob(pattern)
    with pod5.Reader(path) as file:
        first = next(file.reads())
        name, length = first.read_id, min(first.num_samples // 20, 2000)
    sequence = random_sequence(length)
    Path("ref.fa").write_text(f">chr\n{sequence}\n")
    Path("reads.sam").write_text(
        f"@SQ\tSN:chr\tLN:{length}\n{name}\t0\tchr\t1\t60\t{length}M\t*\t0\t0\t{sequence}\t*\n"
    )
    outcome = cli("call", "--reads", path, "--reference=ref.fa", "--bam=reads.sam", "--motif=C")
    assert outcome.status == 1 and reason in outcome.err
