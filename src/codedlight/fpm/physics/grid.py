"""The forward model for one tile: its sampling grid, its modes, and an estimate in its pixels.

``TileGrid`` turns physical units into the pixels of ``physics.forward``. On a grid of N samples of
size d, an LED at a numerical aperture NA lies at k_m = NA N d / λ. The frames fill the grid's
middle, and the loss ignores the pad around them, so the specimen need not be periodic.

Pairs are in (y, x) order here, where the setup's are (x, y).
"""

from dataclasses import dataclass, replace
from functools import cached_property
from math import ceil, pi, sqrt

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from codedlight.core.arrays import Array
from codedlight.fpm.physics import relief, sampling
from codedlight.fpm.physics.cpu import LANES, fast_length
from codedlight.fpm.physics.estimate import Estimate, Modes
from codedlight.fpm.physics.forward import OpticalSystem, intensities
from codedlight.fpm.physics.leds import (
    exposures,
    illumination_na,
    led_brightness,
    pattern_weights,
    source_widths_na,
    wavefront_rad_per_um2,
)
from codedlight.fpm.physics.misfit import predict
from codedlight.fpm.physics.pupil import defocus_rad_per_um, pupil_basis, stated_terms
from codedlight.fpm.physics.slices import Gaps
from codedlight.fpm.setup import FpmSetup

SMEAR_LIMIT_PX = 1.0
"""An LED whose bandwidth smears its window by less than this is modelled at one wavelength."""
STRIP_PX, MOST_STRIPS = 0.5, 8
"""A wide LED on the aperture's edge is cut into strips this wide, but into no more than so many."""
STRIP_GROWTH, POINT_BEYOND = 1 / 8, 0.18
"""Strips widen by this share of the gap between an LED's rim and the edge, and an LED is a point
if that gap is over so many apertures. Nearer ones meet the edge too: a cell bends their light, and
a curved wavefront sweeps it across the tile."""
FWHM_SIGMAS = 2.355
"""A Gaussian's full width at half maximum."""
GAUSS_HERMITE = np.array([(-sqrt(3), 1 / 6), (0.0, 2 / 3), (sqrt(3), 1 / 6)])
"""Three wavelengths that stand for a Gaussian spectrum: offsets in sigmas, and weights."""


@dataclass(frozen=True)
class TileGrid:
    """The model's grid for one window of one colour. Nothing here depends on the frames."""

    setup: FpmSetup
    window: sampling.Window
    frame_shape: tuple[int, int]
    device: torch.device
    pad: int
    """The fewest samples on each side of the frames."""
    aperture_slack: float = 1.0
    """The factor by which the fitted aperture may differ from the stated one."""
    least_samples_per_pixel: float = 0.0
    """A simulation needs 1, to give every camera pixel. A solver may use a coarser grid."""
    holds_focus: bool = False
    """Whether the setup's defocus stands, and is not fitted."""
    uneven: bool = False
    """Whether the specimen has a relief to be found."""

    @cached_property
    def samples_per_pixel(self) -> float:
        """Model samples across a camera pixel."""
        enough = min(sampling.LEAST_SAMPLES / min(self.window.shape), 1)
        return max(sampling.samples_per_pixel(self.setup), self.least_samples_per_pixel, enough)

    @property
    def binning(self) -> int:
        return ceil(self.samples_per_pixel)

    @cached_property
    def unpadded_shape(self) -> tuple[int, int]:
        height, width = (ceil(side * self.samples_per_pixel) for side in self.window.shape)
        return height, width

    @cached_property
    def shape(self) -> tuple[int, int]:
        """With the pad."""

        def side(samples: int) -> int:
            length = sampling.padded_length(samples, self.pad)
            while length % self.binning:
                length = fast_length(length + 1)
            return length

        return side(self.unpadded_shape[0]), side(self.unpadded_shape[1])

    @cached_property
    def unpadded(self) -> tuple[slice, slice]:
        """Where the frames lie on the padded grid."""
        y, x = (
            (whole - part) // 2 // self.binning * self.binning
            for whole, part in zip(self.shape, self.unpadded_shape, strict=True)
        )
        return slice(y, y + self.unpadded_shape[0]), slice(x, x + self.unpadded_shape[1])

    def unpadded_on(self, shape: tuple[int, ...]) -> tuple[slice, slice]:
        """Where the frames lie in a finer image (..., y, x) of the padded tile."""
        rows, columns = (
            slice(part.start * fine // whole, part.stop * fine // whole)
            for part, fine, whole in zip(self.unpadded, shape[-2:], self.shape, strict=True)
        )
        return rows, columns

    def padded(self, frames: Tensor) -> Tensor:
        """Unpadded (frames, y, x) with their edges repeated into the pad, on the device."""
        (rows, columns), (height, width) = self.unpadded, self.shape
        margins = (columns.start, width - columns.stop, rows.start, height - rows.stop)
        return pad(frames.to(self.device), margins, mode="replicate")

    @cached_property
    def sample_um(self) -> Array:
        return np.divide(self.window.shape, self.unpadded_shape) * self.setup.optics.pixel_um

    @property
    def wavelength_um(self) -> float:
        return self.setup.optics.wavelength_nm[0] / 1000

    @cached_property
    def px_per_na(self) -> Array:
        """(yx,): spectrum pixels to a unit of numerical aperture."""
        return np.asarray(self.sample_um * self.shape / self.wavelength_um)

    @property
    def pupil_radii_px(self) -> Array:
        """(yx,): at the stated aperture."""
        return self.setup.optics.numerical_aperture * self.px_per_na

    @cached_property
    def stated(self) -> Estimate:
        """The instrument as its setup describes it at this window's centre, with no specimen."""
        optics, leds, count = self.setup.optics, self.setup.leds, self.setup.frame_count
        centre_mm = self.window.centre_mm(self.frame_shape, optics.pixel_um)
        return Estimate(
            spectrum=torch.zeros(0),
            pupil_terms=stated_terms(optics),
            na=illumination_na(leds, centre_mm)[:, ::-1].copy(),
            aperture=optics.numerical_aperture,
            wavefront_curvature=0.0,
            led_gains=np.log(led_brightness(leds).clip(min=1e-9)),
            frame_gains=np.zeros(count),
            backgrounds=np.zeros(count),
            variances=np.full(count, 0.01**2),  # 1% of the bright field, until a fit tells more.
            residuals=np.full(count, np.nan),
        )

    @cached_property
    def modes(self) -> Modes:
        """Steep LEDs with a stated bandwidth count as three wavelengths, and wide ones at the
        aperture's edge as several points across it."""
        weights = pattern_weights(self.setup) * exposures(self.setup)[:, None]
        frames, leds = np.nonzero(weights)
        sigma = self.setup.optics.bandwidth_nm / self.setup.optics.wavelength_nm[0] / FWHM_SIGMAS
        off_axis_px = np.linalg.norm(self.stated.na * self.px_per_na, axis=1)[leds]
        smeared = off_axis_px * sigma * FWHM_SIGMAS > SMEAR_LIMIT_PX
        shares = np.where(smeared[:, None], GAUSS_HERMITE[:, 1], [0, 1, 0])
        lit, point = np.nonzero(shares)
        wavenumbers = 1 + sigma * GAUSS_HERMITE[point, 0]
        brightness = weights[frames, leds][lit] * shares[lit, point]
        points = self._source_points()
        counts = np.array([len(offsets) for offsets in points])[leds[lit]]
        offsets = np.concatenate([points[led] for led in leds[lit]])
        columns = leds[lit], frames[lit], wavenumbers, brightness / counts
        leds, frames, wavenumbers, brightness = (np.repeat(values, counts) for values in columns)
        return Modes(leds, frames, wavenumbers, brightness, offsets, np.arange(len(leds)))

    def _source_points(self) -> list[Array]:
        """For each LED, the ``Modes.offsets`` of equal strips along the aperture's edge."""
        widths, angles = source_widths_na(self.setup.leds), np.hypot(*self.stated.na.T)
        gaps = (abs(angles - self.stated.aperture) - widths / 2).clip(min=0)
        strips = STRIP_PX / self.px_per_na.mean() + STRIP_GROWTH * gaps
        counts = np.ceil(widths / strips).clip(1, MOST_STRIPS).astype(int)
        near = (gaps < POINT_BEYOND * self.stated.aperture) & (angles > widths)
        return [
            ((np.arange(count) + 0.5) / count - 0.5) * width / angle if split else np.zeros(1)
            for count, width, angle, split in zip(counts, widths, angles, near, strict=True)
        ]

    @cached_property
    def pupil_basis(self) -> Tensor:
        """(terms, 3, y, x), over the window that each mode cuts from the spectrum."""
        optics, radii = self.setup.optics, self.pupil_radii_px
        widest = 2 * radii * self.aperture_slack * self.modes.wavenumbers.max()
        sides = np.ceil((widest + sampling.WINDOW_SPARE) / LANES).astype(int) * LANES
        y, x = np.minimum(sides, self.shape).tolist()
        lens = self.wavelength_um, optics.numerical_aperture, optics.index
        return self.tensor(pupil_basis((y, x), tuple(radii.tolist()), *lens))

    @cached_property
    def depths_um(self) -> Array:
        """Of the slices from the plane of the defocus, as the light meets them."""
        return np.array(self.setup.optics.depths_um[::-1])

    @property
    def is_thick(self) -> bool:
        return len(self.depths_um) > 1

    @cached_property
    def relief_basis(self) -> Tensor:
        """(terms, y, x): those of ``physics.relief``, over the padded grid."""
        halves = self.sample_um * self.unpadded_shape / 2
        y, x = self.positions_um(self.shape)
        return self.tensor(relief.term_maps(y / halves[0], x / halves[1]))

    def relief_um(self, terms: Array) -> Tensor:
        """(y, x): the heights that these terms give, over the padded grid."""
        heights: Tensor = torch.tensordot(self.tensor(terms), self.relief_basis, 1)
        return heights

    def shifts_per_relief(self, estimate: Estimate) -> Array:
        """(leds, yx): how far a micrometre of each of the relief's two slopes moves the windows."""
        shifts = relief.led_shifts_na(estimate.na, estimate.aperture, self.setup.optics.index)
        return np.outer(shifts, sqrt(12) / (self.sample_um * self.unpadded_shape))

    def directions(self, estimate: Estimate) -> Array:
        """(leds, yx): ``Estimate.na`` as the specimen sees it, which may be tilted."""
        if estimate.relief is None or not estimate.tilted:
            return estimate.na
        return np.asarray(estimate.na + self.shifts_per_relief(estimate) * estimate.relief[:2])

    def _gaps(self, modes: Modes) -> Gaps:
        index = self.setup.optics.index
        axial_rad = -2 * pi * index / self.wavelength_um * np.diff(self.depths_um).round(6)
        beams = np.r_[0, ((np.diff(modes.leds) != 0) | (np.diff(modes.frames) != 0)).cumsum()]
        sines = 1 / (index * self.px_per_na)
        return Gaps(tuple(axial_rad.tolist()), tuple(sines.tolist()), beams)

    def _on_relief(self, system: OpticalSystem, estimate: Estimate, terms: Array) -> OpticalSystem:
        optics = self.setup.optics
        edge = defocus_rad_per_um(
            np.square(optics.numerical_aperture), self.wavelength_um, optics.index
        )
        defocus, pupil_rad = self.pupil_basis[0], system.pupil_rad
        if estimate.tilted:
            rises_um = sqrt(12) * terms[:2] * self.shape / self.unpadded_shape
            coma = relief.coma_of_tilt(defocus, float(edge), rises_um)
            defocus, pupil_rad = defocus + coma, pupil_rad + float(estimate.pupil_terms[0]) * coma
        planes = relief.planes(self.relief_um(terms), defocus, float(edge))
        return system._replace(pupil_rad=pupil_rad, planes=planes)

    def tensor(self, values: Array) -> Tensor:
        """NumPy values in single precision, on the device."""
        return torch.from_numpy(np.asarray(values, np.float32)).to(self.device)

    def edge_distances_px(self, estimate: Estimate, modes: Modes) -> Array:
        """(modes,): how far outside the aperture each one's direct light falls."""
        angles = np.hypot(*estimate.na[modes.leds].T) * modes.spreads(estimate)
        return np.asarray((angles - estimate.aperture) * self.px_per_na.mean())

    def system(self, estimate: Estimate, modes: Modes) -> OpticalSystem:
        """``estimate`` in the forward model's units. Its frames are those of ``modes``."""
        scale, basis = self.px_per_na * modes.wavenumbers[:, None], self.pupil_basis
        gains = estimate.led_gains[modes.leds] + estimate.frame_gains[modes.frames]
        terms, is_sliced = estimate.pupil_terms.copy(), estimate.slices is not None
        terms[0] += self.depths_um[-1] if is_sliced else 0
        level = OpticalSystem(
            self.tensor(
                self.directions(estimate)[modes.leds] * scale * modes.spreads(estimate)[:, None]
            ),
            self.tensor(estimate.aperture * scale),
            self.tensor(modes.weights * np.exp(gains)),
            torch.from_numpy(modes.frames).to(self.device),
            (self.tensor(terms) @ basis.flatten(1)).view(basis.shape[1:]),
            estimate.stray and modes.share_of(estimate.stray),
            self._gaps(modes) if is_sliced else None,
        )
        return (
            level if estimate.relief is None else self._on_relief(level, estimate, estimate.relief)
        )

    def camera_frames(
        self, spectrum: Tensor, instrument: Estimate, differentiable: bool = False
    ) -> Tensor:
        """The noiseless intensities (frames, y, x) of a specimen, unpadded and binned."""
        model = intensities if differentiable else predict
        if spectrum.ndim == 3:  # ``system`` asks only whether there are slices.
            instrument = replace(instrument, slices=spectrum)
        system, bins = self.system(instrument, self.modes), self.binning
        return model(spectrum, system, self.shape, bins)[:, *self.unpadded][:, ::bins, ::bins]

    def direct_light(self, estimate: Estimate, margin_px: float = 0.0) -> Array:
        """(frames,): the intensity with no specimen, from LEDs ``margin_px`` inside the pupil.

        It is zero for dark-field frames. A negative margin counts LEDs just outside too.
        """
        inside_px = (estimate.aperture - np.hypot(*estimate.na.T)) * self.px_per_na.min()
        brightness = np.exp(estimate.led_gains) * (inside_px > margin_px)
        lit = self.modes.weights * brightness[self.modes.leds]
        return np.bincount(self.modes.frames, lit, self.setup.frame_count)

    def spectrum_shape(self, na: Array, spare_px: float = 2) -> tuple[int, int]:
        """The smallest grid that holds the windows of LEDs at ``na``, with room to move."""
        widest = abs(na).max(axis=0) + source_widths_na(self.setup.leds).max() / 2
        farthest = widest * self.px_per_na * self.modes.wavenumbers.max() + spare_px
        y, x = (fast_length(side) for side in 2 * farthest + self.pupil_basis.shape[-2:] + 1)
        return y, x

    def positions_um(self, shape: tuple[int, ...]) -> tuple[Array, Array]:
        """y and x from the window's centre, along the axes of a finer image of the padded tile."""
        axes = zip(shape, self.shape, self.unpadded, self.sample_um, strict=True)
        y, x = (
            (np.arange(fine) * whole / fine - (part.start + part.stop - 1) / 2) * step
            for fine, whole, part, step in axes
        )
        return y, x

    def wavefront_rad(self, shape: tuple[int, ...]) -> Tensor:
        """A bare LED's spherical phase, as an image (y, x) of the padded tile."""
        y, x = (self.tensor(axis**2) for axis in self.positions_um(shape))
        return (y[:, None] + x) * wavefront_rad_per_um2(self.setup)
