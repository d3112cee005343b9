"""Captures of one specimen, each in one colour, as one capture in all of them.

Each colour keeps its own focus, aberrations, LED directions and brightness, exposures, dark and
flat. All else describes the instrument, and must be the same in every capture.
"""

from collections.abc import Sequence
from statistics import fmean
from typing import Any, Literal

import numpy as np

from codedlight.core.arrays import Array
from codedlight.core.capture import Capture
from codedlight.core.errors import InputError
from codedlight.fpm.calibration.colours import joined
from codedlight.fpm.files.colours import OneMosaic
from codedlight.fpm.files.dark_flat import by_colour
from codedlight.fpm.physics.leds import exposures, led_brightness, pattern_weights
from codedlight.fpm.setup import FpmSetup
from codedlight.io.arrays.lazy import LazyArray, Loaded
from codedlight.io.arrays.views import Stacked, moveaxis

SHARED_KEYS = {
    "optics": ("numerical_aperture", "magnification", "camera_pixel_um", "medium_index"),
    "leds": ("use", "size_mm", "wavefront_curvature"),
    "frames": ("values", "saturation", "bayer"),
}


def join_colours(captures: Sequence[Capture[FpmSetup]]) -> Capture[FpmSetup]:
    """The colours run from the longest wavelength to the shortest. The frames stay on disk."""
    ordered = sorted(captures, key=lambda capture: -capture.setup.optics.wavelength_nm[0])
    _refuse_unlike(ordered)
    middle = ordered[len(ordered) // 2]
    setups = [_exposed_as(capture.setup, middle.setup) for capture in ordered]
    if middle.setup.frames.bayer and len(setups) != 3:
        raise InputError("a Bayer camera has three colours. Give a capture for each.")
    wavelengths_nm = [setup.optics.wavelength_nm[0] for setup in setups]
    optics = middle.setup.optics.replace(
        wavelength_nm=wavelengths_nm,
        bandwidth_nm=fmean(setup.optics.bandwidth_nm for setup in setups),
    )
    frames = middle.setup.frames.replace(file=None, variable=None, bayer_colour=None)
    for key in ("dark", "flat"):
        if (images := _references(setups, key, middle.data.shape[-2:])) is not None:
            frames = frames.replace(**{key: None, f"{key}_array": images})
    whole = middle.setup.replace(optics=optics, frames=frames, truth=None, hardware=None)
    scans = [
        own.data if isinstance(own.data, LazyArray) else Loaded(np.asarray(own.data))
        for own in ordered
    ]
    data = moveaxis(Stacked(scans, "C"), 0, -4)
    named = list(zip(ordered, (f"{nm:g} nm" for nm in wavelengths_nm), strict=True))
    return Capture(
        joined(whole, setups, whole),
        OneMosaic(data, frames.bayer, wavelengths_nm) if frames.bayer else data,
        source=middle.source,
        notes=(
            f"Joined as colours: {', '.join(f'{own.name} ({nm})' for own, nm in named)}.",
            *(f"{nm}: {note}" for own, nm in named for note in own.notes),
        ),
        files=tuple(file for capture in ordered for file in capture.files),
    )


def _shared(capture: Capture[FpmSetup]) -> dict[str, Any]:
    """What every colour must have alike, under the name that its user knows."""
    setup = capture.setup
    stated = {
        f"[{table}] {key}": getattr(getattr(setup, table), key)
        for table, keys in SHARED_KEYS.items()
        for key in keys
    }
    cycle = setup.whole_cycle
    return stated | {
        "the frames' shape": tuple(capture.data.shape),
        "the number of LEDs": setup.leds.total,
        "[axes]": setup.axes,
        "[patterns]": setup.patterns and (setup.cycle, pattern_weights(cycle).tolist()),
        "[frames] exposures_ms": setup.patterns and exposures(cycle).round(6).tolist(),
    }


def _refuse_unlike(captures: Sequence[Capture[FpmSetup]]) -> None:
    seen: dict[tuple[float, ...], str] = {}
    for capture in captures:
        colour = capture.setup.optics.wavelength_nm
        if len(colour) > 1:
            raise InputError(
                "this has several colours already. Give it alone, or give a folder as the output "
                "for a batch.",
                capture.source,
            )
        if colour in seen:
            raise InputError(
                f"this is at {colour[0]:g} nm, and so is {seen[colour]}. Give one capture of each "
                "colour, or correct wavelength_nm.",
                capture.source,
            )
        seen[colour] = capture.name
    first = _shared(captures[0])
    for capture in captures[1:]:
        for name, value in _shared(capture).items():
            if value != first[name]:
                raise InputError(
                    f"this differs from {captures[0].name} in {name}, so they are not colours of "
                    "one image. Give captures of one field, from one instrument.",
                    capture.source,
                )


def _exposed_as(setup: FpmSetup, other: FpmSetup) -> FpmSetup:
    """The colours share one list of exposures. An LED that was given longer counts as brighter."""
    if setup.patterns is not None or np.allclose(ratios := exposures(setup) / exposures(other), 1):
        return setup
    brightness = led_brightness(setup.leds) * ratios
    return setup.replace(leds=setup.leds.replace(brightness=[brightness.tolist()]))


def _references(
    setups: Sequence[FpmSetup], key: Literal["dark", "flat"], shape: tuple[int, ...]
) -> Array | None:
    """The colours' dark or flat images, (scans, count, y, x). None if one level serves them all."""
    stacks = [setup.reference(key, 0) for setup in setups]
    levels = [getattr(setup.frames, key) for setup in setups]
    if all(stack is None for stack in stacks) and len(set(levels)) == 1:
        return None
    if key == "flat" and any(stack is None for stack in stacks):
        raise InputError("only some of the colours have a [frames] flat. Give each one, or none.")
    filled = [
        np.full((1, *shape), level or 0, np.float32) if stack is None else stack
        for stack, level in zip(stacks, levels, strict=True)
    ]
    images, bayer = by_colour(filled, setups[0].frame_count), setups[0].frames.bayer
    wavelengths_nm = [setup.optics.wavelength_nm[0] for setup in setups]
    return np.asarray(OneMosaic(Loaded(images), bayer, wavelengths_nm))[None] if bayer else images
