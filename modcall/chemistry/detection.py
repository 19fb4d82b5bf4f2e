"""Working out which pore chemistry a run used, from the metadata that the sequencer recorded."""

import logging
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from modcall.chemistry.pores import (
    CHEMISTRIES,
    SLOW_MODES,
    UNSUPPORTED_DNA_PORES,
    Chemistry,
    get_chemistry,
)
from modcall.errors import ModcallError

log = logging.getLogger(__name__)

_SPEED = "selected_speed_bases_per_second"
METADATA_KEYS = (
    "flow_cell_product_code",
    "flowcell_type",
    "sequencing_kit",
    "experiment_kit",
    "experiment_type",
    "exp_script_name",
    "protocol_name",
    "basecall_config_filename",
    _SPEED,
)
"""The metadata fields that can reveal the chemistry. Runs from 2016 name their flow cell only in
the name of the protocol script."""

_SIGNS_OF_RNA = ("SQK-RNA", "SQK-DRB", "004RA", "RNA_R9", "RNA004")
_CDNA_KITS = ("SQK-DCS", "SQK-PCS", "SQK-PCB")
"""Runs with these kits may give `rna` as the type of experiment, but the pore reads DNA."""


@dataclass(frozen=True)
class RunInfo:
    """The values that a run has for `METADATA_KEYS`."""

    values: tuple[str, ...]

    @classmethod
    def from_metadata(cls, metadata: Mapping[str, object]) -> "RunInfo":
        keys = filter(metadata.get, METADATA_KEYS)
        return cls(tuple("speed=" * (key == _SPEED) + str(metadata[key]) for key in keys))

    @property
    def text(self) -> str:
        return _plain(" ".join(self.values))

    def mentions(self, words: Iterable[str]) -> bool:
        return any(_plain(word) in self.text for word in words)

    @property
    def is_rna(self) -> bool:
        if self.mentions(_CDNA_KITS):
            return False
        return self.mentions(_SIGNS_OF_RNA) or "RNA" in map(_plain, self.values)


def detect_chemistry(run: RunInfo) -> Chemistry | str | None:
    """The chemistry of a run: its name if modcall has no table for it, or None if it is unknown.

    A DNA kit alone does not decide, because one kit was used on several pores. If several
    chemistries match, the newest is chosen, because early runs of a chemistry carry the product
    codes of its predecessor.
    """
    if not run.is_rna:
        for pore, words in UNSUPPORTED_DNA_PORES.items():
            if run.mentions(words):
                return f"an {pore} pore"
    molecule = "rna" if run.is_rna else "dna"
    for chemistry in reversed(CHEMISTRIES.values()):
        if chemistry.molecule == molecule and run.mentions(chemistry.flow_cells + chemistry.clues):
            slow = SLOW_MODES.get(chemistry.name)
            if slow and re.search(slow.pattern, run.text):
                return f"{chemistry.name} at {slow.bases_per_second} bases/s"
            return chemistry
    return None


def choose_chemistry(runs: Mapping[RunInfo, Path], requested: str | None) -> Chemistry:
    """The chemistry that all runs have in common. `runs` maps each run to one of its files.

    A `requested` chemistry overrules the metadata, with a warning. Reads that do not fit it then
    fail to align.
    """
    found = {detect_chemistry(run): path for run, path in runs.items()}
    known = {chemistry: path for chemistry, path in found.items() if chemistry}
    if len(known) > 1:
        examples = "".join(f"\n  {_name(chemistry)}: {path}" for chemistry, path in known.items())
        raise ModcallError(f"the reads are of several chemistries; run each on its own{examples}")
    asked = get_chemistry(requested) if requested else None
    for chemistry, path in known.items():
        if isinstance(chemistry, Chemistry) and asked in (None, chemistry):
            return chemistry
        report_mismatch(f"{path} was sequenced with {_name(chemistry)}", asked)
    if asked is None:
        raise ModcallError(
            f"{found[None]} does not name a known flow cell; "
            f"give --chemistry ({', '.join(CHEMISTRIES)})"
        )
    return asked


def report_mismatch(finding: str, asked: Chemistry | None) -> None:
    """Report that the reads seem to be of an unsupported chemistry, or not of the one asked for.

    This is a warning if the user gave `--chemistry`, and otherwise an error.
    """
    if asked is None:
        raise ModcallError(
            f"{finding}, which modcall has no table for; it supports {', '.join(CHEMISTRIES)}. "
            "If the reads are of one of those after all, give --chemistry"
        )
    log.warning("warning: %s, but --chemistry says %s; going on with that", finding, asked.name)


def _name(chemistry: Chemistry | str) -> str:
    return chemistry if isinstance(chemistry, str) else chemistry.name


def _plain(text: str) -> str:
    return text.upper().replace("_", "-")
