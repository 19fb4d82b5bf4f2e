"""The settings of a simulation, and the checks on them."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

from modcall.errors import UsageError

Pattern = Literal["independent", "reads", "sites", "tracts"]
SignalFormat = Literal["fast5", "single-fast5", "pod5"]

DEFAULT_COUNT = 100
MIN_LENGTH = 100
MAX_LENGTH = 1_000_000
MAX_GENOME = 20_000_000

_ONLY_WITH_ONTO = ("bam", "fastq", "regions", "read_list", "min_mapq")
_ONLY_WITHOUT_ONTO = ("length", "genome_size", "error_rate", "sample_rate", "moves", "table_error")
_PATTERN_NEEDED = {"site_fraction": "sites", "site_seed": "sites", "tract_reads": "tracts"}


@dataclass(frozen=True, kw_only=True)
class Settings:
    """What to simulate. The fields are named after the options of `modcall simulate`."""

    onto: Path | Sequence[Path] = ()
    """Real unmodified reads to plant the modifications in. Without them, all signal is made up."""
    bam: Path | Sequence[Path] = ()
    fastq: Path | Sequence[Path] = ()
    regions: Sequence[str] = ()
    read_list: Path | None = None
    min_mapq: int | None = None
    count: int | None = None
    """The number of reads: by default 100, or with `onto` all of them."""
    length: int = 2000
    """The mean length of the reads, in bases."""
    genome_size: int = 20_000
    reference: Path | None = None
    """Sequences to read in place of a random genome; with `onto`, the reads' reference."""
    motifs: Sequence[str] = ()
    sites: Path | Sequence[Path] = ()
    """BED files of the bases that may be modified, in place of motifs."""
    share: float = 0.5
    """The probability that a site, a read or a read-site is modified, as `pattern` says."""
    pattern: Pattern = "independent"
    """What is drawn as modified or not: each site of each read, whole reads, whole sites, or each
    site within a read's tracts."""
    site_fraction: tuple[float, float] = (1.0, 1.0)
    """The range from which each modified site's fraction of modified reads is drawn."""
    site_seed: int | None = None
    """Decides which sites are modified, and their fractions; by default it is `seed`."""
    tract_length: int = 1000
    """The mean length, in bases, of the tracts and of the gaps between them."""
    tract_reads: float = 1.0
    """The probability that a read has tracts."""
    effect: float | None = None
    """The separation, in SDs, to which each modification's shifts are scaled."""
    table_error: float = 1.0
    """The size of the errors of positions and of the run's k-mers, as a multiple of real ones."""
    run_seed: int | None = None
    """Decides the run's k-mer errors; by default it is `seed`. Real reads have errors of their own,
    and get more only if this is given."""
    error_rate: float = 0.05
    sample_rate: int | None = None
    """The sample rate in Hz; by default the chemistry's."""
    moves: bool = False
    signal_format: SignalFormat = "fast5"
    seed: int = 0

    def __post_init__(self) -> None:
        self._check_values()
        self._check_combinations()

    def _check_values(self) -> None:
        lowest, highest = self.site_fraction
        for option, value, low, high in (
            ("count", self.count, 1, 10_000_000),
            ("length", self.length, MIN_LENGTH, MAX_LENGTH),
            ("tract-length", self.tract_length, 10, MAX_LENGTH),
            ("genome-size", self.genome_size, MIN_LENGTH, MAX_GENOME),
            ("share", self.share, 0, 1),
            ("site-fraction", lowest, 0, 1),
            ("site-fraction", highest, lowest, 1),
            ("tract-reads", self.tract_reads, 0, 1),
            ("effect", self.effect, 0, 20),
            ("table-error", self.table_error, 0, 5),
            ("error-rate", self.error_rate, 0, 0.3),
            ("sample-rate", self.sample_rate, 3000, 10_000),
        ):
            if value is not None and not low <= value <= high:
                raise UsageError(f"--{option} must be from {low:,} to {high:,}, not {value:,}")
        for choice, kind in ((self.pattern, Pattern), (self.signal_format, SignalFormat)):
            if choice not in get_args(kind):
                raise UsageError(f"{choice!r} is not one of {', '.join(get_args(kind))}")

    def _check_combinations(self) -> None:
        """Refuse an option that would have no effect, so that nobody relies on it."""
        for name in _ONLY_WITHOUT_ONTO if self.onto else _ONLY_WITH_ONTO:
            if self._is_given(name):
                problem = "does not apply to the real reads of" if self.onto else "needs"
                raise UsageError(f"{_option(name)} {problem} --onto")
        for name, pattern in _PATTERN_NEEDED.items():
            if self._is_given(name) and self.pattern != pattern:
                raise UsageError(f"{_option(name)} needs --pattern {pattern}")
        if self.sites and self.motifs:
            raise UsageError("give --sites or --motif, not both")
        if self.sites and not (self.reference or self.onto):
            raise UsageError("--sites needs the --reference that they lie on")

    def _is_given(self, name: str) -> bool:
        value = getattr(self, name)
        return (tuple(value) if isinstance(value, list) else value) != getattr(Settings, name)


def _option(field: str) -> str:
    return "--" + field.replace("_", "-").replace("regions", "region")
