"""The gains of a sensor's 2 × 2 cell, as its frames show them.

    m[f, b, c] = d[b, c] + g[c] L[f, b]

m is the mean of the pixels at place c of the cell, over block b of frame f. d is the dark level, L
the light, and g the gains, in the reading order of a name such as RGGB. Each lit block of each
frame gives one estimate of g. A specimen's detail changes from one to the next, while a colour
filter is the same in nearly all. A Bayer filter also has one gain on a diagonal, its greens, which
a grey camera's odd and even rows or columns do not.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from codedlight.core.arrays import Array, Sliceable

DIAGONALS = ((1, 2), (0, 3))
"""The places of the two greens, in RGGB and BGGR, and in GRBG and GBRG."""
LAYOUTS = (("RGGB", "BGGR"), ("GRBG", "GBRG"))
"""For each diagonal of greens: with red in the cell's first row, and with red in its second."""

BLOCKS, BLOCK_PX = 6, 48
"""The middle of a frame is cut into up to so many blocks each way, each up to so wide."""
LEAST_BLOCK_PX = 8
"""In a smaller block, one edge of the specimen would pass for a difference in gain."""
MOST_FRAMES = 48
"""More frames would add only the time that it takes to decode them."""
DARK_BELOW = 0.8
"""A dimmest frame under this share of the brightest is subtracted, and d goes with it."""
LIT_ABOVE = 0.2
"""Blocks with less than this share of the brightest one's light are mostly noise."""
LEAST_ESTIMATES, AGREEING = 8, 0.9
"""So many estimates are needed, and this share of them must show half of LEAST_CONTRAST."""
LEAST_CONTRAST = 0.15
"""Between the largest gain and the smallest, over the largest. A grey sensor's rows and columns
differ by a few percent, and a colour sensor's filters by 30% or more even in white light."""
ALIKE = 0.25
"""Two gains are the same filter's if they differ by less than this share of that contrast."""


@dataclass(frozen=True)
class Mosaic:
    """A Bayer filter that the frames show."""

    gains: tuple[float, ...]
    """g, with a largest value of 1."""

    def could_be_greens(self, diagonal: int) -> bool:
        """Whether the two places on this diagonal have one gain."""
        one, other = (self.gains[place] for place in DIAGONALS[diagonal])
        return abs(one - other) < ALIKE * (1 - min(self.gains))

    @property
    def greens(self) -> int:
        """Their diagonal. Red and blue are alike too in green light, but are then the dimmer."""
        brightest = int(int(np.argmax(self.gains)) in DIAGONALS[1])
        return brightest if self.could_be_greens(brightest) else 1 - brightest

    @property
    def in_green_light(self) -> bool:
        """Whether the greens are the brightest, so that red and blue are hard to tell apart."""
        return int(np.argmax(self.gains)) in DIAGONALS[self.greens]

    def layout(self, brighter: Literal["red", "blue"]) -> str:
        """Its name, given which of the two other filters passes more of the light."""
        first, second = (self.gains[place] for place in DIAGONALS[1 - self.greens])
        return LAYOUTS[self.greens][(first < second) == (brighter == "red")]

    def __str__(self) -> str:
        return "{:.2f}, {:.2f} / {:.2f}, {:.2f}".format(*self.gains)


def cell_places(top: int, left: int) -> list[tuple[slice, slice]]:
    """The rows and columns of each of the four places, in a window with this corner."""
    return [np.s_[(at // 2 - top) % 2 :: 2, (at - left) % 2 :: 2] for at in range(4)]


def sampled_frames(count: int) -> list[int]:
    """Frames from all over a scan, and from its start and middle, where its bright field lies."""
    if count <= MOST_FRAMES:
        return list(range(count))
    third = MOST_FRAMES // 3
    spread = np.linspace(0, count - 1, third).astype(int).tolist()
    return sorted({*spread, *range(third), *range((count - third) // 2, (count + third) // 2)})


def cell_means(images: Sliceable, indices: Sequence[tuple[int, ...]], power: int = 1) -> Array:
    """m, shaped (frames, blocks, 4), for the images at ``indices`` raised to ``power``."""
    counts = [min(BLOCKS, max(side // LEAST_BLOCK_PX, 1)) for side in images.shape[-2:]]
    sides = list(zip(images.shape[-2:], counts, strict=True))
    cells = [min(BLOCK_PX, side // count) // 2 for side, count in sides]
    middle = []
    for (side, count), across in zip(sides, cells, strict=True):
        start = (side // 2 - count * across) // 2 * 2  # Even, so that the places keep their order.
        middle.append(slice(start, start + 2 * count * across))
    values = np.array([images[(*index, *middle)] for index in indices], float) ** power
    split = values.reshape(len(indices), counts[0], cells[0], 2, counts[1], cells[1], 2)
    means = split.sum(axis=(2, 5)) / max(cells[0] * cells[1], 1)
    return np.asarray(means.transpose(0, 1, 3, 2, 4).reshape(len(indices), -1, 4))


def find_mosaic(means: Array) -> Mosaic | None:
    """The Bayer filter that ``cell_means`` show, if they show one."""
    if not np.isfinite(means).all():
        return None
    levels = means.mean(axis=(1, 2))
    if levels.min() < DARK_BELOW * levels.max():
        means = means - means[levels.argmin()]
    light = means.mean(axis=2)
    lit = means[light > max(LIT_ABOVE * light.max(), 0)]
    if len(lit) < LEAST_ESTIMATES:
        return None
    estimates = lit / lit.max(axis=1, keepdims=True)
    gains = np.median(estimates, axis=0)
    contrasts = estimates[:, gains.argmax()] - estimates[:, gains.argmin()]
    if np.ptp(gains) < LEAST_CONTRAST or np.mean(contrasts > LEAST_CONTRAST / 2) < AGREEING:
        return None
    mosaic = Mosaic(tuple((gains / gains.max()).clip(min=0).tolist()))
    return mosaic if mosaic.could_be_greens(mosaic.greens) else None
