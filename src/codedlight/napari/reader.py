"""Opening what is dropped on the viewer, and File > Open Sample. Pixels are read when shown."""

import sys
from collections.abc import Callable
from pathlib import Path

from codedlight.api.files import load, open_result
from codedlight.api.simulation import demo_capture
from codedlight.core.errors import InputError
from codedlight.io.formats.kinds import HDF5_SUFFIXES, TIFF_SUFFIXES
from codedlight.napari.captions import annotate
from codedlight.napari.layers import LayerData, Origin, capture_layers, result_layers

RESULT_SUFFIXES = (*TIFF_SUFFIXES, ".zarr")
CAPTURE_SUFFIXES = (".toml", *HDF5_SUFFIXES)

Paths = str | list[str]


def get_reader(path: Paths) -> Callable[[Paths], list[LayerData]] | None:
    """A reader, or None for what is another plugin's. A faulty capture is ours, to say why."""
    return _read_for_viewer if all(map(_is_ours, _each(path))) else None


def _read_for_viewer(paths: Paths) -> list[LayerData]:
    """napari does not tell a reader which viewer asks, so that is taken to be the current one."""
    if (napari := sys.modules.get("napari")) and (viewer := napari.current_viewer()):
        annotate(viewer)
    return read(paths)


def read(paths: Paths) -> list[LayerData]:
    """The layers of captures and saved results."""
    return [layer for path in _each(paths) for layer in _layers(path)]


def _each(paths: Paths) -> list[Path]:
    return [Path(path) for path in (paths if isinstance(paths, list) else [paths])]


def _is_ours(path: Path) -> bool:
    if path.suffix.lower() not in RESULT_SUFFIXES:
        files = path.iterdir() if path.is_dir() else [path]
        return any(file.suffix.lower() in CAPTURE_SUFFIXES for file in files)
    try:
        open_result(path)
    except InputError:
        return False
    return True


def _layers(path: Path) -> list[LayerData]:
    if path.suffix.lower() in RESULT_SUFFIXES:
        name = path.stem.removesuffix(".ome")
        return result_layers(Origin(name, result=open_result(path), path=path.resolve()))
    capture = load(path)
    folder = path if path.is_dir() else path.parent
    return capture_layers(Origin(capture.name, capture, path=folder.resolve()))


def single_pixel_sample() -> list[LayerData]:
    return capture_layers(Origin("simulated nuclei", demo_capture("single-pixel")))


def fpm_sample() -> list[LayerData]:
    return capture_layers(Origin("simulated cells", demo_capture("fpm")))
