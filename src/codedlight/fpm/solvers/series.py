"""One window through consecutive time points: which are solved alone, and which follow.

A *run* is the time points that one task solves. Its first, and each that cannot follow the one
before, is solved alone with every test. If that passes, later ones follow from it, and inherit its
test results as the best that they can claim. If it passes only narrowly, the next is solved alone
too, and the better of the two leads the other.
"""

from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from codedlight.core.arrays import Array
from codedlight.fpm.diagnostics.residuals import contradicts_patterns, goodness_of_fit
from codedlight.fpm.diagnostics.verdict import FAINT, TileDiagnostics
from codedlight.fpm.physics.estimate import Estimate
from codedlight.fpm.physics.sampling import Window
from codedlight.fpm.solvers import following, motion, multiplexed
from codedlight.fpm.solvers.blending import blended
from codedlight.fpm.solvers.following import Past
from codedlight.fpm.solvers.tile_solver import Fit, SolvedTile, TileSolver

ANOTHER_FIELD = 0.5
"""With a larger ``Start.error``, two time points have nothing to tell each other."""
WORSE_FIT, LEAST_UNEXPLAINED = 3.0, 0.02
"""A time point that followed is solved alone after all if it leaves so many times as much of its
frames unexplained as its leader did, and over this share more."""
SETTLED_RAD, MOST_SETTLING = 0.006, 8
"""A leader's slow phase may still be on its way, which would pass for growth. So the first to
follow is fitted again, up to so many times, until that moves it by less than this."""


class Step(NamedTuple):
    """One time point's fit, and its flow from the one before if that is known."""

    fit: Fit
    flow: Tensor | None = None


def _is_sound(found: TileDiagnostics) -> bool:
    """Whether a fit may be built on. Bare glass has nothing to fail with."""
    failed = found.fault is not None and found.is_judged(FAINT)
    return not (found.blank or found.contradicts_patterns or failed)


@dataclass
class Track:
    """One colour of one window, as time goes on. ``solvers`` has one for each set of patterns."""

    solvers: Sequence[TileSolver]
    window: Window
    channel: int
    _past: Past | None = None
    _tested: TileDiagnostics | None = None
    _compared: bool = False
    _start: Estimate | None = None

    def lead(self, number: int, fit: Fit) -> None:
        """Go on from a fit that was made alone, or from nothing if it failed."""
        self._past = self._tested = None
        if fit.opening is not None and _is_sound(fit.diagnostics):
            self._past = Past.of(number, fit.tile, fit.estimate, fit.opening)
            self._tested = fit.diagnostics

    def alone(self, number: int, saved: Array) -> Fit:
        """The fit of frames that the set with this ``number`` lit, with no help."""
        return self.solvers[number].fit(self.window, saved, self.channel)

    def follow(self, number: int, saved: Array) -> tuple[Fit | None, Tensor | None]:
        """Their fit from the latest one if that can be followed, and the flow if there is one."""
        solver, past, tested = self.solvers[number], self._past, self._tested
        if past is None or tested is None:
            return None, None
        if (unsolved := solver.unsolved(self.window, saved, self.channel, past.grid)) is None:
            return None, None
        tile, start = unsolved.tile, following.start_from(past, number, unsolved.tile)
        if not start.error < ANOTHER_FIELD:
            return None, None
        has_same_frames = list(unsolved.diagnostics.left_out_frames) == list(tested.left_out_frames)
        if not (start.change < following.MOST_CHANGE and has_same_frames):
            return None, start.flow
        estimate = following.finished(tile, start, past, solver.quality)
        found = replace(
            unsolved.diagnostics,
            **goodness_of_fit(tile, estimate)._asdict(),
            pupil_terms=estimate.pupil_terms.tolist(),
            contradicts_patterns=contradicts_patterns(tile),
            contrast=tested.contrast,
            prediction_error=tested.prediction_error and max(tested.prediction_error, start.error),
            slow_phase_rad=tested.slow_phase_rad,
            disagreement_rad=tested.disagreement_rad,
            followed=True,
        )
        allowed = WORSE_FIT * (tested.unexplained or 0) + LEAST_UNEXPLAINED
        if not _is_sound(found) or (found.unexplained or 0) > allowed:
            return None, start.flow
        self._past, self._compared = past.then(number, tile, estimate), False
        self._start = start.estimate
        return Fit(tile, estimate, found, None, past.opening), start.flow

    def step(self, number: int, saved: Array) -> Step:
        """The next time point, with help from the past alone."""
        fit, flow = self.follow(number, saved)
        if fit is None:
            self.lead(number, fit := self.alone(number, saved))
        return Step(fit, flow)

    def steps(self, numbers: Sequence[int], saved: Array, returns: bool) -> Iterator[Step]:
        """Those of a whole run. If it ``returns``, one that was solved alone follows the next."""
        held: Step | None = None
        for at, number in enumerate(numbers):
            if held is None:
                step = self.step(number, saved[at])
            else:
                step, leads = self._after(held.fit, number, saved[at])
                fit = self._settled(step.fit, number, saved[at])
                step, leads = step._replace(fit=fit), leads or fit is not step.fit
                if leads or (returns and fit.diagnostics.followed):
                    again, back = copy(self).follow(numbers[at - 1], saved[at - 1])
                    held = held._replace(fit=again or held.fit)
                    if step.flow is None and back is not None:
                        step = step._replace(flow=motion.inverted(back))
                yield held
            held = None if step.fit.diagnostics.followed else step
            if held is None:
                yield step
        if held is not None:
            yield held

    def _settled(self, fit: Fit, number: int, saved: Array) -> Fit:
        """The latest fit, once it has come to rest. A cycle's sets bring each other to rest."""
        for _ in range(MOST_SETTLING * (fit.diagnostics.followed and len(self.solvers) == 1)):
            assert self._start is not None
            if following.slow_change_rad(fit.tile.grid, self._start, fit.estimate) < SETTLED_RAD:
                break
            if (again := self.follow(number, saved)[0]) is None:
                break
            fit = again
        return fit

    def _after(self, first: Fit, number: int, saved: Array) -> tuple[Step, bool]:
        """The step after one that was solved alone, and whether it is the better one to lead."""
        error = first.diagnostics.prediction_error or 0
        if error < multiplexed.UNCONVINCING or self._compared:
            return self.step(number, saved), False
        second, self._compared = self.alone(number, saved), True
        leads = (second.diagnostics.prediction_error or np.inf) < error
        fit, flow = (None, None) if leads else self.follow(number, saved)
        if fit is None:
            self.lead(number, second)
        return Step(fit or second, flow), leads


def _with_neighbours(steps: Iterable[Step], blends: bool) -> Iterator[Fit]:
    """Each fit, with what its two neighbours add if it ``blends``. Only three are held at once."""
    later = iter(steps)
    before, now = None, next(later, None)
    while now is not None:
        after, fit = next(later, None), now.fit
        sides = [] if before is None or now.flow is None else [(before.fit, now.flow)]
        if after is not None and after.flow is not None:
            sides.append((after.fit, motion.inverted(after.flow)))
        near = [
            motion.moved(fit.tile.grid, side.estimate, flow)
            for side, flow in sides
            if blends and _is_sound(side.diagnostics) and _is_sound(fit.diagnostics)
        ]
        estimate = blended(fit.tile.grid, fit.estimate, near) if near else fit.estimate
        yield fit._replace(estimate=estimate, in_movie=bool(sides))
        before, now = now, after


@dataclass(frozen=True)
class RunSolver:
    """The task that threads and clusters share. With ``blends``, later time points count too."""

    solver: TileSolver
    blends: bool

    def tracks(self, window: Window) -> list[Track]:
        """One for each colour. They follow the physics, and a model comes afterwards."""
        plain = replace(self.solver, learned=()).sets
        return [Track(plain, window, channel) for channel in range(self.solver.setup.channels)]

    def solved(self, number: int, fits: Sequence[Fit]) -> SolvedTile:
        """One time point, from the fits of its ``tracks``."""
        solver = self.solver.sets[number]
        return solver.rendered([solver.restored(*each) for each in enumerate(fits)])

    @torch.inference_mode()
    def __call__(self, numbers: Sequence[int], window: Window, saved: Array) -> list[SolvedTile]:
        """``saved`` has what ``TileSolver`` takes for each time point, and ``numbers`` its set."""
        if len(numbers) == 1:
            return [self.solver.sets[numbers[0]](window, saved[0])]
        colours = [track.steps(numbers, saved, self.blends) for track in self.tracks(window)]
        fits = [_with_neighbours(own, self.blends) for own in colours]
        return [self.solved(number, each) for number, *each in zip(numbers, *fits, strict=True)]
