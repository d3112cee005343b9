"""Where the cells of a drawn specimen lie, and how they wander."""

import numpy as np

from codedlight.core.arrays import Array

PLACING_TRIES = 50
"""After so many tries to find it room, an object is allowed to overlap the others."""


def scattered(
    rng: np.random.Generator, shape: tuple[int, ...], count: int, margin: float, spacing: float
) -> Array:
    """Uniform centres (count, axes), ``margin`` inside the field's edge and ``spacing`` apart."""
    sides = np.array(shape, float)
    inset = np.minimum(margin, sides / 2)
    centres = np.empty((0, len(shape)))
    for _ in range(count):
        for _ in range(PLACING_TRIES):
            centre = rng.uniform(inset, sides - inset) - 0.5
            if (np.linalg.norm(centres - centre, axis=1) >= spacing).all():
                break
        centres = np.vstack([centres, centre])
    return centres


def apart(centres: Array, spacing: float) -> Array:
    """The ``scattered`` centres without those that found no room."""
    from scipy.spatial import KDTree

    close = KDTree(centres).query_pairs(spacing, output_type="ndarray")
    return np.delete(centres, close[:, 1], axis=0)


class Paths:
    """A smooth path for each of ``count`` cells, which stays within ``reach`` of its start.

    Each is the sum of two circular motions at unrelated rates, so any moment can be found without
    those before it. ``speed`` is the root mean square over time.
    """

    def __init__(self, rng: np.random.Generator, count: int, reach: float, speed: float) -> None:
        self._radii = reach / 2 * np.array([0.7, 0.3]) * np.exp(2j * np.pi * rng.random((count, 2)))
        rates = rng.uniform(0.6, 1.4, (count, 2)) * rng.choice([-1, 1], (count, 2))
        self._rates = rates * speed / np.linalg.norm(rates * self._radii, axis=1, keepdims=True)

    def at(self, time: float) -> Array:
        """How far each cell has moved since time 0, (count, yx)."""
        moved = (self._radii * (np.exp(1j * self._rates * time) - 1)).sum(axis=1)
        return np.stack([moved.imag, moved.real], axis=1)
