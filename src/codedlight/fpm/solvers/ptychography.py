"""Ptychography with no learned model: an opening that is put to the test, and then the rest."""

from collections.abc import Sequence

from codedlight.core.settings import Quality
from codedlight.fpm.physics.grid import Estimate
from codedlight.fpm.solvers import multiplexed, sequential
from codedlight.fpm.solvers.prediction import Prediction, predict_hidden, with_patches_hidden
from codedlight.fpm.solvers.refinement import Stage
from codedlight.fpm.solvers.tile import Tile


def run(tile: Tile, plan: Sequence[Stage], estimate: Estimate | None = None) -> Estimate:
    """The plan's stages, by the solver that suits the tile's frames."""
    solve = multiplexed.solve if tile.grid.modes.multiplexed else sequential.solve
    return solve(tile, plan, estimate)


def put_to_test(tile: Tile, plan: Sequence[Stage] | None = None) -> tuple[Estimate, Prediction]:
    """A fit to all but a patch of each frame, and how it predicts those. By default the opening."""
    solver = multiplexed if tile.grid.modes.multiplexed else sequential
    estimate = run(with_patches_hidden(tile), plan or solver.OPENING)
    return estimate, predict_hidden(tile, estimate)


def finished(tile: Tile, opened: Estimate, quality: Quality) -> Estimate:
    """The fit to all of every frame, from the estimate that ``put_to_test`` gave."""
    solver = multiplexed if tile.grid.modes.multiplexed else sequential
    return run(tile, solver.CLOSING[quality], opened)
