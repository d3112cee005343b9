"""Whether a tile that was predicted badly lies at other depths than it was solved at.

The shapes that its bright-field frames suggest are each put to the same test as the tile was. One
that passes, and predicts far better, is the cause.
"""

from dataclasses import replace

import numpy as np
import torch

from codedlight.core.arrays import Array
from codedlight.fpm.diagnostics.verdict import BAD_FIT, Misplaced, TileDiagnostics
from codedlight.fpm.physics.sampling import Window
from codedlight.fpm.sections import Shape, axial_resolution_um, sliced, unsliced
from codedlight.fpm.setup import FpmSetup
from codedlight.fpm.solvers import ptychography
from codedlight.fpm.solvers.depth_search import suggested_shapes
from codedlight.fpm.solvers.prediction import DECISIVE
from codedlight.fpm.solvers.tile import Tile
from codedlight.fpm.solvers.tile_solver import TileSolver

WORTH_A_LOOK = 0.15
"""With a smaller prediction error, no other shape could do far better."""
FAR_BETTER = DECISIVE**2
"""Slices have more unknowns, which explain some of any fault. So they must win by this factor."""


def worth_a_look(tile: TileDiagnostics) -> float:
    """How much of a tile's structure went unpredicted, or zero if too little did."""
    error = tile.prediction_error or 0
    return error * tile.contrast * (error > WORTH_A_LOOK and not tile.contradicts_patterns)


def _advice(shape: Shape) -> str:
    if shape.uneven:
        return "The slide is tilted or uneven. Give --all-in-focus, with no depths."
    depths = ",".join(f"{depth:z.3g}" for depth in shape.depths_um)
    if len(shape.depths_um) == 1:
        return f"The specimen is thin, and lies at {depths} µm. Leave out the depths."
    return f"The specimen is thick. Give --depths={depths}, or a range that covers those depths."


def _rivals(solved: FpmSetup, tile: Tile) -> list[Shape]:
    """Those that the specimen as it was ``solved`` does not include."""
    shapes, optics = suggested_shapes(tile), solved.optics
    if not optics.depths_um:
        return shapes[1:]
    depths_um, reach_um = (
        np.add(optics.depths_um, optics.defocus_um[0]),
        axial_resolution_um(solved),
    )
    missed = [
        shape
        for shape in shapes
        if any(abs(depths_um - depth).min() > reach_um for depth in shape.depths_um)
    ]
    return [shape for shape in shapes if shape.uneven or shape in missed] if missed else []


@torch.inference_mode()
def misplacement(
    solver: TileSolver, window: Window, saved: Array, channel: int, error: float
) -> Misplaced | None:
    """For the frames of a tile that ``solver`` left with this prediction error."""
    thin = replace(solver, setup=unsliced(solver.setup), all_in_focus=False)
    if (fit := thin.unsolved(window, saved, channel)) is None:
        return None
    errors = {}
    for shape in _rivals(solver.setup, fit.tile):
        rival = replace(thin, setup=sliced(thin.setup, shape.depths_um), all_in_focus=shape.uneven)
        if (start := rival.unsolved(window, saved, channel)) is not None:
            errors[shape] = ptychography.put_to_test(start.tile)[1].error
    passed = [shape for shape, own in errors.items() if own < min(BAD_FIT, error / FAR_BETTER)]
    if not passed:
        return None
    least = min(errors[shape] for shape in passed)
    simplest = next(shape for shape in passed if errors[shape] <= DECISIVE * least)
    return Misplaced(_advice(simplest), errors[simplest], FAR_BETTER * errors[simplest])
