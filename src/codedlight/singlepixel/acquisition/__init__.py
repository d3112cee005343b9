"""``acquire`` for a single-pixel microscope."""

from pathlib import Path

from codedlight.core.errors import InputError
from codedlight.hardware.config import Hardware, Mode
from codedlight.hardware.devices import Instrument, needed
from codedlight.hardware.session import Recorder, Session
from codedlight.singlepixel.acquisition import images, readings
from codedlight.singlepixel.acquisition.mirrors import Placement
from codedlight.singlepixel.acquisition.resolving import Split
from codedlight.singlepixel.setup import SinglePixelSetup

SERIES: dict[Mode, list[str]] = {
    "patterns": ["readings"],
    "pairs": ["readings", "truth"],
    "wide-field": ["wide-field"],
    "confocal": ["confocal"],
    "registration": ["stripes"],
}
"""What the data are named after, in each mode."""


class SinglePixelRecorder(Recorder):
    def __init__(self, setup: SinglePixelSetup, hardware: Hardware) -> None:
        self._setup, self._hardware, self.pixel_um = setup, hardware, setup.image.pixel_um
        self.series = SERIES[hardware.mode]
        self.needs_solver = "readings" in self.series
        self.devices = ["projector", *["counter"] * self.needs_solver]
        self.devices += ["camera"] * (hardware.mode != "patterns")
        if self.needs_solver:
            _ = setup.pattern_count  # Refuses a setup whose patterns are still to be designed.
            if Split.of(setup).shape and hardware.mode == "pairs":
                raise InputError(
                    "training pairs have no channels or arrival times, as the camera sees none. "
                    "Remove them from [axes]."
                )
        else:
            self._setup = setup.without_axes

    def virtual(self, folder: Path) -> Instrument:
        from codedlight.singlepixel.acquisition.virtual import VirtualSinglePixel

        return VirtualSinglePixel(self._setup, self._hardware, folder).instrument

    def record(self, session: Session) -> None:
        setup = self._setup
        mirrors = needed(session.instrument.projector, "projector").shape
        placement = Placement.of(setup.image.shape, mirrors, session.hardware.projector)
        session.note(
            f"Each pixel is {placement.scale} × {placement.scale} mirrors, from mirror "
            f"({placement.left}, {placement.top})."
        )
        recording = readings if self._hardware.mode == "patterns" else images
        recording.record(setup, session, placement)
