"""``acquire`` for an LED-array microscope."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from codedlight.core.errors import InputError
from codedlight.fpm.acquisition import scans
from codedlight.fpm.physics.leds import led_positions_mm
from codedlight.fpm.physics.sampling import upsampling
from codedlight.fpm.setup import FpmSetup
from codedlight.hardware.config import Hardware
from codedlight.hardware.devices import Instrument
from codedlight.hardware.drivers.illuminate import Illuminate, LedsInUse
from codedlight.hardware.session import Recorder, Session


class FpmRecorder(Recorder):
    """Records scans with an LED array and a camera."""

    devices, series = ("leds", "camera"), ("frames",)
    steps_grids = True

    def __init__(self, setup: FpmSetup, hardware: Hardware) -> None:
        if hardware.mode != "patterns":
            raise InputError(
                f"mode '{hardware.mode}' is for single-pixel microscopes. Leave it out."
            )
        self._setup, self._hardware = setup, hardware
        self.pixel_um = setup.optics.pixel_um / upsampling(setup)

    def drivers(self) -> Mapping[str, Callable[[Any], Any]]:
        return {"illuminate": lambda table: Illuminate(table, leds_in_use(self._setup))}

    def virtual(self, folder: Path) -> Instrument:
        from codedlight.fpm.acquisition.virtual import VirtualFpm

        return VirtualFpm(self._setup, self._hardware, folder).instrument

    def record(self, session: Session) -> None:
        scans.record(self._setup, session)


def leds_in_use(setup: FpmSetup) -> LedsInUse:
    """The LEDs in use, as the array's firmware knows them: before any turn or shift."""
    leds = setup.leds
    if leds.na is None:
        as_built = leds.replace(mirror_x=False, rotation_deg=0, offset_mm=(0, 0))
        places = led_positions_mm(as_built)[:, :2]
    else:
        places = leds.na[leds.numbers]
    return LedsInUse(
        places, leds.na is not None, list(leds.numbers), leds.total, setup.channels > 1
    )
