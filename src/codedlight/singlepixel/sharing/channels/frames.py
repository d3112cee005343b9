"""Blocks of frames as the subspace needs them: repaired as their sum was, and made linear."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from scipy.ndimage import uniform_filter1d

from codedlight.core.arrays import Array
from codedlight.core.cycle import set_numbers
from codedlight.core.devices import CPU
from codedlight.io.arrays.lazy import Box
from codedlight.singlepixel.calibration.frames import FEWEST_PATTERNS, MOST_SLIPS, repair
from codedlight.singlepixel.calibration.prediction import Predictor, predictor_of
from codedlight.singlepixel.diagnostics.sharing import solved_sets
from codedlight.singlepixel.physics.detector import as_stored
from codedlight.singlepixel.setup import SinglePixelSetup
from codedlight.singlepixel.sharing.channels.pooling import Channels

LEAST_LIGHT = 0.25
"""No pattern's noise is taken as that of less than this fraction of the mean light."""
REPAIRS = {"spikes", "slips", "drift"}
"""The details that tell of faults within frames."""
RUN = 9
"""A slip's size is read from so many readings in a row, as one may match another by chance."""


class Sets:
    """The models of each set of a cycle, for the channels' sum. They are made on first use."""

    def __init__(self, setup: SinglePixelSetup) -> None:
        self._setup, self._made = setup, dict[int, Predictor]()

    def __getitem__(self, number: int) -> Predictor:
        if number not in self._made:
            self._made[number] = predictor_of(self._setup.of_set(number), CPU)
        return self._made[number]


@dataclass(frozen=True)
class Frames:
    """Frames that were read with one set of patterns."""

    predictor: Predictor
    light: Array
    """(frames, channels, readings)."""

    @cached_property
    def _split(self) -> tuple[Array, Array]:
        return self.predictor.split(self.light)

    @property
    def values(self) -> Array:
        """The measurements (frames, channels, patterns)."""
        return self._split[0]

    @property
    def sums(self) -> Array:
        """Of each pair, or else the measurements again."""
        return self._split[1]

    @cached_property
    def weights(self) -> Array:
        """(frames, 1, patterns): what gives every measurement the noise of the mean one."""
        system, table = self.predictor.solver.system, self.predictor.table
        shares = system.scale.double().numpy()[None, None] ** -2.0
        if table.unit and table.mode != "differences" and not system.has_equal_sums:
            light = self.sums.sum(1, keepdims=True).clip(min=0) + 1 + table.dark_counts
            shares = light + LEAST_LIGHT * light.mean(2, keepdims=True)
        return np.asarray((shares / shares.mean(2, keepdims=True)) ** -0.5)

    @cached_property
    def columns(self) -> Array:
        """(frames, channels, patterns + 2) of equal noise: the detail, the mean and the pairs' sum.

        The sum holds any stray light, so it serves as the mean only where no pattern tells that.
        """
        system = self.predictor.solver.system
        is_paired = self.predictor.table.mode == "pairs"
        total = is_paired * (self.sums * self.weights).sum(2, keepdims=True) / system.count**0.5
        if is_paired and not system.sees_mean:
            return np.concatenate([self.values * self.weights, total, 0 * total], 2)
        return np.concatenate([*self.split_mean(self.values), total], 2)

    def split_mean(self, values: Array) -> tuple[Array, Array]:
        """Weighted measurements less what even light explains, and the size (..., 1) of that.

        Each analogue channel may have an offset, which is taken out first if it differs from light.
        """
        system, table = self.predictor.solver.system, self.predictor.table
        flat = (system.flat_response / system.scale).numpy()
        values, is_distinct = values * self.weights, np.ptp(flat) > 1e-4 * abs(flat).max()
        flat = flat * self.weights
        if (
            table.mode != "pairs"
            and not table.unit
            and is_distinct
            and system.count >= FEWEST_PATTERNS
        ):
            values, flat = (_split(each, self.weights)[0] for each in (values, flat))
        return _split(values, flat)

    @property
    def detail(self) -> Array:
        """The measurements (frames, channels, patterns) less what even light explains."""
        return self.columns[..., :-2]


def _split(values: Array, direction: Array) -> tuple[Array, Array]:
    """What is left of ``values`` across a direction of their last axis, and their size along it."""
    axis = direction / (np.linalg.norm(direction, axis=2, keepdims=True) + 1e-300)
    along = (values * axis).sum(2, keepdims=True)
    return values - along * axis, along


class Reader:
    """Reads ``channels``. Each frame is taken as its sum was, which that one's ``details`` tell."""

    def __init__(self, channels: Channels, sets: Sets, details: Mapping[str, Any]) -> None:
        self.channels, self._sets, self._repairs = channels, sets, bool(REPAIRS & details.keys())
        stated = set_numbers(channels.series_names, channels.series, channels.setup.cycle)
        self._numbers = solved_sets(details, stated, channels.setup.cycle)

    def __call__(self, box: Box) -> list[tuple[Array, Frames]]:
        """A block's frames, set by set, each with their places in the block."""
        light, numbers = self.channels.read(box)[0], np.ravel(self._numbers[box])
        groups = []
        for number in np.unique(numbers).tolist():
            places, predictor = np.flatnonzero(numbers == number), self._sets[number]
            own = _repaired(predictor, light[places]) if self._repairs else light[places]
            groups.append((places, Frames(predictor, own)))
        return groups


def _repaired(predictor: Predictor, light: Array) -> Array:
    """Light (frames, channels, readings) without the spikes, slips and drift of its sum."""
    table = predictor.table
    stored = torch.from_numpy(as_stored(light.sum(1), table))
    fit = repair(predictor, stored.float().double()).fit
    mended = [_like_sum(predictor, *pair) for pair in zip(light, fit.light, strict=True)]
    return np.asarray(np.stack(mended) / fit.gains.repeat(table.per_pattern, axis=1)[:, None])


def _like_sum(predictor: Predictor, light: Array, mended: Array) -> Array:
    """One frame's light (channels, readings), moved and filled in as its ``mended`` sum was."""
    total, places = light.sum(0), np.arange(len(mended))
    shifts = np.array(sorted(range(-2 * MOST_SLIPS, 2 * MOST_SLIPS + 1), key=abs))
    sources = (places + shifts[:, None]).clip(0, places[-1])
    rounding = 1e-6 * abs(as_stored(total, predictor.table)).max()
    matches = abs(total[sources] - mended) <= rounding
    votes = uniform_filter1d(matches * float(RUN), RUN).round() * matches
    moved, gaps = light[:, sources[votes.argmax(0), places]], ~matches.any(0)
    if not gaps.any():
        return moved
    profile = moved[:, ~gaps] @ mended[~gaps] / (mended[~gaps] @ mended[~gaps] + 1e-300)
    filled = profile[:, None] * mended
    if predictor.solver.system.has_equal_sums:
        # A pair's halves depart from the mean profile by as much, in opposite ways.
        filled = filled - ((moved - filled) * ~gaps)[:, places ^ 1]
    return np.where(gaps, filled, moved)
