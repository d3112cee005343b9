"""One colour's frames as calibration reads them: a few windows, those with most detail."""

from dataclasses import dataclass, field, replace
from math import ceil, hypot

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

from codedlight.core.arrays import Array, Sliceable
from codedlight.core.limits import single_precision
from codedlight.fpm.diagnostics.blank import why_blank
from codedlight.fpm.physics.camera import CorrectedFrames, correct_frames
from codedlight.fpm.physics.grid import TileGrid
from codedlight.fpm.physics.sampling import Window, pad_samples, samples_per_pixel
from codedlight.fpm.sections import Shape
from codedlight.fpm.setup import FpmSetup
from codedlight.fpm.solvers.opening import levelled_tile
from codedlight.fpm.solvers.tile import Tile

MAIN_SAMPLES = 128
"""The side of the window for the fine fit."""
SMALL_SAMPLES = 64
"""Searches run on a window this small. It is quick, and its coarse spectrum forgives more."""
FEWEST_MULTIPLEXED_PX = 48
"""But a few frames must have so many camera pixels a side, to outnumber the specimen's unknowns."""
BLOCK_PX = 16
"""Detail is measured in blocks of this side."""
APERTURE_SLACK = 1.06
"""One fit may change the aperture by this factor. The spectra show larger errors."""
SEARCHED_PX = 2048
"""Windows are looked for within this much of the frame, about its centre."""


def _detail(frames: Tensor) -> Array:
    """Fine detail in the frames, for each block."""
    binned = avg_pool2d(frames, 2)  # Lessens noise, and hides a Bayer mosaic.
    detail = (binned - avg_pool2d(binned, 3, 1, 1, count_include_pad=False)).abs().sum(dim=0)
    return avg_pool2d(detail[None], BLOCK_PX // 2, ceil_mode=True)[0].numpy()


@dataclass
class CalibrationData:
    """One colour of one image, whose frames are ``data[scan][stored]``."""

    whole: FpmSetup
    channel: int
    device: torch.device
    data: Sliceable
    scan: tuple[int, ...]
    stored: list[int]
    one_set: bool = False
    """That of ``Tile``."""
    asked: Shape = field(default_factory=Shape)
    """What the user takes the specimen for."""
    uneven: bool = False
    """That of ``TileGrid``."""
    _windows: dict[Window, Array] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.setup = self.whole.channel(self.channel)
        self.frame_shape = self.data.shape[-2], self.data.shape[-1]
        height, width = (min(side, SEARCHED_PX) for side in self.frame_shape)
        top, left = (self.frame_shape[0] - height) // 2, (self.frame_shape[1] - width) // 2
        self.area = Window(top, left, height, width)
        grid = TileGrid(self.setup, self.area, self.frame_shape, self.device, 0)
        self.multiplexed = grid.modes.multiplexed
        angles = grid.modes.mean_na(grid.stated.na) / self.setup.optics.numerical_aperture
        nearest = np.argsort(angles, kind="stable")
        self.detail = _detail(self._frames(nearest[:3]))
        self.main = self.most_detailed(MAIN_SAMPLES, self.area, centred=True)
        fewest = self.multiplexed * ceil(FEWEST_MULTIPLEXED_PX * samples_per_pixel(self.setup))
        self.small = self.most_detailed(max(SMALL_SAMPLES, fewest), self.main)
        self.blank = why_blank(self.whole, self._saved(self.main), self.main, self.channel)
        """Why even the most detailed window holds no signal, or None if it holds some."""

    def _frames(self, frames: Array) -> Tensor:
        """The saved values of the chosen frames, over the whole area."""
        area = self.area.rows, self.area.columns
        saved = np.stack([self.data[(*self.scan, self.stored[n], *area)] for n in sorted(frames)])
        return torch.from_numpy(np.nan_to_num(single_precision(saved), copy=False))

    def block_medians(self, setup: FpmSetup, frames: Array, blocks: int) -> Array:
        """(frames, y, x): ascending frames in about so many blocks a side of the whole area."""
        values = self._frames(frames) ** (2 if setup.frames.values == "amplitude" else 1)
        down, across = (max(1, side // blocks) for side in self.area.shape)
        cells = values.unfold(1, down, down).unfold(2, across, across)
        medians = cells[..., :: 1 + down // 12, :: 1 + across // 12].flatten(3).median(dim=3).values
        return np.asarray(medians.numpy())

    def _saved(self, window: Window) -> Array:
        """The saved values of every frame under a window, which is read only once."""
        if window not in self._windows:
            block = self.data[(*self.scan, slice(None), window.rows, window.columns)]
            self._windows[window] = np.asarray(block)[self.stored]
        return self._windows[window]

    def mean_detail(self, window: Window) -> float:
        rows, columns = window.inside(self.area)
        blocks = self.detail[
            rows.start // BLOCK_PX : ceil(rows.stop / BLOCK_PX),
            columns.start // BLOCK_PX : ceil(columns.stop / BLOCK_PX),
        ]
        return float(blocks.mean())

    def most_detailed(self, samples: int, within: Window, centred: bool = False) -> Window:
        """The window of about ``samples`` a side with most detail, if ``centred`` near the axis."""
        side = int(samples / samples_per_pixel(self.setup))
        height, width = min(side, within.height), min(side, within.width)
        tops, lefts = (
            np.linspace(first, first + room, min(room // BLOCK_PX, 32) // 2 * 2 + 1).astype(int)
            if room >= 2 * BLOCK_PX
            else [first + room // 2]
            for first, room in (
                (within.top, within.height - height),
                (within.left, within.width - width),
            )
        )

        def worth(window: Window) -> float:
            away = hypot(*window.centre_mm(self.frame_shape, 1000)) / side
            return self.mean_detail(window) / (1 + centred * (away / 1.5) ** 2)

        return max((Window(int(y), int(x), height, width) for y in tops for x in lefts), key=worth)

    def outlying(self) -> list[Window]:
        """Windows well away from the main one, in each direction that has something to see."""
        area, found = self.area, []
        for row, column in ((0, 1), (1, 0), (1, 2), (2, 1)):
            height, width = area.height // 3, area.width // 3
            part = Window(area.top + row * height, area.left + column * width, height, width)
            if min(part.shape) >= min(self.small.shape):
                found.append(self.most_detailed(96, part))
        return [w for w in found if self.mean_detail(w) > self.mean_detail(self.main) / 5]

    def corrected(self, setup: FpmSetup, window: Window) -> CorrectedFrames:
        holder = self.main if self.main.overlap(window) == window else window
        camera = self.whole.replace(frames=setup.frames.replace(bayer=self.whole.frames.bayer))
        saved = self._saved(holder)[:, *window.inside(holder)]
        return correct_frames(camera, saved, window, self.channel)

    def tile(self, setup: FpmSetup, window: Window) -> Tile:
        """A window's frames as ``setup`` would explain them."""
        pad = pad_samples(setup)
        grid = TileGrid(setup, window, self.frame_shape, self.device, pad, APERTURE_SLACK)
        grid = replace(grid, uneven=self.uneven)
        return levelled_tile(grid, self.corrected(setup, window), self.one_set)

    def point_mm(self, window: Window) -> tuple[float, float]:
        return window.centre_mm(self.frame_shape, self.setup.optics.pixel_um)
