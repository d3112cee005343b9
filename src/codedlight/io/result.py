"""A reconstructed image, with what it means and how it was made."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias, get_args

import numpy as np

from codedlight import __version__
from codedlight.core.arrays import Array
from codedlight.core.errors import InputError
from codedlight.core.layout import Layout
from codedlight.core.limits import refuse_memory
from codedlight.core.remarks import HEADLINES, Remarks, Verdict
from codedlight.core.schema import Setup
from codedlight.core.settings import Companion, Settings
from codedlight.io import PathLike
from codedlight.io.ome.results import read_result, staged_result, write_result
from codedlight.io.outputs.ownership import Kind
from codedlight.io.outputs.staging import removing

NO_PHASE = "only an FPM image has a phase and a pupil. Give one of those."
NO_BINS = "only a single-pixel image with arrival-time bins has lifetimes. Give one of those."
HEIGHT = "height (µm)"
"""The label of a height map's only channel."""

Spectra: TypeAlias = (
    Array | Sequence[Sequence[float]] | Mapping[str, Array | Sequence[float]] | PathLike
)


def provenance_of(setup: Setup, settings: Settings, remarks: Remarks) -> dict[str, Any]:
    """The plain values that are stored with an image."""
    made = {"version": __version__, "setup": setup.record(), "options": settings.record()}
    return made | remarks.record()


class Phasors(NamedTuple):
    """Each pixel's decay as a point, in phasorpy's terms. It is NaN where the light is too little.

    Attributes
    ----------
    mean : array
        The pixel's light.
    real, imag : array
        Its coordinates G and S. A single exponential lies on the semicircle from 0 to 1.
    frequency_mhz : float
        The laser's.
    """

    mean: Array
    real: Array
    imag: Array
    frequency_mhz: float


class InMemory:
    """A sink that keeps the image."""

    def __init__(self, layout: Layout) -> None:
        remedy = "Give out=, so that it streams to a file, or a smaller region."
        refuse_memory(layout.size_bytes, f"a result shaped {layout.shape}", remedy)
        self.image = np.empty(layout.shape, layout.dtype)
        self.phase: Array | None = None

    def write(
        self,
        block: Array,
        index: tuple[int | slice, ...] = (),
        origin: tuple[int, int] = (0, 0),
        phase: Array | None = None,
    ) -> None:
        sides = zip(origin, block.shape[-2:], strict=True)
        place = (*index, ..., *(slice(start, start + length) for start, length in sides))
        self.image[place] = block
        if phase is not None:
            if self.phase is None:
                self.phase = np.empty(self.image.shape, np.float32)
            self.phase[place] = phase


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """An image, with its scale, its verdict and how it was made.

    Attributes
    ----------
    image : array
        ``(..., y, x)``: float32 from a single-pixel microscope, complex64 from FPM, and uint8
        ``(..., 3, y, x)`` with ``rgb``. It is a NumPy array, unless it was streamed to a file or
        opened from one. Then it stays on disk until it is sliced, or passed to ``numpy.asarray``.
    layout : Layout
        The image's shape, axes and spacings.
    provenance : dict
        The version, setup and options that made the image, and its notes, details and doubts, as
        they are stored in its file.
    interval : Result or None
        Half-widths of the pixels' 90% intervals, as ``image`` or as ``amplitude`` and ``phase``.
    height : Result or None
        ``height_um`` as a result of its own, which stays on disk if the image does.
    """

    image: Any
    layout: Layout
    provenance: dict[str, Any]
    stored_phase: Any = None
    inputs: tuple[Path, ...] = ()
    """Files that saving must never replace."""
    interval: "Result | None" = None
    height: "Result | None" = None

    def __repr__(self) -> str:
        return f"<Result: {self._size}; {self.verdict}>"

    def _repr_html_(self) -> str:
        from codedlight.core.pictures import CARD_HEIGHT_PX, notebook_card
        from codedlight.io.preview import panels, sheet

        reasons = self.remarks.reasons
        lines = [*reasons, self._size, *(n for n in self.notes if n not in " ".join(reasons))]
        return notebook_card(HEADLINES[self.verdict], lines, sheet([panels(self)], CARD_HEIGHT_PX))

    @property
    def _size(self) -> str:
        sides = zip(self.layout.shape, self.axes, strict=True)
        pixel = f", {self.pixel_um:.3g} µm a pixel" if self.pixel_um else ""
        return " × ".join(f"{n} {axis}" for n, axis in sides) + f", {self.image.dtype}{pixel}"

    @property
    def kind(self) -> str | None:
        """The microscope's. A camera image from release 0.1.0 does not tell."""
        kind: str | None = self.provenance.get("setup", {}).get("kind")
        return kind

    @property
    def settings(self) -> Settings:
        """The options that made the image. A model is given by its name."""
        return Settings.from_record(self.provenance["options"])

    @property
    def remarks(self) -> Remarks:
        """The notes, details and doubts together."""
        return Remarks.from_record(self.provenance)

    @property
    def pixel_um(self) -> float | None:
        """The size of a pixel at the specimen, if the setup tells."""
        return self.layout.pixel_um

    @property
    def axes(self) -> tuple[str, ...]:
        """The name of each of the image's axes."""
        return (*self.layout.axes, "y", "x")

    @property
    def corner_px(self) -> tuple[float, float]:
        """Where the image begins in the whole field, as (y, x) in its own pixels."""
        x, y, *_ = self.settings.region or (0, 0, 0, 0)
        return y, x

    @property
    def notes(self) -> tuple[str, ...]:
        """A line for each thing that was assumed, measured or corrected."""
        return self.remarks.notes

    @property
    def details(self) -> dict[str, Any]:
        """The figures behind the notes."""
        return dict(self.remarks.details)

    @property
    def doubts(self) -> tuple[str, ...]:
        """Why the image should not be trusted. Empty if it fits its data."""
        return self.remarks.doubts

    @property
    def verdict(self) -> Verdict:
        """Whether the image "fits" its data, is "doubtful", or is "unchecked" since it can't be."""
        return self.remarks.verdict

    @property
    def frame_verdicts(self) -> Array:
        """The verdict on each image, as strings shaped like the leading axes.

        One doubtful image makes ``verdict`` doubtful, but the others stand.
        """
        return self.remarks.frame_verdicts(self.layout.shape[:-2])

    @property
    def misfit(self) -> float | None:
        """The residual's size over the noise's, or None where the data cannot test the image."""
        return self.remarks.misfit

    @property
    def unfamiliar(self) -> bool | None:
        """Whether the specimen looks unlike the model's training data. None without a model."""
        return self.remarks.unfamiliar

    @property
    def amplitude(self) -> Array:
        """The magnitude of an FPM image. Of an RGB one, the root of the share transmitted."""
        return np.asarray(abs(np.asarray(self.image)))

    @property
    def phase(self) -> Array:
        """The phase of an FPM image in radians: wrapped, unless unwrapping was asked for."""
        stored = self.stored_phase
        return np.angle(np.asarray(self.image)) if stored is None else np.asarray(stored)

    @property
    def height_um(self) -> Array | None:
        """With ``all_in_focus``, how far each pixel's specimen lies from the camera's focus.

        It is shaped as the image without its colours. Positive is towards the LEDs.
        """
        return None if self.height is None else np.asarray(self.height.image)

    @property
    def pupil(self) -> Array | None:
        """FPM's fitted complex pupil, ``(y, x)`` or ``(colours, y, x)``, and otherwise None.

        Each axis runs from minus to plus the objective's numerical aperture, and the pupil is zero
        beyond it. Its phase holds the defocus and aberrations, as the median over the field.
        Where nothing was fitted, as with blank frames or a direct method, it is the setup's.
        """
        return None

    @property
    def led_na(self) -> Array | None:
        """FPM's fitted LED directions, ``(leds, xy)`` or ``(colours, leds, xy)``, otherwise None.

        They are the sines of the angles at the middle of the field, for the LEDs in use.
        """
        return None

    @property
    def depth_of_field_um(self) -> float | None:
        """The objective's, for an image that can be refocused, and otherwise None."""
        return None

    @property
    def lifetime_ns(self) -> Array | None:
        """Each pixel's mean lifetime, shaped as the image without h. None with no such axis.

        It is NaN where there is too little light. In a mixture, each lifetime counts by its light.
        """
        return None

    def lifetimes(self) -> "Result":
        """``lifetime_ns`` as a result of its own, which can be saved.

        Returns
        -------
        Result
            Its image is worked out as it is sliced, so a series of any length will do.
        """
        raise InputError(NO_BINS)

    def phasors(self, index: tuple[int, ...] = ()) -> Phasors:
        """Each pixel's decay as a phasor, freed of the instrument's response and the background.

        Parameters
        ----------
        index : tuple of int, optional
            Of ``lifetime_ns``'s leading axes, to work out only a part of a series.

        Returns
        -------
        Phasors
            Its arrays are shaped as ``lifetime_ns[index]``.
        """
        raise InputError(NO_BINS)

    def unmix(self, spectra: Spectra | None = None, *, count: int | None = None) -> "Result":
        """A map of each dye in a spectral image.

        Parameters
        ----------
        spectra : array or dict or path-like, optional
            ``(dyes, channels)``, each dye's under its name, or a table with a column of wavelengths
            and one for each dye. By default they are taken from the image's purest pixels.
        count : int, optional
            How many dyes to find. By default, as many as the readings tell apart.

        Returns
        -------
        Result
            Its c axis holds each dye's light, summed over the channels. ``layout.labels`` has
            their names, and ``details["spectra"]`` their spectra. It has no intervals.
        """
        raise InputError("only a single-pixel spectral image can be unmixed. Give one of those.")

    def refocus(self, distance_um: float) -> "Result":
        """An FPM image at another focus.

        Parameters
        ----------
        distance_um : float
            How far to move the focal plane towards the camera.

        Returns
        -------
        Result
            A new result, in memory and without intervals.
        """
        raise InputError(NO_PHASE)

    def unwrap(self) -> "Result":
        """An FPM image whose ``phase`` has no jumps of a whole turn, and is saved so.

        Returns
        -------
        Result
            A new result, in memory.
        """
        raise InputError(NO_PHASE)

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write the image with its provenance, and any intervals and heights beside it.

        Parameters
        ----------
        path : path-like
            A name that ends in ``.ome.tif`` or ``.ome.zarr``, or for version 0.4 of OME-Zarr, in
            ``.ngff04.ome.zarr``.
        overwrite : bool
            Replace an earlier result there.
        """
        maps = companions_of(self)
        with ExitStack() as outputs:
            paths = stage_results(outputs, path, list(maps), overwrite, self.inputs)
            for scratch, part in zip(paths, (self, *maps.values()), strict=True):
                write_result(
                    scratch, part.image, part.layout, part.provenance, phase=part.stored_phase
                )


def companions_of(result: Result) -> dict[Companion, Result]:
    """The maps that go with it, each of which is stored in a file of its own."""
    return {name: own for name in get_args(Companion) if (own := getattr(result, name))}


def companion_layout(layout: Layout, name: Companion) -> Layout:
    """That of a map that goes with an image of this ``layout``."""
    if name == "interval":
        return layout
    series, steps = layout.series_shape, (layout.pixel_um, layout.interval_s, layout.z_step_um)
    shape, axes = (*series, *layout.shape[-2:]), layout.axes[: len(series)]
    return Layout(shape, axes, False, *steps, labels=(HEIGHT,))


def result_files(path: PathLike, companions: Sequence[Companion]) -> list[Path]:
    """The file of a result, and then those of the maps that go with it."""
    return [Path(path), *(beside(path, name) for name in companions)]


def stage_results(
    outputs: ExitStack,
    path: PathLike | None,
    companions: Sequence[Companion],
    overwrite: bool,
    inputs: Sequence[Path],
) -> list[Path]:
    """Scratch paths for ``result_files``, which take their places when ``outputs`` ends well."""
    if path is None:
        return []
    scratch = [
        outputs.enter_context(staged_result(file, overwrite=overwrite, inputs=inputs))
        for file in result_files(path, companions)
    ]
    for old in (beside(path, name) for name in get_args(Companion) if name not in companions):
        if old.exists() and Path(path).exists():
            # The old result's map would pass for the new one's.
            with suppress(InputError):
                if read_result(old).provenance == read_result(path).provenance:
                    outputs.enter_context(removing(old, Kind.RESULT, inputs=inputs))
    return scratch


def open_result(path: PathLike) -> Result:
    """A saved result, with the maps that go with it if they lie beside it."""
    stored = read_result(path)
    result = Result(stored.image, stored.layout, stored.provenance, stored.phase)
    files = {name: beside(path, name) for name in result.settings.companions}
    maps: dict[str, Any] = {name: open_result(at) for name, at in files.items() if at.exists()}
    return replace(result, **maps)


def beside(path: PathLike, kind: str) -> Path:
    """The name of a result's companion: ``scan.ome.tif`` has ``scan.interval.ome.tif``."""
    path = Path(path)
    name = path.stem.removesuffix(".ome")
    return path.with_name(f"{name}.{kind}{path.name.removeprefix(name)}")
