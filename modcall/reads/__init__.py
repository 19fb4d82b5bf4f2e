"""Signal files, alignments, reference and sites, joined into reads."""

DEFAULT_MIN_MAPQ = 10
"""For all alignments but the primary ones of RNA."""
