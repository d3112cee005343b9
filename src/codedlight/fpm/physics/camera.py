"""The camera: from intensities to the values that it saves, and back.

    v = min((Poisson(N g I) + d) ** (1 / p), s)

I is the intensity (frames, y, x), and N the photons that an intensity of 1 gives. g is the flat
field with a mean of 1, d the dark level, and s the saturation. p is 2 for frames that are saved as
amplitudes and otherwise 1. g and d are intensities, so a stack of saved dark or flat frames is
raised to the power p before it is averaged. ``record`` applies this, and ``correct_frames`` undoes
it. The test for hot and dead pixels is our own heuristic.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, pad

from codedlight.core.arrays import Array
from codedlight.core.errors import InputError
from codedlight.core.limits import single_precision
from codedlight.core.saturation import clipping_level
from codedlight.fpm.physics.mosaic import cell_places
from codedlight.fpm.physics.sampling import Window
from codedlight.fpm.setup import FpmSetup
from codedlight.fpm.setup.frames import LARGEST_VALUE, reddest_first

HOT_SIGMAS = 8
"""How far a pixel's darkest value must stand above all its neighbours' to count as hot."""
DEAD_SHARE = 0.2
"""A dead pixel's brightest value is below this share of every neighbour's."""
LEAST_FRAMES = 4
"""With fewer, a small speck in the specimen cannot be told from a faulty pixel."""


@dataclass(frozen=True)
class CorrectedFrames:
    """One window of every frame in one colour, without the dark level and the flat field."""

    intensity: Tensor
    """(frames, y, x). Faulty pixels and those of other colours are filled from their neighbours."""
    ignored: Tensor | None
    """(frames, y, x): True for those pixels, and for saturated ones."""
    hot_pixels: int = 0
    """With the dead ones."""
    saturated_pixels: int = 0
    step: float = 0.0
    """The intensity of one count: the least by which two values differ."""


def colour_cells(setup: FpmSetup, window: Window, channel: int) -> list[tuple[slice, slice]]:
    """The rows and columns of a window that see one colour. A Bayer filter's green has two sets."""
    if not setup.frames.bayer:
        return [np.s_[:, :]]
    colours = setup.optics.wavelength_nm
    band = reddest_first(colours).index(channel) if colours[1:] else setup.frames.band(colours[0])
    places = zip(cell_places(window.top, window.left), setup.frames.bayer, strict=True)
    return [cells for cells, letter in places if letter == "RGB"[band]]


def bayer_masks(setup: FpmSetup, shape: tuple[int, ...]) -> Array:
    """(channels, 1, y, x): 1 where a pixel of a whole frame sees each colour."""
    masks = np.zeros((setup.channels, 1, *shape), np.float32)
    for channel in range(setup.channels):
        for cells in colour_cells(setup, Window(0, 0, *shape), channel):
            masks[channel, 0, *cells] = 1
    return masks


def _cropped(images: Array, window: Window, power: int) -> Tensor:
    return torch.from_numpy(np.array(images[:, window.rows, window.columns], np.float32) ** power)


def dark_frames(setup: FpmSetup, window: Window, channel: int, power: int = 1) -> Array:
    """The stated dark values to this power: (frames, y, x), or (1, y, x) if all frames share it."""
    images, level = setup.reference("dark", channel), setup.frames.dark
    if images is None:
        level = level**power if isinstance(level, float) else 0.0
        return np.full((1, *window.shape), level, np.float32)
    dark = np.array(images[:, window.rows, window.columns], np.float32) ** power
    return dark if len(dark) == setup.frame_count else dark.mean(axis=0, keepdims=True)


def response(setup: FpmSetup, channel: int, shape: tuple[int, ...]) -> tuple[Array, Array]:
    """g and d for one colour's frames, which are shaped (frames, y, x)."""
    power, flats, flat = setup.frames.power, setup.reference("flat", channel), np.ones(1)
    dark = np.broadcast_to(dark_frames(setup, Window(0, 0, *shape[1:]), channel, power), shape)
    if flats is not None:
        flat = ((flats.astype(float) ** power).mean(axis=0) - dark.mean(axis=0)).clip(min=0)
    return flat / flat.mean(), dark


def record(setup: FpmSetup, clean: Array, photons: float | None, rng: np.random.Generator) -> Array:
    """v for intensities (channels, frames, y, x). One scan comes without the first axis.

    ``photons`` is N, a pixel's mean count under one LED with no specimen. None means no noise.
    """
    table = setup.frames
    if table.bayer:
        clean = (clean * bayer_masks(setup, clean.shape[-2:])).sum(axis=0, keepdims=True)
    saved = np.empty_like(clean)
    for channel, frames in enumerate(clean):
        gain, dark = response(setup, channel, frames.shape)
        for number, frame in enumerate(frames):
            counts = frame * gain if photons is None else rng.poisson(frame * gain * photons)
            values = (counts + dark[number]) ** (1 / table.power)
            saved[channel, number] = np.minimum(values, table.saturation or np.inf)
    return saved if len(saved) > 1 else saved[0]


def correct_frames(
    setup: FpmSetup, saved: Array, window: Window, channel: int = 0
) -> CorrectedFrames:
    """One colour's intensities, from the values (frames, y, x) that were saved under ``window``."""
    table, power = setup.frames, setup.frames.power
    values = torch.from_numpy(single_precision(saved, LARGEST_VALUE[table.values]))
    top = float(values.max())
    if not np.isfinite(top) or not np.isfinite(float(values.min())):
        frame = int((~values.isfinite()).flatten(1).any(dim=1).nonzero()[0])
        raise InputError(
            f"frame {frame + 1} holds NaN or infinite values. Record it again, or leave its LED "
            "out with [leds] use."
        )
    ceiling = clipping_level(values.numpy(), top, table.saturation)
    saturated = None if ceiling is None else values >= ceiling
    intensity = values.square_() if power == 2 else values
    gaps = np.diff(np.unique(intensity[:, ::7, ::7].numpy()))
    dark = torch.from_numpy(dark_frames(setup, window, channel, power))
    if dark.any():
        intensity -= dark
    faulty = torch.zeros(window.shape, dtype=torch.bool)
    if (flats := setup.reference("flat", channel)) is not None:
        level, whole_field = dark.mean(dim=0), np.asarray(flats[:, ::7, ::7], float) ** power
        flat = _cropped(flats, window, power).mean(dim=0) - level
        flat /= float(whole_field.mean()) - float(level.median())
        faulty = ~(flat > DEAD_SHARE / 4)
        intensity /= flat.masked_fill(faulty, 1)

    other_colour = torch.ones(window.shape, dtype=torch.bool)
    for cells in colour_cells(setup, window, channel):
        other_colour[cells] = False
        faulty[cells] |= _faulty(intensity[:, *cells])
    missing, ignored = faulty | other_colour, saturated
    if missing.any():
        _fill(intensity, missing)
        ignored = missing.expand_as(intensity) if saturated is None else saturated | missing
    saturated_count = 0 if saturated is None else int((saturated & ~missing).sum())
    hot_count, step = int((faulty & ~other_colour).sum()), float(gaps.min()) if len(gaps) else 0.0
    return CorrectedFrames(intensity, ignored, hot_count, saturated_count, step)


def _neighbours(image: Tensor) -> Tensor:
    """(8, y, x): each pixel's neighbours, mirrored at the edges."""
    height, width = image.shape
    wide = pad(image[None], (1, 1, 1, 1), mode="reflect")[0]
    steps = [(y, x) for y in range(3) for x in range(3) if (y, x) != (1, 1)]
    return torch.stack([wide[y : y + height, x : x + width] for y, x in steps])


def _faulty(intensity: Tensor) -> Tensor:
    """Hot pixels never go dark and dead ones never light up, whichever LED is on."""
    live = intensity[:, ::5, ::5].std(dim=(1, 2)) > 0  # A dropped frame hides every hot pixel.
    intensity = intensity if live.all() else intensity[live]
    if len(intensity) < LEAST_FRAMES:
        return torch.zeros(intensity.shape[1:], dtype=torch.bool)
    darkest, brightest = intensity.amin(dim=0), intensity.amax(dim=0)
    around = _neighbours(darkest)
    typical = around.median(dim=0).values
    step = min(9, max(darkest.shape) - 1)
    noise = intensity[:, ::step, ::step].std((1, 2)).min()
    scatter = 1.48 * (darkest - typical).abs().median() + noise  # σ of normal noise.
    second = around.topk(2, dim=0).values[1]  # Hot pixels may touch.
    hot = darkest - second > HOT_SIGMAS * scatter + 2 * (second - darkest.min())
    baseline = darkest.median()
    dimmest = _neighbours(brightest).amin(dim=0) - baseline
    lit = dimmest > (brightest.median() - baseline) / 2
    return hot | (lit & (brightest - baseline < DEAD_SHARE * dimmest))


def _fill(intensity: Tensor, missing: Tensor) -> None:
    """Put the mean of its good neighbours in each missing pixel of every frame."""
    good = (~missing).float()[None]
    around = avg_pool2d(intensity * good, 3, 1, 1) / avg_pool2d(good, 3, 1, 1).clamp(min=1e-6)
    intensity[:, missing] = around[:, missing]
