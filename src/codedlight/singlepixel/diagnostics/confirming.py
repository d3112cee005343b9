"""Whether a calibrated setup explains the capture that it was fitted to.

A fit always has a best answer, even for readings that belong to other patterns. ``reconstruct``
goes on to judge every frame. ``calibrate`` makes no image, so it judges a few frames here.
"""

import math
from functools import cache

import numpy as np

from codedlight.core.capture import Capture
from codedlight.core.cycle import set_numbers
from codedlight.core.progress import Progress
from codedlight.core.remarks import Remarks, place
from codedlight.core.settings import Settings
from codedlight.run.reconstruction import Reconstructor
from codedlight.singlepixel.setup import SinglePixelSetup

MOST_FRAMES = 9
"""Enough, from all through a series, that a few bad ones cannot outvote the rest."""


def confirm(capture: Capture[SinglePixelSetup], settings: Settings, progress: Progress) -> Remarks:
    """The doubts of one frame, if at least half of those tried have any."""
    setup, leading = capture.setup, capture.leading_shape
    sets = set_numbers(capture.axis_names, leading, setup.cycle)
    solver = cache(lambda number: Reconstructor(setup.of_set(number), settings))
    numbers = np.unique(np.linspace(0, math.prod(leading) - 1, MOST_FRAMES).astype(int))
    doubted = {}
    for done, number in enumerate(numbers, 1):
        index = tuple(map(int, np.unravel_index(number, leading)))
        if doubts := solver(int(sets[index]))(capture.data[index]).doubts:
            doubted[index] = doubts
        progress("Testing the calibration", done, len(numbers))
    if 2 * len(doubted) < len(numbers):
        return Remarks()
    index, doubts = next(iter(doubted.items()))
    if len(numbers) > 1:
        which = f"{len(doubted)} of the {len(numbers)} frames that were tried are in doubt"
        doubts = (f"{which}. At {place(capture.axis_names, index)}: {' '.join(doubts)}",)
    return Remarks(doubts=doubts)
