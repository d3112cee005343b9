"""Telling each correction in a line."""

import numpy as np

from codedlight.core.remarks import Remarks
from codedlight.fpm.calibration.pose import change_between, reoriented
from codedlight.fpm.diagnostics.verdict import named_frames
from codedlight.fpm.physics.leds import (
    array_distance_mm,
    exposures,
    illumination_na,
    led_brightness,
)
from codedlight.fpm.setup import FpmSetup

IMPLAUSIBLE_SCALE = 1.15
"""No array is mounted this far from its measured distance: a number in the setup is wrong."""
WHOLE_PITCH = 0.7
"""An array that is off by more than this share of its pitch is nearer to another numbering."""


def describe_corrections(stated: FpmSetup, fitted: FpmSetup) -> Remarks:
    """What differs between two setups in one colour."""
    notes, doubts, leds = [], [], fitted.leds
    plain = [illumination_na(setup.leds.replace(corrections_na=())) for setup in (stated, fitted)]
    change = change_between(*plain)
    if reoriented(change):
        notes.append(
            "The LED array is oriented otherwise than stated: "
            f"mirror_x = {str(leds.mirror_x).lower()}, rotation_deg = {leds.rotation_deg:.1f}. "
            "The phase's sign was chosen to make the specimen thicker than its background. To set "
            "it, put these under [leds], and add 180 to rotation_deg for the other sign."
        )
    if not np.allclose(plain[0], plain[1]):
        x, y = leds.offset_mm
        height_mm = array_distance_mm(leds)
        notes.append(
            f"LED array: turned {leds.rotation_deg:.2f}°, offset ({x:+.2f}, {y:+.2f}) mm, "
            f"{height_mm:.1f} mm away ({1 / change.scale - 1:+.1%})."
        )
    moved_mm = abs(change.shift) * array_distance_mm(leds)
    if stated.leds.pitch_mm and moved_mm > WHOLE_PITCH * stated.leds.pitch_mm:
        notes.append(
            "That offset is about an LED or more, which frames that are early or late by one give "
            "too. Check their order before you use this calibration for another capture."
        )
    if not 1 / IMPLAUSIBLE_SCALE < change.scale < IMPLAUSIBLE_SCALE:
        pitch = (
            f" (pitch_mm = {stated.leds.pitch_mm * change.scale:.2f} would fit)"
            if stated.leds.pitch_mm
            else ""
        )
        told = (
            f"The LEDs' angles are {change.scale:.2f} times those of the setup, and were taken so."
        )
        ratio = fitted.optics.numerical_aperture / stated.optics.numerical_aperture
        # A wrong magnification or wavelength scales the aperture as much as the LEDs' angles.
        if np.log(ratio) / np.log(change.scale) < 1 / 2:
            notes.append(f"{told} Correct the pitch{pitch} or the distance.")
        else:
            doubts.append(
                f"{told} The aperture differs too, so the image's scale may be wrong. Check the "
                f"magnification and the wavelength, and then the pitch{pitch} and the distance."
            )
    if leds.corrections_na != stated.leds.corrections_na and leds.corrections_na:
        moves = np.hypot(*np.array(leds.corrections_na[0]).T)
        notes.append(
            f"Moved {np.count_nonzero(moves)} of the LEDs singly, by up to {moves.max():.4f} NA."
        )
    if leds.brightness != stated.leds.brightness:
        values = led_brightness(fitted.leds)
        notes.append(
            f"LED brightness, with exposure: {values[values > 0].min():.2f} to {values.max():.2f}."
        )
    if np.ptp(ratios := exposures(fitted) / exposures(stated)) > 0.01:
        longer = np.flatnonzero(ratios > (ratios.max() * ratios.min()) ** 0.5)
        notes.append(
            f"Exposure differs {ratios.max() / ratios.min():.1f}-fold from that stated. It is "
            f"longer in {named_frames(longer.tolist())}."
        )
    if fitted.optics.numerical_aperture != stated.optics.numerical_aperture:
        notes.append(f"The objective's aperture measures {fitted.optics.numerical_aperture:.4f}.")
    if leds.size_mm != stated.leds.size_mm:
        notes.append(f"The LEDs act as if they were {leds.size_mm:g} mm wide.")
    if leds.wavefront_curvature == 0 != stated.leds.wavefront_curvature:
        notes.append("The light arrives as plane waves.")
    elif leds.wavefront_curvature not in (stated.leds.wavefront_curvature, 1):
        notes.append(
            f"The light's direction changes across the field {leds.wavefront_curvature:g} times "
            "as fast as a bare LED's."
        )
    x, y = leds.offset_mm
    details = {
        "mirror_x": leds.mirror_x,
        "rotation_deg": leds.rotation_deg,
        "offset_mm": [x, y],
        "distance_mm": array_distance_mm(leds),
        "numerical_aperture": fitted.optics.numerical_aperture,
        "defocus_um": fitted.optics.defocus_um[0],
        "reoriented": reoriented(change),
    }
    return Remarks(tuple(notes), details, tuple(doubts))
