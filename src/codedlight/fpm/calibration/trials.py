"""Putting a setup to the test: a short fit of one window, judged by what it predicts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from codedlight.core.errors import SetupError
from codedlight.fpm.calibration.bright_field import of_wrong_kind
from codedlight.fpm.calibration.data import CalibrationData
from codedlight.fpm.calibration.pose import fitted_pose
from codedlight.fpm.physics.estimate import Estimate
from codedlight.fpm.physics.sampling import Window
from codedlight.fpm.setup import FpmSetup
from codedlight.fpm.solvers import multiplexed, ptychography
from codedlight.fpm.solvers.instrument import Free
from codedlight.fpm.solvers.prediction import DECISIVE, LEAST_GAIN, Prediction, pooled
from codedlight.fpm.solvers.refinement import Stage
from codedlight.fpm.solvers.sequential import (
    BRIGHT_FIELD,
    CLEAR_OF_EDGE,
    INNER,
    WITH_EDGE,
    frames_within,
)
from codedlight.fpm.solvers.tile import Tile

GOOD_ENOUGH = 0.15
"""With a prediction error this small, no other arrangement of the LEDs is worth trying."""
UNSURE = 0.5
"""With a larger one, the instrument may not have been found at all."""
HOPELESS = 0.9
"""A fit that leaves this error has nothing to build on."""
LEAST_BRIGHTNESS = 0.1
"""A change of brightness by less than this share is not worth a test."""
EDGE_PX = 1.5
"""LEDs this near the pupil's edge may be on either side of it."""
MOST_INNER = 36
"""A trial has at most about so many frames within ``INNER``."""
FOLDS = 3
"""A few multiplexed frames hide too few patches to decide by, so a probe hides others in turn."""
MIDDLE = 2.3
"""In apertures. The LEDs within this tell the pose well enough for all of them."""

_POSE = Free.LOW_ORDER_PUPIL | Free.POSE
SPECIMEN_FIRST = [*CLEAR_OF_EDGE, replace(WITH_EDGE, free=Free.LOW_ORDER_PUPIL | Free.SHIFT)]
"""A thick specimen must be found before the LEDs may move, or they take the blame for it."""
_POSING = replace(WITH_EDGE, evaluations=18, free=_POSE | Free.FRAME_GAINS, stray=0.1)
_FROM_SPECIMEN = [*SPECIMEN_FIRST, _POSING]
"""The plan tried first, for LEDs near their stated places."""
_FROM_GEOMETRY = [
    Stage(12, _POSE, BRIGHT_FIELD, EDGE_PX),
    Stage(10, Free.FRAME_GAINS, INNER, EDGE_PX, reweight=True),
    replace(_POSING, wiener=False),
]
"""For LEDs and exposures too far off for any specimen to fit."""
MULTIPLEXED_POSING = replace(
    multiplexed.OPENING[0],
    evaluations=20,
    free=_POSE | Free.BACKGROUNDS,
    stray=0.1,
    settled_rad=0.1,
)
_PROBE = [
    *CLEAR_OF_EDGE,
    WITH_EDGE,
    Stage(5, na_limit=MIDDLE, reweight=True),
    replace(WITH_EDGE, evaluations=16, free=Free.PUPIL, na_limit=MIDDLE, stray=0.1),
]
"""Leaves the LEDs and their brightness as the setup has them."""
_BRIEF = replace(multiplexed.OPENING[0], evaluations=14)
_MULTIPLEXED_PROBE = [*multiplexed.OPENING, replace(_BRIEF, stray=0.1)]


@dataclass(frozen=True)
class Trial:
    """A setup, and how its fit predicted the hidden parts of the frames."""

    setup: FpmSetup
    prediction: Prediction

    @property
    def error(self) -> float:
        """NaN if the frames show too little."""
        return self.prediction.error

    @property
    def rank(self) -> float:
        """The error, or for a trial that shows nothing that of one that predicts nothing."""
        return float(np.nan_to_num(self.error, nan=1.0))

    def overturns(self, other: "Trial") -> bool:
        """Whether this rival is so much better that the other's setup must be a mistake."""
        return self.rank * DECISIVE < other.rank and self.beats(other)

    def beats(self, other: "Trial") -> bool:
        """Frame by frame, or overall where the two put different frames near the axis."""
        plainly = self.rank * DECISIVE**2 < other.error - GOOD_ENOUGH / 2
        return plainly or self.prediction.beats(other.prediction)

    def likely_beats(self, other: "Trial") -> bool:
        """On less evidence, for a fault that is common, such as a misplaced array."""
        return self.beats(other) or self.prediction.beats(other.prediction, sigmas=1)

    def brighter_beats(self, other: "Trial") -> bool:
        """For a change of brightness, where a few frames are enough and their levels count too."""
        own, others = self.prediction.with_levels, other.prediction.with_levels
        changed = np.abs(own.levels - others.levels) > LEAST_BRIGHTNESS / 2
        plainly = own.gain_over(others, changed) > np.log(DECISIVE)
        return own.gain_over(others) > (0.0 if plainly else LEAST_GAIN)


def _thinned(tile: Tile) -> Tile:
    """Where the LEDs lie close together, an even share of the frames is enough for a trial."""
    count = len(frames_within(tile, tile.initial, INNER)) if tile.usable.any() else 0
    if tile.grid.modes.multiplexed or count <= MOST_INNER:
        return tile
    return tile.without(
        np.flatnonzero(np.arange(len(tile.usable)) * 2**0.5 % 1 > MOST_INNER / count)
    )


def _put_to_test(tile: Tile, plan: Sequence[Stage]) -> tuple[Estimate, Prediction]:
    """A frame that is plainly of another kind than the LEDs make it counts as not predicted."""
    estimate, found = ptychography.put_to_test(_thinned(tile), plan)
    wrong = of_wrong_kind(tile, estimate)
    errors, signals = np.where(wrong, 1, found.errors), np.where(wrong, 1, found.signals)
    return estimate, replace(found, errors=errors, signals=signals)


def probe(data: CalibrationData, setup: FpmSetup) -> Trial:
    """The setup just as it is, on the main window."""
    tile, plan = data.tile(setup, data.main), _MULTIPLEXED_PROBE if data.multiplexed else _PROBE
    folds = range(FOLDS if data.multiplexed else 1)
    return Trial(setup, pooled([_put_to_test(replace(tile, fold=n), plan)[1] for n in folds]))


def quick_fit(data: CalibrationData, setup: FpmSetup, window: Window | None = None) -> Trial:
    """Fit the pose and the focus to the frames near the axis, by default on the small window."""
    window = window or data.small
    if data.multiplexed:
        return _fit(data, setup, window, [_BRIEF, MULTIPLEXED_POSING])
    first = _fit(data, setup, window, _FROM_SPECIMEN)
    if not GOOD_ENOUGH < first.error < HOPELESS:
        return first
    second = _fit(data, setup, window, _FROM_GEOMETRY)
    return second if second.beats(first) else first


def _fit(data: CalibrationData, setup: FpmSetup, window: Window, plan: Sequence[Stage]) -> Trial:
    estimate, prediction = _put_to_test(data.tile(setup, window), plan)
    try:
        leds = fitted_pose(setup.leds, estimate.na[:, ::-1], data.point_mm(window))
        optics = setup.optics.replace(defocus_um=estimate.pupil_terms[0])
    except SetupError:  # The fit ran off to an instrument that cannot exist.
        return Trial(setup, replace(prediction, errors=prediction.errors * 0 + 1))
    return Trial(setup.replace(leds=leds, optics=optics), prediction)
