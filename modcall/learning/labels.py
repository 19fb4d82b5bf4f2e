"""Labelling a sample's sites from a truth file, such as bisulfite levels."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from modcall.chemistry.modifications import Modification
from modcall.errors import ModcallError
from modcall.formats.frames import name
from modcall.formats.levels import Confidence
from modcall.formats.matching import match
from modcall.formats.truth import open_truth
from modcall.learning.sample import UNLABELLED, DrawnSample, Example
from modcall.model.posterior import SURE
from modcall.reads.reference import Reference
from modcall.tables.table import parent_codes


def label_sample(
    sample: DrawnSample, modifications: Sequence[Modification], truth: Path, reference: Reference
) -> DrawnSample:
    """Sites that the file does not settle stay unlabelled."""
    examples, source = sample.examples, Path(sample.name)
    sites = pl.concat(_site_rows(example) for example in examples).with_row_index("row")
    parents = parent_codes(modifications)
    asked = pl.concat(
        sites.filter(pl.col("parent") == parents[letter]).with_columns(
            mod=name(modification.name), letter=letter
        )
        for letter, modification in enumerate(modifications, 4)
    )
    modified = match(asked, source, open_truth(truth, Confidence(), SURE, reference))["modified"]
    if modified.is_null().all():
        raise ModcallError(
            f"{truth} settles none of the sites of {source}; "
            "check that it is for this sample and reference"
        )
    labels = np.full(len(sites), UNLABELLED, np.int8)
    for rows, column in ((asked.filter(~modified), "parent"), (asked.filter(modified), "letter")):
        labels[rows["row"]] = rows[column]
    parts = np.split(labels, np.cumsum([len(example.labels) for example in examples]))
    pairs = zip(examples, parts, strict=False)
    return replace(sample, examples=[replace(example, labels=part) for example, part in pairs])


def _site_rows(example: Example) -> pl.DataFrame:
    read = example.read
    positions = read.positions[example.candidates.index].astype(np.uint32)
    return pl.DataFrame({"position": positions, "parent": example.parents}).with_columns(
        read_id=name(read.id), contig=name(read.contig), minus=read.is_reverse
    )
