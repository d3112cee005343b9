"""Cells that live: each crawls along its own path, turns, changes shape, and may grow."""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import map_coordinates

from benchmarks.fpm_simulator import specimens
from benchmarks.fpm_simulator.specimens import PLACING_TRIES, RING_UM, Canvas, Cell

WANDER_RAD = 0.35
"""A cell's heading changes by about this much from one time point to the next."""
TURNING, KNEADING = 0.3, 0.3
"""A cell's rim moves by about these shares of its centre's step, as it turns and is stretched."""
PORTRAIT_STEP_UM = 0.25
"""A cell is drawn once, this finely, and every time point samples that drawing."""


class Life(NamedTuple):
    """One cell at each time point."""

    cells: list[Cell]
    turns_rad: np.ndarray
    stretches: np.ndarray
    """Its length over its first, while its area stays."""
    portrait: np.ndarray
    """Its first phase, about its centre."""


def _life(first, count, step_um, growth, random):
    """``growth`` is the share by which its area, and so its mass, rises at each time point."""
    headings = random.uniform(0, 2 * np.pi) + np.cumsum(random.normal(0, WANDER_RAD, count))
    steps = step_um * random.uniform(0.5, 1.5) * np.exp(1j * headings)
    places = complex(first.x_um, first.y_um) + np.cumsum(steps) - steps[0]
    widths = first.width_um * (1 + growth) ** (np.arange(count) / 2)
    cells = [Cell(p.real, p.imag, w, first.peak_rad) for p, w in zip(places, widths, strict=True)]
    turns, strains = np.cumsum(random.normal(0, 2 * step_um / first.width_um, (2, count)), axis=1)
    return cells, TURNING * turns, np.exp((KNEADING * strains).clip(-0.1, 0.1))


def _portrait(cell, random):
    side = 2 * round(cell.disc_um / PORTRAIT_STEP_UM)
    canvas, middle = Canvas(side, PORTRAIT_STEP_UM, 1), side * PORTRAIT_STEP_UM / 2
    return specimens.cell_phase(canvas, [cell._replace(x_um=middle, y_um=middle)], random)


def _apart(one, other):
    return np.hypot(one.x_um - other.x_um, one.y_um - other.y_um) > (
        one.disc_um + other.disc_um + RING_UM
    )


def scatter_lives(side_um, cells, count, step_um, random, growth=0.02, widths_um=(20, 50)):
    """Up to so many cells over ``count`` time points. Every third one grows.

    The frame always holds each cell and its ring, and none enters another's ring.
    """
    lives = []
    for number, width in enumerate(sorted(random.uniform(*widths_um, cells), reverse=True)):
        peak = random.uniform(1, 4)
        for x, y in random.uniform(0, side_um, (PLACING_TRIES, 2)):
            first = Cell(x, y, width, peak)
            path, *shapes = _life(first, count, step_um, growth * (number % 3 == 1), random)
            free = all(all(map(_apart, path, other.cells)) for other in lives)
            if free and all(cell.lies_within(side_um) for cell in path):
                lives.append(Life(path, *shapes, _portrait(first, random)))
                break
    return lives


def phase_at(canvas, lives, time):
    """The unwrapped phase of these cells at one time point, in radians."""
    phase = np.zeros((canvas.side, canvas.side), np.float32)
    places_um = (np.arange(canvas.side) + 0.5) * canvas.step_um - canvas.margin_px * canvas.pixel_um
    for cells, turns_rad, stretches, portrait in lives:
        cell = cells[time]
        y, x = places_um - cell.y_um, places_um - cell.x_um
        rows, columns = abs(y) < cell.disc_um + RING_UM, abs(x) < cell.disc_um + RING_UM
        place = (x[columns] + 1j * y[rows, None]) * np.exp(-1j * turns_rad[time])
        place *= cells[0].width_um / cell.width_um / PORTRAIT_STEP_UM
        within = np.array([place.imag * stretches[time], place.real / stretches[time]])
        phase[np.ix_(rows, columns)] += map_coordinates(portrait, within + (len(portrait) - 1) / 2)
    return phase
