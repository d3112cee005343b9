"""A thick fluorescent specimen, lit through the mirrors and seen back through them.

    frame = M · Σ_z h_z ∗ (f_z · (h_z ∗ M))

M (y, x) is the picture on the mirrors, f_z a plane of the specimen, and h_z a Gaussian blur with

    σ² = (0.21 λ / NA)² + (Δz tan θ / 2)²,    sin θ = NA / refractive index

at a distance Δz from the focus. Light that leaves the field is lost, and nothing is absorbed or
scattered. The first term is the best match to an Airy disc: Zhang, Zerubia and Olivo-Marin, Appl.
Opt. 46, 1819 (2007), doi:10.1364/AO.46.001819. The second, for the cone of light, is geometric.
"""

import math

import numpy as np
import torch

from codedlight.core.arrays import Array
from codedlight.core.errors import InputError


class ThickSpecimen:
    """A volume under the objective.

    Parameters
    ----------
    volume : numpy.ndarray
        The fluorescence ``(z, y, x)``, on the mirrors' grid.
    pixel_um, z_step_um : float
        The size of a mirror at the specimen, and the planes' spacing.
    numerical_aperture, wavelength_nm, refractive_index : float
        Of the objective, the light and the immersion medium.
    """

    def __init__(
        self,
        volume: Array,
        *,
        pixel_um: float = 0.65,
        z_step_um: float = 1.0,
        numerical_aperture: float = 0.75,
        wavelength_nm: float = 500.0,
        refractive_index: float = 1.33,
    ) -> None:
        if np.ndim(volume) != 3:
            raise InputError(f"the volume is shaped {np.shape(volume)}. Give (z, y, x).")
        if not 0 < numerical_aperture < refractive_index:
            raise InputError(
                f"numerical_aperture = {numerical_aperture:g} is impossible in a medium of index "
                f"{refractive_index:g}. Lower it, or give the immersion medium's index."
            )
        self._volume = torch.tensor(np.asarray(volume, np.float32))
        self._waist_px = 0.21 * wavelength_nm * 1e-3 / numerical_aperture / pixel_um
        # An evenly lit disc has half its radius as standard deviation.
        slope = math.tan(math.asin(numerical_aperture / refractive_index)) / 2
        self._spread_px = slope * z_step_um / pixel_um

    def _blur(self, planes_away: float, length: int) -> torch.Tensor:
        """(length, length): the fraction of each pixel's light that lands in each other."""
        sigma = math.hypot(self._waist_px, self._spread_px * planes_away)
        distance = (torch.arange(length)[:, None] - torch.arange(length)).abs()
        near, far = (torch.special.ndtr((edge - distance) / sigma) for edge in (0.5, -0.5))
        fraction: torch.Tensor = near - far
        # Far tails would become denormal numbers, on which processors crawl.
        return fraction * (fraction > 1e-9)

    def pinhole_blur(self, planes_away: float, length: int, pitch_px: int) -> Array:
        """The matrix G by which a plane f adds G f Gᵀ to a whole scan of one-pixel pinholes.

        Parameters
        ----------
        planes_away : float
            From the focus.
        length : int
            Of the plane's side, in pixels.
        pitch_px : int
            From one pinhole to the next.

        Returns
        -------
        numpy.ndarray
            Float32 ``(length, length)``.
        """
        blur, phase = self._blur(planes_away, length), torch.arange(length) % pitch_px
        return np.asarray(blur * ((phase[:, None] == phase).float() @ blur))

    def frames(self, pictures: Array, focus: float | None = None) -> Array:
        """What the camera sees. A frame's sum is what the single-pixel detector reads.

        Parameters
        ----------
        pictures : numpy.ndarray
            What the mirrors show, ``(pictures, y, x)``.
        focus : float, optional
            The plane in focus. By default, the middle one.

        Returns
        -------
        numpy.ndarray
            Float32 ``(pictures, y, x)``.
        """
        depth, height, width = self._volume.shape
        if pictures.shape[1:] != (height, width):
            raise InputError(
                f"the pictures are shaped {pictures.shape}, but the volume's planes are "
                f"{height} × {width}. Make them the same size."
            )
        mirrors = torch.tensor(np.asarray(pictures, np.float32))
        returned = torch.zeros_like(mirrors)
        for z, plane in enumerate(self._volume):
            if plane.any():
                away = z - (depth // 2 if focus is None else focus)
                down, across = self._blur(away, height), self._blur(away, width)
                returned += down @ (plane * (down @ mirrors @ across)) @ across
        return np.asarray(returned * mirrors)
