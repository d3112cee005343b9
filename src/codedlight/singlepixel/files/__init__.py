"""A single-pixel capture's files: readings and patterns, in whatever form they were saved."""

import math
from contextlib import suppress
from functools import cache, partial
from operator import sub
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from codedlight.core.arrays import Array
from codedlight.core.errors import InputError, blaming
from codedlight.io.arrays.lazy import LazyArray
from codedlight.io.arrays.views import Grey, Sliced
from codedlight.io.captures import CaptureFiles, SmallFile
from codedlight.io.description import Description
from codedlight.io.formats import kinds
from codedlight.io.formats.stacks import Expected, planes_last, real_and_finite, reshaped
from codedlight.io.images import open_truth, read_specimens
from codedlight.singlepixel.files import indices, patterns, readings, response, third_party
from codedlight.singlepixel.setup import SinglePixelSetup

if TYPE_CHECKING:
    from codedlight.io.survey import Item, Survey


class SinglePixelFiles(CaptureFiles[SinglePixelSetup]):
    data_table, data_name = "readings", "readings.npy"

    def read_setup(self, description: Description) -> SinglePixelSetup:
        keys, table = dict(description.keys), description.table("patterns")
        if isinstance(table.get("indices"), str):
            (source,) = description.listed("patterns", "indices")
            variable = None if "file" in table else table.get("variable")
            keys["patterns"] = table | {"index_array": indices.read_indices(source, variable)}
        timed = _counter_keys(description, keys)
        setup = _with_response(description, SinglePixelSetup(**keys), {})
        if path := description.named("patterns"):
            with blaming(path):
                found, notes = _stored_patterns(path, setup, description)
                description.notes += notes
                found["array"].flags.writeable = False
                setup = setup.replace(patterns=keys["patterns"] | found)
        if timed:
            (path,) = description.listed("readings", "file")
            timed["pattern_us"] = readings.open_readings(path, setup).setup.readings.pattern_us
            setup = setup.replace(readings=setup.readings.replace(**timed))
        return setup

    def read_data(
        self, description: Description, setup: SinglePixelSetup
    ) -> tuple[SinglePixelSetup, LazyArray]:
        (path,) = description.listed("readings", "file")
        data, notes, found = readings.open_readings(path, setup, description.unfinished)
        description.notes += notes
        if any(map(kinds.is_photons, description.listed("readings", "response"))):
            lengths = found.axes.lengths(found.leading_shape(data.shape))
            table = _with_response(description, setup.replace(axes=found.axes), lengths).readings
            found = found.replace(
                readings=found.readings.replace(response_array=table.response_array)
            )
        return found, data

    def read_truth(
        self,
        path: Path,
        description: Description,
        setup: SinglePixelSetup,
        leading: tuple[int, ...],
    ) -> LazyArray:
        """As (..., y, x). The file may hold the images flattened, one in each row."""
        shape = setup.image.shape
        variable, unfinished = description.table("truth").get("variable"), description.unfinished
        expected = Expected(variable, (*leading, *shape), 1, Grey, unfinished=unfinished)
        truth = real_and_finite(open_truth(path, expected, description.notes), path)
        if truth.shape[-2:] != shape:
            truth = planes_last(truth, path, leading)
        full_shape = (*leading, *shape)
        if truth.shape == full_shape:
            return truth
        # Each truth is written before its readings, so an acquisition may leave one too many.
        if (
            unfinished
            and truth.ndim == len(full_shape)
            and min(map(sub, truth.shape, full_shape)) >= 0
        ):
            for axis, length in enumerate(full_shape):
                truth = Sliced(truth, axis, slice(length))
            return truth
        images_whole = truth.shape[-2:] == shape or truth.shape[-1] == math.prod(shape)
        if images_whole and truth.size == math.prod(full_shape):
            return reshaped(truth, full_shape, path)
        raise InputError(
            f"this is shaped {truth.shape}, but the images will be {full_shape}. "
            "Give a truth that is registered to them.",
            path,
        )

    def read_specimens(self, path: Path, setup: SinglePixelSetup) -> Array:
        return read_specimens(path, setup.image.shape)

    def small_files(self, setup: SinglePixelSetup) -> list[SmallFile]:
        table = setup.patterns
        return [
            SmallFile("patterns", "file", "patterns.npy", table.array),
            SmallFile("patterns", "indices", "indices.npy", table.numbers),
            SmallFile("readings", "response", "response.npy", setup.readings.response_array),
        ]

    def describe(self, path: Path) -> Description | None:
        if not path.is_dir():
            keys = third_party.setup_keys(path)
            return Description(path, keys) if keys else None
        if names := sorted(
            filter(third_party.READINGS.fullmatch, (f.name for f in path.iterdir()))
        ):
            raise InputError(f"this holds several captures. Give one: {', '.join(names)}.", path)
        return None

    def survey_file(self, path: Path) -> "Survey | None":
        from codedlight.singlepixel.files.survey import survey_file

        return survey_file(path)

    def survey(self, folder: Path, items: "list[Item]") -> "Survey | None":
        from codedlight.singlepixel.files.survey import survey

        return survey(folder, items)


def _reads_a_counter(description: Description) -> bool:
    name = description.table("readings").get("file")
    return isinstance(name, str) and kinds.is_photons(description.folder / name.replace("\\", "/"))


def _counter_keys(description: Description, keys: dict[str, Any]) -> dict[str, Any]:
    """Say in ``keys`` that a counter's file holds photons. Take out those that await its timing."""
    table = description.table("readings")
    if not _reads_a_counter(description):
        return {}
    waiting = () if "pattern_us" in table else ("dark_counts_per_s", "dead_time_ns")
    timed = {key: table[key] for key in waiting if key in table}
    unit = {} if "noise" in table else {"unit": "photons"}
    keys["readings"] = unit | {key: value for key, value in table.items() if key not in timed}
    return timed


def _with_response(
    description: Description, setup: SinglePixelSetup, lengths: dict[str, int]
) -> SinglePixelSetup:
    """The setup with the counts in the file that ``response`` names, if it names one."""
    for path in description.listed("readings", "response"):
        counts = response.read_response(path, setup, lengths, _reads_a_counter(description))
        setup = setup.replace(readings=setup.readings.replace(response_array=counts))
    return setup


def _stored_patterns(
    path: Path, stated: SinglePixelSetup, description: Description
) -> tuple[dict[str, Any], list[str]]:
    """The patterns' keys, and notes. Readings that fit as saved outrank any that need repair."""
    table, answers = stated.patterns, list[Array | None]()

    @cache
    def first_frame(count: int, may_repair: bool) -> Array | None:
        """The first frame's readings, if they fit ``count`` patterns, whichever those are."""
        count = count if table.numbers is None else len(table.numbers)
        trial: dict[str, Any] = {"family": "random", "count": min(count, table.count or count)}
        trial["per_frame"] = table.per_frame
        opener = readings.open_readings if may_repair else readings.open_as_saved
        frame = None
        with suppress(InputError):
            if source := description.named("readings"):
                found = opener(source, stated.replace(patterns=trial), description.unfinished)[0]
                frame = np.asarray(found[(0,) * (found.ndim - 1)])
        answers.append(frame)
        return frame

    def would_repair_help() -> bool:
        asked = answers and "file" in description.table("readings")
        return bool(asked) and all(frame is None for frame in answers)

    try:
        found = patterns.read_patterns(path, stated, partial(first_frame, may_repair=False))
        if not would_repair_help():
            return found
    except InputError:
        if not would_repair_help():
            raise
    return patterns.read_patterns(path, stated, partial(first_frame, may_repair=True))
