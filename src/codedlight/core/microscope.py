"""What the verbs need from a microscope.

A microscope is one folder with a subclass of ``Microscope`` in its ``microscope.py``, and one line
in ``codedlight.api.MICROSCOPES``. The abstract members give it ``load``, ``check``, ``simulate``,
``reconstruct``, the report and the outputs. The others are optional, and refuse by default.

Subclasses import their work inside each method, so that reading a capture does not wait for
PyTorch. For the same reason this module names the types of other packages only in annotations.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeVar

from codedlight.core.errors import InputError
from codedlight.core.remarks import Remarks
from codedlight.core.schema import Setup

if TYPE_CHECKING:
    from pathlib import Path

    from torch import Tensor

    from codedlight.core.arrays import Array, Sliceable
    from codedlight.core.capture import Capture
    from codedlight.core.evaluation import Scorer
    from codedlight.core.findings import Findings
    from codedlight.core.layout import Layout
    from codedlight.core.progress import Progress
    from codedlight.core.settings import DesignSettings, Settings
    from codedlight.hardware.config import Hardware
    from codedlight.hardware.session import Recorder
    from codedlight.io.captures import CaptureFiles
    from codedlight.io.result import Result
    from codedlight.learning.model import Model
    from codedlight.learning.request import TrainRequest
    from codedlight.report.parts import Section

SetupT = TypeVar("SetupT", bound=Setup)


class Operator(Protocol):
    """A microscope's forward model, as a differentiable function of tensors."""

    def forward(self, image: Tensor) -> Tensor:
        """The noiseless data of an image.

        Parameters
        ----------
        image : torch.Tensor
            Shaped as ``Result.image``, with any leading axes.

        Returns
        -------
        torch.Tensor
            Shaped as ``Capture.data``.
        """

    def adjoint(self, data: Tensor) -> Tensor:
        """The transpose of ``forward``, where that is linear.

        Parameters
        ----------
        data : torch.Tensor
            Shaped as ``Capture.data``, with any leading axes.

        Returns
        -------
        torch.Tensor
            Shaped as ``Result.image``.
        """
        raise InputError(
            "this forward model is not linear, so it has no adjoint. Take gradients through "
            "forward with torch.autograd."
        )


class Sink(Protocol):
    """Where the blocks of an image go as they are finished: memory, or a file."""

    def write(
        self,
        block: Array,
        index: tuple[int | slice, ...] = (),
        origin: tuple[int, int] = (0, 0),
        phase: Array | None = None,
    ) -> None:
        """Store ``block`` as ``image[index]``, with its first pixel at ``origin`` = (y, x).

        ``index`` covers leading axes only. ``phase`` replaces a complex block's wrapped phase.
        """


@dataclass(frozen=True)
class Destination:
    """Where one reconstruction goes."""

    image: Sink
    interval: Sink | None = None
    """For the half-widths of the pixels' intervals, if they were asked for."""
    resume_folder: Path | None = None
    """Work that is kept here is still there when a killed run is repeated."""
    height: Sink | None = None
    """For the specimen's height, with ``all_in_focus``. It has no axis for colour."""


class Engine(Protocol):
    """Turns data into images for one setup. It keeps nothing from one call to the next."""

    def __call__(self, data: Sliceable, destination: Destination, progress: Progress) -> Remarks:
        """Write the image of ``data``, and return what there is to say of it."""


class LiveSolver(Protocol):
    """Turns the frames of one acquisition into images as they arrive, with help from the past."""

    def __call__(self, data: Sliceable, numbers: Array) -> Array:
        """The images of ``data``, whose first axis holds the frames with these ``numbers``.

        They count from 0, and rise from call to call. Frames that came too fast are skipped.
        """


@dataclass(frozen=True)
class Calibration(Generic[SetupT]):
    """A setup as the data show it to be.

    Attributes
    ----------
    setup : Setup
        The corrected setup, for ``prepare``, ``operator`` or ``save_setup``.
    remarks : Remarks
        What was corrected, as lines and as figures.
    summary : str
        What was measured, in a line.
    """

    setup: SetupT
    remarks: Remarks
    summary: str

    @property
    def notes(self) -> tuple[str, ...]:
        """A line for each correction."""
        return self.remarks.notes

    @property
    def doubts(self) -> tuple[str, ...]:
        """Why the setup should not be trusted. Empty if it explains the data."""
        return self.remarks.doubts


@dataclass(frozen=True)
class RawView:
    """A capture as pictures (..., y, x) that need no solver, made as they are looked at."""

    name: str
    shape: tuple[int, ...]
    axes: tuple[str, ...]
    """The names of the leading axes."""
    pixel_um: float | None
    plane: Callable[[int, tuple[int, ...], slice, slice], Array]
    """Given a colour's number, an index of the leading axes, and the rows and columns."""
    typical: tuple[int, ...]
    """The index of a picture that shows the specimen well."""
    wavelengths_nm: tuple[float, ...] = ()
    """Of the colours, if there are several."""


class Microscope(Protocol[SetupT]):
    """One kind of microscope. It has no state: each method is given the setup."""

    title: str
    """What the report calls it."""
    options: Collection[str] = ("quality",)
    """The fields of ``Settings`` that its reconstructions honour. Any other is refused."""

    @property
    def methods(self) -> Sequence[str]:
        """The names that the option ``method`` takes."""
        return ()

    @property
    @abstractmethod
    def files(self) -> CaptureFiles[SetupT]:
        """How its setups and data are read and written."""

    @abstractmethod
    def operator(self, setup: SetupT, device: str) -> Operator:
        """The forward model."""

    @abstractmethod
    def simulate(
        self, setup: SetupT, images: Array, photons: float | None, seed: int
    ) -> Capture[SetupT]:
        """The capture of ``images`` (..., y, x), with its truth. No ``photons`` means no noise."""

    @abstractmethod
    def layout(self, setup: SetupT, settings: Settings, data_shape: tuple[int, ...]) -> Layout:
        """The image that data of this shape give. Raises InputError if they cannot be used."""

    @abstractmethod
    def engine(self, setup: SetupT, settings: Settings, calibrated: SetupT | None) -> Engine:
        """All of a reconstruction that does not depend on the data."""

    @abstractmethod
    def raw_view(self, capture: Capture[SetupT]) -> RawView:
        """The data as napari and notebooks show them."""

    @abstractmethod
    def examine(
        self, setup: SetupT, data: Sliceable | None, findings: Findings, progress: Progress
    ) -> None:
        """For ``check``: add facts, warnings and any drawing to ``findings``."""

    @abstractmethod
    def report_sections(
        self, capture: Capture[SetupT], result: Result, settings: Settings, progress: Progress
    ) -> Sequence[Section]:
        """The report between its verdict and its provenance. ``settings`` remake ``result``."""

    def check_options(self, settings: Settings) -> None:
        """Refuse settings that would be ignored. Every microscope can trust its setup."""
        for name in settings.chosen():
            if name not in (*self.options, "calibrate"):
                raise self._lacks(f"option '{name}'", "Leave it out.")

    def result(self, plain: Result) -> Result:
        """``plain`` with the methods that only this microscope's results have."""
        return plain

    def screen(self, setup: SetupT, data: Sliceable) -> Remarks:
        """Doubts that the raw data raise. With any, ``reconstruct`` does not calibrate."""
        return Remarks()

    def calibrate(
        self, capture: Capture[SetupT], settings: Settings, progress: Progress
    ) -> Calibration[SetupT] | None:
        """The instrument as the data show it. None if this microscope trusts its setup."""
        return None

    def locate(
        self, setup: SetupT, settings: Settings, data: Sliceable, progress: Progress
    ) -> Calibration[SetupT] | None:
        """The setup with its fields where these data put them, if that shapes the image."""
        return None

    def confirm(self, capture: Capture[SetupT], settings: Settings, progress: Progress) -> Remarks:
        """For the verb ``calibrate``: doubts of a calibrated capture that only its images raise."""
        return Remarks()

    def with_calibration(self, setup: SetupT, known: SetupT) -> SetupT:
        """``setup`` with what an earlier calibration of the same instrument found."""
        raise self._lacks("calibration", "Leave it out.")

    def recombine(self, setup: SetupT, capture: Capture[Any]) -> Capture[SetupT]:
        """The data that ``setup``'s patterns would give, added up from another capture's."""
        raise self._lacks("way to sum a capture into other patterns", "Give images.")

    def join_colours(self, captures: Sequence[Capture[SetupT]]) -> Capture[SetupT]:
        """One capture from several of the same specimen, each in a colour of its own."""
        raise self._lacks("colours to join", "Give one capture.")

    def design(self, setup: SetupT, settings: DesignSettings, progress: Progress) -> SetupT:
        """``setup`` with new patterns."""
        raise self._lacks("patterns to design", "Give another microscope's setup.")

    def bitmap_writer(self, setup: SetupT, size: str) -> Callable[[SetupT, Path], None]:
        """A function that fills a folder with a design's pictures, for mirrors of this size."""
        raise self._lacks("mirrors to make bitmaps for", "Leave them out.")

    def train(self, setup: SetupT, request: TrainRequest) -> Model:
        """The model that ``request`` asks for."""
        raise self._lacks("networks to train", "Give another microscope's setup.")

    def scorer(self, capture: Capture[SetupT], settings: Settings) -> Scorer:
        """For ``evaluate``: what scores images against the truth. All share these ``settings``."""
        raise self._lacks("scores", "Give another microscope's capture.")

    def recorder(self, setup: SetupT, hardware: Hardware) -> Recorder:
        """For ``acquire``: what runs the devices. Raises InputError if the plan is impossible."""
        raise self._lacks("devices to run", "Give another microscope's setup.")

    def live_solver(self, setup: SetupT, settings: Settings) -> LiveSolver | None:
        """For the live view. None where each frame is solved alone, by ``engine``."""
        return None

    def demo(self) -> Capture[SetupT]:
        """A small simulated capture with its truth."""
        raise self._lacks("demo", "Use 'codedlight simulate'.")

    def _lacks(self, feature: str, remedy: str) -> InputError:
        return InputError(f"this kind of microscope has no {feature}. {remedy}")
