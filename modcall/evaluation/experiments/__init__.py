"""The table experiments of Ding et al. 2021: hide some measured k-mers and predict them."""

from modcall.evaluation.experiments.designs import Study, impute_table
from modcall.evaluation.experiments.running import run_experiment

__all__ = ["Study", "impute_table", "run_experiment"]
