"""``codedlight.operator`` for a single-pixel microscope.

    y = M x

x is an image (..., y, x), and y the readings as they are stored, (..., readings). M has a row for
each picture that the mirrors show, or in mode "differences" for each pattern less its complement.
It is ``forward.ForwardModel`` with that arrangement of rows, and is never formed. With cycling
patterns, each frame along the leading axes has the M of its own set.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from codedlight.core.cycle import set_numbers
from codedlight.core.devices import as_tensor, resolve_device
from codedlight.core.microscope import Operator
from codedlight.singlepixel.physics.detector import as_shown, halves
from codedlight.singlepixel.physics.forward import ForwardModel
from codedlight.singlepixel.setup import SinglePixelSetup


class SinglePixelOperator(Operator):
    def __init__(self, setup: SinglePixelSetup, device: str) -> None:
        self._setup, self._device = setup, resolve_device(device)
        with torch.inference_mode(False):
            self._models = [
                ForwardModel.from_setup(setup.of_set(number), self._device)
                for number in range(setup.cycle)
            ]

    def __repr__(self) -> str:
        return f"<Operator: {self._setup.summary}>"

    def forward(self, image: Tensor) -> Tensor:
        image = as_tensor(image, self._device, "image", self._setup.image.shape)
        return self._by_set(self._forward, image, image.shape[:-2])

    def adjoint(self, data: Tensor) -> Tensor:
        data = as_tensor(data, self._device, "data", (self._setup.reading_count,))
        return self._by_set(self._adjoint, data, data.shape[:-1])

    def _by_set(
        self, apply: Callable[[ForwardModel, Tensor], Tensor], given: Tensor, leading: torch.Size
    ) -> Tensor:
        if len(self._models) == 1 or leading.numel() <= 1:
            return apply(self._models[0], given)
        sets = set_numbers(self._setup.axes.named(len(leading)), leading, len(self._models)).ravel()
        frames = given.flatten(0, len(leading) - 1)
        parts = [apply(self._models[number], frames[sets == number]) for number in np.unique(sets)]
        return torch.cat(parts)[sets.argsort(kind="stable").argsort()].reshape(
            *leading, *parts[0].shape[1:]
        )

    def _forward(self, model: ForwardModel, image: Tensor) -> Tensor:
        if self._setup.readings.mode == "pairs":
            return as_shown(model.exposures(image), self._setup.readings).flatten(-2)
        return model.measure(image)

    def _adjoint(self, model: ForwardModel, data: Tensor) -> Tensor:
        if self._setup.readings.mode != "pairs":
            return model.adjoint(data)
        # A pair's pictures pass (light ± A x) / 2.
        shown, complements = halves(data, self._setup.readings)
        complements = complements * self._setup.readings.complement_gain
        signed = model.adjoint(shown - complements)
        return (signed + model.light_adjoint(shown + complements)) / 2
