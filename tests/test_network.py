import io
import json
import logging
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from modcall.chemistry.graphs import alphabet, kmer_graphs
from modcall.chemistry.modifications import get_modification
from modcall.chemistry.pores import get_chemistry
from modcall.errors import ModcallError, UsageError
from modcall.predict.gcn import fit_network_table
from modcall.predict.gcn.table import pool
from modcall.predict.gcn.weights import Architecture, read_weights, write_weights
from modcall.tables.bundled import bundled_measurements
from modcall.tables.table import all_kmers

pytest.importorskip("tensorflow")

from modcall.predict.gcn.network import wire  # noqa: E402

RNA = get_chemistry("rna002")
M6A = get_modification("m6A", "rna")
SMALL = Architecture(graph_layers=2, conv_layers=2, kernel=4, dense=32)


def fit(modifications=(M6A,), measurements=None, **options):
    measurements = bundled_measurements(RNA) if measurements is None else measurements
    return fit_network_table(
        RNA, modifications, measurements, **{"architecture": SMALL, "epochs": 2, **options}
    )


def levels(table):
    return table.lookup(all_kmers(table.letters, table.k))


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("fit") / "two members.npz"
    return fit(repeats=2, save_weights=path), path


def elu(values):
    return np.where(values > 0, values, np.expm1(np.minimum(values, 0)))


def dense_forward(arrays, graphs):
    """The propagation rule on whole adjacency matrices."""
    layers = iter(zip(arrays[::2], arrays[1::2], strict=True))
    linked = graphs.adjacency() + np.eye(graphs.features.shape[1])
    scale = linked.sum(axis=2) ** -0.5
    normalised = linked * scale[:, :, None] * scale[:, None, :]
    hidden = graphs.features.astype(float)
    for _ in range(SMALL.graph_layers):
        kernel, bias = next(layers)
        hidden = elu(hidden @ kernel[0] + normalised @ hidden @ kernel[1] + bias)
    for _ in range(SMALL.conv_layers):
        kernel, bias = next(layers)
        windows = np.lib.stride_tricks.sliding_window_view(hidden, len(kernel), axis=1)
        hidden = np.maximum(np.einsum("npcw,wco->npo", windows, kernel) + bias, 0)
    hidden = (hidden[:, :-1:2] + hidden[:, 1::2]) / 2
    kernel, bias = next(layers)
    hidden = elu(hidden.reshape(len(hidden), -1) @ kernel + bias)
    kernel, bias = next(layers)
    return (hidden @ kernel + bias)[:, 0]


def test_the_table_is_the_mean_of_the_members_on_dense_matrices(saved):
    table, path = saved
    weights = read_weights(path, RNA)
    kmers = np.random.default_rng(0).integers(5, size=(40, 5), dtype=np.uint8)
    graphs = kmer_graphs(kmers, alphabet("rna", [M6A]), weights.atoms)
    members = np.array([dense_forward(member.arrays, graphs) for member in weights.members])
    assert np.abs(members[0] - members[1]).max() > 0.1
    assert table.lookup(kmers).level == pytest.approx(members.mean(axis=0), abs=1e-3)

    plain = (kmers < 4).all(axis=1)
    error = np.mean([member.validation_rmse**2 for member in weights.members])
    expected = np.sqrt(error + members.var(axis=0))
    assert table.lookup(kmers).uncertainty[plain] == pytest.approx(expected[plain], abs=1e-3)


def test_no_node_serves_twice_in_one_kmer():
    graphs = kmer_graphs(all_kmers(4, 5)[::31], alphabet("rna"), 116)
    for architecture in (Architecture(1, 0), Architecture(4, 0), SMALL):
        nodes = wire(graphs, architecture).outputs
        assert all(len(set(row)) == len(row) for row in nodes)
        assert nodes.max() < nodes.size / 2


def test_the_optimiser_takes_the_steps_of_keras_adam():
    from modcall.predict.gcn.backend import keras, tf
    from modcall.predict.gcn.training import Adam

    ours, theirs = tf.Variable([1.0, -2.0, 0.5]), keras.Variable([1.0, -2.0, 0.5])
    fused, plain = Adam([ours]), keras.optimizers.Adam()
    for gradient in np.random.default_rng(0).normal(size=(20, 3)).astype(np.float32):
        fused.apply([gradient])
        plain.apply([tf.constant(gradient)], [theirs])
    assert ours.numpy() == pytest.approx(theirs.numpy(), abs=1e-5)


def test_it_learns_hidden_kmers_and_shows_progress(caplog):
    (source,) = bundled_measurements(RNA)
    seen = np.random.default_rng(0).random(len(source)) < 0.7
    with caplog.at_level(logging.INFO, "modcall"):
        table = fit([], [source.select(seen)], epochs=30)
    assert (table.canonical.level - source.level)[~seen].std() < 0.5 * source.level.std()
    assert "epoch 10 of at most 30" in caplog.text


def test_training_stops_when_validation_no_longer_improves(caplog):
    (source,) = bundled_measurements(RNA)
    noise = replace(source, level=np.random.default_rng(0).permutation(source.level))
    with caplog.at_level(logging.INFO, "modcall"):
        table = fit([], [noise.select(np.arange(0, 1024, 8))], epochs=500)
    assert int(table.provenance["epochs"]) < 90
    assert "epoch 100 " not in caplog.text


def test_poorly_learned_modified_kmers_get_wide_intervals():
    (source,) = bundled_measurements(RNA)
    rows = source.select((source.kmers[:, :2] == 0).all(axis=1))
    marked = np.where(rows.kmers == 0, 4, rows.kmers).astype(np.uint8)
    noise = np.random.default_rng(0).normal(0, 100, len(rows))
    modified = replace(rows, modifications=(M6A,), kmers=marked, level=rows.level + noise)
    table = fit(measurements=[source, modified], epochs=1)
    assert table.lookup(marked).uncertainty.min() > 2 * table.canonical.uncertainty.max()


def test_the_seed_decides_the_table(saved):
    assert np.array_equal(levels(fit(repeats=2)).level, levels(saved[0]).level)
    assert not np.allclose(levels(fit(repeats=2, seed=1)).level, levels(saved[0]).level)


def test_saved_weights_give_the_same_table(saved):
    table, path = saved
    loaded = fit(measurements=[], load_weights=path)
    assert np.array_equal(levels(loaded).level, levels(table).level)
    assert np.array_equal(levels(loaded).uncertainty, levels(table).uncertainty)
    assert loaded.provenance == table.provenance


def test_weights_are_refused_where_they_do_not_apply(saved, tmp_path):
    _, path = saved
    with pytest.raises(UsageError, match="116 atoms.*121"):
        fit([get_modification("m2G", "rna")], load_weights=path)
    with pytest.raises(UsageError, match="fitted for rna002"):
        fit_network_table(get_chemistry("r9.4"), [], [], load_weights=path)
    write_weights(read_weights(path, RNA).graph_layers_only(), tmp_path / "part")
    with pytest.raises(ModcallError, match="only graph layers"):
        fit(load_weights=tmp_path / "part")


def test_other_files_are_not_taken_for_weights(saved, tmp_path):
    (tmp_path / "cut.npz").write_bytes(saved[1].read_bytes()[:5000])
    (tmp_path / "text.npz").write_text("kmer\tlevel\n")
    np.savez(tmp_path / "pickled.npz", header=np.array({"format_version": 1}))
    np.savez(tmp_path / "later.npz", header=json.dumps({"format_version": 99}))
    faults = {"cut": "damaged", "text": "damaged", "pickled": "damaged", "later": "upgrade"}
    for name, fault in {**faults, "absent": "No such file"}.items():
        with pytest.raises(ModcallError, match=f"{name}.npz.*{fault}"):
            fit(load_weights=tmp_path / f"{name}.npz")


def test_training_levels_leave_out_filler_and_differences_between_sources():
    chemistry = get_chemistry("r9.4")
    canonical, cpg = bundled_measurements(chemistry)[:2]
    examples = pool(chemistry, [canonical, cpg])
    assert len(examples.levels) == 4096 + 2209
    raised = pool(chemistry, [canonical, replace(cpg, level=cpg.level + 5)])
    assert raised.levels == pytest.approx(examples.levels)


def test_long_kmers_and_too_few_kmers_are_refused():
    with pytest.raises(UsageError, match="9-mers"):
        fit_network_table(get_chemistry("r10.4.1"), [], [])
    with pytest.raises(ModcallError, match="at least 10"):
        fit(measurements=[bundled_measurements(RNA)[0].select(np.arange(5))])


def test_without_tensorflow_the_error_names_the_extra(tmp_path):
    program = "import sys; sys.modules['tensorflow'] = None; from modcall.cli import run; run()"
    command = [sys.executable, "-c", program, "explain", "CGACGT"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 1
    assert "pip install '.[gcn]'" in result.stderr and "Traceback" not in result.stderr


def test_explain_finds_the_methyl_of_thymine_in_5mc(cli, tmp_path):
    result = cli("explain", "GT(5mC)AGA", "--matrix")
    assert result.status == 0
    assert (tmp_path / "explain.png").read_bytes().startswith(b"\x89PNG")
    similarity = pd.read_csv(io.StringIO(result.out), sep="\t", index_col=0)
    assert similarity.shape == (127, 127)
    assert similarity["C58"].drop("C58").idxmax() == "C38"
    assert similarity.loc["C58", "C38"] > 0.9


def test_explain_takes_the_users_weights_and_structure(cli, saved, tmp_path):
    mod = "thioU=OP(=O)(O)OCC1OC(N2C(=O)NC(=S)C=C2)C(O)C1"
    options = "--chemistry", "rna002", "--weights", saved[1], "--mod", mod, "--matrix"
    result = cli("explain", "ggmcu", *options, "-o", "my picture.svg")
    assert result.status == 0
    assert "\tS" in result.out.splitlines()[0]
    assert "GG(thioU)CU" in (tmp_path / "my picture.svg").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["ACGT"], "has 4 bases"),
        (["ACGUAC"], "cannot read 'U'"),
        (["AC(5mCGTA"], "cannot read '('"),
        (["AC(nothing)GTA"], "nothing"),
        (["ACMGTA", "--mod", "5mC", "--mod", "6mA"], "single --mod"),
        (["ACGTACGTA", "--chemistry", "r10.4.1"], "9-mers"),
        (["ACGTAC", "-o", "picture.txt"], ".png"),
    ],
)
def test_explain_refuses(cli, arguments, message):
    result = cli("explain", *arguments)
    assert result.status == 2
    assert message in result.err
