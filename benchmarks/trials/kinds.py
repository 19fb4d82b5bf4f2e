"""The kinds of trial, how each is drawn from a seed, and the order in which they run."""

import heapq
import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace
from math import prod
from random import Random

from modcall.chemistry.motifs import IUPAC

from . import cases
from .backgrounds import BACKGROUNDS
from .designs import SEALED_SEEDS, Planted, Real, Trial

_QUESTIONS = {
    "dna": (
        *(("5mC", "CG"), ("5mC", "CG"), ("BrdU", "T"), ("6mA", "A")),
        *(("6mA", "GA:1"), ("8-oxoG", "TG:1"), ("4mC", "CA:0")),
    ),
    "rna": (
        *(("m6A", "DRACH:2"), ("m6A", "AC:0"), ("pseudouridine", "GT:1")),
        *(("pseudouridine", "T"), ("m5C", "CT:0"), ("m7G", "AG:1")),
    ),
}
"""Modifications, and the motifs that they are sought in."""
_MORE_ABSENT = {
    "dna": (("5mC", "GCH:1"), ("5hmC", "CG"), ("8-oxoG", "G"), ("EdU", "T"), ("inosine", "A")),
    "rna": (("m6A", "A"), ("m5C", "C"), ("m2G", "G"), ("m7G", "G"), ("inosine", "A")),
}
_ONE_MOTIF = {
    "dna": (
        ("5mC", "CG:0", ("CG:0", "CHG:0", "CHH:0")),
        ("5mC", "CG:0", ("C",)),
        ("6mA", "GA:1", ("GA:1", "CA:1", "TA:1")),
    ),
    "rna": (("m6A", "DRACH:2", ("A",)), ("pseudouridine", "GT:1", ("GT:1", "CT:1", "AT:1"))),
}
"""A modification, the motif that has it, and the motifs that are asked for."""
_EFFECTS = (0.5, 1, 2, 2, 3, 3, 3)
_PREVALENCES = (0.005, 0.02, 0.1, 0.4, 1)
_SITE_FRACTIONS = ((1, 1), (1, 1), (0.1, 1), (0.25, 0.85), (0.4, 0.4), (0.1, 0.3))
_CONTROLS = ("none", "none", "none", "clean", "clean", "thin", "other-run", "partly-modified")
_SIMULATED_BASES = {"dna": 240_000, "rna": 100_000}
_SMALLEST_GENOME = 600


class Draw(Random):
    """The random choices of one trial."""

    def __init__(self, kind, seed):
        super().__init__(f"{kind}-{seed}")
        self.is_sealed = seed >= SEALED_SEEDS
        self.number = seed % SEALED_SEEDS

    def background(self, fits=lambda background: True, simulated=0.25):
        """A sealed trial falls back on the other real backgrounds only if no sealed one fits."""
        fitting = [one for one in BACKGROUNDS.values() if fits(one)]
        real = [one for one in fitting if not one.is_simulated and not one.is_sealed]
        if self.is_sealed:
            real = [one for one in fitting if one.is_sealed] or real
        made_up = [one for one in fitting if one.is_simulated]
        return self.choice(made_up if made_up and self.random() < simulated else real)

    def question(self, background, questions=_QUESTIONS):
        """Where CpGs are methylated already, their truth is unknown, so they are not asked for."""
        options = questions[background.molecule]
        return self.choice(
            [one for one in options if not (background.has_cpg_methylation and "CG" in one[1])]
        )

    def planted(self, background, mod, motif, depths=(1, 3, 10, 30), **given):
        """A design whose every aspect is drawn, but for those given."""
        is_bundled = mod == "5mC" and motif.startswith("CG")
        drawn = {
            "motifs": (motif,),
            "table": "bundled" if is_bundled else self.choice(("true", "rough", "rough", "wrong")),
            "effect": None if is_bundled else self.choice(_EFFECTS),
            "control": self.choice(_CONTROLS),
            "diverged": self.random() < 0.15,
        } | given
        if background.is_simulated:
            depth = self.choice(depths)
            bases = _SIMULATED_BASES[background.molecule] // (1 + (background.molecule == "dna"))
            size = {"depth": depth, "genome_size": max(bases // depth, _SMALLEST_GENOME)}
        elif drawn["control"] != "none":
            size = {"read_share": 0.5}
        else:
            size = {"read_share": self.choice((0.25, 0.5, 1) if background.depth > 5 else (1,))}
        return Planted(background.name, mod, **size | drawn)

    def with_sites(self, design):
        """Draw a prevalence, among those at which a few sites can be expected to be modified."""
        positions = design.genome_size or BACKGROUNDS[design.background].positions
        pattern = design.motifs[0].partition(":")[0]
        sites = positions * prod(len(IUPAC[letter]) / 4 for letter in pattern)
        share = self.choice([one for one in _PREVALENCES if one * sites >= 2] or [1])
        return replace(design, share=share, site_fraction=self.choice(_SITE_FRACTIONS))


def absent(draw):
    """Nothing is planted."""
    background = draw.background()
    mod, motif = draw.question(background, draw.choice((_QUESTIONS, _MORE_ABSENT)))
    control = draw.choice(("none", "none", "none", "clean", "thin", "other-run"))
    table = {"table": "bundled", "effect": None} if draw.random() < 0.85 else {"table": "true"}
    given = {"pattern": "sites", "share": 0, "control": control, "effect": 2} | table
    return draw.planted(background, mod, motif, (1, 10, 30, 100), **given)


def beside_cpg(draw):
    """CpGs are methylated, natively or by planting, and something else is asked for."""
    is_native = draw.number % 2 == 0
    background = draw.background(
        lambda one: one.molecule == "dna" and one.has_cpg_methylation == is_native
    )
    mod, motif = draw.choice((("5mC", "GCH:1"), ("6mA", "A"), ("BrdU", "T"), ("8-oxoG", "G")))
    share = 0 if is_native else 0.7
    given = {"table": "bundled", "effect": None, "control": "none", "beside_cpg": True}
    return draw.planted(background, mod, motif, pattern="sites", share=share, **given)


def swapped(draw):
    """The sample is unmodified, and its control is wholly or partly modified."""
    background = draw.background(lambda one: one.is_simulated or one.depth > 1)
    pattern, share = draw.choice((("sites", 1), ("sites", 0.2), ("reads", 0.4)))
    given = {"pattern": pattern, "share": share, "control": "swapped"}
    return draw.planted(background, *draw.question(background), (10, 30), **given)


def sites(draw):
    """Some sites are modified, each on a fraction of its reads."""
    background = draw.background()
    design = draw.planted(background, *draw.question(background), pattern="sites", share=1)
    return draw.with_sites(design)


def deep_sites(draw):
    """The same, at a depth of 30 to 500."""
    background = draw.background(lambda one: one.is_simulated or one.depth > 30, simulated=0.7)
    given = {"pattern": "sites", "share": 1}
    design = draw.planted(background, *draw.question(background), (30, 100, 200, 500), **given)
    return draw.with_sites(replace(design, read_share=1.0) if design.control == "none" else design)


def reads(draw):
    """Some reads are modified at every site, and the others at none."""
    background = draw.background()
    share = draw.choice((0.05, 0.25, 0.5, 0.75, 0.95))
    return draw.planted(background, *draw.question(background), pattern="reads", share=share)


def tracts(draw):
    """Tracts of 1.5 kb, in which 40% of the Ts are BrdU, on 3% or 30% of the reads."""
    fitting = ("amplified", "na12878", "wga", "can", "simulated-r9.4", "simulated-r10.4.1")
    background = draw.background(lambda one: one.name in fitting, simulated=0.4)
    has_many_reads = background.is_simulated or background.name == "amplified"
    given = {"pattern": "tracts", "share": 0.4, "tract_reads": 0.03 if has_many_reads else 0.3}
    given |= {"effect": draw.choice((2, 3, 3)), "control": "none", "read_share": 1.0}
    if background.is_simulated:
        given |= {"depth": 3, "genome_size": 100_000, "length": 5000}
    return draw.planted(background, "BrdU", "T", **given)


def one_motif(draw):
    """One motif is modified, and several are asked for."""
    background = draw.background()
    mod, motif, asked = draw.question(background, _ONE_MOTIF)
    given = {"motifs": asked, "planted_motif": motif, "share": draw.choice((0.7, 1))}
    return draw.planted(background, mod, motif, pattern="sites", **given)


def one_contig(draw):
    """One contig of several is modified."""
    background = draw.background(lambda one: one.has_contigs, simulated=0.4)
    given = {"on_one_contig": True, "contigs": 5 if background.is_simulated else 1, "share": 1}
    return draw.planted(background, *draw.question(background), (3, 10), pattern="sites", **given)


def rna_sites(draw):
    """RNA without a control: 3 SD at a fifth of about 100 deep sites, 25 to 85% modified."""
    background = draw.background(lambda one: one.depth > 30 or one.name == "simulated-rna002")
    mod, motif = draw.choice([one for one in _QUESTIONS["rna"] if len(one[1]) == len("AC:0")])
    size = {"depth": 75, "genome_size": 1600} if background.is_simulated else {}
    table = draw.choice(("rough", "wrong"))
    return Planted(background.name, mod, (motif,), table, 3, "sites", 0.2, (0.25, 0.85), **size)


def real_mixture(draw):
    """Real modified and unmodified reads, mixed at 25, 50 or 75%."""
    curlcakes = Real("curlcake", "curlcake-m6a", "m6A", ("A",), "A")
    dna = Real(*(("can", "mod") if draw.is_sealed else ("pcr", "sssi")), "5mC", ("CG",), "CG")
    options = (replace(curlcakes, control=("curlcake",)), 72), (curlcakes, 72), (dna, 12)
    (design, size), quarters = options[draw.number % 3], 1 + draw.number // 3 % 3
    return replace(design, counts=(size - size * quarters // 4, size * quarters // 4))


def _large(draw, motif, **structure):
    """50 Mb of simulated reads."""
    size = {"depth": 50, "genome_size": 500_000, "length": 5000, "compare_with_true": True}
    table = draw.choice(("rough", "wrong"))
    return Planted("simulated-r9.4", "BrdU", (motif,), table, 2, **structure, **size)


def rare_sites(draw):
    """2 SD at 1% of the sites, in 50 Mb."""
    return _large(draw, "TC:0", pattern="sites", share=0.01)


def rare_tracts(draw):
    """2 SD in tracts on 3% of the reads, in 50 Mb."""
    return _large(draw, "T", pattern="tracts", share=0.4, tract_reads=0.03)


def randomer(draw):
    """A table is learned from 20,000 reads of a randomer library, and calls genomic reads."""
    size = {"depth": 2, "genome_size": 50_000, "randomer_reads": 20_000, "compare_with_true": True}
    table = draw.choice(("rough", "wrong"))
    return Planted("simulated-r9.4", "BrdU", ("T",), table, 3, "independent", 0.2, **size)


@dataclass(frozen=True)
class Kind:
    draw: Callable
    trials: int
    """How many the whole set has, in each of its two parts. With 0, the kind runs only by name."""
    summary: str


def _drawn(draw, trials):
    return Kind(draw, trials, draw.__doc__)


def _fixed(summary, open_cases, sealed_cases):
    """The cases take turns, so that higher seeds repeat them with another `--seed` of `call`."""

    def draw(draw):
        own = sealed_cases if draw.is_sealed else open_cases
        return own[draw.number % len(own)]

    return Kind(draw, max(len(open_cases), len(sealed_cases)), summary)


KINDS = {
    "absent": _drawn(absent, 110),
    "beside-cpg": _drawn(beside_cpg, 30),
    "swapped": _drawn(swapped, 24),
    "sites": _drawn(sites, 110),
    "deep-sites": _drawn(deep_sites, 45),
    "reads": _drawn(reads, 30),
    "tracts": _drawn(tracts, 20),
    "one-motif": _drawn(one_motif, 20),
    "one-contig": _drawn(one_contig, 20),
    "rna-sites": _drawn(rna_sites, 16),
    "real-mixture": _drawn(real_mixture, 9),
    "real-absent": _fixed(
        "Real reads that lack what is asked for; some have variants or a modified control.",
        *(cases.REAL_ABSENT, cases.SEALED_REAL_ABSENT),
    ),
    "real-modified": _fixed(
        "Real reads whose modified sites are known.",
        *(cases.REAL_MODIFIED, cases.SEALED_REAL_MODIFIED),
    ),
    "hard": _fixed("Simulated designs that a release has got wrong.", cases.HARD, cases.HARD),
    "rare-sites": _drawn(rare_sites, 0),
    "rare-tracts": _drawn(rare_tracts, 0),
    "randomer": _drawn(randomer, 0),
}
_MOST_DRAWS = 100_000
"""Bounds the search for trials of a background that the chosen kinds never use."""


def draw_trial(kind, seed):
    return Trial(kind, seed, KINDS[kind].draw(Draw(kind, seed)))


def choose_trials(kinds=(), *, backgrounds=(), count=None, first_seed=0):
    """Trials with the kinds interleaved in proportion, so that any prefix is a balanced sample.

    Without `count`, each kind has as many as in the whole set, or one.
    """

    def places(kind):
        size = KINDS[kind].trials or 1
        for number in range(_MOST_DRAWS if count else size):
            yield number / size, kind, first_seed + number

    order = heapq.merge(*map(places, kinds or [name for name in KINDS if KINDS[name].trials]))
    drawn = (draw_trial(kind, seed) for _, kind, seed in itertools.islice(order, _MOST_DRAWS))
    wanted = (one for one in drawn if not backgrounds or one.design.background in backgrounds)
    return list(itertools.islice(wanted, count))
