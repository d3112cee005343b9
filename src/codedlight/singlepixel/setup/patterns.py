"""The [patterns] table: which patterns the mirrors showed, and in what sequence.

A source, which is a stored stack or a family in its ``order``, offers a numbered list of patterns.
Four keys act on that list, one after the other:

    transposed   each pattern's values fill the mirrors column by column
    indices      the patterns with these numbers are shown, in this sequence
    count        only the first so many of those are shown
    per_frame    those are cut into sets of so many, which a series' frames take in turn
"""

from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, PositiveInt, field_validator, model_validator

from codedlight.core.arrays import Array
from codedlight.core.errors import InputError
from codedlight.core.schema import InMemory, Table, within

Order = Literal[
    "natural",
    "sequency",
    "cake-cutting",
    "walsh",
    "walsh-2d",
    "paley",
    "paley-2d",
    "zig-zag",
    "spyrit",
    "spyrit-square",
    "deepinv-sequency",
    "deepinv-zig-zag",
    "deepinv-xy",
    "deepinv-cake-cutting",
]
SELECTING_ORDERS: tuple[Order, ...] = (
    "spyrit-square",
    "deepinv-sequency",
    "deepinv-zig-zag",
    "deepinv-xy",
    "deepinv-cake-cutting",
)
"""These select a set and then arrange it, so a smaller set is not the start of a larger one."""

MOST_PIXELS = 2**26
"""Far more than any mirror array has. It bounds the number of patterns too."""


def _whole_numbers(values: Any) -> Array:
    """Indices as read-only int64 (count,), or the reason why they are none."""
    numbers = np.asarray(values)
    if numbers.ndim != 1 or not numbers.size or numbers.dtype.kind not in "iuf":
        raise ValueError("these are no list of numbers. Give one for each pattern that was shown.")
    for cause, wrong in (
        ("not a whole number", ~np.isfinite(numbers) | (numbers != numbers.round())),
        ("negative", numbers < 0),
        ("more than any family has", numbers.astype(float) > 4 * MOST_PIXELS),
    ):
        if wrong.any():
            raise ValueError(
                f"entry {wrong.argmax() + 1} is {numbers[wrong][0]:g}, which is {cause}. "
                "Give the patterns' numbers, counted from 0."
            )
    numbers = numbers.astype(np.int64)
    numbers.flags.writeable = False
    return numbers


class Patterns(Table):
    """What the mirrors show: stored patterns, or a family that is generated.

    With ``shape`` alone the patterns are still to be designed.
    """

    file: str | None = None
    variable: str | None = None
    array: InMemory = None
    """From ``file``: (count, y, x), as stored. ``stored_as_shown`` applies the other keys."""
    family: Literal["hadamard", "fourier", "random"] | None = None
    order: Order | None = None
    """Of Hadamard patterns, which are natural without it, or "natural" for phase steps."""
    steps: Literal[3, 4] | None = None
    """Of Fourier patterns: so many fringes of each frequency, evenly spaced in phase."""
    shape: tuple[PositiveInt, PositiveInt] | None = None
    indices: str | tuple[int, ...] | None = None
    """The numbers of the patterns shown, counted from 0, or the name of a file of them."""
    index_array: InMemory = None
    """From the file that ``indices`` names."""
    count: PositiveInt | None = None
    """How many were shown, from the first. Without it, all of them."""
    per_frame: PositiveInt | None = None
    """How many make one image, if they are shown as several sets in turn."""
    selected: PositiveInt | None = None
    """The size of the set that one of ``SELECTING_ORDERS`` chose. Without it, ``count``."""
    seed: int | None = Field(None, ge=0)
    """Of random patterns. Without it, 0."""
    transposed: bool = False
    """Whether each pattern's values filled the mirrors column by column, not row by row."""

    @field_validator("indices", mode="before")
    @classmethod
    def _listed_indices(cls, value: Any) -> Any:
        return value if isinstance(value, str | None) else tuple(_whole_numbers(value).tolist())

    @field_validator("index_array")
    @classmethod
    def _stored_indices(cls, value: Array | None) -> Array | None:
        return None if value is None else _whole_numbers(value)

    @model_validator(mode="after")
    def _keys_suit_the_source(self) -> Self:
        if self.family and (self.file or self.array is not None):
            raise ValueError("has both a file and a family. Keep the one that was shown.")
        for key, family in (("seed", "random"), ("steps", "fourier"), ("selected", "hadamard")):
            if getattr(self, key) is not None and self.family != family:
                raise ValueError(f'{key} belongs to family = "{family}" only. Remove it.')
        if self.steps and self.order not in (None, "natural"):
            raise ValueError(
                'the only order of Fourier patterns is "natural". Remove it for rising '
                "frequency, or give indices."
            )
        if self.order and self.family != "hadamard" and not self.steps:
            raise ValueError('order belongs to family = "hadamard" only. Remove it.')
        if self.count:
            within("count", self.count, 1, MOST_PIXELS, "Give the number of patterns shown.")
        if self.indices is None and self.index_array is None:
            return self
        if not (self.family or self.file or self.array is not None):
            raise ValueError("indices choose among patterns. Add their family or their file.")
        if self.order in SELECTING_ORDERS and not self.selected:
            raise ValueError(
                f'order = "{self.order}" depends on how many patterns were selected. Give that '
                'as selected, or number the patterns in another order, such as "natural".'
            )
        return self

    @model_validator(mode="after")
    def _array_is_usable(self) -> Self:
        if self.array is None:
            return self
        if self.array.ndim != 3 or not self.array.size:
            raise ValueError(f"the patterns are shaped {self.array.shape}. Give (count, y, x).")
        if self.shape and self.shape != self.array.shape[1:]:
            raise ValueError(
                f"shape = {list(self.shape)}, but the patterns are shaped {self.array.shape}. "
                "Remove shape, or store the patterns as (count, y, x)."
            )
        if self.count and self.count > len(self.array) and self.numbers is None:
            raise ValueError(
                f"count = {self.count}, but there are {len(self.array)} patterns. Lower it."
            )
        if not self.array.any():
            raise ValueError("every pattern is zero. Give the patterns that were shown.")
        largest = max(float(self.array.max()), -float(self.array.min()))
        within("the patterns' largest value", largest, 1e-9, 1e9, "Scale them so that on is 1.")
        return self

    @property
    def numbers(self) -> Array | None:
        """The ``indices``, whether they were listed or read from a file."""
        if isinstance(self.indices, tuple):
            return np.array(self.indices)
        if self.indices is not None and self.index_array is None:
            raise InputError(
                f"[patterns] indices names the file {self.indices}, which only a setup.toml can "
                "do. In Python, give the numbers themselves."
            )
        return self.index_array

    def offered(self, shape: tuple[int, int]) -> int:
        """How many patterns of this shape the source has. Random ones never run out."""
        if self.array is not None:
            return len(self.array)
        pixels = shape[0] * shape[1]
        if not self.steps:
            return self.selected or pixels
        if self.order == "natural":
            return self.steps * pixels
        # Each frequency stands for its negative too, but these few are their own negatives.
        unpaired = (2 - shape[0] % 2) * (2 - shape[1] % 2)
        return self.steps * (pixels + unpaired) // 2

    def check_against(self, shape: tuple[int, int]) -> None:
        """For the setup's validator: refuse to show patterns that the source does not have."""
        offered, numbers, size = self.offered(shape), self.numbers, f"{shape[0]} × {shape[1]}"
        have = f"there are only {offered} {self.family or 'stored'} patterns of {size}"
        if self.selected:
            within("[patterns] selected", self.selected, 1, shape[0] * shape[1], "Lower it.")
            have = f"selected = {self.selected}"
        if numbers is not None and self.count and self.count > len(numbers):
            raise ValueError(
                f"[patterns] count = {self.count}, but there are {len(numbers)} indices. Lower it."
            )
        if self.family == "random" or (self.family is None and self.array is None):
            return
        if numbers is None and self.count and self.count > offered:
            raise ValueError(
                f"[patterns] count = {self.count}, but {have}. Lower it, or raise [patterns] shape."
            )
        if numbers is not None and numbers.max() >= offered:
            remedy = "Check [patterns] shape, and count them from 0."
            if numbers.min() >= 1 and numbers.max() == offered:
                remedy = "They seem to be counted from 1: subtract 1 from each."
            raise ValueError(
                f"[patterns] indices run from {numbers.min()} to {numbers.max()}, but {have}, "
                f"numbered from 0 to {offered - 1}. {remedy}"
            )

    def stored_as_shown(self) -> Array:
        """The stored patterns (count, y, x) after ``transposed``, ``indices`` and ``count``."""
        assert self.array is not None
        numbers = self.numbers
        shown = self.array[slice(self.count) if numbers is None else numbers[: self.count]]
        return by_columns(shown) if self.transposed else shown


def by_columns(patterns: Array) -> Array:
    """Patterns (count, y, x) whose values, read row by row, are laid down column by column."""
    count, height, width = patterns.shape
    return np.ascontiguousarray(patterns.reshape(count, width, height).swapaxes(1, 2))
