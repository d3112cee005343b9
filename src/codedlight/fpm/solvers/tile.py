"""One tile's frames as the solvers take them, and an initial estimate of what they show.

    a = √((I − d) / s + b)

I is a corrected frame on the model's grid, d its remaining dark level, and s the bright-field
intensity under one LED. b is a background of about one noise width, which keeps the root of a dark
pixel real and its slope finite. a is the measured amplitude of ``physics.forward``.

d and s are read from the frames by our own heuristics. The initial specimen is the root of the mean
bright-field frame, with no phase of its own.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import pi

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, avg_pool2d, max_pool2d

from codedlight.core.arrays import Array
from codedlight.fpm.physics.camera import CorrectedFrames
from codedlight.fpm.physics.estimate import Estimate
from codedlight.fpm.physics.forward import residuals, spectrum_of, unbinned
from codedlight.fpm.physics.grid import TileGrid
from codedlight.fpm.physics.logarithms import transmissions
from codedlight.fpm.physics.misfit import predict
from codedlight.fpm.physics.noise import noise_of_frames
from codedlight.fpm.physics.sampling import resampling_matrix

CLEAR_OF_EDGE_PX = 3
"""An LED this far from the pupil's edge is surely bright or surely dark, if the setup is right."""
LEAST_BACKGROUND = 1e-8
"""Keeps the root of a noiseless dark frame differentiable."""
FINE_STEP = 2e-4
"""With smaller counts, as a share of the bright field, any camera's noise hides the rounding."""
WEAK_SHARE = 0.15
"""A multiplexed frame with less of the brightest one's direct light does not count towards s."""
LEAST_VALID_SHARE = 0.05
"""A frame with a smaller share of valid pixels is left out."""


@dataclass(frozen=True)
class Tile:
    """Frames on the model's grid, scaled so that the specimen's mean intensity is about 1."""

    grid: TileGrid
    amplitudes: Tensor
    """(frames, y, x): a, over the padded grid. Negative in the pad and where a pixel is ignored."""
    intensities: Tensor
    """(frames, y, x): I, unpadded and in the camera's units, on the CPU."""
    mean_intensities: Array
    """(frames,): the mean of (I − d) / s."""
    valid_counts: Array
    """(frames,): how many samples count in the loss. Zero for a frame that is left out."""
    bright_level: float
    """s, in the camera's units."""
    dark_level: float
    """d, in the same."""
    initial: Estimate
    step: float = 0.0
    """One count of the camera, over s."""
    fold: int = 0
    """Which of the ways to hide parts of the frames ``prediction`` takes."""
    one_set: bool = False
    """Whether the frames are one set of a cycle. So few cannot tell their own exposures, and they
    cannot spare a patch for the first guess at the slow phase."""

    @property
    def usable(self) -> Array:
        return np.asarray(self.valid_counts > 0)

    def without(self, frames: Sequence[int] | Array) -> "Tile":
        """The tile with these frames left out."""
        kept = ~np.isin(range(len(self.valid_counts)), frames)
        return replace(self, valid_counts=self.valid_counts * kept)

    def measured(self, frames: Array) -> Tensor:
        """The unpadded amplitudes of the given frames."""
        return self.amplitudes[frames][:, *self.grid.unpadded]

    def predicted(self, estimate: Estimate, frames: Array) -> Tensor:
        """The model's version of ``measured``, for ascending frames."""
        grid, modes = self.grid, self.grid.modes.of(frames)
        system = grid.system(replace(estimate, frame_gains=estimate.frame_gains[frames]), modes)
        spectrum = transmissions(
            estimate, grid.spectrum_shape(grid.directions(estimate)[modes.leds])
        )
        intensity = predict(spectrum, system, grid.shape, grid.binning)[:, *grid.unpadded]
        return intensity.add_(grid.tensor(estimate.backgrounds[frames])[:, None, None]).sqrt_()

    def residuals(self, estimate: Estimate, frames: Array) -> Tensor:
        """``predicted`` less ``measured``, as far as rounding cannot account for it."""
        predicted, measured = self.predicted(estimate, frames), self.measured(frames)
        if not self.roundings.any():
            return predicted.sub_(measured)
        return residuals(predicted.square_(), measured, self.grid.tensor(self.roundings[frames]))

    @cached_property
    def contrasts(self) -> Array:
        """(frames,): the standard deviation of each frame's amplitude."""
        inner = self.amplitudes[:, *self.grid.unpadded].flatten(1)
        counts = self.grid.tensor(self.valid_counts.clip(min=1))
        means = inner.clamp(min=0).sum(dim=1) / counts
        squares = ((inner - means[:, None]) * (inner >= 0)).square().sum(dim=1)
        return (squares / counts).sqrt().cpu().numpy()

    @cached_property
    def noises(self) -> Array:
        """(frames,): the amplitude's noise, which is the intensity's over twice the amplitude."""
        return np.asarray(self._intensity_noises / np.sqrt(self._levels) / 2)

    @cached_property
    def roundings(self) -> Array:
        """(frames,): h_f of ``physics.forward``. It is half a count, less what noise stirs up."""
        if self.step < FINE_STEP:
            return np.zeros(len(self.intensities))
        per_pixel = self._intensity_noises / min(self.grid.samples_per_pixel, 1)
        return np.asarray((self.step / 2 - per_pixel).clip(min=0))

    @property
    def rounding_variances(self) -> Array:
        """(frames,): of the amplitude, for an intensity that lies anywhere within h_f."""
        levels = np.maximum(self._levels, self.roundings)  # A frame of zeros is not unknown.
        return np.asarray(self.roundings**2 / 3 / (4 * levels))

    @property
    def _levels(self) -> Array:
        """Each frame's mean a²."""
        return np.asarray(self.mean_intensities + self.initial.backgrounds)

    @cached_property
    def _intensity_noises(self) -> Array:
        bins = self.grid.binning
        return noise_of_frames(self.intensities[:, ::bins, ::bins]) / self.bright_level


def on_model_grid(grid: TileGrid, corrected: CorrectedFrames) -> tuple[Tensor, Tensor | None]:
    """The intensities and the ignored pixels, from camera pixels to the grid's samples."""
    frames, ignored = corrected.intensity, corrected.ignored
    if grid.samples_per_pixel < 1:
        sides = zip(grid.window.shape, grid.unpadded_shape, strict=True)
        down, across = (torch.from_numpy(resampling_matrix(*pair)) for pair in sides)
        frames = down @ frames @ across.T
        if ignored is not None:  # Faults in every frame were filled in, which is exact enough.
            dilated = max_pool2d((ignored & ~ignored.all(dim=0)).float(), 3, 1, 1)
            ignored = adaptive_avg_pool2d(dilated, grid.unpadded_shape) > 0.3
    elif grid.binning > 1:
        frames = unbinned(frames, grid.binning)
        ignored = None if ignored is None else unbinned(ignored, grid.binning)
    return frames, ignored


def make_tile(
    grid: TileGrid, frames: Tensor, ignored: Tensor | None = None, left_out: Array | None = None
) -> Tile:
    """From what ``on_model_grid`` gives. ``left_out`` is True for frames that must not count."""
    stated, count = grid.stated, len(frames)
    used = np.ones(count, bool) if left_out is None else ~left_out
    means = frames.mean(dim=(1, 2)).numpy().astype(float)
    dark_level, offset = _dark_level(frames, means, (grid.direct_light(stated, -2) == 0) & used)
    direct = grid.direct_light(stated) * used
    if not direct.any():  # Dark field alone: the brightest frame sets the scale.
        direct = 1.0 * (means == means.max())
    # A pattern's one weak LED inside the edge says little, beside the dark field that it lights.
    bright = np.flatnonzero(direct > WEAK_SHARE * direct.max() * grid.modes.multiplexed)
    levels = (means[bright] - dark_level) / direct[bright]
    level = float(np.quantile(levels, 0.7))  # Above the median, since vignetting only dims.
    level = level if level > 0 else max(float(means.max()) - offset, 1e-30)
    background = max((dark_level - offset) / level, LEAST_BACKGROUND)

    amplitudes = torch.full((count, *grid.shape), -1.0)
    inner = amplitudes[:, *grid.unpadded]
    torch.sub(frames, dark_level - background * level, out=inner).clamp_(min=0).div_(level).sqrt_()
    valid = np.full(count, inner[0].numel())
    if ignored is not None:
        inner.masked_fill_(ignored, -1)
        valid -= ignored.flatten(1).sum(dim=1).numpy()
    valid[~used | (valid < LEAST_VALID_SHARE * inner[0].numel())] = 0

    lit = bright[levels > level / 2] if (levels > level / 2).any() else bright
    mean = (frames[lit].sum(dim=0) - dark_level * len(lit)) / (level * direct[lit].sum())
    clear = (grid.direct_light(stated, CLEAR_OF_EDGE_PX) > 0.9 * direct)[bright]
    gains = np.zeros(count)
    gains[bright[clear]] = np.log((levels[clear] / level).clip(min=1e-3))
    initial = replace(
        _initial_specimen(grid, mean), frame_gains=gains, backgrounds=np.full(count, background)
    )
    signals = ((means - dark_level) / level).clip(min=background / 100)
    amplitudes = amplitudes.to(grid.device)
    return Tile(grid, amplitudes, frames, signals, valid, level, dark_level, initial)


def _initial_specimen(grid: TileGrid, intensity: Tensor) -> Estimate:
    """A specimen of this intensity (y, x) under the curved wavefront, within the pupil's band."""
    amplitude = grid.padded(intensity.clamp(min=1e-4).sqrt()[None])[0]
    curvature = grid.setup.leds.wavefront_curvature
    curvature = 0.5 if curvature is None else curvature  # Midway between plane and spherical.
    spectrum = spectrum_of(torch.polar(amplitude, curvature * grid.wavefront_rad(grid.shape)))
    y, x = (
        (np.arange(n) - n // 2) / r for n, r in zip(grid.shape, grid.pupil_radii_px, strict=True)
    )
    low_pass = grid.tensor(np.cos(pi * (np.hypot(y[:, None], x) - 0.75).clip(0, 0.5)))
    return replace(grid.stated, spectrum=spectrum * low_pass, wavefront_curvature=curvature)


def _dark_level(frames: Tensor, means: Array, dark_field: Array) -> tuple[float, float]:
    """d, and the level one noise width below it, d − b s.

    Dark-field frames are speckle, so their dimmest patches show the level of no light.
    """
    candidates = np.flatnonzero(dark_field & (means < means.max() / 4))
    if not len(candidates):
        return 0.0, -1e-3 * float(means.max())
    darkest = frames[candidates[np.argsort(means[candidates])[: max(1, len(candidates) // 4)]]]
    patches = avg_pool2d(darkest, 4).flatten(1)
    level = float(patches.kthvalue(max(1, patches.shape[1] // 50)).values.median())
    return level, level - float(darkest.std(dim=(1, 2)).median())
