"""Learning a table at the start of a run, from a seeded draw of its own reads."""

import json
import logging
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

from modcall.chemistry.bases import BASES
from modcall.files import kept
from modcall.learning.folds import write_folds
from modcall.learning.run import CAUTION, describe_sites
from modcall.learning.sample import DRAWN_SITES, DrawnSample, sample_of
from modcall.learning.study import study
from modcall.model.posterior import TELLING
from modcall.predict.choice import LEARNED_AT
from modcall.reads.read import Candidates, Read
from modcall.reads.readset import ReadSet
from modcall.reads.samples import draw_reads
from modcall.reads.targets import Targets
from modcall.tables.bundled import is_measured
from modcall.tables.table import KmerTable
from modcall.tables.writing import write_table

log = logging.getLogger(__name__)

_MOST_READS, _MOST_SAMPLES = 600, 12_000_000
"""For all modifications together. They bound the time that learning adds to a run."""


def learn_from_run(
    sample: ReadSet,
    control: ReadSet | None,
    table: KmerTable,
    targets: Targets,
    seed: int,
    files: tuple[Path, Path],
    folder: Path,
) -> dict[str, Any] | None:
    """What was found, or None if measured tables cover the sites.

    If anything was, the table and its folds are written to `files`.
    """

    def learn(path: Path) -> None:
        path.write_text(json.dumps(_learn(sample, control, table, targets, seed, files)))

    record = json.loads(kept(folder / "findings.json", learn).read_text())
    for finding in record["findings"].values() if record else ():
        log.info("%s", finding["summary"])
    if record:
        log.info(CAUTION if record["found"] else "Going on with the predicted table")
    return record


def _learn(
    sample: ReadSet,
    control: ReadSet | None,
    table: KmerTable,
    targets: Targets,
    seed: int,
    files: tuple[Path, Path],
) -> dict[str, Any] | None:
    # The smallest possible draw shows which contexts the sites have.
    few = draw_reads(sample, targets, _MOST_READS, seed, anywhere=True, most_samples=1)
    known = _covered(table, few)
    unknown = [mod for mod in table.modifications if mod.name not in known]
    if not unknown:
        return None
    log.info("Learning %s from a draw of the reads", " and ".join(mod.name for mod in unknown))
    parts = len({mod.parent for mod in unknown})

    def draw(reads: ReadSet) -> DrawnSample:
        drawn = draw_reads(
            reads,
            targets,
            _MOST_READS // parts,
            seed,
            anywhere=True,
            most_sites=DRAWN_SITES // parts,
            most_samples=_MOST_SAMPLES // parts,
        )
        return sample_of(reads, targets, seed, drawn)

    own, unmodified = draw(sample), control and draw(control)
    unmodified = unmodified if unmodified and unmodified.examples else None
    with ThreadPoolExecutor(sample.threads) as pool:
        result = study(table, own, unmodified, pool.map, known)
    if result.learned and result.folds:
        notes = {
            **result.table.provenance,
            "seed": str(seed),
            LEARNED_AT: describe_sites(sample.inputs),
        }
        write_table(replace(result.table, provenance=notes), files[0])
        write_folds(result.folds, *files)
    findings = {
        name: {"found": one.is_found, "summary": one.describe(name)}
        for name, one in result.findings.items()
    }
    return {
        "found": bool(result.learned),
        "reads": len(own.examples),
        "seed": seed,
        "findings": findings,
    }


def _covered(table: KmerTable, reads: Sequence[tuple[Read, Candidates]]) -> list[str]:
    """The modifications that were measured in the contexts of most of these reads' sites."""
    names = []
    for mod in table.modifications:
        sites = measured = 0
        for read, candidates in reads:
            index = candidates.index[candidates.wanted]
            index = index[read.bases[index] == BASES.index(mod.parent)]
            sites += len(index)
            measured += int(is_measured(table.chemistry, mod, read.bases)[index].sum())
        if sites - measured <= TELLING * sites:
            names.append(mod.name)
    return names
