"""The shipped architecture: a U-Net that alternates with the physics, in plug-and-play fashion.

    (z, σ) = network(o),    o ← argmin Σ_f L_f(o) + (w / 2) Σ_r |W ∗ (o − z)|² / σ(r)²

The network proposes z, with an expected error σ along and across each pixel's amplitude. The data
step of ``proposals``, which defines the other symbols, then moves the pixels in proportion to σ
until they explain the frames, so the last step is always the physics'. The network never sees the
frames, so it serves any LEDs and patterns. It and its predicted errors are our own.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import pi
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import pixel_shuffle, pixel_unshuffle

from codedlight.core.arrays import Array
from codedlight.core.settings import Quality
from codedlight.fpm.learned import proposals
from codedlight.fpm.learned.normalisation import carrier_of, image_of, slow_phasor
from codedlight.fpm.physics.estimate import Estimate
from codedlight.fpm.physics.patterns import USUAL_SHAPE, RingShape
from codedlight.fpm.solvers import multiplexed, ptychography
from codedlight.fpm.solvers.instrument import Free
from codedlight.fpm.solvers.refinement import Stage
from codedlight.fpm.solvers.regularisers import ERROR_BAND
from codedlight.fpm.solvers.tile import Tile
from codedlight.learning.blocks import UNet, channels_last
from codedlight.learning.devices import has_bfloat16, mixed_precision

IMAGES, SCALARS = 8, 7
"""The network's input channels. Stored models depend on their order and scales."""
LEAST_CONTRAST = 0.01
"""A blank tile's noise is not magnified beyond this share of the background."""
OPAQUE = 0.3
"""Below this amplitude, a pixel has too little light for a phase of its own."""
USUAL_ERROR = 0.15
"""The network's predicted error before training, as a share of the contrast."""
LEAST_ERROR = 0.2
"""No pixel is held tighter than this share of the mean error, or the others would barely move."""
PROXIMAL_WEIGHT = 0.15
"""w. The network's errors are alike in neighbouring pixels, so each counts for less than 1."""
LAST_PROXIMAL_WEIGHT = 1.0
"""No network removes the noise that the last iteration lets in, so its w is larger."""
FEW_FRAMES_STAGE, SCAN_STAGE = Stage(14, Free.LOW_ORDER_PUPIL | Free.BACKGROUNDS), Stage(12)
FEW_FRAMES_BAND = 1.2
"""That of W. Few frames say less of the fine detail than a scan does."""
GAIN_ITERATIONS = 1
"""Only the first so many also fit the frames' gains, which few frames leave in doubt. Later ones
would go on dimming the steepest frames, until the detail was as sharp as the network expects."""
SLOW_ERROR = 1.5
"""The error of the slow phase, which the network never sees, over that of the rest."""
FAST_ITERATIONS, MOST_ITERATIONS = 2, 32
"""Each runs the network and then the physics. A full scan is solved in full, and then has one."""
RING_STEP = 0.03
"""A ring size's logarithm changes by this for each unit of its weight. Its gradient is so noisy
that it must move far more slowly than the network."""


class Inputs(NamedTuple):
    """The normalised specimen and what is known of it, with any leading axes."""

    images: Tensor
    """(IMAGES, y, x)"""
    scalars: Tensor
    """(SCALARS,)"""
    specimen: Tensor
    """(y, x) complex."""
    contrast: Tensor


class Prediction(NamedTuple):
    """The network's outputs, normalised as its inputs are."""

    specimen: Tensor
    errors: Tensor
    """(2, y, x): the expected size of the error along the amplitude, and across it."""
    novelty_logits: Tensor
    """(y, x): the log-odds that this part is unlike the training data."""


def amplitude_directions(specimen: Tensor) -> Tensor:
    """The unit phasors along which amplitude grows. Opaque parts take the background's."""
    return (specimen + OPAQUE * (1 - specimen.abs() / OPAQUE).clamp(min=0)).sgn()


class Restorer(nn.Module):
    """``interval_scales`` turn its errors into 90% half-widths of amplitude and phase.

    ``best`` runs it for so many ``iterations``, all of which training sees. With ``rings`` it has
    learned the shape of its own patterns. The arguments are part of the file format.
    """

    interval_scales: Tensor

    def __init__(self, widths: Sequence[int], iterations: int = 4, rings: bool = False) -> None:
        super().__init__()
        if iterations not in range(FAST_ITERATIONS, MOST_ITERATIONS + 1):
            raise ValueError("no restorer has so many iterations")
        self.config = {"widths": list(widths), "iterations": iterations, "rings": rings}
        self.iterations = iterations
        self.rings = nn.Parameter(torch.zeros(len(USUAL_SHAPE))) if rings else None
        self.body = channels_last(UNet(4 * IMAGES + SCALARS, 4 * 5, widths))
        self.register_buffer("interval_scales", torch.ones(2))

    def ring_shape(self, changes: Array | float = 0.0) -> RingShape:
        """That of its patterns, with these ``changes`` to the logarithms of the sizes."""
        learned = 0 if self.rings is None else RING_STEP * self.rings.detach().cpu().numpy()
        return RingShape(
            *np.multiply(USUAL_SHAPE, np.exp(np.clip(learned + changes, -2, 2))).tolist()
        )

    def forward(self, inputs: Inputs) -> Prediction:
        cells = pixel_unshuffle(inputs.images, 2)
        scalars = inputs.scalars[..., None, None].expand(-1, -1, *cells.shape[2:])
        features = torch.cat([cells, scalars], 1).contiguous(memory_format=torch.channels_last)
        outputs = pixel_shuffle(self.body(features).float().contiguous(), 2)
        contrast = inputs.contrast[:, None, None, None]
        change = outputs[:, :2] * contrast / 2
        errors = (2 * outputs[:, 2:4]).clamp(-5, 4).exp() * (USUAL_ERROR * contrast)
        specimen = inputs.specimen + torch.complex(change[:, 0], change[:, 1])
        return Prediction(specimen, errors, 4 * outputs[:, 4])

    def predict(self, inputs: Inputs) -> Prediction:
        """For one tile, on the device of its inputs."""
        device = self.interval_scales.device
        with torch.no_grad(), mixed_precision(device, has_bfloat16(device)):
            outputs = self(Inputs(*(part[None].to(device) for part in inputs)))
        return Prediction(*(part[0].to(inputs.images.device) for part in outputs))


class Iteration(NamedTuple):
    """The network's inputs and outputs, and the estimate that the physics made of them."""

    inputs: Inputs
    carrier: Tensor
    prediction: Prediction
    estimate: Estimate


def _network_inputs(
    tile: Tile, estimate: Estimate, first: Tensor, previous: Tensor, errors: Tensor | None
) -> tuple[Inputs, Tensor]:
    """The inputs for an estimate, and the carrier that they were divided by.

    They show its changes from the ``first`` image, which physics alone gave, and from the
    ``previous`` proposal, which had these ``errors``.
    """
    image = image_of(estimate.spectrum)
    unpadded = tile.grid.unpadded_on(image.shape)
    carrier = carrier_of(image, unpadded)
    specimen, change = image / carrier, (image - previous) / carrier
    centred = specimen - specimen[unpadded].mean()
    contrast = centred[unpadded].std() + LEAST_CONTRAST
    uncertainty = torch.zeros_like(specimen.real) if errors is None else errors
    uncertainty = uncertainty / (USUAL_ERROR * contrast)
    images = [part / contrast for z in (centred, 3 * change) for part in (z.real, z.imag)]
    gained = 3 * (image - first) / (carrier * contrast)
    images += [2 * specimen.abs() - 1, uncertainty.log1p(), gained.real, gained.imag]
    shares = (estimate.residuals**0.5 / (tile.contrasts + 1e-6))[tile.usable]
    noises = tile.noises[tile.usable] + multiplexed.LEAST_NOISE
    radius_px = estimate.aperture * tile.grid.px_per_na.mean()
    scalars = [
        np.log(float(contrast) / 0.2),
        float(errors is None),
        np.log((np.median(noises) / float(contrast)).clip(0.01, 2) / 0.1),
        np.log((estimate.residuals[tile.usable] ** 0.5 / noises).clip(0.3, 10)).mean(),
        np.log(shares.clip(0.01, 1) / 0.15).mean(),
        2 * np.log(7 * radius_px / np.mean(image.shape)),
        np.log(np.clip(tile.usable.sum(), 4, proposals.MOST_FRAMES) / 10),
    ]
    inputs = Inputs(torch.stack(images), tile.grid.tensor(np.array(scalars)), specimen, contrast)
    return inputs, carrier


def iterations(
    network: Restorer, tile: Tile, quality: Quality, plain: Estimate | None = None
) -> Iterator[Iteration]:
    """Each iteration on a tile ``with_frame_levels`` that has usable frames.

    They start from the ``plain`` result, that of ``ptychography.finished``, if it is at hand.
    """
    estimate = plain or ptychography.finished(tile, ptychography.put_to_test(tile)[0], quality)
    if proposals.is_full_scan(tile):
        before = estimate = proposals.on_stage_grid(tile, estimate)
        steps, band = [(PROXIMAL_WEIGHT, SCAN_STAGE)], ERROR_BAND
    else:
        before, band = multiplexed.fit_bright_field(tile), FEW_FRAMES_BAND
        count = network.iterations if quality == "best" else FAST_ITERATIONS
        weights = [PROXIMAL_WEIGHT] * (count - 1) + [LAST_PROXIMAL_WEIGHT]
        with_gains = replace(FEW_FRAMES_STAGE, free=FEW_FRAMES_STAGE.free | Free.FRAME_GAINS)
        stages = [with_gains] * GAIN_ITERATIONS + [FEW_FRAMES_STAGE] * count
        steps = list(zip(weights, stages, strict=False))
    first, errors = image_of(estimate.spectrum), None
    # The two fits' slow phases drift apart over a wide tile, which says nothing of the detail.
    previous = image_of(before.spectrum, first.shape)
    previous = previous * slow_phasor(first * previous.conj())
    for weight, stage in steps:
        inputs, carrier = _network_inputs(tile, estimate, first, previous, errors)
        prediction = network.predict(inputs)
        previous, errors = prediction.specimen * carrier, torch.hypot(*prediction.errors)
        previous *= proposals.slow_turn(tile, inputs.specimen * prediction.specimen.conj())
        sizes = prediction.errors * carrier[0, 0].abs()
        variances = (sizes**2 + (LEAST_ERROR * sizes.mean()) ** 2) / weight
        directions = amplitude_directions(prediction.specimen) * carrier.sgn()
        estimate = proposals.fitted_near(
            tile, estimate, previous, variances, directions, stage, band
        )
        yield Iteration(inputs, carrier, prediction, estimate)


def last_iteration(
    network: Restorer, tile: Tile, quality: Quality, plain: Estimate | None = None
) -> Iteration:
    """The one whose estimate is the result."""
    return deque(iterations(network, tile, quality, plain), maxlen=1)[0]


def expected_errors(iteration: Iteration) -> Tensor:
    """(2, y, x): the mean size of the error of amplitude, and of phase in radians."""
    along, across = iteration.prediction.errors
    angles = torch.atan2(across, iteration.prediction.specimen.abs())
    phase = torch.hypot(angles, SLOW_ERROR * (angles * iteration.prediction.specimen.abs()).mean())
    return torch.stack([along * iteration.carrier[0, 0].abs(), phase])


def half_widths(network: Restorer, errors: Tensor) -> Tensor:
    """Those of the 90% intervals, from such ``errors``."""
    widths = errors * network.interval_scales.to(errors.device)[:, None, None]
    widths[1].clamp_(max=pi)
    return widths


def novelty(tile: Tile, iteration: Iteration) -> float:
    """From 0 to 2: twice the chance that the specimen is unlike the training data.

    Pixels count by their detail, so a blank tile is familiar.
    """
    part = tile.grid.unpadded_on(iteration.carrier.shape)
    specimen, _, logits = iteration.prediction
    specimen, logits = specimen[part], logits[part][1:, 1:]
    detail = (specimen.diff(dim=0)[:, 1:].abs() + specimen.diff(dim=1)[1:].abs()).square()
    has_detail = detail.mean() / (detail.mean() + LEAST_CONTRAST**2)
    return float(2 * has_detail * ((logits * detail).sum() / (detail.sum() + 1e-20)).sigmoid())
