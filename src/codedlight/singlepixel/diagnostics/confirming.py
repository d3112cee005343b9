"""Whether a calibrated setup explains the capture that it was fitted to.

A fit always has a best answer, even for readings that belong to other patterns. ``reconstruct``
goes on to judge every frame. ``calibrate`` makes no image, so it judges a few frames here.
"""

from functools import cache

from codedlight.core.capture import Capture
from codedlight.core.cycle import set_numbers
from codedlight.core.progress import Progress
from codedlight.core.remarks import Remarks, place
from codedlight.core.series import spread_indices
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
    tried, doubted = spread_indices(leading, MOST_FRAMES), {}
    for done, index in enumerate(tried, 1):
        if doubts := solver(int(sets[index]))(capture.data[index]).doubts:
            doubted[index] = doubts
        progress("Testing the calibration", done, len(tried))
    if 2 * len(doubted) < len(tried):
        return Remarks()
    index, doubts = next(iter(doubted.items()))
    if len(tried) > 1:
        which = f"{len(doubted)} of the {len(tried)} frames that were tried are in doubt"
        doubts = (f"{which}. At {place(capture.axis_names, index)}: {' '.join(doubts)}",)
    return Remarks(doubts=doubts)
