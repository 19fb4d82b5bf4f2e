"""SAM codes, in what modcall writes and in the truth that it reads."""

import re
from dataclasses import replace

import pytest

from modcall.chemistry.modifications import MODIFICATIONS, SAM_CODES, get_modification
from modcall.formats.labels import interpret

SUGARS = {"dna": "OCC1OC({})CC1O", "rna": "OCC1OC({})C(O)C1O"}


def uracil_with(group, name="mine", molecule="dna"):
    base = f"N2C(=O)NC(=O)C({group})=C2"
    return get_modification(f"{name}={SUGARS[molecule].format(base)}", molecule)


@pytest.mark.parametrize("molecule", SUGARS)
@pytest.mark.parametrize(("group", "code"), [("CO", "g"), ("C=O", "e"), ("C(=O)O", "b")])
def test_a_structure_gets_its_sam_letter(group, code, molecule):
    modification = uracil_with(group, molecule=molecule)
    assert modification.code == modification.bed_code == code
    stored_without_code = replace(modification, code=None)
    assert stored_without_code.code == code


@pytest.mark.parametrize("known", SAM_CODES, ids=lambda known: known.name)
def test_every_listed_base_is_recognised(known):
    for molecule in ["dna"] if known.name == "dU" else SUGARS:
        modification = get_modification(f"mine={SUGARS[molecule].format(known.base)}", molecule)
        assert modification.code == (known.letter or known.chebi)


def test_bed_codes_are_what_modkit_parses_and_tell_structures_apart():
    own = [uracil_with(group) for group in ("CCC", "C=C", "F", "CC")]
    dna = [known for known in MODIFICATIONS if known.molecule == "dna"]
    codes = [modification.bed_code for modification in (*own, *dna)]
    assert len(set(codes)) == len(codes)
    assert all(re.fullmatch("[a-z]", code) or 0 < int(code) < 2**31 for code in codes)
    assert uracil_with("CCC", "propyl").bed_code == codes[0]


@pytest.mark.parametrize(
    ("label", "called"),
    [("76792", "5hmC"), ("27551", "5mC"), ("m", "27551"), ("28871", "m6A"), ("16964", "5hmU")],
)
def test_a_chebi_number_equals_its_letter(label, called):
    assert interpret([label, "f"], [called, "BrdU"]) == {label: called, "f": None}


def test_5hmu_is_not_taken_for_the_truths_only_other_label():
    assert interpret(["e", "T"], ["5hmU"])["e"] is None
