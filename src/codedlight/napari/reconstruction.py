"""The Reconstruct panel."""

from collections.abc import Callable
from functools import partial
from typing import Any, cast, get_args

from qtpy.QtCore import QSignalBlocker, Qt, QTimer
from qtpy.QtWidgets import QCheckBox, QComboBox, QFileDialog, QFormLayout, QWidget
from superqt import QLabeledDoubleSlider, QLabeledSlider

from codedlight.core.errors import InputError
from codedlight.core.progress import Progress
from codedlight.core.settings import Quality, Settings
from codedlight.napari import requests, scene
from codedlight.napari.controls import (
    ModelChoice,
    NeighboursChoice,
    button,
    plain_label,
    show_verdict,
    side_by_side,
)
from codedlight.napari.jobs import JobRunner
from codedlight.napari.layers import LayerData, Origin, result_layers
from codedlight.report.page import write_report

SETTLE_MS = 120
"""A slider must rest this long before its value is worked on."""
FOCUS_DEPTHS = 4
"""The refocus slider reaches so many of the objective's depths of field each way."""


class ReconstructionWidget(QWidget):
    """Reconstructs a capture's layer. The verdict, sliders and saving act on the chosen result."""

    def __init__(self, napari_viewer: scene.Viewer) -> None:
        super().__init__()
        self._viewer = napari_viewer
        self._captures: list[Origin] = []
        self._result: Origin | None = None
        self._adjusting = False
        self.capture, self.model, self.quality = QComboBox(), ModelChoice(), QComboBox()
        self.capture.setPlaceholderText("Drop a capture on the viewer")
        self.quality.addItems(get_args(Quality))
        self.quality.setCurrentText("best")
        self.count = QLabeledSlider(Qt.Orientation.Horizontal)
        self.refocus = QLabeledDoubleSlider(Qt.Orientation.Horizontal)
        self.region, self.series = QCheckBox("Only the drawn region"), QCheckBox("Whole series")
        self.intervals, self.neighbours = QCheckBox("90% intervals"), NeighboursChoice()
        self.calibrate = QCheckBox("Calibrate")
        self.calibrate.setToolTip("Fit the instrument to the data. Untick to trust the setup.")
        self.calibrate.setChecked(True)
        self.draw_button = button("Draw", self._draw)
        self.run_button = button("Reconstruct", self._reconstruct)
        self.save_button = button("Save…", partial(self._ask, "*.ome.tif", self.save))
        self.report_button = button("Report…", partial(self._ask, "*.html", self.report))
        self.jobs, self.verdict = JobRunner(), plain_label()
        self._settle = QTimer(self)
        self._settle.setSingleShot(True)

        form = QFormLayout(self)
        form.addRow("Capture", self.capture)
        form.addRow("Model", self.model.with_browser())
        form.addRow("Quality", self.quality)
        form.addRow("Patterns", self.count)
        form.addRow(side_by_side(self.region, self.draw_button))
        form.addRow(side_by_side(self.series, self.intervals))
        form.addRow("Neighbours", self.neighbours)
        form.addRow(self.calibrate)
        form.addRow(self.run_button)
        form.addRow(self.jobs)
        form.addRow(self.verdict)
        form.addRow("Focus (µm)", self.refocus)
        form.addRow(side_by_side(self.save_button, self.report_button))

        self.capture.currentIndexChanged.connect(self._capture_chosen)
        self.model.currentTextChanged.connect(self._enable)
        self.series.toggled.connect(self._enable)
        self.jobs.busy_changed.connect(self._enable)
        self._settle.timeout.connect(self._adjust)
        for slider in (self.count, self.refocus):
            slider.valueChanged.connect(self._slider_moved)
        events = napari_viewer.layers.events
        events.inserted.connect(self._layers_changed)
        events.removed.connect(self._layers_changed)
        napari_viewer.layers.selection.events.active.connect(self._layer_chosen)
        self._capture_chosen()
        self._choose_result(None)
        self._layers_changed()
        self._layer_chosen()

    @property
    def _capture(self) -> Origin | None:
        at = self.capture.currentIndex()
        return self._captures[at] if 0 <= at < len(self._captures) else None

    def _layers_changed(self, *_: Any) -> None:
        origins = dict.fromkeys(map(scene.origin_of, self._viewer.layers))
        captures = [origin for origin in origins if origin and origin.capture and not origin.result]
        if self._result not in origins:
            self._choose_result(None)
        if captures != self._captures:
            added = [origin for origin in captures if origin not in self._captures]
            chosen, self._captures = added[-1] if added else self._capture, captures
            with QSignalBlocker(self.capture):
                self.capture.clear()
                self.capture.addItems([origin.name for origin in captures])
                at = captures.index(chosen) if chosen in captures else len(captures) - 1
                self.capture.setCurrentIndex(at)
            self._capture_chosen()

    def _layer_chosen(self, *_: Any) -> None:
        origin = scene.origin_of(self._viewer.layers.selection.active)
        if origin in self._captures:
            self.capture.setCurrentIndex(self._captures.index(origin))
        elif origin and origin.result and origin is not self._result:
            self._choose_result(origin)
            self._sliders_from(origin)

    def _capture_chosen(self, *_: Any) -> None:
        capture = self._capture.capture if self._capture else None
        self.region.setChecked(False)
        self._enable()
        if capture is not None:
            setup = capture.setup
            self.model.offer(setup.kind)
            with QSignalBlocker(self.count):
                self.count.setRange(1, setup.pattern_count)
            self._count_from(self._result)

    def _count_from(self, origin: Origin | None) -> None:
        """Put the slider at the result's count if it is of the chosen capture, else at the end."""
        count = None
        if origin and origin.result and self._capture and origin.capture is self._capture.capture:
            count = origin.result.settings.count
        with QSignalBlocker(self.count):
            self.count.setValue(count or self.count.maximum())

    def _enable(self, *_: Any) -> None:
        capture = self._capture.capture if self._capture else None
        origin, idle = self._result, not self.jobs.busy
        result = origin.result if origin else None
        is_series = capture and len(capture.axis_names) > len(capture.setup.axes.joint)
        for control, usable in (
            (self.count, capture),
            (self.region, capture),
            (self.calibrate, capture),
            (self.draw_button, capture),
            (self.series, is_series),
            (self.neighbours, is_series and self.series.isChecked()),
            (self.intervals, self.model.chosen()),
            (self.run_button, capture and (idle or self._adjusting)),
            (self.refocus, result and result.layout.is_complex),
            (self.save_button, result and idle),
            (self.report_button, origin and origin.capture and idle),
        ):
            control.setEnabled(bool(usable))

    def _choose_result(self, origin: Origin | None) -> None:
        self._result = origin
        show_verdict(self.verdict, origin.result if origin else None)
        self._enable()

    def _sliders_from(self, origin: Origin) -> None:
        assert origin.result is not None
        focus_um, depth_um = origin.result.settings.refocus_um, origin.result.depth_of_field_um
        for at, own in enumerate(self._captures):
            if own.capture is origin.capture:
                self.capture.setCurrentIndex(at)
                self._count_from(origin)
        with QSignalBlocker(self.refocus):
            if depth_um:
                reach_um = round(FOCUS_DEPTHS * depth_um + abs(focus_um) + 0.5)
                self.refocus.setRange(-reach_um, reach_um)
            self.refocus.setValue(focus_um)

    def _count(self) -> int | None:
        return None if self.count.value() == self.count.maximum() else int(self.count.value())

    def _capture_layer(self) -> scene.Layer:
        return scene.layers_of(self._viewer, self._capture)[0]

    def _draw(self) -> None:
        scene.start_drawing(self._viewer, self._capture_layer())
        self.region.setChecked(True)

    def _reconstruct(self) -> None:
        origin, layer = self._capture, self._capture_layer()
        assert origin is not None
        assert origin.capture is not None
        try:
            region = scene.drawn_region(self._viewer, layer) if self.region.isChecked() else None
        except InputError as error:
            self.jobs.message.setText(str(error))
            return
        if not self.series.isChecked():
            index = scene.shown_index(self._viewer, layer, origin.capture.leading_shape)
            origin = requests.one_frame(origin, index)
        settings = Settings(
            model=self.model.chosen(),
            quality=cast(Quality, self.quality.currentText()),
            count=self._count(),
            region=region,
            intervals=self.intervals.isChecked() and self.intervals.isEnabled(),
            calibrate=self.calibrate.isChecked(),
            neighbours=self.neighbours.chosen(),
        )
        self._settle.stop()
        self._start(partial(requests.solved, origin, settings), None)

    def _slider_moved(self, *_: Any) -> None:
        self._settle.start(SETTLE_MS)

    def _adjust(self) -> None:
        origin = self._result
        if origin is None or origin.result is None:
            return
        if self.jobs.busy and not self._adjusting:
            self._slider_moved()
            return
        settings = origin.result.settings
        counted = self._capture is not None and self._capture.capture is origin.capture
        count = self._count() if counted else settings.count
        focus_um = round(self.refocus.value(), 2) if self.refocus.isEnabled() else 0.0
        if self.jobs.busy or (count, focus_um) != (settings.count, settings.refocus_um):
            self._start(partial(requests.adjusted, origin, count, focus_um), origin)

    def _start(self, work: Callable[[Progress], Origin], replacing: Origin | None) -> None:
        def prepared(progress: Progress) -> tuple[Origin, list[LayerData]]:
            origin = work(progress)
            return origin, result_layers(origin)

        def done(made: tuple[Origin, list[LayerData]]) -> None:
            scene.show(self._viewer, made[1], replacing)
            self._choose_result(made[0])

        self._adjusting = replacing is not None
        self.jobs.start(prepared, done)

    def _ask(self, pattern: str, write: Callable[[str], None]) -> None:
        assert self._result is not None
        name = pattern.replace("*", self._result.name)
        if path := QFileDialog.getSaveFileName(self, "Save as", name, pattern)[0]:
            write(path)

    def _write(self, path: str, work: Callable[[Progress], None]) -> None:
        self._adjusting = False
        self.jobs.start(work, lambda _: self.jobs.message.setText(f"Wrote {path}"))

    def save(self, path: str) -> None:
        """Write the chosen result, over any file that the user has agreed to replace."""
        result = self._result.result if self._result else None
        assert result is not None
        self._write(path, lambda _: result.save(path, overwrite=True))

    def report(self, path: str) -> None:
        """Write the chosen result's report, likewise."""
        origin = self._result
        assert origin is not None
        assert origin.result is not None
        write = partial(write_report, requests.part_of(origin), origin.result, path, overwrite=True)
        self._write(path, lambda progress: write(model=origin.model, progress=progress))
