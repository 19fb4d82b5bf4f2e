"""Predicting a k-mer table from chemical structures and measured k-mers.

RDKit is imported only when a table has to be fitted, so that a cached table loads quickly.
"""

from modcall.predict.choice import table_for_calling
from modcall.predict.fit import fit_table
from modcall.predict.model import predict_table
from modcall.predict.refine import refine_table
from modcall.predict.regression import KmerEvidence

__all__ = ["KmerEvidence", "fit_table", "predict_table", "refine_table", "table_for_calling"]
