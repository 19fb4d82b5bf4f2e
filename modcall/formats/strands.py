"""Rows that combine the two strands of a palindromic motif.

Such a row lies at the site on the plus strand. Its partner, the site on the minus strand, is at an
offset that follows from the motif: 1 for CG and GATC, 2 for CCWGG, -1 for GC. A file need not name
its motif, so the offset is then found from the reference or from the calls. An offset of 0 means
that rows are single bases of either strand.
"""

from collections.abc import Callable
from itertools import product
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from modcall.chemistry.bases import UNKNOWN, decode, reverse_complement
from modcall.errors import ModcallError
from modcall.formats.context import flanks
from modcall.formats.frames import site_keys
from modcall.reads.reference import Reference

REACH = 15
"""The farthest that a partner is looked for."""
_ROWS_SAMPLED = 2000
_NEARLY_ALL = 0.9
_ROWS_FOR_CONSENSUS = 10


def on_both_strands(rows: pl.DataFrame, offset: pl.Expr) -> pl.DataFrame:
    """Split each row without a strand into one on plus and, if `offset` is known, one on minus."""
    if not rows["minus"].has_nulls():
        return rows
    combined = pl.col("minus").is_null() & offset.is_not_null()
    partner = (pl.col("position") + offset).cast(pl.UInt32, strict=False)
    on_plus = rows.filter(combined).with_columns(minus=False)
    on_minus = on_plus.with_columns(position=partner, minus=True).drop_nulls("position")
    return pl.concat([rows.filter(~combined), on_plus, on_minus])


def partner_from_reference(rows: pl.DataFrame, reference: Reference) -> int | None:
    """The partner's offset, from the longest palindrome that the sites share.

    Returns None if none of the sites is on the reference.
    """
    if rows.is_empty():
        return None
    sample = rows.sample(min(rows.height, _ROWS_SAMPLED), seed=0).with_columns(minus=False)
    bases = flanks(sample, reference, REACH)
    bases = bases[bases[:, REACH] != UNKNOWN]
    if not len(bases):
        return None
    counts = np.stack([(bases == code).sum(axis=0) for code in range(4)])
    is_shared = counts.max(axis=0) >= _NEARLY_ALL * len(bases)
    consensus = np.where(is_shared, counts.argmax(axis=0), UNKNOWN).astype(np.uint8)
    if len(bases) < _ROWS_FOR_CONSENSUS and decode(consensus[REACH : REACH + 2]) == "CG":
        return 1
    palindromes = [
        (last - first, first + last - 2 * REACH)
        for first, last in product(range(REACH + 1), range(REACH, 2 * REACH + 1))
        if is_shared[[first, REACH, last]].all()
        and (reverse_complement(motif := consensus[first : last + 1]) == motif).all()
    ]
    return max(palindromes)[1] if palindromes else 0


def partner_from_calls(
    rows: pl.DataFrame, is_called: Callable[[NDArray[np.int64]], NDArray[np.bool_]], path: Path
) -> int:
    """The partner's offset: the one at which most rows have a called site on the minus strand."""
    plus = site_keys(rows.with_columns(minus=False))
    hits = {step: int(is_called(plus + 2 * step + 1).sum()) for step in range(-REACH, REACH + 1)}
    best = [step for step, count in hits.items() if count >= _NEARLY_ALL * max(hits.values())]
    # No base is a site on both strands, so hits at 0 rule out a motif, unless it is 1-based.
    if hits[0] and is_called(plus).any():
        return 0
    if 1 in best:
        return 1
    if len(best) == 1 and hits[best[0]] > 1:
        return best[0]
    raise ModcallError(
        f"{path} combines strands, and neither it nor the calls show the motif; add --reference"
    )
