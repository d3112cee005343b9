"""Images from the values of all of a cycle's patterns, as sharing between frames estimates them.

Those values are no readings, so they are neither repaired nor tested.
"""

from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor

from codedlight.core.devices import resolve_device
from codedlight.core.series import pieces
from codedlight.core.settings import Settings, one_of
from codedlight.singlepixel.physics.detector import Measurements
from codedlight.singlepixel.physics.forward import ForwardModel
from codedlight.singlepixel.setup import SinglePixelSetup
from codedlight.singlepixel.solvers.batch import BATCH_PIXELS, METHODS
from codedlight.singlepixel.solvers.solver import ClassicalSolver

if TYPE_CHECKING:
    from codedlight.singlepixel.learned.weighing import Weigher

LIVE_DATA_STEPS = 2
"""A whole cycle's data steps are costly. In a live view so few lose about 0.2 dB."""


class CycleImages(NamedTuple):
    """(frames, y, x), on the CPU."""

    images: Tensor
    half_widths: Tensor | None


class CycleSolver:
    """The method or the model of the ``settings``, for an instrument's whole cycle."""

    def __init__(self, setup: SinglePixelSetup, settings: Settings, is_live: bool = False) -> None:
        setup, is_cycle = setup.whole_cycle, setup.cycle > 1
        self._settings, self._is_live = settings, is_live
        self._device, self._mode = resolve_device(settings.device), setup.readings.mode
        self.forward = ForwardModel.from_setup(setup)
        """On the CPU."""
        self._weigher: Weigher | None = None
        if settings.model is None:
            self._method = one_of(settings.method or None, METHODS, "single-pixel method")
            self._classical = ClassicalSolver(setup, self._device)
            self._classical.prepare(self._method)
            self._batch = max(BATCH_PIXELS // self._classical.system.pixels, 1)
        else:
            from codedlight.learning.model import load_model
            from codedlight.singlepixel.learned.solver import LearnedSolver
            from codedlight.singlepixel.learned.unrolled import DATA_STEPS

            model = load_model(settings.model)
            steps = LIVE_DATA_STEPS if is_live and is_cycle else DATA_STEPS
            self._learned = LearnedSolver(setup, model, settings.quality, self._device, steps)
            self._batch = self._learned.batch
            if not is_live:
                self._weigher = self._learned.weigher(ClassicalSolver(setup, self._device))
        if self._weigher:
            self._weigher.prepare(folds=1)
        self.left_out = self._weigher.left_out[0].cpu() if self._weigher else None
        """The patterns by whose readings a model is weighed, if it is."""

    @torch.inference_mode()
    def __call__(
        self, values: Tensor, variances: Tensor, means: Tensor, shares: Tensor | None = None
    ) -> CycleImages:
        """From ``values`` (frames, count), their variance and the mean pixel, both (frames,).

        A model has these ``shares`` (frames,) in the images, or else all.
        """
        measured = self._measurements(values, variances, means)
        shares = (torch.ones_like(means) if shares is None else shares).to(self._device)
        batches = pieces(0, len(values), self._batch)
        images, widths = zip(*(self._solve(measured[b], shares[b]) for b in batches), strict=True)
        has_widths = self._settings.intervals
        return CycleImages(torch.cat(images).cpu(), torch.cat(widths).cpu() if has_widths else None)

    @torch.inference_mode()
    def model_share(
        self, estimate: tuple[Tensor, Tensor, Tensor], own: Measurements, sets: Tensor, usual: float
    ) -> float:
        """The share that best predicts the frames' ``own`` readings of ``left_out``.

        ``estimate`` is their values, variances and means, for which those readings were not used.
        """
        assert self._weigher is not None
        estimated, count = self._measurements(*estimate), own.values.shape[1]
        places = (sets[:, None] * count + torch.arange(count)).to(self._device)

        def with_own(others: Tensor | None, read: Tensor | None) -> Tensor:
            assert others is not None
            assert read is not None
            return others.scatter(1, places, read.to(others))

        read = replace(
            estimated,
            values=with_own(estimated.values, own.values),
            variances=with_own(estimated.variances, own.variances),
            clipped=with_own(torch.ones_like(estimated.clipped), own.clipped),
        )
        estimated, read = map(self._learned.corrected, (estimated, read))
        return self._weigher.common_share(estimated, read, usual)

    def _measurements(self, values: Tensor, variances: Tensor, means: Tensor) -> Measurements:
        light = {"pairs": means[:, None] * self.forward.flat_light, "single": values}
        variances = variances[:, None].expand_as(values)
        measured = Measurements(values, light.get(self._mode), variances, 0 * values)
        return measured.map(lambda part: part.to(self._device))

    def _solve(self, measured: Measurements, shares: Tensor) -> tuple[Tensor, Tensor | None]:
        if self._settings.model is None:
            quality, prior = self._settings.quality, self._settings.prior
            return self._classical.solve(measured, self._method, quality, prior).images, None
        if self._is_live:
            return self._learned.preview(measured), None
        return self._learned.images(measured, self._settings.intervals, self._weigher, shares)
