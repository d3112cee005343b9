"""A continuous source as a table of virtual LEDs, so that one forward model serves it too.

    ∫ I(u) d²u ≈ Σ_m a_m I(u_m),   over the ring inner ≤ |u| ≤ outer

I(u) is the image under a plane wave from the direction u, and a_m the area that the virtual LED at
u_m stands for. They lie on a spiral at the golden angle, so that no two share a radius or form a
grid, and in opposite pairs, so that opposite halves are alike. Slow phase comes only through light
at the edge of the objective's aperture, so they crowd there.
"""

import numpy as np

from codedlight.core.arrays import Array

PAIRS = 144
"""Of virtual LEDs. A Fibonacci number, which closes the spiral evenly."""
GOLDEN = (5**0.5 - 1) / 2
"""Steps of this share of a circle or a list keep any run of them evenly spread."""
CROWDED_WITHIN = 0.1
"""The LEDs' density is halved at this distance from the aperture's edge, in units of its radius."""
RADIAL_STEPS = 2048
"""Of the table from which the radii are read."""


def virtual_leds(
    inner_na: float, outer_na: float, aperture: float, pairs: int = PAIRS
) -> tuple[Array, Array]:
    """u_m (leds, xy) and a_m (leds,). Those of any half of the ring have areas that sum to 1."""
    radii = np.linspace(inner_na, outer_na, RADIAL_STEPS + 1)
    middles = (radii[1:] + radii[:-1]) / 2
    density = middles / (abs(middles / aperture - 1) + CROWDED_WITHIN)
    shares = np.r_[0, np.cumsum(density)] / density.sum()
    edges = np.interp(np.linspace(0, 1, pairs + 1), shares, radii) ** 2
    turns = np.exp(1j * np.pi * GOLDEN * (np.arange(pairs) + 0.5))
    spots = np.sqrt((edges[1:] + edges[:-1]) / 2) * turns
    spots, areas = np.r_[spots, -spots], np.diff(edges) / (edges[-1] - edges[0])
    return np.column_stack([spots.real, spots.imag]), np.r_[areas, areas]
