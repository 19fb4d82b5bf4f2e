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
from modcall.chemistry.motifs import Motif
from modcall.chemistry.pores import get_chemistry
from modcall.formats.bam_pieces import stand_in_header
from modcall.formats.modbam_tags import is_from_megalodon
from modcall.formats.modbam_writing import tag_codes
from modcall.model.contexts import CONTEXTS
from modcall.pipeline.windows import Coordinates
from modcall.tables.bundled import measured_motifs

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
    usual_motifs: Sequence[Motif]
    """Where the modifications are known to occur."""

    @classmethod
    def of(cls, run: dict[str, Any], header: pysam.AlignmentHeader) -> Self:
        table, settings = run["table"], run["settings"]
        mods, rivals = ([Modification(**m) for m in table[k]] for k in ("modifications", "rivals"))
        measured = {
            mod.smiles: motifs
            for mod, motifs in measured_motifs(get_chemistry(table["chemistry"])).items()
        }
        return cls(
            mods,
            rivals,
            settings["motifs"],
            settings["threshold"],
            settings["prior"],
            header,
            bool(run["regions"]),
            [motif for mod in (*mods, *rivals) for motif in measured.get(mod.smiles, ())],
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
    def bases(self) -> dict[int, int]:
        """The code of each base that is called, and its number of slots."""
        return {base: n for base, n in enumerate((self.slots >= 0).sum(axis=1).tolist()) if n}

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
            ]
        )

    @cached_property
    def control_dtype(self) -> np.dtype:
        """Of a control's read-site."""
        return np.dtype([("key", "<i8"), ("llr", "<f4", (self.slots.shape[1],))])

    @cached_property
    def weighed_dtype(self) -> np.dtype:
        """Of what the model makes of a read-site; the fields are those of `Weighed`."""
        numbers = [(name, "<f2") for name in ("llr", "log_odds", "correction", "junk")]
        return np.dtype([*numbers, ("is_variant", "?"), ("shares", "<f2", (self.slots.shape[1],))])


def bases_of(evidence: NDArray[Any]) -> NDArray[np.uint16]:
    return evidence["context"] // np.uint16(CONTEXTS)
