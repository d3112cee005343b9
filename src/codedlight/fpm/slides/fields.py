"""A capture's fields one by one, and the mosaic that their positions span."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from math import prod

import numpy as np

from codedlight.core.arrays import Array, Sliceable
from codedlight.core.errors import InputError
from codedlight.core.layout import Layout
from codedlight.core.settings import Settings
from codedlight.fpm import workload
from codedlight.fpm.setup import FpmSetup
from codedlight.io.arrays.lazy import Box, LazyArray, box_shape

LEAST_SPAN, LEAST_COVER = 0.02, 1e-3
"""Positions are in another unit if they span less than this share of a frame, or if the fields
cover less than this share of the mosaic."""


class _Part(LazyArray):
    """Any array at one index of some of its axes, which are dropped."""

    def __init__(self, source: Sliceable, indices: Mapping[int, int]) -> None:
        kept = [side for axis, side in enumerate(source.shape) if axis not in indices]
        super().__init__(kept, source.dtype)
        self._source, self._indices = source, indices

    def read(self, box: Box) -> Array:
        sides, axes = iter(box), range(len(self._source.shape))
        key = tuple(self._indices[at] if at in self._indices else next(sides) for at in axes)
        return np.asarray(self._source[key]).reshape(box_shape(box))


def of_one_field(setup: FpmSetup) -> FpmSetup:
    """The setup without its p axis."""
    names = tuple(name for name in setup.axes.names if name != "p")
    return setup.replace(axes=setup.axes.replace(names=names, positions_um=None))


def field_settings(settings: Settings) -> Settings:
    """What each field is solved with. A picture in colour is made of the whole mosaic."""
    return replace(settings, stitch=False, rgb=False)


def stated_positions_um(setup: FpmSetup, settings: Settings) -> Array:
    """(fields, yx). Raises InputError if no mosaic can be made with these options."""
    if setup.axes.positions_um is None:
        raise InputError(
            'a mosaic needs the stage\'s positions. Give [axes] names = ["p"] and positions_um = '
            "[[x, y], ...], with a pair for each field."
        )
    if settings.region is not None:
        raise InputError(
            "a mosaic takes whole fields, and has no region. Leave one of the two out: without "
            "stitch, the region is solved in every field."
        )
    return np.array(setup.axes.positions_um)[:, ::-1]


@dataclass(frozen=True)
class Fields:
    """The data of a capture that has a p axis."""

    setup: FpmSetup
    data: Sliceable

    def __len__(self) -> int:
        return self._lengths["p"]

    def __getitem__(self, number: int) -> LazyArray:
        """All of one field, at every time point and plane."""
        return _Part(self.data, {list(self._lengths).index("p"): number})

    def first_scan(self, number: int) -> LazyArray:
        """One field at its first time point, in the middle of any stack."""
        at = {"p": number, "z": self._lengths.get("z", 0) // 2}
        return _Part(self.data, {axis: at.get(name, 0) for axis, name in enumerate(self._lengths)})

    def first_setup(self, setup: FpmSetup) -> FpmSetup:
        """``setup`` as it describes a ``first_scan``."""
        return of_one_field(setup).of_set(self._lengths.get("z", 0) // 2)

    @property
    def _lengths(self) -> dict[str, int]:
        return self.setup.axes.lengths(self.setup.leading_shape(self.data.shape))


def field_layout(setup: FpmSetup, settings: Settings, data_shape: tuple[int, ...]) -> Layout:
    """That of each solved field."""
    names = list(setup.axes.lengths(setup.leading_shape(data_shape)))
    if "p" not in names:
        raise InputError(
            f"the frames are shaped {data_shape}, which is one field and has no axis p. Give every "
            "field of the slide, or leave out stitch."
        )
    shape = tuple(side for axis, side in enumerate(data_shape) if axis != names.index("p"))
    return setup.microscope.layout(of_one_field(setup), field_settings(settings), shape)


def mosaic_layout(setup: FpmSetup, settings: Settings, data_shape: tuple[int, ...]) -> Layout:
    """The smallest rectangle that holds every field, in place of the p axis."""
    span_um = np.ptp(positions_um := stated_positions_um(setup, settings), axis=0)
    field = field_layout(setup, settings, data_shape)
    assert field.pixel_um is not None
    sides, count = np.array(field.shape[-2:]), len(positions_um)
    shape = np.round(span_um / field.pixel_um + sides).astype(int).tolist()
    huddled = count > 1 and (span_um < LEAST_SPAN * sides * field.pixel_um).all()
    if huddled or count * sides.prod() < LEAST_COVER * prod(shape):
        height_um, width_um = sides * field.pixel_um
        raise InputError(
            f"[axes] positions_um span {span_um[1]:,.6g} × {span_um[0]:,.6g} µm, and one frame "
            f"{width_um:,.0f} × {height_um:,.0f} µm. Give them in micrometres, and only for fields "
            "that lie side by side."
        )
    if prod(shape) > workload.MOST_PLANE_PIXELS:
        raise InputError(
            f"the mosaic would be {shape[0]:,} × {shape[1]:,} pixels, and the limit is "
            f"{workload.MOST_PLANE_PIXELS:,} in all. Stitch the slide in parts."
        )
    return replace(field, shape=(*field.shape[:-2], *shape))
