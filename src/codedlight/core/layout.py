"""How a result's axes map onto OME's: positions, then time, depth and channels, then (y, x).

OME has no axis for arrival times. As is usual, they are stored within the time axis.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from codedlight.core.arrays import Array
from codedlight.core.schema import Axes

LATER_KEYS = ("emission_nm", "labels", "bin_ns", "period_ns", "depths_um", "is_rgb")
RGB_NAMES = ("red", "green", "blue")
HUES = {
    480: (0, 0, 255),
    495: (0, 255, 255),
    510: (0, 255, 0),
    550: (0, 255, 0),
    580: (255, 255, 0),
    610: (255, 0, 0),
}
"""For wavelengths in nm. The usual red, green and blue LEDs are pure, so they add up to white."""
WHITE = (255, 255, 255)


def hue_of(wavelength_nm: float) -> tuple[int, ...]:
    """The 8-bit red, green and blue that show this light."""
    bands = np.transpose(list(HUES.values()))
    return tuple(round(np.interp(wavelength_nm, list(HUES), band)) for band in bands)


@dataclass(frozen=True)
class Layout:
    """A result's shape (..., y, x), with a name from t, z, c, h and p for each leading axis.

    A complex image is stored as two channels for each colour: amplitude, then phase.
    """

    shape: tuple[int, ...]
    axes: tuple[str, ...] = ()
    is_complex: bool = False
    pixel_um: float | None = None
    interval_s: float | None = None
    z_step_um: float | None = None
    colours: tuple[str, ...] = ()
    """A name for each index of the c axis, such as "630 nm"."""
    emission_nm: tuple[float, ...] = ()
    """The wavelength of each channel of a spectrum."""
    labels: tuple[str, ...] = ()
    """A name for each channel that is no wavelength, such as a dye's."""
    bin_ns: float | None = None
    period_ns: float | None = None
    depths_um: tuple[float, ...] = ()
    """The position of each plane of z. With ``z_step_um`` they are evenly spaced."""
    is_rgb: bool = False
    """Whether the image is 8-bit, with red, green and blue along c, its last leading axis."""

    def __post_init__(self) -> None:
        if len(set(self.axes) & set("tzcph")) != len(self.shape) - 2 or len(self.shape) < 2:
            raise ValueError(f"{self.axes} does not name the leading axes of {self.shape}")

    @classmethod
    def of(cls, axes: Axes, shape: tuple[int, ...], pixel_um: float | None) -> "Layout":
        """That of real images (..., y, x), whose leading axes are a capture's."""
        names = tuple(axes.lengths(shape[:-2]))
        keys: dict[str, Any] = {"emission_nm": axes.wavelengths_nm or ()} if "c" in names else {}
        keys |= {"bin_ns": axes.bin_ns, "period_ns": axes.period_ns} if "h" in names else {}
        return cls(shape, names, False, pixel_um, axes.interval_s, axes.z_step_um, **keys)

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> "Layout":
        """The layout that a result stored."""
        keys: dict[str, Any] = {
            k: tuple(v) if isinstance(v, list) else v for k, v in record.items()
        }
        return cls(**keys)

    def record(self) -> dict[str, Any]:
        """Plain values for a result. Those that the first releases lack are left out if empty."""
        return {key: value for key, value in vars(self).items() if value or key not in LATER_KEYS}

    @property
    def series_shape(self) -> tuple[int, ...]:
        """The leading axes without the colours, which are those of the capture."""
        return self.shape[: -3 if self.colours else -2]

    @property
    def wavelengths_nm(self) -> tuple[float, ...]:
        """The wavelength of each of the ``colours``, or of each channel of a spectrum."""
        return self.emission_nm or tuple(float(name.removesuffix(" nm")) for name in self.colours)

    def length(self, axis: str) -> int:
        """The image's length along a leading axis, or 1 if it has none of that name."""
        return self.shape[self.axes.index(axis)] if axis in self.axes else 1

    @property
    def channel_names(self) -> list[str]:
        """The name of each stored channel."""
        if self.is_rgb:
            return list(RGB_NAMES)
        count = self.length("c")
        spectrum = [f"{nm:g} nm" for nm in self.emission_nm]
        colours = (
            self.colours
            or self.labels
            or spectrum
            or [f"channel {number}" for number in range(count)]
        )
        if not self.is_complex:
            return list(colours) if "c" in self.axes or self.labels else ["intensity"]
        parts = ("amplitude", "phase")
        return [f"{part} {name}" if count > 1 else part for name in colours for part in parts]

    @property
    def channel_colours(self) -> list[tuple[int, ...]]:
        """The 8-bit colour to show each stored channel in. A phase or a lone channel is white."""
        if self.is_rgb:
            return [(255, 0, 0), (0, 255, 0), (0, 0, 255)]
        if len(self.wavelengths_nm) < 2:
            return [WHITE] * len(self.channel_names)
        hues = map(hue_of, self.wavelengths_nm)
        return [part for hue in hues for part in (hue, WHITE)[: 1 + self.is_complex]]

    @property
    def dtype(self) -> np.dtype[Any]:
        """The image's."""
        return np.dtype(np.complex64) if self.is_complex else self.stored_dtype

    @property
    def stored_dtype(self) -> np.dtype[Any]:
        """That of the stored planes."""
        return np.dtype("u1" if self.is_rgb else "<f4")

    @property
    def stored_axes(self) -> str:
        """The stored leading axes: the image's own, with p first, h after t, an added c last."""
        added = "c" if self.is_complex and "c" not in self.axes else ""
        own = "p" + "".join(axis for axis in self.axes if axis not in "ph") + added
        outer = "t" if "t" in own else "p"
        return own.replace(outer, outer + "h") if "h" in self.axes else own

    @property
    def stored_shape(self) -> tuple[int, ...]:
        """The shape of the stored planes. It always begins with the positions."""
        lengths = {axis: self.length(axis) for axis in "ptzh"} | {"c": len(self.channel_names)}
        return (*(int(lengths[axis]) for axis in self.stored_axes), *map(int, self.shape[-2:]))

    @property
    def size_bytes(self) -> int:
        return self.stored_dtype.itemsize * math.prod(self.stored_shape)

    def plane_numbers(self) -> Array:
        """Where each image plane is stored: (..., parts), with two parts if complex."""
        numbers = np.arange(math.prod(self.stored_shape[:-2])).reshape(self.stored_shape[:-2])
        order = [self.stored_axes.index(axis) for axis in self.axes]
        rest = [axis for axis in range(numbers.ndim) if axis not in order]
        parts = [numbers]
        if self.is_complex:
            before = (slice(None),) * self.stored_axes.index("c")
            parts = [numbers[(*before, slice(part, None, 2))] for part in (0, 1)]
        return np.stack(
            [part.transpose(*order, *rest).reshape(self.shape[:-2]) for part in parts], -1
        )
