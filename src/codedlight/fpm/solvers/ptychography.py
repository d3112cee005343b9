"""Ptychography with no learned model: an opening that is put to the test, and then the rest."""

from collections.abc import Sequence
from dataclasses import replace

from codedlight.core.settings import Quality
from codedlight.fpm.diagnostics.verdict import FAINT
from codedlight.fpm.physics.estimate import Estimate
from codedlight.fpm.solvers import multiplexed, sequential
from codedlight.fpm.solvers.exposure import best_exposed
from codedlight.fpm.solvers.prediction import (
    LEAST_GAIN,
    Prediction,
    predict_hidden,
    with_patches_hidden,
)
from codedlight.fpm.solvers.refinement import Stage
from codedlight.fpm.solvers.tile import Tile

MOST_FURTHER, FURTHER_EVALUATIONS, FURTHER_STRAY = 2, 20, 0.1
"""An unconvincing opening runs its last stage so many more times, with these ``Stage`` values."""


def run(tile: Tile, plan: Sequence[Stage], estimate: Estimate | None = None) -> Estimate:
    """The plan's stages, by the solver that suits the tile's frames."""
    solve = multiplexed.solve if tile.grid.modes.multiplexed else sequential.solve
    return solve(tile, plan, estimate)


def put_to_test(tile: Tile, plan: Sequence[Stage] | None = None) -> tuple[Estimate, Prediction]:
    """A fit to all but a patch of each frame, and how it predicts those.

    The default plan is the opening, which goes on while it predicts badly but ever better. It also
    finds the exposure of multiplexed dark-field frames.
    """
    solver = multiplexed if tile.grid.modes.multiplexed else sequential
    hidden = with_patches_hidden(tile)

    def tested(start: Estimate | None) -> tuple[Estimate, Prediction]:
        fit = run(hidden, plan or solver.OPENING, start)
        return fit, predict_hidden(tile, fit)

    if tile.grid.modes.multiplexed and tile.usable.any() and tile.one_set:
        estimate, prediction = tested(multiplexed.fit_bright_field(hidden, tile))
    elif tile.grid.modes.multiplexed and tile.usable.any() and not plan:
        estimate, prediction = best_exposed(hidden, multiplexed.fit_bright_field(hidden), tested)
    else:
        estimate, prediction = tested(None)
    further = replace(solver.OPENING[-1], evaluations=FURTHER_EVALUATIONS, stray=FURTHER_STRAY)
    for _ in range(0 if plan else MOST_FURTHER):
        if not prediction.error > solver.UNCONVINCING or prediction.contrast < FAINT:
            break
        earlier, estimate = prediction, run(hidden, [further], estimate)
        prediction, estimate = predict_hidden(tile, estimate), replace(estimate, settled=False)
        if prediction.gain_over(earlier) < LEAST_GAIN:
            break
    return estimate, prediction


def finished(tile: Tile, start: Estimate, quality: Quality) -> Estimate:
    """The fit to all of every frame, from the estimate that ``put_to_test`` gave."""
    solver = multiplexed if tile.grid.modes.multiplexed else sequential
    return run(tile, solver.CLOSING[quality], start)
