"""The [leds] and [patterns] tables: where the LEDs are, and which light each frame."""

from itertools import chain
from typing import Literal, Self

import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from codedlight.core.schema import InMemory, Table, within

FLATTEST_TANGENT, FARTHEST_MM = 10, 5000
"""LEDs at a flatter angle or farther away were typed in another unit."""
MOST_LEDS = 100_000
"""In a layout. The largest arrays have a few thousand."""
ASSUMED_DISTANCE_MM = 80.0
"""For tables that give directions alone. Calibration measures how they change across the field."""
CLOSEST_LEDS_MM = 0.02
"""A display's pixels are no finer, while any array's pitch in metres is."""
WIDEST_RATIO = 1e6
"""Between two exposures, or between an LED's brightness and the usual 1."""
MOST_HALF_DISCS = 8
"""Every order of so many frames can still be tried."""
WIDEST_LED_MM = 50.0


class Leds(Table):
    """Where the LEDs are. ``fpm.physics.leds`` turns this into directions."""

    layout: Literal["grid", "rings", "file", "continuous"]
    """The last stands for no table: ``FpmSetup`` fills its half discs with virtual LEDs."""
    distance_mm: PositiveFloat | None = None
    shape: tuple[PositiveInt, PositiveInt] | None = None
    pitch_mm: PositiveFloat | None = None
    order: Literal["rows", "snake", "spiral"] = "rows"
    counts: tuple[PositiveInt, ...] | None = None
    radii_mm: tuple[float, ...] | None = None
    file: str | None = None
    positions_mm: InMemory = None
    """From ``file``: (leds, xy) or (leds, xyz)."""
    na: InMemory = None
    """From ``file``: (leds, xy) directions at the frame's centre."""
    size_mm: float | None = Field(None, ge=0, le=WIDEST_LED_MM)
    """An LED's emitting width. Calibration measures it if it is not stated."""
    dome: bool = False
    mirror_x: bool = False
    rotation_deg: float = 0.0
    offset_mm: tuple[float, float] = (0.0, 0.0)
    slide_mm: float = Field(0.0, ge=0)
    slide_index: float = Field(1.52, ge=1)
    wavefront_curvature: float | None = None
    use: tuple[int, ...] | None = None
    brightness: tuple[tuple[float, ...], ...] = ()
    """For each channel, the relative brightness of each LED in use."""
    corrections_na: tuple[tuple[tuple[float, float], ...], ...] = ()
    """For each channel, what to add to each used LED's (na_x, na_y)."""

    @model_validator(mode="after")
    def _layout_is_complete(self) -> Self:
        needed = {
            "grid": ("shape", "pitch_mm", "distance_mm"),
            "rings": ("counts", "radii_mm", "distance_mm"),
            "file": (),
            "continuous": (),
        }[self.layout]
        for key in needed:
            if getattr(self, key) is None:
                raise ValueError(f'layout = "{self.layout}" needs {key}. Add it.')
        if self.layout == "rings" and len(self.counts or ()) != len(self.radii_mm or ()):
            raise ValueError("counts and radii_mm differ in length. Give one of each a ring.")
        if self.layout == "file":
            self._check_table()
        if self.layout == "continuous" and self.na is None:
            raise ValueError('a continuous source needs [patterns] family = "half-discs". Add it.')
        if self.distance_mm is not None:
            within("distance_mm", self.distance_mm, 1, FARTHEST_MM, "Give it in millimetres.")
        nearest_mm = self.pitch_mm or max(self.radii_mm or (0,))
        if self.layout == "file" and self.positions_mm is not None:
            nearest_mm = min(filter(None, np.hypot(*self.positions_mm[:, :2].T)), default=0)
        if self.distance_mm is not None and nearest_mm > FLATTEST_TANGENT * self.distance_mm:
            raise ValueError(
                f"LEDs {nearest_mm:g} mm off the axis and {self.distance_mm:g} mm away light the "
                "specimen from the side. Give every length in millimetres."
            )
        self._check_lengths()
        if self.use is not None:
            if not self.use or not all(0 <= led < self.total for led in self.use):
                raise ValueError(f"use must list LED numbers from 0 to {self.total - 1}.")
            if len(set(self.use)) < len(self.use):
                raise ValueError("use lists an LED twice. List each once.")
        if any(len(row) != self.count or min(row) < 0 for row in self.brightness):
            raise ValueError(f"brightness needs lists of {self.count} values, none negative.")
        if any(len(row) != self.count for row in self.corrections_na):
            raise ValueError(f"corrections_na needs lists of {self.count} pairs.")
        for row in self.brightness:
            remedy = "Give each LED's brightness against the usual 1."
            within("the largest brightness", max(row), 1 / WIDEST_RATIO, WIDEST_RATIO, remedy)
        for correction in chain(*chain(*self.corrections_na)):
            within("one of corrections_na", correction, -1, 1, "Give changes of an angle's sine.")
        if self.wavefront_curvature is not None:
            remedy = "Give 1 for bare LEDs, or 0 for plane waves."
            within("wavefront_curvature", self.wavefront_curvature, -100, 100, remedy)
        return self

    def _check_lengths(self) -> None:
        """Refuse sizes that no array has, most often because they are not in millimetres."""
        remedy = "Give every length in millimetres."
        if not 1 <= self.total <= MOST_LEDS:
            raise ValueError(
                f"the number of LEDs, {self.total:,}, is none or over the limit of {MOST_LEDS:,}. "
                "Check the layout's size."
            )
        heights_mm = np.array([self.distance_mm or ASSUMED_DISTANCE_MM])
        name, spacing_mm = "pitch_mm", self.pitch_mm
        if self.layout == "rings":
            widest_mm = max(map(abs, self.radii_mm or ()))
            within("the largest of radii_mm", widest_mm, 0, FARTHEST_MM, remedy)
            name, spacing_mm = "the LEDs' spacing in mm", 2 * widest_mm / self.total**0.5
        elif self.layout == "file" and self.positions_mm is not None:
            table = self.positions_mm.astype(float)
            within("the largest LED position", abs(table).max(), 0, FARTHEST_MM, remedy)
            name = "the LEDs' spacing in mm"
            spacing_mm = float(np.ptp(table[:, :2], axis=0).max()) / self.total**0.5
            if table.shape[1] == 3:
                heights_mm = abs(table[:, 2])
                nearest_mm = np.linalg.norm(table, axis=1).min()
                within("the nearest LED's distance in mm", nearest_mm, 1, FARTHEST_MM, remedy)
                within("the largest z_mm", heights_mm.max(), 1, FARTHEST_MM, remedy)
        if spacing_mm and self.na is None and self.total > 1:
            within(name, spacing_mm, CLOSEST_LEDS_MM, FARTHEST_MM, remedy)
        height_mm = float(heights_mm.max())
        within("slide_mm", self.slide_mm, 0, height_mm, "Give the glass's thickness, such as 1.")
        within("slide_index", self.slide_index, 1, 4, "Give its refractive index, such as 1.52.")
        for offset in self.offset_mm:
            reach_mm = FLATTEST_TANGENT * height_mm
            within("offset_mm", offset, -reach_mm, reach_mm, remedy)

    def _check_table(self) -> None:
        if (self.positions_mm is None) == (self.na is None):
            raise ValueError('layout = "file" needs a table with x_mm, y_mm or with na_x, na_y.')
        if self.na is not None:
            if self.na.ndim != 2 or self.na.shape[1] != 2:
                raise ValueError(f"na is shaped {self.na.shape}. Give (leds, 2).")
            if ((self.na**2).sum(axis=1) >= 1).any():
                raise ValueError("an LED's na is 1 or more. Give the sines of the LEDs' angles.")
        elif self.positions_mm is not None:
            if self.positions_mm.ndim != 2 or self.positions_mm.shape[1] not in (2, 3):
                raise ValueError("positions_mm must be shaped (leds, 2) or (leds, 3).")
            if self.positions_mm.shape[1] == 2 and self.distance_mm is None:
                raise ValueError("the LED table has no z_mm column. Add it, or add distance_mm.")

    @property
    def virtual(self) -> bool:
        """Whether these only sample a continuous source."""
        return self.layout == "continuous"

    @property
    def total(self) -> int:
        """How many LEDs the layout has."""
        if self.layout == "grid" and self.shape:
            return self.shape[0] * self.shape[1]
        if self.layout == "rings" and self.counts:
            return sum(self.counts)
        table = self.na if self.na is not None else self.positions_mm
        return 0 if table is None else len(table)

    @property
    def numbers(self) -> list[int]:
        """The LEDs in use, by their place in the layout."""
        return list(self.use or range(self.total))

    @property
    def count(self) -> int:
        """How many LEDs are in use."""
        return self.total if self.use is None else len(self.use)


class Patterns(Table):
    """Which LEDs light each frame: by a table, or as the halves of a disc or ring."""

    file: str | None = None
    array: InMemory = None
    """From ``file``: (frames, leds) relative brightness."""
    per_frame: PositiveInt | None = None
    """How many rows make one image, if the table holds several sets that are shown in turn."""
    family: Literal["half-discs"] | None = None
    angles_deg: tuple[float, ...] | None = None
    """For each frame, the direction of its half's middle, from +x towards +y."""
    inner_na: float = Field(0.0, ge=0)
    outer_na: float | None = Field(None, gt=0, le=1.7)
    """The objective's, unless it is stated."""

    @property
    def count(self) -> int:
        """How many frames make one image."""
        if self.array is None:
            return len(self.angles_deg or ())
        return self.per_frame or len(self.array)

    def select(self, frames: list[int]) -> Self:
        """The patterns of these frames of each set, in this order."""
        if self.array is not None:
            rows = self.array.reshape(-1, self.count, self.array.shape[1])[:, frames]
            per_frame = len(frames) if len(rows) > 1 else None
            return self.replace(array=np.concatenate(rows), per_frame=per_frame)
        return self.replace(angles_deg=np.take(self.angles_deg or (), frames).tolist())

    def ring_na(self, aperture: float) -> tuple[float, float]:
        """The inner and outer radii of a family's source, under an objective of this aperture."""
        return self.inner_na, self.outer_na or aperture

    def _check_family(self) -> None:
        if self.array is not None or self.file is not None:
            raise ValueError("has both a family and a table. Leave one of the two out.")
        if self.per_frame is not None:
            raise ValueError("per_frame cuts a table of patterns into sets. Leave it out here.")
        if not 1 <= self.count <= MOST_HALF_DISCS:
            raise ValueError(
                f"half-discs need angles_deg, with a direction for each of up to {MOST_HALF_DISCS} "
                "frames. Give them in the frames' order, such as [90, 270, 0, 180]."
            )
        if self.outer_na is not None and self.inner_na >= self.outer_na:
            raise ValueError("inner_na is not below outer_na. Give the ring's two radii.")

    @model_validator(mode="after")
    def _lights_every_frame(self) -> Self:
        if self.family is not None:
            self._check_family()
            return self
        if self.angles_deg is not None or self.inner_na or self.outer_na:
            raise ValueError('angles_deg and radii need family = "half-discs". Add it.')
        if self.array is None or self.array.ndim != 2 or not self.array.size:
            raise ValueError("needs a table with a row a frame and a column an LED.")
        if len(self.array) % self.count:
            raise ValueError(
                f"per_frame = {self.per_frame} does not divide the {len(self.array)} patterns into "
                "whole sets. Correct it, or the table."
            )
        if (self.array < 0).any():
            raise ValueError("an LED's brightness is negative. Give 0 for off.")
        if not self.array.any(axis=1).all():
            raise ValueError("a row lights no LED. Give unlit frames as [frames] dark instead.")
        for brightest in np.sort(self.array.max(axis=1).astype(float))[[0, -1]]:
            remedy = "Give each LED's brightness against the usual 1."
            within("a row's largest value", brightest, 1 / WIDEST_RATIO, WIDEST_RATIO, remedy)
        return self
