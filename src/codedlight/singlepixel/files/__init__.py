"""A single-pixel capture's files: readings and patterns, in whatever form they were saved."""

import math
from contextlib import suppress
from functools import cache, partial
from operator import sub
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from codedlight.core.arrays import Array
from codedlight.core.errors import InputError, blaming
from codedlight.io.arrays.lazy import LazyArray
from codedlight.io.arrays.views import Grey, Sliced
from codedlight.io.captures import CaptureFiles, SmallFile
from codedlight.io.description import Description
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
        if isinstance(description.table("readings").get("response"), str):
            counts = response.read_response(*description.listed("readings", "response"))
            keys["readings"] = keys["readings"] | {"response_array": counts}
        stated = SinglePixelSetup(**keys)
        path = description.named("patterns")
        if path is None:
            return stated
        with blaming(path):
            array, notes = _stored_patterns(path, stated, description)
            description.notes += notes
            array.flags.writeable = False
            return stated.replace(patterns=keys["patterns"] | {"array": array})

    def read_data(
        self, description: Description, setup: SinglePixelSetup
    ) -> tuple[SinglePixelSetup, LazyArray]:
        (path,) = description.listed("readings", "file")
        data, notes, table = readings.open_readings(path, setup, description.unfinished)
        description.notes += notes
        return setup if table is setup.readings else setup.replace(readings=table), data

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


def _stored_patterns(
    path: Path, stated: SinglePixelSetup, description: Description
) -> tuple[Array, list[str]]:
    """The patterns and notes on them. Readings that fit as saved outrank any that need repair."""
    table, answers = stated.patterns, list[Array | None]()

    @cache
    def first_frame(count: int, may_repair: bool) -> Array | None:
        """The first frame's readings, if they fit ``count`` patterns, whichever those are."""
        count = count if table.numbers is None else len(table.numbers)
        trial = {"family": "random", "count": min(count, table.count or count)}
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
