"""Cameras, stages, shutters and modulators that Micro-Manager drives, through pymmcore-plus."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from codedlight.core.arrays import Array
from codedlight.core.errors import missing_extra
from codedlight.hardware.devices import DeviceError, Missed, talking_to

REMEDY = "Check that the device works in Micro-Manager with the same configuration."
ROLES = {
    "camera": "Camera",
    "stage": "Focus",
    "xy_stage": "XYStage",
    "projector": "SLM",
    "laser": "Shutter",
}
"""What Micro-Manager calls each field of an ``Instrument``."""
LONGEST_MOVE_S = 60.0
"""The way back across a slide can outlast the five seconds that a core waits by default."""


@contextmanager
def core_of(config: Path) -> Iterator[Any]:
    """A core with the devices of a configuration file, whose shutter only a ``Laser`` opens.

    Auto-shutter is off meanwhile. It opens the shutter for every camera frame, wanted or not, but
    never for a photon counter, and leaves it open if the camera fails.
    """
    try:
        from pymmcore_plus.experimental.unicore import UniMMCore
    except ImportError:
        raise missing_extra('driver = "micro-manager"', "micromanager") from None
    with talking_to("Micro-Manager", "Install its device adapters with: mmcore install"):
        core: Any = UniMMCore()
    automatic = core.getAutoShutter()
    try:
        with talking_to(f"loading {config.name}", REMEDY):
            core.loadSystemConfiguration(str(config))
            automatic = core.getAutoShutter()
            core.setAutoShutter(False)
        _set_shutter(core, False)
        yield core
    finally:
        with suppress(DeviceError):
            _set_shutter(core, False)
        with suppress(Exception):
            core.setAutoShutter(automatic)
            core.unloadAllDevices()


def _set_shutter(core: Any, is_open: bool) -> None:
    with talking_to("the shutter", REMEDY):
        # Without its label, pymmcore-plus ignores a shutter that is written in Python.
        if label := core.getShutterDevice():
            core.setShutterOpen(label, is_open)
            core.waitForDevice(label)


def device(name: str, core: Any, table: Any) -> Any:
    """The configuration's device for one of ``ROLES``."""
    role = ROLES[name]
    if not getattr(core, f"get{role}Device")():
        raise DeviceError(f"{table.config} names no {role} device for the core. Set one.")
    with talking_to(f"the {name}", REMEDY):
        if name == "projector":
            return Modulator(core, table.settle_ms)
        if name == "xy_stage":
            return XyStage(core, table.settle_ms)
        if name == "laser":
            return Laser([core])
        return Camera(core) if name == "camera" else Stage(core)


class Laser:
    """A ``Laser`` that is switched by the shutters of some cores."""

    def __init__(self, cores: list[Any]) -> None:
        self._cores, self._is_on = cores, False

    def on(self) -> None:
        if not self._is_on:
            for core in self._cores:
                _set_shutter(core, True)
            self._is_on = True

    def off(self) -> None:
        self._is_on = False
        with ExitStack() as shutters:  # One that fails does not keep the others open.
            for core in self._cores:
                shutters.callback(_set_shutter, core, False)


class Camera:
    """A ``Camera`` that snaps each frame on request, so none can belong to an earlier light."""

    def __init__(self, core: Any) -> None:
        if core.getNumberOfComponents() > 1:
            raise DeviceError(
                "the camera gives processed colour. Set it to a raw or grey pixel type in the "
                "configuration, and give [frames] bayer for a colour sensor."
            )
        self._core, self.full_scale = core, 2 ** int(core.getImageBitDepth()) - 1

    def expose(self, exposure_ms: float) -> float:
        with talking_to("the camera", REMEDY):
            self._core.setExposure(float(exposure_ms))
            self._core.waitForDevice(self._core.getCameraDevice())
            return float(self._core.getExposure())

    def snap(self) -> Array:
        with talking_to("the camera", REMEDY, Missed):
            self._core.snapImage()
            return np.array(self._core.getImage())


class Stage:
    """A ``FocusStage``."""

    def __init__(self, core: Any) -> None:
        self._core = core

    def position_um(self) -> float:
        with talking_to("the focus stage", REMEDY):
            return float(self._core.getPosition())

    def move_to(self, z_um: float) -> None:
        with talking_to("the focus stage", REMEDY):
            self._core.setPosition(float(z_um))
            self._core.waitForDevice(self._core.getFocusDevice())


class XyStage:
    """An ``XyStage``."""

    def __init__(self, core: Any, settle_ms: float) -> None:
        self._core, self._label, self._settle_s = core, core.getXYStageDevice(), settle_ms / 1000
        core.setTimeoutMs(max(core.getTimeoutMs(), round(1000 * LONGEST_MOVE_S)))

    def position_um(self) -> tuple[float, float]:
        with talking_to("the XY stage", REMEDY):
            x_um, y_um = self._core.getXYPosition(self._label)
        return float(x_um), float(y_um)

    def move_to(self, x_um: float, y_um: float) -> None:
        with talking_to("the XY stage", REMEDY):
            self._core.waitForDevice(self._label)  # A move that was interrupted may still go on.
            self._core.setXYPosition(self._label, float(x_um), float(y_um))
            self._core.waitForDevice(self._label)
        time.sleep(self._settle_s)


class Modulator:
    """A ``Projector`` with no sync pulse, which shows one picture at a time."""

    def __init__(self, core: Any, settle_ms: float) -> None:
        self._core, self._label, self._settle_s = core, core.getSLMDevice(), settle_ms / 1000
        self.shape = (int(core.getSLMHeight(self._label)), int(core.getSLMWidth(self._label)))

    def show(self, picture: Array) -> None:
        with talking_to("the modulator", REMEDY):
            self._core.setSLMImage(self._label, picture * np.uint8(255))
            self._core.displaySLMImage(self._label)
            self._core.waitForDevice(self._label)
        time.sleep(self._settle_s)

    def off(self) -> None:
        self.show(np.zeros(self.shape, bool))
