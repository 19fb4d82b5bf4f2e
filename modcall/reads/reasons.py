"""The reasons for which a read can have no calls, as far as several modules need to know them."""

NOT_ALIGNED = "no primary alignment"
OUTSIDE_REGIONS = "not aligned to the regions"
UNKNOWN_CONTIG = "contig is not in the reference"
NOT_LISTED = "not in the read list"
LOW_QUALITY = "low mapping quality"
NO_SITE = "no site on the read"
NO_SIGNAL = "not in the signal files"
DUPLEX = "duplex read"
COVERED = "its bases belong to other alignments of the read"
UNSCORED = "every site is at an end of the read or beside an N"

SET_ASIDE = frozenset(
    {NOT_ALIGNED, OUTSIDE_REGIONS, UNKNOWN_CONTIG, NOT_LISTED, LOW_QUALITY}
    | {NO_SITE, NO_SIGNAL, DUPLEX, COVERED, UNSCORED}
)
"""The reasons for which a read is left out although nothing went wrong. Any other is a failure."""

DAMAGED = "damaged signal file"
LOST_SIGNAL = "not in the signal files that could be opened"
WORKER_DIED = "killed or hung its worker"
