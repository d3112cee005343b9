"""Reconstruction with a stored model: its checks, its decoder and its uncertainty."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from codedlight.core.errors import InputError
from codedlight.core.remarks import Remarks
from codedlight.core.settings import Quality
from codedlight.learning.model import Model
from codedlight.singlepixel.learned.decoder import Decoder, Sampling
from codedlight.singlepixel.learned.models import SinglePixelModel
from codedlight.singlepixel.learned.posterior import grid_shape
from codedlight.singlepixel.learned.unrolled import DATA_STEPS, UnrolledNet
from codedlight.singlepixel.learned.weighing import Weigher, weigher_for
from codedlight.singlepixel.physics.detector import Measurements
from codedlight.singlepixel.physics.forward import ForwardModel
from codedlight.singlepixel.setup import SinglePixelSetup
from codedlight.singlepixel.solvers.solver import ClassicalSolver

SMALLEST_SIDE_PX = 16
"""Four cells, which the U-Nets halve twice."""
MOST_COMPONENTS = 6000
"""Setting up diagonalises a matrix this wide, which takes about a minute."""
MOST_VALUES = 2**26
"""Patterns times cells. A few float32 arrays of this size make about 2 GB."""
BATCH_PIXELS = 32 * 128**2
"""Batches of this size keep the features in the processor's cache."""
CLEARLY_UNFAMILIAR = 2.0
"""Log odds over the alarm's limit. ``fast`` has time to weigh only the frames beyond them."""


@dataclass(frozen=True)
class Prediction:
    """A batch of images (batch, y, x) in the readings' units."""

    images: Tensor
    out_of_distribution: Tensor
    """(batch,): above 0, the specimen looks unlike the training data."""
    no_benefit: Tensor
    """(batch,): above 0, it is also of a kind on which the model does no better than none."""
    half_widths: Tensor | None
    """Of each pixel's 90% interval, if asked for."""
    shares: Tensor
    """(batch,): the model's share in each image, or NaN where that was not weighed."""


class LearnedSolver:
    """Turns measurements (batch, count), with their variances, into images (batch, y, x)."""

    @torch.no_grad()
    def __init__(
        self,
        setup: SinglePixelSetup,
        model: Model,
        quality: Quality,
        device: torch.device,
        data_steps: int = DATA_STEPS,
    ) -> None:
        stored = SinglePixelModel.from_model(model).to(device).requires_grad_(False)
        unrolled = stored.architecture == "unrolled"
        if isinstance(stored.network, UnrolledNet):
            stored.network.data_steps = data_steps
        if unrolled:
            check_size(setup, f"model '{model.card.name}'")
        forward = ForwardModel.from_setup(setup, device)
        needs_indices = not unrolled or stored.response is not None
        self._indices = stored.pattern_indices(forward) if needs_indices else None
        if not unrolled:
            _check_patterns(stored, forward, self._indices, model.card.name)
        sampling = stored.with_position_decoder(Sampling(forward, setup.readings))
        if self._indices is not None:
            sampling = replace(sampling, indices=self._indices)
        self._decoder = Decoder(stored.network, stored.prior, sampling)
        self._stored, self._quality = stored, quality
        self._weigher: Weigher | None = None
        self._response = None if self._indices is None else stored.response
        self.batch = max(1, BATCH_PIXELS // (setup.image.shape[0] * setup.image.shape[1]))
        notes: tuple[str, ...] = ()
        if stored.response and not self._response:
            notes = (
                f"Model '{model.card.name}' was trained with other patterns, so its gains and "
                "offsets were not applied. Train on pairs from these patterns to fit them.",
            )
        details = {"architecture": stored.architecture, "card": model.card.model_dump()}
        self.remarks = Remarks(notes, details)

    @torch.no_grad()
    def weigh_against(self, plain: ClassicalSolver) -> None:
        """Have ``predict`` weigh each image against this solver's."""
        self._weigher = self.weigher(plain)
        if self._weigher and self._quality == "best":
            self._weigher.prepare()

    def weigher(self, plain: ClassicalSolver) -> Weigher | None:
        """What weighs this model against that solver, if it can be weighed."""
        return weigher_for(self._decoder, self._stored, plain, self._quality)

    def corrected(self, measured: Measurements) -> Measurements:
        """Measurements freed of the gains and offsets that training on real pairs found."""
        if self._response is None or self._indices is None:
            return measured
        measured = self._response.correct(measured, self._indices)
        return self._response.with_noise(measured, self._decoder.estimate_mean(measured))

    @torch.inference_mode()
    def predict(self, measured: Measurements, intervals: bool = False) -> Prediction:
        """The images, with their uncertainty."""
        measured = self.corrected(measured)
        decoded = self._decoder(measured, self._quality)
        out_of_distribution, no_benefit = self._stored.trust.scores(decoded).unbind(1)
        weighed, shares = None, torch.full_like(no_benefit, 1 if self._weigher else torch.nan)
        if self._weigher and self._quality == "best":
            weighed = self._weigher(measured, decoded)
            decoded, shares = weighed.decoded, weighed.shares
        elif self._weigher and (strange := out_of_distribution > CLEARLY_UNFAMILIAR).any():
            part = self._weigher(measured[strange], decoded[strange])
            decoded.images[strange], shares[strange] = part.decoded.images, part.shares
        half_widths = self._stored.trust.half_widths(decoded, weighed) if intervals else None
        return Prediction(decoded.images, out_of_distribution, no_benefit, half_widths, shares)

    @torch.inference_mode()
    def no_benefit(self, measured: Measurements) -> Tensor:
        """That of ``predict``, alone."""
        decoded = self._decoder(self.corrected(measured), self._quality)
        return self._stored.trust.scores(decoded)[:, 1]

    @torch.inference_mode()
    def preview(self, measured: Measurements) -> Tensor:
        """The network's own images, with nothing added."""
        return self._decoder.network_images(self.corrected(measured), (self._quality,))[0].clamp_(
            min=0
        )

    @torch.inference_mode()
    def images(
        self, measured: Measurements, intervals: bool, weigher: Weigher | None, shares: Tensor
    ) -> tuple[Tensor, Tensor | None]:
        """The images in which the model has these ``shares`` (batch,), and any half-widths."""
        measured = self.corrected(measured)
        decoded = self._decoder(measured, self._quality)
        if weigher and (shares < 1).any():
            images = weigher.plain_images(measured).lerp(decoded.images, shares[:, None, None])
            decoded = replace(decoded, images=images)
        return decoded.images, self._stored.trust.half_widths(decoded) if intervals else None


def check_size(setup: SinglePixelSetup, subject: str) -> None:
    """Refuse what the unrolled network cannot serve. ``subject`` names it in the message."""
    (height, width), count = setup.image.shape, setup.pattern_count
    if min(height, width) < SMALLEST_SIDE_PX:
        raise InputError(
            f"{subject} needs an image at least {SMALLEST_SIDE_PX} pixels a side, but this one is "
            f"{height} × {width}. Enlarge [image] shape by a whole factor, or use no model."
        )
    cells = math.prod(grid_shape(setup.image.shape))
    most = MOST_VALUES // cells
    most = min(most, MOST_COMPONENTS) if cells > MOST_COMPONENTS else most
    if count > most:
        raise InputError(
            f"{subject} serves at most {most} patterns for a {height} × {width} image, but there "
            f"are {count}. Lower --count or [image] shape, or use no model."
        )


def _check_patterns(
    stored: SinglePixelModel, forward: ForwardModel, indices: Tensor | None, name: str
) -> None:
    """The paper's networks know only the patterns that they were trained on."""
    remedy = "Use those, or a model that serves any patterns, such as 'cells'."
    if indices is None:
        height, width = stored.pattern_shape
        raise InputError(
            f"model '{name}' serves only the {height} × {width} patterns at zoom {stored.zoom} "
            f"that it was trained on, and these are others. {remedy}"
        )
    if stored.architecture == "u-net" and forward.count != stored.count:
        raise InputError(
            f"model '{name}' is a U-Net for exactly {stored.count} patterns, but there are "
            f"{forward.count}. {remedy}"
        )
