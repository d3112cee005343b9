"""What acquisition needs from each kind of device. Any object with these methods will do."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Literal, Protocol, TypeAlias, TypeVar, runtime_checkable

from codedlight.core.arrays import Array
from codedlight.core.errors import InputError

Colour: TypeAlias = Literal["red", "green", "blue", "white"]
T = TypeVar("T")

TRIES = 3
"""A reading or frame that is missed so many times running means a device is lost."""


class DeviceError(InputError):
    """A device refused, or stopped answering."""


class Missed(DeviceError):
    """A frame or a trigger did not arrive, and asking again may work."""


@contextmanager
def talking_to(device: str, remedy: str, kind: type[DeviceError] = DeviceError) -> Iterator[None]:
    """Turn whatever a maker's library raises into one message that names the device."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        cause = " ".join(str(error).split())[:300].rstrip(".") or type(error).__name__
        raise kind(f"{device} failed: {cause}. {remedy}") from error


class Projector(Protocol):
    """A mirror array or other modulator. Pictures are bool, of its ``shape`` (y, x)."""

    shape: tuple[int, int]

    def show(self, picture: Array) -> None:
        """Hold one picture, and return once it is up."""

    def off(self) -> None:
        """Stop, and send no light to the specimen."""


@runtime_checkable
class TimedProjector(Projector, Protocol):
    """A projector that plays stored pictures on its own clock, with a sync pulse as each begins."""

    capacity: int
    """How many pictures its memory holds."""

    def load(self, pictures: Iterable[Array], count: int, picture_us: float) -> float:
        """Replace the stored sequence, and return how long each picture will really last."""

    def run(self, repeats: int | None) -> None:
        """Start playing the sequence so many times, or until ``off``, and return at once."""


class Laser(Protocol):
    """The light that falls on a projector, or its shutter."""

    def on(self) -> None:
        """Return once it shines. It may be on already."""

    def off(self) -> None:
        """Return once it is dark."""


class PhotonCounter(Protocol):
    """A counter of a detector's pulses."""

    def arm(self, picture_us: float) -> None:
        """From now on, note the running count and the time at each sync pulse."""

    def read(self) -> tuple[Array, Array]:
        """The notes taken since the last call: running counts, and seconds since ``arm``."""

    def disarm(self) -> None:
        """Stop. Raises Missed if the notes cannot be trusted."""

    def count(self, seconds: float) -> Array | float:
        """The count over so long, starting now, for projectors that have no sync pulse."""


@runtime_checkable
class ResolvingCounter(PhotonCounter, Protocol):
    """A counter of several spectral channels, or of arrival times after a laser's pulse."""

    def resolve(self, channels: int, bins: int, bin_ns: float | None) -> Array | None:
        """From now on, let every count be an array (channels, bins). One bin holds all times.

        Returns the instrument response in those bins, if it is known. Raises DeviceError if the
        counter cannot do this.
        """


class LedArray(Protocol):
    """The LEDs of a setup, in the order of its ``[leds]``."""

    steps: int
    """How many levels of brightness there are above off."""

    def light(self, levels: Array, colour: Colour) -> None:
        """Set every LED in use to a whole level from 0 to ``steps``, and return once it is so."""

    def off(self) -> None:
        """Turn every LED off."""


class Camera(Protocol):
    """A monochrome camera, or a colour one that gives its raw mosaic."""

    full_scale: int
    """The value of a saturated pixel."""

    def expose(self, exposure_ms: float) -> float:
        """Set the exposure, and return the one that the camera took."""

    def snap(self) -> Array:
        """A frame (y, x) whose exposure begins after this call does. Raises Missed if none came."""


class FocusStage(Protocol):
    """What moves the focal plane."""

    def position_um(self) -> float:
        """Where it is now."""

    def move_to(self, z_um: float) -> None:
        """Move, and return once it has arrived."""


class XyStage(Protocol):
    """What carries the slide from field to field."""

    def position_um(self) -> tuple[float, float]:
        """Where it is now, as (x, y)."""

    def move_to(self, x_um: float, y_um: float) -> None:
        """Move, and return once it has arrived and stands still."""


@dataclass(frozen=True)
class Instrument:
    """The devices of one microscope. ``origin`` labels its data if they are not real."""

    projector: Projector | None = None
    counter: PhotonCounter | None = None
    leds: LedArray | None = None
    camera: Camera | None = None
    stage: FocusStage | None = None
    origin: str | None = None
    before_time_point: Callable[[int, float], None] | None = None
    """Called with a time point's number and the seconds so far: to move to a new field, say."""
    laser: Laser | None = None
    xy_stage: XyStage | None = None

    def lights_off(self) -> None:
        """Darken every source, even if one of them fails."""
        with ExitStack() as sources:
            for source in (self.projector, self.leds, self.laser):
                if source is not None:
                    sources.callback(source.off)


def needed(device: T | None, name: str) -> T:
    """``device``, or an error that says how to name it."""
    if device is None:
        raise InputError(f"this needs a {name}. Describe it in [hardware.{name}].")
    return device
