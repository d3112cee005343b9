"""What is written on the canvas: a scale bar, the heights' colour bar, and the sliders' readings.

napari's sliders count their stops. The readings say where the plane on screen lies, in real units.
"""

from typing import Any
from weakref import proxy

from codedlight.io.result import HEIGHT
from codedlight.napari.grid import slider_stops
from codedlight.napari.layers import GRID, PART

READINGS = "codedlight"
"""The name of their overlay."""


def annotate(viewer: Any) -> None:
    """Keep these up to date from now on. A second call only shows the scale bar again."""
    from napari.components.overlays import TextOverlay

    overlays, seen = viewer.canvas.overlays, proxy(viewer)
    overlays.scale_bar.visible = True
    if READINGS in overlays:
        return
    overlay = overlays[READINGS] = TextOverlay(position="bottom_left")

    def update(*_: object) -> None:
        overlay.text = readings(seen)
        overlay.visible = bool(overlay.text)

    def added(event: Any) -> None:
        layer = event.value
        layer.events.visible.connect(update)
        if layer.metadata.get(PART) == HEIGHT:
            layer.colorbar.visible = True
        update()

    viewer.layers.events.inserted.connect(added, position="last")
    layers, dims = viewer.layers.events, viewer.dims.events
    for event in (layers.removed, layers.reordered, dims.point, dims.order, dims.ndisplay):
        event.connect(update, position="last")


def readings(viewer: Any) -> str:
    """A line for each slider with a unit, from the top layer that shows a plane there."""
    dims = viewer.dims
    found: dict[str, str] = {}
    for layer in viewer.layers:
        if layer.visible and GRID in layer.metadata and layer.ndim <= dims.ndim:
            grid = layer.metadata[GRID]
            stops = slider_stops(dims, layer)
            if all(0 <= at < n for at, n in zip(stops, layer.data.shape, strict=False)):
                axes = dict(zip(grid.names, range(dims.ndim - layer.ndim, dims.ndim), strict=False))
                own = grid.readings(stops)
                found |= {name: own[name] for name in own if axes[name] in dims.not_displayed}
    return "\n".join(f"{name} = {value}" for name, value in found.items())
