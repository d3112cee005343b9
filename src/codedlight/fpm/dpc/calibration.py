"""``calibrate`` for phase contrast: the frames' order, the source, and each colour's pupil."""

import numpy as np

from codedlight.core.arrays import Array
from codedlight.core.capture import Capture
from codedlight.core.microscope import Calibration
from codedlight.core.progress import Progress
from codedlight.core.remarks import Remarks, place
from codedlight.fpm.diagnostics.verdict import CAUSES, per_colour
from codedlight.fpm.dpc import instrument, solver, sources
from codedlight.fpm.dpc.frames import LitFrames, cycles_of, read_frames
from codedlight.fpm.dpc.order import better_order
from codedlight.fpm.dpc.patches import patches_of
from codedlight.fpm.dpc.transfer import Transfer, transfer_of
from codedlight.fpm.physics.pupil import stated_terms
from codedlight.fpm.physics.sampling import Window
from codedlight.fpm.setup import FpmSetup

SIDE = 72
"""In units of λ / NA: the part of the field that is examined, which holds many cells."""
CLEAR_SKEW = 0.3
"""With less, the specimen is about as often thinner than its surroundings as thicker."""
OPPOSITE_WITHIN_DEG = 3.0
WHICH_SIDE = (
    "The specimen is out of focus, and the frames fit either side of the focus with a different "
    "phase. Focus it, or give [optics] defocus_um with its sign."
)


def _busiest_window(capture: Capture[FpmSetup], used: FpmSetup, scan: tuple[int, ...]) -> Window:
    """Where two of the frames differ most in their detail."""
    shape = capture.data.shape[-2:]
    height, width = np.minimum(shape, np.ceil(SIDE / cycles_of(used))).astype(int).tolist()
    if (height, width) == shape:
        return Window(0, 0, height, width)
    step = max(1, min(height, width) // SIDE)
    key = (*scan, slice(min(used.frame_count, 3)), *[slice(None, None, step)] * 2)
    images = np.asarray(capture.data[key], np.float32)
    images /= abs(images).mean(axis=(1, 2), keepdims=True) + np.float32(1e-20)
    detail = np.diff(images, axis=1).var(axis=0)
    tops, lefts = (
        np.linspace(0, whole - part, 2 * whole // part).astype(int).tolist()
        for whole, part in zip(shape, (height, width), strict=True)
    )
    top, left = max(
        ((y, x) for y in tops for x in lefts),
        key=lambda at: detail[at[0] // step :, at[1] // step :][
            : height // step, : width // step
        ].mean(),
    )
    return Window(top, left, height, width)


def first_lit(
    capture: Capture[FpmSetup], used: FpmSetup, channel: int
) -> tuple[LitFrames, Remarks]:
    """The first image that holds signal in this colour, or else the last."""
    for index in np.ndindex(capture.leading_shape):
        scan = (*index, channel) if used.colour_scans > 1 else index
        frames = read_frames(
            used, capture.data, index, channel, _busiest_window(capture, used, scan)
        )
        if frames.blank is None:
            at = place(capture.axis_names, index)
            return frames, Remarks(
                (f"Calibrated from {at}, the first image that is not blank.",) * any(index)
            )
    assert frames.blank is not None
    doubt = f"Nothing was calibrated from the frames: {CAUSES[frames.blank]}"
    return frames, Remarks(doubts=(doubt,))


def _half_turned(setup: FpmSetup) -> FpmSetup:
    """The setup that gives the opposite phase: another order, or else a turned source."""
    directions = sources.directions_deg(setup)
    apart = abs((directions[:, None] - directions) % 360 - 180)
    opposite = apart.argmin(axis=1)
    if apart.min(axis=1).max() < OPPOSITE_WITHIN_DEG and len(set(opposite)) == len(opposite):
        return sources.reordered(setup, opposite)
    return sources.turned(setup, 180)


def _listed(angles_deg: Array) -> str:
    return ", ".join(f"{round(angle) % 360}°" for angle in angles_deg)


def _with_order(setup: FpmSetup, frames: Array, channel: int) -> tuple[FpmSetup, Remarks]:
    """The setup with its patterns in the order that one colour's frames show."""

    def transfer(whole: FpmSetup) -> Transfer:
        return transfer_of(sources.likely_sources(whole.channel(channel))[0])

    cycles, stated = cycles_of(setup.channel(channel)), transfer(setup)
    order = better_order(
        patches_of(solver.contrast_images(frames, cycles, stated), cycles, SIDE), stated
    )
    if order is None:
        return setup, Remarks()
    found = sources.reordered(setup, order)
    skew = solver.solve(frames, cycles, transfer(found), "fast").skew
    found = _half_turned(found) if skew < 0 else found
    new, old = (sources.directions_deg(each) for each in (found, setup))
    note = (
        f"The frames were lit from {_listed(new)}, not from {_listed(old)}; the phase's sign, "
        "which they cannot tell, was chosen to make the specimen thicker than its background."
    )
    doubt = (
        "The phase may have the wrong sign: the frames were out of order, and the specimen is no "
        "thicker than its background. State the patterns in the frames' order."
    )
    details = {"directions_deg": new.tolist(), "sign_chosen": True}
    return found, Remarks((note,), details, (doubt,) * (abs(skew) < CLEAR_SKEW))


def _with_source(setup: FpmSetup, fitted: FpmSetup) -> FpmSetup:
    """Every colour's setup with the source that was fitted to one of them."""
    if fitted.leds.virtual:
        return setup.replace(leds=None, patterns=fitted.patterns)
    leds = sources.turned(setup, fitted.leds.rotation_deg - setup.leds.rotation_deg).leds
    return setup.replace(leds=leds.replace(size_mm=fitted.leds.size_mm), patterns=fitted.patterns)


def _changes(stated: FpmSetup, fitted: FpmSetup) -> Remarks:
    """What fitting one colour changed."""
    notes = []
    if fitted.leds.virtual and not stated.leds.virtual and fitted.patterns is not None:
        inner, outer = fitted.patterns.ring_na(fitted.optics.numerical_aperture)
        notes.append(f"Took the LEDs for a continuous source, from NA {inner:.2f} to {outer:.2f}.")
    elif fitted.leds.size_mm and stated.leds.size_mm is None:
        notes.append(f"Took the LEDs to be {fitted.leds.size_mm:.2g} mm wide.")
    turns = sources.directions_deg(fitted) - sources.directions_deg(stated)
    if turn := round(float(np.median((turns + 180) % 360 - 180))):
        notes.append(f"The source is turned by {turn:+d}° against the camera.")
    terms = stated_terms(fitted.optics)
    if (terms != stated_terms(stated.optics)).any():
        other = f", other aberration {np.linalg.norm(terms[1:]):.2f} rad" * bool(terms[1:].any())
        notes.append(f"Pupil: defocus {terms[0]:+z.1f} µm{other}.")
    return Remarks(tuple(notes), {"defocus_um": float(terms[0])})


def calibrate(
    capture: Capture[FpmSetup], used: FpmSetup, progress: Progress
) -> Calibration[FpmSetup]:
    """``used`` is the capture's setup for the frames in use."""
    # The first colour with signal, from the middle one outwards, shows the source.
    count, setup, source_known = used.channels, used, False
    optics, remarks = [used.channel(c).optics for c in range(count)], [Remarks()] * count
    for done, channel in enumerate(sorted(range(count), key=lambda c: abs(c - count // 2))):
        progress("calibrating", done, count)
        frames, remarks[channel] = first_lit(capture, used, channel)
        if frames.blank or len(frames.lit) < used.frame_count:
            continue
        if not source_known:
            setup, found = _with_order(setup, frames.intensities, channel)
            remarks[channel] += found
        stated = setup.channel(channel)
        fitted, ambiguous = instrument.fit_instrument(stated, frames.intensities, not source_known)
        setup, source_known = setup if source_known else _with_source(setup, fitted), True
        optics[channel] = fitted.optics
        remarks[channel] += _changes(stated, fitted) + Remarks(doubts=(WHICH_SIDE,) * ambiguous)
    progress("calibrating", count, count)
    terms = np.array([stated_terms(own) for own in optics])
    pupils = {
        "defocus_um": terms[:, 0].tolist(),
        "aberrations_rad": terms[:, 1:].tolist() * bool(terms[:, 1:].any()),
    }
    focus = ", ".join(f"{value:+z.1f}" for value in terms[:, 0])
    setup = setup.replace(optics=setup.optics.replace(**pupils))
    return Calibration(setup, per_colour(used, "calibration", remarks), f"Defocus: {focus} µm.")
