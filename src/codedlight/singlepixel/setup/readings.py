"""The ``[readings]`` table: how the detector's readings were taken and saved."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PositiveFloat, PositiveInt, model_validator

from codedlight.core.arrays import ValuesT
from codedlight.core.saturation import FULL_SCALES
from codedlight.core.schema import InMemory, Table, listed, within

Mode = Literal["pairs", "differences", "single"]

READING_RANGE = (1e-18, 1e18)
"""Sizes whose squares single precision can hold."""

MarkerLines = Annotated[tuple[Literal[1, 2, 3, 4], ...], BeforeValidator(listed)]
Inputs = Annotated[tuple[Annotated[int, Field(ge=0, lt=4096)], ...], BeforeValidator(listed)]


class Readings(Table):
    """How the detector's readings were taken and saved."""

    file: str | None = None
    variable: str | None = None
    mode: Mode
    unit: Literal["photons"] | None = None
    noise: float | None = Field(None, ge=0)
    """The standard deviation of a stored reading, where it is known and not shot noise."""
    pattern_us: PositiveFloat | None = None
    """How long one reading lasts. A pair takes twice this."""
    dark_counts_per_s: float = Field(0.0, ge=0)
    dead_time_ns: float = Field(0.0, ge=0)
    saturation: PositiveFloat | None = None
    """Readings of this size were clipped: the truth is at least as large."""
    offset: float = 0.0
    """What a stored reading is with no light, beyond any dark counts."""
    inverted: bool = False
    """Whether the reading falls as the light rises."""
    swapped: bool = False
    """Whether each complement came before its pattern."""
    complement_gain: float = 1.0
    """The light that a complement gives, over what the same picture would give as a pattern."""
    trace_period: float | None = Field(None, ge=1)
    """Of a raw trace whose steps cannot be found: the samples from one picture to the next."""
    trace_start: float | None = Field(None, ge=0)
    """Of such a trace: the sample, counted from 0, at which the first picture begins."""
    picture_marker: MarkerLines | None = None
    """Of time tags: the marker lines that begin pictures."""
    frame_marker: Literal[0, 1, 2, 3, 4] | None = None
    """The marker line that parts frames, or 0 for none."""
    pictures_per_marker: PositiveInt | None = None
    skip_markers: int | None = Field(None, ge=0)
    """How many picture markers come before the first whole frame."""
    missed_markers: bool | None = None
    """Whether a gap of a few whole pictures lacks markers, or else is a pause."""
    detectors: Inputs | None = None
    """Of a photon counter's file: the inputs to read, counted from 0."""
    response: str | None = None
    """A file of the measured instrument response. In Python, the counts themselves."""
    response_array: InMemory = None
    """A count for each arrival-time bin, or a row of them for each channel."""

    @model_validator(mode="before")
    @classmethod
    def _response_in_place(cls, keys: Any) -> Any:
        if isinstance(keys, dict) and not isinstance(keys.get("response"), str | None):
            return keys | {"response": None, "response_array": keys["response"]}
        return keys

    @model_validator(mode="after")
    def _physically_possible(self) -> Self:
        for key in ("noise", "saturation"):
            if value := getattr(self, key):
                within(key, value, *READING_RANGE, "Give it in the readings' own units.")
        if self.pattern_us is not None:
            within("pattern_us", self.pattern_us, 1e-4, 1e11, "Give it in microseconds.")
        remedy = "Give the detector's count rate with no light, such as 50."
        within("dark_counts_per_s", self.dark_counts_per_s, 0, 1e10, remedy)
        for key in ("dark_counts_per_s", "dead_time_ns"):
            if getattr(self, key) and self.pattern_us is None:
                raise ValueError(f"{key} needs pattern_us, the length of one reading. Add it.")
            if getattr(self, key) and self.unit is None:
                raise ValueError(f'{key} applies to photon counts. Add unit = "photons".')
        within("offset", self.offset, -READING_RANGE[1], READING_RANGE[1], "Give a dark reading.")
        remedy = "Give a ratio, such as 0.95 for complements that are 5% dimmer."
        within("complement_gain", self.complement_gain, 0.1, 10, remedy)
        if self.mode != "pairs" and (self.swapped or self.complement_gain != 1):
            raise ValueError(
                'swapped and complement_gain belong to mode = "pairs". For differences, give '
                "inverted and offset."
            )
        if self.detectors is not None and not 0 < len(self.detectors) == len(set(self.detectors)):
            raise ValueError("detectors is empty or names one twice. List each once.")
        if self.noise is not None and self.unit:
            raise ValueError("photon counts tell their own noise. Remove noise or unit.")
        counts = self.response_array
        if counts is not None and (counts.ndim not in (1, 2) or not (counts.sum(-1) > 0).all()):
            raise ValueError(
                f"the response is shaped {counts.shape}, or holds no light. Give a count for each "
                "arrival-time bin, or a row of them for each channel."
            )
        if self.dead_fraction >= 1:
            raise ValueError(
                f"dead_time_ns = {self.dead_time_ns:g} is longer than a whole reading. "
                "Give it in nanoseconds and pattern_us in microseconds."
            )
        return self

    @property
    def is_trace(self) -> bool:
        """Whether the setup says that the file is a raw trace. It may be one without that."""
        return self.trace_period is not None or self.trace_start is not None

    def counts(self, readings: ValuesT) -> ValuesT:
        """Stored readings without their ``offset``, and rising with the light."""
        counts = readings - self.offset if self.offset else readings
        return -counts if self.inverted else counts

    def stored(self, counts: ValuesT) -> ValuesT:
        """The inverse of ``counts``."""
        return (-counts if self.inverted else counts) + self.offset

    @property
    def dark_counts(self) -> float:
        """The mean count of one reading with no light."""
        return self.dark_counts_per_s * (self.pattern_us or 0.0) * 1e-6

    @property
    def dead_fraction(self) -> float:
        """The part of one reading for which each count blinds the detector."""
        return self.dead_time_ns * 1e-3 / self.pattern_us if self.pattern_us else 0.0

    @property
    def full_scales(self) -> tuple[int, ...]:
        """Without ``saturation``, a largest reading of one of these sizes counts as clipped."""
        # A photon counter that happens to read 255 has not clipped, but its 16 bits may.
        return (65535,) if self.unit else FULL_SCALES

    @property
    def per_pattern(self) -> int:
        """How many readings are stored for each pattern."""
        return 2 if self.mode == "pairs" else 1

    @property
    def exposures_per_pattern(self) -> int:
        """How many pictures the mirrors show for each pattern."""
        return 1 if self.mode == "single" else 2
