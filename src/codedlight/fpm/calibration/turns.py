"""Which set of a cycle each image was really lit with.

A time point that was lost or stored twice leaves all that follow with the wrong set. A fit can
hardly tell, since so few frames suit another set's LEDs with a wrong specimen. But the bright-field
frames of any specimen must go together as their LEDs demand, and ``weak_object`` measures that.
"""

import numpy as np
import torch

from codedlight.core.arrays import Array, Sliceable
from codedlight.core.cycle import CYCLING_AXES, likeliest_offsets
from codedlight.core.remarks import Remarks, place
from codedlight.fpm.physics.sampling import Window
from codedlight.fpm.solvers.jobs import frames_under
from codedlight.fpm.solvers.tile_solver import TileSolver
from codedlight.fpm.solvers.weak_object import WeakObject

FREQUENCIES = 100
"""An image's frequencies count as so many independent ones, since the model is only first-order."""
START, CHANGE = 10.0, 15.0
"""The log odds against a series that begins with an offset, and against one that changes there."""


def _support(solver: TileSolver, window: Window, saved: Array) -> float:
    """The log likelihood of the frames under one set, or NaN if they show nothing."""
    unsolved = solver.unsolved(window, saved, solver.setup.channels // 2)
    if unsolved is None or not (likelihood := WeakObject(unsolved.tile)).informative:
        return np.nan
    return FREQUENCIES * float(likelihood(likelihood.stated[None], soft=0.1)[0])


@torch.inference_mode()
def lit_sets(
    solver: TileSolver, data: Sliceable, stored: list[int], window: Window
) -> tuple[Array, Remarks]:
    """The set of each image as one ``window`` shows it, and a line if any is not the stated one."""
    setup, cycle = solver.setup, solver.setup.cycle
    leading = setup.leading_shape(data.shape)
    stated, axes = setup.set_numbers(leading), setup.axes.named(len(leading))
    gains = np.empty((*leading, cycle))
    for index in np.ndindex(leading):
        saved = next(frames_under([window], data, [index], stored))[0]
        support = np.roll([_support(own, window, saved) for own in solver.sets], -stated[index])
        gains[index] = np.nan_to_num(support - support[0])
    offsets, is_slip = np.zeros(leading, int), np.zeros(leading, bool)
    others = [1 if axis in CYCLING_AXES else n for axis, n in zip(axes, leading, strict=True)]
    for rest in np.ndindex(*others):
        key = tuple(
            slice(None) if a in CYCLING_AXES else n for a, n in zip(axes, rest, strict=True)
        )
        found = likeliest_offsets(gains[key].reshape(-1, cycle), START, CHANGE)
        offsets[key] = found.reshape(offsets[key].shape)
        is_slip[key] = np.diff(found, prepend=0).reshape(offsets[key].shape)
    if not len(slips := np.argwhere(is_slip)):
        return stated, Remarks()
    where = f" from {place(axes, slips[0])} on, counted from 1" * bool(axes)
    line = (
        f"The frames belong to another set of patterns than stated{where}, and were solved with "
        "it. A time point may have been lost or stored twice there."
    )
    return (stated + offsets) % cycle, Remarks((line,), {"set_slips": slips.tolist()})
