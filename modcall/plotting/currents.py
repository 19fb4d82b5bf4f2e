"""Collecting the currents of many reads at one site, and the levels that the table expects there.

The signal is aligned with every state of the site equally likely, whichever sample it is from.
"""

import logging
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from modcall.chemistry.bases import BASES, UNKNOWN, Codes, decode, reverse_complement
from modcall.chemistry.modifications import Modification
from modcall.chemistry.motifs import Motif, parse_motif
from modcall.engines.native import NativeEngine
from modcall.errors import ReadSkipped, UsageError
from modcall.kernels import Integers
from modcall.model.competing import flat_posteriors
from modcall.reads.read import Candidates, Read
from modcall.reads.readset import ReadSet
from modcall.reads.sites import ListedSites
from modcall.reads.targets import Targets
from modcall.tables.table import Floats, KmerTable, Levels, parent_codes

log = logging.getLogger(__name__)

_SPELLING = re.compile(r"(.+):([0-9][0-9,]{0,15})(?::([+-]))?")


@dataclass(frozen=True)
class Site:
    """The reference position that a figure shows."""

    contig: str
    position: int
    """The position, counted from 0."""
    strand: str
    """`+` or `-`. If the user gave none, it is empty until `settled` chooses one."""
    base: str = ""
    """The reference base on that strand, once `settled` has looked it up."""

    @classmethod
    def parse(cls, text: str) -> Self:
        spelled = _SPELLING.fullmatch(text.strip())
        if not spelled or not (position := int(spelled[2].replace(",", ""))):
            raise UsageError(
                f"the site {text!r} is not CONTIG:POSITION or CONTIG:POSITION:STRAND, "
                "such as chr1:1500:+; positions count from 1"
            )
        return cls(spelled[1], position - 1, spelled[3] or "")

    def __str__(self) -> str:
        return f"{self.contig}:{self.position + 1}" + (f":{self.strand}" if self.strand else "")

    @property
    def region(self) -> str:
        return f"{self.contig}:{self.position + 1}-{self.position + 1}"

    def settled(self, reads: ReadSet, modifications: Sequence[Modification], asked: bool) -> Self:
        """The site with its strand and base filled in.

        The strand is the one whose base can carry one of the modifications. For RNA it is the
        strand that most reads are on. If no strand fits, that is an error only if the user `asked`
        for these modifications.
        """
        strands = self.strand or (
            "+-" if reads.chemistry.molecule == "dna" else _read_strand(reads)
        )
        fitting, bases = self._modifiable(reads, modifications, strands), self._bases(reads)
        if len(fitting) > 1:
            raise UsageError(f"either strand of {self} could be meant; add :+ or :-")
        strand = (fitting or strands)[0]
        if not fitting:
            wanted = ", ".join(f"{mod.name} modifies {mod.parent}" for mod in modifications)
            message = f"the reference has {bases[strand]} at {self}, but {wanted}"
            following = replace(self, position=self.position + 1)
            if following._modifiable(reads, modifications, strands):
                message += f"; if that position is 0-based, as in calls and BED, give {following}"
            if bases[strand] not in BASES:
                raise UsageError(f"the reference has no known base at {self}; choose another site")
            if asked:
                raise UsageError(f"{message}\n  without --mod and --model, any base is drawn")
            log.info("Drawing the site all the same, though %s", message)
        return replace(self, strand=strand, base=bases[strand])

    def targets(self, modifications: Sequence[Modification], rivals: tuple[Motif, ...]) -> Targets:
        """Targets for this one site. As in `call`, nearby motif matches may be modified too."""
        bounds = np.array([self.position, self.position + 1], np.uint32)
        return Targets(
            parents=self.base,
            motifs=tuple(parse_motif(mod.motif, mod.parent) for mod in modifications if mod.motif),
            sites=ListedSites({(self.contig, self.strand): 0}, np.array([0, 2]), bounds),
            regions=None,
            neighbours=rivals,
        )

    def _bases(self, reads: ReadSet) -> dict[str, str]:
        plus = reads.reference.fetch(self.contig, self.position, self.position + 1)
        return {"+": decode(plus), "-": decode(reverse_complement(plus))}

    def _modifiable(
        self, reads: ReadSet, modifications: Sequence[Modification], strands: str
    ) -> str:
        parents, bases = [mod.parent for mod in modifications], self._bases(reads)
        return "".join(strand for strand in strands if bases[strand] in parents)


def _read_strand(reads: ReadSet) -> str:
    """The strand that most reads are aligned to."""
    reverse = [entry.locus.is_reverse for entry in reads.entries(reads.targets(()))]
    return "-" if 2 * sum(reverse) > len(reverse) else "+"


FLANK = 4
"""How many k-mers are shown on either side of those that hold the site."""


@dataclass(frozen=True)
class Observation:
    """One read's signal around a site.

    Arrays run 5' to 3', with the site in the middle. A k-mer without signal has NaN.
    """

    read_id: str
    bases: Codes
    positions: Integers
    """The 0-based position of each base, or -1 beyond the ends of the alignment."""
    is_neighbour: NDArray[np.bool_]
    """Whether each base is another site that may be modified."""
    times: Sequence[Floats]
    """For each k-mer, the times of its samples in milliseconds from the start of the read."""
    samples: Sequence[Floats]
    """For each k-mer, its samples in pA."""
    context: Floats
    """What the engine adds to each k-mer's level for the bases around it."""
    posterior: Floats
    """The probability of each of the table's modifications, as `call --prior flat` gives it."""
    levels: Floats
    """The mean current of each k-mer."""


def observe(engine: NativeEngine, read: Read, candidates: Candidates) -> Observation:
    """Observe a read at its wanted candidate, which may be any base. May raise `ReadSkipped`."""
    k = engine.table.k
    site, reach = candidates.index[candidates.wanted][0], k - 1 + FLANK
    neighbours, posterior = candidates.index[~candidates.wanted], np.nan
    if read.bases[site] in parent_codes(engine.table.modifications)[4:]:
        posterior = flat_posteriors(engine.score(read, candidates).llr[candidates.wanted])[0]
    else:
        candidates = Candidates(neighbours, np.zeros(len(neighbours), bool))
    alignment = engine.align(read, candidates)
    firsts = np.arange(site - reach, site + FLANK + 1)
    times: list[Floats] = [np.zeros(0)] * len(firsts)
    samples, (context, levels) = times.copy(), np.full((2, len(firsts)), np.nan)
    for number, first in enumerate(firsts):
        if 0 <= first < len(alignment.mean) and not np.isnan(alignment.model_mean[first]):
            own = engine.table.lookup(alignment.kmers[None, first]).level[0]
            context[number], levels[number] = (
                alignment.model_mean[first] - own,
                alignment.mean[first],
            )
            span = np.arange(alignment.start[first], alignment.end[first])
            times[number] = 1000 * span / read.signal.sample_rate
            samples[number] = alignment.samples(first)
    if not any(map(len, samples[FLANK:-FLANK])):
        raise ReadSkipped("no signal is aligned to the site")

    index = np.arange(site - reach, site + reach + 1)
    inside = (index >= 0) & (index < len(read.bases))
    return Observation(
        read_id=read.id,
        bases=np.where(inside, read.bases.take(index, mode="clip"), UNKNOWN).astype(np.uint8),
        positions=np.where(inside, read.positions.take(index, mode="clip"), -1),
        is_neighbour=np.isin(index, neighbours),
        times=times,
        samples=samples,
        context=context,
        posterior=np.full(len(engine.table.modifications), posterior),
        levels=levels,
    )


CANONICAL = "canonical"


@dataclass(frozen=True)
class SiteCurrents:
    """The observed and expected currents at a site.

    Arrays have an entry for each k-mer that holds the site and for a few beside it, 5' to 3'.
    """

    site: Site
    kmers: list[str]
    """The k-mers as text. The site is in brackets, and other candidate sites are in lower case."""
    holds_site: NDArray[np.bool_]
    positions: Integers
    """For each k-mer, the 0-based position of the base that affects its current most."""
    expected: dict[str, Levels]
    """The table's levels if the site is `canonical`, and if it has each modification of its base.
    Neighbouring sites are taken to be unmodified."""
    observed: dict[str, Floats]
    """For `sample` and any `control`, a row of currents in pA for each read; NaN where it has none.
    """

    def seen(self, sample: str) -> list[Floats]:
        """For each k-mer, the currents of the reads that showed it."""
        return [column[~np.isnan(column)] for column in self.observed[sample].T]

    def quantile(self, sample: str, fraction: float) -> Floats:
        return np.array([np.quantile(s, fraction) if len(s) else np.nan for s in self.seen(sample)])

    def summary(self) -> str:
        """Tab-separated text of each k-mer's expected levels and each sample's median."""
        columns: list[list[object]] = [["kmer", *self.kmers]]
        columns.append(
            ["position_1based", *(at + 1 if at >= 0 else "nan" for at in self.positions)]
        )
        for name, levels in self.expected.items():
            columns.append([f"{name}_level", *(f"{level:.2f}" for level in levels.level)])
        for name in self.observed:
            columns.append([f"{name}_median", *(f"{x:.2f}" for x in self.quantile(name, 0.5))])
            columns.append([f"{name}_reads", *map(len, self.seen(name))])
        return "\n".join("\t".join(map(str, row)) for row in zip(*columns, strict=True))


def gather(
    site: Site, table: KmerTable, samples: Mapping[str, Sequence[Observation]]
) -> SiteCurrents:
    """Collect the observations of each sample.

    Reads may be spliced differently, so the k-mers are those of the sample's commonest splicing.
    """
    observations, k = samples["sample"], table.k
    paths = Counter(observation.positions.tobytes() for observation in observations)
    usual = max(observations, key=lambda observation: paths[observation.positions.tobytes()])

    def on_path(observation: Observation) -> Floats:
        is_same = sliding_window_view(observation.positions == usual.positions, k).all(axis=1)
        return np.where(is_same, observation.levels, np.nan)

    return replace(
        of_one_read(site, table, usual),
        observed={name: np.array(list(map(on_path, reads))) for name, reads in samples.items()},
    )


def of_one_read(site: Site, table: KmerTable, observation: Observation) -> SiteCurrents:
    k, middle = table.k, len(observation.bases) // 2
    letters = decode(observation.bases).replace(
        "T", "U" if table.chemistry.molecule == "rna" else "T"
    )
    marked = [
        x.lower() if low else x for x, low in zip(letters, observation.is_neighbour, strict=True)
    ]
    marked[middle] = f"[{marked[middle]}]"
    firsts = np.arange(len(observation.samples))
    states = np.flatnonzero(parent_codes(table.modifications) == observation.bases[middle]).tolist()
    names = [CANONICAL, *(table.modifications[code - 4].name for code in states[1:])]
    return SiteCurrents(
        site=site,
        kmers=["".join(marked[first : first + k]) for first in firsts],
        holds_site=(firsts <= middle) & (middle < firsts + k),
        positions=observation.positions[firsts + table.chemistry.centre],
        expected={
            n: _expect(table, observation, code) for n, code in zip(names, states, strict=True)
        },
        observed={"sample": observation.levels[None]},
    )


def typical_read(currents: SiteCurrents) -> int:
    """The row of the sample's read that shows most k-mers and lies nearest their medians."""
    residuals = abs(currents.observed["sample"] - currents.quantile("sample", 0.5))
    return int(np.nan_to_num(residuals, nan=np.nanmax(residuals) + 1).sum(axis=1).argmin())


def _expect(table: KmerTable, observation: Observation, state: int) -> Levels:
    bases = observation.bases & 3  # K-mers that hold an N have a NaN context, so get no level.
    bases[len(bases) // 2] = state
    levels = table.lookup(sliding_window_view(bases, table.k))
    return replace(levels, level=levels.level + observation.context)
