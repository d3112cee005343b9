"""Registering one tile's colours, which lenses and separate captures leave shifted.

Each colour's shift is the peak of the cross-correlation of its |∇o| with the middle colour's.

References
----------
Guizar-Sicairos, Thurman and Fienup, Opt. Lett. 33, 156 (2008), doi:10.1364/OL.33.000156.
"""

from collections.abc import Sequence

import numpy as np

from codedlight.core.arrays import Array
from codedlight.fpm.physics.estimate import Estimate
from codedlight.fpm.physics.grid import TileGrid
from codedlight.fpm.physics.sampling import tapered
from codedlight.fpm.solvers.rendering import sampled

LEAST_CORRELATION = 0.2
"""Colour channels that correlate less than this, such as blank ones, are not registered."""


def outlines(image: Array) -> Array:
    """|∇o|, tapered to the image's edges. Stains differ by colour, but their outlines do not."""
    from scipy.ndimage import gaussian_gradient_magnitude

    parts = (image.real, image.imag) if np.iscomplexobj(image) else (image,)
    return tapered(np.sqrt(sum(gaussian_gradient_magnitude(part, 1) ** 2 for part in parts)))


def shift_onto(reference: Array, moving: Array) -> Array | None:
    """The shift (y, x) that lays one image's ``outlines`` on another's. None if they are unlike."""
    from scipy.ndimage import shift
    from skimage.registration import phase_cross_correlation

    if not (reference.any() and moving.any()):
        return None
    found = phase_cross_correlation(reference, moving, upsample_factor=20, normalization=None)[0]
    correlation = np.corrcoef(reference.ravel(), shift(moving, found, order=1).ravel())[0, 1]
    return np.asarray(found) if correlation > LEAST_CORRELATION else None


def registration_px(colours: Sequence[tuple[TileGrid, Estimate]]) -> Array:
    """(channels, yx): the shift in camera pixels that lays each colour on the middle one."""
    shifts = np.zeros((len(colours), 2))
    if len(colours) < 2:
        return shifts
    height, width = colours[0][0].window.shape
    edges = [
        outlines(sampled(grid, estimate.spectrum, (2 * height, 2 * width)).cpu().numpy())
        for grid, estimate in colours
    ]
    for channel, moving in enumerate(edges):
        if (found := shift_onto(edges[len(colours) // 2], moving)) is not None:
            shifts[channel] = found / 2
    return shifts
