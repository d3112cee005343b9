"""Sharing from the past alone, quickly enough for a live view.

Several Kalman filters run side by side, each for a specimen that changes at another rate. Their
gains are those that ``kalman`` settles to, so a frame costs two small products for each. They are
weighted by how well they have lately predicted the readings, and one that falls far behind starts
again from the leaders' image. No motion is followed: a moving specimen gets a shorter memory.

Blom and Bar-Shalom, IEEE Trans. Autom. Control 33, 780 (1988), doi:10.1109/9.1299.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from codedlight.core.arrays import Array
from codedlight.singlepixel.setup import SinglePixelSetup
from codedlight.singlepixel.sharing.neighbours.kalman import gains, smooth
from codedlight.singlepixel.sharing.neighbours.process import Process
from codedlight.singlepixel.sharing.neighbours.window import (
    DRAWS,
    FINE_CELLS,
    MOST_COARSE_CELLS,
    Sets,
    coarse_cells,
)

CHANGES = {80: 1e-4, 24: 1.5e-3, 8: 0.015, 3: 0.12, 1: 0.4, 0: 2.0}
"""For about so many frames of memory: the share of the specimen's variance that is new in each."""
SIGNAL_TO_NOISE = 50.0
"""Of the readings' variances, for which the gains are made. They depend on it only weakly."""
MOST_NOISE = 2.0
"""A solver is told of at most so many times a reading's variance, as its own set was just read."""
SETTLING_FRAMES = 27
"""The gains have settled after so many frames, or after two cycles if that is more."""
FADING = 0.8
"""A frame's evidence for a filter counts so much less with each later frame."""
FAR_BEHIND = 12.0
"""The log odds against a filter at which it starts again."""


class Filters:
    """What the filters of one instrument need that does not depend on its readings."""

    def __init__(self, setup: SinglePixelSetup, neighbours: int | None) -> None:
        self.sets, cycle = Sets(setup), setup.cycle
        cells = max(coarse_cells(setup.pattern_count), FINE_CELLS["fast"] * setup.cycle_count)
        grid, rows = self.sets.on(min(cells, MOST_COARSE_CELLS))
        self.shape, self.rows = grid.shape, rows.numpy()
        """Of the grid, and the sets on it, (sets, count + 1, cells)."""
        numbers = torch.arange(cycle * max(-(-SETTLING_FRAMES // cycle), 2)) % cycle
        flat = self.sets.flat[numbers, :-1]
        guess = replace(self.sets.start.usual(len(numbers)).on(grid.shape), flicker=0.0)
        noise = self.sets.unresolved(guess, (1, 1))[:, :-1].mean() / SIGNAL_TO_NOISE
        series = self.sets.series(flat, noise.expand_as(flat), numbers, True)
        unresolved, parts = self.sets.unresolved(guess, grid.shape), []
        self.memories = np.array([n for n in CHANGES if neighbours is None or n <= neighbours])
        for memory in self.memories:
            dynamics = replace(guess, change=CHANGES[memory])
            updates = gains(process := Process(grid, rows, unresolved, series, dynamics, 1, False))
            errors = smooth(process, series.values, DRAWS, updates).images[-1, 1:]
            whitening, image, _ = map(torch.stack, zip(*updates[-cycle:], strict=True))
            variance = (errors @ rows[:, :-1].flatten(0, 1).T).square().mean()
            variance = variance.minimum(MOST_NOISE * noise)
            parts.append((whitening, image.mT, process.kept[-1, :1], variance))
        self.whitening, self.gains, self.kept, self.variances = (
            torch.stack(part).contiguous().numpy() for part in zip(*parts, strict=True)
        )
        """Each has the filters as its first axis, and the first two then have the sets."""
        self.log_sizes = np.log(self.whitening.diagonal(0, 2, 3)).sum(2)


class Tracked(NamedTuple):
    """Some frames, as the filters show them."""

    images: Array
    """(frames, y, x) on the grid."""
    variances: Array
    """(frames,): of the values that those images give."""
    memories: Array
    """(frames,): about how many earlier frames inform each."""


class Tracker:
    """The filters' state in one acquisition."""

    def __init__(self, filters: Filters) -> None:
        self._filters, count = filters, len(filters.kept)
        self._images = np.ones((count, filters.rows.shape[2]), np.float32)
        self._evidence = np.r_[np.full(count - 1, -1e3), 0]  # There is no past yet.
        self._memory = -1.0

    def __call__(self, values: Array, sets: Array) -> Tracked:
        """The next frames, whose ``values`` (frames, count) are as ``Sets.series`` takes them."""
        filters, count = self._filters, values.shape[1] + 1
        values = np.column_stack([values, np.ones(len(values), np.float32)])
        found = np.empty((len(values), filters.rows.shape[2]), np.float32)
        variances, memories = np.empty((2, len(values)), np.float32)
        images, evidence = self._images, self._evidence
        for frame, number in enumerate(sets.tolist()):
            images = images * filters.kept + (1 - filters.kept)
            errors = values[frame] - images @ filters.rows[number].T
            surprises = (filters.whitening[:, number] @ errors[..., None]).swapaxes(1, 2)
            images += (surprises @ filters.gains[:, number])[:, 0]
            # The size of the surprises is left free, so the noise need not be known.
            sizes = np.square(surprises[:, 0]).mean(1) + 1e-20
            evidence = FADING * evidence + filters.log_sizes[:, number] - count / 2 * np.log(sizes)
            evidence = np.maximum(evidence - evidence.max(), -FAR_BEHIND)
            weights = np.exp(evidence)
            weights /= weights.sum()
            found[frame] = weights @ images
            variances[frame] = weights @ (sizes * filters.variances)
            memories[frame] = self._memory = min(weights @ filters.memories, self._memory + 1)
            images[evidence <= -FAR_BEHIND] = found[frame]
        self._images, self._evidence = images, evidence
        return Tracked(found.reshape(-1, *filters.shape), variances, memories)
