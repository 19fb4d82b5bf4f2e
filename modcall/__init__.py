"""Call nucleotide modifications in nanopore signal, starting from a chemical structure.

The names below are the Python API. Each is imported on first use, so that start-up stays quick.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from modcall.alignment.run import align as align
    from modcall.calling.merge import merge as merge
    from modcall.calling.run import call as call
    from modcall.comparing.run import compare as compare
    from modcall.engines.results import SignalAlignment as SignalAlignment
    from modcall.errors import ModcallError as ModcallError
    from modcall.evaluation.scoring import evaluate as evaluate
    from modcall.learning.run import learn as learn
    from modcall.predict.model import predict_table as predict_table
    from modcall.scanning.run import scan as scan
    from modcall.tables.reading import read_table as read_table
    from modcall.tables.table import KmerTable as KmerTable
    from modcall.tables.writing import write_table as write_table

__version__ = "0.3.0"

_HOMES = {
    "align": "alignment.run",
    "call": "calling.run",
    "compare": "comparing.run",
    "evaluate": "evaluation.scoring",
    "KmerTable": "tables.table",
    "learn": "learning.run",
    "merge": "calling.merge",
    "ModcallError": "errors",
    "predict_table": "predict.model",
    "read_table": "tables.reading",
    "scan": "scanning.run",
    "SignalAlignment": "engines.results",
    "write_table": "tables.writing",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'modcall' has no attribute {name!r}")
    return getattr(import_module(f"modcall.{_HOMES[name]}"), name)
