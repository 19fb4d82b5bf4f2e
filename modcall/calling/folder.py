"""The folder of results. They are written to a hidden folder first, and `run.json` appears last."""

import json
from pathlib import Path
from typing import Any

from modcall.errors import ModcallError
from modcall.files import open_text
from modcall.formats import BAM as BAM
from modcall.formats import CALLS as CALLS
from modcall.formats import FRACTIONS as FRACTIONS
from modcall.formats import RUN as RUN
from modcall.formats import SITES as SITES
from modcall.pipeline.stage import Stage

FORMAT_VERSION = 3
SEGMENTS, READS = "segments.bed", "reads.tsv.gz"
GROUPS = "fractions.tsv"
EVIDENCE, CONTROL, DECOYS = "evidence.bin.gz", "control.bin", "decoys.npz"
"""What a part of a run keeps for `merge`."""
TABLE, FOLDS = "learned.model", "learned.model.folds"
NAMES = (
    *(CALLS, SITES, FRACTIONS, SEGMENTS, BAM, f"{BAM}.bai", f"{BAM}.csi"),
    *(GROUPS, READS, EVIDENCE, CONTROL, DECOYS, TABLE, FOLDS, RUN),
)


def write_run(stage: Stage, run: dict[str, Any]) -> None:
    stage.result(RUN).write_text(json.dumps(run, indent=2) + "\n")


def read_run(folder: Path) -> dict[str, Any]:
    if not (folder / RUN).is_file():
        raise ModcallError(
            f"{folder} is not a finished result of modcall call: it has no {RUN}; "
            "run that call again to finish it"
        )
    try:
        with open_text(folder / RUN) as text:
            run = json.load(text)
        version = run["format_version"]
    except (ValueError, KeyError, TypeError) as error:
        raise ModcallError(
            f"{folder / RUN} was not written by modcall call; give the folder that call wrote"
        ) from error
    if version not in range(1, FORMAT_VERSION + 1):
        raise ModcallError(f"{folder} has format version {version}; upgrade modcall to read it")
    return run
