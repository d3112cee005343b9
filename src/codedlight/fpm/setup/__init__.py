"""The description of an LED-array microscope. ``docs/setup-fpm.md`` explains each key."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
from pydantic import (
    SerializationInfo,
    SerializerFunctionWrapHandler,
    ValidationError,
    field_validator,
    model_serializer,
    model_validator,
)

from codedlight.core import cycle
from codedlight.core.arrays import Array
from codedlight.core.errors import InputError
from codedlight.core.schema import Setup, Table
from codedlight.fpm.setup.frames import Frames
from codedlight.fpm.setup.half_discs import virtual_leds
from codedlight.fpm.setup.lighting import Leds, Patterns
from codedlight.fpm.setup.optics import Optics

if TYPE_CHECKING:
    from codedlight.fpm.microscope import Fpm

__all__ = ["FpmSetup", "Frames", "Leds", "Optics", "Patterns"]


class FpmSetup(Setup):
    """A Fourier ptychographic microscope.

    It is frozen, and ``replace`` makes a changed copy. Each table of the ``setup.toml`` is a
    keyword, given as a dict of its keys.

    Attributes
    ----------
    optics : dict
        The wavelength, the objective and the camera's pixels. With several wavelengths and no
        Bayer filter, the data's last leading axis is the colour.
    leds : dict
        Where the LEDs are. Half discs need none, and are then continuous.
    patterns : dict, optional
        For multiplexed frames, ``{"array": weights}``, shaped ``(frames, leds)``. With
        ``"per_frame": 5`` its rows are sets of five, which the time points take in turn. For phase
        contrast, ``{"family": "half-discs", "angles_deg": [90, 270, 0, 180]}``.
    frames : dict, optional
        How the camera's values were saved.
    axes : dict, optional
        The names and spacings of the data's leading axes.
    hardware : dict, optional
        The devices, for ``acquire``.
    """

    kind: Literal["fpm"] = "fpm"
    optics: Optics
    leds: Leds
    patterns: Patterns | None = None
    frames: Frames = Frames()

    @model_validator(mode="before")
    @classmethod
    def _fill_half_discs(cls, keys: Any) -> Any:
        """Without real LEDs, half discs get virtual ones, which follow any change of the ring."""
        if not isinstance(keys, dict):
            return keys

        def stated(table: str, key: str) -> Any:
            values = keys.get(table)
            return values.get(key) if isinstance(values, dict) else getattr(values, key, None)

        has_leds = keys.get("leds") is not None and stated("leds", "layout") != "continuous"
        if has_leds or not (stated("patterns", "family") or stated("patterns", "angles_deg")):
            return keys
        na = np.zeros((1, 2))
        with suppress(ValidationError):  # The tables' own validation then names the mistake.
            aperture = Optics.model_validate(keys.get("optics")).numerical_aperture
            inner_na, outer_na = Patterns.model_validate(keys["patterns"]).ring_na(aperture)
            if inner_na < outer_na:
                na = virtual_leds(inner_na, outer_na, aperture)[0]
        return keys | {"leds": Leds(layout="continuous", na=na, size_mm=0, wavefront_curvature=0)}

    @model_serializer(mode="wrap")
    def _keys(self, dump: SerializerFunctionWrapHandler, info: SerializationInfo) -> Any:
        """Virtual LEDs are a default, so they are not written into a ``setup.toml``."""
        keys = dump(self)
        if info.exclude_defaults and self.leds.virtual:
            keys.pop("leds", None)
        return keys

    @field_validator("axes", mode="before")
    @classmethod
    def _a_camera_sorts_no_photons(cls, axes: Any) -> Any:
        keys = axes if isinstance(axes, dict) else getattr(axes, "__dict__", {})
        if keys.get("wavelengths_nm") is not None:
            raise ValueError(
                "wavelengths_nm is for a single-pixel spectrum. Give FPM's colours as [optics] "
                "wavelength_nm."
            )
        names = keys.get("names")
        has_bins = isinstance(names, list | tuple) and "h" in names
        if has_bins or keys.get("bin_ns") or keys.get("period_ns"):
            raise ValueError("FPM has no arrival times. Remove h, bin_ns and period_ns.")
        return axes

    @model_validator(mode="after")
    def _tables_agree(self) -> Self:
        if self.patterns is not None and self.patterns.inner_na >= self.optics.numerical_aperture:
            raise ValueError(
                f"[patterns] inner_na = {self.patterns.inner_na:g} leaves no light within the "
                "objective's aperture. Give it as a numerical aperture, below the objective's."
            )
        if self.patterns is not None and self.patterns.array is not None:
            columns = self.patterns.array.shape[1]
            if columns not in (self.leds.count, self.leds.total):
                raise ValueError(
                    f"[patterns] has {columns} columns, but [leds] describes {self.leds.count} "
                    "LEDs. Give a column for each LED."
                )
        if self.frames.bayer and self.channels not in (1, 3):
            raise ValueError("[frames] bayer needs one wavelength_nm, or one for each filter.")
        if self.frames.bayer_colour and self.channels > 1:
            raise ValueError("[frames] bayer_colour is for one wavelength_nm. Leave it out.")
        for key in ("brightness", "corrections_na"):
            if len(getattr(self.leds, key)) not in (0, 1, self.channels):
                raise ValueError(f"[leds] {key} needs one list, or one for each wavelength.")
        for key in ("dark", "flat"):
            image = getattr(self.frames, f"{key}_array")
            if image is not None and not (image.ndim in (2, 3, 4) and image.size):
                raise ValueError(
                    f"[frames] {key} is shaped {image.shape}. Give an image, a stack of images, "
                    "or one of those for each wavelength."
                )
        return self

    @property
    def microscope(self) -> "Fpm":
        from codedlight.fpm.microscope import Fpm

        return Fpm()

    @property
    def summary(self) -> str:
        lit = f"{self.frame_count} patterns of " * (self.patterns is not None)
        lit = f"{self.cycle} sets of " * (self.cycle > 1) + f"{lit}{self.leds.count} LEDs"
        if self.patterns is not None and self.leds.virtual:
            lit = f"{self.frame_count} half {'rings' if self.patterns.inner_na else 'discs'}"
        colours = ", ".join(f"{nm:g}" for nm in self.optics.wavelength_nm)
        lens = f"{self.optics.magnification:g}×, NA {self.optics.numerical_aperture:g}"
        return f"{lit} at {colours} nm, {lens}"

    @property
    def pattern_count(self) -> int:
        return self.frame_count

    @property
    def cycle(self) -> int:
        array = None if self.patterns is None else self.patterns.array
        return 1 if array is None else len(array) // self.frame_count

    @property
    def sets(self) -> tuple[Self, ...]:
        """Each ``of_set`` of the cycle."""
        return tuple(map(self.of_set, range(self.cycle)))

    def of_set(self, number: int) -> Self:
        if self.patterns is None or self.patterns.array is None or self.cycle == 1:
            return self
        first = number % self.cycle * self.frame_count
        rows, times = slice(first, first + self.frame_count), self.frames.exposures_ms
        return self.replace(
            patterns=self.patterns.replace(array=self.patterns.array[rows], per_frame=None),
            frames=self.frames.replace(
                exposures_ms=times[rows] if len(times) == len(self.patterns.array) else times
            ),
        )

    @property
    def whole_cycle(self) -> Self:
        """The same instrument showing all its sets for each image."""
        if self.patterns is None or self.cycle == 1:
            return self
        times, dark = self.frames.exposures_ms, self.frames.dark_array
        if dark is not None and dark.ndim > 2 and dark.shape[-3] == self.frame_count:
            dark = np.concatenate([dark] * self.cycle, axis=-3)
        elif dark is not None and dark.ndim > 2 and dark.shape[-3] > self.frame_count:
            dark = self.averaged_dark
        times *= self.cycle if len(times) == self.frame_count else 1
        table = self.frames.replace(exposures_ms=times, dark_array=dark)
        return self.replace(patterns=self.patterns.replace(per_frame=None), frames=table)

    def starting_with(self, number: int) -> Self:
        """The same cycle, begun with another of its sets."""
        if self.patterns is None or self.patterns.array is None or not number:
            return self
        rows, times = number * self.frame_count, self.frames.exposures_ms
        if len(times) == len(self.patterns.array):
            times = times[rows:] + times[:rows]
        return self.replace(
            patterns=self.patterns.replace(array=np.roll(self.patterns.array, -rows, axis=0)),
            frames=self.frames.replace(exposures_ms=times),
        )

    def set_numbers(self, leading: tuple[int, ...]) -> Array:
        """The set that lights each image of a series of this shape."""
        if self.cycle == 1:  # Then the axes need no names.
            return np.zeros(leading, int)
        return cycle.set_numbers(self.axes.named(len(leading)), leading, self.cycle)

    @property
    def colour_scans(self) -> int:
        """How many stacks of frames make one image. A Bayer filter takes every colour in one."""
        return 1 if self.frames.bayer else self.channels

    def require_leds(self, purpose: str) -> None:
        """Refuse a continuous source where real LEDs are needed."""
        if self.leds.virtual:
            raise InputError(
                f"{purpose} needs real LEDs, and these half discs are continuous. Describe the "
                "array in [leds]."
            )

    def reference(self, key: Literal["dark", "flat"], channel: int) -> Array | None:
        """One colour's dark or flat images, (count, y, x).

        They may be given as (y, x), (count, y, x), (channels, y, x) or (channels, count, y, x).
        """
        image = self.frames.dark_array if key == "dark" else self.frames.flat_array
        if image is None:
            return None
        if image.ndim == 4:
            return np.asarray(image[channel % len(image)])
        if self._one_for_each_colour(key, image):
            return image[channel : channel + 1]
        return image.reshape(-1, *image.shape[-2:])

    @property
    def averaged_dark(self) -> Array | None:
        """The dark images as one for all frames: (y, x), or (channels, 1, y, x) if those differ."""
        dark, power = self.frames.dark_array, float(self.frames.power)
        if dark is None or dark.ndim == 2:
            return dark
        stacks = [self.reference("dark", channel) for channel in range(self.colour_scans)]
        # Intensities are averaged, as in ``physics.camera``.
        means = [(each**power).mean(axis=0) ** (1 / power) for each in stacks if each is not None]
        return np.array(means[0] if np.ptp(means, axis=0).max() == 0 else np.stack(means)[:, None])

    def with_references(self, change: Callable[[Array], Array]) -> Self:
        """The setup with ``change`` made to its dark and flat arrays."""
        arrays = {key: getattr(self.frames, key) for key in ("dark_array", "flat_array")}
        changed = {key: change(image) for key, image in arrays.items() if image is not None}
        return self.replace(frames=self.frames.replace(**changed))

    def _one_for_each_colour(self, key: str, image: Array) -> bool:
        """With as many frames as colours, a stack of that many darks has one for each frame."""
        for_frames = key == "dark" and len(image) == self.frame_count
        return image.ndim == 3 and len(image) == self.colour_scans > 1 and not for_frames

    @property
    def channels(self) -> int:
        """How many colours are imaged."""
        return len(self.optics.wavelength_nm)

    def channel(self, index: int) -> Self:
        """The same microscope in one colour. Frames are corrected with the whole setup."""

        def own(table: Table, *keys: str) -> Table:
            lists = {key: getattr(table, key) for key in keys}
            return table.replace(**{k: v[index : index + 1] or v for k, v in lists.items()})

        return self.replace(
            optics=own(self.optics, "wavelength_nm", "defocus_um", "aberrations_rad"),
            leds=own(self.leds, "brightness", "corrections_na"),
            frames=self.frames.replace(bayer=None),
        )

    @property
    def frame_count(self) -> int:
        """How many frames make one image."""
        return self.leds.count if self.patterns is None else self.patterns.count

    def stored_frames(self, stored: int) -> list[int]:
        """Which of ``stored`` frames are in use. A file may hold the whole scan despite ``use``."""
        if self.patterns is None and self.leds.use and stored != self.frame_count:
            return list(self.leds.use)
        return list(range(self.frame_count))

    def first(self, count: int | None) -> Self:
        """The setup of a capture that holds only the first ``count`` frames, or all in use."""
        if count is not None and not 1 <= count <= self.frame_count:
            raise InputError(f"count = {count}, but there are {self.frame_count} frames. Lower it.")
        return self.select(range(count or self.frame_count))

    def select(self, frames: Sequence[int]) -> Self:
        """The setup of a capture that holds only the given frames, of those in use in each set."""
        table, leds, kept = self.frames, self.leds, list(frames)
        if self.patterns is not None and self.cycle > 1:
            tables = [own.select(kept).frames for own in self.sets]
            times = [each.exposures_ms for each in tables]
            table = tables[0].replace(
                exposures_ms=sum(times, ()) if len({*times}) > 1 else times[0]
            )
            return self.replace(patterns=self.patterns.select(kept), frames=table)

        def picked(values: Any) -> Any:
            if len(values) == 1 or len(values) not in (self.frame_count, leds.total):
                return values
            return np.asarray(values)[self.stored_frames(len(values))][kept]

        dark = table.dark_array
        if dark is not None and self._one_for_each_colour("dark", dark):
            dark = dark[:, None] if len(dark) == len(kept) else dark
        elif dark is not None and dark.ndim > 2:
            dark = picked(dark) if dark.ndim == 3 else np.stack([picked(own) for own in dark])
        table = table.replace(
            exposures_ms=np.asarray(picked(table.exposures_ms)).tolist(), dark_array=dark
        )
        if self.patterns is not None:
            return self.replace(patterns=self.patterns.select(kept), frames=table)
        if kept != list(range(leds.count)):
            leds = leds.replace(
                use=np.take(leds.numbers, kept).tolist(),
                brightness=[[row[frame] for frame in kept] for row in leds.brightness],
                corrections_na=[[row[frame] for frame in kept] for row in leds.corrections_na],
            )
        return self.replace(leds=leds, frames=table)

    def check_references(self, frame_shape: tuple[int, int]) -> None:
        """Refuse dark and flat images that have not the size or the colours of the frames."""
        for key, image in (("dark", self.frames.dark_array), ("flat", self.frames.flat_array)):
            if image is not None and image.ndim == 4 and len(image) not in (1, self.colour_scans):
                raise InputError(
                    f"[frames] {key} is shaped {image.shape}, but the frames have "
                    f"{self.colour_scans} colours. Give one for each wavelength, or one for all."
                )
            if image is not None and image.shape[-2:] != frame_shape:
                raise InputError(
                    f"[frames] {key} is shaped {image.shape}, but the frames are {frame_shape[0]} "
                    f"× {frame_shape[1]}. Record it with the same camera region."
                )

    def leading_shape(self, data_shape: tuple[int, ...]) -> tuple[int, ...]:
        """The axes before (frames, y, x), or before (channels, frames, y, x) for colour."""
        if len(data_shape) < 3:
            raise InputError(f"the frames are shaped {data_shape}. Give a stack (frames, y, x).")
        *leading, frames, height, width = data_shape
        whole_scan = self.patterns is None and frames == self.leds.total
        if frames != self.frame_count and not whole_scan:
            table = "[leds]" if self.patterns is None else "[patterns]"
            hint = ""
            if self.cycle > 1 and not leading and frames % self.frame_count == 0:
                hint = " A series of these sets needs its time axis named in [axes]."
            elif self.patterns and leading and frames and self.frame_count % frames == 0:
                hint = f" If the time points took sets in turn, give per_frame = {frames} there."
            raise InputError(
                f"there are {frames} frames of {height} × {width} pixels, but {table} describes "
                f"{self.frame_count}. Look for missing or extra frames, or correct {table}.{hint}"
            )
        if len(self.frames.exposures_ms) not in (0, 1, frames, frames * self.cycle):
            raise InputError(
                f"there are {frames} frames, but {len(self.frames.exposures_ms)} values in "
                "[frames] exposures_ms. Give one for each frame."
            )
        self.check_references((height, width))
        if self.colour_scans > 1:
            if not leading or leading[-1] != self.channels:
                raise InputError(
                    f"there are {self.channels} wavelengths, but the frames are shaped "
                    f"{data_shape}. List a file for each colour, or set [frames] bayer."
                )
            leading.pop()
        return tuple(leading)
