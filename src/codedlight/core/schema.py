"""The tables that all kinds of setup are made of.

A setup mirrors its ``setup.toml``. A key that names a file keeps that name as plain text, and the
reader puts the file's content in a field of type ``InMemory`` beside it, so that nothing below
``codedlight.io`` opens a file and a setup can equally be built in code.
"""

from abc import abstractmethod
from contextlib import suppress
from pathlib import PureWindowsPath
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

import numpy as np
from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PositiveFloat,
    ValidationError,
    field_validator,
    model_validator,
)

from codedlight.core.arrays import Array
from codedlight.core.errors import InputError, SetupError, suggestion

if TYPE_CHECKING:
    from codedlight.core.microscope import Microscope

FORMAT = 1
"""The newest capture format that this release reads, and the one that it writes."""
FILE_KEYS = ("file", "dark", "flat", "indices", "response")
"""The keys that can name a file, in any table."""
FARTHEST_UM = 1e7
"""No stage is ten metres long."""


def _frozen_copy(values: Any) -> Array | None:
    if values is None:
        return None
    array = np.asarray(values)
    if array.dtype.kind not in "biuf":
        raise ValueError(f"holds {array.dtype} values. Give real numbers.")
    if array.dtype.kind == "f" and not np.isfinite(array).all():
        raise ValueError("holds NaN or infinite values. Replace them with numbers.")
    if array.flags.writeable:
        array = array.copy()
        array.flags.writeable = False
    return array


InMemory = Annotated[
    np.ndarray[Any, Any] | None, BeforeValidator(_frozen_copy), Field(exclude=True, repr=False)
]
"""A read-only array that belongs to a setup but is never written into its TOML."""


def listed(value: Any) -> Any:
    """For a key that takes a list: one value alone stands for a list of one."""
    return value if isinstance(value, list | tuple) else (value,)


def within(name: str, value: float, low: float, high: float, remedy: str) -> None:
    """For a table's validator: refuse a value that no instrument has, often one in other units."""
    if not low <= value <= high:
        raise ValueError(f"{name} = {value:g} is not between {low:g} and {high:g}. {remedy}")


class Table(BaseModel):
    """A frozen TOML table. An unknown key is an error that suggests the near one."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        arbitrary_types_allowed=True,
        allow_inf_nan=False,
        defer_build=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, keys: Any) -> Any:
        if isinstance(keys, dict):
            known = [name for name, field in cls.model_fields.items() if not field.exclude]
            for key in sorted(keys.keys() - cls.model_fields.keys()):
                raise ValueError(f"unknown key '{key}'. {suggestion(key, known)}")
        return keys

    def __eq__(self, other: object) -> bool:
        if type(other) is not type(self):
            return False
        return all(
            np.array_equal(mine, theirs)
            if np.ndarray in (type(mine), type(theirs))
            else mine == theirs
            for mine, theirs in zip(vars(self).values(), vars(other).values(), strict=True)
        )

    def replace(self, **changes: Any) -> Self:
        """A validated copy with some keys changed.

        Parameters
        ----------
        **changes
            New values, under the keys' names. A table may be given as a dict.

        Returns
        -------
        Self
        """
        stated = {key: getattr(self, key) for key in self.model_fields_set}
        try:
            return type(self)(**stated | changes)
        except ValidationError as error:
            raise SetupError(explain(error)) from None


AxisName = Literal["t", "z", "c", "p", "h"]


class Axes(Table):
    """The data's leading axes: time, depth, channel, position and the photons' arrival time."""

    names: tuple[AxisName, ...] = ()
    interval_s: float | None = Field(None, gt=0)
    z_step_um: float | None = Field(None, gt=0)
    wavelengths_nm: tuple[PositiveFloat, ...] | None = None
    """Of each channel of c. They make the channels a spectrum, which is solved as a whole."""
    bin_ns: float | None = Field(None, gt=0)
    """The width of each arrival-time bin of h."""
    period_ns: float | None = Field(None, gt=0)
    """From one pulse of the laser to the next."""
    positions_um: tuple[tuple[float, float], ...] | None = None
    """Where the centre of each frame of p lies on the slide, as (x, y)."""

    @model_validator(mode="before")
    @classmethod
    def _positions_name_a_lone_axis(cls, keys: Any) -> Any:
        placed = isinstance(keys, dict) and keys.get("positions_um") is not None
        return {"names": ("p",)} | keys if placed else keys

    @field_validator("positions_um", mode="before")
    @classmethod
    def _pairs(cls, positions: Any) -> Any:
        if positions is None:
            return None
        with suppress(ValueError, TypeError):
            table = np.array(positions, float)
            if table.shape[1:] == (2,) and len(table) and abs(table).max() < FARTHEST_UM:
                return table.tolist()
        raise ValueError("give an x and a y in micrometres for each field: [[0, 0], [750, 0]].")

    @field_validator("names")
    @classmethod
    def _distinct(cls, names: tuple[AxisName, ...]) -> tuple[AxisName, ...]:
        if len(set(names)) < len(names):
            raise ValueError("an axis is named twice. Name each leading axis once.")
        return names

    @model_validator(mode="after")
    def _keys_have_their_axes(self) -> Self:
        axes = {"wavelengths_nm": "c", "bin_ns": "h", "period_ns": "h", "positions_um": "p"}
        for key, name in axes.items():
            if getattr(self, key) is not None and name not in self.names:
                raise ValueError(f'{key} describes the axis {name}. Add "{name}" to names.')
        if self.wavelengths_nm == ():
            raise ValueError("wavelengths_nm is empty. Give one for each channel.")
        for wavelength in self.wavelengths_nm or ():
            within("wavelengths_nm", wavelength, 10, 1e6, "Give nanometres, such as 520.")
        for key, usual in (("bin_ns", 0.39), ("period_ns", 12.5)):
            if value := getattr(self, key):
                within(key, value, 1e-4, 1e9, f"Give it in nanoseconds, such as {usual}.")
        return self

    @property
    def joint(self) -> tuple[AxisName, ...]:
        """The axes that divide one exposure's photons: a spectrum's channels, and the bins."""
        known = ("c", "h") if self.wavelengths_nm else ("h",)
        return tuple(name for name in self.names if name in known)

    def lengths(self, leading: tuple[int, ...]) -> dict[str, int]:
        """The length of each of these leading axes, by name. They must be as the keys describe."""
        lengths: dict[str, int] = dict(zip(self.named(len(leading)), leading, strict=True))
        channels, bins = lengths.get("c"), lengths.get("h")
        if channels and self.wavelengths_nm and channels != len(self.wavelengths_nm):
            raise InputError(
                f"there are {channels} channels, but {len(self.wavelengths_nm)} values in [axes] "
                "wavelengths_nm. Give one for each channel, and check the order of names."
            )
        if self.positions_um and lengths.get("p") not in (None, len(self.positions_um)):
            raise InputError(
                f"there are {lengths['p']} fields, but {len(self.positions_um)} pairs in [axes] "
                "positions_um. Give one for each field, and check the order of names."
            )
        if bins and self.bin_ns is None:
            raise InputError("[axes] bin_ns is missing. Add the width of one arrival-time bin.")
        # The last bin may be cut short by the next pulse.
        if bins and self.bin_ns and self.period_ns and (bins - 1) * self.bin_ns >= self.period_ns:
            raise InputError(
                f"{bins} bins of {self.bin_ns:g} ns last longer than [axes] period_ns = "
                f"{self.period_ns:g}. Correct one of them, and check the order of names."
            )
        return lengths

    def bin_share(self, bins: int) -> float:
        """The part of the laser's period that one bin lasts. With no period, the bins fill it."""
        return self.bin_ns / self.period_ns if self.bin_ns and self.period_ns else 1 / bins

    def require_joint(self, count: int) -> None:
        """Refuse data whose ``count`` leading axes lack the channels or bins that are described."""
        for name in set(self.joint) - set(self.named(count)):
            raise InputError(
                f"[axes] names = {list(self.names)}, but the data have {count} leading axes, and "
                f"so no {name}. Give data with every named axis, or correct [axes]."
            )

    def named(self, count: int) -> tuple[AxisName, ...]:
        """The names of ``count`` leading axes. One time point of a series has lost the first."""
        if count <= len(self.names):
            return self.names[len(self.names) - count :]
        if count == 1:
            return ("t",)
        raise InputError(
            f"the data have {count} leading axes, but [axes] names {len(self.names)}. "
            'Name each one, such as names = ["t", "z"].'
        )


class Truth(Table):
    """Where the reference image is."""

    file: str
    variable: str | None = None


class Setup(Table):
    """What every instrument's description has. Mistakes raise InputError."""

    format: int = FORMAT
    kind: str
    axes: Axes = Axes()
    truth: Truth | None = None
    hardware: dict[str, Any] | None = None
    origin: str | None = None
    """How the data came about when not from a real instrument, such as "simulated"."""

    def __init__(self, /, **keys: Any) -> None:
        try:
            super().__init__(**keys)
        except ValidationError as error:
            raise SetupError(explain(error)) from None

    @field_validator("format")
    @classmethod
    def _known_format(cls, version: int) -> int:
        if not 1 <= version <= FORMAT:
            raise ValueError(f"this release reads up to format {FORMAT}. Upgrade codedlight.")
        return version

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self.summary}>"

    __str__ = __repr__

    def _repr_html_(self) -> str:
        from codedlight.core.findings import Findings
        from codedlight.core.pictures import notebook_card
        from codedlight.core.progress import silent

        found = Findings(self)
        try:
            self.microscope.examine(self, None, found, silent)
        except InputError as error:
            found.warnings.append(str(error))
        lines = [*(f"{label}: {fact}" for label, fact in found.facts.items()), *found.warnings]
        picture = found.drawing.figure() if found.drawing else None
        return notebook_card(self.microscope.title, lines, picture)

    def with_leading_axes(self, count: int) -> Self:
        """The setup, with names for ``count`` leading axes where its own do not fit them."""
        names, extra = self.axes.names, count - len(self.axes.names)
        if self.axes.joint:
            self.axes.require_joint(min(count, len(names)))
            unused = [name for name in "tzp" if name not in names][: max(extra, 0)]
            added = sorted(unused, key="ptz".index)
            return self.replace(axes=self.axes.replace(names=(*added, *names)[-count:]))
        if not extra or count < 2:
            return self
        return self.replace(axes=Axes(names=("p", "t", "z")[-count:]))

    def check_leading(self, leading: tuple[int, ...]) -> None:
        """Refuse leading axes that are not as the setup describes them.

        Parameters
        ----------
        leading : tuple of int
            Their lengths.
        """
        self.axes.lengths(leading)

    def record(self) -> dict[str, Any]:
        """Plain values to store in a result, which others will see.

        The hardware's ports and hosts are left out, and so are the folders of absolute paths.
        """
        record = self.model_dump(mode="json", exclude={"hardware"}, exclude_none=True)
        for table in (value for value in record.values() if isinstance(value, dict)):
            for key in table.keys() & set(FILE_KEYS):
                table[key] = _without_folders(table[key])
        return record

    @property
    def origin_notes(self) -> tuple[str, ...]:
        """A line that says so, if the data are not real."""
        return (f"The data are {self.origin}.",) if self.origin else ()

    @property
    def channels(self) -> int:
        """How many colours the instrument itself images. Several become a result's c axis."""
        return 1

    @property
    def cycle(self) -> int:
        """How many sets of patterns are shown in turn, in the way that ``core.cycle`` states."""
        return 1

    def of_set(self, number: int) -> Self:
        """The same instrument showing only one set of its cycle.

        Parameters
        ----------
        number : int
            Of the set, from 0.

        Returns
        -------
        Self
        """
        return self

    @property
    @abstractmethod
    def microscope(self) -> "Microscope[Any]":
        """What the verbs work through."""

    @property
    @abstractmethod
    def summary(self) -> str:
        """The instrument in a few words."""

    @property
    @abstractmethod
    def pattern_count(self) -> int:
        """How many patterns of light make one image. The option ``count`` takes the first."""

    @abstractmethod
    def leading_shape(self, data_shape: tuple[int, ...]) -> tuple[int, ...]:
        """The shape of the data's leading axes. Raises InputError if the rest does not fit."""


def _without_folders(value: Any) -> Any:
    if isinstance(value, list):
        return [_without_folders(each) for each in value]
    rooted = isinstance(value, str) and PureWindowsPath(value).anchor
    return PureWindowsPath(value).name if rooted else value


def explain(error: ValidationError) -> str:
    """The first problem that pydantic found, in the words of a setup file."""
    problem = error.errors()[0]
    table, *keys = [part for part in problem["loc"] if isinstance(part, str)][:2] or [""]
    place = f"[{table}] {keys[0]}" if keys else table
    if problem["type"] == "missing" and isinstance(problem["loc"][-1], str):
        return f"{place} is missing. Add it to the setup."
    if problem["type"] == "value_error":
        cause = str(problem["ctx"]["error"])
        return f"{place if keys else f'[{table}]'}: {cause}" if table else cause
    if problem["type"] == "missing":
        return f"{place} = {problem['input']!r} has too few values. Add the rest."
    remedy = "Give a list in [ ]" if problem["type"] == "tuple_type" else problem["msg"]
    return f"{place} = {problem['input']!r} is not valid. {remedy}."
