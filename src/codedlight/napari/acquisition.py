"""The Acquire panel: runs an instrument, real or virtual, and shows its images as they come."""

import math
from collections import deque
from pathlib import Path
from threading import Event

import numpy as np
from qtpy.QtWidgets import QFileDialog, QFormLayout, QLineEdit, QSpinBox, QWidget

from codedlight.api.acquisition import Acquisition, acquire
from codedlight.core.progress import Progress
from codedlight.core.schema import Axes
from codedlight.hardware.live import LiveImage
from codedlight.napari import scene
from codedlight.napari.controls import (
    ModelChoice,
    NeighboursChoice,
    button,
    plain_label,
    side_by_side,
    with_browser,
)
from codedlight.napari.jobs import JobRunner
from codedlight.napari.layers import Grid, LayerData, Origin, image_layer
from codedlight.napari.reader import read

MOST_TIME_POINTS = 10**7
"""A spin box needs a limit. Beyond this, record until stopped."""


def live_layers(origin: Origin, newest: LiveImage) -> list[LayerData]:
    """The newest image, or the phase and amplitude of its middle colour."""
    image = newest.image[len(newest.image) // 2] if newest.image.ndim > 2 else newest.image
    grid = Grid((), Axes(), newest.pixel_um)
    parts = {"image": image}
    if np.iscomplexobj(image):
        parts = {"phase": np.angle(image), "amplitude": abs(image)}
    return [
        image_layer(origin, name, part.shape, lambda _, *crop, part=part: part[crop], grid)
        for name, part in parts.items()
    ]


class AcquisitionWidget(QWidget):
    """Records a capture into a new folder, and opens it at the end."""

    def __init__(self, napari_viewer: scene.Viewer) -> None:
        super().__init__()
        self._viewer, self._stop = napari_viewer, Event()
        self._live: Origin | None = None
        self._newest: deque[LiveImage] = deque(maxlen=1)
        self.setup, self.folder, self.model = QLineEdit(), QLineEdit(), ModelChoice()
        self.setup.setPlaceholderText("setup.toml")
        self.folder.setPlaceholderText("A new or empty folder")
        self.time_points, self.neighbours = QSpinBox(), NeighboursChoice()
        self.time_points.setRange(0, MOST_TIME_POINTS)
        self.time_points.setSpecialValueText("until stopped")
        self.start_button = button("Start", self._start)
        self.stop_button = button("Stop", self._stop.set)
        self.stop_button.setToolTip("Finish the time point in progress, then end.")
        self.jobs = JobRunner("Cancelled. The frames that were complete are in the folder.")
        self.status = plain_label()

        def ask_setup() -> str:
            return str(QFileDialog.getOpenFileName(self, "Setup", filter="*.toml")[0])

        def ask_folder() -> str:
            return str(QFileDialog.getExistingDirectory(self, "Record into"))

        form = QFormLayout(self)
        form.addRow("Setup", with_browser(self.setup, ask_setup))
        form.addRow("Record into", with_browser(self.folder, ask_folder))
        form.addRow("Model", self.model.with_browser())
        form.addRow("Neighbours", self.neighbours)
        form.addRow("Time points", self.time_points)
        form.addRow(side_by_side(self.start_button, self.stop_button))
        form.addRow(self.status)
        form.addRow(self.jobs)
        self.jobs.timer.timeout.connect(self._refresh)
        self.jobs.busy_changed.connect(self._refresh)
        self._refresh()

    def _start(self) -> None:
        path, folder = self.setup.text().strip(), self.folder.text().strip()
        if not path or not folder:
            self.jobs.message.setText("Choose a setup, and a folder to record into.")
            return
        count, model = self.time_points.value(), self.model.chosen()
        newest, stop, neighbours = self._newest, self._stop, self.neighbours.chosen()

        def record(progress: Progress) -> tuple[Acquisition, list[LayerData]]:
            done = acquire(
                path,
                Path(folder).expanduser(),
                time_points=count or None,
                seconds=None if count else math.inf,
                live=newest.append,
                model=model,
                neighbours=neighbours,
                stop=stop,
                progress=progress,
            )
            return done, read(str(done.folder)) if done.frames else []

        self._remove_live()
        stop.clear()
        self.jobs.start(record, self._finished)

    def _refresh(self) -> None:
        self.start_button.setEnabled(not self.jobs.busy)
        self.stop_button.setEnabled(self.jobs.busy)
        if self._newest:
            newest = self._newest.pop()
            self._live = self._live or Origin("live")
            scene.show(self._viewer, live_layers(self._live, newest), self._live)
            self.status.setText(f"Frame {newest.frame + 1:,}")

    def _remove_live(self) -> None:
        for layer in scene.layers_of(self._viewer, self._live):
            self._viewer.layers.remove(layer)
        self.status.clear()

    def _finished(self, made: tuple[Acquisition, list[LayerData]]) -> None:
        done, layers = made
        # The last live image goes back on top, above the capture's raw view.
        live = scene.layers_of(self._viewer, self._live)
        scene.show(self._viewer, layers)
        for layer in live:
            self._viewer.layers.move(self._viewer.layers.index(layer), len(self._viewer.layers))
        lines = [f"Recorded {done.frames:,} frames in {done.folder}.", *done.problems, *done.notes]
        self.jobs.message.setText("\n".join(lines))
