"""The context model: its kernel against plain NumPy, its memory, and the command that trains it."""

import json

import numpy as np
import pytest

from modcall.chemistry.bases import UNKNOWN
from modcall.chemistry.pores import CHEMISTRIES, get_chemistry
from modcall.cli import main
from modcall.engines.native import (
    WINDOW,
    Context,
    NativeEngine,
    Network,
    network_inputs,
    signal_models,
)
from modcall.engines.positions import LEVEL, PositionMeans
from modcall.reads.inputs import Inputs
from modcall.reads.readset import ReadSet
from modcall.tables.bundled import canonical_table


def random_network(seed=0):
    random = np.random.default_rng(seed)
    return Network(*(random.normal(0, 0.3, w.shape).astype("f") for w in Network.without_effect()))


def plain_prediction(network, inputs):
    units = inputs
    for layer in network[:2]:
        units = units @ layer[:-1] + layer[-1]
        units = units * np.clip(units / 4 + 0.5, 0, 1)
    outputs = units @ network.last[:-1] + network.last[-1]
    level = outputs[:, 0] + (outputs[:, 1:4] * inputs[:, 4 * WINDOW :][:, :3]).sum(axis=1)
    return np.column_stack([level, outputs[:, 4:]])


def reads_of(data, stem, reference):
    files = {"reads": data / f"{stem}.pod5", "bam": data / f"{stem}.bam"}
    with ReadSet(Inputs(**files, reference=data / reference), threads=1) as reads:
        return list(reads.iterate(reads.targets(())))


@pytest.mark.parametrize("name", CHEMISTRIES)
def test_the_kernel_equals_the_plain_network(name):
    chemistry, network = get_chemistry(name), random_network()
    bases = np.random.default_rng(0).choice(np.uint8([0, 1, 2, 3] * 9 + [UNKNOWN]), 300)
    found = Context(network, chemistry).predict(bases)
    inputs = network_inputs(bases, chemistry, np.arange(301 - chemistry.k))
    assert found == pytest.approx(plain_prediction(network, inputs), abs=2e-4)


def test_earlier_reads_of_a_position_change_no_prediction():
    chemistry, network, random = (
        get_chemistry("r10.4.1"),
        random_network(),
        np.random.default_rng(0),
    )
    genome, context = random.integers(0, 4, 500).astype(np.uint8), Context(network, chemistry)
    for _ in range(40):
        start = random.integers(400)
        positions = np.arange(start, start + random.integers(9, 100))
        bases = genome[positions]
        bases[random.integers(len(bases))] = random.choice([0, 3, UNKNOWN])
        fresh = Context(network, chemistry).predict(bases)
        assert np.array_equal(context.predict(bases, positions), fresh)


@pytest.mark.parametrize("name", CHEMISTRIES)
def test_bundled_weights_say_what_they_were_fitted_on(name):
    for model in signal_models(get_chemistry(name)).values():
        assert model.fitted_on and model.context.last.any()
        # These reads are under the ONT Public License, or are kept for tests.
        for kept_out in ("r10_human_controls", "chr1_mat", "na12878", "eligos", "actb", "23s"):
            assert not any(kept_out in source for source in model.fitted_on)


@pytest.mark.parametrize(
    "name, stem, reference, most",
    [
        ("r10.4.1", "r10_human_controls/can", "r10_human_controls/ref.fa.gz", 0.8),
        ("rna002", "rna002_eligos_m7g/unmod", "rna002_eligos_m7g/reference.fa", 0.7),
    ],
)
def test_context_narrows_the_residuals_of_a_new_run(data, name, stem, reference, most):
    table, reads = canonical_table(get_chemistry(name)), reads_of(data, stem, reference)
    model = NativeEngine(table).signal_model(reads[0][0])
    with_context, without = (
        PositionMeans.measure(NativeEngine(table, model._replace(context=network)), reads)
        for network in (model.context, Network.without_effect())
    )
    assert with_context.variance[LEVEL] < most * without.variance[LEVEL]


def test_fit_context_learns_from_one_run_what_holds_in_another(data, tmp_path, monkeypatch):
    pytest.importorskip("tensorflow")
    monkeypatch.setattr("modcall.engines.training._DECAYS", (0.4,))
    for name, less in {"_ROUNDS": 0, "_TEACHERS": 1, "_INVENTED": 30_000}.items():
        monkeypatch.setattr(f"modcall.engines.fitting.{name}", less)
    (tmp_path / "runs.toml").write_text(
        '[[run]]\nreads = "unmod.pod5"\nbam = "unmod.bam"\nreference = "ref.fa"\nsource = "rice"\n'
    )
    given = tmp_path / "runs.toml", "--data", data / "rna002_rice_ivt", "-o", tmp_path
    assert main(["fit-context", *map(str, given)]) == 0
    (source,) = json.loads((tmp_path / "rna002_3012.json").read_text())["fitted_on"]
    assert source.startswith("unmod.pod5: ") and source.endswith("rice")
    table = canonical_table(get_chemistry("rna002"))
    reads = reads_of(data, "rna002_ecoli_23s/ivt", "rna002_ecoli_23s/ref.fa")
    with np.load(tmp_path / "rna002_3012.npz") as layers:
        trained, untrained = (
            PositionMeans.measure(
                NativeEngine(table, signal_models(table.chemistry)[3012]._replace(context=network)),
                reads,
            ).variance[LEVEL]
            for network in (Network(**layers), Network.without_effect())
        )
    assert trained < 0.8 * untrained
    assert main(["fit-context", *map(str, given)]) == 2  # it replaces nothing without --force


@pytest.mark.parametrize(
    "text", ["", "[[run]\n", "run = 1", '[[run]]\nreads = "a"', '[[run]]\nreads = 1\nbam = "b"']
)
def test_fit_context_names_a_bad_list_of_runs(tmp_path, capsys, text):
    (tmp_path / "runs.toml").write_text(text)
    assert main(["fit-context", str(tmp_path / "runs.toml"), "-o", str(tmp_path / "out")]) > 0
    assert "runs.toml" in capsys.readouterr().err and not (tmp_path / "out").exists()
