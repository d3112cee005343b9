"""Spectra and decays, with their channels or bins wherever they were saved."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from codedlight.core.arrays import Array
from codedlight.core.errors import InputError
from codedlight.io.arrays.lazy import LazyArray, Loaded
from codedlight.io.arrays.views import Transposed, Unflattened, moveaxis
from codedlight.io.formats.stacks import read_whole
from codedlight.io.tables.table import NumberTable
from codedlight.singlepixel.setup import SinglePixelSetup

CHANNEL_AXES = ("c", "h")
CLEARLY = 4
"""Channels take turns if their means then have this many times the variance."""


def are_named(setup: SinglePixelSetup) -> bool:
    """Whether the setup has an axis of channels or bins."""
    return bool(set(CHANNEL_AXES) & set(setup.axes.names))


def without_labels(table: NumberTable, count: int) -> NumberTable:
    """A table less any row and column of wavelengths, times or numbers, which label the others."""
    rows, columns = table.values.shape
    if rows % count == 1 and columns > 1 and (np.diff(table.values[0, columns > 2 :]) > 0).all():
        table = replace(table, values=table.values[1:])
    return table.without_index_columns(lambda _, columns: columns in (1, count))


def header_numbers(headers: tuple[str, ...], unit: str = "") -> list[float]:
    """The number in each header that has one: before this unit, or with no unit, alone."""
    form = rf"(\d+(?:[.,]\d+)?) *{unit}\b" if unit else r"^(\d+(?:[.,]\d+)?)$"
    found = (re.search(form, name) for name in headers)
    return [float(match[1].replace(",", ".")) for match in found if match]


def from_columns(table: NumberTable, setup: SinglePixelSetup, notes: list[str]) -> LazyArray:
    """A table with a column for each channel. A square one may have a row for each instead."""
    for name in filter(re.compile(r"\d").search, table.empty_headers):
        raise InputError(f"the column '{name}' is empty. Fill it, or remove it.")
    values, wavelengths = table.values, setup.axes.wavelengths_nm
    unit, stated = ("nm", wavelengths) if wavelengths else ("ns", None)
    labels = header_numbers(table.headers, unit)
    if len(labels) == values.shape[1] == len(stated or labels):
        order = np.argsort(labels)[np.argsort(np.argsort(stated)) if stated else ...]
        if (np.diff(order) != 1).any():
            notes.append(f"The columns were put in order by the {unit} in their headers.")
            values = values[:, order]
    is_square = values.shape == (setup.reading_count,) * 2
    return Loaded(values if is_square else values.T)


def arranged(stack: LazyArray, path: Path, setup: SinglePixelSetup, notes: list[str]) -> LazyArray:
    """Readings with the channels or bins in their named place. What fits nowhere stays as it is."""
    count, names, shape = setup.reading_count, setup.axes.names, stack.shape
    if stack.ndim == len(names) == 1 and setup.axes.joint and not stack.size % count:
        return _from_one_run(read_whole(stack, path), count, notes)
    runs = [at for at, length in enumerate(shape) if length > count and not length % count]
    if stack.ndim == len(names) == 2 and count not in shape and runs:
        # One channel's frames follow each other, down a column or along a row.
        at = max(runs, key=lambda at: shape[at])
        frames = Unflattened(moveaxis(stack, at, 0), (shape[at] // count, count))
        return Transposed(frames, (2, 0, 1) if names[0] in CHANNEL_AXES else (0, 2, 1))
    if stack.ndim > 1 and shape[-2:] == (count, count):
        plane = np.asarray(stack[(0,) * (stack.ndim - 2)], float)
        if 2 * _roughness(plane.mean(0)) < _roughness(plane.mean(1)):
            notes.append("The last axis varies smoothly, so it was taken as the channels or bins.")
            stack = moveaxis(stack, -1, -2)
    return _in_named_order(stack, setup, notes) if stack.ndim == len(names) + 1 else stack


def _from_one_run(values: Array, count: int, notes: list[str]) -> LazyArray:
    """The channels differ in brightness, which shows whether they take turns or follow whole."""
    whole, in_turn = values.reshape(-1, count), values.reshape(count, -1).T
    if in_turn.mean(1).var() > CLEARLY * whole.mean(1).var():
        notes.append(f"Every {len(whole)} values were taken as one reading's channels or bins.")
        return Loaded(in_turn)
    return Loaded(whole)


def _roughness(profile: Array) -> float:
    """The mean step in rank: a third of the length for readings, and 1 or 2 for a decay."""
    return float(abs(np.diff(profile.argsort().argsort())).mean())


def _in_named_order(stack: LazyArray, setup: SinglePixelSetup, notes: list[str]) -> LazyArray:
    """Move an axis that is known by its length, and is not where the setup names it."""
    axes = setup.axes
    lengths = {"c": len(axes.wavelengths_nm or ())}
    lengths["h"] = round(axes.period_ns / axes.bin_ns) if axes.period_ns and axes.bin_ns else 0
    for at, name in enumerate(axes.names):
        length, leading = lengths.get(name, 0), stack.shape[:-1]
        if leading.count(length) != 1 or leading[at] == length:
            continue
        found = leading.index(length)
        if lengths.get(axes.names[found]) != length:
            notes.append(f"The array's axis of {length} was taken as {name}.")
            stack = moveaxis(stack, found, at)
    return stack
