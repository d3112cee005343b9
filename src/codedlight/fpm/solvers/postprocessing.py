"""Refocusing and phase unwrapping, band by band so that any size of image fits in memory.

    o_z = F⁻¹[F[o] exp(i z 2π/λ (√(n² − λ² |k|²) − n))]

is the angular spectrum method, for a distance z in a medium of refractive index n. F is a cosine
transform here, which mirrors the image (y, x) at its edges.

References
----------
Unwrapping, as in scikit-image: Herráez et al., Appl. Opt. 41, 7437 (2002),
doi:10.1364/AO.41.007437.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from math import ceil, pi
from typing import NamedTuple

import numpy as np

from codedlight.core.arrays import Array
from codedlight.core.errors import InputError
from codedlight.core.limits import refuse_memory
from codedlight.fpm.physics.pupil import defocus_rad_per_um
from codedlight.fpm.physics.sampling import blur_radius_um
from codedlight.fpm.setup.optics import FARTHEST_FOCUS_UM

BAND_PIXELS = 2**21
"""16 MiB of complex pixels, which is large enough to make the bands' overlap cheap."""
BAND_BYTES = 64
"""What refocusing takes for each pixel of a band."""
SHARED_ROWS = 16
"""Bands are unwrapped with this many rows of the one before, to agree on the whole turns."""


def refocused(
    image: Array, distance_um: float, pixel_um: float, wavelength_um: float, index: float = 1.0
) -> Array:
    """o_z, with z = ``distance_um`` towards the camera."""
    from scipy import fft

    y, x = (np.arange(side) / (2 * side * pixel_um) * wavelength_um for side in image.shape)
    phase = distance_um * defocus_rad_per_um(y[:, None] ** 2 + x**2, wavelength_um, index)
    return np.asarray(fft.idctn(fft.dctn(image) * np.exp(1j * phase).astype(np.complex64)))


def check_refocus(distance_um: float, shape: tuple[int, ...], pixel_um: float) -> None:
    """Refuse a distance that no stage travels, or whose blur takes too much memory."""
    if not abs(distance_um) <= FARTHEST_FOCUS_UM:
        raise InputError(
            f"refocus = {distance_um:g} µm is beyond the limit of {FARTHEST_FOCUS_UM:,.0f} µm. "
            "Give it in micrometres."
        )
    rows = min(shape[0], 6 * blur_radius_um(distance_um, 1, 1) / pixel_um)
    remedy = "Give a shorter distance, in micrometres, or a region."
    refuse_memory(BAND_BYTES * rows * shape[1], f"refocusing by {distance_um:g} µm", remedy)


class Band(NamedTuple):
    """Whole rows of an image, from the row ``top``."""

    top: int
    image: Array
    unwrapped_phase: Array | None


@dataclass(frozen=True)
class Postprocessing:
    """What is done to one colour's image, which has pixels of ``pixel_um``."""

    pixel_um: float
    wavelength_um: float
    index: float = 1.0
    refocus_um: float = 0.0
    unwrap: bool = False

    def bands(
        self,
        read: Callable[[slice], Array],
        shape: tuple[int, ...],
        read_slow_phase: Callable[[slice], Array] | None = None,
    ) -> Iterator[Band]:
        """The processed image, from top to bottom. ``read`` gives rows of the original.

        ``read_slow_phase`` gives those of a rough, unwrapped phase, which settles the whole turns.
        With ``unwrap`` they are found from the image alone.
        """
        pixel_um, wavelength_um, distance_um = self.pixel_um, self.wavelength_um, self.refocus_um
        check_refocus(distance_um, shape, pixel_um)
        blur_px = blur_radius_um(distance_um, wavelength_um / (2 * pixel_um), self.index) / pixel_um
        halo = SHARED_ROWS * (self.unwrap or bool(distance_um)) + ceil(blur_px)
        height, last = max(BAND_PIXELS // shape[1], 4 * halo, 1), None
        for top in range(0, shape[0], height):
            first, bottom = max(top - halo, 0), min(top + height, shape[0])
            image = read(slice(first, min(bottom + halo, shape[0])))
            if distance_um:
                image = refocused(image, distance_um, pixel_um, wavelength_um, self.index)
            own, phase = slice(top - first, bottom - first), None
            if self.unwrap:
                from skimage.restoration import unwrap_phase

                phase = unwrap_phase(np.angle(image), rng=0).astype(np.float32)
                offset = phase if last is None else phase[own.start - len(last) : own.start] - last
                phase = phase[own] - np.float32(2 * pi * np.round(np.median(offset) / (2 * pi)))
                last = phase[-SHARED_ROWS:]
            elif read_slow_phase:
                phase, slow = np.angle(image[own]), read_slow_phase(slice(top, bottom))
                phase += np.float32(2 * pi) * np.round((slow - phase) / np.float32(2 * pi))
            yield Band(top, image[own], phase)
