"""What one trial is: the sample, its control and its reference, and what `call` is asked."""

from dataclasses import MISSING, dataclass, fields

SEALED_SEEDS = 1_000_000
"""Trials with this seed or a higher one are sealed: they judge finished work, and guide none."""


@dataclass(frozen=True)
class Planted:
    """A modification planted in a real or simulated background."""

    background: str
    mod: str
    motifs: tuple[str, ...]
    """What `call` is asked for."""
    table: str
    """What `call` starts from. `true`: the planted table, as --model. In the other cases it is
    given no table, and its default one is what was planted (`bundled`), resembles it (`rough`), or
    has nothing to do with it (`wrong`)."""
    effect: float | None
    """The separation in SDs; None leaves the table as it is."""
    pattern: str
    share: float
    """With `pattern`, `site_fraction` and `tract_reads`: as for `modcall simulate`."""
    site_fraction: tuple[float, float] = (1.0, 1.0)
    tract_reads: float = 1.0
    planted_motif: str | None = None
    """Where the modification is, if that is only a part of what is asked for."""
    on_one_contig: bool = False
    """Plant on one contig, or on a fifth of them if there are many."""
    beside_cpg: bool = False
    """Plant 5mC at CpGs, and none of the modification that is asked for."""
    control: str = "none"
    """Or `clean`, `thin`, `other-run`, `partly-modified`; `swapped` exchanges it and the sample."""
    diverged: bool = False
    """1% of the bases of the reference that `call` is given are wrong."""
    read_share: float = 1.0
    """Of a real background's reads. The control is drawn from the others."""
    depth: int | None = None
    """With `genome_size`, `contigs` and `length`: of a simulated background, for each strand."""
    genome_size: int | None = None
    contigs: int = 1
    length: int = 2000
    compare_with_true: bool = False
    """Call a second time with the planted table, to see what learning lost."""
    randomer_reads: int = 0
    """First learn the table from this many reads of an oligo that has the base within NNNXNNN."""


@dataclass(frozen=True)
class Real:
    """Real reads as they are, perhaps mixed."""

    plain: str | None
    """With `modified`: the runs whose reads lack and have the modification."""
    modified: str | None
    mod: str
    motifs: tuple[str, ...]
    truth: str | None = None
    """Where the modified reads have it: a motif, or a BED file in the run's folder."""
    label: str | None = None
    """What that BED file calls it."""
    by_site: bool = False
    """The truth says which sites are modified, but not on which reads."""
    counts: tuple[int, int] | None = None
    """How many plain and modified reads are drawn; by default all."""
    control: tuple[str, ...] = ()
    """Runs whose reads form the control, less those that are in the sample."""
    control_counts: tuple[int, ...] | None = None
    edited: str | None = None
    """A folder of MODCALL_DATA with the reads' alignments to an edited reference."""

    @property
    def background(self):
        return self.plain or self.modified


@dataclass(frozen=True)
class Trial:
    kind: str
    seed: int
    design: Planted | Real

    @property
    def name(self):
        return f"{self.kind}-{self.seed}"

    def describe(self):
        """The fields of the design that differ from their defaults."""
        words = []
        for field in fields(self.design):
            value = getattr(self.design, field.name)
            if value is not None and (field.default is MISSING or value != field.default):
                text = ",".join(map(str, value)) if isinstance(value, tuple) else value
                words.append(field.name if value is True else f"{field.name}={text}")
        return " ".join(words)
