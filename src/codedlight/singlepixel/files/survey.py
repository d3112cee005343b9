"""For ``init``: which of a folder's files are readings and patterns that load together."""

import math
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain, product
from pathlib import Path
from typing import Any

import numpy as np

from codedlight.core.capture import SETUP_NAME
from codedlight.core.errors import InputError
from codedlight.io.description import Description
from codedlight.io.formats.kinds import is_image
from codedlight.io.formats.stacks import open_stack
from codedlight.io.survey import ANY_BAND, Item, Survey, file_item
from codedlight.singlepixel.files import SinglePixelFiles, survey_axes, third_party
from codedlight.singlepixel.files.bitmaps import candidate_grids
from codedlight.singlepixel.files.indices import read_indices
from codedlight.singlepixel.files.readings import open_as_saved
from codedlight.singlepixel.files.runs import LEAST_SAMPLES
from codedlight.singlepixel.files.template import TEMPLATE
from codedlight.singlepixel.setup import LEAST_SET, Patterns

INDICES_NAME = re.compile(r"ind(ex|ices)|idx|order|perm|shown")
"""Words in the name of a file or an array that lists the patterns shown."""
HADAMARD = {"family": "hadamard", "order": "natural"}
HADAMARD_SIDES = [2**power for power in range(9, 1, -1)]
LEAST_FOURIER_SIDE = 8
"""Among smaller sets, too many counts would fit by chance."""


def survey_file(path: Path) -> Survey | None:
    """The keys of the confocal paper's published data. Of its parts, that for training is taken."""
    training = path.with_name("train_Y32.npy")
    if third_party.READINGS.fullmatch(path.name) and training.is_file():
        path = training
    keys = third_party.setup_keys(path)
    return replace(_survey_of(keys), items=[file_item(path, None)]) if keys else None


def survey(folder: Path, items: list[Item]) -> Survey | None:
    """Readings with their patterns, or as a last resort without."""
    if found := _best(chain(*(_with_patterns(folder, items, sets) for sets in (False, True)))):
        return found
    found = _readings_alone(folder, items)
    return found and replace(found, last_resort=True)


def _best(drafts: Iterable[Survey | None]) -> Survey | None:
    """The first draft whose readings fit as they were saved, or else the first that loads."""
    repaired = None
    for draft in filter(None, drafts):
        if ("readings", "file") not in draft.guesses:
            return draft
        repaired = repaired or draft
    return repaired


def _survey_of(keys: dict[str, Any]) -> Survey:
    patterns = "family" if "family" in keys.get("patterns", {}) else "file"
    return Survey(
        keys, TEMPLATE, [("image", "shape"), ("patterns", patterns), ("readings", "mode")]
    )


def _pattern_shapes(folder: Path, item: Item) -> Iterator[tuple[int, ...]]:
    """The shapes that one pattern might have, the likeliest first."""
    if len(item.shape) == 3:
        if item.is_pictures:
            found = candidate_grids(open_stack(folder / item.name, ANY_BAND))
            yield min((grid.shape for grid in found), key=math.prod)
        both = (item.shape[1:], item.shape[:2])
        yield from sorted(both, key=lambda shape: max(shape) / min(shape))
    elif len(item.shape) == 4 and item.role == "patterns":
        yield from (item.shape[2:], item.shape[:2])
    elif len(item.shape) == 2:
        for pixels in sorted(item.shape, reverse=True):
            if pixels > 1 and math.isqrt(pixels) ** 2 == pixels:
                yield (math.isqrt(pixels),) * 2


def _possible_readings(items: list[Item]) -> list[Item]:
    unnamed = (item for item in items if not item.role and not is_image(Path(item.name)))
    found = [item for item in unnamed if len(item.shape) <= 2 or survey_axes.has_channels(item)]
    return [item for item in found if not survey_axes.is_response(item)] or found


def _has_coordinates(item: Item) -> bool:
    """Whether a table has columns for x and y, which readings never have."""
    words = {word for name in item.headers for word in re.findall("[a-z]+", name.lower())}
    return {"x", "y"} <= {word.removeprefix("na").removesuffix("na") for word in words}


def _with_patterns(folder: Path, items: list[Item], in_sets: bool) -> Iterator[Survey | None]:
    """A draft for each readings and patterns that might load together, whole or ``in_sets``."""
    candidates = sorted(items, key=lambda item: item.role != "patterns")
    for patterns in (item for item in candidates if item.role in (None, "patterns")):
        for readings in _possible_readings(items):
            if readings is patterns or (patterns.role is None and _has_coordinates(readings)):
                continue
            # Frames are not decoded just because some table lies beside them.
            is_short = math.prod(readings.shape) < patterns.shape[0]
            if patterns.is_pictures and is_short and not (in_sets and patterns.role):
                continue
            for shape in _pattern_shapes(folder, patterns):
                if in_sets:
                    yield from _in_sets(folder, items, shape, patterns, readings)
                    continue
                yield _try_loading(folder, items, shape, patterns.keys, readings)
                for listed in _index_lists(items, readings):
                    if not listed.variable and listed is not patterns:
                        keys = patterns.keys | {"indices": listed.name}
                        yield _try_loading(folder, items, shape, keys, readings)


def _in_sets(
    folder: Path, items: list[Item], shape: tuple[int, ...], patterns: Item, readings: Item
) -> Iterator[Survey | None]:
    """Drafts in which the patterns are several sets, each as long as one of a series' frames."""
    if math.prod(readings.shape) <= max(readings.shape):
        return
    # A table's columns may include one that numbers or times its rows.
    lengths = [*readings.shape[::-1], *[readings.shape[-1] - 1] * readings.is_table]
    for length, (mode, per_pattern) in product(lengths, (("pairs", 2), ("differences", 1))):
        each = length // per_pattern
        divides = each >= LEAST_SET and any(not n % each and n > each for n in patterns.shape)
        if divides and not length % per_pattern:
            keys = patterns.keys | {"per_frame": each}
            if found := _in_mode(folder, items, shape, keys, readings, mode):
                found.guesses["patterns", "per_frame"] = (
                    "the patterns are a multiple of a frame's. If only the first were shown, "
                    "give that as count instead"
                )
                yield found


def _index_lists(items: list[Item], readings: Item) -> Iterator[Item]:
    """The vectors whose names say that they list the patterns shown."""
    for item in items:
        is_vector = math.prod(item.shape) <= (1 + item.is_table) * max(item.shape)
        is_named = INDICES_NAME.search((item.variable or item.name).lower())
        if is_vector and is_named and item is not readings:
            yield item


def _try_loading(
    folder: Path,
    items: list[Item],
    shape: tuple[int, ...],
    patterns: dict[str, Any],
    readings: Item,
) -> Survey | None:
    """The keys for these readings and patterns if they load. The signs tell the mode."""
    modes = ["single"] if "steps" in patterns else ["pairs", "differences"]
    return _best(_in_mode(folder, items, shape, patterns, readings, mode) for mode in modes)


def _in_mode(
    folder: Path,
    items: list[Item],
    shape: tuple[int, ...],
    patterns: dict[str, Any],
    readings: Item,
    mode: str,
) -> Survey | None:
    keys: dict[str, Any] = {
        "kind": "single-pixel",
        "image": {"shape": list(shape)},
        "patterns": patterns,
        "readings": readings.keys | {"mode": mode},
    }
    if readings.is_counted:
        keys["readings"] |= {"mode": mode.replace("differences", "single"), "unit": "photons"}
    for axes in survey_axes.candidates(folder, readings):
        with suppress(InputError):
            capture = SinglePixelFiles().load(Description(folder / SETUP_NAME, keys | axes))
            break
    else:
        return None
    found = _survey_of(keys)
    first = np.asarray(capture.data[(0,) * len(capture.leading_shape)])
    if mode == "pairs" and (first < 0).mean() > 0.2:
        return None
    if mode == "differences" and first.min() >= 0:
        keys["readings"]["mode"] = "single"
        found.guesses["readings", "mode"] = "no reading is negative, so none was subtracted"
    if readings.is_counted:
        if left_out := [note for note in capture.notes if "left out" in note]:
            found.guesses["readings", "file"] = left_out[0]
    else:
        try:
            open_as_saved(folder / readings.name, capture.setup)
        except InputError:
            found.guesses["readings", "file"] = capture.notes[-1]
    if per_frame := capture.setup.patterns.per_frame:
        keys["patterns"] = patterns | {"per_frame": per_frame}
    survey_axes.add_axes(found, capture, readings, items)
    for truth in (item for item in items if item.role == "truth"):
        with suppress(InputError):
            added = {"truth": truth.keys, "image": {"shape": list(truth.shape[-2:])}}
            SinglePixelFiles().load(Description(folder / SETUP_NAME, keys | axes | added))
            keys |= added
    return found


def _readings_alone(folder: Path, items: list[Item]) -> Survey | None:
    """Readings with no patterns that fit. Their count may suggest a family."""
    stored = next((item for item in items if item.role == "patterns"), None)
    candidates = sorted(_possible_readings(items), key=lambda item: -math.prod(item.shape))
    if not candidates:
        return None
    if not stored:
        listed = (_with_indices(folder, items, readings) for readings in candidates)
        if found := _best(chain(*listed, _with_family(folder, items, candidates[0]))):
            return found
    keys = {"kind": "single-pixel", "readings": candidates[0].keys}
    return _survey_of(keys | ({"patterns": stored.keys} if stored else {}))


def _with_indices(folder: Path, items: list[Item], readings: Item) -> Iterator[Survey]:
    """Drafts in which a list numbers the patterns of the smallest Hadamard set that has them."""
    for listed in _index_lists(items, readings):
        try:
            numbers = read_indices(folder / listed.name, listed.variable)
        except InputError:
            continue
        # Numbers that seem to be counted from 1 are drafted too, so that check can say so.
        from_one = int(numbers.min() > 0)
        sides = [side for side in HADAMARD_SIDES if side**2 > numbers.max() - from_one]
        keys = HADAMARD | {"indices": numbers.astype(float) - from_one}
        if sides and (found := _try_loading(folder, items, (sides[-1],) * 2, keys, readings)):
            found.keys["patterns"] = HADAMARD | listed.keys | {"indices": listed.name}
            del found.keys["patterns"]["file"]
            found.guesses["image", "shape"] = "the smallest Hadamard set that has these indices"
            found.guesses["patterns", "family"] = "the files do not tell"
            found.guesses["patterns", "order"] = "the files do not tell which one the indices count"
            found.guesses["patterns", "indices"] = "there is one for each pattern read" + (
                ", but none is 0: they may be counted from 1" * from_one
            )
            yield found


def _with_family(folder: Path, items: list[Item], readings: Item) -> Iterator[Survey]:
    """Drafts in which the readings are those of a whole square set."""
    for side, keys in _whole_sets(readings.shape):
        if found := _try_loading(folder, items, (side, side), keys, readings):
            found.guesses["patterns", "family"] = f"the readings fit {side} × {side} of them"
            if "steps" in keys:
                found.guesses["patterns", "steps"] = "the number of readings suggests it"
            if "order" in keys:
                found.guesses["patterns", "order"] = "the files do not tell"
            yield found
            return


def _whole_sets(shape: tuple[int, ...]) -> Iterator[tuple[int, dict[str, Any]]]:
    """The sides and keys of the sets that an array of this shape might hold, likeliest first."""
    for side in HADAMARD_SIDES:
        if {side**2, 2 * side**2} & set(shape):
            yield side, HADAMARD
    longest = max(shape)
    for order in ({}, {"order": "natural"}):
        for steps in (4, 3):
            keys = {"family": "fourier", "steps": steps} | order
            side = math.isqrt((1 if order else 2) * longest // steps)
            if side >= LEAST_FOURIER_SIDE and Patterns(**keys).offered((side, side)) == longest:
                yield side, keys
    for side in HADAMARD_SIDES:
        is_one_off = 1 in (abs(longest - side**2), abs(longest - 2 * side**2))
        if is_one_off or longest >= LEAST_SAMPLES * side**2:
            yield side, HADAMARD
