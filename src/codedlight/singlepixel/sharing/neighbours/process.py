"""How a specimen gets from one frame to the next, as a linear Gaussian state-space model.

    sₜ = Wₜ sₜ₋₁ + (1 − keptₜ) + changeₜ + gainₜ · x̄ₜ − vₜ · ∇x̄ₜ
    xₜ = sₜ + flashₜ
    yₜ = Aₜ xₜ + noise

xₜ is frame t's image in units of its own mean, and yₜ its readings under its own set Aₜ. W moves
the lasting part s along the flow that is known so far, and v is the flow's correction, linearised
about the last estimate x̄. ``change`` stays and ``flash`` does not. Both are smooth random fields,
whose variance differs from place to place and from frame to frame. Where that is high the past is
forgotten, which ``kept`` says.
"""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from codedlight.singlepixel.sharing.neighbours.grid import Grid, interpolated, resampled
from codedlight.singlepixel.sharing.neighbours.transport import Transport, inflow

BACKGROUND = 0.15
"""Variance is in proportion to brightness plus this, in units of the mean: dark ground is flat."""
GUIDE_BLUR = 0.4
"""Of the brightness that sets the variance, in coarse cells."""
FORGETTING = 0.5
"""The past is all forgotten when a frame's change reaches the specimen's variance over this."""
INFLOW_VARIANCE = 0.5
"""Of what comes in at the edge, over the specimen's. It is not all unlike its mirror image."""
FLOW_LENGTH, FLOW_MODES_ACROSS, LEAST_FLOW_MODE = 2.5, 10, 0.03
"""Places move together within so many coarse cells, or a tenth of the field if that is more."""


@dataclass(frozen=True)
class Series:
    """Consecutive frames' readings (frames, count), in units of each frame's mean."""

    values: Tensor
    variances: Tensor
    sets: Tensor
    """(frames,): the number of each frame's set."""
    noise_is_known: bool


@dataclass(frozen=True)
class Dynamics:
    """The model's parameters. Fields are (frames, y, x), and the others (frames,) unless stated."""

    images: Tensor
    """The last estimate."""
    spectrum: Tensor
    """The variance that each cosine (y, x) of the patterns' grid adds to a pixel."""
    contrasts: Tensor
    """Each frame's factor on that, and on all the variances that go with it."""
    change_spectrum: Tensor
    flash_spectrum: Tensor
    """Likewise, for a variance of about 1."""
    change: float
    """The usual variance of a frame's change, at the mean brightness."""
    most_change: float
    """What the repeats of each set allow for it."""
    places: Tensor
    frames: Tensor
    """Factors on ``change``: a slowly varying field, and one for a whole frame's sudden change."""
    steps: Tensor
    """The variance of sudden local changes."""
    flicker: float
    """The usual variance of the flash."""
    flashes: Tensor
    """The variance of things that are there for one frame."""
    gain: float
    gains: Tensor
    """The usual variance of the brightness's change, and factors on it."""
    flow: Tensor
    """(frames, 2, y, x), in cells a frame along y and x."""
    flow_variances: Tensor
    """(2, 3): for the whole field and for places, of the first flow, its steps and its jitter."""
    noise: float
    noises: Tensor
    """Factors on the variance of all readings, and of each frame's."""

    def on(self, shape: tuple[int, int]) -> Self:
        """The same on a finer grid."""
        finer = torch.tensor(shape) / torch.tensor(self.images.shape[1:])
        return replace(
            self,
            images=resampled(self.images, shape),
            places=interpolated(self.places, shape),
            steps=interpolated(self.steps, shape),
            flashes=interpolated(self.flashes, shape),
            flow=interpolated(self.flow, shape) * finer[:, None, None],
        )


@dataclass(frozen=True)
class Field:
    """A smooth random field, multiplied by standard deviations (frames, cells) of its own."""

    grid: Grid
    spectrum: Tensor
    deviations: Tensor

    def cosines(self, fields: Tensor) -> Tensor:
        """The transpose of ``of``."""
        scaled = (self.deviations[:, None] * fields).unflatten(-1, self.grid.shape)
        return self.grid.dct(scaled) * self.spectrum.sqrt()

    def of(self, cosines: Tensor) -> Tensor:
        """The fields (frames, any, cells) of cosines (frames, any, y, x) that have variance 1."""
        return self.deviations[:, None] * self.grid.idct(cosines * self.spectrum.sqrt()).flatten(-2)

    def __getitem__(self, frames: slice) -> "Field":
        return replace(self, deviations=self.deviations[frames])


class Process:
    """The model on one grid. ``rows`` is (sets, count, cells).

    ``coarse_cell`` is the width of a cell of the grid on which ``dynamics`` are learned, in this
    one's. The flow is corrected only if it ``follows_motion``. ``unresolved`` (sets, count) is the
    variance that detail finer than the grid adds to the readings.
    """

    def __init__(
        self,
        grid: Grid,
        rows: Tensor,
        unresolved: Tensor,
        series: Series,
        dynamics: Dynamics,
        coarse_cell: float,
        follows_motion: bool,
    ) -> None:
        self.grid, self.rows = grid, [rows[number] for number in series.sets.tolist()]
        measured = series.variances * dynamics.noise * dynamics.noises[:, None]
        self.variances = measured + unresolved[series.sets] * dynamics.contrasts[:, None]
        self.measured_share = measured / self.variances
        variance, images = float(dynamics.spectrum.sum()), dynamics.images
        guide = grid.averaged(images.clamp(min=0), GUIDE_BLUR * coarse_cell) + BACKGROUND
        guide /= guide.mean()
        change = dynamics.change * dynamics.places * dynamics.frames[:, None, None]
        change = change + INFLOW_VARIANCE * variance * inflow(dynamics.flow).square()
        change = change.clamp(max=variance / FORGETTING)
        self.novelty = ((change * guide).mean((1, 2)) + dynamics.flicker) / variance
        """(frames,): the share of the specimen's variance that is new since the frame before."""
        self.kept = (1 - FORGETTING * change / variance).clamp(min=0).sqrt().flatten(1)
        self.kept[0] = change[0] = 0
        self.transport = Transport(dynamics.flow, self.kept)
        guide = guide * dynamics.contrasts[:, None, None]

        def field(spectrum: Tensor, variances: Tensor) -> Field:
            own = spectrum[: grid.shape[0], : grid.shape[1]] * grid.cells
            return Field(grid, own, variances.sqrt().flatten(1))

        self.start = field(dynamics.spectrum, guide[:1])
        self.change = field(dynamics.change_spectrum, change * guide + dynamics.steps)
        self.flash = field(dynamics.flash_spectrum, dynamics.flicker * guide + dynamics.flashes)
        self.gain = (dynamics.gain * dynamics.gains).sqrt()[:, None] * images.flatten(1) * self.kept
        """(frames, cells): what a change of brightness by one standard deviation adds."""
        self.known_change = 1 - self.kept
        """(frames, cells): the change that is expected before any readings are seen."""
        self.modes = torch.zeros(grid.cells, 0)
        """(cells, modes): the flow's shapes, of which the first moves the whole field."""
        slopes = -grid.gradient(images).flatten(2) * self.kept[:, None]
        if follows_motion:
            length = max(FLOW_LENGTH * coarse_cell, max(grid.shape) / FLOW_MODES_ACROSS)
            local = grid.smooth_modes(length, LEAST_FLOW_MODE)
            self.modes = torch.cat([torch.ones(grid.cells, 1), local], 1)
            # The flow's prior is on the whole of it, so the part that W has is taken out here.
            self.known_change = self.known_change - (slopes * dynamics.flow.flatten(2)).sum(1)
        self.motion = (slopes.mT[..., None] * self.modes[:, None]).flatten(2)
        """(frames, cells, 2 × modes): what each mode of the flow adds, along y and then along x."""
        kinds = (torch.arange(self.modes.shape[1]) > 0).long().repeat(2)
        self.first_flow, self.flow_step, self.flow_jitter = dynamics.flow_variances[kinds].T
        """(2 × modes,) variances."""

    def measure(self, images: Tensor) -> Tensor:
        """(frames, any, cells) to (frames, any, count)."""
        return torch.stack([image @ rows.T for image, rows in zip(images, self.rows, strict=True)])

    def drawn(self, draws: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        """Random series, less the expected one: images (frames, draws, cells) and readings."""
        frames, shape = len(self.rows), self.grid.shape

        def normal(*size: int, frames: int = frames) -> Tensor:
            return torch.randn(frames, draws, *size, generator=generator)

        changes = self.change.of(normal(*shape)) + normal(1) * self.gain[:, None]
        changes[:1] += self.start.of(normal(*shape, frames=1))
        steps = normal(len(self.flow_step)) * self.flow_steps().sqrt()
        flow = steps.cumsum(0) + normal(len(self.flow_step)) * self.flow_jitter.sqrt()
        images = self.transport.accumulated(changes + flow @ self.motion.mT)
        images += self.flash.of(normal(*shape))
        noise = normal(self.variances.shape[1]) * self.variances.sqrt()[:, None]
        return images, self.measure(images) + noise

    def flow_steps(self) -> Tensor:
        """The variance (frames, 1, 2 × modes) of the flow's step into each frame."""
        later = self.flow_step.expand(len(self.rows) - 1, -1)
        return torch.cat([self.first_flow[None], later])[:, None]
