"""The live view of cycling patterns: each frame's image, from its readings and the earlier ones."""

from typing import ClassVar
from weakref import WeakSet

import numpy as np
import torch

from codedlight.core.arrays import Array, Sliceable
from codedlight.core.limits import single_precision
from codedlight.core.settings import Settings
from codedlight.singlepixel.learned.decoder import MeanEstimator
from codedlight.singlepixel.learned.prior import DARKEST_MEAN, Prior
from codedlight.singlepixel.physics.detector import linearise
from codedlight.singlepixel.physics.forward import ForwardModel
from codedlight.singlepixel.setup import SinglePixelSetup
from codedlight.singlepixel.sharing.neighbours.live import Filters, Tracker
from codedlight.singlepixel.solvers.cycle import CycleSolver
from codedlight.singlepixel.solvers.series import why_alone


class _Prepared:
    """All that does not depend on the readings. It is costly, so one that is in use is shared."""

    _in_use: ClassVar["WeakSet[_Prepared]"] = WeakSet()

    def __init__(self, setup: SinglePixelSetup, settings: Settings) -> None:
        self.made_for = setup, settings
        self.filters, self.solver = Filters(setup, settings.neighbours), CycleSolver(setup, settings)
        sets = (ForwardModel.from_setup(setup.of_set(number)) for number in range(setup.cycle))
        self.mean_of = [MeanEstimator(forward, Prior()) for forward in sets]
        self._in_use.add(self)

    @classmethod
    def of(cls, setup: SinglePixelSetup, settings: Settings) -> "_Prepared":
        known = (one for one in list(cls._in_use) if one.made_for == (setup, settings))
        return next(known, None) or cls(setup, settings)


class LiveSeries:
    """A ``LiveSolver``. Its readings are neither repaired nor tested."""

    def __init__(self, setup: SinglePixelSetup, settings: Settings) -> None:
        self._setup, self._crop = setup, settings.crop(setup.image.shape)
        self._prepared = _Prepared.of(setup, settings)
        self._tracker = Tracker(self._prepared.filters)

    @torch.inference_mode()
    def __call__(self, data: Sliceable, numbers: Array) -> Array:
        setup, prepared, sets = self._setup, self._prepared, numbers % self._setup.cycle
        readings = single_precision(np.asarray(data)[:, : setup.reading_count])
        measured = linearise(torch.from_numpy(readings), setup.readings)
        means = torch.empty(len(sets))
        # Sums of pairs tell the mean alike under every set.
        for number in np.unique(sets * (setup.readings.mode != "pairs")):
            frames = slice(None) if setup.readings.mode == "pairs" else sets == number
            means[frames] = prepared.mean_of[number](measured[frames])[:, 0]
        # A dark frame shows black, and tells the filters nothing.
        is_lit = means > DARKEST_MEAN
        images = np.zeros((len(sets), *setup.image.shape), np.float32)
        if is_lit.any():
            unit = prepared.filters.sets.unit * means[is_lit]
            own = (measured.values[is_lit] / unit[:, None]).numpy()
            values, variances = map(torch.from_numpy, self._tracker(own, sets[is_lit.numpy()]))
            solved = prepared.solver(values * unit[:, None], variances * unit**2, means[is_lit])
            if is_lit.all():
                return solved.images.numpy()[:, *self._crop]
            images[is_lit.numpy()] = solved.images.numpy()
        return images[:, *self._crop]


def live_solver(setup: SinglePixelSetup, settings: Settings) -> LiveSeries | None:
    """None where each frame is to be solved alone."""
    setup = setup.first(settings.count)
    is_asked = setup.cycle > 1 if settings.neighbours is None else settings.neighbours > 0
    return LiveSeries(setup, settings) if is_asked and not why_alone(setup, settings) else None
