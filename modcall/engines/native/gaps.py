"""Using one path of the banded pass to narrow the search for the next."""

import numpy as np

from modcall.engines.native.band import UNALIGNED, Problem, align_events
from modcall.engines.native.model import Tracking
from modcall.engines.native.shorts import SHORTS
from modcall.kernels import Indices

WIDE = 4  # vectors in the band of a second try
MOST_VECTORS = 250_000  # that a second try may take to look at every k-mer with every event
GAP = 40  # k-mers that are worth a second try
_SPARE = 16  # k-mers


def fill_gaps(
    problem: Problem, first_events: Indices, penalty: float, model: Tracking
) -> tuple[int, float]:
    """Look harder for the k-mers between the pieces of a path. Returns what that adds."""
    is_missing = np.diff(first_events[: problem.kmers] < 0, prepend=False, append=False)
    added, gain = 0, 0.0
    for start, end in np.flatnonzero(is_missing).reshape(-1, 2).tolist():
        if (kmers := end - start - 2) < GAP - 2:
            continue
        reach = int(3 * problem.pace * kmers)
        first = (
            int(first_events[start - 1]) + 1 if start else max(int(first_events[end]) - reach, 0)
        )
        last = (
            int(first_events[end])
            if end < problem.kmers
            else min(first + reach, problem.event_count)
        )
        vectors, own = -(-kmers // SHORTS), first_events[start + 1 : end - 1]
        if vectors * (last - first) > MOST_VECTORS // 5:
            vectors = min(vectors, WIDE)
        gap = problem._replace(
            earliest=first,
            event_count=last,
            level=problem.level[start + 1 :],
            sharpness=problem.sharpness[start + 1 :],
            penalty=problem.penalty[start + 1 :],
            kmers=kmers,
            first_event=float(first),
            pace=(last - first) / kmers,
            vectors=vectors,
            bonus=model.bonus,
        )
        aligned, score = align_events(gap, own)
        if (score := score + penalty * aligned) > model.least_score * aligned:
            added, gain = added + aligned, gain + score
        else:
            own.fill(UNALIGNED)
    return added, gain


def around(problem: Problem, first_events: Indices) -> Problem:
    """Without the events that lie far beyond a path, such as those of a long leader."""
    found = (first_events >= 0).nonzero()[0]
    head, tail = found.item(0), found.item(-1)
    first, last = first_events.item(head), first_events.item(tail)
    pace = (last - first) / (tail - head)
    return problem._replace(
        earliest=max(int(first - 2 * pace * (problem.kmers - len(found) + _SPARE)), 0),
        event_count=min(
            int(last + 2 * pace * (problem.kmers - tail + _SPARE)), problem.event_count
        ),
        first_event=first - pace * head,
        pace=pace,
    )
