"""Signal files, alignments, reference and sites, joined into reads."""
