"""A stage that carries a large slide under a rig, and does not go quite where it is told."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from scipy import fft

from benchmarks.fpm_simulator.optics import Slide

MARGIN_PX = 32
"""The slide is imaged this far past each frame, in camera pixels."""


def snake_um(columns, rows, step_um):
    """Positions (fields, xy) of a grid about zero, with every other row run backwards."""
    places = [
        (x if y % 2 == 0 else columns - 1 - x, y) for y in range(rows) for x in range(columns)
    ]
    return (np.array(places) - [(columns - 1) / 2, (rows - 1) / 2]) * step_um


@dataclass(frozen=True)
class Stage:
    axes: tuple = ((1, 0), (0, 1))
    """Takes the stage's (x, y) to the camera's."""
    turn_deg: float = 0.0
    scale: float = 1.0
    backlash_um: float = 0.0
    jitter_um: float = 0.0

    def __call__(self, told_um, random):
        """Where the frames' centres (fields, xy) really lie on the slide."""
        heading = np.sign(np.diff(told_um, axis=0, prepend=told_um[:1]))
        for before, row in pairwise(heading):
            row[row == 0] = before[row == 0]
        reached = told_um - self.backlash_um / 2 * heading
        reached = reached + self.jitter_um * random.standard_normal(told_um.shape)
        turned = (
            reached @ np.transpose(self.axes) @ [1, 1j] * np.exp(1j * np.radians(self.turn_deg))
        )
        return self.scale * np.column_stack([turned.real, turned.imag])


def piece(slide, centre_px, shape):
    """Samples (y, x) about a point (x, y) so many camera pixels from the slide's middle."""
    corner = (np.array(slide.transmission.shape) - shape) / 2 + centre_px[::-1] * slide.zoom
    first, rim = np.floor(corner).astype(int), 8 * slide.zoom
    sides = (np.arange(-rim, side + rim) + at for at, side in zip(first, shape, strict=True))
    values = slide.transmission[np.ix_(*sides)]
    y, x = (
        np.exp(2j * np.pi * fft.fftfreq(side) * part).astype(np.complex64)
        for side, part in zip(values.shape, corner - first, strict=True)
    )
    return fft.ifft2(fft.fft2(values) * y[:, None] * x)[rim:-rim, rim:-rim]


def record(rig, slide, frame_shape, centres_um, seed, defocus_um=0, lamps=1, dimming=0, cache=None):
    """Saved frames (fields, frames, y, x). ``dimming`` is the share that the corners lose."""
    shape, count = (np.array(frame_shape) + 2 * MARGIN_PX) * slide.zoom, len(centres_um)
    y, x = (np.arange(side) - (side - 1) / 2 for side in shape)
    squares = (y[:, None] ** 2 + x**2) / (np.hypot(*frame_shape) * slide.zoom / 2) ** 2
    passed = ((1 - dimming) ** (squares.clip(max=1.5) / 2)).astype(np.float32)
    fields = []
    for centre, focus, lamp in zip(
        centres_um, np.broadcast_to(defocus_um, count), np.broadcast_to(lamps, count), strict=True
    ):
        seen = passed * piece(slide, centre / rig.optics.pixel_um, shape)
        optics = replace(rig.optics, defocus_um=float(focus))
        own = replace(rig, optics=optics, weights=lamp * rig.weights)
        fields.append(
            own.record(Slide(seen, slide.zoom, MARGIN_PX), 1000 * seed + len(fields), cache)
        )
    return np.stack(fields)
