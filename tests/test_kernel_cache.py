"""The cache of compiled kernels never stops a run."""

import importlib.util
import os
import resource
import subprocess
import sys

import numba
import pytest

SOURCE = "from modcall.kernels import kernel\n@kernel\ndef double(x):\n    return 2 * x\n"


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Import a kernel anew, as another run would."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    (tmp_path / "tiny.py").write_text(SOURCE)

    def load():
        spec = importlib.util.spec_from_file_location("tiny", tmp_path / "tiny.py")
        module = importlib.util.module_from_spec(spec)
        monkeypatch.setitem(sys.modules, "tiny", module)
        spec.loader.exec_module(module)
        return module.double

    return load


@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc"])
@pytest.mark.parametrize("kept", [0, 0.5])
def test_a_cut_file_is_replaced(load, tmp_path, pattern, kept):
    assert load()(2) == 4
    (file,) = (tmp_path / "cache").rglob(pattern)
    file.write_bytes(file.read_bytes()[: int(kept * file.stat().st_size)])
    assert load()(3) == 6
    healed = load()
    assert healed(4) == 8 and healed.stats.cache_hits


def test_a_full_disk_is_named_and_the_run_goes_on(load, tmp_path, caplog):
    double, limits = load(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        assert double(2) == 4
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert str(tmp_path / "cache") in caplog.text


def test_the_run_that_compiles_gives_the_results_of_later_ones(data, tmp_path):
    reads = data / "r10_human_controls/mod"
    command = sys.executable, "-m", "modcall", "call", "--motif", "CG", "--threads", "1"
    files = "--reads", f"{reads}.pod5", "--bam", f"{reads}.bam"
    for name in ("first", "later"):
        empty = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        subprocess.run([*command, *files, "-o", tmp_path / name], env=empty, check=True)
    for name in ("learned.model", "calls.tsv.gz"):
        assert (tmp_path / "first" / name).read_bytes() == (tmp_path / "later" / name).read_bytes()
