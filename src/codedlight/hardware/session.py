"""What every acquisition does around its frames: time points, fields, focal planes, the record."""

import itertools
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from threading import Event
from typing import Any

import numpy as np

from codedlight.core.arrays import Array
from codedlight.core.errors import InputError
from codedlight.core.progress import Progress
from codedlight.core.schema import Axes, AxisName, Setup
from codedlight.hardware.config import Hardware
from codedlight.hardware.devices import Instrument, needed
from codedlight.hardware.exposure import FrameGrabber
from codedlight.hardware.grid import Grid
from codedlight.hardware.live import Live
from codedlight.hardware.virtual import ORIGIN
from codedlight.io.outputs.recording import TIMES_NAME, GrowingArray, Recording

WAKE_S = 0.05
"""How often a waiting acquisition reports its progress, and so can be cancelled."""

LATE_SHARE = 0.1
"""A time point that begins this much of an interval after its time is reported."""

MOST_PROBLEMS = 100
"""The log has them all."""


class Recorder(ABC):
    """One microscope's part in an acquisition."""

    devices: Sequence[str]
    """The fields of ``Instrument`` that it needs, beside the stages and a laser."""
    series: Sequence[str]
    """What the files or folders of its data are named after."""
    pixel_um: float | None
    """Of the images that the live view shows."""
    needs_solver = True
    """False where what is recorded is an image already."""
    steps_grids = False
    """Whether it calls ``Session.lay_grid``."""

    def drivers(self) -> Mapping[str, Callable[[Any], Any]]:
        """What opens a device from its table, for drivers that must be told of the setup."""
        return {}

    @abstractmethod
    def virtual(self, folder: Path) -> Instrument:
        """Every device of the virtual microscope. A specimen's file lies in ``folder``."""

    @abstractmethod
    def record(self, session: "Session") -> None:
        """Run the session's instrument, and write what it measures."""


def axes_of(stated: Axes, hardware: Hardware) -> Axes:
    """The leading axes that this plan gives."""
    timed = hardware.seconds is not None or (hardware.time_points or 1) > 1
    names: list[AxisName] = ["t"] if timed else []
    if hardware.grid:
        names.append("p")
    if hardware.z_planes > 1:
        names.append("z")
        if stated.z_step_um is None:
            raise InputError("a z-stack needs its spacing. Give --z-step, or [axes] z_step_um.")
    return Axes(
        names=tuple(names),
        interval_s=stated.interval_s if timed else None,
        z_step_um=stated.z_step_um if "z" in names else None,
    )


class Session:
    """One acquisition in progress."""

    def __init__(
        self, hardware: Hardware, axes: Axes, recording: Recording, progress: Progress, stop: Event
    ) -> None:
        self.hardware, self.axes, self.recording = hardware, axes, recording
        self.instrument, self.stop = Instrument(), stop
        self.live: Live | None = None
        self._home_um: float | None = None
        self._grid: Grid | None = None
        self._notes: list[str] = []
        self.problems: list[str] = []
        self.time_points = hardware.time_points or (math.inf if hardware.seconds else 1)
        self._progress, self._stage_name = progress, "Preparing"
        self._times = GrowingArray(recording.folder / TIMES_NAME, (), np.float64)
        self._describe: Callable[[Axes], None] = lambda axes: None
        self.started_s = self.last_s = time.perf_counter()
        self._measured_interval_s: float | None = None

    @property
    def frames(self) -> int:
        """How many images' worth of data are on disk."""
        return self._times.count

    @property
    def notes(self) -> tuple[str, ...]:
        """What was chosen or measured, after a warning if the data are not real."""
        origin = self.instrument.origin
        return (*[f"The data are {origin}."] * bool(origin), *self._notes)

    def note(self, line: str) -> None:
        """Tell the user, and the log, of something that was chosen or measured."""
        self._notes.append(line)
        self.recording.log(line)

    def report(self, line: str) -> None:
        """Tell the user, and the log, of something that went wrong."""
        if len(self.problems) < MOST_PROBLEMS:
            self.problems.append(line)
        self.recording.log(line)

    def poll(self, part: float = 0.0) -> None:
        """Report progress. An exception from that callback ends the acquisition."""
        seconds = self.hardware.seconds
        if seconds and self.hardware.time_points is None and self.recording.began:
            elapsed = time.perf_counter() - self.started_s
            self._progress(self._stage_name, min(elapsed, seconds), min(seconds, 2 * elapsed + 1e6))
        else:
            total = min(self.time_points * self.hardware.images, 1e9)
            self._progress(self._stage_name, self.frames + part, total)

    def grabber(self) -> FrameGrabber:
        """The camera, ready for metering and retakes."""
        camera, virtual = needed(self.instrument.camera, "camera"), self.instrument.origin == ORIGIN
        return FrameGrabber(camera, self.hardware.camera, virtual, self.report)

    def lay_grid(self, frame_um: tuple[float, float]) -> None:
        """Before ``begin``: place the fields, for frames of this width and height on the slide."""
        self._grid = Grid(needed(self.instrument.xy_stage, "xy_stage"), self.hardware, frame_um)
        self.axes = self.axes.replace(positions_um=self._grid.positions_um)
        width_mm, height_mm = (np.ptp(self._grid.positions_um, axis=0) + frame_um) / 1000
        count = len(self._grid.positions_um)
        self.note(f"The grid's {count} fields cover {width_mm:.3g} × {height_mm:.3g} mm.")

    def begin(
        self,
        setup: Setup,
        warm_up: Array | None = None,
        data_files: dict[str, str] | None = None,
        live_setup: Setup | None = None,
    ) -> None:
        """Put the setup on disk with the ``data`` keys that will name its files, and start time.

        ``live_setup`` describes the data that the live view gets, if they differ.
        """
        fresh = {"origin": self.instrument.origin, "truth": None}

        def described(plan: Axes) -> Setup:
            """Each frame holds any channels and bins, after the axes of the plan."""
            names = (*plan.names, *setup.axes.joint)
            spacing = {"interval_s", "z_step_um", "positions_um"}
            axes = setup.axes.replace(names=names, **plan.model_dump(include=spacing))
            return setup.replace(axes=axes, **fresh)

        if self.live is not None:
            self.live.start((live_setup or setup).replace(axes=Axes(), **fresh), warm_up)
        self.recording.begin(described(self.axes), data_files or {})
        self._describe = lambda axes: self.recording.describe(described(axes))
        self._stage_name, self.started_s = "Acquiring", time.perf_counter()

    def save_image(self, series: str, place: tuple[int, ...], image: Array) -> None:
        """Put one image of a series on disk."""
        path = self.recording.path_of(series, self.axes.names, place, ".tif")
        self.recording.write(path, image, self.instrument.origin)

    def recorded(self, ended_s: Array, data: Any = None) -> None:
        """Count frames that are now on disk, and offer their ``data`` to the live view."""
        first, self.last_s = self.frames, float(ended_s[-1])
        self._times.append(ended_s - self.started_s)
        if self.live is not None and data is not None:
            self.live.submit(first, data, ended_s)

    def take_back(self, frames: int) -> None:
        """Forget all but the first so many frames."""
        if self.live is not None and frames < self.frames:
            self.live.take_back()
        self._times.take_back(frames)

    def places(self) -> Iterator[tuple[int, ...]]:
        """The index of each frame in turn, once its time has come and the stages are there."""
        for number in self._time_points():
            when = (number,) if "t" in self.axes.names else ()
            for where in self._fields(may_stop=not number):
                yield from ((*when, *where, *plane) for plane in self._planes())

    def turn(self, place: tuple[int, ...]) -> int:
        """How many images of its own field come before the one at ``place``."""
        at = dict(zip(self.axes.names, place, strict=True))
        return at.get("t", 0) * self.hardware.z_planes + at.get("z", 0)

    def _fields(self, may_stop: bool) -> Iterator[tuple[int, ...]]:
        """Only the first time point can end early. The others must have the same fields."""
        if self._grid is None:
            yield ()
            return
        for number in range(count := len(self._grid.positions_um)):
            if number and may_stop and self.stop.is_set():
                self.report(f"Stopped after {number} of the {count} fields.")
                names = tuple(name for name in self.axes.names if name != "p" or number > 1)
                kept = self._grid.positions_um[:number] if number > 1 else None
                self._describe(self.axes.replace(names=names, positions_um=kept))
                return
            self._grid.go_to(number)
            yield (number,)

    def _planes(self) -> Iterator[tuple[int, ...]]:
        if "z" not in self.axes.names:
            yield ()
            return
        stage, planes = needed(self.instrument.stage, "stage"), self.hardware.z_planes
        home_um = self._home_um = stage.position_um() if self._home_um is None else self._home_um
        for plane in range(planes):
            stage.move_to(home_um + (plane - (planes - 1) / 2) * (self.axes.z_step_um or 0))
            yield (plane,)

    def _time_points(self) -> Iterator[int]:
        interval_s, late = self.axes.interval_s or 0.0, False
        for number in itertools.count():
            due_s, elapsed_s = number * interval_s, time.perf_counter() - self.started_s
            if number >= self.time_points or max(due_s, elapsed_s * bool(number)) >= (
                self.hardware.seconds or math.inf
            ):
                return
            while (early_s := due_s - (time.perf_counter() - self.started_s)) > 0:
                self.poll()
                if self.stop.wait(min(early_s, WAKE_S)):
                    break
            if number and self.stop.is_set():
                return
            if number and interval_s and -early_s > LATE_SHARE * interval_s and not late:
                late = True
                self.report(
                    f"Time point {number + 1} began {-early_s:.3g} s late. times.npy has the true "
                    "times. Lengthen the interval."
                )
            elapsed_s = time.perf_counter() - self.started_s
            if number and (late or not interval_s):
                self._measured_interval_s = float(f"{elapsed_s / number:.4g}")
            if self.instrument.before_time_point is not None:
                self.instrument.before_time_point(number, elapsed_s)
            yield number

    def restore(self) -> None:
        """Return the stages to where they were, and state the interval that was really kept."""
        with ExitStack() as stages:  # One that fails does not hold the other back.
            if self._grid is not None:
                stages.callback(self._grid.go_home)
            if self._home_um is not None and self.instrument.stage is not None:
                stages.callback(self.instrument.stage.move_to, self._home_um)
        if self._measured_interval_s:
            self.axes = self.axes.replace(interval_s=self._measured_interval_s)
            self._measured_interval_s = None
            self._describe(self.axes)
