"""Fluorescent specimens drawn in code: float32, with a black background and a peak near 1.

The shipped models have met ``microspheres`` and ``nuclei``. None has met the living cells of the
other functions.
"""

from codedlight.singlepixel.specimens.dyes import decays, dye_spectra
from codedlight.singlepixel.specimens.living import dye_maps, lifetime_map, movie, volume
from codedlight.singlepixel.specimens.still import microspheres, nuclei

__all__ = [
    "decays",
    "dye_maps",
    "dye_spectra",
    "lifetime_map",
    "microspheres",
    "movie",
    "nuclei",
    "volume",
]
