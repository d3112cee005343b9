"""The pupil and the source, changed only where that predicts left-out data better.

Each change is fitted on half of the frequencies, to the likelihood of ``spectra``. It is kept if
the frames at the other half are then predicted better, by more than chance and by enough to matter.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from codedlight.core.arrays import Array
from codedlight.fpm.dpc.patches import Patches
from codedlight.fpm.dpc.sources import likely_sources, turned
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
ABERRATIONS = (((2, -2), (2, 2)), ((3, -1), (3, 1)), ((4, 0),))
"""Astigmatism, coma and spherical aberration, each of which is kept or dropped as a whole."""
SIGMAS, LEAST_GAIN = 3.0, 0.005
"""A change must lower the held-out surprise by so many standard errors, and by so much."""

Change = Callable[[FpmSetup, float], FpmSetup]
"""Moves one of a setup's values by a number of steps."""


def _with_term(term: int, step: float, setup: FpmSetup, steps: float) -> FpmSetup:
    terms = stated_terms(setup.optics)
    terms[term] = round(terms[term] + step * steps, 4)
    others = [terms[1:].tolist()] * bool(terms[1:].any())
    return setup.replace(optics=setup.optics.replace(defocus_um=terms[0], aberrations_rad=others))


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

    def prefers(self, new: FpmSetup, old: FpmSetup) -> bool:
        gains = self.surprises(old) - self.surprises(new)
        groups = np.unique(self.patches.groups, return_inverse=True)[1]
        sums = np.bincount(groups, gains - gains.mean())
        return bool(gains.mean() > LEAST_GAIN and gains.sum() > SIGMAS * np.linalg.norm(sums))


def _best_steps(cost: Callable[[float], float], scanned: int) -> float:
    """The minimum: from a scan of whole steps, then downhill, then by two parabolas."""
    costs = {float(steps): cost(steps) for steps in range(-scanned, scanned + 1)}
    for _ in range(MOST_STEPS):
        best = min(costs, key=costs.__getitem__)
        costs |= {near: cost(near) for near in (best - 1, best + 1) if near not in costs}
    best = min(costs, key=costs.__getitem__)
    for width in (1.0, 0.25):
        low, middle, high = (
            costs[at] if at in costs else cost(at) for at in (best - width, best, best + width)
        )
        if (curvature := low - 2 * middle + high) > 0:
            best += width * float(np.clip((low - high) / (2 * curvature), -1, 1))
        if abs(best) < LEAST_STEPS / 2:
            break
    return best


def _tried(
    setup: FpmSetup, changes: Sequence[Change], halves: Sequence[_Trial], scanned: int = 1
) -> FpmSetup:
    """``setup`` with these changes fitted, if the held-out half agrees."""
    (fitted, held_out), trial, sizes = halves, setup, []
    for change in changes:
        moved = partial(change, trial)
        sizes.append(_best_steps(lambda steps, to=moved: fitted.surprise(to(steps)), scanned))  # type: ignore[misc]
        trial = moved(sizes[-1])
    return (
        trial if np.linalg.norm(sizes) > LEAST_STEPS and held_out.prefers(trial, setup) else setup
    )


def fit_instrument(setup: FpmSetup, patches: Patches, with_source: bool) -> FpmSetup:
    """One colour's setup with the pupil, and if asked the source, that its frames show."""
    halves = [_Trial.of(patches, parity) for parity in (0, 1)]
    if with_source:
        if len(sources := likely_sources(setup)) > 1:  # Nothing is fitted, so all data choose.
            setup = min(sources, key=_Trial(patches).surprise)
        setup = _tried(setup, [_with_turn], halves)
    focus = partial(_with_term, 0, FOCUS_STEP_DEPTHS * setup.optics.depth_of_field_um)
    setup = _tried(setup, [focus], halves, FOCUS_STEPS)
    for orders in ABERRATIONS:
        terms = [partial(_with_term, 1 + ZERNIKE_ORDERS.index(o), TERM_STEP_RAD) for o in orders]
        setup = _tried(setup, terms, halves)
    return setup
