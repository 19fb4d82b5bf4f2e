"""`compare`: on simulated experiments, on stored folders, and its statistics alone."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import modcall
from modcall.model import differences
from modcall.model.null import fit_null
from modcall.model.sites import ABOUT, Design, Reads, Sites
from modcall.pipeline.frames import read_frame
from modcall.simulation.run import simulate
from modcall.simulation.settings import Settings

RELEASED = Path(__file__).parent / "released"
MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """Two unmodified runs, and two in which a fifth of the sites are modified at 80%."""
    folder, table = tmp_path_factory.mktemp("study"), modcall.predict_table(chemistry="r9.4")
    rows, genome = ["sample,condition,reads,bam"], {"genome_size": 1500}
    for seed, name in enumerate(("a1", "a2", "b1", "b2")):
        sites = {"share": 0.2 * (name[0] == "b"), "site_fraction": (0.8, 0.8), "site_seed": 0}
        settings = Settings(count=50, length=1000, pattern="sites", seed=seed, **sites, **genome)
        simulate(table, folder / name, settings)
        genome = {"reference": folder / "a1/reference.fa"}
        rows.append(f"{name},{MARKUP if name[0] == 'b' else 'a'},{name}/fast5,{name}/reads.bam")
    (folder / "sheet.csv").write_text("\n".join(rows))
    modcall.call(sample_sheet=folder / "sheet.csv", motifs="CG", output=folder / "calls", **genome)
    return folder


def test_differences_are_found_with_their_sign_and_size(study, tmp_path):
    options = {"between": ("a", MARKUP), "threads": 1}
    compared = modcall.compare(study / "calls", output=tmp_path / "one", **options)
    truth = pd.read_csv(study / "b1/site_fractions.tsv", sep="\t")
    rows = compared.differences.merge(truth, on=["contig", "position", "strand"])
    is_found, is_true = rows.q_value <= 0.05, rows.fraction > 0
    assert is_found[is_true].mean() > 0.75 and (~is_true)[is_found].mean() < 0.15
    assert rows.difference[is_true].mean() == pytest.approx(0.8, abs=0.12)
    assert np.allclose(rows.fraction_b - rows.fraction_a, rows.difference)
    assert (rows.low <= rows.difference).all() and (rows.difference <= rows.high).all()
    assert (rows.p_value <= rows.q_value).all()
    assert "<img" not in (tmp_path / "one/report.html").read_text()

    options |= {"between": (MARKUP, "a1,a2"), "threads": 2}
    swapped = modcall.compare(study / "calls", output=tmp_path / "two", **options).differences
    assert np.allclose(swapped.difference, -compared.differences.difference, atol=0.01)


def test_equal_samples_do_not_differ_and_the_assumption_is_stated(study, cli):
    outcome = cli("compare", study / "calls", "--between", "b1", "b2", "-o", "out")
    assert outcome.status == 0 and outcome.err.startswith("0 of ")
    assert "no replicates, so biological variation was assumed to be 0" in outcome.err


def test_regions_are_tested_as_wholes(study, tmp_path, caplog):
    (bed := tmp_path / "r.bed").write_text(
        f"simulated\t0\t9999\t{MARKUP}\t0\t.\nsimulated\t0\t1500\tplus\t0\t+\nother\t0\t9\tx\t0\t.\n"
    )
    given = {"folders": study / "calls", "between": ("a", MARKUP)}
    rows = modcall.compare(regions=bed, output=tmp_path / "out", **given).differences
    sites = modcall.compare(output=tmp_path / "sites", **given).differences
    assert rows.set_index("name").sites.to_dict() == {
        MARKUP: len(sites),
        "plus": (sites.strand == "+").sum(),
    }
    truth = pd.read_csv(study / "b1/site_fractions.tsv", sep="\t").fraction.mean()
    whole = rows.set_index("name").loc[MARKUP]
    assert 0 < whole.low < truth < whole.high
    assert 'left out 1 regions on contigs that are not in the samples: "other"' in caplog.text
    assert "<img" not in (tmp_path / "out/report.html").read_text()


def test_folders_that_cannot_be_compared_are_refused(study, cli):
    def refusal(*folders, between=("a1", "x")):
        outcome = cli("compare", study / "calls/a1", *folders, "--between", *between, "-o", "out")
        assert outcome.status and not Path("out").exists()
        return outcome.err

    assert "neither a condition nor a sample" in refusal()
    shutil.copytree(study / "calls/b1", "x")
    run = json.loads(Path("x/run.json").read_text()) | {"experiment": None}
    Path("x/run.json").write_text(json.dumps(run))
    assert "the same reads" in refusal("x", study / "calls/b1", between=("b1", "x"))
    shutil.copyfile(study / "calls/b2/calls.tsv.gz", "x/calls.tsv.gz")
    assert "changed, cut short or deleted" in refusal("x")
    run["checksums"]["table"] = "other"
    Path("x/run.json").write_text(json.dumps(run))
    assert "different tables" in refusal("x") and "--sample-sheet" in refusal("x")


@pytest.mark.parametrize("name", ["whole", "0.2.0/call/whole", "0.2.0/controlled/whole"])
def test_released_folders_are_compared(name, tmp_path):
    """A folder against its own copy, which is made to name other reads."""
    shutil.copytree(RELEASED / name, tmp_path / "copy")
    run = json.loads((tmp_path / "copy/run.json").read_text())
    run["inputs"]["reads"] = ["other"]
    (tmp_path / "copy/run.json").write_text(json.dumps(run))
    folders, between = [RELEASED / name, tmp_path / "copy"], ("whole", "copy")
    rows = modcall.compare(folders, between=between, output=tmp_path / "out").differences
    assert len(rows) > 10 and (rows.difference == 0).all() and (rows.p_value > 0.9).all()


def test_a_workflow_in_parts_gives_the_same_differences(study, tmp_path):
    from test_workflow import snakemake

    config = {"sample_sheet": study / "sheet.csv", "reference": study / "a1/reference.fa"}
    config |= {"options": "--motif CG", "parts": 2}
    refused = snakemake(tmp_path, between="a c", **config)
    assert refused.returncode == 1 and "'c', which is neither a condition" in refused.stdout
    outcome = snakemake(tmp_path, between=f"[a, {MARKUP}]", **config)
    assert outcome.returncode == 0, outcome.stdout
    whole = modcall.compare(study / "calls", between=("a", MARKUP), output=tmp_path / "whole")
    assert read_frame(tmp_path / "results/compared/differences.tsv.gz").equals(whole.differences)


def drawn_piles(random, depths, fraction, dispersion, run_spread, count=1500):
    """Sites at which all samples have the same expected fraction, and an effect of 3 SD."""
    owners = np.tile(np.arange(len(depths)).repeat(depths), count)
    site = np.arange(count).repeat(sum(depths))
    size, shape = 1 / dispersion - 1, (count, len(depths))
    fractions = random.beta(size * fraction + 1e-9, size * (1 - fraction), shape)[site, owners]
    errors = 0.4 * random.normal(size=(count, 1)) + run_spread * random.normal(size=shape)
    latent = errors[site, owners] + 3 * (random.random(len(site)) < fractions)
    llr = (3 * (latent + random.normal(size=len(site))) - 4.5).astype(np.float32)[:, None]
    about, depth = np.zeros(count, ABOUT), np.full(count, sum(depths))
    about["key"] = np.arange(count)
    return differences.Piles(Sites(about, Reads(llr, depth), Reads(llr[:0], 0 * depth)), owners)


@pytest.mark.parametrize(
    ("depths", "fraction", "dispersion", "run_spread"),
    [
        ([60] * 6, 0.5, 0.1, 0.0),
        ([150] * 2, 0.3, 1e-6, 0.3),
        ([3, 100], 0.02, 1e-6, 0.0),
        ([2, 3, 1, 2], 0.5, 0.05, 0.1),
    ],
)
def test_p_values_are_calibrated(depths, fraction, dispersion, run_spread):
    random, is_b = np.random.default_rng(0), np.arange(len(depths)) >= len(depths) // 2
    piles = drawn_piles(random, depths, fraction, dispersion, run_spread)
    decoys = drawn_piles(random, depths, 0, 1e-6, run_spread, 500)
    null = fit_null(decoys.sites, piles.sites, np.ones(1), Design())
    scorer = differences.Scorer.fit(null, is_b, piles)
    means = scorer.score(piles)[0]
    variation = differences.fit_variation(means, scorer.score(decoys)[0], is_b)
    p = 10 ** -differences.test_differences(means, is_b, variation)["score"]
    assert np.mean(p < 0.05) < 0.075 and np.mean(p < 0.002) < 0.005
    assert np.mean(p < 0.05) > 0.02 or min(depths) < 10
