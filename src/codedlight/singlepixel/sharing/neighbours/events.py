"""Finding sudden local events: a step that stays, or a flash that lasts one frame.

    z = φ · pull / its standard deviation by chance

φ is a Gaussian blob, of a few widths, at any place in any frame. Where z is too large for chance,
that place gets the variance that makes the readings likeliest. The smoother then leaves the event
in its own frame. The rule is that of Tipping and Faul, "Fast marginal likelihood maximisation for
sparse Bayesian models", AISTATS 2003.
"""

from dataclasses import replace

import torch
from torch import Tensor

from codedlight.singlepixel.learned.prior import gaussian_matrix
from codedlight.singlepixel.sharing.neighbours.grid import Grid, averaging
from codedlight.singlepixel.sharing.neighbours.kalman import Smoothed
from codedlight.singlepixel.sharing.neighbours.process import Dynamics, Process

WIDTHS = (0.5, 1.0)
"""Of the blobs, in coarse cells."""
SIGMAS = 4.5
"""Chance takes z so far about once in a hundred frames, which costs them next to nothing."""
ECHO_FRAMES = 2
"""An event also shows, more weakly, so many frames away. Others there wait for the next round."""
MARGIN = 1.5
"""An event's variance is spread so much wider than its blob, since its shape is not known."""
MEDIAN_SQUARE = 0.455
"""Of a standard normal variable."""
MOST_GROWTH = 10.0
"""Of an event's variance in one round."""


def _scores(grid: Grid, pull: Tensor, width: float) -> tuple[Tensor, Tensor]:
    """z² (frames, y, x), and the variance by chance that it was divided by."""
    sums = grid.summed(pull.unflatten(2, grid.shape), width)
    # A few draws tell that variance poorly, but every reading spreads it over the whole field.
    by_chance = grid.averaged(sums[:, 1:].square().mean(1), 2.0)
    by_chance = by_chance.lerp(by_chance.mean((1, 2), keepdim=True), 1 / 3)
    by_chance = by_chance.maximum(torch.tensordot(averaging(len(sums), 1.5), by_chance, 1)) + 1e-30
    squares = sums[:, 0].square() / by_chance
    # If the whole series changes more than the model has learned yet, that is no event.
    return squares / (squares.median() / MEDIAN_SQUARE).clamp(min=1), by_chance


def _new_events(grid: Grid, smoothed: Smoothed) -> Tensor:
    """The variances (2, frames, y, x) of steps and flashes, at most one in any few frames."""
    pulls = smoothed.pull_of_change, smoothed.pull_of_flash
    scored = [_scores(grid, pull, width) for pull in pulls for width in WIDTHS]
    squares, by_chance = (torch.stack(part, 1) for part in zip(*scored, strict=True))
    squares[0, : len(WIDTHS)] = 0  # Nothing comes before the first frame to step from.
    best, places = squares.flatten(1).max(1)
    found = squares.new_zeros(2, len(best), *grid.shape)
    while best.max() > SIGMAS**2:
        frame = int(best.argmax())
        blob, row, column = map(int, torch.unravel_index(places[frame], squares.shape[1:]))
        kind, size = divmod(blob, len(WIDTHS))
        down, across = (gaussian_matrix(side, MARGIN * WIDTHS[size]) for side in grid.shape)
        variance = (best[frame] - 1) / by_chance[frame, blob, row, column]
        shape = torch.outer(down[row], across[column]).square()
        found[kind, frame] = variance * shape * (shape > 1e-4)
        best[max(frame - ECHO_FRAMES, 0) : frame + ECHO_FRAMES + 1] = 0
    return found


def with_events(
    dynamics: Dynamics, process: Process, smoothed: Smoothed
) -> tuple[Dynamics, Tensor, Tensor]:
    """Dynamics with better and new events, and the energies of change and flash that are left."""
    grid, variances, left = process.grid, [], []
    parts = (
        (dynamics.steps, process.change, smoothed.change * smoothed.pull_of_change),
        (dynamics.flashes, process.flash, smoothed.flash * smoothed.pull_of_flash),
    )
    for (known, field, energies), new in zip(parts, _new_events(grid, smoothed), strict=True):
        energies = energies.unflatten(2, grid.shape)
        own, by_chance = (
            grid.averaged(part, MARGIN * WIDTHS[0]).clamp(min=0)
            for part in (energies[:, 0], energies[:, 1:].mean(1))
        )
        variances.append(known * (own / (by_chance + 1e-9)).clamp(1e-3, MOST_GROWTH) + new)
        of_events = known / (field.deviations.square().view_as(known) + 1e-30)
        left.append(energies * (1 - of_events)[:, None])
    return replace(dynamics, steps=variances[0], flashes=variances[1]), left[0], left[1]
