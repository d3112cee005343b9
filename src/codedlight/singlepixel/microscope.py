"""The single-pixel microscope as the verbs see it. Each method leads to its module."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from codedlight.core.arrays import Array, Sliceable
from codedlight.core.capture import Capture
from codedlight.core.evaluation import Scorer
from codedlight.core.findings import Findings
from codedlight.core.layout import Layout
from codedlight.core.microscope import (
    Calibration,
    Engine,
    LiveSolver,
    Microscope,
    Operator,
    RawView,
)
from codedlight.core.progress import Progress
from codedlight.core.remarks import Remarks
from codedlight.core.settings import DesignSettings, Settings
from codedlight.singlepixel.setup import SinglePixelSetup

if TYPE_CHECKING:
    from codedlight.hardware.config import Hardware
    from codedlight.hardware.session import Recorder
    from codedlight.io.captures import CaptureFiles
    from codedlight.io.result import Result
    from codedlight.learning.model import Model
    from codedlight.learning.request import TrainRequest
    from codedlight.report.parts import Section

FPM_ONLY = {"refocus_um", "unwrap", "depths", "all_in_focus", "stitch", "rgb"}


class SinglePixel(Microscope[SinglePixelSetup]):
    title = "Single-pixel microscope"
    options = vars(Settings()).keys() - FPM_ONLY

    @property
    def methods(self) -> Sequence[str]:
        from codedlight.singlepixel.solvers.batch import METHODS

        return METHODS

    @property
    def files(self) -> CaptureFiles[SinglePixelSetup]:
        from codedlight.singlepixel.files import SinglePixelFiles

        return SinglePixelFiles()

    def operator(self, setup: SinglePixelSetup, device: str) -> Operator:
        from codedlight.singlepixel.physics.operator import SinglePixelOperator

        return SinglePixelOperator(setup, device)

    def simulate(
        self, setup: SinglePixelSetup, images: Array, photons: float | None, seed: int
    ) -> Capture[SinglePixelSetup]:
        from codedlight.singlepixel.simulation import simulate

        return simulate(setup, images, photons=photons, seed=seed)

    def demo(self) -> Capture[SinglePixelSetup]:
        from codedlight.singlepixel.simulation import demo

        return demo()

    def layout(
        self, setup: SinglePixelSetup, settings: Settings, data_shape: tuple[int, ...]
    ) -> Layout:
        from codedlight.singlepixel.reconstruction import layout

        setup.check_leading(setup.leading_shape(data_shape))
        return layout(setup, settings, data_shape)

    def engine(
        self, setup: SinglePixelSetup, settings: Settings, calibrated: SinglePixelSetup | None
    ) -> Engine:
        from codedlight.singlepixel.reconstruction import SinglePixelEngine
        from codedlight.singlepixel.sharing.channels.engine import ChannelsEngine

        kind = ChannelsEngine if setup.axes.joint else SinglePixelEngine
        return kind(calibrated or setup, settings)

    def result(self, plain: Result) -> Result:
        from codedlight.singlepixel.result import SinglePixelResult

        return SinglePixelResult(**vars(plain))

    def calibrate(
        self, capture: Capture[SinglePixelSetup], settings: Settings, progress: Progress
    ) -> Calibration[SinglePixelSetup]:
        from codedlight.run.threads import one_blas_thread
        from codedlight.singlepixel.sharing.channels.calibration import calibrate

        with one_blas_thread():
            return calibrate(capture, settings, progress)

    def confirm(
        self, capture: Capture[SinglePixelSetup], settings: Settings, progress: Progress
    ) -> Remarks:
        from codedlight.singlepixel.diagnostics.confirming import confirm
        from codedlight.singlepixel.sharing.channels.pooling import summed_capture

        return confirm(summed_capture(capture), settings, progress)

    def with_calibration(
        self, setup: SinglePixelSetup, known: SinglePixelSetup
    ) -> SinglePixelSetup:
        from codedlight.singlepixel.calibration.capture import with_calibration

        return with_calibration(setup, known)

    def raw_view(self, capture: Capture[SinglePixelSetup]) -> RawView:
        from codedlight.singlepixel.diagnostics.views import raw_view

        return raw_view(capture)

    def examine(
        self,
        setup: SinglePixelSetup,
        data: Sliceable | None,
        findings: Findings,
        progress: Progress,
    ) -> None:
        from codedlight.singlepixel.diagnostics.checking import examine

        examine(setup, data, findings, progress)

    def report_sections(
        self,
        capture: Capture[SinglePixelSetup],
        result: Result,
        settings: Settings,
        progress: Progress,
    ) -> Sequence[Section]:
        from codedlight.singlepixel.diagnostics.channel_report import sections

        return sections(capture, result, settings, progress)

    def design(
        self, setup: SinglePixelSetup, settings: DesignSettings, progress: Progress
    ) -> SinglePixelSetup:
        from codedlight.singlepixel.design import design

        return design(setup, settings, progress)

    def train(self, setup: SinglePixelSetup, request: TrainRequest) -> Model:
        from codedlight.singlepixel.training import train

        return train(setup, request)

    def scorer(self, capture: Capture[SinglePixelSetup], settings: Settings) -> Scorer:
        from codedlight.singlepixel.diagnostics.evaluation import SinglePixelScorer
        from codedlight.singlepixel.sharing.channels.evaluation import ChannelsScorer

        return (ChannelsScorer if capture.setup.axes.joint else SinglePixelScorer)(
            capture, settings
        )

    def recorder(self, setup: SinglePixelSetup, hardware: Hardware) -> Recorder:
        from codedlight.singlepixel.acquisition import SinglePixelRecorder

        return SinglePixelRecorder(setup, hardware)

    def live_solver(self, setup: SinglePixelSetup, settings: Settings) -> LiveSolver | None:
        from codedlight.singlepixel.solvers.live import live_solver

        return live_solver(setup, settings)

    def bitmap_writer(
        self, setup: SinglePixelSetup, size: str
    ) -> Callable[[SinglePixelSetup, Path], None]:
        from codedlight.singlepixel.acquisition.mirrors import bitmap_writer

        return bitmap_writer(setup, size)
