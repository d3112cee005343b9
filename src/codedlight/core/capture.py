"""A measurement: the instrument's description and what its detector recorded."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, NoReturn, TypeVar

import numpy as np

from codedlight.core.arrays import Sliceable
from codedlight.core.errors import InputError, blaming
from codedlight.core.schema import AxisName, Setup

SETUP_NAME = "setup.toml"
"""The file that makes a folder a capture."""
NOTEBOOK_PX = 512
"""A larger picture would only swell the notebook's file."""

SetupT_co = TypeVar("SetupT_co", bound=Setup, covariant=True)


@dataclass(frozen=True)
class NoData:
    """Stands for the data of a setup that describes an instrument alone. Any use is an error."""

    source: Path

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise InputError(
            "this describes an instrument, but names no data. Add file to [readings] or [frames], "
            "or make a capture with 'codedlight acquire' or 'codedlight simulate'.",
            self.source,
        )

    __getitem__ = __len__ = __array__ = _refuse

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        self._refuse()


@dataclass(frozen=True, eq=False, repr=False)
class Capture(Generic[SetupT_co]):
    """A setup with its data, checked to agree in shape.

    Parameters
    ----------
    setup : Setup
        The instrument.
    data : array
        ``(..., readings)`` for a single-pixel microscope, and ``(..., frames, y, x)`` for FPM.
        After ``load`` it stays on disk until it is sliced.
    truth : array, optional
        ``(..., y, x)``: real for single-pixel, complex for FPM.
    source : Path, optional
        The file that described the capture, which errors name.
    notes : tuple of str, optional
        What its reader assumed.
    files : tuple of Path, optional
        All that it was read from, which no output may replace.
    """

    setup: SetupT_co
    data: Sliceable
    truth: Sliceable | None = None
    source: Path | None = None
    notes: tuple[str, ...] = ()
    files: tuple[Path, ...] = ()

    def __post_init__(self) -> None:
        if self.has_data:
            with blaming(self.source):
                self.setup.check_leading(self.leading_shape)

    def __repr__(self) -> str:
        return f"<Capture {self.name!r}: {self.setup.summary}; {self._data_summary}>"

    def _repr_html_(self) -> str:
        from PIL import Image

        from codedlight.core.pictures import notebook_card, to_bytes

        lines, picture = [self.setup.summary, self._data_summary, *self.notes], None
        try:
            view = self.setup.microscope.raw_view(self)
            plane = view.plane(len(view.wavelengths_nm) // 2, view.typical, np.s_[:], np.s_[:])
            picture = Image.fromarray(to_bytes(plane))
            picture.thumbnail((NOTEBOOK_PX, NOTEBOOK_PX))
        except InputError as error:
            lines.append(str(error))
        return notebook_card(f"{self.name}: not yet reconstructed", lines, picture)

    @property
    def _data_summary(self) -> str:
        if not self.has_data:
            return "no data"
        shape = " × ".join(map(str, self.data.shape))
        origin = f", {self.setup.origin}" if self.setup.origin else ""
        truth = ", with truth" * (self.truth is not None)
        return f"{shape} values ({self.data.dtype}){origin}{truth}"

    @property
    def name(self) -> str:
        """What its user calls it: its folder's name, or that of its own file."""
        if self.source is None:
            return "capture"
        in_folder = self.source.name.lower() == SETUP_NAME
        return self.source.parent.name if in_folder else self.source.stem

    @property
    def has_data(self) -> bool:
        """False for an instrument alone, such as ``calibrate`` and ``design`` write."""
        return not isinstance(self.data, NoData)

    @property
    def leading_shape(self) -> tuple[int, ...]:
        """The lengths of the axes that come before one image's worth of data."""
        return self.setup.leading_shape(tuple(self.data.shape))

    @property
    def axis_names(self) -> tuple[AxisName, ...]:
        """The name of each leading axis."""
        return self.setup.axes.named(len(self.leading_shape))
