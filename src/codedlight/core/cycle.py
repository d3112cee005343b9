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


def likeliest_offsets(gains: Array, start: float, change: float) -> Array:
    """How many sets after the stated one each of some consecutive frames took, by Viterbi's rule.

    ``gains`` (frames, cycle) are the log likelihoods of each offset. The other two are the log odds
    against beginning with an offset, and against each change of it.
    """
    stay = np.arange(gains.shape[1])
    totals, came_from = gains[0] - start * (stay > 0), []
    for gain in gains[1:]:
        changed = totals.max() - change
        came_from.append(np.where(totals >= changed, stay, totals.argmax()))
        totals = np.maximum(totals, changed) + gain
    offsets = [totals.argmax()]
    for earlier in reversed(came_from):
        offsets.append(earlier[offsets[-1]])
    return np.array(offsets[::-1])
