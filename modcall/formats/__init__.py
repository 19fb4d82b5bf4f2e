"""Files of calls and truth, modcall's and other programs', each read in one place."""

# The files in a folder of results that are read here.
CALLS, BAM, RUN = "calls.tsv.gz", "calls.bam", "run.json"
FRACTIONS, SITES = "sites.tsv.gz", "sites.bed"

UNNAMED = "modified"
"""Stands for the modification in files that do not say which it is."""
