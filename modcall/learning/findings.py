"""Whether a sample holds a modification, how much of it, and how to say so."""

import math
from dataclasses import dataclass

LEAST_Z = 4.0


@dataclass(frozen=True)
class Finding:
    """What reads say about one modification, each judged by a model fitted to other reads."""

    sites: int
    """The read-sites that could hold it."""
    z: float = 0.0
    """How much better they fit with a modified population than without, in standard errors."""
    separation: float = 0.0
    """The size of that gain, as the distance in SDs from the table of a wholly modified sample."""
    needed_separation: float = 0.0
    """What one set of decoy sites in a hundred reaches in these reads."""
    rival: str | None = None
    """A better explanation of the signal, if there is one."""
    share: float = math.nan
    """The modified fraction of the read-sites, if a table was learned."""
    interval: tuple[float, float] = (0.0, 1.0)
    """95%."""

    @property
    def stands_out(self) -> bool:
        return self.z >= LEAST_Z and self.separation >= self.needed_separation

    @property
    def is_found(self) -> bool:
        """Once a table is learned, the reads that it did not see must rule out a fraction of 0."""
        may_be_none = self.interval[0] == 0 and not math.isnan(self.share)
        return self.stands_out and self.rival is None and not may_be_none

    def describe(self, name: str) -> str:
        if self.is_found:
            low, high = self.interval
            return (
                f"{name}: {self.share:.0%} of {self.sites:,} read-sites modified (95% interval "
                f"{low:.0%} to {high:.0%}). They differ from the table by {self.separation:.1f} "
                f"SD, where decoy sites reach {self.needed_separation:.1f}"
            )
        if self.rival:
            return f"{name}: {self.rival}"
        if not self.sites:
            return f"{name}: no read-site that could hold it was aligned"
        if self.z < LEAST_Z or self.stands_out:
            return (
                f"{name}: its {self.sites:,} read-sites do not fit clearly better with a modified "
                "population than without"
            )
        return (
            f"{name}: its sites differ from the table by {self.separation:.2f} SD, and decoy sites "
            f"in the same reads reach {self.needed_separation:.2f}"
        )
