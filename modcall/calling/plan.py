"""What a run calls, and how its evidence is stored. Both can be rebuilt from `run.json`."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
import pysam
from numpy.typing import NDArray

from modcall.chemistry.bases import BASES
from modcall.chemistry.modifications import Modification
from modcall.formats.bam_pieces import stand_in_header
from modcall.formats.modbam_tags import is_from_megalodon
from modcall.formats.modbam_writing import tag_codes
from modcall.pipeline.windows import Coordinates
from modcall.stats.contexts import CONTEXTS

Prior = Literal["learned", "flat"]

SCORED, NO_CALL = 0, 3
"""With the engine's `OTHER_BASE` and `DELETION`, the statuses of a read-site."""
DECIMALS = 4
CERTAIN = 10**DECIMALS
"""Probabilities are kept as integers from 0 to this, so that every output shows the same ones."""
LLR_DECIMALS = 3


@dataclass(frozen=True)
class Plan:
    modifications: Sequence[Modification]
    rivals: Sequence[Modification]
    """They compete with the modifications, but get no rows of their own."""
    motifs: Sequence[str]
    threshold: float
    prior: Prior
    header: pysam.AlignmentHeader
    """Of `calls.bam`."""
    is_part: bool
    """A run over only some regions keeps what `merge` needs."""
    may_be_biased: bool
    """Whether the table's error may be the same at every site. RNA levels differ so between runs,
    unless a control or learning has fitted the table to this one."""

    @classmethod
    def of(cls, run: dict[str, Any], header: pysam.AlignmentHeader) -> Self:
        table, settings = run["table"], run["settings"]
        mods, rivals = ([Modification(**m) for m in table[k]] for k in ("modifications", "rivals"))
        is_fitted = run["inputs"]["control"] or (run["learning"] or {}).get("found")
        return cls(
            mods,
            rivals,
            settings["motifs"],
            settings["threshold"],
            settings["prior"],
            header,
            bool(run["regions"]),
            mods[0].molecule == "rna" and not is_fitted,
        )

    @cached_property
    def coordinates(self) -> Coordinates:
        return Coordinates(dict(zip(self.header.references, self.header.lengths, strict=True)))

    @cached_property
    def stand_in_header(self) -> pysam.AlignmentHeader:
        return stand_in_header(self.header.nreferences)

    @cached_property
    def tag_codes(self) -> list[str]:
        return tag_codes(self.modifications, self.header)

    @cached_property
    def is_from_megalodon(self) -> bool:
        return is_from_megalodon(self.header)

    @cached_property
    def slots(self) -> NDArray[np.int64]:
        """For each base, the modifications and then the rivals that a site may hold, then -1."""
        every, called = [*self.modifications, *self.rivals], {m.parent for m in self.modifications}
        rows = [[n for n, m in enumerate(every) if m.parent == b and b in called] for b in BASES]
        return np.array([row + [-1] * (max(map(len, rows)) - len(row)) for row in rows])

    @cached_property
    def is_reported(self) -> NDArray[np.bool_]:
        """For each of `slots`."""
        return (self.slots >= 0) & (self.slots < len(self.modifications))

    @cached_property
    def dtype(self) -> np.dtype:
        """Of a read-site's evidence. A read's sites are in the order of the reference."""
        slots = (self.slots.shape[1],)
        return np.dtype(
            [
                ("llr", "<f4", slots),
                ("position", "<u4"),
                ("ordinal", "<i4"),  # among the read's bases of its kind; -1 if it was miscalled
                ("context", "<u2"),  # its base times `CONTEXTS`, plus its context
                ("is_reverse", "?"),
                ("status", "u1"),
                ("motif", "u1"),  # counted from 1
                ("table_error", "u1"),  # these two in 255ths
                ("vagueness", "u1", slots),
            ]
        )


def bases_of(evidence: NDArray[Any]) -> NDArray[np.uint16]:
    return evidence["context"] // np.uint16(CONTEXTS)
