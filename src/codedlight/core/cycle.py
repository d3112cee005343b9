"""Which set of patterns each frame of a series was read with, when the sets are shown in turn.

Every time point or focal plane takes the next set, in the order in which they are stored. Channels
and arrival-time bins are read at once, and so share a set. Each position begins with set 0.
"""

from collections.abc import Sequence

import numpy as np

from codedlight.core.arrays import Array

CYCLING_AXES = ("t", "z")


def set_numbers(axes: Sequence[str], shape: Sequence[int], cycle: int) -> Array:
    """The set of each frame, as a read-only array of the leading axes' ``shape``."""
    counted = [n if name in CYCLING_AXES else 1 for name, n in zip(axes, shape, strict=True)]
    numbers = np.arange(np.prod(counted, dtype=int)).reshape(counted)
    return np.broadcast_to(numbers % cycle, shape)
