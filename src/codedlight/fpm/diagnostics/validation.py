"""Tests of a tile's fit that use frames it was not given: prediction, and resolution attained.

    FRC(q) = |Σ O₁(k) O₂*(k)| / √(Σ |O₁(k)|² Σ |O₂(k)|²)        over the ring |k| ≈ q

is the Fourier ring correlation of the spectra that two halves of the frames give.

References
----------
FRC and its threshold: Nieuwenhuizen et al., Nat. Methods 10, 557 (2013), doi:10.1038/nmeth.2448.
"""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.sparse.csgraph import minimum_spanning_tree, shortest_path
from scipy.spatial.distance import cdist

from codedlight.core.arrays import Array
from codedlight.core.settings import Quality
from codedlight.fpm.diagnostics.residuals import frame_residuals
from codedlight.fpm.physics.estimate import Estimate
from codedlight.fpm.physics.sampling import synthetic_aperture, tapered
from codedlight.fpm.solvers import sequential
from codedlight.fpm.solvers.rendering import render
from codedlight.fpm.solvers.tile import Tile

HELD_OUT_EVERY = 8
"""One frame in so many is held out, which leaves its neighbours to cover its frequencies."""
MOST_SHARED = 9
"""Both halves of a split scan get up to so many bright-field frames, to start from."""
RINGS = 40
"""At most. More would leave too few frequencies in each for a steady curve."""
SLOW_SHARE = 0.25
"""Below this share of the aperture the phase is weakly measured, which is no lack of resolution."""
LEAST_CORRELATION = 1 / 7
"""The customary threshold of Fourier ring correlation."""


@dataclass(frozen=True)
class Comparison:
    """Frames beside the model's version of them, as amplitudes (frames, y, x)."""

    frames: Array
    """Their numbers, from 0."""
    angles_na: Array
    """How far off the axis each frame's LEDs lie."""
    measured: Array
    """NaN where a pixel is ignored."""
    predicted: Array
    explained: Array
    """The share of each frame's structure that the model gives. NaN for a frame of pure noise."""


@dataclass(frozen=True)
class RingCorrelation:
    """The Fourier ring correlation of two images made from different frames."""

    rings_na: Array
    correlations: Array
    limit_na: float
    """The synthetic aperture, beyond which nothing was measured."""

    @property
    def attained_na(self) -> float:
        """Where the images first stop agreeing. The finest period is the wavelength over this."""
        failed = self.rings_na[self.correlations < LEAST_CORRELATION]
        return float(failed[0]) if len(failed) else self.limit_na


@torch.inference_mode()
def compare(tile: Tile, estimate: Estimate, frames: Array) -> Comparison:
    """The given, ascending frames against ``estimate``."""
    measured = tile.measured(frames).cpu().numpy()
    return Comparison(
        frames,
        tile.grid.modes.mean_na(estimate.na)[frames],
        np.where(measured < 0, np.nan, measured),
        tile.predicted(estimate, frames).cpu().numpy(),
        1 - frame_residuals(tile, estimate, frames).unexplained,
    )


def _outwards(tile: Tile) -> Array:
    """The usable frames, from the most axial to the steepest."""
    order = np.argsort(tile.grid.modes.mean_na(tile.initial.na), kind="stable")
    return np.asarray(order[tile.usable[order]])


def frames_to_hold_out(tile: Tile) -> Array:
    """Ascending frames at all angles that a fit can spare. There are none in a very short scan."""
    return np.sort(_outwards(tile)[HELD_OUT_EVERY // 2 :: HELD_OUT_EVERY])


def interleaved(points: Array) -> Array:
    """True for every other one of (count, axes) points. A grid gives a chequerboard."""
    tree = minimum_spanning_tree(cdist(points, points) + 1)
    return np.asarray(shortest_path(tree, directed=False, unweighted=True, indices=0) % 2 == 1)


def ring_correlation(first: Array, second: Array, edges_cycles_per_px: Array) -> Array:
    """The FRC of two images (y, x) between each pair of edges, from 0 to 1."""
    one, other = (np.fft.fft2(tapered(image)) for image in (first, second))
    radii = np.hypot(np.fft.fftfreq(first.shape[0])[:, None], np.fft.fftfreq(first.shape[1]))
    cross, power, other_power = (
        np.histogram(radii, edges_cycles_per_px, weights=weights)[0]
        for weights in (one * other.conj(), abs(one) ** 2, abs(other) ** 2)
    )
    scale = np.sqrt(power * other_power)
    return np.asarray(abs(cross) / np.where(scale > 0, scale, 1))


@torch.inference_mode()
def split_half_correlation(tile: Tile, quality: Quality, zoom: int) -> RingCorrelation | None:
    """Solve two interleaved halves of the frames, and compare them. None if there are too few.

    Each half has less overlap than the whole scan, so this understates the resolution. They get
    no total variation and no model, which would sharpen both alike and pass for agreement.
    """
    grid, order = tile.grid, _outwards(tile)
    modes, na = grid.modes, tile.initial.na
    angles = modes.mean_na(na)
    shared = np.clip(np.count_nonzero(angles[order] < tile.initial.aperture), 1, MOST_SHARED)
    split = order[shared:]
    if len(split) < 2:
        return None
    points = np.column_stack([*map(modes.mean_by_frame, na.T), angles])
    # A multiplexed frame's LEDs centre on the axis, so its angle tells it from the others.
    odd = interleaved(points[split] * [1, 1, modes.multiplexed])
    images, plan = [], [*sequential.OPENING, *sequential.CLOSING[quality]]
    for held_out in (split[odd], split[~odd]):
        half = tile.without(held_out)
        images.append(render(half, sequential.solve(half, plan), zoom))
    limit_na = synthetic_aperture(grid.setup)
    cycles_per_na = grid.setup.optics.pixel_um / zoom / grid.wavelength_um
    rings = int(np.clip(limit_na * cycles_per_na * min(images[0].shape) / 2, 1, RINGS))
    edges_na = np.linspace(SLOW_SHARE * tile.initial.aperture, limit_na, rings + 1)
    correlations = ring_correlation(images[0], images[1], edges_na * cycles_per_na)
    return RingCorrelation((edges_na[1:] + edges_na[:-1]) / 2, correlations, limit_na)
