"""Moving a field along the specimen's flow, from each frame to the next.

    (W x)(p) = kept(p) · x(p − flow(p))

It is done along x and then along y, each from six cells. Fewer would blur a little in every
frame, and detail would not outlast a cycle. The weights have the least error over a band of
frequencies, among those that move a plane exactly.
"""

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

TAPS = (-2, -1, 0, 1, 2, 3)
"""The cells that are read, counted from the one before the place."""
BAND = 0.6
"""The share of the grid's frequencies for which the weights are made."""


def _sources(flow: Tensor) -> Tensor:
    """Where each cell was in the frame before, (frames, 2, y, x)."""
    places = torch.meshgrid(*map(torch.arange, flow.shape[-2:]), indexing="ij")
    return torch.stack(places) - flow


def inflow(flow: Tensor) -> Tensor:
    """The share (frames, y, x) of each cell that has just come in from outside the field."""
    sources, last = _sources(flow), flow.new_tensor(flow.shape[-2:])[:, None, None] - 1
    return torch.maximum(-sources, sources - last).amax(1).clamp(0, 1)


def _weights(fractions: Tensor) -> Tensor:
    """(..., taps), for places that lie these ``fractions`` of a cell after tap 0."""
    taps, count = torch.tensor(TAPS).double(), len(TAPS)

    def terms(places: Tensor) -> Tensor:
        places = places.double()[..., None]
        return torch.cat([torch.sinc(BAND * (places - taps)), torch.ones_like(places), places], -1)

    system = taps.new_zeros(count + 2, count + 2)
    system[:count] = system.T[:count] = terms(taps)
    return (terms(fractions) @ system.inverse()[:, :count]).float()


def _interpolation(sources: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    """The cells to read and their weights, (frames, cells, taps), for places along one axis."""
    (height, width), taps = sources.shape[-2:], torch.tensor(TAPS)
    side, before = (height, width)[axis], sources.floor()
    weights = _weights(sources - before)
    read = (before.long()[..., None] + taps) % (2 * side)
    read = torch.minimum(read, 2 * side - 1 - read)  # Beyond the edge lies its mirror image.
    rows, columns = torch.arange(height)[:, None, None], torch.arange(width)[:, None]
    cells = rows * width + read if axis else read * width + columns
    return cells.flatten(1, 2), weights.flatten(1, 2)


class Transport:
    """W for each frame, from a ``flow`` (frames, 2, y, x) in cells and ``kept`` (frames, cells)."""

    def __init__(self, flow: Tensor, kept: Tensor) -> None:
        sources = _sources(flow)
        cells, weights = _interpolation(sources[:, 0], 0)
        self._passes = _interpolation(sources[:, 1], 1), (cells, weights * kept[..., None])

    def __call__(self, frame: int, fields: Tensor) -> Tensor:
        """Fields (cells, any) of the frame before, as they arrive in this ``frame``."""
        for cells, weights in self._passes:
            fields = embedding_bag(
                cells[frame], fields, mode="sum", per_sample_weights=weights[frame]
            )
        return fields

    def adjoint(self, frame: int, fields: Tensor) -> Tensor:
        """The transpose of a call."""
        for cells, weights in reversed(self._passes):
            parts = (weights[frame][..., None] * fields[:, None]).flatten(0, 1)
            fields = torch.zeros_like(fields).index_add_(0, cells[frame].flatten(), parts)
        return fields

    def accumulated(self, changes: Tensor) -> Tensor:
        """The frames (frames, any, cells) that these changes, each carried along, add up to."""
        if not changes.numel():  # On several threads, ``embedding_bag`` refuses empty fields.
            return changes
        fields = changes.mT.clone(memory_format=torch.contiguous_format)
        for frame in range(1, len(fields)):
            fields[frame] += self(frame, fields[frame - 1])
        return fields.mT.contiguous()
