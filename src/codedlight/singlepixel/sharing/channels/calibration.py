"""Calibration from the channels' sum, as one channel may be faint or empty."""

import math
from dataclasses import replace

from codedlight.core.capture import Capture
from codedlight.core.microscope import Calibration
from codedlight.core.progress import Progress
from codedlight.core.settings import Settings
from codedlight.singlepixel.calibration import capture as ordinary
from codedlight.singlepixel.calibration.wording import calibration_notes
from codedlight.singlepixel.setup import SinglePixelSetup
from codedlight.singlepixel.sharing.channels.pooling import summed_capture


def calibrate(
    capture: Capture[SinglePixelSetup], settings: Settings, progress: Progress
) -> Calibration[SinglePixelSetup]:
    """The setup as the readings show it. An offset of the sum is shared evenly by the channels."""
    summed = summed_capture(capture)
    found = ordinary.calibrate(summed, settings, progress)
    if summed is capture:
        return found
    changes = {
        name: dict(keys) for name, keys in found.remarks.details.get("calibration", {}).items()
    }
    if "offset" in changes.get("readings", {}):
        changes["readings"]["offset"] /= math.prod(capture.leading_shape) / math.prod(
            summed.leading_shape
        )
    setup = ordinary.changed(capture.setup, changes)
    if not changes:
        return replace(found, setup=setup)
    remarks = replace(
        found.remarks,
        notes=calibration_notes(setup, changes),
        details=found.remarks.details | {"calibration": changes},
    )
    return replace(found, setup=setup, remarks=remarks)
