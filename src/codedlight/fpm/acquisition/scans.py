"""Acquiring FPM scans: a frame for each LED or pattern, in each colour."""

import time
from functools import partial

import numpy as np

from codedlight.core.arrays import Array
from codedlight.core.errors import InputError
from codedlight.core.saturation import is_overexposed
from codedlight.fpm.physics.leds import pattern_weights
from codedlight.fpm.setup import FpmSetup, Frames
from codedlight.fpm.setup.frames import band_of
from codedlight.hardware.devices import Colour, LedArray, needed
from codedlight.hardware.exposure import FrameGrabber
from codedlight.hardware.session import Session
from codedlight.io.formats.stacks import Expected, open_stack

DARK_BYTES = 2**28
"""A dark frame for every frame is kept up to this size. Beyond it, one serves them all."""

UNEVEN_SETS = 4
"""An exposure so many times shorter than it could be has twice the noise, and is reported."""


def colours_of(setup: FpmSetup) -> list[Colour]:
    """The LED colour of each scan that makes up one image."""
    bands: tuple[Colour, ...] = ("red", "green", "blue")
    colours = [bands[band_of(wavelength)] for wavelength in setup.optics.wavelength_nm]
    if len(set(colours)) < len(colours):
        raise InputError("two wavelengths fall to one LED colour. Give a red, a green and a blue.")
    return ["white"] if setup.frames.bayer and setup.channels > 1 else colours


def record(setup: FpmSetup, session: Session) -> None:
    """Meter, take dark frames, and then scan at every time point, field and focal plane."""
    leds, grabber = needed(session.instrument.leds, "leds"), session.grabber()
    colours = colours_of(setup)
    if session.instrument.laser is not None:
        session.note("The microscope's shutter stays closed, so only the LEDs light the specimen.")
    if session.hardware.grid:
        height, width = grabber.take(grabber.table.shortest_ms, "a dark frame").shape
        session.lay_grid((width * setup.optics.pixel_um, height * setup.optics.pixel_um))
    setup, levels = _as_driven(setup.first(None), leds.steps)
    exposures_ms = _exposures(setup, levels, colours, leds, grabber, session)
    usual_ms = np.sort(exposures_ms, axis=0)[len(levels) // 2]
    own_ms = exposures_ms.ravel() if np.ptp(exposures_ms, axis=0).any() else usual_ms
    # Levels in the setup hold for these frames only if they came from this camera as they are.
    same_camera = not session.instrument.origin and setup.frames.values == "intensity"
    stated = setup.frames if same_camera else Frames()
    saturation = min(stated.saturation or np.inf, grabber.camera.full_scale)
    frames = Frames(
        bayer=setup.frames.bayer,
        bayer_colour=setup.frames.bayer_colour,
        exposures_ms=own_ms.tolist(),
        saturation=saturation,
        dark_array=_darks(usual_ms.tolist(), grabber, session),
        flat_array=stated.flat_array,
    )
    session.begin(setup.replace(frames=frames), data_files={"frames": "frames"})
    axes, saturated = session.axes.names, set()
    for place in session.places():
        turn = session.turn(place) % setup.cycle
        shown = list(zip(levels[turn], exposures_ms[turn].tolist(), strict=True))
        for channel, colour in enumerate(colours):
            names, index = ((*axes, "c"), (*place, channel)) if len(colours) > 1 else (axes, place)
            for number, (row, exposure_ms) in enumerate(shown):
                session.poll((channel + number / len(shown)) / len(colours))
                leds.light(row, colour)
                frame = grabber.take(exposure_ms, f"frame {number + 1}")
                leds.off()
                path = session.recording.path_of("frames", (*names, "f"), (*index, number), ".tif")
                session.recording.write(path, frame, session.instrument.origin)
                if is_overexposed(frame, saturation):
                    saturated.add(number)
        scan = partial(open_stack, session.recording.path_of("frames", axes, place), Expected())
        session.recorded(np.array([time.perf_counter()]), scan)
    if saturated:
        session.report(
            f"{len(saturated)} of the {setup.frame_count} frames saturated the camera. "
            "Shorten the exposure, or lower [hardware.leds] brightness."
        )


def _as_driven(setup: FpmSetup, steps: int) -> tuple[FpmSetup, Array]:
    """The setup with its patterns rounded to the LEDs' levels, and those (sets, frames, leds)."""
    weights = pattern_weights(setup.whole_cycle)
    levels = np.round(weights / weights.max() * steps).astype(int)
    if not levels.any(axis=1).all():
        raise InputError(
            f"a pattern is too faint for LEDs with {steps} levels of brightness. "
            "Brighten it, or raise [hardware.leds] brightness."
        )
    if setup.patterns is not None:
        rounded = levels / steps * weights.max()
        setup = setup.replace(patterns={"array": rounded, "per_frame": setup.patterns.per_frame})
    return setup, levels.reshape(setup.cycle, setup.frame_count, -1)


def _exposures(
    setup: FpmSetup,
    levels: Array,
    colours: list[Colour],
    leds: LedArray,
    grabber: FrameGrabber,
    session: Session,
) -> Array:
    """(sets, frames), as the camera gives them.

    In metering the brightest colour and set decide, so that one dark frame is true of all.
    """
    sets, frames = levels.shape[:2]
    stated = grabber.table.exposure_ms or setup.frames.exposures_ms
    if stated:
        if np.size(stated) not in (1, frames, sets * frames):
            raise InputError(f"[frames] exposures_ms needs 1 or {frames} values. Give them.")
        chosen = np.resize(stated, (sets, frames))
    else:
        grabber.note_black()
        metered = np.full((sets, frames), np.inf)
        for colour in colours:
            for number, at in enumerate(np.ndindex(sets, frames)):
                session.poll(number / metered.size)
                leds.light(levels[at], colour)
                metered[at] = min(metered[at], grabber.meter())
                leds.off()
        chosen = np.broadcast_to(metered.min(axis=0), metered.shape)
        if (metered > UNEVEN_SETS * chosen).any():
            session.report(
                "A frame is far brighter in one set than in another, which is therefore "
                "underexposed. Put like patterns in like places, or give [frames] exposures_ms "
                "for every row."
            )
        session.note(f"Exposures were metered, from {chosen.min():g} to {chosen.max():g} ms.")
    given = {asked: grabber.expose(float(asked)) for asked in np.unique(chosen)}
    return np.array([[given[asked] for asked in row] for row in chosen])


def _darks(exposures_ms: list[float], grabber: FrameGrabber, session: Session) -> Array | None:
    """A dark frame at each frame's own exposure: room light and dark current grow with it."""
    if not grabber.table.dark_frames:
        return None
    commonest = max(set(exposures_ms), key=exposures_ms.count)
    darks = {commonest: grabber.dark(commonest)}
    if len(set(exposures_ms)) == 1 or len(exposures_ms) * darks[commonest].nbytes > DARK_BYTES:
        return darks[commonest]
    for exposure_ms in sorted(set(exposures_ms) - {commonest}):
        session.poll()
        darks[exposure_ms] = grabber.dark(exposure_ms)
    return np.stack([darks[exposure_ms] for exposure_ms in exposures_ms])
