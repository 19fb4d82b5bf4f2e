"""The MM, ML and MN tags, in which a BAM record holds its modification calls."""

import re
from array import array
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from modcall.errors import ReadSkipped
from modcall.formats.labels import USUAL_CODES

if TYPE_CHECKING:
    import pysam

_GROUP = re.compile(r"([ACGTUN])([-+])([A-Za-z]{1,26}|\d+)([.?]?)((?:,\d{1,10}+)*+)", re.ASCII)
_OLD_CODE = re.compile("[YZ]")
_COMPLEMENT = dict(zip("ACGT", "TGCA", strict=True))


class TagGroup(NamedTuple):
    """One modification's calls on one read: an entry of `MM`, such as `C+m?,0,12,3`."""

    letter: str
    strand: str
    """`-` if the calls are about the bases that pair with the read's."""
    code: str
    mode: str
    """`?` if the bases that are not listed are unknown, or `.` if they are unmodified."""
    skips: str
    """The entry's list of the bases skipped before each call, such as `,0,12,3`."""
    ordinals: NDArray[np.integer]
    """The place of each listed base among the read's bases of its kind, counted from the 5' end."""
    values: NDArray[np.uint8]
    """The probability of each listed base, in 256ths."""

    @property
    def base(self) -> str:
        """The letter as BAM stores it in a sequence, or N for any base."""
        return "T" if self.letter == "U" else self.letter

    @property
    def usual_code(self) -> str:
        """One code for all the ways to write a modification. Y meant 6mA on A, but 5hmC on C."""
        is_old_5hmc = (self.letter, self.code) == ("C", "Y")
        return "h" if is_old_5hmc else USUAL_CODES.get(self.code, self.code)

    def spelled_out(self, bases: int) -> "TagGroup":
        """The same calls in the mode `?`, for a read with this many bases of the group's kind."""
        if self.mode == "?":
            return self
        values = np.zeros(bases, np.uint8)
        values[self.ordinals] = self.values
        return TagGroup(*self[:3], "?", ",0" * bases, np.arange(bases), values)


def is_from_megalodon(header: "pysam.AlignmentHeader") -> bool:
    return any(line.startswith("@PG") and "megalodon" in line for line in str(header).splitlines())


def count_bases(record: "pysam.AlignedSegment", base: str) -> int:
    """How often a base occurs in the read as it was sequenced. N stands for any base."""
    sequence = record.query_sequence or ""
    if base == "N":
        return len(sequence)
    return sequence.count(_COMPLEMENT[base] if record.is_reverse else base)


def read_groups(record: "pysam.AlignedSegment", from_megalodon: bool) -> list[TagGroup]:
    """A group for each code in the tags. Raises `ReadSkipped` if they do not fit the read."""
    mm_tag, ml_tag = ("MM", "ML") if record.has_tag("MM") else ("Mm", "Ml")
    if not (record.has_tag(mm_tag) and record.query_length):
        raise ReadSkipped("no MM tag")
    tagged_length = record.get_tag("MN") if record.has_tag("MN") else record.infer_read_length()
    if tagged_length != record.query_length:
        raise ReadSkipped("clipped after the tags were written")
    entries = str(record.get_tag(mm_tag))
    stored = record.get_tag(ml_tag) if record.has_tag(ml_tag) else array("B")
    if not (isinstance(stored, array) and stored.itemsize == 1):
        raise ReadSkipped("malformed ML tag")
    values = np.frombuffer(stored, np.uint8)
    # Old tags, old codes and megalodon give no mode, yet did not look at the bases left out.
    default_mode = "?" if mm_tag == "Mm" or from_megalodon or _OLD_CODE.search(entries) else "."
    groups, listed = [], dict[tuple[str, str], NDArray[np.int64]]()
    for entry in filter(None, entries.split(";")):
        if not (parsed := _GROUP.fullmatch(entry)):
            raise ReadSkipped("malformed MM tag")
        letter, strand, letters, mode, skips = parsed.groups()
        if (letter, skips) not in listed:  # The modifications of one base mostly share their list.
            listed[letter, skips] = _ordinals(skips, count_bases(record, letter.replace("U", "T")))
        ordinals, codes = listed[letter, skips], [letters] if letters.isdigit() else letters
        size = len(ordinals) * len(codes)
        if size > len(values):
            raise ReadSkipped("MM and ML do not fit the read")
        for number, code in enumerate(codes):
            own = values[number : size : len(codes)]
            groups.append(
                TagGroup(letter, strand, code, mode or default_mode, skips, ordinals, own)
            )
        values = values[size:]
    return groups


def _ordinals(skips: str, bases: int) -> NDArray[np.int64]:
    """The places of the listed bases. Each is its skip plus 1 after the last, counting from -1."""
    ordinals = np.add.accumulate(np.fromstring("-2" + skips, np.int64, sep=",") + 1)[1:]
    if len(ordinals) and ordinals[-1] >= bases:
        raise ReadSkipped("MM and ML do not fit the read")
    return ordinals


def write_groups(record: "pysam.AlignedSegment", groups: Sequence[TagGroup]) -> None:
    """Replace a record's tags, under their old names too."""
    for name in ("MM", "ML", "MN", "Mm", "Ml"):
        while record.has_tag(name):
            record.set_tag(name, None)
    record.set_tag("MM", "".join("".join(group[:5]) + ";" for group in groups), "Z")
    record.set_tag("MN", record.query_length, "i")
    record.set_tag("ML", array("B", b"".join(group.values.tobytes() for group in groups)))
