"""Finding the places in dark-field frames where dirt far from the focus glows.

A scratch or a grain on the glass scatters more light than most specimens do. A thin specimen can
mimic a part of that, with a patch of false stripes. It cannot mimic all, since the frames disagree
on where the stripes lie, so the fit is left with a large residual e there:

    ⟨e²⟩ / (σ_f² + ρ² ⟨I⟩) > SUSPECT

⟨ ⟩ is a mean over a few neighbouring pixels, and I the predicted signal. σ_f² is the frame's usual
⟨e²⟩, and ρ² the usual excess where the specimen is bright. Both are medians, which dirt hardly
moves. A real grating leaves such a residual at first too, but further steps explain it. So a patch
is dirt only if they do not. Its places are then left out, and the fit is made again. Dirt can only
add light, so a place is taken back once the other frames predict about as much light as it has.
The test is our own.
"""

from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy.ndimage import label
from torch import Tensor
from torch.nn.functional import avg_pool2d, interpolate, max_pool2d

from codedlight.core.arrays import Array
from codedlight.fpm.physics.estimate import Estimate
from codedlight.fpm.solvers.tile import CLEAR_OF_EDGE_PX, Tile

CELL_PX = 2
"""Places are judged in squares of so many samples, each by the 3 × 3 squares around it."""
SUSPECT = 8.0
"""Noise alone never comes near this."""
LEAST_ERROR = 0.05
"""ρ is at least this, since even a settled fit is off by so much in some places."""
BRIGHT_SHARE = 0.1
"""ρ is measured in the brightest so much of each frame."""
LASTING_SHARE = 0.4
"""Dirt keeps so much of its suspect places, and of their ⟨e²⟩, from a hasty fit to a full one."""
FEWEST_FRAMES = 4
"""It scatters widely, so it is suspect in at least so many frames."""
VOTES, ADJACENT = 2, 1.6
"""A place is left out too if it is suspect for this many LEDs within so many steps of the array."""
EXCESS = 1.3
"""A place stays out while it has this many times the light that is predicted."""


@dataclass(frozen=True)
class Glow:
    """``places`` (frames, y, x) is True for the squares of ``frames`` that are left out."""

    frames: Array
    places: Tensor

    @classmethod
    def lasting(cls, tile: Tile, hasty: Estimate, full: Estimate) -> "Glow | None":
        """Where a ``hasty`` fit and its ``full`` sequel both contradict the frames, if anywhere."""
        unlit = tile.grid.direct_light(full, -CLEAR_OF_EDGE_PX) == 0
        frames = np.flatnonzero(tile.usable & unlit)
        if len(frames) < FEWEST_FRAMES:
            return None
        errors, places = _suspects(tile, full, frames)
        # The rim also sees specimen beyond the tile, which is the last to be explained.
        rim, inner = tile.grid.pad // CELL_PX, torch.zeros_like(places)
        inner[:, rim:-rim, rim:-rim] = places[:, rim:-rim, rim:-rim]
        if not inner.any():
            return None
        first_errors, first_places = _suspects(tile, hasty, frames)
        either = places | first_places
        numbers, count = label(_widened(either.any(dim=0)[None])[0].cpu().numpy())
        patches = torch.from_numpy(numbers).long().to(places.device)

        def by_patch(values: Tensor) -> Tensor:
            """(frames, patches) sums."""
            sums = errors.new_zeros(len(frames), count + 1)
            return sums.index_add_(1, patches.flatten(), (values * either).flatten(1).float())

        is_dirt = by_patch(inner).count_nonzero(dim=0) >= FEWEST_FRAMES
        for now, before in ((places, first_places), (errors, first_errors)):
            is_dirt &= by_patch(now).sum(dim=0) > LASTING_SHARE * by_patch(before).sum(dim=0)
        return cls._of(frames, _widened(_with_neighbours(tile, frames, either & is_dirt[patches])))

    def confirmed(self, tile: Tile, estimate: Estimate) -> "Glow | None":
        """The places that have more light than a fit ``without`` them predicts."""
        measured, predicted = tile.measured(self.frames), tile.predicted(estimate, self.frames)
        light, expected = (
            _nearby(each.square() * (measured >= 0)) for each in (measured, predicted)
        )
        return self._of(self.frames, self.places & _widened(light > EXCESS * expected))

    @classmethod
    def _of(cls, frames: Array, places: Tensor) -> "Glow | None":
        touched = places.flatten(1).any(dim=1)
        return cls(frames[touched.cpu().numpy()], places[touched]) if touched.any() else None


def without(tile: Tile, glow: Glow | None) -> Tile:
    """The tile with those places ignored."""
    if glow is None:
        return tile
    height, width = tile.grid.unpadded_shape
    pixels = interpolate(glow.places[None].float(), scale_factor=CELL_PX)[0, :, :height, :width] > 0
    amplitudes, counts = tile.amplitudes.clone(), tile.valid_counts.copy()
    kept = tile.measured(glow.frames).masked_fill_(pixels, -1)
    amplitudes[:, *tile.grid.unpadded][glow.frames] = kept
    counts[glow.frames] = (kept >= 0).sum(dim=(1, 2)).cpu().numpy()
    return replace(tile, amplitudes=amplitudes, valid_counts=counts)


def _suspects(tile: Tile, estimate: Estimate, frames: Array) -> tuple[Tensor, Tensor]:
    """⟨e²⟩ (frames, y, x), and where it is too large."""
    measured, predicted = tile.measured(frames), tile.predicted(estimate, frames)
    errors = _nearby((predicted - measured).square_().mul_(measured >= 0))
    backgrounds = tile.grid.tensor(estimate.backgrounds[frames])[:, None, None]
    signals = (_nearby(predicted.square_()) - backgrounds).clamp_(min=1e-12)
    sampled, lights = (each[:, ::2, ::2].flatten(1) for each in (errors, signals))
    usual = sampled.median(dim=1, keepdim=True).values
    lights, brightest = lights.topk(max(1, int(BRIGHT_SHARE * lights.shape[1])), sorted=False)
    ratios = (sampled.gather(1, brightest) - usual).clamp_(min=0) / lights
    relative = ratios.median(dim=1).values.median() + LEAST_ERROR**2
    return errors, errors > SUSPECT * (usual[..., None] + relative * signals)


def _with_neighbours(tile: Tile, frames: Array, places: Tensor) -> Tensor:
    """A glow moves little from one LED to the next, and too few others contradict the steepest."""
    na = np.column_stack([*map(tile.grid.modes.mean_by_frame, tile.initial.na.T)])[frames]
    apart = np.linalg.norm(na[:, None] - na, axis=2)
    adjacent = tile.grid.tensor(1.0 * (apart < ADJACENT * np.median(np.sort(apart)[:, 1])))
    votes = adjacent @ _widened(places).flatten(1).float()
    return places | (votes >= VOTES).view_as(places)


def _nearby(values: Tensor) -> Tensor:
    cells = avg_pool2d(values, CELL_PX, ceil_mode=True)
    return avg_pool2d(cells, 3, 1, 1, count_include_pad=False)


def _widened(places: Tensor) -> Tensor:
    return max_pool2d(places.float(), 3, 1, 1) > 0
