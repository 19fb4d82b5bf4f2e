"""Narrowing a finished table with evidence from reads."""

from dataclasses import replace

import numpy as np

from modcall.predict.canonical import correct
from modcall.predict.regression import KmerEvidence
from modcall.predict.shifts import condition_shifts
from modcall.tables.measurements import is_modified
from modcall.tables.table import KmerTable


def refine_table(
    table: KmerTable, evidence: KmerEvidence, *, uncertainty: bool = True
) -> KmerTable:
    """The table after seeing the evidence, which must not be in it already.

    Canonical k-mers correct the canonical levels for the run; what is left of the deviations of
    modified k-mers corrects the shifts. With `uncertainty=False` the shifts keep their
    uncertainties, which saves time when only their levels are needed.
    """
    evidence = evidence.select(np.isfinite(evidence.variance)).pooled()
    modified = is_modified(evidence.kmers)
    canonical, shifts = table.canonical, table.shifts
    if not modified.all():
        canonical = correct(table, evidence.select(~modified))
    if modified.any():
        seen = evidence.select(modified)
        parent = table.parent_index(seen.kmers)
        of_shifts = KmerEvidence(
            seen.kmers,
            seen.deviation - (canonical.level[parent] - table.canonical.level[parent]),
            seen.variance + canonical.uncertainty[parent] ** 2,
        )
        shifts = condition_shifts(table, of_shifts, uncertainty=uncertainty)
    return replace(table, canonical=canonical, shifts=shifts)
