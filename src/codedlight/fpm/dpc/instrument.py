"""The pupil and the source, changed only where that predicts left-out data better.

Each change is fitted on half of the frequencies, to the likelihood of ``spectra``. It is kept if
the frames at the other half are then predicted better, by more than chance and by enough to matter.
Thick cells are dark where they slope, which the linear model takes for defocus. So the pupil is
fitted to contrast from which ``thickness`` has taken that.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from codedlight.core.arrays import Array
from codedlight.fpm.dpc import solver
from codedlight.fpm.dpc.frames import cycles_of
from codedlight.fpm.dpc.patches import LEAST_FREQUENCIES, Patches, patches_of
from codedlight.fpm.dpc.sources import gap, likely_sources, turned
from codedlight.fpm.dpc.spectra import Sample, fit_powers
from codedlight.fpm.dpc.transfer import transfer_of
from codedlight.fpm.physics.pupil import ZERNIKE_ORDERS, stated_terms
from codedlight.fpm.setup import FpmSetup

RADIUS_PX = 32
"""Of the pupil in the trials, and so the side of their patches in units of λ / NA."""
FOCUS_STEP_DEPTHS, FOCUS_STEPS = 0.4, 8
"""The scan of the focus, each way. A step is 1.3 rad at the pupil's edge."""
TERM_STEP_RAD, TURN_STEP_DEG = 0.25, 8.0
MOST_STEPS = 4
"""A search from the stated value goes so many steps at most."""
LEAST_STEPS = 0.5
"""A change by less than this share of a step hardly shows, and a thick specimen can mimic it."""
ASTIGMATISM, COMA = ((2, -2), (2, 2)), ((3, -1), (3, 1))
"""Each is kept or dropped as a whole. Spherical aberration cannot be told from thickness."""
ANOTHER_PHASE = 0.5
"""Two phases are different images if they differ by this share of the larger, in RMS."""
LEAST_CONTRAST = 0.05
"""Frames that differ by less than this share of their structure do not show a turn."""
ALIASED_CYCLES = 0.5
"""With a wider pupil than this, in cycles a pixel, the camera's aliasing passes for aberration."""
SIGMAS = 3.0
"""A change must lower the held-out surprise by so many standard errors."""
LEAST_GAIN, LEAST_FOCUS_GAIN = 0.05, 0.005
"""And by so much, since the model is never exact. Defocus is common, and needs less evidence."""

Change = Callable[[FpmSetup, float], FpmSetup]
"""Moves one of a setup's values by a number of steps."""


def _with_term(term: int, step: float, setup: FpmSetup, steps: float) -> FpmSetup:
    terms = stated_terms(setup.optics)
    terms[term] = round(terms[term] + step * steps, 4)
    others = [terms[1:].tolist()] * bool(terms[1:].any())
    return setup.replace(optics=setup.optics.replace(defocus_um=terms[0], aberrations_rad=others))


def _aberration(orders: Sequence[tuple[int, int]]) -> list[Change]:
    return [partial(_with_term, 1 + ZERNIKE_ORDERS.index(each), TERM_STEP_RAD) for each in orders]


def _with_turn(setup: FpmSetup, steps: float) -> FpmSetup:
    return turned(setup, round(TURN_STEP_DEG * steps, 1))


@dataclass(frozen=True)
class _Trial:
    """Some patches, or half of their frequencies."""

    patches: Patches

    @classmethod
    def of(cls, patches: Patches, parity: int) -> "_Trial":
        own, kept = patches.groups % 2 == parity, patches.kept.copy()
        kept[kept] = own
        sample = Sample(patches.sample.values[..., own], patches.sample.radii[own])
        return cls(replace(patches, sample=sample, kept=kept, groups=patches.groups[own]))

    def surprises(self, setup: FpmSetup) -> Array:
        transfer = self.patches.transfer(transfer_of(setup, RADIUS_PX))
        return fit_powers(self.patches.sample, transfer, coupled=True).surprise

    def surprise(self, setup: FpmSetup) -> float:
        return float(self.surprises(setup).mean())

    def confirms(self, gains: Array, least: float = LEAST_GAIN) -> bool:
        """Whether these falls in the surprise at each frequency are real, and large enough."""
        sample, groups = self.patches.sample, np.unique(self.patches.groups, return_inverse=True)[1]
        sums = np.bincount(groups, gains - sample.mean(gains)[sample.rings])
        return bool(gains.mean() > least and gains.sum() > SIGMAS * np.linalg.norm(sums))


def _best_steps(cost: Callable[[float], float], scanned: int, walked: int = MOST_STEPS) -> float:
    """The minimum: from a scan of whole steps, then downhill, then by halving the step."""
    costs = {float(steps): cost(steps) for steps in range(-scanned, scanned + 1)}
    best = min(costs, key=costs.__getitem__)
    for width in (*[1.0] * walked, 0.5, 0.25, 0.125):
        costs |= {near: cost(near) for near in (best - width, best + width) if near not in costs}
        best = min(costs, key=costs.__getitem__)
        if width < 1 and walked and not best:
            break
    return best


def _fitted(setup: FpmSetup, changes: Sequence[Change], half: _Trial, scanned: int) -> FpmSetup:
    """``setup`` with each change fitted in turn, or itself if they come out small."""

    def cost(start: FpmSetup, change: Change, steps: float) -> float:
        return half.surprise(change(start, steps))

    trial, sizes = setup, []
    for change in changes:
        sizes.append(_best_steps(partial(cost, trial, change), scanned))
        trial = change(trial, sizes[-1])
    return trial if np.linalg.norm(sizes) > LEAST_STEPS else setup


def _tried(
    setup: FpmSetup, changes: Sequence[Change], halves: Sequence[_Trial], scanned: int = 1
) -> FpmSetup:
    """``setup`` with these changes fitted to the first half, if the second confirms them."""
    trial, held_out = _fitted(setup, changes, halves[0], scanned), halves[1]
    if trial is setup or not held_out.confirms(
        held_out.surprises(setup) - held_out.surprises(trial)
    ):
        return setup
    return trial


def _patches(setup: FpmSetup, contrast: Array) -> Patches:
    """Without the slow frequencies that a source inside the aperture's edge hardly shows."""
    return patches_of(contrast, cycles_of(setup), RADIUS_PX, 2 * gap(setup))


def _halves(patches: Patches) -> list[_Trial]:
    return [_Trial.of(patches, parity) for parity in (0, 1)]


class _Solved(NamedTuple):
    """A setup, its phase, and the halves of the contrast that thickness leaves under it."""

    setup: FpmSetup
    phase: Array
    halves: list[_Trial]

    @classmethod
    def of(cls, setup: FpmSetup, frames: Array) -> "_Solved":
        solution = solver.solve(frames, cycles_of(setup), transfer_of(setup, RADIUS_PX), "best")
        return cls(setup, solution.phase, _halves(_patches(setup, solution.thin_contrast)))

    def beats(self, other: "_Solved") -> bool:
        mine, theirs = (each.halves[1].surprises(each.setup) for each in (self, other))
        return self.halves[1].confirms(theirs - mine, LEAST_FOCUS_GAIN)


def _with_source(setup: FpmSetup, patches: Patches) -> FpmSetup:
    if len(sources := likely_sources(setup)) > 1:  # Nothing is fitted, so all the data choose.
        setup = min(sources, key=_Trial(patches).surprise)
    sample = patches.sample
    if sample.differences.sum() * setup.frame_count < LEAST_CONTRAST * sample.energy.sum():
        return setup
    return _tried(setup, [_with_turn], _halves(patches))


def _focused(setup: FpmSetup, frames: Array, focus: Change) -> tuple[_Solved, bool]:
    """The defocus that the frames show, and whether its opposite fits too, with another phase.

    The linear model hardly tells the two apart, so each is solved for in full, unless the setup
    states the side.
    """
    stated = _Solved.of(setup, frames)
    trial = _fitted(setup, [focus], stated.halves[0], FOCUS_STEPS)
    if trial is setup:
        return stated, False
    side = np.sign(setup.optics.defocus_um[0])
    optics = [
        trial.optics.replace(defocus_um=float(sign * abs(trial.optics.defocus_um[0])))
        for sign in ([side] if side else [1, -1])
    ]
    sides = [_Solved.of(trial.replace(optics=own), frames) for own in optics]
    best, *others = sorted(sides, key=lambda own: own.halves[0].surprise(own.setup))
    if not best.beats(stated):
        return stated, False
    ambiguous = any(
        (best.phase - other.phase).std() > ANOTHER_PHASE * max(best.phase.std(), other.phase.std())
        and not best.beats(other)
        for other in others
    )

    def cost(steps: float) -> float:
        return sum(half.surprise(focus(best.setup, steps)) for half in best.halves)

    return best._replace(setup=focus(best.setup, _best_steps(cost, 0, 0))), ambiguous


def fit_instrument(
    setup: FpmSetup, frames: Array, with_source: bool, with_aberrations: bool = True
) -> tuple[FpmSetup, bool]:
    """One colour's setup with the pupil, and if asked the source, that its frames show.

    The flag is set if they do not show on which side of the focus the specimen lies.
    """
    cycles = cycles_of(setup)
    patches = _patches(setup, solver.contrast_images(frames, cycles, transfer_of(setup, RADIUS_PX)))
    if len(patches.groups) < LEAST_FREQUENCIES or cycles.max() > ALIASED_CYCLES:
        return setup, False
    setup = _with_source(setup, patches) if with_source else setup
    focus = partial(_with_term, 0, FOCUS_STEP_DEPTHS * setup.optics.depth_of_field_um)
    (setup, _, halves), ambiguous = _focused(setup, frames, focus)
    if not with_aberrations:
        return setup, ambiguous
    if (astigmatic := _tried(setup, _aberration(ASTIGMATISM), halves)) is not setup:
        setup = _tried(astigmatic, [focus], halves, FOCUS_STEPS)  # It may have hidden the focus.
    return _tried(setup, _aberration(COMA), halves), ambiguous
