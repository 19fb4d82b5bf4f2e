"""Telling sites at which the sample's sequence differs from the reference."""

import numpy as np
from numpy.typing import NDArray

from modcall.kernels import Integers

_LOST, _LOST_IF_MISCALLED, _MISCALLED = 0.7, 0.3, 0.85


def is_variant(lost: Integers, miscalled: Integers, reads: Integers) -> NDArray[np.bool_]:
    """For each site, from counts of its reads.

    A read is `lost` if its signal shows another base there, or none, and `miscalled` if only its
    basecall does. Modifications cause miscalls too, so those alone are never enough.
    """
    is_confirmed = (lost >= _LOST_IF_MISCALLED * reads) & (lost + miscalled >= _MISCALLED * reads)
    return (reads >= 2) & ((lost >= _LOST * reads) | is_confirmed)
