"""Rows that are stored by site come back as they were given, by shard or by window."""

import numpy as np
import pytest

from modcall.pipeline.blocks import BLOCK_ROWS, blank_fields, compress_rows, decompress_rows
from modcall.pipeline.shards import Shard
from modcall.pipeline.windows import (
    Scattered,
    gather,
    pack_beside,
    pack_rows,
    plan_windows,
    read_rows,
)


@pytest.mark.parametrize("count", [0, 1, BLOCK_ROWS, 2 * BLOCK_ROWS + 7])
def test_any_stretch_of_rows_is_read_back(count):
    random = np.random.default_rng(count)
    rows = np.zeros(count, [("noise", "f4", (2,)), ("constant", "u2"), ("zero", "u1")])
    rows["noise"], rows["constant"] = random.normal(size=(count, 2)), 700
    stored = compress_rows(rows)
    for start, stop in [(0, count), *np.sort(random.integers(0, count + 1, (20, 2))).tolist()]:
        assert np.array_equal(
            decompress_rows(stored, rows.dtype, slice(start, stop)), rows[start:stop]
        )
    blanked, rows["noise"] = blank_fields(stored, rows.dtype, ["noise"]), 0
    assert blanked == compress_rows(rows)


@pytest.mark.parametrize(("sites", "reads"), [(1, 9000), (40, 600), (20_000, 3)])
def test_windows_agree_with_one_stable_sort(tmp_path, sites, reads):
    random, shards, keys, values = np.random.default_rng(sites), [], [], []
    for number in range(3):
        starts = 2**33 + random.integers(0, sites, (reads, 1))
        keys.append((starts + 3 * np.arange(sites)).ravel()[:: -1 if number == 2 else 1])
        values.append(random.random(len(keys[-1])))
        summary, contents = pack_rows(keys[-1], "rows", values[-1])
        shards.append(Shard.write(tmp_path / str(number), summary, contents))
        assert np.array_equal(read_rows(shards[-1], "rows", float), values[-1])
    beside = [
        Shard.write(tmp_path / f"beside{n}", {}, {"rows": pack_beside(shard, -values[n])})
        for n, shard in enumerate(shards)
    ]
    every, order = np.concatenate(keys), np.concatenate(keys).argsort(kind="stable")
    expected, windows = np.concatenate(values)[order], plan_windows(shards, 10_000)

    gathered = [gather(window, shards) for window in windows]
    assert np.array_equal(np.concatenate([one.keys for one in gathered]), every[order])
    taken = [one.take(shards, "rows", float) for one in gathered]
    assert np.array_equal(np.concatenate(taken), expected)
    assert np.array_equal(
        np.concatenate([g.take(beside, "rows", float) for g in gathered]), -expected
    )
    even = [gather(one, shards, lambda keys: keys % 2 == 0) for one in windows]
    found = np.concatenate([one.take(shards, "rows", float) for one in even])
    assert np.array_equal(found, expected[every[order] % 2 == 0])

    written = [
        Shard.write(tmp_path / f"window{n}", {}, one.scatter("twice", 2 * taken[n]))
        for n, one in enumerate(gathered)
    ]
    scattered = Scattered(shards, written, "twice", float)
    assert all(np.array_equal(scattered.of_shard(n), 2 * values[n]) for n in range(3))
