"""Files of calls and truth, modcall's and other programs', each read in one place."""

# The files in a folder of results that are read here.
CALLS, BAM, RUN = "calls.tsv.gz", "calls.bam", "run.json"
FRACTIONS, SITES = "sites.tsv.gz", "sites.bed"

UNNAMED = "modified"
"""The name given to the modification in a file that does not say which it is."""
