"""The text of the files that signalMachine reads.

Every read is posed as a forward read of a reference that is just its own strand's bases. That
leaves out signalAlign's backward reference, its BAM rules and the rest of the genome.
"""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from modcall.chemistry.bases import BASES, UNKNOWN, Codes, decode
from modcall.chemistry.modifications import Modification
from modcall.errors import ReadSkipped
from modcall.reads.cigar import to_operations
from modcall.reads.read import Read
from modcall.tables.letters import distinct_letters

NAME = "read"
"""The name that every read and its contig have in these files."""

_AMBIGUOUS = "WXYV"
"""The letter for a site on A, C, G and T."""
TRIMS = (14, 10, 7, 3)
MAX_UNANCHORED = 500


def ambiguity_text(modifications: Sequence[Modification]) -> str:
    choices = {base: base for base in BASES}
    for modification, letter in zip(modifications, distinct_letters(modifications), strict=True):
        choices[modification.parent] += letter
    return "".join(f"{_AMBIGUOUS[code]}\t{choices[base]}\n" for code, base in enumerate(BASES))


def fasta_text(bases: Codes, sites: Iterable[int] = ()) -> str:
    letters = list(decode(bases))
    for index in sites:
        letters[index] = _AMBIGUOUS[bases[index]]
    return f">{NAME}\n{''.join(letters)}\n"


def without_unknowns(bases: Codes) -> Codes:
    """Arbitrary bases in place of N, at which signalAlign would give up the read."""
    arbitrary = np.random.default_rng(0).integers(0, 4, len(bases), np.uint8)
    return np.where(bases == UNKNOWN, arbitrary, bases)


def cigar_text(read: Read) -> str:
    """The alignment in exonerate's spelling. signalAlign misreads any operation but M, I and D."""
    first, last = np.flatnonzero(read.basecall_index >= 0)[[0, -1]]
    query = f"{NAME} {read.basecall_index[first]} {read.basecall_index[last] + 1} +"
    operations = " ".join(
        f"{letter} {count}" for letter, count in to_operations(read.basecall_index)
    )
    return f"cigar: {query} {NAME} {first} {last + 1} + 1 {operations}\n"


def anchor_trim(read: Read) -> int:
    """How many bases to take off each end of a run of matches before it anchors the band.

    Memory grows with the square of the distance between anchors, to several GB with
    signalAlign's own setting, so a read with few long runs gets a smaller one.
    """
    letters, counts = map(np.array, zip(*to_operations(read.basecall_index), strict=True))
    ends = np.cumsum(counts)
    for trim in TRIMS:
        anchors = (letters == "M") & (counts > 2 * trim)
        gaps = np.append((ends - counts)[anchors], ends[-1]) - np.append(0, ends[anchors])
        if gaps.max() <= MAX_UNANCHORED:
            break
    return trim


def npread_text(events: NDArray[np.void], sequence: str, k: int) -> str:
    """An npRead file from kmerEventAlign's events and the basecall in the order of the signal."""
    event_map = _event_map(events) if len(events) else []
    if len(event_map) != len(sequence) - k + 1:
        raise ReadSkipped("signalAlign could not align the signal to the basecall")
    times = events["start"] - events["start"][0]
    columns = np.column_stack([events["mean"], events["stdv"], events["length"], times])
    unscaled = [1, 1, 1, 1, 1, 0]
    lines: dict[int, Iterable[object]] = {
        1: [0, len(events), 0, len(sequence), 0, *unscaled, *unscaled, 0],
        3: [sequence],
        4: event_map + event_map[-1:] * (k - 1),
        8: columns.ravel().tolist(),
        11: events["model_state"].astype(str),
        12: events["p_model_state"].tolist(),
    }
    return "".join(" ".join(map(str, lines.get(number, ()))) + "\n" for number in range(1, 15))


def _event_map(events: NDArray[np.void]) -> list[int]:
    """For each k-mer, its last event that fits better than the one before, or else its first.

    A skipped k-mer takes the event before the skip.
    """
    kmer = np.cumsum(events["move"]) - events["move"][0]
    first = kmer.searchsorted(np.arange(kmer[-1] + 1))
    chosen = np.where(kmer[first] == np.arange(len(first)), first, first - 1)
    better = np.flatnonzero(np.diff(events["p_model_state"][1:], prepend=0) > 0) + 1
    np.maximum.at(chosen, kmer[better], better)
    return chosen.tolist()
