"""``calibrate``: the setup that a capture's own frames show."""

from dataclasses import replace

import numpy as np

from codedlight.core.capture import Capture
from codedlight.core.devices import resolve_device
from codedlight.core.errors import InputError
from codedlight.core.microscope import Calibration
from codedlight.core.progress import Progress
from codedlight.core.remarks import Remarks, place
from codedlight.core.settings import Settings
from codedlight.fpm import dpc
from codedlight.fpm.calibration import cycles, procedure
from codedlight.fpm.calibration.colours import calibrate_further_colour, joined
from codedlight.fpm.calibration.data import CalibrationData
from codedlight.fpm.calibration.trials import UNSURE
from codedlight.fpm.diagnostics.verdict import CAUSES, per_colour
from codedlight.fpm.dpc import calibration as phase_contrast
from codedlight.fpm.dpc.sources import as_table, same_source
from codedlight.fpm.sections import shape_of, unsliced
from codedlight.fpm.setup import FpmSetup
from codedlight.fpm.solvers.prediction import DECISIVE
from codedlight.fpm.workload import check_frames
from codedlight.run.cluster import require_cluster
from codedlight.run.threads import on_threads, one_thread_each


def calibrate(
    capture: Capture[FpmSetup], settings: Settings, progress: Progress
) -> Calibration[FpmSetup]:
    """Fit the LEDs, the pupil and the exposures to a capture, or to a series' first lit image."""
    found = _of_instrument(capture, settings, progress)
    return replace(found, setup=_with_depths_of(capture.setup, found.setup))


def _with_depths_of(stated: FpmSetup, fitted: FpmSetup) -> FpmSetup:
    """Stated depths belong to the specimen, and so does the defocus that they are counted from."""
    if not stated.optics.depths_um:
        return unsliced(fitted)
    kept = {key: getattr(stated.optics, key) for key in ("defocus_um", "depths_um")}
    return fitted.replace(optics=fitted.optics.replace(**kept))


def _of_instrument(
    capture: Capture[FpmSetup], settings: Settings, progress: Progress
) -> Calibration[FpmSetup]:
    setup, device = capture.setup, settings.device
    used = unsliced(setup.first(settings.count))
    check_frames(used, capture.data.shape[-2:])
    if dpc.is_chosen(setup, settings) or used.leds.virtual:
        return phase_contrast.calibrate(capture, used, progress)
    if settings.scheduler:  # It is not needed until the tiles, but is best refused before this.
        require_cluster(settings.scheduler, device)
    if used.cycle == 1:
        return _calibrate(capture, used, settings, progress)[0]

    def first_image(offset: int) -> CalibrationData:
        begun = used.starting_with(offset)
        return _first_lit_image(capture, begun, used.channels // 2, settings)[0]

    with one_thread_each():
        offsets = cycles.likely_offsets(first_image, used.cycle)
    best = None
    for offset in offsets:
        found, error = _calibrate_cycle(capture, used.starting_with(offset), settings, progress)
        found = replace(found, remarks=cycles.offset_remarks(offset) + found.remarks)
        rank = error * (DECISIVE if offset else 1)
        if best is None or rank < best[0]:
            best = rank, found
        if error < UNSURE:
            break
    assert best is not None
    return best[1]


def _calibrate_cycle(
    capture: Capture[FpmSetup], used: FpmSetup, settings: Settings, progress: Progress
) -> tuple[Calibration[FpmSetup], float]:
    """Also its prediction error on the next set. If that is large, both are fitted as one image."""
    found, seen = _calibrate(capture, used, settings, progress)
    found = cycles.for_every_set(found, used, seen.setup)
    if (pair := cycles.SetPair.of(capture, used, seen)) is None:
        return found, np.inf if found.doubts else 0.0
    with one_thread_each():
        if (error := pair.error(found)) < procedure.CONVERGED:
            return found, error
    together = pair.as_one()
    rival, seen = _calibrate(together, together.setup, settings, progress)
    rival = cycles.for_every_set(rival, used, seen.setup)
    with one_thread_each():
        return min((found, error), (rival, pair.error(rival)), key=lambda each: each[1])


def _calibrate(
    capture: Capture[FpmSetup], used: FpmSetup, settings: Settings, progress: Progress
) -> tuple[Calibration[FpmSetup], CalibrationData]:
    """From the first lit image, whose frames in the leading colour are returned too."""
    setup = capture.setup
    with one_thread_each():
        found = [_first_lit_image(capture, used, c, settings) for c in range(setup.channels)]
        colour_data, notes = [colour for colour, _ in found], [note for _, note in found]
        progress("calibrating", 0, setup.channels)
        middle = min(
            range(setup.channels),
            key=lambda c: (colour_data[c].blank is not None, abs(c - setup.channels // 2)),
        )
        leading = procedure.calibrate_colour(first := colour_data.pop(middle))
        progress("calibrating", 1, setup.channels)
    jobs = [(colour, leading[0]) for colour in colour_data]
    colours = list(on_threads(calibrate_further_colour, jobs, settings.device))
    progress("calibrating", setup.channels, setup.channels)
    colours.insert(middle, leading)
    fitted = joined(used, [own for own, _ in colours], leading[0])
    remarks = [note + own for note, (_, own) in zip(notes, colours, strict=True)]
    focus = ", ".join(f"{value:+z.0f}" for value in fitted.optics.defocus_um)
    told = per_colour(setup, "calibration", remarks)
    return Calibration(fitted, told, f"Defocus: {focus} µm."), first


def _first_lit_image(
    capture: Capture[FpmSetup], used: FpmSetup, channel: int, settings: Settings
) -> tuple[CalibrationData, Remarks]:
    """The first image that holds signal in this colour, or else the last."""
    data, axes = capture.data, capture.axis_names
    numbers = used.set_numbers(capture.leading_shape)
    stored = capture.setup.stored_frames(data.shape[-3])[: used.frame_count]
    reasons, device, asked = (
        set(),
        resolve_device(settings.device),
        shape_of(capture.setup, settings),
    )
    for index in np.ndindex(capture.leading_shape):
        scan = (*index, channel) if used.colour_scans > 1 else index
        shown = used.of_set(int(numbers[index]))
        colour = CalibrationData(shown, channel, device, data, scan, stored, used.cycle > 1, asked)
        if colour.blank is None:
            note = f"Calibrated from {place(axes, index)}, the first image that is not blank."
            return colour, Remarks((note,) * any(index))
        reasons.add(colour.blank)
    assert colour.blank is not None
    if reasons == {"below dark"}:
        raise InputError(CAUSES["below dark"])
    return colour, Remarks(
        doubts=(f"Nothing was calibrated from the frames: {CAUSES[colour.blank]}",)
    )


def with_calibration(setup: FpmSetup, known: FpmSetup) -> FpmSetup:
    """``setup`` with the optics and LEDs of an earlier calibration, and its own patterns.

    A calibration from the same frames for phase contrast brings their order too.
    """
    for key in ("wavelength_nm", "magnification", "camera_pixel_um"):
        if getattr(known.optics, key) != getattr(setup.optics, key):
            raise InputError(f"its {key} is not the capture's. Calibrate this arrangement.")
    optics = _with_depths_of(setup, known).optics
    if setup.optics.medium_index is not None:  # It belongs to the specimen.
        optics = optics.replace(medium_index=setup.optics.medium_index)
    if dpc.suits(setup) and dpc.suits(known) and same_source(setup, known):
        return setup.replace(optics=optics, leds=known.leds, patterns=known.patterns)
    if setup.leds.virtual or (known.leds.virtual and dpc.suits(setup)):
        return setup.replace(optics=optics)
    wanted, measured = setup.leds.numbers, known.leds.numbers
    if known.leds.total != setup.leds.total or not set(wanted) <= set(measured):
        raise InputError("it does not cover the capture's LEDs. Calibrate from a full scan.")
    leds = known.replace(patterns=None).select([measured.index(led) for led in wanted]).leds
    return as_table(setup).replace(optics=optics, leds=leds)
