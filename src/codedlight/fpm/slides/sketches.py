"""A field's *sketch*: a few small maps of its detail, by which it is matched to its neighbours.

Each map is a contrast, passed through a difference of Gaussians. So neither the lamp's level nor
vignetting nor a tilt of the phase shows in it, and bare glass is zero.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from math import ceil
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from scipy.ndimage import gaussian_filter

from codedlight.core.arrays import Array, Sliceable
from codedlight.core.series import pieces
from codedlight.fpm.physics.camera import correct_frames
from codedlight.fpm.physics.leds import exposures, pattern_weights, radial_na
from codedlight.fpm.physics.sampling import Window
from codedlight.fpm.setup import FpmSetup

RAW_PX, SOLVED_PX = 512, 1536
"""The longest side of a sketch. A larger field is binned."""
RAW_SAMPLES, SOLVED_SAMPLES = 3, 4
"""So is one with more than about so many pixels across λ / NA."""
FINE_PX, BROAD_PX = 1.0, 3.0
"""The deviations of the two Gaussians."""
RIM_PX = 2
"""A solved sketch ends so far inside its field, where the filters miss what lies beyond."""
MOST_FRAMES = 25
"""A raw sketch reads so many frames, from the axis outwards."""
SCATTER_WEIGHT = 2.0
"""Scattered light has about half the contrast of the bright field."""
BAND_VALUES = 2**22
"""So many are read at once."""


def binning(setup: FpmSetup, shape: tuple[int, ...], pixel_um: float, solved: bool) -> int:
    """How many pixels of a field make one of its sketch, along each side."""
    longest, samples = (SOLVED_PX, SOLVED_SAMPLES) if solved else (RAW_PX, RAW_SAMPLES)
    period_um = min(setup.optics.wavelength_nm) / 1000 / setup.optics.numerical_aperture
    empty = min(int(period_um / samples / pixel_um), min(shape) // 32)
    return max(ceil(max(shape) / longest), empty, 1)


def _binned(read: Callable[[slice], Array], shape: tuple[int, ...], bins: int, depth: int) -> Array:
    """The maps (maps, y, x) whose rows ``read`` gives, from ``depth`` values for each pixel."""
    (height, width), bands = (side // bins for side in shape), []
    for rows in pieces(0, height, max(BAND_VALUES // (depth * width * bins**2), 16)):
        band = read(slice(rows.start * bins, rows.stop * bins))[..., : width * bins]
        band = band.reshape(len(band), -1, bins, width * bins).mean(axis=2)
        bands.append(sum(band[..., at::bins] for at in range(bins)) / bins)
    return np.concatenate(bands, axis=1)


def _detail(maps: Array) -> Array:
    fine, broad = (gaussian_filter(maps, sigma, axes=(1, 2)) for sigma in (FINE_PX, BROAD_PX))
    return np.asarray(fine - broad, np.float32)


def raw_sketch(setup: FpmSetup, scan: Sliceable, stored: list[int], bins: int) -> Array:
    """From one scan, in its middle colour: the means of its bright and of its dark frames.

    A mean over LEDs all around the axis does not move with the focus. The dark field shows
    unstained cells, and alike on either side of it. With none, the frames' spread stands in.
    """
    channel, weights = setup.channels // 2, pattern_weights(setup)
    frames = np.sort(
        np.argsort(weights @ radial_na(setup.leds) / weights.sum(axis=1))[:MOST_FRAMES]
    )
    used, colour = setup.select(frames.tolist()), (channel,) * (setup.colour_scans > 1)
    picks, width = np.take(stored, frames).tolist(), scan.shape[-1]

    def read(rows: slice) -> Array:
        saved = np.stack([scan[(*colour, pick, rows)] for pick in picks])
        window = Window.of(rows, slice(0, width))
        return correct_frames(used, saved, window, channel).intensity.numpy()

    light = _binned(read, scan.shape[-2:], bins, len(frames)).clip(min=0)
    amplitudes = np.sqrt(light / exposures(used)[:, None, None].astype(np.float32))
    levels = np.median(amplitudes, axis=(1, 2))
    contrasts = _detail(amplitudes) / max(float(levels.max()), 1e-30)
    if (bright := levels >= levels.max() / 2).all():
        spread = gaussian_filter(contrasts.var(axis=0), FINE_PX) ** 0.5
        scattered = spread - gaussian_filter(spread, BROAD_PX)
    else:
        scattered = contrasts[~bright].mean(axis=0)
    return np.stack([contrasts[bright].mean(axis=0), SCATTER_WEIGHT * scattered])


def solved_sketch(
    planes: list[Callable[[slice], Array]], shape: tuple[int, ...], bins: int
) -> Array:
    """From the rows (1, y, x) of a field's complex images: the amplitude and the phase's slopes.

    The slopes know no whole turns. Colours and sections are averaged.
    """
    total = np.float32(0)
    for read in planes:
        (image,) = _binned(read, shape, bins, 1)
        image /= max(float(abs(image).mean()), 1e-15)
        slopes = ((image.conj() * change).imag for change in np.gradient(image))
        total = total + np.stack([abs(image), *slopes]) / len(planes)
    return _detail(np.asarray(total))[:, RIM_PX:-RIM_PX, RIM_PX:-RIM_PX]


def contrast(sketch: Array) -> float:
    """The RMS detail of a sketch, or of a part of one."""
    return float(np.sqrt(np.square(sketch).sum(axis=0).mean()))


class Sketches:
    """Those of every field. They wait in files, so that any number of them takes no memory."""

    def __init__(self, folder: Path, sketches: Iterable[Array]) -> None:
        self._folder, contrasts = folder, []
        for number, sketch in enumerate(sketches):
            np.save(folder / f"{number}.npy", sketch.astype(np.float16))
            self.shape = np.array(sketch.shape[1:])
            contrasts.append(contrast(sketch))
        self.contrasts = np.array(contrasts)

    def __getitem__(self, number: int) -> Array:
        """Mapped, so that only the part in use is read."""
        return np.asarray(np.load(self._folder / f"{number}.npy", mmap_mode="r"))


@contextmanager
def kept(sketches: Iterable[Array], folder: Path | None = None) -> Iterator[Sketches]:
    """The sketches, in a folder of their own within ``folder`` or the system's scratch."""
    with TemporaryDirectory(prefix="sketches-", dir=folder) as scratch:
        yield Sketches(Path(scratch), sketches)
