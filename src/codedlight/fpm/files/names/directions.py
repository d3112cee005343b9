"""Which frame of a setup each direction in a file's name is."""

import numpy as np

from codedlight.core.arrays import Array
from codedlight.core.errors import InputError
from codedlight.fpm.files.names.scans import IGNORE_NAMES, NamedScan
from codedlight.fpm.physics.leds import illumination_na, pattern_weights
from codedlight.fpm.setup import FpmSetup

CUSTOMARY_DEG = [90, 270, 0, 180]
"""Top, bottom, left, right: the order in which people list them."""
AGREE_DEG = 20
"""A half disc of a few LEDs may point this far either way from its name's direction."""


def frame_numbers(scan: NamedScan, setup: FpmSetup) -> tuple[list[int], str]:
    """The setup's frame for each label, and a phrase that lists the pairs.

    Where "top" lies in the image differs between instruments, so the setup is believed as far as
    it can be. The files keep their natural order if the setup's directions are then their names',
    turned or mirrored. Next comes the customary order. Failing both, names match by their angles.
    """
    if len(scan.files) != setup.frame_count:
        raise InputError(
            f"the frames' names give {len(scan.files)} directions, but [patterns] describes "
            f"{setup.frame_count}. Look for missing frames, or leave angles_deg out.",
            scan.folder,
        )
    degrees = scan.labels[:, 0].tolist()
    named, stated = np.exp(1j * np.radians(degrees)), _directions(setup)
    choices = [np.arange(len(named))]
    if sorted(degrees) == sorted(CUSTOMARY_DEG):
        customary = np.array([CUSTOMARY_DEG.index(angle) for angle in degrees])
        on_their_axes = abs((stated[customary] / named).imag).max() < np.sin(np.radians(AGREE_DEG))
        choices += [customary] * bool(on_their_axes)
    choices.append(abs(named[:, None] - stated).argmin(axis=1))
    for numbers in choices:
        if _are_congruent(named, stated[numbers]):
            pairs = zip(scan.first_files, np.degrees(np.angle(stated[numbers])), strict=True)
            listed = ", ".join(f"{file.name} {round(angle) % 360}°" for file, angle in pairs)
            return numbers.tolist(), listed
    angles = ", ".join(f"{round(angle) % 360}°" for angle in np.degrees(np.angle(stated)))
    raise InputError(
        f"the frames' names ({', '.join(file.name for file in scan.first_files)}) do not fit the "
        f"directions that the setup lights them from ({angles}). Correct it, or {IGNORE_NAMES}.",
        scan.folder,
    )


def _directions(setup: FpmSetup) -> Array:
    """(frames,): where the middle of each frame's light lies, as x + iy of length 1."""
    if setup.patterns is not None and setup.patterns.angles_deg:
        return np.exp(1j * np.radians(setup.patterns.angles_deg))
    middles = pattern_weights(setup) @ illumination_na(setup.leds) @ [1, 1j]
    return np.asarray(np.exp(1j * np.angle(middles)))


def _are_congruent(named: Array, stated: Array) -> bool:
    """Whether one turn, after a mirroring or none, takes each name's direction to the setup's."""
    spacing = min(abs(np.angle(named[:, None] / named))[np.triu_indices(len(named), 1)])
    allowed = min(2 * np.radians(AGREE_DEG), spacing / 2)
    return any(
        abs(np.angle(own / own[0])).max() < allowed for own in (stated / named, stated * named)
    )
