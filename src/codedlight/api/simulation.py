"""``simulate``: the capture that an instrument would record of some images."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from codedlight.api import microscope_of
from codedlight.api.files import as_capture, as_setup
from codedlight.core.arrays import Array
from codedlight.core.capture import SETUP_NAME, Capture
from codedlight.core.errors import InputError, blaming
from codedlight.core.limits import check_photons, check_seed
from codedlight.core.schema import Setup
from codedlight.io import PathLike


def simulate(
    setup: Setup | PathLike,
    images: Array | PathLike | Capture[Any],
    *,
    photons: float | None = None,
    seed: int = 0,
) -> Capture[Any]:
    """The capture that an instrument would record of some images.

    Parameters
    ----------
    setup : Setup or path-like
        The instrument, or what ``load_setup`` takes.
    images : array or path-like or Capture
        An array ``(..., y, x)``, a file or a folder. Given an FPM scan with one LED a frame, its
        frames are summed into the setup's patterns.
    photons : float, optional
        What a pattern pair collects, or for FPM what a camera pixel collects from one LED with no
        specimen. A spectrum's channels and arrival-time bins share a pair's photons. Without it
        there is no noise.
    seed : int
        Of the noise.

    Returns
    -------
    Capture
        With the images as its truth, in the units of a reconstruction.
    """
    setup, source, _ = as_setup(setup)
    microscope = setup.microscope
    with blaming(source):
        _ = setup.pattern_count  # Refuses a setup whose patterns are still to be designed.
    check_photons(photons)
    check_seed(seed)
    if not isinstance(images, Capture | str | os.PathLike):
        return microscope.simulate(setup, np.asarray(images), photons, seed)
    if not (isinstance(images, Capture) or _is_capture(Path(images))):
        with blaming(images):
            specimens = microscope.files.read_specimens(Path(images), setup)
            return microscope.simulate(setup, specimens, photons, seed)
    scan = as_capture(images)
    with blaming(scan.source):
        if photons is not None:
            raise InputError(
                "a capture can only be summed into an FPM design, with the light that it has. "
                "Give images, or leave out photons."
            )
        return microscope.recombine(setup, scan)


def _is_capture(path: Path) -> bool:
    return path.suffix in (".toml", ".hdf5") or (path / SETUP_NAME).is_file()


def demo_capture(kind: str) -> Capture[Any]:
    """A small simulated capture with its truth, for trying codedlight without an instrument."""
    return microscope_of(kind).demo()
