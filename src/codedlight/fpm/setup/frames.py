"""The [frames] table: how the camera's values were saved."""

from collections.abc import Sequence
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, PositiveFloat, model_validator

from codedlight.core.schema import InMemory, Table, listed, within
from codedlight.fpm.setup.lighting import WIDEST_RATIO

LARGEST_VALUE = {"intensity": 1e15, "amplitude": 1e8}
"""Of what the camera saved. Sums of squared intensities must fit in single precision."""

BANDS = ("red", "green", "blue")
BAND_EDGES_NM = (585, 495)
"""Where a colour camera's red gives way to green, and its green to blue."""


def band_of(wavelength_nm: float) -> int:
    """Which of red, green and blue sees this light best."""
    return sum(wavelength_nm < edge for edge in BAND_EDGES_NM)


def reddest_first(wavelengths_nm: Sequence[float]) -> list[int]:
    """Which of three wavelengths stands for red, green and blue. Equals keep their order."""
    return sorted(range(len(BANDS)), key=lambda channel: -wavelengths_nm[channel])


class Frames(Table):
    """How the camera's frames were saved. Levels are in the saved values' own units."""

    file: str | tuple[str, ...] | None = None
    variable: str | None = None
    use_names: bool = True
    """Whether LED positions, directions and exposures in the files' names count."""
    values: Literal["intensity", "amplitude"] = "intensity"
    dark: float | str | None = None
    dark_array: InMemory = None
    """From ``dark`` where that names a file. ``FpmSetup.reference`` lists the shapes."""
    flat: str | None = None
    flat_array: InMemory = None
    """From ``flat``, in the same shapes."""
    exposures_ms: Annotated[tuple[PositiveFloat, ...], BeforeValidator(listed)] = ()
    saturation: PositiveFloat | None = None
    bayer: Literal["RGGB", "BGGR", "GRBG", "GBRG"] | None = None
    bayer_colour: Literal["red", "green", "blue"] | None = None
    """With one wavelength, whose pixels to use. By default they are those that see it best."""

    @model_validator(mode="after")
    def _physically_possible(self) -> Self:
        largest, remedy = LARGEST_VALUE[self.values], "Give it in the saved values' own units."
        if isinstance(self.dark, float):
            within("dark", self.dark, -largest, largest, remedy)
        if self.saturation is not None:
            within("saturation", self.saturation, 0, largest, remedy)
        for key, image in (("dark", self.dark_array), ("flat", self.flat_array)):
            if image is not None and image.size and image.dtype.kind == "f":
                peak = max(float(image.max()), -float(image.min()))
                within(f"the largest value of {key}", peak, 0, largest, remedy)
        if self.exposures_ms:
            ratio = max(self.exposures_ms) / min(self.exposures_ms)
            remedy = "Give them all in milliseconds."
            within("the longest of exposures_ms over the shortest", ratio, 1, WIDEST_RATIO, remedy)
        return self

    def band(self, wavelength_nm: float) -> int:
        """Which of red, green and blue records a setup's only wavelength."""
        return BANDS.index(self.bayer_colour) if self.bayer_colour else band_of(wavelength_nm)

    @property
    def power(self) -> int:
        """Intensity is this power of a saved value."""
        return 2 if self.values == "amplitude" else 1
