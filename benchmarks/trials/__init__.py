"""Experiments with known truth, drawn by seed and run through the public interface.

`python -m benchmarks.trials --help` lists the options, and docs/trials.md describes the method.
"""
