"""Calibrating on a specimen that is thick or uneven, which a thin one would blame on the LEDs."""

from copy import copy

import numpy as np

from codedlight.fpm.calibration.data import CalibrationData
from codedlight.fpm.calibration.trials import GOOD_ENOUGH, quick_fit
from codedlight.fpm.sections import Shape, sliced
from codedlight.fpm.setup import FpmSetup
from codedlight.fpm.solvers.depth_search import MOST_SLICES, suggested_shapes


def with_shape(data: CalibrationData, shape: Shape) -> CalibrationData:
    """The same frames, as those of a specimen of this shape."""
    shaped = copy(data)
    shaped.setup, shaped.uneven = sliced(data.setup, shape.depths_um), shape.uneven
    return shaped


def _few(depths_um: tuple[float, ...]) -> Shape:
    """A few slices over the same range tell the instrument as well, and much sooner."""
    if len(depths_um) > MOST_SLICES:
        depths_um = tuple(np.linspace(depths_um[0], depths_um[-1], MOST_SLICES).tolist())
    return Shape(depths_um)


def proven_shape(data: CalibrationData, setup: FpmSetup) -> Shape | None:
    """The one that predicts best under ``setup``, or None if a level plane will do.

    A shape that the user did not ask for must win by far, since slices can mimic an aberration.
    """
    asked = data.asked
    if asked.uneven:
        return asked
    plane, *rivals = suggested_shapes(data.tile(setup, data.main)) or [Shape()]
    rivals += [_few(asked.depths_um)] * (len(asked.depths_um) > 1)
    if not rivals:
        return None
    level = []
    for defocus_um in dict.fromkeys((*plane.depths_um, *setup.optics.defocus_um)):
        start = setup.replace(optics=setup.optics.replace(defocus_um=defocus_um))
        level.append(quick_fit(data, start, data.main))
        if level[-1].rank < (1 if asked.depths_um else 2) * GOOD_ENOUGH:
            return None
    thin = min(level, key=lambda trial: trial.rank)
    trials = {
        shape: quick_fit(with_shape(data, shape), sliced(setup, shape.depths_um), data.main)
        for shape in rivals
    }
    shape, best = min(trials.items(), key=lambda pair: pair[1].rank)
    return shape if (best.beats if asked.depths_um else best.overturns)(thin) else None
