"""Adding calls to BAM records without harm to the calls that they already hold."""

import re
from collections.abc import Sequence

import numpy as np
import pysam
from numpy.typing import NDArray

import modcall
from modcall.chemistry.modifications import Modification
from modcall.errors import ReadSkipped
from modcall.formats.modbam_tags import TagGroup, count_bases, read_groups, write_groups

_LEGEND_ENTRY = re.compile(r"([ACGT])\+(\w+)\? is (.+?)(?=, [ACGT]\+\w+\? is |\t|$)")
"""A base, a code and a modification's name, as `output_header` records them."""


def tag_codes(modifications: Sequence[Modification], header: pysam.AlignmentHeader) -> list[str]:
    """Each modification's code in `MM`.

    One without a SAM code is "some modification" of its base, which is written as the base's own
    letter. If another modification needs that letter too, in this run or in an earlier one that
    `header` records, it takes its number from bedMethyl instead, so that the two stay apart.
    """
    legends = (_LEGEND_ENTRY.findall(line) for line in _earlier_runs(header))
    earlier = {(base, name): code for legend in legends for base, code, name in legend}
    uncoded = [mod.parent for mod in modifications if not mod.code]

    def takes_letter(mod: Modification) -> bool:
        if (mod.parent, mod.name) in earlier:
            return earlier[mod.parent, mod.name] == mod.parent
        return uncoded.count(mod.parent) == 1 and mod.parent not in earlier.values()

    return [
        mod.code or (mod.parent if takes_letter(mod) else mod.bed_code) for mod in modifications
    ]


def output_header(
    header: pysam.AlignmentHeader, modifications: Sequence[Modification]
) -> pysam.AlignmentHeader:
    """The input's header, marked as sorted, with a line that says what each code stands for."""
    lines = [line for line in str(header).splitlines() if line and not line.startswith("@HD")]
    earlier_runs = len(_earlier_runs(header))
    name = f"modcall.{earlier_runs}" if earlier_runs else "modcall"
    legend = ", ".join(
        f"{mod.parent}+{code}? is {mod.name}"
        for code, mod in zip(tag_codes(modifications, header), modifications, strict=True)
    )
    program = f"@PG\tID:{name}\tPN:modcall\tVN:{modcall.__version__}\tDS:{legend}"
    return pysam.AlignmentHeader.from_text(
        "\n".join(["@HD\tVN:1.6\tSO:coordinate", *lines, program, ""])
    )


def _earlier_runs(header: pysam.AlignmentHeader) -> list[str]:
    return re.findall(r"^@PG.*\tPN:modcall.*", str(header), re.MULTILINE)


def add_calls(record: pysam.AlignedSegment, new: Sequence[TagGroup], from_megalodon: bool) -> None:
    """Tag a record with new calls, whose groups on one base must all list the same bases.

    Calls that the record holds for the same modifications are replaced, and tags that do not fit
    its sequence are dropped. Every other call keeps its value, and a new call is lowered where
    the probabilities of a base would add up to more than 1.
    """
    try:
        held = read_groups(record, from_megalodon)
    except ReadSkipped:
        held = []
    if held:
        replaced = {(group.base, group.strand, group.usual_code) for group in new}
        held = [g for g in held if (g.base, g.strand, g.usual_code) not in replaced]
        held = _in_one_mode(record, held, new)
    write_groups(record, [*held, *_fit_beside(record, held, new)])


def _in_one_mode(
    record: pysam.AlignedSegment, held: Sequence[TagGroup], new: Sequence[TagGroup]
) -> list[TagGroup]:
    """modkit drops a record if one group lists a base that another implies to be unmodified.

    So the mode `.` stays only where all the groups on a base have it, and list the same bases.
    """
    layouts = dict[tuple[str, str], set[tuple[str, str]]]()
    for group in (*held, *new):
        layouts.setdefault((group.base, group.strand), set()).add((group.mode, group.skips))
    return [
        group.spelled_out(count_bases(record, group.base))
        if group.mode == "." and len(layouts[group.base, group.strand]) > 1
        else group
        for group in held
    ]


def _fit_beside(
    record: pysam.AlignedSegment, held: Sequence[TagGroup], new: Sequence[TagGroup]
) -> list[TagGroup]:
    """Scale the new calls at each base down to the probability that the held calls leave free."""
    fitted = list(new)
    for base in {group.base for group in new}:
        numbers = [n for n, group in enumerate(new) if group.base == base]
        others = [group for group in held if group.strand == "+" and group.base in (base, "N")]
        if len(numbers) + len(others) == 1:
            continue
        # modkit adds half a 256th to each value, and refuses a sum above 1.01.
        room = min(255, 258 - (len(numbers) + len(others)) // 2)
        free = np.maximum(room - _taken(record, base, others, new[numbers[0]].ordinals), 0)
        values = np.array([new[n].values for n in numbers], np.int64)
        wanted = values.sum(axis=0)
        values = values * np.minimum(free, wanted) // np.maximum(wanted, 1)
        for n, own in zip(numbers, values.astype(np.uint8), strict=True):
            fitted[n] = new[n]._replace(values=own)
    return fitted


def _taken(
    record: pysam.AlignedSegment,
    base: str,
    groups: Sequence[TagGroup],
    ordinals: NDArray[np.integer],
) -> NDArray[np.int64]:
    """The sum of the groups' values at some of the read's bases of one kind."""
    taken = np.zeros(len(ordinals), np.int64)
    for group in groups:
        places = ordinals
        if group.base == "N":  # Such a group counts bases of every kind.
            sequence = np.frombuffer((record.get_forward_sequence() or "").encode(), np.uint8)
            places = np.flatnonzero(sequence == ord(base))[ordinals]
        values = np.zeros(record.query_length, np.uint8)
        values[group.ordinals] = group.values
        taken += values[places]
    return taken
