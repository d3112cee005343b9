"""From a window of consecutive frames to what each would have read under the whole cycle.

The motion and the change are learned on a coarse grid, which is quick and holds all that one frame
can show. The last round is on a fine one, which holds all that the cycle can.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from codedlight.core.devices import CPU
from codedlight.core.settings import Quality
from codedlight.singlepixel.per_frame import PerFrame
from codedlight.singlepixel.physics.cosines import cosine_basis
from codedlight.singlepixel.physics.forward import ForwardModel
from codedlight.singlepixel.physics.patterns import coarsest
from codedlight.singlepixel.setup import SinglePixelSetup
from codedlight.singlepixel.sharing.neighbours.grid import (
    Grid,
    averaging,
    interpolated,
    resampled,
    rows_on,
    shape_for,
)
from codedlight.singlepixel.sharing.neighbours.kalman import smooth
from codedlight.singlepixel.sharing.neighbours.learning import learned
from codedlight.singlepixel.sharing.neighbours.process import Dynamics, Process, Series
from codedlight.singlepixel.sharing.neighbours.start import Start, repeat_lag
from codedlight.singlepixel.solvers.upsampling import Upsampler

COARSE_CELLS, LEAST_CELLS = 4.3, 144
"""The coarse grid has so many cells for each pattern of a set, and never fewer than these."""
FINE_CELLS: dict[Quality, float] = {"fast": 1.1, "best": 1.45}
"""The fine grid has so many for each pattern of the cycle."""
FINEST, FINER_SHARE = 2.5, 0.3
"""It has so many times more if detail beyond it would add over this share to the noise."""
MOST_COARSE_CELLS, MOST_CELLS = 1024, 4096
"""Time grows with the square of the cells, and so does memory: 64 MB for each covariance."""
MOST_PATTERNS, MOST_VALUES = 4096, 2**27
"""In a whole cycle. More would measure detail that no such grid holds, or take too much memory."""
ROUNDS: dict[Quality, int] = {"fast": 2, "best": 4}
"""Of learning."""
RESTLESS = 4.0
"""The first images allow for so much more change than is expected, lest motion blur them."""
MOST_FIRST_CHANGE = 0.2
"""Of the specimen's variance. Any more may well be motion, which is to have the first chance."""
DRAWS = 8
"""So many random series are smoothed beside the real one."""
MEAN_ERROR = 0.01
"""Each frame was divided by its mean, which is taken to be known so well."""
LEAST_NOISE = 0.01
"""Of the readings' spread. Neither patterns nor motion are known any better."""
LEFT_OUT = 1e8
"""The factor on the variance of a reading that must inform nothing."""


def can_share(setup: SinglePixelSetup) -> bool:
    """Whether the setup's cycle is within the limits."""
    count = setup.cycle_count
    if count > MOST_PATTERNS or min(setup.pattern_shape) < 2:
        return False
    shape = coarsest(setup.whole_cycle).pattern_shape
    return min(shape) > 1 and count * math.prod(shape) <= MOST_VALUES


@dataclass(frozen=True)
class Shared(PerFrame):
    """Each frame as its neighbours and its own readings show it, in units of its mean."""

    values: Tensor
    """(frames, all the cycle's patterns)."""
    blind_values: Tensor | None
    """The same without the readings of some patterns, which can then test a model."""
    variances: Tensor
    """(frames,): of those values' errors."""
    noise: Tensor
    """(frames,): the variance of its readings, as the whole window shows it."""
    errors: Tensor
    """(frames, y, x): the variance of each cell of the fine grid."""
    period: Tensor
    """(frames,): the finest that keeps half its contrast, over the root of the field's area."""
    novelty: Tensor
    """(frames,): the share of its variance that the likelier neighbour does not have."""
    support: Tensor
    """(frames,): the log odds, for each reading, that the sets of its cycle predict each other,
    over their being unrelated readings of the sizes that a specimen would give."""
    usual_support: Tensor
    """(frames,): what a restless specimen of this contrast would give under these patterns."""


class OnGrid(NamedTuple):
    """The sets as one grid sees them."""

    grid: Grid
    rows: Tensor
    """(sets, count + 1, cells). Each set's last row measures the mean."""


class Sets:
    """A cycle's patterns, as they measure an image that has been divided by its mean."""

    def __init__(self, setup: SinglePixelSetup) -> None:
        forward = ForwardModel.from_setup(coarsest(setup.whole_cycle))
        self.count, self.shape = setup.pattern_count, forward.pattern_shape
        rows = torch.cat([forward.coarse_rows(*block) for block in forward.matrix.blocks()])
        size = float(rows.abs().sum((1, 2)).mean())
        self.unit = size * forward.zoom**2
        """The measurement that counts as 1, for an image whose mean is 1."""
        mean = rows.new_full((setup.cycle, 1, *self.shape), 1 / math.prod(self.shape))
        self._rows = torch.cat([rows.unflatten(0, (setup.cycle, -1)) / size, mean], 1)
        self.flat = self._rows.sum((2, 3))
        """(sets, count + 1): the readings of an even field."""
        down, across = (cosine_basis(side) for side in self.shape)
        cosines = down @ self._rows @ across.T * math.sqrt(math.prod(self.shape))
        self.coarse = self.on(min(coarse_cells(self.count), MOST_COARSE_CELLS))
        self.start = Start(cosines, self.flat, self.coarse.grid.shape)
        self._energies, self._zoom = cosines.square_(), forward.zoom
        self._upsample = Upsampler(self.shape, forward.zoom, CPU)

    def enlarged(self, images: Tensor) -> Tensor:
        """Images (frames, y, x) of any grid on the setup's, with no negative light."""
        cells = resampled(images, self.shape).clamp(min=0) * self._zoom**2
        return self._upsample(cells, non_negative=True, keep_sums=True)

    def on(self, cells: float) -> OnGrid:
        """The sets on a grid of about so many cells."""
        shape = shape_for(cells, self.shape)
        return OnGrid(Grid(shape), rows_on(self._rows, shape).flatten(2))

    def series(self, values: Tensor, variances: Tensor, sets: Tensor, is_known: bool) -> Series:
        """Frames (frames, count) in units of ``unit`` times their mean, with that mean added."""
        spread = (values - self.flat[sets, :-1]).square().mean(1).median()
        variances = variances + LEAST_NOISE**2 * spread + 1e-12
        ones = torch.ones_like(values[:, :1])
        variances = torch.cat([variances, MEAN_ERROR**2 * ones], 1)
        return Series(torch.cat([values, ones], 1), variances, sets, is_known)

    def unresolved(self, dynamics: Dynamics, shape: tuple[int, int]) -> Tensor:
        """The variance (sets, count + 1) that detail finer than a grid adds to the readings."""
        beyond = dynamics.spectrum.clone()
        beyond[: shape[0], : shape[1]] = 0
        return self._energies.flatten(2) @ beyond.flatten()


def coarse_cells(count: int) -> float:
    """How many cells hold all that so many patterns can show."""
    return max(COARSE_CELLS * count, LEAST_CELLS)


class Window:
    """Shares between the frames of any window of one instrument."""

    def __init__(self, setup: SinglePixelSetup, quality: Quality) -> None:
        self.sets, self._rounds = Sets(setup), ROUNDS[quality]
        cells = coarse_cells(setup.pattern_count)
        self._coarse = self.sets.coarse
        cells = max(cells, FINE_CELLS[quality] * setup.cycle_count)
        self._fine, self._finest = (self.sets.on(min(n * cells, MOST_CELLS)) for n in (1, FINEST))

    def _process(self, on: OnGrid, series: Series, dynamics: Dynamics, moves: bool) -> Process:
        unresolved = self.sets.unresolved(dynamics, on.grid.shape)
        coarse_cell = math.sqrt(on.grid.cells / self._coarse.grid.cells)
        return Process(*on, unresolved, series, dynamics, coarse_cell, moves)

    def __call__(self, series: Series, left_out: Tensor | None = None) -> Shared:
        """Of at least two frames. ``left_out`` numbers the patterns that ``blind_values`` lacks."""
        dynamics = self.sets.start(series)
        # Motion shows in the images' slopes, so sharp ones are needed before anything is learned.
        restless = replace(dynamics, change=RESTLESS * dynamics.change)
        process = self._process(self._coarse, series, restless, moves=False)
        smoothed = smooth(process, series.values, 0)
        dynamics = replace(
            dynamics,
            images=smoothed.images[:, 0].view_as(dynamics.images),
            change=min(dynamics.change, MOST_FIRST_CHANGE * float(dynamics.spectrum.sum())),
        )
        for _ in range(self._rounds):
            process = self._process(self._coarse, series, dynamics, moves=True)
            dynamics = learned(dynamics, process, smooth(process, series.values, DRAWS), series)
        return self._finished(series, dynamics, self._support(series, restless)[1], left_out)

    def likeliest_offset(self, series: Series) -> int:
        """How many sets after the stated ones are those under which frames predict each other."""
        supports, cycle = [], len(self.sets.flat)
        for offset in range(cycle):
            turned = replace(series, sets=(series.sets + offset) % cycle)
            supports.append(self._support(turned, self.sets.start(turned))[0].mean())
        return int(torch.stack(supports).argmax())

    def _finished(
        self, series: Series, dynamics: Dynamics, usual_support: Tensor, left_out: Tensor | None
    ) -> Shared:
        beyond = self.sets.unresolved(dynamics, self._fine.grid.shape)[:, :-1].mean()
        needs_more = (
            beyond * dynamics.contrasts.max() > FINER_SHARE * series.variances[:, :-1].median()
        )
        grid, rows = on = self._finest if needs_more else self._fine
        process = self._process(on, series, dynamics.on(grid.shape), moves=False)
        smoothed = smooth(process, series.values, DRAWS)
        images, frames = smoothed.images, len(series.values)
        predicted = images @ rows[:, :-1].flatten(0, 1).T
        in_time, errors = averaging(frames, 0.7), images[:, 1:].unflatten(2, grid.shape)
        unresolved = self.sets.unresolved(dynamics, grid.shape)[:, :-1].mean() * dynamics.contrasts
        relative = errors / dynamics.contrasts.sqrt()[:, None, None, None]
        novelty = torch.cat([process.novelty[1:2], process.novelty[1:], process.novelty[-1:]])
        return Shared(
            values=predicted[:, 0] + _finer_detail(process, series, images[:, :1], len(rows)),
            blind_values=None if left_out is None else self._without(left_out, series, dynamics),
            variances=in_time @ predicted[:, 1:].square().mean((1, 2)) + unresolved,
            noise=dynamics.noise * series.variances[:, :-1].median(1).values,
            errors=interpolated(grid.averaged(errors.square().mean(1), 1.0), self._fine.grid.shape),
            period=_resolved_period(grid, relative, process.start.spectrum),
            novelty=novelty[:-1].minimum(novelty[1:]),
            support=self._support(series, dynamics)[0],
            usual_support=usual_support,
        )

    def _without(self, left_out: Tensor, series: Series, dynamics: Dynamics) -> Tensor:
        """The frames' values if these patterns had never been read."""
        factors = torch.ones_like(self.sets.flat)
        factors[left_out // self.sets.count, left_out % self.sets.count] = LEFT_OUT
        series = replace(series, variances=series.variances * factors[series.sets])
        grid, rows = self._fine
        process = self._process(self._fine, series, dynamics.on(grid.shape), moves=False)
        images = smooth(process, series.values, 0).images
        values = images[:, 0] @ rows[:, :-1].flatten(0, 1).T
        return values + _finer_detail(process, series, images, len(rows))

    def _support(self, series: Series, dynamics: Dynamics) -> Tensor:
        """(2, frames): the log odds a reading in each frame's cycle, real and of the model's own.

        The past is forgotten at each cycle, since a set predicts itself under any patterns at all.
        """
        frames, lag = len(series.sets), repeat_lag(series.sets) or len(series.sets)
        if lag < 2:
            return torch.zeros(2, frames)
        factors, cycles = dynamics.frames.clone(), torch.arange(frames) // lag
        factors[lag::lag] = 1e30
        process = self._process(self._coarse, series, replace(dynamics, frames=factors), False)
        densities = smooth(process, series.values, 0).log_densities
        signal = self.sets.unresolved(dynamics, (1, 1))[series.sets] * dynamics.contrasts[:, None]
        noise = process.variances
        variances = torch.logspace(-1.5, 1.5, 13)[:, None, None] * signal + noise
        squares = (series.values - self.sets.flat[series.sets]).square()
        costs = (squares / variances + variances.log()).sum(2).T / 2
        usual_costs = (1 + (signal + noise).log()).sum(1) / 2
        # A few frames at the end say too little alone, and count with the cycle before.
        cycles = cycles.clamp(max=max(round(frames / lag) - 1, 0))
        members = (cycles == cycles[:, None]).float()
        own = members @ densities[:, 0] + (members @ costs).amin(1)
        usual = members @ (densities[:, 1] + usual_costs)
        return torch.stack([own, usual]) / (members.sum(1) * self.sets.count)


def _resolved_period(grid: Grid, errors: Tensor, spectrum: Tensor) -> Tensor:
    """``Shared.period``, from the ``errors`` (frames, draws, y, x) of images with this spectrum."""
    # The count of cosines that keep half their contrast fills a quarter of a disc.
    lost = grid.averaged(grid.dct(errors).square().mean(1) / spectrum, 1.0)
    return (math.pi / (lost < 0.5).sum((1, 2)).clamp(min=1)).sqrt()


def _finer_detail(process: Process, series: Series, images: Tensor, cycle: int) -> Tensor:
    """What the grid cannot hold of each set's values, from the nearest frame that read it."""
    is_noise = process.measured_share
    rest = (series.values - process.measure(images)[:, 0]) * (1 - is_noise)
    frames = torch.arange(len(rest))
    has_set = series.sets == torch.arange(cycle)[:, None]
    distances = (frames[:, None, None] - frames).abs() + len(frames) * ~has_set
    return (rest[distances.argmin(2), :-1] * has_set.any(1)[:, None]).flatten(1)
