"""Writing calls as the MM, ML and MN tags of BAM records.

Which sites a record lists is known long before their probabilities are. So records are first
turned into bytes with room for `ML`, which is filled in later.
"""

import re
import tempfile
from array import array
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pysam
from isal import igzip, isal_zlib
from numpy.typing import NDArray

import modcall
from modcall.chemistry.modifications import Modification

_BLOCK_BYTES = 0xFF00
END_OF_FILE = bytes.fromhex("1f8b08040000000000ff0600424302001b0003000000000000000000")
_BLOCK_HEAD = bytes.fromhex("1f8b08040000000000ff060042430200")
_GROUP = re.compile(r"([ACGTUN])([-+])([a-zA-Z]+|[0-9]+)([.?]?)((?:,[0-9]{1,9}+)*+)")


class Group(NamedTuple):
    """One modification's entry in `MM`."""

    title: str
    """Such as `C+m?`."""
    skips: str
    """Such as `,0,12,3`."""
    likelihoods: bytes


def list_bases(groups: Sequence[Group]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """For each likelihood: its group's number, and its place among the read's bases of its kind."""
    sizes = np.array([len(group.likelihoods) for group in groups], np.int64)
    text = "0" + "".join(group.skips for group in groups)
    passed = (np.fromstring(text, np.int64, sep=",") + 1).cumsum()
    numbers = np.arange(len(groups)).repeat(sizes)
    return numbers, passed[1:] - passed[sizes.cumsum() - sizes][numbers] - 1


def group_titles(modifications: Sequence[Modification]) -> list[str]:
    """Each modification's title in `MM`.

    One without a code is "some modification" of its base. Several such on one base get the numbers
    that they have in bedMethyl, which keep them apart.
    """
    uncoded = [mod.parent for mod in modifications if not mod.code]
    return [
        f"{mod.parent}+{mod.bed_code if mod.code or uncoded.count(mod.parent) > 1 else mod.parent}?"
        for mod in modifications
    ]


def tagged_groups(record: pysam.AlignedSegment) -> list[Group]:
    """What a record's tags say, a group for each code; nothing if they do not fit its sequence."""
    marks, likelihoods = ("MM", "ML") if record.has_tag("MM") else ("Mm", "Ml")
    if not (record.has_tag(marks) and record.has_tag(likelihoods)):
        return []
    length = record.get_tag("MN") if record.has_tag("MN") else record.infer_read_length()
    values, groups = record.get_tag(likelihoods), []
    if length != record.query_length or not (isinstance(values, array) and values.itemsize == 1):
        return []
    left = values.tobytes()
    for text in filter(None, str(record.get_tag(marks)).split(";")):
        if not (parsed := _GROUP.fullmatch(text)):
            return []
        base, strand, letters, mode, skips = parsed.groups()
        codes = [letters] if letters.isdigit() else list(letters)
        size = skips.count(",") * len(codes)
        if size > len(left):
            return []
        for number, code in enumerate(codes):
            groups.append(
                Group(base + strand + code + mode, skips, left[number : size : len(codes)])
            )
        left = left[size:]
    return groups


def set_groups(record: pysam.AlignedSegment, groups: Sequence[Group]) -> None:
    """Replace the tags. The likelihoods end up as the last bytes of the record."""
    for name in ("MM", "ML", "MN", "Mm", "Ml"):
        while record.has_tag(name):
            record.set_tag(name, None)
    record.set_tag("MM", "".join(f"{group.title}{group.skips};" for group in groups), "Z")
    record.set_tag("MN", record.query_length, "i")
    record.set_tag("ML", array("B", b"".join(group.likelihoods for group in groups)))


def output_header(
    header: pysam.AlignmentHeader, modifications: Sequence[Modification]
) -> pysam.AlignmentHeader:
    lines = [line for line in str(header).splitlines() if line and not line.startswith("@HD")]
    earlier_runs = sum(line.startswith("@PG") and "\tPN:modcall" in line for line in lines)
    name = f"modcall.{earlier_runs}" if earlier_runs else "modcall"
    legend = ", ".join(
        f"{title} is {mod.name}"
        for title, mod in zip(group_titles(modifications), modifications, strict=True)
    )
    program = f"@PG\tID:{name}\tPN:modcall\tVN:{modcall.__version__}\tDS:{legend}"
    return pysam.AlignmentHeader.from_text(
        "\n".join(["@HD\tVN:1.6\tSO:coordinate", *lines, program, ""])
    )


def stand_in_header(contigs: int) -> pysam.AlignmentHeader:
    """Records need only the number of contigs, and a transcriptome's header is slow to write."""
    return pysam.AlignmentHeader.from_references(["x"] * contigs, [1] * contigs, add_sq_text=False)


def to_bytes(
    header: pysam.AlignmentHeader, records: Iterable[pysam.AlignedSegment] = ()
) -> tuple[bytes, bytes]:
    """A header and some records as a BAM file holds them, uncompressed."""
    with tempfile.NamedTemporaryFile() as file:
        with pysam.AlignmentFile(file.name, "wb0", header=header) as bam:
            header_size = bam.tell() >> 16
            for record in records:
                bam.write(record)
        with igzip.open(file.name) as whole:
            head = whole.read(len(igzip.decompress(file.read(header_size))))
            return head, whole.read()


def record_ends(records: bytes) -> list[int]:
    ends = [0]
    while ends[-1] < len(records):
        ends.append(ends[-1] + 4 + int.from_bytes(records[ends[-1] : ends[-1] + 4], "little"))
    return ends[1:]


def to_blocks(data: bytes | memoryview) -> bytes:
    """BGZF blocks, which join end to end. ISA-L is several times faster than htslib."""
    blocks = []
    for start in range(0, len(data), _BLOCK_BYTES):
        plain = data[start : start + _BLOCK_BYTES]
        packed = isal_zlib.compress(plain, 1, -15)
        if len(packed) > len(plain):  # so it is stored, or it might not fit a block
            packed = (
                b"\1" + (len(plain) * 0x10001 ^ 0xFFFF0000).to_bytes(4, "little") + bytes(plain)
            )
        tail = (isal_zlib.crc32(plain) | len(plain) << 32).to_bytes(8, "little")
        blocks += [_BLOCK_HEAD, (len(packed) + 25).to_bytes(2, "little"), packed, tail]
    return b"".join(blocks)


def virtual_offsets(places: NDArray[np.int64], blocks: bytes) -> NDArray[np.int64]:
    """Of bytes of the data that `to_blocks` packed. The last of `places` is the data's end."""
    addresses = [0]
    while addresses[-1] < len(blocks):
        size = addresses[-1] + len(_BLOCK_HEAD)
        addresses.append(addresses[-1] + int.from_bytes(blocks[size : size + 2], "little") + 1)
    block, within = np.divmod(places[:-1], _BLOCK_BYTES)
    return np.append(np.array(addresses)[block] << 16 | within, len(blocks) << 16)
