"""The cache of compiled kernels is never stale, and never stops a run."""

import os
import resource
import subprocess
import sys
from types import ModuleType
from unittest import mock

import numba
import numpy as np
import pytest

from modcall import kernels
from modcall.kernels import lean_kernel

SOURCE = "from modcall.kernels import kernel\n@kernel\ndef double(x):\n    return 2 * x\n"


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Import a module anew, as another run would, and return its kernel `double`."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))

    def load(source=SOURCE, name="tiny"):
        monkeypatch.setitem(sys.modules, name, module := ModuleType(name))
        exec(compile(source, name, "exec"), vars(module))
        return vars(module).get("double")

    return load


@pytest.mark.parametrize(
    ("other", "use"),
    [
        ("FACTOR = {}", "FACTOR"),
        ("FACTOR = {}", "other.FACTOR"),
        ("import numpy\nTABLE = numpy.full(2000, 2)\nTABLE[999] = {}", "TABLE[999]"),
        ("from modcall.kernels import inlined\nN = {}\nf = inlined(lambda: N)", "f()"),
    ],
)
def test_a_change_in_another_module_is_never_missed(load, other, use):
    source = "import other\nfrom other import *\n" + SOURCE.replace("2 *", f"{use} *")
    for factor, is_cached in ((2, False), (3, False), (2, True)):
        load(other.format(factor), "other")
        compiled = load(source)
        assert compiled(5) == 5 * factor
        assert bool(compiled.stats.cache_hits) == is_cached


def test_reordered_fields_of_an_argument_are_never_missed(load):
    for fields, expected in (("a b", 2), ("b a", 4)):
        load(f"import collections\nPair = collections.namedtuple('Pair', {fields!r})", "other")
        assert load(SOURCE.replace("* x", "* x.a"))(sys.modules["other"].Pair(1, 2)) == expected


def test_a_kernel_takes_each_array_as_the_type_that_it_is(load):
    second = lean_kernel(lambda values: values[1])
    values = np.arange(4, dtype=np.float32)
    assert [second(x) for x in (values, values.astype(np.int32), values[::2])] == [1, 1, 2]


@pytest.mark.parametrize("method", ["_optimize_functions", "_optimize_final_module"])
def test_numba_still_calls_the_private_methods_that_are_overridden(load, method):
    with mock.patch.object(
        kernels._Library, method, autospec=True, side_effect=getattr(kernels._Library, method)
    ) as override:
        assert load()(2) == 4
    assert override.called


@pytest.mark.parametrize("kept", [0, 0.5])
def test_a_cut_file_is_replaced(load, tmp_path, kept):
    assert load()(2) == 4
    (file,) = (tmp_path / "cache").rglob("*.nbc")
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
