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
from modcall.reads.sheet import name_problem

FORMAT_VERSION = 3
SEGMENTS, READS = "segments.bed", "reads.tsv.gz"
GROUPS = "fractions.tsv"
REPORT = "report.html"
DECOYS, SEPARATIONS = "decoys.npz", "separations.bin"
"""What `compare` needs beside the calls."""
EVIDENCE, CONTROL = "evidence.bin.gz", "control.bin.gz"
"""What a part of a run keeps for `merge`."""
TABLE, FOLDS = "learned.model", "learned.model.folds"
EXPERIMENT, EXPERIMENT_VERSION = "experiment.json", 1
"""It stands in place of `run.json` in a folder that has a folder for each sample."""
NAMES = (
    *(CALLS, SITES, FRACTIONS, SEGMENTS, BAM, f"{BAM}.bai", f"{BAM}.csi"),
    *(GROUPS, READS, EVIDENCE, CONTROL, DECOYS, SEPARATIONS, TABLE, FOLDS, REPORT, EXPERIMENT, RUN),
)


def write_json(path: Path, record: dict[str, Any]) -> None:
    path.write_text(json.dumps(record, indent=2) + "\n")


def sample_folders(folder: Path) -> list[Path]:
    """Those of an experiment's samples, or else the folder itself."""
    if not (folder / EXPERIMENT).is_file():
        return [folder]
    try:
        with open_text(folder / EXPERIMENT) as text:
            record = json.load(text)
        version, names = record["format_version"], [one["name"] for one in record["samples"]]
        if not names or any(map(name_problem, names)):
            raise ValueError(names)
    except (ValueError, KeyError, TypeError) as error:
        raise ModcallError(f"{folder / EXPERIMENT} is damaged; run that call again") from error
    if version != EXPERIMENT_VERSION:
        raise ModcallError(f"{folder} has format version {version}; upgrade modcall to read it")
    return [folder / name for name in names]


def read_run(folder: Path) -> dict[str, Any]:
    if (folder / EXPERIMENT).is_file():
        raise ModcallError(
            f"{folder} holds several samples; name one, such as {sample_folders(folder)[0]}"
        )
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
