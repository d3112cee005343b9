"""The ``[hardware]`` table of a setup. ``docs/hardware.md`` explains each key."""

import math
from typing import Annotated, Any, Literal, Self, TypeAlias

from pydantic import (
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    field_validator,
    model_validator,
)

from codedlight.core.errors import InputError
from codedlight.core.schema import Table, explain, within

Mode: TypeAlias = Literal["patterns", "wide-field", "confocal", "pairs", "registration"]
FrameSide: TypeAlias = Annotated[int, Field(ge=16, le=2048)]
Row: TypeAlias = tuple[float, float, float]
Span: TypeAlias = tuple[float, float]
GridSide: TypeAlias = Annotated[int, Field(ge=1, le=100)]


class Device(Table):
    """A device's table, whose driver may require some keys."""

    driver: str = "virtual"

    @model_validator(mode="after")
    def _has_what_its_driver_needs(self) -> Self:
        needs = {"micro-manager": "config", "illuminate": "port", "ni": "device"}.get(self.driver)
        if needs and getattr(self, needs) is None:
            raise ValueError(f'driver = "{self.driver}" needs {needs}. Add it.')
        return self


class ProjectorTable(Device):
    driver: Literal["virtual", "alp", "micro-manager"] = "virtual"
    mirrors_per_pixel: PositiveInt | None = None
    """Along each side of an image pixel. Without it, as many as fit."""
    corner: tuple[NonNegativeInt, NonNegativeInt] | None = None
    """The image's first mirror, (x, y). Without it, the image is centred."""
    version: str = "4.3"
    library_folder: str | None = None
    config: str | None = None
    settle_ms: float = Field(50.0, ge=0)
    """How long a Micro-Manager modulator takes to show a picture."""


class CounterTable(Device):
    driver: Literal["virtual", "ni"] = "virtual"
    device: str | None = None
    photons: str = "PFI0"
    sync: str = "PFI1"
    counters: tuple[str, str] = ("ctr0", "ctr1")
    """One counts photons. The other times the sync pulses, which shows when one is missed."""


class LedsTable(Device):
    driver: Literal["virtual", "illuminate"] = "virtual"
    port: str | None = None
    brightness: int = Field(64, ge=1, le=255)
    numbers: tuple[NonNegativeInt, ...] | None = None
    """The firmware's number for each of the setup's LEDs. Without it, positions are matched."""


class CameraTable(Device):
    driver: Literal["virtual", "micro-manager"] = "virtual"
    config: str | None = None
    exposure_ms: PositiveFloat | None = None
    """For every frame. Without it, each is metered."""
    shortest_ms: PositiveFloat = 0.1
    longest_ms: PositiveFloat | None = None
    dark_frames: NonNegativeInt = 4
    """How many are averaged for each exposure."""


class StageTable(Device):
    driver: Literal["virtual", "micro-manager"] = "virtual"
    config: str | None = None


class XyStageTable(StageTable):
    """What carries the slide."""

    settle_ms: float = Field(200.0, ge=0, le=60_000)
    """How long a Micro-Manager stage shakes after it says that it has arrived."""
    travel_um: tuple[Span, Span] | None = None
    """The least and most that its x, and then its y, may be told."""
    mirror_x: bool = False
    mirror_y: bool = False
    """Whether a frame moves to lower columns or rows of the slide as this coordinate rises."""
    swapped: bool = False
    """Whether its x moves the frame along the image's y, and its y along the image's x."""

    @model_validator(mode="after")
    def _travel_ascends(self) -> Self:
        if any(least >= most for least, most in self.travel_um or ()):
            raise ValueError("travel_um is [[least x, most x], [least y, most y]]. Give it so.")
        return self


class LaserTable(Device):
    driver: Literal["micro-manager"] = "micro-manager"
    config: str | None = None


class ConfocalTable(Table):
    """How the mirrors serve as pinholes for the camera."""

    pinholes: Literal["points", "lines"] = "lines"
    pitch_px: PositiveInt = 8
    """From one pinhole to the next, in image pixels."""
    size_px: PositiveInt = 1
    exposure: Literal["stack", "single"] = "stack"
    registration: tuple[Row, Row, Row] | None = None
    """From an earlier registration. Without it, one is run first."""


class VirtualTable(Table):
    """The virtual instrument and its specimen."""

    specimen: str | None = None
    photons: PositiveFloat = 3000.0
    """Single-pixel: what a pattern pair collects. FPM: a pixel's count in 1 ms of one LED."""
    frame_shape: tuple[FrameSide, FrameSide] = (128, 128)
    misalignment: float = Field(1.0, ge=0, le=10)
    speed_px: float = Field(0.25, ge=0, le=100)
    """How far the specimen moves from one time point to the next, in the image's pixels."""
    events: bool = True
    """Single-pixel: whether a living cell now and then flashes or divides."""
    memory: int = Field(2048, ge=2)
    real_time: bool = True
    seed: NonNegativeInt = 0


class Hardware(Table):
    """What to record, and with which devices."""

    mode: Mode = "patterns"
    time_points: PositiveInt | None = None
    seconds: float | None = Field(None, gt=0, allow_inf_nan=True)
    z_planes: PositiveInt = 1
    grid: tuple[GridSide, GridSide] | None = None
    """FPM: the columns and rows of fields. One field alone is no grid, and becomes None."""
    overlap: float = 0.15
    """The share of a frame that neighbouring fields have in common."""
    projector: ProjectorTable | None = None
    counter: CounterTable | None = None
    leds: LedsTable | None = None
    camera: CameraTable | None = None
    stage: StageTable | None = None
    xy_stage: XyStageTable | None = None
    laser: LaserTable | None = None
    confocal: ConfocalTable = ConfocalTable()
    virtual: VirtualTable = VirtualTable()

    @field_validator("grid")
    @classmethod
    def _several_fields(cls, grid: tuple[int, int] | None) -> tuple[int, int] | None:
        return None if grid == (1, 1) else grid

    @field_validator("overlap")
    @classmethod
    def _a_share(cls, overlap: float) -> float:
        within("overlap", overlap, 0, 0.9, "Give it as a share of the frame, such as 0.15.")
        return overlap

    @property
    def images(self) -> int:
        """How many make one time point."""
        return self.z_planes * math.prod(self.grid or ())

    @classmethod
    def of(cls, keys: dict[str, Any]) -> Self:
        """The validated table. Mistakes raise InputError."""
        try:
            return cls(**keys)
        except ValidationError as error:
            raise InputError(f"in [hardware], {explain(error)}") from None
