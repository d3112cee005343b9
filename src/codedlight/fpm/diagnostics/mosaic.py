"""Whether the frames are a colour camera's raw mosaic, and the setup says so."""

import numpy as np

from codedlight.core.arrays import Sliceable
from codedlight.core.remarks import Remarks
from codedlight.fpm.physics.mosaic import LAYOUTS, Mosaic, cell_means, find_mosaic, sampled_frames
from codedlight.fpm.setup import FpmSetup
from codedlight.fpm.setup.frames import BANDS

DIM_FILTER = 1 / 3
"""A wavelength's own filter passes more than this share of what the best one does."""
FLAT_FLOOR = 1e-3
"""A flat's pixels that are dimmer than this share of its brightest saw no light."""


def mosaic_remarks(setup: FpmSetup, data: Sliceable) -> Remarks:
    """A doubt if the first image shows a Bayer filter that is not the one in ``[frames]``."""
    for scan in range(setup.colour_scans):
        if (mosaic := _mosaic(setup, data, scan)) and (doubt := _doubt(setup, mosaic, scan)):
            return Remarks(details={"mosaic_gains": list(mosaic.gains)}, doubts=(doubt,))
    return Remarks()


def _mosaic(setup: FpmSetup, data: Sliceable, scan: int) -> Mosaic | None:
    """What is left of a mosaic after the stated dark and flat, which may divide it out."""
    first = (0,) * len(setup.leading_shape(tuple(data.shape))) + (scan,) * (setup.colour_scans > 1)
    table, frames = setup.frames, sampled_frames(data.shape[-3])
    means = cell_means(data, [(*first, frame) for frame in frames], table.power)
    references = {}
    for key in ("dark", "flat"):
        if (images := setup.reference(key, scan)) is not None:
            some = [(at,) for at in sampled_frames(len(images))]
            references[key] = cell_means(images, some, table.power).mean(axis=0)
    dark = references.get("dark", table.dark**table.power if isinstance(table.dark, float) else 0)
    means = means - dark
    if "flat" in references and not table.bayer:
        flat = references["flat"] - dark
        if not flat.min() > FLAT_FLOOR * flat.max():
            return None  # Such pixels are ignored as dead.
        means = means * flat.mean() / flat
    return find_mosaic(means)


def _doubt(setup: FpmSetup, mosaic: Mosaic, scan: int) -> str | None:
    table, seen = setup.frames, f"the gains in every 2 × 2 pixels are {mosaic}"
    band = table.band(setup.optics.wavelength_nm[scan])
    write = _what_to_write(setup, mosaic, BANDS[band])
    if table.bayer is None:
        return f"The frames are a raw Bayer mosaic, which the setup does not say: {seen}. {write}"
    if not mosaic.could_be_greens(int(table.bayer in LAYOUTS[1])):
        return f"The frames' Bayer mosaic is not {table.bayer}: {seen}. {write}"
    gain = np.array(mosaic.gains)[[letter == "RGB"[band] for letter in table.bayer]].max()
    if setup.channels == 1 and table.bayer_colour is None and gain < DIM_FILTER:
        return (
            f"The {BANDS[band]} pixels of a Bayer mosaic {table.bayer} are not those that see the "
            f"light: {seen}. Check bayer and wavelength_nm, or choose with [frames] bayer_colour."
        )
    return None


def _what_to_write(setup: FpmSetup, mosaic: Mosaic, colour: str) -> str:
    in_white_light = setup.colour_scans < setup.channels
    if colour != "green" and not in_white_light:
        layout = mosaic.layout("red" if colour == "red" else "blue")
        return f'Write bayer = "{layout}" under [frames].'
    one, other = LAYOUTS[mosaic.greens]
    which = "as the camera's manual says" if in_white_light else "which have the same greens"
    return f'Write bayer = "{one}" or "{other}" under [frames], {which}.'
