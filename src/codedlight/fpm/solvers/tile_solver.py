"""The unit of work that threads and clusters share: one window, from saved values to its image."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeAlias

import numpy as np
import torch
from torch import Tensor

from codedlight.core.arrays import Array
from codedlight.core.errors import InputError
from codedlight.core.settings import Quality
from codedlight.fpm.diagnostics.blank import why_blank
from codedlight.fpm.diagnostics.residuals import (
    contradicts_patterns,
    goodness_of_fit,
    is_redundant,
)
from codedlight.fpm.diagnostics.slow_phase import describe_slow_phase, unseen_and_seen_rad
from codedlight.fpm.diagnostics.verdict import FAINT, Blank, TileDiagnostics
from codedlight.fpm.physics.camera import CorrectedFrames, correct_frames
from codedlight.fpm.physics.estimate import Estimate
from codedlight.fpm.physics.grid import TileGrid
from codedlight.fpm.physics.sampling import Window, pad_samples
from codedlight.fpm.setup import FpmSetup
from codedlight.fpm.solvers import direct, opening, ptychography
from codedlight.fpm.solvers.halves import compare_halves
from codedlight.fpm.solvers.registration import registration_px
from codedlight.fpm.solvers.rendering import (
    render,
    render_half_widths,
    render_slow_phase,
)
from codedlight.fpm.solvers.screening import screened_tile
from codedlight.fpm.solvers.sectioning import height_range_um, render_heights, sections
from codedlight.fpm.solvers.tile import Tile, make_tile

if TYPE_CHECKING:
    from codedlight.fpm.learned.solver import TileRestorer

Method: TypeAlias = Literal["ptychography", "dpc", "bright-field", "dark-field"]


class Fit(NamedTuple):
    """One colour of one window."""

    tile: Tile
    estimate: Estimate
    diagnostics: TileDiagnostics
    half_widths: Tensor | None
    """(2, y, x): a model's 90% intervals of amplitude and phase, over the padded tile."""
    opening: Estimate | None = None
    """The fit that was put to the test, if ptychography made one."""
    in_movie: bool = False
    """Whether a neighbouring time point shows the same field."""


class SolvedTile(NamedTuple):
    """One window in every colour."""

    image: Array
    """(planes, y, x): each colour's sections in turn. With intervals, ``render_half_widths`` of
    each colour follow. With all in focus, the last plane holds the heights."""
    slow_phase: Array
    """(planes, y, x): that of ``render_slow_phase``."""
    diagnostics: list[TileDiagnostics]


@dataclass(frozen=True)
class TileSolver:
    """Solves windows of frames that all belong to one setup."""

    setup: FpmSetup
    frame_shape: tuple[int, int]
    method: Method
    quality: Quality
    device: str
    zoom: int
    """Output pixels across a camera pixel."""
    learned: "tuple[TileRestorer, ...]" = field(default=(), repr=False)
    """With a model or a user's denoiser, its solver for each colour."""
    intervals: bool = False
    one_set: bool = False
    """That of ``Tile``."""
    all_in_focus: bool = False

    @cached_property
    def sets(self) -> "tuple[TileSolver, ...]":
        """The solver for each set of a cycle. Only those can solve."""
        return tuple(
            replace(self, setup=own, one_set=self.setup.cycle > 1) for own in self.setup.sets
        )

    @torch.inference_mode()
    def __call__(self, window: Window, saved: Array) -> SolvedTile:
        """``saved`` is (frames, y, x) under ``window``, after an axis for colour if it has one."""
        return self.rendered([self.fit(window, saved, c) for c in range(self.setup.channels)])

    def rendered(self, fits: Sequence[Fit]) -> SolvedTile:
        """The images of each colour's fit, registered to each other."""
        lit = [channel for channel, fit in enumerate(fits) if not fit.diagnostics.blank]
        shifts = np.zeros((len(fits), 2))
        shifts[lit] = registration_px([(fits[c].tile.grid, fits[c].estimate) for c in lit])
        images, slow, intervals, diagnostics = [], [], [], []
        for fit, shift in zip(fits, shifts, strict=True):
            shift_px = (shift * self.zoom).tolist()
            grid, found = fit.tile.grid, replace(fit.diagnostics, shift_px=shift.tolist())
            for own in [fit.estimate] if self.all_in_focus else sections(grid, fit.estimate):
                images.append(render(fit.tile, own, self.zoom, shift_px, fit.in_movie))
                slow.append(render_slow_phase(fit.tile, own, self.zoom))
            if (period_px := self._longest_period_px) is not None:
                whole = images[-1], slow[-1]
                if grid.is_thick:
                    whole = render(*fit[:2], self.zoom), render_slow_phase(*fit[:2], self.zoom)
                unseen_rad, seen_rad = unseen_and_seen_rad(*whole, period_px)
                found = replace(found, unseen_rad=unseen_rad, seen_rad=seen_rad)
            if self.all_in_focus:
                found = replace(found, heights_um=height_range_um(grid, fit.estimate))
            diagnostics.append(replace(found, is_sliced=grid.holds_focus))
            if self.intervals:  # A model that had no usable frames leaves them at zero.
                intervals.append(
                    np.zeros_like(images[-1])
                    if fit.half_widths is None
                    else render_half_widths(fit.tile, fit.half_widths, self.zoom)
                )
        by_wavelength = sorted(lit, key=self.setup.optics.wavelength_nm.__getitem__) or [0]
        middle = fits[by_wavelength[len(lit) // 2]]
        heights = (
            [render_heights(middle.tile.grid, middle.estimate, self.zoom)]
            if self.all_in_focus
            else []
        )
        image = np.stack(images + intervals + heights)
        if not np.isfinite(image).all():
            raise InputError(
                "the frames and the setup differ too much in size to be solved. Check dark, flat, "
                "exposures_ms and the LEDs' brightness against the frames' own values."
            )
        if self.method in ("bright-field", "dark-field"):
            image = abs(image).astype(np.complex64)
        return SolvedTile(image, np.stack(slow), diagnostics)

    @torch.inference_mode()
    def fit(self, window: Window, saved: Array, channel: int, held_out: Sequence[int] = ()) -> Fit:
        """Solve one colour without the frames ``held_out``, which the returned tile still has."""
        setup = self.setup.channel(channel)
        saved = saved[channel] if saved.ndim == 4 else saved
        corrected = correct_frames(self.setup, saved, window, channel)
        blank = why_blank(self.setup, saved, window, channel)
        if blank not in (None, "featureless"):
            return self._blank_fit(setup, window, corrected, blank)
        if self.method == "ptychography":
            fit = self._ptychography(setup, window, corrected, channel, held_out)
        else:
            tile = screened_tile(self._grid(_with_plane_waves(setup), window), corrected)
            try:
                estimate = (
                    direct.phase_contrast(tile.without(held_out))
                    if self.method == "dpc"
                    else direct.mean_frame(tile.without(held_out), self.method == "bright-field")
                )
            except direct.UnusableFramesError:
                return self._blank_fit(setup, window, corrected, "unusable")
            fit = Fit(tile, estimate, _diagnostics(tile, estimate, corrected), None)
        blank = blank if fit.tile.usable.any() else "unusable"
        return fit._replace(diagnostics=replace(fit.diagnostics, blank=blank))

    def unsolved(
        self, window: Window, saved: Array, channel: int, like: TileGrid | None = None
    ) -> Fit | None:
        """One colour's frames, or None if they are blank or dead.

        They may take the grid of an earlier fit that they are ``like``.
        """
        saved = saved[channel] if saved.ndim == 4 else saved
        if not self._redundant or why_blank(self.setup, saved, window, channel):
            return None
        corrected = correct_frames(self.setup, saved, window, channel)
        setup = self.setup.channel(channel)
        like = like or self._grid(setup, window)
        grid = replace(like, setup=setup.replace(optics=like.setup.optics))
        tile = opening.levelled_tile(grid, corrected, self.one_set)
        found = _diagnostics(tile, tile.initial, corrected)
        return Fit(tile, tile.initial, found, None) if tile.usable.any() else None

    def restored(self, channel: int, fit: Fit) -> Fit:
        """A fit by physics alone, with what a model makes of it if there is one."""
        if not self.learned or fit.opening is None:
            return fit
        estimate, half_widths, novelty, spoiled, share = self.learned[channel](
            fit.tile, fit.estimate
        )
        slow = compare_halves(fit.tile, estimate) if self.intervals else None
        if slow is not None and half_widths is not None:
            half_widths = slow.widened(half_widths)
        found = replace(fit.diagnostics, novelty=novelty, spoiled=spoiled, model_share=share)
        if self._redundant:
            found = replace(found, **goodness_of_fit(fit.tile, estimate)._asdict())
        return fit._replace(estimate=estimate, diagnostics=found, half_widths=half_widths)

    @cached_property
    def _longest_period_px(self) -> float | None:
        """Of the phase that the LEDs show, in output pixels, or None if they show all."""
        reach = describe_slow_phase(self.setup) if self.method == "ptychography" else None
        if reach is None or reach.measured:
            return None
        return reach.period_um * self.zoom / self.setup.optics.pixel_um

    @cached_property
    def _redundant(self) -> bool:
        return is_redundant(self.setup)

    def _grid(self, setup: FpmSetup, window: Window) -> TileGrid:
        device = torch.device(self.device)
        grid = TileGrid(setup, window, self.frame_shape, device, pad_samples(setup))
        is_sliced = bool(setup.optics.depths_um)
        return replace(grid, holds_focus=is_sliced, uneven=self.all_in_focus and not is_sliced)

    def _blank_fit(
        self, setup: FpmSetup, window: Window, corrected: CorrectedFrames, blank: Blank
    ) -> Fit:
        """Frames with no signal give an even image at their own level, and leave nothing usable."""
        grid, count = self._grid(_with_plane_waves(setup), window), setup.frame_count
        even = torch.ones(1, *grid.unpadded_shape).expand(count, -1, -1)
        level = max(float(corrected.intensity.double().mean()), 0)
        tile = make_tile(grid, even, left_out=np.ones(count, bool))
        tile = replace(tile, bright_level=level, dark_level=0.0)
        diagnostics = replace(
            _diagnostics(tile, tile.initial, corrected), blank=blank, left_out_frames=()
        )
        return Fit(tile, tile.initial, diagnostics, None)

    def _ptychography(
        self,
        setup: FpmSetup,
        window: Window,
        corrected: CorrectedFrames,
        channel: int,
        held_out: Sequence[int],
    ) -> Fit:
        whole = opening.levelled_tile(self._grid(setup, window), corrected, self.one_set)
        opened = opening.reconsidered(opening.opened(whole, held_out), corrected, held_out)
        whole, estimate, prediction = opened
        tile = whole.without(held_out)
        half_widths, novelty, spoiled, share = None, None, False, None
        if not tile.usable.any():
            return Fit(whole, estimate, _diagnostics(whole, estimate, corrected), None)
        if self.learned:
            estimate, half_widths, novelty, spoiled, share = self.learned[channel](tile, estimate)
        else:
            estimate = ptychography.finished(tile, estimate, self.quality)
        thorough = self.quality == "best" or self.intervals
        slow = compare_halves(tile, estimate) if thorough else None
        found = replace(
            _diagnostics(whole, estimate, corrected),
            novelty=novelty,
            spoiled=spoiled,
            model_share=share,
            contradicts_patterns=contradicts_patterns(whole),
        )
        if slow is not None:
            half_widths = None if half_widths is None else slow.widened(half_widths)
            inside = tile.grid.unpadded_on(slow.phase.shape)
            size_rad, error_rad = (float(each[inside].square().mean().sqrt()) for each in slow)
            found = replace(found, slow_phase_rad=size_rad, disagreement_rad=error_rad)
        if self._redundant:
            error = None if np.isnan(prediction.error) else prediction.error
            found = replace(found, prediction_error=error, contrast=prediction.contrast)
            found = replace(found, **goodness_of_fit(tile, estimate)._asdict())
        hasty = self.quality == "fast" and not self.learned
        if hasty and found.fault == "fit" and found.is_judged(FAINT):  # Is the haste to blame?
            estimate = ptychography.finished(tile, estimate, "best")
            found = replace(found, **goodness_of_fit(tile, estimate)._asdict())
        return Fit(whole, estimate, found, half_widths, opened.estimate)


def _with_plane_waves(setup: FpmSetup) -> FpmSetup:
    return setup.replace(leds=setup.leds.replace(wavefront_curvature=0.0))


def _diagnostics(tile: Tile, estimate: Estimate, corrected: CorrectedFrames) -> TileDiagnostics:
    pixels = corrected.hot_pixels, corrected.saturated_pixels
    left_out = np.flatnonzero(~tile.usable).tolist()
    found = TileDiagnostics(estimate.pupil_terms.tolist(), tile.dark_level, *pixels)
    return replace(found, has_dirt=estimate.has_dirt, left_out_frames=left_out)
