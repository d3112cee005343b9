"""Setups that the bright-field frames' spectra suggest, by ``solvers.weak_object``."""

from collections.abc import Iterable
from itertools import product
from math import pi
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from codedlight.core.arrays import Array
from codedlight.fpm.calibration.data import CalibrationData
from codedlight.fpm.calibration.pose import fitted_pose
from codedlight.fpm.setup import FpmSetup
from codedlight.fpm.solvers.weak_object import (
    ABERRATIONS,
    DEFOCUS,
    LOG_APERTURE,
    LOG_SCALE,
    ROTATION,
    SHIFT_X,
    SHIFT_Y,
    WeakObject,
)

USUAL = np.array([0.04, 0.04, 0.12, 0.12, 0.02, 4.0, 0.2, 0.2, 0.2, 0.2])
"""How far each column of an instrument is often from the setup's."""
RELUCTANCE = 0.02
"""The log-likelihood that such a difference costs. The cost levels off for gross mistakes."""
STEPS = np.array([0.02, 0.02, 0.02, 0.02, 0.02, 0.2, 0.04, 0.04, 0.03, 0.03])
"""Changes of each column that the likelihood feels about equally."""
CLIMBING_STEPS = 12
SHIFTS = np.array(list(product(np.linspace(-0.3, 0.3, 7), repeat=2)))
"""In apertures."""
ROTATIONS, LOG_SCALES = np.linspace(-pi / 2, pi / 2, 16, endpoint=False), np.linspace(-0.7, 0.7, 11)
"""Half a turn gives the same frames as the conjugate specimen, so it need not be tried."""
MOST_TURNED, MOST_SUGGESTED = 3, 3
"""So many orientations are tried at every scale, and so many instruments are then climbed from."""
OTHER_APERTURE = 0.03
"""The spectra tell the aperture no better than this share."""


class _Guess(NamedTuple):
    score: float
    instrument: Array
    mirrored: bool


def _ranked(guesses: Iterable[_Guess]) -> list[_Guess]:
    return sorted(guesses, key=lambda guess: -guess.score)


def _varied(instrument: Array, columns: list[int], values: Array) -> Array:
    """Copies of an instrument, with each row of ``values`` added to these columns."""
    copies = np.tile(instrument, (len(values), 1))
    copies[:, columns] += values
    return copies


class Suggestions:
    """For one setup, from the main window."""

    def __init__(self, data: CalibrationData, setup: FpmSetup) -> None:
        self._data, self._setup = data, setup
        self._likelihood = WeakObject(data.tile(setup, data.main))

    def _scores(
        self, instruments: Array, mirrored: bool, soft: float = 0.05, quick: bool = False
    ) -> Array:
        costs = 4 * np.log1p(((instruments - self._likelihood.stated) / USUAL) ** 2 / 4).sum(axis=1)
        return np.asarray(self._likelihood(instruments, mirrored, soft, quick) - RELUCTANCE * costs)

    def _best(self, instruments: Array, mirrored: bool, soft: float) -> _Guess:
        scores = self._scores(instruments, mirrored, soft, quick=True)
        return _Guess(scores.max(), instruments[scores.argmax()], mirrored)

    def _focused(self, instrument: Array, mirrored: bool) -> _Guess:
        """Defocus shifts the frames against each other, wherever the array's centre is."""
        around = instrument.copy()
        around[DEFOCUS] = self._likelihood.stated[DEFOCUS]
        return self._best(self._likelihood.through_focus(around), mirrored, 0.2)

    def _shifted(self, guess: _Guess) -> _Guess:
        trials = _varied(guess.instrument, [SHIFT_X, SHIFT_Y], SHIFTS)
        return self._best(trials, guess.mirrored, 0.12)

    def _climbed(self, guess: _Guess) -> _Guess:
        """The nearest maximum over all columns, by forward differences in one batch."""
        nudges = np.r_[np.zeros((1, len(STEPS))), np.eye(len(STEPS))] / 10

        def loss(steps: Array) -> tuple[float, Array]:
            scores = self._scores(guess.instrument + (steps + nudges) * STEPS, guess.mirrored)
            return -scores[0], (scores[0] - scores[1:]) * 10

        options = {"maxfun": CLIMBING_STEPS}
        found = minimize(loss, 0 * STEPS, jac=True, method="L-BFGS-B", options=options)
        return _Guess(-found.fun, guess.instrument + found.x * STEPS, guess.mirrored)

    def _as_setup(self, guess: _Guess) -> FpmSetup:
        setup, instrument = self._setup, guess.instrument
        aperture = setup.optics.numerical_aperture
        spots = self._likelihood.directions(instrument[None], guess.mirrored)[0] * aperture
        spots /= abs(spots / 0.98).clip(min=1)
        na = np.column_stack([spots.real, spots.imag])
        leds = fitted_pose(setup.leds, na, self._data.point_mm(self._data.main))
        higher = (setup.optics.aberrations_rad or [()])[0][4:]
        optics = setup.optics.replace(
            defocus_um=instrument[DEFOCUS] / self._likelihood.rad_per_um,
            aberrations_rad=[(*instrument[ABERRATIONS].round(3).tolist(), *higher)],
        )
        if abs(instrument[LOG_APERTURE]) > OTHER_APERTURE:
            optics = optics.with_aperture(aperture * np.exp(instrument[LOG_APERTURE]))
        return setup.replace(leds=leds, optics=optics)

    def nearby(self) -> list[FpmSetup]:
        """The likeliest for an array about as stated, at any focus. Blank frames give none."""
        if not self._likelihood.informative:
            return []
        start = self._shifted(self._focused(self._likelihood.stated, False))
        return [self._as_setup(self._climbed(start))]

    def anywhere(self) -> list[FpmSetup]:
        """The likeliest few of any orientation and scale, best first."""
        if not self._likelihood.informative:
            return []
        turned = [
            self._shifted(self._focused(self._centred(start, mirrored), mirrored))
            for mirrored in (False, True)
            for start in _varied(self._likelihood.stated, [ROTATION], ROTATIONS[:, None])
        ]
        as_stated = turned.pop(len(ROTATIONS) // 2)
        guesses = []
        for guess in [as_stated, *_ranked(turned)[:MOST_TURNED]]:
            starts = _varied(guess.instrument, [LOG_SCALE], LOG_SCALES[:, None])
            starts[:, DEFOCUS] /= np.exp(LOG_SCALES)
            scaled = (guess._replace(instrument=self._centred(s, guess.mirrored)) for s in starts)
            best = _ranked(map(self._shifted, scaled))[0]
            guesses.append(self._focused(best.instrument, best.mirrored))
        guesses = _ranked(guesses)[:MOST_SUGGESTED]
        return list(map(self._as_setup, _ranked(map(self._climbed, guesses))))

    def _centred(self, instrument: Array, mirrored: bool) -> Array:
        """Shifted so that the bright frames' LEDs lie around the axis, if they were lit singly."""
        spots = self._likelihood.directions(instrument[None], mirrored)[0]
        middle = spots[self._likelihood.lit].mean()
        centred = instrument.copy()
        centred[[SHIFT_X, SHIFT_Y]] -= middle.real, middle.imag
        centred[[SHIFT_X, SHIFT_Y]] *= not self._data.multiplexed
        return centred
