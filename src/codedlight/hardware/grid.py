"""Stepping a stage over a grid of fields, row by row and back and forth."""

import numpy as np

from codedlight.core.arrays import Array
from codedlight.core.errors import InputError
from codedlight.hardware.config import Hardware, XyStageTable
from codedlight.hardware.devices import DeviceError, XyStage

SLIDE_UM = 75_000.0
"""The length of a slide. A larger grid needs the stage's travel stated."""
ARRIVED = 0.05
"""A stage has arrived within this share of a frame. Stitching looks twice as far."""


def snake(columns: int, rows: int) -> Array:
    """(fields, xy): each field's column and row from the middle. Every other row runs backwards."""
    y, x = np.indices((rows, columns))
    x[1::2] = x[1::2, ::-1]
    return np.column_stack([x.ravel() - (columns - 1) / 2, y.ravel() - (rows - 1) / 2])


class Grid:
    """The fields of ``hardware.grid``, about where the stage is. Raises InputError if out of reach.

    ``frame_um`` is a frame's width and height on the slide.
    """

    def __init__(self, stage: XyStage, hardware: Hardware, frame_um: tuple[float, float]) -> None:
        assert hardware.grid is not None
        table = hardware.xy_stage or XyStageTable()
        self._stage, self._within_um = stage, ARRIVED * min(frame_um)
        self._home_um, self._moved = np.array(stage.position_um()), False
        signs = np.where([table.mirror_x, table.mirror_y], -1, 1)
        to_image = np.diag(signs)[:: -1 if table.swapped else 1]
        steps_um = snake(*hardware.grid) * frame_um * (1 - hardware.overlap)
        self._targets_um = self._home_um + steps_um @ to_image
        self.positions_um = (self._targets_um @ to_image.T).round(3)
        """(fields, xy): the stage's, along the image's axes as far as ``xy_stage`` tells them."""
        self._check_travel(table)

    def _check_travel(self, table: XyStageTable) -> None:
        spans = zip(self._targets_um.min(axis=0), self._targets_um.max(axis=0), strict=True)
        for number, (axis, (low, high)) in enumerate(zip("xy", spans, strict=True)):
            needs = f"the grid needs the stage's {axis} from {low:,.0f} to {high:,.0f} µm"
            if table.travel_um is None and high - low > SLIDE_UM:
                raise InputError(
                    f"{needs}, which is longer than a slide. Take fewer fields, or give "
                    "[hardware.xy_stage] travel_um."
                )
            least, most = table.travel_um[number] if table.travel_um else (low, high)
            if low < least or high > most:
                raise InputError(
                    f"{needs}, but its travel_um is {least:,.0f} to {most:,.0f}. Take fewer "
                    "fields, or start nearer to the middle."
                )

    def go_to(self, number: int) -> None:
        """Raises DeviceError if the stage says that it has stopped elsewhere."""
        self._moved = True
        x_um, y_um = self._targets_um[number].tolist()
        self._stage.move_to(x_um, y_um)
        x_off, y_off = np.subtract(self._stage.position_um(), (x_um, y_um))
        if not (off_um := np.hypot(x_off, y_off)) <= self._within_um:
            raise DeviceError(
                f"the stage stopped {off_um:,.0f} µm short of field {number + 1}, at "
                f"({x_um:,.0f}, {y_um:,.0f}) µm. Look for an obstacle or the end of its travel."
            )

    def go_home(self) -> None:
        """Return to where the stage was, if it has left."""
        if self._moved:
            self._stage.move_to(*self._home_um.tolist())
