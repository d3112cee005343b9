"""A stretch of a movie or a stack, from readings to images.

Each frame is first repaired, solved and tested alone, with its own set of patterns. ``together``
then lets its neighbours inform it.
"""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from codedlight.core.arrays import Array
from codedlight.core.errors import InputError
from codedlight.core.remarks import Remarks
from codedlight.core.series import pieces
from codedlight.core.settings import Settings
from codedlight.singlepixel.calibration.components import on_host
from codedlight.singlepixel.calibration.frames import FEWEST_PATTERNS
from codedlight.singlepixel.calibration.turns import found_sets, stuck_frames
from codedlight.singlepixel.diagnostics.scores import FrameScores
from codedlight.singlepixel.diagnostics.sharing import (
    least_support,
    offset_remarks,
    sharing_remarks,
)
from codedlight.singlepixel.diagnostics.verdict import FAILED
from codedlight.singlepixel.physics.detector import Measurements, linearise, received
from codedlight.singlepixel.setup import SinglePixelSetup
from codedlight.singlepixel.sharing.neighbours.window import can_share
from codedlight.singlepixel.solvers.batch import OUTPUT_PIXELS, BatchSolver, SolvedBatch
from codedlight.singlepixel.solvers.together import MOST_WINDOW_FRAMES, Frames, Together


def why_alone(setup: SinglePixelSetup, settings: Settings) -> str | None:
    """Why frames cannot inform each other, if they cannot."""
    if settings.method == "back-projection":
        return "back-projection shows each frame's own readings alone"
    if not can_share(setup):
        return f"{setup.cycle_count:,} patterns of this shape are past the limit for sharing"
    return None


class SeriesSolver:
    """For one instrument whose patterns cycle, or whose frames are to inform each other."""

    def __init__(self, setup: SinglePixelSetup, settings: Settings) -> None:
        self._setup = setup = setup.first(settings.count)
        self._neighbours, settings = settings.neighbours, replace(settings, count=None)
        self.of_sets = [BatchSolver(setup.of_set(n), settings) for n in range(setup.cycle)]
        self._why_alone = why_alone(setup, settings)
        if self._why_alone and settings.neighbours:
            raise InputError(f"{self._why_alone}. Leave out neighbours.")
        self.shares = settings.neighbours != 0 and not self._why_alone
        self._together = Together(setup, settings) if self.shares else None
        self.margin = self._together.margin if self._together else 0
        most = max(OUTPUT_PIXELS // math.prod(setup.image.shape), self.margin, 1)
        self.batch = min(
            most, MOST_WINDOW_FRAMES if self.shares else self.of_sets[0].batch * setup.cycle
        )
        """How many frames are solved most efficiently at once, without their margins."""

    @torch.inference_mode()
    def __call__(self, readings: Array, stated: Array, wanted: slice) -> SolvedBatch:
        """The images of the ``wanted`` frames of (frames, readings), with these ``stated`` sets."""
        solved, frames = self._solve(readings, stated, stated, wanted)
        if self._together is None or frames is None:
            return _with_strays(solved, (self._found(readings, stated, True) != stated)[wanted])
        cycle, least = self._setup.cycle, least_support(self._setup.cycle_count)
        is_trusted = cycle == 1 or _support(solved).min() > least
        rivals = [self._found(readings, stated, is_trusted)]
        if not is_trusted:
            rivals.append((stated + self._together.likeliest_offset(frames)) % cycle)
        # A frame alone can favour the wrong set. Only the right ones predict each other.
        for sets in np.unique(rivals, axis=0):
            if (sets != stated).any():
                rival = self._solve(readings, stated, sets, wanted)[0]
                if _support(rival).mean() > max(_support(solved).mean(), least):
                    solved = rival
        return solved

    def _found(self, readings: Array, stated: Array, is_trusted: bool) -> Array:
        predictors = [solver.predictor for solver in self.of_sets if solver.predictor]
        if len(predictors) < 2 or self._setup.pattern_count < FEWEST_PATTERNS:
            return stated
        light = on_host(received(self.of_sets[0].used(readings), self._setup.readings))
        return found_sets(predictors, light, stated, is_trusted)

    def _solve(
        self, readings: Array, stated: Array, sets: Array, wanted: slice
    ) -> tuple[SolvedBatch, Frames | None]:
        """The images under these ``sets``, and if they were shared, all the frames before that."""
        alone, measured = self.each_alone(readings, sets)
        offsets = torch.from_numpy((sets - stated)[wanted] % self._setup.cycle)
        widths = None if alone.half_widths is None else alone.half_widths[wanted]
        scores = replace(alone.scores[wanted], set_offset=offsets)
        own = SolvedBatch(alone.images[wanted], widths, scores)
        is_stuck = self._is_stuck(readings, alone.images, sets)[wanted]
        if self._together is None or measured is None:
            return _with_strays(own, is_stuck), None
        means = self._means(alone.images, measured, sets, self._together.solver.forward.flat_light)
        frames = Frames(measured, alone.scores, torch.tensor(sets), means)
        return _with_strays(self._together(frames, wanted, own), is_stuck), frames

    def _is_stuck(self, readings: Array, images: Array, sets: Array) -> Array:
        """Which frames were read with the set of the one before, as their own images tell."""
        if self._setup.cycle == 1:
            return np.zeros(len(sets), bool)
        values = (
            linearise(self.of_sets[0].used(readings), self._setup.readings).values.cpu().numpy()
        )
        expected = np.zeros(len(sets) - 1)
        for number in np.unique(sets[:-1]):
            at = np.flatnonzero(
                (sets[:-1] == number) & (sets[1:] == (number + 1) % self._setup.cycle)
            )
            if len(at):
                own, following = (
                    self.of_sets[n % self._setup.cycle].measure(images[at])
                    for n in (number, number + 1)
                )
                expected[at] = np.square(following - own).mean(1)
        return stuck_frames(np.square(np.diff(values, axis=0)).mean(1), expected)

    def each_alone(self, readings: Array, sets: Array) -> tuple[SolvedBatch, Measurements | None]:
        """Any frames, each from its own readings. Also their measurements, if they are to share."""
        order, parts, measured = [], list[SolvedBatch](), []
        for number in np.unique(sets):
            solver, frames = self.of_sets[number], np.flatnonzero(sets == number)
            for piece in pieces(0, len(frames), solver.batch):
                order.append(frames[piece])
                if self.shares:
                    solved, taken = solver.for_sharing(readings[order[-1]])
                    measured.append(replace(taken, likely_variances=None))
                parts.append(solved if self.shares else solver(readings[order[-1]]))
        back = np.argsort(np.concatenate(order))
        widths = [part.half_widths for part in parts if part.half_widths is not None]
        alone = SolvedBatch(
            np.concatenate([part.images for part in parts])[back],
            np.concatenate(widths)[back] if widths else None,
            FrameScores.concatenate([part.scores for part in parts])[back],
        )
        return alone, Measurements.concatenate(measured)[back] if measured else None

    def _means(self, images: Array, measured: Measurements, sets: Array, flat: Tensor) -> Tensor:
        """Each frame's mean pixel. Where its set is blind to that, its neighbours' stands in."""
        if self._setup.readings.mode == "pairs" and measured.light is not None:
            return measured.light.mean(1) / flat.mean()
        means = images.mean((1, 2))
        sighted = np.flatnonzero(np.array([solver.sees_mean for solver in self.of_sets])[sets])
        if not len(sighted):
            return torch.full((len(means),), float(np.median(means)))
        return torch.from_numpy(np.interp(np.arange(len(means)), sighted, means[sighted])).float()

    def remarks(self, scores: FrameScores, leading: tuple[int, ...], axis: str) -> Remarks:
        """What there is to say of all the frames, which were shared along this ``axis``."""
        remarks, cycle = self.of_sets[0].remarks([scores], leading), self._setup.cycle
        remarks += Remarks((f"The frames took {cycle} sets of patterns in turn.",) * (cycle > 1))
        if scores.set_offset is not None:
            remarks += offset_remarks(scores.set_offset.numpy())
        if self.shares:
            return remarks + sharing_remarks(scores, axis, self._neighbours)
        why = f": {self._why_alone}" if self._why_alone else ""
        return remarks + Remarks((f"Each frame was solved alone{why}.",))


def _with_strays(solved: SolvedBatch, is_stray: Array) -> SolvedBatch:
    faults = solved.scores.faults
    faults = replace(faults, stray=faults.stray.maximum(FAILED * torch.from_numpy(is_stray)))
    return solved._replace(scores=replace(solved.scores, faults=faults))


def _support(solved: SolvedBatch) -> Array:
    return solved.scores.sharing.support.numpy() if solved.scores.sharing else np.zeros(1)
