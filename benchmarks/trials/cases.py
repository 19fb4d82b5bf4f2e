"""Fixed trials: real sets with truth, and simulated designs that a release has got wrong."""

from .designs import Planted, Real

_PLANT_CONTEXTS = ("CG:0", "CHG:0", "CHH:0")
_NEGATIVE_CONTROLS = (("5mC", "GCH:1"), ("6mA", "A"), ("BrdU", "T"), ("8-oxoG", "G"))
"""What NOMe-seq, Fiber-seq, labelling and damage studies ask of ordinary human DNA."""


def _absent(run, mod, motif, **more):
    return Real(run, None, mod, (motif,), **more)


def _known_sites(run, mod, motif, label, **more):
    bed = {"trna": "wt"}.get(run, "native") + ".truth.bed"
    return Real(None, run, mod, (motif,), bed, label, by_site=True, **more)


REAL_ABSENT = (
    *(_absent("hg002-a", mod, motif) for mod, motif in _NEGATIVE_CONTROLS),
    _absent("curlcake", "m6A", "A", control=("curlcake-m6a",)),
    _absent("trna-trub", "pseudouridine", "GTTCGA:2", control=("trna",)),
    _absent("pcr", "5mC", "CG", control=("sssi",)),
    _absent("amplified", "5mC", "CG", edited="faults/strain"),
    _absent("amplified", "5mC", "CG", edited="faults/draft"),
    _absent("amplified", "5mC", "CG", edited="faults/variant_beside"),
    _absent("amplified", "5mC", "CG", edited="faults/variant_lost"),
    _absent("mod", "4mC", "CG"),
    _absent("mod", "5hmC", "CG"),
    _absent("sssi", "5hmC", "CG"),
    _absent("23s-ivt", "pseudouridine", "T"),
    _absent("rice", "m6A", "DRACH:2"),
)
SEALED_REAL_ABSENT = (
    *(_absent("hg002", mod, motif) for mod, motif in _NEGATIVE_CONTROLS),
    _absent("can", "5mC", "CG", control=("mod",)),
    _absent("can", "5mC", "CG", counts=(7, 0), control=("can", "mod"), control_counts=(7, 4)),
    _absent("can", "5mC", "CG", edited="faults/variant_lost_r10"),
    _absent("na12878", "5hmC", "CG"),
    _absent("na12878", "5mC", "CHH:0"),
    _absent("na12878", "8-oxoG", "CG:1"),
    _absent("eligos", "m7G", "G"),
)

SSSI = (Real(None, "sssi", "5mC", ("CG",), "CG"), Real(None, "mod", "5mC", ("CG",), "CG"))
DCM = Real(None, "ecoli", "5mC", ("C",), "native.dam_dcm.bed", "m")
PSEUDOURIDINES = _known_sites("23s", "pseudouridine", "T", "Y", control=("23s-ivt",))
ACTB = _known_sites("actb", "m6A", "DRACH:2", "a")
REAL_MODIFIED = (
    *SSSI,
    DCM,
    PSEUDOURIDINES,
    Real(None, "mod", "5mC", _PLANT_CONTEXTS, "CG"),
    Real(None, "mod", "5mC", ("C",), "CG"),
    Real(None, "ecoli", "6mA", ("A",), "native.dam_dcm.bed", "a"),
    Real(None, "curlcake-m6a", "m6A", ("A",), "A"),
    _known_sites("23s", "pseudouridine", "T", "Y"),
    _known_sites("trna", "pseudouridine", "GTTCGA:2", "pseudouridine", control=("trna-trub",)),
)
SEALED_REAL_MODIFIED = (ACTB, *REAL_MODIFIED)

_FEW_SITES = {
    "pattern": "sites",
    "share": 0.01,
    "depth": 100,
    "genome_size": 10_000,
    "length": 4000,
}
_TRACTS = {"pattern": "tracts", "share": 0.4, "tract_reads": 0.03, "length": 5000}
_TRACTS |= {"depth": 8, "genome_size": 100_000}
HARD = (
    # One contig of five is methylated.
    Planted(
        *("simulated-r10.4.1", "5mC", ("GGCC:2",), "bundled", None, "sites", 1),
        **{"on_one_contig": True, "contigs": 5, "depth": 4, "genome_size": 75_000},
    ),
    # A few sites are fully modified, in many reads.
    Planted("simulated-r9.4", "5mC", ("CG",), "bundled", None, **_FEW_SITES),
    Planted("simulated-r10.4.1", "5mC", ("CG",), "bundled", None, **_FEW_SITES),
    # Sites are partly modified, and there is a control.
    Planted(
        *("simulated-rna004", "m6A", ("DRACH:2",), "rough", 2, "sites", 0.2, (0.4, 0.4)),
        **{"control": "clean", "depth": 60, "genome_size": 12_000},
    ),
    # A few reads have tracts, with the usual shifts, and with larger ones that are known.
    Planted("simulated-r9.4", "BrdU", ("T",), "bundled", None, **_TRACTS),
    Planted("simulated-r9.4", "BrdU", ("T",), "true", 4, **_TRACTS),
)
