"""The Reconstruct panel."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from qtpy.QtCore import QSignalBlocker, Qt, QTimer
from qtpy.QtWidgets import QCheckBox, QComboBox, QFileDialog, QLabel, QWidget
from superqt import QLabeledDoubleSlider, QLabeledSlider

from codedlight.api.files import load
from codedlight.core.errors import InputError
from codedlight.core.progress import Progress
from codedlight.core.settings import OPTIONS, Option, Region, Settings
from codedlight.napari import requests, scene
from codedlight.napari.controls import ModelChoice, button, plain_label, show_verdict, side_by_side
from codedlight.napari.jobs import JobRunner
from codedlight.napari.layers import LayerData, Origin, capture_layers, result_layers
from codedlight.napari.options import (
    OVERWRITE,
    Control,
    OptionsForm,
    model_control,
    path_control,
    settings_keywords,
)

SETTLE_MS = 120
"""A slider must rest this long before its value is worked on."""
FOCUS_DEPTHS = 4
"""The refocus slider reaches so many of the objective's depths of field each way."""
FILES = {
    "calibration": (
        Path,
        None,
        Option("Calibration", "Trust what 'calibrate' wrote there.", blank="none", is_rare=True),
    ),
    "out": (
        Path,
        None,
        Option("Write to", "An .ome.tif or .ome.zarr, to which the image streams.", blank="memory"),
    ),
    "overwrite": OVERWRITE,
}
"""The keywords of ``reconstruct`` that are no settings."""


class ReconstructionWidget(QWidget):
    """Reconstructs a capture's layer. The verdict, sliders and saving act on the chosen result."""

    def __init__(self, napari_viewer: scene.Viewer) -> None:
        super().__init__()
        self._viewer = napari_viewer
        self._captures: list[Origin] = []
        self._result: Origin | None = None
        self._adjusting = False
        self.capture, self.series = QComboBox(), QCheckBox("Whole series")
        self.capture.setPlaceholderText("Drop a capture on the viewer")
        self.capture.setMinimumWidth(1)
        self.join_button = button("Join", self._join)
        self.join_button.setToolTip("Make one capture of the selected layers, each in a colour.")
        self.method, self.model = QComboBox(), ModelChoice()
        self.count = QLabeledSlider(Qt.Orientation.Horizontal)
        self.region, self.draw_button = QCheckBox("As drawn"), button("Draw", self._draw)
        self.options = OptionsForm(settings_keywords() | FILES, self._own_controls(), self)
        self.refocus = QLabeledDoubleSlider(Qt.Orientation.Horizontal)
        self.run_button = button("Reconstruct", self._reconstruct)
        self.save_button = button("Save…", partial(self._ask, "*.ome.tif", self.save))
        self.report_button = button("Report…", partial(self._ask, "*.html", self.report))
        self.jobs, self.verdict = JobRunner(), plain_label()
        self._settle = QTimer(self)
        self._settle.setSingleShot(True)

        self.options.lead("Capture", side_by_side(self.capture, self.join_button))
        self.options.lead("", self.series)
        self.options.fill_panel(
            self.run_button,
            self.jobs,
            self.verdict,
            side_by_side(QLabel("Focus (µm)"), self.refocus),
            side_by_side(self.save_button, self.report_button),
        )

        self.capture.currentIndexChanged.connect(self._capture_chosen)
        self.options.changed.connect(self._enable)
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

    def _own_controls(self) -> dict[str, Control]:
        """For the options that depend on the capture or the viewer, or that name a file."""

        def method() -> str | None:
            return str(self.method.currentText()) if self.method.currentIndex() > 0 else None

        def region() -> Region | None:
            drawn = self.region.isChecked()
            return scene.drawn_region(self._viewer, self._capture_layer()) if drawn else None

        def ask_out() -> str:
            unasked = QFileDialog.Option.DontConfirmOverwrite
            return str(QFileDialog.getSaveFileName(self, "Write to", options=unasked)[0])

        return {
            "method": Control(self.method, method),
            "model": model_control(self.model),
            "count": Control(self.count, self._count),
            "region": Control(self.region, region, side_by_side(self.region, self.draw_button)),
            "calibration": path_control(partial(QFileDialog.getExistingDirectory, self)),
            "out": path_control(ask_out),
        }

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
            chosen = self.method.currentText()
            self.method.clear()
            self.method.addItems([OPTIONS["method"].blank, *setup.microscope.methods])
            self.method.setCurrentText(chosen)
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
        has_fields = capture and "p" in capture.axis_names
        is_mosaic = has_fields and self.options.controls["stitch"].value()
        self.options.offer(
            [*capture.setup.microscope.options, "calibrate", *FILES] if capture else (),
            model=self.model.chosen(),
            series=is_series and (is_mosaic or self.series.isChecked()),
            fields=has_fields,
        )
        for control, usable in (
            (self.join_button, len(self._captures) > 1),
            (self.series, is_series and not is_mosaic),
            (self.run_button, capture and (idle or self._adjusting)),
            (self.refocus, result and requests.can_refocus(result)),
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

    def _join(self) -> None:
        selected = set(map(scene.origin_of, self._viewer.layers.selection))
        captures = [own.capture for own in self._captures if own.capture and own in selected]
        self.jobs.message.clear()
        with self.jobs.telling():
            if len(captures) < 2:
                raise InputError("Select a layer of each colour's capture, and then press Join.")
            scene.show(self._viewer, capture_layers(Origin("joined", load(captures))))

    def _reconstruct(self) -> None:
        origin = self._capture
        assert origin is not None
        assert origin.capture is not None
        with self.jobs.telling():
            chosen = self.options.values()
            calibration, out, overwrite = map(chosen.pop, FILES)
            settings = Settings(**chosen)
            if not (self.series.isChecked() or settings.stitch):
                layer, leading = self._capture_layer(), origin.capture.leading_shape
                origin = requests.one_frame(origin, scene.shown_index(self._viewer, layer, leading))
            origin = replace(origin, calibration=calibration, path=out and out.resolve())
            self._settle.stop()
            self._start(partial(requests.solved, origin, settings, overwrite=overwrite), None)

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
        count = self._count() if counted and requests.can_recount(origin) else settings.count
        focus_um = settings.refocus_um
        if self.refocus.isEnabled() and self.refocus.value() != round(focus_um, 2):
            focus_um = round(self.refocus.value(), 2)
        if self.jobs.busy or (count, focus_um) != (settings.count, settings.refocus_um):
            self._start(partial(requests.adjusted, origin, count, focus_um), origin)

    def _start(self, work: Callable[[Progress], Origin], replacing: Origin | None) -> None:
        def prepared(progress: Progress) -> tuple[Origin, list[LayerData]]:
            origin = work(progress)
            return origin, result_layers(origin)

        def done(made: tuple[Origin, list[LayerData]]) -> None:
            if replacing is None:
                scene.forget(self._viewer, made[0].path)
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
        written = self._result

        def done(_: None) -> None:
            scene.forget(self._viewer, Path(path).resolve(), sparing=written)
            self.jobs.message.setText(f"Wrote {path}")

        self.jobs.start(work, done)

    def save(self, path: str) -> None:
        """Write the chosen result, over any file that the user has agreed to replace."""
        result = self._result.result if self._result else None
        assert result is not None
        self._write(path, lambda _: result.save(path, overwrite=True))

    def report(self, path: str) -> None:
        """Write the chosen result's report, likewise."""
        assert self._result is not None
        self._write(path, partial(requests.report, self._result, path))
