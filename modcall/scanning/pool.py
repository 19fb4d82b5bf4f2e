"""A bounded draw of the sample's reads with their raw signal, on which fractions are measured.

Reads are drawn by a hash of their ids, so the pools of regions join into that of a whole run.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np

from modcall.pipeline.shards import Shard
from modcall.reads.ids import Hashes, hash_ids, pack_ids
from modcall.reads.read import Read, Signal
from modcall.reads.readset import ReadSet

_MOST_READS, _MOST_SAMPLES = 2000, 8_000_000

Pool = Callable[[], list[Read]]
"""The reads are loaded only if there is a motif."""


def draw_pool(samples: Sequence[ReadSet]) -> list[Read]:
    pool = list[Read]()
    for reads in samples:
        targets = reads.targets(())
        entries = reads.sample(targets, _MOST_READS, 0)
        entries = [entries[n] for n in np.argsort(_ranks(at.locus.read_id for at in entries))]
        pool = join_pools(pool, _first(read for read, _ in reads.iterate(targets, entries)))
        reads.release()
    return pool


def join_pools(first: list[Read], second: list[Read]) -> list[Read]:
    ranked = zip(_ranks(read.id for read in first + second).tolist(), first + second, strict=True)
    reads = {(rank, read.contig, int(read.positions[0])): read for rank, read in ranked}
    return _first(reads[key] for key in sorted(reads))


def write_pool(path: Path, pool: list[Read]) -> Shard:
    records, arrays = [], dict[str, Any]()
    names = "basecall", "bases", "positions", "basecall_index"
    for number, read in enumerate(pool):
        own = {name: getattr(read, name) for name in names} | {"raw": read.signal.raw}
        arrays |= {f"{name}{number}": array for name, array in own.items()}
        records.append(
            {
                "read": {"id": read.id, "contig": read.contig, "is_reverse": bool(read.is_reverse)},
                "signal": {
                    field.name: np.asarray(getattr(read.signal, field.name)).item()
                    for field in fields(Signal)[1:]
                },
                "types": {name: array.dtype.str for name, array in own.items()},
            }
        )
    return Shard.write(path, {"reads": records}, arrays)


def read_pool(shard: Shard) -> list[Read]:
    pool = []
    for number, record in enumerate(shard.summary["reads"]):
        arrays: dict[str, Any] = {
            name: np.frombuffer(shard.read(f"{name}{number}"), kind).copy()
            for name, kind in record["types"].items()
        }
        signal = Signal(arrays.pop("raw"), **record["signal"])
        pool.append(Read(signal=signal, **record["read"], **arrays))
    return pool


def _ranks(ids: Iterable[str]) -> Hashes:
    return hash_ids(pack_ids(ids))


def _first(reads: Iterable[Read]) -> list[Read]:
    """The first reads, until they hold enough samples. All parts of the last one are kept."""
    pool, samples = list[Read](), 0
    for read in reads:
        if (samples >= _MOST_SAMPLES or len(pool) >= _MOST_READS) and read.id != pool[-1].id:
            break
        pool.append(read)
        samples += len(read.signal.raw)
    return pool
