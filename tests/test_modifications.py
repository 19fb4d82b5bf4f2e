import random
import subprocess
import sys
from dataclasses import replace

import pytest
from rdkit import Chem
from rdkit.Chem.rdMolDescriptors import CalcMolFormula

from modcall.chemistry.modifications import (
    CANONICAL_SMILES,
    MODIFICATIONS,
    get_modification,
    get_modifications,
)
from modcall.chemistry.structure import parse_nucleotide
from modcall.errors import UsageError

FIVE_MC = "OP(=O)(O)OCC1OC(N2C(=O)N=C(N)C(C)=C2)CC1"
IODO = "OP(=O)(O)OCC1OC(N2C(=O)NC(=O)C(I)=C2)CC1"
CUSTOM = [
    ("dna", "T", IODO),
    ("dna", "T", "OCC1OC(N2C(=O)NC(=O)C=C2)CC1O"),
    ("dna", "T", "OCC1OC(n2cc(CN=[N+]=[N-])c(=O)[nH]c2=O)CC1O"),
    ("dna", "G", "OCC1OC(n2cnc3c(=S)[nH]c(N)nc23)CC1O"),
    ("dna", "G", "OCC1OC(n2cnc3c(OC)nc(N)nc23)CC1O"),
    ("dna", "A", "OCC1OC(n2cnc3c(N)nc(N)nc23)CC1O"),
    ("dna", "A", "OP(=S)(O)OCC1OC(N3C=NC2=C(N)N=CN=C23)CC1"),
    ("dna", "C", "OCC1OC(n2cc(COC3OC(CO)C(O)C(O)C3O)c(N)nc2=O)CC1O"),
    ("rna", "T", "OCC1OC(N2CCC(=O)NC2=O)C(O)C1O"),
    ("rna", "T", "OCC1OC(c2cn(C)c(=O)[nH]c2=O)C(O)C1O"),
    ("rna", "T", "OCC1OC(n2ccc(=S)[nH]c2=O)C(O)C1O"),
    ("rna", "T", "Cc1cn(C2OC3(CO)COC2C3O)c(=O)[nH]c1=O"),
    ("rna", "A", "COC1C(O)C(CO)OC1n1cnc2c(N)ncnc12"),
    ("rna", "C", "OCC1OC(n2ccc(NC(C)=O)nc2=O)C(O)C1O"),
    ("rna", "C", "OCC1OC(n2ccc(N)nc2=O)C(F)C1O"),
]
CODES = {CUSTOM[1][2]: "16450", CUSTOM[12][2]: "69426", CUSTOM[13][2]: "70989"}
PX = "OCC1OC(n2cc(C#CC)cc2[N+](=O)[O-])CC1O"


def spellings(smiles):
    return Chem.MolToRandomSmilesVect(Chem.MolFromSmiles(smiles), 3, randomSeed=1)


@pytest.mark.parametrize("known", MODIFICATIONS, ids=lambda known: known.name)
def test_a_built_in_is_recognised_in_any_atom_order(known):
    nucleotide = parse_nucleotide(known.smiles)
    assert (nucleotide.parent, nucleotide.molecule) == (known.parent, known.molecule)
    for smiles in spellings(known.smiles):
        found = get_modification(f"mine={smiles}", known.molecule)
        assert (found.name, found.smiles, found.code) == ("mine", known.smiles, known.code)


@pytest.mark.parametrize(
    "smiles",
    [
        "CC1=CN(C(=O)N=C1N)[C@H]2C[C@@H]([C@H](O2)CO)O",
        "CC1=CN(C(=O)NC1=N)C2CC(C(O2)COP(=O)(O)O)O",
        "Cc1cn(C2CC(O)C(COP(=O)([O-])OP(=O)([O-])OP(=O)([O-])[O-])O2)c(=O)nc1N.[Na+].[Na+]",
        "Cc1cn(C2CC(OP(=O)(O)O)C(CO)O2)c(=O)[nH+]c1N",
        "[2H]C([2H])([2H])c1cn(C2CC(O)C(CO)O2)c(=O)nc1N",
    ],
    ids=["nucleoside", "imino", "triphosphate salt", "protonated 3' phosphate", "deuterated"],
)
def test_other_forms_of_5mc_are_5mc(smiles):
    assert get_modification(f"5mC={smiles}", "dna") == get_modification("5mC", "dna")


@pytest.mark.parametrize(
    "smiles",
    [
        "CN1C=[N+](C2=C1C(=O)NC(=N2)N)C3C(C(C(O3)CO)O)O",
        "C[N+]1=CN(C2=C1C(=NC(=N2)N)[O-])C3C(C(C(O3)CO)O)O",
    ],
)
def test_the_charge_of_m7g_may_be_drawn_anywhere(smiles):
    assert get_modification(f"cap={smiles}", "rna").code == "20794"


@pytest.mark.parametrize(("molecule", "parent", "smiles"), CUSTOM)
def test_a_new_structure_has_one_spelling_that_chains(molecule, parent, smiles):
    (found,) = {get_modification(f"new={spelt}", molecule) for spelt in spellings(smiles)}
    assert (found.parent, found.code) == (parent, CODES.get(smiles))
    assert get_modification(f"new={found.smiles}", molecule) == found
    dimer = Chem.MolFromSmiles(found.smiles + CANONICAL_SMILES[molecule][0] + "O")
    assert dimer.HasSubstructMatch(Chem.MolFromSmarts("P-O-[CH1;R]-[C;R]-[CH2]-O-P"))


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ("5xC", "unknown modification"),
        ("m7G", "built in for RNA"),
        ("x=", "not valid SMILES"),
        ("x=C1CC", "not valid SMILES"),
        (f"x={IODO} and more", "not valid SMILES"),
        ("x=Cc1c[nH]c(=O)nc1N", "no ribose or deoxyribose"),
        (f"x={IODO}{IODO}O", "several nucleotides"),
        ("x=OCC1OC(n2ccnc2)CC1O", "neither a purine nor a pyrimidine"),
        (f"x={PX}", "as in x:T=SMILES"),
        (f"x:N={PX}", "must be A, C, G, T or U"),
        (f"x:T={FIVE_MC}", "leave out :T"),
        ("x=Cc1cn(C2CC(N=[N+]=[N-])C(CO)O2)c(=O)[nH]c1=O", "cannot join a strand"),
        ("x=OCC1OC(n2cc(*)c(N)nc2=O)CC1O", "its elements must be"),
        ("x=OCC1OC(n2cc(C~C)c(N)nc2=O)CC1O", "wildcard bond"),
        (f"x={CANONICAL_SMILES['dna'][1]}", "unmodified"),
        (f"x={CANONICAL_SMILES['rna'][3]}", "ribose"),
        (f"x={IODO.replace('I', 'C' * 100)}", "more than 100 atoms"),
        (f"x={'C' * 3000}", "longer than"),
        (f"5mC={IODO}", "another structure"),
        (f"../x={IODO}", "cannot name"),
        (f"T={IODO}", "cannot name"),
        (IODO, "NAME=SMILES"),
    ],
    ids=lambda value: value[:24],
)
def test_a_bad_request_names_its_cause(spec, cause):
    with pytest.raises(UsageError, match=cause):
        get_modification(spec, "dna")


@pytest.mark.parametrize(
    ("name", "molecule", "parent", "code", "formula"),
    [
        ("ac4C", "rna", "C", "70989", "C11H15N3O6"),
        ("m1A", "rna", "A", "16020", "C11H15N5O4"),
        ("m1psi", "rna", "T", None, "C10H14N2O6"),
        ("5moU", "rna", "T", None, "C10H14N2O7"),
        ("4sU", "rna", "T", None, "C9H12N2O5S"),
        ("Am", "rna", "A", "69426", "C11H15N5O4"),
        ("Cm", "rna", "C", "19228", "C10H15N3O5"),
        ("Gm", "rna", "G", "19229", "C11H15N5O5"),
        ("Um", "rna", "T", "19227", "C10H14N2O6"),
        ("5hmU", "dna", "T", "g", "C10H14N2O6"),
        ("dU", "dna", "T", "16450", "C9H12N2O5"),
        ("IdU", "dna", "T", None, "C9H11IN2O5"),
        ("CldU", "dna", "T", None, "C9H11ClN2O5"),
    ],
)
def test_built_ins_have_their_codes_and_formulas(name, molecule, parent, code, formula):
    found = get_modification(name, molecule)
    nucleoside = Chem.MolFromSmiles(found.smiles.removeprefix("OP(=O)(O)") + "O")
    assert (found.parent, found.code, CalcMolFormula(nucleoside)) == (parent, code, formula)
    assert found.smiles == parse_nucleotide(found.smiles).smiles
    assert replace(found, code=None) == found


@pytest.mark.parametrize("smiles", [PX, "OCC1OC(n2cnc3c(-c4cccs4)ccnc32)CC1O"], ids=["Px", "Ds"])
def test_an_unnatural_base_stands_for_the_base_that_the_user_names(smiles):
    (found,) = {get_modification(f"X:g={spelt}", "dna") for spelt in spellings(smiles)}
    assert (found.name, found.parent, found.code) == ("X", "G", None)
    assert len({parse_nucleotide(spelt) for spelt in spellings(smiles)}) == 1


def test_a_mistyped_structure_is_read_or_refused():
    rng = random.Random(0)
    read = 0
    for _ in range(400):
        molecule, _, smiles = rng.choice(CUSTOM)
        at = rng.randrange(len(smiles))
        typo = smiles[:at] + rng.choice([*"CNOSPcn=#()12.", "", "[O-]", "[N+]"]) + smiles[at + 1 :]
        try:
            read += get_modification(f"x={typo}", molecule).parent in "ACGT"
        except UsageError as error:
            assert " x " in str(error)
    assert read > 10


def test_names_ignore_case_and_follow_the_molecule():
    assert get_modification("BRDU", "dna").name == "BrdU"
    assert get_modification("6mA", "rna").name == "m6A"
    assert [mod.name for mod in get_modifications(None, "rna")] == ["m5C"]


def test_one_table_holds_distinct_modifications():
    assert len(get_modifications(["5mC", "5hmC", "m5c"], "dna")) == 2
    assert get_modifications("5hmC", "dna") == get_modifications(["5hmC"], "dna")
    with pytest.raises(UsageError, match="same structure"):
        get_modifications(["5mC", f"mine={FIVE_MC}"], "dna")
    with pytest.raises(UsageError, match="both named"):
        get_modifications([f"x={IODO}", f"x={FIVE_MC}"], "dna")
    with pytest.raises(UsageError, match="at most 6"):
        get_modifications([mod.name for mod in MODIFICATIONS[:7]], "dna")


def test_list_shows_what_is_measured_without_rdkit():
    script = (
        "import sys, modcall.cli; modcall.cli.main(['list']); assert 'rdkit' not in sys.modules"
    )
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    lines = {line.split()[0]: line for line in run.stdout.splitlines() if line}
    assert {mod.name for mod in MODIFICATIONS} | {"r9.4", "rna004"} <= set(lines)
    assert "measured (2,209)" in lines["5mC"]
    assert "measured" not in lines["5hmC"]
