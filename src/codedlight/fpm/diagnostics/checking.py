"""Checks on an FPM setup's geometry, and on its frames."""

import math
import zlib

import numpy as np

from codedlight.core.arrays import Array, Sliceable
from codedlight.core.errors import InputError
from codedlight.core.findings import Findings, numbered
from codedlight.core.progress import Progress
from codedlight.core.saturation import clipped_frames, share_at
from codedlight.fpm import dpc, workload
from codedlight.fpm.diagnostics.slow_phase import describe_slow_phase
from codedlight.fpm.diagnostics.verdict import CAUSES
from codedlight.fpm.diagnostics.views import LedDrawing
from codedlight.fpm.dpc.checking import describe
from codedlight.fpm.physics.leds import (
    illumination_na,
    neighbour_distances,
    pattern_weights,
    radial_na,
)
from codedlight.fpm.setup import FpmSetup

LEAST_OVERLAP = 0.35
"""With less area shared by neighbouring LEDs' spectra, the phase is no longer pinned down."""

EDGE_MARGIN = 0.25
"""LEDs this near the edge of the bright field, as a share of the NA, may give either kind."""


def disc_overlap(distance_na: Array, aperture: float) -> Array:
    """The share of its area that a disc of radius ``aperture`` has in common with a shifted one."""
    half = np.minimum(distance_na / (2 * aperture), 1)
    return np.asarray(2 / np.pi * (np.arccos(half) - half * np.sqrt(1 - half**2)))


def examine(
    setup: FpmSetup, data: Sliceable | None, findings: Findings, progress: Progress
) -> None:
    """Add what the setup and the frames show to ``findings``."""
    workload.check_instrument(setup)
    led_na, levels = illumination_na(setup.leds), None
    if dpc.suits(setup):
        describe(setup, findings)
    if not setup.leds.virtual:
        _geometry(setup, led_na, findings)
    _sampling(setup, led_na, findings)
    if (slow := describe_slow_phase(setup)) is not None:
        findings.facts["Slow phase"] = slow.text
    if data is not None:
        try:
            workload.check_frames(setup, data.shape[-2:])
        except InputError as error:
            findings.warnings.append(f"This cannot be reconstructed: {error}")
        height, width = (side * setup.optics.pixel_um for side in data.shape[-2:])
        findings.facts["Field"] = f"{width:.0f} × {height:.0f} µm"
        if (means := _frames(setup, data, findings, progress)) is not None:
            levels = _levels(setup.of_set(0), means)
            _order(setup.of_set(0), led_na, levels, findings)
            _dark_level(setup, data, findings)
    levels = None if setup.patterns else levels
    if not setup.leds.virtual:
        findings.drawing = LedDrawing(led_na, setup.optics.numerical_aperture, levels)


def _geometry(setup: FpmSetup, led_na: Array, findings: Findings) -> None:
    aperture = setup.optics.numerical_aperture
    bright = int((np.hypot(*led_na.T) < aperture).sum())
    findings.facts["LEDs"] = (
        f"{len(led_na)} ({bright} bright-field, {len(led_na) - bright} dark-field) "
        f"in {setup.frame_count} frames" + f", in each of {setup.cycle} sets" * (setup.cycle > 1)
    )
    if not bright:
        findings.warnings.append(
            "No LED is within the objective's aperture, so no frame is bright-field. "
            "Check the units of the LED positions, distance_mm and offset_mm."
        )
    if len(led_na) < 2:
        return
    overlap = disc_overlap(neighbour_distances(led_na), aperture)
    typical, least = float(np.median(overlap)), float(overlap.min())
    findings.facts["Overlap"] = f"{typical:.0%} between neighbouring LEDs, {least:.0%} at least"
    if min(typical, float(np.percentile(overlap, 10))) < LEAST_OVERLAP:
        findings.warnings.append(
            f"Poor overlap: neighbouring LEDs share as little as {least:.0%} of their spectra, and "
            f"{LEAST_OVERLAP:.0%} is needed. Move the array farther away, or use a finer pitch."
        )
    if np.hypot(*led_na.T).max() < 0.1 * aperture:
        findings.warnings.append(
            "All LEDs light the specimen from almost the same direction. "
            "Check that their positions are in millimetres."
        )


def _sampling(setup: FpmSetup, led_na: Array, findings: Findings) -> None:
    optics = setup.optics
    aperture, wavelength_um = optics.numerical_aperture, min(optics.wavelength_nm) / 1000
    pixel_um = optics.pixel_um * (2 if setup.frames.bayer else 1)
    limit_um = wavelength_um / (2 * aperture)
    synthetic = aperture + np.hypot(*led_na.T).max()
    findings.facts["Sampling"] = (
        f"{pixel_um:.3g} µm pixels at the specimen; the field needs {limit_um:.3g} µm or less, "
        f"its intensity {limit_um / 2:.3g} µm"
    )
    findings.facts["Resolution"] = (
        f"NA {aperture:g} becomes up to {synthetic:.2f}: periods of "
        f"{wavelength_um / synthetic:.2f} µm instead of {wavelength_um / aperture:.2f} µm"
    )
    if pixel_um > limit_um:
        findings.warnings.append(
            f"Undersampled: pixels of {pixel_um:.3g} µm alias what the objective passes. It needs "
            f"{limit_um:.3g} µm. Check magnification and camera_pixel_um, or magnify more."
        )


def _frames(
    setup: FpmSetup, data: Sliceable, findings: Findings, progress: Progress
) -> Array | None:
    """Check every frame, and return the mean of each in the first scan. None if any is NaN."""
    shape = data.shape[:-2]
    means, peaks, lows, at_peak, checksums = np.zeros((5, *shape))
    stated = setup.frames.saturation
    for done, index in enumerate(np.ndindex(shape)):
        frame = np.ascontiguousarray(data[index])
        means[index], peaks[index], lows[index] = frame.mean(), frame.max(), frame.min()
        at_peak[index] = share_at(frame, stated or frame.max())
        checksums[index] = zlib.crc32(frame.data)
        progress("Reading frames", done + 1, math.prod(shape))
    top = stated or peaks.max()
    findings.facts["Values"] = f"{setup.frames.values}, from {lows.min():g} to {peaks.max():g}"

    def frames_where(wrong: Array) -> Array:
        return np.flatnonzero(wrong.reshape(-1, shape[-1]).any(axis=0))

    if len(broken := frames_where(~np.isfinite(peaks) | ~np.isfinite(lows))):
        findings.warnings.append(
            f"Frames {numbered(broken)} hold NaN or infinite values. Record them again, or leave "
            "their LEDs out with [leds] use."
        )
        return None
    clipped = clipped_frames(peaks, at_peak, math.prod(data.shape[-2:]), stated)
    if clipped.any():
        findings.warnings.append(
            f"Saturated: up to {at_peak[clipped].max():.1%} of pixels are at {top:g}, in frames "
            f"{numbered(frames_where(clipped))}. Shorten their exposure."
        )
    blank = (peaks == lows) & ~clipped
    if blank.any():
        findings.warnings.append(
            f"Frames {numbered(frames_where(blank))} are blank. Check those LEDs and the trigger, "
            "or lengthen the exposure."
        )
    repeated = np.zeros(shape, bool)
    repeated[..., 1:] = (np.diff(checksums) == 0) & (peaks != lows)[..., 1:]
    if repeated.any():
        findings.warnings.append(
            f"Frames {numbered(frames_where(repeated))} repeat the frame before. "
            "The camera may have returned an old image: check its trigger."
        )
    return np.asarray(means.reshape(-1, shape[-1])[0] - lows.min())


def _dark_level(setup: FpmSetup, data: Sliceable, findings: Findings) -> None:
    dark = setup.frames.dark
    if isinstance(dark, float) and dark > np.max(data[(0,) * (len(data.shape) - 3)]):
        findings.warnings.append(f"In the first image, {CAUSES['below dark']}")


def _levels(setup: FpmSetup, means: Array) -> Array:
    """The light in each frame that is in use, for equal exposures."""
    levels = means**setup.frames.power / (setup.frames.exposures_ms or 1)
    return np.asarray(levels[setup.stored_frames(len(levels))])


def _order(setup: FpmSetup, led_na: Array, levels: Array, findings: Findings) -> None:
    """Bright-field frames are much the brighter, so their places show whether the order holds."""
    radius = np.hypot(*led_na.T) / setup.optics.numerical_aperture
    lit = pattern_weights(setup) > 0
    bright, dark = lit @ (radius < 1 - EDGE_MARGIN), ~(lit @ (radius < 1 + EDGE_MARGIN))
    if not bright.any() or not dark.any() or levels[dark].max() <= np.median(levels[bright]):
        return
    outshining = np.flatnonzero(dark & (levels > np.median(levels[bright])))
    remedy = "Check [leds] order, offset_mm and the files' names, or give [frames] exposures_ms."
    if setup.leds.layout == "grid" and setup.patterns is None and setup.leds.use is None:
        for order in ("rows", "spiral"):
            brightest = np.argsort(levels)[-int(bright.sum()) :]
            steepest = radial_na(setup.leds.replace(order=order))[brightest].max()
            if steepest < 1.3 * setup.optics.numerical_aperture:
                remedy = f'They fit order = "{order}".'
    findings.warnings.append(
        f"Frames {numbered(outshining)} should be dark-field, but are brighter than the "
        f"bright-field ones. {remedy}"
    )
