"""What the reconstruction panel asks for, done away from the window's thread."""

from dataclasses import replace
from typing import Any

from codedlight.core.capture import Capture
from codedlight.core.cycle import set_numbers
from codedlight.core.errors import InputError
from codedlight.core.progress import Progress
from codedlight.core.settings import Settings
from codedlight.io.arrays.lazy import LazyArray
from codedlight.io.arrays.views import take
from codedlight.napari.layers import Origin
from codedlight.run.reconstruction import reconstruct

MOST_BYTES = 2**32
"""The viewer keeps results in memory. Larger ones are for the command line, which streams."""


def one_frame(origin: Origin, index: tuple[int, ...]) -> Origin:
    """``origin`` narrowed to the frame at ``index``, with all the channels and bins that it has."""
    assert origin.capture is not None
    names, joint = origin.capture.axis_names, origin.capture.setup.axes.joint
    first = tuple(0 if name in joint else at for name, at in zip(names, index, strict=True))
    return replace(origin, index=first if len(names) > len(joint) else ())


def part_of(origin: Origin) -> Capture[Any]:
    """The capture, or its frame at ``origin.index`` with its own patterns, still unread."""
    capture = origin.capture
    assert capture is not None
    if not origin.index:
        return capture
    setup, names, data = capture.setup, capture.axis_names, capture.data
    for axis in reversed(range(len(names))):
        if names[axis] not in setup.axes.joint:
            at, before = origin.index[axis], (slice(None),) * axis
            data = take(data, axis, at) if isinstance(data, LazyArray) else data[(*before, at)]
    number = set_numbers(names, capture.leading_shape, setup.cycle)[origin.index]
    setup = setup.of_set(int(number)).replace(axes=setup.axes.replace(names=setup.axes.joint))
    return replace(capture, setup=setup, data=data, truth=None)


def solved(origin: Origin, settings: Settings, progress: Progress) -> Origin:
    """``origin`` with the result of these settings."""
    capture = part_of(origin)
    layout = capture.setup.microscope.layout(capture.setup, settings, tuple(capture.data.shape))
    if layout.size_bytes > MOST_BYTES:
        raise InputError(
            f"The result would take {layout.size_bytes / 1e9:.0f} GB of memory. Draw a region, or "
            "run 'codedlight reconstruct' and drop its result on the viewer."
        )
    result = reconstruct(capture, settings, progress)
    return replace(origin, result=result, as_solved=result, model=settings.model)


def adjusted(origin: Origin, count: int | None, refocus_um: float, progress: Progress) -> Origin:
    """A result with another count or focus. Only a new count needs the capture."""
    first = origin.as_solved or origin.result
    assert first is not None
    if origin.capture is not None and count != first.settings.count:
        settings = replace(first.settings, count=count, model=origin.model, refocus_um=0.0)
        return adjusted(solved(origin, settings, progress), count, refocus_um, progress)
    distance_um = refocus_um - first.settings.refocus_um
    progress("refocusing", 0, 1)
    return replace(
        origin, result=first.refocus(distance_um) if distance_um else first, as_solved=first
    )
