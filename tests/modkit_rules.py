"""The rules by which modkit 0.4.4 accepts modBAM records and bedMethyl rows.

modkit drops what breaks them, mostly without a word. They are restated here from its source
(`mod_bam.rs`, `read_cache.rs` and `dmr/bedmethyl.rs`), with the order that tabix needs. This module
shares no code with modcall. Each check returns the broken rules in words.
"""

import re
from collections import defaultdict
from itertools import groupby

import numpy as np
import pysam

MOST_PROBABILITY = 1.01
ENTRY = re.compile(r"([ACGTUN])([+-])(\d+|[A-Za-z]+)([?.]?)((?:,\d+)*)")
UNKNOWN, IMPLIED, LISTED = range(3)


def is_code(text):
    """One letter, or a ChEBI number that fits in 32 bits."""
    return int(text) < 2**32 if text.isdigit() else len(text) == 1 and text.isalpha()


def record_problem(record):
    if not (record.has_tag("MM") and record.has_tag("ML")):
        return "MM or ML is missing"
    entries, values = record.get_tag("MM"), record.get_tag("ML")
    if not isinstance(entries, str) or getattr(values, "typecode", None) != "B":
        return "MM is not text, or ML is not an array of unsigned bytes"
    if record.has_tag("MN") and record.get_tag("MN") != record.query_length:
        return "MN is not the length of the sequence"
    if (record.is_secondary or record.is_supplementary) and not record.has_tag("MN"):
        return "an alignment that is not primary has no MN"

    sequence = np.frombuffer((record.get_forward_sequence() or "").encode(), np.uint8)
    values = (np.array(values) + 0.5) / 256
    totals = {strand: np.zeros(len(sequence)) for strand in "+-"}
    states = {strand: np.full(len(sequence), UNKNOWN) for strand in "+-"}
    for entry in filter(None, entries.split(";")):
        if not (match := ENTRY.fullmatch(entry)):
            return f"MM has the malformed entry {entry[:20]}"
        base, strand, codes, mode, skips = match.groups()
        codes = [codes] if codes.isdigit() else list(codes)
        if not all(map(is_code, codes)):
            return "a code does not fit in 32 bits"
        if not mode:
            return "an entry has no mode, which pileup refuses unless it is forced"
        places = np.flatnonzero((sequence == ord(base.replace("U", "T"))) | (base == "N"))
        listed = np.cumsum(np.array(skips.split(",")[1:], int) + 1) - 1
        if len(listed) and listed[-1] >= len(places):
            return "MM lists a base beyond the end of the read"
        size = len(listed) * len(codes)
        if size > len(values):
            return "ML is shorter than MM needs"
        totals[strand][places[listed]] += values[:size].reshape(-1, len(codes)).sum(axis=1)
        values = values[size:]

        state = np.full(len(sequence), UNKNOWN)
        state[places] = IMPLIED if mode == "." and base != "N" else UNKNOWN
        state[places[listed]] = LISTED
        if ((state != states[strand]) & (state != UNKNOWN) & (states[strand] != UNKNOWN)).any():
            return "one entry lists a base that another implies to be unmodified"
        states[strand] = np.maximum(states[strand], state)
    if len(values):  # modkit overlooks this, but htslib does not.
        return "ML is longer than MM needs"
    if max(total.max(initial=0) for total in totals.values()) > MOST_PROBABILITY:
        return "the probabilities of a base add up to more than 1"
    return None


def modbam_problems(path):
    """`modkit pileup` also needs the file sorted and indexed."""
    with pysam.AlignmentFile(bytes(path)) as bam:
        records = list(bam.fetch(until_eof=True))
        problems = [f"{r.query_name}: {problem}" for r in records if (problem := record_problem(r))]
        if not bam.has_index() or bam.mapped != len(records):
            problems.append("the index is missing, or is not of these records")
    places = [(record.reference_id, record.reference_start) for record in records]
    return problems + ["the records are not sorted"] * (places != sorted(places))


def row_problem(row):
    if len(row) != 18:
        return "it does not have 18 columns"
    if not all(row[n].isdigit() for n in (1, 2, 4, 6, 7, 9, *range(11, 18))):
        return "a position or count is not a whole number"
    if not is_code(row[3].split(",")[0]) or row[5] not in ("+", "-", "."):
        return "its code or strand is not valid"
    valid, modified, canonical, other = (int(row[n]) for n in (9, 11, 12, 13))
    if not valid == int(row[4]) == modified + canonical + other:
        return "its counts do not add up to its valid coverage"
    if not abs(float(row[10]) - 100 * modified / max(valid, 1)) < 0.0051:
        return "its percentage is not that of its counts"
    return None


def site_problem(rows):
    if len({row[3] for row in rows}) < len(rows):
        return "two rows have the same code"
    if len({(row[4], row[12]) for row in rows}) > 1:
        return "its rows differ in valid coverage or unmodified reads"
    if int(rows[0][12]) + sum(int(row[11]) for row in rows) != int(rows[0][4]):
        return "unmodified reads plus every row's modified reads are not the valid coverage"
    return None


def bedmethyl_problems(path):
    rows = [line.split("\t") for line in path.read_text().splitlines()]
    if problems := [f"{row[:2]}: {problem}" for row in rows if (problem := row_problem(row))]:
        return problems
    sites = defaultdict(list)
    for row in rows:
        sites[row[0], row[1], row[5]].append(row)
    problems = [
        f"{site}: {problem}" for site, own in sites.items() if (problem := site_problem(own))
    ]
    return problems + order_problems(path)


def order_problems(path):
    """tabix needs each contig's rows together, and sorted by their start."""
    rows = (line.split("\t", 2) for line in path.read_text().splitlines())
    runs = [(name, [int(row[1]) for row in own]) for name, own in groupby(rows, lambda row: row[0])]
    is_sorted = len(dict(runs)) == len(runs) and all(starts == sorted(starts) for _, starts in runs)
    return [] if is_sorted else ["the rows are not sorted"]


CHECKS = {
    "calls.bam": modbam_problems,
    "sites.bed": bedmethyl_problems,
    "segments.bed": order_problems,
}


def folder_problems(folder):
    """Check the files of a call folder."""
    present = [name for name in CHECKS if (folder / name).exists()]
    return [f"{name}: {problem}" for name in present for problem in CHECKS[name](folder / name)]
