"""The statistical model, from log-likelihood ratios to fractions and probabilities.

`docs/method.md` states the model, and `fitting.fit_model` is the list of its steps. Nothing here
reads or writes a file. This is the only place for nulls, controls, variants, priors and fractions.
"""
