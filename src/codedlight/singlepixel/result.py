"""What a single-pixel result has beyond its pixels: lifetimes and dye maps."""

from functools import cached_property

import numpy as np

from codedlight.core.arrays import Array
from codedlight.core.limits import refuse_memory
from codedlight.io.result import Phasors, Result, Spectra


class SinglePixelResult(Result):
    """``Result`` describes each of these."""

    def lifetimes(self) -> Result:
        from codedlight.singlepixel.lifetimes.maps import lifetimes

        return lifetimes(self)

    @cached_property
    def lifetime_ns(self) -> Array | None:
        if self.layout.length("h") < 2:
            return None
        maps, remedy = self.lifetimes(), "Use lifetimes(), which is worked out as it is sliced."
        refuse_memory(maps.layout.size_bytes, f"lifetimes shaped {maps.layout.shape}", remedy)
        return np.asarray(maps.image)

    def phasors(self, index: tuple[int, ...] = ()) -> Phasors:
        from codedlight.singlepixel.lifetimes.maps import phasors

        return phasors(self, index)

    def unmix(self, spectra: Spectra | None = None, *, count: int | None = None) -> Result:
        from codedlight.singlepixel.unmixing import unmix

        return unmix(self, spectra, count)
