"""For ``init``: what the readings' file suggests of their leading axes."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from codedlight.core.capture import Capture
from codedlight.core.errors import InputError
from codedlight.io.formats import kinds
from codedlight.io.survey import Item, Survey
from codedlight.io.tables.text import read_table
from codedlight.singlepixel.files.channels import header_numbers
from codedlight.singlepixel.setup import SinglePixelSetup

SPECTRA_NAME = re.compile(r"spectr|lambda|wavelength|channel")
DECAYS_NAME = re.compile(r"decay|flim|tcspc|lifetime|histogram")
READINGS_NAME = re.compile(r"reading|count|signal|photon")
RESPONSE_NAME = re.compile(r"(?<![a-z])irf|response")
LIGHT_NM = (200, 2500)
"""Numbers that head the columns are wavelengths if they lie within these."""


def _name(item: Item) -> str:
    return f"{item.name} {item.variable or ''}".lower()


def is_response(item: Item) -> bool:
    """Whether a file's name says that it is the instrument response."""
    return bool(RESPONSE_NAME.search(_name(item)))


def has_channels(stack: Item) -> bool:
    """Whether a stack's name says that it is readings. Others are taken for a camera's frames."""
    is_named = any(one.search(_name(stack)) for one in (SPECTRA_NAME, DECAYS_NAME, READINGS_NAME))
    return is_named and len(stack.shape) <= 4 and not stack.is_pictures


def candidates(folder: Path, readings: Item) -> Iterator[dict[str, Any]]:
    """Keys with which the readings might load, the likeliest first."""
    if readings.is_counted:
        yield from ({"axes": {"names": [*names]}} for names in ("tch", "tc"))
        return
    nanometres, times = _labels(folder, readings, "nm"), _labels(folder, readings, "ns")
    if nanometres:
        yield {"axes": {"names": ["c"], "wavelengths_nm": nanometres}}
    if len(times) > 1 and times[-1] > times[0]:
        bin_ns = float(f"{(times[-1] - times[0]) / (len(times) - 1):.6g}")
        yield {"axes": {"names": ["h"], "bin_ns": bin_ns}}
    if len(readings.shape) > 2:
        # The bins' width is still unknown, so another name stands in for h.
        yield {"axes": {"names": [*"tcz"[: len(readings.shape) - 1]]}}
        return
    is_named = SPECTRA_NAME.search(_name(readings)) or DECAYS_NAME.search(_name(readings))
    channels = [{"axes": {"names": ["c"]}}]
    yield from channels * bool(is_named and min(readings.shape) > 1 < len(readings.shape))
    yield {}
    yield from channels * (readings.is_table and readings.shape[-1] > 2)


def _labels(folder: Path, readings: Item, unit: str) -> list[float]:
    """The numbers with this unit that head a table's columns. Wavelengths need no unit."""
    if len(labels := header_numbers(readings.headers, unit)) > 1 or unit != "nm":
        return labels
    labels = header_numbers(readings.headers)
    if (
        not any(readings.headers)
        and Path(readings.name).suffix.lower() in kinds.TEXT_TABLE_SUFFIXES
    ):
        with suppress(InputError):
            labels = read_table(folder / readings.name).values[0].tolist()
    labels = [label for label in labels if LIGHT_NM[0] <= label <= LIGHT_NM[1]]
    return labels if len(labels) > 3 and labels == sorted(set(labels)) else []


def add_axes(
    draft: Survey, capture: Capture[SinglePixelSetup], readings: Item, items: list[Item]
) -> None:
    """Draft the axes of a capture that loaded with one of the ``candidates``."""
    axes, is_counted = capture.setup.axes, readings.is_counted
    lengths = axes.lengths(capture.leading_shape)
    names = [name for name in axes.names if lengths.get(name, 0) > is_counted]
    keys = axes.model_dump(mode="json", exclude_none=True)
    if not names or not {"c", "h"} & set(axes.names):
        return
    if not (is_counted or axes.joint):
        if len(names) == 3 or DECAYS_NAME.search(_name(readings)):
            names[-1] = "h"
            draft.needed.append(("axes", "bin_ns"))
        draft.guesses["axes", "names"] = "the readings' name and shape suggest them"
    elif is_counted and "t" in names:
        draft.guesses["axes", "names"] = "several frames may be time points, planes or channels"
    if "h" not in names:
        keys = {key: value for key, value in keys.items() if not key.endswith("_ns")}
    draft.keys["axes"] = keys | {"names": names}
    responses = [item for item in items if is_response(item) and item is not readings]
    if "h" in names and len(responses) == 1 and not responses[0].variable:
        draft.keys["readings"]["response"] = responses[0].name
        draft.guesses["readings", "response"] = "its name suggests it"
