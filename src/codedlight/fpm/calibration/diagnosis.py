"""Mistakes in a setup that no pose can mend: the order of the frames, and what their values are."""

from collections.abc import Iterator

import numpy as np

from codedlight.core.remarks import Remarks
from codedlight.fpm.calibration.data import CalibrationData
from codedlight.fpm.diagnostics.residuals import contradicts_patterns
from codedlight.fpm.physics.leds import exposures, radial_na
from codedlight.fpm.setup import FpmSetup

RIM_NA = 1.15
"""In apertures. No LED beyond this lights the bright field."""
FALSELY_BRIGHT = 0.4
"""A dark-field frame with more than this share of the bright field's light may be bright field."""
SPECKLE_CONTRAST = 0.45
"""Dark-field frames are speckle. Their standard deviation is above this share of their mean."""
ORDERLY = 0.5
"""In frames that are in order, brightness falls with angle at least this reliably."""


def _order_correlation(data: CalibrationData, setup: FpmSetup) -> float:
    """The rank correlation of the frames' brightness with their LEDs' nearness to the axis."""
    if setup.frame_count < 2:
        return 1.0
    means = data.corrected(setup, data.small).intensity.mean(dim=(1, 2)).numpy()
    means = (means - means.min()) / exposures(setup)
    angles = radial_na(setup.leds)
    ranks = [values.argsort().argsort().astype(float) for values in (means, -angles)]
    return float(np.corrcoef(ranks[0], ranks[1])[0, 1])


def unexpected_bright_field(data: CalibrationData, setup: FpmSetup) -> Remarks:
    """A doubt if several bright-field frames are of LEDs that the setup puts outside the aperture.

    A fit cannot tell, since it leaves such frames out and explains the rest.
    """
    frames = data.corrected(setup, data.main).intensity
    means, deviations = frames.mean(dim=(1, 2)).numpy(), frames.std(dim=(1, 2)).numpy()
    signals = means - means.min()
    rates = signals / exposures(setup)
    bright = (rates > FALSELY_BRIGHT * rates.max()) & (deviations < SPECKLE_CONTRAST * signals)
    outside = radial_na(setup.leds) > RIM_NA * setup.optics.numerical_aperture
    if (bright & outside).sum() <= min((bright & ~outside).sum(), 1):
        return Remarks()
    doubt = (
        f"Of the {bright.sum()} frames that look bright field, the setup puts the LEDs of "
        f"{(bright & outside).sum()} outside the aperture. Check that [leds] pitch_mm, distance_mm "
        "and offset_mm are in millimetres, and the order of the frames."
    )
    return Remarks(doubts=(doubt,))


def other_orders(data: CalibrationData, setup: FpmSetup) -> Iterator[FpmSetup]:
    """The orders of a grid under which brightness falls with angle about as well as stated."""
    if setup.leds.layout != "grid" or setup.patterns is not None:
        return
    least = max(ORDERLY, _order_correlation(data, setup) - 0.15)
    for order in sorted({"rows", "snake", "spiral"} - {setup.leds.order}):
        reordered = setup.replace(leds=setup.leds.replace(order=order))
        if _order_correlation(data, reordered) > least:
            yield reordered


def reinterpretations(stated: FpmSetup, read: FpmSetup) -> Remarks:
    """A line for each way in which the files were read otherwise than stated."""
    notes = []
    if read.leds.order != stated.leds.order:
        notes.append(
            f'The LEDs were lit in order = "{read.leds.order}", not "{stated.leds.order}".'
        )
    if (values := read.frames.values) != stated.frames.values:
        notes.append(
            f"The frames fit as {values} values, and not as stated, so they were read as such. Set "
            f'values = "{values}" under [frames], and check for a gamma.'
        )
    return Remarks(tuple(notes))


def likely_cause(data: CalibrationData, setup: FpmSetup) -> Remarks:
    """What to tell the user when nothing explains the frames."""
    if setup.patterns and contradicts_patterns(data.tile(setup, data.main)):
        return Remarks(doubts=("The frames contradict their patterns, so nothing was calibrated.",))
    if setup.patterns is None and _order_correlation(data, setup) < ORDERLY:
        cause = (
            "Their brightness does not fall with the LEDs' angle, so they are probably shuffled. "
            "Check the order of the files against [leds] order."
        )
    elif setup.patterns is None and (misplaced := unexpected_bright_field(data, setup)).doubts:
        return misplaced
    else:
        cause = (
            "Check, in this order: that the field shows more than bare glass, the order of the "
            "frames, [leds] pitch_mm and distance_mm, [frames] values, and the magnification and "
            "wavelength."
        )
    return Remarks(doubts=(f"No geometry explains the frames. {cause}",))
