"""A stretch of a movie or a stack, from readings to images, with its neighbours' help.

1. Each frame is repaired, solved and tested alone, with the set that it turns out to have.
2. ``sharing.neighbours`` estimates what each sound frame would have read under the whole cycle.
3. The same method or model solves those values.
4. A frame keeps its own image as far as it has nothing in common with its neighbours, and wholly if
   the shared image does not explain its own readings.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from codedlight.core.arrays import Array
from codedlight.core.errors import InputError
from codedlight.core.remarks import Remarks
from codedlight.core.settings import Settings
from codedlight.singlepixel.calibration.components import on_host
from codedlight.singlepixel.calibration.frames import FEWEST_PATTERNS
from codedlight.singlepixel.calibration.turns import found_sets
from codedlight.singlepixel.diagnostics.blank import blank_frames
from codedlight.singlepixel.diagnostics.faults import PATTERN_ERROR
from codedlight.singlepixel.diagnostics.scores import FrameScores, SharingScores
from codedlight.singlepixel.diagnostics.sharing import (
    offset_remarks,
    sharing_remarks,
    with_neighbours,
)
from codedlight.singlepixel.physics.detector import Measurements, received
from codedlight.singlepixel.setup import SinglePixelSetup
from codedlight.singlepixel.sharing.neighbours.grid import interpolated
from codedlight.singlepixel.sharing.neighbours.window import Shared, Window, can_share
from codedlight.singlepixel.solvers.batch import OUTPUT_PIXELS, BatchSolver, SolvedBatch
from codedlight.singlepixel.solvers.cycle import CycleSolver
from codedlight.singlepixel.solvers.variation import residuals

MOST_WINDOW_FRAMES = 96
"""Frames that are shared at once, without their margins. A longer window gains no more."""
LEAST_MARGIN = 12
"""Frames on either side of a window that inform it, or a third more than the cycle if longer."""
LEFT_OUT = 1e8
"""The factor on the variance of a reading that must inform nothing."""
ALL_SHARED, NONE_SHARED = 0.1, 0.4
"""Of ``Shared.novelty``. Between them, the mean of both images beats either."""
WORSE_FIT, GOOD_FIT = 1.3, 1.6
"""A shared image is dropped if its misfit is over so many times the frame's own, and over this."""
NORMAL_90 = 1.645
"""The half-width of a 90% interval, in standard deviations."""


def windows(neighbours: int | None, cycle: int) -> tuple[int, int]:
    """The frames of a window and of each margin, such that none is informed from too far away."""
    margin = max(LEAST_MARGIN, cycle + cycle // 3)
    if neighbours is None:
        return MOST_WINDOW_FRAMES, margin
    margin = min(margin, neighbours - neighbours // 3)
    return min(neighbours - margin + 1, MOST_WINDOW_FRAMES), margin


def pieces(start: int, stop: int, most: int) -> Iterator[slice]:
    """The fewest nearly equal slices of at most so many frames."""
    edges = np.linspace(start, stop, -(-(stop - start) // most) + 1).round().astype(int).tolist()
    return map(slice, edges[:-1], edges[1:])


def with_margin(piece: slice, margin: int, length: int) -> slice:
    """A slice of a series of this ``length``, and its margins."""
    return slice(max(piece.start - margin, 0), min(piece.stop + margin, length))


class SeriesSolver:
    """For one instrument whose patterns cycle, or whose frames are to inform each other."""

    def __init__(self, setup: SinglePixelSetup, settings: Settings) -> None:
        self._setup = setup = setup.first(settings.count)
        self._neighbours, settings = settings.neighbours, replace(settings, count=None)
        self._alone = [BatchSolver(setup.of_set(n), settings) for n in range(setup.cycle)]
        self._why_alone = why_alone(setup, settings)
        if self._why_alone and settings.neighbours:
            raise InputError(f"{self._why_alone}. Leave out neighbours.")
        self.shares = settings.neighbours != 0 and not self._why_alone
        self._window_frames, self.margin = windows(settings.neighbours, setup.cycle)
        most = max(OUTPUT_PIXELS // math.prod(setup.image.shape), 1)
        self.batch = min(most, self._alone[0].batch * setup.cycle)
        """How many frames are solved most efficiently at once, without their margins."""
        if self.shares:
            self._window, self._cycle = (
                Window(setup, settings.quality),
                CycleSolver(setup, settings),
            )
            self.batch = min(max(most, self.margin), MOST_WINDOW_FRAMES)
        else:
            self.margin = 0

    @torch.inference_mode()
    def __call__(self, readings: Array, stated: Array, wanted: slice) -> SolvedBatch:
        """The images of the ``wanted`` frames of (frames, readings), with these ``stated`` sets."""
        sets = self._found_sets(readings, stated)
        alone, measured = self._each_alone(readings, sets)
        offsets = torch.from_numpy((sets - stated)[wanted] % self._setup.cycle)
        widths = None if alone.half_widths is None else alone.half_widths[wanted]
        scores = replace(alone.scores[wanted], set_offset=offsets)
        own = SolvedBatch(alone.images[wanted], widths, scores)
        if measured is None:
            return own
        means = self._means(alone, measured, sets)
        is_sound = _sound(alone.scores) & (means > 0)
        nothing = torch.zeros(len(own.images))
        if is_sound.sum() < 2:
            return own._replace(scores=replace(own.scores, sharing=SharingScores(nothing, nothing)))
        means = torch.where(is_sound, means, means[is_sound].median())
        numbers = torch.from_numpy(np.array(sets))
        shared = self._shared(measured, means, is_sound, numbers, wanted, alone.scores)
        return self._joined(
            own, shared, measured[wanted], means[wanted], is_sound[wanted], numbers[wanted]
        )

    def _found_sets(self, readings: Array, stated: Array) -> Array:
        predictors = [solver.predictor for solver in self._alone if solver.predictor]
        if len(predictors) < 2 or self._setup.pattern_count < FEWEST_PATTERNS:
            return stated
        light = on_host(received(self._alone[0].used(readings), self._setup.readings))
        return found_sets(predictors, light, stated)

    def alone(self, readings: Array, sets: Array) -> Array:
        """The images of any frames, each from its own readings."""
        return self._each_alone(readings, sets)[0].images

    def _each_alone(self, readings: Array, sets: Array) -> tuple[SolvedBatch, Measurements | None]:
        order, parts, measured = [], list[SolvedBatch](), []
        for number in np.unique(sets):
            solver, frames = self._alone[number], np.flatnonzero(sets == number)
            for piece in pieces(0, len(frames), solver.batch):
                order.append(frames[piece])
                if self.shares:
                    solved, taken = solver.for_sharing(readings[order[-1]])
                    measured.append(replace(taken, likely_variances=None))
                parts.append(solved if self.shares else solver(readings[order[-1]]))
        back = np.argsort(np.concatenate(order))
        widths = [part.half_widths for part in parts if part.half_widths is not None]
        return SolvedBatch(
            np.concatenate([part.images for part in parts])[back],
            np.concatenate(widths)[back] if widths else None,
            FrameScores.concatenate([part.scores for part in parts])[back],
        ), Measurements.concatenate(measured)[back] if measured else None

    def _means(self, alone: SolvedBatch, measured: Measurements, sets: Array) -> Tensor:
        """Each frame's mean pixel. Where its set is blind to that, its neighbours' stands in."""
        if self._setup.readings.mode == "pairs" and measured.light is not None:
            return measured.light.mean(1) / self._cycle.forward.flat_light.mean()
        means = alone.images.mean((1, 2))
        sighted = np.flatnonzero(np.array([solver.sees_mean for solver in self._alone])[sets])
        if not len(sighted):
            return torch.full((len(means),), float(np.median(means)))
        return torch.from_numpy(np.interp(np.arange(len(means)), sighted, means[sighted])).float()

    def _shared(
        self,
        measured: Measurements,
        means: Tensor,
        is_sound: Tensor,
        sets: Tensor,
        wanted: slice,
        scores: FrameScores,
    ) -> Shared:
        assert measured.variances is not None
        assert scores.fit is not None
        unit, is_known = (
            (self._window.sets.unit * means)[:, None],
            bool(scores.fit.noise_known.all()),
        )
        variances = measured.variances
        if not is_known:  # One frame's few readings tell their noise poorly.
            usual = variances.mean(1)[is_sound].median()
            variances = variances * usual / variances.mean(1, keepdim=True).clamp(min=1e-30)
        is_used = is_sound[:, None] & (measured.clipped == 0)
        values, variances = measured.values / unit * is_used, variances / unit / unit
        variances = torch.where(is_used, variances, LEFT_OUT * (1 + variances[is_sound].median()))
        length, parts = len(values), []
        is_one_window = self._neighbours is not None and length <= self._neighbours + 1
        most = length if is_one_window else self._window_frames
        for piece in pieces(wanted.start, wanted.stop, most):
            seen = with_margin(piece, self.margin, length)
            series = self._window.sets.series(values[seen], variances[seen], sets[seen], is_known)
            parts.append(self._window(series)[piece.start - seen.start : piece.stop - seen.start])
        return Shared.concatenate(parts)

    def _joined(
        self,
        own: SolvedBatch,
        shared: Shared,
        measured: Measurements,
        means: Tensor,
        is_sound: Tensor,
        sets: Tensor,
    ) -> SolvedBatch:
        """Each frame's ``own`` image, moved as far towards the shared one as that deserves."""
        scores, unit, fit = own.scores, self._window.sets.unit * means, own.scores.fit
        assert fit is not None
        variances = shared.variances * unit * unit
        images, widths = self._cycle(shared.values * unit[:, None], variances, means)
        predicted = self._cycle.forward.measure(images).unflatten(1, (self._setup.cycle, -1))
        errors = residuals(
            predicted[torch.arange(len(sets)), sets], measured.values, measured.clipped
        )
        allowed = fit.noise.hypot(PATTERN_ERROR * fit.signal)
        misfit = (errors / allowed[:, None]).square().mean(1).sqrt()
        explains = is_sound & (misfit < (WORSE_FIT * fit.misfit).clamp(min=GOOD_FIT))
        weight = ((NONE_SHARED - shared.novelty) / (NONE_SHARED - ALL_SHARED)).clamp(0, 1)
        weight = torch.where(explains, weight, 0)

        def mixed(alone: Array, together: Tensor) -> Array:
            share = weight[:, None, None]
            return torch.from_numpy(alone).lerp(torch.where(share > 0, together, 0), share).numpy()

        half_widths = None
        if widths is not None and own.half_widths is not None:
            # The model takes the errors to be alike everywhere, but they are higher at events.
            local = interpolated(shared.errors, self._setup.image.shape).sqrt()
            local *= NORMAL_90 * means[:, None, None]
            half_widths = mixed(own.half_widths, widths.maximum(local))
        noise = variances / predicted.flatten(1).var(1)
        period_px = shared.period * math.sqrt(math.prod(self._setup.image.shape))
        scores = with_neighbours(scores, shared, weight, misfit, noise)
        scores = replace(scores, sharing=SharingScores(weight, period_px))
        return SolvedBatch(mixed(own.images, images), half_widths, scores)

    def remarks(self, scores: FrameScores, leading: tuple[int, ...], axis: str) -> Remarks:
        """What there is to say of all the frames, which were shared along this ``axis``."""
        remarks, cycle = self._alone[0].remarks([scores], leading), self._setup.cycle
        remarks += Remarks((f"The frames took {cycle} sets of patterns in turn.",) * (cycle > 1))
        if scores.set_offset is not None:
            remarks += offset_remarks(scores.set_offset.numpy())
        if self.shares:
            return remarks + sharing_remarks(scores, axis, self._neighbours)
        why = f": {self._why_alone}" if self._why_alone else ""
        return remarks + Remarks((f"Each frame was solved alone{why}.",))


def why_alone(setup: SinglePixelSetup, settings: Settings) -> str | None:
    """Why frames cannot inform each other, if they cannot."""
    if settings.method == "back-projection":
        return "back-projection shows each frame's own readings alone"
    if not can_share(setup):
        return f"{setup.cycle_count:,} patterns of this shape are past the limit for sharing"
    return None


def _sound(scores: FrameScores) -> Tensor:
    """The frames whose readings are in their places. Any other must not inform its neighbours."""
    faults = scores.faults
    worst = torch.stack([faults.saturated, faults.unpaired, faults.reversed]).amax(0)
    return (worst <= 1) & ~torch.from_numpy(blank_frames(scores.signal))
