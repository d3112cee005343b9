"""Captures and results as napari's layer data, in micrometres and laid over each other.

napari lines up the last axes of all layers. So an FPM capture has its frames first, colours are
layers of their own, and what remains is always (the capture's leading axes, y, x).
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, Literal, Self, TypeAlias

import numpy as np

from codedlight.core.arrays import Array, Sliceable
from codedlight.core.capture import Capture
from codedlight.core.pictures import span
from codedlight.core.schema import Axes
from codedlight.core.series import spread_indices
from codedlight.core.settings import ModelLike
from codedlight.io import colouring
from codedlight.io.result import Result
from codedlight.napari.planes import Plane, pyramid

KEY = "codedlight"
"""Of a layer's metadata, which holds its ``Origin``."""
PART = "codedlight part"
"""Of a layer's metadata, which tells the layers of one origin apart."""
TINTS = ((500, "blue"), (580, "green"), (np.inf, "red"))
"""The colour map of wavelengths up to so many nanometres."""
UNEVEN = 0.15
"""Steps between wavelengths that differ by less than this share were only rounded."""
MOST_SAMPLED = 16
"""Channels or bins, whose first and last may be dark, for a layer's contrast."""
TRANSPARENT = 0.1
"""The phase lies on top if the amplitude has under this share of its contrast."""
SAMPLE_PX = 512
"""That is judged in the middle of the image, up to this size."""

LayerData: TypeAlias = tuple[Any, dict[str, Any], Literal["image"]]


@dataclass(frozen=True, eq=False)
class Origin:
    """What layers show: a capture, a saved result, or a result and the capture that it is of."""

    name: str
    capture: Capture[Any] | None = None
    result: Result | None = None
    index: tuple[int, ...] = ()
    """Of the capture's leading axes, if the result is one frame. Channels and bins have 0."""
    model: "ModelLike | None" = None
    as_solved: Result | None = None
    """The result before the viewer refocused it."""

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """A duplicated layer shares the data."""
        return self


@dataclass(frozen=True)
class Grid:
    """Where an array (..., y, x) lies in the world. ``start`` is its first pixel's corner."""

    names: tuple[str, ...]
    axes: Axes
    pixel_um: float | None
    start: tuple[float, ...] = (0, 0)
    """In steps along the last so many axes."""

    @property
    def _channel_step_nm(self) -> float | None:
        """A slider can show wavelengths only if they rise evenly."""
        steps = np.diff(self.axes.wavelengths_nm or ())
        is_even = len(steps) and steps.min() > 0 and np.ptp(steps) < UNEVEN * steps.mean()
        return float(steps.mean()) if is_even else None

    def keywords(self) -> dict[str, Any]:
        """Those of a napari layer, whose coordinates are of pixels' centres."""
        names = (*self.names, "y", "x")
        known = {"t": (self.axes.interval_s, "s"), "z": (self.axes.z_step_um, "um")}
        known |= {"h": (self.axes.bin_ns, "ns"), "c": (self._channel_step_nm, "nm")}
        known |= dict.fromkeys("yx", (self.pixel_um, "um"))
        steps, units = zip(*(known.get(name, (None, "")) for name in names), strict=True)
        scale = np.array([step or 1.0 for step in steps])
        start = np.r_[np.zeros(len(names) - len(self.start)), self.start]
        start[-2:] += 0.5
        if "c" in names and self.axes.wavelengths_nm and self._channel_step_nm:
            start[names.index("c")] = self.axes.wavelengths_nm[0] / self._channel_step_nm
        return {
            "axis_labels": names,
            "scale": tuple(scale),
            "translate": tuple(start * scale),
            "units": tuple(u if step else "pixel" for step, u in zip(steps, units, strict=True)),
        }


def contrast_limits(values: Array) -> tuple[float, float]:
    """Limits that span all but the most extreme values, and are never equal."""
    finite = values[np.isfinite(values)]
    low, high = span(finite) if finite.size else (0.0, 0.0)
    return low, high if high > low else low + max(abs(low), 1)


def image_layer(
    origin: Origin, part: str, shape: Sequence[int], plane: Plane, grid: Grid, **look: Any
) -> LayerData:
    """A lazy layer. Its contrast comes from its first, middle and last planes."""
    levels = pyramid(shape, np.float32, plane)
    picks = {tuple(min(halves * n // 2, n - 1) for n in shape[:-2]) for halves in range(3)}
    if grid.axes.joint and "contrast_limits" not in look:
        numbers = np.linspace(0, np.prod(shape[:-2]) - 1, MOST_SAMPLED).astype(int)
        picks = {tuple(map(int, np.unravel_index(number, shape[:-2]))) for number in numbers}
    sample = np.stack([levels[-1][index][::2, ::2] for index in picks])
    keywords = {
        "name": f"{origin.name} {part}",
        "metadata": {KEY: origin, PART: part},
        "contrast_limits": contrast_limits(sample),
        "multiscale": len(levels) > 1,
        "rgb": False,
    }
    return levels if len(levels) > 1 else levels[0], keywords | grid.keywords() | look, "image"


def colours(wavelengths_nm: Sequence[float]) -> list[tuple[tuple[int, ...], str, dict[str, Any]]]:
    """Each colour's index, the end of its layer's name, and its look."""
    if len(wavelengths_nm) < 2:
        return [((), "", {})]
    return [
        (
            (channel,),
            f" {nm:g} nm",
            {
                "colormap": next(tint for longest, tint in TINTS if nm <= longest),
                "blending": "additive" if channel else "translucent_no_depth",
            },
        )
        for channel, nm in enumerate(wavelengths_nm)
    ]


def capture_layers(origin: Origin) -> list[LayerData]:
    """The capture's raw view, with a layer for each colour."""
    assert origin.capture is not None
    setup = origin.capture.setup
    view = setup.microscope.raw_view(origin.capture)
    grid = Grid(view.axes, setup.axes, view.pixel_um)
    return [
        image_layer(origin, view.name + label, view.shape, partial(view.plane, at), grid, **look)
        for at, (_, label, look) in enumerate(colours(view.wavelengths_nm))
    ]


def _phase(values: Array) -> Array:
    return np.angle(values) if np.iscomplexobj(values) else values


def result_layers(origin: Origin) -> list[LayerData]:
    """The image, or amplitude and phase in each colour, above any intervals. The last is shown."""
    assert origin.result is not None
    result, layout = origin.result, origin.result.layout
    names = layout.axes[: len(layout.series_shape)]
    keys: dict[str, Any] = {"wavelengths_nm": layout.emission_nm or None, "bin_ns": layout.bin_ns}
    axes = Axes(names=names, interval_s=layout.interval_s, z_step_um=layout.z_step_um, **keys)
    solved = dict(zip(names, layout.series_shape, strict=True))
    if origin.index and origin.capture is not None:
        names, axes = origin.capture.axis_names, origin.capture.setup.axes
    grid = Grid(names, axes, layout.pixel_um, (*origin.index, *result.corner_px))
    shape = (*(solved.get(name, 1) for name in names), *layout.shape[-2:])

    def layer(
        part: str,
        source: Sliceable,
        take: Callable[[Array], Array],
        colour: tuple[int, ...] = (),
        **look: Any,
    ) -> LayerData:
        def plane(at: tuple[int, ...], *crop: slice) -> Array:
            index = [place for name, place in zip(names, at, strict=True) if name in solved]
            return take(source[(*index, *colour, *crop)])

        return image_layer(origin, part, shape, plane, grid, **look)

    layers, tints = [], colours(layout.wavelengths_nm if layout.colours else ())
    for own, prefix in ((result.interval, "interval of "), (result, "")):
        if own is None:
            continue
        style: dict[str, Any] = {"colormap": "magma", "visible": False} if prefix else {}
        if not layout.is_complex:
            layers.append(layer(f"{prefix}image", own.image, np.asarray, **style))
            continue
        phase = own.image if own.stored_phase is None else own.stored_phase
        cividis = {"colormap": "cividis"} | style
        phases = [
            layer(f"{prefix}phase{name}", phase, _phase, c, **cividis) for c, name, _ in tints
        ]
        amplitudes = [
            layer(f"{prefix}amplitude{name}", own.image, np.abs, c, **look | style)
            for c, name, look in tints
        ]
        layers += amplitudes + phases if _is_transparent(result) else phases + amplitudes
    return layers + _lifetime_layers(origin, shape, grid)


def _is_transparent(result: Result) -> bool:
    """Whether the first image shows in its phase alone, so that its amplitude is mostly noise."""
    *leading, height, width = result.layout.shape
    middle = (slice(max(n - SAMPLE_PX, 0) // 2, (n + SAMPLE_PX) // 2) for n in (height, width))
    part = np.asarray(result.image[(*(0 for _ in leading), *middle)])
    return bool(abs(part).std() < TRANSPARENT * np.angle(part).std() * abs(part).mean())


def _lifetime_layers(origin: Origin, shape: tuple[int, ...], grid: Grid) -> list[LayerData]:
    """A phasor plot beside the image, and the lifetimes over it. Both are the same at every bin."""
    assert origin.result is not None
    result, maps = origin.result, colouring.lifetimes_of(origin.result)
    if maps is None:
        return []

    def own(at: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(n for name, n in zip(grid.names, at, strict=True) if name in maps.axes)

    @lru_cache(1)
    def plot(index: tuple[int, ...]) -> Array:
        return colouring.with_semicircle(colouring.phasor_density(result.phasors(index)))

    def phasors(at: tuple[int, ...], *crop: slice) -> Array:
        return plot(own(at))[crop]

    def lifetimes(at: tuple[int, ...], *crop: slice) -> Array:
        return np.asarray(maps.image[(*own(at), *crop)])

    place = grid.keywords()
    scale, translate = np.array(place["scale"]), np.array(place["translate"])
    translate[-1] += scale[-1] * shape[-1] * 1.05
    scale[-2:] *= shape[-2] / colouring.PLOT_SHAPE[0]
    look: dict[str, Any] = {"scale": tuple(scale), "translate": tuple(translate)}
    look |= {"colormap": "magma", "contrast_limits": (0, 1)}
    layers = [
        image_layer(
            origin, "phasor plot", (*shape[:-2], *colouring.PLOT_SHAPE), phasors, grid, **look
        )
    ]
    sample = np.array([maps.image[at] for at in spread_indices(maps.layout.shape[:-2], 5)])
    look = {"colormap": "turbo", "contrast_limits": colouring.lifetime_span(sample), "opacity": 0.7}
    return [*layers, image_layer(origin, "lifetime (ns)", shape, lifetimes, grid, **look)]
