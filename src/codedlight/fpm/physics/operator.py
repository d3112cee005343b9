"""``codedlight.operator`` for Fourier ptychography: v = min((g I(o) + d) ** (1 / p), s).

o is the complex specimen (..., y, x) on a result's grid, and I(o) its frames' intensities under
``physics.simulation``. v is (..., frames, y, x), and the other symbols are ``physics.camera``'s.
With several wavelengths, o has a colour axis before y, and so has v unless a Bayer filter mixes it.
With ``[optics] depths_um``, o has an axis of sections before those.
"""

import numpy as np
import torch
from torch import Tensor

from codedlight.core.devices import as_tensor, resolve_device
from codedlight.core.errors import InputError
from codedlight.core.microscope import Operator
from codedlight.fpm.physics.camera import bayer_masks, response
from codedlight.fpm.physics.sampling import upsampling
from codedlight.fpm.physics.simulation import by_colour, frames_of
from codedlight.fpm.setup import FpmSetup
from codedlight.fpm.workload import check_frames, check_instrument


class FpmOperator(Operator):
    """The ``Operator`` of the equation above. It is not linear, so it has no adjoint."""

    def __init__(self, setup: FpmSetup, device: str) -> None:
        check_instrument(setup)
        self._setup, self._device = setup.first(None), resolve_device(device)
        self._sets = [[own.channel(c) for c in range(setup.channels)] for own in self._setup.sets]
        self._zoom = upsampling(setup)

    def __repr__(self) -> str:
        return f"<Operator: {self._setup.summary}>"

    def forward(self, image: Tensor) -> Tensor:
        image, setup = as_tensor(image, self._device, "image", real=False), self._setup
        leading, shape = self._shapes(tuple(image.shape))
        fields = by_colour(setup, image.to(torch.complex64))
        images = zip(setup.set_numbers(leading).ravel().tolist(), fields, strict=True)
        saved = torch.stack([self._saved(*each, shape) for each in images])
        colour = saved.shape[1:2] if setup.colour_scans > 1 else ()
        return saved.reshape(*leading, *colour, *saved.shape[2:])

    def _shapes(self, shape: tuple[int, ...]) -> tuple[tuple[int, ...], tuple[int, int]]:
        """The leading axes of an image, and the shape of its frames."""
        inner, zoom = self._setup.optics.image_axes, self._zoom
        own = len(inner) + 2
        if len(shape) < own or shape[-own:-2] != inner or shape[-2] % zoom or shape[-1] % zoom:
            raise InputError(
                f"image is shaped {shape}. Give ({', '.join(map(str, ('...', *inner)))}, y, x), "
                f"with {zoom} pixels each way to a camera pixel, as a result has."
            )
        frame_shape = shape[-2] // zoom, shape[-1] // zoom
        check_frames(self._setup, frame_shape)
        self._setup.check_references(frame_shape)
        return shape[:-own], frame_shape

    def _saved(self, number: int, fields: Tensor, shape: tuple[int, int]) -> Tensor:
        """(colours, y, x) to (scans, frames, y, x), under the set with this ``number``."""
        setup, table = self._setup, self._setup.frames
        pairs = zip(self._sets[number], fields, strict=True)
        intensities = torch.stack([frames_of(*pair, shape, differentiable=True) for pair in pairs])
        if table.bayer:
            masks = intensities.new_tensor(bayer_masks(setup, shape))
            intensities = (intensities * masks).sum(0, keepdim=True)
        saved = []
        for channel, frames in enumerate(intensities):
            gain, darks = (
                frames.new_tensor(np.array(a)) for a in response(setup, channel, frames.shape)
            )
            values = frames * gain + darks
            if table.power == 2:  # The root's slope is infinite at zero.
                values = values.clamp(min=torch.finfo().tiny).sqrt()
            saved.append(values.clamp(max=table.saturation or torch.inf))
        return torch.stack(saved)
