"""Solving a time point from the one beside it, where the specimen's motion can be followed.

1. The earlier image predicts this time point's frames, and ``motion`` finds the flow between the
   predicted and the measured ones.
2. The image is moved by that flow, and predicts them again. In every place it must explain most of
   their structure. Otherwise something happened there, and the time point has to be solved alone.
3. One short stage fits it to the frames. What they do not measure stays as other frames left it.

A fit that starts so near would predict hidden patches well under any setup, since the frames
before were much the same. So ``Start.error`` may add to a verdict's doubts, but lifts none.
The scheme is our own.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from codedlight.core.arrays import Array
from codedlight.core.settings import Quality
from codedlight.fpm.physics.estimate import Estimate
from codedlight.fpm.physics.grid import TileGrid
from codedlight.fpm.physics.knife_edge import with_expected_stray
from codedlight.fpm.solvers import motion, multiplexed, sequential
from codedlight.fpm.solvers.slow_phase import unwrapped
from codedlight.fpm.solvers.tile import Tile

MOST_FRAMES = 8
"""Motion is read from at most so many frames, of those in and around the bright field."""
SHADING_PX = 12.0
"""What is smooth over so many samples is left out of the comparison, as it may be the light's."""
PLACE_PX, BORDER_PX = 2.5, 6
"""Frames are compared in Gaussian windows of the first size, and not within the second of their
sides, where things drift in unforeseen."""
NOISE_ALLOWANCE, STRUCTURE_ALLOWANCE = 4.0, 0.2
"""A place has changed if its residual's power is over so many times the typical one's, plus this
share of the power of its structure."""
MOST_CHANGE = 3.0
"""Beyond so many times that, something happened that a fit should not be led into."""
SET_STEPS = 0.8
"""One set of a cycle takes this share of the steps, since its neighbours will inform it too."""
BROAD_SHARE = 0.05
"""Phase is broad if it is smooth over this share of a tile."""
QUIET_SHARE = 0.3
"""The typical residual is the largest in this share of the places, those where it is least."""


@dataclass(frozen=True)
class Past:
    """What solved time points of one window and colour hand on. It holds no frames."""

    grid: TileGrid
    estimate: Estimate
    """The latest."""
    opening: Estimate
    """That of the last time point to be solved alone. It sets the priors' weights."""
    gains: Array
    """(frames,): by how much that fit raised the frames' gains, as for an unstated exposure."""
    strays: dict[int, Estimate]
    """For each set of patterns, its last fit, with backgrounds as multiples of the first guess."""

    @classmethod
    def of(cls, number: int, tile: Tile, estimate: Estimate, opening: Estimate) -> "Past":
        """From one time point alone, which the set with this ``number`` lit."""
        gains = opening.frame_gains - tile.initial.frame_gains
        return cls(tile.grid, estimate, opening, gains, {}).then(number, tile, estimate)

    def then(self, number: int, tile: Tile, estimate: Estimate) -> "Past":
        """With one more time point."""
        relative = estimate.backgrounds / tile.initial.backgrounds
        light = replace(estimate, spectrum=torch.zeros(0), backgrounds=relative)
        return replace(self, estimate=estimate, strays=self.strays | {number: light})

    def under(self, number: int, tile: Tile) -> Estimate:
        """The latest specimen and pupil, under the light of another time point."""
        initial, own = tile.initial, self.strays.get(number)
        estimate = replace(
            self.estimate,
            frame_gains=initial.frame_gains + self.gains,
            backgrounds=initial.backgrounds * (1 if own is None else own.backgrounds),
            stray=None if own is None else own.stray,
        )
        if own is None:
            return with_expected_stray(tile.grid, estimate, np.flatnonzero(tile.usable))
        return estimate


class Start(NamedTuple):
    """The latest image, moved to where a time point's frames show it."""

    estimate: Estimate
    flow: Tensor
    change: float
    """The residual's power over what is allowed, where that is largest."""
    error: float
    """The share of all the frames' structure that it fails to predict, beyond the noise."""


def _views(tile: Tile, estimate: Estimate) -> Array:
    """The frames that show motion best."""
    if tile.grid.modes.multiplexed:
        frames = sequential.frames_within(tile, estimate, np.inf)
    else:
        frames = sequential.frames_within(tile, estimate, sequential.INNER)
    picks = np.linspace(0, len(frames) - 1, min(len(frames), MOST_FRAMES))
    return np.asarray(frames[picks.round().astype(int)])


def start_from(past: Past, number: int, tile: Tile) -> Start:
    """For a tile with usable frames, which the set with this ``number`` lit."""
    grid, estimate = tile.grid, past.under(number, tile)
    frames = _views(tile, estimate)
    deviations = grid.tensor(multiplexed.frame_variances(tile)[frames] ** 0.5)[:, None, None]
    predicted, measured = tile.predicted(estimate, frames), tile.measured(frames)
    valid, bins = measured >= 0, grid.binning

    def structure(amplitudes: Tensor) -> Tensor:
        return (amplitudes - motion.blurred(amplitudes, SHADING_PX * bins)) / deviations

    seen = structure(torch.where(valid, measured, predicted))
    flow = motion.optical_flow(structure(predicted), seen)
    estimate = motion.moved(grid, estimate, flow)
    predicted = tile.predicted(estimate, frames)
    measured = torch.where(valid, measured, predicted)
    seen, foreseen = structure(measured), structure(predicted)
    powers = torch.stack([seen - foreseen, seen, foreseen]).square().mean(dim=1)
    border = min(BORDER_PX * bins, min(grid.unpadded_shape) // 4)
    inner = np.s_[..., border:-border, border:-border]
    residual, *both = motion.blurred(powers[inner], PLACE_PX * bins)
    noise = grid.tensor(tile.noises[frames]) / deviations.flatten()
    floor = torch.maximum(noise.square().mean(), residual.flatten().quantile(QUIET_SHARE))
    floor = floor.clamp(max=1)
    change = residual / (NOISE_ALLOWANCE * floor + STRUCTURE_ALLOWANCE * (both[0] + both[1]) / 2)
    error = (residual.mean() - floor) / (both[0].mean() - floor).clamp(min=floor)
    return Start(estimate, flow, float(change.max()), float(error.clamp(0, 1)))


def slow_change_rad(grid: TileGrid, start: Estimate, fitted: Estimate) -> float:
    """How far a fit moved the broad phase, over which a cell's is integrated."""
    change = unwrapped(grid, fitted).phase - unwrapped(grid, start).phase
    change = change[grid.unpadded_on(change.shape)]
    return float(motion.blurred(change, BROAD_SHARE * len(change)).std())


def finished(tile: Tile, start: Start, past: Past, quality: Quality) -> Estimate:
    """The fit to this time point's frames. After a change, the slow phase settles first."""
    solver = multiplexed if tile.grid.modes.multiplexed else sequential
    last = solver.FOLLOWING[quality]
    if tile.one_set:
        last = replace(last, evaluations=round(SET_STEPS * last.evaluations))
    plan = [solver.CLOSING[quality][0]] * (start.change > 1) + [last]
    estimate = replace(start.estimate, settled=False)
    if tile.grid.modes.multiplexed:
        return multiplexed.solve(tile, plan, estimate, like=past.opening)
    return sequential.solve(tile, plan, estimate)
