"""The intensities of a whole field, tile by tile, through ``physics.forward``.

The specimen o(r) is lit by each LED's spherical wave. Within a tile that is a plane wave, at the
LED's direction from the tile's centre, times a phase exp(iπ c |r|² / (λ D)) that all LEDs share.
D is the LEDs' distance, and c the setup's ``wavefront_curvature``.
"""

from itertools import pairwise, product
from math import ceil, pi
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from codedlight.core.arrays import Array
from codedlight.core.errors import InputError
from codedlight.fpm.physics import sampling
from codedlight.fpm.physics.forward import phasor, resized, spectrum_of
from codedlight.fpm.physics.grid import TileGrid
from codedlight.fpm.physics.leds import radial_na
from codedlight.fpm.physics.sampling import Window
from codedlight.fpm.setup import FpmSetup

FieldT = TypeVar("FieldT", Array, Tensor)
TILE_PX = 208
"""With its pad, a tile of this side is about the largest whose work stays in cache."""
EXTRA_PAD = 16
"""Tiles abut here, so they get a wider margin than in a reconstruction, where they overlap."""


def render(
    setup: FpmSetup, specimen: Array, frame_shape: tuple[int, int], channel: int = 0
) -> Array:
    """``frames_of`` for a NumPy array."""
    field = torch.from_numpy(specimen.astype(np.complex64))
    return frames_of(setup.channel(channel), field, frame_shape).numpy()


def frames_of(
    setup: FpmSetup, specimen: Tensor, frame_shape: tuple[int, int], differentiable: bool = False
) -> Tensor:
    """One colour's noiseless (frames, y, x) intensities. One LED with no specimen gives 1.

    ``specimen`` is complex and covers the frame with a whole number of pixels to a camera pixel.
    If thick, it is (depths, y, x). Beyond the frame it is mirrored. Being ``differentiable``
    takes several times as long.
    """
    zoom = specimen.shape[-2] // frame_shape[0]
    if specimen.shape[-2:] != (frame_shape[0] * zoom, frame_shape[1] * zoom):
        raise InputError(
            f"the specimen is shaped {tuple(specimen.shape)}, which is no whole multiple of the "
            f"frames' {frame_shape}. Crop it."
        )
    pad = EXTRA_PAD + ceil(sampling.pad_samples(setup) / min(sampling.samples_per_pixel(setup), 1))
    if specimen.ndim == 3:  # A slice's shadow falls so far to the side.
        optics, steepest = setup.optics, float(radial_na(setup.leds).max())
        aside_um = sampling.blur_radius_um(np.ptp(optics.depths_um), steepest, optics.index)
        pad += ceil(aside_um / optics.pixel_um * ceil(sampling.samples_per_pixel(setup)))
    frames = specimen.real.new_empty(setup.frame_count, *frame_shape)
    cuts = [np.linspace(0, side, ceil(side / TILE_PX) + 1).astype(int) for side in frame_shape]
    for (top, bottom), (left, right) in product(*(pairwise(cut.tolist()) for cut in cuts)):
        window = Window(top, left, bottom - top, right - left)
        grid = TileGrid(setup, window, frame_shape, specimen.device, pad, least_samples_per_pixel=1)
        if specimen.ndim == 3:
            share = 1 / len(specimen)
            spectrum = torch.stack(
                [_lit_spectrum(grid, own, zoom, share) for own in specimen.flip(0)]
            )
        else:
            spectrum = _lit_spectrum(grid, specimen, zoom)
        lit = grid.camera_frames(spectrum, grid.stated, differentiable)
        frames[:, window.rows, window.columns] = lit
    return frames


def _lit_spectrum(grid: TileGrid, specimen: Tensor, zoom: int, share: float = 1) -> Tensor:
    """The spectrum of the specimen under a padded tile, times a ``share`` of the wavefront.

    The tile's rim fades to its mean, so that the periodic transform sees no edge.
    """
    bins, window = grid.binning, grid.window
    picks, fades, ramps = [], [], []
    for axis, corner in enumerate((window.top, window.left)):
        whole = specimen.shape[axis]
        steps = np.arange(grid.shape[axis] // bins * zoom)
        folded = (steps + (corner - grid.unpadded[axis].start // bins) * zoom) % (2 * whole)
        picks.append(np.minimum(folded, 2 * whole - 1 - folded))
        from_edge = np.minimum(steps, steps[::-1]) * bins / zoom
        fades.append(np.sin(pi / 2 * (from_edge / (EXTRA_PAD / 2)).clip(max=1)) ** 2)
        # The first sample of each grid lies half of its own pixel from the tile's edge.
        ramps.append(np.exp(1j * pi * (steps - len(steps) // 2) / len(steps) * (zoom / bins - 1)))
    patch = specimen[picks[0]][:, picks[1]]
    curvature = grid.setup.leds.wavefront_curvature
    wavefront_rad = grid.wavefront_rad(patch.shape) * (1.0 if curvature is None else curvature)
    patch = patch * phasor(share * wavefront_rad)
    fade = grid.tensor(np.outer(*fades))
    rim = (patch * (1 - fade)).sum() / (1 - fade).sum()
    spectrum = spectrum_of(rim + (patch - rim) * fade)
    ramp = torch.from_numpy(np.outer(*ramps).astype(np.complex64)).to(grid.device)
    return resized(spectrum * ramp, grid.spectrum_shape(grid.stated.na))


def by_colour(setup: FpmSetup, specimens: FieldT) -> FieldT:
    """(..., y, x) as a result has them, as (images, colours, y, x) with any depths before y."""
    depths, sides = len(setup.optics.depths_um), specimens.shape[-2:]
    if not depths:
        return specimens.reshape(-1, setup.channels, *sides)
    return specimens.reshape(-1, depths, setup.channels, *sides).swapaxes(1, 2)
