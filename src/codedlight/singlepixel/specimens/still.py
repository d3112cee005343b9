"""Still fields of spheres and of nuclei."""

import numpy as np

from codedlight.core.arrays import Array
from codedlight.core.wandering import scattered


def microspheres(
    frames: int,
    shape: tuple[int, int] = (128, 128),
    *,
    spheres: int = 1,
    diameter_px: float = 36.0,
    seed: int | np.random.Generator = 0,
) -> Array:
    """Projections of solid spheres, at uniform positions wholly in the field.

    Parameters
    ----------
    frames : int
        How many images.
    shape : tuple of int
        Their (height, width).
    spheres : int
        How many in each image.
    diameter_px : float
        Of each sphere.
    seed : int or numpy.random.Generator
        Of the random choices.

    Returns
    -------
    numpy.ndarray
        Float32 ``(frames, y, x)``.
    """
    rng, radius = np.random.default_rng(seed), diameter_px / 2
    images = np.zeros((frames, *shape), np.float32)
    y, x = np.ogrid[: shape[0], : shape[1]]
    for image in images:
        for row, column in scattered(rng, shape, spheres, radius, diameter_px):
            image += np.sqrt(np.maximum(1 - ((y - row) ** 2 + (x - column) ** 2) / radius**2, 0))
    return images


def _nucleus(rng: np.random.Generator, y: Array, x: Array, radius: float) -> Array:
    """One tilted, slightly lobed ellipse with dark nucleoli, centred where y and x are 0."""
    position = (x + 1j * y) * np.exp(2j * np.pi * rng.uniform()) / radius
    stretch = rng.uniform(1.05, 1.3)
    position = position.real / stretch + 1j * position.imag * stretch
    lobes = 1 + 0.04 * np.cos(3 * np.angle(position) + rng.uniform(0, 2 * np.pi))
    distance = np.abs(position) / lobes
    body = (1 - np.tanh((distance - 1) * radius / 1.5)) / 2 * np.exp(-0.3 * distance**2)
    for spot in rng.normal(0, 0.3, (rng.integers(1, 4), 2)):
        body *= 1 - 0.3 * np.exp(-(np.abs(position - complex(*spot)) ** 2) / 0.03)
    return np.asarray(body * rng.uniform(0.55, 1))


def nuclei(
    frames: int,
    shape: tuple[int, int] = (128, 128),
    *,
    diameter_px: float = 28.0,
    seed: int | np.random.Generator = 0,
) -> Array:
    """Fields of stained nuclei with a grainy texture, some cut by the edge.

    Parameters
    ----------
    frames : int
        How many images.
    shape : tuple of int
        Their (height, width).
    diameter_px : float
        Of a typical nucleus.
    seed : int or numpy.random.Generator
        Of the random choices.

    Returns
    -------
    numpy.ndarray
        Float32 ``(frames, y, x)``.
    """
    from scipy.ndimage import gaussian_filter

    rng, reach = np.random.default_rng(seed), round(diameter_px)
    images = np.zeros((frames, *shape), np.float32)
    for image in images:
        count = max(1, round(rng.uniform(0.15, 0.3) * image.size / diameter_px**2))
        for centre in scattered(rng, shape, count, 0, 1.25 * diameter_px):
            window = tuple(
                slice(max(0, int(middle) - reach), min(side, int(middle) + reach + 1))
                for middle, side in zip(centre, shape, strict=True)
            )
            y, x = np.ogrid[window]
            radius = diameter_px / 2 * rng.uniform(0.8, 1.1)
            image[window] += _nucleus(rng, y - centre[0], x - centre[1], radius)
        grain = gaussian_filter(rng.normal(size=shape), 1.2)
        image *= np.exp(0.35 * grain)
        image /= image.max()
    return images
