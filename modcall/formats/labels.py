"""Telling which of the called modifications a truth label means."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import get_args

from modcall.chemistry.modifications import MODIFICATIONS, SAM_CODES, Modification, get_modification
from modcall.chemistry.pores import Molecule
from modcall.errors import UsageError
from modcall.formats import UNNAMED

log = logging.getLogger(__name__)

PLAIN = "canonical"
"""The meaning of a label that says that a base is unmodified."""
USUAL_CODES = {
    **{"Z": "m", "Y": "a"},
    **{known.chebi: known.letter for known in SAM_CODES if known.letter},
    **dict.fromkeys("ACGTUN", UNNAMED),
}
"""The usual code for what other tools write: old codes, ChEBI numbers, and a base for "any"."""

_BISULFITE_MOD = "5mC"
_BASES = {*"ACGTU"}
# Not "a", the code of 6mA. "c" and "g" mean 5caC and 5hmU where those are called.
_OTHER_PLAIN_LABELS = {*"cgtu", "canonical", "unmodified"}
_SYMBOLS = {"y": "pseudouridine", "ψ": "pseudouridine"}
_CODE_OF_SPELLING = {
    spelling: known.letter or known.chebi
    for known in SAM_CODES
    for spelling in (known.name.lower(), known.chebi)
}


def identity(spelling: str) -> str:
    """One text for a modification, whether it is given by name, SAM letter or ChEBI number."""
    known = _built_in(spelling)
    return known.bed_code if known else _CODE_OF_SPELLING.get(spelling.lower(), spelling.lower())


def _built_in(spelling: str) -> Modification | None:
    text = _SYMBOLS.get(spelling.lower(), spelling.lower()).partition("=")[0]
    for molecule in get_args(Molecule):
        with suppress(UsageError):
            return get_modification(text, molecule)
    code = _CODE_OF_SPELLING.get(text, text)
    return next((known for known in MODIFICATIONS if known.bed_code == code), None)


def parents_of(mods: Sequence[str]) -> set[str]:
    """The bases that the built-in modifications among these stand in for."""
    return {known.parent for known in map(_built_in, mods) if known}


def interpret(
    labels: Sequence[str], called: Sequence[str], codes: Mapping[str, str] | None = None
) -> dict[str, str | None]:
    """Map each label to a called modification, to `PLAIN`, or to None if it is neither.

    `codes` has the code of each called modification that is not built in.
    """
    by_identity = {code: mod for mod, code in (codes or {}).items() if mod in called}
    by_identity |= {identity(mod): mod for mod in called}
    unnamed = called[0] if len(called) == 1 else by_identity.get(identity(_BISULFITE_MOD))
    meanings: dict[str, str | None] = {}
    for label in labels:
        if label not in _BASES and identity(label) in by_identity:
            meanings[label] = by_identity[identity(label)]
        elif label in _BASES or label.lower() in _OTHER_PLAIN_LABELS:
            meanings[label] = PLAIN
        else:
            meanings[label] = unnamed if label == UNNAMED else None
    mod_labels = [label for label, meaning in meanings.items() if meaning != PLAIN]
    if len(called) == len(set(map(identity, mod_labels))) == 1 and not _is_known(called[0]):
        if called[0] != UNNAMED and meanings[mod_labels[0]] is None:
            log.info("Taking the truth's %r to mean the calls' %r", mod_labels[0], called[0])
        meanings |= dict.fromkeys(mod_labels, called[0])
    return meanings


def _is_known(spelling: str) -> bool:
    return bool(_built_in(spelling)) or identity(spelling) in _CODE_OF_SPELLING.values()
