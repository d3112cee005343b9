"""The coarse search: which way round the array is, roughly where, and how far from focus."""

from cmath import pi, rect
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from codedlight.fpm.calibration.bright_field import directions_by_brightness
from codedlight.fpm.calibration.data import CalibrationData
from codedlight.fpm.calibration.pose import (
    PoseChange,
    fitted_pose,
    pose_change,
    reoriented,
    with_change,
)
from codedlight.fpm.calibration.suggestions import Suggestions
from codedlight.fpm.calibration.trials import GOOD_ENOUGH, HOPELESS, UNSURE, Trial, quick_fit
from codedlight.fpm.physics.leds import illumination_na
from codedlight.fpm.setup import FpmSetup
from codedlight.fpm.solvers.prediction import LEAST_GAIN

SAME_PLACE, SAME_FOCUS = 0.04, 0.25
"""In apertures and in depths of field. Fits from starts that differ by less end alike."""
SHIFTS, MISPLACED = ((0.15, 0), (0.07, 0.5)), 0.25
"""A few multiplexed frames let a fit mend only the smallest shifts of the array. So above this
error it starts again from rings of shifts, with these radii in apertures and turns in sixths."""


def _same_start(one: FpmSetup, other: FpmSetup) -> bool:
    aperture = one.optics.numerical_aperture
    old, new = (illumination_na(setup.leds) @ [1, 1j] / aperture for setup in (one, other))
    moves = abs(new - old) / abs(old).clip(min=1)
    refocus_um = abs(one.optics.defocus_um[0] - other.optics.defocus_um[0])
    refocus = refocus_um / one.optics.depth_of_field_um
    return bool(moves.mean() < SAME_PLACE and refocus < SAME_FOCUS)


@dataclass
class _Contest:
    """The best fit so far, and the setups that fits have started from or ended at."""

    data: CalibrationData
    best: Trial
    tried: list[FpmSetup]

    @property
    def open(self) -> bool:
        return self.best.error > GOOD_ENOUGH

    def enter(self, rival: FpmSetup) -> None:
        """Another orientation must win by far, since it is a gross mistake of the setup's."""
        if any(_same_start(rival, earlier) for earlier in self.tried):
            return
        trial, best = quick_fit(self.data, rival), self.best
        self.tried += [rival, trial.setup]
        if reoriented(pose_change(best.setup, trial.setup)):
            wins = trial.overturns(best)
        else:
            wins = trial.beats(best) or trial.prediction.gain_over(best.prediction) > 3 * LEAST_GAIN
        self.best = trial if wins else best

    def enter_while_open(self, rivals: Iterable[FpmSetup]) -> None:
        for rival in rivals if self.open else ():
            self.enter(rival)
            if not self.open:
                break


def _rivals(
    contest: _Contest, setup: FpmSetup, nearby: list[FpmSetup], suggestions: Suggestions
) -> Iterator[FpmSetup]:
    """The likeliest first. Thick specimens fool the spectra about the focus most of all."""
    data = contest.data
    yield from (s.replace(optics=setup.optics) for s in nearby)
    if (na := directions_by_brightness(data.tile(setup, data.main))) is not None:
        leds = fitted_pose(setup.leds, na[:, ::-1], data.point_mm(data.main))
        yield contest.best.setup.replace(leds=leds)
    yield from suggestions.anywhere()
    # Half a turn gives the conjugate specimen, so four of the eight orientations are distinct.
    for mirrored, rotation_deg in ((True, 0), (True, 90), (False, 90)):
        if contest.best.error > UNSURE:
            change = PoseChange(mirrored, rotation_deg, 1, 0)
            yield setup.replace(leds=with_change(setup.leds, change))


def _shifted(setup: FpmSetup, apertures: float, turn: float) -> Iterator[FpmSetup]:
    """The array moved so far in each of six directions."""
    for sixth in range(6):
        shift = rect(apertures * setup.optics.numerical_aperture, (sixth + turn) * pi / 3)
        yield setup.replace(leds=with_change(setup.leds, PoseChange(False, 0, 1, shift)))


def search(data: CalibrationData, setup: FpmSetup) -> Trial:
    """The coarse geometry that predicts best. The stated one stands unless it is beaten."""
    stated, suggestions = quick_fit(data, setup), Suggestions(data, setup)
    contest = _Contest(data, stated, [setup, stated.setup])
    nearby = suggestions.nearby()
    for rival in nearby:
        contest.enter(rival)
    contest.enter_while_open(_rivals(contest, setup, nearby, suggestions))
    for apertures, turn in SHIFTS if data.multiplexed else ():
        if MISPLACED < contest.best.error < HOPELESS:
            contest.enter_while_open(_shifted(contest.best.setup, apertures, turn))
    return contest.best
