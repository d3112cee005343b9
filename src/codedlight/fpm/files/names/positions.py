"""Which LED of a setup each position in a file's name is."""

import numpy as np

from codedlight.core.arrays import Array
from codedlight.core.errors import InputError
from codedlight.fpm.files.names.scans import IGNORE_NAMES, NamedScan
from codedlight.fpm.physics.leds import illumination_na, led_positions_mm, neighbour_distances
from codedlight.fpm.setup import Leds

OFF_CELL = 0.1
"""A rounded position may miss its LED by this share of the way to the next."""
MOST_STEPS = 4
"""Positions are a grid's if they span no more steps than this many times their number of values."""
EXPLAINED = 0.95
"""Names fit a table if a linear map of them explains this share of its variance. That leaves room
for a dome, or for directions against positions."""


def led_numbers(scan: NamedScan, leds: Leds) -> tuple[list[int], str] | None:
    """Each label's place in the layout, and a phrase on how they were matched.

    None where two bare numbers turn out to be something else.
    """
    as_built = leds.replace(
        mirror_x=False, rotation_deg=0, offset_mm=(0, 0), use=None, brightness=(), corrections_na=()
    )
    is_grid = leds.layout == "grid" and scan.unit != "na"
    if scan.kind == "pair":
        # In a snake, the second number may count steps along the row.
        may_count = leds.order == "snake" and scan.labels.min() >= 0
        return _on_grid(scan, leds, as_built) if is_grid and not may_count else None
    found = _on_grid(scan, leds, as_built) if is_grid else None
    if found is None and not (is_grid and lattice_step(scan.labels)):
        found = _in_table(scan, leds, as_built)
    if found is None:
        raise InputError(_misfit(scan, leds), scan.folder)
    return found


def lattice_step(positions: Array) -> float | None:
    """The spacing of the square grid that (count, 2) positions lie on, if they lie on one."""
    values = [np.unique(column) for column in positions.T]
    least = min(float(np.diff(own).min(initial=np.inf)) for own in values)
    widest = max(values, key=np.ptp)
    steps = round(np.ptp(widest) / least)
    step = float(np.ptp(widest)) / steps  # Rounding in the names matters least over the span.
    is_dense = steps <= MOST_STEPS * len(widest)
    return step if is_dense and _are_whole((positions - positions[0]) / step) else None


def _are_whole(values: Array) -> bool:
    return bool(abs(values - values.round()).max() < OFF_CELL)


def _on_grid(scan: NamedScan, leds: Leds, as_built: Leds) -> tuple[list[int], str] | None:
    assert leds.shape is not None
    assert leds.pitch_mm is not None
    sides = np.array(leds.shape[::-1])
    cells = (led_positions_mm(as_built)[:, :2] / leds.pitch_mm + (sides - 1) / 2).round()
    for across, positions in (("x", scan.labels), ("y", scan.labels[:, ::-1])):
        for step in _steps(scan, leds.pitch_mm, sides):
            steps = positions / step
            if not _are_whole(steps - steps[0]) or (np.ptp(steps, axis=0).round() >= sides).any():
                continue
            corner = _corner(steps, sides, scan.unit == "mm")
            if len(steps) == leds.count:  # They are the LEDs in use, wherever those lie.
                own = steps.min(axis=0) - cells[leds.numbers].min(axis=0)
                corner = own if ((steps - own).round() < sides).all() else corner
            number = {tuple(cell): at for at, cell in enumerate(cells.tolist())}
            numbers = [number[tuple(cell)] for cell in (steps - corner).round().tolist()]
            x, y = (corner + (sides - 1) / 2) * step
            middle = f"x = {x:zg}, y = {y:zg}"
            if scan.kind == "pair":
                middle = f"row {y:zg}, column {x:zg}"
                middle += f", with the {'row' if across == 'x' else 'column'} first in each name"
            elif across == "y":
                middle = f"x = {y:zg}, y = {x:zg}, with x down its rows as [leds] shape requires"
            return numbers, f"The grid's middle is at {middle}."
    return None


def _steps(scan: NamedScan, pitch_mm: float, sides: Array) -> list[float]:
    """What the step from one LED to the next may be in the names, the likeliest first."""
    if scan.unit == "mm":
        return [pitch_mm]
    if (own := lattice_step(scan.labels)) is None:
        return [1.0]
    fills = round(np.ptp(scan.labels, axis=0).max() / own) + 1 == sides.max()
    return [own] if fills or abs(own / pitch_mm - 1) < OFF_CELL else [1.0, own]


def _corner(steps: Array, sides: Array, from_middle: bool) -> Array:
    """The (x, y) of the grid's first cell, in the names' steps.

    Names count from 0, from 1, or with signs from the middle. Of the ways that keep a partial scan
    on the grid, the one that centres it best is taken. With no such way, it is centred.
    """
    low, high = steps.min(axis=0), steps.max(axis=0)
    corners = [np.zeros(2), np.ones(2)]
    if from_middle or low.min() < 0:
        corners = [-(sides - 1) / 2, -(sides // 2), -((sides - 1) // 2)]
    possible = [
        corner
        for corner in corners
        if _are_whole(low - corner)
        and (low - corner).round().min() >= 0
        and ((high - corner).round() < sides).all()
    ]
    centred = low - (sides - 1 - (high - low).round()) // 2
    middle = (low + high - sides + 1) / 2
    return np.asarray(min(possible, key=lambda own: abs(own - middle).sum(), default=centred))


def _in_table(scan: NamedScan, leds: Leds, as_built: Leds) -> tuple[list[int], str] | None:
    """By their values if those are the table's, and otherwise by the figure that they make."""
    from scipy.optimize import linear_sum_assignment
    from scipy.spatial import KDTree, distance_matrix

    names, in_na = scan.labels, scan.unit == "na" or (scan.unit is None and leds.na is not None)
    table = illumination_na(as_built) if in_na else led_positions_mm(as_built)[:, :2]
    misses, nearest = KDTree(table).query(names)
    is_near = misses <= OFF_CELL * neighbour_distances(table)[nearest]
    if is_near.all() and len(set(nearest)) == len(names):
        return nearest.tolist(), ""
    if len(names) not in (leds.count, leds.total):
        return None
    numbers = np.array(leds.numbers if len(names) == leds.count else range(leds.total))
    names, table = _standardised(names), _standardised(table[numbers])
    are_swapped = abs((names * table[:, ::-1]).mean(axis=0)).min() > EXPLAINED
    if _explain(names, table) and not are_swapped:
        return numbers.tolist(), ""
    order = linear_sum_assignment(distance_matrix(names, table) ** 2)[1]
    if not _explain(names, table[order]):
        return None
    return numbers[order].tolist(), "Their x and y were taken to run as those of [leds] do."


def _standardised(points: Array) -> Array:
    centred = points - points.mean(axis=0)
    return np.asarray(centred / np.sqrt((centred**2).mean() or 1))


def _explain(names: Array, table: Array) -> bool:
    """Whether standardised positions, row for row, are a linear map of the names'."""
    residual = table - names @ np.linalg.lstsq(names, table, rcond=None)[0]
    return bool((residual**2).mean() < 1 - EXPLAINED)


def extent(scan: NamedScan) -> str:
    """The range of the names' positions, in words."""
    (left, top), (right, bottom) = scan.labels.min(axis=0), scan.labels.max(axis=0)
    x, y = ("columns", "rows") if scan.kind == "pair" else ("x", "y")
    return f"{x} from {left:g} to {right:g} and {y} from {top:g} to {bottom:g}"


def _misfit(scan: NamedScan, leds: Leds) -> str:
    stated = f"the {leds.count} LEDs of [leds]"
    if leds.layout == "grid" and leds.shape:
        stated = f"[leds] shape = {list(leds.shape)}"
        stated += f" with pitch_mm = {leds.pitch_mm:g}" * (scan.unit == "mm")
    return (
        f"the frames' names give {len(scan.files)} LEDs, with {extent(scan)}, which do not fit "
        f"{stated}. Correct [leds], or {IGNORE_NAMES}."
    )
