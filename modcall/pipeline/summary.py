"""The account of a run, for programs and for people."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from modcall.errors import ModcallError
from modcall.pipeline.frames import read_frame
from modcall.reads import reasons

if TYPE_CHECKING:
    import pandas as pd

log = logging.getLogger(__name__)

_ADVICE = {
    reasons.NO_SIGNAL: "are the alignments and the signal from the same run?",
    reasons.NOT_ALIGNED: "is any read mapped, and are alignments and signal from the same run?",
    reasons.UNKNOWN_CONTIG: "were the reads mapped to this reference?",
    reasons.LOW_QUALITY: "give --min-mapq 0 to keep them, as in repeats such as rRNA operons",
    reasons.NOT_LISTED: "is --read-list meant to leave out so many?",
    reasons.NO_SITE: "are --sites and --motif meant to leave out so many?",
    reasons.DUPLEX: "give the simplex reads, which have the signal",
}
_FILTERS = (reasons.LOW_QUALITY, reasons.UNKNOWN_CONTIG, reasons.DUPLEX)
"""If these take most reads, the user is warned."""
_UNMATCHED = (reasons.NO_SIGNAL, reasons.NOT_ALIGNED)
"""Either alone is usual, as with one barcode's BAM. Both together suggest files of two runs."""


def _table(name: str) -> "cached_property[pd.DataFrame]":
    """An attribute that reads a file of the results on first use."""
    return cached_property(lambda summary: read_frame(summary._absolute / name))


@dataclass(frozen=True)
class Summary:
    folder: Path
    """Or the file, for a command that writes only one."""
    run: dict[str, Any]
    """The content of `run.json`."""
    verb: str = "called"
    """What was done to the reads."""
    details: Sequence[str] = ()
    """Lines about the results themselves."""
    samples: Mapping[str, "Summary"] = field(default_factory=dict)
    """By name, if the folder has one for each sample. `run` is then `experiment.json`."""

    calls = _table("calls.tsv.gz")
    sites = _table("sites.tsv.gz")
    segments = _table("segments.bed")
    reads = _table("reads.tsv.gz")
    fractions = _table("fractions.tsv")
    positions = _table("positions.tsv.gz")
    peaks = _table("peaks.bed")
    motifs = _table("motifs.tsv")
    contig_motifs = _table("contig_motifs.tsv")

    def __post_init__(self) -> None:
        # The tables must still be found after the program changes its working folder.
        object.__setattr__(self, "_absolute", self.folder.absolute())

    @property
    def reads_called(self) -> int:
        return self.run["reads"]["called"]

    @property
    def reads_skipped(self) -> dict[str, int]:
        """By reason, the commonest first."""
        return self.run["reads"]["skipped"]

    def __str__(self) -> str:
        total = self.run["reads"]["total"]
        lines = [f"{self.verb.capitalize()} {self.reads_called:,} of {total:,} reads"]
        lines += [f"  {count:,} skipped: {reason}" for reason, count in self.reads_skipped.items()]
        aligned = self.run.get("alignments", {})
        if aligned.get("supplementary"):
            lines.append(
                f"{self.verb.capitalize()} {aligned['called']:,} of their {aligned['total']:,} "
                f"alignments, of which {aligned['supplementary']:,} are supplementary"
            )
            lines += [f"  {count:,} skipped: {why}" for why, count in aligned["skipped"].items()]
        if damaged := self.run["damaged_files"]:
            lines.append(f"  damaged signal files: {len(damaged):,}")
        return "\n".join([*lines, *self.details])

    def check_not_empty(self) -> None:
        """Raise before anything is kept, if there is nothing to keep."""
        if self.reads_called:
            return
        # Reads that no alignment led to explain least, so they come last.
        unseen = (reasons.NOT_ALIGNED, reasons.OUTSIDE_REGIONS)
        reason = min(self._failures or self.reads_skipped, key=lambda reason: reason in unseen)
        advice = f"; {_ADVICE[reason]}" if reason in _ADVICE else ""
        raise ModcallError(f"no read was {self.verb}: {reason}{advice}\n{self}")

    def check_failures(self) -> None:
        """Raise if most of the reads that were tried failed."""
        if self._problem:
            raise ModcallError(f"{self._problem}\n{self}\nThe rest are in {self.folder}")

    def conclude(self, *, is_part: bool = False) -> None:
        """Report a run whose results were kept, and raise if most of the reads tried failed.

        A part of a run may be too small to judge by, so it only gets a warning.
        """
        if not is_part:
            self.check_failures()
        elif self._problem:
            log.warning("warning: %s", self._problem)
        log.info("%s\nResults are in %s", self, self.folder)
        filtered = {reason: self.reads_skipped.get(reason, 0) for reason in _FILTERS}
        unmatched = {reason: self.reads_skipped.get(reason, 0) for reason in _UNMATCHED}
        if min(unmatched.values()) > self.reads_called:
            filtered |= unmatched
        if sum(filtered.values()) > self.reads_called:
            reason = max(filtered, key=filtered.__getitem__)
            log.warning(
                "warning: only %s reads were %s, and %s were skipped: %s; %s",
                *(f"{self.reads_called:,}", self.verb, f"{filtered[reason]:,}"),
                *(reason, _ADVICE[reason]),
            )

    @property
    def _problem(self) -> str | None:
        if sum(self._failures.values()) > self.reads_called:
            return f"most reads failed: {next(iter(self._failures))}"
        return None

    @property
    def _failures(self) -> dict[str, int]:
        skipped = self.reads_skipped.items()
        return {reason: count for reason, count in skipped if reason not in reasons.SET_ASIDE}
