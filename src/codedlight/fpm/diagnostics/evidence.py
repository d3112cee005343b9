"""What the report shows of an FPM image: one tile, solved again in several ways and tested."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
import torch

from codedlight.core.arrays import Array
from codedlight.core.capture import Capture
from codedlight.core.errors import InputError
from codedlight.core.progress import Progress, silent
from codedlight.core.settings import Settings
from codedlight.fpm.diagnostics import validation
from codedlight.fpm.physics.leds import axial_frame, illumination_na
from codedlight.fpm.physics.sampling import Window, most_detailed_tile
from codedlight.fpm.reconstruction import FpmEngine, solved_field
from codedlight.fpm.result import solved_setup
from codedlight.fpm.setup import FpmSetup
from codedlight.fpm.solvers.jobs import frames_under
from codedlight.fpm.solvers.rendering import render, render_half_widths, render_slow_phase
from codedlight.fpm.solvers.sectioning import sections
from codedlight.fpm.solvers.tile_solver import Fit, Method, TileSolver
from codedlight.io.result import Result

STEPS = 4
"""Of the progress bar: other methods, the fit, held-out frames, and the two halves."""


@dataclass(frozen=True)
class PolarImage:
    """An image (y, x) of the tile on the result's grid."""

    amplitude: Array
    phase: Array

    @property
    def field(self) -> Array:
        return np.asarray(self.amplitude * np.exp(1j * self.phase))


@dataclass(frozen=True)
class ExaminedTile:
    """One of the tiles that the result was solved in, in camera pixels, and its frames."""

    region: Window
    """What the result covers."""
    tile: Window
    window: Window
    """The part of the tile that lies in the region."""
    channel: int
    saved: Array
    raw: Array
    """The most axial frame's amplitude under ``window``."""

    def fit(self, solver: TileSolver, held_out: Sequence[int] = ()) -> Fit:
        return solver.fit(self.tile, self.saved, self.channel, held_out)

    def shown(self, outer: Window, zoom: int) -> tuple[slice, slice]:
        """Where ``window`` lies in an image of ``outer``."""
        return self.window.scaled(zoom).inside(outer.scaled(zoom))


@dataclass(frozen=True)
class Validation:
    """The tests that only a ptychographic fit can be put to."""

    fitted: validation.Comparison
    held_out: validation.Comparison | None
    """None if there are too few frames to spare one."""
    ring_correlation: validation.RingCorrelation | None
    pupil_terms: Array


@dataclass(frozen=True)
class Evidence:
    """All of it concerns the image ``examined_plane``, under ``examined.window``."""

    examined: ExaminedTile
    stated: FpmSetup
    calibrated: FpmSetup
    image: PolarImage
    bright_field: Array | None
    phase_contrast: Array | None
    physics: PolarImage | None
    """The image with no model, if one was used."""
    half_width: PolarImage | None
    validated: Validation | None


def measured_frequencies(setup: FpmSetup, shape: tuple[int, ...], pixel_um: float) -> Array:
    """Which frequencies of an image's ``fft2`` some LED sends through the objective."""
    wavelength_um = setup.optics.wavelength_nm[0] / 1000
    y, x = (np.fft.fftfreq(side, pixel_um) * wavelength_um for side in shape)
    seen = np.zeros(shape, bool)
    for na_x, na_y in illumination_na(setup.leds):
        seen |= (x - na_x) ** 2 <= setup.optics.numerical_aperture**2 - (y[:, None] - na_y) ** 2
    return seen


def examined_plane(result: Result) -> tuple[int, ...]:
    """The index of the first image that is not blank, in the colour and section at the middle."""
    blank = set(map(tuple, result.details.get("blank_indices", ())))
    colours = len(result.layout.colours)
    order = sorted(np.ndindex((colours,) * bool(colours)), key=lambda c: abs(sum(c) - colours // 2))
    series, depths = result.layout.series_shape, result.layout.depths_um
    images = islice(np.ndindex(series[:-1] if depths else series), len(blank) + 1)
    planes = [(image, colour) for image in images for colour in order]
    image, colour = next((pair for pair in planes if sum(pair, ()) not in blank), planes[0])
    return (*image, *[len(depths) // 2] * bool(depths), *colour)


def _examined_tile(
    capture: Capture[FpmSetup], setup: FpmSetup, settings: Settings, plane: tuple[int, ...]
) -> ExaminedTile:
    """The most detailed tile of the result's image ``plane``."""
    data = capture.data
    first, channel = plane[: len(capture.leading_shape)], plane[-1] if setup.channels > 1 else 0
    region = Window.of(*settings.crop(data.shape[-2:]))
    field = solved_field(region, data.shape[-2:])
    stored = capture.setup.stored_frames(data.shape[-3])[: setup.frame_count]
    scan = (*first, channel) if len(data.shape) - len(first) > 3 else first
    axial = stored[axial_frame(setup.channel(channel))]
    frame = np.asarray(data[(*scan, axial, field.rows, field.columns)], np.float32).clip(min=0)
    tile = most_detailed_tile(setup, field, frame)
    window = tile.overlap(region) or region
    raw = frame[window.inside(field)] ** (setup.frames.power / 2)
    saved = next(frames_under([tile], data, [first], stored))[0]
    return ExaminedTile(region, tile, window, channel, saved, raw)


@torch.inference_mode()
def gather(
    capture: Capture[FpmSetup], result: Result, settings: Settings, progress: Progress = silent
) -> Evidence:
    """The evidence for one tile of the result, which these settings made."""
    setup, (height, width) = solved_setup(result, capture.setup), capture.data.shape[-2:]
    engine, plane = FpmEngine(capture.setup, settings, setup), examined_plane(result)
    numbers = setup.set_numbers(capture.leading_shape)
    if "set_slips" in result.details:  # Finding them again reads the whole series.
        numbers = engine.lit_sets(capture.data)[0]
    number = numbers[plane[: numbers.ndim]]
    examined = _examined_tile(capture, setup.of_set(number), settings, plane)
    solver = engine.tile_solver((height, width)).sets[number]
    shown = examined.shown(examined.tile, engine.zoom)
    plain = replace(solver, learned=())

    def solved(method: Method, by: TileSolver = plain) -> PolarImage:
        """The tile, by default with no model, focused and unwrapped as the result is."""
        fit = examined.fit(replace(by, method=method))
        parts = sections(fit.tile.grid, fit.estimate) if engine.sections else [fit.estimate]
        image = render(fit.tile, parts[len(parts) // 2], engine.zoom)
        slow = render_slow_phase(fit.tile, parts[len(parts) // 2], engine.zoom)
        steps = engine.postprocessing(examined.channel)
        bands = list(steps.bands(image.__getitem__, image.shape, slow.__getitem__))
        amplitude = np.concatenate([abs(band.image) for band in bands])
        phase = np.concatenate([np.angle(band) if own is None else own for _, band, own in bands])
        return PolarImage(amplitude[shown], phase[shown])

    progress("report", 0, STEPS)
    bright_field = phase_contrast = validated = half_width = None
    with suppress(InputError):  # Too few frames are bright field.
        bright_field = solved("bright-field").amplitude
        phase_contrast = None if engine.depths else solved("dpc").phase
    physics = solved(plain.method) if engine.learned else None
    progress("report", 1, STEPS)
    if engine.method == "ptychography":
        fit = examined.fit(solver)
        validated = _validate(fit, plain, examined, progress) if fit.tile.usable.any() else None
        if fit.half_widths is not None and not settings.refocus_um:
            widths = render_half_widths(fit.tile, fit.half_widths, engine.zoom)[shown]
            half_width = PolarImage(widths.real, widths.imag)
    progress("report", STEPS, STEPS)

    key = (*plane, *examined.shown(examined.region, engine.zoom))
    field, stored = np.asarray(result.image[key]), result.stored_phase
    image = PolarImage(abs(field), np.angle(field) if stored is None else np.asarray(stored[key]))
    if result.layout.is_rgb:  # It has kept no phase.
        image = solved(engine.method, solver)
    stated = capture.setup.first(settings.count).channel(examined.channel)
    used = setup.channel(examined.channel)
    return Evidence(
        examined, stated, used, image, bright_field, phase_contrast, physics, half_width, validated
    )


def _validate(
    fit: Fit, plain: TileSolver, examined: ExaminedTile, progress: Progress
) -> Validation:
    """``plain`` is the solver of ``fit`` without its model."""
    tile, estimate, held_out = fit.tile, fit.estimate, None
    fitted = validation.compare(tile, estimate, np.flatnonzero(tile.usable))
    progress("report", 2, STEPS)
    if len(frames := validation.frames_to_hold_out(tile)):
        without = examined.fit(plain, held_out=frames.tolist())
        held_out = validation.compare(without.tile, without.estimate, frames)
    progress("report", 3, STEPS)
    ring_correlation = validation.split_half_correlation(tile, plain.quality, plain.zoom)
    return Validation(fitted, held_out, ring_correlation, estimate.pupil_terms)
