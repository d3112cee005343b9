"""Whether the light of the LEDs reached the camera.

With no signal, every frame is the same fixed image (dark level, hot pixels, room light) plus noise
that is independent from pixel to pixel, on a level that may wander. Light departs from that in one
of two ways: some frames are brighter than others as only the LEDs can make them, or structure
changes from frame to frame. Blank glass does the first, because its dark-field frames are dark. A
scan that is all bright field may do neither, so there any structure counts, and so does a level
above the stated dark level.
"""

import numpy as np
from scipy.special import stdtr

from codedlight.core.arrays import Array
from codedlight.core.saturation import is_washed_out
from codedlight.fpm.diagnostics.verdict import Blank
from codedlight.fpm.physics.camera import colour_cells, dark_frames
from codedlight.fpm.physics.leds import bright_field_weights, exposures
from codedlight.fpm.physics.noise import differences, noise_between_frames
from codedlight.fpm.physics.sampling import Window
from codedlight.fpm.setup import FpmSetup

SAMPLE_SIDE = 32
"""A frame's level and noise are taken from at least this many pixels each way, if it has them."""
SIGMAS = 6.0
"""Noise does not reach this far, even among thousands of frames."""
CHANCE = 1e-4
"""How rarely a wandering level may pass for the LEDs' pattern of bright and dark frames."""
NOISIER = 2.0
"""Light brings shot noise, and a wandering black level brings none. Frames whose noise differs by
this factor at one exposure differ in light."""
READOUT_CORRELATION = 0.05
"""A camera's electronics may correlate diagonal neighbours by this much."""
ROUNDING = 1e-5
"""Differences below this share of the level come from arithmetic."""


def why_blank(setup: FpmSetup, saved: Array, window: Window, channel: int) -> Blank | None:
    """Why a window of (frames, y, x) saved values holds no signal, or None if it holds some."""
    table, cells = setup.frames, colour_cells(setup, window, channel)[0]
    saved, dark = saved[:, *cells], dark_frames(setup, window, channel)[:, *cells]
    if is_washed_out(saved, table.saturation):
        return "saturated"
    down, across = (max(1, side // SAMPLE_SIDE) for side in saved.shape[1:])
    sample = saved[:, ::down, ::across].astype(float)
    if not np.isfinite(sample).all():
        return None  # ``correct_frames`` refuses these by name.
    least = ROUNDING * float(abs(sample).mean())
    sample -= dark[:, ::down, ::across]
    levels, noise = _levels(sample), max(noise_between_frames(sample), least)
    times, bright = exposures(setup), bright_field_weights(setup)
    if _unexplained_by_exposure(levels, times) > noise and (
        _follows_bright_field(levels, times, bright)
        or _has_shot_noise(sample, levels, times, least)
    ):
        return None if levels.max() > 0 else "below dark"
    values = np.subtract(saved, dark, dtype=float)
    common = values.mean(axis=0, keepdims=True)
    alike = bool(bright.all() or not bright.any())  # All frames are of one kind.
    if _has_structure(values - common, least) or (alike and _has_structure(common, least)):
        return None if values.max() > 0 else "below dark"
    if not alike or not np.ptp(saved) or not levels.max() > SIGMAS * noise:
        return "unlit"
    return "featureless" if table.dark is None and table.dark_array is None else None


def _follows_bright_field(levels: Array, times: Array, bright: Array) -> bool:
    """Whether levels rise with the bright-field light, beyond an offset and dark current.

    This is Student's test of one term in a linear regression.
    """
    others = np.column_stack([np.ones_like(times), times])
    both = np.column_stack([levels, bright * times])
    fit, _, rank, _ = np.linalg.lstsq(others, both)
    rest, light = (both - others @ fit).T
    degrees_of_freedom = len(levels) - rank - 1
    if np.linalg.norm(light) <= ROUNDING * np.linalg.norm(both[:, 1]):
        return False
    correlation = min(rest @ light / (np.linalg.norm(rest) * np.linalg.norm(light)), 1 - 1e-12)
    t = correlation * np.sqrt(max(degrees_of_freedom, 0) / (1 - min(correlation**2, 1 - 1e-12)))
    return bool(
        stdtr(degrees_of_freedom, -t) < CHANCE if degrees_of_freedom > 0 else correlation > 0
    )


def _has_shot_noise(sample: Array, levels: Array, times: Array, least: float) -> bool:
    """Whether the brightest frame is much noisier than the dimmest, for its exposure."""
    frames = [int(levels.argmin()), int(levels.argmax())]
    dim, bright = np.median(abs(differences(sample[frames], 2)), axis=(1, 2))
    longer = max(times[frames[1]] / times[frames[0]], 1)
    step = float((sample[0] % 1 == 0).all())  # Whole numbers cannot show noise below one count.
    return bool(bright > NOISIER * longer**0.5 * max(dim, least, step))


def _levels(sample: Array) -> Array:
    """Each frame's mean without its extreme hundredths, so that a cosmic ray does not move it."""
    ordered = np.sort(sample.reshape(len(sample), -1))
    cut = ordered.shape[1] // 100
    return np.asarray(ordered[:, cut : ordered.shape[1] - cut].mean(axis=1))


def _unexplained_by_exposure(levels: Array, times: Array) -> float:
    """The range of the levels, less the dark current that longer exposures add."""
    centred = times - times.mean()
    current = max(float(centred @ levels / (centred @ centred)), 0) if np.ptp(times) else 0
    return float(np.ptp(levels - current * times))


def _has_structure(images: Array, least: float) -> bool:
    """Whether diagonal neighbours are alike, in any image or faintly in all of them.

    Noise along rows or columns does not make them so.
    """
    centred = images - images.mean(axis=1, keepdims=True)
    centred -= centred.mean(axis=2, keepdims=True)
    # Stripes are structure too, if they are wider than a line of the sensor.
    whole = images - images.mean(axis=(1, 2), keepdims=True)
    for part, samples in ((centred, images[0].size), (whole, min(images.shape[1:]))):
        covariance = (part[:, 1:, 1:] * part[:, :-1, :-1]).mean(axis=(1, 2))
        variance = part.var(axis=(1, 2))
        pooled = covariance.mean(), variance.mean(), len(part) * samples
        for found, total, count in ((covariance, variance, samples), pooled):
            needed = min(READOUT_CORRELATION + SIGMAS / count**0.5, 0.6)
            if np.any(found > needed * total + least**2):
                return True
    return False
