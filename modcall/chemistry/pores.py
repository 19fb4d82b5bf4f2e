"""The supported pore chemistries, and the metadata by which unsupported ones are recognised."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from modcall.errors import UsageError

Molecule = Literal["dna", "rna"]


@dataclass(frozen=True)
class Chemistry:
    """A pore and the kit that drives it. Positions in a k-mer count 5' to 3' from 0."""

    name: str
    description: str
    molecule: Molecule
    k: int
    centre: int
    """The position whose base matters most to the current."""
    windows: tuple[int, ...]
    """The widths of the consecutive parts into which a k-mer is divided; they sum to k. A modified
    k-mer's shift is the sum of a shift for each part, which keeps tables of 9-mers small."""
    sample_rate: float
    bases_per_second: float
    level_mean: float
    """The mean level of all k-mers, in pA. With `level_sd`, it turns normalised levels into pA."""
    level_sd: float
    flow_cells: tuple[str, ...]
    """The product codes of its flow cells, the commonest first."""
    kits: tuple[str, ...]
    """The product codes of its sequencing kits, the commonest first."""
    clues: tuple[str, ...] = ()
    """Other words in run metadata, such as a basecalling model's name, that mean this chemistry."""
    aliases: tuple[str, ...] = ()


CHEMISTRIES = {
    chemistry.name: chemistry
    for chemistry in (
        Chemistry(
            name="r9",
            description="R9 DNA, 250 bases/s",
            molecule="dna",
            k=6,
            centre=2,
            windows=(6,),
            sample_rate=4000,
            bases_per_second=250,
            level_mean=87.215,
            level_sd=12.908,
            flow_cells=("FLO-MIN104", "FLO-MIN105"),
            kits=("SQK-NSK007", "SQK-RAD001"),
        ),
        Chemistry(
            name="r9.4",
            description="R9.4 and R9.4.1 DNA, 450 bases/s",
            molecule="dna",
            k=6,
            centre=2,
            windows=(6,),
            sample_rate=4000,
            bases_per_second=450,
            level_mean=90.208,
            level_sd=12.869,
            flow_cells=("FLO-MIN106", "FLO-MINSP6", "FLO-FLG001", "FLO-PRO001", "FLO-PRO002"),
            kits=("SQK-LSK109", "SQK-LSK108", "SQK-LSK110", "SQK-RAD004", "SQK-RBK004"),
            clues=("DNA_R9.4",),
            aliases=("r9.4.1",),
        ),
        Chemistry(
            name="r10.4.1",
            description="R10.4.1 DNA, 400 bases/s at 4 or 5 kHz",
            molecule="dna",
            k=9,
            centre=6,
            windows=(4, 5),
            sample_rate=5000,
            bases_per_second=400,
            level_mean=92.562,
            level_sd=23.111,
            flow_cells=("FLO-MIN114", "FLO-FLG114", "FLO-PRO114"),
            kits=("SQK-LSK114", "SQK-RAD114", "SQK-ULK114", "SQK-NBD114", "SQK-RBK114"),
            clues=("DNA_R10.4.1",),
        ),
        Chemistry(
            name="rna002",
            description="R9.4.1 direct RNA, 70 bases/s",
            molecule="rna",
            k=5,
            centre=1,
            windows=(5,),
            sample_rate=3012,
            bases_per_second=70,
            level_mean=94.524,
            level_sd=15.939,
            flow_cells=("FLO-MIN106", "FLO-MIN107", "FLO-FLG001", "FLO-PRO001", "FLO-PRO002"),
            kits=("SQK-RNA002", "SQK-RNA001"),
            clues=("RNA_R9.4", "RNA002", "RNA001"),
        ),
        Chemistry(
            name="rna004",
            description="RNA004 direct RNA, 130 bases/s",
            molecule="rna",
            k=9,
            centre=3,
            windows=(6, 3),
            sample_rate=4000,
            bases_per_second=130,
            level_mean=83.6,
            level_sd=15.5,
            flow_cells=("FLO-MIN004RA", "FLO-PRO004RA"),
            kits=("SQK-RNA004", "SQK-DRB004"),
            clues=("RNA004", "DRB004"),
        ),
    )
}
"""The chemistries by name. For DNA and for RNA, the oldest comes first."""

DEFAULT_CHEMISTRY = "r9.4"

UNSUPPORTED_DNA_PORES = {
    "R7.3": ("FLO-MAP", "SQK-MAP"),
    "R9.5": ("FLO-MIN107",),
    "R10.0": ("FLO-MIN110", "FLO-PRO110"),
    "R10.3": ("FLO-MIN111", "FLO-FLG111", "FLO-PRO111", "DNA_R10.3"),
    "R10.4": ("FLO-MIN112", "FLO-PRO112", "DNA_R10.4_"),
}
"""Pores for which modcall has no table, each with the words that identify it in run metadata."""


class SlowMode(NamedTuple):
    """A slower setting of a supported pore. Its currents differ, and it has no table."""

    bases_per_second: int
    sample_rate: float
    pattern: str
    """A regular expression for this mode in run metadata that is in upper case and has - for _."""


SLOW_MODES = {
    "r10.4.1": SlowMode(260, 4000, r"260BPS|(:|SPEED=|114[-.\w]*-)260\b|SQK-APK114"),
}
"""By chemistry. As in dorado's table of kits, SQK-APK114 and every kit whose name ends in -260 run
at 260 bases/s."""


def get_chemistry(name: str | None) -> Chemistry:
    """The chemistry with this name or alias, or the default one if no name is given."""
    name = name or DEFAULT_CHEMISTRY
    for chemistry in CHEMISTRIES.values():
        if name.lower() in (chemistry.name, *chemistry.aliases):
            return chemistry
    raise UsageError(f"unknown chemistry {name!r}; choose from {', '.join(CHEMISTRIES)}")
