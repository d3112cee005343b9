"""A tile's opening fit, and the other starts that one which predicts badly is given."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from codedlight.fpm.physics.camera import CorrectedFrames
from codedlight.fpm.physics.estimate import Estimate
from codedlight.fpm.physics.grid import TileGrid
from codedlight.fpm.physics.sampling import pad_samples
from codedlight.fpm.solvers import ptychography
from codedlight.fpm.solvers.multiplexed import with_frame_levels
from codedlight.fpm.solvers.prediction import DECISIVE, Prediction
from codedlight.fpm.solvers.screening import screened_tile
from codedlight.fpm.solvers.sectioning import heights_um
from codedlight.fpm.solvers.sequential import PATIENT_OPENING
from codedlight.fpm.solvers.surface import with_surface
from codedlight.fpm.solvers.tile import Tile
from codedlight.fpm.solvers.weak_object import likeliest_focus_um

RESTART_ABOVE, REFOCUS_ABOVE = 0.2, 0.4
"""A tile with a larger prediction error may have started badly, or lie at another focus."""
IN_FOCUS, BRIDGED = 0.25, 0.5
"""In depths of field. A fit finds a focus by itself that is within the second."""


class Opened(NamedTuple):
    """What ``put_to_test`` gave. The tile still has the frames that were held out."""

    tile: Tile
    estimate: Estimate
    prediction: Prediction


def levelled_tile(grid: TileGrid, corrected: CorrectedFrames, one_set: bool) -> Tile:
    """The frames as ptychography takes them. ``one_set`` is that of ``Tile``."""
    tile = replace(with_frame_levels(screened_tile(grid, corrected)), one_set=one_set)
    if not grid.uneven:
        return tile
    start = with_surface(tile).initial
    pad = pad_samples(grid.setup, float(heights_um(grid, start).abs().max()))
    if pad > grid.pad:
        tile = levelled_tile(replace(grid, pad=pad, uneven=False), corrected, one_set)
    found = replace(tile.initial, pupil_terms=start.pupil_terms, relief=start.relief)
    return replace(tile, initial=found)


def opened(tile: Tile, held_out: Sequence[int]) -> Opened:
    """From the instrument as the tile's setup states it."""
    return Opened(tile, *ptychography.put_to_test(tile.without(held_out)))


def reconsidered(best: Opened, corrected: CorrectedFrames, held_out: Sequence[int]) -> Opened:
    """Or a start that predicts better: at the focus that the spectra suggest, or a patient one."""
    grid = best.tile.grid
    optics = grid.setup.optics
    if grid.holds_focus or best.estimate.relief is not None:
        return best
    if best.prediction.error > REFOCUS_ABOVE:
        defocus_um = likeliest_focus_um(best.tile)
        if abs(defocus_um - best.estimate.pupil_terms[0]) > BRIDGED * optics.depth_of_field_um:
            setup = grid.setup.replace(optics=optics.replace(defocus_um=defocus_um))
            refocused = replace(grid, setup=setup, pad=pad_samples(setup))
            again = opened(levelled_tile(refocused, corrected, best.tile.one_set), held_out)
            best = again if again.prediction.beats(best.prediction) else best
    defocused = abs(best.estimate.pupil_terms[0]) > IN_FOCUS * optics.depth_of_field_um
    if defocused and best.prediction.error > RESTART_ABOVE and not grid.modes.multiplexed:
        tile = best.tile.without(held_out)
        again = Opened(best.tile, *ptychography.put_to_test(tile, PATIENT_OPENING))
        best = again if again.prediction.gain_over(best.prediction) > np.log(DECISIVE) else best
    return best
