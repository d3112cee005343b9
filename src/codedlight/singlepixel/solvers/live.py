"""The live view of cycling patterns: each frame's image, from its readings and the earlier ones."""

from concurrent.futures import ThreadPoolExecutor
from typing import ClassVar
from weakref import WeakSet

import numpy as np
import torch
from torch import Tensor

from codedlight.core.arrays import Array, Sliceable
from codedlight.core.limits import single_precision
from codedlight.core.settings import Settings
from codedlight.singlepixel.learned.decoder import MeanEstimator
from codedlight.singlepixel.learned.prior import DARKEST_MEAN, Prior
from codedlight.singlepixel.physics.detector import linearise
from codedlight.singlepixel.physics.forward import ForwardModel
from codedlight.singlepixel.setup import SinglePixelSetup
from codedlight.singlepixel.sharing.neighbours.live import MOST_NOISE, Filters, Tracked, Tracker
from codedlight.singlepixel.solvers.cycle import CycleSolver
from codedlight.singlepixel.solvers.series import why_alone

LEAST_MEMORY = 2.5
"""With fewer frames in the filters' memory, a solver does better from a frame's own readings."""
LEAST_HALF = 16
"""Fewer frames are not worth another thread."""


class _Prepared:
    """All that does not depend on the readings. It is costly, so one that is in use is shared."""

    _in_use: ClassVar["WeakSet[_Prepared]"] = WeakSet()

    def __init__(self, setup: SinglePixelSetup, settings: Settings) -> None:
        self.made_for = setup, settings
        self.filters = Filters(setup, settings.neighbours)
        self._rows = torch.from_numpy(self.filters.rows[:, :-1]).flatten(0, 1)
        self._solver, self._helper = None, ThreadPoolExecutor(1)
        # The filters' own image is within 1 dB of the default method's, and many times quicker.
        if settings.model is not None or settings.method == "tv":
            self._solver = CycleSolver(setup, settings, is_live=True)
            each = (setup.of_set(number) for number in range(setup.cycle))
            self._alone = [CycleSolver(one, settings, is_live=True) for one in each]
        sets = (ForwardModel.from_setup(setup.of_set(number)) for number in range(setup.cycle))
        self.mean_of = [MeanEstimator(forward, Prior()) for forward in sets]
        self._in_use.add(self)

    def finished(self, tracked: Tracked, means: Tensor, own: Tensor, sets: Array) -> Tensor:
        """The full images of frames with these mean pixels, measurements and sets."""
        images, variances = torch.from_numpy(tracked.images), torch.from_numpy(tracked.variances)
        if self._solver is None:
            return self.filters.sets.enlarged(images * means[:, None, None])
        unit = self.filters.sets.unit * means
        values, variances = images.flatten(1) @ self._rows.T * unit[:, None], variances * unit**2
        ways = np.where(tracked.memories < LEAST_MEMORY, sets, -1)
        if (ways < 0).all():
            return self._on_two_cores(self._solver, values, variances, means)
        found = torch.empty(len(sets), *self.made_for[0].image.shape)
        for way in np.unique(ways):
            at = ways == way
            if way < 0:
                found[at] = self._solver(values[at], variances[at], means[at]).images
            else:
                found[at] = self._alone[way](own[at], variances[at] / MOST_NOISE, means[at]).images
        return found

    def _on_two_cores(self, solver: CycleSolver, *given: Tensor) -> Tensor:
        """Where each thread has one core, a second thread takes half of a backlog."""
        if (half := len(given[0]) // 2) < LEAST_HALF or torch.get_num_threads() > 1:
            return solver(*given).images
        second = self._helper.submit(solver, *(each[half:] for each in given))
        return torch.cat([solver(*(each[:half] for each in given)).images, second.result().images])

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
            sets = sets[is_lit.numpy()]
            tracked = self._tracker(own, sets)
            solved = prepared.finished(
                tracked, means[is_lit], measured.values[is_lit], sets
            ).numpy()
            if is_lit.all():
                return solved[:, *self._crop]
            images[is_lit.numpy()] = solved
        return images[:, *self._crop]


def live_solver(setup: SinglePixelSetup, settings: Settings) -> LiveSeries | None:
    """None where each frame is to be solved alone."""
    setup = setup.first(settings.count)
    is_asked = setup.cycle > 1 if settings.neighbours is None else settings.neighbours > 0
    return LiveSeries(setup, settings) if is_asked and not why_alone(setup, settings) else None
