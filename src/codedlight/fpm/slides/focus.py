"""One calibration for the slide, and a focus for each field."""

from dataclasses import replace

import numpy as np
import torch

from codedlight.core.arrays import Sliceable
from codedlight.core.capture import Capture
from codedlight.core.devices import resolve_device
from codedlight.core.microscope import Calibration
from codedlight.core.progress import Progress
from codedlight.core.remarks import Remarks
from codedlight.core.settings import Settings
from codedlight.fpm import dpc
from codedlight.fpm.calibration.capture import calibrate
from codedlight.fpm.calibration.data import CalibrationData
from codedlight.fpm.diagnostics.residuals import is_redundant
from codedlight.fpm.diagnostics.verdict import BAD_PREDICTION
from codedlight.fpm.dpc import calibration as phase_contrast
from codedlight.fpm.dpc.instrument import fit_instrument
from codedlight.fpm.dpc.sources import likely_sources
from codedlight.fpm.sections import shape_of
from codedlight.fpm.setup import FpmSetup
from codedlight.fpm.slides.fields import Fields, of_one_field
from codedlight.fpm.slides.sketches import contrast
from codedlight.fpm.slides.stage import raw_sketches
from codedlight.fpm.solvers import opening
from codedlight.run.threads import one_thread_each

MOST_TRIED = 3
"""The most detailed field may hold a fold or a bubble. If it is doubted, the next get a turn."""


def calibrate_slide(
    capture: Capture[FpmSetup], settings: Settings, progress: Progress
) -> Calibration[FpmSetup]:
    """From the field that shows most detail."""
    fields, tried = Fields(capture.setup, capture.data), []
    contrasts = np.array([contrast(sketch) for sketch in raw_sketches(fields, settings, progress)])
    for number in np.argsort(-contrasts)[:MOST_TRIED].tolist():
        if contrasts[number] < contrasts.max() / 2:
            break
        one = Capture(of_one_field(capture.setup), fields[number], source=capture.source)
        tried.append((number, calibrate(one, settings, progress)))
        if not tried[-1][1].doubts:
            break
    number, found = min(tried, key=lambda each: bool(each[1].doubts))
    note = Remarks((f"Calibrated once for the slide, from field {number + 1}.",))
    setup = found.setup.replace(axes=capture.setup.axes)
    return replace(found, setup=setup, remarks=note + found.remarks)


def with_focus(setup: FpmSetup, change_um: float) -> FpmSetup:
    """The setup with every colour's focus moved alike."""
    defocus_um = [round(own + change_um, 3) for own in setup.optics.defocus_um]
    return setup.replace(optics=setup.optics.replace(defocus_um=defocus_um))


def focus_change_um(
    setup: FpmSetup, scan: Sliceable, stored: list[int], settings: Settings
) -> tuple[float, tuple[str, ...]]:
    """How far a field's focus is from the setup's, in its middle colour, and any doubt of that.

    It is zero where the frames do not show it. Sections keep the camera's own focus.
    """
    if shape_of(setup, settings).depths_um or settings.method in ("bright-field", "dark-field"):
        return 0.0, ()
    with one_thread_each():
        if dpc.is_chosen(setup, replace(settings, count=None)):
            return _by_phase_contrast(setup, scan)
        return _by_ptychography(setup, scan, stored, settings.device), ()


@torch.inference_mode()
def _by_ptychography(setup: FpmSetup, scan: Sliceable, stored: list[int], device: str) -> float:
    """A small window is opened as a tile is, which looks far for its focus."""
    channel = setup.channels // 2
    colour = (channel,) * (setup.colour_scans > 1)
    data = CalibrationData(setup, channel, resolve_device(device), scan, colour, stored)
    if data.blank or not is_redundant(data.setup):
        return 0.0
    opened = opening.opened(data.tile(data.setup, data.small), ())
    best = opening.reconsidered(opened, data.corrected(data.setup, data.small), ())
    if best.prediction.bare or not best.prediction.error < BAD_PREDICTION:
        return 0.0
    return float(best.estimate.pupil_terms[0]) - data.setup.optics.defocus_um[0]


def _by_phase_contrast(setup: FpmSetup, scan: Sliceable) -> tuple[float, tuple[str, ...]]:
    """The search starts in focus, since the fields of one slide lie on either side of it."""
    channel = setup.channels // 2
    frames, _ = phase_contrast.first_lit(Capture(setup, scan), setup, channel)
    if frames.blank or len(frames.lit) < setup.frame_count:
        return 0.0, ()
    colour = likely_sources(setup.channel(channel))[0]
    stated_um = colour.optics.defocus_um[0]
    start = with_focus(colour, -stated_um)
    fitted, ambiguous = fit_instrument(start, frames.intensities, False, with_aberrations=False)
    found_um = fitted.optics.defocus_um[0]
    if ambiguous and stated_um:  # Then the setup's side stands, as it does for a single field.
        return float(np.copysign(found_um, stated_um)) - stated_um, ()
    return found_um - stated_um, (phase_contrast.WHICH_SIDE,) * ambiguous
