"""Better images of frames that were each solved alone, from their neighbours' readings too.

1. ``sharing.neighbours`` estimates what each sound frame would have read under the whole cycle.
2. The same method or model solves those values. A model is weighed against none in each window.
3. A frame keeps its own image as far as it has nothing in common with its neighbours, and wholly if
   the shared values do not explain its own readings.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from codedlight.core.arrays import Array
from codedlight.core.metrics import NORMAL_90
from codedlight.core.series import pieces
from codedlight.core.settings import Settings
from codedlight.singlepixel.diagnostics.blank import blank_frames
from codedlight.singlepixel.diagnostics.faults import PATTERN_ERROR
from codedlight.singlepixel.diagnostics.scores import FrameScores, SharingScores
from codedlight.singlepixel.diagnostics.sharing import with_neighbours
from codedlight.singlepixel.per_frame import PerFrame
from codedlight.singlepixel.physics.detector import Measurements
from codedlight.singlepixel.setup import SinglePixelSetup
from codedlight.singlepixel.sharing.neighbours.grid import interpolated
from codedlight.singlepixel.sharing.neighbours.process import Series
from codedlight.singlepixel.sharing.neighbours.window import LEFT_OUT, Shared, Window
from codedlight.singlepixel.solvers.batch import SolvedBatch
from codedlight.singlepixel.solvers.cycle import CycleSolver
from codedlight.singlepixel.solvers.variation import residuals

MOST_WINDOW_FRAMES = 96
"""Frames that are shared at once, without their margins. A longer window gains no more."""
LEAST_MARGIN = 12
"""Frames on either side of a window that inform it, or a third more than the cycle if longer."""
MOST_TRIED_FRAMES = 36
"""So many of a window's frames tell a model's share in it to about a tenth."""
ALL_SHARED, NONE_SHARED = 0.1, 0.4
"""Of ``Shared.novelty``. Between them, the mean of both images beats either."""
WORSE_FIT, GOOD_FIT = 1.3, 1.6
"""Shared values are dropped if their misfit is over so many times the frame's own, and this."""


def with_margins(piece: slice, margin: int, length: int) -> tuple[slice, slice]:
    """A piece of a series of this ``length`` with its margins, and where it lies within those."""
    start = max(piece.start - margin, 0)
    within = slice(piece.start - start, piece.stop - start)
    return slice(start, min(piece.stop + margin, length)), within


@dataclass(frozen=True)
class Frames(PerFrame):
    """Consecutive frames, as solving each alone left them."""

    measured: Measurements
    scores: FrameScores
    sets: Tensor
    means: Tensor
    """The mean pixel of each."""


def _sound(frames: Frames) -> Tensor:
    """Those whose readings are light, and in their places. No other may inform its neighbours."""
    faults, blank = frames.scores.faults, torch.from_numpy(blank_frames(frames.scores.signal))
    worst = torch.stack([faults.saturated, faults.unpaired, faults.reversed]).amax(0)
    return (worst <= 1) & ~blank & (frames.means > 0)


def _with_usual_means(frames: Frames, is_sound: Tensor) -> Frames:
    usual = frames.means[is_sound].median()
    return replace(frames, means=torch.where(is_sound, frames.means, usual))


class Together:
    """For one instrument. No frame is informed from further than ``settings.neighbours`` away."""

    def __init__(self, setup: SinglePixelSetup, settings: Settings) -> None:
        self._setup, self._neighbours = setup, settings.neighbours
        self._window, self.solver = Window(setup, settings.quality), CycleSolver(setup, settings)
        self.margin = max(LEAST_MARGIN, setup.cycle + setup.cycle // 3)
        """So many frames on either side of a window inform it."""
        self._most = MOST_WINDOW_FRAMES
        if (neighbours := settings.neighbours) is not None:
            # A window for each frame would use every neighbour, at several times the cost.
            self.margin = min(self.margin, neighbours - neighbours // 3)
            self._most = min(neighbours - self.margin + 1, MOST_WINDOW_FRAMES)

    def __call__(self, frames: Frames, wanted: slice, own: SolvedBatch) -> SolvedBatch:
        """The ``wanted`` ones among the ``frames``, whose ``own`` images these are."""
        if (is_sound := _sound(frames)).sum() < 2:
            nothing = SharingScores(*torch.zeros(3, len(own.images)))
            return own._replace(scores=replace(own.scores, sharing=nothing))
        frames = _with_usual_means(frames, is_sound)
        series, length = self._series(frames, is_sound), len(is_sound)
        is_one_window = self._neighbours is not None and length <= self._neighbours + 1
        parts, shares = [], []
        for piece in pieces(wanted.start, wanted.stop, length if is_one_window else self._most):
            seen, kept = with_margins(piece, self.margin, length)
            parts.append(shared := self._window(series(seen), self.solver.left_out)[kept])
            shares += [self._model_share(shared, frames[piece], is_sound[piece])] * len(
                shared.noise
            )
        shared = Shared.concatenate(parts)
        return self._joined(own, shared, torch.tensor(shares), frames[wanted], is_sound[wanted])

    def likeliest_offset(self, frames: Frames) -> int:
        """How many sets later than stated the frames were read, as their middle cycle tells."""
        if (is_sound := _sound(frames)).sum() < 2:
            return 0
        series = self._series(_with_usual_means(frames, is_sound), is_sound)
        first = max(len(is_sound) - self.margin, 0) // 2
        return self._window.likeliest_offset(series(slice(first, first + self.margin + 2)))

    def _series(self, frames: Frames, is_sound: Tensor) -> Callable[[slice], Series]:
        """What gives any stretch of the frames as the smoother takes it."""
        measured, fit, sets = frames.measured, frames.scores.fit, self._window.sets
        assert fit is not None
        assert measured.variances is not None
        unit, is_known = sets.unit * frames.means[:, None], bool(fit.noise_known.all())
        variances = measured.variances
        if not is_known:  # One frame's few readings tell their noise poorly, and too much is safer.
            shares = variances / variances.mean(1, keepdim=True).clamp(min=1e-30)
            variances = shares * variances[is_sound].mean()
        is_used = is_sound[:, None] & (measured.clipped == 0)
        values, variances = torch.where(is_used, measured.values / unit, 0), variances / unit / unit
        variances = torch.where(is_used, variances, LEFT_OUT * (1 + variances[is_sound].median()))
        return lambda seen: sets.series(values[seen], variances[seen], frames.sets[seen], is_known)

    def _model_share(self, shared: Shared, frames: Frames, is_sound: Tensor) -> float:
        """For one window. Where its readings tell little, the frames' own shares stand in."""
        (sound,) = is_sound.nonzero(as_tuple=True)
        if shared.blind_values is None or frames.scores.model is None or not len(sound):
            return 1.0
        tried = sound[torch.linspace(0, len(sound) - 1, min(len(sound), MOST_TRIED_FRAMES)).long()]
        usual = float(frames.scores.model.share[tried].nan_to_num(1).mean())
        values, variances, frames = (
            shared.blind_values[tried],
            shared.variances[tried],
            frames[tried],
        )
        estimate = self._in_readings_units(values, variances, frames.means)
        return self.solver.model_share(estimate, frames.measured, frames.sets, usual)

    def _in_readings_units(
        self, values: Tensor, variances: Tensor, means: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        unit = self._window.sets.unit * means
        return values * unit[:, None], variances * unit * unit, means

    def _joined(
        self, own: SolvedBatch, shared: Shared, shares: Tensor, frames: Frames, is_sound: Tensor
    ) -> SolvedBatch:
        """Each frame's ``own`` image, moved as far towards the shared one as that deserves.

        A model has these ``shares`` in the shared images.
        """
        fit, measured, shape = own.scores.fit, frames.measured, self._setup.image.shape
        assert fit is not None
        unit = self._window.sets.unit * frames.means
        values, variances, _ = self._in_readings_units(
            shared.values, shared.variances, frames.means
        )
        images, widths = self.solver(values, variances, frames.means, shares)
        noise = torch.where(
            fit.noise_known, fit.noise, fit.noise.maximum(shared.noise.sqrt() * unit)
        )
        allowed = noise.hypot(PATTERN_ERROR * fit.signal)[:, None]

        def misfit_of(values: Tensor) -> Tensor:
            by_set = values.unflatten(1, (self._setup.cycle, -1))
            own_set = by_set[torch.arange(len(values)), frames.sets]
            errors = residuals(own_set, measured.values, measured.clipped)
            return (errors / allowed).square().mean(1).sqrt()

        explains = is_sound & (misfit_of(values) < (WORSE_FIT * fit.misfit).clamp(min=GOOD_FIT))
        weight = ((NONE_SHARED - shared.novelty) / (NONE_SHARED - ALL_SHARED)).clamp(0, 1)
        weight = torch.where(explains & images.sum((1, 2)).isfinite(), weight, 0)

        def mixed(alone: Array, together: Tensor) -> Array:
            share = weight[:, None, None]
            return torch.from_numpy(alone).lerp(torch.where(share > 0, together, 0), share).numpy()

        half_widths = None
        if widths is not None and own.half_widths is not None:
            # The model takes the errors to be alike everywhere, but they are higher at events.
            local = interpolated(shared.errors, shape).sqrt() * frames.means[:, None, None]
            half_widths = mixed(own.half_widths, widths.maximum(NORMAL_90 * local))
        misfit = misfit_of(self.solver.forward.measure(images))
        sharing = SharingScores(weight, shared.period * math.sqrt(math.prod(shape)), shared.support)
        scores = with_neighbours(replace(own.scores, sharing=sharing), shared, misfit)
        if scores.model and shared.blind_values is not None:
            shares = scores.model.share.nan_to_num(1).lerp(shares, weight)
            scores = replace(scores, model=replace(scores.model, share=shares))
        return SolvedBatch(mixed(own.images, images), half_widths, scores)
