"""Which set of a cycle each frame was really read with.

A frame that was lost or stored twice, or a recording that began in mid-cycle, leaves all that
follow with the wrong set. Each frame's readings are weighed under every set. The offset from
the stated set seldom changes.
"""

from collections.abc import Sequence

import numpy as np
from scipy.ndimage import uniform_filter1d

from codedlight.core.arrays import Array
from codedlight.core.cycle import likeliest_offsets
from codedlight.singlepixel.calibration.prediction import Predictor

START, CHANGE = 6.0, 10.0
"""The log odds against a series that begins with an offset, and against one that changes there."""
FOR_EACH_FRAME = 1.0
"""The stated set's lead. In a still specimen, what chance gives another comes in every cycle."""
MOST_OF_A_FRAME = 9.0
"""No frame counts for more, so that one alone cannot pay for a change and for the way back."""
STUCK_SHARE, STUCK_FRAMES = 0.7, 9
"""The mirrors stood still if most of so many frames in a row change by less than this share."""


def found_sets(
    predictors: Sequence[Predictor], light: Array, stated: Array, is_trusted: bool
) -> Array:
    """The sets (frames,) of consecutive frames' ``received`` light (frames, readings).

    The ``stated`` sets have a lead only if they are trusted.
    """
    cycle, frames = len(predictors), np.arange(len(light))
    support = np.nan_to_num(np.stack([one.fit(light).signal.support for one in predictors], 1))
    gains = support[frames[:, None], (stated[:, None] + np.arange(cycle)) % cycle]
    gains[:, 0] += FOR_EACH_FRAME * is_trusted
    gains = (gains - gains.max(1, keepdims=True)).clip(-MOST_OF_A_FRAME)
    odds = (START, CHANGE) if is_trusted else (0, CHANGE / 2)
    return np.asarray((stated + likeliest_offsets(gains, *odds)) % cycle)


def stuck_frames(found: Array, expected: Array) -> Array:
    """The frames of a stretch in which the mirrors did not move on from one set to the next.

    Both are the mean squared change (frames − 1,) from each frame's measurements to the next's: as
    read, and as the next set would make it if the specimen kept still. Motion and noise only add.
    """
    repeats = found < STUCK_SHARE * expected
    # One repeat alone is a frame that was stored twice.
    is_common = uniform_filter1d(repeats.astype(float), STUCK_FRAMES, mode="mirror") > 0.5
    return np.asarray(np.r_[is_common, False] | np.r_[False, is_common])
