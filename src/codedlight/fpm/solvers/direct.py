"""Images that need no iteration: bright field, dark field, and an LED scan's phase contrast.

The last is the linear inversion of ``codedlight.fpm.dpc``, applied to one tile's bright frames.
"""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from codedlight.core.arrays import Array
from codedlight.core.errors import InputError
from codedlight.fpm.dpc.contrast import blank_level, contrast_of
from codedlight.fpm.dpc.inversion import Inversion
from codedlight.fpm.dpc.solver import MARGIN
from codedlight.fpm.dpc.transfer import transfer_of
from codedlight.fpm.physics.estimate import Estimate
from codedlight.fpm.physics.forward import spectrum_of
from codedlight.fpm.solvers.tile import Tile

SCAN_RADIUS_PX = 48
"""Of the pupil in the transfer functions: as many frequencies as a tile has."""


class UnusableFramesError(InputError):
    """The setup has the frames that a method needs, but in this tile they are saturated or dead."""


def _frames_of_kind(tile: Tile, bright: bool, least: int = 1) -> Array:
    """The usable bright-field or dark-field frames, of which the method needs ``least``."""
    lit = tile.grid.direct_light(tile.initial, 0.5 if bright else -0.5) > 0
    frames = np.flatnonzero((lit == bright) & tile.usable)
    if len(frames) < least <= np.count_nonzero(lit == bright):
        raise UnusableFramesError("the frames that this method needs are saturated or dead.")
    if not len(frames):
        kind, side = ("bright", "inside") if bright else ("dark", "outside")
        raise InputError(f"no frame is {kind} field. This method needs LEDs {side} the aperture.")
    return frames


def _estimate(tile: Tile, specimen: Tensor) -> Estimate:
    return replace(tile.initial, spectrum=spectrum_of(specimen), wavefront_curvature=0.0)


def _intensities(tile: Tile, frames: Array) -> Tensor:
    """Above the dark level, over the padded grid."""
    return tile.grid.padded((tile.intensities[frames] - tile.dark_level) / tile.bright_level)


def mean_frame(tile: Tile, bright: bool) -> Estimate:
    """A specimen of no phase whose intensity is that of the bright or dark frames, per LED."""
    frames = _frames_of_kind(tile, bright)
    lit = tile.grid.modes.sum_by_frame(tile.grid.modes.weights)[frames].sum()
    total = _intensities(tile, frames).sum(dim=0) / float(lit)
    return _estimate(tile, total.clamp(min=0).sqrt())


def phase_contrast(tile: Tile) -> Estimate:
    """Absorption and phase by DPC."""
    unlit = tile.intensities.mean(dim=(1, 2)).numpy() <= tile.dark_level  # No mean to divide by.
    grid, frames = tile.grid, _frames_of_kind(tile.without(np.flatnonzero(unlit)), True, least=3)
    if len(frames) < 3:
        raise InputError(
            f"phase contrast needs three bright-field frames lit from different sides, and there "
            f"are {len(frames)}. Record four half discs."
        )
    transfer = transfer_of(grid.setup.select(frames.tolist()), SCAN_RADIUS_PX)
    cycles = grid.pupil_radii_px / grid.shape
    relative = _intensities(tile, frames).cpu().numpy()
    relative = relative / relative.mean(axis=(1, 2), keepdims=True)
    level = blank_level(relative, transfer.sides)
    contrast = contrast_of(relative / np.float32(level), transfer.sides, cycles)
    absorption, phase = map(grid.tensor, Inversion(contrast, cycles, transfer, MARGIN).solve())
    return _estimate(tile, torch.polar((1 + absorption).clamp(min=0) * level**0.5, phase))
