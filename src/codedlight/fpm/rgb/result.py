"""An FPM result in RGB, which has kept the light and lost the phase."""

from dataclasses import replace

import numpy as np

from codedlight.core.arrays import Array
from codedlight.core.errors import InputError
from codedlight.fpm.result import FpmResult
from codedlight.fpm.setup import FpmSetup
from codedlight.io.result import Result


class RgbResult(FpmResult):
    """``Result`` describes each of these."""

    @property
    def amplitude(self) -> Array:
        return np.asarray(np.sqrt(np.asarray(self.image) / np.float32(255)))

    @property
    def phase(self) -> Array:
        raise InputError("an RGB image has no phase. Reconstruct again without rgb.")

    @property
    def depth_of_field_um(self) -> None:
        return None

    def refocus(self, distance_um: float) -> Result:
        raise InputError(
            "refocusing needs the phase, which an RGB image has lost. Reconstruct again with both "
            "rgb and refocus."
        )

    def unwrap(self) -> Result:
        raise InputError("an RGB image has no phase to unwrap. Reconstruct again without rgb.")


def named_as_solved(result: Result, setup: FpmSetup) -> Result:
    """For the report, whose figures for each colour are in the setup's order, and not in RGB's."""
    if not result.layout.is_rgb:
        return result
    colours = tuple(f"{nm:g} nm" for nm in setup.optics.wavelength_nm)
    return replace(result, layout=replace(result.layout, colours=colours))
