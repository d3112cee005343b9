"""How the stage lies against the camera, and roughly where each field is, from the raw frames.

Each of the eight ways to mirror and swap the stage's axes puts other sides of the fields together.
The stated one stands unless another's seams match clearly better.
"""

from collections.abc import Iterator
from itertools import product
from typing import TypeAlias

import numpy as np

from codedlight.core.arrays import Array, Sliceable
from codedlight.core.microscope import Calibration
from codedlight.core.progress import Progress
from codedlight.core.remarks import Remarks
from codedlight.core.settings import Settings
from codedlight.fpm.setup import FpmSetup
from codedlight.fpm.slides import placing, sketches
from codedlight.fpm.slides.fields import Fields, mosaic_layout, stated_positions_um
from codedlight.fpm.slides.matching import AS_GOOD, SURE_SIGMAS
from codedlight.fpm.slides.placing import Candidates, Pair
from codedlight.fpm.slides.verdict import moved

Found: TypeAlias = dict[Pair, Candidates]

ORIENTATIONS = [
    np.diag(signs)[:, ::order] for order in (1, -1) for signs in product((1, -1), repeat=2)
]
"""Each takes the stage's (y, x) to the camera's. The likeliest come first."""
OVERRULING_SIGMAS = 1.5 * SURE_SIGMAS
"""Eight orientations give chance more tries than one."""
CHANCE_SHARE = 0.25
"""A lattice matches every way round, and such a share of its seams may do better by chance."""
UNMATCHED_SIGMAS = 3.0
"""What it counts against an orientation that a seam shows detail, but matches nowhere."""
FEWEST_SEAMS = 4
"""Fewer cannot tell the stage's turn and scale from the fields' own errors."""


def raw_sketches(fields: Fields, settings: Settings, progress: Progress) -> Iterator[Array]:
    """That of each field's first scan."""
    setup, shape = fields.setup, fields.data.shape
    used, stored = fields.first_setup(setup.first(settings.count)), setup.stored_frames(shape[-3])
    bins = sketches.binning(setup, shape[-2:], setup.optics.pixel_um, solved=False)
    for number in range(len(fields)):
        yield sketches.raw_sketch(used, fields.first_scan(number), stored, bins)
        progress("surveying", number + 1, len(fields))


def _lead(one: Found, other: Found) -> float:
    """The sigmas of the seams that fare clearly better in ``one``."""
    total, nothing = 0.0, Candidates([], shows_detail=False)
    for pair, own in one.items():
        peaks, shows_detail = other.get(pair, nothing)
        if own.peaks and not peaks:
            total += own.peaks[0].sigmas + UNMATCHED_SIGMAS * shows_detail
        elif own.peaks and own.peaks[0].z > peaks[0].z + AS_GOOD:
            total += own.peaks[0].sigmas
    return total


def _oriented(drawn: sketches.Sketches, stated: Array) -> tuple[Array, Found]:
    """The best of ``ORIENTATIONS``, and the offsets that its seams allow."""
    best, found = ORIENTATIONS[0], placing.candidates(drawn, stated)
    detailed = [own for own in found.values() if own.shows_detail]
    proven = bool(detailed) and all(own.only for own in detailed)
    for orientation in () if proven else ORIENTATIONS[1:]:
        rival = placing.candidates(drawn, stated @ orientation.T)
        support = sum(own.peaks[0].sigmas for own in found.values() if own.peaks)
        if (
            _lead(rival, found)
            > 2 * _lead(found, rival) + CHANCE_SHARE * support + OVERRULING_SIGMAS
        ):
            best, found = orientation, rival
    return best, found


def _told(orientation: Array, placed: placing.Placement, stated: Array) -> tuple[str, ...]:
    """The lines on what the stage does."""
    notes = []
    if orientation is not ORIENTATIONS[0]:
        y, x = (
            f"{'+' if own.sum() > 0 else '−'}{'yx'[abs(own).argmax()]}" for own in orientation.T
        )
        kind = "swapped" if orientation[0, 1] else "mirrored"
        notes.append(
            f"The stage's axes are {kind}, as the overlaps show: its x runs along the image's {x}, "
            f"and its y along {y}."
        )
    if len(placed.used) >= FEWEST_SEAMS:
        old, new = (
            np.array([own[j] - own[i] for i, j in placed.used]) @ [1j, 1]
            for own in (stated, placed.positions)
        )
        ratio = np.vdot(old, new) / np.vdot(old, old)
        notes.append(
            f"The stage is turned by {np.angle(ratio, deg=True):+z.1f}° against the camera, and "
            f"moves {abs(ratio):.1%} as far as stated."
        )
    return tuple(notes)


def locate(
    setup: FpmSetup, settings: Settings, data: Sliceable, progress: Progress
) -> Calibration[FpmSetup]:
    """The setup with positions along the camera's axes, to about one of its pixels."""
    mosaic_layout(setup, settings, data.shape)
    bins = sketches.binning(setup, data.shape[-2:], setup.optics.pixel_um, solved=False)
    step_um = bins * setup.optics.pixel_um
    stated = stated_positions_um(setup, settings) / step_um
    with sketches.kept(raw_sketches(Fields(setup, data), settings, progress)) as drawn:
        orientation, found = _oriented(drawn, stated)
        stated = stated @ orientation.T
        found = placing.with_strays(drawn, stated, found)
    # A choice among repeats would pass for a stated position later, so it waits for the images.
    single = {pair: own for pair, own in found.items() if len(own.peaks) == 1}
    placed = placing.positioned(stated, drawn.shape, single)
    moves_um = (placed.positions - stated + stated.mean(axis=0)) * step_um
    details = {
        "axes": orientation[::-1, ::-1].tolist(),
        "moves_um": moves_um[:, ::-1].round(3).tolist(),
    }
    remarks = Remarks(_told(orientation, placed, stated), {"stage": details})
    remarks += Remarks(moved(moves_um, setup.optics.pixel_um, "raw frames"))
    axes = setup.axes.replace(positions_um=placed.positions[:, ::-1] * step_um)
    return Calibration(setup.replace(axes=axes), remarks, f"{len(placed.used)} overlaps match.")
