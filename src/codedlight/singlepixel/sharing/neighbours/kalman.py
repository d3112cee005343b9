"""The Kalman filter and smoother of a ``Process``, whose state is the image and the flow.

The covariances do not depend on the readings, and cost nearly all the time. So series that were
drawn at random from the model can be smoothed beside the real one almost for free. Their errors are
the real one's likely errors, and they show how large each of its parts should be by chance.

Durbin and Koopman, Biometrika 89, 603 (2002), doi:10.1093/biomet/89.3.603.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from codedlight.singlepixel.sharing.neighbours.process import Process

ROUNDING = 1e-6
"""Readings are not predicted to better than this share of their largest prior variance."""


class Gain(NamedTuple):
    """One frame's update."""

    whitening: Tensor
    """(count, count): makes the errors of the readings' prediction independent, of variance 1."""
    image: Tensor
    flow: Tensor
    """(cells, count) and (2 × modes, count): what each whitened error adds to the state."""


def gains(process: Process) -> list[Gain]:
    """The filter's, for each frame."""
    grid, start, transport = process.grid, process.start, process.transport
    of_change, scale = grid.covariance(process.change.spectrum), start.deviations[0]
    image = grid.covariance(start.spectrum) * torch.outer(scale, scale)
    flow, found = process.first_flow.diag(), []
    both, least = image.new_zeros(grid.cells, len(flow)), 0.0
    scratch = torch.empty_like(image)
    for frame, rows in enumerate(process.rows):
        # The image's covariance is ``image`` + left @ right.T, so that one product updates it.
        left = right = process.gain[frame][:, None]
        if frame:
            image = transport(frame, scratch.copy_(transport(frame, image).T))
            scale = process.change.deviations[frame]
            image.addcmul_(torch.mul(of_change, scale, out=scratch), scale[:, None])
        if frame and len(flow):
            motion, flow = process.motion[frame], flow + process.flow_step.diag()
            both = transport(frame, both)
            half = both + motion @ (flow + process.flow_jitter.diag()) / 2
            left, right = torch.cat([left, half, motion], 1), torch.cat([right, motion, half], 1)
            both = both + motion @ flow
        flash = process.flash[frame : frame + 1].cosines(rows[None])[0].flatten(1)
        spread = torch.addmm(left @ (right.T @ rows.T), image, rows.T)
        errors = torch.addmm(rows @ spread, flash, flash.T).double()
        least = max(least, ROUNDING * float(errors.diagonal().max()))
        errors.diagonal().add_(process.variances[frame] + least)
        identity = torch.eye(len(rows), dtype=errors.dtype)
        whitening = torch.linalg.solve_triangular(_root(errors), identity, upper=False).float()
        gain = Gain(whitening, spread @ whitening.T, (whitening @ (rows @ both)).T)
        image.addmm_(torch.cat([left, -gain.image], 1), torch.cat([right, gain.image], 1).T)
        both, flow = both - gain.image @ gain.flow.T, flow - gain.flow @ gain.flow.T
        found.append(gain)
    return found


def _root(covariance: Tensor) -> Tensor:
    """The Cholesky factor. If rounding has left a variance negative, all are raised as much."""
    factor, failed = torch.linalg.cholesky_ex(covariance)
    if failed:
        lowest = torch.linalg.eigvalsh(covariance)[0]
        factor = torch.linalg.cholesky(covariance + 3 * lowest.abs() * torch.eye(len(factor)))
    return torch.as_tensor(factor)


@dataclass(frozen=True)
class Smoothed:
    """Tensors are (frames, 1 + draws, ...): of the real series, and then of those drawn.

    A *pull* is the gradient of the readings' log likelihood with respect to a part's mean. That
    part's estimate is its covariance times its pull.
    """

    images: Tensor
    """Cells. For the drawn series they hold the estimates' errors."""
    pull_of_readings: Tensor
    pull_of_change: Tensor
    pull_of_flash: Tensor
    change: Tensor
    flash: Tensor
    flow: Tensor
    """Of each of the flow's modes."""
    log_densities: Tensor
    """(frames, 2): of the readings given those before, but for a constant. Real, and expected."""


def smooth(
    process: Process, values: Tensor, draws: int, updates: list[Gain] | None = None
) -> Smoothed:
    """The estimates from readings (frames, count), beside those of so many random series."""
    transport, motion, updates = process.transport, process.motion, updates or gains(process)
    expected = transport.accumulated(process.known_change[:, None])
    # The same numbers are drawn each time, so results repeat and the learning is not shaken.
    drawn, readings = process.drawn(draws, torch.Generator().manual_seed(0))
    readings = torch.cat([values[:, None] - process.measure(expected), readings], 1).mT

    image, flow = values.new_zeros(process.grid.cells, 1 + draws), motion[0].T[:, :1] * 0
    flow, surprises = flow.expand(-1, 1 + draws), []
    for frame, (gain, rows) in enumerate(zip(updates, process.rows, strict=True)):
        image = torch.addmm(transport(frame, image), motion[frame], flow)
        surprises.append(gain.whitening @ (readings[frame] - rows @ image))
        image, flow = image + gain.image @ surprises[-1], flow + gain.flow @ surprises[-1]

    image, flow, pulls = 0 * image, 0 * flow, []
    for frame, gain in reversed(list(enumerate(updates))):
        pull = gain.whitening.T @ (surprises[frame] - gain.image.T @ image - gain.flow.T @ flow)
        own = process.rows[frame].T @ pull
        pulls.append((pull.T, (image := image + own).T, own.T))
        image, flow = transport.adjoint(frame, image), flow + motion[frame].T @ image
    of_readings, of_change, of_flash = (
        torch.stack(part[::-1]) for part in zip(*pulls, strict=True)
    )

    change = process.change.of(process.change.cosines(of_change))
    flash = process.flash.of(process.flash.cosines(of_flash))
    of_flow = of_change @ motion
    flow = (pull_of_steps(of_flow) * process.flow_steps()).cumsum(0) + of_flow * process.flow_jitter
    brightening = (of_change @ process.gain[..., None]) * process.gain[:, None]
    changes = change + brightening + flow @ motion.mT
    changes[:1] += process.start.of(process.start.cosines(of_change[:1]))
    images = transport.accumulated(changes) + flash + torch.cat([expected, -drawn], 1)
    densities = torch.stack([gain.whitening.diagonal().log().sum() for gain in updates])
    squares = torch.stack(surprises)[..., 0].square().sum(1)
    densities = densities[:, None] - torch.stack([squares, 0 * squares + values.shape[1]], 1) / 2
    return Smoothed(images, of_readings, of_change, of_flash, change, flash, flow, densities)


def pull_of_steps(pull: Tensor) -> Tensor:
    """From that of a random walk (frames, ...). A step moves all that follows it."""
    return pull.flip(0).cumsum(0).flip(0)
